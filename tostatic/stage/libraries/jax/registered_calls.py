"""Calls of the operators that `register_op` makes."""

from __future__ import annotations

from typing import Any

from tostatic.sizes import replay
from tostatic.stage.arrays import ndarrays
from tostatic.stage.core import bridges, choices, exceptions
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Callee
from tostatic.stage.core.protocol import type_of
from tostatic.stage.libraries.jax import passing
from tostatic.stage.numbers import indices, symbols, weak_types
from tostatic.stage.numbers.scalars import data_of, is_jax


def rule_for(operator: Any) -> Callee:
    @weak_types.both_ways
    def rule(*args: object, **kwargs: object) -> object:
        operands, attrs = exceptions.natively(operator.split, args, kwargs)
        operands = [weak_types.as_jax_sees(choices.single(x)) for x in operands]
        attrs = {name: bridges.constant(x) for name, x in attrs.items()}
        data, uses_jax = list(map(_data, operands)), any(map(is_jax, operands))
        fixed = [pair for pair in enumerate(data) if not passing.is_padded(operands[pair[0]])]
        types = [exceptions.natively(operator.type_of, *pair) for pair in fixed]
        if len(types) == len(data) and not symbols.any_in([n for x in types for n in x.shape]):
            exceptions.natively(operator.checked, types, attrs)
        x64 = caller.x64 or not uses_jax
        results = replay.call_jax(lambda *data: operator.evaluate(data, attrs, x64), *data)
        wrap = ndarrays.ragged if uses_jax else ndarrays.new_array
        return tuple(map(wrap, results)) if type(results) is tuple else wrap(results)

    return rule


def _data(value: object) -> object:
    if (data := data_of(value)) is not value:
        return indices.converted(data, data.dtype, type_of(value) in (int, float, complex))
    # A string made at run time is rejected as any string is.
    return "" if type_of(value) is str else ndarrays.unragged(passing.contents(value))
