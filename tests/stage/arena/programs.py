"""Programs that need the arena. Each takes some small ints, and as many floats."""

import collections
import copy
import dataclasses
import heapq

import jax
import jax.numpy as jnp
import numpy as np


def calls(count=30):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        yield rng.integers(0, 9, count), rng.random(count)


class Node:
    def __init__(self, value, following=None):
        self.value, self.following = value, following


class Tree:
    __slots__ = ("key", "left", "parent", "right")

    def __init__(self, key, parent=None):
        self.key, self.left, self.right, self.parent = key, None, None, parent


@dataclasses.dataclass
class Circle:
    radius: float

    def area(self):
        return 3 * self.radius**2


@dataclasses.dataclass
class Square:
    side: float

    def area(self):
        return self.side**2


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int


def counts_by_key(keys, weights):
    counts = {}
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return counts


def groups_are_returned(keys, weights):
    groups = collections.defaultdict(list)
    for key, weight in zip(keys, weights):
        groups[int(key)].append(weight)
    return groups


def chain_is_built_and_reversed(keys, weights):
    head = None
    for weight in weights:
        head = Node(weight, head)
    before = None
    while head is not None:
        head.following, before, head = before, head, head.following
    return before


def tree_with_parents(keys, weights):
    root = Tree(0.5)
    for weight in weights:
        node = root
        while True:
            side = node.left if weight < node.key else node.right
            if side is None:
                break
            node = side
        if weight < node.key:
            node.left = Tree(weight, node)
        else:
            node.right = Tree(weight, node)
    order, stack, node = [], [], root
    while stack or node:
        while node:
            stack.append(node)
            node = node.left
        node = stack.pop()
        order.append(node.key)
        node = node.right
    return order, root


def ring_is_thinned(keys, weights):
    first = last = Node(0)
    for i in range(1, len(keys)):
        last.following = Node(i)
        last = last.following
    last.following = first
    for key in keys[:20]:
        for _ in range(key):
            last = last.following
        last.following = last.following.following
    return last, first


def runs_of_differing_lengths(keys, weights):
    runs = [[]]
    for key, weight in zip(keys, weights):
        if key < 3:
            runs.append([])
        runs[-1].append(weight)
    return runs, max(runs, key=len)


def one_list_under_two_names(keys, weights):
    rows, row = [], []
    for key in keys:
        rows.append(row)
        row.append(key)
        if key > 5:
            row = []
    rows[0].append(-1)
    return rows, row


def shapes_of_two_classes(keys, weights):
    shapes = []
    for key, weight in zip(keys, weights):
        shapes.append(Circle(weight) if key % 2 else Square(weight))
    return sum(shape.area() for shape in shapes), shapes


def tuples_of_differing_lengths(keys, weights):
    events = []
    for key, weight in zip(keys, weights):
        events.append((key,) if key < 3 else (key, weight, "big") if key > 6 else (key, None))
    return [len(event) for event in events], events


def search_with_a_set(keys, weights):
    seen, queue, order = {(0, 0)}, collections.deque([(0, 0)]), []
    while queue:
        x, y = queue.popleft()
        order.append(x * 10 + y)
        for dx, dy in ((1, 0), (0, 1), (-1, 0)):
            cell = x + dx, y + dy
            if (
                0 <= cell[0] < 6
                and cell[1] < 5
                and keys[cell[0] * 5 + cell[1]]
                and cell not in seen
            ):
                seen.add(cell)
                queue.append(cell)
    return order, seen


def keys_are_removed(keys, weights):
    live = {}
    for key, weight in zip(keys, weights):
        if key in live:
            del live[key]
        else:
            live[key] = weight
    return list(live.items()), live.popitem(), live


def least_recently_used(keys, weights):
    cache, dropped = collections.OrderedDict(), []
    for key, weight in zip(keys.tolist(), weights):
        if key in cache:
            cache.move_to_end(key)
        cache[key] = weight
        if len(cache) > 4:
            dropped.append(cache.popitem(last=False))
    return cache, dropped


def equal_keys_of_other_types(keys, weights):
    table = {1: "one", "two": 2, None: 0, (1, 2.0): 3, 2.5: 4}
    for key in keys:
        table[key / 2] = key
        table[1.0, key] = -key
        table[bool(key > 7)] = None
    return table


def dicts_of_dicts(keys, weights):
    table = collections.defaultdict(lambda: collections.defaultdict(lambda: 0.0))
    for i in range(1, len(keys)):
        table[keys[i - 1] % 3][keys[i]] += weights[i]
    return {key: dict(inner) for key, inner in table.items()}


def objects_as_keys(keys, weights):
    nodes = [Node(key) for key in keys]
    visits = {}
    for key in keys:
        visits[nodes[key]] = visits.get(nodes[key], 0) + 1
    return [(node.value, count) for node, count in visits.items()]


def frozen_points_as_keys(keys, weights):
    seen = {}
    for key in keys:
        point = Point(int(key) % 3, int(key) % 2)
        seen[point] = seen.get(point, 0) + 1
    return seen


def shortest_paths(keys, weights):
    edges = [[] for _ in range(len(keys))]
    for i, key in enumerate(keys):
        edges[i].append((int(key), weights[i]))
        edges[key].append((i, weights[i]))
    best, heap = {0: 0.0}, [(0.0, 0, [0])]
    while heap:
        cost, node, path = heapq.heappop(heap)
        for other, weight in edges[node]:
            if cost + weight < best.get(other, np.inf):
                best[other] = cost + weight
                heapq.heappush(heap, (cost + weight, other, [*path, other]))
    return best, path


def table_of_lists(keys, weights):
    table = [[0] * (len(keys) + 1) for _ in range(len(keys) + 1)]
    for i in range(1, len(keys) + 1):
        for j in range(1, len(keys) + 1):
            if keys[i - 1] == keys[-j]:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    return np.array(table)


def methods_of_a_nested_list(keys, weights):
    rows = [[] for _ in range(keys[0] + 3)]
    for key in keys:
        rows[key % 3].append(int(key))
    rows[0].sort(reverse=True)
    rows[1].reverse()
    rows[2].insert(1, 77)
    rows[2].remove(77)
    rows[1][1:3] = [5, 5, 5]
    rows.append(rows[0][::2] + rows[1][1:] * 2)
    return rows, rows[0] == rows[1], rows[1].count(5), rows[0].pop(1), np.mean(rows[1])


def arrays_are_written_through_the_list(keys, weights):
    total, rows = np.zeros(2), []
    for key, weight in zip(keys, weights):
        row = np.array([key, weight])
        rows.append(row if key else total)
        row[0] += 1
        rows[key % len(rows)][1] *= 0.5
        total += 1
    return rows, total


def nested_lists_are_printed(keys, weights):
    rows = [[]]
    for key in keys[:8]:
        rows[-1].append(int(key))
        if key > 4:
            print(rows, f"{rows[-1]}")
            rows.append([])
    return len(rows)


def missing_key_is_caught(keys, weights):
    table, misses = {}, 0
    for key in keys:
        try:
            table[key].append(misses)
        except KeyError:
            table[key], misses = [], misses + 1
    return table, table[keys[0] + 1]


def attribute_comes_later(keys, weights):
    nodes = []
    for key in keys:
        nodes.append(Node(key, nodes[-1] if nodes else None))
        if key > 5:
            nodes[key % len(nodes)].mark = key
    return [getattr(node, "mark", -1) for node in nodes], nodes


def copies_are_apart(keys, weights):
    rows = []
    for key in keys[:9]:
        rows.append([key] * int(key % 3) if key or not rows else rows[0])
    shallow, deep = copy.copy(rows), copy.deepcopy(rows)
    rows[0].append(1)
    deep[-1].append(2)
    shallow.pop()
    return rows, shallow, deep


def list_grows_while_it_is_walked(keys, weights):
    work = [[1]]
    for item in work:
        if len(work) < keys[0] + 4:
            work.append([*item, len(work)])
    return work


def counter_and_sets(keys, weights):
    counts = collections.Counter(keys.tolist())
    a, b = set(keys[:6].tolist()), {int(key) + 1 for key in keys[6:12]}
    return counts.most_common(3), sorted(a & b), a | b, len(a - b), a <= b


def tuple_grows(keys, weights):
    path, paths = (), []
    for key in keys:
        path = (*path, key) if key > 2 else path[:-1]
        paths.append(path)
    return paths


def tuples_as_paths(keys, weights):
    visits, path = {(): 0}, ()
    for key in keys.tolist():
        path = path + (key % 2,) if len(path) < 5 else path[2:]  # noqa: RUF005
        visits[path] = visits.get(path, 0) + 1
    return visits, path < (1, 0), path.count(1)


def quicksort_on_lists(keys, weights):
    def ordered(items):
        if not items:
            return []
        first, *rest = items
        return [
            *ordered([x for x in rest if x < first]),
            first,
            *ordered([x for x in rest if x >= first]),
        ]

    return ordered(weights.tolist())


def rows_are_unpacked(keys, weights):
    rows = []
    for key, weight in zip(keys, weights):
        rows.append([key, weight])
        rows[key % len(rows)][1] += 1
    firsts, seconds = zip(*rows)
    first, *middle, last = [[key] * (key % 3) for key in keys.tolist() if key]
    return np.array(firsts), max(seconds), first, middle, last


class Pair:
    def __init__(self, first):
        self.first = first

    def __hash__(self):
        return hash((self.first, "pair"))

    def __eq__(self, other):
        return self.first == other.first


def keys_with_their_own_hash(keys, weights):
    return {Pair(int(key)): weight for key, weight in zip(keys, weights)}


def history_holds_one_array_many_times(keys, weights):
    state, history = weights[:3].copy(), []
    for key in keys:
        history.append(state)
        if key > 3:
            state = state * 2
    return state, history


def lines_are_collected(keys, weights):
    line, lines = "", []
    for key in keys:
        line += "a" if key > 3 else "b"
        if key > 6:
            lines.append(line)
            line = ""
    return lines


def keys_of_jax_on_a_stack(keys, weights):
    stack, total = [(jax.random.key(0), [0])], jnp.float32(0)
    for key in keys[:20]:
        seed, path = stack.pop()
        first, second = jax.random.split(seed)
        stack.append((first, [*path, 1]))
        if key > 4:
            stack.append((second, []))
        total += jax.random.uniform(second)
    return total
