"""Writes programs `f(x, y, s)` whose results must agree with plain code to the bit.

x and y are arrays of one dtype, and s is a scalar of it. They hold NaN, infinities and both zeros,
and may have 4,096 elements or more, from where XLA fuses otherwise. Only operations with one right
answer are used: no transcendental function, and of a sum only whether it is NaN.
"""

import dataclasses
import random

import numpy as np

CONSTANTS = ["1", "2", "3", "0.0", "0.1", "1.8", "1e-8", "49.0", "-7.3", "1e4", "0.5"]
# `A` is an array, `S` a scalar, `E` either of them or a constant, and `C` a constant.
FLOATS = {
    "A": [
        "{A} + {E}", "{E} - {A}", "{A} - {E}", "{A} * {E}", "{A} / {E}", "{E} / {A}", "-{A}",
        "abs({A})", "x * y - y * x", "{A} * {A} - {A} * {E}", "{C} - {A} + {C}", "{A} * {C} * {C}",
        "{A} / {C} / {C}", "{A} / ({A} / {E})", "{A} ** 2", "np.sqrt({A} * {A})",
        "{A} / np.sqrt({A})", "np.maximum({A}, {E})", "np.minimum({E}, {A})", "np.floor({A})",
        "np.where({A} > {E}, {A}, {E})", "{A} * ({A} > 0)", "np.clip({A}, -1, 2)", "{A}[::-1]",
        "{A} - {A}[0]", "{A}.astype('float32').astype(x.dtype)", "np.cumsum({A})", "{A} % {C}",
        "{A} * np.isnan(np.maximum(0, {A}).sum())", "np.square({A}) + {E}", "np.round({A})",
        "{A} / np.full_like(x, 3)", "np.zeros_like(x) + {A}", "np.diff({A}, append=x[:1])",
    ],
    "S": [
        "{A}[1]", "{S} * {S} - {S} * {S}", "{S} / {C}", "{C} - {S} + {C}", "{S} * {C} + {S}",
        "np.abs({S})", "{A}[:200].max()", "{S} / {S}",
    ],
}  # fmt: skip
INTEGERS = {
    "A": [
        "{A} + {E}", "{A} - {E}", "{A} * {E}", "{A} // {C}", "{A} % {C}", "-{A}", "abs({A})",
        "{A} >> 1", "{A} << 3", "{A} & {E}", "np.maximum({A}, {E})", "{A}[::-1]", "{A} ** 2",
        "np.where({A} > {E}, {A}, {E})", "({A} * {C} + {A}) // {C}", "np.clip({A}, 3, 100)",
        "abs({A} ** 2)", "np.where(x * x < 0, {A}, {E})", "np.maximum(x * x, 0)",
        "x * x // 4", "x * x % 4",
    ],
    "S": ["{A}[1]", "{S} * {S}", "{S} + {C}", "{A}.max()", "{S} // {C}"],
}  # fmt: skip
STATEMENTS = [
    "a = {A}", "b = {A}", "t = {S}", "a, b = {A}, a", "if {S} > {C}:\n    a = {A}",
    "for _ in range(6):\n    t = {S}", "for _ in range(5):\n    b = {A}",
]  # fmt: skip
WRITES = [
    "a = a.copy(); a *= {E}; a += {A}",
    "a = a.copy()\nfor i in range(len(a)):\n    a[i] = {I}",
]
ITEMS = ["x[i] * y[i] - y[i] * x[i]", "a[i] * {C} + {S}", "{C} - a[i] + {C}", "a[i] // {C}"]
DTYPES = {
    "numpy": ["float64", "float64", "float32", "float32", "float16", "uint8", "int8", "int16"],
    "jax.numpy": ["float32", "float32", "float32", "bfloat16", "uint8"],
}


@dataclasses.dataclass
class Program:
    source: str
    library: str
    dtype: str
    size: int

    def arguments(self, seed):
        """As NumPy's. From the second seed on, they hold special values."""
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(2, self.size)) * 3
        if "int" in self.dtype:
            x, y = (values * 40).astype(np.int64).astype(self.dtype)
            return x, y, x[0]
        values[:, 2:5] = [[1, 49, 0.1], [1, 49, 0.1]]
        for special in [np.nan, np.inf, -np.inf, 0.0, -0.0] if seed else []:
            values.flat[rng.integers(values.size)] = special
        x, y = values.astype(self.dtype)
        return x, y, y[0]


def program(seed):
    rng = random.Random(seed)
    library = rng.choice(["numpy", "numpy", "jax.numpy"])
    dtype = rng.choice(DTYPES[library])
    forms = INTEGERS if "int" in dtype else FLOATS
    constants = ["1", "2", "3", "7", "100"] if "int" in dtype else CONSTANTS
    leaves = {"A": ["x", "y", "a", "b"], "S": ["s", "t"], "C": constants}

    def expression(kind, depth):
        kind = rng.choice("AASCC") if kind == "E" else kind
        if kind == "I":
            return fill(rng.choice(ITEMS + ["a[i] / {S}"] * (forms is FLOATS)), 0)
        if kind == "C" or not depth or rng.random() < 0.4:
            return f"({rng.choice(leaves[kind])})"
        return f"({fill(rng.choice(forms[kind]), depth - 1)})"

    def fill(template, depth):
        first, *pieces = template.split("{")
        return first + "".join(expression(piece[0], depth) + piece[2:] for piece in pieces)

    statements = STATEMENTS + WRITES * (library == "numpy")
    body = "\n".join(fill(rng.choice(statements), 3) for _ in range(rng.randint(2, 4)))
    lines = ["a, b, t = x, y, s", *body.split("\n"), "return a, b, t"]
    source = f"import {library} as np\n\n\ndef f(x, y, s):\n" + "".join(f"    {x}\n" for x in lines)
    return Program(source, library, dtype, rng.choice([7, 40, 5000]))
