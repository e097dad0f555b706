"""The decorator, and one call from end to end."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import jax

from tostatic.api import explanation, models, numpy_meaning, reports, switch
from tostatic.api.cache import Args, Cache, Keywords, Options
from tostatic.api.transformed import run_nested
from tostatic.base import flax_internals, jax_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal, RunError
from tostatic.ir.program import Program
from tostatic.passes.frames import remove_calls
from tostatic.runtime.endings import Outgrown
from tostatic.runtime.host_calls import HostCalls
from tostatic.stage.core import bridges
from tostatic.stage.core.attempts import Later, attempt
from tostatic.stage.core.provenance import Compiled
from tostatic.stage.libraries.jax import callbacks

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
# These have a `__get__` on some versions, which gives them back as they are.
_NEVER_BOUND = (types.MethodType, *([functools.partial] if sys.version_info < (3, 14) else []))


class StaticFunction(Compiled, Generic[P, R]):
    """A function that is compiled when it is first called with arguments of a new kind.

    Attributes that it does not have itself are those of the function or object inside.
    """

    __wrapped__: Callable[P, R]
    __name__: str
    __qualname__: str
    _static: Cache

    def __new__(cls, function: Callable[P, R], *args: object, **kwargs: object) -> Self:
        inner = function.__wrapped__ if isinstance(function, StaticFunction) else function
        kind: Any = cls
        if (is_graph := flax_internals.is_graph_node(inner)) or models.is_tree(inner):
            models.register(kind := StaticGraph if is_graph else StaticModel, is_graph)
        return object.__new__(kind)

    def __init__(
        self,
        function: Callable[P, R],
        input_spec: Sequence[object] | None = None,
        *,
        full_graph: bool = True,
        device: str | jax.Device | None = None,
        arrays: str | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"to_static needs something to call, not a {type(function).__name__}")
        if not isinstance(input_spec, list | tuple | None):
            raise TypeError(f"input_spec must be a list, one for each argument, not {input_spec!r}")
        if not isinstance(full_graph, bool):
            raise TypeError(f"full_graph must be True or False, not {full_graph!r}")
        if not isinstance(device, str | jax.Device | None):
            raise TypeError(f"device must be a name such as 'gpu', or a JAX device, not {device!r}")
        if arrays not in (None, "numpy"):
            raise ValueError(f"arrays must be None or 'numpy', not {arrays!r}")
        function = function.__wrapped__ if isinstance(function, StaticFunction) else function
        kept = (*functools.WRAPPER_ASSIGNMENTS, "__isabstractmethod__")
        functools.update_wrapper(self, function, kept, updated=())
        options = Options(
            input_spec=input_spec, full_graph=full_graph, device=device, arrays=arrays
        )
        self._static_start(options)

    def _static_start(self, options: Options) -> None:
        self._static = Cache(self.__wrapped__, options, LATER)

    @reports.hiding_our_frames
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        cache = self._static
        if not switch.state.enabled and not _needs_compiling(cache, args, kwargs):
            return _run_plain(cache, args, kwargs)
        is_traced = jax_internals.is_tracing()
        if is_traced and attempt.is_active:
            return self._static_call_back(args, kwargs)
        calls, may_run_plain = None, not cache.options["full_graph"]
        try:
            while True:
                executable, (inputs, kept) = cache.find(args, kwargs, may_run_plain)
                if is_traced:
                    return executable.run_traced(inputs, kept)
                try:
                    if not executable.plan.host_functions:
                        return executable.runner.run(inputs, kept)
                    calls, locks = calls or HostCalls(), executable.plan.locks
                    if locks and calls.streams.hold(kept[at] for at in locks):
                        continue  # What they protect must be read again.
                    return executable.runner.run(inputs, kept, calls)
                except Outgrown as outgrown:
                    cache.grow(executable, outgrown)
                    if calls:
                        calls.require_repeatable(outgrown)
        except RunError as failure:
            if calls and not failure.taken:
                failure.taken = calls.taken()
            raise
        except Refusal as refusal:
            # A retry may be refused after the first try has printed: that must not run again.
            if not may_run_plain or (calls and calls.has_recorded):
                refusal.taken = calls.taken() if calls else {}
                raise
            error = reports.conversion_error(refusal, cache.function)
            cache.warn_once("plain", f"runs as plain Python: {error}")
        finally:
            if calls:
                calls.close()
        if _needs_compiling(cache, args, kwargs):  # Its plain code may do with tracers as they are.
            return cache.function(*args, **kwargs)
        return _run_plain(cache, args, kwargs)

    def _static_call_back(self, args: Args, kwargs: Keywords) -> Any:
        """A call by code that is not converted, while another function is staged."""
        return callbacks.call_back(self.__wrapped__, bridges.Bridge(), args, kwargs)

    # Looking inside

    @property
    @reports.hiding_our_frames
    def code(self) -> str:
        """The source as the transpiler has rewritten it."""
        return reports.source_of(self.__wrapped__)

    @property
    def programs(self) -> list[Program]:
        """The programs that are kept now, oldest first."""
        return [executable.program for executable in reversed(self._static.executables)]

    @reports.hiding_our_frames
    def get_program(self, /, *args: P.args, **kwargs: P.kwargs) -> Program:
        """The Program for a call with these arguments. Nothing runs."""
        return self._static.find(args, kwargs)[0].program

    @reports.hiding_our_frames
    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> jax.stages.Lowered:
        """JAX's lowered form of the program for these arguments."""
        return self._static.lower(args, kwargs)

    @reports.hiding_our_frames
    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The source, marked with what the compiler makes of it for these arguments."""
        return explanation.explain(self._static.find(args, kwargs)[0], self._static)

    def rollback(self) -> Callable[P, R]:
        """Drop the programs, and give back the undecorated function or object."""
        self._static_start(self._static.options)
        return self.__wrapped__

    @property
    def _takes_jax_as_numpy(self) -> bool:
        return self._static.options["arrays"] == "numpy"

    # Standing in for what is inside

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: StaticFunction[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> StaticFunction[Q, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or not binds(self) else BoundFunction(self, instance)

    def __getattr__(self, name: str) -> Any:
        if _is_own(name):
            return object.__getattribute__(self, name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_own(name):
            vars(self)[name] = value
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name) if _is_own(name) else delattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        """By name where it has one, as a function is. Programs do not travel."""
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        return functools.partial(StaticFunction, **self._static.options), (self.__wrapped__,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        inner = copy.deepcopy(self.__wrapped__, memo)
        return self if inner is self.__wrapped__ else StaticFunction(inner, **self._static.options)

    def __repr__(self) -> str:
        return f"<StaticFunction {self._static.name}>"


class StaticModel(models.Transparent, StaticFunction[P, R]):
    """One whose object is a tree of JAX's, as an Equinox module is."""

    def _static_start(self, options: Options) -> None:
        self._static = cache = models.SharedCache(self.__wrapped__, options, LATER)
        self._static_programs = cache.of(None)

    def _static_call_back(self, args: Args, kwargs: Keywords) -> Any:
        """A library's copy of the model is no outside object, and must come in as arguments do."""
        if not any(map(is_tracer, jax.tree.leaves(model := self.__wrapped__))):
            return super()._static_call_back(args, kwargs)
        return callbacks.call_back(type(model).__call__, bridges.Bridge(), (model, *args), kwargs)


class StaticGraph(StaticModel[P, R]):
    """One whose object is a module of NNX's."""


def _needs_compiling(cache: Cache, args: Args, kwargs: Keywords) -> bool:
    """Only compiled code can take a tracer for a NumPy array."""
    may_be = cache.options["arrays"] == "numpy" and jax_internals.is_tracing()
    return may_be and numpy_meaning.reaches_tracer(cache.function, args, kwargs)


def _run_plain(cache: Cache, args: Args, kwargs: Keywords) -> Any:
    if cache.options["arrays"] == "numpy":
        return numpy_meaning.call(cache.function, args, kwargs)
    token = numpy_meaning.is_nested.set(True)
    try:
        return cache.function(*args, **kwargs)
    finally:
        numpy_meaning.is_nested.reset(token)


def _is_own(name: str) -> bool:
    return name in ("_static", "_static_programs") or name.startswith("__")


def binds(function: StaticFunction[..., Any]) -> bool:
    """Whether, found on a class, it takes the instance as its first argument."""
    inner = function.__wrapped__
    is_function = type(inner) is types.FunctionType
    return is_function or (hasattr(type(inner), "__get__") and not isinstance(inner, _NEVER_BOUND))


_unwrapped_call = inspect.unwrap(StaticFunction.__call__)  # One wrapper hides our frames as well.


class BoundFunction(Compiled):
    """A compiled method. All instances share its programs."""

    def __init__(self, function: StaticFunction[..., Any], instance: object) -> None:
        self.__func__, self.__self__, self.__doc__ = function, instance, function.__doc__

    @property
    def __wrapped__(self) -> types.MethodType:  # type: ignore[override]
        return types.MethodType(self.__func__.__wrapped__, self.__self__)

    @reports.hiding_our_frames
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return _unwrapped_call(self.__func__, self.__self__, *args, **kwargs)

    @property
    def _takes_jax_as_numpy(self) -> bool:
        return self.__func__._takes_jax_as_numpy

    def rollback(self) -> Any:
        return types.MethodType(self.__func__.rollback(), self.__self__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in functools.WRAPPER_ASSIGNMENTS:
            raise AttributeError(name)
        value = getattr(self.__func__, name)
        takes_arguments = name in ("get_program", "lower", "explain")
        return functools.partial(value, self.__self__) if takes_arguments else value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundFunction) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return BoundFunction, (self.__func__, self.__self__)

    def __repr__(self) -> str:
        return f"<bound StaticFunction {self.__func__._static.name} of {self.__self__!r}>"


@overload
def to_static(
    function: Callable[P, R],
    input_spec: Sequence[object] | None = None,
    *,
    full_graph: bool = True,
    device: str | jax.Device | None = None,
    arrays: str | None = None,
) -> StaticFunction[P, R]: ...
@overload
def to_static(
    function: None = None,
    input_spec: Sequence[object] | None = None,
    *,
    full_graph: bool = True,
    device: str | jax.Device | None = None,
    arrays: str | None = None,
) -> Callable[[Callable[P, R]], StaticFunction[P, R]]: ...
def to_static(
    function: Any = None,
    input_spec: Sequence[object] | None = None,
    *,
    full_graph: bool = True,
    device: str | jax.Device | None = None,
    arrays: str | None = None,
) -> Any:
    """Compile a function, a method or a callable object.

    full_graph: if False, what cannot be compiled gives one warning and runs as plain Python.
    device: "cpu", "gpu", "tpu" or a JAX device. By default, a call runs where its arrays are.
    arrays: "numpy" lets NumPy code take and give JAX arrays, so that JAX can transform it.
    """

    def decorate(function: Any) -> Any:
        if isinstance(function, (staticmethod, classmethod)):
            return type(function)(decorate(function.__func__))
        return StaticFunction(
            function, input_spec, full_graph=full_graph, device=device, arrays=arrays
        )

    return decorate if function is None else decorate(function)


LATER = Later(StaticFunction, run_nested, remove_calls)
