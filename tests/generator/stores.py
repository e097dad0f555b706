"""Writes the source of a function `f(x, n)` that stores parts of two arrays into one another.

Targets and values are chains of slices, transposes and reshapes, so that they overlap in every way
that XLA might fuse. `n` is 1 at run time. Values are copied, for NumPy leaves an overlap open.
"""

import math

import numpy as np

STARTS = ["x", "x + 1", "x.copy()", "x * 2"]
TWINS = ["a.copy()", "a * 1", "a + 2", "a + 0"]
HEADERS = [None, None, "for _ in range(n + 1):", "if n > 0:", "for _ in range(2):"]
VALUES = [
    "({} + {})", "({} - {})", "np.where({} > 5, {}, 3)", "np.roll({}, n)", "np.roll({}, -1, 0)",
    "np.cumsum({}, -1)", "np.sort({})", "np.concatenate([{}[1:], {}[:1]])", "np.maximum({}, 4)",
    "({} + {}.sum(0))", "np.take({}, np.arange(len({})) // (n + 1), 0)",
]  # fmt: skip


class Writer:
    """`random` is like the module. Each expression is tried on a sample, to learn its shape."""

    def __init__(self, random):
        self.random, size = random, random.choice([6, 8, 12, 24, 96])
        self.x = np.arange(size).reshape(self.shape(size)).astype(random.choice(["i8", "f8"]))

    def sample(self, code):
        return eval(code, {"n": 1, "a": self.x, "b": self.x})

    def shape(self, size):
        sizes = []
        for _ in range(self.random.randint(0, 2)):
            sizes.append(self.random.choice([k for k in range(1, size + 1) if not size % k]))
            size //= sizes[-1]
        return tuple(self.random.sample([*sizes, size], len(sizes) + 1))

    def position(self, i):
        return self.random.choice([f"{i}", f"n + {i - 1}"])

    def view(self, code, steps):
        for left in reversed(range(steps)):
            now = self.sample(code)
            axis = self.random.randrange(now.ndim)
            start = self.random.randrange(min(now.shape[axis], 3))
            stop = self.random.randint(max(start + 1, now.shape[axis] - 2), now.shape[axis])
            parts = ["::-1", "::2", f"{start}:{stop}", *[self.position(start)] * (now.ndim > 1)]
            # After this the size is a run-time one, and a reshape may or may not be a view.
            parts += [f"n + {start - 1} : n + {stop - 1}"] * 2 * (not left)
            options = [f"[{':, ' * axis}{part}]" for part in parts]
            options += [f".reshape({self.shape(now.size)})"] * 3 + [".T", "[None]", "[..., None]"]
            code += self.random.choice(options)
        return code

    def part(self, shape):
        name, size = self.random.choice("aaab"), math.prod(shape)
        for _ in range(10):
            if self.sample(code := self.view(name, self.random.randint(0, 3))).shape == shape:
                return code
        start = self.random.randint(0, min(self.x.size - size, 3))
        run = f"[{self.position(start)} : {self.position(start + size)}]"
        return f"{name}.ravel(){run}{self.random.choice(['', '', '[::-1]'])}.reshape({shape})"

    def element(self):
        return f"{self.random.choice('aaab')}.ravel()[{self.position(self.random.randint(0, 5))}]"

    def value(self, shape):
        form = self.random.choice(["{}"] * 8 + [None] * 3 + VALUES)
        if form is None:
            return self.element()
        return f"np.copy({form.format(*(self.part(shape) for _ in range(form.count('{}'))))})"

    def store(self):
        target = self.view(self.random.choice("aaab"), self.random.randint(1, 3))
        shape = self.sample(target).shape
        if not self.random.randint(0, 7):
            return f"{target}[{target} > 3] = {self.element()}"
        index = self.random.choice(["..."] * 5 + [f"np.arange({shape[0]})[::-1] * n"])
        return f"{target}[{index}] {self.random.choice(['=', '=', '+='])} {self.value(shape)}"

    def source(self):
        pick, count = self.random.choice, self.random.randint
        lines = [self.store() for _ in range(count(1, 3))]
        if header := pick(HEADERS):
            lines = [header, *(f"    {line}" for line in lines)]
        results = [
            self.view(name, count(0, 2)) + pick(["", " + 1", ".copy()"])
            for name in pick(["a", "a", "ab"])
        ]
        lines = [f"a = {pick(STARTS)}", f"b = {pick(TWINS)}", *lines]
        body = "".join(f"    {line}\n" for line in [*lines, f"return [{', '.join(results)}]"])
        return f"import numpy as np\n\n\ndef f(x, n):\n{body}"
