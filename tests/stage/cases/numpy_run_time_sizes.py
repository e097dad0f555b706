"""NumPy calls that the tables cannot replay: embedded in larger ones, or compiled from source."""

import numpy as np

from tests.conformance.harness import case


def vectors():
    """A mask `x > -0.3` keeps some, one, none or all of them."""
    shifts = (0, 0), (2, -1), (3, -9), (5, 2), (6, -1.6)
    return [(np.random.default_rng(seed).normal(size=9) + shift,) for seed, shift in shifts]


def matrices():
    return [(np.random.default_rng(seed).normal(size=(5, 5)),) for seed in range(4)]


@case(vectors)
def gaps_filled_and_fitted(x):
    t, bad = np.arange(9.0), x <= -0.3
    x[bad] = np.interp(t[bad], t[~bad], x[~bad])
    return np.polyfit(t[~bad], x[~bad] ** 3, 1), np.gradient(x[~bad])


@case(vectors)
def convolutions(x):
    y, head = x[x > -0.3], x[: np.argmax(x)]
    return (
        np.convolve(y, x[:4], "same"),
        np.correlate(head, y, "same"),
        np.convolve(y, head, "valid"),
    )


@case(vectors)
def square_corners(x):
    corner = x.reshape(3, 3)[: np.argmax(x) % 4, : np.argmax(x) % 4]
    return np.linalg.inv(corner), np.linalg.det(corner), np.linalg.eigh(corner)


@case(vectors)
def operands_that_may_not_fit(x):
    return np.linalg.solve(x.reshape(3, 3)[: np.argmax(x)], x[:3])


@case(vectors)
def least_squares_of_any_height(x):
    y = x[x > -0.3]
    return np.linalg.lstsq(np.c_[y, y**2, y**3], y + 1), np.linalg.pinv(np.c_[y, y**2])


@case(matrices)
def active_set(a):
    h = a @ a.T + np.eye(5)
    free = a[0] > -0.3
    x = np.zeros(5)
    x[free] = np.linalg.solve(h[np.ix_(free, free)], a[1][free])
    return x


@case(matrices)
def matching_pursuit(a):
    y = a[:, 1] * 2 - a[:, 3]
    support, r = [], y.copy()
    while np.linalg.norm(r) > 1e-6 and len(support) < 4:
        support.append(int(np.argmax(np.abs(a.T @ r))))
        coef, *_ = np.linalg.lstsq(a[:, support], y, rcond=None)
        r = y - a[:, support] @ coef
    return support, np.round(coef, 6) + 0.5


@case(vectors)
def run_time_shapes_positions_and_widths(x):
    y, k = x[x > -0.3], np.argmax(x)
    padded = np.pad(y, (0, 9 - len(y)), constant_values=-1)
    inserted = np.insert(x.reshape(3, 3), k % 5 - 2, [5, 6, 7], axis=1)
    return (
        padded,
        inserted,
        x[: k // 2 * 2].reshape(2, k // 2),
        np.tile(y, 2),
        y.reshape(len(y), -1),
    )


@case(vectors, may_refuse=True)
def a_write_through_a_run_time_shape(x):
    k = np.argmax(x)
    x[:k].reshape(k, 1)[...] = 0
    return x.sum()


@case(vectors)
def numpys_own_python(x):
    ramp = np.piecewise(x, [x < 0, x >= 0], [lambda v: -v, lambda v: v * 2])
    parts = np.split(x, [np.argmax(x), 7])
    return ramp, [part.sum() for part in parts], np.polynomial.chebyshev.chebval(x, x[:4])


@case(vectors)
def assertions_run_on_every_call(x):
    try:
        np.testing.assert_array_less(x, 1.0)
    except AssertionError:
        x[0] = 0
    np.testing.assert_allclose(x.min(), 0, atol=5)


class Overriding:
    def __array_function__(self, function, types, args, kwargs):
        return -1.0

    def mean(self, **_):
        return 1.0


@case(vectors, may_refuse=True)
def an_override_is_not_bypassed(x):
    return x * np.mean(Overriding())


@case(vectors)
def piecewise_of_one_number(x):
    return np.piecewise(x[0], [x[0] < 0.2], [1, lambda t: t * 2])


@case(matrices)
def a_mask_takes_no_matrix(m):
    m[m > 0] = np.ones((1, 1))


@case(vectors)
def diagonals(x):
    kept = x[x > -0.3]
    table = np.outer(kept, kept + 1)
    return np.diag(table), table.diagonal(1), np.trace(table), np.diag(kept, -1)


@case(vectors)
def a_sorted_book(x):
    book = np.sort(x[x > -0.3])
    places = np.searchsorted(book, [np.nan, 0.0, np.inf]), book.searchsorted(book, "right")
    for value in x[:3]:
        book = np.insert(book, np.searchsorted(book, value), value)
    return book, places


@case(vectors)
def scatters_of_a_selection(x):
    near, forces, most = x > -0.3, np.zeros((3, 2)), np.ones(3, int)
    owners = np.arange(9) % 3
    np.add.at(forces, owners[near], x[near, None])
    np.bitwise_xor.at(most, owners[near], np.arange(9)[near])
    np.negative.at(x, near)
    return forces, most


@case(vectors)
def padded_in_each_mode(x):
    kept, width = x[x > -0.3], np.argmax(x)
    modes = "edge", "wrap", "reflect", "symmetric"
    return [np.pad(kept, (width, 2), mode) for mode in modes], np.pad(np.diag(x), width, "edge")


@case(vectors)
def a_diagonal_takes_no_write(x):
    kept = x[x > -0.3]
    np.diag(np.outer(kept, kept))[:] = 0


@case(vectors, may_refuse=True)
def a_diagonal_sees_a_later_write(x):
    kept = x[x > -0.3]
    table = np.outer(kept, kept)
    diagonal = table.diagonal()
    table += 1
    return diagonal


def tenths():
    return [(np.random.default_rng(seed).integers(-10, 11, 30) / 10,) for seed in range(8)]


@case(tenths, programs=2)
def values_on_the_edges_of_bins(x):
    """An edge that is off in its last bit moves a count."""
    low = x[0] - 2
    grids = np.arange(low, low + 4, 0.1), np.linspace(low, low + 4, 41 - 20 * np.argmax(x[:2]))
    return np.histogram(x)[0], [np.searchsorted(grid, x) for grid in grids]
