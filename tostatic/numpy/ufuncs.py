"""Calls an elementwise ufunc: promotion, broadcasting, `out=` and `where=`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy.casts import as_array, as_stored, cast, dtype_of
from tostatic.numpy.kernels import COMPARISONS, Kernel
from tostatic.numpy.nests import unpadded
from tostatic.numpy.operand import Operand, Outcome
from tostatic.numpy.probe import probe, sizes_of
from tostatic.sizes.padded import Padded

_KEYWORDS = frozenset({"out", "where", "dtype", "casting", "order", "subok"})
_WEAK = {"i": int, "f": float, "c": complex}


class UfuncCall(NamedTuple):
    """A ufunc's arguments, and the dtypes that it computes in: of the inputs, then the outputs."""

    inputs: Sequence[Any]
    outs: tuple[Any, ...]
    where: object
    dtypes: tuple[np.dtype, ...]

    def given(self) -> tuple[list[Any], Any, tuple[Any, ...]]:
        """The kernel's arguments, the mask or None, and the result's shape. It needs no padding."""
        xs = [_loop_input(x, dtype) for x, dtype in zip(self.inputs, self.dtypes)]
        mask = [] if self.where is True else [as_array(self.where, np.dtype(bool))]
        shapes = {x.shape for x in (*xs, *mask, *(out.data for out in self.outs if out))} - {()}
        shape = jnp.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        if mask:  # What is masked out must neither fail a check nor put a NaN in a gradient.
            xs = [jnp.where(mask[0], x, x.dtype.type(1)) for x in xs]
        return [spread(x, shape) if x.ndim else x for x in xs], next(iter(mask), None), shape

    def results(self, kernel: Kernel, xs: list[Any]) -> list[Any]:
        ys = kernel(*xs) if len(self.outs) > 1 else [kernel(*xs)]
        arrays = (y if isinstance(y, jax.Array) else jnp.asarray(y) for y in ys)
        return list(map(cast, arrays, self.dtypes[len(xs) :]))

    def unpadded(self, compute: Callable[[UfuncCall], Any]) -> Any:
        return unpadded(lambda *parts: compute(UfuncCall(*parts)), *self)


def loop_of(ufunc: np.ufunc, args: Any, kwargs: dict[str, Any]) -> UfuncCall:
    for keyword in kwargs.keys() - _KEYWORDS:
        raise Refusal(f"`{ufunc.__name__}` with `{keyword}=`", "Leave that argument out.")
    inputs, outs = args[: ufunc.nin], args[ufunc.nin :] or kwargs.get("out")
    outs = outs if isinstance(outs, tuple) else (outs,)
    outs += (None,) * (ufunc.nout - len(outs))
    where = kwargs.get("where", True)

    if not _plainly_valid(inputs, outs, where) or len(args) + len(kwargs) > ufunc.nin + 1:
        probe(ufunc, args, kwargs)
    outs = (None,) * ufunc.nout if outs[0] is ... else outs
    types = (*map(promotes_as, inputs), *(out and dtype_of(out) for out in outs))
    try:
        loop = resolve(ufunc, *types, **{k: kwargs[k] for k in ("dtype", "casting") if k in kwargs})
    except (TypeError, ValueError) as error:
        probe(ufunc, args, kwargs)
        raise Refusal(f"`{ufunc.__name__}` of these types", "Pass it arrays.") from error
    if ufunc in COMPARISONS and int in types and loop[0].kind in "iuO" and bool not in types:
        inputs, loop = _compared_exactly(inputs, loop)
    return UfuncCall(inputs, outs, where, loop)


def call_ufunc(ufunc: np.ufunc, kernel: Kernel, args: Any, kwargs: dict[str, Any]) -> Outcome:
    def compute(loop: UfuncCall) -> list[Any]:
        xs, mask, shape = loop.given()
        results = []
        for y, out in zip(loop.results(kernel, xs), loop.outs):
            y = spread(y, shape)
            if out:
                y = cast(y, out.data.dtype)
                y = y if mask is None else jnp.where(mask, y, out.data)
                y = spread(y, out.data.shape)
            results.append(y)
        return results

    loop = loop_of(ufunc, args, kwargs)
    pairs = list(zip(loop.unpadded(compute), loop.outs))
    is_array = kwargs.get("out") is ...
    results = [out or Operand(y, "array" if y.ndim or is_array else "scalar") for y, out in pairs]
    writes = tuple((out, y) for y, out in pairs if out)
    return Outcome(results[0] if ufunc.nout == 1 else tuple(results), writes)


def power_by_ufunc(x: Any, y: Any) -> tuple[np.ufunc, tuple[Any, ...]]:
    """`x ** y`. An array hands some Python exponents to other ufuncs, with other results."""
    if isinstance(x, Operand) and x.kind == "array":
        if type(y) is int and y == 2:
            return np.square, (x,)
        if type(y) is float and y == 0.5 and x.data.dtype.kind in "fc":
            return np.sqrt, (x,)
        if x.data.dtype.kind == "f" and isinstance(y, Operand) and promotes_as(y) is float:
            x = Operand(unpadded(_nan_if_no_root, x, y), "array")
        if x.data.dtype == bool and isinstance(y, Operand) and promotes_as(y) is int:
            raise Refusal(
                "a bool array to the power of a run-time int, whose value decides the dtype",
                "Convert the array with `astype` first.",
                culprit=y,
            )
    return np.power, (x, y)


def _nan_if_no_root(x: Any, exponent: Operand) -> Any:
    """`sqrt` and `power` differ at minus infinity."""
    return jnp.where((exponent.data == 0.5) & (x.data == -np.inf), np.nan, x.data)


# `np.dtype(float)` equals both `float` and None, so the cache must tell them apart by type.
@functools.lru_cache(maxsize=4096, typed=True)
def resolve(ufunc: np.ufunc, *types: Any, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """The dtypes of the loop that NumPy picks: those of the inputs, then of the outputs."""
    if dtype is None:
        return ufunc.resolve_dtypes(types, casting=casting)
    signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes(types, signature=signature, casting=casting)


def common_dtype(*values: Any) -> np.dtype:
    """`np.result_type` of dtypes, operands and constants, among which Python numbers are weak."""
    kinds = (x if isinstance(x, np.dtype) else promotes_as(x) for x in values)
    return np.result_type(*(kind if isinstance(kind, np.dtype) else kind(0) for kind in kinds))


def promotes_as(x: Any) -> Any:
    """The dtype of `x`, or the type of a Python number, which is weak."""
    if isinstance(x, Operand):
        return _WEAK.get(x.data.dtype.kind, x.data.dtype) if x.kind == "python" else x.data.dtype
    return type(x) if type(x) in (int, float, complex) else dtype_of(x)


def _plainly_valid(inputs: Any, outs: Any, where: Any) -> bool:
    """Whether the shapes are sure to fit. Most calls are such, and are spared the probe."""
    shapes = set()
    for x in inputs:
        if isinstance(x, (Operand, np.ndarray)):
            shapes.add(sizes_of(x))
        elif not isinstance(x, (int, float, complex, np.generic)):
            return False
    shapes.discard(())
    for out in outs:
        if out is not None:
            if not isinstance(out, Operand) or out.kind != "array" or isinstance(out.data, Padded):
                return False
            shapes.add(out.data.shape)
    return where is True and len(shapes) <= 1


def _compared_exactly(inputs: Any, loop: Any) -> tuple[Any, Any]:
    """A Python int that does not fit the other side's dtype still compares by its value."""
    if any(type(x) is int and not -(2**63) <= x < 2**64 for x in inputs):
        far = [(np.inf if x > 0 else -np.inf) if type(x) is int else x for x in inputs]
        return far, (np.dtype(float), np.dtype(float), loop[2])
    dtypes = [dtype_of(x) for x in inputs]
    if loop[0].kind != "O":
        info = np.iinfo(loop[0])
        if any(type(x) is int and info.min <= x <= info.max for x in inputs):
            return inputs, loop
    return inputs, (*(np.dtype("u8" if dtype == np.uint64 else "i8") for dtype in dtypes), loop[2])


def _loop_input(x: Any, dtype: np.dtype) -> Any:
    return as_stored(x, dtype) if promotes_as(x) is int else as_array(x, dtype)


def spread(x: Any, shape: tuple[Any, ...]) -> Any:
    return x if x.shape == shape else jnp.broadcast_to(x, shape)
