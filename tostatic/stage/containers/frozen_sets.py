"""Frozen sets whose members are known only at run time."""

from __future__ import annotations

import functools
import types

from tostatic.runtime.steps import Build
from tostatic.stage.containers import lists, table_prelude, tables
from tostatic.stage.core import calls, choices, heap, moving, operations
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Symbolic, record
from tostatic.stage.numbers.indices import Index

_OPERATORS = {f"__{x}__" for x in ("or", "and", "sub", "xor", "eq", "ne", "le", "lt", "ge", "gt")}


@record
class FrozenSet(Symbolic):
    """members: a set that nothing else holds."""

    members: set[object]

    @property
    def python_type(self) -> type:
        return frozenset

    def special(self, name: str) -> object:
        return types.MethodType(_by_set, (name, self)) if name in _OPERATORS else None

    def attribute(self, name: str) -> object:
        return types.MethodType(_by_set, (name, self))

    def as_hash(self) -> Index:
        return calls.call(table_prelude.hash_of_members, self.members)

    def has_item(self, item: object) -> object:
        return of(self.members).has_item(item)

    def get_length(self) -> Index:
        return lists.length(self.members)

    def as_sequence(self) -> Seq | None:
        return of(self.members).as_sequence()

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(frozenset, self.members)


def thawed(value: object) -> object:
    return value.members if isinstance(value, FrozenSet) else value


def _frozen(members: object) -> object:
    if heap.address_of(members):
        return FrozenSet(members)  # type: ignore[arg-type]
    return frozenset(operations.fixed_items(members).data)


def _moved(members: set[object]) -> FrozenSet:
    """Constants would each be one more thing that a loop's variable may be."""
    moving.move(members)
    return FrozenSet(members)


@serves(frozenset)
def _frozenset(items: object = (), /) -> object:
    if type_of(items := choices.single(items)) is frozenset:
        return items
    return choices.split(calls.call(set, items), _frozen)


def _by_set(bound: tuple[str, object], *args: object) -> object:
    name, owner = bound
    if name not in _OPERATORS:
        method = functools.partial(calls.call, getattr(set, name))
    elif issubclass(type_of(args[0]), (set, frozenset)):
        method = functools.partial(calls.call, table_prelude.set_operator, name)
    else:
        return NotImplemented
    members = thawed(owner) if isinstance(owner, FrozenSet) else calls.call(set, owner)
    result = method(members, *map(thawed, args))
    return choices.split(result, lambda x: _moved(x) if type(x) is set else x)


def operator_of(name: str, constant: object, other: object) -> object:
    """That of a constant frozen set, if the other operand is a run-time one. Else None."""
    is_needed = name in _OPERATORS and tables.has_run_time_keys(other)
    return _by_set((name, constant), other) if is_needed else None
