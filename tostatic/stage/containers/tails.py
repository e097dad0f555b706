"""Outside containers of which the program touches only the end, so that any length will do.

What it adds goes to a list of its own, the tail, which the host adds after the run. That is a
guess: if the whole container is read after all, the function is staged anew.
"""

from __future__ import annotations

from typing import Any

from tostatic.runtime.guards import Aspect
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD
from tostatic.stage.containers import container_inputs, lists
from tostatic.stage.core import aliases, choices, guesses, heap, locations, outside
from tostatic.stage.core.attempts import attempt, caller, guards
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import is_number


def _length_path(container: object) -> str:
    return f"the length of {outside.objects.found[id(container)].path}"


def _grows(items: object) -> bool:
    """Whether it is an outside list whose length varies. Numbers of one type come in whole."""
    if type(items) is not list or not outside.has(items):
        return False
    are_numbers = len(set(map(type, items))) == 1 and is_number(items[0])
    return not are_numbers and container_inputs.length_varies(outside.objects.found[id(items)])


def _tail(container: object) -> list[object] | None:
    place = heap.place(container, CONTENTS)
    if id(container) not in outside.writes.tails:
        is_unread = place.is_outside and place.initial is UNREAD
        if not is_unread or aliases.links.possible.get(id(container)):
            return None
        guess = Guess(Bet.UNREAD, (_length_path(container), _grows(container)))
        if not guesses.make(guess):
            return None
        outside.writes.tails[id(container)] = container, [], guess
    return outside.writes.tails[id(container)][1]


def add(container: object, item: object) -> bool:
    """Add an item, a member or a pair to the tail, unless there can be none."""
    if (tail := _tail(container)) is None:
        return False
    outside.writes.has_changed_objects = True
    outside.writes.lines.setdefault((id(container), None), locations.here())
    lists.method(list, "append", tail, item)
    return True


def look(items: Any, name: str, key: object = None) -> object:
    """`len(items)`, `items[-k]` or `items[-k:]`, for a list that grows. Otherwise UNBOUND."""
    if not _grows(items):
        return UNBOUND
    count = _count_from_the_end(choices.single(key))
    is_at_end = count or name == "__len__"
    if caller.is_transformed or not is_at_end or (tail := _tail(items)) is None:
        return UNBOUND
    found = outside.objects.found[id(items)]
    attempt.lessons.varying.add(path := _length_path(items))
    outside.note_read(items, CONTENTS)
    if name == "__len__":
        older = outside.bring(len(items), found.source.through(len), path)
        return indices.add(indices.bounded(older, 0, 2**48), lists.length(tail))
    if lists.rows_of(tail):
        return UNBOUND
    added = lists.contents(tail).data
    wanted = max(count - len(added), 0)
    there = min(wanted, len(items))
    guards.equal(
        found.source.through(len).through(min, wanted), there, Aspect("length", found.path)
    )
    last = [
        outside.bring(items[-k], found.source.item(-k), f"{found.path}[-{k}]")
        for k in range(there, 0, -1)
    ]
    return lists.method(list, name, lists.new_list([*last, *added]), key)


def _count_from_the_end(key: object) -> int:
    if isinstance(key, slice) and key.step is None and type(key.stop) in (int, type(None)):
        key = key.start if (key.stop or 0) <= 0 else None
    return -key if type(key) is int and key < 0 else 0
