"""Shows what passes do to a function, and checks that it keeps its meaning."""

import copy

import numpy as np

from tostatic import to_static
from tostatic.backends.interface import Target
from tostatic.backends.xla.passes.pipeline import FINAL, finalise
from tostatic.ir.verify import verify
from tostatic.passes import pipeline
from tostatic.passes.rewriting import kind

X = np.arange(20.0) * 7 % 11 - 4
N = np.int64(7)
STEPS = pipeline.GENERAL + FINAL
SHOWN = ("if", "for", "while", "get", "set", "check")


def outline(block, shown=SHOWN):
    """The kinds of op, with the blocks of each in brackets."""
    ops = [op for op in block.ops if kind(op) in shown]
    return " ".join(kind(op) + "".join(f"({outline(x, shown)})" for x in op.blocks) for op in ops)


def after_every_pass(program):
    return finalise(pipeline.optimise(program), Target(is_final=True), has_small_calls=True)


def around(step, function, *args, shown=SHOWN):
    """The outlines just before the pipeline's first use of `step`, and just after."""
    agrees(function, *args)
    program, outlines = pipeline.copy_of(to_static(function).get_program(*args)), []
    for part in (STEPS[: STEPS.index(step)], [step]):
        for each in part:
            program = each(program)
        verify(program)
        outlines.append(outline(pipeline.drop_dead_code(pipeline.copy_of(program)).body, shown))
    return tuple(outlines)


def is_left_alone(step, function, *args, shown=SHOWN):
    before, after = around(step, function, *args, shown=shown)
    return before == after


def agrees(function, *args):
    """In the result, the exception, and what is left in the arguments."""

    def outcome(function):
        own = copy.deepcopy(args)
        try:
            return function(*own), own
        except (IndexError, ValueError) as error:
            return (type(error), str(error)), own

    np.testing.assert_equal(outcome(to_static(function)), outcome(function))
