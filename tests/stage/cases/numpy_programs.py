"""NumPy as people write it: views, layouts, run-time sizes and whole algorithms."""

import numpy as np

from tests.conformance.harness import case


def matrices():
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(4, 4)) + shift,) for shift in (0.0, 1.0, -1.0)]


def vector_and_index():
    return [(np.arange(8.0) ** 2 - 9, np.int64(i)) for i in (2, 0, 7, -3, 11)]


@case(matrices)
def elimination_with_pivoting(a):
    n = len(a)
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.prod(np.diag(a))


def tall_matrices():
    rng = np.random.default_rng(1)
    return [(rng.normal(size=(9, 7)),) for _ in range(3)]


@case(tall_matrices)
def householder_reflections(a):
    r, q = a.copy(), np.eye(len(a))
    for k in range(a.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.sign(v[0]) * np.linalg.norm(v)
        v /= np.sqrt(v @ v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        q[:, k:] -= 2 * np.outer(q[:, k:] @ v, v)
    return q, np.triu(r)


@case(matrices)
def writes_through_every_kind_of_view(m):
    left, right = np.hsplit(m, 2)
    np.rot90(m)[0, 1] = 5.0
    if m.sum() > 0:
        np.flip(left, 0)[0] += 1
        right.T[::-1][0, ::2] = -1.0
    m[None, ..., 1].squeeze()[2] = 8.0
    m.flat[5] = 3.0
    np.fill_diagonal(m[1:, 1:], 0.0)
    d = m.diagonal()
    m[0, 0] = 7.0
    return d.sum(), np.broadcast_to(m[0], (2, 4)).sum(), list(m.flat)[3]


@case(matrices)
def read_only_view_rejects_a_write(m):
    if m.sum() < 0:
        m.diagonal()[0] = 1.0
    return m[0, 0]


@case(matrices)
def real_part_is_a_view(m):
    z = m + 1j
    z.real[0] = 0.0
    z.imag *= m
    return z


@case(matrices, may_refuse=True)
def layout_of_a_result_decides_whether_reshape_copies(m):
    y = m.T * 2
    flat = y.reshape(-1)
    flat[1] = 50.0
    return y


@case(matrices)
def view_or_new_array_by_path_then_written(m):
    row = m[1] if m.sum() > 0 else np.zeros(4)
    row += 1
    m[1, 0] = 9.0
    return row.sum()


@case(matrices)
def best_row_is_a_view_that_sees_later_writes(m):
    best = np.zeros(4)
    for row in np.concatenate([m, m]):
        if row.sum() > best.sum():
            best = row
    return best * 1


@case(vector_and_index)
def strided_and_reversed_slices_at_run_time(x, i):
    x[i::2] += 1
    x[i::-1] *= 2
    x[: i : abs(i) + 1] = 0.5
    return x[i:1:-2], x[-i:].cumsum(), x[i:][::-1][:2]


@case(vector_and_index)
def shrinking_view_in_a_while_loop(x, i):
    rest = x
    while len(rest) and rest[0] < i:
        rest = rest[1:]
    rest[:1] = 100.0
    return len(rest)


@case(lambda: [(np.int64(n),) for n in (30, 2, 50)])
def sieve_of_run_time_length(n):
    prime = np.ones(n + 1, bool)
    prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if prime[i]:
            prime[i * i :: i] = False
    return np.nonzero(prime)[0]


@case(vector_and_index)
def copy_outlives_the_argument_it_may_be(x, i):
    y = x
    for _ in range(i):
        y = y + 1
    y[0] = -1.0
    return y is x


@case(matrices)
def arrays_in_a_comprehension_keep_their_identity(m):
    rows = [np.zeros(3) for _ in range(8)]
    for i in range(8):
        rows[i][0] = m[i % 4, 0]
    first = rows[0]
    first += 1
    return np.array(rows)


@case(vector_and_index)
def appended_array_is_written_afterwards(x, i):
    trail = []
    for _ in range(6):
        x += 1
        trail.append(x)
    return np.array(trail)


@case(vector_and_index, may_refuse=True)
def appended_array_is_written_in_an_unbounded_loop(x, i):
    trail = [x]
    while x[0] < i:
        x += 4
        trail.append(x)
    return np.array(trail)


@case(matrices)
def index_tricks_and_callbacks(m):
    y, x = np.mgrid[0:4, 0:4]
    return (
        np.r_[m[0], 0, m[1, :2]],
        np.c_[m[0], m[1]],
        m[np.ix_([0, 2], [1, 3])],
        m[np.s_[1:3, ::2]] * (x + y)[:2, :2],
        np.apply_along_axis(lambda v: v.max() if v[0] > 0 else v.min(), 0, m),
        np.fromfunction(lambda i, j: i * m[0, 0] + j, (2, 2)),
        np.vectorize(lambda v: v if v > 0 else 0.0)(m),
        sum(m[i] for i in np.ndindex(2, 3)),
    )


@case(matrices)
def scalars_have_array_methods(m):
    s = m.sum()
    return s.astype(int), s.item(), s.round(1), s.shape, s.dtype == np.float64, np.float32(s) * 2


@case(matrices)
def lists_of_run_time_values_as_operands(m):
    return m[0] + [m[1, 1], 1, 2, 3], np.array([[m[0, 0], 0], [1, 2]]), np.max([m[0], m[1]], 0)


@case(matrices)
def shapes_halve_from_trip_to_trip(m):
    x = np.tile(m.ravel(), 8)
    while len(x) > 1:
        x = np.maximum(x[::2], x[1::2])
    return x


@case(matrices)
def large_constants_in_a_long_loop(m):
    grid = np.zeros((200, 200))
    grid[0] = 1.0
    for _ in range(300):
        grid[1:-1] = 0.5 * (grid[2:] + grid[:-2])
    return grid[:4, :4] * m


@case(matrices)
def failed_index_leaves_earlier_writes_only(m):
    for i in range(int(m.sum() > 0) + 4):
        m[0, 0] += 1
        m[i, 1] = i
        m[0, 2] += 1


@case(matrices)
def k_means_until_stable(m):
    points = np.concatenate([m, m + 3])
    centres = points[:2].copy()
    while True:
        labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        new = np.array([points[labels == k].mean(0) for k in range(2)])
        if np.allclose(new, centres):
            return centres, labels
        centres = new


@case(matrices)
def quicksort_with_a_stack(m):
    a, stack = m.ravel(), [(0, m.size - 1)]
    while stack:
        low, high = stack.pop()
        if low >= high:
            continue
        pivot, i = a[high], low
        for j in range(low, high):
            if a[j] < pivot:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[high] = a[high], a[i]
        stack += [(low, i - 1), (i + 1, high)]


@case(lambda: [(np.int64(n),) for n in (27, 1, 97, 6)])
def list_outgrows_its_first_capacity(n):
    trail = [n]
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        print(n, end=" ")
        trail.append(n)
    return trail


@case(matrices)
def rows_stacked_while_looping(m):
    found = np.empty((0, 4))
    for row in np.concatenate([m, -m]):
        if row.sum() > 0:
            found = np.vstack([found, row])
    return found, np.append(found[:, 0], 1.0)


@case(matrices)
def scratch_matrix_of_run_time_size(m):
    n = (m > 0).sum() % 5 + 1
    t = np.zeros((n, n))
    for i in range(n):
        t[i, : i + 1] = np.arange(i + 1)
    return t @ t.T, t.shape, t.T[0], t.ravel()
