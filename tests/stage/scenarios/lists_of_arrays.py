"""Lists of run-time length that hold views, or arrays of run-time sizes."""

import copy
import heapq
import itertools
import types

import numpy as np

from tests.stage.scenario import scenario


def on_each(compiled, f, after=lambda result: None, shape=-1):
    """The result of each call and its argument, once `after` has had the result."""
    f, seen, rng = compiled(f), [], np.random.default_rng(0)
    for x in (rng.normal(size=30).round(2), np.ones(30), -np.ones(30)):
        try:
            after(result := f(x.reshape(shape)))
        except (ValueError, IndexError) as error:
            result = type(error).__name__
        seen.append((result, x))
    return seen


def numbers():
    return np.random.default_rng(0).normal(size=30).round(2)


def table():
    return numbers().reshape(10, 3)


def positive_rows(m):
    return [row for row in m if row[0] > 0]


def raise_each(arrays):
    for array in arrays:
        array += 100


def runs_of_one_sign(x):
    runs, start = [], 0
    for i in range(1, len(x)):
        if x[i] * x[i - 1] < 0:
            runs.append(x[start:i])
            start = i
    runs.append(x[start:])
    return runs


@scenario
def rows_come_back_as_views(compiled):
    return on_each(compiled, lambda m: [r for r in m.reshape(10, 3) if r[0] > 0], raise_each)


@scenario
def views_of_two_arrays(compiled):

    def f(x):
        y = x + 1
        out = []
        for i in range(28):
            if x[i] > 0.5:
                out.append(x[i : i + 2])
            elif x[i] < -0.5:
                out.append(y[i : i + 2])
        return (out, y)

    return on_each(compiled, f, lambda r: raise_each(r[0]))


@scenario
def outside_arrays_come_back_as_themselves(compiled):
    o = types.SimpleNamespace(a=[np.ones(2) * k for k in (-1, 2, 3)])

    def f(x):
        return [a for a in o.a if a[0] > x[0]]

    return (on_each(compiled, f, raise_each), o)


@scenario
def rows_that_are_also_stacked(compiled):

    def f(m):
        rows = [r for r in m if r[0] > 0]
        return (rows, np.array(rows).sum())

    return on_each(compiled, f, shape=(10, 3))


@scenario
def writes_reach_the_array_through_its_rows(compiled):

    def f(m):
        rows = [r for r in m if r[0] > 0]
        for r in rows:
            r *= 2
        m[0] += 1
        return sum(r.sum() for r in rows)

    return on_each(compiled, f, shape=(10, 3))


@scenario
def segments_come_back_as_views(compiled):
    return on_each(compiled, runs_of_one_sign, raise_each)


@scenario
def segments_are_written_printed_and_joined(compiled):

    def f(x):
        s = runs_of_one_sign(x)
        for p in s:
            p -= p.mean()
        print(s[-1], s[:2])
        return ([len(p) for p in s], max(s, key=len), np.concatenate(s[::-1]), sorted(s, key=len))

    return on_each(compiled, f)


@scenario
def selections_of_differing_lengths(compiled):

    def f(x):
        out = []
        while x.max() > 0.1:
            out.append(x[x > 0.5] * 2)
            x = x * 0.7
        return (out, [p.sum() for p in out], np.concatenate(out))

    return on_each(compiled, f)


@scenario
def matrices_of_differing_heights(compiled):

    def f(m):
        out = []
        for i in range(int(abs(m[0, 0]) * 20)):
            out.append((i, m[m[:, i % 3] > 0]))
        return (out, np.concatenate([p for _, p in out]))

    return on_each(compiled, f, shape=(10, 3))


@scenario
def quicksort_with_a_stack_of_views(compiled):

    def f(x):
        stack = [x[0 : int(x[0] * 0) + len(x)]]
        while stack:
            a = stack.pop()
            if len(a) < 2:
                continue
            p = a[-1]
            k = 0
            for j in range(len(a) - 1):
                if a[j] < p:
                    a[k], a[j] = (a[j], a[k])
                    k += 1
            a[k], a[-1] = (a[-1], a[k])
            stack.append(a[:k])
            stack.append(a[k + 1 :])

    return on_each(compiled, f)


@scenario
def a_deep_copy_misses_later_writes(compiled):

    def f(m):
        old = copy.deepcopy(positive_rows(m))
        m *= 2
        return old

    return compiled(f)(table())


@scenario
def a_deep_copy_comes_back_apart(compiled):
    compiled(lambda m: copy.deepcopy(positive_rows(m)))(m := table())[0][:] = 9
    return m


@scenario
def text_misses_later_writes(compiled):

    def f(x):
        t = f"{runs_of_one_sign(x)}"
        x *= 2
        print(t)

    compiled(f)(numbers())


@scenario
def a_heap_of_tuples_that_hold_rows(compiled):

    def f(m):
        h = []
        for i, r in enumerate(m):
            if r[0] > 0:
                heapq.heappush(h, (r[1], i, r))
        return heapq.heappop(h)[2].sum()

    return compiled(f)(table())


@scenario
def a_reshaped_slice_on_one_path(compiled):

    def f(x):
        n = int(abs(x[2]) * 4)
        if n == 0:
            return np.empty((0, 2))
        return x[: 2 * n].reshape(n, 2)

    return compiled(f)(numbers())


@scenario
def a_shape_that_changes_after_the_reshape(compiled):

    def f(x):
        shape = [3, 10]
        y = x.reshape(shape, order="F")
        shape.reverse()
        return y

    return compiled(f)(numbers())


@scenario
def groupby_of_a_generator(compiled):
    return compiled(lambda x: [k for k, g in itertools.groupby(v > 0 for v in x)])(numbers())
