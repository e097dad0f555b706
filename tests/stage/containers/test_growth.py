"""Capacities, retries and bounds."""

import types

import jax
import numpy as np
import pytest

from tostatic import ConversionError, InputSpec, RunError, host_call, loop_options, to_static
from tostatic.base import limits


def halvings(x):
    trail = []
    while x > 1:
        x = x / 2
        trail.append(x)
    return trail


def test_a_new_length_within_the_capacity_compiles_nothing():
    compiled = to_static(halvings)
    compiled(np.float64(4))
    (program,) = compiled.programs
    assert compiled(np.float64(2**60)) == halvings(np.float64(2**60))
    assert compiled.programs == [program]


def test_a_larger_capacity_is_remembered():
    compiled, large = to_static(halvings), np.float64(2.0**900)
    assert compiled(large) == halvings(large)
    (program,) = compiled.programs
    assert compiled(large / 8) == halvings(large / 8)
    assert compiled.programs == [program]


def test_a_retry_repeats_no_effect(capsys):
    calls = []

    def walk(n, rng, counts, state):
        trail = []
        state.walks += 1
        while len(trail) < n:
            print(len(trail))
            counts[0] += 1
            host_call(calls.append, len(trail))
            trail.append(rng.random())
        return trail

    def observed(function):
        calls.clear()
        rng, counts, state = np.random.default_rng(0), np.zeros(1), types.SimpleNamespace(walks=0)
        trail = function(np.int64(300), rng, counts, state)
        return trail, rng.random(), counts[0], state.walks, calls[:], capsys.readouterr().out

    assert observed(to_static(walk)) == observed(walk)


def bounded(x, counts):
    while x > 1:
        loop_options(max_steps=5)
        x = x / 2
        counts[0] += 1
    return x


def test_reaching_a_stated_bound_raises_and_earlier_writes_stand():
    compiled, counts = to_static(bounded), np.zeros(1)
    assert compiled(np.float64(32), counts) == 1
    with pytest.raises(RunError, match="5 steps"):
        compiled(np.float64(33), counts)
    assert counts[0] == 10


def test_a_bound_holds_for_a_counted_loop_too():
    def total(n):
        result = 0
        for i in range(n):
            loop_options(max_steps=3, unroll=2)
            result += i
        return result

    assert to_static(total)(3) == to_static(total)(np.int64(3)) == 3
    for n in (4, np.int64(4)):
        with pytest.raises(RunError):
            to_static(total)(n)


def test_growth_past_the_memory_limit_raises(monkeypatch):
    def endless(x):
        trail = []
        while x[0] > 0:
            trail.append(x * 2)
        return trail

    monkeypatch.setattr(limits, "GROWTH_BYTES", 2**20)
    compiled = to_static(endless)
    with pytest.raises(RunError, match="limit"):
        compiled(np.ones(100))
    assert compiled(-np.ones(100)) == []


def test_a_matrix_of_run_time_size_meets_the_limit_too(monkeypatch):
    monkeypatch.setattr(limits, "GROWTH_BYTES", 2**20)
    with pytest.raises(RunError, match="(?s)limit.*test_growth.py"):
        to_static(lambda n: np.ones((n, n)).sum())(np.int64(2000))


def test_a_billion_trips_make_the_program_that_a_million_do():
    def damped(x, trips):
        for i in range(trips):
            x = x * 0.5 + i
        return x

    texts = [to_static(damped).lower(np.ones(3), n).as_text() for n in (10**6, 10**9)]
    assert texts[0].count("\n") == texts[1].count("\n")


def test_an_exception_in_a_host_call_is_the_programs_own():
    def check(value):
        if value > 1:
            raise KeyError("too large")
        return value

    def fill(x):
        for i in range(len(x)):
            x[i] = host_call(check, x[i], result=InputSpec((), "float64")) + 10

    x = np.arange(6.0)
    with pytest.raises(KeyError, match="too large"):
        to_static(fill)(x)
    assert x.tolist() == [10, 11, 2, 3, 4, 5]


def test_an_exception_in_a_host_call_does_not_pass_a_handler_unnoticed():
    def guarded(x):
        try:
            return host_call(int, str(x[0]), result=InputSpec((), "int64"))
        except ValueError as error:
            return len(error.args)

    with pytest.raises(RunError, match=r"(?s)no compiled `try`.*test_growth.py") as raised:
        to_static(guarded)(np.array([1.5]))
    assert isinstance(raised.value.__cause__, ValueError)


def test_a_host_call_that_changes_its_copy_of_an_argument_says_so():
    def lossy(x):
        host_call(np.ndarray.fill, y := x * 2, 7.0)
        return y

    with pytest.raises(RunError, match="changed an argument"):
        to_static(lossy)(np.ones(2))


def test_padding_reaches_no_gradient():
    @to_static
    def loss(x, n):
        return jax.numpy.sqrt(x[:n]).sum()

    x = jax.numpy.array([4.0, 0.0, -1.0])
    assert jax.grad(loss)(x, jax.numpy.int32(1)).tolist() == [0.25, 0, 0]


def test_an_array_of_run_time_size_is_no_float():
    with pytest.raises((TypeError, ConversionError), match=r"0-dimensional|\.item\(\)"):
        to_static(lambda x: float(x[x > 0]))(np.arange(3.0))
