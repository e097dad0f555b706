"""Dicts and sets. One that gets a key known only at run time moves to the arena."""

from __future__ import annotations

import copy
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage.arena import visitors
from tostatic.stage.arena.stored import StoredTable, unfixed_keys
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.containers import (
    container_prelude,
    frozen_sets,
    lists,
    table_prelude,
    tails,
    words,
)
from tostatic.stage.containers.contents import LONG, wrapped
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
from tostatic.stage.core.anatomy import is_object
from tostatic.stage.core.protocol import Seq, leaves, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, Symbolic, needs_constant, record
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import is_jax

_ADDING = {"__setitem__", "setdefault", "add"}
_NO_HASH = None, object.__hash__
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
    if isinstance(mapping := choices.single(mapping), set) and heap.address_of(mapping):
        what = "the order of a set whose members are known only at run time"
        raise Refusal(what, "Iterate over `sorted` of it.", lists.length(mapping))
    return _entries(mapping, part)


def _entries(mapping: object, part: str) -> Seq:
    if isinstance(first := lists.contents(mapping := choices.single(mapping)), StoredTable):
        first.close_holes()
    count = lists.length(mapping)

    def size() -> Index:
        problem = Failure(RuntimeError, f"{type(mapping).__name__} changed size during iteration")
        exceptions.check(indices.compare("eq", lists.length(mapping), count), problem)
        return count

    def get(i: Index) -> object:
        now = lists.contents(mapping)
        if isinstance(now, StoredTable):
            key, value = partial(now.key_in, at := now.entry_at(i)), partial(now.value_in, at)
        else:
            key = partial(wrapped(Items(list(first.data))).item_at, i)
            value = partial(wrapped(Items(now.values)).item_at, i)
        return key() if part == "keys" else value() if part == "values" else (key(), value())

    return Seq(size, get, isinstance(first, StoredTable))


def has_run_time_keys(*values: object) -> bool:
    """Whether one of these is a dict or a set with keys that are known only at run time."""
    return any(isinstance(x, (dict, set)) and heap.address_of(x) for x in map(_thawed, values))


def _thawed(value: object) -> object:
    return frozen_sets.thawed(choices.single(value))


def method(base: type, name: str, container: object, /, *args: object, **kwargs: object) -> object:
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
    if address := heap.address_of(key):
        raise needs_constant(address.at, "is a linked object, which is hashed here")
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
    if isinstance(key, tuple):
        return any([*map(_is_run_time, key)])
    if isinstance(key, Overlay):
        exceptions.check(type_of(key).__hash__ is not None, Failure(TypeError, "unhashable type"))
        return False  # It must be a constant.
    if (
        is_object(key)
        and heap.is_made(key)
        and not heap.address_of(key)
        and type(key).__hash__ not in _NO_HASH
    ):
        parts = (x for name in heap.fields(key) for x in leaves(heap.read(key, name)))
        return any(isinstance(x, Symbolic) or is_jax(x) for x in parts)
    return isinstance(key, Symbolic) or bool(heap.address_of(key))


def _keyed_method(
    name: str, container: object, key: object, *args: object, **kwargs: object
) -> object:
    is_run_time = _is_run_time(key)
    is_adding = is_run_time and name in ("__setitem__", "add")
    if is_adding and tails.add(container, (key, *args) if args else key):
        return None
    if is_run_time and not heap.address_of(container) and _needs_index(name, container, key):
        moving.move(container)
    if heap.address_of(container):
        return _table_method(name, container, key, *args, **kwargs)
    data = operations.fixed_items(container).data
    missing = operations.special(container, "__missing__") if name == "__getitem__" else None

    def absent() -> object:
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
    tests = [(scalars.truth(calls.call(is_same_key, key, x)), x) for x in data]
    options = tests if _is_covered(key, data) else [*tests, (True, UNBOUND)]
    return choices.switch(options, lambda found: absent() if found is UNBOUND else present(found))


def _needs_index(name: str, container: object, key: object) -> bool:
    """Whether it may gain this run-time key, or has too many to give each a branch."""
    data = operations.fixed_items(container).data
    is_adding = name in _ADDING or (name == "__getitem__" and isinstance(container, defaultdict))
    if is_adding and not _is_covered(key, data):
        return True
    is_lookup = name in ("__getitem__", "get", "__contains__")
    if len(data) <= LONG or (is_lookup and words.entry(data, key)):
        return False
    if outside.has(container):
        visitors.invite(container, 64)
    return moving.may_move(container) and not outside.has(container)


def _is_covered(key: Any, data: Collection[object]) -> bool:
    """Whether every value that `key` can have is in `data`."""
    key = mixed.as_index(key)
    low, high = (0, len(data)) if indices.is_fixed(key) else indices.bounds(key)
    return high - low < len(data) and all(value in data for value in range(low, high + 1))


def _table_method(name: str, container: object, *args: object, **kwargs: object) -> object:
    if name == "__len__":
        return lists.length(container)
    if name in ("__lt__", "__le__", "__gt__", "__ge__") and isinstance(container, dict):
        return NotImplemented
    if name == "copy":
        is_own_kind = isinstance(container, (defaultdict, OrderedDict))
        base = set if isinstance(container, set) else dict
        return (
            calls.call(copy.copy, container) if is_own_kind else lists.new(base, stored(container))
        )
    if name == "clear":
        heap.write(container, CONTENTS, Items(storage.container_base(type(container))()))
        return None
    rule = table_prelude.pop if name == "pop" and args else table_prelude.METHODS.get(name)
    if rule is None:
        raise unfixed_keys(f"`{name}`", container)
    return calls.call(rule, container, *args, **kwargs)


# For the prelude


def is_same_key(a: object, b: object) -> object:
    """A NumPy scalar would compare with each item of a tuple."""
    pair = list(map(choices.single_or_mixed, (a, b)))
    if len({issubclass(type_of(mixed.wide_of(x)), tuple) for x in pair}) > 1:
        return False
    return calls.call(table_prelude.is_equal_key, *pair)


def stored(container: object) -> StoredTable:
    return lists.contents(container)


def has_become(container: object, other: object) -> bool:
    """Give one that is empty a copy of the other's cells, if they are of its kind."""
    kinds = (
        (dict, defaultdict) if isinstance(container := choices.single(container), dict) else (set,)
    )
    is_alike = type(other := _thawed(other)) in kinds and heap.address_of(other)
    if not (is_alike and not outside.has(container) and indices.same(lists.length(container), 0)):
        return False
    lists.replace_contents(container, other)
    return True


def in_any_order(items: object) -> Any:
    """What to iterate over in place of `items`, where their order makes no difference."""
    is_stored = isinstance(items := _thawed(items), set) and heap.address_of(items)
    return iteration.over(_entries, items, "keys") if is_stored else items
