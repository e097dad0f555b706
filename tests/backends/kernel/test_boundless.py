"""A kernel grows its lists and arrays itself, so it needs no retry and no copy of its inputs."""

import collections
import heapq

import numpy as np
import pytest

from tests.backends.kernel.compared import agrees, kernel_of, peak_bytes
from tests.long_tier import later
from tostatic import RunError, to_static
from tostatic.api.cache import Cache
from tostatic.base import limits

X = np.random.default_rng(0).random(3000)


def numbers(x):
    kept, i = [0], 0
    while i < len(x):
        kept.append(x[i])
        x[i], i = -1, i + 1 + int(x[i] > 0.5)
    return kept


def records(x):
    found, i = [], 0
    while i < len(x) - 1:
        if x[i] < x[i + 1]:
            found.append((i, x[i], "up" if x[i] > 0.3 else "low", x[:2] * x[i]))
        i += 1 + (x[i] > 0.9)
    return found


def states(x):
    seen, i = [x[:2].copy()], 0
    while x[i] < 0.9995:
        seen.append(seen[-1][::-1] * 0.5 + x[i])
        i += 1
    return np.array(seen)[::3] + 1, np.stack(seen).max(axis=0), len(seen)


def stack(x):
    pending, total = [0], 0.0
    while pending:
        total += x[k := pending.pop()]
        if 2 * k + 2 < len(x):
            pending.extend([2 * k + 1, 2 * k + 2])
    return total


def heap(x):
    items, i = [], 0
    while i < len(x):
        heapq.heappush(items, x[i])
        i += 1 + int(x[i] > 0.7 and heapq.heappop(items) > 0.1)
    return items


def appended(x):
    found = np.zeros(0)
    while x[len(found)] < 0.998:
        found = np.append(found, x[len(found)])
    return found


def sized(x):
    n = int(x[0] * 1e4)
    a, b = np.zeros(n), np.ones(n)
    for i in range(1, n):
        a[i], b[i] = a[i - 1] * 0.5 + b[i], 2
    return a + b + np.linspace(0, 1, n) + np.arange(n)


@pytest.mark.parametrize("function", [numbers, records, states, stack, heap, appended, sized])
def test_nothing_is_compiled_again_for_growing(function, monkeypatch):
    monkeypatch.delattr(Cache, "grow")
    agrees(function, X)


def queue(x):
    pending, total = collections.deque([0]), 0.0
    while pending:
        total += x[k := pending.popleft()]
        x[k] = 0
        if 2 * k + 2 < len(x):
            pending.extend([2 * k + 1, 2 * k + 2])
    return total


def drawn(x):
    return np.random.default_rng(0).choice(heap(x), 5)


def table(x):
    cells = np.zeros((int(x[0] * 300), int(x[1] * 300)))
    x[2] = cells[-1, -1] = 3
    return cells


@pytest.mark.parametrize("function", [queue, table, *later(drawn)])
def test_what_needs_a_capacity_keeps_it_and_is_tried_again(function):
    agrees(function, X)


def test_a_large_array_is_not_copied_for_the_sake_of_a_list():
    def poke(grid):
        hits = []
        while grid[len(hits), 0] >= 0 and len(hits) < 300:
            hits.append(grid[len(hits), 1])
            grid[len(hits), 2] = 7
        return hits

    agrees(poke, grid := np.ones((1000, 1000)))
    assert peak_bytes(to_static(poke), grid) < grid.nbytes / 100


def test_an_endless_list_ends_at_the_limit_and_earlier_writes_stand(monkeypatch):
    @to_static
    def endless(x):
        rows = []
        while x[0] >= 0:
            rows.append(x * 2)
            x[1] += 1
        return len(rows)

    monkeypatch.setattr(limits, "GROWTH_BYTES", 80_000)
    with pytest.raises(RunError, match="grow past the limit"):
        endless(x := np.zeros(10))
    assert x[1] == 1000
    assert not kernel_of(endless).stores_more


def groups(x, labels):
    found = []
    for k in range(40):
        if k % 7:
            found.append(x[labels == k] * 2)
    return np.concatenate(found), [len(part) for part in found], found[3]


def test_the_rows_of_a_list_are_as_long_as_its_longest_item():
    x, labels = np.random.default_rng(1).random(50_000), np.arange(50_000) % 37
    agrees(groups, x, labels)
    assert peak_bytes(to_static(groups), x, labels) < 8 * x.nbytes


def test_short_items_do_not_count_as_long_ones_against_the_limit():
    def shorts(x, count):
        found = []
        for i in range(count[0]):
            found.append(x[x > 0.9999] + i)
        return np.concatenate(found)

    agrees(shorts, np.random.default_rng(1).random(300_000), np.array([2000]))
