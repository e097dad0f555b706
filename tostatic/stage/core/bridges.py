"""Values on their way to code that is not converted, and back.

Such code gets clones of our objects, and what it does to them is merged back through the journal.
The user's functions reach it as callbacks, which stage them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from tostatic.base import dtypes
from tostatic.base.dtypes import is_tracer
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.core import anatomy, choices, exceptions, heap, outside, protocol, provenance
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.terms import Mode, Terms

if TYPE_CHECKING:
    from tostatic.stage.core.records import Record

T = TypeVar("T")


class _HandedOut(PerAttempt):
    """by_id: tracers that a library has got, each with the NumPy or Python value behind it."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[object, object]] = {}


handed_out = _HandedOut()
# Filed by a later folder. It gives what goes out in a derivative's auxiliary result, or None.
in_auxiliary: list[Callable[[object, Bridge], object]] = []


def constant(value: object) -> Any:
    """The real value, or a refusal if it depends on the inputs."""
    return Bridge(Terms(Mode.CONSTANT)).export(value)


def absorbed(value: object) -> Any:
    """The staged form of a real value that has just been made."""
    return Bridge().absorb(value)


class Seen:
    """What has crossed a bridge.

    classes: those of the user's whose methods the library could call.
    rules: the ids of custom derivatives that are older than the call.
    numbers: the run-time numbers that went out as tracers.
    marked: the tracers that were marked.
    new_arrays: each real NumPy array that came in, with the staged array that stands for it.
    has_numpy, has_padding: whether NumPy's or Python's values went out as JAX's, and padded ones.
    has_kept: whether an array went out as it is because of `keeps_padded`.
    boxes: one mark for each that went out because of `boxes_padded`, until it comes back in.
    """

    def __init__(self) -> None:
        self.classes: dict[type, None] = {}
        self.rules: set[int] = set()
        self.numbers: list[Record] = []
        self.boxes: set[object] = set()
        self.marked: list[jax.Array] = []
        self.new_arrays: list[tuple[np.ndarray, Any]] = []
        self.has_callbacks = self.has_numpy = self.has_padding = self.has_kept = False


class Bridge:
    """The correspondence between our objects and those of one call.

    agreed: for each of theirs, what its fields held when the two last agreed.
    """

    def __init__(self, terms: Terms | None = None) -> None:
        self.terms, self.seen = terms or Terms(), Seen()
        self.theirs: dict[int, object] = {}
        self.ours: dict[int, tuple[object, object]] = {}
        self.agreed: dict[int, dict[Hashable, object]] = {}
        self.visited: set[int] = set()

    @contextlib.contextmanager
    def on(self, terms: Terms) -> Iterator[None]:
        """Other terms for a while, with the same objects."""
        usual, self.terms = self.terms, terms
        try:
            yield
        finally:
            self.terms = usual

    def stands_for(self, theirs: T, ours: object) -> T:
        self.theirs[id(ours)], self.ours[id(theirs)] = theirs, (theirs, ours)
        return theirs

    # Out

    def export(self, value: object) -> Any:
        value = choices.narrow(value)
        if id(value) in self.theirs:
            return self.theirs[id(value)]
        is_auxiliary = self.terms.has_aux and self.terms.mode is Mode.KEEP
        if is_auxiliary and (opened := in_auxiliary[0](value, self)) is not None:
            return opened
        return protocol.of(value).to_library(self)

    def mark(self, data: Any, value: object) -> Any:
        """A tracer of its own for `data`, by which `value` is known if it is handed back."""
        if not self.terms.marks or not is_tracer(data):
            return data
        own = dtypes.cast(data, data.dtype, data.weak_type)
        handed_out.by_id[id(own)] = own, value
        self.seen.marked.append(own)
        return own

    def adopt(self, theirs: object) -> Any:
        """A new object of ours, in place of one that the library has made."""
        ours = heap.born(anatomy.blank_maker(theirs)())
        self.agreed[id(self.stands_for(theirs, ours))] = {}
        self._pull(theirs)
        return ours

    def clone(self, ours: object) -> Any:
        """A real object in place of `ours`, with what its fields hold now."""
        theirs = self.stands_for(anatomy.blank_maker(ours)(), ours)
        self.agreed[id(theirs)] = {}
        self._fill(theirs, ours, heap.fields(ours))
        return theirs

    def push(self, since: int) -> None:
        """Let their objects see what ours have had written to them."""
        for place in heap.changed(since):
            if id(theirs := self.theirs.get(id(place.owner))) in self.agreed:
                self._fill(theirs, place.owner, [place.key])

    def _fill(self, theirs: object, ours: object, keys: Iterable[Hashable]) -> None:
        with outside.as_constants(provenance.has_library_base(type(ours))):
            for key in keys:
                held = protocol.of(ours).field_to_library(key, self)
                if key != exceptions.RAISED_AT:
                    self.agreed[id(theirs)][key] = held
                    storage.store(theirs, key, held)

    # In

    def absorb(self, value: object) -> Any:
        if id(value) in handed_out.by_id:
            if self.terms.restores:
                return handed_out.by_id[id(value)][1]
            del handed_out.by_id[id(value)]  # It has become a JAX array for good.
        if id(value) in self.ours:
            self._pull(value)
            return self.ours[id(value)][1]
        return value if heap.is_made(value) else protocol.of(value).from_library(self)

    def _pull(self, theirs: object) -> None:
        if id(theirs) in self.visited or id(theirs) not in self.agreed:
            return
        self.visited.add(id(theirs))
        agreed, ours = self.agreed[id(theirs)], self.ours[id(theirs)][1]
        for key in dict.fromkeys([*storage.own_fields(theirs), *agreed]):
            new, old = storage.load(theirs, key), agreed.get(key, UNBOUND)
            may_differ = key is CONTENTS or new is not old or id(new) in self.agreed
            value = self.absorb(new) if may_differ else None
            if not _unchanged(old, new):
                agreed[key] = new
                heap.write(ours, key, value)

    def pull_all(self) -> None:
        self.visited.clear()
        for theirs, _ in list(self.ours.values()):
            self._pull(theirs)


def _unchanged(old: object, new: Any) -> bool:
    if isinstance(old, Items):
        return storage.same_items(old.data, new.data)
    return old is new or (protocol.of(new).is_renewed and old is not UNBOUND)
