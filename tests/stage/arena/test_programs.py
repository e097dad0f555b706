"""Programs that need the arena agree with plain Python, in values, types and identities."""

import inspect
import random
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tests import graphs
from tests.agreement import refuses
from tests.long_tier import LONG, later
from tests.stage.arena import programs, value_programs, visitor_programs
from tests.stage.arena.programs import Node
from tostatic import to_static
from tostatic.base import limits


def own(module):
    found = (x for x in vars(module).values() if inspect.isfunction(x))
    return [x for x in found if x.__module__ == module.__name__]


SLOW = """shortest_paths counter_and_sets methods_of_a_nested_list dicts_of_dicts search_with_a_set
    graph_is_searched tuples_as_paths equal_keys_of_other_types keys_of_jax_on_a_stack
    quicksort_on_lists huffman_of_tuples frozen_states persistent_tree"""
EVERY = [x for x in own(programs) if x is not programs.calls]
EVERY += [x for x in own(value_programs) if not x.__name__.startswith("_")]
EVERY += [x for x in own(visitor_programs) if hasattr(x, "calls")]
CHOSEN = [x for x in EVERY if LONG or x.__name__ not in SLOW.split()]
WAYS = [(x, "1") for x in CHOSEN] + [(x, "0") for x in CHOSEN[:: 1 if LONG else 6]]


@pytest.mark.parametrize(("function", "kernels"), WAYS, ids=lambda x: getattr(x, "__name__", x))
def test_compiled_does_what_plain_does(function, kernels, monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", kernels)
    is_given = hasattr(function, "calls")
    graphs.require_same(function, function.calls if is_given else programs.calls, 1 + 2 * is_given)


def test_one_program_serves_every_size_and_form():
    compiled = to_static(visitor_programs.chain_is_summed)
    for size in (400, 3, 2000, 1):
        args = visitor_programs.chain(random.Random(size), size)
        assert compiled(*args) == visitor_programs.chain_is_summed(*args)
    assert len(compiled.programs) == 1
    assert "kinds or number of the contents" in " ".join(compiled.explain(*args).split())


def churn(n):
    kept, total = [[0]], 0
    for i in range(n):
        kept = [[*kept[-1][-2:], i], [i] * (i % 3 + 1)]
        total += len(kept[i % 2]) + int(np.full(3, i)[1] > 0)
    return total, kept


def test_what_a_loop_drops_is_used_again():
    compiled, peaks = to_static(churn), []
    assert compiled(np.int64(5000)) == churn(5000)
    for trips in (1000, 1_000_000):
        tracemalloc.start()
        compiled(np.int64(trips))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] <= 1.1 * peaks[0] < 10**5


def test_a_long_chain_comes_back():
    def build(n):
        head = None
        for i in range(n):
            head = Node(i, head)
        return head

    assert graphs.described(to_static(build)(np.int64(20_000))) == graphs.described(build(20_000))


def test_a_deep_tuple_comes_back():
    def build(n):
        rest = None
        for i in range(n):
            rest = i, rest
        return rest

    assert graphs.described(to_static(build)(np.int64(5000))) == graphs.described(build(5000))


def test_a_program_for_a_kernel_can_still_be_lowered_for_xla():
    compiled = to_static(churn)
    assert compiled(np.int64(9)) == churn(9)
    text = compiled.lower(np.int64(9)).as_text()
    assert "stablehlo.while" in text and f"<{2**40}x" not in text


def test_a_path_is_reversed_at_its_true_length():
    def path_to(links, node):
        before, path = dict(enumerate(links.tolist())), [int(node)]
        before[path[0]] = path[0] - 1
        while path[-1] in before:
            path.append(before[path[-1]])
        return path[::-1]

    compiled, args = to_static(path_to), (np.arange(-1, 9), np.int64(7))
    assert compiled(*args) == path_to(*args)
    assert "kernel" in compiled.explain(*args) and "?" in str(compiled.get_program(*args))


def shuffled_into(keys, row, rows):
    for key in keys.tolist():
        if key > 0:
            rows.append(row)
        else:
            row = rows[1 % len(rows)]
            rows.reverse()
    return row, rows


def test_an_array_of_the_caller_is_itself_in_the_list():
    def outcomes(function):
        state = np.zeros(2), [np.ones(2)]
        return [graphs.outcome(function, (np.array([n, 0, 1, 2, 1]), *state)) for n in range(3)]

    assert outcomes(to_static(shuffled_into)) == outcomes(shuffled_into)


def counter(start):
    def step():
        nonlocal start
        start += 1
        return start

    return step


def test_closures_are_not_taken_for_their_copies():
    def stepped(keys):
        steps = [[counter(key)] * key for key in keys]
        return [step() for each in steps for step in each]

    def found(keys):
        steps = [counter(key) for key in keys if key]
        return steps.index(steps[1])

    assert to_static(stepped)(np.arange(4)) == stepped(np.arange(4))
    refuses(stepped, np.arange(300), match="a change to a closure")
    refuses(found, np.arange(300), match="`is` between two tuples, closures")


def test_comparing_tuples_to_a_run_time_depth_is_an_error():
    def compared(n):
        a = b = None
        for i in range(n):
            a, b = (i, a), (i, b)
        return a == b

    with pytest.raises(tostatic.RunError, match="tuples that nest to a run-time depth"):
        to_static(compared)(np.int64(9))


def test_long_staging_says_where_it_is(monkeypatch, caplog):
    def counted(x):
        return x + sum([i for i in range(200) for _ in range(3)])

    monkeypatch.setattr(limits, "QUIET_SECONDS", 0)
    assert to_static(counted)(np.int64(1)) == counted(1)
    assert (
        f'still staging, at "{__file__}", line {counted.__code__.co_firstlineno + 1}' in caplog.text
    )


def chained(weights, rows):
    head, state = None, jnp.zeros(3)
    for row in rows:
        if row[0] > 0:
            head = Node(jnp.tanh(weights @ row), head)
    while head is not None:
        state, head = jnp.sin(state + head.value), head.following
    return state.sum()


WEIGHTS, ROWS = jnp.eye(3) / 2 + 0.1, jnp.sin(jnp.arange(36.0) ** 2).reshape(12, 3)


def loaded(function, folder):
    tostatic.save(function, folder / "f", [WEIGHTS, ROWS])
    return tostatic.load(folder / "f")


@pytest.mark.parametrize("way", ["grad", "jit", *later("vmap", "inside", "saved")])
def test_linked_arrays_beneath_a_transformation(way, tmp_path):
    compiled, gradient = to_static(chained), jax.grad(chained)
    got, want = {
        "grad": lambda: (jax.grad(compiled), gradient),
        "jit": lambda: (jax.jit(compiled), chained),
        "vmap": lambda: (lambda w, x: jax.vmap(compiled, (None, 0))(w, x[None])[0], chained),
        "inside": lambda: (to_static(lambda w, x: jax.grad(chained)(w, x)), gradient),
        "saved": lambda: (loaded(chained, tmp_path), chained),
    }[way]()
    np.testing.assert_allclose(got(WEIGHTS, -ROWS), want(WEIGHTS, -ROWS), 1e-4, 1e-5)


def test_a_dict_that_the_arena_cannot_take_is_refused_by_what_it_holds():
    def gains(table, key):
        table[int(key)] = len(table)

    refuses(gains, {0: jnp.zeros(2)}, np.int64(3), match="older than the call, since it holds a")


def test_views_that_share_memory_are_not_written_as_copies():
    def scale(rows):
        for row in rows:
            row *= 2

    base = np.ones(4)
    try:
        to_static(scale)([base[:2]] * 299 + [base[1:3]])
    except tostatic.ConversionError:
        assert base.tolist() == [1] * 4
    else:
        assert base.tolist() == [2.0**299, 2.0**300, 2, 1]
