"""Python's numbers and JAX's arrays, as every part sees them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeGuard

import jax
import numpy as np
from jax import lax

from tostatic.base import jax_internals

PYTHON_NUMBERS = (bool, int, float, complex)
PYTHON_DTYPES: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in PYTHON_NUMBERS}


def is_tracer(value: object) -> TypeGuard[jax.Array]:
    return isinstance(value, jax.core.Tracer)


LOWEST, HIGHEST = -(2**63), 2**63 - 1


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def dtype_of(kind: type) -> np.dtype[Any]:
    return PYTHON_DTYPES.get(kind) or np.dtype(kind)


def cast(array: Any, dtype: Any, weak: bool) -> Any:
    return lax.convert_element_type_p.bind(array, new_dtype=dtype, weak_type=weak, sharding=None)


STAND_IN = 5  # What NumPy is shown in place of such a size.


def sample_shape(shape: Iterable[object]) -> tuple[int, ...]:
    """With `STAND_IN` for each size that is not fixed."""
    return tuple(int(n) if isinstance(n, (int, np.integer)) else STAND_IN for n in shape)


JAX_ARRAY = jax_internals.ARRAY_CLASS
