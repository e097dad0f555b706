"""Elementwise primitives on arrays: fused formulas, or NumPy's own loops where those are faster."""

from __future__ import annotations

import functools

import numpy as np

from tostatic.backends.kernel import scalars
from tostatic.backends.kernel.arrays import Array, Dims, Step, View, constant, mapped
from tostatic.backends.kernel.calls import Call, Rule
from tostatic.backends.kernel.code import same

_COSTLY = 20


def _apply(call: Call) -> Array:
    params = {key: x for key, x in call.params.items() if key not in scalars.IDLE_PARAMS}
    rule, ufunc = functools.partial(scalars.RULES[call.name], **params), _loop_for(call)
    if not call.dims and not ufunc:
        return constant(rule(*(x.item() for x in call.operands)))
    dims = call.operands[0].dims if call.name in KEEP_ZEROS else call.dims
    operands = [spread(call, x, dims) for x in call.operands]
    if ufunc:
        return _by_loop(call, ufunc, operands)
    return mapped(rule, call.dtype, operands, _COSTLY if call.name in scalars.COSTLY else 1)


def _loop_for(call: Call) -> np.ufunc | None:
    """For one real number, the C library is quicker."""
    if call.operands[0].dtype.kind == "c":
        return np.absolute if call.name == "abs" and call.dims else ON_LOOPS.get(call.name)
    return scalars.UFUNCS.get(call.name) if call.dims or call.params.get("is_numpys") else None


def spread(call: Call, array: Array, dims: Dims) -> Array:
    """An operand with no axes, or with some of size one, repeated to these dims."""
    if not array.ndim:
        return constant(array.item(), dims)
    ones = [same(have, 1) and not same(want, 1) for have, want in zip(array.dims, dims)]
    if not any(ones):
        return array.fitted(dims)
    array = call.memory.cheap(array.fitted([1 if one else n for one, n in zip(ones, dims)]))
    return array.remapped(dims, [Step(None if one else a) for a, one in enumerate(ones)])


def converted(array: Array, dtype: np.dtype) -> Array:
    if array.dtype == dtype:
        return array
    return mapped(functools.partial(scalars.convert, dtype=dtype), dtype, [array], 1)


def _by_loop(call: Call, ufunc: np.ufunc, operands: list[Array]) -> View:
    memory, order, dtype = call.memory, operands[0].order, operands[0].dtype
    views, result = list[View](), None
    for given, array in zip(call.operands, operands):
        array = converted(array if given.ndim else given, dtype)
        views.append(view := memory.packed(array, order if array.ndim else ()))
        if view is not array and array.ndim and dtype == call.dtype:
            result = view
    result = result or memory.new(call.dtype, call.dims, order)
    with result.in_chunks(4 * dtype.itemsize) as (starts, dims, _):
        parts = [view.part(starts, dims) if view.ndim else view for view in (*views, result)]
        call.code.spend(parts[-1].count * _COSTLY)
        memory.links.run_loop(
            ufunc, parts, [parts[-1].count], [x.dtype.itemsize * bool(x.ndim) for x in parts]
        )
    return result


ON_LOOPS = {name: ufunc for name, ufunc in scalars.UFUNCS.items() if name not in ("atan2", "cbrt")}
ON_LOOPS["sqrt"] = np.sqrt
KEEP_ZEROS = frozenset(["convert_element_type", "copy", "stop_gradient"])
RULES: dict[str, Rule] = dict.fromkeys(scalars.RULES, _apply)
RULES |= dict.fromkeys(["copy", "stop_gradient"], lambda call: call.operands[0])
