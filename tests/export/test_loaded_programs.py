"""A loaded program does what the plain function does."""

import collections
import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import InputSpec, RunError

VECTOR, FOUR = InputSpec([None], "float64"), InputSpec([4], "float64")
MIXING = np.array([[0.5, 0.1, 0.0], [0.0, 0.4, 0.2], [0.3, 0.0, 0.1]])
Pair = collections.namedtuple("Pair", "low high")


class TooLarge(ValueError):
    pass


def settle(x):
    if x.min() < 0:
        raise TooLarge(f"{x.min():.1f} is negative, in a batch of {len(x)}")
    steps = 0
    while x.max() > 1:
        x = x @ MIXING
        steps += 1
    return x + 1e-12, steps


def test_one_file_serves_every_batch_in_a_new_process(tmp_path):
    tostatic.save(settle, tmp_path / "settle", [InputSpec([None, 3], "float64")])
    script = """
import numpy as np, sys, tostatic
settle = tostatic.load("settle")
for size in 1, 2, 7:
    x, steps = settle(np.arange(3.0 * size).reshape(size, 3) * 9)
    print(x.dtype, x.flags.writeable, steps, *x.ravel().tolist())
try:
    settle(-np.ones((2, 3)))
except ValueError as error:
    print(repr(error))
print(*settle["settle"].platforms)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    *lines, raised, platforms = run.stdout.decode().splitlines() or [run.stderr]
    for size, line in zip([1, 2, 7], lines, strict=True):
        want, steps = settle(np.arange(3.0 * size).reshape(size, 3) * 9)
        assert line.split()[:3] == ["float64", "True", str(steps)]
        np.testing.assert_allclose(np.float64(line.split()[3:]), want.ravel(), rtol=1e-14)
    assert raised == "ValueError('-1.0 is negative, in a batch of 2')"
    assert platforms == "cpu cuda tpu"


def test_the_size_is_never_baked_in(through_a_file):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += i * x[i]
        return (-total if x.shape[0] == 1 else total + 1), len(x), x[1:]

    loaded = through_a_file(f, [VECTOR])
    for size in (1, 2, 5, 7):
        np.testing.assert_equal(loaded(np.arange(size) + 2.0), f(np.arange(size) + 2.0))


@dataclasses.dataclass
class Summary:
    mean: float
    parts: list


def test_nested_and_keyword_arguments_and_results(through_a_file):
    def f(batch, *, scale):
        x, (y, z) = batch["x"], batch["rest"]
        return {"z": Pair(x * scale, y), "a": Summary(x.mean(), [z, None, "text"])}

    spec = {"x": VECTOR, "rest": (InputSpec([2], library="jax"), np.int8(1))}
    loaded = through_a_file(f, {"batch": spec, "scale": 2.0})
    y = jnp.ones(2)
    got = loaded(scale=0.5, batch={"x": np.array([2.0, 4.0]), "rest": (y, np.int8(7))})
    assert list(got) == ["z", "a"] and got["z"]._fields == ("low", "high")
    assert got["z"].low.tolist() == [1, 2] and got["z"].high is y
    assert type(got["a"]).__name__ == "Summary"
    assert vars(got["a"]) == {"mean": 3.0, "parts": [7, None, "text"]}


def test_the_spec_decides_the_library(through_a_file):
    def f(x):
        return x, x / 3

    for library, kind in [("numpy", np.ndarray), ("jax", jax.Array)]:
        loaded = through_a_file(f, [InputSpec([None], "int32", library=library)])
        for x in (np.arange(3, dtype="int32"), jnp.arange(3)):
            same, third = loaded(x)
            assert isinstance(same, kind) and isinstance(third, kind)
            assert third.dtype == ("float64" if library == "numpy" else "float32")


def test_the_spec_of_to_static_is_the_default(through_a_file):
    class Model:
        def __init__(self):
            self.w = np.float64(3)

        @tostatic.to_static(input_spec=[VECTOR])
        def forward(self, x):
            return x * self.w

    loaded = through_a_file(Model().forward)
    assert loaded(np.ones(2)).tolist() == [3, 3] and dict(loaded.weights) == {"self.w": 3}


def test_a_number_stays_open_unless_its_value_is_needed(through_a_file):
    loaded = through_a_file(lambda x, axis, power: x.sum(axis) ** power, [np.ones((2, 3)), 1, 2])
    assert loaded(np.ones((2, 3)), 1, 3).tolist() == [27, 27]
    with pytest.raises(
        ValueError, match="`axis` must be int 1, as when it was saved, but is int 0"
    ):
        loaded(np.ones((2, 3)), 0, 3)


def test_writes_reach_the_arguments_even_before_a_failure(through_a_file):
    def f(x, log, at):
        x[0] += 1
        log["calls"] += 1
        log["seen"].append(x[at])

    loaded = through_a_file(f, [FOUR, {"calls": 0, "seen": []}, 1])
    x, log = np.arange(4.0), {"calls": 5, "seen": ["old"]}
    loaded(x, log, 2)
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 4"):
        loaded(x, log, 9)
    assert x.tolist() == [2, 1, 2, 3] and log == {"calls": 7, "seen": ["old", 2]}


def test_results_of_run_time_size(through_a_file):
    def f(x):
        halves = []
        while x.max() > 1:
            tostatic.loop_options(max_steps=10)
            x = x / 2
            halves.append((len(halves), x[0]))
        return x[x > 0.3], halves, jnp.asarray(x)[: len(halves)]

    loaded = through_a_file(f, [FOUR])
    for top in (0.5, 3.0, 9.0):
        x = np.array([top, 0.5, 2 * top, 0])
        np.testing.assert_equal(*(jax.device_get(g(x)) for g in (loaded, f)))
    with pytest.raises(RunError, match="10"):
        loaded(np.full(4, 1e9))


def test_a_weakly_typed_result_stays_so(through_a_file):
    def scale(x):
        return jnp.where(x > 0, 2.0, 0.5), x * 2

    x, half = jnp.ones(2), jnp.ones(2, jnp.bfloat16)
    for ours, theirs in zip(through_a_file(scale, [x])(x), scale(x), strict=True):
        assert (ours * half).dtype == (theirs * half).dtype
