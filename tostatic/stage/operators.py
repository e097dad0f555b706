"""Operators, comparisons, truth and subscripts: decides whose meaning each one has."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.numpy.operand import Operand
from tostatic.runtime import storage
from tostatic.runtime.storage import UNBOUND
from tostatic.scalars import python_numbers
from tostatic.stage import (
    anatomy,
    array_attributes,
    arrays,
    attributes,
    bridges,
    calls,
    containers,
    foreign,
    iteration,
    libraries,
    mixed,
    mixed_operators,
    numbers,
    numpy_calls,
    prelude,
    prelude_tables,
    sequences,
    signalling,
    subscripts,
    tables,
    text,
)
from tostatic.stage.arrays import NDArray
from tostatic.stage.numbers import Index
from tostatic.stage.state import now
from tostatic.stage.values import (
    BINARY,
    Choice,
    LongTuple,
    Mixed,
    Ragged,
    Record,
    Scalar,
    Text,
    boolean,
    is_jax,
    is_number,
    needs_constant,
    type_of,
)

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
_ON_INDICES = {"add": numbers.add, "sub": numbers.sub, "mul": numbers.mul}
_SIMPLE = {*PYTHON_DTYPES, str, bytes, type(None)}


def apply(function: Any, *operands: Any) -> Any:
    if all(type(operand) in _SIMPLE for operand in operands):
        return now.flow.attempt(function, *operands)
    ufunc = np.power if _NAMES[function] == "pow" else _UFUNCS[_NAMES[function]]
    compute = functools.partial(_apply, function)

    def step() -> Any:
        result = mixed_operators.apply(ufunc, operands, compute, is_operator=True)
        return compute(*map(now.flow.single, operands)) if result is None else result

    return now.flow.deciding(step)


def _apply(function: Any, *operands: Any) -> Any:
    if any(isinstance(x, (Scalar, NDArray)) or is_jax(x) for x in operands):
        operands = tuple(int(x) if isinstance(x, enum.IntEnum) else x for x in operands)
    if any(isinstance(x, iteration.FlatIterator) for x in operands):
        raise Refusal("an operator on `array.flat`", "Use `array.ravel()`.")
    name, first = _NAMES[function], operands[0]
    if all(map(is_number, operands)):
        return signalling.on_scalars(_UFUNCS[name], operands, lambda: _on_numbers(name, *operands))
    others = [x for x in operands if not (is_number(x) or isinstance(x, NDArray) or is_jax(x))]
    if not others or _reads_as_array(function, others, operands):
        return _on_arrays(function, name, *operands)
    if type_of(first) is str and name in ("add", "mod", "mul"):
        return text.render(_PLAIN[name], *operands)
    if name in ("eq", "ne") and len(others) == 1 and type_of(others[0]) in (str, type(None)):
        shapes = [arrays.shape_of(x) for x in operands if isinstance(x, NDArray) and x.ndim]
        return numpy_calls.call(np.full, (*shapes, name == "ne"), {}) if shapes else name == "ne"
    if any(isinstance(x, (Text, LongTuple, sequences.Range)) for x in operands):
        raise needs_constant(operands, "is a string, tuple or range that an operator takes")
    return _by_methods(function, name, *map(_as_set, operands))


def _reads_as_array(function: Any, others: list[Any], operands: tuple[Any, ...]) -> bool:
    """Whether an array meets a sequence, unless that is being repeated."""
    if len(others) == len(operands):
        return False
    array = operands[operands[0] is others[0]]
    repeats = _NAMES[function] == "mul" and is_number(array)
    is_sequence = issubclass(type_of(others[0]), (tuple, range, *containers.SEQUENCES))
    return is_sequence and not repeats and type_of(array) not in PYTHON_DTYPES


def _as_set(value: Any) -> Any:
    return calls.call(set, value) if isinstance(value, tables.View) else value


def _on_numbers(name: str, *operands: Any) -> Any:
    if not any(isinstance(operand, Scalar) for operand in operands):
        return now.flow.attempt(_PLAIN[name], *operands)
    if list(map(type_of, operands)) == [complex, np.float64]:  # It is a float, so Python's own.
        operands = operands[0], calls.call(float, operands[1])
    kinds = set(map(type_of, operands))
    are_indices = kinds <= {int, np.int64} and all(numbers.fits(x, int) for x in operands)
    kind = np.int64 if np.int64 in kinds else int
    if are_indices and name in _MIRRORED:
        answer = numbers.compare(name, *map(index, operands))
        return numbers.scalar(answer, bool if kind is int else np.bool_)
    if are_indices and name in _ON_INDICES:
        a, b = map(index, operands)
        if kind is int and numbers.result_bounds(_PLAIN[name], a, b) is None:
            on_python_numbers(_PLAIN[name], a, b)  # Only for its check against overflow.
        result = _ON_INDICES[name](a, b)
        return Scalar(result.data, kind) if isinstance(result, Scalar) else kind(result)
    if kinds <= PYTHON_DTYPES.keys():
        result = on_python_numbers(_PLAIN[name], *operands)
    else:
        result = numpy_calls.call(_UFUNCS[name], operands, {})
    low, high = numbers.bounds(operands[-1]) if are_indices else (0, 0)
    if low > 0 and name == "mod":
        numbers.bounded(result, 0, high - 1)
    if low > 0 and name == "floordiv" and (ends := numbers.result_bounds(_PLAIN[name], *operands)):
        numbers.bounded(result, *ends)
    return result


def on_python_numbers(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function not in (math.floor, math.ceil, math.trunc):
        hooks = [anatomy.is_object(x) and attributes.special(x, "__float__") for x in args]
        args = tuple(calls.call(hook) if hook else x for hook, x in zip(hooks, args))
    args = tuple(map(_as_float, args)) if function in python_numbers.TAKING_FLOATS else args
    exported = numpy_calls.Arguments().export((args, tuple(kwargs.items())))
    if not any(isinstance(x, Operand) for x in (*exported[0], *dict(exported[1]).values())):
        return bridges.Bridge().absorb(
            now.flow.attempt(function, *exported[0], **dict(exported[1]))
        )
    result = python_numbers.apply(function, exported[0], dict(exported[1]))
    if isinstance(result, tuple):
        return tuple(map(arrays.from_operand, result))
    return arrays.from_operand(result)


def _as_float(value: Any) -> Any:
    if not isinstance(value := now.flow.narrow(value), Mixed):
        return value
    is_real = mixed.variant_of(value.wide).dtype.kind != "c"
    return numbers.scalar(mixed.converted(value, PYTHON_DTYPES[float]), float) if is_real else value


def _on_arrays(function: Any, name: str, *operands: Any) -> Any:
    if any(map(is_jax, operands)):
        return foreign.call(_PLAIN[name], operands, {})
    if function not in _IN_PLACE or not isinstance(operands[0], NDArray):
        return numpy_calls.call(_UFUNCS[name], operands, {})
    arrays.require_writeable(operands[0])
    is_root = name == "pow" and type(operands[1]) is float and operands[1] == 0.5
    if is_root and operands[0].dtype.kind in "fc":
        return numpy_calls.call(np.sqrt, operands[:1], {"out": operands[0]})
    ufunc = np.power if name == "pow" else _UFUNCS[name]
    return numpy_calls.call(ufunc, operands, {"out": operands[0]})


def _by_methods(function: Any, name: str, a: Any, b: Any = UNBOUND) -> Any:
    """Python's protocol: the in-place method, the left operand's, and then the right one's."""
    if b is UNBOUND:
        method = attributes.special(a, f"__{name}__")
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
        return now.flow.split(result, lambda x: attempt(rest) if x is NotImplemented else x)

    return attempt(tries)


def _by_method(name: str, owner: Any, method_name: str, other: Any) -> Any:
    method = attributes.special(owner, method_name)
    native: Any = getattr(getattr(method, "__func__", None), "__objclass__", None)
    if native is object and name == "ne" and not attributes.is_native(owner, "__eq__"):
        return calls.call(prelude.not_equal, owner, other)
    if method is None or native is object or (native and not _accepts(native, method_name, other)):
        return NotImplemented
    if native is set and not method_name.startswith("__r") and tables.is_among(owner, other):
        return calls.call(prelude_tables.set_operator, method_name, owner, other)
    if name in _MIRRORED and native in (tuple, *containers.SEQUENCES):
        return calls.call(prelude.compare_sequences, _PLAIN[method_name.strip("_")], owner, other)
    if name in ("eq", "ne") and native and issubclass(native, dict):
        equal = calls.call(prelude.equal_mappings, owner, other)
        return equal if name == "eq" else not_(equal)
    return calls.call(method, other)


def _accepts(native: type, method_name: str, other: Any) -> bool:
    """Whether a builtin type's operator would take `other`, and not leave it its turn."""
    if native in (tuple, *containers.SEQUENCES) and "mul" in method_name:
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
        isinstance(x, NDArray) or is_jax(x) or libraries.is_library(x) for x in operands
    )
    # An array puts each of its items to None in turn, so only an empty one may not raise.
    has_items = any(isinstance(x, NDArray) and x.is_fixed and 0 not in x.shape for x in operands)
    if is_foreign and not (has_items and name != "matmul" and any(x is None for x in operands)):
        advice = "Convert both sides to arrays or numbers."
        raise Refusal(f"the operator `{name}` on these types", advice, operands)
    kinds = " and ".join(repr(type_of(x).__name__) for x in operands)
    now.flow.throw(TypeError(f"unsupported operand type(s) for {name}: {kinds}"))


# Truth and identity


def truth(value: Any) -> Any:
    """A bool or a tracer."""
    if type(value) in _SIMPLE:
        return bool(value)
    if isinstance(value := now.flow.narrow(value), Mixed) and mixed.is_exact(value):
        value = value.wide
    if isinstance(value, Scalar) and value.data.dtype == bool:
        return value.data
    result = now.flow.deciding(lambda: boolean(_truth(now.flow.single(value))))
    if isinstance(result, Choice):  # Of True and False, which were not to be merged.
        return next(flag for flag, option in result.options if option)
    if isinstance(value, Choice) and isinstance(result, Scalar) and not result.data.implies:
        result.data.implies = {True: [(flag, False) for flag, x in value.options if x is None]}
    return result.data if isinstance(result, Scalar) else result


def _truth(value: Any) -> Any:
    if value is None:
        return False
    if isinstance(value, (Scalar, NDArray)) or is_jax(value):
        ambiguous = "The truth value of an array with more or less than one element is ambiguous"
        data = array_attributes.only_element(value, Failure(ValueError, ambiguous))
        return data if data.dtype == bool else data != 0
    if isinstance(value, Text):
        raise needs_constant(value, "is a string whose truth is asked for")
    if (method := attributes.special(value, "__bool__")) is not None:
        return truth(calls.call(method))
    if isinstance(value, Record) and not hasattr(type_of(value), "__len__"):
        return True
    if isinstance(value, Record) or attributes.special(value, "__len__") is not None:
        return numbers.compare("gt", sequences.length(value), 0)
    return True


def not_(value: Any) -> Any:
    return boolean(now.flow.negate(truth(value)))


def is_(a: Any, b: Any) -> Any:
    """On a choice, the answer tells the branches that follow which option it was."""
    for choice, other in ((a, b), (b, a)):
        choice = now.flow.narrow(choice)
        if isinstance(choice, Choice) and not isinstance(other, Record):
            options = now.flow.possible(choice)
            answers = [is_(option, other) for _, option in options]
            if all(type(answer) is bool for answer in answers) and answers.count(True) == 1:
                return boolean(options[answers.index(True)][0])
    return now.flow.deciding(lambda: _is(now.flow.single(a), now.flow.single(b)))


def _is(a: Any, b: Any) -> Any:
    if a is b:
        return True
    if type_of(a) is not type_of(b):
        return False
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        if not numbers.is_bool(a):
            raise needs_constant((a, b), "is a number that is compared with `is`")
        return boolean(truth(apply(operator.eq, a, b)))
    if id(a) in now.outside.views and id(b) in now.outside.views:
        return False  # These keep their identity, and the guards hold them to be different.
    if isinstance(a, NDArray) and not a.is_view and not b.is_view:
        a, b = a.buffer, b.buffer
    elif _may_be_rebuilt(a, b):
        what = "`is` between two tuples, views or JAX arrays, whose identity we do not keep"
        raise Refusal(what, "Keep a flag that says which one it is.")
    now.outside.identity_matters |= anatomy.is_object(a)
    if a in now.outside and b in now.outside and not anatomy.is_object(a):
        now.outside.require_identity(a)
        now.outside.require_identity(b)
    same = now.flow.same_object(a, b)
    return boolean(now.flow.single(same))


def _may_be_rebuilt(a: Any, b: Any) -> bool:
    if isinstance(a, NDArray):
        return a.is_view and b.is_view and now.flow.same_object(a.buffer, b.buffer) is not False
    return is_jax(a) or (isinstance(a, tuple) and len(a) == len(b))


def is_not(a: Any, b: Any) -> Any:
    return not_(is_(a, b))


def contains(container: Any, item: Any) -> Any:
    container = now.flow.single(container)
    if isinstance(container, tables.View) and container.part == "keys":
        container = container.mapping
    if isinstance(container, NDArray) or is_jax(container):
        return boolean(
            truth(calls.call(attributes.load(apply(operator.eq, container, item), "any")))
        )
    is_run_time = isinstance(now.flow.narrow(item), Record) or is_jax(item)
    if is_run_time and isinstance(container, (range, frozenset)):
        method = None
    elif isinstance(container, Text):
        raise needs_constant(container, "is a string that is searched")
    else:
        method = attributes.special(container, "__contains__")
    if method is None:
        return calls.call(prelude.sequence_contains, container, item)
    return boolean(truth(calls.call(method, item)))


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "is": is_,
    "is not": is_not,
    "in": lambda a, b: now.flow.deciding(lambda: contains(b, a)),
    "not in": lambda a, b: not_(COMPARISONS["in"](a, b)),
}


# Subscripts


def index(value: Any) -> Index:
    """`operator.index`."""
    value = now.flow.single(mixed.as_index(value))
    if type(value) is int or (isinstance(value, Scalar) and value.kind is int):
        return value
    if isinstance(value, (Scalar, NDArray)) or (is_jax(value) and not isinstance(value, Ragged)):
        data = value.data if isinstance(value, Scalar) else value
        if not data.ndim and (data.dtype.kind in "iu" or type_of(value) is bool):
            return numbers.as_index(arrays.read(value) if isinstance(value, NDArray) else data)
    if (method := attributes.special(value, "__index__")) is None:
        kind = type_of(value).__name__
        now.flow.throw(TypeError(f"{kind!r} object cannot be interpreted as an integer"))
    return index(calls.call(method))


def slice_of_indices(key: slice) -> slice:
    ends = map(now.flow.single_or_mixed, (key.start, key.stop, key.step))
    return slice(*(None if end is None else index(end) for end in ends))


def get_item(value: Any, key: Any) -> Any:
    return now.flow.deciding(lambda: _get_item(now.flow.single(value), key))


def _get_item(value: Any, key: Any) -> Any:
    if isinstance(value, NDArray):
        return subscripts.get(value, key)
    if is_jax(value):
        return subscripts.jax_get(value, key)
    if isinstance(value, subscripts.At):
        return subscripts.At(value.array, (key,))
    if isinstance(value, iteration.FlatIterator):
        part = subscripts.get(value.view, key)
        return arrays.new_array(arrays.read(part)) if isinstance(part, NDArray) else part
    if isinstance(value, Scalar) and value.kind not in PYTHON_DTYPES:
        return subscripts.get(array_attributes.as_numpy(value), key)
    if isinstance(value, Text):
        return text.render(operator.getitem, value, key)
    key = now.flow.single_or_mixed(key)
    if isinstance(value, LongTuple):
        part = _get_item(value.items, key)
        return iteration.tuple_of(part) if isinstance(key, slice) else part
    if isinstance(value, sequences.Range) and isinstance(key, slice):
        return sequences.sliced_range(value, slice_of_indices(key))
    is_position = isinstance(key, Record) or is_jax(key)
    if isinstance(value, sequences.Range) or (is_position and type(value) in (range, str)):
        seq = sequences.seq_of(value)
        assert seq
        return seq.get(containers.position_of(key, seq.length(), "index out of range"))
    if type(value) is type(np.r_) or type(value) is type(np.c_):
        return numpy_calls.concatenated_by(value, key)
    if isinstance(value, type) or (
        libraries.package_of(type(value)) == "numpy" and not isinstance(value, tuple)
    ):
        return foreign.call(
            operator.getitem, (value, key), {}, "keep" if value is np.s_ else "constant"
        )
    if (method := attributes.special(value, "__getitem__")) is None:
        now.flow.throw(TypeError(f"{type_of(value).__name__!r} object is not subscriptable"))
    return calls.call(method, key)


def set_item(value: Any, key: Any, item: Any) -> None:
    """With UNBOUND, delete."""
    now.flow.deciding(lambda: _set_item(now.flow.single(value), key, item))


def _set_item(value: Any, key: Any, item: Any) -> None:
    if isinstance(value, NDArray) and item is UNBOUND:
        now.flow.throw(ValueError("cannot delete array elements"))
    if isinstance(value, NDArray):
        return subscripts.put(value, key, item)
    if isinstance(value, iteration.FlatIterator) and item is not UNBOUND:
        return subscripts.put_flat(value.view, key, item)
    method = attributes.special(value, "__delitem__" if item is UNBOUND else "__setitem__")
    if method is None:
        now.flow.throw(
            TypeError(f"{type_of(value).__name__!r} object does not support item assignment")
        )
    calls.call(method, key, *([] if item is UNBOUND else [item]))


for _function in _NAMES:
    libraries.serves(_function)(lambda *operands, function=_function: apply(function, *operands))
libraries.serves(operator.getitem)(get_item)
libraries.serves(operator.setitem)(set_item)
libraries.serves(operator.index)(index)
libraries.serves(operator.contains)(contains)
libraries.serves(operator.not_)(not_)
libraries.serves(operator.is_)(is_)
libraries.serves(operator.is_not)(is_not)
libraries.serves(bool, operator.truth)(lambda value=False: boolean(truth(value)))
