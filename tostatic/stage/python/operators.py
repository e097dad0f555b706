"""Operators, comparisons, truth and subscripts: decides whose meaning each one has."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.numpy.operand import Operand
from tostatic.runtime import storage
from tostatic.runtime.storage import UNBOUND
from tostatic.scalars import python_numbers
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.containers import container_prelude, lists, prelude_tables, tables, text
from tostatic.stage.core import (
    aliases,
    anatomy,
    bridges,
    calls,
    choices,
    exceptions,
    flow,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.core.records import BINARY, Choice, Record, needs_constant
from tostatic.stage.core.terms import Rules
from tostatic.stage.numbers import indices, mixed, mixed_operators, scalars, signalling
from tostatic.stage.numbers.mixed import Mixed
from tostatic.stage.numbers.scalars import Scalar, boolean, is_jax, is_number
from tostatic.stage.objects import attributes
from tostatic.stage.python import prelude

_UFUNCS: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "matmul": np.matmul,
    "truediv": np.true_divide, "floordiv": np.floor_divide, "mod": np.remainder,
    "pow": operator.pow, "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "divmod": np.divmod,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "gt": np.greater,
    "ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "invert": np.invert,
    "abs": np.absolute,
}  # fmt: skip
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_PLAIN: dict[str, Any] = {name: getattr(operator, f"__{name}__", divmod) for name in _UFUNCS}
_IN_PLACE = {getattr(operator, f"i{name}"): name for name in BINARY}
_NAMES = {function: name for name, function in _PLAIN.items()} | _IN_PLACE | {abs: "abs"}
_ON_INDICES = {"add": indices.add, "sub": indices.sub, "mul": indices.mul}


def apply(function: Any, *operands: Any) -> Any:
    if operations.are_simple(*operands):
        return exceptions.natively(function, *operands)
    ufunc = np.power if _NAMES[function] == "pow" else _UFUNCS[_NAMES[function]]
    compute = functools.partial(_apply, function)

    def step() -> Any:
        result = mixed_operators.apply(ufunc, operands, compute, is_operator=True)
        return compute(*map(choices.single, operands)) if result is None else result

    return choices.deciding(step)


def _apply(function: Any, *operands: Any) -> Any:
    if any(isinstance(x, (Scalar, NDArray)) or is_jax(x) for x in operands):
        operands = tuple(int(x) if isinstance(x, enum.IntEnum) else x for x in operands)

    name, first = _NAMES[function], operands[0]
    if all(map(is_number, operands)):
        return signalling.on_scalars(_UFUNCS[name], operands, lambda: _on_numbers(name, *operands))
    others = [x for x in operands if not (is_number(x) or isinstance(x, NDArray) or is_jax(x))]
    if not others or _reads_as_array(function, others, operands):
        return _on_arrays(function, name, *operands)
    if type_of(first) is str and name in ("add", "mod", "mul"):
        return text.render(_PLAIN[name], *operands)
    if name in ("eq", "ne") and len(others) == 1 and type_of(others[0]) in (str, type(None)):
        shapes = [ndarrays.shape_of(x) for x in operands if isinstance(x, NDArray) and x.ndim]
        return calls.apply(np.full, *shapes, name == "ne") if shapes else name == "ne"
    for operand in operands:
        of(operand).require_operand(operands)
    return _by_methods(function, name, *map(_as_set, operands))


def _reads_as_array(function: Any, others: list[Any], operands: tuple[Any, ...]) -> bool:
    """Whether an array meets a sequence, unless that is being repeated."""
    if len(others) == len(operands):
        return False
    array = operands[operands[0] is others[0]]
    repeats = _NAMES[function] == "mul" and is_number(array)
    is_sequence = issubclass(type_of(others[0]), (tuple, range, *lists.SEQUENCES))
    return is_sequence and not repeats and type_of(array) not in PYTHON_DTYPES


def _as_set(value: Any) -> Any:
    return calls.call(set, value) if isinstance(value, tables.View) else value


def _on_numbers(name: str, *operands: Any) -> Any:
    if not any(isinstance(operand, Scalar) for operand in operands):
        return exceptions.natively(_PLAIN[name], *operands)
    if list(map(type_of, operands)) == [complex, np.float64]:  # It is a float, so Python's own.
        operands = operands[0], calls.call(float, operands[1])
    kinds = set(map(type_of, operands))
    are_indices = kinds <= {int, np.int64} and all(indices.fits(x, int) for x in operands)
    kind = np.int64 if np.int64 in kinds else int
    if are_indices and name in _MIRRORED:
        answer = indices.compare(name, *map(operations.index, operands))
        return indices.scalar(answer, bool if kind is int else np.bool_)
    if are_indices and name in _ON_INDICES:
        a, b = map(operations.index, operands)
        if kind is int and indices.result_bounds(_PLAIN[name], a, b) is None:
            on_python_numbers(_PLAIN[name], a, b)  # Only for its check against overflow.
        result = _ON_INDICES[name](a, b)
        return Scalar(result.data, kind) if isinstance(result, Scalar) else kind(result)
    if kinds <= PYTHON_DTYPES.keys():
        result = on_python_numbers(_PLAIN[name], *operands)
    else:
        result = calls.unconverted(_UFUNCS[name], operands, {}, Rules.NUMPY)
    low, high = indices.bounds(operands[-1]) if are_indices else (0, 0)
    if low > 0 and name == "mod":
        indices.bounded(result, 0, high - 1)
    if low > 0 and name == "floordiv" and (ends := indices.result_bounds(_PLAIN[name], *operands)):
        indices.bounded(result, *ends)
    return result


def on_python_numbers(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function not in (math.floor, math.ceil, math.trunc):
        hooks = [anatomy.is_object(x) and operations.special(x, "__float__") for x in args]
        args = tuple(calls.call(hook) if hook else x for hook, x in zip(hooks, args))
    args = tuple(map(_as_float, args)) if function in python_numbers.TAKING_FLOATS else args
    exported = operations.as_operand((args, tuple(kwargs.items())))
    if not any(isinstance(x, Operand) for x in (*exported[0], *dict(exported[1]).values())):
        return bridges.absorbed(exceptions.natively(function, *exported[0], **dict(exported[1])))
    result = python_numbers.apply(function, exported[0], dict(exported[1]))
    if isinstance(result, tuple):
        return tuple(map(ndarrays.from_operand, result))
    return ndarrays.from_operand(result)


def _as_float(value: Any) -> Any:
    if not isinstance(value := choices.narrow(value), Mixed):
        return value
    is_real = mixed.variant_of(value.wide).dtype.kind != "c"
    return indices.scalar(mixed.converted(value, PYTHON_DTYPES[float]), float) if is_real else value


def _on_arrays(function: Any, name: str, *operands: Any) -> Any:
    if any(map(is_jax, operands)):
        return calls.unconverted(_PLAIN[name], operands, {})
    if function not in _IN_PLACE or not isinstance(operands[0], NDArray):
        return calls.unconverted(_UFUNCS[name], operands, {}, Rules.NUMPY)
    ndarrays.require_writeable(operands[0])
    is_root = name == "pow" and type(operands[1]) is float and operands[1] == 0.5
    if is_root and operands[0].dtype.kind in "fc":
        return calls.unconverted(np.sqrt, operands[:1], {"out": operands[0]}, Rules.NUMPY)
    ufunc = np.power if name == "pow" else _UFUNCS[name]
    return calls.unconverted(ufunc, operands, {"out": operands[0]}, Rules.NUMPY)


def _by_methods(function: Any, name: str, a: Any, b: Any = UNBOUND) -> Any:
    """Python's protocol: the in-place method, the left operand's, and then the right one's."""
    if b is UNBOUND:
        method = operations.special(a, f"__{name}__")
        return calls.call(method) if method is not None else _unsupported(name, a)
    tries = [(a, f"__{name}__", b), (b, f"__{_MIRRORED.get(name, 'r' + name)}__", a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        tries.reverse()
    if function in _IN_PLACE:
        tries.insert(0, (a, f"__i{name}__", b))

    def attempt(remaining: list[Any]) -> Any:
        if not remaining:
            if name in ("eq", "ne"):
                return (is_ if name == "eq" else is_not)(a, b)
            return _unsupported(name, a, b)
        (owner, method, other), *rest = remaining
        result = _by_method(name, owner, method, other)
        if isinstance(result, Mixed):
            return result
        return choices.split(result, lambda x: attempt(rest) if x is NotImplemented else x)

    return attempt(tries)


def _by_method(name: str, owner: Any, method_name: str, other: Any) -> Any:
    method = operations.special(owner, method_name)
    native: Any = getattr(getattr(method, "__func__", None), "__objclass__", None)
    if native is object and name == "ne" and not attributes.is_native(owner, "__eq__"):
        return calls.call(prelude.not_equal, owner, other)
    if method is None or native is object or (native and not _accepts(native, method_name, other)):
        return NotImplemented
    if native is set and not method_name.startswith("__r") and tables.is_among(owner, other):
        return calls.call(prelude_tables.set_operator, method_name, owner, other)
    if name in _MIRRORED and native in (tuple, *lists.SEQUENCES):
        return calls.call(
            container_prelude.compare_sequences, _PLAIN[method_name.strip("_")], owner, other
        )
    if name in ("eq", "ne") and native and issubclass(native, dict):
        equal = calls.call(container_prelude.equal_mappings, owner, other)
        return equal if name == "eq" else not_(equal)
    return calls.call(method, other)


def _accepts(native: type, method_name: str, other: Any) -> bool:
    """Whether a builtin type's operator would take `other`, and not leave it its turn."""
    if native in (tuple, *lists.SEQUENCES) and "mul" in method_name:
        return not anatomy.is_object(other)
    if native in (tuple, *storage.CONTAINERS):
        kind = dict if issubclass(native, dict) else (set, frozenset) if native is set else native
        return method_name in ("__iadd__", "__ior__") or isinstance(other, kind)
    if native is anatomy.FROZEN_DICT:
        return isinstance(other, (dict, native))
    if native is frozenset:
        return isinstance(other, (set, frozenset))
    is_equality = method_name in ("__eq__", "__ne__")
    return not anatomy.is_object(other) and not (is_equality and isinstance(other, Record))


def _unsupported(name: str, *operands: Any) -> Any:
    is_foreign = any(
        isinstance(x, NDArray) or is_jax(x) or provenance.is_library(x) for x in operands
    )
    # An array puts each of its items to None in turn, so only an empty one may not raise.
    has_items = any(isinstance(x, NDArray) and x.is_fixed and 0 not in x.shape for x in operands)
    if is_foreign and not (has_items and name != "matmul" and any(x is None for x in operands)):
        advice = "Convert both sides to arrays or numbers."
        raise Refusal(f"the operator `{name}` on these types", advice, operands)
    kinds = " and ".join(repr(type_of(x).__name__) for x in operands)
    exceptions.throw(TypeError(f"unsupported operand type(s) for {name}: {kinds}"))


# Truth and identity


def not_(value: Any) -> Any:
    return boolean(flow.negate(scalars.truth(value)))


def is_(a: Any, b: Any) -> Any:
    """On a choice, the answer tells the branches that follow which option it was."""
    for choice, other in ((a, b), (b, a)):
        choice = choices.narrow(choice)
        if isinstance(choice, Choice) and not isinstance(other, Record):
            options = choices.possible(choice)
            answers = [is_(option, other) for _, option in options]
            if all(type(answer) is bool for answer in answers) and answers.count(True) == 1:
                return boolean(options[answers.index(True)][0])
    return choices.deciding(lambda: _is(choices.single(a), choices.single(b)))


def _is(a: Any, b: Any) -> Any:
    if a is b:
        return True
    if type_of(a) is not type_of(b):
        return False
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        if not indices.is_bool(a):
            raise needs_constant((a, b), "is a number that is compared with `is`")
        return boolean(scalars.truth(apply(operator.eq, a, b)))
    if id(a) in outside.objects.views and id(b) in outside.objects.views:
        return False  # These keep their identity, and the guards hold them to be different.
    if isinstance(a, NDArray) and not a.is_view and not b.is_view:
        a, b = a.buffer, b.buffer
    elif _may_be_rebuilt(a, b):
        what = "`is` between two tuples, views or JAX arrays, whose identity we do not keep"
        raise Refusal(what, "Keep a flag that says which one it is.")
    outside.objects.identity_matters |= anatomy.is_object(a)
    if outside.has(a) and outside.has(b) and not anatomy.is_object(a):
        outside.require_identity(a)
        outside.require_identity(b)
    same = aliases.same_object(a, b)
    return boolean(choices.single(same))


def _may_be_rebuilt(a: Any, b: Any) -> bool:
    if isinstance(a, NDArray):
        return a.is_view and b.is_view and aliases.same_object(a.buffer, b.buffer) is not False
    return is_jax(a) or (isinstance(a, tuple) and len(a) == len(b))


def is_not(a: Any, b: Any) -> Any:
    return not_(is_(a, b))


def contains(container: object, item: object) -> Any:
    container = choices.single(container)
    answer = of(container).has_item(item)
    return (
        calls.call(container_prelude.sequence_contains, container, item)
        if answer is None
        else answer
    )


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "is": is_,
    "is not": is_not,
    "in": lambda a, b: choices.deciding(lambda: contains(b, a)),
    "not in": lambda a, b: not_(COMPARISONS["in"](a, b)),
}


for _function in _NAMES:
    serves(_function)(lambda *operands, function=_function: apply(function, *operands))
serves(operator.contains)(contains)
serves(operator.not_)(not_)
serves(operator.is_)(is_)
serves(operator.is_not)(is_not)
