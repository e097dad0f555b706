"""Calls an elementwise ufunc: promotion, broadcasting, `out=` and `where=`."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy.casts import as_array, as_stored, cast, dtype_of
from tostatic.numpy.kernels import COMPARISONS, KERNELS, Kernel
from tostatic.numpy.nests import unpadded
from tostatic.numpy.operand import Operand, Outcome
from tostatic.numpy.probe import probe, sizes_of
from tostatic.sizes.padded import Padded

_KEYWORDS = frozenset({"out", "where", "dtype", "casting", "order", "subok"})
_WEAK = {"i": int, "f": float, "c": complex}


def call_ufunc(ufunc: np.ufunc, kernel: Kernel, args: Any, kwargs: dict[str, Any]) -> Outcome:
    for keyword in kwargs.keys() - _KEYWORDS:
        raise Refusal(f"`{ufunc.__name__}` with `{keyword}=`", "Leave that argument out.")
    inputs, outs = args[: ufunc.nin], args[ufunc.nin :] or kwargs.get("out")
    outs = outs if isinstance(outs, tuple) else (outs,)
    outs += (None,) * (ufunc.nout - len(outs))
    where = kwargs.get("where", True)

    if not _plainly_valid(inputs, outs, where) or len(args) + len(kwargs) > ufunc.nin + 1:
        probe(ufunc, args, kwargs)
    if outs[0] is ...:
        raise Refusal(f"`{ufunc.__name__}` with `out=...`", "Call `np.asarray` on the result.")
    types = (*map(promotes_as, inputs), *(out and dtype_of(out) for out in outs))
    try:
        loop = resolve(ufunc, types, kwargs.get("dtype"), kwargs.get("casting", "same_kind"))
    except (TypeError, ValueError) as error:
        probe(ufunc, args, kwargs)
        raise Refusal(f"`{ufunc.__name__}` of these types", "Pass it arrays.") from error
    if ufunc in COMPARISONS and int in types and loop[0].kind in "iuO" and bool not in types:
        inputs, loop = _compared_exactly(inputs, loop)

    def compute(inputs: Any, outs: Any, where: Any) -> list[Any]:
        xs = [_loop_input(x, dtype) for x, dtype in zip(inputs, loop)]
        mask = [] if where is True else [as_array(where, np.dtype(bool))]
        shapes = {x.shape for x in (*xs, *mask, *(out.data for out in outs if out))} - {()}
        shape = jnp.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        if mask:  # What is masked out must neither fail a check nor put a NaN in a gradient.
            xs = [jnp.where(mask[0], x, x.dtype.type(1)) for x in xs]
        ys = kernel(*(_spread(x, shape) if x.ndim else x for x in xs))
        results = []
        for y, dtype, out in zip(ys if ufunc.nout > 1 else [ys], loop[ufunc.nin :], outs):
            y = _spread(cast(y if isinstance(y, jax.Array) else jnp.asarray(y), dtype), shape)
            if out:
                y = cast(y, out.data.dtype)
                y = jnp.where(mask[0], y, out.data) if mask else y
                y = y if y.shape == out.data.shape else jnp.broadcast_to(y, out.data.shape)
            results.append(y)
        return results

    values = unpadded(compute, inputs, outs, where)
    results = [out or Operand(y, "array" if y.ndim else "scalar") for y, out in zip(values, outs)]
    writes = tuple((out, y) for y, out in zip(values, outs) if out)
    return Outcome(results[0] if ufunc.nout == 1 else tuple(results), writes)


def call_power(args: Any, kwargs: dict[str, Any]) -> Outcome:
    """`x ** y`. An array hands some Python exponents to other ufuncs, with other results."""
    x, y = args
    if isinstance(x, Operand) and x.kind == "array":
        if type(y) is int and y == 2:
            return call_ufunc(np.square, KERNELS[np.square], (x,), kwargs)
        if type(y) is float and y == 0.5 and x.data.dtype.kind in "fc":
            return call_ufunc(np.sqrt, KERNELS[np.sqrt], (x,), kwargs)
        if x.data.dtype.kind == "f" and isinstance(y, Operand) and promotes_as(y) is float:
            args = Operand(unpadded(_nan_if_no_root, x, y), "array"), y
        if x.data.dtype == bool and isinstance(y, Operand) and promotes_as(y) is int:
            raise Refusal(
                "a bool array to the power of a run-time int, whose value decides the dtype",
                "Convert the array with `astype` first.",
                culprit=y,
            )
    return call_ufunc(np.power, KERNELS[np.power], args, kwargs)


def _nan_if_no_root(x: Any, exponent: Operand) -> Any:
    """`sqrt` and `power` differ at minus infinity."""
    return jnp.where((exponent.data == 0.5) & (x.data == -np.inf), np.nan, x.data)


@functools.lru_cache(maxsize=4096)
def _resolve(ufunc: np.ufunc, types: Any, _weak: Any, dtype: Any, casting: Any) -> Any:
    if dtype is None:
        return ufunc.resolve_dtypes(types, casting=casting)
    signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes(types, signature=signature, casting=casting)


def resolve(ufunc: np.ufunc, types: Any, dtype: Any = None, casting: str = "same_kind") -> Any:
    """The dtypes of the loop that NumPy picks: those of the inputs, then of the outputs."""
    # `np.dtype(float)` equals both `float` and None, so the cache's key must tell them apart.
    return _resolve(ufunc, types, tuple(map(type, (*types, dtype))), dtype, casting)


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


def _spread(x: Any, shape: tuple[Any, ...]) -> Any:
    return x if x.shape == shape else jnp.broadcast_to(x, shape)
