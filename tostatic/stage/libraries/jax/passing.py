"""Where JAX leaves NumPy's arrays and Python's numbers as they are, though we give it tracers.

A tracer that comes back proves nothing by itself, because `jnp.asarray` gives back the very tracer
too. So the functions that hand a value on are listed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

import jax
import numpy as np

from tostatic.base import equinox_internals, flax_internals, jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.base.jax_internals import maker
from tostatic.runtime import storage
from tostatic.runtime.guards import Aspect
from tostatic.sizes import padded
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import (
    anatomy,
    bridges,
    calls,
    choices,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.terms import Mode, Terms
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax import callbacks
from tostatic.stage.loops import iteration
from tostatic.stage.numbers.scalars import Scalar, data_of, is_number, padded_of

_REVERSING = jax_internals.REVERSING | equinox_internals.REVERSING
_TRANSFORMING = (
    jax_internals.TRANSFORMING | equinox_internals.TRANSFORMING | flax_internals.TRANSFORMING
)
_WRAPPING = ("flax", "equinox", "chex", "jaxtyping")

# Callees


def terms_of(function: object, args: Args, kwargs: Keywords, mode: Mode) -> Terms:
    """The terms on which the values of this call cross."""
    module, name = provenance.module_of(function), getattr(function, "__name__", "")
    is_derivative = name.removeprefix("filter_") in jax_internals.REVERSING
    has_aux = is_derivative and kwargs.get("has_aux", args[2:] and args[2]) is True
    if anatomy.is_object(function) and maker(function) in equinox_internals.REVERSING:
        with outside.as_constants():
            has_aux = heap.read(function, equinox_internals.HAS_AUX) is True
    hands_back = _hands_back(function, args)
    return Terms(
        mode,
        keeps_numbers=module == equinox_internals.FILTER_MODULE,
        marks=hands_back or module in jax_internals.TRANSFORMED_MODULES,
        restores=hands_back,
        is_tree=module in jax_internals.TREE_MODULES,
        has_aux=has_aux,
    )


def only_holds(function: object) -> bool:
    """Whether it is Flax's or Equinox's, which keep the values that they are given."""
    # A user's class would run its `__init__`, where `jnp.asarray` gives back the very tracer.
    if isinstance(function, type) and not provenance.is_fixed(function):
        return False
    return (getattr(function, "__module__", None) or "").startswith(("flax.", "equinox."))


def _hands_back(function: object, args: Args) -> bool:
    """Whether what the call gives back untouched is the very value that it was given."""
    inner, name = jax_internals.unwrapped(function), maker(function)
    package = provenance.package_of(inner)
    if function is jax.tree_util.Partial or callbacks.is_callback(inner):
        return True
    if name in ("cond", "switch"):  # With one branch, `switch` is a plain call.
        is_listed = name == "switch" and args[1:] and type(args[1]) in (list, tuple)
        return bool(is_listed) and len(iteration.items_of(args[1])) == 1
    is_jaxs = package == "jax" and name in jax_internals.HANDING_BACK
    return is_jaxs or package in _WRAPPING or only_holds(function)


def transforms(function: object) -> bool:
    """Whether it is what a transformation has made, which hands some arguments on untouched."""
    return maker(function) in _TRANSFORMING and not provenance.is_fixed(function)


def narrow_results(function: object, given: list[jax.Array], result: object) -> None:
    """Some hand an argument back as they took it. given: the marked tracers of the arguments."""
    if not given or maker(function) not in _REVERSING:
        return
    marked, results = bridges.handed_out.by_id, set(map(id, jax.tree.leaves(result)))
    for tracer in given:
        if recording.builder.owns(tracer) and id(tracer) in marked and id(tracer) in results:
            marked[id(tracer)] = tracer, narrowed(marked[id(tracer)][1])


def held_by(closure: Any, name: str) -> Any:
    """A variable of the function that has made one of a library's closures."""
    cell = closure.__closure__[closure.__code__.co_freevars.index(name)]
    if outside.has(closure):
        outside.bring_cells(closure)
        with outside.as_constants():
            return heap.read(cell, storage.CELL)
    if callbacks.is_callback(value := cell.cell_contents):
        return callbacks.origin(value)
    return outside.held_by_library(value, name)


# Values


def is_host(value: object) -> bool:
    """Whether it is a NumPy array or a number."""
    return isinstance(value, NDArray) or is_number(value)


def is_padded(value: object) -> bool:
    return not value.is_fixed if isinstance(value, NDArray) else padded_of(value) is not value


def is_varying(value: object, *kinds: type) -> TypeGuard[Scalar]:
    """Whether it is a run-time number of one of these types."""
    return isinstance(value, Scalar) and value.kind in kinds


def contents(value: object) -> Any:
    """What a NumPy array or a run-time number holds. Anything else stays as it is."""
    return value.contents() if isinstance(value, NDArray) else data_of(value)


def leaves(tree: object) -> list[object]:
    return list(map(choices.single, iteration.items_of(calls.call(jax.tree.leaves, tree))))


def narrowed(value: object) -> object:
    """What JAX makes of an operand, short of putting it on a device."""
    if not is_host(value) or type_of(value) in PYTHON_DTYPES:
        return value
    return calls.call(np.asarray, value, canonical(operations.get_attribute(value, "dtype")))


def canonical(dtype: np.dtype) -> np.dtype:
    with jax.enable_x64(caller.x64):
        return jax.dtypes.canonicalize_dtype(dtype)


def through(identity: Callable[[jax.Array], jax.Array], value: object) -> object:
    """The primitive still applies, since NumPy's values can have derivatives in compiled code."""
    data, sizes = padded.parts(contents(value))
    if not is_tracer(data):
        return value
    if not isinstance(value, NDArray):
        return Scalar(identity(data), type_of(value))
    array = ndarrays.new_array(padded.sized(identity(data), sizes), writeable=value.writeable)
    is_view = value.dtype == canonical(value.dtype)
    return ndarrays.maybe_sharing(array, [value], "JAX") if is_view else array


# The traces around


def is_eager() -> bool:
    """Whether plain JAX would run a primitive here at once, and not make a jaxpr of it."""
    guards.identical(
        guards.answer(jax_internals.is_eager), recording.root.is_eager, Aspect("the trace")
    )
    return jax_internals.is_eager()


def is_differentiating() -> bool:
    answer = guards.answer(jax_internals.is_differentiating)
    guards.identical(answer, recording.root.is_differentiating, Aspect("the trace"))
    return jax_internals.is_differentiating()


def is_untransformed() -> bool:
    outside.require_tracing(caller.is_transformed)
    is_root = recording.builder is recording.root
    return is_root and not caller.is_transformed and not caller.jax_as_numpy
