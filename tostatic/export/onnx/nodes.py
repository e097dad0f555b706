"""An operator of ONNX's as a primitive, so that a rule can mix it with `jax.numpy`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive

ADVICE = "Write that step another way, or save in tostatic's own format."
Type = Any  # Whatever has a `shape` and a `dtype`.
# It takes the type of the first result, then the operands and the parameters. None refuses.
Rule = Callable[..., Any]

node_p = Primitive("onnx")
node_p.multiple_results = True
node_p.def_abstract_eval(lambda *_, types, **params: types)


def nodes(operator: str, types: list[Type], *operands: Any, **attributes: object) -> list[Array]:
    """An operand that is a tuple stands for a vector of int64s, which may be symbolic sizes."""
    return node_p.bind(
        *(x for x in operands if type(x) is not tuple),
        operator=operator,
        types=tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in types),
        vectors=tuple(x if type(x) is tuple else None for x in operands),
        attributes=tuple(attributes.items()),
    )


def node(operator: str, type: Type, *operands: Any, **attributes: object) -> Array:
    return nodes(operator, [type], *operands, **attributes)[0]


def typed(shape: Any, dtype: Any) -> Type:
    return jax.core.ShapedArray(tuple(shape), np.dtype(dtype))


def cast(x: Array, dtype: Any) -> Array:
    """As in C: integers wrap, and a float must fit."""
    return x if x.dtype == dtype else node("Cast", typed(x.shape, dtype), x, to=np.dtype(dtype))


def widened(x: Array) -> Array:
    """In a dtype that every operator takes. To cast it back gives `x`."""
    if x.dtype.kind == "f" or x.dtype == np.int32:
        return x
    return cast(x, np.int32 if x.dtype.itemsize < 4 else np.int64)


def ordered(x: Array) -> Array:
    """`widened`, and in the same order as `x`."""
    return widened(x) ^ np.int64(-(2**63)) if x.dtype == np.uint64 else widened(x)
