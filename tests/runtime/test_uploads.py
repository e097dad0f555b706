"""NumPy weights beside JAX's arrays are copied once, and every change of them is seen."""

import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.conformance import harness
from tostatic import InputSpec, to_static
from tostatic.runtime import uploads
from tostatic.runtime.launching import shareable

SIZE = 384
X = jnp.ones(SIZE)


def weights(dtype=np.float32, order="C"):
    """They are not aligned as JAX wants, so it cannot read them where they are."""
    array = shareable((SIZE * SIZE + 1,), dtype)[1:].reshape(SIZE, SIZE, order=order)
    array[...] = np.random.default_rng(0).integers(0, 9, array.shape)
    return array


def project(w, x):
    return x @ w


@pytest.fixture
def made(monkeypatch):
    """A weak reference to each copy."""
    references, start = [], uploads._Upload.__init__

    def noting(self, *args):
        references.append(weakref.ref(self))
        start(self, *args)

    monkeypatch.setattr(uploads, "_LEAST_NARROWED", 0)
    monkeypatch.setattr(uploads._Upload, "__init__", noting)
    return references


@pytest.mark.parametrize(
    ("dtype", "order"), [("float32", "C"), ("float32", "F"), ("float64", "C"), ("int64", "F")]
)
def test_they_are_copied_once_and_again_when_they_change(dtype, order, made):
    work, w = harness.Work(project), weights(dtype, order)
    compiled = work.during(to_static(project))
    compiled(w, X)
    for count, index in enumerate([(0, 0), (-1, -1), (SIZE // 2, 3)], 1):
        for _ in range(4):
            np.testing.assert_array_equal(compiled(w, X), project(w.copy(), X))
            assert not work.compiled
        assert len(made) == count
        w[index] += 1


def test_a_change_of_any_bit_is_seen(made):
    compiled, w = to_static(lambda w, x: jnp.asarray(w)[0, :2] * x[:2]), weights()
    w[0, :2] = 0.0, np.nan
    for _ in range(3):
        compiled(w, X)
    assert len(made) == 1
    w[0, 0] = -0.0
    assert np.signbit(compiled(w, X)[0])


def test_a_result_that_is_under_way_keeps_the_old_weights():
    compiled, w = to_static(lambda w, x: (jnp.outer(x, x) @ w @ w).sum()), weights()
    w[...], results = 0, []
    for value in range(6):
        w[0, 0] = value
        results += [compiled(w, X) for _ in range(3)]
    assert list(map(float, results[2::3])) == [SIZE * x * x for x in range(6)]


def test_weights_that_always_change_are_seldom_kept(made):
    compiled, w = to_static(project), weights()
    for _ in range(100):
        w[0, 0] += 1
        assert compiled(w, X)[0] == w[:, 0].sum()
    assert len(made) <= 6


def test_batches_are_never_kept(made):
    compiled, batches = to_static(project), [weights() for _ in range(3)]
    for batch in batches * 3:
        compiled(batch, X)
    assert not made and not any(map(weakref.getweakrefcount, batches))


def test_programs_share_a_copy_which_goes_with_the_array(made):
    model = types.SimpleNamespace(w=weights())
    compiled = to_static(lambda model, x: x @ model.w)
    for x in (X, X, X[None], X[None]):
        compiled(model, x)
    assert len(compiled.programs) == 2 and len(made) == 1 and made[0]()
    del model.w
    assert not made[0]()


def test_memory_that_jax_can_read_in_place_is_not_copied(made):
    (w := shareable((SIZE, SIZE), np.float32))[...] = 1
    compiled = to_static(project)
    assert [compiled(w, X)[0] for _ in range(3)] == [SIZE] * 3 and not made


def test_float64_is_narrowed_on_the_host_unless_numpy_code_reads_it():
    def both(w, x):
        return x @ w, w[0, 0] - 1

    w = weights(np.float64)
    w[0, 0] = 1 + 2.0**-40
    assert "f64" not in to_static(project).lower(w, X).as_text()
    compiled = to_static(both)
    assert [compiled(w, X)[1] for _ in range(3)] == [2.0**-40] * 3


@pytest.mark.parametrize(
    "compile",
    [
        lambda: to_static(project, device="cpu"),
        lambda: to_static(project, [InputSpec((SIZE, SIZE), "float64"), X[None]]),
        lambda: to_static(
            project,
            [InputSpec((SIZE, SIZE), "float64"), InputSpec([None, SIZE], "float32", library="jax")],
        ),
        lambda: jax.jit(to_static(project)),
    ],
)
def test_other_ways_to_call(compile):
    compiled, w = compile(), weights(np.float64)[::-1]
    for array in (w, w, *[weights(np.float64)] * 3):
        np.testing.assert_array_equal(compiled(array, X[None]), project(array, X[None]))


def test_an_array_that_the_call_writes_to_is_left_alone(made):
    def count(w, x):
        w[0, 0] += 1
        return x @ w

    compiled, w = to_static(count), weights()
    first = w[0, 0]
    for _ in range(3):
        compiled(w, X)
    assert w[0, 0] == first + 3 and not made
