"""Places, and the journal of writes to them.

A variable, a global, an attribute, a container's contents and an array's buffer are all places.
The journal only grows, so a state of the whole heap is just a *moment* in it: a branch notes a
moment, runs one arm, and restores that moment for the other.

Objects made while staging are changed for real. Outside objects never are: their places hold
the new values, which reach the objects after each run.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tostatic.base import limits
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items, Marker
from tostatic.stage import anatomy, arrays, state
from tostatic.stage.state import now
from tostatic.stage.values import Choice, Poison

if TYPE_CHECKING:
    from tostatic.stage.trace import Scope

KNOWN = Marker("KNOWN")  # the key under which a run-time bool's value is known, within a branch


class Place:
    """`held` is the value, unless the owner really stores it."""

    __slots__ = ("held", "initial", "is_outside", "key", "old_values", "owner", "serial", "times")

    def __init__(self, owner: Any, key: Hashable, serial: int) -> None:
        self.owner, self.key, self.serial = owner, key, serial
        self.is_outside = key is not KNOWN and now.outside.holds(owner, key)
        self.initial: Any = UNREAD
        self.held: Any = UNBOUND if key is KNOWN else UNREAD
        self.times: list[int] = []
        self.old_values: list[Any] = []

    def get(self) -> Any:
        if self.held is not UNREAD or self.is_outside:
            return self.held
        value = storage.load(self.owner, self.key)
        if self.key is CONTENTS:
            self.held = value
        return value

    def set(self, value: Any) -> None:
        # An exception's own fields accept only real tuples and exceptions.
        is_apart = self.is_outside or self.key in (KNOWN, "__cause__", "__context__")
        is_apart |= self.key == "args" and type(value) is not tuple
        self.held = value if is_apart or self.key is CONTENTS else UNREAD
        if is_apart:
            return
        if self.key is CONTENTS and not isinstance(value, Items):
            spoil(self.owner)
        else:
            storage.store(self.owner, self.key, value)

    def at(self, moment: int) -> Any:
        later = bisect.bisect_left(self.times, moment)
        value = self.old_values[later] if later < len(self.times) else self.get()
        return self.initial if value is UNREAD else value


class Birth(NamedTuple):
    owner: Any
    moment: int
    scope: Scope


class Heap:
    """twins: for each object, the others that may be the very same object at run time.

    vague: objects for which we cannot tell that at run time either, and what a write leaves in
    their twins.
    """

    def __init__(self) -> None:
        self.journal: list[Place | None] = []
        self.places: dict[int, dict[Hashable, Place]] = {}
        self.births: dict[int, Birth] = {}
        self.twins: dict[int, dict[int, Any]] = {}
        self.vague: dict[int, Poison] = {}
        self.merges: dict[int, Any] = {}
        self.place_count = 0

    def moment(self) -> int:
        return len(self.journal)

    def place(self, owner: Any, key: Hashable) -> Place:
        places = self.places.setdefault(id(owner), {})
        if key not in places:
            self.place_count += 1
            places[key] = Place(owner, key, self.place_count)
        return places[key]

    def born(self, owner: Any, scope: Scope | None = None) -> Any:
        """Note that `owner` was made just now."""
        self.births[id(owner)] = Birth(owner, len(self.journal), scope or now.trace.scope)
        self._note(None)
        return owner

    def _note(self, place: Place | None) -> None:
        if len(self.journal) >= limits.STEPS:
            raise limits.exceeded("STEPS")
        self.journal.append(place)

    def is_alive(self, owner: Any) -> bool:
        birth = self.births.get(id(owner))
        return birth is None or birth.scope.alive

    def is_fresh(self, owner: Any, since: int) -> bool:
        birth = self.births.get(id(owner))
        return birth is not None and birth.moment >= since

    def read(self, owner: Any, key: Hashable) -> Any:
        place = self.place(owner, key)
        if place.is_outside:
            now.outside.reads.note(owner, key)
        elif type(owner) is arrays.Buffer and owner.origin and owner.origin.value in now.outside:
            now.outside.reads.note(owner.origin.value, ...)
        return self.resolve(place, place.get())

    def resolve(self, place: Place, value: Any) -> Any:
        """Replace `UNREAD` with what the outside place held, which the program then depends on."""
        if isinstance(value, Choice) and any(option is UNREAD for _, option in value.options):
            return Choice(tuple((flag, self.resolve(place, x)) for flag, x in value.options))
        if value is UNREAD and place.initial is UNREAD:
            place.initial = now.outside.read(place.owner, place.key)
        return place.initial if value is UNREAD else value

    def assign(self, place: Place, value: Any) -> None:
        """Write to this one place, and not to its twins."""
        place.times.append(len(self.journal))
        place.old_values.append(place.get())
        self._note(place)
        place.set(value)

    def write(self, owner: Any, key: Hashable, value: Any) -> None:
        self.update(owner, key, lambda _: value)

    def update(self, owner: Any, key: Hashable, compute: Callable[[Any], Any]) -> None:
        """Write `compute(owner)`, and likewise to each twin when it is that same object.

        Writes to a twin that nobody reads again are dead code, and cost nothing.
        """
        twins = self.live_twins(owner)
        self._store(owner, key, compute)
        for twin in twins:
            flag = now.flow.same_object(owner, twin)
            if isinstance(flag, Poison):
                for name in anatomy.state_of(twin):
                    self._store(twin, name, lambda _, poison=flag: poison)  # type: ignore[misc]
            else:
                now.flow.branch(flag, lambda twin=twin: self._store(twin, key, compute))  # type: ignore[misc]

    def _store(self, owner: Any, key: Hashable, compute: Callable[[Any], Any]) -> None:
        place = self.place(owner, key)
        if place.is_outside:
            now.outside.note_write(place)
        if place.is_outside or (isinstance(owner, arrays.Buffer) and owner.origin):
            now.outside.write_lines[id(owner), key] = state.here()
        self.assign(place, compute(owner))

    def live_twins(self, owner: Any) -> list[Any]:
        return [twin for twin in self.twins.get(id(owner), {}).values() if self.is_alive(twin)]

    def link(self, a: Any, b: Any) -> None:
        self.twins.setdefault(id(a), {})[id(b)] = b
        self.twins.setdefault(id(b), {})[id(a)] = a

    def entangle(self, owner: Any, others: Sequence[Any], poison: Poison) -> None:
        """Note that `owner` may share its state with `others`, in a way that we do not follow."""
        self.vague[id(owner)] = poison
        for other in others:
            for twin in (other, *self.live_twins(other)):
                if twin is not owner:
                    self.link(owner, twin)

    def changed(self, since: int) -> list[Place]:
        """The places written since a moment, of objects that existed then."""
        written = dict.fromkeys(filter(None, self.journal[since:]))
        return [place for place in written if not self.is_fresh(place.owner, since)]

    def restore(self, moment: int) -> None:
        for place in self.changed(moment):
            value = place.at(moment)
            if value is not place.get():
                self.assign(place, value)


_SPOILED = Poison(
    "a container whose length is known only at run time, in code that we do not convert",
    "Turn it into an array first.",
)


def spoil(container: Any) -> None:
    """Make a container useless to native code, while its place holds what it cannot."""
    name = "\0contents known only at run time"
    storage.fill(container, {name: _SPOILED} if isinstance(container, (dict, set)) else [_SPOILED])
