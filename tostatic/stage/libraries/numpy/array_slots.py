"""The special methods of NumPy's arrays, called by name: `x.__len__()` or `super().__add__(y)`."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from tostatic.stage.core import calls, choices, operations
from tostatic.stage.core.callees import Effects, serves
from tostatic.stage.core.protocol import of
from tostatic.stage.core.records import BINARY
from tostatic.stage.numbers.scalars import is_jax, is_number
from tostatic.stage.python import arithmetic

Function = Callable[..., object]
_BUILTINS: dict[str, Function] = {
    "len": len, "bool": bool, "int": int, "float": float, "complex": complex,
    "index": operator.index, "contains": operator.contains,
}  # fmt: skip


def _by_builtin(function: Function, array: object, /, *args: object) -> object:
    return calls.apply(function, of(choices.single(array)).as_plain(), *args)


def _by_ufunc(name: str, side: str, array: object, /, *others: object) -> object:
    """side: "r" for the reflected method, and "i" for the one that works in place."""
    array, others = choices.single(array), tuple(map(choices.single, others[:1]))
    if any(map(is_jax, others)) and side != "i":
        pair = of(array).as_plain(), *others
        return calls.apply(arithmetic.PLAIN[name], *(pair[::-1] if side else pair))
    if others and side != "r" and _leaves_it_to(array, others[0], is_in_place=side == "i"):
        return NotImplemented
    is_unlike = operations.are_simple(*others) and not any(map(is_number, others))
    if name in ("eq", "ne") and is_unlike and (plain := of(array).as_plain()) is not array:
        return calls.apply(arithmetic.PLAIN[name], plain, *others)
    operands = (*others, array) if side == "r" else (array, *others)
    return arithmetic.by_numpy(name, operands, side == "i")


def _leaves_it_to(array: object, other: object, is_in_place: bool) -> bool:
    """NumPy's rule for an operand that has an operator of its own."""
    own, kind = of(array).real_class, of(other).real_class
    if kind in (own, np.ndarray) or is_number(other):
        return False
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None and not is_in_place
    priority = getattr(kind, "__array_priority__", None)
    return isinstance(priority, (int, float)) and priority > _priority_of(own)


def _priority_of(kind: type) -> float:
    held = getattr(kind, "__array_priority__", 0)
    return held if isinstance(held, (int, float)) else 0


def _serve(name: str, rule: Function, *given: object) -> None:
    if method := vars(np.ndarray).get(f"__{name}__"):
        serves(method, effects=Effects.PURE)(lambda *args: rule(*given, *args))


for _name, _builtin in _BUILTINS.items():
    _serve(_name, _by_builtin, _builtin)
for _name in arithmetic.UFUNCS:
    for _side in ("", "r", "i") if _name in (*BINARY, "divmod") else ("",):
        _serve(_side + _name, _by_ufunc, _name, _side)
