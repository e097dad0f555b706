"""Calls of the operators that `register_op` makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.sizes import replay
from tostatic.sizes.padded import Padded
from tostatic.stage import arrays, bridges, numbers, symbols, weak_types
from tostatic.stage.arrays import NDArray
from tostatic.stage.state import now
from tostatic.stage.values import Scalar, is_jax, type_of


def rule_for(operator: Any) -> Callable[..., Any]:
    @weak_types.both_ways
    def rule(*args: Any, **kwargs: Any) -> Any:
        operands, attrs = now.flow.attempt(operator.split, args, kwargs)
        operands = [weak_types.as_jax_sees(now.flow.single(x)) for x in operands]
        attrs = {name: bridges.Bridge("constant").export(x) for name, x in attrs.items()}
        data, uses_jax = list(map(_data, operands)), any(map(is_jax, operands))
        if not any(isinstance(x, Padded) for x in data):
            types = [now.flow.attempt(operator.type_of, *pair) for pair in enumerate(data)]
            if not symbols.any_in([size for type in types for size in type.shape]):
                now.flow.attempt(operator.checked, types, attrs)
        x64 = now.x64 or not uses_jax
        results = replay.call_jax(lambda *data: operator.evaluate(data, attrs, x64), *data)
        wrap = arrays.ragged if uses_jax else arrays.new_array
        return tuple(map(wrap, results)) if type(results) is tuple else wrap(results)

    return rule


def _data(value: Any) -> Any:
    if isinstance(value, Scalar):
        is_weak = value.kind in PYTHON_DTYPES and value.kind is not bool
        return numbers.converted(value.data, value.data.dtype, is_weak)
    if isinstance(value, NDArray):
        return arrays.read(value)
    # A string made at run time is rejected as any string is.
    return "" if type_of(value) is str else arrays.unragged(value)
