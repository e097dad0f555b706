"""Random loop nests, long enough to be vectorised, compiled and plain.

A long run: `python -m tests.passes.test_loop_nests 1000 [first seed]`.
"""

import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tostatic import to_static


class Nest:
    """Small whole numbers keep floats exact, so that the order of additions cannot show."""

    def __init__(self, seed):
        self.pick, self.counters = random.Random(seed).choice, []

    def index(self):
        i, j = self.pick(self.counters), self.pick(self.counters)
        near = [f"{i} + 1", f"{i} - 1", f"{i} + 2", f"19 - {i}", "3"]
        wild = [f"p[{i}]", f"{i} + {j}", f"{i} + n", f"{i} // 2", "c % 20"]
        return self.pick([self.pick(near), self.pick(near + wild), i, self.counters[-1]])

    def element(self, vectors, matrices):
        row = f"{self.pick(matrices)}[{self.index()}, {self.index()}]"
        return self.pick([f"{self.pick(vectors)}[{self.index()}]", row])

    def value(self):
        a, b = self.element("xxxab", "yyym"), self.element("x", "y")
        return self.pick([a, f"{a} - {b}", f"max({a}, {b})", f"{b} + {self.pick('ntc')}", b])

    def test(self):
        i = self.pick(self.counters)
        data = f"{self.value()} > 0"
        return self.pick([data, data, f"{i} + 1 < 20", f"{i} > n", f"{i} < 17 and {data}"])

    def lines(self, depth):
        simple = ["store", "store", "add", "sum", "swap", "count", "whole"]
        match self.pick(simple + ["if", "if", "for", "for", "while", "jump"] * (depth < 3)):
            case "store":
                return [f"{self.element('ab', 'm')} = {self.value()}"]
            case "add":
                return [f"{self.element('ab', 'm')} += {self.element('x', 'y')}"]
            case "sum":
                return [f"t {self.pick('+-')}= {self.element('x', 'y')}"]
            case "count":
                return [self.pick(["c += 1", "c -= 1", f"c = {self.pick(self.counters)}"])]
            case "whole":
                return [f"{self.pick('ab')}[:] = np.sort({self.pick('abx')}) - 1"]
            case "swap":
                a, b = self.element("ab", "m"), self.element("ab", "m")
                return [f"{a}, {b} = {b}, {a}"]
            case "if":
                otherwise = self.pick([[], ["else:", *self.body(depth)]])
                return [f"if {self.test()}:", *self.body(depth), *otherwise]
            case "jump":
                jump = self.pick(["break", "break", "continue", "return a, b, m, t, c"])
                return [f"if {self.test()}:", *self.pick([[], self.body(2)]), f"    {jump}"]
            case "while":
                k = f"k{depth}"
                head = [f"{k} = {self.pick(self.counters)}", f"while {k} > 0 and x[{k}] > -2:"]
                return [*head, f"    {k} -= 1", *self.body(depth, k)]
        return self.loop(depth)

    def loop(self, depth):
        ends = ["18", "18", "1, 18", "20", "5", "18, 0, -1", "n", *self.counters]
        return [f"for i{depth} in range({self.pick(ends)}):", *self.body(depth, f"i{depth}")]

    def body(self, depth, *counter):
        self.counters += counter
        lines = [line for _ in range(self.pick([1, 1, 2])) for line in self.lines(depth + 1)]
        del self.counters[len(self.counters) - len(counter) :]
        return [f"    {line}" for line in lines]

    def source(self):
        lines = ["b, m, t, c = x * 2, y + 1, 0.0, 0", *self.loop(0), "return a, b, m, t, c"]
        head = "import numpy as np\ndef f(a, x, y, p, n):\n"
        return head + "".join(f"    {line}\n" for line in lines)


def outcome(function, n):
    rng = np.random.default_rng(abs(n))
    a, x, y = (rng.integers(-3, 4, shape) * 1.0 for shape in (20, 20, (20, 20)))
    try:
        return function(a, x, y, rng.integers(-3, 19 + n // 4, 20), np.int64(n)), a
    except IndexError as error:
        return str(error), a


def compare(seed, folder):
    path = folder / f"nest{seed}.py"
    path.write_text(source := Nest(seed).source())
    plain = runpy.run_path(str(path))["f"]
    compiled = to_static(plain)
    for n in (1, -2, 19):
        np.testing.assert_equal(outcome(compiled, n), outcome(plain, n), f"{seed}, {n}\n{source}")


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.slow
def test_compiled_and_plain_agree(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("tostatic.backends.xla.passes.vectorise._FEWEST_SCATTERED", 16)
    monkeypatch.setattr("tostatic.backends.xla.passes.vectorise._FEWEST_LANES", 4)
    compare(seed, tmp_path)


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(first, first + int(sys.argv[1])):
            compare(seed, Path(scratch))
