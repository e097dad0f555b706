"""Where JAX leaves NumPy's arrays and Python's numbers as they are, though we give it tracers.

A tracer that comes back proves nothing by itself, because `jnp.asarray` gives back the very tracer
too. So the functions that hand a value on are listed.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from tostatic.base import jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.runtime import storage
from tostatic.sizes import padded
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import (
    bridges,
    calls,
    choices,
    heap,
    operations,
    outside,
    provenance,
    trace,
)
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.callees import Args, Keywords, serves
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax import callbacks, custom_rules, foreign, rewrapping
from tostatic.stage.loops import iteration
from tostatic.stage.numbers.scalars import Ragged, Scalar, is_number

# By the function or class that holds the code. These narrow what they differentiate by.
_REVERSING = {"grad", "value_and_grad", "vjp", "jacrev", "_GradWrapper", "_ValueAndGradWrapper"}
_TRANSFORMING = _REVERSING | {"vmap", "_vmap", "jacfwd", "_VmapWrapper", "UpdateContextManager"}
_HANDING_BACK = _TRANSFORMING | {
    "jvp", "linearize", "_lift_linearized", "VJP", "scan", "while_loop", "fori_loop", "checkpoint",
    "copy_to_host_async", "apply_along_axis",
}  # fmt: skip
_NO_JIT = jax_internals.setting("jax_disable_jit")
_BRANCHING = jax.lax.cond, jax.lax.switch
_WRAPPING = ("flax", "equinox", "chex", "jaxtyping")


def maker(function: Any) -> str:
    """The name of the function or class whose code a call runs."""
    function = jax_internals.unwrapped(function)
    code = function.__code__ if inspect.isfunction(function) else None
    return code.co_qualname.partition(".")[0] if code else type(function).__name__


def hands_back(function: Any, args: Args, only_holds: bool) -> bool:
    """Whether what the call gives back untouched is the very value that it was given."""
    inner, name = jax_internals.unwrapped(function), maker(function)
    package = provenance.package_of(inner)
    if function is jax.tree_util.Partial or callbacks.is_callback(inner):
        return True
    if name in ("cond", "switch"):  # With one branch, `switch` is a plain call.
        is_listed = name == "switch" and args[1:] and type(args[1]) in (list, tuple)
        return bool(is_listed) and len(iteration.items_of(args[1])) == 1
    return only_holds or package in _WRAPPING or (package == "jax" and name in _HANDING_BACK)


def transforms(function: Any) -> bool:
    """Whether it is what a transformation has made, which hands some arguments on untouched."""
    return maker(function) in _TRANSFORMING and not provenance.is_fixed(function)


def narrow_results(function: Any, given: list[Any], result: Any) -> None:
    """Some hand an argument back as they took it. given: the marked tracers of the arguments."""
    if not given or maker(function) not in _REVERSING:
        return
    marked, results = bridges.marks.by_id, set(map(id, jax.tree.leaves(result)))
    for tracer in given:
        if recording.builder.owns(tracer) and id(tracer) in marked and id(tracer) in results:
            marked[id(tracer)] = tracer, narrowed(marked[id(tracer)][1])


def held_by(closure: Any, name: str) -> Any:
    """A variable of the function that has made one of a library's closures."""
    cell = closure.__closure__[closure.__code__.co_freevars.index(name)]
    if not outside.has(closure):
        value = cell.cell_contents
        return (
            callbacks.origin(value)
            if callbacks.is_callback(value)
            else outside.held_by_library(value, name)
        )
    outside.bring_cells(closure)
    with outside.as_constants():
        return heap.read(cell, storage.CELL)


def is_host(value: Any) -> bool:
    return isinstance(value, NDArray) or is_number(value)


def is_padded(value: Any) -> bool:
    return isinstance(value, Ragged) or (isinstance(value, NDArray) and not value.is_fixed)


def narrowed(value: Any) -> Any:
    """What JAX makes of an operand, short of putting it on a device."""
    if not is_host(value) or type_of(value) in PYTHON_DTYPES:
        return value
    return calls.call(np.asarray, value, _narrow_dtype(value))


def _narrow_dtype(value: Any) -> Any:
    dtype = operations.get_attribute(value, "dtype")
    with jax.enable_x64(caller.x64):
        return jax.dtypes.canonicalize_dtype(dtype)


def is_eager() -> bool:
    """Whether plain JAX would run a primitive here at once, and not make a jaxpr of it."""
    guards.identical(guards.answer(jax_internals.is_eager), recording.root.is_eager, "the trace")
    return jax_internals.is_eager()


def leaves(tree: Any) -> list[Any]:
    return list(map(choices.single, iteration.items_of(calls.call(jax.tree.leaves, tree))))


def rule(function: Any, args: Args, kwargs: Keywords) -> Callable[..., Any] | None:
    """What stages a call of one of JAX's that may leave the work to NumPy or Python."""
    if function is jnp.reshape and is_host(array := args[0] if args else kwargs.get("a")):
        return None if type_of(array) in PYTHON_DTYPES else _reshape
    if (function is jax.lax.stop_gradient or function is checkpoint_name) and args:
        has_host = any(map(is_host, leaves(args[0]))) and is_eager()
        return functools.partial(_identity, function) if has_host else None
    if custom_rules.is_served(function):
        return functools.partial(custom_rules.call, function)
    if _NO_JIT.value and maker(function) == "PjitFunction" and not provenance.is_fixed(function):
        inner = callbacks.origin(function.__wrapped__)
        if not provenance.is_library(inner):
            return functools.partial(
                calls.call, outside.held_by_library(inner, "the jitted function")
            )
    if _NO_JIT.value and any(function is x for x in _BRANCHING) and args[2:]:
        return functools.partial(_branch, function) if _is_concrete(args[0]) else None
    return rewrapping.rule(function, args, kwargs)


def _is_concrete(index: Any) -> bool:
    """Whether plain JAX would have the value of this scalar. Beneath `vmap` it may not."""
    data = index.data if isinstance(index, Scalar) else index
    if not is_number(index) and not (is_tracer(index) and index.shape == ()):
        return False
    return trace.constant_of(data) is not None or is_untransformed()


def _branch(function: Any, index: Any, *args: Any, **kwargs: Any) -> Any:
    """Without `jit`, the branch that is taken is a plain call."""
    if function is jax.lax.cond and args[1:] and callable(args[0]) and callable(args[1]):
        branches, operands, index = (args[1], args[0]), args[2:], calls.call(bool, index)
    elif function is jax.lax.switch:
        branches, operands = tuple(iteration.items_of(args[0])), args[1:]
    else:
        return foreign.call(function, (index, *args), kwargs)
    if kwargs or not branches:
        return foreign.call(function, (index, *args), kwargs)
    index = calls.call(min, calls.call(max, calls.call(int, index), 0), len(branches) - 1)
    return calls.call(operations.get_item(branches, index), *operands)


@serves(jax.named_call)
def _named_call(fun: Any, *, name: str | None = None) -> Any:
    name = operations.get_attribute(fun, "__name__") if name is None else name
    return calls.call(calls.call(jax.named_scope, name), fun)


def _reshape(a: Any, shape: Any, order: str = "C", **options: Any) -> Any:
    if options.get("out_sharding") is not None:
        return foreign.call(jnp.reshape, (a, shape, order), options)
    return calls.call(operations.get_attribute(a, "reshape"), shape, order=order)


def _identity(function: Any, tree: Any, *args: Any, **kwargs: Any) -> Any:
    def each(leaf: Any) -> Any:
        if not is_host(leaf := choices.single(leaf)):
            return foreign.call(function, (leaf, *args), kwargs)
        return narrowed(_through(lambda data: function(data, *args, **kwargs), leaf))

    return calls.call(jax.tree.map, each, tree)


def _through(identity: Callable[[Any], Any], value: Any) -> Any:
    """The primitive still applies, since NumPy's values can have derivatives in compiled code."""
    if isinstance(value, Scalar):
        return Scalar(identity(value.data), value.kind)
    if not isinstance(value, NDArray) or isinstance(contents := ndarrays.read(value), np.ndarray):
        return value
    data, sizes = padded.parts(contents)
    array = ndarrays.new_array(padded.sized(identity(data), sizes), writeable=value.writeable)
    is_view = value.dtype == _narrow_dtype(value)
    return ndarrays.maybe_sharing(array, [value], "JAX") if is_view else array


def stopped(leaf: Any) -> Any:
    return _through(jax.lax.stop_gradient, choices.single(leaf))


def is_untransformed() -> bool:
    outside.require_tracing(caller.is_transformed)
    is_root = recording.builder is recording.root
    return is_root and not caller.is_transformed and not caller.jax_as_numpy
