"""What a program has learnt by importing, or by looking at a class, is checked on each call."""

import dataclasses
import inspect

import jax
import numpy as np
import pytest

from tostatic import to_static

X = np.ones(1)


LOOKS = {
    "name": (lambda kind: kind.__name__, lambda kind: setattr(kind, "__name__", "Other")),
    "dir": (lambda kind: dir(kind)[-1], lambda kind: setattr(kind, "step", 1)),
    "annotations": (
        lambda kind: list(kind.__annotations__),
        lambda kind: kind.__annotations__.update(size=int),
    ),
    "default": (
        lambda kind: kind().rate,
        lambda kind: setattr(kind.__init__, "__defaults__", (5,)),
    ),
    "signature": (
        lambda kind: inspect.signature(kind.scaled).parameters["by"].default,
        lambda kind: setattr(kind.scaled, "__defaults__", (5,)),
    ),
}


@pytest.mark.parametrize("name", LOOKS)
def test_a_class_that_changes(name):
    @dataclasses.dataclass
    class Config:
        rate: float = 1.0

        def scaled(self, by=2):
            return self.rate * by

    look, change = LOOKS[name]
    compiled = to_static(look)
    before = compiled(Config)
    assert compiled(Config) == before == look(Config) and len(compiled.programs) == 1
    change(Config)
    assert compiled(Config) == look(Config) != before


def test_the_class_that_a_call_defines_does_not_keep_what_the_last_caller_did():
    @to_static
    def counter():
        class Counter:
            count = 0

            def bump(self):
                type(self).count += 1
                return self.count

        return Counter()

    assert [counter().bump() for _ in range(3)] == [1, 1, 1]


def test_the_x64_setting_reads_as_the_callers():
    def read():
        return jax.config.jax_enable_x64, jax.config.x64_enabled, jax.enable_x64.value

    compiled = to_static(read)
    assert compiled() == (False,) * 3
    with jax.enable_x64(True):
        assert compiled() == (True,) * 3
