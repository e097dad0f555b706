"""Jumps become flags, and what only a last trip does leaves the loop."""

import numpy as np

from tests.passes.outlines import X, agrees, around, is_left_alone
from tostatic import to_static
from tostatic.passes import pipeline
from tostatic.passes.exits import remove_exits
from tostatic.passes.last_trips import sink_last_trips


def test_exits_leave_only_their_own_block():
    def f(x):
        for i in range(20):
            if x[i] > 5:
                return i
        return -1

    def far_exits(program):
        owners = [program.root, *program.body.walk()]
        ends = [(op, block.ops[-1]) for op in owners for block in op.blocks]
        return [end for op, end in ends if end.attrs.get("target") is not op]

    program = to_static(f).get_program(X)
    assert far_exits(program)
    assert not far_exits(remove_exits(pipeline.copy_of(program)))
    agrees(f, X)


def test_a_store_before_a_break_leaves_the_loop():
    def f(x):
        out = np.zeros(20)
        for i in range(20):
            if x[i] > 5:
                out[i] = 1
                break
        return out

    shown = ("block", "for", "if", "set")
    before, after = around(sink_last_trips, f, X, shown=shown)
    assert "for(if(set)())" in before
    assert "block(for(if()())) set" in after


def test_a_store_to_what_the_loop_carries_stays():
    def f(x):
        out = np.zeros(20)
        for i in range(20):
            out[i] = 2
            if x[i] > 5:
                out[0] = 1
                break
        return out

    assert is_left_alone(sink_last_trips, f, X, shown=("block", "for", "if", "set"))
