"""Computes an op on constants while staging.

JAX compiles a module for each op and shape, which takes 10 to 50 ms. So NumPy does the arithmetic
of indices, in which the two agree exactly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.ir.program import Op

Whole = np.ndarray  # Of ints or bools.


def _iota(*, shape: Sequence[int], dimension: int, **_: object) -> Whole:
    return np.indices(shape, sparse=True)[dimension]


def _spread(x: Whole, *, shape: Sequence[int], broadcast_dimensions: Any, **_: object) -> Whole:
    return np.expand_dims(x, [at for at in range(len(shape)) if at not in broadcast_dimensions])


def _plain(function: Callable[..., Whole]) -> Callable[..., Whole]:
    return lambda *operands, **_: function(*operands)


_SAME: dict[str, Callable[..., Whole]] = {
    "add": np.add, "and": np.bitwise_and, "convert_element_type": np.asarray, "eq": np.equal,
    "ge": np.greater_equal, "gt": np.greater, "le": np.less_equal, "lt": np.less, "max": np.maximum,
    "min": np.minimum, "mul": np.multiply, "ne": np.not_equal, "neg": np.negative,
    "not": np.invert, "or": np.bitwise_or, "sub": np.subtract,
}  # fmt: skip
# Each result is then cast and broadcast to the op's type.
_RULES: dict[str, Callable[..., Whole]] = {
    **{name: _plain(function) for name, function in _SAME.items()},
    "broadcast_in_dim": _spread,
    "iota": _iota,
    "select_n": lambda which, *cases: functools.reduce(
        lambda rest, at: np.where(which == at, cases[at], rest), range(1, len(cases)), cases[0]
    ),
}


def results_of(op: Op, values: Sequence[Any]) -> list[jax.Array]:
    primitive, params = op.attrs["primitive"], op.attrs["params"]
    with jax.core.eval_context(), jax.enable_x64(True):
        if primitive.name in _RULES and _is_plain(op, values):
            type = op.outputs[0].type
            result = np.asarray(_RULES[primitive.name](*map(np.asarray, values), **params))
            return [jax.device_put(np.broadcast_to(result.astype(type.dtype), type.shape))]
        results = primitive.bind(*values, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _is_plain(op: Op, values: Sequence[Any]) -> bool:
    """Whether it has only ints and bools, and a result that NumPy's array can stand for."""
    type, dtypes = op.outputs[0].type, (x.type.dtype for x in (*op.inputs, *op.outputs))
    is_placed = not type.sharding.mesh.empty or any(getattr(x, "committed", 0) for x in values)
    is_whole = all(isinstance(dtype, np.dtype) and dtype.kind in "biu" for dtype in dtypes)
    return is_whole and not (is_placed or type.weak_type or op.attrs["params"].get("out_dtype"))
