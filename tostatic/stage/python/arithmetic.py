"""Operators and builtins on numbers and arrays: decides between Python's, NumPy's and JAX's."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.errors import Refusal
from tostatic.numpy import signals
from tostatic.numpy.operand import Operand
from tostatic.runtime.storage import UNBOUND
from tostatic.scalars import python_numbers
from tostatic.sizes import formulas
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.containers import lists, words
from tostatic.stage.core import (
    anatomy,
    bridges,
    calls,
    choices,
    exceptions,
    flow,
    operations,
    provenance,
)
from tostatic.stage.core.callees import Args, Effects, Keywords, has_stand_in, rule_for
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import needs_constant
from tostatic.stage.core.terms import Rules
from tostatic.stage.host import effects
from tostatic.stage.numbers import (
    error_modes,
    indices,
    long_ints,
    long_operators,
    mixed,
    scalars,
    signalling,
)
from tostatic.stage.numbers.long_ints import LongInt
from tostatic.stage.numbers.scalars import Scalar, is_jax, is_number, is_run_time
from tostatic.stage.python import prelude

Function = Callable[..., object]

# Each operator goes by the name in its special method.
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "matmul": np.matmul,
    "truediv": np.true_divide, "floordiv": np.floor_divide, "mod": np.remainder,
    "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "divmod": np.divmod,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "gt": np.greater,
    "ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "invert": np.invert,
    "abs": np.absolute,
}  # fmt: skip
MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
PLAIN: dict[str, Any] = {name: getattr(operator, f"__{name}__", divmod) for name in UFUNCS}
_IN_NUMPY = {**UFUNCS, "pow": operator.pow}  # `**` takes shortcuts that `np.power` does not.
_ON_INDICES = {"add": indices.add, "sub": indices.sub, "mul": indices.mul}


def compute(name: str, operands: Args, is_in_place: bool) -> object:
    """An operator's result, or None if that is left to the operands' special methods."""
    if long_operators.takes(operands):
        return long_operators.apply(name, operands, _on_numbers)
    others = [x for x in operands if not (_is_numeric(x) or isinstance(x, LongInt))]
    if len(others) == len(operands):
        return None
    if any(map(is_run_time, operands)) and others and isinstance(others[0], enum.IntEnum):
        return compute(name, tuple(int(x) if x is others[0] else x for x in operands), is_in_place)
    if LongInt in map(type, operands):
        return None if others else compute(name, long_operators.alike(name, operands), is_in_place)
    if all(map(is_number, operands)):
        return signalling.on_scalars(_IN_NUMPY[name], operands, lambda: _on_numbers(name, operands))
    if not others or _reads_as_array(name, others[0], operands[operands[0] is others[0]]):
        return _on_arrays(name, operands, is_in_place)
    if is_in_place and _numpy_arrays(operands[0]) and isinstance(operands[1], Overlay):
        return by_numpy(name, operands, is_in_place)
    if name in ("eq", "ne") and type_of(others[0]) in (str, type(None)):
        shapes = [ndarrays.shape_of(x) for x in _numpy_arrays(*operands) if x.ndim]
        return calls.apply(np.full, *shapes, name == "ne") if shapes else name == "ne"
    return None


def _is_numeric(value: object) -> bool:
    return is_number(value) or is_jax(value) or isinstance(value, ndarrays.NDArray)


def _numpy_arrays(*values: object) -> list[ndarrays.NDArray]:
    return [value for value in values if isinstance(value, ndarrays.NDArray)]


def _reads_as_array(name: str, other: object, array: object) -> bool:
    """Whether an array meets a sequence, unless that is being repeated."""
    repeats = name == "mul" and is_number(array)
    is_sequence = issubclass(type_of(other), (tuple, range, *lists.SEQUENCES))
    return is_sequence and not repeats and type_of(array) not in PYTHON_DTYPES


def _on_numbers(name: str, operands: Args) -> object:
    function = PLAIN[name]
    if indices.are_fixed(operands):
        return exceptions.natively(function, *operands)
    if list(map(type_of, operands)) == [complex, np.float64]:  # It is a float, so Python's own.
        operands = operands[0], calls.call(float, operands[1])
    kinds = set(map(type_of, operands))
    are_indices, kind = all(map(_is_index, operands)), np.int64 if np.int64 in kinds else int
    if are_indices and name in MIRRORED:
        answer = indices.compare(name, *map(operations.index, operands))
        return indices.scalar(answer, bool if kind is int else np.bool_)
    if are_indices and name in _ON_INDICES:
        a, b = map(operations.index, operands)
        if kind is int and indices.result_bounds(function, a, b) is None:
            on_python_numbers(function, (a, b), {})  # Only for its check against overflow.
        found = _ON_INDICES[name](a, b)
        return kind(found) if indices.is_fixed(found) else Scalar(found.data, kind)
    if name == "floordiv" and kinds == {int} and _divides_a_size(*operands):
        return indices.divide(*operands)
    if kinds <= PYTHON_DTYPES.keys():
        result = on_python_numbers(function, operands, {})
    else:
        result = calls.unconverted(_IN_NUMPY[name], operands, {}, Rules.NUMPY)
    low, high = indices.bounds(operands[-1]) if are_indices else (0, 0)
    if low > 0 and name == "mod":
        indices.bounded(result, 0, high - 1)
    if low > 0 and name == "floordiv" and (ends := indices.result_bounds(function, *operands)):
        indices.bounded(result, *ends)
    return result


def _divides_a_size(size: indices.Index, by: indices.Index) -> bool:
    has_formula = formulas.current().of(scalars.data_of(size)) is not None
    return has_formula and indices.is_fixed(by) and by > 0 <= indices.bounds(size)[0]


def _is_index(value: object) -> bool:
    return is_number(value) and type_of(value) in (int, np.int64) and indices.fits(value, int)


def _on_arrays(name: str, operands: Args, is_in_place: bool) -> object:
    if any(map(is_jax, operands)):
        return calls.unconverted(PLAIN[name], operands, {})
    return by_numpy(name, operands, is_in_place and bool(_numpy_arrays(operands[0])))


def by_numpy(name: str, operands: Args, is_in_place: bool) -> object:
    """What the operator of NumPy's arrays does."""
    if not is_in_place:
        return calls.unconverted(_IN_NUMPY[name], operands, {}, Rules.NUMPY)
    if not isinstance(out := operands[0], ndarrays.NDArray):
        return calls.unconverted(UFUNCS[name], operands, {"out": out}, Rules.NUMPY)
    ndarrays.require_writeable(out)
    is_root = name == "pow" and type(operands[1]) is float and operands[1] == 0.5
    if is_root and out.dtype.kind in "fc":
        return calls.unconverted(np.sqrt, (out,), {"out": out}, Rules.NUMPY)
    return calls.unconverted(UFUNCS[name], operands, {"out": out}, Rules.NUMPY)


def require_sure_failure(name: str, operands: Args) -> None:
    """Refuse an operator that no special method has taken, if a library might still take it."""
    arrays = _numpy_arrays(*operands)
    is_foreign = arrays or any(is_jax(x) or provenance.is_library(x) for x in operands)
    # An array puts each of its items to None in turn, so only an empty one may not raise.
    has_items = any(x.is_fixed and 0 not in x.shape for x in arrays)
    if is_foreign and not (has_items and name != "matmul" and any(x is None for x in operands)):
        advice = "Convert both sides to arrays or numbers."
        raise Refusal(f"the operator `{name}` on these types", advice, operands)


# Functions


@rule_for(*python_numbers.RULES, effects=Effects.PURE, when=lambda key: not has_stand_in(key))
def on_python_numbers(function: Function, args: Args, kwargs: Keywords) -> Any:
    if function not in (math.floor, math.ceil, math.trunc):
        hooks = [_own_method(x, "__float__") for x in args]
        args = tuple(calls.call(hook) if hook else x for hook, x in zip(hooks, args))
    args = tuple(map(_as_float, args)) if function in python_numbers.TAKING_FLOATS else args
    args, pairs = operations.as_operand((args, tuple(kwargs.items())))
    named = dict(pairs)
    if not any(isinstance(x, Operand) for x in (*args, *named.values())):
        return bridges.absorbed(exceptions.natively(function, *args, **named))
    if isinstance(result := python_numbers.apply(function, args, named), tuple):
        return tuple(map(ndarrays.from_operand, result))
    return ndarrays.from_operand(result)


def _own_method(value: object, name: str) -> Function | None:
    """A special method of the user's object, or of a kind that is no number."""
    has_own = anatomy.is_object(value) or is_run_time(value)
    return operations.special(value, name) if has_own else None


def _as_float(value: object) -> object:
    if isinstance(value := choices.single_or_mixed(value), LongInt):
        return long_ints.to_float(value)
    if choices.is_mixed(value) and mixed.variant_of(mixed.wide_of(value)).dtype.kind != "c":
        return indices.scalar(mixed.converted(value, PYTHON_DTYPES[float]), float)
    return value


@rule_for(int, float, complex, round)
def _to_number(function: Function, args: Args, kwargs: Keywords) -> object:
    if function is int and len(args) == 1:
        args = (mixed.as_index(args[0]),)
    args = tuple(map(choices.single_or_mixed if function is float else choices.single, args))
    value = args[0] if args else None
    if is_run_time(value) and type_of(value) is str:
        if not kwargs and (number := words.tabulated(function, *args)) is not UNBOUND:
            return number
        if function is round or kwargs:
            raise needs_constant(value, "is a string that is read as a number")
        return effects.like(function(), effects.Call(function, args, {}, True, is_pure=True))
    if isinstance(value, LongInt) and function in (int, round) and not (args[1:] or kwargs):
        return value
    if own := _own_method(value, f"__{function.__name__}__"):
        return calls.call(own, *args[1:], **kwargs)
    if function is round and is_jax(value):
        return calls.unconverted(round, args, kwargs)
    if is_number(value) and issubclass(type_of(value), np.inexact):
        _signal_as_numpy(function, *args, *kwargs.values())
    data = scalars.data_of(value)
    if function is int and is_tracer(data) and not data.ndim and data.dtype.kind in "bi":
        return indices.as_index(data)
    if function is int and is_tracer(data) and not data.ndim and data.dtype == np.uint64:
        return long_ints.of_unsigned(data)
    return on_python_numbers(function, args, kwargs)


def _signal_as_numpy(function: Function, scalar: object, digits: object = None, *_: object) -> None:
    if function in (int, float) and issubclass(type_of(scalar), np.complexfloating):
        signalling.act(signals.DISCARDING)
    if function is round and type(digits) is int and error_modes.heeded():
        calls.call(np.round, scalar, digits)


@rule_for(min, max)
def _extreme(function: Function, args: Args, kwargs: Keywords) -> object:
    beats = "lt" if function is min else "gt"
    values = list(map(choices.narrow, args))
    options = [option for value in values for _, option in mixed.options(value)]
    if not all(map(_is_index, options)) or len(args) < 2 or kwargs or indices.are_fixed(options):
        items = args[0] if len(args) == 1 else args
        return calls.call(prelude.extreme, PLAIN[beats], items, **kwargs)
    return functools.reduce(functools.partial(_extreme_index, beats), values)


def _extreme_index(beats: str, best: object, other: object) -> object:
    """Unlike a branch, this keeps what is known of the bounds."""
    extreme = indices.minimum if beats == "lt" else indices.maximum
    data = indices.data(extreme(*map(operations.index, (best, other))))
    if len(variants := mixed.variants_of(best, other)) == 1:
        return indices.scalar(data, variants[0].kind)
    is_beaten = indices.compare(beats, *map(operations.index, (other, best)))
    is_int = mixed.either(
        indices.both(is_taken, flag)
        for value, is_taken in ((other, is_beaten), (best, flow.negate(is_beaten)))
        for flag, option in mixed.options(value)
        if type_of(option) is int
    )
    wide = indices.scalar(data, np.int64)
    own = int(wide) if indices.are_fixed([wide]) else mixed.number_as(variants[0], data)
    return mixed.from_options([(is_int, own)], wide, wide)
