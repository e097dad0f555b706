"""Whole algorithms, as a textbook would give them."""

import heapq
import math
from collections import deque

import numpy as np

from tests.conformance.harness import case


def graphs():
    rng = np.random.default_rng(2)
    return [(rng.integers(1, 9, (7, 7)) * (rng.random((7, 7)) < p),) for p in (0.3, 0.6, 0.1)]


def samples():
    rng = np.random.default_rng(3)
    return [(rng.normal(size=12),) for _ in range(3)]


@case(graphs)
def shortest_paths_with_a_heap(weights):
    distance, heap = [math.inf] * len(weights), [(0.0, 0)]
    distance[0] = 0.0
    while heap:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for v in np.nonzero(weights[u])[0]:
            if (through := d + weights[u, v]) < distance[v]:
                distance[v] = through
                heapq.heappush(heap, (through, v))
    return distance


class Forest:
    def __init__(self, size):
        self.parent = list(range(size))

    def find(self, i):
        while self.parent[i] != i:
            self.parent[i] = i = self.parent[self.parent[i]]
        return i


@case(graphs)
def spanning_forest(weights):
    edges = [(weights[u, v], u, v) for u in range(7) for v in range(u) if weights[u, v]]
    forest, chosen = Forest(7), []
    for _, u, v in sorted(edges):
        a, b = forest.find(u), forest.find(v)
        if a != b:
            forest.parent[a] = b
            chosen.append((u, v))
    return chosen


@case(graphs)
def topological_order(weights):
    edges = np.triu(weights, 1) > 0
    waiting = edges.sum(axis=0)
    ready, order = deque(np.flatnonzero(waiting == 0)), []
    while ready:
        order.append(u := ready.popleft())
        waiting[edges[u]] -= 1
        ready.extend(v for v in np.flatnonzero(edges[u]) if not waiting[v])
    return order


@case(samples)
def merge_sort_from_the_bottom(x):
    a, b, width = x.copy(), np.empty_like(x), 1
    while width < len(a):
        for low in range(0, len(a), 2 * width):
            middle, high = min(low + width, len(a)), min(low + 2 * width, len(a))
            i, j = low, middle
            for k in range(low, high):
                if i < middle and (j >= high or a[i] <= a[j]):
                    b[k], i = a[i], i + 1
                else:
                    b[k], j = a[j], j + 1
        a, b, width = b, a, 2 * width
    return a


def transform(x):
    if len(x) == 1:
        return x
    even, odd = transform(x[::2]), transform(x[1::2])
    odd = odd * np.exp(-2j * np.pi * np.arange(len(odd)) / len(x))
    return np.concatenate([even + odd, even - odd])


@case(samples)
def fourier_transform_by_recursion(x):
    return transform(x[:8])


@case(samples)
def convex_hull_by_a_monotone_chain(x):
    points = sorted(map(tuple, x.reshape(6, 2)))

    def half(points):
        hull = []
        for p in points:
            while len(hull) >= 2:
                (ax, ay), (bx, by) = hull[-2:]
                if (bx - ax) * (p[1] - ay) - (by - ay) * (p[0] - ax) > 0:
                    break
                hull.pop()
            hull.append(p)
        return hull[:-1]

    return np.array(half(points) + half(reversed(points)))


@case(samples)
def adaptive_quadrature_with_a_stack(x):
    def f(t):
        return math.exp(-t * t) + abs(t - x[0])

    pending, area = [(-2.0, 2.0)], 0.0
    while pending:
        a, b = pending.pop()
        m = (a + b) / 2
        coarse, fine = (f(a) + f(b)) * (b - a) / 2, (f(a) + 2 * f(m) + f(b)) * (b - a) / 4
        if abs(coarse - fine) < 1e-3:
            area += fine
        else:
            pending.extend([(a, m), (m, b)])
    return area


@case(samples, rtol=1e-6)
def simplex_search(x):
    def f(p):
        return (p[0] - x[0]) ** 2 + 3 * (p[1] - x[1]) ** 2

    simplex = [x[2:4], x[4:6], x[6:8]]
    for _ in range(20):
        simplex.sort(key=f)
        centre = np.mean(simplex[:-1], axis=0)
        trial = 2 * centre - simplex[-1]
        simplex[-1] = trial if f(trial) < f(simplex[-2]) else (centre + simplex[-1]) / 2
    return simplex[0] * 1


@case(samples)
def outliers_clipped_until_none_is_left(x):
    x = x**3
    while True:
        keep = np.abs(x - np.median(x)) < 1.5 * x.std() + 0.05
        if keep.all():
            return x, np.percentile(x, [25, 75]), np.diff(x)
        x = x[keep]


@case(samples)
def least_squares_on_a_growing_support(x):
    a = np.cos(np.outer(np.arange(12), np.arange(1, 7)) / 3)
    support, residual = [], x
    while len(support) < 3 and np.linalg.norm(residual) > 0.1:
        support.append(np.argmax(np.abs(a.T @ residual)))
        basis = a[:, support]
        weights = np.linalg.solve(basis.T @ basis, basis.T @ x)
        residual = x - basis @ weights
    return support, weights


@case(samples)
def runs_and_moving_windows(x):
    signs = np.sign(x)
    starts = np.r_[0, np.flatnonzero(signs[1:] != signs[:-1]) + 1]
    lengths = np.diff(np.append(starts, len(x)))
    means = [x[max(0, i - 2) : i + 1].mean() for i in range(len(x))]
    return (
        np.repeat(signs[starts], lengths),
        np.add.reduceat(x, [0, 4]),
        means,
        np.bincount(lengths),
    )


def signals():
    return [(np.random.default_rng(seed).normal(size=30),) for seed in range(3)]


@case(signals)
def windows_clipped_at_both_ends(x):
    out = np.zeros((len(x), 3))
    for i in range(len(x)):
        out[i, 0] = x[max(0, i - 3) : min(len(x), i + 4)].mean()
        out[i, 1] = x[max(0, i - 3) : i - 1].sum()  # At first the upper end counts from the back.
        out[i, 2] = x[min(i + 2, 20) : max(0, i - 4) : -1].sum()
    return out


class Split:
    def __init__(self, feature=None, cut=None, left=None, right=None, value=None):
        self.feature, self.cut, self.value = feature, cut, value
        self.left, self.right, self.visits = left, right, 0


def trees():
    root = Split(0, 0.0, Split(1, -0.3, Split(value=1.0), Split(value=2.0)), Split(value=3.0))
    return [(root, signal.reshape(-1, 2)) for (signal,) in signals()]


@case(trees)
def decision_tree(root, rows):
    """A leaf's `feature` and `cut` are None, on a path that is never taken."""
    values = np.zeros(len(rows))
    for i, row in enumerate(rows):
        node = root
        while node.value is None:
            node.visits += 1
            node = node.left if row[node.feature] <= node.cut else node.right
        values[i] += node.value
    return values
