"""Outside containers of which the program touches only the end, so that any length will do.

What it adds goes to a list of its own, the tail, which the host adds after the run. That is a
guess: if the whole container is read after all, the function is staged anew.
"""

from __future__ import annotations

from typing import Any

from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage.containers import lists
from tostatic.stage.core import aliases, choices, guesses, heap, locations, outside
from tostatic.stage.core.attempts import attempt, caller, guards
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import is_number


def _length_path(container: Any) -> str:
    return f"the length of {outside.objects.found[id(container)].path}"


def _grows(container: Any) -> bool:
    """Whether earlier calls have seen it at another length. Numbers of one type come in whole."""
    if len(set(map(type, container))) == 1 and is_number(container[0]):
        return False
    path, text = _length_path(container), str(len(container))
    return path in attempt.lessons.varying or attempt.lessons.numbers.get(path, text) != text


def _tail(container: Any) -> list[Any] | None:
    place = heap.place(container, CONTENTS)
    if id(container) not in outside.writes.tails:
        if (
            not place.is_outside
            or place.initial is not UNREAD
            or aliases.links.possible.get(id(container))
        ):
            return None
        is_growing = type(container) is list and _grows(container)
        if not guesses.make(guess := Guess(Bet.UNREAD, (_length_path(container), is_growing))):
            return None
        outside.writes.tails[id(container)] = container, [], guess
    return outside.writes.tails[id(container)][1]


def add(container: Any, item: Any) -> bool:
    """Add an item, a member or a pair to the tail, unless there can be none."""
    if (tail := _tail(container)) is None:
        return False
    outside.writes.has_changed_objects = True
    outside.writes.lines.setdefault((id(container), None), locations.here())
    lists.method(list, "append", tail, item)
    return True


def look(items: Any, name: str, key: Any = None) -> Any:
    """`len(items)`, `items[-k]` or `items[-k:]`, for a list that grows. Otherwise UNBOUND."""
    is_growing = type(items) is list and outside.has(items) and _grows(items)
    count = _count_from_the_end(choices.single(key)) if is_growing else 0
    if not is_growing or caller.is_transformed or not (count or name == "__len__"):
        return UNBOUND
    if (tail := _tail(items)) is None:
        return UNBOUND
    found = outside.objects.found[id(items)]
    attempt.lessons.varying.add(path := _length_path(items))
    outside.note_read(items, CONTENTS)
    if name == "__len__":
        older = outside.bring(len(items), found.source.through(len), path)
        return indices.add(indices.bounded(older, 0, 2**48), lists.length(tail))
    if not isinstance(added := lists.contents(tail), Items):
        return UNBOUND
    wanted = max(count - len(added.data), 0)
    there = min(wanted, len(items))
    guards.equal(found.source.through(len).through(min, wanted), there, path)
    last = [
        outside.bring(items[-k], found.source.item(-k), f"{found.path}[-{k}]")
        for k in range(there, 0, -1)
    ]
    return lists.method(list, name, lists.new_list([*last, *added.data]), key)


def _count_from_the_end(key: Any) -> int:
    if isinstance(key, slice) and key.step is None and type(key.stop) in (int, type(None)):
        key = key.start if (key.stop or 0) <= 0 else None
    return -key if type(key) is int and key < 0 else 0
