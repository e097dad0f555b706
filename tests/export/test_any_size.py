"""A saved program takes any size, 0 included, and grows what has no bound."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tests.conformance.harness import Work
from tostatic import InputSpec, RunError
from tostatic.base import limits


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LARGER_PROGRAMS", 2)  # Each program takes time to make.

    def save_and_load(function, *specs):
        tostatic.save(function, tmp_path / "f", specs, platforms=["cpu"])
        return tostatic.load(tmp_path / "f")

    return save_and_load


def assert_agrees(function, program, *args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    np.testing.assert_equal((program(*ours), ours), (function(*theirs), theirs))


def test_masks_and_stores_along_an_open_axis(loaded):
    def f(x, y):
        x[x < 0] = 0
        return np.nonzero(x)[0], y[y > x.sum()], x[: len(y)]

    program = loaded(f, *[InputSpec([None], "float64")] * 2)
    for n, m in [(0, 0), (1, 5), (70, 0), (3, 200)]:
        assert_agrees(f, program, np.arange(n) % 3 - 1.0, np.arange(m, dtype=float))
    with pytest.raises(ValueError, match="`y` has an open size of 9000, .* up to 256"):
        program(np.ones(1), np.ones(9000))


def test_a_buffer_for_a_prompt(loaded):
    def f(prompt):
        return jnp.zeros(12, jnp.int32).at[: len(prompt)].set(prompt)

    program = loaded(f, InputSpec([None], "int32", library="jax"))
    for n in (0, 1, 12):
        np.testing.assert_array_equal(program(jnp.arange(n)), f(jnp.arange(n)))
    np.testing.assert_array_equal(jax.jit(program)(jnp.arange(5)), f(jnp.arange(5)))
    with pytest.raises(ValueError):
        program(jnp.arange(13))


def test_a_symbolic_size_may_be_zero(loaded):
    def f(x, y):
        return x.sum(axis=0), y.max()

    program = loaded(f, InputSpec([None, 2], "float64"), InputSpec([None], "float64"))
    assert not program["f"].saved.rooms
    assert_agrees(f, program, np.ones((0, 2)), np.ones(3))
    with pytest.raises(ValueError, match="zero-size array"):
        program(np.ones((0, 2)), np.ones(0))


def test_new_sizes_share_programs_until_one_has_paid_for_its_own(loaded, monkeypatch):
    def f(x, keys):
        return x - x.mean(axis=0), jax.vmap(jax.random.bits)(keys)

    def compilations(sizes):
        calls = [(jax.device_put(rows[:n]), jax.random.wrap_key_data(words[:n])) for n in sizes]
        before = Work.compilations
        results = [program(*args) for args in calls]
        count = Work.compilations - before
        for n, (centred, bits) in zip(sizes, results):
            np.testing.assert_allclose(centred, rows[:n] - rows[:n].mean(axis=0), atol=1e-4)
            np.testing.assert_array_equal(bits, np.asarray(all_bits)[:n])
        return count

    Work(f)
    rows, words = np.arange(600, dtype="float32").reshape(-1, 2), np.ones((300, 2), "uint32")
    words[:, 0] = range(300)
    all_bits = f(rows, jax.random.wrap_key_data(words))[1]
    specs = InputSpec(["n", 2], library="jax"), InputSpec(["n"], "key<fry>", library="jax")
    program = loaded(f, *specs)
    assert compilations(range(2, 128, 9)) == 3  # The first exactly, and then two ranges.
    assert compilations([2, 3, 65]) == 0
    assert compilations([300]) == 1  # Past the last range.
    monkeypatch.setattr(program["f"]._padding._accounts, "price", 0)
    assert [compilations([7]) for _ in range(3)] == [0, 1, 0]


def test_padding_does_not_show_in_identities_weak_types_or_views(loaded):
    def f(x, matrix):
        return x, jnp.full(len(x), 1.0), np.asfortranarray(matrix), np.atleast_3d(matrix)

    program = loaded(f, InputSpec(["n"], library="jax"), InputSpec(["n", 2], "float64"))
    for n in (3, 4):
        same, full, fortran, view = program(x := jnp.ones(n), matrix := np.ones((n, 2)))
        assert same is x and full.weak_type and full.shape == (n,)
        assert fortran.flags.f_contiguous and np.shares_memory(view, matrix)


def test_a_list_grows_and_each_write_is_made_once(loaded):
    def f(counts):
        counts[1] += 1
        trail, n = [], counts[0]
        while n > 0:
            trail.append(n := n - 1)
        return np.array(trail)

    program = loaded(f, np.zeros(2, int))
    for n in (3, 700, 5):
        assert_agrees(f, program, np.array([n, 0]))
    with pytest.raises(RunError, match="outgrew the 4096 items"):
        program(np.array([5000, 0]))
