"""Each pass: before and after, and what it must leave alone."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from outlines import agrees, around, is_left_alone, outline

import tostatic
from tostatic import to_static
from tostatic.ir.program import Type, Var
from tostatic.passes import intervals, pipeline
from tostatic.passes.branches import flatten_branches
from tostatic.passes.checks import gather_checks, settle_soundness
from tostatic.passes.exits import remove_exits
from tostatic.passes.last_trips import sink_last_trips
from tostatic.passes.prefixes import shorten_sums
from tostatic.passes.ranges import use_ranges
from tostatic.passes.repeats import drop_repeats, hoist_invariants
from tostatic.passes.rewriting import Writer, kind
from tostatic.passes.stores import delay_stores
from tostatic.passes.unroll import unroll_loops
from tostatic.passes.vectorise import vectorise_by_chunks, vectorise_loops

X = np.arange(20.0) * 7 % 11 - 4
N = np.int64(7)


def test_exits_leave_only_their_own_block():
    def f(x):
        for i in range(20):
            if x[i] > 5:
                return i
        return -1

    def far_exits(program):
        owners = [program.root, *program.body.walk()]
        ends = [(op, block.ops[-1]) for op in owners for block in op.blocks]
        return [end for op, end in ends if end.attrs.get("target") is not op]

    program = to_static(f).get_program(X)
    assert far_exits(program)
    assert not far_exits(remove_exits(pipeline.copy_of(program)))
    agrees(f, X)


def test_a_store_before_a_break_leaves_the_loop():
    def f(x):
        out = np.zeros(20)
        for i in range(20):
            if x[i] > 5:
                out[i] = 1
                break
        return out

    shown = ("block", "for", "if", "set")
    before, after = around(sink_last_trips, f, X, shown=shown)
    assert "for(if(set)())" in before
    assert "block(for(if()())) set" in after


def test_a_store_to_what_the_loop_carries_stays():
    def f(x):
        out = np.zeros(20)
        for i in range(20):
            out[i] = 2
            if x[i] > 5:
                out[0] = 1
                break
        return out

    assert is_left_alone(sink_last_trips, f, X, shown=("block", "for", "if", "set"))


def test_the_loops_condition_proves_its_index():
    def f(x):
        j, steps = 19, 0
        while j >= 0 and x[j] < 6:
            j, steps = j - 1, steps + 1
        return steps

    before, after = around(use_ranges, f, X)
    assert before.count("check") >= 3
    assert after == "get while(if(get)())"


def test_a_condition_that_is_one_too_weak_proves_nothing():
    def f(x):
        j = 0
        while j <= 20 and x[j] < 99:
            j += 1
        return j

    assert around(use_ranges, f, X)[1] == "get while(if(check get)())"


@pytest.mark.parametrize(("end", "checks"), [(20, 0), (21, 1)])
def test_a_counter_stays_below_its_stop_wherever_it_starts(end, checks):
    def f(x):
        for i in range(20):
            for j in range(i + 1, end):
                x[i] -= x[j]

    assert around(use_ranges, f, X)[1].count("check") == checks


@pytest.mark.parametrize("start", [-21, -3, 5, 2**63 - 1])
def test_a_start_that_could_wrap_proves_nothing(start):
    def f(x, start):
        for j in range(start, 20):
            x[j] += 1

    agrees(f, X, np.int64(start))


@pytest.mark.parametrize(("end", "is_checked"), [(20, False), (21, True)])
def test_a_bisection_stays_between_its_ends(end, is_checked):
    def f(x):
        low, high = 0, end
        while low < high:
            middle = (low + high) // 2
            if x[middle] < 99:
                low = middle + 1
            else:
                high = middle
        return low

    assert ("check" in around(use_ranges, f, X)[1]) == is_checked


@pytest.mark.parametrize(("step", "checks"), [(1, 0), (2**40, 1)])
def test_a_count_over_nested_loops_cannot_overflow(step, checks):
    def f(x):
        count = 0
        for i in range(20):
            for j in range(i):
                if x[j] > x[i]:
                    count += step
        return count

    assert around(use_ranges, f, X)[1].count("check") == checks


def test_a_large_step_can_overflow():
    def f(x):
        total = 0
        while x > 0:
            x, total = x - 1, total + 2**61
        return total

    assert is_left_alone(use_ranges, f, np.float64(3))
    with pytest.raises(tostatic.RunError, match="64 bits"):
        to_static(f)(np.float64(4))


RULES = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "and": np.bitwise_and, "rem": np.fmod, "div": np.floor_divide,
    "shift_right_arithmetic": np.right_shift,
}  # fmt: skip


@pytest.mark.parametrize("name", RULES)
def test_ranges_hold_every_value_of_a_small_type(name):
    out, operands = Writer(), [Var(Type((), np.dtype(np.int8))) for _ in range(2)]
    out.apply(getattr(jax.lax, f"{name}_p"), *operands)
    ends = itertools.combinations_with_replacement([-128, -3, 0, 1, 2, 100, 127], 2)
    for ranges in map(list, itertools.product(ends, repeat=2)):
        if not (claimed := intervals.forward(out.ops[0], ranges)):
            continue
        inputs = np.meshgrid(*(np.arange(low, high + 1).astype(np.int8) for low, high in ranges))
        results = RULES[name](*inputs)
        assert claimed[0] <= results.min() and results.max() <= claimed[1]
        for value in {int(results.min()), int(results.max())}:
            for x, (low, high) in zip(
                inputs, intervals.backward(out.ops[0], (value, value), ranges)
            ):
                assert (
                    low <= int(x[results == value].min()) <= int(x[results == value].max()) <= high
                )


def test_stores_are_sound_until_the_first_check():
    def f(x, n):
        x[0] = 1
        x[1] = math.sqrt(n - 9)

    shown = ("sound", "check", "set")
    assert around(settle_soundness, f, X, N, shown=shown) == (
        "sound set check sound set",
        "set check sound set",
    )


def test_repeats_go_but_not_those_of_another_arm():
    def f(x, y):
        a = np.sin(x) if y > 0 else np.sin(x) + 1
        return a + np.sin(x) - np.sin(x)

    assert around(drop_repeats, f, np.float64(0), np.float64(1), shown=("if", "sin")) == (
        "if(sin)(sin) sin sin",
        "if(sin)(sin) sin",
    )


def test_zeros_of_either_sign_are_not_repeats():
    agrees(lambda x: (np.signbit(x * 0.0), np.signbit(x * -0.0)), np.float64(1))


def test_only_what_never_changes_is_hoisted():
    def f(x, y):
        while y < 50:
            y = abs(y) + x[2]
        return y

    shown = ("while", "get", "abs")
    assert around(hoist_invariants, f, X + 9, np.float64(1), shown=shown) == (
        "while(abs get)",
        "get while(abs)",
    )


def test_a_cheap_branch_becomes_predicated_stores_and_checks():
    def f(x, n):
        a = x.copy()
        if n < 20:
            a[n] = 1
        else:
            a[0] = 2
        return a

    before, after = around(flatten_branches, f, X, N)
    assert (before, after) == ("if(check set)(set)", "get set check get set")
    agrees(f, X, np.int64(99))
    agrees(f, X, np.int64(-99))


def test_a_costly_arm_that_updates_an_array_becomes_a_loop():
    def f(x):
        a = x.copy()
        for i in range(20):
            if x[i] > 0:
                a[i] = np.sort(a)[3]
        return a

    assert around(flatten_branches, f, X) == ("for(get if(get set)())", "for(get while(get set))")


def test_a_costly_branch_stays():
    assert is_left_alone(flatten_branches, lambda x: np.sort(x) if x[0] > 0 else -x, X)


def test_a_branch_stays_for_the_gradient():
    def f(x):
        return jnp.sqrt(x) if x > 0 else 2 * x

    program = to_static(f).get_program(jnp.float32(1))
    assert outline(pipeline.optimise(program, is_final=True).body) == ""
    assert outline(pipeline.optimise(program, is_final=False).body) == "if()()"
    assert jax.grad(to_static(f))(-1.0) == 2


def test_checks_gather_but_never_pass_a_loop():
    def f(x, n):
        y = x[n] + x[2 * n]
        while y < 9:
            y += 1
        return y + x[3 * n]

    assert around(gather_checks, f, X, N) == (
        "check get check get while() check get",
        "get get check check while() get check",
    )


def test_reads_come_before_stores_that_cannot_reach_them():
    def f(x):
        a = x.copy()
        for i in range(19):
            a[i] = a[i + 1] + a[i]
            a[i + 1] -= a[i]
            if a[i] > 99:
                break
        return a

    assert around(delay_stores, f, X) == (
        "for(get get set get get set get)",
        "for(get get get set set)",
    )


def test_a_store_that_may_lie_outside_is_not_passed():
    def f(x):
        a = x.copy()
        for i in range(20):
            a[i] = i
            if i + 1 < 20:
                a[i + 1] = -1
            if x[i] > 99:
                break
        return a

    assert around(delay_stores, f, X)[1] == "for(set get get set)"


def test_only_a_short_loop_is_written_out():
    def f(y, n):
        for _ in range(n):
            for i in range(6):
                y = abs(y) * 2 - i
        return y

    before, after = around(unroll_loops, f, np.float64(1), N, shown=("for", "abs"))
    assert (before, after) == ("for(for(abs))", "for(abs abs abs abs abs abs)")


def test_a_loop_over_arrays_is_not_unrolled():
    def f(x, n):
        for _ in range(n):
            x = abs(x) - 1
        return x

    assert is_left_alone(unroll_loops, f, X, N, shown=("for", "abs"))


def test_a_loop_of_changing_length_goes_by_chunks():
    def f(x):
        out, total = np.zeros((70, 70)), 0.0
        for i in range(70):
            for j in range(i + 2, 70):
                out[i, j] = x[j] - i
                if x[j] > 0:
                    total += x[j] * j
        return out, total

    before, after = around(vectorise_by_chunks, f, np.arange(70.0) * 7 % 11 - 4, shown=("for",))
    assert (before, after) == ("for(for())", "for(for() for())")


def test_chunks_cover_each_trip_once():
    def f(x, n):
        total = x[0]
        for i in range(min(n, 70)):
            total += x[i]
        return total

    x = np.arange(70.0) ** 2
    assert around(vectorise_by_chunks, f, x, N, shown=("for",))[1] == "for() for()"
    for n in (-17, 0, 15, 16, 17, 64, 99):
        agrees(f, x, np.int64(n))


def test_but_not_if_a_trip_needs_the_one_before():
    def f(x):
        total = 0.0
        for i in range(70):
            for j in range(i):
                total = x[j] - total
        return total

    assert is_left_alone(vectorise_by_chunks, f, np.arange(70.0))


def test_an_independent_nest_loses_its_loops():
    def f(x):
        out, total = np.zeros((20, 20)), 0.0
        for i in range(20):
            for j in range(1, 20):
                out[j, i] = x[i] * x[j - 1]
                if x[j] > 0:
                    total += x[i]
        return out, total

    before, after = around(vectorise_loops, f, X)
    assert (before.count("for"), after.count("for"), after.count("set")) == (2, 0, 1)


def test_lanes_leave_an_inner_loop_each_at_its_own_trip():
    def f(x):
        out = np.zeros(20)
        for i in range(20):
            y = x[i]
            for _ in range(9):
                y *= 2
                if y > 20:
                    break
            out[i] = y
        return out

    assert around(vectorise_loops, f, X) == ("for(get for() set)", "get for() set")


def test_counting_becomes_a_scatter_and_fails_at_the_first_bad_trip():
    def f(x):
        bins = np.zeros(8)
        for value in x:
            bins[int(math.sqrt(value))] += value
        return bins

    x = np.arange(2000.0) % 50
    assert around(vectorise_loops, f, x, shown=("for", "scatter-add")) == ("for()", "scatter-add")
    for first, second in ((81, -1), (-1, 81), (100, 81)):
        x[700], x[900] = first, second
        agrees(f, x)


def shifted(x):
    a = x.copy()
    for i in range(19):
        a[i + 1] = a[i]
    return a


def through_a_view(x):
    a = x.copy()
    later = a[1:]
    for i in range(19):
        later[i] += a[i]
    return a


def through_an_index_array(x):
    a, places = np.zeros(8), np.abs(x).astype(np.int64)
    for i in range(20):
        a[places[i]] = i
    return a


def running_total(x):
    a, total = np.zeros(20), 0.0
    for i in range(20):
        total += x[i]
        a[i] = total
    return a


def two_counts_at_once(x):
    a, places = np.zeros(8), np.tile(np.abs(x), 100).astype(np.int64)
    for i in range(1999):
        j, k = places[i], places[i + 1] // 2
        a[j], a[k] = a[j] + 1, a[k] + 1
    return a


@pytest.mark.parametrize(
    "f", [shifted, through_a_view, through_an_index_array, running_total, two_counts_at_once]
)
def test_dependent_trips_stay_in_order(f):
    assert is_left_alone(vectorise_loops, f, X)


def test_a_sum_over_a_prefix_goes_by_chunks():
    def f(x):
        out = np.zeros(150)
        for i in range(150):
            out[i] = np.dot(x[i, :i], 2 * x[0, :i]) + x[1, :i].sum() + out[i - 1]
        return out

    x = np.tril(np.arange(22500.0).reshape(150, 150) % 5) + np.triu(np.full((150, 150), np.nan), 1)
    x[:2] = 3
    before, after = around(shorten_sums, f, x, shown=("for", "dot_general", "reduce_sum"))
    assert (before, after) == ("for(dot_general reduce_sum)", "for(for() for())")


def test_a_sum_padded_with_ones_stays():
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += np.where(np.arange(200) < i, x, 1.0).sum()
        return total

    assert is_left_alone(shorten_sums, f, np.arange(200.0), N)


def test_passes_can_be_turned_off(monkeypatch):
    def f(x):
        return 2 * x if x > 0 else x

    monkeypatch.setenv("TOSTATIC_PASSES", "off")
    program = pipeline.optimise(to_static(f).get_program(np.float64(1)), is_final=True)
    assert "if" in map(kind, program.body.ops)
