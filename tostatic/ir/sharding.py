"""Under explicit mesh axes a sharding is part of an array's type, so paths must agree on it."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable
from typing import Any

import jax

from tostatic.base import jaxprs
from tostatic.ir.program import Atom, Op, Type

_SPLITTING = ("reshard", "sharding_constraint", "device_put", "shard_map")


def _is_split(type: Type) -> bool:
    return any(axes is not None for axes in type.sharding.spec)


def is_split(type: Type, has_split_source: bool) -> bool | None:
    """Whether an array that is no input is. Along automatic axes only XLA knows, which is None."""
    is_open = has_split_source and type.ndim and not type.sharding.mesh.are_all_axes_explicit
    return _is_split(type) or (None if is_open else False)


def splits(op: Op) -> bool:
    """Whether it may give a split array though it gets none. What a join adds does not count."""
    if op.name != "primitive" or op.attrs.get("is_for_join"):
        return False
    params = op.attrs["params"]
    if op.attrs["primitive"].name in _SPLITTING or jaxprs.contains(
        (*params.values(),), *_SPLITTING
    ):
        return True
    stated = (params.get("out_sharding"), *params.get("out_shardings", ()))
    if any(isinstance(x, jax.NamedSharding) and any(x.spec) for x in stated):
        return True
    olds = filter(None, (*op.inputs, op.attrs.get("like")))
    return _any_split(op.outputs) and not _any_split(olds)


def _any_split(atoms: Iterable[Atom]) -> bool:
    return any(hasattr(x.type, "sharding") and _is_split(x.type) for x in atoms)


def _varying(type: Type) -> frozenset[Hashable]:
    """The axes of an enclosing `shard_map` along which the value differs."""
    return type.manual_axis_type.varying


def joined(type: Type, values: Iterable[object]) -> Type:
    """`type`, sharded like the first of these arrays that is, and varying as any does."""
    for found in (jax.typeof(value) for value in values if isinstance(value, jax.core.Tracer)):
        if found.ndim == type.ndim and _is_split(found) and not _is_split(type):
            type = type.update(sharding=found.sharding)
        if not _varying(found) <= _varying(type):
            both = found.manual_axis_type.update(varying=_varying(found) | _varying(type))
            type = type.update(sharding=type.sharding.update(mesh=found.sharding.mesh))
            type = type.update(manual_axis_type=both)
    return type


def key(type: Type) -> Hashable:
    return type.sharding.spec, _varying(type)


def like(value: Any, type: Type) -> Any:
    """`value`, sharded as an array of `type` is."""
    if not type.sharding.mesh.explicit_axes and not _varying(type):
        return value
    own = jax.typeof(value)
    if missing := _varying(type) - _varying(own):
        return jax.lax.pcast(value, tuple(missing), to="varying")
    if own.sharding.spec == type.sharding.spec:
        return value
    return jax.sharding.reshard(value, type.sharding)


def mesh_of(arrays: Iterable[Any]) -> Any:
    """A context in which new arrays can meet these, even if the caller has set no mesh."""
    meshes = [mesh for x in arrays if (mesh := jax.typeof(x).sharding.mesh).explicit_axes]
    if meshes and jax.sharding.get_abstract_mesh().empty:
        return jax.sharding.use_abstract_mesh(meshes[0])
    return contextlib.nullcontext()
