"""The user's functions, as a library calls them.

Beneath one of JAX's transformations, a function is staged as a Program of its own, which is
lowered on the spot. So our own ops need no rules for differentiation or batching.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tostatic import interop
from tostatic.base import dtypes, jax_internals
from tostatic.errors import Refusal
from tostatic.interop import flax_nnx
from tostatic.ir.program import Block, Op, Program
from tostatic.stage import bridges, calls, carried, flow, join, origins, unconverted
from tostatic.stage.state import now
from tostatic.stage.trace import Builder, apart_from, finish_block
from tostatic.stage.values import is_jax

_FORWARD = "is forward"  # No parameter can have this name.


def wrap(function: Any, bridge: bridges.Bridge) -> Callable[..., Any]:
    heap, x64, bridge.has_callbacks = now.heap, now.x64, True

    def run(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not now.active or now.heap is not heap:
            # JAX calls a custom derivative only when it needs it, which may be much later.
            return now.compile(target)(*args, **kwargs)
        enter = call_back if id(function) in bridge.rules else stage_call
        return enter(target, bridge, args, kwargs)

    def callback(*args: Any, **kwargs: Any) -> Any:
        is_forward = kwargs.pop(_FORWARD, False)
        if not carried.is_among(args):
            return run(function, *args, **kwargs)
        with jax.enable_x64(x64):  # A rule may be called while we lower, with x64 on.
            result, _ = run(carried.call, function, *carried.taken_apart(args), is_forward, kwargs)
        return (result[0], carried.Carried(*result[1:])) if is_forward else result

    if inspect.isfunction(function) or calls.is_compiled(function):
        functools.update_wrapper(callback, function, updated=())
    return callback


def forward(rule: Any, args: tuple[Any, ...]) -> Any:
    """Call the forward rule of a `custom_vjp`, whose residuals reach the other as they are."""
    is_ours = is_callback(jax_internals.unwrapped(rule))
    return rule(*args, **{_FORWARD: True}) if is_ours else rule(*args)


def is_around_callback(function: Any) -> bool:
    return inspect.isfunction(function) and is_callback(inspect.unwrap(function, stop=is_callback))


def is_callback(function: Any) -> bool:
    return inspect.isfunction(function) and function.__globals__ is globals()


def origin(function: Any) -> Any:
    """The user's function, if this is what `wrap` has made of it."""
    return getattr(function, "__wrapped__", function) if is_callback(function) else function


def call_back(function: Any, bridge: bridges.Bridge, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call of a compiled function, or a custom derivative, by code that is not converted."""
    if "jaxpr" not in jax_internals.traces():
        return stage_call(function, bridge, args, kwargs)
    # `jit` keeps what it traces for later calls, so nothing of this staging may get into it.
    now.active = False
    try:
        with unconverted.paused():
            return now.compile(function)(*args, **kwargs)
    finally:
        now.active = True


def stage_call(function: Any, bridge: bridges.Bridge, args: Any, kwargs: dict[str, Any]) -> Any:
    if function not in now.outside:  # The library has found it by itself.
        function = bridges.adopt(function, getattr(function, "__qualname__", "function"))
    linen = interop.linen()
    with unconverted.paused(), linen.converted_code() if linen else contextlib.nullcontext():
        return _staged(function, bridge, args, kwargs)


def _staged(function: Any, bridge: bridges.Bridge, args: Any, kwargs: dict[str, Any]) -> Any:
    is_flat = now.trace.is_current()
    bridge.visited.clear()
    # What goes into a jaxpr comes out as a JAX array. Other transformations may hand it back.
    is_handed_on = "jaxpr" not in jax_internals.traces()
    bridge.marks, bridge.restores = bridge.marks or is_handed_on, True
    before = now.heap.moment()
    positional, named = bridge.absorb((args, tuple(kwargs.items())))
    start = now.heap.moment()

    def run() -> Any:
        result = calls.call(function, *positional, **dict(named))
        if is_flat or bridge.mode != "jax":
            return result
        arrays = bridges.Bridge()
        arrays.widens, arrays.keeps_numpy = True, is_handed_on
        return now.flow.deciding(lambda: arrays.absorb(_exported(result, arrays, bridge.has_aux)))

    with jax.enable_x64(True), now.trace.running_jax(False):
        result = run() if is_flat else _as_a_program(run, getattr(function, "__name__", "function"))
        if not is_flat and any(flax_nnx.has_trace(x.owner) for x in now.heap.changed(before)):
            what = "a write beneath a transformation to an NNX object from outside, which Flax bars"
            raise Refusal(what, "Pass the module as an argument of `nnx.grad` or the like.")
        widened, bridge.widens = bridge.widens, not is_flat
        try:
            bridge.push(start)
            return _exported(result, bridge, bridge.has_aux)
        finally:
            bridge.widens = widened


def _exported(result: Any, bridge: bridges.Bridge, has_aux: bool) -> Any:
    """A derivative hands its auxiliary result back untouched, so NumPy's and Python's stay so."""
    if not has_aux or type(result) is not tuple or len(result) != 2:
        return bridge.export(result)
    first, mode = bridge.export(result[0]), bridge.mode
    try:
        bridge.mode = "keep"
        return first, bridge.export(result[1])
    finally:
        bridge.mode = mode


def _as_result(value: Any, inputs: Sequence[Any]) -> Any:
    """The passes may have left a constant or an input, where plain JAX makes a new array."""
    if not is_jax(value):
        return dtypes.cast(value, (type := jax.typeof(value)).dtype, type.weak_type)
    return apart_from(inputs, value)


def _as_a_program(run: Callable[[], Any], name: str) -> Any:
    outer, inner, start = now.trace, Builder(), now.heap.moment()
    root, now.trace = Op("block"), inner
    inner.is_whole = outer.is_whole or jax_internals.is_compiling()
    try:
        with inner.current():
            # The outer block tells the inner one's join that a failed check gives no value.
            value = now.flow.block(lambda _: now.flow.block(lambda _: run(), "checks"), "checks")
            if isinstance(value, flow.Leaving):
                now.flow.resume(value)
            inner.append(Op("exit", attrs={"target": root}))
            inner.root.is_open = False
            paths = [join.Path(inner.root.block, now.heap.moment(), value)]
            inner.scope = type(inner.root)(None)
            join.Join(start, paths).connect(root, paths)
            join.settle_identities(inner)
    finally:
        now.trace = outer
    root.blocks = [inner.root.block]
    finish_block(Block(ops=[root]), {})
    program = Program(name, [tracer.ssa for tracer in inner.inputs], root)
    inputs, merged = [value for value, _ in inner.captured.values()], list[join.Join]()

    def take(results: Sequence[Any]) -> None:
        """The writes stand even if a check then fails, so they come first."""
        results = origins.nested_results(program, inputs, results)
        with jax.enable_x64(True):
            merged.append(join.Join(start, paths, given=(_as_result(x, inputs) for x in results)))
            merged[0].apply()

    now.heap.restore(start)
    given = origins.nested_inputs(program, inputs)
    with jax.enable_x64(now.x64), outer.running_jax():  # Lowering has made it exact inside.
        now.run_nested(program, given, take)
    return merged[0].value
