"""What the host does during a run: printing, logging, random draws, clocks and `host_call`."""

from __future__ import annotations

import dataclasses
import logging
import random
import time
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic import spec
from tostatic.errors import Refusal, RunError
from tostatic.ir.program import Location, Type
from tostatic.stage import (
    arrays,
    calls,
    foreign,
    libraries,
    numbers,
    prelude,
    recipes,
    state,
    text,
    tracebacks,
)
from tostatic.stage.state import now
from tostatic.stage.values import Stream

_LOG = ("debug", "info", "warning", "error", "critical", "exception", "log")
_CLOCKS = "time perf_counter monotonic process_time thread_time"
# Each with an example of what it gives.
_RESULTS: dict[Any, Any] = {
    **dict.fromkeys([print, warnings.warn, time.sleep, np.random.seed]),
    **dict.fromkeys(getattr(owner, name) for name in _LOG for owner in (logging, logging.Logger)),
    **{getattr(time, name): 0.0 for name in _CLOCKS.split()},
    **{getattr(time, f"{name}_ns"): 0 for name in _CLOCKS.split()},
    logging.Logger.isEnabledFor: False,
}
_STREAM_CLASSES = (np.random.Generator, np.random.RandomState, random.Random)
_MAKERS = {
    np.random.default_rng: np.random.Generator,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
    **{
        kind: kind
        for name in (
            "Generator",
            "SeedSequence",
            "PCG64",
            "PCG64DXSM",
            "MT19937",
            "Philox",
            "SFC64",
        )
        for kind in [getattr(np.random, name)]
    },
}
_DRAWS = {
    id(function)
    for kind in (*_STREAM_CLASSES, random.Random.__base__)
    for name, function in vars(kind).items()
    if callable(function) and not name.startswith("_")
}


@dataclasses.dataclass(eq=False)
class HostFunction:
    """Makes one call, given a `Run`, and gives its result as arrays of `types`."""

    name: str
    build: recipes.Build
    flatten: Callable[[Any, recipes.Run], list[Any]]
    types: Sequence[Type]
    location: Location | None
    late: bool
    is_handled: bool

    def __post_init__(self) -> None:
        where = self.location or Location("<compiled>", 1, "")
        self.caller = tracebacks.caller_at(where, f"{where.function} (compiled)")

    def __str__(self) -> str:
        return self.name

    def __call__(self, run: recipes.Run) -> list[Any]:
        function, args, named = self.build(run)
        try:
            result = self.caller(function, args, dict(named))
        except Exception as error:
            if self.is_handled:
                problem = f"`{self.name}` raised {error!r} on the host"
                raise RunError(
                    f"{problem}, where no compiled `try` or `with` can see it"
                ) from error
            raise
        results = self.flatten(result, run)
        for result, type in zip(results, self.types, strict=True):
            if result.shape != type.shape or not np.can_cast(result.dtype, type.dtype, "same_kind"):
                came, wanted = f"{result.dtype}{list(result.shape)}", type.str_short()
                raise RunError(f"`{self.name}` gave {came}, where {wanted} was expected")
        return [result.astype(type.dtype) for result, type in zip(results, self.types)]


def _emit(function: Any, args: Any, kwargs: Any, types: Sequence[Type], flatten: Any) -> list[Any]:
    recipe = recipes.Recipe(is_live=False)
    build = recipe.of((function, args, tuple(kwargs.items())))
    name = getattr(function, "__name__", "function")
    host = HostFunction(
        name,
        build,
        flatten,
        types,
        state.here(),
        now.outside.has_changed_objects,
        now.flow.is_handling,
    )
    results = now.trace.emit("host_call", recipe.outputs, function=host, types=tuple(types))
    if now.outside.has_changed_objects:
        now.flow.leave_if_failed()
    return results


def _like(example: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """Call on the host, for a result that is a nest like `example`."""
    tree: Any
    leaves, tree = jax.tree.flatten(example)
    types = [
        Type(np.shape(leaf), np.asarray(leaf).dtype)
        if not isinstance(leaf, spec.InputSpec)
        else Type(leaf.shape, leaf.dtype)
        for leaf in leaves
    ]

    def flatten(result: Any, _: Any) -> list[Any]:
        return [] if example is None else list(map(np.asarray, tree.flatten_up_to(result)))

    def staged(leaf: Any, data: Any) -> Any:
        if isinstance(leaf, spec.InputSpec):
            return data if leaf.library == "jax" else arrays.new_array(data)
        return (
            arrays.new_array(data)
            if isinstance(leaf, np.ndarray)
            else numbers.scalar(data, type(leaf))
        )

    results = _emit(function, args, kwargs, types, flatten)
    return foreign.Bridge().absorb(tree.unflatten(list(map(staged, leaves, results))))


@libraries.serves(spec.host_call)
def _host_call(function: Any, /, *args: Any, result: Any = None) -> Any:
    result = foreign.Bridge("constant").export(result)
    for leaf in jax.tree.leaves(result):
        if not isinstance(leaf, spec.InputSpec) or not all(isinstance(n, int) for n in leaf.shape):
            what = "a `host_call` whose `result` is not made of `InputSpec`s of fixed shape"
            raise Refusal(what, "Give the shape and dtype of each array that the function returns.")
    return _like(result, function, args, {})


def _is_stream_method(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    return id(function) in _DRAWS or (owner is not None and isinstance(owner, _STREAM_CLASSES))


def _is_file_method(function: Any) -> bool:
    base = getattr(function, "__objclass__", object)
    return base.__module__ == "_io" and function.__name__ in ("write", "flush")


def serves(function: Any) -> bool:
    is_listed = (
        isinstance(function, (types.FunctionType, types.BuiltinFunctionType, type))
        or libraries.package_of(function) == "numpy"
    )
    return (
        (is_listed and (function in _RESULTS or function in _MAKERS))
        or _is_stream_method(function)
        or _is_file_method(function)
    )


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _MAKERS:
        return _new_stream(function, args, kwargs)
    if function in _RESULTS or _is_file_method(function):
        example = _RESULTS.get(function, 0 if function.__name__ == "write" else None)
        return _like(example, function, text.frozen(args), kwargs)
    if id(function) not in _DRAWS:
        stream = now.outside.adopt(function.__self__, "the global generator")
        function, args = getattr(type(stream), function.__name__), (stream, *args)
    return _draw(function, now.flow.single(args[0]), args[1:], kwargs)


def _new_stream(maker: Any, args: Any, kwargs: Any) -> Stream:
    def note(stream: Any, run: Any) -> list[Any]:
        run.streams.append(stream)
        return [np.asarray(len(run.streams) - 1)]

    return Stream(
        _emit(maker, args, kwargs, [Type((), np.dtype(np.int64))], note)[0], _MAKERS[maker]
    )


def _draw(method: Any, stream: Any, args: Any, kwargs: Any) -> Any:
    kind = stream.kind if isinstance(stream, Stream) else type(stream)
    name = method.__name__
    is_index = bool(args) and isinstance(now.flow.single(args[0]), range)
    if name == "shuffle":
        return calls.call(prelude.shuffle, stream, *args, **kwargs)
    if issubclass(kind, random.Random) and name in ("choice", "choices", "sample") and not is_index:
        return calls.call(prelude.choose, method, stream, *args, **kwargs)
    recipe = recipes.Recipe(is_live=False)
    build = recipe.of((args, tuple(kwargs.items())))
    examples = [_trial_draw(kind, name, build, recipe, scale) for scale in (1, 2)]
    shapes = [jax.tree.map(np.shape, example) for example in examples]
    leaves = jax.tree.leaves(examples[0])
    if (
        shapes[0] != shapes[1]
        or not all(np.asarray(x).dtype.kind in "biufc" for x in leaves)
        or "state" in name
    ):
        what = f"`{name}` of a random generator, whose result has no fixed shape and numeric dtype"
        raise Refusal(what, "Draw a fixed number of values, or use `tostatic.host_call`.", args)
    return _like(examples[0], method, (stream, *args), kwargs)


def _trial_draw(kind: Any, name: str, build: Any, recipe: Any, scale: int) -> Any:
    """Learn the type of a result from a generator of our own, on stand-ins for run-time values."""
    errors = []
    for style in range(3):
        values = [
            _stand_in(data, scale * (position + 1) if style == 0 else None, style)
            for position, data in enumerate(recipe.outputs)
        ]
        scratch = np.random.default_rng(0) if kind is np.random.Generator else kind(0)
        try:
            with now.suspended():
                args, named = build(recipes.Run(values))
                return getattr(scratch, name)(*args, **dict(named))
        except Exception as error:
            errors.append(error)
    if not recipe.outputs:
        now.flow.throw(errors[0])
    raise Refusal(
        f"`{name}` with these run-time arguments ({errors[0]})", "Use `tostatic.host_call`."
    )


def _stand_in(data: Any, rising: int | None, style: int) -> Any:
    """Rising values suit bounds, equal ones probabilities, and an identity a covariance."""
    shape = data.shape
    if rising is not None:
        return np.full(shape, 10 * rising, data.dtype)
    if style == 2 and len(shape) == 2:
        return np.eye(*shape, dtype=data.dtype)
    return np.full(shape, 1 / shape[-1] if shape and data.dtype.kind == "f" else 1, data.dtype)


def shuffled_order(stream: Any, count: int) -> Any:
    """The order in which `stream.shuffle` would leave this many items."""
    return _like(
        np.arange(count), _shuffled_order, (stream, foreign.Bridge("constant").export(count)), {}
    )


def _shuffled_order(stream: Any, count: int) -> Any:
    stream.shuffle(order := list(range(count)))
    return order
