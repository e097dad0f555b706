"""The verifier and the printer, on a program that is built by hand."""

import dataclasses
import textwrap

import numpy as np
import pytest
from jax import lax

from tostatic.ir.ops import BOOL, INT
from tostatic.ir.program import Block, Const, Location, Op, Program, Type, Var
from tostatic.ir.schema import build
from tostatic.ir.verify import InvalidProgram, verify

FLOAT = Type((), np.dtype(np.float32))
VECTOR = Type((8,), FLOAT.dtype)
TRUE, ZERO = Const(BOOL, True), Const(FLOAT, np.float32(0))


def at(line):
    return Location("user.py", line, "total")


def leaf(primitive, *inputs, line=None, **params):
    return build(
        "primitive", inputs, location=line and at(line), primitive=primitive, params=params
    )


def leave(target, *values):
    return Op("exit", list(values), attrs={"target": target})


def straight(inputs, *ops):
    root = Op("block", outputs=[Var(var.type) for var in ops[-1].outputs])
    root.blocks = [Block([], [*ops, leave(root, *ops[-1].outputs)])]
    return Program("f", inputs, root)


class Sum:
    """Adds up `x`, and returns early at the first negative item."""

    def __init__(self):
        x, i = Var(VECTOR, "x"), Var(INT, "i")
        going, total = Var(BOOL, "going"), Var(FLOAT, "total")
        self.root = Op("block", outputs=[Var(FLOAT)])
        results = [Var(BOOL), Var(FLOAT, "total")]
        self.loop = Op("for", [Const(INT, 8), TRUE, ZERO], results, location=at(2))
        self.item = build("get", [x, i], location=at(3), sizes=(1,), drop=(0,))
        negative = leaf(lax.lt_p, *self.item.outputs, ZERO, line=3)
        self.branch = Op("if", list(negative.outputs), location=at(3))
        self.branch.blocks = [Block([], [leave(self.root, total)]), Block([], [leave(self.branch)])]
        self.add = leaf(lax.add_p, total, *self.item.outputs, line=5)
        steps = [self.item, negative, self.branch, self.add]
        self.body = Block([i, going, total], [*steps, leave(self.loop, TRUE, *self.add.outputs)])
        self.loop.blocks = [self.body]
        self.end = leave(self.root, results[1])
        self.root.blocks = [Block([], [self.loop, self.end])]
        self.program = Program("total", [x], self.root)


def test_a_sound_program_passes():
    verify(Sum().program)


FAULTS = {
    "get: reads a stray (user.py:3)": lambda s: s.item.inputs.__setitem__(1, Var(INT)),
    "primitive: reads a stray (user.py:5)": lambda s: s.body.ops.insert(0, s.add),
    "exit: reads a stray": lambda s: setattr(s.end, "inputs", s.add.outputs),
    "get: defines a variable again": lambda s: s.body.ops.insert(1, dataclasses.replace(s.item)),
    "fetch: has no schema": lambda s: setattr(s.item, "name", "fetch"),
    "get: the attribute 'sizes' is missing (user.py:3)": lambda s: s.item.attrs.clear(),
    "but its shape rule says": lambda s: setattr(s.item.outputs[0], "type", VECTOR),
    "for: unroll=0 must be positive (user.py:2)": lambda s: s.loop.attrs.update(unroll=0),
    "for: starts with": lambda s: s.loop.inputs.pop(),
    "if: the condition must be a scalar bool": lambda s: setattr(s.branch, "inputs", [ZERO]),
    "if: got 1 blocks": lambda s: s.branch.blocks.pop(),
    "where its target takes": lambda s: s.end.inputs.append(ZERO),
    "exit: is outside its target": lambda s: s.body.ops.__setitem__(-1, leave(s.branch)),
    "for: needs one exit, last": lambda s: s.body.ops.pop(),
    "if: needs one exit, last": lambda s: s.branch.blocks[0].ops.clear(),
    "block: needs one exit, last": lambda s: s.program.body.ops.insert(0, Op("unreachable")),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_verifier_names_the_fault(message):
    example = Sum()
    FAULTS[message](example)
    with pytest.raises(InvalidProgram) as caught:
        verify(example.program)
    assert message in str(caught.value)


def test_the_printed_program_reads_like_its_function():
    assert str(Sum().program) == textwrap.dedent("""\
        def total(x: float32[8]):
            %0: bool, total.1: float32 = for i in range(8) with going=True, total=0.0:  # line 2
                %1: float32 = x[i]                                              # line 3
                %2: bool = %1 < 0.0
                if %2:
                    return total
                %3: float32 = total + %1                                        # line 5
                continue True, %3
            return total.1""")


def test_an_exit_past_the_nearest_op_names_its_target():
    example = Sum()
    example.branch.blocks[0].ops = [leave(example.loop, Const(BOOL, False), Const(FLOAT))]
    verify(example.program)
    assert "total=0.0 as @0:" in str(example.program)
    assert "exit @0 False, _" in str(example.program)


def test_boxes_print_as_subscripts():
    a, i = Var(Type((4, 8), FLOAT.dtype), "a"), Var(INT, "i")
    row = build("get", [a, i, Const(INT, 0)], sizes=(1, 8), drop=(0,))
    box = build("get", [a, Const(INT, 1), i], sizes=(2, 3))
    store = build("set", [a, *row.outputs, Const(INT, 2), Const(INT, 0)], sizes=(1, 8), drop=(0,))
    program = straight([a, i], row, box, store)
    verify(program)
    assert str(program).splitlines()[1:4] == [
        "    %0: float32[8] = a[i, :]",
        "    %1: float32[2, 3] = a[1:3, i:+3]",
        "    %2: float32[4, 8] = a with a[2, :] = %0",
    ]


def test_checks_calls_and_array_constants_are_printed():
    ok = Var(BOOL, "ok")
    check = build("check", [ok, Const(INT, 0)], failure="IndexError")
    top = leaf(lax.max_p, Const(VECTOR, np.ones(8, np.float32)), ZERO)
    assert str(straight([ok], check, top)).splitlines()[1:3] == [
        "    check ok, IndexError",
        "    %0: float32[8] = max(constant(float32[8]), 0.0)",
    ]
