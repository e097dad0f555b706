"""Whatever has a length and can be indexed, seen in one way: as a `Seq`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage import (
    arrays,
    attributes,
    calls,
    containers,
    iteration,
    libraries,
    numbers,
    operators,
    rows,
    table_values,
    tables,
    windows,
)
from tostatic.stage.numbers import Index, add, compare, mul, sub
from tostatic.stage.state import now
from tostatic.stage.values import (
    LongTuple,
    Record,
    Scalar,
    is_jax,
    is_number,
    needs_constant,
    record,
    type_of,
)

_LONG = 16  # A list of more numbers than this is looped over, not unrolled.


@record
class Range(Record):
    start: Index
    stop: Index
    step: Index

    @property
    def python_type(self) -> type:
        return range


class Seq(NamedTuple):
    """rolls: whether `get` is cheap for a position that is known only at run time."""

    length: Callable[[], Index]
    get: Callable[[Index], Any]
    rolls: bool = True


def _over_range(value: Any) -> Seq:
    size = numbers.count(value.start, value.stop, value.step)
    return Seq(lambda: size, lambda i: add(value.start, mul(i, value.step)))


def _over_sequence(value: Any) -> Seq:
    def held() -> Any:
        return storage.Items(value) if isinstance(value, tuple) else containers.contents(value)

    rolls = isinstance(first := held(), rows.Rows)
    if not rolls and len(first.data) > _LONG:
        kinds = {type_of(item) if is_number(item) else None for item in first.data}
        rolls = len(kinds) == 1 and None not in kinds
    return Seq(lambda: containers.count(held()), lambda i: containers.item_at(held(), i), rolls)


def _over_mapping(mapping: Any, part: str) -> Seq:
    first = containers.contents(mapping)
    count, keys = containers.length(mapping), tables.columns(first)[0]
    if isinstance(first, table_values.Table) and isinstance(mapping, set):
        what = "the order of a set whose members are known only at run time"
        raise Refusal(what, "Iterate over `sorted` of it.", first)

    def size() -> Index:
        problem = Failure(RuntimeError, f"{type(mapping).__name__} changed size during iteration")
        now.flow.check(compare("eq", containers.length(mapping), count), problem)
        return count

    def get(i: Index) -> Any:
        key = containers.item_at(keys, i) if part != "values" else None
        if part == "keys":
            return key
        value = containers.item_at(tables.columns(containers.contents(mapping))[1], i)
        return value if part == "values" else (key, value)

    return Seq(size, get, isinstance(keys, rows.Rows))


def seq_of(value: Any, natively: bool = False) -> Seq | None:
    """natively: even if a subclass has an `__iter__` of its own."""
    if isinstance(value, LongTuple):
        value = value.items
    if isinstance(value, (range, Range)):
        return _over_range(value)
    if isinstance(value, arrays.NDArray) or is_jax(value):
        shape = arrays.shape_of(value)
        if not shape:
            now.flow.throw(TypeError("iteration over a 0-d array"))
        return Seq(lambda: shape[0], functools.partial(operators.get_item, value))
    if isinstance(value, tables.View):
        return _over_mapping(value.mapping, value.part)
    if type(value) in (str, bytes, frozenset):
        return _over_sequence(tuple(value))
    base = tuple if isinstance(value, tuple) else storage.container_base(type(value))
    if base is None or not (natively or attributes.is_native(value, "__iter__")):
        return None
    is_sequence = base in (tuple, *containers.SEQUENCES)
    return _over_sequence(value) if is_sequence else _over_mapping(value, "keys")


def backward(seq: Seq) -> Seq:
    size = seq.length()
    return Seq(lambda: size, lambda i: seq.get(sub(sub(size, 1), i)), seq.rolls)


@libraries.serves(len)
def length(value: Any) -> Index:
    value = now.flow.single(value)
    is_array = isinstance(value, arrays.NDArray) or is_jax(value)
    if is_array and not arrays.shape_of(value):
        now.flow.throw(TypeError("len() of unsized object"))
    if isinstance(value, iteration.FlatIterator):
        return value.seq.length()
    if is_array or isinstance(value, (Range, LongTuple, tables.View)):
        return seq_of(value).length()  # type: ignore[union-attr]
    if isinstance(value, Record) and not is_number(value):
        raise needs_constant(value, "whose length is asked for")
    if (method := attributes.special(value, "__len__")) is None:
        now.flow.throw(TypeError(f"object of type {type_of(value).__name__!r} has no len()"))
    return now.flow.split(calls.call(method), operators.index)


@libraries.serves(range)
def _range(*args: Any) -> Any:
    ends = list(map(operators.index, args))
    if not any(isinstance(end, Scalar) for end in ends):
        return now.flow.attempt(range, *ends)
    start, stop, step = [0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]
    now.flow.check(compare("ne", step, 0), Failure(ValueError, "range() arg 3 must not be zero"))
    return Range(start, stop, step)


def sliced_range(whole: Range, key: slice) -> Range:
    size = length(whole)
    part = windows.sliced(key, size, numbers.bounds(size)[1])[0]
    start, step = add(whole.start, mul(part.start, whole.step)), mul(part.step, whole.step)
    return Range(start, add(start, mul(part.length, step)), step)
