"""Many threads at once, the limits, and what a long-running process keeps."""

import concurrent.futures
import gc
import sys
import threading
import types
import warnings
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from tostatic import ConversionError, ProgramTranslator, enable_to_static, host_call, to_static
from tostatic.base import limits


def in_threads(work, count=8):
    barrier, interval = threading.Barrier(count), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-4)
    try:
        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            return list(pool.map(start, range(count)))
    finally:
        sys.setswitchinterval(interval)


def running_peak(x, stats):
    for i in range(1, len(x)):
        if x[i] < x[i - 1]:
            x[i] = x[i - 1]
    stats.total += x[-1]


def check_one_call(function, rng, size):
    x, stats = rng.random(size), types.SimpleNamespace(total=np.float64(1))
    expected = np.maximum.accumulate(x)
    function(x, stats)
    np.testing.assert_array_equal(x, expected)
    assert stats.total == 1 + expected[-1]


def test_compiling_puts_back_the_collectors_threshold():
    before = gc.get_threshold()
    in_threads(lambda n: check_one_call(to_static(running_peak), np.random.default_rng(n), 3), 4)
    with pytest.raises(ConversionError):
        to_static(lambda: open(__file__))()  # noqa: SIM115
    assert gc.get_threshold() == before


def test_threads_share_one_program_for_each_kind_of_call():
    f = to_static(running_peak)

    def work(number):
        rng = np.random.default_rng(number)
        for trip in range(60):
            check_one_call(f, rng, 40 + (number + trip) % 3)

    in_threads(work)
    assert len(f.programs) == 3


def test_threads_compile_and_flip_the_switch_at_once():
    def work(number):
        f, rng = to_static(running_peak), np.random.default_rng(number)
        for trip in range(100):
            with enable_to_static((number + trip) % 2 == 0):
                check_one_call(f, rng, 40)
            check_one_call(f, rng, 40)

    in_threads(work, 6)
    assert ProgramTranslator().enable_to_static


def test_blocks_that_end_out_of_order_leave_the_switch_as_it_was():
    first, second = enable_to_static(False), enable_to_static(False)
    first.__exit__()
    assert not ProgramTranslator().enable_to_static
    second.__exit__()
    assert ProgramTranslator().enable_to_static


def test_each_thread_gets_its_own_host_calls_and_exceptions():
    seen = []

    @to_static
    def f(n):
        host_call(seen.append, n)
        if n % 2:
            raise ValueError(f"odd: {n}")
        return n

    def work(number):
        for n in np.arange(number * 20, number * 20 + 20):
            if n % 2:
                with pytest.raises(ValueError, match=f"odd: {n}$"):
                    f(n)
            else:
                assert f(n) == n

    in_threads(work)
    assert sorted(seen) == list(range(160))


def test_staging_changes_nothing_that_another_thread_sees(monkeypatch):
    state, items, x, seen = types.SimpleNamespace(step=0), [], np.zeros(2), set()
    other = to_static(lambda x: x + 1)

    def look():
        kinds = jnp.ones(1).dtype.name, type(np.sin(x)), other(np.ones(1)).item()
        seen.add((state.step, len(items), x[0], kinds))

    @to_static
    def f(x):
        state.step += 1
        items.append(1)
        x[0] = 5
        breakpoint()

    monkeypatch.setattr(sys, "breakpointhook", lambda: in_threads(lambda _: look(), 1))
    f(x)
    assert seen == {(0, 0, 0, ("float32", np.ndarray, 2))}
    assert (state.step, items, x[0]) == (1, [1], 5)


def test_a_full_cache_drops_the_oldest_and_warns_once(monkeypatch):
    monkeypatch.setattr(limits, "PROGRAMS", 3)
    f = to_static(lambda x: x.sum())
    f(np.ones(1))
    oldest = weakref.ref(f.programs[0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(np.ones(n)) for n in (2, 3, 4, 5, 1)] == [2, 3, 4, 5, 1]
    assert [program.inputs[0].type.shape for program in f.programs] == [(4,), (5,), (1,)]
    (warning,) = caught
    assert "the shape of x changed" in str(warning.message)
    assert warning.filename == __file__
    gc.collect()
    assert oldest() is None


def test_a_number_that_changes_on_every_call_compiles_twice_in_all():
    f = to_static(lambda x, step: x * step)
    assert [f(np.ones(1), step)[0] for step in range(100)] == list(range(100))
    assert len(f.programs) == 2


def test_constant_recursion_within_the_limit_and_past_it():
    def power(x, n):
        return x if n == 0 else power(x, n - 1) + 1

    assert to_static(power)(np.zeros(1), 40) == 40
    with pytest.raises(ConversionError, match=f"more than {limits.NESTING} deep"):
        to_static(power)(np.zeros(1), 500)


def test_too_many_unrolled_ops(monkeypatch):
    def total(x, weights):
        for weight in weights:
            x = x * 0.5 + float(weight)
        return x

    monkeypatch.setattr(limits, "OPS", 200)
    weights = [str(n) for n in range(300)]
    with pytest.raises(ConversionError, match=r"(?s)operations.*Loop over an array"):
        to_static(total)(np.ones(2), weights)
    advised = to_static(total)(np.ones(2), np.array(weights, float))
    np.testing.assert_allclose(advised, total(np.ones(2), weights))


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


def test_a_hundred_thousand_warm_calls_do_not_grow_the_process():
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
    (memory, blocks), (memory_after, blocks_after) = size_after(5_000), size_after(100_000)
    assert (stats.calls, stats.failures) == (105_000, 10_500)
    assert blocks_after - blocks < 1_000
    assert memory_after - memory < 2_000_000


def test_too_much_work_on_constants(monkeypatch):
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    monkeypatch.setattr(limits, "STEPS", 2_000)
    assert to_static(lambda x: x * fibonacci(8))(np.float64(1)) == 21
    with pytest.raises(ConversionError, match="assignments and objects"):
        to_static(lambda x: x * fibonacci(40))(np.float64(1))
