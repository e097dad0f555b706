"""Functions that make arrays, or join and rearrange their elements."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tostatic.numpy.casts import DTYPES, as_array, as_stored, cast, dtype_of
from tostatic.numpy.nests import leaves, map_leaves
from tostatic.numpy.operand import Operand
from tostatic.numpy.rules import AnySize, Rule, Unsupported


def _converted(value: Any, dtype: Any) -> Any:
    """`np.asarray(value, dtype)`. A NumPy scalar on its own is cast as an array is."""
    dtype = dtype_of(value) if dtype is None else np.dtype(dtype)
    if isinstance(value, Operand) and value.kind == "scalar":
        return as_array(value, dtype)
    return as_stored(value, dtype)


def _array(value: Any, dtype: Any = None, copy: Any = True, ndmin: int = 0) -> Array:
    array = _converted(value, dtype)
    return jnp.expand_dims(array, range(ndmin - array.ndim)) if ndmin > array.ndim else array


def _same(x: Array, copy: Any = None) -> Array:
    return x


def _ordered(function: Any) -> Any:
    def compute(x: Array, order: Any = "C", **kwargs: Any) -> Array:
        if order in ("A", "K", "a", "k") and x.ndim > 1:
            raise Unsupported(f"with `order={order!r}`, which depends on the array's strides")
        return function(x, order="F" if order in ("F", "f") else "C", **kwargs)

    return compute


_ravel, _reshape = _ordered(jnp.ravel), _ordered(jnp.reshape)


def _spread(args: tuple[Any, ...]) -> Any:
    """A method takes a shape or axes either as one argument or as several."""
    return args[0] if len(args) == 1 else args or None


def _filled(fill: int) -> Any:
    return lambda a, shape=None: jnp.full(a.shape if shape is None else shape, fill, a.dtype)


def _full_like(a: Array, fill_value: Array, shape: Any = None) -> Array:
    return jnp.full(a.shape if shape is None else shape, fill_value)


def _block(arrays: Any) -> Array:
    dtype = np.result_type(*map(dtype_of, leaves(arrays)))
    return jnp.block(map_leaves(lambda x: as_array(x, dtype), arrays))


def _pad(x: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported(f"with `mode={mode!r}`")
    return jnp.pad(x, pad_width, mode, **kwargs)


def _roll(x: Array, shift: Any, axis: Any = None) -> Array:
    # A constant shift stays one: it compiles to two slices, which fuse with their neighbours.
    shift = as_array(shift, np.dtype(int))
    return jnp.roll(x, shift.tolist() if isinstance(shift, np.ndarray) else shift, axis)


def _insert(x: Array, obj: Any, values: Any, axis: int | None = None) -> Array:
    # NumPy inserts the positions of the values, which then say where each comes from.
    values = _converted(values, x.dtype)
    old, new = np.arange(x.size), x.size + np.arange(values.size)
    source = np.insert(old.reshape(x.shape), obj, new.reshape(values.shape), axis)
    return jnp.concatenate([x.ravel(), values.ravel()])[source]


def _split(x: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = np.array_split(np.arange(x.shape[axis]), indices_or_sections)
    return [jnp.take(x, part, axis) for part in parts]


def _square_if_vector(m: Array) -> Array:
    return jnp.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


def _view(x: Array, dtype: Any = None) -> Array:
    if dtype is not None and np.dtype(dtype).kind == "b" != x.dtype.kind:
        raise Unsupported("as bools")
    return x.view(dtype)


def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """JAX's own compares the two sizes, which it cannot do if they are symbolic."""
    if all(isinstance(size, int) for size in a.shape):
        return jnp.diagonal(a, offset, axis1, axis2)
    a, down, across = jnp.moveaxis(a, (axis1, axis2), (-2, -1)), max(-offset, 0), max(offset, 0)
    rows, columns = a.shape[-2] - down, a.shape[-1] - across
    places = jnp.arange(jax.core.max_dim(jax.core.min_dim(rows, columns), 0))
    return a[..., places + down, places + across]


_JOIN = "=arrays[] axis out -dtype -casting"
_LIKE = "-dtype -order -subok shape"
_SPLIT = "=ary indices_or_sections"
_ByLayout = partial(AnySize, by_layout=True)

# mypy takes minutes to join these functions' types as keys, unless told what a key is.
RULES: dict[object, Rule] = {
    np.array: _ByLayout(_array, "?object dtype copy -order -subok ndmin"),
    np.asarray: _ByLayout(_array, "?a dtype -order copy"),
    np.asanyarray: _ByLayout(_array, "?a dtype -order copy"),
    np.ascontiguousarray: _ByLayout(partial(_array, ndmin=1), "?a dtype"),
    np.asfortranarray: _ByLayout(partial(_array, ndmin=1), "?a dtype"),
    np.fromiter: AnySize(_converted, "?iter dtype count=-1"),
    np.astype: AnySize(_same, "=x -dtype -copy"),
    np.ndarray.astype: _ByLayout(_same, "=self -dtype -order -casting -subok copy"),
    np.ndarray.view: Rule(_view, "@self dtype"),
    np.ndarray.to_device: AnySize(_same, "=self -device"),
    np.copy: AnySize(_same, "=a -order -subok"),
    **{
        kind: AnySize(partial(_converted, dtype=kind), "?value")
        for kind in {*(dtype.type for dtype in DTYPES), np.longlong, np.ulonglong}
    },
    np.zeros_like: AnySize(_filled(0), f"=a {_LIKE}"),
    np.empty_like: AnySize(_filled(0), f"=prototype {_LIKE}"),
    np.ones_like: AnySize(_filled(1), f"=a {_LIKE}"),
    np.full_like: AnySize(_full_like, f"@a =fill_value {_LIKE}"),
    np.full: Rule(jnp.full, "shape =fill_value -dtype -order"),
    np.concatenate: AnySize(jnp.concatenate, _JOIN),
    np.stack: AnySize(jnp.stack, _JOIN),
    np.hstack: AnySize(jnp.hstack, "=tup[] -dtype -casting"),
    np.vstack: AnySize(jnp.vstack, "=tup[] -dtype -casting"),
    np.dstack: AnySize(jnp.dstack, "=tup[]"),
    np.column_stack: AnySize(jnp.column_stack, "=tup[]"),
    np.append: AnySize(jnp.append, "=arr =values axis"),
    np.block: AnySize(_block, "?arrays"),
    np.insert: Rule(_insert, "=arr obj ?values axis"),
    np.eye: Rule(lambda N, M=None, k=0: jnp.eye(N, M, k), "N M @k -dtype -order"),
    np.pad: AnySize(_pad, "=array pad_width mode =constant_values reflect_type='even'"),
    np.tile: AnySize(jnp.tile, "=A reps"),
    np.repeat: AnySize(
        lambda a, repeats, axis=None: jnp.repeat(a, np.asarray(repeats), axis), "=a repeats axis"
    ),
    np.resize: Rule(jnp.resize, "=a new_shape"),
    np.roll: AnySize(_roll, "=a ?shift axis"),
    np.meshgrid: AnySize(jnp.meshgrid, "@*xi copy=True sparse indexing"),
    np.ix_: AnySize(jnp.ix_, "@*args"),
    np.diag: AnySize(jnp.diag, "=v k"),
    np.diagflat: Rule(jnp.diagflat, "=v k"),
    np.tril: AnySize(lambda m, k=0: jnp.tril(_square_if_vector(m), k), "=m k"),
    np.triu: AnySize(lambda m, k=0: jnp.triu(_square_if_vector(m), k), "=m k"),
    np.packbits: Rule(
        lambda a, **kwargs: jnp.packbits(cast(a, bool), **kwargs), "@a axis bitorder"
    ),
    np.unpackbits: Rule(jnp.unpackbits, "=a axis count bitorder"),
    np.ndarray.flatten: AnySize(_ravel, "=self order"),
    # The rest give views. These rows give their values.
    np.ravel: AnySize(_ravel, "=a order"),
    np.reshape: AnySize(_reshape, "=a shape order -copy"),
    np.ndarray.reshape: AnySize(
        lambda x, *shape, order="C": _reshape(x, order, shape=_spread(shape)), "=self *shape order"
    ),
    np.transpose: AnySize(jnp.transpose, "=a axes"),
    np.ndarray.transpose: AnySize(lambda x, *axes: jnp.transpose(x, _spread(axes)), "=self *axes"),
    np.matrix_transpose: AnySize(jnp.matrix_transpose, "=x"),
    np.swapaxes: AnySize(jnp.swapaxes, "=a axis1 axis2"),
    np.moveaxis: AnySize(jnp.moveaxis, "=a source destination"),
    np.rollaxis: AnySize(jnp.rollaxis, "=a axis start"),
    np.flip: AnySize(jnp.flip, "=m axis"),
    np.fliplr: AnySize(jnp.fliplr, "=m"),
    np.flipud: AnySize(jnp.flipud, "=m"),
    np.rot90: AnySize(jnp.rot90, "=m k axes"),
    np.squeeze: Rule(jnp.squeeze, "=a axis"),
    np.expand_dims: AnySize(jnp.expand_dims, "=a axis"),
    np.atleast_1d: AnySize(jnp.atleast_1d, "@*arys"),
    np.atleast_2d: AnySize(jnp.atleast_2d, "@*arys"),
    np.atleast_3d: AnySize(jnp.atleast_3d, "@*arys"),
    np.broadcast_to: Rule(jnp.broadcast_to, "=array shape -subok"),
    np.broadcast_arrays: AnySize(jnp.broadcast_arrays, "@*args -subok"),
    **dict.fromkeys([np.split, np.array_split], Rule(_split, f"{_SPLIT} axis")),
    np.hsplit: Rule(lambda x, **kwargs: _split(x, axis=min(x.ndim - 1, 1), **kwargs), _SPLIT),
    np.vsplit: Rule(_split, _SPLIT),
    np.dsplit: Rule(partial(_split, axis=2), _SPLIT),
    np.unstack: Rule(jnp.unstack, "=x axis"),
    np.diagonal: AnySize(diagonal, "=a offset axis1 axis2"),
    np.real: AnySize(jnp.real, "@val"),
    np.imag: AnySize(jnp.imag, "@val"),
}
