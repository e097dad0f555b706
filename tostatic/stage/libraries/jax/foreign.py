"""Calls to code that is not converted: JAX, its libraries, and pure functions on constants."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from tostatic.base import jax_internals, listener
from tostatic.base.dtypes import is_tracer
from tostatic.errors import ProgramError, Refusal
from tostatic.sizes import replay
from tostatic.stage.arrays import ndarrays
from tostatic.stage.containers import lists, mixed_sequences, stacking
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import (
    attempts,
    bridges,
    callees,
    choices,
    exceptions,
    flow,
    operations,
    outside,
    protocol,
    provenance,
)
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Args, Group, Keywords, serves
from tostatic.stage.core.terms import Mode, Terms
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax import callbacks, passing, settings
from tostatic.stage.numbers import signalling, weak_types
from tostatic.stage.numbers.scalars import Scalar, is_jax
from tostatic.stage.objects import unconverted
from tostatic.stage.python import functions

# An adapter adds what must surround each call of any library.
AROUND_LIBRARY_CODE: list[Callable[[], contextlib.AbstractContextManager[None]]] = []
_NAMED_SCOPES = "jax._src.source_info_util"
_FILTERS = "equinox._filters"  # These tell arrays from Python's numbers.
TREES = ("jax._src.tree", "jax._src.tree_util")
_TRANSFORMED = ("jax._src.api", "jax._src.traceback_util")  # What `grad` and the like give.
_WITH_AUX = ("grad", "value_and_grad", "vjp", "jacrev")
_TAKE_LISTS_AS_ARRAYS = (jnp.array, jnp.asarray)


def _function_parameters(function: Any) -> set[int | str]:
    """The names and positions of the parameters that, by their names, take something to call."""
    is_known = provenance.is_fixed(function)
    code = getattr(inspect.unwrap(function), "__code__", None) if is_known else None
    return {
        key
        for position, name in enumerate(code.co_varnames[: code.co_argcount] if code else ())
        if name in ("f", "fun", "fn", "func") or name.endswith(("_fun", "_fn"))
        for key in (position, name)
    }


@weak_types.both_ways
def call(function: Any, args: Args, kwargs: Keywords, mode: Mode = Mode.JAX) -> Any:
    if args and _makes_one_array(function):
        args = mixed_sequences.unified(args[0], mixed_sequences.by_jax), *args[1:]
    if (joined := _with_rows(function, args, kwargs)) is not None:
        return joined
    for name, value in kwargs.items() if mode is Mode.JAX else ():
        if isinstance(value, Scalar) and value.kind is bool:  # A library will branch on `train=`.
            arms = [{**kwargs, name: answer} for answer in (True, False)]
            return flow.branch(
                value.data, *[functools.partial(call, function, args, x) for x in arms]
            )
    if mode is Mode.JAX and passing.transforms(function):
        # A NumPy array of run-time size has no tracer. It can go as it is if JAX only hands it on.
        bridge = bridges.Bridge(Terms(keeps_padded=True))
        with flow.Trial() as trial:
            try:
                return _call(function, args, kwargs, bridge)
            except (Exception, Refusal):
                if not bridge.seen.has_kept:
                    raise
                trial.abandon()
    return _call(function, args, kwargs, bridges.Bridge(Terms(mode)))


def _call(function: Any, args: Args, kwargs: Keywords, bridge: bridges.Bridge) -> Any:
    mode, called = bridge.terms.mode, _function_parameters(function)
    module = provenance.module_of(function)
    # A user's class would run its `__init__`, where `jnp.asarray` gives back the very tracer.
    is_users = isinstance(function, type) and not provenance.is_fixed(function)
    home = "" if is_users else getattr(function, "__module__", None) or ""
    only_holds = home.startswith(("flax.", "equinox."))
    hands_back = passing.hands_back(function, args, only_holds)
    is_derivative = getattr(function, "__name__", "").removeprefix("filter_") in _WITH_AUX
    bridge.terms = bridge.terms._replace(
        keeps_numbers=module == _FILTERS,
        marks=hands_back or module in _TRANSFORMED,
        is_tree=module in TREES,
        has_aux=is_derivative and kwargs.get("has_aux", args[2:] and args[2]) is True,
    )
    is_kept = provenance.is_ours(function) or provenance.is_untouched(function)
    is_kept = is_kept or provenance.is_layer(function)

    def export(key: int | str, value: object) -> Any:
        return callbacks.export_callable(value, bridge) if key in called else bridge.export(value)

    target = function if is_kept else bridge.export(function)
    given = [export(i, x) for i, x in enumerate(args)]
    named = {k: export(k, x) for k, x in kwargs.items()}
    if bridge.seen.classes and (layer := _as_layer(function, args)):
        return functions.call_converted(*layer, kwargs)
    run, marks = target, bridge.seen.marked.copy()
    if bridge.seen.has_padding:
        run = functools.partial(replay.call_jax, _changing_nothing(target))
    try:
        as_jax = recording.builder.running_jax(mode is Mode.JAX)
        with (
            _library_code(function, bridge),
            jax.enable_x64(caller.x64),
            as_jax,
            listener.listening() as heard,
        ):
            result = run(*given, **named)
    except Exception as error:
        bridge.pull_all()
        if id(error) not in exceptions.raised.genuine and not isinstance(error, ProgramError):
            if not _is_the_programs(error, bridge, target, given, named):
                raise _refusal(error, function, bridge) from error
            exceptions.mark_genuine(error)
        raise
    settings.require_honoured(function, (given, named), result)
    is_probed = (
        bridge.seen.has_numpy and not only_holds and _may_compute_with_numpy(function, bridge)
    )
    if is_probed and _gives_numpy(target, args, kwargs, result):
        return call(function, args, kwargs, Mode.KEEP)
    bridge.terms = bridge.terms._replace(restores=hands_back)
    passing.narrow_results(function, marks, result)
    bridge.pull_all()
    if not (
        bridge.seen.has_callbacks or bridge.seen.has_padding
    ):  # Else our own trials may have spoken.
        signalling.relay(heard, with_flags=mode is not Mode.JAX)
    return bridge.absorb(result)


def _may_compute_with_numpy(function: Any, bridge: bridges.Bridge) -> bool:
    """JAX's own functions never do, and the user's code must not be staged twice."""
    is_plain = not (bridge.seen.has_callbacks or bridge.seen.classes or bridge.seen.has_padding)
    is_plain = is_plain and not callbacks.is_around_callback(function)
    return is_plain and provenance.package_of(function) not in ("jax", "jaxlib", "_operator")


def _gives_numpy(target: Any, args: Any, kwargs: Keywords, traced: Any) -> bool:
    """Whether a library that only uses operators leaves NumPy's and Python's values so."""
    try:
        given, named = bridges.Bridge(Terms(Mode.SAMPLE)).export((args, tuple(kwargs.items())))
        with jax.enable_x64(caller.x64):
            leaves = jax.tree.leaves(target(*given, **dict(named)))
    except Exception:
        return False
    pairs = zip(leaves, jax.tree.leaves(traced))
    return any(is_tracer(ours) and not isinstance(real, jax.Array) for real, ours in pairs)


def _changing_nothing(function: Any) -> Any:
    """Replaying on padded arrays works on copies of the arguments, so a write would be lost."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        layout: Any
        before, layout = jax.tree.flatten((args, kwargs))
        result = function(*args, **kwargs)
        after, new_layout = jax.tree.flatten((args, kwargs))
        if layout != new_layout or any(map(operator.is_not, before, after)):
            what = "a library's write to an object, in a call with an array of run-time size"
            raise Refusal(what, "Give it an array of a fixed size, with a mask.")
        return result

    checked.__name__ = getattr(function, "__name__", "")
    return checked


def _as_layer(function: Any, args: Args) -> tuple[Any, tuple[Any, ...]] | None:
    """The method to convert, with its arguments, so that the user's layers in it are converted."""
    if not isinstance(function, types.FunctionType):
        function, args = type(function).__call__, (function, *args)
    if provenance.module_of(function) == _NAMED_SCOPES:  # Equinox puts one around each layer.
        function = getattr(function, "__wrapped__", function)
    return (function, args) if provenance.is_layer(function) else None


@contextlib.contextmanager
def _library_code(function: Any, bridge: bridges.Bridge) -> Iterator[None]:
    protocol.load_adapters()
    with contextlib.ExitStack() as stack:
        for around in AROUND_LIBRARY_CODE:
            stack.enter_context(around())
        with unconverted.watching(function, bridge.seen.classes):
            yield


@serves(functools.partial.__call__)
def _call_partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a subclass, such as the one that `jax.linearize` gives."""
    if not outside.has(function):
        is_staged = callbacks.is_callback(jax_internals.unwrapped(function))
        return call(function, args, kwargs, Mode.KEEP if is_staged else Mode.JAX)
    parts = (operations.get_attribute(function, x) for x in ("func", "args", "keywords"))
    return functions.call_partial(parts, args, kwargs)


def _makes_one_array(function: Any) -> bool:
    return any(function is known for known in (*stacking.JAX_JOINS, *_TAKE_LISTS_AS_ARRAYS))


def _with_rows(function: Any, args: Args, kwargs: Keywords) -> Any:
    """JAX's functions that make one array of a list can take a list of run-time length."""
    if not args or not _makes_one_array(function):
        return None
    items = lists.listed(choices.single(args[0]))
    if type(items) is not list or not isinstance(rows := lists.contents(items), Rows):
        return None
    stacked = stacking.stacked(rows)
    if stacked is None:
        return None
    array = ndarrays.ragged(stacked.data)
    array = (
        ndarrays.new_array(stacked.data) if rows.plan.columns[0].kind is not jax.Array else array
    )
    if function not in stacking.JAX_JOINS:
        return call(function, (array, *args[1:]), kwargs)
    join, data = stacking.JAX_JOINS[function], bridges.Bridge().export(array)
    joined = ndarrays.ragged(stacking.join_rows(join, data, *args[1:], **kwargs))
    has_dtype = kwargs.get("dtype") is not None
    return joined if has_dtype else stacking.joined_from(joined, rows)


def _is_the_programs(
    error: Exception, bridge: bridges.Bridge, target: Any, *arguments: Any
) -> bool:
    """Whether real arrays would cause this error too."""
    has_none = any(value is None for value in arguments[0])
    if has_none and isinstance(error, (AttributeError, TypeError)) and "'NoneType'" in str(error):
        return True
    if bridge.seen.has_callbacks or bridge.terms.mode is Mode.CONSTANT:
        return not bridge.seen.has_callbacks
    is_repeatable = (
        bridge.terms.mode is Mode.JAX and not bridge.seen.classes and not bridge.seen.has_padding
    )
    if not is_repeatable or bridge.seen.numbers or isinstance(error, jax.errors.JAXTypeError):
        return False
    try:
        with attempts.suspended():
            given, named = jax.tree.map(
                lambda x: jnp.ones(x.shape, x.dtype) if is_tracer(x) else x, arguments
            )
            target(*given, **named)
    except Exception as again:
        return type(again) is type(error)
    return False


def _refusal(error: Exception, function: Any, bridge: bridges.Bridge) -> Refusal:
    name = getattr(function, "__name__", type(function).__name__)
    reason = "fails"
    if bridge.seen.numbers or isinstance(
        error, (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
    ):
        reason = "needs the value of an argument that is known only at run time"
    message = str(error).partition("\n")[0][:200]
    return Refusal(
        f"a call of `{name}`, which {reason} ({type(error).__name__}: {message})",
        "Pass sizes, axes and flags as Python constants, and keep run-time branches in your own "
        "functions.",
        tuple(bridge.seen.numbers) or None,
    )


@callees.rule_for(Group.MARKED(), effects=callees.Effects.PURE)
def _call_untouched(function: object, args: Args, kwargs: Keywords) -> Any:
    """It is traced: on JAX's tracers if it gets any JAX array, and otherwise on our wrappers."""
    given = [x if isinstance(x, tuple) else (x,) for x in (*args, *kwargs.values())]
    uses_jax = any(is_jax(choices.single(leaf)) for leaves in given for leaf in leaves)
    return call(function, args, kwargs, Mode.JAX if uses_jax else Mode.KEEP)


for _mode in Mode:
    callees.rule_for(Group.UNCONVERTED(_mode))(functools.partial(call, mode=_mode))
