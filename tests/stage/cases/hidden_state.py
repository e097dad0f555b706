"""State that is easy to freeze by mistake. Each must be followed, or else refused."""

import abc
import contextlib
import datetime
import io
import itertools
import logging
import os
import random
import threading
import types

import numpy as np
import scipy.interpolate
import scipy.sparse
import scipy.stats

from tests.conformance.harness import case


def vectors():
    np.random.seed(0)
    random.seed(0)
    return [(np.array(row),) for row in ([1.0, 2.0, 3.5], [-3.0, 1.25, -2.0], [4.0, 0.5, 1.0])]


@case(vectors)
def generator_built_from_its_parts(x):
    rng = np.random.Generator(np.random.PCG64(3))
    return x + rng.normal(size=3) + rng.random()


@case(vectors)
def draws_of_many_kinds(x):
    p = np.abs(x) / np.abs(x).sum()
    np.random.shuffle(x)
    picks = np.random.choice(3, size=2, p=p), np.random.permutation(x), np.random.randint(5)
    return picks, random.choice(["a", "b"]), random.sample(list(x), 2), random.choices([1, 2], k=2)


@case(vectors, may_refuse=True)
def draw_through_scipy(x):
    return x + scipy.stats.norm.rvs()


@case(vectors, may_refuse=True)
def draw_through_an_alias(x):
    return x + np.random.ranf()


MATRIX = scipy.sparse.csr_array(np.eye(3))
CURVE = scipy.interpolate.interp1d([0.0, 1.0], [0.0, 1.0])


def edited_objects():
    for args in vectors():
        yield args
        MATRIX.data *= 2
        CURVE.y[:] += 1


@case(edited_objects, may_refuse=True)
def sparse_matrix_edited_between_calls(x):
    return x + MATRIX.toarray()[0] + MATRIX @ np.ones(3)


@case(edited_objects, may_refuse=True)
def interpolator_edited_between_calls(x):
    return x + CURVE(0.5)


COUNTER, LOCAL = itertools.count(), threading.local()


@case(vectors)
def native_counter(x):
    return x + next(COUNTER)


def changed_surroundings():
    for step, args in enumerate(vectors() * 2):
        LOCAL.gain, os.environ["TOSTATIC_TEST_GAIN"] = step // 3, str(step // 3)
        yield args
    del os.environ["TOSTATIC_TEST_GAIN"]


@case(changed_surroundings, programs=2)
def thread_local_and_environment(x):
    return x * LOCAL.gain + float(os.environ.get("TOSTATIC_TEST_GAIN", "0"))


STAMPS = []


@case(vectors, may_refuse=True, watch=lambda: len(set(STAMPS)))
def wall_clock(x):
    STAMPS.append(datetime.datetime.now())
    return x


@case(vectors)
def logger_looked_up_inside(x):
    logging.getLogger("tostatic.example").debug("first is %s", x[0])
    return x * 2


def aligned(values):
    """JAX can use such an array's memory without a copy."""
    memory = np.zeros(len(values) + 8)
    start = -memory.ctypes.data % 64 // 8
    memory[start : start + len(values)] = values
    return memory[start : start + len(values)]


@case(lambda: [(aligned(np.arange(64.0) + k), aligned(-np.arange(64.0))) for k in range(2)])
def contents_swapped_between_arguments(a, b):
    old = a.copy()
    a[:] = b
    b[:] = old
    return old


def objects_with_names():
    data = types.SimpleNamespace(names=np.array(["a", "b"]), scale=2.0)
    return [(data, *args) for args in vectors()]


@case(objects_with_names)
def unused_array_of_strings(data, x):
    return x * data.scale


DEFAULT = (1.0, 2.0)


@case(lambda: [(x, pair) for (x,) in vectors() for pair in (DEFAULT, (1.0, x[0]))], may_refuse=True)
def identity_of_a_tuple(x, pair):
    return x if pair is DEFAULT else -x


class Account:
    opened = 0

    def __init__(self, balance):
        type(self).opened += 1
        self.balance = balance


@case(lambda: vectors() * 2, programs=2, watch=lambda: Account.opened)
def class_counts_its_instances(x):
    return [Account(v).balance for v in x if v > 0]


def registries():
    registry = {"best": None, "seen": []}
    return [(registry, *args) for args in vectors() * 2]


@case(registries, programs=3)
def entry_goes_from_none_to_an_array_and_is_deleted(registry, x):
    if registry["best"] is None or x.sum() > registry["best"].sum():
        registry["best"] = x.copy()
    registry["seen"].append(x[0])
    registry["scratch"] = 1
    del registry["scratch"]
    return x[int(x[0])]


CAPTURED = io.StringIO()


@case(vectors, may_refuse=True, watch=CAPTURED.getvalue)
def output_redirected_inside(x):
    with contextlib.redirect_stdout(CAPTURED):
        print(x[0])
    return x


RATES = {"step": 1.0}
FROZEN_RATES = types.MappingProxyType(RATES)


def changed_rates():
    for args in vectors():
        yield args
        RATES["step"] += 1


@case(changed_rates, programs=2)
def read_only_view_of_a_dict_that_changes(x):
    return x * FROZEN_RATES["step"]


class Doubling:
    factor = 2.0


class Tripling:
    factor = 3.0


class Scaled(Doubling):
    pass


class Marked(abc.ABC):  # noqa: B024
    pass


def classes_change():
    x = np.ones(2)
    yield from [(x, Scaled())] * 2
    Scaled.__bases__ = (Tripling,)
    yield x, Scaled()
    Marked.register(Scaled)
    yield x, Scaled()


@case(classes_change, programs=3)
def new_bases_and_registrations_are_seen(x, scaled):
    return x * scaled.factor + isinstance(scaled, Marked)
