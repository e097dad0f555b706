"""NumPy loop nests with in-place writes, for `loop_gradient.py` to differentiate."""

import numpy as np


def recurrence(x):
    a = x.copy()
    for i in range(1, len(a)):
        a[i] += 0.5 * a[i - 1] * np.cos(x[i])
    return (a * a).sum()


def gauss_seidel(u):
    u = u.copy()
    for _ in range(4):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return (u * u).sum()


def time_warp(cost):
    total = np.zeros_like(cost)
    for i in range(1, len(cost)):
        for j in range(1, len(cost)):
            total[i, j] = cost[i, j] ** 2 + min(
                total[i - 1, j], total[i, j - 1], total[i - 1, j - 1]
            )
    return total.sum()


def elimination(a):
    n = len(a)
    a = a + n * np.eye(n, dtype=a.dtype)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return (a * a).sum()


def heat_by_rows(u):
    u = u.copy()
    for _ in range(4):
        for i in range(1, len(u) - 1):
            u[i] += 0.1 * np.tanh(u[i - 1] - 2 * u[i] + u[i + 1])
    return (u * u).sum()


def insertion_sort(x):
    a = x.copy()
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return (a * x).sum()


def relaxation(x):
    u, change, sweeps = np.zeros_like(x), x.max(), 0
    while change > 1e-4 and sweeps < 20:
        change, sweeps = x[0] * 0, sweeps + 1
        for i in range(1, len(x) - 1):
            new = (x[i] + u[i - 1] + u[i + 1]) / (3 + u[i] * u[i])
            if abs(new - u[i]) > change:
                change = abs(new - u[i])
            u[i] = new
    return (u * u).sum()


# The shapes of a small and a large input.
NESTS = {
    recurrence: [(20_000,), (200_000,)],
    gauss_seidel: [(100, 100), (300, 300)],
    time_warp: [(150, 150), (450, 450)],
    elimination: [(60, 60), (130, 130)],
    heat_by_rows: [(150, 150), (450, 450)],
    insertion_sort: [(500,), (1500,)],
    relaxation: [(2000,), (20_000,)],
}
