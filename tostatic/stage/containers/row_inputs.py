"""A list or a deque of any length, in the state of a saved program. Its columns are inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from tostatic.base import dtypes
from tostatic.ir.ops import INT
from tostatic.ir.program import Type
from tostatic.stage.arrays import array_inputs
from tostatic.stage.arrays.array_inputs import Placeholder, Room
from tostatic.stage.containers import rows
from tostatic.stage.containers.item_layouts import FlatItem
from tostatic.stage.core import heap, outside
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import Scalar


class AnyRows(NamedTuple):
    """As the only item of a container, it stands for any number of them.

    item: a number, a `Placeholder` for JAX's array, or a tuple of those.
    room: or a capacity that is enough.
    """

    item: object
    room: Room | int


def enter(stand_in: AnyRows, path: str) -> rows.Rows:
    """No guard finds these inputs: the file's patterns do."""
    nowhere, room = guards.constant(0), stand_in.room
    if isinstance(room, Room):
        size, capacity = array_inputs.input_for(room, nowhere), room.capacity
    else:
        size, capacity = outside.new_input(INT, nowhere, f"the length of {path}"), room
    plan = rows.plan_for([], [FlatItem(_sample(stand_in.item), heap.moment())])
    assert plan
    types = (Type((capacity, *column.shape), column.dtype) for column in plan.columns)
    data = tuple((outside.new_input(type, nowhere, path),) for type in types)
    for (column,) in data:
        array_inputs.arrays_in.in_rooms[column.ssa] = room, *column.shape[1:]
    heap.predate(token := rows.new_token([]))
    length = indices.bounded(Scalar(size, int), 0, capacity)
    return rows.Rows(data, 0, length, token, plan._replace(capacity=capacity, most=capacity))


def _sample(item: Any) -> object:
    if isinstance(item, tuple):
        return tuple.__new__(type(item), list(map(_sample, item)))
    if not isinstance(item, Placeholder):
        data = recording.builder.variable(Type((), dtypes.dtype_of(type(item))), DATA)
        return Scalar(data, type(item))
    outside.note_jax()
    return recording.builder.variable(Type(item.shape, item.dtype), DATA)
