"""Generated recursions that share arrays, objects and lists between calls, compiled and plain.

A long run: `python -m tests.generator.test_recursions 300 [first seed]`.
"""

import collections
import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import tostatic

# Each program has only some kinds of statement, or it would take long to compile.
_KINDS = {"arrays": 0.5, "views": 0.1, "objects": 0.5, "lists": 0.4, "raises": 0.5, "held": 0.3}
_SOURCE = """
import numpy as np

class Box:
    def __init__(self, v):
        self.v = v

def f(x, y, depth):
    count, shared, log, held = 0, Box(1), [], x

    def g(n, a, b, p, items):
        nonlocal count, held
        count += 1
        t, c, q, own = 0, b, p, items
        if n <= 0:
{base}
{body}

    try:
        t, c, q = g(int(depth), x, {second}, {box}, {items})
    except KeyError:
        t, c, q = -1, y, shared
    c[0] += 1000
    q.v += 1000
    return t, c.tolist(), q.v, shared.v, count, log, held.tolist(), c is x, q is shared
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.calls = rng, 0
        self.kinds = {kind for kind, chance in _KINDS.items() if rng.random() < chance}

    def pick(self, usual, **by_kind):
        options = [x for kind, more in by_kind.items() if kind in self.kinds for x in more]
        return self.rng.choice([*usual, *options])

    def array(self):
        views = ["a[::-1]", "c[:]"]
        return self.pick("ab", arrays=["c", "y", "a + 1", "c.copy()"], views=views, held=["held"])

    def box(self):
        return self.pick("p", objects=["q", "shared", "Box(n)"])

    def items(self):
        return self.pick(["items"], lists=["own", "log", "[n]"])

    def number(self):
        reads = [f"int({self.rng.choice('abc')}[{self.rng.randrange(3)}])", "n", "t", "count"]
        return self.pick(
            reads, objects=["p.v", "q.v", "shared.v"], lists=["len(own)", "sum(items)"]
        )

    def result(self):
        return f"return {self.number()} % 97, {self.array()}, {self.box()}"

    def call(self):
        self.calls += 1
        given = self.array(), self.array(), self.box(), self.items()
        targets = self.rng.choice(["t, c, q", "t, c, q", "t, _, _"])
        return f"{targets} = g(n - {self.rng.choice('112')}, {', '.join(given)})"

    def statement(self):
        value, choice = f"{self.number()} % 13 + 1", self.rng.choice
        return self.pick(
            [f"t += {value}", f"{choice('abc')}[{choice('012')}] += {value}"],
            arrays=[f"c = {self.array()}", "t += a is c" * ("views" not in self.kinds) or "pass"],
            objects=[f"{choice('pq')}.v += {value}", f"q = {self.box()}", "t += p is q"],
            lists=[f"{choice(['own', 'items'])}.append({value})", f"own = {self.items()}"],
            held=[f"held = {self.array()}", f"held[1] += {value}"],
            raises=[f"if {self.number()} % 5 == 1: raise KeyError"],
        )

    def block(self, indent, size, may_call=True):
        lines = []
        for _ in range(size):
            roll, test = self.rng.random(), f"{self.number()} % 2"
            if roll < 0.25 and may_call and self.calls < 3:
                lines.append(self.call())
            elif roll < 0.5 and may_call and indent < 4:
                lines += self.compound(indent, test)
            else:
                lines.append(self.statement())
        return lines

    def compound(self, indent, test):
        inner = [f"    {x}" for x in self.block(indent + 1, 2)]
        return self.pick(
            [
                [f"if {test}:", *inner],
                [f"if {test}:", *inner, f"    {self.result()}"],
                [
                    "for _ in range(n % 3):",
                    *inner,
                    f"    if {test}: {self.rng.choice(['break', 'continue'])}",
                ],
            ],
            raises=[
                ["try:", *inner, "except KeyError:", "    t += 50"],
                ["try:", *inner, "finally:", "    count += 7"],
            ],
        )

    def source(self):
        base = [*self.block(3, 1, may_call=False), self.result()]
        body = [*self.block(2, 2), self.call(), *self.block(2, 3), self.result()]
        return _SOURCE.format(
            base="\n".join(" " * 12 + x for x in base),
            body="\n".join(" " * 8 + x for x in body),
            second=self.rng.choice(["x", "y", "y + 1"]),
            box=self.rng.choice(["shared", "Box(2)"]),
            items=self.rng.choice(["log", "[]"]),
        )


def verdict(seed, folder):
    """One of "pass", "refused" and "wrong", with what to show."""
    path = Path(folder) / f"recursion_{seed}.py"
    path.write_text(source := Writer(random.Random(seed)).source())
    plain = runpy.run_path(path)["f"]
    compiled = tostatic.to_static(plain)

    def outcome(function, depth):
        x, y = np.arange(3), np.arange(3) * 2 + 5
        return function(x, y, np.int64(depth)), x.tolist(), y.tolist()

    for depth in (3, 0, 1, 2, 4):
        try:
            got = outcome(compiled, depth)
        except tostatic.ConversionError as error:
            return "wrong" if "The fault is" in str(error) else "refused", str(error)
        if got != (want := outcome(plain, depth)):
            return "wrong", f"{source}\nat depth {depth}:\n{got}\n{want}"
    return "pass", ""


def run(seeds, folder):
    counts = collections.Counter()
    for seed in seeds:
        kind, shown = verdict(seed, folder)
        counts[kind] += 1
        if kind != "pass":
            print("##", seed, kind, shown if kind == "wrong" else shown.splitlines()[0], flush=True)
    return counts


def test_compiled_and_plain_agree(tmp_path):
    counts = run([1], tmp_path)
    assert not counts["wrong"]
    assert counts["pass"]


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as folder:
        counts = run(range(first, first + int(sys.argv[1])), folder)
    print("## total", dict(counts))
    sys.exit(bool(counts["wrong"]))
