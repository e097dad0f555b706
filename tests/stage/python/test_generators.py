"""Generators that are stepped in run-time loops and branches.

By default a sample of the programs runs. With `TOSTATIC_LONG=1`, all do, with and without kernels.
"""

import contextlib
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.agreement import agree, refuses
from tests.long_tier import LONG
from tests.stage.python import generator_programs
from tests.stage.python.generator_programs import logged, positives
from tostatic import RunError, to_static

SAMPLE = """stepped_in_one_arm exhaustion_raises returned_value two_are_zipped delegates
    sliced_then_used_again left_and_taken_up_again made_again_at_its_end sent_through_a_delegate
    sent_before_the_start yields_inside_expressions closures_share_its_variables two_names_for_one
    an_exception_finishes_it stop_iteration_does_not_leak yields_in_a_handler closed_after_a_break
    with_around_a_yield an_exception_is_thrown_in""".split()  # noqa: SIM905
PROGRAMS = [
    name
    for name, value in vars(generator_programs).items()
    if inspect.isfunction(value) and value.__code__.co_varnames[:2] == ("x", "n")
]


def calls():
    rng = np.random.default_rng(1)
    return [(rng.normal(size=12) * 1.3, np.int64(n)) for n in (5, 0, 12, 3, 9, 1)]


@pytest.mark.parametrize("kernels", "10" if LONG else "1")
@pytest.mark.parametrize("name", PROGRAMS if LONG else SAMPLE)
def test_compiled_does_what_plain_does(name, kernels, monkeypatch, verify_after_each_pass):
    monkeypatch.setenv("TOSTATIC_KERNELS", kernels)
    agree(getattr(generator_programs, name), calls)


def test_a_pipeline_has_one_copy_of_each_stage():
    def f(x, n):
        stream, total = iter(x), 0.0
        for _ in range(4):
            stream = (np.tanh(value) for value in stream if value > -1)
        for _ in range(n):
            total += next(stream, 0.0)
        return total

    assert str(to_static(f).get_program(*calls()[0])).count("tanh") == 4


def test_the_gradient_goes_through_the_steps():
    def powers(x):
        power = x
        while True:
            yield power
            power = power * x

    def f(x):
        stream, total = powers(x), x
        while total < 9:
            total = total + next(stream)
        return total

    x = jnp.float32(1.25)
    assert jax.grad(to_static(f))(x) == pytest.approx(jax.grad(f)(x))


def test_a_clean_up_is_never_left_out():
    def surely(x, log):
        stream = logged(np.arange(1.0, 3.0).tolist(), log)
        return x * next(stream)

    def maybe(x, n):
        stream = logged(x, log := [])
        for _ in range(n):
            next(stream, None)
        return log

    refuses(surely, np.ones(3), [], match="left suspended inside `try` or `with`")
    compiled = to_static(maybe)
    assert compiled(np.ones(3), np.int64(4)) == [1, 2, 3]
    with pytest.raises(RunError, match="Call its `close`"):
        compiled(np.ones(3), np.int64(2))


def test_an_exception_that_ends_the_call_closes_a_suspended_generator():
    def values(x, state):
        try:
            yield from x
        finally:
            state["closed"] += 1

    def f(x, table, state):
        stream, total = values(x, state), 0
        for _ in x:
            total += table[next(stream)]
            assert total < 9
        stream.close()
        return total

    compiled, table = to_static(f), np.arange(6)
    for items, error in [([0, 1, 2], None), ([0, 7, 2], IndexError), ([5, 5, 0], AssertionError)]:
        state = {"closed": 0}
        with pytest.raises(error) if error else contextlib.nullcontext():
            compiled(np.array(items), table, state)
        assert state == {"closed": 1}


def yields_in_finally(x):
    try:
        yield x
    finally:
        yield -x


def quietly(x):
    with np.errstate(all="ignore"):
        yield x


def managed(x):
    with contextlib.contextmanager(positives)(x):
        yield x


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (yields_in_finally, "a `yield` in this place"),
        (quietly, "this context manager"),
        (managed, "this context manager"),
    ],
)
def test_what_cannot_be_resumed_is_refused(generator, message):
    def f(x):
        stream = generator(x)
        return next(stream), list(stream)

    refuses(f, np.ones(1), match=message)
