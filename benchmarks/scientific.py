"""More NumPy programs, as scientists write them. Numba compiles each one unchanged."""

import numpy as np


def jacobi(grid):
    u, new = grid.copy(), grid.copy()
    for _ in range(10):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u[:] = new
    return u


def gauss_seidel(grid):
    u = grid.copy()
    for _ in range(10):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def tridiagonal(below, diagonal, above, right):
    d, x = diagonal.copy(), right.copy()
    for i in range(1, len(x)):
        w = below[i] / d[i - 1]
        d[i] -= w * above[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= d[-1]
    for i in range(len(x) - 2, -1, -1):
        x[i] = (x[i] - above[i] * x[i + 1]) / d[i]
    return x


def forward_substitution(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - np.dot(lower[i, :i], x[:i])) / lower[i, i]
    return x


def lu(matrix):
    a = matrix.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                table[i, j] = table[i - 1, j - 1]
            else:
                table[i, j] = 1 + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
    return table[-1, -1]


def knapsack(weights, values):
    best = np.zeros(2001)
    for i in range(len(weights)):
        for room in range(2000, weights[i] - 1, -1):
            best[room] = max(best[room], best[room - weights[i]] + values[i])
    return best[-1]


def floyd_warshall(edges):
    d = edges.copy()
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


def n_body(positions, masses):
    force = np.zeros_like(positions)
    for i in range(len(masses)):
        for j in range(len(masses)):
            if i != j:
                r = positions[j] - positions[i]
                force[i] += masses[j] * r / (np.sum(r * r) + 1e-3) ** 1.5
    return force


def sparse_product(starts, columns, entries, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        for k in range(starts[row], starts[row + 1]):
            y[row] += entries[k] * x[columns[k]]
    return y


def sieve(flags):
    is_prime = flags.copy()
    for p in range(2, len(is_prime)):
        if is_prime[p]:
            for multiple in range(p * p, len(is_prime), p):
                is_prime[multiple] = False
    return is_prime[2:].sum()


def lorenz(start):
    path = np.zeros((20000, 3))
    x, y, z = start[0], start[1], start[2]
    for step in range(len(path)):
        x, y, z = x + 1e-3 * (y - x), y + 1e-4 * (x * (28 - z) - y), z + 1e-4 * (x * y - 8 / 3 * z)
        path[step, 0], path[step, 1], path[step, 2] = x, y, z
    return path


def inputs():
    """Arguments for each program, by its name."""
    rng = np.random.default_rng(0)
    random, integers = rng.random, rng.integers
    starts = np.concatenate([[0], np.cumsum(integers(1, 20, 10000))])
    return {
        "jacobi": (random((100, 100)),),
        "gauss_seidel": (random((100, 100)),),
        "tridiagonal": (random(50000), 3 + random(50000), random(50000), random(50000)),
        "forward_substitution": (np.tril(random((1000, 1000))) + 1000 * np.eye(1000), random(1000)),
        "lu": (random((80, 80)) + 80 * np.eye(80),),
        "edit_distance": (integers(0, 4, 400), integers(0, 4, 400)),
        "knapsack": (integers(1, 100, 100), random(100)),
        "floyd_warshall": (random((60, 60)),),
        "n_body": (random((150, 3)), random(150)),
        "sparse_product": (
            starts,
            integers(0, 10000, starts[-1]),
            random(starts[-1]),
            random(10000),
        ),
        "sieve": (np.ones(300000, bool),),
        "lorenz": (np.ones(3),),
    }
