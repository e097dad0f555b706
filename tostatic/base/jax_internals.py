"""Every use of what is private to JAX: its modules, its classes' names and its printed text."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, TypeVar

import jax
from jax._src import (
    api,
    array,
    compilation_cache,
    config,
    core,
    dtypes,
    effects,
    source_info_util,
    traceback_util,
    tree,
    tree_util,
    xla_bridge,
)
from jax._src.interpreters import ad, batching, mlir, partial_eval
from jax._src.lax import lax
from jax._src.lib import _jax
from jax.extend.mlir.dialects import stablehlo

T = TypeVar("T")
ARRAY_CLASS: type = array.ArrayImpl
# The settings, mesh and named axes for which `jit` would trace a function again, as a tuple.
trace_context: Callable[[], tuple[Any, ...]] = config.trace_context
NO_JIT = config.disable_jit  # Its `value` says whether `jit` is turned off.
_NOT_INLINE = core.Inline.AUTO if hasattr(core, "Inline") else False
_OLDEST_STABLEHLO = "1.17.0"  # The newest that jax 0.10.2 reads.
_AS_IF_EAGER: weakref.WeakSet[Any] = weakref.WeakSet()

# What a trace does with a primitive. "linear" parts the tangents from the values, for reverse mode.
TraceKind = Literal["run", "derivative", "linear", "vmap", "jaxpr", "other"]
_TRACE_KINDS: dict[type, TraceKind] = {
    core.EvalTrace: "run",
    ad.JVPTrace: "derivative",
    ad.LinearizeTrace: "derivative",
    partial_eval.JaxprTrace: "linear",
    batching.BatchTrace: "vmap",
    partial_eval.DynamicJaxprTrace: "jaxpr",
}

# The modules that hold the code of `jax.tree`, of what `named_scope` makes, and of what `grad` and
# the like make.
TREE_MODULES = tree.__name__, tree_util.__name__
NAMED_SCOPE_MODULE = source_info_util.__name__
TRANSFORMED_MODULES = api.__name__, traceback_util.__name__
# Sets of `maker`s. The first narrow what they differentiate by, the next hand some arguments on
# untouched, and the last give back the very values that come through them untouched.
REVERSING = frozenset(["grad", "value_and_grad", "vjp", "jacrev"])
TRANSFORMING = REVERSING | {"vmap", "_vmap", "jacfwd"}
HANDING_BACK = TRANSFORMING | {
    "jvp", "linearize", "_lift_linearized", "VJP", "scan", "while_loop", "fori_loop", "checkpoint",
    "copy_to_host_async", "apply_along_axis",
}  # fmt: skip
_SCOPING = (
    "annotate_function", "ExtendNameStackContextManager.__call__", "StateContextManager.__call__",
)  # fmt: skip


def new_effect(name: str) -> Any:
    """An unordered effect that JAX keeps alive and allows beneath every transformation."""
    kind = type(name, (effects.Effect,), {"__str__": lambda self: name})
    for allowed in (
        effects.lowerable_effects,
        effects.control_flow_allowed_effects,
        effects.remat_allowed_effects,
        effects.custom_derivatives_allowed_effects,
    ):
        allowed.add_type(kind)
    return kind()


def primitive_with_jaxprs(name: str) -> core.Primitive:
    """A primitive that holds jaxprs, and whose every rule binds their equations again.

    Newer JAX asks whatever holds `searchsorted`, `einsum` or the like for a form without them.
    Here that is needless: each expands by itself when a rule binds it. It gives a list.
    """
    primitive: Any = core.Primitive(name)
    primitive.multiple_results = True
    primitive.is_high = lambda *types, **params: False
    return primitive


def batch_jaxpr(closed: Any, axis: Any, batched: Any, force: Any) -> tuple[Any, list[bool]]:
    """The jaxpr mapped over axis 0 of the `batched` inputs, and which outputs are then mapped."""
    return batching.batch_jaxpr(closed, axis, tuple(batched), tuple(force))


def outputs_with_tangents(closed: Any, inputs_with_tangents: Any) -> list[bool]:
    return list(ad.jvp_jaxpr(closed, tuple(inputs_with_tangents), False)[1])


def batch_at_front(x: Any, position: int | None, axis: Any) -> Any:
    """`x` with the mapped axis first, broadcast and sharded along it if it had none."""
    return batching.bdim_at_front(x, position, axis.size, mesh_axis=axis.explicit_mesh_axis)


def summed_to(type: Any, cotangent: Any) -> Any:
    """The cotangent of an operand of this type, which a primitive has broadcast."""
    return lax._unbroadcast(type, cotangent)


def is_tracing() -> bool:
    """Whether any of JAX's transformations is in progress on this thread."""
    trace = core.trace_ctx.trace
    return trace is not core.eval_trace and trace is not None


def traces(own: type | None = None) -> list[TraceKind]:
    """The traces in progress, innermost first, without those of our `own` class."""
    kinds: list[TraceKind] = []
    trace = core.trace_ctx.trace
    while trace is not None:
        if not (own and isinstance(trace, own)):
            kinds.append(_TRACE_KINDS.get(type(trace), "other"))
        trace = getattr(trace, "parent_trace", None)
    return kinds


def trace_of(tracer: jax.core.Tracer) -> object:
    return tracer._trace


def underlying(value: Any) -> Any:
    """What the tracers of eager transformations stand for, or None for those of any other."""
    while isinstance(value, core.Tracer):
        value = getattr(value, "val" if isinstance(value, batching.BatchTracer) else "primal", None)
    return value


def _receiving_trace() -> Any:
    """The trace that gets a primitive once `grad`, `vmap` and the like have handed it on."""
    trace = core.trace_ctx.trace
    while isinstance(trace, (ad.JVPTrace, ad.LinearizeTrace, batching.BatchTrace)):
        trace = trace.parent_trace
    return trace


def is_eager() -> bool:
    """Whether a primitive would run at once in plain code."""
    trace = _receiving_trace()
    return trace is None or trace is core.eval_trace or trace in _AS_IF_EAGER


def is_differentiating() -> bool:
    """Whether a custom derivative would go to its rule at once, and not into a jaxpr first."""
    trace: Any = core.trace_ctx.trace
    while isinstance(trace, batching.BatchTrace):
        trace = trace.parent_trace
    is_jaxs = isinstance(trace, (ad.JVPTrace, ad.LinearizeTrace))
    return is_jaxs or getattr(trace, "is_differentiating", False)


def is_compiling() -> bool:
    """Whether the current trace makes a jaxpr that XLA will get whole, unlike `checkpoint`'s."""
    purpose = getattr(getattr(_receiving_trace(), "frame", None), "debug_info", None)
    kinds = "jit", "scan", "fori_loop", "while", "cond", "switch"
    return purpose is not None and purpose.traced_for.startswith(kinds)


def count_as_eager(trace: Any = None) -> None:
    """Note that a trace, or the current one, records what plain code would run at once."""
    _AS_IF_EAGER.add(trace or core.trace_ctx.trace)


class _KeepingCalls(core.Trace):
    """Hands all on to a trace that makes a jaxpr, which would itself inline many jitted calls."""

    def __init__(self, parent_trace: Any) -> None:
        super().__init__()
        self.parent_trace, self.requires_low = parent_trace, parent_trace.requires_low

    def _relay(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        with core.set_current_trace(self.parent_trace):
            return getattr(self.parent_trace, method)(*args, **kwargs)

    def process_primitive(self, primitive: Any, inputs: Any, params: Any, /) -> Any:
        params = params | {"inline": _NOT_INLINE} if primitive.name == "jit" else params
        return self._relay("process_primitive", primitive, inputs, params)

    stage_value = functools.partialmethod(_relay, "stage_value")  # type: ignore[assignment]
    process_call = functools.partialmethod(_relay, "process_call")
    process_shard_map = functools.partialmethod(_relay, "process_shard_map")
    process_custom_jvp_call = functools.partialmethod(_relay, "process_custom_jvp_call")  # type: ignore[assignment]
    process_custom_vjp_call = functools.partialmethod(_relay, "process_custom_vjp_call")  # type: ignore[assignment]


def jaxpr_of_calls(function: Callable[..., Any], *types: Any) -> Any:
    """As from `make_jaxpr`, but with an equation for each call that XLA would get on its own."""
    was_eager = is_eager()

    def run(*args: Any) -> Any:
        trace = _KeepingCalls(core.trace_ctx.trace)
        if was_eager:
            count_as_eager(trace)
        with core.set_current_trace(trace):
            return function(*args)

    return jax.make_jaxpr(run)(*types)


def lowered_jaxpr(eqn: Any) -> Any:
    """What an equation stands for, if it is one of the high-level ones of newer JAX."""
    types = [var.aval for var in eqn.invars]
    if not eqn.primitive.is_high(*types, **eqn.params):
        return None
    return jax.make_jaxpr(functools.partial(eqn.primitive.to_lojax, **eqn.params))(*types)


def unwrapped(function: Any) -> Any:
    """The function inside JAX's partials and its filters of tracebacks."""
    if isinstance(function, (functools.partial, tree_util._HashableCallableShim)):
        return unwrapped(getattr(function, "func", None))
    if inspect.isfunction(function) and function.__globals__ is vars(traceback_util):
        return unwrapped(inspect.getclosurevars(function).nonlocals["fun"])
    return function


def maker(function: object) -> str:
    """The name of the function or class whose code a call runs."""
    function = unwrapped(function)
    code = function.__code__ if inspect.isfunction(function) else None
    return code.co_qualname.partition(".")[0] if code else type(function).__name__


def only_enters_scope(function: object) -> bool:
    """Whether it is one of JAX's decorators that only enter a scope, or what one has made."""
    return inspect.isfunction(function) and function.__code__.co_qualname.startswith(_SCOPING)


def is_relay(rule: object) -> bool:
    """Whether `defjvps` or `custom_gradient` has made this rule, which only calls the user's."""
    name = getattr(getattr(rule, "__code__", None), "co_qualname", "")
    return name.startswith(("custom_jvp.defjvps.", "custom_gradient."))


def scan_counts(params: Any) -> tuple[int, int]:
    """How many inputs of a `scan` are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def on_partial_evaluation(primitive: Any, rule: Any, jaxpr_of: Any = None) -> None:
    """Have `rule` stand in for a call of a `jaxpr`, where only some of its floats are known.

    jaxpr_of: gives that jaxpr from the parameters, if it is not one of them.
    """

    def split(trace: Any, *inputs: Any, **params: Any) -> Any:
        unknown = [not trace.to_jaxpr_tracer(x).is_known() for x in inputs]
        if not any(unknown):
            return trace.default_process_primitive(primitive, inputs, params)
        closed = jaxpr_of(**params) if jaxpr_of else params["jaxpr"]
        with config.enable_x64(True):
            hidden = partial_eval.partial_eval_jaxpr_nounits(closed, tuple(unknown), False)[2]
        floats = {x for x, y in zip(hidden, closed.out_avals) if "float" in y.dtype.name}
        if len(floats) < 2:
            return trace.default_process_primitive(primitive, inputs, params)
        with core.set_current_trace(trace):
            return rule(*inputs, **params)

    partial_eval.custom_partial_eval_rules[primitive] = split


def has_started() -> bool:
    """Whether JAX has made its threads. It takes no lock, which a fork may have left held."""
    return bool(xla_bridge._backends)


def uncommitted(value: Any) -> Any:
    """The array on the default device, free to follow whatever it meets."""
    if not jax.sharding.get_abstract_mesh().empty:  # Under `set_mesh`, new arrays are on that mesh.
        return value
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        data = uncommitted(jax.random.key_data(value))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(value))
    if not value.is_fully_replicated and not value.is_fully_addressable:
        return value
    whole = value.addressable_data(0) if value.is_fully_replicated else value
    put = jax.device_put(whole, jax.device_put(False).device)
    return ARRAY_CLASS(put.aval, put.sharding, [put], committed=False)


def place_of_new_array(shape: tuple[Any, ...]) -> Any:
    """The `device` of a `jnp.zeros`, or the model of a `zeros_like`, that is binding a primitive.

    JAX tells a trace of neither. This gives None if there is none, or if the primitive, whose
    result has this `shape`, only prepares the value to fill with.
    """
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("jax.", "tostatic.")):
        if frame.f_code is jax.lax.full.__code__:
            sharding = frame.f_locals["sharding"]
            if sharding is not None and sharding._is_concrete:
                return sharding
        if frame.f_code is jax.lax.full_like.__code__:
            # The seed of a derivative has a model only for its dtype.
            is_seed = frame.f_back and frame.f_back.f_code.co_name == "_one_vjp"
            is_filled = frame.f_locals.get("fill_shape") == shape and not is_seed
            return frame.f_locals["x"] if is_filled else None
        frame = frame.f_back
    return None


def setting(name: str) -> Any:
    """What holds one of JAX's settings. Its `value` is quicker to read than `jax.config`."""
    return config.config._value_holders[name]


def without_locations() -> Any:
    """A context in which lowering leaves this machine's file names out of the module."""
    return config.traceback_in_locations_limit(0)


def as_jax_sees(array: Any) -> Any:
    """JAX remembers its narrowed copy of a NumPy array for as long as any program holds that."""
    return dtypes.canonicalize_value(array)


def value_of_dimension(text: str, symbols: Mapping[str, object], xp: ModuleType) -> Any:
    """A symbolic dimension, computed with `xp`. Its printed form is the only way to its terms."""
    names = {"min": xp.minimum, "max": xp.maximum, "floordiv": xp.floor_divide, "mod": xp.mod}
    return eval(text.replace("^", "**"), {**names, **symbols})


def only_grows(text: str) -> bool:
    """Whether a printed dimension calls no function, and subtracts only constants."""
    return not re.search(r"\(|- *(\d+\*)?[a-z]", text)


def has_loops(exported: jax.export.Exported) -> bool:
    """The serialised module's table of strings has the name of each kind of op in it."""
    return b"while" in exported.mlir_module_serialized


def serialise(exported: jax.export.Exported, vjp_order: int) -> bytearray:
    """As its `serialize`, but for the oldest JAX that we support to read, and not last month's."""
    return _for_oldest_jax(exported).serialize(vjp_order)


def _for_oldest_jax(exported: jax.export.Exported) -> jax.export.Exported:
    if stablehlo.get_current_version() == _OLDEST_STABLEHLO:
        return exported
    with mlir.make_ir_context():
        module = _jax.mlir.deserialize_portable_artifact(exported.mlir_module_serialized)
        try:
            older = _jax.mlir.serialize_portable_artifact(module, _OLDEST_STABLEHLO, True)
        except jax.errors.JaxRuntimeError:  # It has an op that did not exist then.
            return exported
    return dataclasses.replace(
        exported, mlir_module_serialized=older, _get_vjp=lambda _: _for_oldest_jax(exported.vjp())
    )


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, jax.errors.JaxRuntimeError):
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError)


def memory_wanted(error: BaseException) -> str | None:
    """How much an error of that kind says was asked for."""
    found = re.search(r"allocat\w+ (.*?)\.?$", str(error).strip().partition("\n")[0])
    return found and found[1]


def call_with_x64(function: Callable[..., T], inputs: Sequence[object]) -> T:
    """As under `jax.enable_x64(True)`, which takes six times as long to enter and leave."""
    before = config.enable_x64.swap_local(True)
    try:
        return function(*inputs)
    finally:
        config.enable_x64.set_local(before)


def run_on_this_thread(executable: Any, inputs: list[jax.Array], depth: int = 0) -> Any:
    """Run a small program for a CPU, whatever JAX's settings are. It gives what `wait_for` takes.

    On a stream that has work left, XLA would queue it for another thread. So there is one for each
    thread, and each depth of such runs inside one another. XLA never forgets a stream.
    """
    _jax.collect_garbage()  # What earlier runs have left, as a jitted call would.
    before = _jax.get_execution_stream_id()
    try:
        _jax.set_execution_stream_id(threading.get_ident() + depth)
        return executable.execute_sharded(inputs)
    finally:
        _jax.set_execution_stream_id(before)


def leave_stream() -> None:
    """Inside such a run, before other code may use JAX."""
    _jax.set_execution_stream_id(0)


def wait_for(results: Any) -> None:
    results.disassemble_into_single_device_arrays()[0][0].block_until_ready()


def persistent_cache() -> Any:
    """JAX's, if it has been given one. It can `get` and `put` bytes by a key."""
    backend = xla_bridge.get_backend("cpu")
    return (
        compilation_cache._get_cache(backend) if compilation_cache.is_cache_used(backend) else None
    )
