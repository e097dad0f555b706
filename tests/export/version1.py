"""The functions in version1.tostatic, which use every step that the format has.

That file was written by `python tests/export/version1.py FILE`, with JAX 0.10.2. It stands for the
files that users have: never write it again.
"""

import collections
import dataclasses
import enum
import sys

import jax
import jax.numpy as jnp
import numpy as np

import tostatic
from tostatic import InputSpec

Ends = collections.namedtuple("Ends", "first last")


Mode = enum.Enum("Mode", "FAST EXACT")


@dataclasses.dataclass
class Report:
    text: str
    rest: tuple


class Doubler:
    def __init__(self):
        self.after = np.negative

    def double(self, x):
        return 2 * x


class Model:
    def __init__(self):
        self.mixing, self.scale = np.array([[0.5, 0.1], [0.2, 0.3]]), np.float32(2)
        self.bias, self.key = jnp.array([1.0, -1.0]), jax.random.key(7)
        self.doubled = Doubler().double
        self.seen = {"calls": 0, "last": Ends(0.5, 1.5), "sums": collections.deque([0.0], 1)}

    def settle(self, x):
        if x.min() < 0:
            raise ValueError(f"{x.min():.1f} is negative")
        while x.max() > 1:
            x = x @ self.mixing
        return x * self.scale

    def describe(self, x, at, mode):
        x[0] = x[at]
        self.seen["calls"] += 1
        self.key, key = jax.random.split(self.key)
        rows = []
        for value in x:
            if value > 1:
                rows.append(Ends(int(value), mode))
        views = x[1:at], x.reshape(2, 2), np.broadcast_to(x * 2, (2, 4))
        sized = jnp.asarray(x)[:at], rows, "big" if x[0] > 2 else None
        constants = 1j, b"ab", frozenset([1]), range(at), slice(1, 2), np.dtype("int8")
        text = "{a} of {b}".format(a=at, b=mode)  # noqa: UP032
        return Report(text, (*views, *sized, *constants, jax.random.key_data(key)))

    def refer(self, z, at, function, mode, shift=1.0):
        flat, method = z.reshape(-1), self.doubled
        self.doubled = method
        flat[0] += function.after(method(shift))
        try:
            item = flat[at]
        except IndexError as error:
            item = error.args
        views = z.imag, z.diagonal(), np.lib.stride_tricks.sliding_window_view(flat, 2)
        text = f"{at:03d} and {at!r}".upper() + "%d" % at  # noqa: UP031
        counts, names = {}, []
        for value in flat.real:
            counts[int(value)] = counts.get(int(value), 0) + 1
            if value < 3:
                names.append("high" if value > 1 else "low")
        return item, *views, text, mode, Mode.EXACT, method(at), function.after, counts, names

    def loss(self, x):
        return ((x - self.bias) ** 2).sum()


SPECS = {
    "settle": [InputSpec([None, 2], "float64")],
    "describe": [InputSpec([4], "float64"), 1, "plain"],
    "refer": [InputSpec([2, 2], "complex128"), 1, Doubler(), Mode.FAST, 1.0],
    "loss": [InputSpec(["batch", 2], library="jax")],
}


if __name__ == "__main__":
    model = Model()
    tostatic.save(
        {name: getattr(model, name) for name in SPECS}, sys.argv[1], SPECS, gradients=True
    )
