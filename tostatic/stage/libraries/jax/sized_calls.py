"""JAX's functions that take a size which is known only at run time, and must check it."""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp

from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.stage.arrays import array_kind, ndarrays, reshaping
from tostatic.stage.core import calls, choices, exceptions, operations, trace
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.libraries.jax import jax_calls, passing
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import growth, indices, jax_origins
from tostatic.stage.numbers.scalars import is_jax


def _along(array: object, axis: int, part: slice) -> object:
    return operations.get_item(array, (*[slice(None)] * axis, part))


@jax_calls.row(jax.lax.top_k)
def _top_k(function: Callee, args: Args, kwargs: Keywords) -> object:
    """The first `k` of as many as it can be."""
    given = dict(zip(("operand", "k"), args)) | kwargs
    array, k = (choices.single(given.pop(name, None)) for name in ("operand", "k"))
    kind, axis = array_kind.array_of(array), given.get("axis", -1)
    if kind is None or type(axis) is not int or not -kind.ndim <= axis < kind.ndim:
        return jax_calls.call(function, args, kwargs)
    size = kind.shape[axis]
    if type_of(k) is not int or not (growth.is_run_time_size(k) or not indices.is_fixed(size)):
        return jax_calls.call(function, args, kwargs)
    is_valid = indices.both(indices.compare("ge", k, 0), indices.compare("le", k, size))
    exceptions.check(is_valid, Failure(ValueError, "k must be from 0 to the size of the axis"))
    most = min(indices.bounds(k)[1], indices.bounds(size)[1])
    if not indices.is_fixed(size):  # With room for `most`, whatever its own size is.
        widths = [(0, most * (at == axis % kind.ndim)) for at in range(kind.ndim)]
        lowest = -jnp.inf if kind.dtype.kind not in "biu" else jnp.iinfo(kind.dtype).min
        array = calls.call(jnp.pad, array, tuple(widths), constant_values=kind.dtype.type(lowest))
    found = jax_calls.call(function, (array, most), given)
    parts = tuple(_along(x, axis % kind.ndim, slice(k)) for x in iteration.items_of(found))
    return calls.call(type(found), parts)


@jax_calls.row(jnp.split)
def _split(function: Callee, args: Args, kwargs: Keywords) -> object:
    given = dict(zip(("ary", "indices_or_sections", "axis"), args)) | kwargs
    array, cuts = (choices.single(given.get(name)) for name in ("ary", "indices_or_sections"))
    kind, axis = array_kind.array_of(array), given.get("axis", 0)
    if kind is None or type(axis) is not int or not -kind.ndim <= axis < kind.ndim:
        return jax_calls.call(function, args, kwargs)
    if not is_jax(array) or not _are_run_time_cuts(cuts):
        return jax_calls.call(function, args, kwargs)
    ends = [0, *map(operations.index, iteration.items_of(cuts)), kind.shape[axis]]
    is_valid = indices.all_of(indices.compare("le", a, b) for a, b in itertools.pairwise(ends))
    exceptions.check(is_valid, Failure(ValueError, "the sizes of the parts must not be negative"))
    parts = (_along(array, axis % kind.ndim, slice(*pair)) for pair in itertools.pairwise(ends))
    return calls.call(list, tuple(parts))


def _are_run_time_cuts(cuts: object) -> bool:
    if (kind := array_kind.array_of(cuts)) is not None:
        data = kind.contents() if kind.ndim == 1 and kind.is_fixed else None
        return is_tracer(data) and trace.constant_of(data) is None
    items = iteration.items_of(cuts) if type(cuts) in (list, tuple) else ()
    return any(is_jax(x) or growth.is_run_time_size(x) for x in map(choices.single, items))


@jax_calls.row(jnp.reshape)
def _reshape(function: Callee, args: Args, kwargs: Keywords) -> object:
    given = dict(zip(("a", "shape", "order"), args)) | kwargs
    array = choices.single(given.get("a"))
    is_numpy = passing.is_host(array) and type_of(array) not in (bool, int, float, complex)
    if "shape" not in given or given.get("out_sharding") is not None:
        return jax_calls.call(function, args, kwargs)
    if is_numpy:  # JAX leaves the work to NumPy.
        method = operations.get_attribute(array, "reshape")
        return calls.call(method, given["shape"], order=given.get("order", "C"))
    shape = reshaping.run_time_shape(array, given["shape"]) if is_jax(array) else None
    if shape is None or given.get("order", "C") != "C":
        return jax_calls.call(function, args, kwargs)
    made = ndarrays.ragged(reshaping.reshaped(array, shape, TypeError))
    return jax_origins.as_weak_as(jax_origins.made_from(made, [array]), array)
