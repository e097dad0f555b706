"""Hypothesis strategies that write the source of a function `f(x, m, k, n, state)`.

x: float64[6]. m: float64[3, 4]. k: int32[5]. n: np.int64. state: a `State`. Its buffer may be x,
or it, x and m may be overlapping views of one array.
Floats stay multiples of a quarter, so that rounding cannot change a branch. The sign of a zero
follows XLA, so none is printed.
"""

from hypothesis import strategies as st

PRELUDE = """\
import contextlib
import random

import numpy as np

SCALE = 2.0
HITS = 0
TABLE = {"low": np.float64(-1), "calls": 0, "weights": np.ones(6)}


class State:
    rate = 0.5

    def __init__(self):
        self.total, self.count, self.buffer, self.log = np.float64(0.5), 0, np.zeros(6), []
        self.rng, self.dice, self._level = np.random.default_rng(1), random.Random(1), 0.25

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        if value > 4:
            raise ValueError("too high")
        self._level = float(value)

    def __enter__(self):
        self.count += 1
        return self.buffer

    def __exit__(self, kind, error, traceback):
        print("left", kind is None)
        return kind is IndexError


def counter():
    ticks = 0

    def tick():
        nonlocal ticks
        ticks += 1
        return ticks

    return tick


tick = counter()


def remember(value, last=np.zeros(2)):
    last[0], last[1] = last[1], value
    return last[0]


@contextlib.contextmanager
def negated(v):
    v *= -1
    try:
        yield
    finally:
        v *= -1


def above(v, limit):
    for value in v:
        if value > limit:
            yield value


def helper(v, limit):
    global HITS
    for j in range(len(v)):
        if v[j] > limit:
            HITS += 1
            v[j] = limit
            return j
    return -1


def f(x, m, k, n, state):
    a, b, i, j = x[0], 1.5, n, 2
    y, row, small = x * 1, m[1], np.zeros(4, np.float32)
    items, flag, maybe = [0.5], False, None
    seen, sums, words = set(), {}, []
    octets, mask = np.full(4, 250, np.uint8), x > 0
"""
RESULT = "return a, b, i, j, y, row, small, items, flag, maybe, seen, sums, words, octets, mask"

# `F`, `I`, `B`, `V` and `R` in braces stand for a float, an int, a bool, a vector of six and one of
# any length. `P` is an int that is a valid position in any of the arrays.
FORMS = {
    "F": (
        ["a", "b", "0.5", "-2.0", "x[1]", "m[2, 1]", "state.total", "SCALE", "row[0]", "y[-1]"],
        [
            "({F} + {F})", "({F} - {F})", "-{F}", "abs({F})", "({F} * ({I} % 3))", "x[{P}]",
            "x[{I}]", "m[{P}, {P}]", "m[{P}][{P}]", "y[{P}]", "float({I})", "min({F}, {F})",
            "max({F}, {F})", "({F} if {B} else {F})", "{V}.sum()", "{V}.max()", "{R}.sum()",
            "np.floor({F})", "({F} % 4)", "items[-1]", "sum(items)", "float(small[{P}])",
            "state.buffer[{P}]", "({F} // 2)", "{R}.min()", "({F} or {F})",
            "sum(v for v in {V} if v > {F})", "(b if maybe is None else maybe)",
            "state.level", "state.rate", "TABLE['low']", "remember({F})", "{V}[mask].sum()",
            "np.round({F})", "(b := {F})", "next(above({V}, {F}), 0.5)", "m[:, {P}].min()",
        ],
    ),
    "I": (
        ["i", "j", "n", "1", "3", "-1", "k[0]", "state.count", "len(items)"],
        [
            "({I} + {I})", "({I} - {I})", "(({I} % 7) * ({I} % 5))", "({I} // 2)", "({I} % 4)",
            "int({F})", "k[{P}]", "min({I}, {I})", "({I} if {B} else {I})", "{V}.argmax()",
            "len({R})", "({I} & 6)", "({V} > {F}).sum()", "(7 // int({I}))", "int({B})",
            "helper(y, {F})", "helper(m[{P}], {F})", "abs({I})", "tick()", "TABLE['calls']",
            "int(octets[{P}])", "int(octets[{P}] + octets[0])", "state.rng.integers(-2, 5)",
            "state.dice.randint(0, 4)", "np.count_nonzero(mask)", "round({F})", "({I} >> 1)",
            "np.searchsorted(np.sort({V}), {F})",
        ],
    ),
    "P": (["0", "2", "-1"], ["({I} % 3)", "(-1 - {I} % 3)"]),
    "B": (
        ["flag", "a > 0", "i < 3", "x[2] > b", "n > 1", "maybe is None"],
        [
            "({F} < {F})", "({I} == {I})", "({I} >= {I})", "({B} and {B})", "({B} or {B})",
            "(not {B})", "({F} < {F} <= {F})", "({V} > {F}).any()", "({I} in (0, 2))",
            "bool(items)", "all(v < {F} for v in row)", "(y is x)",
            "({I} in seen)", "('up' in words)", "mask[{P}]", "(state.dice.random() < 0.5)",
        ],
    ),
    "V": (
        ["x", "y", "state.buffer"],
        [
            "({V} + {V})", "({V} - {F})", "{V}[::-1]", "np.where({V} > {F}, {V}, {F})", "-{V}",
            "np.roll({V}, 1)", "{V}.copy()", "np.sort({V})", "m.ravel()[3:9]",
            "np.clip({V}, -2, 2)", "({V} if {B} else {V})", "np.maximum({V}, {F})",
            "TABLE['weights']", "m.reshape(2, 6)[{I} % 2]", "({V} * mask)", "m[:, 1:3].flatten()",
            "{V}[state.rng.permutation(6)]",
        ],
    ),
    "R": (
        ["row", "x[1:]"],
        [
            "{V}[:{I}]", "{V}[{I}:]", "{V}[{I}:{I}]", "x[x > {F}]", "({R} + 1)", "{R}[::-1]",
            "np.array(items)", "m[{P}, {I}:]", "np.cumsum({R})", "np.concatenate([{R}, {R}])",
            "np.sort({R})", "{V}[{I}::2]", "np.unique({R})",
        ],
    ),
}  # fmt: skip
SIMPLE = [
    "a = {F}", "b = {F}", "a += {F}", "a, b = {F}, a", "i = {I}", "j = {I}", "j += 1",
    "flag = bool({B})", "maybe = {F}",
    "maybe = None", "y = {V}", "y += {F}", "y -= {V}", "x[{P}] = {F}", "x[{I}] += 1",
    "y[{P}], y[0] = y[0], y[{P}]", "m[{P}, {P}] = {F}", "m[{P}] += {F}", "m.T[{P}][1:] = {F}",
    "row = m[{P}]", "row = x[1:5]", "row = row + 1", "row[{P}] = {F}", "row *= -1", "x[:{I}] = {F}",
    "y[{I}:] += 1", "x[1:] = x[:-1]", "x[x > {F}] = {F}", "y[k[:2] % 6] = {F}",
    "k[{P}] = {I} % 100", "k += 1",
    "small[{P}] = {F}", "small += row", "state.total += {F}", "state.count += 1",
    "state.buffer[{P}] = {F}", "state.buffer = {V} + 0", "state.log.append(float({F}))",
    "items.append({F})", "a = items.pop()", "items[0] = {F}", "items = [v for v in {R} if v > 0]",
    "print('at', int({I}), float({F}) or 0.0)", "assert {B}, 'asserted'",
    "seen.add(int({I}))", "seen.discard({I})", "sums[int({I})] = sums.get(int({I}), 0.0) + {F}",
    "words.append('up' if {B} else 'down')", "items[{I}:] = [{F}]",
    "np.add({V}, {F}, out=y)", "np.negative({V}, out=x, where=mask)", "np.add.at(y, k % 6, {F})",
    "y.sort()", "row.fill({F})", "np.copyto(y, {V})", "m[:, {P}] -= {F}", "m[[0, 2], {P}] = {F}",
    "m[[0, 1]] = m[[1, 0]]", "m[::2, 1:] = m[1:, :3]", "m.reshape(-1)[{I}] = {F}", "y[k] += 1",
    "octets += 3", "octets[{P}] = {I} % 100", "octets[:] = k[1:]", "k[:4] -= octets",
    "k[{P}] = {F}", "k += {V}[1:]", "mask = {V} > {F}", "mask[{P}] = {B}", "mask ^= {V} < {F}",
    "y[mask] = {V}[mask]", "state.level = {F}", "State.rate += 0.25", "TABLE['low'] -= {F}",
    "TABLE['calls'] += 1", "TABLE['weights'][{P}] = {F}", "state.buffer, y = y, state.buffer",
    "state.rng.shuffle(y)", "print(k, mask[:{I}], format({I} % 9, '>3'))",
]  # fmt: skip
ERRORS = [
    "IndexError",
    "ValueError",
    "ZeroDivisionError",
    "(KeyError, AssertionError)",
    "Exception",
]
LOOPS = [
    "for u{d} in range({I} % 5):", "for u{d} in range(2):", "for j in range(6):",
    "for i in range({I} % 4, -1, -1):", "for b in {V}:", "for row in m:", "for a in {R}:",
    "for j, a in enumerate(row):", "for a, i in zip(x, k):", "for a in above({V}, {F}):",
    "for i in np.flatnonzero(mask):",
]  # fmt: skip
MANAGERS = [
    "with state:",
    "with state as y:",
    "with negated({V}):",
    "with contextlib.suppress({E}):",
]


class Writer:
    def __init__(self, draw):
        self.draw = draw

    def pick(self, options):
        return options[self.draw(st.integers(0, len(options) - 1))]

    def fill(self, template, depth=2, **names):
        first, *pieces = template.split("{")
        for piece in pieces:
            kind, rest = piece.split("}", 1)
            first += f"{names[kind] if kind in names else self.expression(kind, depth)}{rest}"
        return first

    def expression(self, kind, depth):
        leaves, forms = FORMS[kind]
        if not depth or self.draw(st.booleans()):
            leaf = self.pick(leaves)
            return f"({leaf})" if " " in leaf and "[" not in leaf[:2] or "> " in leaf else leaf
        return f"({self.fill(self.pick(forms), depth - 1)})"

    def block(self, depth, in_loop, most=3):
        count = self.draw(st.integers(1 + 2 * (not depth), most))
        return ["    " + line for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        compound = ["if", "if", "for", "for", "while", "try", "with"]
        kinds = ["simple"] * 4 + ["jump"] + compound * (depth < 3)
        kind, inner = self.pick(kinds), depth + 1
        if kind == "simple":
            return [self.fill(self.pick(SIMPLE))]
        if kind == "jump":
            jumps = [RESULT, "return {F}", "raise KeyError(int({I}))"]
            jump = self.pick(jumps + ["break", "continue"] * 3 * in_loop)
            return [self.fill("if {B}:"), "    " + self.fill(jump)]
        if kind == "if":
            return [
                self.fill("if {B}:"),
                *self.block(inner, in_loop),
                *self.tail("else", inner, in_loop),
            ]
        if kind == "with":
            return [
                self.fill(self.pick(MANAGERS), E=self.pick(ERRORS)),
                *self.block(inner, in_loop),
            ]
        if kind == "try":
            handler = [f"except {self.pick(ERRORS)}:", *self.block(inner, in_loop)]
            return ["try:", *self.block(inner, in_loop), *handler, *self.tail("finally", 3, False)]
        header = [self.fill(self.pick(LOOPS), d=depth)]
        if kind == "while":
            header = [
                f"w{depth} = 0",
                self.fill("while w{d} < 5 and {B}:", d=depth),
                f"    w{depth} += 1",
            ]
        return [*header, *self.block(inner, True), *self.tail("else", 3, in_loop)]

    def tail(self, keyword, depth, in_loop):
        return [f"{keyword}:", *self.block(depth, in_loop)] if self.pick([0, 0, 1]) else []


@st.composite
def sources(draw):
    body = Writer(draw).block(0, False, most=5)
    sharing = draw(st.sampled_from([None, None, "buffer is x", "one base"]))
    return PRELUDE + "\n".join([*body, f"    {RESULT}", "", "", f"SHARING = {sharing!r}", ""])
