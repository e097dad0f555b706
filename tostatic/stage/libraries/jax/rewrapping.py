"""Transformations that let some of NumPy's and Python's values past their jaxpr or their map.

Each is made again for one call, around a function that closes over those values.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.stage.arrays import ndarrays
from tostatic.stage.core import calls, operations, provenance
from tostatic.stage.core.callees import Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.libraries.jax import callbacks, carried, foreign, passing
from tostatic.stage.loops import iteration
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.python import functions

_AROUND_REMAT = "resolve_kwargs", "UpdateContextManager", "UpdateContextManager", "split_inputs"
_OPTIONS = "prevent_cse", "policy", "static_argnums"


def rule(function: Any, args: Any, kwargs: Keywords) -> Callable[..., Any] | None:
    name, package = passing.maker(function), provenance.package_of(function)
    if package == "equinox" and name == "Partial":  # A method that is decorated.
        parts = [operations.get_attribute(function, x) for x in ("func", "args", "keywords")]
        is_served = passing.maker(parts[0]) == "_JitWrapper" and _has_numbers(args, kwargs)
        return (
            (lambda *args, **kwargs: functions.call_partial(parts, args, kwargs))
            if is_served
            else None
        )
    if package == "equinox" and name in ("_JitWrapper", "_CheckpointWrapper"):
        found = _equinox(function, name, _has_numbers(args, kwargs))
    elif not inspect.isfunction(function) or provenance.is_fixed(function):
        return None
    elif package == "jax" and name == "vectorize":
        return (
            functools.partial(_vectorize, function)
            if _has_excluded(function, args, kwargs)
            else None
        )
    else:
        found = _checkpoint(function, package)
    if found and any(map(passing.is_padded, _leaves(args, kwargs))):
        return None
    return found


def _leaves(args: Any, kwargs: Keywords) -> list[Any]:
    return carried.leaves((args, tuple(kwargs.values())))


def _is_python(value: Any) -> bool:
    return isinstance(value, Scalar) and value.kind in PYTHON_DTYPES


def _has_numbers(args: Any, kwargs: Keywords) -> bool:
    return any(map(_is_python, _leaves(args, kwargs)))


def _equinox(wrapper: Any, name: str, has_numbers: bool) -> Callable[..., Any] | None:
    equinox = sys.modules["equinox"]
    if name == "_JitWrapper":
        if not has_numbers:
            return None
        make = functools.partial(equinox.filter_jit)
        function = operations.get_attribute(wrapper, "__wrapped__")
    else:
        options = {x: operations.get_attribute(wrapper, f"_{x}") for x in _OPTIONS[:2]}
        make = functools.partial(equinox.filter_checkpoint, **options)
        function = operations.get_attribute(wrapper, "_fun")
    is_eager = name != "_JitWrapper" and passing.is_eager()
    return functools.partial(_call, make, callbacks.origin(function), True, is_eager)


def _checkpoint(wrapper: Any, package: str) -> Callable[..., Any] | None:
    """For what `jax.checkpoint` or `nnx.remat` has made."""
    make, inner = jax.checkpoint, wrapper
    if package == "flax":
        for name in _AROUND_REMAT:
            inner = getattr(inner, "__wrapped__", None) if passing.maker(inner) == name else None
    inner = jax_internals.unwrapped(inner)
    if passing.maker(inner) != "checkpoint" or provenance.package_of(inner) != "jax":
        return None
    if not {"fun", *_OPTIONS} <= set(inner.__code__.co_freevars) or not passing.is_eager():
        return None
    function = passing.held_by(inner, "fun")
    if package == "flax":
        if passing.maker(function) != "merge_inputs":
            return None
        make, function = sys.modules["flax.nnx"].remat, passing.held_by(function, "f")
    options = {name: passing.held_by(inner, name) for name in _OPTIONS}
    return functools.partial(_call, functools.partial(make, **options), function, False, True)


def _call(
    make: Any, function: Any, keeps_numbers: bool, is_eager: bool, /, *args: Any, **kwargs: Any
) -> Any:
    """keeps_numbers: Python's numbers are static. is_eager: the jaxpr is only evaluated."""
    given = _leaves(args, kwargs)
    static = {at: x for at, x in enumerate(given) if keeps_numbers and _is_python(x)}
    kept: dict[int, Callable[[], Any]] = {}
    kinds: carried.Kinds = ()

    def inner(*taken: Any, **named: Any) -> Any:
        nonlocal kinds
        taken, values = carried.replaced((taken, tuple(named[x] for x in kwargs)), static)
        sources = dict(zip(map(id, held := carried.leaves((taken, values))), given))
        result = calls.call(function, *taken, **dict(zip(kwargs, values)))
        made = {}
        for at, leaf in enumerate(carried.leaves(result)):
            source = sources.get(id(leaf), leaf) if len(held) == len(given) else leaf
            is_left = is_eager or (keeps_numbers and type_of(leaf) in PYTHON_DTYPES)
            if not passing.is_host(source) or passing.is_padded(source) or not is_left:
                continue
            if source is not leaf:
                kept[at] = functools.partial(passing.narrowed, source)
            elif isinstance(data := carried.data_of(leaf := passing.narrowed(leaf)), np.ndarray):
                kept[at] = functools.partial(ndarrays.new_array, data.copy())
            elif data is None:
                kept[at] = lambda leaf=leaf: leaf  # type: ignore[misc]
            else:
                made[at] = leaf
        kinds = carried.kinds_of(made)
        return carried.replaced(result, {at: carried.data_of(x) for at, x in made.items()})

    inner.__name__ = getattr(function, "__name__", "function")
    wrapper = calls.call(make.func, inner, **make.keywords)
    result = carried.unpacked(foreign.call(wrapper, args, kwargs), kinds)
    return carried.replaced(result, {at: value() for at, value in kept.items()})


def _excluded(wrapper: Any, args: Any, kwargs: Keywords) -> dict[int | str, Any]:
    keys = iteration.items_of(calls.call(list, passing.held_by(wrapper, "excluded")))
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    return {key: x for key, x in given.items() if key in keys}


def _has_excluded(wrapper: Any, args: Any, kwargs: Keywords) -> bool:
    excluded = tuple(_excluded(wrapper, args, kwargs).values())
    return any(map(passing.is_host, carried.leaves(excluded)))


def _vectorize(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, excluded = passing.held_by(wrapper, "pyfunc"), _excluded(wrapper, args, kwargs)

    def inner(*mapped: Any, **named: Any) -> Any:
        rest = iter(mapped)
        given = [excluded[i] if i in excluded else next(rest) for i in range(len(args))]
        return calls.call(
            function, *given, **named, **{k: excluded[k] for k in kwargs if k in excluded}
        )

    new = calls.call(jnp.vectorize, inner, signature=passing.held_by(wrapper, "signature"))
    mapped = (x for i, x in enumerate(args) if i not in excluded)
    return calls.call(new, *mapped, **{k: x for k, x in kwargs.items() if k not in excluded})
