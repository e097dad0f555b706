"""What the host does during a run: printing, logging, random draws, clocks and `host_call`."""

from __future__ import annotations

import functools
import inspect
import io
import logging
import random
import sys
import time
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base import spec
from tostatic.errors import Refusal, RunError
from tostatic.ir.ops import INT
from tostatic.ir.program import Type
from tostatic.runtime import host_functions
from tostatic.runtime.host_functions import HostFunction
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
    recipes,
)
from tostatic.stage.core.attempts import attempt, caller
from tostatic.stage.core.callees import Args, Effects, Group, Keywords, serves
from tostatic.stage.core.lessons import Bet, Guess, Restage
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Poison
from tostatic.stage.core.trace import recording
from tostatic.stage.host import call_sites, draws
from tostatic.stage.host.host_values import CATCH, Caught, HostError, Stream
from tostatic.stage.numbers import error_modes, indices, signalling

_CLOCKS = "time perf_counter monotonic process_time thread_time"
# Each with an example of what it gives.
_RESULTS: dict[Any, Any] = {
    **dict.fromkeys([print, time.sleep, np.random.seed, *call_sites.SERVED]),
    **{getattr(time, name): 0.0 for name in _CLOCKS.split()},
    **{getattr(time, f"{name}_ns"): 0 for name in _CLOCKS.split()},
    logging.Logger.isEnabledFor: False,
}
_STREAM_CLASSES = (np.random.Generator, np.random.RandomState, random.Random)
_SEEDS = ("SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
# Each with the class of what it makes.
_MAKERS: dict[Any, type] = {
    np.random.default_rng: np.random.Generator,
    **{kind: kind for kind in (*_STREAM_CLASSES, *(getattr(np.random, name) for name in _SEEDS))},
}
# Nothing on the host can warn, so it need not know of the filters of a `catch_warnings` block.
OWN_FILTERS = Guess(Bet.FILTERS)
_DRAWS = [
    function
    for kind in (*_STREAM_CLASSES, random.Random.__base__)
    for name, function in vars(kind).items()
    if callable(function) and not name.startswith("_")
]


class Call(NamedTuple):
    """may_raise: whether a handler around it is worth the branch that it takes to reach it.

    is_users: whether the function is the user's own, and so may write to anything.
    is_draw: whether it only draws random numbers, which any thread may do.
    """

    function: Any
    args: Args
    kwargs: Keywords
    may_raise: bool = False
    is_users: bool = False
    is_draw: bool = False


def emit(call: Call, types: Sequence[Type], flatten: Any, is_padded: bool = False) -> list[Any]:
    recipe, late = recipes.Recipe(is_live=False), outside.writes.has_changed_objects
    build = recipe.of((call.function, call.args, tuple(call.kwargs.items())))
    name, is_handled = getattr(call.function, "__name__", "function"), exceptions.is_handled()
    catches = call.may_raise and is_handled and guesses.make(CATCH)
    types = (*types, *[INT] * catches)
    flags = late, is_handled, catches, is_padded, call.is_users, call.is_draw, caller.x64
    modes = error_modes.changed_modes() if call.is_users else {}
    host = HostFunction(
        name, build, flatten, types, recipe.jax_arrays, locations.here(), *flags, modes
    )
    if call.is_users:
        _share_filters()
        heap.born(Marker("host_call"))  # So that earlier reads have earlier moments.
        outside.inputs.reads.note_host_call(heap.moment())
    results = recording.builder.emit("host_call", recipe.outputs, function=host, types=types)
    if late:
        exceptions.leave_if_failed()
    if catches:
        error = HostError(Caught(number := results.pop(), Exception))
        flow.branch(number >= 0, lambda: exceptions.throw(error))
    return results


def like(example: Any, call: Call) -> Any:
    """Call on the host, for a result that is a nest like `example`."""
    tree: Any
    leaves, tree = jax.tree.flatten(example)
    described = [x if isinstance(x, spec.InputSpec) else np.asarray(x) for x in leaves]

    def flatten(result: Any, _: Any) -> list[Any]:
        return [] if example is None else list(map(np.asarray, tree.flatten_up_to(result)))

    def staged(leaf: Any, data: Any) -> Any:
        if isinstance(leaf, spec.InputSpec) and leaf.library == "jax":
            return data
        is_array = isinstance(leaf, (spec.InputSpec, np.ndarray))
        return ndarrays.new_array(data) if is_array else indices.scalar(data, type(leaf))

    results = emit(call, [Type(x.shape, x.dtype) for x in described], flatten)
    made = tree.unflatten(list(map(staged, leaves, results)))
    return bridges.absorbed({key: made[key] for key in example} if type(made) is dict else made)


@callees.rule_for(Group.SPREAD(print), is_step=False)
def _print_spread(_: object, args: Args, kwargs: Keywords) -> None:
    like(None, Call(_print_all, text.frozen((args[:-1], args[-1].items), {}), kwargs))


def _print_all(first: Any, items: Any, **kwargs: Any) -> None:
    print(*first, *items, **kwargs)


def ask(test: Callable[..., bool], *args: Any) -> Any:
    return like(False, Call(test, args, {}))


@serves(spec.host_call)
def _host_call(function: Any, /, *args: Any, result: Any = None, **kwargs: Any) -> Any:
    call = Call(function, args, kwargs, may_raise=True, is_users=True)
    if result is None:
        return _without_result(call)
    result = bridges.constant(result)
    for leaf in jax.tree.leaves(result):
        if not isinstance(leaf, spec.InputSpec) or not all(isinstance(n, int) for n in leaf.shape):
            what = "a `host_call` whose `result` is not made of `InputSpec`s of fixed shape"
            raise Refusal(what, "Give the shape and dtype of each array that the function returns.")
    return like(result, call)


def _without_result(call: Call) -> Poison | None:
    """The function may give anything if nothing looks at that. Otherwise it must give None."""
    unused = Guess(Bet.UNUSED, locations.site())
    advice = "Describe it with `result=InputSpec(shape, dtype)`."
    if guesses.make(unused):
        like(None, call)
        return Poison(
            "the value of a `host_call` that has no `result`", advice, frozenset([unused])
        )
    name = getattr(call.function, "__name__", "function")

    def require_none(value: Any, _: Any) -> list[Any]:
        if value is not None:
            problem = f"`{name}` gave `host_call` a value of type {type(value).__name__}"
            raise RunError(f"{problem}, and the function uses it. {advice}")
        return []

    emit(call, [], require_none)
    return None


def _is_file_method(function: Any) -> bool:
    base = function.__objclass__ if isinstance(function, types.MethodDescriptorType) else object
    return base.__module__ == "_io" and function.__name__ in ("write", "writelines", "flush")


def _is_of_users_file(method: types.MethodType) -> bool:
    """`print` calls these on the host, so a direct call must go there too, to keep their order."""
    file = method.__self__
    is_file = isinstance(file, io.IOBase) or file is sys.stdout or file is sys.stderr
    return is_file and not _is_file_method(method.__func__)


@callees.rule_for(*map(Group.PYTHON_METHOD, ("write", "flush")), when=_is_of_users_file)
def _write_to_users_file(method: types.MethodType, args: Any, kwargs: Keywords) -> Any:
    like(None, Call(method, text.frozen(args, {}), kwargs, may_raise=True, is_users=True))
    return Poison(
        f"what `{method.__name__}` of your own file class gives", "Use `len` of the text."
    )


def _is_assertion(function: object) -> bool:
    return getattr(function, "__name__", "").startswith("assert_")


on_host = functools.partial(callees.rule_for, effects=Effects.HOST)


@on_host(Group.MODULE("numpy.testing"), when=_is_assertion)  # By name: importing it is slow.
def _assert(function: object, args: Args, kwargs: Keywords) -> Any:
    return like(None, Call(function, args, kwargs, may_raise=True))


@on_host(*_MAKERS)
def _make_stream(function: object, args: Args, kwargs: Keywords) -> Any:
    if function is np.random.default_rng and args and type_of(args[0]) is np.random.Generator:
        return args[0]
    made = emit(Call(function, args, kwargs, is_draw=True), [INT], host_functions.keep)
    return Stream(made[0], _MAKERS[function])


@on_host(*_RESULTS)
@on_host(*map(Group.NAMED, ("write", "writelines", "flush")), when=_is_file_method)
def _with_known_result(function: Any, args: Args, kwargs: Keywords) -> Any:
    example = _RESULTS.get(function, 0 if function.__name__ == "write" else None)
    if function.__name__ == "writelines":
        args = args[0], *(calls.call(list, lines) for lines in args[1:])
    if kwargs.get("exc_info", function.__name__ == "exception") in (True, 1):
        kwargs["exc_info"] = calls.call(sys.exception) if exceptions.being_handled() else True
    if function in call_sites.SERVED:
        function, args, kwargs = _located(function, args, kwargs)
    return like(example, Call(function, text.frozen(args, {}), kwargs))


@on_host(*_DRAWS)
def _draw(function: Any, args: Args, kwargs: Keywords) -> Any:
    return draws.draw(function, choices.single(args[0]), args[1:], kwargs)


@on_host(*map(Group.BOUND_TO, _STREAM_CLASSES))
def _draw_from_global(method: Any, args: Args, kwargs: Keywords) -> Any:
    stream = outside.adopt(method.__self__, "the global generator")
    return _draw(getattr(type(stream), method.__name__), (stream, *args), kwargs)


def _located(function: Any, args: Args, kwargs: Keywords) -> tuple[Any, ...]:
    level = kwargs.get("stacklevel", 1)
    rest = {name: value for name, value in kwargs.items() if name != "stacklevel"}
    return call_sites.CalledFrom(function, bridges.constant(level)), args, rest


# Warnings


def _share_filters() -> None:
    """Something on the host may warn, so it must have the filters that the function has set."""
    attempt.lessons.dropped.add(OWN_FILTERS)
    if OWN_FILTERS in attempt.guesses:
        raise Restage


def _entered() -> Any:
    (manager := warnings.catch_warnings()).__enter__()
    return manager


def catch_warnings() -> Stream:
    _share_filters()
    return Stream(
        emit(Call(_entered, (), {}), [INT], host_functions.keep)[0], warnings.catch_warnings
    )


def release_warnings(manager: Stream) -> None:
    like(None, Call(warnings.catch_warnings.__exit__, (manager, None, None, None), {}))


@on_host(warnings.simplefilter, warnings.filterwarnings)
def _filter(function: Any, args: Args, kwargs: Keywords) -> None:
    args, named = bridges.constant((args, tuple(kwargs.items())))
    given = exceptions.natively(inspect.signature(function).bind, *args, **dict(named))
    error_modes.add_filter(**given.arguments)
    if not error_modes.is_catching():
        like(None, Call(function, args, dict(named)))


on_host(warnings.warn)(lambda _, args, kwargs: _warn(*args, **kwargs))


def _warn(
    message: Any, category: Any = None, stacklevel: Any = 1, *rest: Any, **named: Any
) -> None:
    located = call_sites.CalledFrom(warnings.warn, bridges.constant(stacklevel))
    message, category, site = choices.single(message), choices.single(category), located.site
    kind = type(message) if isinstance(message, Warning) else category or UserWarning
    frames = locations.calls_to_here()
    is_numpys = bool(frames) and frames[0].f_globals.get("__name__", "").startswith("numpy.")
    is_known = type(message) is str and isinstance(kind, type) and issubclass(kind, Warning)
    if is_known and (site or is_numpys):
        where = (site.namespace.get("__name__", ""), site.line) if site else ("", -1)
        raises = signalling.is_error(choices.single(error_modes.added()), message, kind, *where)
        flow.branch(raises, lambda: exceptions.throw(calls.call(kind, message)))
        if is_numpys:  # Like the tables, its source shows none.
            return
    _share_filters()
    given = text.frozen((message, category, *rest), {})
    like(None, Call(located, given, named, may_raise=error_modes.may_raise()))
