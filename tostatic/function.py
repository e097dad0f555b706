"""The decorator, the cache of programs, and one call from end to end."""

from __future__ import annotations

import functools
import logging
import threading
import time
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import jax

from tostatic import jax_internals, limits, reports, switch
from tostatic.errors import Refusal, RunError
from tostatic.executable import Executable, History, Outgrown
from tostatic.ir.program import Program
from tostatic.stage import callbacks, driver, foreign, growth
from tostatic.stage.state import Lessons, now
from tostatic.transformed import run_nested, run_traced

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger("tostatic")


class StaticFunction(Generic[P, R]):
    """A function that is compiled when it is first called with arguments of a new kind."""

    __wrapped__: Callable[P, R]

    def __init__(
        self,
        function: Callable[P, R],
        input_spec: Any = None,
        *,
        full_graph: bool = True,
        device: Any = None,
        arrays: str | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"to_static needs something to call, not a {type(function).__name__}")
        if arrays not in (None, "numpy"):
            raise ValueError(f"arrays must be None or 'numpy', not {arrays!r}")
        function = function.__wrapped__ if isinstance(function, StaticFunction) else function
        functools.update_wrapper(self, function, updated=())
        self._input_spec, self._full_graph, self._device, self._arrays = (
            input_spec,
            full_graph,
            device,
            arrays,
        )
        self._lock = threading.RLock()
        self._forget()

    def _forget(self) -> None:
        self._executables: tuple[Executable, ...] = ()
        self._lessons = Lessons()
        self._warned: set[str] = set()
        self._last_change: str | None = None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if not switch.state.enabled:
            return self.__wrapped__(*args, **kwargs)
        is_traced = jax_internals.is_tracing()
        if is_traced and now.active:
            return callbacks.call_back(self.__wrapped__, foreign.Bridge(), args, kwargs)
        history = None
        try:
            while True:
                executable, (inputs, kept) = self._find(args, kwargs)
                if is_traced:
                    return run_traced(executable, inputs, kept)
                history = history or (History() if executable.calls_host else None)
                try:
                    return executable.run(inputs, kept, history)
                except Outgrown as outgrown:
                    self._grow(executable, outgrown)
        except Refusal as refusal:
            error = reports.conversion_error(refusal, self.__wrapped__)
        if self._full_graph:
            raise error
        self._warn_once("plain", f"{self._name} runs as plain Python: {error}")
        return self.__wrapped__(*args, **kwargs)

    @property
    def _name(self) -> str:
        return getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, stacklevel=3)

    def _find(self, args: Any, kwargs: Any) -> tuple[Executable, Any]:
        for executable in self._executables:
            found = executable.match(self.__wrapped__, args, kwargs)
            if type(found) is tuple:
                return executable, found
        with self._lock:
            changes = [
                executable.match(self.__wrapped__, args, kwargs) for executable in self._executables
            ]
            for executable, found in zip(self._executables, changes):
                if type(found) is tuple:
                    return executable, found
            self._last_change = str(changes[0]) if changes else None
            executable = self._compile(args, kwargs)
            if type(found := executable.match(self.__wrapped__, args, kwargs)) is not tuple:
                raise Refusal(
                    f"a function that reads `{found}`, which changes each time it is read",
                    "Read it before the call, and pass its value.",
                )
            if len(self._executables) >= limits.PROGRAMS:
                self._warn_once(
                    "eviction",
                    f"{self._name} keeps recompiling, because {self._last_change} keeps changing",
                )
            self._executables = (executable, *self._executables[: limits.PROGRAMS - 1])
            return executable, found

    def _compile(self, args: Any, kwargs: Any) -> Executable:
        lessons, start = self._lessons.copy(), time.perf_counter()
        log.info(
            "%s: staging%s",
            self._name,
            f", because {self._last_change} changed" if self._last_change else "",
        )
        now.compile, now.run_nested = StaticFunction, run_nested

        def stage(args: Any, kwargs: Any) -> driver.Staged:
            as_numpy = self._arrays == "numpy"
            return driver.stage(self.__wrapped__, args, kwargs, lessons, jax_as_numpy=as_numpy)

        try:
            if self._input_spec is not None:
                from tostatic.polymorphic import compile_for

                executable = compile_for(
                    self.__wrapped__, self._input_spec, args, kwargs, stage, self._device_for
                )
                self._lessons = lessons
                return executable
            staged = stage(args, kwargs)
        except growth.TooLarge:
            self._lessons.capacities.clear()
            raise RunError(
                f"a list or array would grow past the limit of {limits.GROWTH_BYTES:,} bytes"
            ) from None
        log.info("%s: staged in %.3f s", self._name, time.perf_counter() - start)
        self._lessons = lessons
        return Executable(staged, self._device_for(staged))

    def _device_for(self, staged: driver.Staged) -> Any:
        if self._device is None:
            is_default = staged.uses_jax or jax.default_backend() == "cpu"
            return None if is_default else jax.local_devices(backend="cpu")[0]
        if not isinstance(self._device, str):
            return self._device
        try:
            return jax.local_devices(backend=self._device.lower())[0]
        except RuntimeError:
            present = sorted({"cpu", jax.default_backend()})
            raise Refusal(
                f"for the device {self._device!r}, which JAX does not find here",
                f"Choose one of {present}, or install JAX's support for it.",
            ) from None

    def _grow(self, executable: Executable, outgrown: Outgrown) -> None:
        site, factor = outgrown.overflow.site, 4
        while factor * outgrown.overflow.capacity < outgrown.needed:
            factor *= 2
        with self._lock:
            if executable in self._executables:
                self._executables = tuple(x for x in self._executables if x is not executable)
                self._lessons.capacities[site] = self._lessons.capacities.get(site, 1) * factor

    def _found(self, args: Any, kwargs: Any) -> tuple[Executable, Any]:
        try:
            return self._find(args, kwargs)
        except Refusal as refusal:
            error = reports.conversion_error(refusal, self.__wrapped__)
        raise error

    # Looking inside

    @property
    def code(self) -> str:
        """The source as the transpiler has rewritten it."""
        return reports.source_of(self.__wrapped__)

    @property
    def programs(self) -> list[Program]:
        """The programs that are kept now, oldest first."""
        return [executable.program for executable in reversed(self._executables)]

    def get_program(self, /, *args: P.args, **kwargs: P.kwargs) -> Program:
        """The Program for a call with these arguments. Nothing runs."""
        return self._found(args, kwargs)[0].program

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> jax.stages.Lowered:
        """JAX's lowered form of the program for these arguments."""
        executable, (inputs, _) = self._found(args, kwargs)
        return executable.lower(inputs)

    def rollback(self) -> Callable[P, R]:
        """Drop the programs, and give back the undecorated function or object."""
        with self._lock:
            self._forget()
        return self.__wrapped__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_function = isinstance(self.__wrapped__, types.FunctionType)
        return BoundFunction(self, instance) if instance is not None and is_function else self

    def __repr__(self) -> str:
        return f"<StaticFunction {self._name}>"


class BoundFunction:
    """A compiled method. All instances share its programs."""

    def __init__(self, function: StaticFunction[..., Any], instance: Any) -> None:
        self.__func__, self.__self__ = function, instance
        functools.update_wrapper(self, types.MethodType(function.__wrapped__, instance), updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.__func__, name)
        return (
            functools.partial(value, self.__self__)
            if name in ("get_program", "lower", "explain")
            else value
        )


@overload
def to_static(
    function: Callable[P, R],
    input_spec: Any = None,
    *,
    full_graph: bool = True,
    device: Any = None,
    arrays: str | None = None,
) -> StaticFunction[P, R]: ...
@overload
def to_static(
    function: None = None,
    input_spec: Any = None,
    *,
    full_graph: bool = True,
    device: Any = None,
    arrays: str | None = None,
) -> Callable[[Callable[P, R]], StaticFunction[P, R]]: ...
def to_static(
    function: Any = None,
    input_spec: Any = None,
    *,
    full_graph: bool = True,
    device: Any = None,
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
