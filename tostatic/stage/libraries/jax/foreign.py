"""Calls to code that is not converted: JAX, its libraries, and pure functions on constants."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tostatic.base import (
    equinox_internals,
    flax_internals,
    jax_internals,
    listener,
    python_internals,
    type_tests,
)
from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.errors import ProgramError, Refusal
from tostatic.runtime import placement
from tostatic.sizes import assumptions, formulas, padded, replay, stand_ins
from tostatic.stage.core import (
    attempts,
    choices,
    exceptions,
    flow,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.bridges import Bridge, Seen
from tostatic.stage.core.callees import Args, Callee, Effects, Group, Keywords, rule_for, serves
from tostatic.stage.core.terms import Mode, Terms
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax import callbacks, passing
from tostatic.stage.numbers import growth, indices, signalling, weak_types
from tostatic.stage.numbers.scalars import is_jax
from tostatic.stage.objects import unconverted
from tostatic.stage.python import functions
from tostatic.transpile.convert import is_generated

JITTED = type(jax.jit(id))
_INVALID = {"nan": (jax.debug_nans, jnp.isnan), "inf": (jax.debug_infs, jnp.isinf)}
_NEVER_WITH_NUMPY = "jax", "jaxlib", python_internals.C_MODULES["operator"]


@weak_types.both_ways
def call(function: Callee, args: Args, kwargs: Keywords, mode: Mode = Mode.JAX) -> Any:
    """Run `function` as it is, on what a bridge makes of the arguments."""
    for name, value in kwargs.items() if mode is Mode.JAX else ():
        if passing.is_varying(value, bool):  # A library will branch on `train=`.
            arms = [{**kwargs, name: answer} for answer in (True, False)]
            return flow.branch(
                value.data, *[functools.partial(call, function, args, x) for x in arms]
            )
    terms = passing.terms_of(function, args, kwargs, mode)
    if mode is not Mode.JAX:
        return _cross(function, args, kwargs, Bridge(terms))
    # Equinox would take one of our values for no array, and so would not map over it.
    if passing.transforms(function) and jax_internals.maker(function) != equinox_internals.MAPPING:
        # An array of run-time size has no tracer. It can go as it is if JAX only hands it on.
        bridge = Bridge(terms._replace(keeps_padded=True, boxes_padded=_is_gradient(function)))
        with flow.Trial() as trial:
            try:
                return _cross(function, args, kwargs, bridge)
            except (Exception, Refusal):
                if not bridge.seen.has_kept:
                    raise
                trial.abandon()
    return _with_sizes(function, args, kwargs, terms)


def _is_gradient(function: Callee) -> bool:
    """Whether each slope that it gives has the shape of its argument, as a Jacobian's has not."""
    is_plain = jax_internals.maker(function) in {"grad", "value_and_grad"}
    is_filtered = jax_internals.maker(function) in equinox_internals.REVERSING
    return is_plain or is_filtered or flax_internals.is_gradient(function)


def _with_sizes(function: Callee, args: Args, kwargs: Keywords, terms: Terms) -> object:
    """Try each way in which run-time sizes can reach a function."""
    refusals: list[Refusal] = []
    layer, ways = None, [terms]
    for way in ways:
        bridge = Bridge(way)
        with flow.Trial() as trial:
            try:
                return _cross(function, args, kwargs, bridge)
            except Refusal as error:
                refusals.append(error)
                if way is terms:
                    ways += (terms._replace(extents=x) for x in _extents(bridge.seen.numbers))
                if (bridge.seen.has_padding or _has_open_axes()) and not layer:
                    layer = _as_layer(function, args)
                if not (layer or ways[1:]):
                    raise
                trial.abandon()
    if layer:  # Its own source then takes a step at a time, and may write to its state.
        return functions.call_converted(*layer, kwargs)
    refusals[-1].culprit = tuple(refusal.culprit for refusal in refusals)
    raise refusals[-1]


def _has_open_axes() -> bool:
    """Whether a replay around this call has put symbols for open sizes."""
    return outside.inputs.has_symbols and bool(formulas.current().sizes)


def _extents(numbers: Sequence[Any]) -> list[frozenset[int]]:
    """The ints that may be meant as sizes: those that are some array's, and then all."""
    ints = [] if outside.inputs.has_symbols else list(filter(growth.is_run_time_size, numbers))
    likely = [x for x in ints if indices.bounds(x)[0] >= 0 and indices.bounds(x)[1] < 2**31 - 1]
    return list(dict.fromkeys(frozenset(id(x.data) for x in y) for y in (likely, ints) if y))


for _mode in Mode:
    rule_for(Group.UNCONVERTED(_mode))(functools.partial(call, mode=_mode))


@rule_for(Group.MARKED(), effects=Effects.PURE)
def _call_untouched(function: Callee, args: Args, kwargs: Keywords) -> object:
    """It is traced: on JAX's tracers if it gets any JAX array, and otherwise on our wrappers.

    If it can tell those from what they stand for, it is converted after all.
    """
    given = [x if isinstance(x, tuple) else (x,) for x in (*args, *kwargs.values())]
    uses_jax = any(is_jax(choices.single(leaf)) for leaves in given for leaf in leaves)
    follower = type_tests.Follower(lambda code: not is_generated(code))
    what = f"`{getattr(function, '__name__', 'function')}`, {assumptions.ASKS_FOR_TYPE}"
    reason = Refusal(what, "Ask outside it.", (args, tuple(kwargs.values())))
    with flow.Trial() as trial:
        try:
            with follower.following():
                result = call(function, args, kwargs, Mode.JAX if uses_jax else Mode.KEEP)
            if not follower.steps or _goes_alike(follower, function, args, kwargs):
                return result
        except Refusal as refusal:
            if not follower.steps:
                raise
            reason = refusal
        trial.abandon()
    if isinstance(function, types.FunctionType):
        with flow.Trial() as trial:
            with contextlib.suppress(Refusal):
                return functions.call_converted(function, args, kwargs)
            trial.abandon()
    raise reason


def _goes_alike(
    follower: type_tests.Follower, function: Callee, args: Args, kwargs: Keywords
) -> bool:
    """Whether it takes the same path on samples of the types that plain code would give it."""
    with flow.Trial() as trial:
        try:
            given, named = Bridge(Terms(Mode.SAMPLE)).export((args, tuple(kwargs.items())))
            with jax.enable_x64(caller.x64), listener.quiet():
                return follower.agrees_with(lambda: function(*given, **dict(named)))
        except Refusal:
            return False
        finally:
            trial.abandon()


@serves(functools.partial.__call__)
def _call_partial(function: Callee, /, *args: object, **kwargs: object) -> object:
    """For a subclass, such as the one that `jax.linearize` gives."""
    if outside.has(function):
        return functions.call_partial(attributes_of_partial(function), args, kwargs)
    is_staged = callbacks.is_callback(jax_internals.unwrapped(function))
    return call(function, args, kwargs, Mode.KEEP if is_staged else Mode.JAX)


def attributes_of_partial(function: object) -> list[object]:
    return [operations.get_attribute(function, name) for name in ("func", "args", "keywords")]


def _cross(function: Callee, args: Args, kwargs: Keywords, bridge: Bridge) -> object:
    seen, uses_jax, called = bridge.seen, bridge.terms.mode is Mode.JAX, _called_by(function)

    def export(key: int | str, value: object) -> object:
        return callbacks.export_callable(value, bridge) if key in called else bridge.export(value)

    is_kept = provenance.is_ours(function) or provenance.is_untouched(function)
    target = function if is_kept or provenance.is_layer(function) else bridge.export(function)
    target = stand_ins.for_any_size(target)
    given = tuple(export(i, x) for i, x in enumerate(args))
    named = {k: export(k, x) for k, x in kwargs.items()}
    if seen.classes and (layer := _as_layer(function, args)):
        return functions.call_converted(*layer, kwargs)
    marked = seen.marked.copy()
    run = functools.partial(_replayed, target) if seen.has_padding else target
    try:
        with (
            callbacks.surrounded(callbacks.AROUND_LIBRARY_CODE),
            unconverted.watching(function, seen.classes) as users_function,
            jax.enable_x64(caller.x64),
            recording.builder.running_jax(uses_jax),
            listener.listening() as heard,
        ):
            result = run(*given, **named)
    except Exception as error:
        bridge.pull_all()
        if id(error) not in exceptions.raised.genuine and not isinstance(error, ProgramError):
            if not _is_the_programs(error, bridge, target, given, named):
                raise _refusal(error, function, seen) from error
            exceptions.mark_genuine(error)
        raise
    is_jitted = isinstance(function, JITTED) and not provenance.is_fixed(function)
    has_symbols = seen.has_padding or outside.inputs.has_symbols
    if has_symbols and formulas.current().sizes and (is_jitted or users_function()):
        name = users_function() or getattr(function, "__name__", "function")
        raise Refusal(f"`{name}`, {assumptions.UNSEEN}", "Give it an array of a fixed size.")
    if seen.boxes:  # Only converted code knows the padding in one for what it is.
        raise Refusal("a derivative of a library's function, on an array of run-time size", "")
    _heed_settings(function, (given, named), result)
    if _may_compute_with_numpy(function, seen) and _gives_numpy(target, args, kwargs, result):
        return call(function, args, kwargs, Mode.KEEP)
    passing.narrow_results(function, marked, result)
    bridge.pull_all()
    if not (seen.has_callbacks or seen.has_padding):  # Else our own trials may have spoken.
        signalling.relay(heard, with_flags=not uses_jax)
    return bridge.absorb(result)


def _called_by(function: Callee) -> set[int | str]:
    """The names and positions of the parameters that, by their names, take something to call."""
    is_known = provenance.is_fixed(function)
    code = getattr(inspect.unwrap(function), "__code__", None) if is_known else None
    return {
        key
        for position, name in enumerate(code.co_varnames[: code.co_argcount] if code else ())
        if name in ("f", "fun", "fn", "func") or name.endswith(("_fun", "_fn"))
        for key in (position, name)
    }


def _as_layer(function: Any, args: Args) -> tuple[types.FunctionType, Args] | None:
    """The method to convert, with its arguments, so that the user's layers in it are converted."""
    if not isinstance(function, types.FunctionType):
        function, args = type(function).__call__, (function, *args)
    # Equinox puts a named scope around each layer.
    if provenance.module_of(function) == jax_internals.NAMED_SCOPE_MODULE:
        function = getattr(function, "__wrapped__", function)
    return (function, args) if provenance.is_layer(function) else None


def _replayed(function: Callee, /, *args: object, **kwargs: object) -> object:
    """It may be traced many times, and on copies of its arguments.

    What it writes to NNX's variables there comes out as a result, and any other write is refused.
    What the user's callbacks write stands once.
    """
    start, had_symbols = heap.moment(), outside.inputs.has_symbols
    ends, variables = [start], flax_internals.variables_in((args, kwargs))

    def checked(*args: object, **kwargs: object) -> object:
        copies = flax_internals.variables_in((args, kwargs))
        values, before = list(map(jax.tree.leaves, copies)), _parts((args, kwargs), copies)
        heap.restore(start)
        outside.inputs.has_symbols = True
        try:
            result = function(*args, **kwargs)
        finally:
            outside.inputs.has_symbols = had_symbols
        after = _parts((args, kwargs), copies)
        written = {
            at: copy.get_raw_value()
            for at, copy in enumerate(copies)
            if any(map(operator.is_not, values[at], jax.tree.leaves(copy)))
        }
        is_tied = bool(written) and len(set(map(id, variables))) < len(variables)
        if is_tied or before[1] != after[1] or any(map(operator.is_not, before[0], after[0])):
            what = "a library's write to an object, in a call with an array of run-time size"
            raise Refusal(what, "Give it an array of a fixed size, with a mask.")
        ends.append(heap.moment())
        return result, written

    checked.__name__ = getattr(function, "__name__", "")
    result, written = replay.call_jax(checked, *args, **kwargs)
    heap.restore(ends[-1])
    for at, value in written.items():
        variables[at].set_raw_value(value)
    return result


def _parts(tree: object, variables: Sequence[object]) -> tuple[list[object], object]:
    """Its leaves, with these variables whole, and the layout of it all."""
    whole = set(map(id, variables))
    return jax.tree.leaves(tree, lambda x: id(x) in whole), jax.tree.structure(tree)


def _heed_settings(function: object, arguments: object, result: object) -> None:
    """After a call into JAX, do what its settings would have had it do with real values."""
    if jax.threefry_partitionable.value != caller.settings["jax_threefry_partitionable"]:
        what = "a change of `jax_threefry_partitionable`, which holds for a whole program"
        raise Refusal(what, "Change it around the call instead.")
    if jax.default_device.value != caller.settings["jax_default_device"] and placement.matters():
        raise Refusal("a change of JAX's default device", "Change it around the call instead.")
    for name, (setting, test) in _INVALID.items():
        if not setting.value:
            continue
        given = set(map(id, jax.tree.leaves(arguments)))
        message = f"invalid value ({name}) encountered in {getattr(function, '__name__', 'a call')}"
        for leaf in jax.tree.leaves(result):
            data = leaf.data if isinstance(leaf, padded.Padded) else leaf
            is_new = id(leaf) not in given and recording.builder.owns(data)
            if is_new and jnp.issubdtype(data.dtype, jnp.inexact):
                is_valid = ~test(padded.filled(leaf)).any()
                exceptions.check(is_valid, Failure(FloatingPointError, message))


def _may_compute_with_numpy(function: Callee, seen: Seen) -> bool:
    """JAX's own functions never do, and the user's code must not be staged twice."""
    if not seen.has_numpy or seen.has_callbacks or seen.classes or seen.has_padding:
        return False
    is_plain = not (passing.only_holds(function) or callbacks.is_around_callback(function))
    return is_plain and provenance.package_of(function) not in _NEVER_WITH_NUMPY


def _gives_numpy(target: Callee, args: Args, kwargs: Keywords, traced: object) -> bool:
    """Whether a library that only uses operators leaves NumPy's and Python's values so."""
    try:
        given, named = Bridge(Terms(Mode.SAMPLE)).export((args, tuple(kwargs.items())))
        with jax.enable_x64(caller.x64):
            leaves = jax.tree.leaves(target(*given, **dict(named)))
    except Exception:
        return False
    pairs = zip(leaves, jax.tree.leaves(traced))
    return any(is_tracer(ours) and not is_jax(real) for real, ours in pairs)


def _is_the_programs(
    error: Exception, bridge: Bridge, target: Callee, given: Args, named: Keywords
) -> bool:
    """Whether real arrays would cause this error too."""
    seen, mode = bridge.seen, bridge.terms.mode
    if any(value is None for value in given) and python_internals.is_about_none(error):
        return True
    if seen.has_callbacks or mode is Mode.CONSTANT:
        return not seen.has_callbacks
    is_repeatable = mode is Mode.JAX and not (seen.classes or seen.has_padding or seen.numbers)
    if not is_repeatable or isinstance(error, jax.errors.JAXTypeError):
        return False
    try:
        with attempts.suspended():
            given, named = jax.tree.map(
                lambda x: jnp.ones(x.shape, x.dtype) if is_tracer(x) else x, (given, named)
            )
            target(*given, **named)
    except Exception as again:
        if type(again) is type(error):
            error.args = again.args  # Its message shows no tracer.
            return True
    return False


def _refusal(error: Exception, function: Callee, seen: Seen) -> Refusal:
    name = getattr(function, "__name__", type(function).__name__)
    if seen.numbers or isinstance(error, (jax.errors.JAXTypeError, jax.errors.JAXIndexError)):
        reason = "needs the value of an argument that is known only at run time"
    else:
        message = str(error).partition("\n")[0][:200]
        reason = f"fails ({type(error).__name__}: {message})"
    return Refusal(
        f"a call of `{name}`, which {reason}",
        "Pass sizes, axes and flags as Python constants, and keep run-time branches in your own "
        "functions.",
        tuple(seen.numbers) or None,
    )
