"""Transformations that let some of NumPy's and Python's values past their jaxpr or their map.

Each is made again for one call, around a function that closes over those values.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp

from tostatic.base import equinox_internals, flax_internals, jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.base.jax_internals import maker
from tostatic.stage.arrays import ndarrays
from tostatic.stage.core import calls, provenance
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Callee, Group, Keywords
from tostatic.stage.core.operations import get_attribute
from tostatic.stage.core.protocol import type_of
from tostatic.stage.libraries.jax import callbacks, carried, foreign, jax_calls, passing
from tostatic.stage.loops import iteration
from tostatic.stage.python import functions

_EQUINOX = Group.MODULE("equinox")
_CHECKPOINT_OPTIONS = "prevent_cse", "policy", "static_argnums"


class _Checkpoints(PerAttempt):
    """handed: for each `checkpoint` in progress, the tracers that those inside it have given.

    They go by id, each with the value that its own caller gets if it hands that on untouched.
    """

    def __init__(self) -> None:
        self.handed: list[dict[int, tuple[object, object]]] = []


_checkpoints = _Checkpoints()


def _leaves(args: Args, kwargs: Keywords) -> list[object]:
    return carried.leaves((args, tuple(kwargs.values())))


def _has_numbers(args: Args, kwargs: Keywords) -> bool:
    return any(passing.is_varying(x, *PYTHON_DTYPES) for x in _leaves(args, kwargs))


@jax_calls.row(_EQUINOX, when=lambda x: maker(x) == equinox_internals.DECORATED_METHOD)
def _decorated_method(method: Callee, args: Args, kwargs: Keywords) -> object:
    parts = foreign.attributes_of_partial(method)
    if maker(parts[0]) == equinox_internals.JITTED and _has_numbers(args, kwargs):
        return functions.call_partial(parts, args, kwargs)
    return jax_calls.call(method, args, kwargs)


@jax_calls.row(_EQUINOX, when=lambda x: maker(x) == equinox_internals.JITTED)
def _filter_jit(wrapper: Callee, args: Args, kwargs: Keywords) -> object:
    if not _has_numbers(args, kwargs):
        return jax_calls.call(wrapper, args, kwargs)
    make = functools.partial(sys.modules["equinox"].filter_jit)
    function = callbacks.origin(get_attribute(wrapper, "__wrapped__"))
    return _again(wrapper, args, kwargs, make, function, keeps_numbers=True, is_checkpoint=False)


@jax_calls.row(_EQUINOX, when=lambda x: maker(x) == equinox_internals.CHECKPOINTED)
def _filter_checkpoint(wrapper: Callee, args: Args, kwargs: Keywords) -> object:
    fields = equinox_internals.CHECKPOINT_OPTIONS
    options = {name: get_attribute(wrapper, field) for name, field in fields.items()}
    make = functools.partial(sys.modules["equinox"].filter_checkpoint, **options)
    function = callbacks.origin(get_attribute(wrapper, equinox_internals.CHECKPOINT_FUNCTION))
    return _again(wrapper, args, kwargs, make, function, keeps_numbers=True, is_checkpoint=True)


def _checkpoint_in(wrapper: object) -> object:
    """The closure of `jax.checkpoint`'s, if that or `nnx.remat` has made `wrapper`."""
    is_flax = provenance.package_of(wrapper) == "flax"
    inner = jax_internals.unwrapped(flax_internals.inside_remat(wrapper) if is_flax else wrapper)
    is_jaxs = inspect.isfunction(inner) and maker(inner) == "checkpoint"
    return is_jaxs and {"fun", *_CHECKPOINT_OPTIONS} <= set(inner.__code__.co_freevars) and inner


@jax_calls.row(Group.MODULE("jax"), Group.MODULE("flax"), when=_checkpoint_in)
def _checkpoint(wrapper: Callee, args: Args, kwargs: Keywords) -> object:
    if provenance.is_fixed(wrapper) or not (passing.is_eager() or _checkpoints.handed):
        return jax_calls.call(wrapper, args, kwargs)
    inner = _checkpoint_in(wrapper)
    checkpoint, function = jax.checkpoint, passing.held_by(inner, "fun")
    if provenance.package_of(wrapper) == "flax":
        if maker(function) != flax_internals.REMAT_INNER:
            return jax_calls.call(wrapper, args, kwargs)
        checkpoint = sys.modules["flax.nnx"].remat
        function = passing.held_by(function, flax_internals.REMAT_FUNCTION)
    options = {name: passing.held_by(inner, name) for name in _CHECKPOINT_OPTIONS}
    make = functools.partial(checkpoint, **options)
    return _again(wrapper, args, kwargs, make, function, keeps_numbers=False, is_checkpoint=True)


def _again(
    wrapper: Callee,
    args: Args,
    kwargs: Keywords,
    make: functools.partial[Callee],
    function: object,
    keeps_numbers: bool,
    is_checkpoint: bool,
) -> object:
    """Call `make(function)` in place of `wrapper`.

    keeps_numbers: Python's numbers are static. is_checkpoint: the jaxpr is only evaluated, at once
    or as part of another's.
    """
    if any(map(passing.is_padded, given := _leaves(args, kwargs))):
        return jax_calls.call(wrapper, args, kwargs)
    static_kinds = PYTHON_DTYPES if keeps_numbers else ()
    static = {at: x for at, x in enumerate(given) if passing.is_varying(x, *static_kinds)}
    is_eager = is_checkpoint and passing.is_eager()
    is_nested = is_checkpoint and not is_eager and _checkpoints.handed
    outer = _checkpoints.handed[-1] if is_nested else None
    hands_back = is_eager or outer is not None
    kept: dict[int, Callable[[], object]] = {}
    kinds: carried.Kinds = ()

    def inner(*taken: object, **named: object) -> object:
        nonlocal kinds
        taken, values = carried.replaced((taken, tuple(named[x] for x in kwargs)), static)
        sources = dict(zip(map(id, held := carried.leaves((taken, values))), given))
        _checkpoints.handed.append(handed := dict[int, tuple[object, object]]())
        try:
            result = calls.call(function, *taken, **dict(zip(kwargs, values)))
        finally:
            _checkpoints.handed.pop()
        made = {}
        for at, leaf in enumerate(carried.leaves(result)):
            _, leaf = handed.get(id(leaf), (None, leaf))
            source = sources.get(id(leaf), leaf) if len(held) == len(given) else leaf
            if source is not leaf and outer is not None:  # That one may know it for NumPy's.
                kept[at] = functools.partial(lambda value: value, source)
            if not passing.is_host(source) or passing.is_padded(source):
                continue
            if not hands_back and type_of(leaf) not in static_kinds:
                continue
            if source is not leaf:
                kept[at] = functools.partial(passing.narrowed, source)
            elif is_tracer(data := carried.data_of(leaf := passing.narrowed(leaf))):
                made[at] = leaf
            elif data is None:
                kept[at] = functools.partial(lambda number: number, leaf)
            else:
                kept[at] = functools.partial(ndarrays.new_array, data.copy())
        kinds = carried.kinds_of(made)
        return result, tuple(carried.data_of(made[at]) for at, _, _ in kinds)

    inner.__name__ = getattr(function, "__name__", "function")
    result, data = foreign.call(calls.call(make.func, inner, **make.keywords), args, kwargs)
    found = {at: carried.value_of(kind, dtype, x) for (at, kind, dtype), x in zip(kinds, data)}
    found |= {at: value() for at, value in kept.items()}
    if outer is not None:
        leaves = carried.leaves(result)
        outer |= {id(leaves[at]): (leaves[at], x) for at, x in found.items()}
        found = {at: x for at, x in found.items() if type_of(x) in static_kinds}
    return carried.replaced(result, found)


@jax_calls.row(Group.CODE(jnp.vectorize(id).__code__), when=lambda x: not provenance.is_fixed(x))
def _vectorized(wrapper: Callee, args: Args, kwargs: Keywords) -> object:
    keys = iteration.items_of(calls.call(list, passing.held_by(wrapper, "excluded")))
    excluded = {key: x for key, x in (*enumerate(args), *kwargs.items()) if key in keys}
    if not any(map(passing.is_host, carried.leaves(tuple(excluded.values())))):
        return jax_calls.call(wrapper, args, kwargs)
    function = passing.held_by(wrapper, "pyfunc")

    def inner(*mapped: object, **named: object) -> object:
        rest = iter(mapped)
        given = [excluded[i] if i in excluded else next(rest) for i in range(len(args))]
        named |= {k: excluded[k] for k in kwargs if k in excluded}
        return calls.call(function, *given, **named)

    new = calls.call(jnp.vectorize, inner, signature=passing.held_by(wrapper, "signature"))
    mapped = (x for i, x in enumerate(args) if i not in excluded)
    return calls.call(new, *mapped, **{k: x for k, x in kwargs.items() if k not in excluded})
