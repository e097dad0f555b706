"""Programs on tuples that nest, closures, frozen sets and labels, in the arena."""

import collections
import heapq

import numpy as np

Tree = collections.namedtuple("Tree", "key left right")


def _insert(t, k):
    if t is None:
        return Tree(k, None, None)
    if k < t.key:
        return Tree(t.key, _insert(t.left, k), t.right)
    return t._replace(right=_insert(t.right, k))


def _depth(t):
    return 0 if t is None else 1 + max(_depth(t.left), _depth(t.right))


def _build(a):
    if len(a) == 1:
        return int(a[0])
    return ("+" if a[0] % 2 else "*", _build(a[: len(a) // 2]), _build(a[len(a) // 2 :]))


def _evaluated(e):
    if not isinstance(e, tuple):
        return e
    op, left, right = e
    return (
        (_evaluated(left) + _evaluated(right)) % 97
        if op == "+"
        else _evaluated(left) * _evaluated(right) % 97
    )


def _scale(k):
    return lambda x: x * k


def _late(k):
    fs = []
    for i in range(k):
        fs.append(lambda: i)  # noqa: B023 (that is the point)
    return fs


def cons_list(keys, weights):
    rest = None
    for k in keys:
        if k % 3:
            rest = (int(k), rest)
    out = []
    whole = rest
    while rest is not None:
        k, rest = rest
        out.append(k)
    return out, whole


def persistent_tree(keys, weights):
    t = None
    for k in keys:
        t = _insert(t, int(k))
    return t, _depth(t)


def expression_tuples(keys, weights):
    e = _build(keys[keys > 1])
    return _evaluated(e), e


def huffman_of_tuples(keys, weights):
    heap = [(int(k) + 1, i, i) for i, k in enumerate(keys)]
    heapq.heapify(heap)
    n = len(heap)
    while len(heap) > 1:
        a, b = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (a[0] + b[0], n, (a[2], b[2])))
        n += 1
    return heap[0]


def frozen_states(keys, weights):
    seen, state = {}, frozenset()
    for k in keys:
        state = state - {int(k)} if k in state else state | {int(k)}
        seen[state] = seen.get(state, 0) + 1
    return (
        list(seen.values()),
        sorted(state),
        frozenset([1, 2]) in seen,
        state.issubset(range(9)),
        {1, 2} <= state,
        state == {1},
        sorted({1} | state),
    )


def frozen_pairs(keys, weights):
    edges = {frozenset((int(a), int(b))) for a, b in zip(keys, keys[1:])}
    return len(edges), [frozenset([i, 3]) in edges for i in range(9)]


def spread_dicts(keys, weights):
    d = {}
    for k in keys:
        d = {**d, int(k): len(d), **{0: 1}}
    return d


def closures_in_a_list(keys, weights):
    fs = []
    for k in keys:
        if k > 2:
            fs.append(_scale(k))
    return [f(2) for f in fs]


def late_binding(keys, weights):
    out = []
    for k in keys[:7]:
        out.append(_late(k))
    return [[f() for f in fs] for fs in out]


def label_tables(keys, weights):
    names = ["a", "bb", "c", "dd", "e", "f"]
    d = collections.defaultdict(list)
    for k in keys:
        d["x" if k > 7 else names[k % 6]].append(
            "lo" if k < 2 else "mid" if k < 4 else "hi" if k < 6 else "top"
        )
    return d, [sum(c == "d" for c in w) for w in d]


def sorted_lists(keys, weights):
    rows = [[int(k)] * (k % 3) + [int(k % 2)] for k in keys]
    return sorted(rows), sorted(rows, key=lambda r: r[-1:], reverse=True), rows


def ragged_rows(keys, weights):
    result = []
    for k in keys:
        h = [keys[i] for i in range(9) if i < 3 or k > 100]
        result.append(sorted(h))
    return np.array(result)


def nested_formats(keys, weights):
    names = {i: f"p{i}" for i in range(4)}
    for new, key in enumerate(keys[:8], 4):
        names[new] = "({},{}):{:.2f}".format(names[int(key) % new], names[new - 1], weights[new])  # noqa: UP032
    return names[11]


def windows_of_a_long_list(keys, weights):
    tokens, counts = np.tile(keys, 10).tolist(), collections.Counter()
    for i in range(3, len(tokens)):
        counts[tuple(tokens[i - tokens[i] % 3 : i])] += 1
    return counts


def short_and_long_sorts(keys, weights):
    found = []
    for times in keys[:3] + 1:
        pairs = [(int(key), i) for i, key in enumerate(np.tile(keys, 9)[: 30 * times])]
        found.append(sorted(pairs, key=lambda pair: pair[0], reverse=True))
    return found


def _root_of(parents, item):
    if parents.setdefault(item, item) != item:
        parents[item] = _root_of(parents, parents[item])
    return parents[item]


def first_call_cannot_recurse(keys, weights):
    parents = {}
    for a, b in zip(keys.tolist(), keys[1:].tolist()):
        parents[_root_of(parents, a)] = _root_of(parents, b)
    return parents


def dicts_as_records(keys, weights):
    node = {"value": weights[0]}
    for key in keys[: 3 + keys[0]].tolist():
        node = {"column": key % 3, "below": node, "above": {"value": weights[key]}}
    top = dict(node)
    top["column" if keys[0] > 2 else "other"] = True
    while "value" not in node:
        node = node["below"] if weights[node["column"]] < 0.7 else node["above"]
    return np.sqrt(node["value"]), top["column"]


def empty_lists_are_indexed(keys, weights):
    rows, found = [[], [0.5], []], []
    for key in keys[:2]:
        try:
            rows[2 * (key % 2)][key] = 1.5
        except IndexError:
            found.append(0)
        try:
            found.append(rows[key % 3][key // 9])
        except IndexError:
            found.append(None)
    return found


def dicts_have_no_order(keys, weights):
    groups = {}
    for key, weight in zip(keys.tolist(), weights):
        groups.setdefault(key % 3, {})[key] = weight
    ranked = sorted(groups.items())
    try:
        return ranked, max(groups.values())
    except TypeError:
        return ranked, None


def views_are_stacked_and_handed_out(keys, weights):
    table = weights[:8].reshape(4, 2)
    rows = [table[key % 4] for key in keys[: 2 + keys[0]]]
    return rows, np.array(rows), np.stack(rows, 1), np.concatenate(rows), np.mean(rows, axis=0)
