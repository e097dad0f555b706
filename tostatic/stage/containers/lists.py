"""Lists, deques and tuples. What compares their items is in the prelude."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tostatic.base.checks import Failure
from tostatic.runtime import changes, storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.containers import container_prelude, long_tuples, rows, tables, tails
from tostatic.stage.containers.contents import Table
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import (
    bridges,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    operations,
    outside,
)
from tostatic.stage.core.callees import Args
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.protocol import Seq, type_of
from tostatic.stage.core.records import Choice
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Cursor
from tostatic.stage.numbers import indices, mixed
from tostatic.stage.numbers.indices import Index, compare, sub
from tostatic.stage.numbers.scalars import Scalar, is_number

SEQUENCES = (list, collections.deque)
_COMPARING = {"index", "count", "remove", "__contains__", "sort"}
_READING = {"__getitem__", "__len__", "__contains__", "get", "copy"}
_BY_ONE_KEY = {"__getitem__", "__setitem__", "__contains__", "get"}
HOLDING = {"append", "appendleft", "clear", "reverse", "popleft", "popitem", "copy", "__len__"}


def contents(container: Any) -> Any:
    """`Items`, or else `Rows` for a list and a `Table` for a dict or a set."""
    return choices.single(heap.read(container, CONTENTS))


def new(kind: Any, value: Items | Rows, *args: Any) -> Any:
    made = heap.born(kind(*args))
    heap.place(made, CONTENTS).set(value)
    return made


def new_list(items: Sequence[Any]) -> list[Any]:
    return heap.born(list(items))


def listed(value: Any) -> Any:
    return value.items if isinstance(value, long_tuples.LongTuple) else value


def length(container: Any) -> Index:
    return count(contents(container))


def count(held: Any) -> Index:
    held = choices.single(held.keys) if isinstance(held, Table) else held
    return held.length if isinstance(held, Rows) else len(held.data)


def item_at(held: Items | Rows, position: Index) -> Any:
    return held.get(position) if isinstance(held, Rows) else pick(held.data, position)


def with_empty_apart(args: Args, use: Callable[[tuple[Any, ...]], Any], default: Any) -> Any:
    """`use(args)`, with a branch for each list that may be empty, if its array would then differ.

    An empty list gives an array of one axis and the `default` dtype, whatever its items would be.
    """
    for position, value in enumerate(map(listed, map(choices.narrow, args))):
        held = contents(value) if type(value) in SEQUENCES else None
        if not isinstance(held, Rows):
            continue
        is_empty = compare("eq", held.length, 0)
        is_flat = held.plan.layout.assemble is None and not held.plan.columns[0].shape
        is_alike = is_flat and held.plan.columns[0].dtype == default
        if not is_alike and flow.known(is_empty) is not False:
            emptied = (*args[:position], new_list([]), *args[position + 1 :])
            arms = (functools.partial(with_empty_apart, x, use, default) for x in (emptied, args))
            return flow.branch(is_empty, *arms)
    return use(args)


def pick(items: Sequence[Any], position: Index) -> Any:
    """`items[position]`, for a position that is known to be inside."""
    if not isinstance(position, Scalar):
        return items[position]
    alike = all(map(is_number, items)) and len(set(map(type_of, items))) == 1
    if not alike:
        nest.unroll_if_short(position.data.causes)
    table = rows.from_items(items, numbers_only=True)
    if table is not None:
        return table.get(position)
    return _at_each(len(items), position, items.__getitem__)


def _at_each(count: int, position: Index, use: Callable[[int], Any]) -> Any:
    return choices.switch([(compare("eq", position, i), i) for i in range(count)], use)


def method(base: type, name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a builtin container."""
    if not outside.has(container):
        return _method(base, name, container, *args, **kwargs)
    is_keyed = (
        isinstance(container, dict) and name in _BY_ONE_KEY and args and type(args[0]) in (str, int)
    )
    part = args[0] if is_keyed else changes.LENGTH if name == "__len__" else changes.WHOLE
    with outside.inputs.reads.only(container, part):
        return _method(base, name, container, *args, **kwargs)


def _method(base: type, name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    if name == "__init__":
        return calls.call(container_prelude.fill, base, container, *args, **kwargs)
    if name in ("__iter__", "__reversed__"):
        seq = seq_of(container)
        return Cursor(seq if name == "__iter__" else iteration.backward(seq))
    if base in (*SEQUENCES, tuple) and name in _COMPARING:
        rule = getattr(container_prelude, f"sequence_{name.strip('_')}")
        return calls.call(rule, container, *args, **kwargs)
    if base in (*SEQUENCES, tuple):
        return (_tuple_method if base is tuple else _list_method)(name, container, *args)
    return tables.method(base, name, container, *args, **kwargs)


def natively(name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the real method on a copy. It must only move its items around."""
    data = operations.fixed_items(container).data
    data = data if name in _READING else storage.copy_of(data)
    result = exceptions.natively(getattr(data, name), *args, **kwargs)
    if name not in _READING and not storage.same_items(
        data, operations.fixed_items(container).data
    ):
        heap.write(container, CONTENTS, Items(data))
    if result is data:
        return container
    is_new = name == "copy" or (name.startswith("__") and name != "__getitem__")
    is_new |= isinstance(data, set) or any(isinstance(arg, slice) for arg in args)
    if is_new and isinstance(result, storage.CONTAINERS):
        if name == "copy" and isinstance(container, collections.defaultdict):
            result = collections.defaultdict(
                operations.get_attribute(container, "default_factory"), result
            )
        heap.born(result)
    return result


# Sequences


def position_of(key: Any, size: Index, message: str) -> Index:
    return indices.checked(operations.index(key), size, message)


def _tuple_method(name: str, items: tuple[Any, ...], *args: Any) -> Any:
    if name == "__getitem__" and not isinstance(key := choices.single_or_mixed(args[0]), slice):
        return pick(items, position_of(key, len(items), "tuple index out of range"))
    if name in ("__getitem__", "__mul__", "__rmul__"):
        args = (_constant_index(args[0]),)
    return exceptions.natively(getattr(tuple, name), items, *map(choices.single, args))


def _constant_index(key: Any) -> Any:
    key = choices.single(key)
    key = operations.slice_of_indices(key) if isinstance(key, slice) else operations.index(key)
    return bridges.constant(key)


def _list_method(name: str, container: Any, *args: Any) -> Any:
    if name == "append" and tails.add(container, *args):
        return None
    if (
        name in ("__len__", "__getitem__")
        and (seen := tails.look(container, name, *args)) is not UNBOUND
    ):
        return seen
    if name in ("extend", "extendleft", "__iadd__"):
        calls.call(container_prelude.extend, container, *args, name == "extendleft")
        return container if name == "__iadd__" else None
    held = contents(container)
    key: Any = choices.single(mixed.as_index(args[0])) if args and name not in HOLDING else None
    times = operations.index(key) if name in ("__mul__", "__rmul__") else None
    if isinstance(times, Scalar) and times.data.causes >= DATA:
        return calls.call(container_prelude.repeated, container, times)
    if name == "__add__":
        is_alike = isinstance(key, storage.container_base(type(container)))
        return calls.call(container_prelude.joined, container, key) if is_alike else NotImplemented
    if name in ("__getitem__", "__setitem__") and not isinstance(key, slice):
        position = position_of(key, length(container), "list index out of range")
        if name == "__setitem__":
            return _set_item(container, held, position, args[1])
        return item_at(held, position)
    if name == "__getitem__" and (part := _run_time_slice(held, key)) is not None:
        return new(list, part)
    if isinstance(key, slice) and name != "__getitem__" and _is_run_time_cut(held, key, *args[1:]):
        return calls.call(container_prelude.replace_slice, container, key, *args[1:])
    if name == "rotate" and (isinstance(held, Rows) or isinstance(key, Scalar)):
        return calls.call(container_prelude.rotate, container, *args)
    result = _rows_method(name, container, held, *args) if isinstance(held, Rows) else UNBOUND
    if result is not UNBOUND:
        return result
    if name in ("insert", "pop", "__delitem__") and isinstance(key, Scalar):
        nest.unroll_if_short(key.data.causes)
        return calls.call(
            container_prelude.insert if name == "insert" else container_prelude.pop,
            container,
            *args,
        )
    if name == "__setitem__":
        args = key, iteration.items_of(args[1])
    if name not in HOLDING and args:
        args = _constant_index(key), *args[1:]
    return natively(name, container, *args)


def _set_item(container: Any, held: Any, position: Index, value: Any) -> None:
    if isinstance(held, Items) and isinstance(position, Scalar):
        nest.unroll_if_short(position.data.causes)
        table = rows.from_items([*held.data, choices.single_or_mixed(value)], numbers_only=True)
        if table is None:
            store = functools.partial(natively, "__setitem__", container)
            return _at_each(len(held.data), position, lambda i: store(i, value))
        held = rows.from_items(held.data)
    if isinstance(held, Items):
        return natively("__setitem__", container, position, value)
    heap.write(container, CONTENTS, held.put(position, _decided(value)))


def _decided(value: Any) -> Any:
    if isinstance(value, Choice):
        choices.single_or_mixed(value)
    for part in value if isinstance(value, tuple) else ():
        _decided(part)
    return value


def _run_time_slice(held: Any, key: slice) -> Items | Rows | None:
    key = operations.slice_of_indices(key)
    if isinstance(held, Items):
        if not (ends := [x for x in (key.start, key.stop, key.step) if isinstance(x, Scalar)]):
            return None
        if not held.data and key.step is None:
            return held
        nest.unroll_if_short(ends[0].data.causes)
        held = rows.from_items(held.data)
    return held and held.sliced(key)


def _is_run_time_cut(held: Any, key: slice, values: Any = ()) -> bool:
    """Whether assigning to this slice, or deleting it, leaves a length that is no constant."""
    key, values = operations.slice_of_indices(key), choices.single(values)
    sizes = [count(held), key.start, key.stop, length(values) if type(values) is list else 0]
    return key.step is None and any(isinstance(size, Scalar) for size in sizes)


def _rows_method(name: str, container: Any, held: Rows, *args: Any) -> Any:
    def write(value: Any) -> None:
        heap.write(container, CONTENTS, value)

    limit = getattr(container, "maxlen", None) if isinstance(container, collections.deque) else None
    if name == "__len__":
        return held.length
    if name == "copy":
        is_list = isinstance(container, list)
        return new(list, held) if is_list else new(collections.deque, held, (), limit)
    if name == "clear":
        return write(dataclasses.replace(held, start=0, length=0))
    if name == "reverse":
        return write(held.sliced(slice(None, None, -1)))
    if name in ("append", "appendleft") and limit != 0:
        at_front, item = name == "appendleft", _decided(args[0])
        if limit is not None:
            held = held.shrunk(not at_front, compare("ge", held.length, limit))
        return write(held.grown(at_front).put(0 if at_front else held.length, item))
    if name == "insert":
        return calls.call(container_prelude.insert, container, *args)
    if name == "__delitem__" and not isinstance(choices.single(args[0]), slice):
        name = "pop"
    if name not in ("pop", "popleft"):
        return UNBOUND
    key = operations.index(args[0]) if args else -(name == "pop")
    if isinstance(key, Scalar) or key not in (0, -1):
        return calls.call(container_prelude.pop, container, key)
    exceptions.check(compare("gt", held.length, 0), Failure(IndexError, "pop from empty list"))
    item = held.get(sub(held.length, 1) if key else 0)
    write(held.shrunk(at_front=not key))
    return item


_LONG = 16  # A list of more numbers than this is looped over, not unrolled.


def over_sequence(value: Any) -> Seq:
    def held() -> Any:
        return storage.Items(value) if isinstance(value, tuple) else contents(value)

    rolls = isinstance(first := held(), rows.Rows)
    if not rolls and len(first.data) > _LONG:
        kinds = {type_of(item) if is_number(item) else None for item in first.data}
        rolls = len(kinds) == 1 and None not in kinds
    return Seq(lambda: count(held()), lambda i: item_at(held(), i), rolls)


def seq_of(container: Any) -> Seq:
    """What the builtin type's own `__iter__` sees."""
    is_sequence = isinstance(container, (tuple, *SEQUENCES))
    return over_sequence(container) if is_sequence else tables.over_mapping(container, "keys")
