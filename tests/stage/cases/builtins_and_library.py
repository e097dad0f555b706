"""Builtins and the standard library, on run-time values."""

import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import operator
import statistics
import sys
import types
import warnings
from typing import NamedTuple

import numpy as np

from tests.conformance.harness import case


def vectors():
    rows = [[1.0, 2.0, 3.5, 4.0], [-3.0, 1.25, -2.0, 0.5], [-1.0, -4.0, -0.25, -7.0]]
    return [(np.array(row),) for row in rows]


def integers():
    return [
        (np.array(row),) for row in ([3, 1, 4, 1, 5, 2], [0, 0, 2, 5, 5, 1], [5, 4, 3, 2, 1, 0])
    ]


@case(vectors)
def sorted_with_key_and_reverse(x):
    pairs = [(abs(v), i) for i, v in enumerate(x)]
    return sorted(x), sorted(pairs, reverse=True), sorted(range(4), key=lambda i: -x[i])


@case(integers)
def sorting_is_stable(x):
    order = sorted(range(len(x)), key=x.__getitem__, reverse=True)
    kept = [v for v in x if v > 1]
    kept.sort()
    return order, kept


@case(vectors)
def min_and_max_forms(x):
    positive = [v for v in x if v > 0]
    return (
        max(x, key=abs),
        min(positive, default=-1.0),
        max(0, x[0], x[1]),
        min(enumerate(x), key=operator.itemgetter(1)),
        max(positive),
    )


@case(vectors)
def first_match_of_a_generator(x):
    return next((i for i, v in enumerate(x) if v > 1.1), -1), next(v for v in x if v > 0)


@case(vectors)
def iterator_is_resumed_after_a_break(x):
    items, total = iter(x), 0.0
    for v in items:
        if v > 1:
            break
    for v in items:
        total += v
    return total


@case(integers)
def one_iterator_zipped_with_itself(x):
    items = iter(x)
    return [a * 10 + b for a, b in zip(items, items)]


@case(vectors)
def itertools_on_arrays(x):
    total = 0.0
    for i, j in itertools.product(range(4), repeat=2):
        total += x[i] * x[j] if i < j else 0
    for a, b in itertools.combinations(x, 2):
        total += max(a, b)
    for a, b in itertools.pairwise(itertools.chain(x, [1.0])):
        total += a < b
    return total, list(itertools.accumulate(x)), list(itertools.islice(itertools.count(2), 3))


@case(vectors)
def count_until_a_condition(x):
    for step in itertools.count(1):
        x = x / 2
        if np.abs(x).max() < 0.01:
            return step


@case(integers)
def heap_of_tuples(x):
    heap, order = [], []
    for i, v in enumerate(x):
        heapq.heappush(heap, (v, i))
    while heap:
        order.append(heapq.heappop(heap)[1])
    return order


@case(integers)
def longest_increasing_run_by_bisection(x):
    tails = []
    for v in x:
        at = bisect.bisect_left(tails, v)
        if at == len(tails):
            tails.append(v)
        else:
            tails[at] = v
    return tails


@case(integers)
def list_edits_at_run_time_positions(x):
    items = [int(v) for v in x if v > 0]
    items.insert(x[0], 9)
    items.remove(5)
    del items[0]
    items.reverse()
    return items, items[1:3], items + [7], items.pop(1), 4 in items, items[::-1]


@case(integers)
def bounded_deque_with_run_time_appends(x):
    recent = collections.deque(maxlen=3)
    for v in x:
        if v % 2:
            recent.append(v)
        else:
            recent.appendleft(-v)
    return list(recent), sum(recent)


@case(vectors)
def default_dict_and_counter(x):
    groups, counts = collections.defaultdict(float), collections.Counter("abca")
    for name, v in zip("abab", x):
        groups[name] += v if v > 0 else 0.0
    return dict(groups), counts["a"], counts.most_common(1)


@case(vectors)
def reduce_partial_map_filter(x):
    scale = functools.partial(lambda k, v: v * k if v > 0 else v, 3.0)
    total = functools.reduce(operator.add, map(scale, filter(lambda v: v > -2, x)), 0.0)
    return total, math.prod(x), math.fsum(x), math.dist(x[:2], x[2:])


@case(vectors)
def statistics_module(x):
    return statistics.fmean(x), statistics.median(x)


@case(integers)
def integer_builtins(x):
    n = int(x[0]) + 7
    return divmod(n, 3), pow(n, 5, 11), round(n / 4), n.bit_length(), math.gcd(n, 12), -n // 2


@case(integers)
def ranges_with_run_time_ends(x):
    steps = range(x[0], x[1] - 3, -2)
    return len(steps), sum(steps), list(reversed(range(x[2]))), 1 in steps, x[3] in range(2, 5)


@case(integers)
def strings_chosen_at_run_time(x):
    label = "high" if x[0] > 2 else "low"
    size = len(label) + (label == "low")
    return label.upper(), size, {"high": 1.0, "low": 2.0}[label], f"{label}:{x[1]:03d}"


@case(integers)
def string_built_in_a_short_loop(x):
    text = ""
    for v in x:
        text += str(v) + ","
    return text, "-".join(str(v) for v in x if v > 1)


@case(vectors)
def axis_chosen_by_a_branch(x):
    axis = 0 if x[0] > 0 else 1
    return x.reshape(2, 2).sum(axis=axis)


class Mode(enum.Enum):
    IDLE = 0
    BUSY = 1
    DONE = 2


@case(vectors)
def state_machine_over_an_enum(x):
    mode, trail = Mode.IDLE, 0
    for v in np.tile(x, 3):
        if mode is Mode.IDLE and v > 0:
            mode = Mode.BUSY
        elif mode == Mode.BUSY and v > 3:
            mode = Mode.DONE
        trail = trail * 3 + mode.value
    return mode, mode.name, trail


@dataclasses.dataclass(slots=True)
class Particle:
    position: np.ndarray
    mass: float = 1.0
    trail: list = dataclasses.field(default_factory=list)

    @functools.singledispatchmethod
    def push(self, amount):
        self.position += amount / self.mass


@case(vectors)
def list_of_objects_updated_in_a_loop(x):
    particles = [Particle(x * i, mass=i + 1.0) for i in range(6)]
    for _ in range(20):
        for p in particles:
            if p.position.sum() > 0:
                p.position -= 0.1 / p.mass
    return [dataclasses.asdict(p) for p in particles]


class Row(NamedTuple):
    step: int
    loss: float


@case(vectors)
def history_of_records(x):
    rows, notes = [], []
    while np.abs(x).max() > 0.3:
        x = x / 2
        rows.append(Row(len(rows), x.max()))
        notes.append({"step": len(notes), "x": x.copy()})
    return rows, notes, [row.loss for row in rows]


class Cached:
    def __init__(self, x):
        self.x, self.calls = x, 0

    @functools.cached_property
    def norm(self):
        self.calls += 1
        return np.abs(self.x).sum()

    def __getattr__(self, name):
        return len(name)

    def __repr__(self):
        return f"Cached({self.x[0]:.1f})"


@case(vectors)
def cached_property_getattr_and_repr(x):
    held = Cached(x)
    if x[0] > 0:
        print(held, held.norm, f"{held!r:>20}")
    return held.norm, held.calls, held.other, vars(held).keys() == {"x", "calls", "norm"}


@case(vectors)
def namespace_copied_and_suppressed(x):
    state = types.SimpleNamespace(best=None, items=[1.0])
    with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
        state.best = 1 / float(max(x[0], 0))
        state.items.append(2.0)
    twin = copy.deepcopy(state)
    twin.items[0] = x[1]
    return state, twin


@case(vectors)
def writes_to_streams_and_warnings(x):
    if x[0] < 0:
        sys.stdout.write(f"negative {x[0]}\n")
        warnings.warn("negative head", stacklevel=1)
    print("%5.2f|%s" % (x[1], x[2] > 0), file=sys.stdout, flush=True)  # noqa: UP031
    return x


@case(vectors)
def exception_text_and_cause(x):
    try:
        try:
            if x[0] < 0:
                raise KeyError(x[0])
            x[int(x[3])]
        except LookupError as error:
            raise ValueError(f"bad {type(error).__name__}") from error
    except ValueError as error:
        return str(error), error.args, type(error.__cause__).__name__
    return None


def windows(x, width):
    try:
        for i in range(len(x) - width + 1):
            yield x[i : i + width]
    finally:
        x[0] = 0.0


@case(vectors)
def generator_with_a_finally_is_run_to_its_end(x):
    return [w.sum() for w in windows(x, 2)]


@case(vectors)
def generator_with_a_finally_is_left_early(x):
    for w in windows(x, 2):
        if w.sum() < 0:
            break
    return x.sum()


def running_mean():
    total = count = 0
    while True:
        total += yield total / max(count, 1)
        count += 1


@case(vectors)
def coroutine_is_sent_values(x):
    mean = running_mean()
    next(mean)
    return [mean.send(v) for v in x]


@case(integers)
def table_as_nested_lists(x):
    best = [[0] * 7 for _ in range(len(x) + 1)]
    for i in range(1, len(x) + 1):
        for room in range(7):
            best[i][room] = best[i - 1][room]
            if x[i - 1] <= room:
                best[i][room] = max(best[i][room], best[i - 1][room - x[i - 1]] + i)
    return best[-1]


@case(integers)
def list_of_run_time_length_made_by_repeating(x):
    seen = [False] * (int(x[0]) + 1)
    seen[-1] = True
    return seen


@case(integers)
def pairs_taken_apart_by_zip(x):
    pairs = [(v, v * 0.5) for v in x if v > 1]
    firsts, halves = zip(*pairs)
    return sum(firsts), np.array(halves), len(firsts)


@case(integers)
def set_of_run_time_numbers(x):
    seen, n = set(), x[0]
    while n not in seen:
        seen.add(n)
        n = x[n]
    return n, len(seen)


@case(integers)
def dict_keyed_by_run_time_numbers(x):
    counts = {}
    for v in x:
        counts[v] = counts.get(v, 0) + 1
    return max(counts, key=counts.get), counts
