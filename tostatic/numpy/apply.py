"""The way in: carries out a NumPy or SciPy call that has run-time arguments."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import arrangement, linalg, reductions
from tostatic.numpy.casts import cast_for_store
from tostatic.numpy.kernels import KERNELS
from tostatic.numpy.operand import Outcome
from tostatic.numpy.rules import Refused, Rule, call_rule
from tostatic.numpy.ufuncs import call_power, call_ufunc

__all__ = ["apply", "cast_for_store", "supports"]

RULES: dict[Any, Any] = {**arrangement.RULES, **linalg.RULES, **reductions.RULES}

_LIKE_THE_FUNCTION = """all any argmax argmin copy cumprod cumsum diagonal dot max mean min prod ravel
    repeat squeeze std sum swapaxes trace var"""
RULES |= {getattr(np.ndarray, n): RULES[getattr(np, n)] for n in _LIKE_THE_FUNCTION.split()}


def _row(function: Any) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return reductions.ufunc_method_rule(owner, function.__name__) if owner in KERNELS else None
    return KERNELS.get(function) or RULES.get(function)


def supports(function: Any) -> bool:
    try:
        return function is operator.pow or _row(function) is not None
    except TypeError:
        return False


def apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    if function is operator.pow:
        return call_power(args, kwargs)
    row = _row(function)
    if isinstance(row, Rule):
        return call_rule(function.__name__, function, row, args, kwargs)
    if isinstance(row, Refused):
        raise Refusal(f"`{function.__name__}`, {row.reason}", row.advice)
    return call_ufunc(function, row, args, kwargs)
