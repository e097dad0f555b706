"""Writes the source of a function `f(x, y, g, n)` whose arrays compete for memory.

They are copied, swapped, updated in place and selected from, in nested branches and loops with
jumps. `x` and `y` are the caller's vectors of `SIZE` ints, and `g` a matrix of as many columns.
"""

import re

SIZE = 7
START = """import numpy as np


def f(x, y, g, n):
    a, b, c, m = x + 1, y.copy(), np.zeros(7, int), g * 2
    r, s, t, i = x[x > 2], y[: n + 1].copy(), n * 1, n % 3
"""
RESULT = "return a, b, c, m, r, s, t"
# `V` is a vector of `SIZE`, `W` one that can be written, `R` one of any length, `M` a matrix,
# `T` an int, `I` a row's position, `K` some positions and `B` a bool.
FORMS = {
    "O": ["a", "b", "c"],
    "W": ["a", "b", "c", "x", "y", "m[{I}]", "g[{I}]"],
    "V": [
        *["{W}"] * 8, "({V} + {V})", "({V} * 3 % 11)", "{W}[::-1]", "np.roll({V}, 1)",
        "np.where({V} > {T}, {V}, 1)", "np.sort({V})", "np.cumsum({V})", "{M}.sum(0)",
        "{W}[{V} % 7]", "np.full(7, {T})", "np.argsort({V}, kind='stable')", "{M}.argmax(0)",
        "(({V} % 2) @ np.outer({V} % 3, {V} % 3))",
    ],
    "R": [
        "r", "s", "r", "s", "{W}[{V} > {T}]", "{W}[{I} : {T} % 8]", "({R} + {T})", "{R}[1:]",
        "{R}[::-1]", "np.sort({R})", "np.cumsum({R})", "np.concatenate([{R}, {R}])[:7]",
        "np.unique({V})", "np.flatnonzero({V} % 2)", "{W}[{R} % 7]", "np.diff({R})",
        "({R}[:, None] * {R} % 5).sum(1)",
    ],
    "M": ["m", "g", "m", "g", "({M} + {V})", "{M}[::-1]", "({M} % 5)", "np.asfortranarray({M})"],
    "T": ["t", "n", "i", "3", "{W}[{I}]", "({V}.sum() % 9)", "({R}.sum() % 9)", "len({R})"],
    "I": ["0", "2", "i", "(t % 3)"],
    "K": ["{V}[:3] % 7", "{R} % 7", "{V} > {T}"],
    "B": ["{T} % 2 == 0", "{T} > {T}", "n > 1", "len({R}) > 2"],
}  # fmt: skip
STATEMENTS = [
    "{O} = {V} % 13", "{O} = {W}.copy()", "{O} = {W}.copy()", "a, b = b, a",
    "a = a * 2 + 1", "b = b - 1",
    "{O} = np.sort({V})", "t = (x if {B} else {W})[{I}]",
    "b, c, a = a, b, c",
    "{W}[{I}] = {T}", "{W}[{T} % 7] += 1", "{W}[:] = {V} % 13", "{W}[1:] = {V}[:-1] % 13",
    "{W}[{I} :] -= 1", "{W}[{K}] = {T}", "{W}[{K}] += 1", "np.add.at({W}, {V} % 7, 1)",
    "{W}.sort()", "{W}[{T}] = 5", "r = {R} % 13", "s = {R} % 13", "r, s = s, r", "r = s.copy()",
    "r[:2] = {T}", "s += 1", "r[r > 3] = 0", "t = {T} + 1", "m = {M} % 13 + 0", "m[:, {I}] = {T}",
    "g[...] = {M} % 13", "m.reshape(-1)[{T} % 21] = {T}", "m.T[1:] = m.T[:-1] + 1",
    "for j in range(3): m[j] = (m[j] + {V}) % 13", "for j in range(7): {W}[j] = {W}[j] * 2 % 13",
    "for j in range(7): {W}[j] = {W}[{T} % 7] + {W}[j - 1] % 5",
]  # fmt: skip


class Writer:
    """`random` is like the module."""

    def __init__(self, random):
        self.random, self.loops = random, 0

    def filled(self, form, depth=2):
        def part(found):
            options = FORMS[found[1]]
            if depth <= 0:
                options = [x for x in options if x.count("{") < 1 or x == "{W}"] or options
            return self.filled(self.random.choice(options), depth - 1)

        return re.sub(r"\{(\w)\}", part, form)

    def block(self, depth, is_in_loop):
        count = self.random.randint(1, 3) + (not depth)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, is_in_loop)]

    def statement(self, depth, is_in_loop):
        kind, test = self.random.randrange(12 if depth < 3 else 1), self.filled("{B}", 1)
        if kind in (1, 2):
            otherwise = ["else:", *self.block(depth + 1, is_in_loop)] if kind == 1 else []
            return [f"if {test}:", *self.block(depth + 1, is_in_loop), *otherwise]
        if kind in (3, 4):
            self.loops += 1
            body = [f"    i = k{self.loops} % 3"]
            return [f"for k{self.loops} in range(n + 1):", *body, *self.block(depth + 1, True)]
        if kind == 5:
            jumps = [RESULT, *["break", "continue"] * 2 * is_in_loop]
            return [f"if {test}:", f"    {self.random.choice(jumps)}"]
        return [self.filled(self.random.choice(STATEMENTS))]

    def source(self):
        return START + "\n".join([*self.block(0, False), f"    {RESULT}", ""])
