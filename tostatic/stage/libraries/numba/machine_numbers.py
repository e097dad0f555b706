"""Arithmetic as Numba does it. Numba says which types a step has, and NumPy computes in those.

Between steps, a number of 64 bits is a Python number, which is how Numba hands it out.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tostatic.base import numba_internals
from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES, dtype_of
from tostatic.base.numba_internals import Dispatcher, Signature, Type
from tostatic.errors import Refusal, RunError
from tostatic.stage.arrays import views
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import (
    attempts,
    bridges,
    calls,
    choices,
    exceptions,
    operations,
    outside,
    protocol,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import BINARY
from tostatic.stage.libraries.numba import numba_prelude
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.scalars import Scalar, is_number

Function = Callable[..., Any]
V = TypeVar("V")
USE_HOST_CALL = "Call the Numba function through `tostatic.host_call`, which has Numba run it."

_PYTHON_TYPES = {dtype: kind for kind, dtype in PYTHON_DTYPES.items()}
_IN_PLACE = {getattr(operator, f"i{x}"): getattr(operator, f"__{x}__") for x in BINARY}
_COMPARISONS = {getattr(operator, x) for x in ("lt", "le", "eq", "ne", "gt", "ge")}
_DIVISIONS = {operator.truediv, operator.floordiv, operator.mod, divmod}
_NEVER_FUSED = {abs, divmod, pow}
_SAME_NAME = """sqrt exp exp2 expm1 log log1p log2 log10 sin cos tan sinh cosh tanh hypot floor
    ceil trunc fabs fmod copysign isnan isinf isfinite degrees radians"""
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
# Each callee whose types we ask for, with what computes it on NumPy's scalars and never raises.
STEPS: dict[object, Function] = {
    **{x: x for x in (*_IN_PLACE, *_IN_PLACE.values(), *_COMPARISONS)},
    **{x: x for x in (operator.neg, operator.pos, operator.invert, abs, divmod, min, max)},
    **{x: x for x in vars(np).values() if isinstance(x, np.ufunc) and x.nout == 1},
    **{getattr(math, name): getattr(np, name) for name in _SAME_NAME.split()},
    **{getattr(math, f"a{name}"): getattr(np, f"arc{name}") for name in _INVERSES},
    **dict.fromkeys([pow, math.pow], operator.pow),
    math.gamma: numba_prelude.gamma,
    math.lgamma: numba_prelude.log_gamma,
}
_BY_ZERO = {
    "python": Failure(ZeroDivisionError, "division by zero"),
    "parallel": Failure(
        RunError, f"a division by zero, which may or may not raise with `parallel`. {USE_HOST_CALL}"
    ),
}
# These only convert, to the type that Numba says.
CASTS = {int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "fd")}


def is_step(function: object, count: int) -> bool:
    """Whether `apply` takes a call with so many arguments."""
    if not (isinstance(function, Hashable) and (function in CASTS or function in STEPS)):
        return False
    if function in (min, max):
        return count > 1
    return count == function.nin if isinstance(function, np.ufunc) else count > 0


def is_numeric(value: object) -> bool:
    return is_number(value) or isinstance(value, NDArray)


def _dtype(value: Any) -> np.dtype[Any]:
    return value.dtype if isinstance(value, NDArray) else dtype_of(type_of(value))


def cast(value: Any, dtype: np.dtype[Any]) -> Any:
    """As NumPy's value of this dtype. It wraps or is cut, and nothing is checked."""
    if isinstance(value, NDArray):
        return value if value.dtype == dtype else calls.call(np.ndarray.astype, value, dtype)
    if not isinstance(value, Scalar):
        return np.array(value).astype(dtype)[()]
    if value.data.dtype == dtype:
        return Scalar(value.data, dtype.type)
    return calls.call(operations.get_attribute(cast(value, _dtype(value)), "astype"), dtype)


def usual(value: object) -> Any:
    """The form that a value has between steps. Where paths join, Numba takes the widest type."""
    value = mixed.wide_of(choices.narrow(value))
    kind = _PYTHON_TYPES.get(_dtype(value)) if is_number(value) else None
    if kind is None or type_of(value) is kind:
        return value
    return Scalar(value.data, kind) if isinstance(value, Scalar) else kind(value)


def as_numpy(value: object) -> object:
    """To NumPy a Python number is weak, and to Numba it has 64 bits."""
    is_weak = is_number(value := usual(value)) and type_of(value) in (int, float, complex)
    return cast(value, _dtype(value)) if is_weak else value


def converted(value: object, kind: Type, is_handed_out: bool = False) -> object:
    """`value` with the type that Numba has given it."""

    def convert(value: Any) -> object:
        known = numba_internals.if_present(kind)
        dtype = numba_internals.dtype_of(known)
        if isinstance(value, NDArray) and value.dtype != dtype:
            what = f"an array that is {dtype} to Numba, and {value.dtype} to NumPy"
            raise Refusal(what, USE_HOST_CALL)
        if is_number(value) and dtype is not None:
            value = usual(cast(value, dtype))
            is_numpys = is_handed_out and issubclass(type_of(value), np.generic)
            return calls.call(operations.get_attribute(value, "item")) if is_numpys else value
        if isinstance(value, tuple) and (parts := protocol.parts(value)):
            kinds = numba_internals.item_types(known, len(value))
            return parts.assemble([converted(*x, is_handed_out) for x in zip(value, kinds)])
        if type(value) is list and not outside.has(value):
            (item,) = numba_internals.item_types(known, 1)
            return calls.call(
                numba_prelude.mapped, lambda x: converted(x, item, is_handed_out), value
            )
        return value

    return choices.split(usual(value), convert)


def sample(value: Any) -> Any:
    """A real value to which Numba gives the same type."""
    if is_number(value := choices.single(usual(value))):
        return type_of(value)(1) if isinstance(value, Scalar) else value
    if isinstance(value, NDArray):
        made = np.zeros((2,) * value.ndim, value.dtype, "C" if views.is_c_ordered(value) else "F")
        made.flags.writeable = value.writeable
        is_strided = views.is_c_ordered(value) and views.is_not_contiguous(value)
        return made[..., ::-1] if is_strided else made
    if type(value) is list:
        return [sample(x) for x in (protocol.of(value).sample_items() or ())[:1]]
    if isinstance(value, tuple) and (parts := protocol.parts(value)):
        return parts.assemble(list(map(sample, parts.children)))
    return value if outside.has(value) else bridges.constant(value)


def signature(dispatcher: Dispatcher, callee: Any, args: Args, kwargs: Keywords) -> Signature:
    given, named = tuple(map(sample, args)), {name: sample(x) for name, x in kwargs.items()}
    try:
        with attempts.suspended():
            found = numba_internals.signature(dispatcher, callee, given, named)
    except Exception:  # Numba's errors have many classes.
        found = None
    if found is None:
        what = f"a call of `{callee.__name__}` with arguments that Numba does not take"
        raise Refusal(what, "Call it without `to_static` to see Numba's reason.")
    return found


def apply(dispatcher: Dispatcher, error_model: str, function: Function, *operands: Any) -> object:
    """One of the `STEPS` or `CASTS`, on numbers and arrays."""
    plain = _IN_PLACE.get(function, function)
    typed = signature(dispatcher, plain, operands, {})
    result: Any = numba_internals.dtype_of(typed.return_type)
    if function in CASTS:
        return usual(cast(operands[0], result))
    if not all(map(is_number, operands)):
        return _on_arrays(dispatcher, function, operands, result)
    operands = tuple(map(cast, operands, _operand_dtypes(plain, typed, len(operands))))
    if plain in _DIVISIONS:
        _check_divisor(operands[1], error_model)
    step = STEPS[plain]
    if step is operator.pow and _dtype(operands[0]).kind == "i":
        step = numba_prelude.power_of_ints
    return converted(calls.call(step, *operands), typed.return_type)


def _operand_dtypes(function: Function, typed: Signature, count: int) -> list[Any]:
    """Those in which a step on numbers is computed."""
    result = numba_internals.dtype_of(typed.return_type)
    dtypes = list(map(numba_internals.dtype_of, typed.args))
    is_narrower = result is None or result.kind == "b" or _is_narrower(result, dtypes)
    return dtypes if is_narrower or function is operator.invert else [result] * count


def _is_narrower(result: np.dtype[Any], dtypes: list[Any]) -> bool:
    """As that of `math.floor` is, or of `abs` of a complex number."""
    return any(x is not None and x.kind + result.kind in ("fi", "cf") for x in dtypes)


def _check_divisor(divisor: object, error_model: str) -> None:
    if error_model in _BY_ZERO:
        exceptions.check(scalars.truth(divisor), _BY_ZERO[error_model])


class _Expressions(PerAttempt):
    """Numba fuses the steps of one expression on arrays, and takes each as it does on numbers.

    unrounded: by the id of a step's result, that array and what a further step would get of it.
    """

    def __init__(self) -> None:
        self.unrounded: dict[int, tuple[object, object]] = {}


_expressions = _Expressions()


def settled(value: V) -> V:
    """A value that comes from a variable or a call, and so is part of no expression."""
    _expressions.unrounded.pop(id(value), None)
    return value


def _on_arrays(dispatcher: Dispatcher, function: Function, operands: Args, result: Any) -> object:
    plain, target = _IN_PLACE.get(function, function), operands[0]
    is_in_place = function is not plain and isinstance(target, NDArray)
    is_fused = function is plain and function not in _NEVER_FUSED
    dtypes = [result] * len(operands)
    if is_fused:
        operands = tuple(_expressions.unrounded.get(id(x), (x, x))[1] for x in operands)
        items = [_dtype(x).type(1) if isinstance(x, NDArray) else x for x in operands]
        dtypes = _operand_dtypes(plain, signature(dispatcher, plain, tuple(items), {}), len(items))
    elif result.kind == "b" or _is_narrower(result, list(map(_dtype, operands))):
        dtypes = list(map(_dtype, operands))
    # An exponent that stays a Python number keeps NumPy's shortcuts.
    kept = plain is operator.pow and indices.are_fixed(operands[1:]) and is_number(operands[1])
    operands = *map(cast, operands[: 2 - kept], dtypes), *operands[2 - kept :]
    if is_in_place and all(_dtype(x) == target.dtype for x in operands[: 2 - kept]):
        return calls.call(function, *operands)
    value = usual(calls.call(STEPS[plain], *operands))
    if is_in_place:
        operations.set_item(target, ..., cast(value, target.dtype))
        return target
    if not is_fused or not isinstance(value, NDArray) or value.dtype == result:
        return value
    rounded = cast(value, result)
    _expressions.unrounded[id(rounded)] = rounded, value
    return rounded
