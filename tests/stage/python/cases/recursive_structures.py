"""Recursion that builds and walks lists, dicts and linked objects."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from tests.conformance.harness import case
from tests.stage.python.cases.recursion import counts, graphs, jax_trees, vectors


@dataclasses.dataclass
class Node:
    value: float
    left: object = None
    right: object = None


def insert(node, value):
    if node is None:
        return Node(value)
    if value < node.value:
        node.left = insert(node.left, value)
    else:
        node.right = insert(node.right, value)
    return node


def in_order(node):
    if node:
        yield from in_order(node.left)
        yield node.value
        yield from in_order(node.right)


@case(vectors(20))
def search_tree(x):
    root = None
    for value in x:
        root = insert(root, value)
    return list(in_order(root))


@case(vectors(20, 13))
def tree_that_is_returned(a, n):
    def build(lo, hi):
        mid = (lo + hi) // 2
        return Node(a[mid], build(lo, mid), build(mid + 1, hi)) if lo < hi else None

    return build(0, n)


@case(counts(3, 0, 5))
def callee_keeps_its_argument(n):
    kept = []

    def down(k, node):
        if k > 0:
            kept.append(node)
            down(k - 1, own := Node(float(k)))
            own.value += 100

    down(n, Node(-1.0))
    return [node.value for node in kept]


@case(counts(3, 0, 5))
def dicts_with_many_children(n):
    def make(k):
        return {"k": k} if k < 1 else {"k": k} | {name: make(k - 2) for name in "abcd"}

    return make(int(n))


def merge_sort(items):
    if len(items) < 2:
        return items
    a, b = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :])
    out, i, j = [], 0, 0
    while i < len(a) and j < len(b):
        if a[i] < b[j]:
            out.append(a[i])
            i += 1
        else:
            out.append(b[j])
            j += 1
    return out + a[i:] + b[j:]


@case(vectors(12))
def merge_sort_of_lists(x):
    return merge_sort([value for value in x if value > -1])


@case(counts(3, 0, 4))
def subsets_share_their_lists(n):
    found = []

    def choose(i, path):
        if i == n:
            found.append(path)
            return
        choose(i + 1, path)
        choose(i + 1, path + [i])

    choose(0, [])
    found[0].append(9)
    return found


@case(counts(3, 0, 13), programs=2)
def dropped_lists_are_reclaimed(n):
    def best(i, path):
        if i == n:
            return path if sum(path) % 5 == 3 else []
        return max(best(i + 1, path), best(i + 1, path + [i]), key=len)

    return best(0, [])


@case(graphs)
def depth_first_with_a_set(edges):
    def reach(u, seen=None):
        seen = set() if seen is None else seen
        seen.add(u)
        for v in np.flatnonzero(edges[u]):
            if int(v) not in seen:
                reach(int(v), seen)
        return seen

    return sorted(reach(0))


@case(jax_trees)
def gradient_through_lists(values, left, right):
    def loss(values):
        def leaves(k):
            return [values[k]] if left[k] < 0 else leaves(left[k]) + leaves(right[k])

        return (jnp.stack(leaves(0)) ** 2).sum()

    return jax.grad(loss)(values)
