"""Long loops are shared among the cores if their trips are independent, and only then."""

import concurrent.futures
import os
import signal
import threading

import jax
import numpy as np
import pytest

from tests.backends.kernel.compared import agrees, kernel_of
from tostatic import to_static

M = np.random.default_rng(0).integers(0, 500, (500, 500))


def by_rows(m):
    out = np.zeros_like(m)
    for i in range(1, len(m)):
        for j in range(len(m)):
            out[i, j] = out[i, j // 2] + m[j, i] + m[i - 1, j]
    return out


def by_columns_in_place(m):
    for j in range(len(m)):
        for i in range(1, len(m)):
            m[i, j] += m[i - 1, j]


def from_the_row_before(m):
    for i in range(1, len(m)):
        for j in range(len(m)):
            m[i, j] += m[i - 1, j]


def across_the_diagonal(m):
    for i in range(len(m)):
        for j in range(len(m)):
            m[i, j] += m[j, i]


def in_two_shapes(m):
    for i in range(len(m)):
        m[:, i] = 1
        m.reshape(-1)[i] += 2


def into_one_row(m):
    out = np.zeros_like(m)
    for i in range(len(m)):
        for j in range(len(m)):
            out[i // 2, j] = out[i // 2, j] * 2 + m[i, j]
    return out


def looked_up(m):
    out = np.zeros_like(m)
    for i in range(len(m)):
        for j in range(len(m)):
            out[i, j] = m[0, m[i, j]]
    return out


def looked_up_in_place(m):
    for i in range(len(m)):
        for j in range(len(m)):
            m[i, j] = m[i, m[i, j]]


@pytest.mark.parametrize(
    ("function", "is_shared"),
    [
        (by_rows, True),
        (by_columns_in_place, True),
        (looked_up, True),
        (from_the_row_before, False),
        (across_the_diagonal, False),
        (in_two_shapes, False),
        (into_one_row, False),
        (looked_up_in_place, False),
    ],
)
def test_only_independent_trips_are_shared(function, is_shared):
    assert bool(agrees(function, M).module.shared) == is_shared


@pytest.mark.parametrize("function", [looked_up, looked_up_in_place])
def test_the_earliest_failure_counts(function):
    m = M.copy()
    m[240, 499], m[499, 0] = 700, 800
    agrees(function, m)


def test_a_long_sum_is_as_close_as_numpys_and_the_same_each_time():
    x, compiled = np.full(20_000_000, 0.1, np.float32), to_static(lambda x: x.sum())
    assert abs(compiled(x) / 2e6 - 1) < 1e-6 and len({compiled(x) for _ in range(3)}) == 1


def test_callers_on_several_threads_get_their_own_results():
    compiled = to_static(by_rows)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: compiled(M + k), range(12)))
    for k, result in enumerate(results):
        np.testing.assert_equal(result, compiled(M + k))


def test_ctrl_c_stops_every_thread(request):
    # A process that is started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def spin(counts):
        out = np.zeros(len(counts))
        for i in range(len(counts)):
            for j in range(counts[i]):
                out[i] += np.sin(j)
        return out

    compiled, counts = to_static(spin), np.zeros(20_000, int)
    compiled(counts)
    assert kernel_of(compiled).module.shared
    counts[-1] = 10**15  # Another thread takes it, while the caller's only waits.
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(counts)
    assert not compiled(counts * 0).any()


def test_a_kernel_does_not_queue_behind_the_work_of_jax():
    def leaves_work_pending():
        pending = busy(square)
        assert doubled(M[0, :3]).tolist() == (2 * M[0, :3]).tolist()
        return not pending.is_ready()

    busy, square = jax.jit(lambda a: a @ a @ a), jax.numpy.ones((1500, 1500))
    doubled = to_static(lambda x: 2 * x)
    assert any(leaves_work_pending() for _ in range(5))  # The first call compiles.
