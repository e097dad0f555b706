"""Many threads compile and call at once."""

import sys
import types

import jax.numpy as jnp
import numpy as np
import pytest

from tests.api.callers import check_one_call, in_threads, running_peak
from tostatic import ProgramTranslator, enable_to_static, host_call, to_static
from tostatic.base import limits


def test_threads_share_one_program_for_each_kind_of_call(monkeypatch):
    monkeypatch.setattr(limits, "WORN_SIZES", 0)  # How long a call takes must not matter.
    f = to_static(running_peak)

    def work(number):
        rng = np.random.default_rng(number)
        for trip in range(60):
            check_one_call(f, rng, 40 + (number + trip) % 3)

    in_threads(work)
    assert len(f.programs) == 2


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
