"""Objects that staging can no longer follow one by one, and that move to the program's arena.

Such a *resident* is still a real object of its class, but its one true place is `heap.ADDRESS`. Any
other is read and written through that. A join that needs some objects moved raises `Move`, and is
made again once they have been, at the end of the paths that bring them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from tostatic.runtime.steps import Build
from tostatic.stage.core import anatomy, guesses, provenance
from tostatic.stage.core.lessons import Bet, Guess

MOVE = Guess(Bet.MOVE)


class Address(Protocol):
    """Where a resident is. sort: residents of one sort merge. group: see `forms.py`."""

    @property
    def at(self) -> Any: ...
    @property
    def sort(self) -> Hashable: ...
    @property
    def group(self) -> dict[Hashable, Any]: ...

    def places(self) -> list[Hashable]: ...
    def read(self, key: Hashable) -> Any: ...
    def write(self, key: Hashable, value: object) -> None: ...
    def relocated(self, at: Any) -> Address: ...
    def joined(self, paths: Any, sources: Sequence[Any]) -> Address: ...
    def built(self, recipe: Any) -> Build: ...

    def resident(self) -> object:
        """A new stand-in for the object at this address."""

    def duplicate(self) -> object:
        """What `deepcopy` gives."""

    def as_it_is(self) -> object:
        """What the host alone can make a copy of the object from, as it is now."""


class Rules(Protocol):
    """What one join asks, at each point where it may have to raise `Move`."""

    def merging_fields(self, owners: Sequence[Any]) -> AbstractContextManager[None]: ...
    def require_alike(self, sources: Sequence[Any], addresses: Sequence[object]) -> None: ...
    def require_few_aliases(self) -> None: ...


class Move(BaseException):
    """objects: those to move, each as the `Arrival` of the path that brings it."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self.objects = list(objects)


class Unlike(BaseException):
    """These contents do not merge, so their containers must move."""


_movers: list[Callable[[Any], Address]] = []
mover = _movers.append  # The arena files the function that does it, since we cannot import that.
_rules: list[Callable[[Any], Rules]] = []
rules = _rules.append
# It is shown each outside object as it is found, and gives a resident for it, or UNBOUND.
doorways: list[Callable[[Any], object]] = []


def move(owner: object) -> Address:
    """The address of an object, which moves to the arena now if it is not there yet."""
    return _movers[0](owner)


def rules_for(join: object) -> Rules:
    return _rules[0](join)


def is_movable(kind: type) -> bool:
    """A library reads the attributes of its own objects, and an exception has more than those."""
    is_plain = anatomy.is_plain_data(kind) and not issubclass(kind, BaseException)
    return is_plain and not (provenance.has_library_base(kind) or provenance.is_ours(kind))


def may_move(owner: object) -> bool:
    """For one that need not: whether it can, and staging has not learnt that it had better not."""
    return is_movable(type(owner)) and not guesses.is_dropped(MOVE)
