"""Host calls: how one is recorded, and those for printing, logging and clocks."""

from __future__ import annotations

import functools
import inspect
import logging
import sys
import time
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base import python_internals, spec
from tostatic.ir.ops import INT
from tostatic.ir.program import Type
from tostatic.runtime import call_sites, host_functions
from tostatic.runtime.feeds import Feed
from tostatic.runtime.host_functions import Flatten, HostFunction
from tostatic.runtime.library_calls import LibraryCall, Operands
from tostatic.runtime.result_forms import Form
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import Marker
from tostatic.stage.arrays import ndarrays
from tostatic.stage.containers import text
from tostatic.stage.core import (
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    outside,
    provenance,
    recipes,
)
from tostatic.stage.core.attempts import attempt, caller
from tostatic.stage.core.callees import Args, Effects, Group, Keywords
from tostatic.stage.core.lessons import Bet, Guess, Restage
from tostatic.stage.core.records import Poison
from tostatic.stage.core.trace import Traced, recording
from tostatic.stage.host.host_values import CATCH, Caught, HostError, HostObject
from tostatic.stage.numbers import error_modes, indices, signalling

Function = Callable[..., object]
on_host = functools.partial(callees.rule_for, effects=Effects.HOST)
# Nothing on the host can warn, so it need not know of the filters of a `catch_warnings` block.
OWN_FILTERS = Guess(Bet.FILTERS)
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
# Each with an example of what it gives.
_RESULTS: dict[object, object] = {
    **dict.fromkeys([print, time.sleep, np.random.seed, *call_sites.SERVED]),
    **{getattr(time, name): 0.0 for name in _CLOCKS},
    **{getattr(time, f"{name}_ns"): 0 for name in _CLOCKS},
    logging.Logger.isEnabledFor: False,
}


class Call(NamedTuple):
    """A call for the host to make.

    may_raise: whether a handler around it is worth the branch that it takes to reach it.
    is_users: whether the function is the user's own, and so may write to anything.
    is_draw: whether it only draws random numbers, which any thread may do.
    is_pure: whether it changes nothing. Any thread may make it too, and a retry makes it again.
    is_routine: whether it is a library's, and so heeds error modes and filters of warnings.
    feed: for a step of one of the caller's iterators, what makes it.
    """

    function: Function
    args: Args
    kwargs: Keywords
    may_raise: bool = False
    is_users: bool = False
    is_draw: bool = False
    is_pure: bool = False
    is_routine: bool = False
    feed: Feed | None = None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "function")


def emit(
    call: Call,
    types: list[Type],
    flatten: Flatten | Form,
    open_axes: Sequence[tuple[bool, ...]] = (),
) -> list[Traced]:
    """Record it, for a result that `flatten` turns into arrays of these types."""
    recipe, follows_writes = recipes.Recipe(is_live=False), outside.writes.has_changed_objects
    if call.is_draw and flatten is not host_functions.keep:
        parts = recipe.each((*call.args, *call.kwargs.values()))
        build: Build = host_functions.Draw(call.function, parts, tuple(call.kwargs))
    elif isinstance(call.function, LibraryCall):
        build = Operands(call.function, recipe.each(call.args))
    else:
        build = recipe.of((call.function, call.args, tuple(call.kwargs.items())))
    is_handled, where = exceptions.is_handled(), locations.here()
    catches = call.may_raise and is_handled and guesses.make(CATCH)
    given = (*types, *[INT] * catches)
    is_strict = call.is_routine and (error_modes.is_catching() or error_modes.are_strict())
    is_draw = call.is_draw or (call.is_pure and not is_strict)
    flags = follows_writes, is_handled, catches, open_axes, call.is_users, is_draw, caller.x64
    modes = error_modes.changed_modes() if call.is_users or call.is_routine else {}
    host = HostFunction(call.name, build, flatten, given, recipe.jax_arrays, where, *flags, modes)
    host.is_pure, host.feed = call.is_pure, call.feed
    needs_run = is_handled or recipe.uses_outside or recipe.jax_arrays
    if isinstance(flatten, Form) and call.is_pure and not (is_strict or needs_run):
        host.is_alone = not flatten.keeps_objects
    if call.is_users or is_strict:
        _share_filters()
    if call.is_users:
        heap.born(Marker("host_call"))  # So that earlier reads have earlier moments.
        outside.inputs.reads.note_host_call(heap.moment())
    results = recording.builder.emit("host_call", recipe.outputs, function=host, types=given)
    if follows_writes:
        exceptions.leave_if_failed()
    if catches:
        error = HostError(Caught(number := results.pop(), Exception))
        flow.branch(number >= 0, lambda: exceptions.throw(error))
    return results


def without_result(call: Call) -> None:
    emit(call, [], lambda *_: [])


def as_stream(call: Call, kind: type) -> HostObject:
    """Call on the host, for a result of this class that stays there."""
    return HostObject(emit(call, [INT], host_functions.keep)[0], kind)


def like(example: object, call: Call) -> object:
    """Call on the host, for a result that is a nest like `example`, whose leaves may be specs."""
    if example is None:
        without_result(call)
        return None
    tree: Any
    leaves, tree = jax.tree.flatten(example)
    forms = list(map(_form_of, leaves))
    types = [type for type, _ in forms]
    results = emit(call, types, lambda real, _: list(map(np.asarray, tree.flatten_up_to(real))))
    made = tree.unflatten([staged(data) for (_, staged), data in zip(forms, results)])
    return bridges.absorbed({key: made[key] for key in example} if type(example) is dict else made)


def _form_of(leaf: object) -> tuple[Type, Callable[[Traced], object]]:
    """The type of a result that is like `leaf`, and what makes the staged value of that."""
    if isinstance(leaf, spec.InputSpec):
        is_jax = leaf.library == "jax"
        return Type(leaf.shape, leaf.dtype), (lambda data: data) if is_jax else ndarrays.new_array
    array, scalar = np.asarray(leaf), functools.partial(indices.scalar, kind=type(leaf))
    return Type(array.shape, array.dtype), ndarrays.new_array if array is leaf else scalar


def ask(test: Callable[..., bool], *args: object) -> object:
    return like(False, Call(test, args, {}))


# Output, clocks and assertions


def _is_of_native_file(method: object) -> bool:
    return provenance.module_of(method) == python_internals.C_MODULES["io"]


@on_host(*_RESULTS)
def _with_known_result(function: Function, args: Args, kwargs: Keywords) -> object:
    example = _RESULTS[function]
    if kwargs.get("exc_info", function.__name__ == "exception") in (True, 1):
        kwargs["exc_info"] = calls.call(sys.exception) if exceptions.being_handled() else True
    if function in call_sites.SERVED:
        function = _called_from_here(function, kwargs.get("stacklevel", 1))
        kwargs = {name: value for name, value in kwargs.items() if name != "stacklevel"}
    return like(example, Call(function, text.snapshot(args, {}), kwargs))


def _called_from_here(function: Function, stacklevel: object) -> call_sites.CalledFrom:
    return call_sites.CalledFrom(function, bridges.constant(stacklevel), locations.calls_to_here())


@callees.rule_for(Group.SPREAD(print), is_step=False)
def _print_spread(_: object, args: Args, kwargs: Keywords) -> None:
    without_result(Call(_print_all, text.snapshot((args[:-1], args[-1].items), {}), kwargs))


def _print_all(first: Args, items: Args, **kwargs: Any) -> None:
    print(*first, *items, **kwargs)


def _is_of_users_file(method: types.MethodType) -> bool:
    file = method.__self__
    is_file = provenance.is_stream(file) or file is sys.stdout or file is sys.stderr
    return is_file and not _is_of_native_file(method.__func__)


@callees.rule_for(*map(Group.PYTHON_METHOD, ("write", "flush")), when=_is_of_users_file)
def _write_to_users_file(method: types.MethodType, args: Args, kwargs: Keywords) -> Poison:
    """`print` calls these on the host, so a direct call must go there too, to keep their order."""
    without_result(Call(method, text.snapshot(args, {}), kwargs, may_raise=True, is_users=True))
    what = f"what `{method.__name__}` of your own file class gives"
    return Poison(what, "Use `len` of the text.")


def _is_assertion(function: object) -> bool:
    return getattr(function, "__name__", "").startswith("assert_")


@on_host(Group.MODULE("numpy.testing"), when=_is_assertion)  # By name: importing it is slow.
def _assert(function: Function, args: Args, kwargs: Keywords) -> None:
    without_result(Call(function, args, kwargs, may_raise=True))


# Warnings


def _share_filters() -> None:
    """Something on the host may warn, so it must have the filters that the function has set."""
    attempt.lessons.dropped.add(OWN_FILTERS)
    if OWN_FILTERS in attempt.guesses:
        raise Restage


def _entered(record: bool) -> object:
    (manager := warnings.catch_warnings(record=record)).__enter__()
    return manager


def catch_warnings(record: bool) -> HostObject:
    _share_filters()
    return as_stream(Call(_entered, (bridges.constant(record),), {}), warnings.catch_warnings)


def recorded_warnings(record: bool) -> Poison | None:
    """What `catch_warnings` gives. Much code records only so that nothing is shown."""
    what = "a look at the warnings that were recorded, since compiled code gives fewer of them"
    advice = "Make errors of them with `simplefilter('error')`, and catch those."
    return Poison(what, advice) if bridges.constant(record) else None


def release_warnings(manager: HostObject) -> None:
    without_result(Call(warnings.catch_warnings.__exit__, (manager, None, None, None), {}))


@on_host(warnings.simplefilter, warnings.filterwarnings)
def _filter(function: Function, args: Args, kwargs: Keywords) -> None:
    args, named = bridges.constant((args, tuple(kwargs.items())))
    given = exceptions.natively(inspect.signature(function).bind, *args, **dict(named))
    error_modes.add_filter(**given.arguments)
    if not error_modes.is_catching():
        without_result(Call(function, args, dict(named)))


def _warn(
    message: object, category: object = None, stacklevel: object = 1, *rest: object, **named: object
) -> None:
    warn, frames = _called_from_here(warnings.warn, stacklevel), locations.calls_to_here()
    message, category, site = choices.single(message), choices.single(category), warn.site
    kind = category or UserWarning
    is_numpys = bool(frames) and frames[0].f_globals.get("__name__", "").startswith("numpy.")
    is_placed = site or is_numpys
    if is_placed and type(message) is str and isinstance(kind, type) and issubclass(kind, Warning):
        where = (site.namespace.get("__name__", ""), site.line) if site else ("", -1)
        raises = signalling.is_error(choices.single(error_modes.added()), message, kind, *where)
        flow.branch(raises, lambda: exceptions.throw(calls.call(kind, message)))
        # Like the tables, NumPy's source shows none.
        if is_numpys or error_modes.is_silenced(message, kind, *where):
            return
    _share_filters()
    given = text.snapshot((message, category, *rest), {})
    without_result(Call(warn, given, named, may_raise=error_modes.may_raise()))


on_host(warnings.warn)(lambda _, args, kwargs: _warn(*args, **kwargs))
