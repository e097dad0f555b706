"""A number has the type that it has on the path taken, at no cost where nothing can tell."""

import copy
import heapq
import math
import operator
import random
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tests.generator.scalar_programs import FAMILIES, described, disagreement, outcome
from tests.passes.outlines import after_every_pass
from tostatic import to_static

SOME, NONE = np.array([1.5, -2.0, 4.0, 0.25, 3.0]), np.full(5, -1.0)
BIG = 10**17 + 1


def agree(function, *calls):
    compiled = to_static(function)
    for args in calls:
        args = args if isinstance(args, tuple) else (args,)
        assert outcome(compiled, copy.deepcopy(args)) == outcome(function, copy.deepcopy(args))


def final_ops(function, *args):
    return list(after_every_pass(to_static(function).get_program(*args)).body.walk())


def gains(x, total=0):
    for value in x:
        if value > 0:
            total += value
    return total


def shown(x):
    total = gains(x)
    print(total, repr(total), f"{total:5}", "%s" % total, [total])  # noqa: UP031
    try:
        print(f"{total:d}")
    except ValueError:
        print("no int")
    return isinstance(total, int), type(total).__name__, hasattr(total, "dtype")


def divided(x):
    return gains(x, 0.0) / 0


def promoted(x):
    weight = gains(x, 0.1)
    return np.ones(2, np.float32) * weight, np.float16(3) + weight, jnp.ones(2, "f2") * weight


def capped(x):
    cap = min(np.uint8(x[0] * 100), 150)
    return cap * 2, -cap, cap + 300


def stored(x):
    out = np.zeros(2, np.uint8)
    out[0] = 300 if x[0] < 0 else np.int64(300)
    out[:] = [BIG % 256 if x[1] < 0 else 0.5, 1]
    return out


def stacked(x):
    items = [value if value > 0 else BIG for value in x]
    return np.array(items), np.array(items, np.int64), np.sum(tuple(items[:2])), items


def stacked_by_jax(x):
    items = [value if value > 0 else 0 for value in jnp.asarray(x)]
    return jnp.array(items), items[1:], [0.5 + jnp.int32(item) for item in items]


def ordered(x):
    items = [BIG + 2, BIG]
    for value in x:
        items.append(value if value > 0 else BIG + 1)
    return sorted(items), max(items), items.index(BIG + 1)


def counted(x):
    counts = {}
    for value in x:
        key = max(0, value)
        counts[key] = counts.get(key, 0) + key
    return counts


def drawn(x):
    return random.Random(0).uniform(gains(x, 0.0), 100)


def clipped_index(x):
    last = max(0, np.argmax(x) - 1)
    return last, x[last], x[:last], 7 // last, min(last, 1)


@pytest.mark.parametrize(
    "function",
    [
        gains, shown, divided, promoted, capped, stored, stacked, stacked_by_jax, ordered, counted,
        drawn, clipped_index,
    ],
)  # fmt: skip
def test_the_type_is_that_of_the_path_taken(function):
    agree(function, SOME, NONE)


@pytest.mark.parametrize(
    "use",
    [
        lambda huge, small: huge * 1e300,
        lambda huge, small: small * 2,
        lambda huge, small: operator.setitem(np.ones(1, np.float32), 0, huge),
    ],
)
def test_only_numpys_own_numbers_heed_its_error_modes(use):
    def f(x):
        huge, small = (1e300, 200) if x < 0 else (x * 1e300, np.uint8(x * 200))
        return use(huge, small)

    with np.errstate(all="raise"):
        agree(f, np.float64(1), np.float64(-1))


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_programs(family, tmp_path):
    assert disagreement(1, family, tmp_path) is None


def test_a_python_int_among_numpys_does_not_wrap():
    @to_static
    def f(x):
        return (int(x) if x < 0 else x) * 4

    with pytest.raises(tostatic.RunError, match="64 bits"):
        f(np.int64(-(2**62)))


@pytest.mark.parametrize("start", [0, 0.0])
def test_a_start_that_nothing_can_see_costs_nothing(start):
    def with_start(start):
        def f(x, out):
            re, im, queue = start, start, [start]
            for i in range(len(x)):
                re, im = re * re - im * im + x[i], 2 * re * im + x[i]
                heapq.heappush(queue, re)
                out[i] = math.sqrt(abs(heapq.heappop(queue)))
            return re

        return [(op.name, len(op.outputs)) for op in final_ops(f, np.ones(99), np.ones(99))]

    assert len(with_start(start)) <= len(with_start(np.float64(0)))


def test_a_conditional_sum_is_still_done_all_at_once():
    assert "for" not in [op.name for op in final_ops(gains, np.ones(99))]
    agree(gains, np.arange(99.0) - 97, -np.ones(99))


def test_the_program_grows_in_step_with_the_number_of_such_numbers():
    def size(count):
        def f(x):
            parts = [max(0, x[i]) for i in range(count)]
            a, b, *_ = parts
            return np.array(tuple(parts)), a * b + sum(tuple(parts))

        return len(final_ops(f, np.ones(count)))

    assert size(24) < 2.5 * size(12)


def test_too_many_such_numbers_for_one_call_are_never_widened_silently():
    def f(x):
        return jax.jit(sum)([max(0, value) for value in x])

    agree(f, np.ones(20))
    with pytest.raises(tostatic.RunError, match="too many numbers whose type differs"):
        to_static(f)(-np.ones(20))


def test_a_transformation_gets_the_widest_type():
    compiled, x = to_static(gains), jnp.asarray(SOME, jnp.float32)
    want = jax.grad(gains)(x)
    assert described(jax.jit(compiled)(x)) == described(gains(x))
    assert described(jax.grad(compiled)(x)) == described(want)
    assert described(to_static(lambda x: jax.grad(gains)(x))(x)) == described(want)


@pytest.mark.parametrize("number", [np.float64, jnp.float32])
def test_state_whose_types_keep_changing_needs_few_programs(number):
    def step(state, arm, x):
        state.totals[arm] += x
        state.level = max(0, state.level + x)

    ours, theirs = (SimpleNamespace(totals=[0] * 8, level=0) for _ in range(2))
    compiled, programs = to_static(step), set()
    for arm in range(8):
        args = np.int64(arm), number((-2) ** arm)
        programs.add(compiled.get_program(ours, *args))
        compiled(ours, *args)
        step(theirs, *args)
        assert described(vars(ours)) == described(vars(theirs))
    assert len(programs) == 2


def test_a_growing_list_of_several_types_needs_few_programs():
    def step(history, x):
        history.append(max(0, x) + min(history))

    ours, theirs, compiled, programs = [BIG], [BIG], to_static(step), set()
    for x in np.tile(SOME, 2):
        programs.add(compiled.get_program(ours, x))
        compiled(ours, x)
        step(theirs, x)
        assert described(ours) == described(theirs)
    assert len(programs) == 2


class Tank:
    def __init__(self):
        self.level, self.inflows = np.float64(1), [0, 0]

    def fill(self, x):
        self.level = max(0, self.level + x[0])
        self.inflows[int(x[1] > 0)] += gains(x)
        return self.level, self.inflows[0], [max(0, value) for value in x if value < 2]


def test_a_saved_program_keeps_the_types_of_its_results_and_its_state(tmp_path):
    tostatic.save(Tank().fill, tmp_path / "tank", [SOME], platforms=["cpu"])
    loaded, tank = tostatic.load(tmp_path / "tank"), Tank()
    for x in (NONE, NONE, SOME, -SOME, NONE):
        assert described(loaded(x)) == described(tank.fill(x))


@pytest.mark.parametrize(
    "terms",
    [
        lambda x: [0.1 * x] * 20,
        lambda x: [1e100, x, -1e100],
        lambda x: [1, 1e100, x, 3, -1e100],
        lambda x: [1e16, x, x, np.float64(-1e16), 1e16, x, -1e16],
        lambda x: [np.float64(1e100), x, -1e100],
        lambda x: [True, math.inf, x],
        lambda x: [1e16, x, 1e100j, x * 1j, x, -1e100j, -1e16],
        lambda x: [2**70, -(2**70), 1e100, x, -1e100],
    ],
)
def test_sum_compensates_where_this_python_does(terms):
    agree(lambda x: sum(terms(float(x))), np.float64(1))


def test_sum_of_a_list_of_run_time_length_compensates_where_this_python_does():
    agree(lambda x: sum(v for v in x.tolist() if v), np.array([1e100, 1, 0, -1e100] * 5))
