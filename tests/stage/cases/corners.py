"""Corners where places, choices, lists and exceptions meet."""

import collections
import dataclasses
import types

import numpy as np

from tests.conformance.harness import case


def vector_and_count():
    return [
        (np.array([0.5, -1.0, 2.0, 7.0]) * s, np.int64(n))
        for s, n in zip((1, -1, 2, 0), (3, 0, 1, 6))
    ]


@dataclasses.dataclass
class Node:
    value: float
    next: "Node | None" = None


@case(vector_and_count)
def fixed_chain_is_walked_a_run_time_distance(x, n):
    node = Node(x[0], Node(x[1], Node(x[2])))
    first = node
    while n > 0 and node.next is not None:
        node.value += 1
        node, n = node.next, n - 1
    node.value = -5.0
    return first


@case(vector_and_count)
def object_is_replaced_on_some_trips_and_aliased(x, n):
    best = first = Node(0.0)
    for v in np.tile(x, 2):
        if v > best.value:
            best = Node(v)
        best.value += 0.25
    return best.value, first.value, best is first


@case(vector_and_count)
def lists_are_swapped_between_rounds(x, n):
    frontier, sizes = [x[0]], []
    for _ in range(n):
        following = []
        for v in frontier:
            if v < 3:
                following.extend([v + 1, v + 2])
        frontier = following
        sizes.append(len(frontier))
    return frontier, sizes


@case(vector_and_count)
def list_is_walked_while_it_grows(x, n):
    queue = [int(n)]
    for v in queue:
        if v > 0:
            queue.append(v - 1)
    return queue


@case(vector_and_count)
def list_is_cleared_and_refilled(x, n):
    batch, sums = [], []
    for i in range(n * 3):
        batch.append(x[i % 4])
        if len(batch) == 2:
            sums.append(sum(batch))
            batch.clear()
    return sums, batch


@case(vector_and_count)
def queue_wraps_around_its_buffer(x, n):
    queue, total = collections.deque([1.0, 2.0]), 0.0
    for i in range(n * 40):
        queue.append(x[i % 4])
        total += queue.popleft() * i
    return total, queue, np.array(queue)


@case(vector_and_count)
def lists_inside_a_dict_grow(x, n):
    log = {"even": [], "odd": []}
    for i in range(n):
        log["odd" if i % 2 else "even"].append(x * i)
    return log


@case(vector_and_count, may_refuse=True)
def list_of_lists_of_run_time_lengths(x, n):
    return [list(range(i)) for i in range(n)]


@case(vector_and_count)
def buckets_chosen_at_run_time(x, n):
    buckets = [[] for _ in range(3)]
    for i in range(n * 2):
        buckets[i * i % 3].append(i)
    return buckets


@case(vector_and_count)
def variable_changes_kind_after_the_first_trip(x, n):
    previous = None
    for i in range(n):
        previous = x if previous is None else (previous, x)[i % 2] + 1
    return previous


@case(vector_and_count)
def deleted_on_one_path(x, n):
    y = 1
    if n > 2:
        del y
    try:
        return y
    except UnboundLocalError:
        return "gone"


@case(vector_and_count)
def retried_until_no_exception(x, n):
    tries = 0
    while True:
        try:
            tries += 1
            return x[n] / (int(n) - 1), tries, 1 // int(n - 1)
        except IndexError:
            n -= 2
        except ZeroDivisionError:
            n += 1


@case(vector_and_count)
def failure_is_kept_and_raised_later(x, n):
    error = None
    for i in range(n):
        if x[i % 4] < 0 and error is None:
            error = ValueError(f"negative at {i}")
    if error:
        raise error
    return x


def meters():
    meter = types.SimpleNamespace(steps=0, last=None, log=[])
    return [(meter, *args) for args in vector_and_count() * 2]


@case(meters, programs=3)
def writes_before_a_failed_index_stand(meter, x, n):
    for i in range(n):
        meter.steps += 1
        meter.log.append(i)
        meter.last = x[i]
    meter.steps += 100


@case(vector_and_count)
def narrow_integers_wrap_in_a_loop(x, n):
    h, total = np.uint8(7), 0
    for i in range(n * 9):
        h = h * np.uint8(31) + np.uint8(i)
        total += int(h)
    return h, total


@case(vector_and_count)
def bools_counted_and_inverted(x, n):
    done = False
    for i in range(n):
        done = x[i % 4] > 1
    return done + done, ~done, done is False, not done


@case(vector_and_count)
def early_returns_of_different_kinds(x, n):
    if n == 0:
        return None
    if n == 1:
        return {"x": x, "n": [n]}
    for v in x:
        if v > 1:
            return "found", v
    return x[:2]


@case(vector_and_count)
def view_of_an_argument_is_returned_and_written(x, n):
    part = x[n % 3 :]
    part += 1
    return part


@case(vector_and_count)
def closure_made_on_each_trip(x, n):
    def shift(v):
        return v

    for i in range(n):

        def shift(v, by=x[i % 4]):  # noqa: F811
            return v + by

    return shift(1.0)


@case(vector_and_count)
def star_unpacking_and_slices_of_tuples(x, n):
    first, *middle, last = x
    pair = (first, last) if n > 1 else (last, first)
    a, (b, c) = n, pair
    return [*middle, a][::-1], {**{"b": b}, "c": c}, (*pair, n)[n % 3]


@case(vector_and_count)
def array_of_run_time_size_is_unpacked(x, n):
    a, b = x[:n] if n != 3 else x[x > 1]
    return a + b


@case(vector_and_count)
def while_with_a_constant_start_and_a_late_test(x, n):
    i, total = 0, 0.0
    while i < 300:
        i += 1
        if i > 280 and x[0] > 0:
            break
        total += i
    return i, total


@case(vector_and_count)
def counter_indexes_a_list_of_functions(x, n):
    steps, i = [np.sin, np.cos, abs, lambda v: v * 2 if v[0] > 0 else v, np.exp, np.tanh], 0
    while i < len(steps):
        x = steps[i](x)
        i += 1
    return steps[n % 3](x)


@case(vector_and_count)
def keys_made_from_the_counter(x, n):
    layers = {f"layer{i}": x * i for i in range(10)}
    return sum(layers[f"layer{i}"].sum() for i in range(0, 10, 2))


@case(vector_and_count)
def in_place_on_a_loop_variable(x, n):
    parts = [x[:2], x[2:], np.ones(2)]
    for _ in range(n):
        for part in parts:
            part *= 0.5
        parts[0], parts[2] = parts[2], parts[0]
    return parts


@case(vector_and_count)
def zero_dimensional_arrays(x, n):
    total = np.zeros(())
    alias = total
    for i in range(n):
        total += x[i % 4]
    return alias, alias[()], np.array(n) + 1, x[np.array(1)]


@case(vector_and_count)
def empty_arrays(x, n):
    none = x[:0]
    for v in none:
        n += v
    return none.sum(), np.concatenate([none, x])[n % 4], none[:n], np.zeros((0, 3)).T, n


@case(vector_and_count)
def empty_list_gives_an_array_of_floats_with_one_axis(x, n):
    found = [i for i in range(n) if x[i % 4] > 0]
    pairs = [(i, x[i % 4]) for i in found]
    return np.array(found), np.array(pairs), np.sum(found), np.array(found, int), x[found[:1]]


@case(vector_and_count)
def fixed_list_is_edited_at_a_run_time_position(x, n):
    items = [1.0, x[0], 3.0, x[1]]
    items.insert(n, 9.0)
    items.remove(max(items))
    return items.pop(n % 3), items
