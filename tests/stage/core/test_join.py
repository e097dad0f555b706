"""How values and objects merge where paths meet, and what a loop's fixed point compares."""

import types

import numpy as np
import pytest

from tostatic.ir.ops import BOOL
from tostatic.ir.program import Block, Op
from tostatic.stage.core import aliases, choices, flow, heap
from tostatic.stage.core.arrivals import Path
from tostatic.stage.core.join import Join
from tostatic.stage.core.nesting import Loop
from tostatic.stage.core.outlines import outline_of
from tostatic.stage.core.records import Choice, Poison
from tostatic.stage.core.trace import Region
from tostatic.stage.numbers.mixed import Mixed
from tostatic.stage.numbers.scalars import Scalar


@pytest.fixture
def flag(builder):
    return builder.input(BOOL, "flag")


def either(flag, a, b):
    return flow.branch(flag, lambda: a, lambda: b)


def made(**fields):
    return heap.born(types.SimpleNamespace(**fields))


def test_equal_constants_stay_constants(flag, builder):
    assert either(flag, (1.5, "a"), (1.5, "a")) == (1.5, "a")
    assert builder.root.block.ops[-1].outputs == []


def test_only_the_part_that_differs_becomes_a_variable(flag, builder):
    number, text = either(flag, (1, "a"), (2, "a"))
    assert (type(number), number.kind, text) == (Scalar, int, "a")
    assert builder.root.block.ops[-1].outputs == [number.data.ssa]


def test_numbers_keep_the_type_that_they_have_on_each_path(flag):
    number = either(flag, 0, 0.5)
    assert type(number) is Mixed and [type(x) for _, x in number.options] == [int, float]


def test_values_that_do_not_merge_are_a_choice_which_a_branch_narrows(flag):
    choice, seen = either(flag, None, "text"), []
    assert type(choice) is Choice
    choices.split(choice, lambda _: seen.append(choices.narrow(choice)))
    assert seen == [None, "text"]


def test_choices_that_go_together_share_their_flags(flag):
    first, second = either(flag, (None, "a"), ("b", None))
    assert [id(x) for x, _ in first.options] == [id(x) for x, _ in second.options]


def test_a_poison_on_one_path_is_the_result(flag):
    poison = Poison("this", "Do that.")
    assert either(flag, 1, poison) is poison


def test_new_objects_merge_into_one_and_older_ones_stay_themselves(flag):
    merged = flow.branch(flag, lambda: made(x=1), lambda: made(x=2))
    assert type(merged.x) is Scalar and aliases.of_object(merged) == []
    older = made(x=1), made(x=2)
    assert all(x is y for (_, x), y in zip(either(flag, *older).options, older, strict=True))


def test_a_write_to_a_merged_object_reaches_the_older_one_that_it_may_be(flag):
    older = made(x=1)
    merged = flow.branch(flag, lambda: older, lambda: made(x=1))
    heap.write(merged, "x", 5)
    assert merged.x == 5 and type(older.x) is Scalar


def outlines_after(*trips):
    """Those of a loop's header, as its one variable takes each of these values in turn."""
    owner, loop = made(x=trips[0]), Loop((), {})
    start, paths, found = heap.moment(), [], []
    for value in trips:
        heap.write(owner, "x", value)
        paths.append(Path(Region(None, Block(ops=[Op("exit")])), heap.moment(), np.True_))
        found.append(outline_of(Join(start, paths, loop)))
    return found


@pytest.mark.usefixtures("builder")
@pytest.mark.parametrize(
    ("trips", "is_settled"),
    [
        ((0, 1, 2), True),
        ((0, 1, 2.5), False),
        ((0, 1, np.int64(2)), False),  # The same dtype, and another type.
        (((0, 0), (1, 0), (2, 0)), True),
        (((0, 0), (1, 0), (1, 1)), False),
        ((None, "a", "a"), True),
        ((None, "a", "b"), False),
    ],
)
def test_a_header_has_settled_once_another_trip_changes_no_form(trips, is_settled):
    first, second, third = outlines_after(*trips)
    assert first != second and (second == third) == is_settled
