"""The methods of the builtin containers, and of lists, deques and tuples above all.

What compares their items, or must loop over them, is in the prelude.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from tostatic.base.checks import Failure
from tostatic.runtime import changes, storage
from tostatic.runtime.census import VALUES
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.arena import cells, visitors
from tostatic.stage.arena.stored import SIZE, Stored, StoredList
from tostatic.stage.containers import (
    container_prelude,
    long_tuples,
    rows,
    tables,
    tails,
    words,
)
from tostatic.stage.containers.contents import (
    LONG,
    Contents,
    Edited,
    at_each,
    held_by,
    unroll_for,
    wrapped,
)
from tostatic.stage.containers.item_layouts import as_scratch
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import (
    bridges,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    moving,
    operations,
    outside,
)
from tostatic.stage.core.callees import Args
from tostatic.stage.core.forms import ANY_LENGTH
from tostatic.stage.core.lessons import Bet
from tostatic.stage.core.nesting import FREE, HANDFUL, nest
from tostatic.stage.core.outside import expects_kernel
from tostatic.stage.core.protocol import Seq
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import causes_of
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, mixed
from tostatic.stage.numbers.indices import Index, compare, is_fixed, sub

V = TypeVar("V")
SEQUENCES = (list, collections.deque)
HOLDING = {"append", "appendleft", "clear", "reverse", "popleft", "popitem", "copy", "__len__"}
_COMPARING = {"index", "count", "remove", "__contains__", "sort"}
_READING = {"__getitem__", "__len__", "__contains__", "get", "copy"}
_BY_ONE_KEY = {"__getitem__", "__setitem__", "__contains__", "get"}


def contents(container: object) -> Any:
    """`Items`, `Rows` for a list, or what is `Stored` in the arena."""
    held = choices.single(heap.read(container, CONTENTS))
    return held.as_rows() if isinstance(held, Edited) else held


def rows_of(value: object) -> Rows | None:
    """If it is a plain list or deque of run-time length, or such a tuple, its contents."""
    value = list_behind(choices.narrow(value))
    held = held_by(value) if type(value) in SEQUENCES else None
    return held.as_rows() if held and not held.is_fixed else None


def edited_in(value: object) -> Edited | None:
    """If it is a plain list or deque with such contents, those."""
    held = held_by(value) if type(value := choices.narrow(value)) in SEQUENCES else None
    return held if isinstance(held, Edited) else None


def new(kind: Callable[..., V], held: object, *args: object) -> V:
    made = heap.born(kind(*args))
    heap.place(made, CONTENTS).set(held)
    if isinstance(held, Stored):
        moving.move(made)
    return made


def replace_contents(container: object, other: object) -> None:
    if isinstance(held := contents(other), Stored):
        moving.move(container)
    heap.write(container, CONTENTS, held)


def taken_out(value: object, as_array: Callable[..., object] = np.array) -> object:
    """A list that is in the arena as one that is not, for a library to make an array of."""
    inner = list_behind(value := choices.narrow(value))
    if type(inner) not in (*SEQUENCES, tuple) or outside.has(inner):
        return value
    if heap.address_of(inner):
        with as_scratch():
            return calls.call(container_prelude.taken_out, inner, as_array)
    items = inner if type(inner) is tuple else choices.narrow(heap.read(inner, CONTENTS))
    old = items.data if isinstance(items, Items) else items if type(items) is tuple else ()
    found = [taken_out(item, as_array) for item in old]
    is_same = all(x is choices.narrow(y) for x, y in zip(found, old))
    return value if is_same else tuple(found) if type(inner) is tuple else new_list(found)


def holds_long_lists(value: object) -> bool:
    """Whether it is a list in the arena, of lists whose length is known only at run time."""
    if type(value := choices.narrow(value)) is not list or not (address := heap.address_of(value)):
        return False
    options = address.group[VALUES].options
    are_lists = all(getattr(sort, "kind", None) is list for sort in options)
    return are_lists and any(ANY_LENGTH in group[SIZE].options for group in options.values())


def new_list(items: Iterable[object]) -> list[object]:
    return heap.born(list(items))


def list_behind(value: object) -> object:
    return value.items if isinstance(value, long_tuples.LongTuple) else value


def length(container: object) -> Index:
    return held_by(container).get_length()


def with_empty_apart(args: Args, use: Callable[[Args], object], default: object) -> Any:
    """`use(args)`, with a branch for each list that may be empty, if its array would then differ.

    An empty list gives an array of one axis and the `default` dtype, whatever its items would be.
    """
    for position, held in enumerate(map(rows_of, args)):
        if held is None:
            continue
        is_empty = compare("eq", held.length, 0)
        is_flat = held.plan.layout.assemble is None and not held.plan.columns[0].shape
        is_alike = is_flat and held.plan.columns[0].dtype == default
        if not is_alike and flow.known(is_empty) is not False:
            emptied = (*args[:position], new_list([]), *args[position + 1 :])
            arms = (functools.partial(with_empty_apart, x, use, default) for x in (emptied, args))
            return flow.branch(is_empty, *arms)
    return use(args)


def seq_of(base: type, container: Any) -> Seq:
    """What the `__iter__` of this builtin type sees."""
    container = choices.single(container)
    if base not in (*SEQUENCES, tuple):
        return tables.over_mapping(container, "keys")

    def held() -> Contents:
        return wrapped(Items(container)) if base is tuple else held_by(container)

    def get(position: Index) -> object:
        if isinstance(now := held(), Edited):
            now.expect_a_walk()
        return (held() if base is tuple else _to_index(container, position)).item_at(position)

    return Seq(lambda: held().get_length(), get, held().rolls or _is_nested(container))


def _may_move(container: object) -> bool:
    return moving.may_move(container) and not outside.has(container)


def _is_nested(container: object) -> bool:
    """Whether it is a long list of like objects, which a loop had better find in the arena."""
    if isinstance(container, tuple) or not moving.may_move(container):
        return False
    held = held_by(container)
    items = held.as_items(container).data if held.is_fixed else ()
    if len(items) <= LONG or len(kinds := set(map(type, items))) > 1 or outside.has(container):
        return False
    kind = kinds.pop()
    is_data = issubclass(kind, tuple) or moving.is_movable(kind)
    return kind in (list, set) or (is_data and len(items) > HANDFUL)


def _to_index(container: object, position: Index) -> Contents:
    """Its contents. They move to the arena if each of many items would need a branch."""
    held = held_by(container)
    if (
        is_fixed(position)
        or not held.is_fixed
        or held.rolls
        or len(held.as_items(container).data) <= LONG
    ):
        return held
    if not _is_nested(container):
        unroll_for(position)
    is_regular = words.is_vocabulary(held.as_items(container).data) or held.as_rows(
        numbers_only=True
    )
    if outside.has(container) and not is_regular:
        visitors.invite(container, 64)
    elif _may_move(container) and not is_regular:
        moving.move(container)
    return held_by(container)


def method(base: type, name: str, container: Any, /, *args: Any, **kwargs: object) -> Any:
    """Call a method of the builtin type `base`."""
    if not outside.has(container):
        return _method(base, name, container, *args, **kwargs)
    is_keyed = issubclass(base, dict) and name in _BY_ONE_KEY
    part = changes.LENGTH if name == "__len__" else changes.WHOLE
    part = args[0] if is_keyed and args and type(args[0]) in (str, int) else part
    with outside.inputs.reads.only(container, part):
        return _method(base, name, container, *args, **kwargs)


def _method(base: type, name: str, container: Any, /, *args: object, **kwargs: object) -> object:
    if name == "__init__":
        return calls.call(container_prelude.fill, base, container, *args, **kwargs)
    if name in ("__iter__", "__reversed__"):
        source = iteration.View(seq_of, (base, container))
        return iteration.Cursor(source) if name == "__iter__" else iteration.backward(source)
    if base not in (*SEQUENCES, tuple):
        return tables.method(base, name, container, *args, **kwargs)
    if name in _COMPARING:
        rule = getattr(container_prelude, f"sequence_{name.strip('_')}")
        return calls.call(rule, container, *args, **kwargs)
    if base is tuple:
        return _tuple_method(name, container, *args)
    return _list_method(base, name, container, *args)


def natively(name: str, container: object, *args: object, **kwargs: object) -> Any:
    """Run the real method on a copy. It must only move its items around."""
    data = operations.fixed_items(container).data
    data = data if name in _READING else storage.copy_of(data)
    result = exceptions.natively(getattr(data, name), *args, **kwargs)
    is_same = name in _READING or storage.same_items(data, operations.fixed_items(container).data)
    if not is_same:
        heap.write(container, CONTENTS, Items(data))
    if result is data:
        return container
    is_new = name == "copy" or (name.startswith("__") and name != "__getitem__")
    is_new |= isinstance(data, set) or any(isinstance(arg, slice) for arg in args)
    if is_new and storage.container_base(type(result)):
        if name == "copy" and isinstance(container, collections.defaultdict):
            factory = operations.get_attribute(container, "default_factory")
            result = collections.defaultdict(factory, result)
        heap.born(result)
    return result


def _tuple_method(name: str, items: tuple[object, ...], *args: object) -> object:
    if name == "__getitem__" and not isinstance(key := choices.single_or_mixed(args[0]), slice):
        position = indices.checked(operations.index(key), len(items), "tuple index out of range")
        return wrapped(Items(items)).item_at(position)
    if name in ("__getitem__", "__mul__", "__rmul__"):
        args = (_constant_index(args[0]),)
    return exceptions.natively(getattr(tuple, name), items, *map(choices.single, args))


def _constant_index(key: object) -> object:
    key = choices.single(key)
    key = operations.slice_of_indices(key) if isinstance(key, slice) else operations.index(key)
    return bridges.constant(key)


def _list_method(base: type, name: str, container: object, *args: object) -> object:
    if name == "append" and tails.add(container, *args):
        return None
    seen = tails.look(container, name, *args) if name in ("__len__", "__getitem__") else UNBOUND
    if seen is not UNBOUND:
        return seen
    if name in ("extend", "extendleft", "__iadd__"):
        calls.call(container_prelude.extend, container, *args, name == "extendleft")
        return container if name == "__iadd__" else None
    held = held_by(container)
    if isinstance(held, Edited) and name != "__add__":
        return held.method(name, container, *args)
    key: Any = choices.single(mixed.as_index(args[0])) if args and name not in HOLDING else None
    times = operations.index(key) if name in ("__mul__", "__rmul__") else None
    if isinstance(key, slice) and _is_dear_to_cut(container, held):
        moving.move(container)
        held = held_by(container)
    is_stored = isinstance(held, Stored)
    causes = () if is_fixed(times) else causes_of(times.data)
    if times is not None and (is_stored or any(x.bet in (Bet.DATA, Bet.SIZE) for x in causes)):
        return calls.call(container_prelude.repeated, container, times)
    if name == "__add__":
        is_alike = storage.container_base(type(key)) is base
        return calls.call(container_prelude.joined, container, key) if is_alike else NotImplemented
    if isinstance(key, slice) and name == "__getitem__" and isinstance(held, StoredList):
        return _stored_slice(container, held, key)
    if isinstance(key, slice):
        if name == "__getitem__" and (part := _run_time_slice(held, key)) is not None:
            return new(list, part)
        if name == "__getitem__" and _is_run_time_cut(held, key) and _may_move(container):
            moving.move(container)
            return _stored_slice(container, contents(container), key)
        if name != "__getitem__" and _is_run_time_cut(held, key, *args[1:]):
            return calls.call(container_prelude.replace_slice, container, key, *args[1:])
    elif name in ("__getitem__", "__setitem__"):
        key = indices.checked(operations.index(key), held.get_length(), "list index out of range")
        if name == "__getitem__":
            return _to_index(container, key).item_at(key)
        _set_item(container, held, key, args[1])
        return None
    elif name == "__delitem__" and not held.is_fixed:
        name = "pop"
    if name == "rotate" and not (held.is_fixed and is_fixed(key)):
        return calls.call(container_prelude.rotate, container, *args)
    result = UNBOUND if held.is_fixed else _run_time_method(base, name, container, *args)
    if result is not UNBOUND:
        return result
    if name in ("insert", "pop", "__delitem__") and not is_fixed(key):
        unroll_for(key)
        rule = container_prelude.insert if name == "insert" else container_prelude.pop
        return calls.call(rule, container, *args)
    if name == "__setitem__":
        args = key, iteration.items_of(args[1])
    if name not in HOLDING and args:
        args = _constant_index(key), *args[1:]
    return natively(name, container, *args)


def _set_item(container: object, held: Contents, position: Index, value: object) -> None:
    store = functools.partial(natively, "__setitem__", container)
    if held.is_fixed:
        if is_fixed(position):
            return store(position, value)
        unroll_for(position)
        items = held.as_items(container).data
        if rows.from_items([*items, choices.single_or_mixed(value)], numbers_only=True) is None:
            if len(items) <= LONG or not _may_move(container):
                return at_each(len(items), position, lambda i: store(i, value))
            moving.move(container)
    if isinstance(found := _to_take(container, value), StoredList):
        return found.put(position, value)
    heap.write(container, CONTENTS, found.put(position, _decided(value)))


def _to_take(container: object, item: object) -> Rows | StoredList:
    """Its contents, which move to the arena if their columns cannot hold `item`."""
    if (found := held_by(container).as_rows()) is None:
        return contents(container)
    if moving.may_move(container) and not found.takes(_decided(item)):
        moving.move(container)
        return contents(container)
    return found


def _decided(value: object) -> object:
    """`value`, once the step has branched for the choices in it."""
    if isinstance(value, Choice):
        choices.single_or_mixed(value)
    for part in value if isinstance(value, tuple) else ():
        _decided(part)
    return value


def _is_dear_to_cut(container: object, held: Contents) -> bool:
    """A slice of columns costs their whole capacity, so a loop takes its slices in the arena."""
    if not (isinstance(held, Rows) and nest.starts() and moving.may_move(container)):
        return False
    is_long = isinstance(held.plan.capacity, int) and held.plan.capacity > FREE
    if not (is_long and expects_kernel()):
        return False
    if outside.has(container):
        visitors.invite(container)
    return not outside.has(container)


def _run_time_slice(held: Contents, key: slice) -> Items | Rows | None:
    key = operations.slice_of_indices(key)
    if held.is_fixed:
        if not (ends := [x for x in (key.start, key.stop, key.step) if not is_fixed(x)]):
            return None
        if not held.get_length() and key.step is None:
            return held.as_items(None)
        unroll_for(ends[0])
    return (found := held.as_rows()) and found.sliced(key)


def _is_run_time_cut(held: Contents, key: slice, values: object = ()) -> bool:
    """Whether assigning to this slice, or deleting it, leaves a length that is no constant."""
    key, values = operations.slice_of_indices(key), choices.single(values)
    sizes = [held.get_length(), key.start, key.stop, length(values) if type(values) is list else 0]
    return key.step is None and not indices.are_fixed(sizes)


def _stored_slice(container: object, held: StoredList, key: slice) -> object:
    part, _ = indices.sliced(operations.slice_of_indices(key), held.get_length(), cells.MOST)
    assert part.length is not None
    if not indices.same(part.step, 1):
        return calls.call(container_prelude.picked, container, *part)
    return new(list, held.part(part.start, part.length))


def _is_front(position: object = -1) -> bool:
    return is_fixed(index := operations.index(position)) and index == 0


def _run_time_method(base: type, name: str, container: Any, *args: object) -> object:
    """A method of a list or deque of run-time length, or UNBOUND if it needs a fixed one."""
    held: Rows | StoredList = contents(container)
    limit, size = None if base is list else container.maxlen, held.get_length()
    turns = name.endswith("left") or (name == "pop" and _is_front(*args)) or limit is not None
    if isinstance(held, Rows) and turns and not held.can_turn:
        moving.move(container)
        held = contents(container)

    def keep(changed: Rows | None) -> object:
        """What is stored changes where it lies, and gives None."""
        if changed:
            heap.write(container, CONTENTS, changed)
        return None

    if name == "__len__":
        return size
    if name == "copy":
        return new(list, held) if base is list else new(collections.deque, held, (), limit)
    if name == "clear":
        return keep(held.cleared())
    if name == "reverse":
        if isinstance(held, Rows):
            return keep(held.sliced(slice(None, None, -1)))
        return calls.call(container_prelude.reverse, container)
    if name in ("append", "appendleft") and limit != 0:
        at_front, held = name == "appendleft", _to_take(container, args[0])
        if limit is not None:
            held = held.shrunk(not at_front, compare("ge", size, limit)) or held
        return keep(held.with_one_more(_decided(args[0]) if held.as_rows() else args[0], at_front))
    if name == "insert":
        return calls.call(container_prelude.insert, container, *args)
    if name not in ("pop", "popleft"):
        return UNBOUND
    key = operations.index(args[0]) if args else -(name == "pop")
    if not is_fixed(key) or key not in (0, -1):
        return calls.call(container_prelude.pop, container, key)
    exceptions.check(compare("gt", size, 0), Failure(IndexError, "pop from empty list"))
    item = held.item_at(sub(size, 1) if key else 0)
    keep(held.shrunk(at_front=not key))
    return item
