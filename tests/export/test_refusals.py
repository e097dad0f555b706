"""What no file can hold is refused by `save`, which then leaves the old file as it was."""

import os
import types

import jax
import numpy as np
import pytest

import tostatic
from tostatic import ConversionError, InputSpec

FOUR = InputSpec([4], "float64")
TABLE = np.arange(8.0)
HALF, SETTINGS = TABLE[:4], {"scale": 2}


def prints(x):
    print(x)


def calls_the_host(x):
    return tostatic.host_call(np.sort, x, result=FOUR)


def prints_with_jax(x):
    jax.debug.print("{}", x)


def returns_an_outside_object(x):
    return SETTINGS


def returns_a_function(x):
    return lambda: x


def writes_to_a_view_of_a_weight(x):
    HALF[:] = x
    return TABLE.sum()


class Worded(Exception):
    def __str__(self):
        return f"too large: {self.args[0]}"


def raises_its_own_wording(x):
    if x[0] > 1:
        raise Worded(x[0])


class Totals:
    def __init__(self):
        self.sums, self.best = None, np.zeros(4)
        self.current = self.best

    def add(self, x):
        if self.sums is None:
            self.sums = types.SimpleNamespace(total=0)
        self.sums.total = self.sums.total + x

    def step(self, x):
        self.current = self.current + x
        return self.best.sum()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (prints, ["`print`", "print(x)", "call it outside"]),
        (calls_the_host, ["`sort`", "return tostatic.host_call("]),
        (prints_with_jax, ["callback", 'jax.debug.print("{}", x)']),
        (returns_an_outside_object, ["`SETTINGS` itself"]),
        (returns_a_function, ["cannot export"]),
        (writes_to_a_view_of_a_weight, ["`HALF`", "also held elsewhere"]),
        (raises_its_own_wording, ["`Worded`"]),
        (Totals().add, ["state that changes", "call the function"]),
        (Totals().step, ["`self.current`", "also held elsewhere"]),
    ],
)
def test_refused_with_a_line_and_the_old_file_stays(tmp_path, function, words):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(ConversionError) as caught:
        tostatic.save(function, path, [FOUR])
    assert [x for x in [*words, f'File "{__file__}", line'] if x not in str(caught.value)] == []
    assert os.listdir(tmp_path) == ["model"] and path.read_text() == "old"


def fills_a_reshape(x, y):
    x.reshape(-1)[0] = y[0, 0]


@pytest.mark.parametrize(
    ("function", "examples", "message"),
    [
        (fills_a_reshape, [np.ones((2, 3), order="F"), np.ones((2, 3))], "must be C-contiguous"),
        (fills_a_reshape, [np.ones((2, 3))] * 2, "must not share memory"),
    ],
)
def test_examples_that_no_file_can_serve(tmp_path, function, examples, message):
    with pytest.raises(ConversionError, match=message):
        tostatic.save(function, tmp_path / "model", examples, platforms=["cpu"])


def test_the_ways_out_work(through_a_file):
    totals, x = Totals(), np.array([3.0, 0, 0, 0])
    totals.add(x)
    loaded = through_a_file(totals.add, [FOUR])
    loaded(x)
    assert loaded.weights["self.sums.total"][0] == 6
    assert through_a_file(lambda x: np.zeros(min(int(x[0]), 9)), [FOUR])(x).shape == (3,)


def test_a_fixed_message_keeps_its_wording(through_a_file):
    def f(x):
        if x[0] > 0:
            raise Worded(3)

    with pytest.raises(Exception, match="^too large: 3$"):
        through_a_file(f, [FOUR])(np.ones(4))


def test_an_operation_that_one_platform_lacks(through_a_file):
    def f(x):
        return jax.scipy.linalg.schur(x)[0]

    x = jax.numpy.array([[1.0, 2], [0, 3]])
    with pytest.raises(ConversionError, match="(?s)for cpu, cuda, tpu.*`platforms`"):
        through_a_file(f, [x])
    np.testing.assert_allclose(through_a_file(f, [x], platforms=["cpu"])(x), f(x))


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        tostatic.save(lambda x: x + 1, path, [FOUR])
    assert os.listdir(tmp_path) == ["model"] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (3, {}, TypeError, "something to call"),
        ({"a": prints}, {"input_spec": {"b": [FOUR]}}, TypeError, r"among \['a'\]"),
    ],
)
def test_bad_options(tmp_path, function, options, error, message):
    with pytest.raises(error, match=message):
        tostatic.save(function, tmp_path / "model", **options)
