"""An op is declared once, and each fault in a declaration or a use names the op."""

import numpy as np
import pytest

from tostatic.ir import ops
from tostatic.ir.program import Type, Var
from tostatic.ir.schema import SCHEMAS, Schema, attr, build, declare, operand, result

MATRIX = Type((3, 4), np.dtype(np.float32))


@pytest.fixture(autouse=True)
def drop_axis():
    def is_axis(axis, op):
        return None if 0 <= axis < op.array.ndim else f"is out of range for {op.array.ndim} axes"

    @declare("drop_axis")
    class DropAxis(Schema):
        array = operand()
        smaller = result()
        axis = attr(int, is_axis)
        mode = attr(str, default="first")

        def infer(self):
            return [Type(tuple(np.delete(self.array.shape, self.axis).tolist()), self.array.dtype)]

    yield
    del SCHEMAS["drop_axis"]


def test_build_fills_in_defaults_and_runs_the_shape_rule():
    op = build("drop_axis", [Var(MATRIX)], axis=0)
    assert op.attrs == {"axis": 0, "mode": "first"}
    assert [var.type for var in op.outputs] == [Type((4,), MATRIX.dtype)]


@pytest.mark.parametrize(
    ("count", "attrs", "error", "message"),
    [
        (1, {}, TypeError, "the attribute 'axis' is missing"),
        (1, {"axis": 2}, ValueError, "axis=2 is out of range for 2 axes"),
        (1, {"axis": "0"}, TypeError, "axis='0' must be of type int"),
        (1, {"axis": 0, "axes": 1}, TypeError, "there is no attribute 'axes'"),
        (0, {"axis": 0}, TypeError, "got 0 inputs, for ['array']"),
        (2, {"axis": 0}, TypeError, "got 2 inputs, for ['array']"),
    ],
)
def test_a_wrong_use_names_the_op(count, attrs, error, message):
    with pytest.raises(error) as caught:
        build("drop_axis", [Var(MATRIX)] * count, **attrs)
    assert str(caught.value) == f"drop_axis: {message}"


@pytest.mark.parametrize("second", [operand(), result(), attr(int)])
def test_a_name_declared_twice_names_the_op(second):
    with pytest.raises(ValueError, match="^twice: the name 'x' is declared twice$"):

        @declare("twice")
        class Twice(Schema):
            x = operand()
            x = second

    assert "twice" not in SCHEMAS


def test_an_op_cannot_be_declared_again():
    with pytest.raises(ValueError, match="^get: an op of this name exists already$"):
        declare("get")(type(Schema)("Again", (Schema,), {}))
    assert SCHEMAS["get"] is ops.Get


def test_a_box_must_fit_in_its_array():
    inputs = [Var(MATRIX), Var(ops.INT), Var(ops.INT)]
    assert build("get", inputs, sizes=(1, 4), drop=(0,)).outputs[0].type.shape == (4,)
    with pytest.raises(
        ValueError, match=r"^get: sizes=\(1, 5\) does not fit in the shape \(3, 4\)"
    ):
        build("get", inputs, sizes=(1, 5))
    with pytest.raises(TypeError, match="^get: needs one start for each axis"):
        build("get", inputs[:2], sizes=(1, 4))
