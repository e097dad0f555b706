"""Recursion to a run-time depth, as people write it."""

import contextlib
import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from tests.conformance.harness import case


def counts(*values):
    return lambda: [(np.int64(n),) for n in values]


def vectors(size=9, *more):
    def calls():
        rng = np.random.default_rng(0)
        return [(rng.normal(size=size), *map(np.int64, more)) for _ in range(3)]

    return calls


def vector_and_depth():
    return [(np.arange(4.0) + 1, np.int64(n)) for n in (3, 0, 1, 6)]


def graphs():
    rng = np.random.default_rng(1)
    return [(rng.random((7, 7)) < density,) for density in (0.2, 0.0, 0.5)]


def trees():
    rng = np.random.default_rng(2)
    yield rng.normal(size=5), np.array([1, 3, -1, -1, -1]), np.array([2, 4, -1, -1, -1])
    yield rng.normal(size=5), np.array([1, -1, 3, -1, -1]), np.array([2, -1, 4, -1, -1])
    yield rng.normal(size=5), np.full(5, -1), np.full(5, -1)


# Numbers


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@case(counts(10, 0, 7, 301))
def mutual(n):
    return is_even(n), is_odd(int(n))


def ackermann(m, n):
    if m == 0:
        return n + 1
    if n == 0:
        return ackermann(m - 1, 1)
    return ackermann(m - 1, ackermann(m, n - 1))


@case(counts(0, 3, 5))
def call_as_an_argument(n):
    return ackermann(2, int(n))


def extended_gcd(a, b):
    if b == 0:
        return a, 1, 0
    g, x, y = extended_gcd(b, a % b)
    return g, y, x - a // b * y


@case(counts(240, 0, 17))
def tuple_as_the_result(n):
    return extended_gcd(46, int(n))


def power(x, n, *, unit=1):
    if n == 0:
        return unit
    half = power(x, n=n // 2)
    return half * half * x if n % 2 else half * half


@case(counts(5, 0, 12))
def keywords_and_a_type_that_differs_by_path(n):
    return power(1.5, int(n), unit=1)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@case(counts(1, 2))
def constants_too_long_to_inline(n):
    return n * fibonacci(21)


def simpson(f, a, b, whole, eps):
    c = (a + b) / 2
    left = (c - a) / 6 * (f(a) + 4 * f((a + c) / 2) + f(c))
    right = (b - c) / 6 * (f(c) + 4 * f((c + b) / 2) + f(b))
    if abs(left + right - whole) <= 15 * eps:
        return left + right
    return simpson(f, a, c, left, eps / 2) + simpson(f, c, b, right, eps / 2)


@case(counts(1, 3))
def function_as_an_argument(n):
    return simpson(lambda t: math.sin(n * t), 0.0, 2.0, 0.0, 1e-6)


def search(a, key, lo=0, hi=None):
    hi = len(a) if hi is None else hi
    if lo >= hi:
        return None
    mid = (lo + hi) // 2
    if a[mid] == key:
        return mid
    return search(a, key, mid + 1, hi) if a[mid] < key else search(a, key, lo, mid)


@case(counts(6, 7, 0, 99))
def none_as_a_default_and_as_a_result(key):
    return search(np.arange(0, 40, 2), key)


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


@traced
def triangle(n):
    return 0 if n <= 0 else n + triangle(n - 1)


@case(counts(4, 0, 30))
def through_a_decorator(n):
    return triangle(n)


@case(counts(3, 0, 6))
def memoised_inside(n):
    @functools.cache
    def paths(i, j):
        return 1 if i == 0 or j == 0 else paths(i - 1, j) + paths(i, j - 1)

    return paths(int(n), int(n))


@case(counts(3, 0, 60))
def memoised_in_a_dict(n):
    def ways(k, memo):
        if k < 2:
            return 1
        if k not in memo:
            memo[k] = ways(k - 1, memo) + ways(k - 2, memo)
        return memo[k]

    return ways(int(n), {})


# Arrays


def merge_sort(a):
    if len(a) <= 1:
        return a
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    out, i, j = np.empty(len(a)), 0, 0
    for k in range(len(a)):
        if j >= len(right) or (i < len(left) and left[i] <= right[j]):
            out[k], i = left[i], i + 1
        else:
            out[k], j = right[j], j + 1
    return out


@case(vectors(20))
def new_arrays_from_slices(a):
    return merge_sort(a[a > -0.5])


def sort_by_masks(a):
    if len(a) <= 1:
        return a
    low, high = sort_by_masks(a[a < a[0]]), sort_by_masks(a[a > a[0]])
    return np.concatenate([low, a[a == a[0]], high])


@case(vectors())
def masks_and_concatenation(a):
    return sort_by_masks(a)


@case(vectors(30))
def sort_in_place(a):
    def between(lo, hi):
        if hi - lo < 2:
            return
        k = lo
        for j in range(lo, hi - 1):
            if a[j] < a[hi - 1]:
                a[j], a[k] = a[k], a[j]
                k += 1
        a[k], a[hi - 1] = a[hi - 1], a[k]
        between(lo, k)
        between(k + 1, hi)

    between(0, len(a))


def fourier(x):
    if len(x) <= 1:
        return x
    even, odd = fourier(x[::2]), fourier(x[1::2])
    turned = np.exp(-2j * np.pi * np.arange(len(x) // 2) / len(x)) * odd
    return np.concatenate([even + turned, even - turned])


@case(counts(8, 16, 2))
def steps_that_double(n):
    return fourier((np.arange(16) + 1j)[:n]) + 0


def sort_in_views(a):
    if len(a) < 2:
        return
    k = 0
    for j in range(len(a) - 1):
        if a[j] < a[-1]:
            a[j], a[k] = a[k], a[j]
            k += 1
    a[k], a[-1] = a[-1], a[k]
    sort_in_views(a[:k])
    sort_in_views(a[k + 1 :])


@case(vectors())
def writes_through_views(a):
    sort_in_views(a)


def halved(x, n):
    return x if n == 0 else halved(x * 0.5, n - 1)


@case(vector_and_depth)
def result_that_may_be_the_argument(x, n):
    y = halved(x, n)
    y[0] = -1.0
    return y, y is x


def filled(out, n):
    if n > 0:
        mine = np.zeros(4)
        filled(mine, n - 1)
        out += mine
    out[n % 4] += n + 1


@case(vector_and_depth)
def callee_writes_to_the_callers_array(x, n):
    filled(x, n)


def bumped(a, n):
    if n == 0:
        return a
    mine = a + 1
    got = bumped(mine, n - 1)
    got[0] += 10
    return mine * 2 if n % 2 else mine


@case(vector_and_depth)
def result_that_may_be_the_callers_array(x, n):
    return bumped(x, n)


def count_back(a, n):
    if n < len(a):
        count_back(a, n + 1)
        a[n] += a[n - 1]


@case(vector_and_depth)
def writes_only_on_the_way_back(x, n):
    count_back(x, n)


def undone(a, n):
    if n == 0:
        return a.sum()
    saved = a.copy()
    a[n % 4] *= 2
    total = undone(a, n - 1)
    a[:] = saved
    return total + a[0]


@case(vector_and_depth)
def copy_kept_across_the_call(x, n):
    return undone(x, n)


def flood(grid, i, j):
    if not (0 <= i < grid.shape[0] and 0 <= j < grid.shape[1]) or not grid[i, j]:
        return 0
    grid[i, j] = False
    return 1 + sum(flood(grid, i + di, j + dj) for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)))


@case(graphs)
def flood_fill(grid):
    return [flood(grid, i, 3) for i in range(7)]


def find(parent, i):
    if parent[i] != i:
        parent[i] = find(parent, parent[i])
    return parent[i]


@case(graphs)
def union_find(edges):
    parent = np.arange(7)
    for i in range(7):
        for j in range(i):
            if edges[i, j]:
                parent[find(parent, i)] = find(parent, j)
    return parent


def determinant(m):
    if len(m) == 1:
        return m[0, 0]
    minors = (np.delete(m[1:], j, axis=1) for j in range(len(m)))
    return sum((-1) ** j * m[0, j] * determinant(x) for j, x in enumerate(minors))


@case(vectors((3, 3)))
def fixed_shapes_that_shrink(m):
    return determinant(m)


# Loops


@case(graphs)
def depth_first_order(edges):
    seen, order = np.zeros(7, bool), []

    def visit(u):
        seen[u] = True
        for v in range(7):
            if edges[u, v] and not seen[v]:
                visit(v)
        order.append(u)

    for u in range(7):
        if not seen[u]:
            visit(u)
    return order


def reached(edges, u=0, seen=None):
    if seen is None:
        seen = np.zeros(len(edges), bool)
    seen[u] = True
    for v in range(len(edges)):
        if edges[u, v] and not seen[v]:
            reached(edges, v, seen)
    return seen


@case(graphs)
def first_call_makes_what_the_rest_share(edges):
    return reached(edges)


@case(counts(4, 1, 6))
def queens(n):
    columns, solutions = np.zeros(8, int), 0

    def place(row):
        nonlocal solutions
        if row == n:
            solutions += 1
            return
        for c in range(n):
            for r in range(row):
                if columns[r] == c or abs(columns[r] - c) == row - r:
                    break
            else:
                columns[row] = c
                place(row + 1)

    place(0)
    return solutions


@case(counts(3, 0, 4))
def permutations_by_swaps(n):
    items, found = np.arange(4), []

    def permute(k):
        if k >= n:
            found.append(items.copy())
        for i in range(k, n):
            items[k], items[i] = items[i], items[k]
            permute(k + 1)
            items[k], items[i] = items[i], items[k]

    permute(0)
    return np.array(found)


@case(counts(5, 0, 9))
def backtracking_with_one_list(target):
    path, best = [], [0]

    def extend(left, least):
        if left == 0:
            best[0] = max(best[0], math.prod(path))
        k = least
        while k <= left:
            path.append(k)
            extend(left - k, k)
            path.pop()
            k += 1

    extend(int(target), 1)
    return best[0], path


def negamax(pile, alpha, beta):
    if pile <= 0:
        return -1.0
    best = -math.inf
    for take in (1, 2, 3):
        if take > pile:
            continue
        best = max(best, -negamax(pile - take, -beta, -alpha))
        alpha = max(alpha, best)
        if alpha >= beta:
            break
    return best


@case(counts(8, 0, 5))
def pruned_search(n):
    return negamax(n, -math.inf, math.inf)


# Objects and effects


class Parser:
    """Digits are themselves; -1 to -5 are `+`, `*`, `-`, `(` and `)`, and -6 is the end."""

    def __init__(self, tokens):
        self.tokens, self.at = tokens, 0

    def takes(self, token):
        found = self.tokens[self.at] == token
        self.at += int(found)
        return found

    def total(self):
        value = self.product()
        while self.takes(-1):
            value += self.product()
        return value

    def product(self):
        value = self.factor()
        while self.takes(-2):
            value *= self.factor()
        return value

    def factor(self):
        if self.takes(-3):
            return -self.factor()
        if self.takes(-4):
            value = self.total()
            if not self.takes(-5):
                raise SyntaxError("expected a bracket")
            return value
        self.at += 1
        return int(self.tokens[self.at - 1])


def formulas():
    yield (np.array([2, -2, -3, -4, 3, -1, -3, -3, 4, -5, -6]),)
    yield (np.array([-4, -4, 1, -1, 2, -5, -2, 5, -5, -6, -6]),)
    yield (np.array([-4, 1, -6, -6, -6, -6, -6, -6, -6, -6, -6]),)


@case(formulas)
def recursive_descent(tokens):
    return Parser(tokens).total()


@dataclasses.dataclass
class Stats:
    leaves: int = 0
    deepest: int = 0


VISITS = 0


@case(trees, watch=lambda: VISITS, programs=2)
def attributes_and_globals(values, left, right):
    def walk(node, depth, stats):
        global VISITS
        VISITS += 1
        if left[node] < 0:
            stats.leaves += 1
            stats.deepest = max(stats.deepest, depth)
            return
        own = Stats()
        walk(left[node], depth + 1, own)
        walk(right[node], depth + 1, stats)
        stats.leaves += own.leaves * 10

    walk(0, 0, stats := Stats())
    return stats.leaves, stats.deepest


def hanoi(n, source, target, spare):
    if n > 0:
        hanoi(n - 1, source, spare, target)
        print(f"disc {n}: {source} to {target}")
        hanoi(n - 1, spare, target, source)


@case(counts(3, 0, 1))
def prints_and_strings(n):
    hanoi(n, "A", "C", "B")


@case(trees)
def lists_as_results(values, left, right):
    def in_order(node):
        if node < 0:
            return []
        return in_order(left[node]) + [values[node]] + in_order(right[node])

    return in_order(0)


@case(counts(1, 2, 3))
def draws(seed):
    rng = np.random.default_rng(seed)

    def offspring(depth):
        return 1 + sum(offspring(depth + 1) for _ in range(rng.integers(0, 3))) if depth < 30 else 1

    return offspring(0), rng.random()


@case(trees)
def generator_that_yields_from_itself(values, left, right):
    def in_order(node):
        if node >= 0:
            yield from in_order(left[node])
            yield values[node]
            yield from in_order(right[node])

    total = 0.0
    for value in in_order(0):
        if value > 1:
            break
        total = total / 2 + value
    return total


@case(counts(3, 0, 4))
def callee_appends_to_the_callers_list(n):
    def fill(k, items):
        items.append(k)
        if k > 0:
            fill(k - 1, own := [])
            fill(k - 1, items)
            items.append(len(own))

    fill(int(n), items := [])
    return items


@case(counts(3, 0, 4))
def closure_made_at_each_depth(n):
    def outer(k):
        total = 0

        def inner(j):
            nonlocal total
            if j > 0:
                inner(j - 1)
                total += j + outer(k - 1)

        inner(min(k, 2))
        return total

    return outer(int(n))


# Exceptions


@case(counts(0, 3))
def error_mode_around_the_call(n):
    def down(k):
        if k == 0:
            return np.float64(1) / k
        with np.errstate(divide="raise"):
            return down(k - 1)

    return down(n)


@case(counts(0, 3))
def always_raises(n):
    def up(k):
        if k == 4:
            raise KeyError(k)
        up(k + 1)

    return up(n) if n else 1


@case(vectors((3, 3)))
def retry_from_a_handler(m):
    def factor(jitter):
        try:
            return np.linalg.cholesky(m + m.T + jitter * np.eye(3))
        except np.linalg.LinAlgError:
            return factor(max(jitter * 10, 1e-3))

    return factor(0.0)


def checked_depth(n):
    if n == 3:
        raise ValueError(f"met {n}")
    return 0 if n <= 0 else 1 + checked_depth(n - 2)


@case(counts(8, 7, 0))
def raises_from_the_depths(n):
    return checked_depth(n)


@case(counts(8, 7, 0))
def caught_outside(n):
    try:
        return checked_depth(n)
    except ValueError as error:
        return str(error)


def guarded(a, n):
    try:
        return a[n] + guarded(a, n + 1)
    except IndexError:
        if n > 2:
            raise
        return -100.0


@case(vector_and_depth)
def caught_at_some_level(x, n):
    return guarded(x, n)


@case(counts(4, 0, 5))
def clean_up_at_every_level(n):
    log = []

    def down(k):
        try:
            if k == 1:
                raise KeyError("odd")
            return 0 if k == 0 else down(k - 2) + 1
        finally:
            log.append(k)

    with contextlib.suppress(KeyError):
        log.append(down(n))
    return log


def write_down(a, i):
    a[i] = i
    if i != 2:
        write_down(a, i - 3)
    a[0] += 100


@case(lambda: [(np.zeros(9), np.int64(n)) for n in (8, 7)])
def writes_before_a_failure_stay(a, i):
    write_down(a, i)


def depth_of(n):
    return 0 if n == 0 else 1 + depth_of(n - 1)


@case(counts(500, 5000, -1))
def too_deep(n):
    return depth_of(n)


@case(counts(500, 5000))
def too_deep_and_caught(n):
    try:
        return depth_of(n)
    except RecursionError:
        return -1


@case(counts(3, 200, 2), programs=2)
def large_frames(n):
    def down(x, k):
        return x if k == 0 else np.sin(x) + down(x + 1, k - 1)

    return down(np.arange(300.0), n)


# JAX


def jax_trees():
    return [tuple(map(jnp.asarray, tree)) for tree in trees()]


def encode(w, values, left, right, node):
    if left[node] < 0:
        return jnp.full(3, values[node])
    parts = [encode(w, values, left, right, child[node]) for child in (left, right)]
    return jnp.tanh(w @ jnp.concatenate(parts))


@case(jax_trees)
def gradient_inside(values, left, right):
    w = jnp.linspace(-1, 1, 18).reshape(3, 6)
    return jax.value_and_grad(lambda w: encode(w, values, left, right, 0).sum())(w)


@case(lambda: [(jax.random.key(n),) for n in range(4)])
def keys_are_split(key):
    def grow(key, p):
        stop, first, second = jax.random.split(key, 3)
        if jax.random.uniform(stop) > p:
            return jax.random.normal(first)
        return grow(first, p * 0.8) - grow(second, p * 0.8)

    return grow(key, 0.95)
