"""Random small programs on numbers of many types, and an exact comparison with plain Python.

python -m tests.generator.scalar_programs COUNT SEED [FAMILY]
"""

import contextlib
import copy
import importlib.util
import io
import random
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import tostatic

# The dtypes of a program's two arrays, and the library that they are in.
FAMILIES = {
    "double": (np, "f8", "i8"),
    "single": (np, "f4", "i4"),
    "narrow": (np, "u1", "f8"),
    "signed": (np, "i1", "i8"),
    "jax": (jnp, "f4", "i4"),
}
# Each float is a short binary fraction, so that no order of the terms of a sum can round.
CONSTANTS = "0 0 1 2 150 -3 0.0 0.0 0.5 -1.5 True math.inf".split()  # noqa: SIM905
NAMES = "a", "b", "c"


class Writer:
    def __init__(self, rng, library):
        self.rng, self.loops = rng, 0
        self.library = "np" if library is np else "jnp"

    def pick(self, *forms):
        form = self.rng.choice(forms)
        parts = {"e": self.expression, "t": self.test, "v": self.name, "k": self.atom}
        first, *rest = form.replace("LIB", self.library).split("$")
        return first + "".join(parts[text[0]]() + text[1:] for text in rest)

    def name(self):
        return self.rng.choice(NAMES)

    def atom(self):
        i = "i" if self.loops else self.rng.choice("012")
        elements = f"x[{i}]", f"x[{i}]", f"y[{i}]", f"x[{i}].item()", "items[n]", "items[-1]"
        return self.pick(
            "$v", "$v", "$v", "$v", self.rng.choice(CONSTANTS), self.rng.choice(elements)
        )

    def test(self):
        i = "i" if self.loops else self.rng.choice("012")
        return self.pick(
            f"y[{i}] > 0", f"x[{i}] > 1", f"y[{i}] % 2", "$k < $k", "$v == $k", "$v >= $k", "$v",
            "isinstance($v, int)", "type($v) is float",
        )  # fmt: skip

    def expression(self):
        return self.pick(
            "$k", "$k + $k", "$k + $k", "$k - $k", "$k * $k", "$k * $k + $k", "$k / 4", "-$v",
            "$k // $k", "$k % 3", "abs($v)", "min($k, $k)", "max($k, $k)", "$k if $t else $k",
            "$v or $k", "($v % 8) ** 2", "float($v)", "int($v)", "LIB.maximum($v, $k)", "$v > $k",
            "sum(items)", "max(items)", "LIB.array(items)[n]", "LIB.array([$v, $v])[0]",
            "math.floor($v)", "math.fabs($v)", "(x * $v)[1]", "np.asarray(y)[$v]", "$v & 3",
        )  # fmt: skip

    def statement(self, depth):
        choice = self.rng.random() if depth else 1
        if choice < 0.2:
            return [self.pick("if $t:"), *self.block(depth), "else:", *self.block(depth)]
        if choice < 0.35:
            return [self.pick("if $t:"), *self.block(depth)]
        if choice < 0.6 and not self.loops:
            self.loops += 1
            lines = [self.pick("for i in range(6):", "for i in range(n):"), *self.block(depth)]
            self.loops -= 1
            return lines
        if choice < 0.66:
            handler = "except (ArithmeticError, TypeError, IndexError, ValueError):"
            return ["try:", *self.block(depth), handler, self.pick("    $v = $k")]
        return [
            self.pick(
                "$v = $e", "$v = $e", "$v = $e", "$v += $k", "$v += $k", "$v, $v = $k, $k",
                "items.append($k)", "items[n] = $k", "items[n] += $k", "out[n] = $v",
                "state['total'] += $k", "state['last'], $v = $k, state['last']",
                "print($v, f'{$v:4}')",
            )
        ]  # fmt: skip

    def block(self, depth):
        count = self.rng.randint(1, 3)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth - 1)]

    def program(self):
        starts = [f"    {name} = {self.rng.choice(CONSTANTS)}" for name in NAMES]
        items = ", ".join(self.rng.choices(CONSTANTS, k=3))
        body = [*starts, f"    items = [{items}]", *self.block(3), *self.block(3)]
        head = "import math\nimport numpy as np\nimport jax.numpy as jnp\n"
        lines = [head, "def f(x, y, n, out, state):", *body, "    return a, b, c, items"]
        return "\n".join(lines) + "\n"


def described(value):
    """Equal for two values only if their types are, and their bits but for a zero's sign."""
    if isinstance(value, (tuple, list)):
        return type(value), *map(described, value)
    if isinstance(value, dict):
        return described(list(value.items()))
    if isinstance(value, jax.Array):
        return "jax", value.weak_type, described(np.asarray(value))
    if isinstance(value, np.ndarray):
        return value.dtype, described(value.tolist())
    return type(value), repr(abs(value) if value == 0 else value)


def outcome(function, args):
    """All that the caller can see of a call."""
    with contextlib.redirect_stdout(printed := io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = described(function(*args))
        except tostatic.ToStaticError:
            raise
        except Exception as error:
            result = type(error)
    return result, described(args), printed.getvalue().replace("-0.0", " 0.0").split()


def disagreement(seed, family, folder):
    """The source of a program and what is wrong with it, or None."""
    rng, (library, first, second) = random.Random(f"{family} {seed}"), FAMILIES[family]
    source, path = Writer(rng, library).program(), Path(folder) / f"{family}{seed}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    compiled, out = tostatic.to_static(module.f), np.zeros(3, rng.choice([first, second]))
    state, mode = {"total": 0, "last": 0.0}, rng.choice(["ignore", "ignore", "raise"])
    for _ in range(6):
        x, y = (np.array(rng.choices([0, 1, 2, 3, 100, -1, -2], k=6)) for _ in range(2))
        arrays = library.asarray(x.astype(first)), library.asarray(y.astype(second))
        args = *arrays, np.int64(rng.randrange(3)), out, state
        with np.errstate(all=mode, under="ignore"):
            want = outcome(module.f, after := copy.deepcopy(args))
            try:
                got = outcome(compiled, copy.deepcopy(args))
            except tostatic.ToStaticError as error:
                return None if "64 bits" in str(error) else f"{source}\n{error}"
        state = after[-1]
        if got != want:
            return f"{source}\n{mode} {args}\nplain:    {want}\ncompiled: {got}"
    return None


if __name__ == "__main__":
    count, start = map(int, sys.argv[1:3])
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(start, start + count):
            family = sys.argv[3] if sys.argv[3:] else list(FAMILIES)[seed % len(FAMILIES)]
            if problem := disagreement(seed, family, folder):
                print(f"--- {seed} {family}\n{problem}", flush=True)
