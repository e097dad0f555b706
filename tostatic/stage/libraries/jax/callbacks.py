"""The user's functions, as a library calls them.

Beneath one of JAX's transformations, a function is staged as a Program of its own, which is
lowered on the spot. So our own ops need no rules for differentiation or batching.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from tostatic.base import dtypes, flax_internals, jax_internals
from tostatic.errors import Refusal
from tostatic.ir.program import Block, Op, Program
from tostatic.stage.core import aliases, anatomy, calls, choices, flow, heap, join, outside
from tostatic.stage.core.arrivals import Path
from tostatic.stage.core.attempts import attempt, caller
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.core.protocol import load_adapters
from tostatic.stage.core.provenance import is_compiled
from tostatic.stage.core.records import Leaving
from tostatic.stage.core.terms import Mode, Terms
from tostatic.stage.core.trace import Region, finish_block, recording
from tostatic.stage.libraries.jax import carried, jax_trace
from tostatic.stage.libraries.jax.jax_trace import JaxBuilder
from tostatic.stage.numbers import jax_origins
from tostatic.stage.numbers.scalars import is_jax
from tostatic.stage.objects import unconverted

Surrounding = Callable[[], contextlib.AbstractContextManager[None]]
# An adapter adds what must surround each call of any library, and each call back from one.
AROUND_LIBRARY_CODE: list[Surrounding] = []
AROUND_CONVERTED_CODE: list[Surrounding] = []
_FORWARD = "is forward"  # No parameter can have this name.


@contextlib.contextmanager
def surrounded(surroundings: list[Surrounding]) -> Iterator[None]:
    load_adapters()  # A library may have been imported since staging began.
    with contextlib.ExitStack() as stack:
        for around in surroundings:
            stack.enter_context(around())
        yield


def wrap(function: Any, bridge: Bridge) -> Callee:
    """A callback, which stages `function` when a library calls it."""
    journal, x64, later = heap.journal.entries, caller.x64, caller.later
    bridge.seen.has_callbacks = True

    def run(target: object, /, *args: object, **kwargs: object) -> Any:
        if not attempt.is_active or heap.journal.entries is not journal:
            # JAX calls a custom derivative only when it needs it, which may be much later.
            return later.compile(target)(*args, **kwargs)
        enter = call_back if id(function) in bridge.seen.rules else stage_call
        return enter(target, bridge, args, kwargs)

    def callback(*args: object, **kwargs: object) -> object:
        is_forward = kwargs.pop(_FORWARD, False)
        with jax.enable_x64(x64):  # A rule may be called while we lower, with x64 on.
            if not carried.is_among(args):
                return run(function, *args, **kwargs)
            result, _ = run(carried.call, function, *carried.taken_apart(args), is_forward, kwargs)
        return (result[0], carried.Carried(*result[1:])) if is_forward else result

    if inspect.isfunction(function) or is_compiled(function):
        functools.update_wrapper(callback, function, updated=())
    return callback


def export_callable(value: object, bridge: Bridge) -> Callee:
    """Export something that will be called, perhaps after its state has changed."""
    value = choices.single(value)
    owner = value.__self__ if type(value) is types.MethodType else value
    has_state = anatomy.is_object(owner) or isinstance(owner, jax.tree_util.Partial)
    # A tree's leaves stay our wrappers, which only converted calls can take.
    if bridge.terms.is_tree or (has_state and type(owner) is not functools.partial):
        return wrap(value, bridge)
    return bridge.export(value)


def forward(rule: Callee, args: Args) -> Any:
    """Call the forward rule of a `custom_vjp`, whose residuals reach the other as they are."""
    is_ours = is_callback(jax_internals.unwrapped(rule))
    return rule(*args, **{_FORWARD: True}) if is_ours else rule(*args)


def is_around_callback(function: object) -> bool:
    return inspect.isfunction(function) and is_callback(inspect.unwrap(function, stop=is_callback))


def is_callback(function: object) -> bool:
    return inspect.isfunction(function) and function.__globals__ is globals()


def origin(function: object) -> object:
    """The user's function, if this is what `wrap` has made of it."""
    return getattr(function, "__wrapped__", function) if is_callback(function) else function


def call_back(function: object, bridge: Bridge, args: Args, kwargs: Keywords) -> Any:
    """A call of a compiled function, or a custom derivative, by code that is not converted."""
    if "jaxpr" not in jax_internals.traces():
        return stage_call(function, bridge, args, kwargs)
    # `jit` keeps what it traces for later calls, so nothing of this staging may get into it.
    attempt.is_active = False
    try:
        with unconverted.paused():
            return caller.later.compile(function)(*args, **kwargs)
    finally:
        attempt.is_active = True


def stage_call(function: object, bridge: Bridge, args: Args, kwargs: Keywords) -> object:
    if not outside.has(function):  # The library has found it by itself.
        function = outside.held_by_library(function, getattr(function, "__qualname__", "function"))
    # What goes into a jaxpr comes out as a JAX array. Other transformations may hand it back.
    is_handed_on = "jaxpr" not in jax_internals.traces()
    terms = bridge.terms._replace(marks=bridge.terms.marks or is_handed_on, restores=True)
    with unconverted.paused(), surrounded(AROUND_CONVERTED_CODE), bridge.on(terms):
        return _staged(function, bridge, args, kwargs, is_handed_on)


def _staged(
    function: object, bridge: Bridge, args: Args, kwargs: Keywords, is_handed_on: bool
) -> object:
    is_flat, terms, before = recording.builder.is_current(), bridge.terms, heap.moment()
    bridge.visited.clear()
    positional, named = bridge.absorb((args, tuple(kwargs.items())))
    start = heap.moment()

    def run() -> object:
        result = calls.call(function, *positional, **dict(named))
        if is_flat or terms.mode is not Mode.JAX:
            return result
        arrays = Bridge(Terms(widens=True, keeps_numpy=is_handed_on, has_aux=terms.has_aux))
        return choices.deciding(lambda: arrays.absorb(_exported(result, arrays)))

    with jax.enable_x64(True), recording.builder.running_jax(False):
        result = run() if is_flat else _as_a_program(run, getattr(function, "__name__", "function"))
        if not is_flat and any(flax_internals.has_trace(x.owner) for x in heap.changed(before)):
            what = "a write beneath a transformation to an NNX object from outside, which Flax bars"
            raise Refusal(what, "Pass the module as an argument of `nnx.grad` or the like.")
        with bridge.on(terms._replace(widens=not is_flat)):
            bridge.push(start)
            return _exported(result, bridge)


def _exported(result: object, bridge: Bridge) -> object:
    """A derivative hands its auxiliary result back untouched, so NumPy's and Python's stay so."""
    if not bridge.terms.has_aux or type(result) is not tuple or len(result) != 2:
        return bridge.export(result)
    first = bridge.export(result[0])
    with bridge.on(bridge.terms._replace(mode=Mode.KEEP)):
        return first, bridge.export(result[1])


def _as_result(value: jax.Array, inputs: Sequence[object]) -> object:
    """The passes may have left a constant or an input, where plain JAX makes a new array."""
    if not is_jax(value):
        return dtypes.cast(value, (type := jax.typeof(value)).dtype, type.weak_type)
    return jax_trace.apart_from(inputs, value)


def _as_a_program(run: Callable[[], object], name: str) -> object:
    outer, inner, start = recording.builder, JaxBuilder(), heap.moment()
    root, recording.builder = Op("block"), inner
    inner.is_whole = outer.is_whole or jax_internals.is_compiling()
    try:
        with inner.installed():
            # The outer block tells the inner one's join that a failed check gives no value.
            value = flow.block(lambda _: flow.block(lambda _: run(), "checks"), "checks")
            if isinstance(value, Leaving):
                flow.resume(value)
            inner.append(Op("exit", attrs={"target": root}))
            inner.root.is_open = False
            paths = [Path(inner.root, heap.moment(), value)]
            inner.region = Region(None)
            join.Join(start, paths).connect(root, paths)
            aliases.settle_identities(inner)
    finally:
        recording.builder = outer
    root.blocks = [inner.root.block]
    finish_block(Block(ops=[root]), {})
    program = Program(name, [tracer.ssa for tracer in inner.inputs], root)
    inputs, merged = [value for value, _ in inner.captured.values()], list[join.Join]()

    def take(results: Sequence[jax.Array]) -> None:
        """The writes stand even if a check then fails, so they come first."""
        results = jax_origins.nested_results(program, inputs, results)
        with jax.enable_x64(True):
            merged.append(join.Join(start, paths, given=(_as_result(x, inputs) for x in results)))
            merged[0].apply()

    heap.restore(start)
    given = jax_origins.nested_inputs(program, inputs)
    with jax.enable_x64(caller.x64), outer.running_jax():  # Lowering has made it exact inside.
        caller.later.run_nested(program, given, take)
    return merged[0].value
