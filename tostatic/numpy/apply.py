"""The way in: carries out a NumPy or SciPy call that has run-time arguments."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import (
    arrangement,
    embedded,
    fourier,
    linalg,
    lookup,
    numerics,
    reductions,
    scipy_rules,
    selections,
    unbounded,
)
from tostatic.numpy.kernels import KERNELS, Kernel
from tostatic.numpy.nests import operands
from tostatic.numpy.operand import Operand, Outcome
from tostatic.numpy.probe import probe, sizes_of
from tostatic.numpy.rules import Refused, Rule, call_rule, named
from tostatic.numpy.ufuncs import call_ufunc, power_by_ufunc
from tostatic.sizes.padded import Padded, with_x64

# These look only at the shape and dtype of their first argument (`result_type`, at all dtypes).
_QUERIES = """shape ndim size result_type can_cast isscalar iscomplexobj isrealobj iterable
    common_type finfo iinfo isdtype issubdtype promote_types diag_indices_from tril_indices_from
    triu_indices_from"""
QUERIES = frozenset(named(np, _QUERIES))
ON_FILES = frozenset(
    named(np, "load fromfile get_printoptions set_printoptions printoptions")
    + named(np.ndarray, "dump tofile")
)
BY_MEMORY = frozenset(
    named(np, "require frombuffer from_dlpack")
    + named(np.ndarray, "byteswap getfield setfield resize tobytes")
)
_RUN_TIME_SIZE = Refused("with a size known only at run time", "Pass the size as a constant.")

REFUSED: dict[Refused, Any] = {
    Refused(
        "which calls a Python function", "Write it as a loop, or with `np.where` or `np.select`."
    ): named(np, "apply_over_axes piecewise frompyfunc mask_indices"),
    Refused("whose result has a size or a dtype that its values decide"): named(
        np, "roots polymul polydiv real_if_close min_scalar_type"
    ),
    Refused("which depends on the layout of memory"): BY_MEMORY,
    Refused("which converts between values and text"): [
        *named(np, "einsum_path fromstring"),
        np.ndarray.dumps,
    ],
    Refused("which uses a file or the print options"): ON_FILES,
    _RUN_TIME_SIZE: named(
        np,
        """bartlett blackman hamming hanning indices tri diag_indices tril_indices triu_indices
        broadcast_shapes""",
    ),
}

ROWS: dict[Any, Any] = {
    **KERNELS,
    **arrangement.RULES,
    **fourier.RULES,
    **linalg.RULES,
    **lookup.RULES,
    **numerics.RULES,
    **reductions.RULES,
    **{function: row for row, functions in REFUSED.items() for function in functions},
}
for _function, _compute in embedded.RULES.items():
    ROWS[_function] = dataclasses.replace(ROWS[_function], any_size=True, on_padded=_compute)
_AS_THE_FUNCTION = """all any argmax argmin argpartition argsort choose copy cumprod cumsum diagonal
    dot max mean min prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
for _method in named(np.ndarray, _AS_THE_FUNCTION):
    ROWS[_method] = ROWS[getattr(np, _method.__name__)]


def _giving_operands(row: Callable[..., Any]) -> Callable[..., Any]:
    def wrap(x: Any) -> Any:
        return x if x is NotImplemented else Operand(x, "array" if x.ndim else "scalar")

    return with_x64(lambda *args, **kwargs: jax.tree.map(wrap, row(*args, **kwargs)))


# The functions whose result has a size that depends on values.
SELECTIONS = {f: _giving_operands(row) for f, row in (selections.RULES | unbounded.RULES).items()}


@functools.cache
def _ufunc_method(ufunc: np.ufunc, method: str) -> Rule | None:
    if method == "at":
        return lookup.ufunc_at_rule(ufunc)
    return reductions.ufunc_method_rule(ufunc, method)


def row_of(function: Any) -> Kernel | Rule | Refused | None:
    if (row := ROWS.get(function)) is not None:
        return row
    if isinstance(ufunc := getattr(function, "__self__", 0), np.ufunc):
        return _ufunc_method(ufunc, function.__name__) if ufunc in KERNELS else None
    return next((rows[function] for rows in scipy_rules.imported() if function in rows), None)


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"ndarray.{function.__name__}"
    homes: dict[str, Any] = {"np": np, "np.linalg": np.linalg, "np.fft": np.fft}
    homes |= {module: sys.modules.get(module) for module in scipy_rules.ROWS}
    name = function.__name__
    found = (prefix for prefix, home in homes.items() if getattr(home, name, None) is function)
    return next((f"{prefix}.{name}" for prefix in found), name)


def supports(function: Any) -> bool:
    """Whether `apply` knows `function`, if only to say why it is refused."""
    try:
        listed = function is operator.pow or function in SELECTIONS or function in QUERIES
        return listed or row_of(function) is not None
    except TypeError:  # Not hashable.
        return False


def apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    """Call `function` on nests of operands and constants. It needs `jax.enable_x64(True)`."""
    if function is operator.pow:
        function, args = power_by_ufunc(*args)
    if function in QUERIES:
        return Outcome(_query(function, args, kwargs))
    if function in SELECTIONS and (result := _select(function, args, kwargs)) is not NotImplemented:
        viewed = operands((args, kwargs))[:1] if function is np.trim_zeros else ()
        return Outcome(result, shares=tuple(viewed))
    row = row_of(function) or Refused("with these run-time arguments")
    if isinstance(row, Rule):
        # By default a GPU multiplies float32 matrices with ten bits of mantissa.
        with jax.default_matmul_precision("highest"), jax.debug_nans(False), jax.debug_infs(False):
            return call_rule(name_of(function), function, row, args, kwargs)
    if isinstance(row, Refused):
        culprit = next(iter(operands((args, kwargs))), None) if row is _RUN_TIME_SIZE else None
        raise Refusal(f"`{name_of(function)}`, {row.reason}", row.advice, culprit)
    return call_ufunc(function, row, args, kwargs)


def _select(function: Any, args: Any, kwargs: Any) -> Any:
    try:
        return SELECTIONS[function](*args, **kwargs)
    except TypeError as error:  # A keyword that the row does not have.
        probe(function, args, kwargs)
        raise Refusal(f"`{name_of(function)}` with these arguments", Refused.advice) from error


def _query(function: Any, args: Any, kwargs: Any) -> Any:
    others = operands((args[1:], kwargs))
    if others and function not in (np.result_type, np.common_type):
        what = f"`{name_of(function)}` with a run-time value after its first argument"
        raise Refusal(what, "Pass the array by position, and constants after it.", others[0])
    answer = probe(function, args, kwargs, shrink=False).result
    by_size = function in (np.shape, np.size) or function.__name__.endswith("_from")
    if not by_size or not any(None in sizes_of(x) for x in operands(args)):
        return answer
    data = getattr(args[0], "data", None)
    if function not in (np.shape, np.size) or not isinstance(data, Padded):
        what = f"`{name_of(function)}` of an array whose size is known only at run time"
        raise Refusal(what, "Give it an array of a fixed size.")
    axis = args[1] if args[1:] else kwargs.get("axis")
    sizes = data.sizes if axis is None else [data.sizes[i] for i in np.atleast_1d(axis)]
    sizes = sizes if function is np.shape else [math.prod(sizes)]
    numbers = tuple(n if isinstance(n, int) else Operand(n, "python") for n in sizes)
    return numbers if function is np.shape else numbers[0]
