"""A caller's list or deque that grows from call to call, such as a replay memory or a history.

The program never holds its contents. It keeps a log of the items that it stores, and the stretch of
positions that are still there. The host makes the same edits, so other items stay as they are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, Edits, Items
from tostatic.sizes import padded
from tostatic.stage.arrays import windows
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.containers import container_inputs, lists, older_items, rows
from tostatic.stage.containers.contents import LONG, Edited
from tostatic.stage.containers.item_layouts import FlatItem
from tostatic.stage.containers.older_items import LONGEST, OlderItems
from tostatic.stage.containers.rows import RowPlan, Rows
from tostatic.stage.core import choices, exceptions, heap, operations
from tostatic.stage.core.nesting import FREE
from tostatic.stage.core.outside import Found
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, record
from tostatic.stage.core.trace import Flag, Region, recording
from tostatic.stage.numbers import indices, mixed
from tostatic.stage.numbers.indices import Index, add, compare, sub

_LONGEST_LOG = 4096  # Each read searches it.


class _Made(NamedTuple):
    rows: Rows
    region: Region


@record
class Backlog(Edited):
    """A list's contents. Positions count from the first of the older items.

    log: a list of pairs, of a position and the item that was stored there.
    most: a bound on the length. limit: a deque's `maxlen`.
    """

    start: Index
    length: Index
    log: list[tuple[Index, object]]
    older: OlderItems
    most: int
    limit: int | None
    static = ("older", "most", "limit")

    def get_length(self) -> Index:
        return indices.bounded(self.length, 0, self.most)

    # Reading

    def item_at(self, position: Index) -> object:
        at = add(self.start, position)
        if isinstance(log := self._logged(), Items) and log.data:
            last, item = log.data[-1]
            if indices.same(last, at):
                return item
        positions = jnp.reshape(indices.data(at), 1)
        return self._with_log(self.older.at(positions), positions).item_at(0)

    def picked(self, positions: jax.Array, count: Index) -> Rows:
        """The items at the first `count` of these positions, which are known to be inside."""
        used = jnp.arange(len(positions)) < indices.data(count)
        positions = jnp.where(used, positions, 0) + indices.data(self.start)
        found = self._with_log(self.older.at(positions, is_batch=True), positions, used)
        return dataclasses.replace(found, length=count)

    def as_rows(self, numbers_only: bool = False) -> Rows:
        """One call asks for these again and again, and each time may take a call of the host."""
        state = self, lists.contents(self.log)
        builder, key = recording.builder, tuple(map(id, state))
        return builder.once(key, state, lambda: _Made(self._as_rows(), builder.region)).rows

    def _as_rows(self) -> Rows:
        older, size, is_part = self.older, self.most, self._is_small_part
        if not is_part:
            log = self._logged()
            added = len(log.data) if isinstance(log, Items) else log.plan.capacity
            size = min(older.all().plan.capacity + added, size)
        counted = jnp.arange(size := max(size, 1))
        positions = counted + indices.data(self.start)
        if is_part or not indices.same(self.start, 0):
            found = older.at(positions)
        else:
            found = older.all()
            data = jax.tree.map(lambda x: windows.resized(x, (size, *x.shape[1:])), found.data)
            found = Rows(data, 0, size, found.token, found.plan._replace(capacity=size, most=size))
        found = self._with_log(found, positions, counted < indices.data(self.length))
        length = indices.minimum(self.length, size)
        return dataclasses.replace(found, length=indices.bounded(length, 0, size))

    @property
    def _is_small_part(self) -> bool:
        return self.most <= FREE and self.most != self.older.limit

    def expect_a_walk(self) -> None:
        """A loop over all the items must not ask the host for each."""
        if not self._is_small_part:
            self.older.bring_whole()

    def as_items(self, container: object) -> NoReturn:
        self.older.give_up()

    def copied(self, copy_part: Callable[[Any], object], memo: dict[int, object]) -> NoReturn:
        self.older.give_up()

    def sample_items(self) -> Sequence[object]:
        return self.as_rows().sample_items()

    def _logged(self) -> Items | Rows:
        log = lists.contents(self.log)
        if isinstance(log, Rows) and not log.can_turn:  # Only a kernel's own staging meets this.
            raise Refusal("a search through a list that has no capacity", "")
        is_short = isinstance(log, Rows) and log.plan.capacity <= _LONGEST_LOG
        if not (is_short or isinstance(log, Items)):
            self.older.give_up()
        return log

    def _with_log(self, found: Rows, positions: jax.Array, used: Flag = True) -> Rows:
        """`found`, with what has been stored at those positions."""
        log = self._logged()
        if isinstance(log, Rows):
            own = RowPlan(log.plan.layout.children[1], log.plan.columns[1:])
            if rows.plan_for([found.plan, own], []):
                return self._with_rows(found, positions, log, own)
        is_lost: Flag = False
        has_gaps = False  # Columns cannot hold a None that keeps a place for an item.
        for is_there, at, item in self._entries(log):
            taken = (positions == indices.data(at)) & is_there
            flat = FlatItem(item := _decided(item), heap.moment(), as_copy=True)
            plan = rows.plan_for([found.plan], [flat])
            is_lost = jnp.where(taken, plan is None, is_lost)
            if plan:
                self.older.note_copied(flat.mutable)
                new = [tuple(x.packed(leaf)) for x, (_, leaf) in zip(plan.columns, flat.leaves)]
                found = _replaced(
                    found.fitted(found.plan._replace(columns=plan.columns)), taken, new
                )
            elif item is not None:
                self.older.give_up()
            has_gaps |= item is None
        if has_gaps:
            self.older.give_up_unless(~jnp.any(is_lost & used))
        return found

    def _entries(self, log: Items | Rows) -> Iterator[tuple[Flag, Index, object]]:
        if isinstance(log, Items):
            yield from ((True, at, choices.narrow(item)) for at, item in log.data)
            return
        if log.plan.capacity > LONG:
            self.older.give_up()
        for k in range(log.plan.capacity):
            entry: Any = log.item_at(k)
            yield compare("lt", k, log.length), entry[0], entry[1]

    def _with_rows(self, found: Rows, positions: jax.Array, log: Rows, own: RowPlan) -> Rows:
        common = rows.plan_for([found.plan, own], [])
        assert common
        log.require_unchanged()
        self.older.note_copied([log.token])
        (stored_at,), *data = log.in_order()
        matches = (positions[:, None] == stored_at) & log.used_rows()
        latest = jnp.max(jnp.where(matches, jnp.arange(len(stored_at)), -1), 1, initial=-1)
        new = [
            tuple(jnp.take(x, latest, 0, mode="clip") for x in column.refitted(arrays, old))
            for column, arrays, old in zip(common.columns, data, own.columns)
        ]
        return _replaced(
            found.fitted(found.plan._replace(columns=common.columns)), latest >= 0, new
        )

    # Changed copies

    def with_one_more(self, item: object) -> Backlog:
        self.store(self.length, item)
        if self.limit is None:
            return dataclasses.replace(self, length=add(self.length, 1), most=LONGEST)
        length = indices.minimum(add(self.length, 1), self.limit)
        start = add(self.start, sub(add(self.length, 1), length))
        return dataclasses.replace(self, start=start, length=length)

    def store(self, position: Index, item: object) -> None:
        lists.method(list, "append", self.log, (add(self.start, position), item))

    def part(self, start: Index, length: Index, most: int, limit: int | None = None) -> Backlog:
        """For another list."""
        log = lists.method(list, "copy", self.log)
        return Backlog(add(self.start, start), length, log, self.older, most, limit)

    def for_a_list(self) -> Backlog:
        return self.part(0, self.length, self.most)

    def method(self, name: str, container: object, *args: object) -> object:
        return _method(name, container, self, *args)

    def built(self, recipe: Recipe) -> Build:
        given = self.older.found.value, self.older.count, self.start, self.length
        return partial(steps.apply, Edits, [*recipe.each(given), recipe.field(self.log, CONTENTS)])


@container_inputs.backlog_for.append
def _entered(found: Found, items: list[object]) -> Backlog | None:
    if (older := older_items.of(found, items)) is None:
        return None
    return Backlog(0, older.count, [], older, older.limit or LONGEST, older.limit)


def _decided(item: object) -> object:
    """`item`, once the step has branched for a choice that no column could hold."""
    if isinstance(item := choices.narrow(item), Choice):
        item = choices.single_or_mixed(item)
    return item


def _replaced(found: Rows, taken: jax.Array, new: Sequence[Sequence[Any]]) -> Rows:
    def either(row: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(taken, range(1, old.ndim)), row, old)

    return dataclasses.replace(found, data=jax.tree.map(either, tuple(new), found.data))


def _method(name: str, container: Any, held: Backlog, *args: Any) -> object:
    """A method of the list or deque. Those that would move the older items drop the guess."""
    size = held.get_length()

    def keep(changed: Backlog, result: object = None) -> object:
        heap.write(container, CONTENTS, changed)
        return result

    if name == "__len__":
        return size
    if name == "append":
        return keep(held.with_one_more(*args))
    if name == "clear":
        return keep(dataclasses.replace(held, start=add(held.start, size), length=0))
    if name == "copy":
        copy = held.part(0, size, held.most, held.limit)
        return lists.new(type(container), copy, *[(), held.limit] * (type(container) is not list))
    if name not in ("__getitem__", "__setitem__", "__delitem__", "pop", "popleft"):
        held.older.give_up()
    key = choices.single(mixed.as_index(args[0])) if args else -(name == "pop")
    if isinstance(key, slice):
        if name != "__getitem__" or type(container) is not list:
            held.older.give_up()
        return lists.new(list, _sliced(held, operations.slice_of_indices(key)))
    key = operations.index(key)
    if name in ("__getitem__", "__setitem__"):
        at = indices.checked(key, size, f"{type(container).__name__} index out of range")
        if name == "__getitem__":
            return held.item_at(at)
        held.store(at, args[1])
        return keep(held)
    if not (indices.is_fixed(key) and key in (0, -1)) or (args and type(container) is not list):
        held.older.give_up()
    exceptions.check(compare("gt", size, 0), Failure(IndexError, "pop from empty list"))
    item = None if name == "__delitem__" else _popped(held, sub(size, 1) if key else 0)
    start = add(held.start, int(not key))
    return keep(dataclasses.replace(held, start=start, length=sub(size, 1)), item)


def _popped(held: Backlog, position: Index) -> object:
    """As a rule it is thrown away, and then the older items need not be read for it."""
    return held.older.unless_unused(lambda: held.item_at(position))


def _sliced(held: Backlog, key: slice) -> Backlog | Rows:
    if key.step is not None:
        return held.as_rows().sliced(key)
    part, most = indices.sliced(key, held.get_length(), held.most)
    assert part.length is not None
    if type(key.start) is int and key.start < 0:
        most = min(most, -key.start)
    return held.part(part.start, part.length, most)


def is_held_in(value: object) -> bool:
    return choices.deciding(lambda: lists.edited_in(choices.single(value)) is not None)


def picked(container: object, positions: NDArray) -> list[object]:
    """`[container[i] for i in positions]`, for positions that are known to be inside."""

    def step() -> object:
        held = lists.edited_in(choices.single(container))
        assert isinstance(held, Backlog)
        return lists.new(list, held.picked(padded.parts(positions.contents())[0], *positions.shape))

    return choices.deciding(step)
