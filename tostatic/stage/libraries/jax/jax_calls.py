"""The rows for JAX and its libraries. One that does not apply to its arguments ends in `call`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import io_callback

from tostatic.base import jax_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy import nests
from tostatic.runtime import steps
from tostatic.runtime.guards import Source
from tostatic.sizes import padded
from tostatic.stage.arrays import array_kind, ndarrays
from tostatic.stage.containers import lists, mixed_sequences, stacking
from tostatic.stage.core import callees, calls, choices, operations, outside, provenance, trace
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Callee, Effects, Group, Keywords, serves
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.libraries.jax import callbacks, foreign, passing
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, jax_origins, mixed, symbols, weak_types
from tostatic.stage.numbers.scalars import Scalar, data_of, is_jax, is_number

JITTED = foreign.JITTED
row = functools.partial(callees.rule_for, effects=Effects.PURE)


@row(*map(Group.MODULE, (*provenance.TRACED, provenance.OURS)), Group.UNCONVERTED(Rules.JAX))
def call(function: Callee, args: Args, kwargs: Keywords) -> Any:
    if args and args[0] is jax.enable_x64:  # One of its methods.
        return _refuse_x64(function, args, kwargs)
    result = foreign.call(function, *_with_dimensions(function, args, kwargs))
    if outside.inputs.has_symbols and type(result) is tuple:
        return tuple(map(symbols.as_number, result))
    return symbols.as_number(result)


def _with_dimensions(function: Callee, args: Args, kwargs: Keywords) -> tuple[Args, Keywords]:
    if not outside.inputs.has_symbols:
        return args, kwargs
    symbols.require_no_comparison(function)
    if getattr(function, "__name__", "") == "squeeze" and not args[1:] and not kwargs:
        symbols.require_none(args[0].shape, "`squeeze` with no `axis`")
    return symbols.as_dimension(args), {k: symbols.as_dimension(x) for k, x in kwargs.items()}


row(*map(Group.MODULE, jax_internals.TREE_MODULES))(functools.partial(foreign.call, mode=Mode.KEEP))


@row(jax.random.key, jax.random.PRNGKey, jax.random.fold_in)
def _with_seed(function: Callee, args: Args, kwargs: Keywords) -> object:
    """JAX keeps the low bits of a seed, where any other large Python int is an error."""
    seeds = (Scalar(x.data, np.int64) if passing.is_varying(x, int) else x for x in args)
    return call(function, tuple(seeds), kwargs)


@callees.rule_for(jax.enable_x64, effects=Effects.UNKNOWN)
def _refuse_x64(*_: object) -> NoReturn:
    raise Refusal("a change of JAX's x64 setting", "Change it around the call instead.")


@callees.rule_for(type(jax.config).update, effects=Effects.UNKNOWN)
def _refuse_update(*_: object) -> NoReturn:
    raise Refusal("a change of JAX's settings", "Change them before the call instead.")


@serves(jax.named_call)
def _named_call(fun: Callee, *, name: str | None = None) -> object:
    name = operations.get_attribute(fun, "__name__") if name is None else name
    return calls.call(calls.call(jax.named_scope, name), fun)


# One array from a list, which may be of run-time length


@row(jnp.array, jnp.asarray)
def _array(function: Callee, args: Args, kwargs: Keywords) -> object:
    args, kwargs = _with_dimensions(
        function, tuple(lists.taken_out(x, jnp.array) for x in args), kwargs
    )
    default = passing.canonical(np.dtype(float))
    return lists.with_empty_apart(args, lambda x: _of_list(function, x, kwargs), default)


@row(*stacking.JAX_JOINS)
@weak_types.both_ways
def _of_list(function: Callee, args: Args, kwargs: Keywords) -> object:
    if not args:
        return call(function, args, kwargs)
    (first, *rest), kwargs = _with_dimensions(function, args, kwargs)
    first = mixed_sequences.unified(lists.taken_out(first, jnp.array), mixed.jax_result)
    items = lists.list_behind(choices.single(first))
    rows: Any = lists.contents(items) if type(items) is list else None
    if (stacked := stacking.stacked(rows)) is None:
        return foreign.call(function, (first, *rest), kwargs)
    array = ndarrays.ragged(stacked.data)
    if rows.plan.columns[0].kind is not jax.Array:
        array = ndarrays.new_array(stacked.data)
    if not (join := stacking.JAX_JOINS.get(function)):
        return foreign.call(function, (array, *rest), kwargs)
    joined = ndarrays.ragged(stacking.join_rows(join, Bridge().export(array), *rest, **kwargs))
    return stacking.joined_from(joined, rows) if kwargs.get("dtype") is None else joined


# Results of run-time size

# JAX cannot trace these if what decides their size is no constant, so NumPy's rules serve.
# With each, the positions of the arguments that decide, and whether those are operands as well.
_SIZED = {
    getattr(jnp, name): (name, deciding, are_operands)
    for names, deciding, are_operands in [
        ("nonzero where flatnonzero argwhere unique bincount trim_zeros", slice(1), True),
        ("setdiff1d union1d intersect1d", slice(2), True),
        ("compress extract zeros ones empty full identity", slice(1), False),
        ("eye", slice(2), False),
        ("delete repeat", slice(1, 2), False),
        ("arange", slice(3), False),
        ("linspace", slice(2, 3), False),
    ]
    for name in names.split()
}
# From this position on, a result with no items is made from nothing.
_NEW_IF_EMPTY = {"nonzero": 0, "where": 0, "flatnonzero": 0, "argwhere": 0, "unique": 1}
# The first result is weakly typed if the arguments of these names all are.
_AS_WEAK_AS = {
    **dict.fromkeys(["union1d", "intersect1d"], ("ar1", "ar2")),
    **dict.fromkeys(["compress", "repeat"], ("a",)),
    **dict.fromkeys(["extract", "delete"], ("arr",)),
    "unique": ("ar",),
    "setdiff1d": ("ar1",),
    "trim_zeros": ("filt",),
    "full": ("fill_value",),
}


@row(*_SIZED)
def _sized(function: Callee, args: Args, kwargs: Keywords) -> object:
    name, deciding, are_operands = _SIZED[function]
    args, kwargs = _with_dimensions(function, args, kwargs)
    is_fixed = kwargs.keys() & {"size", "length", "total_repeat_length"}
    if is_fixed or (name == "where" and len(args) + len(kwargs) > 1) or not _vary(args[deciding]):
        return call(function, args, kwargs)
    given = [array_kind.as_numpy(x) if is_jax(x) else x for x in args]
    result, sources = calls.apply(getattr(np, name), *given, **kwargs), list(args)
    if not are_operands:
        del sources[deciding]
    is_many = isinstance(result, tuple)
    parts = list(map(as_jax, result if is_many else [result]))
    parts = [jax_origins.made_from(part, sources) for part in parts]
    named = inspect.signature(function).bind(*args, **kwargs).arguments
    if name in _AS_WEAK_AS and named.get("dtype") is None:
        flags = (_is_weak(choices.single(named[x])) for x in _AS_WEAK_AS[name])
        parts[0] = jax_origins.weak_if(parts[0], indices.all_of(flags))
    is_by_item = name == "repeat" and calls.call(np.ndim, given[1])
    first = 0 if is_by_item else _NEW_IF_EMPTY.get(name, len(parts))
    parts[first:] = map(jax_origins.unless_empty, parts[first:])
    if name == "bincount":
        return jax_origins.unless_empty(parts[0], args[0])
    return tuple(parts) if is_many else parts[0]


def _is_weak(value: object) -> trace.Flag:
    return weak_types.flag_of(value) if is_jax(value) else type_of(value) in (int, float, complex)


def _vary(values: Args) -> bool:
    found = [padded.parts(x.data)[0] for x in nests.operands(operations.as_operand(values))]
    # A size that is open only by a guess is better made a constant again, by a refusal.
    return any(is_tracer(data) and trace.causes_of(data) >= DATA for data in found)


def as_jax(value: object) -> object:
    """The JAX array for one of NumPy's arrays or scalars."""
    data, sizes = padded.parts(passing.contents(value))
    data = jnp.asarray(indices.converted(data, passing.canonical(data.dtype)))
    return ndarrays.ragged(padded.sized(data, sizes))


# Where JAX leaves the work to NumPy or Python


@row(jax.lax.stop_gradient, checkpoint_name)
def _identity(function: Callable[..., jax.Array], args: Args, kwargs: Keywords) -> object:
    if not (args and any(map(passing.is_host, passing.leaves(args[0]))) and passing.is_eager()):
        return call(function, args, kwargs)

    def each(leaf: object) -> object:
        if not passing.is_host(leaf := choices.single(leaf)):
            return foreign.call(function, (leaf, *args[1:]), kwargs)
        return passing.narrowed(passing.through(lambda x: function(x, *args[1:], **kwargs), leaf))

    return calls.call(jax.tree.map, each, args[0])


def _is_unjitted(function: object) -> bool:
    return jax_internals.NO_JIT.value and not provenance.is_fixed(function)


@row(Group.INSTANCES(JITTED), when=_is_unjitted)
def _unjitted(function: Any, args: Args, kwargs: Keywords) -> object:
    if provenance.is_library(inner := callbacks.origin(function.__wrapped__)):
        return call(function, args, kwargs)
    return calls.call(outside.held_by_library(inner, "the jitted function"), *args, **kwargs)


@row(jax.lax.cond, jax.lax.switch, when=lambda _: jax_internals.NO_JIT.value)
def _branch(function: Callee, args: Args, kwargs: Keywords) -> object:
    """Without `jit`, the branch that is taken is a plain call."""
    if not args[2:] or not _is_concrete(index := args[0]) or kwargs:
        return call(function, args, kwargs)
    if function is jax.lax.switch:
        branches, operands = tuple(iteration.items_of(args[1])), args[2:]
    elif callable(args[1]) and callable(args[2]):
        branches, operands, index = (args[2], args[1]), args[3:], calls.call(bool, index)
    else:
        branches = ()
    if not branches:
        return call(function, args, kwargs)
    index = calls.call(min, calls.call(max, calls.call(int, index), 0), len(branches) - 1)
    return calls.call(operations.get_item(branches, index), *operands)


def _is_concrete(index: object) -> bool:
    """Whether plain JAX would have the value of this scalar. Beneath `vmap` it may not."""
    if not is_number(index) and not (is_tracer(index) and index.shape == ()):
        return False
    return trace.constant_of(data_of(index)) is not None or passing.is_untransformed()


# JAX's own callbacks, whose function runs as plain Python in each call


class _AsItIsNow(Recipe):
    """JAX calls back with no word of our run, so an outside object must be the one seen here."""

    def kept(self, source: Source) -> steps.Build:
        value = next(x.value for x in outside.objects.found.values() if x.source is source)
        outside.require_identity(value)
        return functools.partial(steps.constant, value)


@row(jax.pure_callback, jax.debug.callback, io_callback)
def _calling_back(function: Callee, args: Args, kwargs: Keywords) -> object:
    if not args and "callback" not in kwargs:
        return call(function, args, kwargs)
    return _with_callback(function, *args, **kwargs)


def _with_callback(function: Callee, callback: object, *args: object, **kwargs: object) -> object:
    """The variables that `callback` closes over keep their present values, whatever comes later."""
    recipe = _AsItIsNow(is_live=False)
    build = recipe.of(callback)
    if recipe.outputs:
        what = "a callback of JAX's that closes over a value that is known only at run time"
        raise Refusal(what, "Pass that value to it as an argument.", tuple(recipe.outputs))

    def plain(*given: object, **named: object) -> object:
        return build(steps.Run(()))(*given, **named)

    def bound(*given: object, **named: object) -> object:
        return function(plain, *given, **named)

    bound.__name__ = function.__name__
    return foreign.call(bound, args, kwargs)


@serves(jax.device_get)
def _device_get(value: object) -> object:
    return calls.call(jax.tree.map, lambda x: ndarrays.seen_by_numpy(x) if is_jax(x) else x, value)


serves(jax.block_until_ready)(lambda value: value)
