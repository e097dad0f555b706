"""Items of the caller's iterator that the program still has at a later step.

It has copies, and the iterator may fill the real ones again. Staging guesses that a step ends the
use of all earlier items, and poisons them. Without that guess, the host watches the real ones.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from typing import Any

from tostatic.runtime import refills
from tostatic.runtime.feeds import Feed
from tostatic.stage.core import aliases, guesses, heap, protocol, recipes
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.records import Poison

Origin = tuple[int, int]  # The key of a step, and a position among the parts of its item.


class _Copies(PerAttempt):
    """of: by an iterator's path and then by their ids, the buffers and objects of its items."""

    def __init__(self) -> None:
        self.of: dict[str, dict[int, tuple[Any, Origin | None]]] = collections.defaultdict(dict)


_copies = _Copies()


def _guess(path: str, is_end: bool) -> Guess:
    """The last item is often used after its loop, so the end has a guess of its own."""
    return Guess(Bet.UNUSED, (path, is_end))


def is_watched(path: str, is_end: bool) -> bool:
    return guesses.is_dropped(_guess(path, is_end))


def note(feed: Feed, position: int, owner: object) -> None:
    if feed.path not in _copies.of:
        recipes.at_the_end.checks.append(functools.partial(_settle, feed.path))
    _copies.of[feed.path][id(owner)] = owner, (feed.key, position)


def expire(path: str, is_end: bool) -> None:
    """After a step. is_end: it has given no item."""
    owners = [x for x, _ in _with_merges(path) if heap.is_alive(x) and not heap.address_of(x)]
    if owners and guesses.make(guess := _guess(path, is_end)):
        poison = Poison(f"an earlier item of `{path}`", "Take a `.copy()`.", frozenset([guess]))
        for owner in owners:
            for key in protocol.of(owner).changing_places():
                heap.assign(heap.place(owner, key), poison)


def _with_merges(path: str) -> Iterator[tuple[Any, Origin | None]]:
    """All that may be a part of an item. An origin says which it surely is."""
    known = dict(_copies.of.get(path, {}))
    for merged in aliases.links.merges.values() if known else ():
        sources = [known.get(id(source.value)) for source in merged.sources]
        if any(sources):
            origin, *others = {source and source[1] for source in sources}
            known[id(merged.owner)] = merged.owner, None if others else origin
    return iter(known.values())


def _settle(path: str, recipe: recipes.Recipe) -> None:
    """No poison reaches a list of run-time length or the arena. The caller gets the real item."""
    owners = list(_with_merges(path))
    allowed = [x for x in (_guess(path, False), _guess(path, True)) if not guesses.is_dropped(x)]
    if allowed and any(_is_stored(owner) for owner, _ in owners):
        guesses.drop(*allowed)
    for owner, origin in () if is_watched(path, False) or recipe.as_jax else owners:
        if origin and id(owner) in recipe.builds:
            recipe.replace(owner, functools.partial(functools.partial, refills.real_part, *origin))


def _is_stored(owner: object) -> bool:
    links = aliases.links
    others = links.possible.get(id(owner), ())
    is_listed = any(other in links.untracked and other not in links.merges for other in others)
    return is_listed or heap.ADDRESS in heap.journal.places.get(id(owner), ())
