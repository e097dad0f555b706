"""Python's numbers and JAX's arrays, as every part sees them."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax import lax

PYTHON_NUMBERS = (bool, int, float, complex)
PYTHON_DTYPES: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in PYTHON_NUMBERS}


def is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


LOWEST, HIGHEST = -(2**63), 2**63 - 1


def dtype_of(kind: type) -> np.dtype[Any]:
    return PYTHON_DTYPES.get(kind) or np.dtype(kind)


def cast(array: Any, dtype: Any, weak: bool) -> Any:
    return lax.convert_element_type_p.bind(array, new_dtype=dtype, weak_type=weak, sharding=None)
