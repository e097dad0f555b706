"""Programs on dicts, sets, nested lists and linked objects, and how they scale.

    python benchmarks/structures.py

For each of two sizes it prints the speed against plain Python, and then how the time of a call, its
memory and the time to compile have grown from one to the other. Results are checked first.
"""

from __future__ import annotations

import collections
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tostatic import to_static

SIZES = 50_000, 500_000


def grouped(keys, weights):
    groups = collections.defaultdict(list)
    for key, weight in zip(keys, weights):
        groups[int(key)].append(weight)
    return np.array([max(group) - min(group) for group in groups.values()])


class Node:
    def __init__(self, value):
        self.value, self.left, self.right = value, None, None


def search_tree(keys, weights):
    root = Node(weights[0])
    for value in weights[1:]:
        node = root
        while (child := node.left if value < node.value else node.right) is not None:
            node = child
        if value < node.value:
            node.left = Node(value)
        else:
            node.right = Node(value)
    order, stack, node = [], [], root
    while stack or node is not None:
        while node is not None:
            stack.append(node)
            node = node.left
        node = stack.pop()
        order.append(node.value)
        node = node.right
    return np.array(order)


def _sort(a, low, high):
    if high - low < 2:
        return
    k = low
    for j in range(low, high - 1):
        if a[j] < a[high - 1]:
            a[j], a[k] = a[k], a[j]
            k += 1
    a[k], a[high - 1] = a[high - 1], a[k]
    _sort(a, low, k)
    _sort(a, k + 1, high)


def quicksort(keys, weights):
    a = weights.copy()
    _sort(a, 0, len(a))
    return a


def breadth_first(keys, weights):
    seen, queue, order = {0}, collections.deque([0]), []
    while queue:
        node = queue.popleft()
        order.append(node)
        for other in (int(keys[node]), (3 * node + 1) % len(keys), (node + 1) % len(keys)):
            if other not in seen:
                seen.add(other)
                queue.append(other)
    return np.array(order)


PROGRAMS = grouped, search_tree, quicksort, breadth_first


class Figures(NamedTuple):
    """In seconds, and bytes."""

    plain: float
    compiled: float
    memory: int
    compiling: float


def _seconds(function: Callable[..., object], args: tuple[Any, ...], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def figures(program: Callable[..., np.ndarray], size: int) -> Figures:
    rng = np.random.default_rng(0)
    args, compiled = (rng.integers(0, size // 10, size), rng.random(size)), to_static(program)
    first = _seconds(compiled, args, 1)
    np.testing.assert_array_equal(compiled(*args), program(*args))
    tracemalloc.start()
    compiled(*args)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    warm = _seconds(compiled, args, 7)
    return Figures(_seconds(program, args, 2), warm, memory, first - warm)


def rows() -> list[tuple[str, ...]]:
    found = []
    for program in PROGRAMS:
        figures(program, 5_000)  # What is converted and staged once for a process is then done.
        small, large = (figures(program, size) for size in SIZES)
        ratios = [x.plain / x.compiled for x in (small, large)]
        ratios += [after / before for before, after in zip(small[1:], large[1:])]
        found.append((program.__name__, *(f"{x:.1f}" for x in ratios), f"{small.compiling:.1f} s"))
    return found


HEADINGS = (
    "`structures.py`",
    "speed, 50,000 items",
    "speed, 500,000",
    "growth of time",
    "of memory",
    "of compiling",
    "compiles in",
)

if __name__ == "__main__":
    for row in (HEADINGS, *rows()):
        print(*(f"{cell:>20}" for cell in row))
