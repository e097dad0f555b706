"""Writes random programs on nested containers and linked objects, with aliases and recursion."""

HEAD = """
import collections
import copy

import numpy as np


class Node:
    def __init__(self, v, nxt=None):
        self.v, self.nxt, self.kids = v, nxt, []


def last(node, n):
    return node if n <= 0 or node.nxt is None else last(node.nxt, n - 1)


def chain(n, tail):
    return tail if n <= 0 else Node(n, chain(n - 1, tail))


def count_down(n, items):
    if n > 0:
        items.append(n)
        count_down(n // 2, items)
    return items


def weight(node, n):
    total = node.v
    for kid in node.kids if n > 0 else ():
        total += weight(kid, n - 1)
    return total
"""

# Each theme has its variables, and statements on them. Capitals stand for expressions.
STARTS = {
    "a": "[1, 2]",
    "b": "[]",
    "rows": "[[0], [3, 4]]",
    "d": "{0: [5]}",
    "counts": "collections.defaultdict(int)",
    "s": "{1}",
    "p": "Node(0)",
    "q": "Node(1)",
    "nodes": "[Node(2)]",
    "pairs": "collections.deque()",
    "u": "np.zeros(2)",
    "vectors": "[np.ones(2)]",
}
THEMES = [
    {
        "names": "a b rows",
        "LIST": "a|b|rows[INT % len(rows)]|rows[-1]|[INT]|[*a, INT][-3:]|b[:2]|(a if TEST else b)"
        "|count_down(k, b)|([INT] * (k % 3))",
        "INT": "len(LIST)|sum(LIST) % 7",
        "TEST": "LIST is LIST|INT in LIST|LIST == LIST|bool(LIST)",
        "STEP": "a = LIST|b = LIST|rows.append(LIST)|rows[INT % len(rows)] = LIST|LIST.append(INT)"
        "|LIST.pop()|LIST[0] = INT|LIST.reverse()|LIST.insert(1, INT)|LIST.clear()|LIST.sort()"
        "|rows = rows[-3:]|a, b = b, a|rows = copy.deepcopy(rows)|del LIST[:1]",
    },
    {
        "names": "a d",
        "LIST": "a|d[INT]|d.get(INT, a)|d.setdefault(INT, [])|[INT]|d.pop(INT, [])",
        "INT": "len(d)|len(LIST)",
        "TEST": "INT in d|LIST is LIST|bool(d)",
        "STEP": "a = LIST|d[INT] = LIST|d[k] = LIST|LIST.append(INT)|del d[INT]|d = dict(d)"
        "|a = list(d)|d.popitem()",
    },
    {
        "names": "counts s pairs",
        "KEY": "INT|(INT, k % 2)",
        "INT": "len(s)|counts[KEY]|len(pairs)",
        "TEST": "INT in s|KEY in counts|bool(pairs)",
        "STEP": "counts[KEY] += INT|s.add(INT)|s.discard(INT)|counts.pop(KEY, 0)"
        "|pairs.append((INT,))|pairs.appendleft((INT, None))|t += len(pairs.popleft())"
        "|pairs.append((k, [INT]))|s = s - {INT}",
    },
    {
        "names": "p q nodes",
        "NODE": "p|q|nodes[INT % len(nodes)]|Node(INT)|Node(k, NODE)|(NODE.nxt or p)|last(NODE, k)"
        "|chain(k % 3, NODE)|(p if TEST else q)|NODE.kids[-1]",
        "INT": "NODE.v % 5|len(NODE.kids)|weight(NODE, k % 3) % 5",
        "TEST": "NODE is NODE|NODE.nxt is None|NODE in nodes",
        "STEP": "p = NODE|q = NODE|NODE.nxt = NODE|NODE.nxt = None|NODE.v += INT|nodes.append(NODE)"
        "|NODE.kids.append(NODE)|p, q = q, p|nodes[0] = NODE|NODE.kids = NODE.kids",
    },
    {
        "names": "u vectors",
        "ARRAY": "u|vectors[INT % len(vectors)]|vectors[-1]|(ARRAY + INT)|np.full(2, 0.5 * k)",
        "INT": "len(vectors)|int(ARRAY[0]) % 5",
        "TEST": "ARRAY is ARRAY|ARRAY[1] > 2",
        "STEP": "u = ARRAY|vectors.append(ARRAY)|ARRAY[k % 2] += 1|vectors[0] = ARRAY|u *= 0.5"
        "|ARRAY[:] = ARRAY|vectors.reverse()",
    },
]
COMMON = {"INT": "k|k|k % 3|t % 4|1|0", "TEST": "k > 2|k % 2|t < k"}
# The first is unrolled.
LOOPS = "for k in keys[:5].tolist():", "for k in map(int, keys):", "for k in map(int, keys):"


class Writer:
    def __init__(self, rng):
        self.rng, self.theme = rng, rng.choice(THEMES)

    def expand(self, word, depth):
        options = "|".join(filter(None, (self.theme.get(word), COMMON.get(word)))).split("|")
        holes = [x for x in (*self.theme, *COMMON) if x.isupper()]
        if depth > 1 and word != "STEP":
            options = [x for x in options if not any(hole in x for hole in holes)] or options
        text = self.rng.choice(options)
        for hole in holes:
            first, *rest = text.split(hole)
            text = first + "".join(self.expand(hole, depth + 1) + part for part in rest)
        return text

    def block(self, count, depth):
        lines = []
        for _ in range(count):
            form = self.rng.random() if depth < 2 else 1
            inner = self.block(self.rng.randint(1, 2), depth + 1) if form < 0.3 else []
            inner = ["    " + line for line in inner]
            if form < 0.18:
                lines += [f"if {self.expand('TEST', 0)}:", *inner]
                lines += self.rng.choice([[], [], ["    continue"], ["elif k == 4:", "    break"]])
            elif form < 0.24:
                lines += ["for _ in range(k % 3):", *inner]
            elif form < 0.3:
                lines += ["try:", *inner, "except LookupError:", "    t += 1"]
            else:
                lines.append(self.expand("STEP", 0))
        return lines

    def source(self):
        """The function gets its variables from the caller, or makes them, and gives them back."""
        names, are_given = self.theme["names"].split(), self.rng.random() < 0.25
        starts = [f"{name} = {STARTS[name]}" for name in names]
        body = self.block(self.rng.randint(2, 4), 0)
        if self.rng.random() < 0.6:  # Or else the first exception would end most runs.
            body = ["try:", *("    " + x for x in body), "except LookupError:", "    t += 2"]
        lines = [
            "def state():",
            *("    " + line for line in starts),
            f"    return [{', '.join(names) * are_given}]",
            f"def f(keys, {', '.join(names) * are_given}):",
            *(
                "    " + line
                for line in ["t = 0", *starts * (not are_given), self.rng.choice(LOOPS)]
            ),
            *("        " + line for line in body),
            f"    return t, {', '.join(names)}",
        ]
        return HEAD + "\n\n" + "\n".join(lines) + "\n"
