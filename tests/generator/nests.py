"""Random NumPy loop nests with in-place writes, whose results are smooth nearly everywhere."""

import random

import numpy as np

SIDE = 12
LENGTH = SIDE * SIDE


class _Writer:
    def __init__(self, seed):
        self.random, self.lines, self.names = random.Random(seed), [], 0

    def index(self, counters, bound):
        terms = self.random.sample(counters, min(len(counters), self.random.randint(1, 2)))
        plain = f"({' + '.join(terms)} + {self.random.randrange(3)}) % {bound}"
        choices = [plain, plain, f"p[{terms[0]}] % {bound}", f"{terms[0]} % {bound}"]
        return self.random.choice([*choices, f"int(abs(x[{terms[0]}]) * 50) % {bound}"])

    def element(self, counters, arrays="ab"):
        if (array := self.random.choice(arrays)) == "b":
            return f"b[{self.index(counters, SIDE)}, {self.index(counters, SIDE)}]"
        return f"{array}[{self.index(counters, LENGTH)}]"

    def value(self, counters, depth=2):
        if not depth:
            return self.random.choice([self.element(counters, "abx")] * 3 + ["s", "w"])
        x, y = (self.value(counters, self.random.randrange(depth)) for _ in range(2))
        forms = [f"np.sin({x} * {y})", f"0.5 * ({x} - {y})", f"{x} / (1 + {y} ** 2)"]
        forms += [f"max({x}, 0.9 * {y})", f"(np.sqrt({x}) if {x} > 0.1 else {y})"]
        return self.random.choice(
            [*forms, f"np.tanh(b[{self.index(counters, SIDE)}] @ x[:{SIDE}])"]
        )

    def statement(self, counters, depth, pad):
        add, value = lambda text: self.lines.append(pad + text), self.value(counters)
        row, other = self.index(counters, SIDE), self.index(counters, SIDE)
        kind = self.random.randrange(11 if depth else 8)
        if kind < 2:
            change = f"+= 0.1 * np.sin({value})" if kind else f"= {value}"
            add(f"{self.element(counters)} {change}")
        elif kind == 2:
            x, y = self.element(counters), self.element(counters)
            add(f"{x}, {y} = {y}, {x}")
        elif kind == 3:
            add(f"s = 0.5 * s + 0.4 * {value}")
        elif kind == 4:
            add(f"b[{row}] = 0.5 * np.cos(b[{other}][::-1] + {value})")
        elif kind == 5:
            add(f"b[{row}, {other}:] *= np.cos(0.5 * {value})")
        elif kind == 6:
            add(f"a[p[{row} : {row} + 3]] = {value}")
        elif kind == 7:
            add(f"if {self.element(counters, 'abx')} > 0.8:")
            add("    " + self.random.choice(["break", "continue"]))
        elif kind == 8:
            add(f"if {self.element(counters, 'abx')} > 0.05:")
            self.block(counters, depth - 1, pad)
            add("else:")
            self.block(counters, depth - 1, pad)
        else:
            self.loop(counters, depth - 1, pad)

    def block(self, counters, depth, pad):
        for _ in range(self.random.randint(1, 3)):
            self.statement(counters, depth, pad + "    ")

    def loop(self, counters, depth, pad):
        self.names += 1
        name, count = f"i{self.names}", self.random.choice([3, 5, 17])
        outer = counters[-1] if counters else "2"
        kind = self.random.randrange(4)
        if kind < 3:
            bounds = [count, f"{outer} % 5, {count}", f"p[{outer}] % 6"][kind]
            self.lines.append(f"{pad}for {name} in range({bounds}):")
        else:
            self.lines.append(f"{pad}{name} = 0")
            self.lines.append(f"{pad}while {name} < {count} and a[{name}] < 0.9:")
            self.lines.append(f"{pad}    {name} += 1")
        self.block([*counters, name], depth, pad)


def source(seed):
    writer = _Writer(seed)
    writer.loop([], 2, "    ")
    head = "def nest(x, w, p):\n"
    head += f"    a, b, s = np.sin(2 * x), x.reshape({SIDE}, {SIDE}) * w, x[0] * w\n"
    return head + "\n".join(writer.lines) + "\n    return (a * x).sum() + np.sin(b).sum() + s\n"


def inputs(seed):
    generator = np.random.default_rng(seed)
    x, w = generator.uniform(-1, 1, LENGTH), np.float64(generator.uniform(0.5, 1))
    return x, w, generator.integers(0, LENGTH, LENGTH)
