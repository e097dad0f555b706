"""Where JAX leaves NumPy's arrays and Python's numbers as they are, though we give it tracers.

A tracer that comes back proves nothing by itself, because `jnp.asarray` gives back the very tracer
too. So the functions that hand a value on are listed.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from tostatic import jax_internals
from tostatic.sizes import padded
from tostatic.stage import arrays, attributes, callbacks, calls, foreign, iteration, libraries
from tostatic.stage.arrays import NDArray
from tostatic.stage.state import now
from tostatic.stage.values import PYTHON_DTYPES, Ragged, Scalar, is_jax, is_number, type_of

# By the function or class that holds the code. These narrow what they differentiate by.
_REVERSING = {"grad", "value_and_grad", "vjp", "jacrev", "_GradWrapper", "_ValueAndGradWrapper"}
_TRANSFORMING = _REVERSING | {"vmap", "_vmap", "jacfwd", "_VmapWrapper", "UpdateContextManager"}
_HANDING_BACK = _TRANSFORMING | {
    "jvp", "linearize", "_lift_linearized", "VJP", "scan", "while_loop", "fori_loop", "checkpoint",
    "copy_to_host_async", "apply_along_axis",
}  # fmt: skip
_WRAPPING = ("flax", "equinox", "chex", "jaxtyping")


def maker(function: Any) -> str:
    """The name of the function or class whose code a call runs."""
    function = jax_internals.unwrapped(function)
    code = function.__code__ if inspect.isfunction(function) else None
    return code.co_qualname.partition(".")[0] if code else type(function).__name__


def hands_back(function: Any, args: tuple[Any, ...], only_holds: bool) -> bool:
    """Whether what the call gives back untouched is the very value that it was given."""
    inner, name = jax_internals.unwrapped(function), maker(function)
    package = libraries.package_of(inner)
    if function is jax.tree_util.Partial or callbacks.is_callback(inner):
        return True
    if name in ("cond", "switch"):  # With one branch, `switch` is a plain call.
        is_listed = name == "switch" and args[1:] and type(args[1]) in (list, tuple)
        return bool(is_listed) and len(iteration.items_of(args[1])) == 1
    return only_holds or package in _WRAPPING or (package == "jax" and name in _HANDING_BACK)


def transforms(function: Any) -> bool:
    """Whether it is what a transformation has made, which hands some arguments on untouched."""
    return maker(function) in _TRANSFORMING and not libraries.is_fixed(function)


def narrow_results(function: Any, given: list[Any], result: Any) -> None:
    """Some hand an argument back as they took it. given: the marked tracers of the arguments."""
    name, marked, ops = maker(function), now.flow.marked, now.trace.scope.block.ops
    owned = {x.ssa: x for x in jax.tree.leaves(result) if now.trace.owns(x)} if given else {}
    sources = {x.ssa: marked[id(x)][1] for x in given if now.trace.owns(x) and id(x) in marked}
    if sources and ops and getattr(ops[-1].attrs.get("primitive"), "name", "") == "remat2":
        body = ops[-1].attrs["params"]["jaxpr"]
        inputs = dict(zip(map(id, body.invars), ops[-1].inputs))
        forwarded = zip(ops[-1].outputs, (inputs.get(id(var)) for var in body.outvars))
        pairs = [(out, var) for out, var in forwarded if var in sources and _is_eager()]
    else:
        pairs = [(var, var) for var in sources if name in _REVERSING]
    for out, var in pairs:
        if out in owned:
            marked[id(owned[out])] = owned[out], _narrowed(sources[var])


def _is_host(value: Any) -> bool:
    return isinstance(value, NDArray) or is_number(value)


def _is_padded(value: Any) -> bool:
    return isinstance(value, Ragged) or (isinstance(value, NDArray) and not value.is_fixed)


def _narrowed(value: Any) -> Any:
    """What JAX makes of an operand, short of putting it on a device."""
    if not _is_host(value) or type_of(value) in PYTHON_DTYPES:
        return value
    return calls.call(np.asarray, value, _narrow_dtype(value))


def _narrow_dtype(value: Any) -> Any:
    dtype = attributes.load(value, "dtype")
    with jax.enable_x64(now.x64):
        return jax.dtypes.canonicalize_dtype(dtype)


def _is_eager() -> bool:
    """Whether plain JAX would run a primitive here at once, and not make a jaxpr of it."""
    ask = now.outside.guards.constant(jax_internals.is_eager)
    now.outside.guards.require(f"{ask}() is {now.outside.root.is_eager}", "the trace")
    return jax_internals.is_eager()


def _leaves(tree: Any) -> list[Any]:
    return list(map(now.flow.single, iteration.items_of(calls.call(jax.tree.leaves, tree))))


def rule(function: Any, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What stages a call of one of JAX's that may leave the work to NumPy or Python."""
    if function is jnp.reshape and args and _is_host(args[0]):
        return None if type_of(args[0]) in PYTHON_DTYPES else _reshape
    if (function is jax.lax.stop_gradient or function is checkpoint_name) and args:
        is_host = any(map(_is_host, _leaves(args[0]))) and _is_eager()
        return functools.partial(_identity, function) if is_host else None
    if isinstance(function, (jax.custom_jvp, jax.custom_vjp)):
        is_own = not libraries.is_fixed(function) and _is_users(attributes.load(function, "fun"))
        is_own = is_own and not getattr(function, "optimize_remat", False)  # That calls it late.
        return functools.partial(_call_custom, function) if is_own else None
    return None


@libraries.serves(jax.named_call)
def _named_call(fun: Any, *, name: str | None = None) -> Any:
    name = attributes.load(fun, "__name__") if name is None else name
    return calls.call(calls.call(jax.named_scope, name), fun)


def _reshape(a: Any, shape: Any, order: str = "C", **options: Any) -> Any:
    if options.get("out_sharding") is not None:
        return foreign.call(jnp.reshape, (a, shape, order), options)
    return calls.call(attributes.load(a, "reshape"), shape, order=order)


def _identity(function: Any, tree: Any, *args: Any, **kwargs: Any) -> Any:
    def each(leaf: Any) -> Any:
        if not _is_host(leaf := now.flow.single(leaf)):
            return foreign.call(function, (leaf, *args), kwargs)
        return _narrowed(_through(lambda data: function(data, *args, **kwargs), leaf))

    return calls.call(jax.tree.map, each, tree)


def _through(identity: Callable[[Any], Any], value: Any) -> Any:
    """The primitive still applies, since NumPy's values can have derivatives in compiled code."""
    if isinstance(value, Scalar):
        return Scalar(identity(value.data), value.kind)
    if not isinstance(value, NDArray) or isinstance(contents := arrays.read(value), np.ndarray):
        return value
    data, sizes = padded.parts(contents)
    array = arrays.new_array(padded.sized(identity(data), sizes), writeable=value.writeable)
    is_view = value.dtype == _narrow_dtype(value)
    return arrays.maybe_sharing(array, [value], "JAX") if is_view else array


def _stopped(leaf: Any) -> Any:
    return _through(jax.lax.stop_gradient, now.flow.single(leaf))


def _is_users(function: Any) -> bool:
    function = callbacks.origin(function)
    return inspect.isfunction(function) and not libraries.is_library(function)


def _call_custom(custom: Any, *args: Any, **kwargs: Any) -> Any:
    """JAX calls the function with the operands as it took them, unless it is making a jaxpr."""
    function = callbacks.origin(attributes.load(custom, "fun"))
    bound = now.flow.attempt(inspect.signature(function).bind, *args, **kwargs)
    bound.apply_defaults()
    static, leaves = attributes.load(custom, "nondiff_argnums"), list(map(_leaves, bound.args))
    on_host = [i for i, x in enumerate(leaves) if any(map(_is_host, x)) and not any(map(is_jax, x))]
    if kwargs.keys() & bound.kwargs.keys() or not on_host or not _is_eager():
        return foreign.call(custom, args, kwargs)
    is_direct = not any(map(is_jax, itertools.chain(*leaves))) and _has_no_derivatives()
    if not is_direct and any(map(_is_padded, itertools.chain(*leaves))):
        return foreign.call(custom, args, kwargs)
    seen = {i: bound.args[i] for i in on_host}
    for i in on_host:
        if not is_direct:  # The function closes over them, and JAX allows those no derivative.
            seen[i] = calls.call(jax.tree.map, _stopped, seen[i])
        if i not in static:
            seen[i] = calls.call(jax.tree.map, _narrowed, seen[i])
    constants = {i: x for i, x in seen.items() if type(x) in PYTHON_DTYPES}

    def primal(*given: Any) -> Any:
        return calls.call(function, *(seen.get(i, x) for i, x in enumerate(given)))

    def call(custom: Any, primal: Any, *given: Any) -> Any:
        return _with_constants(custom, primal, constants)(*given)

    call.__name__ = function.__name__
    return (
        primal(*bound.args) if is_direct else foreign.call(call, (custom, primal, *bound.args), {})
    )


def _with_constants(custom: Any, primal: Any, constants: dict[int, Any]) -> Any:
    """A copy for one call. Its rules may run when staging is over, so they get constants only."""
    new = object.__new__(type(custom))
    vars(new).update(vars(custom), fun=primal)

    def jvp(*args: Any) -> Any:
        jax_internals.count_as_eager()
        *static, primals, tangents = args
        places = (i for i in itertools.count() if i not in custom.nondiff_argnums)
        return custom.jvp(*static, tuple(map(constants.get, places, primals)), tangents)

    def fwd(*args: Any) -> Any:
        jax_internals.count_as_eager()
        return custom.fwd(*map(constants.get, itertools.count(), args))

    if getattr(custom, "jvp", None):
        new.jvp = jvp
    elif getattr(custom, "fwd", None) and not custom.symbolic_zeros:
        new.fwd = fwd
    return new


def _has_no_derivatives() -> bool:
    now.outside.require_tracing(now.is_transformed)
    is_root = now.trace is now.outside.root
    return is_root and not now.is_transformed and not now.outside.jax_as_numpy
