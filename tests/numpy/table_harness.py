"""Runs one call both through NumPy and through the tables under `jax.jit`, and compares."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from tostatic.backends.interface import Target
from tostatic.backends.xla import detours
from tostatic.backends.xla.rounding import Survey
from tostatic.base import jaxprs
from tostatic.base.checks import check_p
from tostatic.errors import ProgramError, RunError
from tostatic.numpy.apply import apply
from tostatic.numpy.operand import Operand
from tostatic.passes.rewriting import as_op
from tostatic.sizes.capacity import reserving
from tostatic.sizes.padded import Padded

Call = Callable[[dict[str, Any]], tuple[Any, Any]]
CAPACITY = 6


def kind_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return "array"
    return "scalar" if isinstance(value, np.generic) else "python"


class Compiled:
    """`function`, staged for the shapes of `values`. Those in `padded` share a run-time size."""

    def __init__(self, function: Any, call: Call, values: dict[str, Any], padded: Any = ()) -> None:
        self.function, self.call, self.padded = function, call, set(padded) & set(values)
        self.error: BaseException | None = None
        self.faults: set[type] = set()
        with jax.enable_x64(True), reserving(lambda size, most: 512 if most is None else most):
            try:
                self.jaxpr = jax.make_jaxpr(lambda *xs: self._stage(values, *xs))(
                    *self._inputs(values)
                )
            except ProgramError as error:
                self.error = error.exception
        self.run = jax.jit(self._with_checks)

    def _inputs(self, values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        arrays, size = {name: np.asarray(value) for name, value in values.items()}, 0
        for name in self.padded:
            size, dtype = len(arrays[name]), arrays[name].dtype
            junk = np.nan if dtype.kind in "fc" else 99
            arrays[name] = np.full((CAPACITY, *arrays[name].shape[1:]), junk, dtype)
            arrays[name][:size] = values[name]
        return np.int64(size), arrays

    def _stage(self, values: dict[str, Any], size: Any, arrays: dict[str, Any]) -> list[Any]:
        operands = {
            name: Operand(
                Padded(x, (size, *x.shape[1:])) if name in self.padded else x, kind_of(values[name])
            )
            for name, x in arrays.items()
        }
        outcome = apply(self.function, *self.call(operands))
        written = dict(outcome.writes)
        after = {name: Operand(written.get(x, x.data), x.kind) for name, x in operands.items()}
        self.shared = {name for name, x in operands.items() if x in outcome.shares}
        self.shared |= {
            name for name, x in operands.items() if id(x) in map(id, _leaves(outcome.result))
        }
        self.leaves, self.tree = jax.tree.flatten((outcome.result, after))
        datas = [written.get(x, x.data) for x in self.leaves if isinstance(x, Operand)]
        return [(x.data, *x.sizes) if isinstance(x, Padded) else (x, *x.shape) for x in datas]

    def _with_checks(self, *inputs: Any) -> tuple[list[Any], list[Any]]:
        """The jaxpr's results, and the operands of each check, as a Program would return them."""
        jaxpr = self.jaxpr.jaxpr
        self.checks = [eqn for eqn in jaxpr.eqns if eqn.primitive is check_p]
        pure = jaxpr.replace(
            eqns=[eqn for eqn in jaxpr.eqns if eqn.primitive is not check_p],
            outvars=[*jaxpr.outvars, *(var for eqn in self.checks for var in eqn.invars)],
            debug_info=jaxpr.debug_info.with_unknown_names(),
        )
        results = jaxprs.evaluate(
            ClosedJaxpr(pure, self.jaxpr.consts),
            jax.tree.leaves(inputs),
            lambda eqn, values: detours.run(as_op(eqn), values, Survey(), Target(True)),
        )
        return results[: len(jaxpr.outvars)], results[len(jaxpr.outvars) :]

    def __call__(self, values: dict[str, Any]) -> Any:
        """The result, and the arguments afterwards."""
        if self.error:
            raise self.error
        with jax.enable_x64(True):
            results, checks = self.run(*self._inputs(values))
        for eqn, ok, detail in zip(self.checks, checks[::2], checks[1::2]):
            if not ok:
                raise eqn.params["failure"].exception(int(detail))
        rest = map(np.asarray, results)

        def real(leaf: Any) -> Any:
            if not isinstance(leaf, Operand):
                return leaf
            data = next(rest)
            data = data[(*(slice(int(next(rest))) for _ in data.shape), ...)]
            return (
                data if leaf.kind == "array" else data[()] if leaf.kind == "scalar" else data.item()
            )

        return jax.tree.unflatten(self.tree, map(real, self.leaves))

    def compare(self, values: dict[str, Any], view: Any = None, tolerance: Any = None) -> None:
        """`view` is applied to both results, to hide what NumPy leaves unspecified."""
        copies = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in values.items()}
        args, kwargs = self.call(copies)
        function = self.function
        if getattr(function, "__objclass__", None) is np.ndarray:
            function, args = getattr(args[0], function.__name__), args[1:]
        try:
            with warnings.catch_warnings(action="ignore"):
                expected: Any = function(*args, **kwargs), copies
        except Exception as error:
            expected = error
            self.faults.add(type(error))
        try:
            actual = self(values)
        except RunError as error:
            assert "is compiled only for" in str(error)
            return
        except Exception as error:
            # A call with two faults may raise for the one that an earlier sample showed alone.
            fits = isinstance(expected, Exception) and type(error) in self.faults
            assert fits, f"raised {error!r}, not {expected!r}"
            return
        assert not isinstance(expected, Exception), f"did not raise {expected!r}"
        for name, x in copies.items():
            results = [r for r in _leaves(expected[0]) if isinstance(r, np.ndarray)]
            if any(np.shares_memory(r, x) for r in results) and not self.padded:
                assert name in self.shared, f"the result shares memory with {name}"
        actual, expected = (view(*x) if view else x for x in (actual, expected))
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        if tolerance is None:
            tolerance = max((_epsilon(x) for x in _leaves((values, expected))), default=0)
        elementwise = isinstance(self.function, np.ufunc) and not self.function.signature
        for got, wanted in zip(_leaves(actual), _leaves(expected)):
            assert_same(got, wanted, tolerance, elementwise or not tolerance)


def _leaves(nest: Any) -> list[Any]:
    return jax.tree.leaves(nest)


def _epsilon(x: Any) -> float:
    dtype = np.asarray(x).dtype
    return {2: 1e-2, 4: 1e-4}.get(np.finfo(dtype).dtype.itemsize, 1e-9) if dtype.kind in "fc" else 0


def assert_same(got: Any, wanted: Any, tolerance: float, elementwise: bool) -> None:
    assert kind_of(got) == kind_of(wanted), f"{got!r} is not {wanted!r}"
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{got!r} is not {wanted!r}"
    if got.dtype.kind == "c":  # Which part of a complex infinity is NaN depends on the formula.
        got, wanted = (np.where(np.isfinite(x), x, np.nan) for x in (got, wanted))
    if got.dtype.kind in "fc":
        # In a sum, the rounding of the largest term shows in the smallest result.
        largest = 0 if elementwise else float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        slack = tolerance + 1e-14 * largest + float(np.finfo(got.dtype).tiny)
        with np.errstate(all="ignore"):
            same = np.allclose(got, wanted, tolerance, slack, True)
    else:
        same = np.array_equal(got, wanted)
    assert same, f"{got.tolist()} is not {wanted.tolist()}"
