"""Amends what JAX gives a trace, where it would otherwise differ from what JAX does eagerly."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from tostatic.base import jaxprs
from tostatic.ir import sharding
from tostatic.stage.core.callees import Callee, Keywords

_CALLBACKS = ("debug_callback", "io_callback", "pure_callback")


@dataclasses.dataclass(frozen=True)
class _WithX64:
    """A callback may run on the thread that has turned x64 on for our program."""

    callback: Callee
    x64: bool

    def __call__(self, *args: object) -> object:
        with jax.enable_x64(self.x64):
            return jax.tree.map(_canonical, self.callback(*args))


def _canonical(value: object) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def with_callers_x64(name: str, params: Keywords, x64: bool) -> Keywords:
    """The parameters of a primitive, with the callbacks in them under the caller's setting."""
    if name in _CALLBACKS and not isinstance(params["callback"], _WithX64):
        return params | {"callback": _WithX64(params["callback"], x64)}
    if not jaxprs.contains(tuple(params.values()), *_CALLBACKS):
        return params
    return {
        key: jaxprs.with_params(value, functools.partial(with_callers_x64, x64=x64))
        for key, value in params.items()
    }


def constrained(values: Sequence[jax.Array], targets: Sequence[object]) -> list[jax.Array]:
    """The results of a `device_put`, which `jit` would shard as it liked along automatic axes."""
    return [
        lax.with_sharding_constraint(value, target) if _is_automatic(target) else value
        for value, target in zip(values, targets)
    ]


def sharded_like(value: jax.Array, model: jax.Array) -> jax.Array:
    """The result of `zeros_like(model)`. XLA shards the operands of a select alike."""
    if value.shape != model.shape:
        return value
    if not _is_automatic(jax.typeof(model).sharding):
        return sharding.like(value, jax.typeof(model))
    unused = lax.convert_element_type(lax.stop_gradient(model), value.dtype)
    return lax.select(lax.optimization_barrier(np.True_), value, unused)


def _is_automatic(place: object) -> bool:
    return isinstance(place, jax.NamedSharding) and place.mesh.are_all_axes_auto
