"""Values on their way to code that is not converted, and back.

Such code gets clones of our objects, and what it does to them is merged back through the journal.
The user's functions reach it as callbacks, which stage them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from tostatic.base import dtypes
from tostatic.base.dtypes import is_tracer
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.core import anatomy, choices, exceptions, heap, outside, protocol, provenance
from tostatic.stage.core.attempts import PerAttempt

if TYPE_CHECKING:
    from tostatic.stage.core.records import Record

# What becomes of run-time values: JAX arrays, our own wrappers, a refusal, or ones of their type.
Mode = Literal["jax", "keep", "constant", "sample"]


class _Marks(PerAttempt):
    """by_id: tracers that a library has got, each with the NumPy or Python value behind it."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[Any, Any]] = {}


marks = _Marks()


def constant(value: object) -> Any:
    """The real value, or a refusal if it depends on the inputs."""
    return Bridge("constant").export(value)


def absorbed(value: object) -> Any:
    """The staged form of a real value that has just been made."""
    return Bridge().absorb(value)


class Bridge:
    """The correspondence between our objects and those of one call.

    seen: for each of theirs, what its fields held when the two last agreed.
    classes: those of the user's whose methods the library could call.
    rules: the ids of custom derivatives that are older than the call.
    marks, restores: what a library only holds or passes on stays NumPy's or Python's. So the
    tracer that stands for it is marked on the way out, and replaced by it on the way in.
    keeps_numpy, keeps_padded: NumPy's values, or its arrays of run-time size, go out as they are.
    widens: beneath a transformation a result has one type, so a `Mixed` goes as its widest.
    """

    def __init__(self, mode: Mode = "jax") -> None:
        self.mode = mode
        self.theirs: dict[int, Any] = {}
        self.ours: dict[int, tuple[Any, Any]] = {}
        self.seen: dict[int, dict[Hashable, Any]] = {}
        self.classes: dict[type, None] = {}
        self.rules: set[int] = set()
        self.numbers: list[Record] = []
        self.marked: list[Any] = []
        self.new_arrays: list[tuple[Any, Any]] = []
        self.has_callbacks = self.has_padding = self.has_aux = self.has_numpy = False
        self.is_filter = self.is_tree = self.marks = self.restores = self.widens = False
        self.keeps_numpy = self.keeps_padded = self.has_kept = False
        self.visited: set[int] = set()

    def stands_for(self, theirs: Any, ours: Any) -> Any:
        self.theirs[id(ours)], self.ours[id(theirs)] = theirs, (theirs, ours)
        return theirs

    # Out

    def export(self, value: object) -> Any:
        value = choices.narrow(value)
        if id(value) in self.theirs:
            return self.theirs[id(value)]
        return protocol.of(value).to_library(self)

    def mark(self, data: Any, value: object) -> Any:
        """A tracer of its own for `data`, by which `value` is known if it is handed back."""
        if not self.marks or not is_tracer(data):
            return data
        own = dtypes.cast(data, data.dtype, data.weak_type)
        marks.by_id[id(own)] = own, value
        self.marked.append(own)
        return own

    def adopt(self, theirs: object) -> Any:
        """A new object of ours, in place of one that the library has made."""
        ours = heap.born(anatomy.blank_maker(theirs)())
        self.seen[id(self.stands_for(theirs, ours))] = {}
        self._pull(theirs)
        return ours

    def clone(self, ours: object) -> Any:
        """A real object in place of `ours`, with what its fields hold now."""
        theirs = self.stands_for(anatomy.blank_maker(ours)(), ours)
        self.seen[id(theirs)] = {}
        self._fill(theirs, ours, heap.fields(ours))
        return theirs

    def push(self, since: int) -> None:
        """Let their objects see what ours have had written to them."""
        for place in heap.changed(since):
            if id(theirs := self.theirs.get(id(place.owner))) in self.seen:
                self._fill(theirs, place.owner, [place.key])

    def _fill(self, theirs: object, ours: Any, keys: Iterable[Hashable]) -> None:
        with outside.as_constants(provenance.has_library_base(type(ours))):
            for key in keys:
                held = protocol.of(ours).field_to_library(key, self)
                if key != exceptions.RAISED_AT:
                    self.seen[id(theirs)][key] = held
                    storage.store(theirs, key, held)

    # In

    def absorb(self, value: object) -> Any:
        if id(value) in marks.by_id:
            if self.restores:
                return marks.by_id[id(value)][1]
            del marks.by_id[id(value)]  # It has become a JAX array for good.
        if id(value) in self.ours:
            self._pull(value)
            return self.ours[id(value)][1]
        return value if heap.is_made(value) else protocol.of(value).from_library(self)

    def _pull(self, theirs: Any) -> None:
        if id(theirs) in self.visited or id(theirs) not in self.seen:
            return
        self.visited.add(id(theirs))
        seen, ours = self.seen[id(theirs)], self.ours[id(theirs)][1]
        for key in dict.fromkeys([*storage.own_fields(theirs), *seen]):
            new, old = storage.load(theirs, key), seen.get(key, UNBOUND)
            may_differ = key is CONTENTS or new is not old or id(new) in self.seen
            value = self.absorb(new) if may_differ else None
            if not _unchanged(old, new):
                seen[key] = new
                heap.write(ours, key, value)

    def pull_all(self) -> None:
        self.visited.clear()
        for theirs, _ in list(self.ours.values()):
            self._pull(theirs)


def _unchanged(old: Any, new: Any) -> bool:
    if isinstance(old, Items) and isinstance(new, Items):
        return storage.same_items(old.data, new.data)
    return old is new or (protocol.of(new).is_renewed and old is not UNBOUND)
