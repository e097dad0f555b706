"""Programs on the caller's own lists, dicts and objects. Each makes its calls, of many sizes."""

import collections
import random

import numpy as np

from tests.stage.arena.programs import Node, Point, Tree


def given(make, sizes=(300, 700, 20, 1500)):
    def mark(function):
        function.calls = lambda: (make(random.Random(size), size) for size in sizes)
        return function

    return mark


def rows(rng, size):
    return ([[rng.random() for _ in range(rng.randrange(5))] for _ in range(size)],)


def graph(rng, size):
    return {
        i: [rng.randrange(size) for _ in range(rng.randrange(1, 4))] for i in range(size)
    }, np.int64(0)


def inserted(root, key):
    node = root
    while (child := node.left if key < node.key else node.right) is not None:
        node = child
    if key < node.key:
        node.left = Tree(key, node)
    else:
        node.right = Tree(key, node)
    return node


def tree(rng, size):
    root = Tree(0.5)
    for _ in range(size // 10):
        inserted(root, rng.random())
    return root, np.array([rng.random() for _ in range(5)])


def chain(rng, size):
    head = None
    for _ in range(size):
        head = Node(rng.randrange(100), head)
    return (head,)


@given(rows)
def longest_row_is_the_callers_own(table):
    best = max(table, key=len)
    return best, sum(sum(row) for row in table)


@given(rows)
def rows_are_changed(table):
    for row in table:
        if len(row) == 2:
            row.append(row.pop(0) + 1)
        elif len(row) == 3:
            row.clear()
    table.append(table[0])
    return table[-2]


@given(rows)
def changes_stand_after_an_exception(table):
    for row in table:
        row.append(1.0)
        row[1] = 2.0


@given(graph)
def graph_is_searched(edges, start):
    depth, queue = {int(start): 0}, collections.deque([int(start)])
    while queue:
        node = queue.popleft()
        for other in edges[node]:
            if other not in depth:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


@given(tree)
def tree_gains_nodes(root, keys):
    return [inserted(root, float(key)) for key in keys]


@given(chain)
def chain_is_summed(head):
    total = 0
    while head is not None:
        total, head = total + head.value, head.following
    return total


@given(lambda rng, size: ({rng.randrange(size): 1 for _ in range(size // 9)}, np.arange(9) * 7))
def dict_gains_and_loses_keys(counts, keys):
    for key in keys.tolist():
        if counts.pop(key, None) is None:
            counts[key] = len(counts)


@given(lambda rng, size: ([(i, rng.random(), "abcdefg"[i % 7]) for i in range(size + 7)],))
def records_are_grouped_by_name(records):
    totals = collections.defaultdict(float)
    for number, weight, name in records:
        totals[name] += number * weight
    return totals, records[3]


@given(lambda rng, size: ([np.arange(1.0 + rng.randrange(6)) for _ in range(size)],))
def ragged_arrays_are_scaled(arrays):
    for array in arrays:
        array /= len(array)
    return arrays[2]


@given(lambda rng, size: ({Point(i, i % 3): (i, 0.5) for i in range(size)}, np.int64(size // 2)))
def points_are_looked_up(table, i):
    return table[Point(int(i), int(i) % 3)], Point(int(i), 7) in table


def _with_one_row(rng, size):
    (table,) = rows(rng, size)
    return table[5] if size != 700 else [0.25], table


@given(_with_one_row)
def row_may_be_in_the_table(row, table):
    row.append(9.0)
    return sum(len(each) for each in table)


@given(lambda rng, size: (Node(0, None), np.int64(size)), (5, 0, 12))
def short_chain_gains_a_front(head, count):
    for i in range(count):
        head = Node(i, head)
    return head


def _split(rng, size):
    if size < 9:
        return {"value": rng.random()}
    below, above = (_split(rng, part) for part in (size // 3, size // 2))
    return {"column": rng.randrange(3), "cut": rng.random(), "below": below, "above": above}


@given(lambda rng, size: (_split(rng, size), np.linspace(0, 1, 12).reshape(4, 3)), (3000, 2000))
def tree_of_dicts_predicts(top, samples):
    found = []
    for sample in samples:
        node = top
        while "value" not in node:
            node = node["below"] if sample[node["column"]] < node["cut"] else node["above"]
        found.append(node["value"])
    return np.array(found)
