"""The contents of outside lists, deques, dicts and sets, on their way in."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

import numpy as np

from tostatic.ir.ops import INT
from tostatic.ir.program import Type
from tostatic.runtime import item_forms, number_types, storage
from tostatic.runtime.guards import Aspect, Source, Test
from tostatic.runtime.item_forms import DeviceArrays
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.arena import visitors
from tostatic.stage.containers import row_inputs, rows, words
from tostatic.stage.core import anatomy, guesses, heap, moving, outside
from tostatic.stage.core.attempts import PerAttempt, attempt, caller, guards
from tostatic.stage.core.lessons import SHORT_STACKS, Bet, Causes, Guess
from tostatic.stage.core.outside import Found
from tostatic.stage.numbers import indices, open_sizes
from tostatic.stage.numbers.scalars import Scalar, is_number
from tostatic.stage.objects import immutables

_MANY = 256  # More items than this come in as data, and are not guarded one by one.
_MANY_ROWS = 16  # So do more lists of numbers than this, once those change.
# Filed by `backlogs`, which builds on the rest of this folder. It gives None for unlike items.
backlog_for: list[Callable[[Found, list[object]], object]] = []


class _Tuples(PerAttempt):
    """by_id: those that are items of outside lists, each with what finds the original."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[object, Source]] = {}


tuples = _Tuples()


def is_saved() -> bool:
    """Whether the program is for a file, which has no guards."""
    return guesses.is_dropped(SHORT_STACKS)


def contents(found: Found, items: Items, is_keyed: bool) -> object:
    """items: a copy of what the container holds now."""
    container, inputs, data = found.value, outside.inputs, items.data
    if id(container) in outside.writes.tails:
        guesses.drop(outside.writes.tails[id(container)][2])
    if not is_keyed and data and type(stand_in := data[0]) is row_inputs.AnyRows:
        return row_inputs.enter(stand_in, found.path)
    # Another thread may change it, so all reads are of one copy.
    is_plain = type(container) in (list, dict)
    source = found.source.method("copy") if is_plain else found.source.through(storage.copy_of)
    inputs.read_as[id(container), CONTENTS], copy = source, Found(data, source, found.path)
    is_sequence = type(container) in (list, collections.deque)
    if is_sequence and (held := _of_any_length(copy)):
        return held
    may_grow = is_sequence and not all(map(is_number, data)) and _keeps_growing(copy)
    if may_grow and (backlog := backlog_for[0](found, list(data))):
        del inputs.read_as[id(container), CONTENTS]  # It is edited, and never compared or copied.
        return backlog
    if words.guard_at_once(found):
        return items
    if len(data) > _MANY or (_is_data(data) and length_varies(copy)) or _is_changed_table(copy):
        visitors.invite(container)
    outside.inputs.numbers[f"the length of {found.path}"] = str(len(data))
    reading, values = inputs.reading, []
    for child in _by_key(copy, items.values) if is_keyed else by_position(copy):
        inputs.reading = reading
        values.append(staged := outside.bring(*child))
        if is_sequence and isinstance(staged, tuple) and not is_saved() and not caller.jax_as_numpy:
            tuples.by_id[id(staged)] = staged, child.source
    return items.with_values(values)


def _is_data(items: Iterable[object]) -> bool:
    """Whether it holds containers or objects, or has numbers for keys. A model's parts do not."""
    kinds = set(map(type, items))
    if isinstance(items, (dict, set)):
        return bool(kinds) and all(issubclass(x, (int, float, np.number, tuple)) for x in kinds)
    return bool(kinds) and all(issubclass(x, tuple) or moving.is_movable(x) for x in kinds)


def _is_changed_table(copy: Found) -> bool:
    """Whether it is many lists of numbers, some of which an earlier call has seen otherwise."""
    table, seen = copy.value, attempt.lessons.numbers
    if type(table) is not list or len(table) <= _MANY_ROWS or set(map(type, table)) != {list}:
        return False
    cells = ((i, j, x) for i, row in enumerate(table) for j, x in enumerate(row) if is_number(x))
    return any(seen.get(f"{copy.path}[{i}][{j}]", repr(x)) != repr(x) for i, j, x in cells)


def by_position(found: Found) -> list[Found]:
    """The items of a sequence, whose length is guarded."""
    data, source, path = found
    guards.equal(source.through(len), len(data), Aspect("length", path))
    return [Found(x, source.item(i), f"{path}[{i}]") for i, x in enumerate(data)]


def by_equal_key(found: Found, values: Iterable[object]) -> list[Found]:
    """The values of a mapping, whose keys are guarded by equality."""
    data, source, path = found
    guards.equal(source.through(tuple), tuple(data), Aspect("keys", path))
    immutables.bring_keys(found)
    return [Found(x, source.item(key), f"{path}[{key!r}]") for key, x in zip(data, values)]


def _by_key(found: Found, values: Iterable[object]) -> list[Found]:
    data, source, path = found
    if not any(map(_is_identity_key, data)):
        return by_equal_key(found, values)
    # These are found by position, so that the guards keep none alive.
    listed, what = source.through(tuple), Aspect("keys", path)
    guards.equal(listed.through(len), len(data), what)
    immutables.bring_keys(found)
    for i, key in enumerate(data):
        require = guards.identical_while_alive if _is_identity_key(key) else guards.equal
        require(listed.item(i), key, what)
    return [Found(x, source.item(listed.item(i)), f"{path}[key {i}]") for i, x in enumerate(values)]


def _is_identity_key(key: object) -> bool:
    return type(key).__hash__ is object.__hash__ and anatomy.is_object(key)


def length_varies(found: Found) -> bool:
    """Whether earlier calls have seen a container at another length."""
    path, text = f"the length of {found.path}", str(len(found.value))
    return path in attempt.lessons.varying or attempt.lessons.numbers.get(path, text) != text


def _keeps_growing(copy: Found) -> bool:
    """Whether it is long, or has its third length. Two may just be those of two models.

    Data that the arena would take at its second length come first.
    """
    lessons, path = attempt.lessons, f"the length of {copy.path}"
    again, size = f"{path}, once more", str(len(copy.value))
    if lessons.numbers.get(path, size) != size:
        outside.inputs.numbers[again] = size
        if again in lessons.numbers or (_is_data(copy.value) and not _has_jax(copy.value[0])):
            lessons.varying.add(again)
    is_allowed = not (outside.inputs.wants_constants or caller.is_transformed or is_saved())
    return is_allowed and (again in lessons.varying or len(copy.value) > _MANY)


def _has_jax(item: object) -> bool:
    form = item_forms.form_of([item])
    return form is None or any(isinstance(x, DeviceArrays) for x in item_forms.leaves(form))


def _of_any_length(copy: Found) -> rows.Rows | None:
    """A list of numbers whose length changes between calls comes in as a padded array."""
    items, source, path = copy.value, copy.source, f"the length of {copy.path}"
    kinds, guess = set(map(type, items)), Guess(Bet.NUMBER, path)
    outside.inputs.numbers[path] = str(len(items))
    is_data = len(items) > _MANY or length_varies(copy)
    if not is_data or outside.inputs.wants_constants or caller.is_transformed:
        return None
    is_numeric = items and all(map(is_number, items)) and number_types.fit(items, kinds)
    if not is_numeric or not guesses.make(guess):
        return None
    attempt.lessons.varying.add(path)
    variants, causes = number_types.united(map(number_types.of_kind, kinds)), frozenset([guess])
    size, capacity = _length(copy, causes)
    guards.holds(source.through(number_types.fit, kinds), copy.path)
    outside.require_tracing(False)
    packed = source.through(number_types.packed, capacity, variants)
    data = tuple(
        outside.new_input(Type((capacity,), dtype), packed.item(i), copy.path, causes)
        for i, dtype in enumerate(number_types.packed_dtypes(variants, caller.x64))
    )
    held = rows.from_numbers(data, size, variants)
    heap.predate(held.token)
    return held


def _length(copy: Found, causes: Causes) -> tuple[indices.Index, int]:
    """The input for the length of a list, and a capacity for that."""
    count, source, path = len(copy.value), copy.source.through(len), f"the length of {copy.path}"
    capacity, what = 2 ** max(count.bit_length() + 1, 6), Aspect("length", copy.path)
    guards.require(Test.AT_MOST, source, capacity, what)
    if (size := open_sizes.enter_length(path, count, source, what)) is not None:
        return Scalar(size, int), min(capacity, indices.bounds(Scalar(size, int))[1])
    size = outside.new_input(INT, source.through(np.int64), path, causes)
    return indices.bounded(Scalar(size, int), 0, capacity), capacity
