"""Places, and the journal of writes to them.

A variable, a global, an attribute, a container's contents and an array's buffer are all places.
The journal only grows, so a state of the whole heap is just a *moment* in it: a branch notes a
moment, runs one arm, and restores that moment for the other.

Objects made while staging are changed for real. Outside objects never are: their places hold
the new values, which reach the objects after each run.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items, Marker
from tostatic.stage.core import aliases, flow, locations, outside, protocol, records
from tostatic.stage.core.attempts import PerAttempt, attempt
from tostatic.stage.core.moving import Address
from tostatic.stage.core.trace import Region, recording

V = TypeVar("V")
KNOWN = Marker("KNOWN")  # the key under which a run-time bool's value is known, within a branch
ADDRESS = Marker("ADDRESS")  # the key for where an object is, once it has moved to the arena
_STEPS_TO_LOOK = 512  # So often it looks at the clock.
_OURS = (KNOWN, ADDRESS)


class Place:
    """One variable, attribute, set of contents or buffer, with all that it has held.

    held: its value, unless the owner really stores that. initial: an outside one's first value.
    times, old_values: the moment of each write, and what that has replaced.
    """

    __slots__ = ("held", "initial", "is_outside", "key", "old_values", "owner", "serial", "times")

    def __init__(self, owner: object, key: Hashable, serial: int) -> None:
        self.owner, self.key, self.serial = owner, key, serial
        self.is_outside = key not in _OURS and outside.holds(owner, key)
        self.initial: Any = UNREAD
        self.held: Any = UNBOUND if key in _OURS else UNREAD
        self.times: list[int] = []
        self.old_values: list[object] = []

    def get(self) -> Any:
        if self.held is not UNREAD or self.is_outside:
            return self.held
        value = storage.load(self.owner, self.key)
        if self.key is CONTENTS:
            self.held = value
        return value

    def set(self, value: object) -> None:
        # An exception's own fields accept only real tuples and exceptions.
        is_apart = self.is_outside or self.key in (*_OURS, "__cause__", "__context__")
        is_apart |= self.key == "args" and type(value) is not tuple
        self.held = value if is_apart or self.key is CONTENTS else UNREAD
        if is_apart:
            return
        if self.key is CONTENTS and not isinstance(value, Items):
            _poison(self.owner)
        else:
            storage.store(self.owner, self.key, value)

    def at(self, moment: int) -> Any:
        later = bisect.bisect_left(self.times, moment)
        value = self.old_values[later] if later < len(self.times) else self.get()
        return self.initial if value is UNREAD else value


class Places(types.SimpleNamespace):
    """Holds state of staging's own, which branches and loops must follow."""


class Birth(NamedTuple):
    """When and where an object was made."""

    owner: object
    moment: int
    region: Region


class _Journal(PerAttempt):
    """entries: each place that was written, in order, and None for each birth.

    places, births: by the id of their owner. start: see `from_the_start`.
    sealed: objects of which there may be copies, and which must therefore stay as they are. Each
        has the words of the refusal.
    """

    def __init__(self) -> None:
        self.entries: list[Place | None] = []
        self.places: dict[int, dict[Hashable, Place]] = {}
        self.births: dict[int, Birth] = {}
        self.sealed: dict[int, tuple[object, str, str, object]] = {}
        self.place_count = 0
        self.start: Region | None = None


journal = _Journal()


def is_made(value: object) -> bool:
    """Whether the function has made this object."""
    return id(value) in journal.births


def predate(owner: object) -> None:
    """Take an object for older than the call, wherever it was first read."""
    del journal.births[id(owner)]


def backdate(owner: object, since: int) -> None:
    """Take an object to have been made at that moment."""
    journal.births[id(owner)] = Birth(owner, since, recording.builder.region)


def moment() -> int:
    return len(journal.entries)


def place(owner: object, key: Hashable) -> Place:
    places = journal.places.setdefault(id(owner), {})
    if key not in places:
        journal.place_count += 1
        places[key] = Place(owner, key, journal.place_count)
    return places[key]


def born(owner: V, region: Region | None = None) -> V:
    """Note that `owner` was made just now."""
    now = Birth(owner, len(journal.entries), region or recording.builder.region)
    journal.births[id(owner)] = Birth(owner, -1, journal.start) if journal.start else now
    _note(None)
    return owner


@contextlib.contextmanager
def from_the_start(root: Region) -> Iterator[None]:
    """What is made meanwhile counts as older than all else."""
    journal.start = root
    try:
        yield
    finally:
        journal.start = None


def _note(place: Place | None) -> None:
    if len(journal.entries) >= limits.STEPS:
        raise limits.exceeded("STEPS")
    if not len(journal.entries) % _STEPS_TO_LOOK:
        locations.tell_if_slow()
    journal.entries.append(place)


def sealed(
    owner: V,
    what: str = "a change to a closure or its variables, once that is kept in a nested object",
    advice: str = "Keep what changes in an object's attribute or in a list.",
    culprit: object = None,
) -> V:
    journal.sealed[id(owner)] = owner, what, advice, culprit
    return owner


def seal_like(owner: object, others: Sequence[object]) -> None:
    """For an object that stands for any of these."""
    for other in others:
        if id(other) in journal.sealed:
            sealed(owner, *journal.sealed[id(other)][1:])


def is_alive(owner: object) -> bool:
    birth = journal.births.get(id(owner))
    return birth is None or birth.region.alive


def is_fresh(owner: object, since: int) -> bool:
    birth = journal.births.get(id(owner))
    return birth is not None and birth.moment >= since


def address_of(owner: object, moment: int | None = None) -> Address | None:
    """Where it is in the arena, if it has moved there."""
    places = journal.places.get(id(owner))
    if not places or ADDRESS not in places:
        return None
    held = places[ADDRESS].get() if moment is None else places[ADDRESS].at(moment)
    return None if held is UNBOUND else held


def read(owner: object, key: Hashable) -> Any:
    if address := address_of(owner):
        return address.read(key)
    spot = place(owner, key)
    if spot.is_outside:
        outside.note_read(owner, key)
    elif (origin := records.origin_of(owner)) and outside.has(origin.value):
        outside.note_read(origin.value, ...)
    return resolve(spot, spot.get())


def resolve(place: Place, value: object) -> Any:
    """Replace `UNREAD` with what the outside place held, which the program then depends on."""
    if type(value) is records.Choice and any(option is UNREAD for _, option in value.options):
        return records.Choice(tuple((flag, resolve(place, x)) for flag, x in value.options))
    if value is UNREAD and place.initial is UNREAD:
        place.initial = outside.read(place.owner, place.key)
    return place.initial if value is UNREAD else value


def assign(place: Place, value: object) -> None:
    """Write to this one place, and not to those of its aliases."""
    place.times.append(len(journal.entries))
    place.old_values.append(place.get())
    _note(place)
    place.set(value)


def write(owner: object, key: Hashable, value: object) -> None:
    update(owner, key, functools.partial(_always, value))


def _always(value: object, _: object) -> object:
    return value


def update(owner: object, key: Hashable, compute: Callable[[Any], object]) -> None:
    """Write `compute(owner)`, and likewise to each alias when it is that same object.

    Writes to an alias that nobody reads again are dead code, and cost nothing.
    """
    others = [] if address_of(owner) else aliases.of_object(owner)
    _store(owner, key, compute)
    for other in others:
        flag = aliases.same_object(owner, other)
        if isinstance(flag, records.Poison):
            for name in protocol.of(other).changing_places():
                _store(other, name, functools.partial(_always, flag))
        else:
            flow.branch(flag, functools.partial(_store, other, key, compute))


def _store(owner: object, key: Hashable, compute: Callable[[Any], object]) -> None:
    if address := address_of(owner):
        return address.write(key, compute(owner))
    if id(owner) in journal.sealed:
        raise Refusal(*journal.sealed[id(owner)][1:])
    spot = place(owner, key)
    if spot.is_outside:
        outside.note_write(spot)
    if spot.is_outside or records.origin_of(owner):
        outside.writes.lines[id(owner), key] = locations.here()
    assign(spot, compute(owner))


def changed(since: int) -> list[Place]:
    """The places written since a moment, of objects that existed then."""
    written = dict.fromkeys(filter(None, journal.entries[since:]))
    return [place for place in written if not is_fresh(place.owner, since)]


def restore(moment: int) -> None:
    for place in changed(moment):
        value = place.at(moment)
        if value is not place.get():
            assign(place, value)


def fields(owner: object) -> list[Hashable]:
    """The keys of all the places that an object has, or had at some moment."""
    if address := address_of(owner):
        return address.places()
    is_listed = outside.has(owner) and type(owner) is not dict
    keys = storage.own_fields(owner, outside.attribute_names(owner) if is_listed else None)
    written = (place.key for place in journal.places.get(id(owner), {}).values() if place.times)
    return [key for key in dict.fromkeys([*keys, *written]) if key is not ADDRESS]


def assembled(
    blank: Callable[[], object], names: Sequence[Hashable], values: Sequence[object]
) -> Any:
    """A new object with these fields."""
    made = born(blank()) if attempt.is_active else blank()
    for name, value in zip(names, values):
        place(made, name).set(value) if attempt.is_active else storage.store(made, name, value)
    return made


def _poison(container: object) -> None:
    """Make a container useless to native code, while its place holds what it cannot."""
    poison = records.Poison(
        f"a {type(container).__name__} whose length is known only at run time, in code that we do "
        "not convert",
        "Put its numbers into an array first.",
    )
    name = "\0contents known only at run time"
    storage.fill(container, {name: poison} if isinstance(container, (dict, set)) else [poison])
