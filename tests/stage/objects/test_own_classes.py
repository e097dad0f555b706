"""Classes that the function defines: their hooks, and instances that come back in."""

import abc
import dataclasses
import typing

import numpy as np
import pytest

from tostatic import ConversionError, to_static


class Start(typing.NamedTuple):
    x: object


def with_dataclass(state):
    @dataclasses.dataclass(frozen=True, slots=True)
    class State:
        x: object
        tags: tuple[str, ...] = dataclasses.field(default_factory=lambda: ())

    return State(state.x + 1 + isinstance(state, State))


def with_tuple(state):
    class State(typing.NamedTuple):
        x: object

    return State(state.x * 2)


def with_methods(state):
    class Base:
        rate = 2

        @property
        def scaled(self):
            return self.x * self.rate

    class State(Base):
        def __init__(self, x):
            self.x = x

        def step(self):
            return super().scaled + 1

    return State(state.step() if hasattr(state, "step") else state.x)


@pytest.mark.parametrize("step", [with_dataclass, with_tuple, with_methods])
def test_an_instance_that_is_fed_back_needs_no_new_program(step):
    compiled, plain, ours = to_static(step), Start(np.ones(1)), Start(np.ones(1))
    for _ in range(5):
        plain, ours = step(plain), compiled(ours)
        assert plain.x == ours.x
    assert len(compiled.programs) == 2
    if step is with_methods:
        type(plain).__base__.rate = type(ours).__base__.rate = 5
        assert step(plain).x == compiled(ours).x


def test_copies_that_come_back_in_are_told_apart():
    make = to_static(with_tuple)
    a, b, c = (make(Start(np.ones(1))) for _ in range(3))
    compiled = to_static(lambda p, q: (type(p) is type(q), type(q)(p.x), p))
    for p, q in (a, b), (b, c), (a, a), (c, c):
        is_same, new, old = compiled(p, q)
        assert (is_same, type(new), type(old)) == (p is q, type(q), type(p))
    assert len(compiled.programs) == 2


@pytest.mark.parametrize("bases", [(), (abc.ABC,), (dict,), (typing.Generic[typing.AnyStr],)])
def test_the_hook_of_a_base_runs_on_every_call(bases):
    class Plugin(*bases):
        count, known = 0, []

        def __init_subclass__(cls, is_listed=False, **options):
            super().__init_subclass__(**options)
            Plugin.count += 1
            cls.rate = 2
            if is_listed:
                Plugin.known.append(cls)

    def run(x):
        class Listed(Plugin, is_listed=True):
            pass

        if x[0] > 0:

            class Inner(Plugin):
                pass

        return x * Listed.rate * Plugin.count

    compiled = to_static(run)
    assert [compiled(np.array([x]))[0] for x in (1, -1, 1)] == [4, -6, 10]
    assert Plugin.count == 5 and len(set(Plugin.known)) == 3
    assert all(kind.__bases__ == (Plugin,) and kind.rate == 2 for kind in Plugin.known)


def test_a_metaclass_may_have_no_effects():
    made = []

    class Counting(type):
        def __init__(cls, *args):
            made.append(cls.__name__)

    def run(x):
        class Local(metaclass=Counting):
            rate = 2

        return x * Local.rate

    with pytest.raises(ConversionError, match="changes `made`"):
        to_static(run)(np.ones(1))
    assert not made
