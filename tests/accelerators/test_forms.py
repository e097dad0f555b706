"""The forms that programs get for an accelerator, run on the CPU and lowered for a TPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.accelerators import absent, programs
from tests.accelerators.programs import W
from tests.long_tier import later
from tests.passes.outlines import outline
from tostatic.backends.xla.words import Words
from tostatic.ir.ops import LOOPS

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")


def loops(form):
    return [op for op in form.program.body.walk() if op.name in LOOPS]


@pytest.mark.parametrize(
    "function", [programs.decodes_into_an_array, *later(programs.decodes_before_it_tests)]
)
def test_a_decoder_may_end_on_any_trip(function):
    tokens = np.asarray(function(W, -1)[0])[:40]
    form = absent.form_for_all(
        "gpu", function, [(W, jnp.int32(end)) for end in (-1, *tokens[[0, 1, 5, 39]])]
    )
    assert len(loops(form)) == 1 and "if" not in outline(loops(form)[0].blocks[0])


def test_what_the_last_trip_runs_for_nothing_neither_fails_nor_stores():
    def f(w, marks, count):
        h = w[0]
        for i in range(count[0]):
            marks[i] += 1
            if h[0] > 9:
                break
            h = programs.layers(w, h)
        return h

    form = absent.form_for_all(
        "gpu", f, [(W, np.zeros(4), np.array([count])) for count in (0, 2, 4, 5)]
    )
    assert len(loops(form)) == 1


@pytest.mark.parametrize(
    "function", [programs.asserts_before_a_store, *later(programs.asserts_last)]
)
def test_a_loop_that_goes_on_after_an_exception_raises_the_first(function):
    form = absent.form_for_all("gpu", function, [(W, jnp.float32(x)) for x in (9, 0, 0.5, 1.1)])
    assert [op.attrs["heeds_failures"] for op in loops(form)] == [False]


def test_and_writes_nothing_more_even_if_it_is_long():
    def f(a, where, limit):
        for i in range(1_000_000):
            a[where[i % 4]] += 1
            assert a[0] < limit[0], f"trip {i}"

    calls = [
        (np.zeros(9), np.array([0, 1, x, 3]), np.array([y]))
        for x, y in [(2, 9), (9, 9), (2, 60_000)]
    ]
    outer, inner = loops(absent.form_for_all("gpu", f, calls, is_chosen=True))
    assert outer.inputs[0].value > 1 and outer.inputs[0].value * inner.inputs[0].value == 10**6


def test_a_break_still_ends_a_counted_loop():
    def f(w, limit):
        for _ in range(50):
            w = w + 0.01 * jnp.tanh(w @ w)
            assert w.min() > -9
            if w.max() > limit:
                break
        return w

    (loop,) = loops(absent.form_for("gpu", f, W, jnp.float32(0.5)))
    assert loop.attrs["heeds_failures"]


def test_a_scalar_loop_stays_on_the_host_unless_the_device_was_chosen():
    key, function = jax.random.key(0), programs.smooths_noise
    for is_chosen in (False, True):
        form = absent.form_for("gpu", function, key, np.ones(200), is_chosen=is_chosen)
        assert [op.attrs.get("on_host", False) for op in loops(form)] == [not is_chosen]


def test_a_loop_on_the_host_fails_as_any_other_and_not_after_a_failure():
    def walks(key, follows, start):
        at, seen = follows[start[0]], np.zeros(len(follows), np.int64)
        while at:
            key, own = jax.random.split(key)
            seen[at] = int(jax.random.randint(own, (), 0, 99))
            at = follows[at]
        return seen, follows[start[1]]

    key, calls = (
        jax.random.key(0),
        [([1, 2, 0], [0, 0]), ([1, 7, 0], [0, 0]), ([1, 2, 1], [5, 0]), ([1, 2, 0], [0, 4])],
    )
    form = absent.form_for_all("gpu", walks, [(key, np.array(x), np.array(y)) for x, y in calls])
    assert all(op.attrs.get("on_host", False) for op in loops(form)[:1])


def test_one_that_draws_and_prints_does_so_in_order(capsys):
    def f(key, x, rng):
        print("before")
        scale = float(jax.random.uniform(key))
        for i in range(len(x)):
            x[i] += rng.random() * scale
            if i % 40 == 0:
                print(i, x[i], scale)
        print("after")

    form = absent.form_for("gpu", f, jax.random.key(0), np.ones(99), np.random.default_rng(0))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:5] == lines[5:] and all(op.attrs["on_host"] for op in loops(form))


def test_loops_on_large_arrays_or_in_jax_stay_on_the_device():
    def f(x, y):
        for _ in range(100):
            x = np.sqrt(x + x[::-1])
        for i in range(100):
            y = y.at[i % 7].add(y[0])
        return x, y

    form = absent.form_for("gpu", f, np.ones(200_000), jnp.ones(99) / 2.0**100)
    assert [op.attrs.get("on_host", False) for op in loops(form)] == [False, False]


def trains(w):
    best, losses = float("inf"), []
    for step in range(20):
        w = w / 3
        loss = float(w.sum())
        best = min(best, loss)
        losses.append(loss)
        print(f"step {step}: loss {loss:.3f}", best, -losses[0])
        if loss < 1e-3:
            break
    return w


def averages(w):
    total = 0.0
    for step in range(1, 5):
        total += float((w / step).sum())
        print(total / step, -step * 2**40)


def printed_for_tpu(function, capsys):
    form = absent.form_for("tpu", function, jnp.ones(4) / 7)
    lines = capsys.readouterr().out.splitlines()
    assert lines and lines[: len(lines) // 2] == lines[len(lines) // 2 :]
    text = absent.lowered_for_tpu(form)
    assert not re.search(r"bitcast_convert.*[fi]64>", text)
    return text


def test_a_float32_program_that_prints_has_no_float64_on_a_tpu(capsys):
    assert "f64" not in printed_for_tpu(trains, capsys)


def test_one_that_computes_with_python_floats_still_has_no_wide_bitcast(capsys):
    assert "f64" in printed_for_tpu(averages, capsys)


def test_a_float32_is_compared_with_a_python_float_exactly():
    def f(x):
        v = float(x)
        return v < 0.1, v <= 0.1, 0.1 < v, 0.1 <= v, v > 0.7, v >= 0.7, 0.7 > v, v == 0.1, v < 1e-60  # noqa: SIM300

    near = [np.nextafter(np.float32(x), np.float32(y)) for x in (0.1, 0.7) for y in (0, x, 1)]
    absent.form_for_all("tpu", f, [(jnp.float32(x),) for x in (*near, 0, np.nan)])


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize(
    "value",
    [
        np.array([np.pi, -0.0, np.inf, np.nan, -1e-9 / 3, 1e30]),
        np.array([-1, -(2**63), 2**40 + 5]),
        np.array(2**64 - 2, np.uint64),
        np.array([[np.pi - 1j / 3]]),
        np.array([0.1 + 2j], np.complex64),
    ],
    ids=lambda value: value.dtype.name,
)
def test_wide_values_reach_the_host_and_come_back(platform, value):
    words = Words(platform)
    with jax.enable_x64(True):
        type, packed = jax.typeof(value), jax.jit(words.pack)(value)
        back = jax.jit(lambda x: words.unpack(x, type))(words.write(value, type))
    assert packed.real.dtype.itemsize == 4 and packed.shape == words.write(value, type).shape
    for got in (words.read(packed, type), back):
        assert (got.shape, np.asarray(got).tobytes()) == (value.shape, value.tobytes())
