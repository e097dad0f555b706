"""NumPy's own routines and floats, and what `explain` says of the choice."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import tostatic
from tests.backends.kernel.compared import agrees
from tostatic import to_static
from tostatic.backends.kernel import machine, sites
from tostatic.ir.program import Op, Var
from tostatic.stage.libraries.numpy.routines import Routine, _lent

RNG = np.random.default_rng(0)
X = RNG.normal(size=3000)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.argsort(np.round(x)),
        lambda x: np.argsort(np.round(x[:40][x[:40] > -1])),
        lambda x: np.argpartition(np.round(x), 5),
        lambda x: (np.exp(x), np.tanh(x), np.abs(x) ** 1.7, np.log10(np.abs(x))),
        lambda x: x.reshape(50, 60) @ x.reshape(60, 50),
        lambda x: x.reshape(50, 60).T @ x[:50],
        lambda x: np.fft.rfft(x),
        lambda x: np.linalg.solve(x[:16].reshape(4, 4), x[:4]),
        lambda x: tuple(np.linalg.eigh(x[:16].reshape(4, 4))),
        lambda x: np.unique(np.round(x), return_counts=True),
        lambda x: x * 1e-310,
        lambda x: (np.cbrt(x * 0 + 27000), np.cbrt(x[0] * 0 + 27000)),
    ],
)
def test_every_bit_is_numpys(function):
    agrees(function, X)


def test_a_failing_routine_raises_at_its_line_after_the_writes_before_it():
    class Solver:
        count = 0

    def invert(matrices, solver):
        for matrix in matrices:
            solver.count += 1
            matrix[...] = np.linalg.inv(matrix)

    for function in (invert, to_static(invert)):
        matrices, solver = (
            np.stack([2 * np.eye(2)] * 5 + [np.ones((2, 2)), np.eye(2) * 4]),
            Solver(),
        )
        with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
            function(matrices, solver)
        assert solver.count == 6 and matrices[:, 0, 0].tolist() == [0.5] * 5 + [1, 4]
        assert any("np.linalg.inv" in str(entry.statement) for entry in caught.traceback)


def test_nan_from_lapack_is_no_failure():
    agrees(lambda m: np.linalg.inv(m), np.array([[np.nan, 1], [2, 3]]))


def test_a_routine_that_outgrows_its_capacity_is_tried_again():
    agrees(lambda k: np.bincount(k), RNG.integers(0, 5000, 20_000))


def test_a_loop_of_jaxs_that_vmap_has_made_is_left_to_scipy():
    agrees(lambda x: scipy.special.expi(x), np.array([0, -3.0, -4, 6]))


def test_a_constant_that_a_routine_gives_back_stays_the_constant():
    constant = np.arange(6.0)
    routine = Routine(np.reshape, [_lent(constant), (2, 3)], {}, [(0, None)], [()], ())
    output = Var(jax.core.ShapedArray((2, 3), constant.dtype))
    (result,) = sites.for_routine(Op("routine", [], [output], {"function": routine}))([])
    assert constant.shape == (6,) and not np.shares_memory(result, constant)


def test_the_processors_modes_are_left_as_they_were():
    tiny = np.full(3, 1e-310)
    assert to_static(lambda x: x * 2)(tiny)[0] == (tiny * 2)[0] > 0
    assert jax.jit(lambda x: x * 2)(np.full(3, 1e-40, np.float32))[0] == 0


def test_the_host_is_called_on_the_callers_thread_while_xla_is_busy():
    seen = []
    compiled = to_static(lambda: tostatic.host_call(lambda: seen.append(threading.get_ident())))
    busy = jax.jit(lambda a: a @ a @ a)
    compiled(), busy(square := jnp.ones((1000, 1000))).block_until_ready()
    pending = busy(square)
    compiled()
    assert seen == [threading.get_ident()] * 2 and pending[0, 0] == 10**6


def test_explain_tells_what_runs_it(monkeypatch):
    def ranks(x):
        return np.argsort(x * 2)

    def said(x):
        return to_static(ranks).explain(x)

    line = ranks.__code__.co_firstlineno + 1
    assert f"Run by: a kernel.\nNumPy's own routines: argsort (line {line})." in said(X)
    assert f"XLA alone, because of a value of type float16 (line {line})" in said(X.astype("f2"))
    assert "XLA alone, because of JAX's arrays" in said(jnp.ones(3))
    monkeypatch.setattr(machine.sys, "byteorder", "big")
    assert "XLA alone, because of a platform that" in said(X)
    monkeypatch.setenv("TOSTATIC_KERNELS", "0")
    assert "XLA alone, because of `TOSTATIC_KERNELS`" in said(X)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    "function",
    [lambda a: a.T.copy().mean(1), lambda a: np.asfortranarray(a).mean(0), lambda a: a.mean()],
)
def test_a_long_sum_is_as_close_as_numpys_in_any_order_in_memory(function, dtype):
    a = np.full((10**6, 3), 0.1, dtype)
    np.testing.assert_allclose(to_static(function)(a), function(a), rtol=2e-6)


def test_work_that_a_host_call_leaves_with_xla_delays_no_later_call():
    busy, square, seen = jax.jit(lambda a: a @ a @ a), jnp.ones((1000, 1000)), []

    def start():
        seen.append((threading.get_ident(), busy(square)))

    compiled = to_static(lambda: tostatic.host_call(start))
    for _ in range(3):
        compiled()
    assert {thread for thread, _ in seen} == {threading.get_ident()}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_what_a_routine_raises_reaches_a_handler(dtype):
    def solved(matrices, b):
        found = np.zeros((len(matrices), 2))
        for i, matrix in enumerate(matrices):
            try:
                found[i, 0] = np.linalg.solve(matrix, b)[0]
                found[i, 1] = np.linalg.cholesky(matrix)[0, 0]
            except np.linalg.LinAlgError as error:
                found[i] -= 1 + ("Singular" in str(error))
        return found

    matrices = np.array([np.eye(3) * k for k in (4, 0, -2, 1, np.nan, 0, 9)], dtype)
    kernel = agrees(solved, matrices, np.ones(3, dtype))
    assert sum(op.name == "routine" for op in kernel.program.body.walk()) == 2


def test_a_routine_that_gives_up_loses_no_write_and_skips_no_handler():
    def spectrum(seen, a):
        seen.append(1)
        try:
            return np.linalg.eigvalsh(a)
        except np.linalg.LinAlgError:
            seen.append(2)
        return np.linalg.eigh(a)[0]

    agrees(spectrum, [], np.full((4, 4), np.nan))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("matrix", [[[2, 1], [0, 3]], [[0, 1], [-1, 0]]], ids=["real", "complex"])
def test_eig_is_numpys_whether_or_not_its_results_are_real(matrix, dtype):
    agrees(lambda m: (*np.linalg.eig(m), np.linalg.eigvals(m)), np.array(matrix, dtype))


def test_eig_raises_what_can_be_caught():
    def largest(m):
        try:
            return abs(np.linalg.eigvals(m)).max()
        except np.linalg.LinAlgError:
            return np.float64(-1)

    agrees(largest, np.array([[np.inf, 1], [2, 3]]))
    agrees(largest, np.array([[4.0, 1], [2, 3]]))
    agrees(lambda m: np.linalg.eig(m), np.array([[np.nan, 1], [2, 3]]))
