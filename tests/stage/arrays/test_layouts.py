"""A new array comes back in the order that NumPy gives it, which decides what is a view of it."""

import itertools

import jax
import numpy as np
import pytest
import scipy.linalg

import tostatic

C = np.arange(24.0).reshape(2, 3, 4)


def filled_in_a_loop(m):
    out = np.zeros(m.shape, order="F")
    for i in range(int(m.max()) % 2 + 1):
        out[i] = m[i]
    return out


def written_through_a_reshape(m):
    doubled = m * 2
    doubled.reshape(-1)[0] = 7
    return doubled


def written_in_fortran_order(m):
    picked = m[:, :, [0, 2]]
    picked.reshape(-1)[0] = 7
    doubled = m * 2
    doubled.reshape(6, 4, order="F")[1] = picked.sum()
    return doubled


FUNCTIONS = {
    "asfortranarray": lambda m: np.asfortranarray(m + 1),
    "copy": lambda m: m.copy("F"),
    "ufunc": lambda m: np.sqrt(m) * m.max(),
    "broadcast": lambda m: m + m[0, 0],
    "transposed": lambda m: m.T * 2,
    "two orders": lambda m: m + C,
    "astype": lambda m: m.astype(np.float32),
    "zeros_like": lambda m: np.zeros_like(m),
    "where": lambda m: np.where(m > 3, m, 0),
    "view of it": lambda m: (m * 2)[1:, ::2],
    "loop": filled_in_a_loop,
    "write": written_through_a_reshape,
    "fancy index": lambda m: m[:, [0, 2]],
    "join": lambda m: np.concatenate([m, m], 1),
    "reshape": lambda m: m.reshape(4, 6, order="F"),
    "write in F order": written_in_fortran_order,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_strides_are_numpys(name):
    compiled = tostatic.to_static(FUNCTIONS[name])
    for m in (np.asfortranarray(C), C.swapaxes(0, 1).copy().swapaxes(0, 1)):
        got, wanted = compiled(m), FUNCTIONS[name](m)
        assert got.strides == wanted.strides and np.array_equal(got, wanted)


def test_in_a_saved_program(tmp_path):
    spec = [tostatic.InputSpec([None, 3, 4], "float64")]
    tostatic.save(FUNCTIONS["asfortranarray"], tmp_path / "file", spec)
    got = tostatic.load(tmp_path / "file")(C)
    assert got.flags.f_contiguous and np.array_equal(got, C + 1)


def turned_in_a_loop(m, n):
    x = m[:, :4] * 2
    for _ in range(n):
        x = x.T * 2
    return x, np.concatenate([x, x + 1])


def with_run_time_sizes(m, n):
    return m[:, m[0] > n], m[:, :n].copy().T, [m.T * i for i in range(n)]


def of_two_orders_in_containers(m, n):
    kept, by_key = [], {}
    for i in range(n):
        kept.append((m if i % 2 else np.asfortranarray(m))[:n] * i)
        by_key[i] = m.copy("F") if i % 2 else m * i
    return kept, kept[0] + 1, by_key, by_key[1] * 2


def of_a_slice_that_may_be_whole(m, n):
    part = m[:, :3].T[:n]
    whole = np.asfortranarray(m[:3])[:n]
    factor, _ = scipy.linalg.cho_factor(np.eye(3, dtype=int) * n)
    return np.pad(part, 1), np.pad(whole, 1), whole.copy("A"), factor


def reshaped_beside_its_source(m, n):
    x = m * 2
    return x.reshape(n, -1), x, x.reshape(-1, n)[1:], m.T.reshape(n, -1)


def reshaped_in_a_loop(m, n):
    x, old = m * 2, m.reshape(n, -1)
    new = x.reshape(n, -1)
    for i in range(2, n):
        x = x + 1
        old, new = m.reshape(i, -1), x.reshape(i, -1)
    return x, old, new


def grown_or_not(m, n):
    first = grown = m.flatten()
    for _ in range(2, n):
        grown = np.append(grown, 1.0)
    return grown, first


def reshaped_again_and_again(m, n):
    for i in range(n):
        m = m.reshape(i + 1, -1)
    return m


def memory(function, n):
    m = np.arange(24.0).reshape(4, 6)
    found = jax.tree.leaves([m, function(m, np.int64(n))])
    pairs = [(a is b, np.shares_memory(a, b)) for a, b in itertools.combinations(found, 2)]
    return [(x.tolist(), x.flags.c_contiguous, x.flags.f_contiguous) for x in found], pairs


@pytest.mark.parametrize(
    "function",
    [
        turned_in_a_loop,
        with_run_time_sizes,
        of_two_orders_in_containers,
        of_a_slice_that_may_be_whole,
        reshaped_beside_its_source,
        reshaped_in_a_loop,
        grown_or_not,
    ],
)
def test_orders_and_views_that_run_time_values_decide(function):
    compiled = tostatic.to_static(function)
    for n in (2, 3):
        assert memory(compiled, n) == memory(function, n)


def reshaped_within_bounds(m, n):
    x = m * 2
    return x.reshape(min(max(n, 1), 4), -1), x, m.reshape(min(max(n, 1), 4), -1)


@pytest.mark.parametrize("function", [turned_in_a_loop, reshaped_within_bounds])
def test_orders_and_views_are_saved(function, tmp_path):
    tostatic.save(function, tmp_path / "file", [np.zeros((4, 6)), np.int64(0)])
    assert memory(tostatic.load(tmp_path / "file"), 3) == memory(function, 3)


def test_a_shape_that_is_held_in_an_array():
    def counts(m, n):
        return m.reshape(np.array([n, -1])), np.histogram2d(m[0, :n], m[1, :n], bins=2)[0].copy()

    assert memory(tostatic.to_static(counts), 3) == memory(counts, 3)


def test_an_endless_chain_of_views_is_refused_only_if_the_caller_could_tell():
    with pytest.raises(tostatic.ToStaticError, match="view of what it was on the trip before"):
        memory(tostatic.to_static(reshaped_again_and_again), 3)

    def way_out(m, n):
        return reshaped_again_and_again(m.copy(), n)

    assert memory(tostatic.to_static(way_out), 3) == memory(way_out, 3)
