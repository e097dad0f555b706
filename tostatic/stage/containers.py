"""Lists, deques, dicts, sets and tuples. What compares their items is in the prelude."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tostatic.checks import Failure
from tostatic.errors import Refusal
from tostatic.stage import (
    anatomy,
    attributes,
    calls,
    foreign,
    iteration,
    loops,
    operators,
    prelude,
    rows,
    storage,
    windows,
)
from tostatic.stage.numbers import Index, compare, sub
from tostatic.stage.rows import Rows
from tostatic.stage.state import now
from tostatic.stage.storage import CONTENTS, Items
from tostatic.stage.trace import DATA
from tostatic.stage.values import (
    UNBOUND,
    UNREAD,
    Record,
    Scalar,
    Symbolic,
    is_jax,
    is_number,
    record,
    type_of,
)

SEQUENCES = (list, collections.deque)
_COMPARING = {"index", "count", "remove", "__contains__", "sort"}
_READING = {"__getitem__", "__len__", "__contains__", "get", "copy"}
_BY_KEY = {"__getitem__", "__setitem__", "__delitem__", "__contains__", "get", "pop", "setdefault"}
_BY_KEY |= {"move_to_end", "add", "discard", "remove"}
_HOLDING = {"append", "appendleft", "clear", "reverse", "popleft", "popitem", "copy", "__len__"}


def contents(container: Any) -> Items | Rows:
    return now.flow.single(now.heap.read(container, CONTENTS))


def new(kind: Any, value: Items | Rows, *args: Any) -> Any:
    made = now.heap.born(kind(*args))
    now.heap.place(made, CONTENTS).set(value)
    return made


def new_list(items: Sequence[Any]) -> list[Any]:
    return now.heap.born(list(items))


def length(container: Any) -> Index:
    held = contents(container)
    return held.length if isinstance(held, Rows) else len(held.data)


def as_items(container: Any) -> Items:
    """The contents one by one, which needs their number to be a constant."""
    held = contents(container)
    if isinstance(held, Items):
        return held
    if isinstance(held.length, Scalar):
        what = "this use of a list whose length is known only at run time"
        raise Refusal(what, "Turn the list into an array first.", held.length)
    items = [held.get(i) for i in range(held.length)]
    is_deque = isinstance(container, collections.deque)
    return Items(collections.deque(items, container.maxlen) if is_deque else items)


def with_empty_apart(
    args: tuple[Any, ...], use: Callable[[tuple[Any, ...]], Any], default: Any
) -> Any:
    """`use(args)`, with a branch for each list that may be empty, if its array would then differ.

    An empty list gives an array of one axis and the `default` dtype, whatever its items would be.
    """
    for position, value in enumerate(map(now.flow.narrow, args)):
        held = contents(value) if type(value) in SEQUENCES else None
        if (
            not isinstance(held, Rows)
            or now.flow.known(is_empty := compare("eq", held.length, 0)) is False
        ):
            continue
        is_flat = held.plan.layout.assemble is None and not held.plan.columns[0].shape
        if not is_flat or held.plan.columns[0].dtype != default:
            emptied = (*args[:position], new_list([]), *args[position + 1 :])
            arms = (functools.partial(with_empty_apart, x, use, default) for x in (emptied, args))
            return now.flow.branch(is_empty, *arms)
    return use(args)


def pick(items: Sequence[Any], position: Index) -> Any:
    """`items[position]`, for a position that is known to be inside."""
    if not isinstance(position, Scalar):
        return items[position]
    alike = all(map(is_number, items)) and len(set(map(type_of, items))) == 1
    if not alike:
        loops.unroll_if_short(position.data.needs)
    table = rows.from_items(items, numbers_only=True)
    if table is not None:
        return table.get(position)
    return _at_each(len(items), position, items.__getitem__)


def _at_each(count: int, position: Index, use: Callable[[int], Any]) -> Any:
    return now.flow.switch([(compare("eq", position, i), i) for i in range(count)], use)


def method(base: type, name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a builtin container."""
    if name == "__init__":
        return calls.call(prelude.fill, base, container, *args, **kwargs)
    if name in ("__iter__", "__reversed__"):
        return iteration.cursor_of(container, backward=name == "__reversed__")
    if base in (*SEQUENCES, tuple):
        if name in _COMPARING:
            return calls.call(
                getattr(prelude, f"sequence_{name.strip('_')}"), container, *args, **kwargs
            )
        return (
            _tuple_method(name, container, *args)
            if base is tuple
            else _list_method(name, container, *args)
        )
    if name in ("keys", "values", "items"):
        return View(container, name)
    if issubclass(base, dict) and name in ("update", "__ior__"):
        calls.call(prelude.update, container, *args, **kwargs)
        return container if name == "__ior__" else None
    if name in _BY_KEY and args:
        return _keyed_method(name, container, *args, **kwargs)
    if issubclass(base, dict) and name in ("__or__", "__ror__") and isinstance(args[0], dict):
        args = (as_items(args[0]).data,)
    elif name not in _HOLDING:
        args = tuple(_as_keys(arg, name) for arg in args)
    return _natively(name, container, *args, **kwargs)


def _as_keys(value: Any, name: str) -> Any:
    value = now.flow.single(value)
    if name.startswith("__") and not isinstance(value, (set, frozenset)):
        return value
    return set(map(as_key, iteration.items_of(value)))


def _natively(name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the real method on a copy. It must only move its items around."""
    data = as_items(container).data
    data = data if name in _READING else storage.copy_of(data)
    result = now.flow.attempt(getattr(data, name), *args, **kwargs)
    if name not in _READING and not same_items(data, as_items(container).data):
        now.heap.write(container, CONTENTS, Items(data))
    if result is data:
        return container
    is_new = name == "copy" or (name.startswith("__") and name != "__getitem__")
    is_new |= isinstance(data, set) or any(isinstance(arg, slice) for arg in args)
    if is_new and isinstance(result, storage.CONTAINERS):
        if name == "copy" and isinstance(container, collections.defaultdict):
            result = collections.defaultdict(attributes.load(container, "default_factory"), result)
        now.heap.born(result)
    return result


def same_items(a: Any, b: Any) -> bool:
    values = zip(a.values(), b.values()) if isinstance(a, dict) else ()
    return len(a) == len(b) and all(x is y for x, y in (*zip(a, b), *values))


# Sequences


def position_of(key: Any, size: Index, message: str) -> Index:
    return windows.checked(operators.index(key), size, message)


def _tuple_method(name: str, items: tuple[Any, ...], *args: Any) -> Any:
    if name == "__getitem__" and not isinstance(key := now.flow.single(args[0]), slice):
        return pick(items, position_of(key, len(items), "tuple index out of range"))
    if name in ("__getitem__", "__mul__", "__rmul__"):
        args = (_constant_index(args[0]),)
    return now.flow.attempt(getattr(tuple, name), items, *map(now.flow.single, args))


def _constant_index(key: Any) -> Any:
    key = now.flow.single(key)
    key = operators.slice_of_indices(key) if isinstance(key, slice) else operators.index(key)
    return foreign.Bridge("constant").export(key)


def _list_method(name: str, container: Any, *args: Any) -> Any:
    if name == "append" and (tail := now.outside.tail(container)) is not None:
        container = tail
    if name in ("extend", "extendleft", "__iadd__"):
        calls.call(prelude.extend, container, *args, name == "extendleft")
        return container if name == "__iadd__" else None
    held = contents(container)
    key: Any = now.flow.single(args[0]) if args and name not in _HOLDING else None
    count = operators.index(key) if name in ("__mul__", "__rmul__") else None
    if isinstance(count, Scalar) and count.data.needs >= DATA:
        return calls.call(prelude.repeated, container, count)
    if name == "__add__":
        is_alike = isinstance(key, storage.container_base(type(container)))
        return calls.call(prelude.joined, container, key) if is_alike else NotImplemented
    if name in ("__getitem__", "__setitem__") and not isinstance(key, slice):
        position = position_of(key, length(container), "list index out of range")
        if name == "__setitem__":
            return _set_item(container, held, position, args[1])
        return held.get(position) if isinstance(held, Rows) else pick(held.data, position)
    if name == "__getitem__" and (part := _run_time_slice(held, key)) is not None:
        return new(list, part)
    if (
        isinstance(held, Rows)
        and (result := _rows_method(name, container, held, *args)) is not UNBOUND
    ):
        return result
    if name in ("insert", "pop", "__delitem__") and isinstance(key, Scalar):
        loops.unroll_if_short(key.data.needs)
        return calls.call(prelude.insert if name == "insert" else prelude.pop, container, *args)
    if name == "__setitem__":
        args = key, iteration.items_of(args[1])
    if name not in _HOLDING and args:
        args = _constant_index(key), *args[1:]
    return _natively(name, container, *args)


def _set_item(container: Any, held: Any, position: Index, value: Any) -> None:
    if isinstance(held, Items) and isinstance(position, Scalar):
        loops.unroll_if_short(position.data.needs)
        table = rows.from_items([*held.data, now.flow.single(value)], numbers_only=True)
        if table is None:
            return _at_each(
                len(held.data), position, lambda i: _natively("__setitem__", container, i, value)
            )
        held = rows.from_items(held.data)
    if isinstance(held, Items):
        return _natively("__setitem__", container, position, value)
    now.heap.write(container, CONTENTS, held.put(position, _decided(value)))


def _decided(value: Any) -> Any:
    for leaf in anatomy.choices(value):
        now.flow.single(leaf)
    return value


def _run_time_slice(held: Any, key: slice) -> Rows | None:
    key = operators.slice_of_indices(key)
    if isinstance(held, Items):
        if not (ends := [x for x in (key.start, key.stop, key.step) if isinstance(x, Scalar)]):
            return None
        loops.unroll_if_short(ends[0].data.needs)
        held = rows.from_items(held.data)
    return held and held.sliced(key)


def _rows_method(name: str, container: Any, held: Rows, *args: Any) -> Any:
    def write(value: Any) -> None:
        now.heap.write(container, CONTENTS, value)

    limit = getattr(container, "maxlen", None) if isinstance(container, collections.deque) else None
    if name == "__len__":
        return held.length
    if name == "copy":
        return (
            new(list, held)
            if isinstance(container, list)
            else new(collections.deque, held, (), limit)
        )
    if name == "clear":
        return write(dataclasses.replace(held, start=0, length=0))
    if name == "reverse":
        return write(held.sliced(slice(None, None, -1)))
    if name in ("append", "appendleft") and limit != 0:
        at_front, item = name == "appendleft", _decided(args[0])
        held = (
            held if limit is None else held.shrunk(not at_front, compare("ge", held.length, limit))
        )
        return write(held.grown(at_front).put(0 if at_front else held.length, item))
    if name == "insert":
        return calls.call(prelude.insert, container, *args)
    if name == "__delitem__" and not isinstance(now.flow.single(args[0]), slice):
        name = "pop"
    if name not in ("pop", "popleft"):
        return UNBOUND
    key = operators.index(args[0]) if args else -(name == "pop")
    if isinstance(key, Scalar) or key not in (0, -1):
        return calls.call(prelude.pop, container, key)
    now.flow.check(compare("gt", held.length, 0), Failure(IndexError, "pop from empty list"))
    item = held.get(sub(held.length, 1) if key else 0)
    write(held.shrunk(at_front=not key))
    return item


# Dicts and sets


def as_key(key: Any) -> Any:
    """A key is hashed for real, so all that its hash can see must be constant."""
    key = now.flow.single(key)
    if isinstance(key, tuple):
        return tuple.__new__(type(key), map(as_key, key))
    if key in now.outside and anatomy.is_object(key):
        now.outside.require_identity(key)
    if type(key).__hash__ is object.__hash__ and not isinstance(key, Record):
        return key
    exported = foreign.Bridge("constant").export(key)
    return key if anatomy.is_object(key) else exported


def _is_run_time(key: Any) -> bool:
    key = now.flow.single(key)
    return (
        any(map(_is_run_time, key))
        if isinstance(key, tuple)
        else isinstance(key, Symbolic) or is_jax(key)
    )


def _keyed_method(name: str, container: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    data = as_items(container).data
    missing = attributes.special(container, "__missing__") if name == "__getitem__" else None

    def absent(key: Any) -> Any:
        if name in ("__setitem__", "setdefault", "add") and _is_run_time(key):
            what = "a new key that is known only at run time, in a dict or a set"
            raise Refusal(what, "Use an array that the key indexes.", key)
        if missing is not None:
            return calls.call(missing, key)
        if name in ("__getitem__", "__delitem__", "remove") or (name == "pop" and not args):
            now.flow.throw(KeyError(key))
        return _natively(name, container, UNREAD if _is_run_time(key) else key, *args, **kwargs)

    def present(key: Any) -> Any:
        return _natively(name, container, key, *args, **kwargs)

    if not _is_run_time(key):
        key = as_key(key)
        return present(key) if now.flow.attempt(data.__contains__, key) else absent(key)
    tests = [(operators.truth(operators.apply(operator.eq, key, known)), known) for known in data]
    options = [*tests, (True, UNBOUND)]
    return now.flow.switch(
        options, lambda found: absent(key) if found is UNBOUND else present(found)
    )


@record
class View(Record):
    """`mapping.keys()`, `values()` or `items()`."""

    mapping: Any
    part: str
    static = ("part",)

    @property
    def python_type(self) -> type:
        return type(getattr({}, self.part)())
