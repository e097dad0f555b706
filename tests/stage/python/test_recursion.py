"""Recursion to a run-time depth. `TOSTATIC_LONG=1` runs every case, with kernels and without."""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.agreement import refuses
from tests.conformance import quick, run
from tests.long_tier import LONG, long_only
from tests.stage.python.cases import recursion
from tostatic import InputSpec, to_static

CASES = {name: path for path, name in run.find_cases([Path(__file__).with_name("cases")], "")}
USUAL = """call_as_an_argument none_as_a_default_and_as_a_result through_a_decorator
    result_that_may_be_the_argument callee_writes_to_the_callers_array pruned_search
    result_that_may_be_the_callers_array writes_only_on_the_way_back callee_keeps_its_argument
    caught_outside caught_at_some_level writes_before_a_failure_stay too_deep too_deep_and_caught
    error_mode_around_the_call generator_that_yields_from_itself large_frames""".split()  # noqa: SIM905


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("verify_after_each_pass")
@pytest.mark.parametrize("kernels", "10" if LONG else "1")
@pytest.mark.parametrize("name", CASES if LONG else USUAL)
def test_compiled_does_what_plain_does(name, kernels, monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", kernels)
    verdict, reason = quick.judge(CASES[name], name)
    assert verdict == "pass", reason


def size(function, *args):
    return sum(1 for _ in to_static(function).get_program(*args).body.walk())


def test_the_program_does_not_grow_with_the_input():
    sizes = [size(recursion.sort_in_place, np.zeros(n)) for n in (500, 50_000)]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("function", "array"),
    [(recursion.sort_in_place, np.zeros(5000)), (recursion.reached, np.zeros((99, 99), bool))],
)
def test_an_array_that_is_only_passed_on_is_in_no_frame(function, array):
    program = to_static(function).get_program(array)
    stacks = [var for op in program.body.walk() for var in op.outputs if var.name == "stack"]
    assert {var.type.ndim for var in stacks} == {1}


def test_a_walk_through_known_objects_stays_inlined():
    def classify(x, node):
        if node["next"] is None:
            return -1
        return node["label"] if x < node["label"] else classify(x, node["next"])

    chain = functools.reduce(lambda rest, k: {"next": rest, "label": 12 - k}, range(12), None)
    program = to_static(classify).get_program(np.float64(5), chain)
    assert all(op.name != "while" for op in program.body.walk())


def test_the_limit_is_pythons(either_way):
    compiled, limit = to_static(recursion.depth_of), sys.getrecursionlimit()
    with pytest.raises(RecursionError):
        compiled(np.int64(limit))
    sys.setrecursionlimit(100_000)
    try:
        assert compiled(np.int64(90_000)) == 90_000
    finally:
        sys.setrecursionlimit(limit)
    with pytest.raises(RecursionError):
        compiled(np.int64(limit))


def test_a_saved_file_has_room_for_the_limit(through_a_file):
    loaded = through_a_file(recursion.large_frames, [InputSpec((), "int64")])
    np.testing.assert_allclose(loaded(np.int64(300)), recursion.large_frames(300))
    with pytest.raises(RecursionError):
        loaded(np.int64(-1))


def net(w, *tree):
    return recursion.encode(w, *tree, 0).sum()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.jit(jax.grad(f)),
        pytest.param(jax.grad, marks=long_only),
        pytest.param(jax.jacfwd, marks=long_only),
    ],
)
def test_a_recursive_net_has_its_gradient(transform):
    w, compiled = jnp.linspace(-1, 1, 18).reshape(3, 6), transform(to_static(net))
    for tree in recursion.jax_trees():
        np.testing.assert_allclose(compiled(w, *tree), jax.grad(net)(w, *tree), atol=1e-5)


@pytest.mark.parametrize("inner", [lambda f: f, pytest.param(jax.grad, marks=long_only)])
@long_only
def test_each_lane_recurses_through_its_own_tree(inner):
    w, trees = jnp.linspace(-1, 1, 18).reshape(3, 6), recursion.jax_trees()
    batched = jax.vmap(inner(to_static(net)), (None, 0, 0, 0))
    expected = [inner(net)(w, *tree) for tree in trees]
    np.testing.assert_allclose(batched(w, *map(jnp.stack, zip(*trees))), expected, atol=1e-5)


def test_a_cache_from_outside_takes_no_run_time_key():
    @functools.cache
    def ways(n):
        return 1 if n < 2 else ways(n - 1) + ways(n - 2)

    refuses(lambda n: ways(int(n)), np.int64(5), match="Define it inside the compiled function")


@long_only
def test_a_tree_of_tuples_is_built():
    def tree(n):
        return None if n < 1 else (tree(n - 1), n, tree(n - 2))

    assert to_static(tree)(np.int64(6)) == tree(6)


@long_only
def test_a_generator_that_loops_over_itself_is_refused():
    def numbers(bits):
        if bits == 0:
            yield 0
            return
        for rest in numbers(bits - 1):
            yield 2 * rest
            yield 2 * rest + 1

    refuses(lambda n: sum(numbers(n)), np.int64(3), match="yield from")
