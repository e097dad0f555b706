"""Calls of the operators that `register_op` makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.sizes import replay
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import bridges, choices, exceptions
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.protocol import type_of
from tostatic.stage.numbers import indices, symbols, weak_types
from tostatic.stage.numbers.scalars import Scalar, is_jax


def rule_for(operator: Any) -> Callable[..., Any]:
    @weak_types.both_ways
    def rule(*args: Any, **kwargs: Any) -> Any:
        operands, attrs = exceptions.natively(operator.split, args, kwargs)
        operands = [weak_types.as_jax_sees(choices.single(x)) for x in operands]
        attrs = {name: bridges.constant(x) for name, x in attrs.items()}
        data, uses_jax = list(map(_data, operands)), any(map(is_jax, operands))
        if not any(isinstance(x, Padded) for x in data):
            types = [exceptions.natively(operator.type_of, *pair) for pair in enumerate(data)]
            if not symbols.any_in([size for type in types for size in type.shape]):
                exceptions.natively(operator.checked, types, attrs)
        x64 = caller.x64 or not uses_jax
        results = replay.call_jax(lambda *data: operator.evaluate(data, attrs, x64), *data)
        wrap = ndarrays.ragged if uses_jax else ndarrays.new_array
        return tuple(map(wrap, results)) if type(results) is tuple else wrap(results)

    return rule


def _data(value: Any) -> Any:
    if isinstance(value, Scalar):
        is_weak = value.kind in PYTHON_DTYPES and value.kind is not bool
        return indices.converted(value.data, value.data.dtype, is_weak)
    if isinstance(value, NDArray):
        return ndarrays.read(value)
    # A string made at run time is rejected as any string is.
    return "" if type_of(value) is str else ndarrays.unragged(value)
