"""`inspect` sees the user's own callables, and a later call notices if they have changed."""

import dataclasses
import functools
import inspect
import types

import numpy as np

from tostatic import to_static

X = np.float64(2)


def decay(t, rate: float, floor=2.0, *rest, key=None, **more):
    return floor + np.exp(-rate * t)


def counting():
    yield 1


@dataclasses.dataclass
class Model:
    scale: float = dataclasses.field(default=2.0, metadata={"weight": 3})

    def __call__(self, x, shift=1):
        return x * self.scale + shift


def described(function):
    return [(x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()]


def test_callables_of_every_kind():
    model = Model()

    def looks(x):
        @functools.wraps(decay)
        def wrapper(*args):
            return decay(x, *args)

        callables = decay, wrapper, functools.partial(decay, x), model, Model(x).__call__, Model
        return (
            [described(function) for function in (*callables, lambda t, by=x: t * by)],
            inspect.getfullargspec(decay),
            inspect.getfullargspec(wrapper).varargs,
            inspect.getcallargs(decay, x, 1.0),
            [inspect.isgeneratorfunction(function) for function in (counting, decay)],
            [field.metadata.get("weight") * x for field in dataclasses.fields(model)],
            decay.__code__.co_argcount,
        )

    assert to_static(looks)(X) == looks(X)


def test_new_closures_share_a_program_until_their_signature_changes():
    def make():
        def model(t, rate=1.0, *, floor: int = 0):
            return t * rate + floor

        return model

    def looks(function):
        return described(function), inspect.getfullargspec(function).annotations

    compiled = to_static(looks)
    assert compiled(make()) == compiled(make()) == looks(make()) and len(compiled.programs) == 1
    changes = {
        "__defaults__": (3, 4.0),
        "__kwdefaults__": {"floor": "low"},
        "__annotations__": {"t": str},
        "__wrapped__": decay,
        "__signature__": inspect.signature(counting),
    }
    for name, value in changes.items():
        setattr(changed := make(), name, value)
        assert compiled(changed) == looks(changed) != looks(make())


def test_a_read_only_mapping_follows_the_one_behind_it():
    settings = {"rate": 1.0}
    outer = types.MappingProxyType(settings)

    def looks(x):
        inner = types.MappingProxyType(own := {"x": x})
        own["rate"] = outer["rate"] * x
        tests = outer == settings, settings != outer, inner == outer, "rate" in outer
        return inner, list(outer.items()), {**inner}, settings | inner, tests

    compiled = to_static(looks)
    assert compiled(X) == looks(X)
    settings.update(rate=3.0, floor=1)
    assert compiled(X) == looks(X)
