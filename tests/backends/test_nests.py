"""Derivatives and batches of loops that work on parts of large arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.accelerators.hlo import whole_arrays_in_loops
from tests.backends.compiled_loops import UPDATES, X, total_of
from tests.long_tier import LONG, later, long_only, pairs
from tostatic import to_static
from tostatic.backends.xla.nests import choice, stretches

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")
A = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (3, 300)), jnp.float32)


def relaxes(a):
    """Every kind of read and store, a loop with no bound, and an arm that may give NaN."""
    total = a[0]
    for i in range(1, 6):
        j = jnp.int32(i)
        while a[j] > -0.6 and j < 12:
            a = a.at[j].set(a[j - 1] * jnp.sqrt(a[j]) if a[j] > 0 else a[j] * total)
            j += 1
        a = jax.lax.dynamic_update_slice(a, a[:2] * a[jnp.array([3, 3]) + j], (j + 292,))
        total += jnp.sin(a[j])
    return total + (a * a).sum()


def plain_gradient(a):
    return jax.grad(relaxes)(a)


@pytest.fixture(scope="module")
def gradients():
    return np.stack([*map(plain_gradient, A)])


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=2e-4, atol=1e-5)


@pytest.fixture(params=["stretches", "too short a tape", *later("usual")])
def tape(request, monkeypatch):
    if request.param != "usual":
        monkeypatch.setattr(stretches, "_usual_bytes", lambda _: 1)
        monkeypatch.setattr(stretches, "_SCANS", 0)
        monkeypatch.setattr(stretches, "_FEWEST_ROWS", 24 if request.param == "stretches" else 2)


def test_the_gradient_is_the_plain_one(tape, gradients):
    gradient = jax.jit(jax.grad(to_static(relaxes)))
    close([*map(gradient, A)], gradients)


@pytest.mark.parametrize("is_scalar", [False, *later(True)], ids=["on one path", *later("in turn")])
def test_so_are_those_of_a_batch(is_scalar, gradients, monkeypatch):
    monkeypatch.setattr(choice, "is_scalar", lambda _: is_scalar)
    f = to_static(relaxes)
    close(jax.grad(lambda a: jax.vmap(f)(a).sum())(A), gradients)
    if LONG:
        close(jax.vmap(jax.grad(f))(A), gradients)
        close(jax.vmap(jax.vmap(f))(jnp.stack([A, A[::-1]]))[1], [*map(relaxes, A[::-1])])


def smooths(a):
    for i in range(1, 5):
        a = a.at[i].set(a[i - 1] * jnp.cos(a[i]))
    return (a**3).sum()


SECOND = {
    "forward": lambda f: jax.jvp(f, (A[0],), (A[1],))[1],
    "forward over reverse": lambda f: jax.jvp(jax.grad(f), (A[0],), (A[1],))[1],
    "reverse over reverse": lambda f: jax.grad(lambda a: jax.grad(f)(a) @ A[1])(A[0]),
    "checkpointed": lambda f: jax.grad(jax.checkpoint(f))(A[0]),
    "in a scan": lambda f: jax.grad(lambda a: jax.lax.scan(lambda c, x: (f(a * c), ()), 0.1, A)[0])(
        A[0]
    ),
}


@pytest.mark.parametrize("name", [*SECOND] if LONG else ["forward over reverse"])
def test_transformations_compose(name):
    close(SECOND[name](to_static(smooths)), SECOND[name](smooths))


@long_only
def test_a_custom_rule_may_run_a_loop_on_its_tangent():
    def sums(a):
        for i in range(1, 9):
            a = a.at[i].add(a[i - 1])
        return a

    with jax.enable_x64(True):
        f = jax.custom_jvp(static := to_static(sums))
        f.defjvp(lambda point, vector: (static(*point), static(*vector)))
        close(jax.grad(lambda a: f(a) @ A[1])(A[0]), jax.grad(lambda a: sums(a) @ A[1])(A[0]))


@pytest.mark.parametrize("is_scalar", [True, False], ids=["in turn", "on one path"])
def test_a_lane_fails_only_by_its_own_trips(is_scalar, monkeypatch):
    @to_static(arrays="numpy")
    def marks(a, start):
        a, at = a.copy(), start[0]
        if at > 0:
            while a[at] < 1:
                a[at] = 1
                at += start[1]
        return a.sum()

    monkeypatch.setattr(choice, "is_scalar", lambda _: is_scalar)
    each, a = jax.vmap(marks, (None, 0)), jnp.zeros(300).at[299].set(1)
    close(each(a, jnp.array([[290, 1], [-999, 7], [1, 298]])), [10, 1, 2])
    with pytest.raises(Exception, match="index 304 is out of bounds"):
        jax.block_until_ready(each(a, jnp.array([[290, 1], [290, 7], [0, 0]])))


@pytest.mark.parametrize(
    ("function", "name"), pairs(UPDATES if LONG else UPDATES[:2], ["grad", "vmap"])
)
def test_no_innermost_loop_goes_through_a_whole_array(function, name):
    x = jnp.asarray(X if name == "grad" else [X, X[::-1]])
    text = jax.jit(getattr(jax, name)(total_of(function))).lower(x).compile().as_text()
    assert not whole_arrays_in_loops(text)


def test_with_jaxs_own_rules_one_does(monkeypatch):
    monkeypatch.setattr(choice, "is_nest", lambda _: False)
    text = jax.jit(jax.grad(total_of(UPDATES[0]))).lower(jnp.asarray(X)).compile().as_text()
    assert whole_arrays_in_loops(text)


@long_only
def test_a_saved_program_keeps_its_gradient(through_a_file):
    loaded = through_a_file(to_static(smooths), [A[0]], gradients=True)
    close(jax.grad(loaded)(A[0]), jax.grad(smooths)(A[0]))
