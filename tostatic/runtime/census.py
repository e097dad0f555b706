"""Finds all that some of the caller's objects lead to, and groups it by where it was found."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.runtime import storage
from tostatic.runtime.storage import UNBOUND, Marker

VALUES, KEYS = Marker("VALUES"), Marker("KEYS")  # The parts of a container, beside its attributes.
_DEEPEST = 6  # A container that is nested deeper joins the group of one around it.


class Unsuited(Exception):
    """The arena cannot hold this, or not as a program expects it. Its text says what it is."""


class Slot(NamedTuple):
    """A part of all the members of a group. With no group, it is the root at that position."""

    group: Hashable
    part: Hashable


@dataclasses.dataclass(eq=False)
class Kin:
    """Objects, tuples or arrays that are laid out alike. key: the same in every census."""

    key: Hashable
    kind: type
    around: tuple[Kin, ...]
    members: list[Any] = dataclasses.field(default_factory=list)

    def names(self, members: Sequence[Any]) -> list[str]:
        """The attributes that any of these has."""
        if issubclass(self.kind, (tuple, np.ndarray)):
            return []
        spaces = map(vars, members) if self.kind.__dictoffset__ else ()
        return [
            *storage.slot_names(self.kind),
            *dict.fromkeys(itertools.chain.from_iterable(spaces)),
        ]

    def part(self, members: Sequence[Any], part: Any) -> list[Any]:
        if type(part) is int:
            return list(map(operator.itemgetter(part), members))
        if type(part) is str:
            if storage.slot(self.kind, part) or not self.kind.__dictoffset__:
                return [storage.load(member, part) for member in members]
            return [space.get(part, UNBOUND) for space in map(vars, members)]
        base = storage.container_base(self.kind)
        walk = base.values if part is VALUES and issubclass(base, dict) else base.__iter__
        return list(itertools.chain.from_iterable(map(walk, members)))

    def parts(self, members: Sequence[Any]) -> list[Hashable]:
        if issubclass(self.kind, tuple):
            return list(range(len(members[0])))
        base = storage.container_base(self.kind)
        own = (
            [KEYS]
            if base is set
            else [KEYS, VALUES]
            if issubclass(base or list, dict)
            else [VALUES]
        )
        return [*self.names(members), *(own if base else ())]


class Census:
    """is_object: whether the instances of a class go into the arena. homes: by each member's id."""

    def __init__(self, roots: Sequence[object], is_object: Callable[[type], bool]) -> None:
        self.roots, self._is_object = roots, is_object
        self.groups: dict[Hashable, Kin] = {}
        self.homes: dict[int, Kin] = {}
        self._has_block: dict[type, bool] = {}
        for position, root in enumerate(roots):
            self._walk(position, root)

    def has_block(self, kind: type) -> bool:
        if kind not in self._has_block:
            is_tuple = issubclass(kind, tuple) and not kind.__dictoffset__
            self._has_block[kind] = is_tuple or kind is np.ndarray or self._is_object(kind)
        return self._has_block[kind]

    def _walk(self, position: int, root: object) -> None:
        pending = collections.deque([(Slot(None, position), tuple[Kin, ...](), [root])])
        while pending:
            slot, around, values = pending.popleft()
            for kind, variant, batch in self._alike(values):
                new = {key: x for key, x in zip(map(id, batch), batch) if key not in self.homes}
                if new:
                    kin, members = self._kin(position, slot, around, kind, variant), [*new.values()]
                    self.homes.update(dict.fromkeys(new, kin))
                    kin.members += members
                    for part in () if kind is np.ndarray else kin.parts(members):
                        inner = Slot(kin.key, part)
                        pending.append((inner, (*kin.around, kin), kin.part(members, part)))

    def _alike(self, values: list[Any]) -> Iterator[tuple[type, Hashable, list[Any]]]:
        for kind, _, batch in by_key(values, type):
            if not self.has_block(kind):
                continue
            is_tuple, is_deque = issubclass(kind, tuple), issubclass(kind, collections.deque)
            names = ("dtype", "ndim") if kind is np.ndarray else ("maxlen",) if is_deque else ()
            tell = len if is_tuple else operator.attrgetter(*names) if names else None
            for variant, _, some in by_key(batch, tell) if tell else [(None, None, batch)]:
                yield kind, variant, some

    def _kin(
        self, position: int, slot: Slot, around: tuple[Kin, ...], kind: type, variant: Hashable
    ) -> Kin:
        key: Any = slot, kind, variant
        if not (storage.container_base(kind) or issubclass(kind, (tuple, np.ndarray))):
            key, around = (position, kind), ()
        elif len(around) >= _DEEPEST:
            if issubclass(kind, tuple) and all(issubclass(x.kind, tuple) for x in around):
                raise Unsuited(f"tuples that are nested over {_DEEPEST} deep")
            alike = (x.key for x in reversed(around) if x.key[1:] == (kind, variant))  # type: ignore[index]
            key = key if issubclass(kind, tuple) else next(alike, key)
        return self.groups.setdefault(key, Kin(key, kind, around))


def by_key(values: list[Any], tell: Callable[[Any], Any]) -> Iterator[tuple[Any, Any, list[Any]]]:
    """Each answer of `tell`, with an index of the values that give it, and those values."""
    answers = list(map(tell, values))
    if len(distinct := dict.fromkeys(answers)) == 1:
        yield answers[0], slice(None), values
        return
    for answer in distinct:
        flags = list(map(operator.eq, answers, itertools.repeat(answer)))
        yield answer, flags, list(itertools.compress(values, flags))
