"""`explain` tells what was staged, what is guarded, and why a program is new."""

import re

import numpy as np
import pytest

from tests.api.samples import arguments, walk
from tostatic import to_static


def marks(text):
    found = re.findall(r"(?m)^ *\d+ +(\w[\w, ]*) \| +(.*)$", text)
    return {line: mark for mark, line in found}


def test_explain_marks_each_branch_and_loop():
    assert marks(to_static(walk).explain(*arguments())) == {
        "for weight in (1.0, 2.0):": "unrolled",
        "if clip:": "folded",
        "for i in range(len(x)):": "run time",
        "if x[i] < total and x[i] > -1:": "run time",
        "while value > 1:": "run time",
    }


@pytest.mark.parametrize(("kernels", "mark"), [("0", "vectorised"), ("1", "threads")])
def test_explain_tells_independent_trips_from_those_that_depend_on_each_other(
    kernels, mark, monkeypatch
):
    monkeypatch.setenv("TOSTATIC_KERNELS", kernels)

    @to_static
    def f(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = x[i] * 2
        for i in range(1, len(x)):
            out[i] = np.sin(out[i - 1]) + out[i]
        return out

    assert list(marks(f.explain(np.ones(10**5))).values()) == [mark, "run time"]


def test_explain_names_inputs_writes_and_guards_and_runs_nothing():
    x, out = arguments()
    text = " ".join(to_static(walk).explain(x, out).split())
    assert "Inputs: x: float64[50]; out: float64[1]; SCALE: float64[1]." in text
    assert "Writes: out." in text
    assert re.search(r"Guards: x \([^)]*shape.* halved \(type, value\)", text)
    assert "because" not in text
    assert out[0] == 0


def test_explain_blames_the_change_from_the_nearest_program():
    f = to_static(lambda x, mode: x * len(mode))
    f(np.ones(1), "a")
    f(np.ones(2), "a")
    assert f.explain(np.ones(2), "a").endswith("because the shape of x changed.")
    f(np.ones(1), "b")
    assert f.explain(np.ones(1), "b").endswith("3. The last was compiled because mode changed.")


def test_explain_tells_of_a_list_that_outgrew_its_capacity(monkeypatch):
    @to_static
    def count_down(n):
        seen = []
        while n > 0:
            seen.append(n)
            n = n - 1
        return np.array(seen)

    monkeypatch.setenv("TOSTATIC_KERNELS", "0")  # A kernel grows the list itself.
    assert len(count_down(np.int64(3000))) == 3000
    assert count_down.explain(np.int64(3000)).endswith("outgrew its capacity.")


def test_explain_of_a_method_and_of_an_object():
    class Halver:
        def __call__(self, x):
            return x / 2

        @to_static
        def step(self, x):
            if x > 0:
                return self(x)
            return x

    assert marks(Halver().step.explain(np.float64(1))) == {"if x > 0:": "run time"}
    assert "return x / 2" in repr(to_static(Halver()).explain(np.float64(1)))
