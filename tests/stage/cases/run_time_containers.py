"""Dicts, sets, tuples and lists whose keys, lengths or items are known only at run time."""

import bisect
import collections
import dataclasses
import enum
import functools
import heapq
import itertools

import numpy as np

from tests.conformance.harness import case


def labels():
    return [(np.array(x),) for x in ([1, 2, 1, 3, 2, 1], [5] * 6, [0, 1, 2, 3, 4, 5])]


def vector_and_count():
    pairs = zip((1, -1, 2, 0), (3, 0, 1, 4))
    return [(np.array([0.5, -1.0, 2.0, 7.0, 3.0]) * s, np.int64(n)) for s, n in pairs]


@case(labels)
def dict_counts_in_the_order_first_seen(k):
    counts = {}
    for v in k.tolist():
        counts[v] = counts.get(v, 0) + 1
    counts.pop(2, None)
    return counts, [key * value for key, value in counts.items()], counts[int(k[0])], counts[1]


@case(labels)
def counter_and_defaultdict(k):
    totals = collections.defaultdict(float)
    for i, v in enumerate(k.tolist()):
        totals[v, i % 2] += i
    return collections.Counter(k.tolist()).most_common(1), dict(totals)


@case(labels)
def search_with_a_visited_set(successor):
    node = int(successor[0])
    seen = {node}
    while (node := int(successor[node])) not in seen:
        seen.add(node)
    return seen, sorted(seen), len(seen), max(seen)


@case(labels)
def set_algebra(k):
    a, b = set(k[:3].tolist()), {v for v in k.tolist() if v > 1}
    alias = a
    alias -= {2}
    return a | b, a & b, a - b, a ^ b, a == b, a <= b, {1} < a, a.isdisjoint(b), bool(a)


@case(labels, may_refuse=True)
def order_of_a_set_is_not_guessed(k):
    return list({int(v) * 8 for v in k[::-1]})


@case(labels)
def dict_that_grows_while_iterated_raises(k):
    d = {int(k[0]): 0}
    for key in d:
        if key == 5:
            d[key + 1] = 1
    return d


@case(labels)
def every_key_is_present(k):
    halves = {0: [], 1: []}
    halves[int(k[0]) % 2] += ["first"]
    return halves


@case(labels)
def an_array_is_no_key(k):
    return {1: 2}.get(k[0] if k[0] > 0 else k[:1])


@case(vector_and_count)
def columns_by_zip(x, n):
    history = [(v, i) for i, v in enumerate(x[:n])]
    values, steps = zip(*history)
    return np.array(values), sum(steps), values[1:], len(steps)


def mean_of(*values):
    return sum(values) / max(len(values), 1), values


@case(vector_and_count)
def any_number_of_arguments(x, n):
    print(n, *x[:n], sep=" -> ")
    return mean_of(*(v for v in x if v > 0))


class Move(enum.Enum):
    UP, DOWN = 1, 2


@case(vector_and_count)
def strings_and_members_in_a_growing_list(x, n):
    script = []
    for v in x[:n]:
        script.append(("up", Move.UP, v) if v > 0 else ("down", Move.DOWN, v))
    return script, sum(word == "up" for word, _, _ in script), sorted(w for w, _, _ in script)


@case(vector_and_count)
def messages_are_joined(x, n):
    return ", ".join([f"v={v:.1f}" for v in x[:n]])


@case(vector_and_count)
def events_are_ordered_by_a_counter_and_not_by_kind(x, n):
    queue, ticket, kinds = [], itertools.count(), itertools.cycle(["b", "a"])
    for v in x[:n]:
        heapq.heappush(queue, (float(v > 0), next(ticket), next(kinds)))
    return [heapq.heappop(queue) for _ in range(n)]


@dataclasses.dataclass
class Particle:
    life: float


@case(vector_and_count)
def objects_keep_their_identity_in_a_shrinking_list(x, n):
    everyone = [Particle(x[0]), Particle(x[2]), Particle(x[3])]
    alive = list(everyone)
    while alive:
        for particle in alive:
            particle.life -= 1.5
        alive = [particle for particle in alive if particle.life > 0]
    return everyone


@case(vector_and_count)
def slices_are_assigned_and_deleted(x, n):
    items = x.tolist()
    items[1:n] = items[:n][::-1]
    del items[-2:]
    items += [][:n]
    ring = collections.deque(items)
    ring.rotate(n)
    ordered = []
    for v in ring:
        bisect.insort(ordered, v)
    return items, ring, ordered, list(range(n + 3)[::-2])


@case(vector_and_count)
def runs_by_groupby(x, n):
    return [(key, len(list(group))) for key, group in itertools.groupby(x > 0)]


@case(vector_and_count)
def memoised_inside(x, n):
    @functools.lru_cache(maxsize=2)
    def best(i):
        print(i)
        return 0.0 if i < 0 else max(best(i - 1), x[i] + best(i - 2))

    return best(4), best(0)


class Stopper:
    def __init__(self):
        self.losses = []


def losses():
    stopper = Stopper()
    return [(stopper, np.float64(v)) for v in (5, 4, 3, 3.5, 4, 2, 6)]


@case(losses, programs=2)
def history_that_grows_from_call_to_call(stopper, loss):
    stopper.losses.append(loss)
    return len(stopper.losses) > 3 and loss > np.mean(stopper.losses[-3:])


@case(lambda: [(np.arange(8.0), s) for s in ([8], [2, 4], [2, 2, 2], [8])], programs=3)
def list_of_changing_length_is_a_shape(x, shape):
    return x.reshape(shape) * 2


@case(vector_and_count, may_refuse=True)
def string_of_many_paths(x, n):
    text = ""
    for v in x[:n]:
        text += "+" if v > 0 else "-"
    return text


@case(vector_and_count)
def numpy_functions_on_a_history(x, n):
    times, values = np.arange(n + 1.0), x[: n + 1]
    grid = np.roll(values, n + 2), np.diag(values)
    return grid, np.triu(np.outer(values, x)), np.meshgrid(times, values), np.take(values, [0])


@case(vector_and_count)
def list_is_rebuilt_longer_on_each_trip(x, n):
    row = [1]
    for _ in range(n):
        row = [a + b for a, b in zip([0] + row, row + [0])]
    return row


@case(labels)
def a_numpy_scalar_is_no_tuple_key(k):
    edges = {(k[0], k[1]): 1}
    return k[0] in edges, {(1, 2): 1, 5: 2}.get(k[0], -1)


@case(labels, may_refuse=True)
def tuple_of_run_time_length_is_no_list_index(k):
    return np.arange(4).reshape(2, 2)[tuple(v % 2 for v in k[:2].tolist() if v >= 0)]


class Node:
    weight = 1.0


GRAPH = {Node(): []}


def nodes_that_change():
    for weight in (1.0, 6.0, 7.0):
        next(iter(GRAPH)).weight = weight
        yield (np.ones(2),)


@case(nodes_that_change, programs=2)
def object_that_is_a_key_is_watched(x):
    return x * sum(node.weight for node in GRAPH)


@case(labels)
def members_leave_a_set_in_any_order(k):
    waiting, sizes = set(range(6)), []
    while waiting:
        size, node = 0, min(waiting)
        while node in waiting:
            waiting.remove(node)
            size, node = size + 1, k[node]
        sizes.append(size)
    return sizes


@case(labels)
def few_members_still_iterate_in_order(k):
    chosen = set()
    for member in (3, 1, 2):
        if k[member] < 3:
            chosen.add(member)
    return list(chosen)


@case(labels)
def numbers_as_characters_and_digits(k):
    return "".join(chr(97 + c) for c in k), bin(k[0]), hex(-k[1]), chr(k[0] - 1)


@case(vector_and_count)
def a_population_sorted_on_every_trip(x, n):
    """Unrolling would make no constant of the order, and would take minutes."""
    population = [(x * k, x[k]) for k in range(3)]
    for _ in range(60):
        population.sort(key=lambda member: member[1])
        child = (population[0][0] + population[1][0]) / 2
        population[-1] = child, child[0] - n
    return population[0]
