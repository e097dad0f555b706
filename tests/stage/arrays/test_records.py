"""Structured arrays, their items, and `np.recarray`."""

import numpy as np

from tests.agreement import refuses
from tests.long_tier import long_only
from tests.stage.arrays.exactly import same
from tostatic import to_static

FLAT = np.dtype([("id", "i4"), ("mass", "f8"), ("ok", "?")])
INNER = [("a", "u1"), ("b", "f8")]
DEEP = np.dtype([("at", "f4", 3), ("name", "U4"), ("seen", "M8[s]"), ("inner", INNER)])


def calls():
    rng, made = np.random.default_rng(0), []
    for _ in range(2):
        p, q = np.zeros(6, FLAT), np.zeros(6, DEEP)
        p["id"], p["mass"] = rng.integers(0, 3, 6), rng.normal(size=6)
        q["at"], q["name"], q["seen"] = rng.normal(size=(6, 3)), list("abcdef"), p["id"]
        made.append((p, q, rng.normal(size=6)))
    return made


def test_records_are_read_picked_and_made():
    def f(p, q, x):
        rows = np.array([(i, value, True) for i, value in enumerate(x) if value > 0], FLAT)
        picked = p[1], p[["id", "ok"]], q[x > 0], np.sort(p, order="id"), np.concatenate([q, q])
        return rows, *picked, q["seen"] + 1, p.view(np.recarray)[1].mass, p == p[0], p[0].item()

    same(f, calls)


def test_stores_reach_the_caller_through_fields_and_items():
    def f(p, q, x):
        p["mass"] += x
        p[0], p[2] = (5, x[0], True), p[3]
        heaviest = p[0]
        for body in p:
            if body["mass"] > heaviest["mass"]:
                heaviest = body
        heaviest["id"] = -1
        q[1]["at"][0], q[2]["name"], q["inner"]["a"] = 9, "zz", 3
        return (heaviest,)

    same(f, calls)


def test_the_caller_gets_views_that_share_their_memory():
    @to_static
    def f(p, x):
        made = np.zeros(6, FLAT)
        made["mass"] = x
        return made["mass"], made[1:], made, made[2], p[1:], p

    p, _, x = calls()[0]
    field, part, made, item, given_part, given = f(p, x)
    made["mass"][2] = p["mass"][1] = 5
    assert field[2] == part[1]["mass"] == item["mass"] == given_part[0]["mass"] == 5
    assert given is p


@long_only
def test_many_functions_of_records():
    def f(p, q, x):
        return [
            *(p.reshape(2, 3).T, np.append(p, p[0]), np.where(x > 0, p, p[::-1]), p.tolist()),
            *(np.ones(2, FLAT), np.zeros_like(q), np.array([p[0], p[2]]), np.split(p, 2), list(p)),
            *(p.astype([("a", "f4"), ("b", "i2"), ("c", "i8")]), np.roll(q, 1), str(p[0])),
            *(np.rec.fromarrays([x, x > 0], names="a,b"), p["mass"].strides, q[0]["inner"]),
            np.sort(q[["name", "seen"]][::-1], order="name"),
        ]

    same(f, calls)


@long_only
def test_the_number_of_records_may_change():
    def f(p):
        grown = p.copy()
        while grown["mass"].sum() < 50:
            grown["mass"] *= 2
            grown = grown[::-1].copy()
        return grown, p[1:]

    same(f, lambda: [(np.ones(n, FLAT),) for n in (3, 4, 5, 6)], programs=2)


def test_records_in_containers_of_run_time_length_come_back_as_views():
    def f(p, raw):
        own, heavy = p.copy(), [x for x in p if x["mass"] > 0]
        pairs = [own[i : i + 2] for i in range(len(heavy))]
        return heavy, pairs, {i: p[i:] for i in range(len(heavy))}, raw[1:]

    def written_through(function):
        p, numbers = calls()[0][0], np.zeros(6)
        heavy, pairs, tails, rest = function(p, numbers.view("f8,f8"))
        heavy[0]["id"], pairs[0][1]["id"], tails[1][-1]["id"], rest["f1"] = 7, 8, 9, 10
        return p.tolist(), pairs[1].tolist(), numbers.tolist()

    assert written_through(to_static(f)) == written_through(f)


def test_what_the_columns_cannot_do_is_refused():
    refuses(lambda q: q["name"] == "a", calls()[0][1], match="the field `name`")
    refuses(lambda p: np.insert(p, 0, (1, 2.0, True)), calls()[0][0], match="records")
    refuses(lambda r: r["a"], np.zeros(2, [("a", "f8"), ("b", "O")]), match="dtype")
