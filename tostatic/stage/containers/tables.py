"""Dicts and sets. One that gets a key known only at run time becomes two lists."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage.arrays import ndarrays
from tostatic.stage.containers import container_prelude, lists, table_prelude, tails, words
from tostatic.stage.containers.contents import Table, as_table, held_by, wrapped
from tostatic.stage.core import bridges, calls, choices, exceptions, flow, heap, operations, outside
from tostatic.stage.core.anatomy import is_object
from tostatic.stage.core.protocol import Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, Symbolic, record
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import is_jax

_ADDING = {"__setitem__", "setdefault", "add"}
_BY_KEY = {"__getitem__", "__delitem__", "__contains__", "get", "pop", "discard", "remove"}
_BY_KEY |= {"move_to_end", *_ADDING}


@record
class DictView(Record):
    """`mapping.keys()`, `values()` or `items()`."""

    mapping: object
    part: str
    static = ("part",)

    @property
    def python_type(self) -> type:
        return type(getattr({}, self.part)())

    def get_length(self) -> Index:
        return self.as_sequence().length()

    def has_item(self, item: object) -> object:
        return of(self.mapping).has_item(item) if self.part == "keys" else None

    def as_sequence(self) -> Seq:
        return over_mapping(self.mapping, self.part)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(operator.methodcaller(self.part), self.mapping)

    def to_library(self, bridge: bridges.Bridge) -> list[object]:
        return list(map(bridge.export, iteration.items_of(self)))


def over_mapping(mapping: object, part: str) -> Seq:
    """What iteration sees of a dict or a set. part: as in a `DictView`."""
    first = _table(mapping)
    count = first.get_length()
    if first.values is None and not held_by(mapping).is_fixed:
        what = "the order of a set whose members are known only at run time"
        raise Refusal(what, "Iterate over `sorted` of it.", lists.contents(mapping))

    def size() -> Index:
        problem = Failure(RuntimeError, f"{type(mapping).__name__} changed size during iteration")
        exceptions.check(indices.compare("eq", lists.length(mapping), count), problem)
        return count

    def get(i: Index) -> object:
        key = first.item_at(i) if part != "values" else None
        if part == "keys":
            return key
        value = wrapped(_table(mapping).values).item_at(i)
        return value if part == "values" else (key, value)

    return Seq(size, get, first.rolls)


def _table(container: object) -> Table:
    table = as_table(lists.contents(container))
    return Table(choices.single(table.keys), choices.single(table.values))


def has_run_time_keys(*values: object) -> bool:
    """Whether one of these is a dict or a set with keys that are known only at run time."""
    found = [x for x in map(choices.single, values) if isinstance(x, (dict, set))]
    return not all(held_by(x).is_fixed for x in found if not outside.has(x))


def method(base: type, name: str, container: object, *args: object, **kwargs: object) -> object:
    if name in ("keys", "values", "items"):
        return DictView(container, name)
    if name in ("update", "__ior__"):
        update = table_prelude.add_all if base is set else container_prelude.update
        calls.call(update, container, *args, **kwargs)
        return container if name == "__ior__" else None
    if name in _BY_KEY and args:
        return _keyed_method(name, container, *args, **kwargs)
    if has_run_time_keys(container, *args):
        return _table_method(name, container, *args, **kwargs)
    if issubclass(base, dict) and name in ("__or__", "__ror__") and isinstance(args[0], dict):
        args = (operations.fixed_items(args[0]).data,)
    elif name not in lists.HOLDING:
        args = tuple(_as_keys(arg, name) for arg in args)
    return lists.natively(name, container, *args, **kwargs)


def as_key(key: object) -> object:
    """A key is hashed for real, so all that its hash can see must be constant."""
    key = choices.single(key)
    if isinstance(key, tuple):
        return tuple.__new__(type(key), map(as_key, key))
    if outside.has(key) and not isinstance(key, type):
        outside.require_identity(key)
    if type(key).__hash__ is object.__hash__ and not isinstance(key, Record):
        return key
    exported = bridges.constant(key)
    return key if is_object(key) else exported


def _as_keys(value: object, name: str) -> object:
    value = choices.single(value)
    if name.startswith("__") and not isinstance(value, (set, frozenset)):
        return value
    return set(map(as_key, iteration.items_of(value)))


def _is_run_time(key: object) -> bool:
    key = choices.single_or_mixed(key)
    if choices.is_mixed(key) and is_jax(mixed.wide_of(key)):
        key = choices.single(key)
    if isinstance(key, (ndarrays.NDArray, list, dict, set)) or is_jax(key):
        exceptions.throw(TypeError(f"unhashable type: {type_of(key).__name__!r}"))
    return any([*map(_is_run_time, key)]) if isinstance(key, tuple) else isinstance(key, Symbolic)


def _keyed_method(
    name: str, container: object, key: object, *args: object, **kwargs: object
) -> object:
    is_run_time = _is_run_time(key)
    is_adding = is_run_time and name in ("__setitem__", "add")
    if is_adding and tails.add(container, (key, *args) if args else key):
        return None
    if has_run_time_keys(container):
        return _table_method(name, container, key, *args, **kwargs)
    data = operations.fixed_items(container).data
    missing = operations.special(container, "__missing__") if name == "__getitem__" else None

    def absent() -> object:
        if name in _ADDING and is_run_time:
            return _table_method(name, container, key, *args, **kwargs)
        if missing is not None:
            return calls.call(missing, key)
        if name in ("__getitem__", "__delitem__", "remove") or (name == "pop" and not args):
            exceptions.throw(KeyError(key))
        return present(UNREAD if is_run_time else key)

    def present(key: object) -> object:
        return lists.natively(name, container, key, *args, **kwargs)

    if not is_run_time:
        key = as_key(key)
        return present(key) if exceptions.natively(data.__contains__, key) else absent()
    if name in ("__getitem__", "get", "__contains__") and (entry := words.entry(data, key)):
        return flow.branch(entry[0], lambda: name == "__contains__" or entry[1], absent)
    tests = [(scalars.truth(calls.call(table_prelude.is_same_key, key, x)), x) for x in data]
    options = tests if _is_covered(key, data) else [*tests, (True, UNBOUND)]
    return choices.switch(options, lambda found: absent() if found is UNBOUND else present(found))


def _is_covered(key: Any, data: Collection[object]) -> bool:
    """Whether every value that `key` can have is in `data`."""
    key = mixed.as_index(key)
    low, high = (0, len(data)) if indices.is_fixed(key) else indices.bounds(key)
    return high - low < len(data) and all(value in data for value in range(low, high + 1))


def _table_method(name: str, container: object, *args: object, **kwargs: object) -> object:
    if name == "__len__":
        return lists.length(container)
    if name == "copy" and type(container) in (dict, set):
        return lists.new(type(container), lists.contents(container))
    if name == "clear":
        heap.write(container, CONTENTS, Items(storage.container_base(type(container))()))
        return None
    rule = table_prelude.pop if name == "pop" and args else table_prelude.METHODS.get(name)
    if rule is None:
        raise as_table(lists.contents(container)).refusal(f"`{name}`")
    if outside.has(container) and name in _ADDING:
        what = "a new key that is known only at run time, in a dict or a set older than the call"
        raise Refusal(what, "Make it inside the function, or use an array for it.", args[0])
    return calls.call(rule, container, *args, **kwargs)


# For the prelude


def opened(container: object) -> tuple[list[object], Any]:
    """New lists of the keys and of the values. A set has None for those."""
    table = _table(container)
    return lists.new(list, table.keys), table.values and lists.new(list, table.values)


def close(container: object, keys: object, values: object) -> None:
    held = lists.contents(keys), None if values is None else lists.contents(values)
    heap.write(container, CONTENTS, Table(*held))


def in_any_order(items: object) -> Any:
    """What to iterate over in place of `items`, where their order makes no difference."""
    return opened(items)[0] if has_run_time_keys(items := choices.single(items)) else items
