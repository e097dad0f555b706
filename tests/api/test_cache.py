"""How many programs a function keeps, and what a long-running process holds on to."""

import gc
import sys
import types
import warnings
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from tests.api.callers import check_one_call, running_peak
from tests.long_tier import LONG
from tostatic import to_static
from tostatic.base import limits


def test_a_full_cache_drops_the_oldest_and_warns_once(monkeypatch):
    monkeypatch.setattr(limits, "PROGRAMS", 3)
    f = to_static(lambda x: x.sum())
    f(np.ones([1]))
    oldest = weakref.ref(f.programs[0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(np.ones([1] * rank)) for rank in (2, 3, 4, 5, 1)] == [1] * 5
    assert [program.inputs[0].type.ndim for program in f.programs] == [4, 5, 1]
    (warning,) = caught
    assert "the shape of x changed" in str(warning.message)
    assert warning.filename == __file__
    gc.collect()
    assert oldest() is None


def test_a_number_that_changes_on_every_call_compiles_twice_in_all():
    f = to_static(lambda x, step: x * step)
    assert [f(np.ones(1), step)[0] for step in range(100)] == list(range(100))
    assert len(f.programs) == 2


class Model:
    def __init__(self, library):
        self.weights, self.last = library.ones(3), None

    @to_static
    def step(self, x, callback):
        if x[0] < 0:
            raise ValueError("negative")
        print(end="")
        self.last = callback(x * self.weights)
        return self.last


@pytest.mark.parametrize("library", [np, jnp])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_cache_keeps_no_argument_result_or_self_alive(library, sign):
    def closure(offset):
        return lambda value: value + offset

    Model.step.rollback()
    model, x, offset = Model(library), library.ones(3) * sign, library.ones(3)
    watched = [weakref.ref(value) for value in (model, model.weights, x, offset)]
    try:
        watched.append(weakref.ref(model.step(x, closure(offset))))
    except ValueError:
        assert sign < 0
    del model, x, offset
    gc.collect()
    assert len(Model.step.programs) == 1
    assert [reference() for reference in watched] == [None] * len(watched)


def test_a_warm_call_needs_no_collector_to_free_its_arguments():
    f = to_static(running_peak)
    check_one_call(f, np.random.default_rng(0), 40)
    x = np.ones(40)
    watched = weakref.ref(x)
    gc.disable()
    try:
        f(x, types.SimpleNamespace(total=np.float64(1)))
        del x
        jax.device_put(0.0).block_until_ready()  # JAX lets go of host arrays at its next call.
        assert watched() is None
    finally:
        gc.enable()


def test_a_dropped_function_takes_its_programs_along():
    f = to_static(lambda x: x + 1)
    f(np.ones(2))
    program = weakref.ref(f.programs[0])
    del f
    gc.collect()
    assert program() is None


@pytest.mark.slow
def test_many_warm_calls_do_not_grow_the_process():
    @to_static
    def f(x, stats, step):
        stats.calls += 1
        x[0] = step
        if step % 10 == 0:
            raise ValueError(f"at {step}")
        return x[x > 0]

    def size_after(calls):
        for step in range(calls):
            try:
                f(np.ones(8), stats, step)
            except ValueError:
                stats.failures += 1
        gc.collect()
        return psutil.Process().memory_info().rss, sys.getallocatedblocks()

    stats = types.SimpleNamespace(calls=0, failures=0)
    many = 100_000 if LONG else 25_000
    (memory, blocks), (memory_after, blocks_after) = size_after(5_000), size_after(many)
    assert stats.calls == 10 * stats.failures == 5_000 + many
    assert blocks_after - blocks < 1_000
    assert memory_after - memory < 2_000_000
