"""Calls of NumPy's that are staged without the tables.

Each rule also takes the first argument, decided, and may give NotImplemented.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import nests
from tostatic.sizes import replay
from tostatic.stage.arrays import ndarrays, reshaping, views
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.containers import lists
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import bridges, calls, choices, exceptions, operations, outside
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.libraries.jax import jax_calls
from tostatic.stage.libraries.numpy import keywords, numpy_prelude, stride_tricks
from tostatic.stage.libraries.numpy.exported import Exported
from tostatic.stage.numbers import growth, indices, symbols
from tostatic.stage.numbers.scalars import Scalar, is_jax, is_run_time

Function = Callable[..., object]
# Given a JAX array, these call its method of the same name, and so give a JAX array.
_TO_METHOD = """sum prod mean std var max min amax amin any all argmax argmin cumsum cumprod
    reshape transpose squeeze swapaxes moveaxis flip round around take repeat searchsorted real
    imag shape ndim size"""
# What joins a list of arrays of run-time sizes: if they have one axis, and if they have more.
_END_TO_END: dict[Function, tuple[Function, Function]] = {
    np.concatenate: (numpy_prelude.concatenate, numpy_prelude.concatenate),
    np.hstack: (numpy_prelude.concatenate, numpy_prelude.side_by_side),
    np.vstack: (numpy_prelude.stack, numpy_prelude.concatenate),
    np.stack: (numpy_prelude.stack, numpy_prelude.stack),
    **dict.fromkeys([np.array, np.asarray], (numpy_prelude.array_of, numpy_prelude.array_of)),
}


def call(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    """What the first rule that takes the call gives, or NotImplemented."""
    for served, rule in _SPECIAL_CASES:
        result = rule(function, first, args, kwargs) if function in served else NotImplemented
        if result is not NotImplemented:
            return result
    return NotImplemented


def _by_jax_method(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    return jax_calls.call(function, args, kwargs) if is_jax(first) else NotImplemented


def _view_of_jax(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    is_alone = is_jax(first) and len(args) + len(kwargs) == 1
    return ndarrays.seen_by_numpy(first) if is_alone else NotImplemented


def _with_symbols(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    if not outside.inputs.has_symbols:
        return NotImplemented
    known = Exported(function, symbols.as_dimension((args, tuple(kwargs.values()))), {})
    leaves = nests.leaves(known.args)
    sizes = [n for x in leaves for n in getattr(getattr(x, "data", 0), "shape", [x])]
    if not symbols.any_in(sizes):
        return NotImplemented
    args, values = nests.replaced(known.args, {id(x): x.data for x in nests.operands(known.args)})
    made = ndarrays.new_array(symbols.SHAPED[function](*args, **dict(zip(kwargs, values))))
    known.note_sharing(made, [x for x, _ in known.arrays.values() if function in views.RULES])
    return made


def _reshape(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    if kwargs or len(args) < 2 or (args[2:] and function is np.reshape):
        return NotImplemented
    if (shape := reshaping.run_time_shape(array, args[1:] if args[2:] else args[1])) is None:
        return NotImplemented
    array = calls.apply(np.asarray, array)
    made = ndarrays.new_array(reshaping.reshaped(array, shape, ValueError), False, array.writeable)
    return ndarrays.maybe_sharing(made, [array], "`reshape`")


def _with_extents(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    """The tables take only a constant for these sizes."""
    sizes = choices.single(args[1]) if len(args) == 2 and not kwargs else ()
    sizes = tuple(map(choices.single, sizes if type(sizes) is tuple else [sizes]))
    varying = [size for size in sizes if type(size) is not int]
    is_apt = varying and all(map(growth.is_run_time_size, varying))
    if not isinstance(array, NDArray) or not is_apt:
        return NotImplemented
    extents = [growth.extent(operations.index(size)) for size in sizes]
    made = replay.call(symbols.SHAPED[function], array.contents(), extents)
    if function is np.tile:
        return ndarrays.new_array(made, False)
    return ndarrays.maybe_sharing(ndarrays.new_array(made, False, False), [array], "`broadcast_to`")


def _range_up_to(function: Function, stop: Any, args: Args, kwargs: Keywords) -> object:
    """Unlike the tables, this keeps what is known of the length: its bound, and its identity."""
    is_index = is_run_time(stop) and type_of(stop) in (int, np.int64, np.longlong)
    if not is_index or len(args) + len(kwargs) > 1 or indices.bounds(stop)[1] <= 0:
        return NotImplemented
    size = indices.maximum(Scalar(stop.data, int), 0)
    items = jnp.arange(growth.reserve(indices.data(size)))
    return ndarrays.new_array(ndarrays.with_sizes(items, [size]))


def _end_to_end(function: Function, parts: object, args: Args, kwargs: Keywords) -> object:
    """Joins a list of run-time length, of arrays whose sizes are known only at run time."""
    held = lists.contents(parts) if type(parts) is list else None
    if isinstance(part := held.sample() if isinstance(held, Rows) else None, NDArray):
        join = None if part.is_fixed else _END_TO_END[function][part.ndim > 1]
        if join and keywords.takes(join, args, kwargs):
            return calls.call(join, *args, **kwargs)
    return NotImplemented


def _as_view(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    if not isinstance(array, NDArray):
        return NotImplemented
    try:
        constants, named = bridges.constant((args[1:], tuple(kwargs.items())))
    except Refusal:
        return NotImplemented  # The tables may know what to do with a run-time argument.
    return views.RULES[function](function, array, *constants, **dict(named))


def _by_strides(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    rule = stride_tricks.RULES[function]
    if not keywords.takes(rule, args, kwargs):
        exceptions.throw(TypeError(f"{function.__name__}() got arguments that it does not take"))
    return rule(*args, **kwargs)


# Tried in this order.
_SPECIAL_CASES: list[tuple[Container[object], Function]] = [
    ({getattr(np, name) for name in _TO_METHOD.split()}, _by_jax_method),
    ((np.asarray, np.asanyarray), _view_of_jax),
    (symbols.SHAPED, _with_symbols),
    ((np.reshape, np.ndarray.reshape), _reshape),
    ((np.tile, np.broadcast_to), _with_extents),
    ((np.arange,), _range_up_to),
    (_END_TO_END, _end_to_end),
    (views.RULES, _as_view),
    (stride_tricks.RULES, _by_strides),
]
