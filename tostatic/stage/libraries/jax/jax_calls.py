"""Calls into JAX and its libraries, where sizes may be known only at run time."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy import nests
from tostatic.numpy.operand import Operand
from tostatic.sizes import padded
from tostatic.stage.arrays import elements, ndarrays
from tostatic.stage.containers import lists
from tostatic.stage.core import callees, calls, heap, operations, outside, provenance
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.libraries.jax import foreign, jax_callbacks, passing
from tostatic.stage.numbers import indices, origins, symbols
from tostatic.stage.numbers.scalars import Scalar, is_jax

# JAX cannot trace these if what decides their size is no constant, so NumPy's rules serve.
# With each, the positions of the arguments that decide.
_SIZED: dict[int, tuple[Any, slice]] = {
    id(getattr(jnp, name)): (getattr(np, name), deciding)
    for names, deciding in [
        ("nonzero where flatnonzero argwhere unique compress extract bincount", slice(1)),
        ("trim_zeros zeros ones empty full identity", slice(1)),
        ("setdiff1d union1d intersect1d eye", slice(2)),
        ("delete repeat", slice(1, 2)),
        ("arange", slice(3)),
        ("linspace", slice(2, 3)),
    ]
    for name in names.split()
}
# Those for which what decides the size is no operand as well.
_READ_ON_HOST = """compress extract delete repeat zeros ones empty full identity eye arange
    linspace""".split()  # noqa: SIM905

# From this position on, a result with no items is made from nothing.
_NEW_IF_EMPTY = {"nonzero": 0, "where": 0, "flatnonzero": 0, "argwhere": 0, "unique": 1}


@callees.rule_for(
    *map(Group.MODULE, (*provenance.TRACED, provenance.OURS)), Group.UNCONVERTED(Rules.JAX)
)
def call(function: Any, args: Args, kwargs: Keywords) -> Any:
    if function is jax.enable_x64 or (args and args[0] is jax.enable_x64):
        raise Refusal("a change of JAX's x64 setting", "Change it around the call instead.")
    if function is type(jax.config).update:
        raise Refusal("a change of JAX's settings", "Change them before the call instead.")
    if any(function is x for x in jax_callbacks.FUNCTIONS) and (args or "callback" in kwargs):
        return jax_callbacks.call(function, *args, **kwargs)
    if provenance.module_of(function) in foreign.TREES:
        return foreign.call(function, args, kwargs, Mode.KEEP)
    if rule := passing.rule(function, args, kwargs):
        return rule(*args, **kwargs)
    if any(function is x for x in (jax.random.key, jax.random.PRNGKey, jax.random.fold_in)):
        args = tuple(map(_as_seed, args))
    if outside.inputs.has_symbols:
        args, kwargs = _with_dimensions(function, args, kwargs)
    if id(function) in _SIZED and _size_varies(function, args, kwargs):
        return _call_sized(function, args, kwargs)
    if function is jnp.array or function is jnp.asarray:
        default = np.float64 if caller.x64 else np.float32
        return lists.with_empty_apart(args, lambda x: foreign.call(function, x, kwargs), default)
    result = foreign.call(function, args, kwargs)
    if outside.inputs.has_symbols and type(result) is tuple:
        return tuple(map(symbols.as_number, result))
    return symbols.as_number(result)


def _call_sized(function: Any, args: Args, kwargs: Keywords) -> Any:
    rule, deciding = _SIZED[id(function)]
    given = tuple(elements.as_numpy(x) if is_jax(x) else x for x in args)
    result = _as_jax(calls.apply(rule, *given, **kwargs))
    sources = list(args)
    if function.__name__ in _READ_ON_HOST:
        del sources[deciding]
    parts = result if isinstance(result, tuple) else (result,)
    parts = tuple(origins.made_from(part, sources) for part in parts)
    first = _NEW_IF_EMPTY.get(function.__name__, len(parts))
    parts = (*parts[:first], *map(origins.unless_empty, parts[first:]))
    return parts if isinstance(result, tuple) else parts[0]


def _as_seed(value: Any) -> Any:
    """JAX keeps the low bits of a seed, where any other large Python int is an error."""
    is_int = isinstance(value, Scalar) and value.kind is int
    return Scalar(value.data, np.int64) if is_int else value


def _with_dimensions(function: Any, args: Any, kwargs: Keywords) -> tuple[Any, Any]:
    symbols.require_no_comparison(function)
    if getattr(function, "__name__", "") == "squeeze" and not args[1:] and not kwargs:
        symbols.require_none(args[0].shape, "`squeeze` with no `axis`")
    return symbols.as_dimension(args), {k: symbols.as_dimension(x) for k, x in kwargs.items()}


def _size_varies(function: Any, args: Any, kwargs: Keywords) -> bool:
    is_fixed = kwargs.keys() & {"size", "length", "total_repeat_length"}
    if is_fixed or (function is jnp.where and len(args) + len(kwargs) > 1):
        return False
    deciding = operations.as_operand(args[_SIZED[id(function)][1]])
    found = [padded.parts(operand.data)[0] for operand in nests.operands(deciding)]
    # A size that is open only by a guess is better made a constant again, by a refusal.
    return any(is_tracer(data) and getattr(data, "causes", DATA) >= DATA for data in found)


def call_as_numpy(function: Any, args: Args, kwargs: Keywords) -> Any:
    """A call of a function that is compiled with `arrays="numpy"`."""
    given: list[tuple[ndarrays.NDArray, Any]] = []

    def as_numpy(value: Any) -> Any:
        if not is_jax(value) or not isinstance(ndarrays.unragged(value).dtype, np.dtype):
            return value
        array = elements.as_numpy(value)
        given.append((array, array.buffer.data))
        return array if array.ndim else ndarrays.element(array)

    def as_jax(value: Any) -> Any:
        is_numpy = issubclass(type_of(value), (np.ndarray, np.generic))
        return _as_jax(value) if is_numpy else value

    new_args, named = calls.call(jax.tree.map, as_numpy, (args, heap.born(kwargs)))
    if not given:
        return calls.call(function, *args, **kwargs)
    result = calls.call(function, *new_args, **operations.fixed_items(named).data)
    if any(array.buffer.data is not data for array, data in given):
        what = "a write to an argument that is a JAX array, and cannot change"
        raise Refusal(what, "Write to a `.copy()` of it, and return that.")
    return calls.call(jax.tree.map, as_jax, result)


def _as_jax(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_as_jax, result))
    operand = ndarrays.to_operand(result)
    data, sizes = padded.parts(operand.data if isinstance(operand, Operand) else operand)
    with jax.enable_x64(caller.x64):
        dtype = jax.dtypes.canonicalize_dtype(data.dtype)
    data = jnp.asarray(indices.converted(data, dtype))
    return ndarrays.ragged(padded.sized(data, sizes))
