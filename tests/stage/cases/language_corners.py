"""Python's object model and syntax, where run-time values pass through them."""

import abc
import collections
import contextlib
import dataclasses
import enum
import fractions
import functools
import math
import operator
import random
import time
import typing

import numpy as np

from tests.conformance.harness import case


def vectors():
    random.seed(1)
    rows = [[1.0, 2.0, 3.5, 4.0], [-3.0, 1.25, -2.0, 0.5], [-1.0, -4.0, -0.25, -7.0]]
    return [(np.array(row),) for row in rows]


T = typing.TypeVar("T")


class Shape(abc.ABC, typing.Generic[T]):
    __slots__ = ()

    @abc.abstractmethod
    def area(self): ...

    def __init_subclass__(cls, **options):
        super().__init_subclass__(**options)
        cls.label = cls.__name__.lower()


class Square(Shape[float]):
    def __init__(self, side):
        super().__init__()
        self.__side = side

    def area(self):
        return self.__side**2


class Disc(Shape[float]):
    def __init__(self, radius):
        self.radius = radius

    @classmethod
    def of_width(cls, width):
        return cls(width / 2)

    def area(self):
        return math.pi * self.radius**2


@case(vectors)
def class_chosen_at_run_time(x):
    shapes = [Square(v) if v > 0 else Disc.of_width(v) for v in x]
    return sum(s.area() for s in shapes), shapes[0].label, isinstance(shapes[1], Shape)


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner=None):
        return getattr(instance, self.name, 0.0)

    def __set__(self, instance, value):
        if value < 0:
            raise ValueError(f"{self.name} must be positive")
        setattr(instance, self.name, value)


class Tank:
    level = Positive()

    def __setattr__(self, name, value):
        self.__dict__["writes"] = self.__dict__.get("writes", 0) + 1
        super().__setattr__(name, value)


@case(vectors)
def descriptor_and_setattr_hook(x):
    tank = Tank()
    for v in x:
        with contextlib.suppress(ValueError):
            tank.level += v
    return tank


@functools.total_ordering
class Dual:
    def __init__(self, value, slope=0.0):
        self.value, self.slope = value, slope

    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, self.slope + other.slope)

    __radd__ = __add__

    def __mul__(self, other):
        if not isinstance(other, Dual):
            return NotImplemented
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def __rmul__(self, factor):
        return Dual(self.value * factor, self.slope * factor)

    def __iadd__(self, other):
        self.value += other
        return self

    def __abs__(self):
        return self if self.value >= 0 else -1 * self

    def __float__(self):
        return float(self.value)

    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return self.value < other.value


@case(vectors)
def operators_of_a_number_class(x):
    duals = [Dual(v, 1.0) for v in x]
    total = sum(abs(d) * d for d in duals) + x[0] * duals[1]
    while total <= Dual(40.0):
        total += 10
    return total, max(duals), math.sqrt(total), duals[0] != duals[1], sorted(duals)[0].value


class Polynomial(list):
    def __call__(self, v):
        return functools.reduce(lambda total, c: total * v + c, self)


class Settings(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


SETTINGS = Settings(gain=2.0)


@case(vectors)
def subclasses_of_containers(x):
    polynomial = Polynomial([1.0, x[0]])
    if x[1] > 0:
        polynomial.append(x[2])
    return polynomial(SETTINGS.gain), getattr(SETTINGS, "offset", 0), polynomial


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@case(vectors)
def integer_enums_and_flags(x):
    level = Level.HIGH if x[0] > 0 else Level.LOW
    access = Access.READ | (Access.WRITE if x[1] > 0 else Access.READ)
    found = Level(int(x[2] > 0))
    return x[level] + level, x * Level.HIGH, Access.WRITE in access, found, int(x[0]) == Level.HIGH


@case(vectors)
def patterns_on_run_time_values(x):
    match {"head": x[0] > 0, "rest": [int(v) for v in x[1:]]}:
        case {"head": np.True_, "rest": [2, *others]}:
            return others
        case {"rest": [first, int(second), _]} if first > second:
            return first
        case {"rest": [*_, last], **more}:
            return last, more


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        start = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            wrapper.calls += time.perf_counter() >= start

    wrapper.calls = 0
    return wrapper


@timed
def halved(x):
    return x / 2


@case(lambda: vectors() * 2, programs=2, watch=lambda: halved.calls)
def decorator_counts_on_the_function(x):
    while np.abs(x).max() > 1:
        x = halved(x)
    return x


@case(vectors)
def nested_comprehensions_and_walrus(x):
    table = {i: [p for b in x if (p := a * b) > 1] for i, a in enumerate(x[:2])}
    return table, {len(str(k)) for k in table}, any((last := v) > 3 for v in x), last


@case(vectors)
def exit_stack_and_redirected_cleanup(x):
    trail = []
    with contextlib.ExitStack() as stack:
        stack.callback(trail.append, x[0])
        if x[0] > 0:
            return trail
    return trail, 0


@case(vectors)
def complex_numbers_escape(x):
    c, z = complex(x[0], x[1]) / 8, 0j
    for step in range(50):
        z = z * z + c
        if abs(z) > 2 or z.real < -1.9:
            return step, z.conjugate()
    return -1, z


@case(vectors)
def constants_of_other_types(x):
    third = fractions.Fraction(1, 3) + 1
    words = "a b c".upper().split()
    return (
        x * float(third),
        words[int(x[0] > 0)],
        b"ab"[1],
        10**30 % 7,
        typing.cast(float, operator.neg(x[0])),
    )


@case(vectors)
def ordered_and_chained_mappings(x):
    cache = collections.OrderedDict(a=x[0], b=x[1])
    if x[0] < 0:
        cache.move_to_end("a")
    merged = collections.ChainMap({"c": 1.0}, {"c": 2.0, "d": x[2]})
    return cache.popitem(last=False), merged["c"] + merged["d"], dict.fromkeys("xy", x[3])


@dataclasses.dataclass(frozen=True)
class Config:
    rate: float = 0.5
    steps: int = 3
    scale: dataclasses.InitVar[float] = 1.0
    tags: typing.ClassVar[tuple] = ()

    def __post_init__(self, scale):
        object.__setattr__(self, "rate", self.rate * scale)


@case(vectors)
def frozen_dataclass_rejects_a_write(x):
    config = Config(scale=x[0])
    print(config, config == Config(), dataclasses.astuple(config))
    if x[1] < 0:
        config.rate = 0.0
    return config


@case(vectors)
def own_generator_seeded_inside(x):
    rng = random.Random(3)
    return [v if rng.random() < 0.5 else rng.uniform(0, abs(v)) for v in x], rng.randint(1, 6)


@case(vectors)
def wrong_calls_raise_as_in_python(x):
    try:
        if x[0] > 0:
            halved.__wrapped__()
        elif x[1] > 0:
            len(x[0])
        else:
            x[0] + "text"
    except TypeError:
        return 1
    return 0


def flatten(nest):
    for item in nest:
        if isinstance(item, list):
            yield from flatten(item)
        elif item > 0:
            yield item


@case(vectors)
def recursive_generator_filters(x):
    return list(flatten([x[0], [x[1], [x[2]]], x[3]])), dict(zip("ab", (v * 2 for v in x)))


def power(m, k):
    if k == 1:
        return m
    half = power(m, k // 2)
    return half @ half @ m if k % 2 else half @ half


@case(lambda: [(x.reshape(2, 2) / 4, k) for k in (5, 6) for (x,) in vectors()], programs=2)
def recursion_on_a_number_that_changes_between_calls(m, k):
    return power(m, k)


@case(lambda: [(x, k, r) for (x,) in vectors() for k, r in ((1, 0.5), (3, 0.25))], programs=2)
def python_numbers_become_inputs(x, k, rate):
    for _ in range(k):
        x = x * rate
    return x[:k], isinstance(k, int), f"{rate:.1f}", np.float32(1) * rate


@case(lambda: [(x, k) for (x,) in vectors() for k in (0, 1)], programs=2)
def python_number_that_is_needed_as_a_constant(x, axis):
    return x.reshape(2, 2).sum(axis), np.zeros(axis + 1), ("a", "b")[axis]
