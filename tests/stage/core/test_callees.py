"""The registry: which row a callee takes."""

import datetime
import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import ConversionError, to_static
from tostatic.stage.core import callees
from tostatic.stage.core.callees import Effects, Group


@pytest.mark.parametrize(
    ("callee", "effects"),
    [
        (math.sqrt, Effects.PURE),
        (np.sin, Effects.PURE),
        (jnp.sin, Effects.PURE),
        (jnp.array, Effects.PURE),
        (jax.tree.leaves, Effects.PURE),
        (jax.checkpoint(len), Effects.PURE),
        (jax.enable_x64, Effects.UNKNOWN),
        (type(jax.config).update, Effects.UNKNOWN),
        (time.time, Effects.HOST),
        (np.random.rand, Effects.HOST),
        (np.save, Effects.HOST),
        (np.fromfile, Effects.UNKNOWN),
        (time.tzset, Effects.UNKNOWN),
        (len, Effects.STAGED),
        (lambda: None, Effects.STAGED),
    ],
)
def test_a_row_states_its_effects(callee, effects):
    assert callees.row_of(callee).effects is effects


@pytest.mark.parametrize("order", [1, -1])
def test_the_narrowest_key_wins_whichever_was_filed_first(order):
    class Tool:
        def __call__(self):
            raise NotImplementedError

    special, other = Tool(), Tool()
    for key, answer in [(special, "own"), (Group.INSTANCES(Tool), "class's")][::order]:
        callees.serves(key)(lambda answer=answer: answer)
    assert to_static(lambda: (special(), other()))() == ("own", "class's")


def test_a_row_whose_condition_fails_is_passed_over():
    class Tool:
        def __init__(self, is_safe):
            self.is_safe = is_safe

        def __call__(self):
            return 1

    callees.add([Group.INSTANCES(Tool)], callees.REFUSED._replace(when=lambda x: not x.is_safe))
    assert to_static(lambda tool: tool())(Tool(True)) == 1
    with pytest.raises(ConversionError, match="effects we do not know"):
        to_static(lambda tool: tool())(Tool(False))


def test_a_row_finds_a_native_method_of_a_class():
    class Day(datetime.date):
        pass

    callees.serves(Day.fromordinal)(lambda number: number + 1)
    assert to_static(lambda: Day.fromordinal(1))() == 2


def test_arguments_that_do_not_fit_a_stand_in_are_no_fault_of_ours():
    with pytest.raises(ConversionError, match="these arguments of a builtin"):
        to_static(lambda x: len(x, x))(np.ones(2))


def test_a_ufuncs_call_method_is_the_ufunc():
    assert to_static(lambda: np.add.__call__(1, 2))() == 3
