"""Ready operators, and what it takes to declare another with `register_op`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.api.custom_ops import OpSchema, register_op
from tostatic.ir.program import Type as ArrayType
from tostatic.ir.schema import attr, operand, result

__all__ = [
    "ArrayType",
    "OpSchema",
    "attr",
    "equal",
    "fill_constant_batch_size_like",
    "gaussian_random_batch_size_like",
    "operand",
    "result",
    "stop_gradient",
    "uniform_random_batch_size_like",
]


class Equal(OpSchema):
    """`x == y`, item by item, as in NumPy. `y` is an array, an int, a float or a bool."""

    x: ArrayType = operand()
    y: ArrayType = operand()
    out: ArrayType = result()

    def infer(self) -> list[ArrayType]:
        is_python_complex = self.y.weak_type and self.y.dtype == np.complex128
        self.require(not is_python_complex, "y must be an array or a real number, not a complex")
        return [ArrayType(jnp.broadcast_shapes(self.x.shape, self.y.shape), np.dtype(bool))]

    def compute(self, x: jax.Array, y: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            if {x.dtype.kind, y.dtype.kind} <= {"i", "u"}:
                # No integer type holds both the negative numbers and the largest unsigned ones.
                return (x.astype(np.uint64) == y.astype(np.uint64)) & ((x < 0) == (y < 0))
            is_python = [t.weak_type and t.dtype.itemsize >= 8 for t in (self.x, self.y)]
            kinds = [a.dtype.type().item() if p else a.dtype for a, p in zip((x, y), is_python)]
            return x.astype(common := np.result_type(*kinds)) == y.astype(common)


class StopGradient(OpSchema):
    """`x`, as a constant for differentiation."""

    x: ArrayType = operand()
    out: ArrayType = result()

    def infer(self) -> list[ArrayType]:
        return [self.x]

    def compute(self, x: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(x)


def _sizes(shape: tuple[object, ...], op: BatchSizeLike) -> str | None:
    others = [size for axis, size in enumerate(shape) if axis != op.output_dim_idx]
    is_valid = shape and all(isinstance(n, (int, np.integer)) and n >= 0 for n in others)
    is_reported_later = shape and not 0 <= op.output_dim_idx < len(shape)
    return None if is_valid or is_reported_later else "must be one or more sizes, none negative"


def _axis_of_input(axis: int, op: BatchSizeLike) -> str | None:
    return None if 0 <= axis < op.input.ndim else f"is not an axis of an input of {op.input.shape}"


def _axis_of_shape(axis: int, op: BatchSizeLike) -> str | None:
    return None if 0 <= axis < len(op.shape) else f"is not an axis of the shape {op.shape}"


def _floating(dtype: np.dtype[Any], _: object) -> str | None:
    return None if jnp.issubdtype(dtype, jnp.floating) else "must be a floating-point type"


class BatchSizeLike(OpSchema):
    """The result has `shape`, except for one size that it takes from `input`."""

    input: ArrayType
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    input_dim_idx: int
    output_dim_idx: int
    out: ArrayType = result()

    def infer(self) -> list[ArrayType]:
        sizes = list(self.shape)
        # Copy the size and never compare it: a symbolic `b == 2` is silently False.
        sizes[self.output_dim_idx] = self.input.shape[self.input_dim_idx]
        return [ArrayType(tuple(sizes), self.dtype)]

    @property
    def wanted(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return self.infer()[0].shape, jax.dtypes.canonicalize_dtype(self.dtype)


class FillConstant(BatchSizeLike):
    """An array full of `value`. `out.shape[output_dim_idx]` is `input.shape[input_dim_idx]`."""

    input = operand()
    shape = attr(tuple, _sizes)
    dtype = attr(np.dtype)
    value: complex = attr(int | float | complex)
    input_dim_idx = attr(int, _axis_of_input, default=0)
    output_dim_idx = attr(int, _axis_of_shape, default=0)

    def compute(self, input: jax.Array) -> jax.Array:
        shape, dtype = self.wanted
        return jnp.full(shape, np.full((), self.value, dtype))


class UniformRandom(BatchSizeLike):
    """Numbers from `min` up to `max`, shaped as by `fill_constant_batch_size_like`."""

    input = operand()
    key: ArrayType = operand()
    shape = attr(tuple, _sizes)
    dtype = attr(np.dtype, _floating, default=np.dtype("float32"))
    min: float = attr(float, default=-1.0)
    max: float = attr(float, lambda x, op: None if x >= op.min else "is below min", default=1.0)
    input_dim_idx = attr(int, _axis_of_input, default=0)
    output_dim_idx = attr(int, _axis_of_shape, default=0)

    def compute(self, input: jax.Array, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, *self.wanted, self.min, self.max)


class GaussianRandom(BatchSizeLike):
    """Normally distributed numbers, shaped as by `fill_constant_batch_size_like`."""

    input = operand()
    key: ArrayType = operand()
    shape = attr(tuple, _sizes)
    dtype = attr(np.dtype, _floating, default=np.dtype("float32"))
    mean: float = attr(float, default=0.0)
    std: float = attr(float, lambda x, _: None if x >= 0 else "must not be negative", default=1.0)
    input_dim_idx = attr(int, _axis_of_input, default=0)
    output_dim_idx = attr(int, _axis_of_shape, default=0)

    def compute(self, input: jax.Array, key: jax.Array) -> jax.Array:
        return self.mean + self.std * jax.random.normal(key, *self.wanted)


equal = register_op("equal")(Equal)
stop_gradient = register_op("stop_gradient")(StopGradient)
fill_constant_batch_size_like = register_op("fill_constant_batch_size_like")(FillConstant)
uniform_random_batch_size_like = register_op("uniform_random_batch_size_like")(UniformRandom)
gaussian_random_batch_size_like = register_op("gaussian_random_batch_size_like")(GaussianRandom)
