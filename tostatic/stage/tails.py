"""Outside containers of which the program touches only the end, so that any length will do.

What it adds goes to a list of its own, the tail, which the host adds after the run. That is a
guess: if the whole container is read after all, the function is staged anew.
"""

from __future__ import annotations

from typing import Any

from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage import containers, numbers, state
from tostatic.stage.state import Guess, now
from tostatic.stage.values import is_number


def _length_path(container: Any) -> str:
    return f"the length of {now.outside.found[id(container)].path}"


def _grows(container: Any) -> bool:
    """Whether earlier calls have seen it at another length. Numbers of one type come in whole."""
    if len(set(map(type, container))) == 1 and is_number(container[0]):
        return False
    path, text = _length_path(container), str(len(container))
    return path in now.lessons.varying or now.lessons.numbers.get(path, text) != text


def _tail(container: Any) -> list[Any] | None:
    outside, place = now.outside, now.heap.place(container, CONTENTS)
    if id(container) not in outside.tails:
        if not place.is_outside or place.initial is not UNREAD or now.heap.twins.get(id(container)):
            return None
        is_growing = type(container) is list and _grows(container)
        if not now.guess(guess := Guess("unread", (_length_path(container), is_growing))):
            return None
        outside.tails[id(container)] = container, [], guess
    return outside.tails[id(container)][1]


def add(container: Any, item: Any) -> bool:
    """Add an item, a member or a pair to the tail, unless there can be none."""
    if (tail := _tail(container)) is None:
        return False
    now.outside.has_changed_objects = True
    now.outside.write_lines.setdefault((id(container), None), state.here())
    containers.method(list, "append", tail, item)
    return True


def look(items: Any, name: str, key: Any = None) -> Any:
    """`len(items)`, `items[-k]` or `items[-k:]`, for a list that grows. Otherwise UNBOUND."""
    is_growing = type(items) is list and items in now.outside and _grows(items)
    count = _count_from_the_end(now.flow.single(key)) if is_growing else 0
    if not is_growing or now.is_transformed or not (count or name == "__len__"):
        return UNBOUND
    if (tail := _tail(items)) is None:
        return UNBOUND
    outside, found = now.outside, now.outside.found[id(items)]
    now.lessons.varying.add(path := _length_path(items))
    outside.reads.note(items, CONTENTS)
    if name == "__len__":
        older = outside.bring(len(items), f"len({found.name})", path)
        return numbers.add(numbers.bounded(older, 0, 2**48), containers.length(tail))
    if not isinstance(added := containers.contents(tail), Items):
        return UNBOUND
    wanted = max(count - len(added.data), 0)
    there = min(wanted, len(items))
    outside.guards.require(f"min({wanted}, len({found.name})) == {there}", path)
    last = [
        outside.bring(items[-k], f"{found.name}[-{k}]", f"{found.path}[-{k}]")
        for k in range(there, 0, -1)
    ]
    return containers.method(list, name, containers.new_list([*last, *added.data]), key)


def _count_from_the_end(key: Any) -> int:
    if isinstance(key, slice) and key.step is None and type(key.stop) in (int, type(None)):
        key = key.start if (key.stop or 0) <= 0 else None
    return -key if type(key) is int and key < 0 else 0
