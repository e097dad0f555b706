"""The ProgramTranslator, and the ways to keep code from being rewritten."""

from __future__ import annotations

import functools
import logging
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from tostatic.api import reports, switch
from tostatic.api.cache import log
from tostatic.api.function import BoundFunction, StaticFunction
from tostatic.errors import Refusal
from tostatic.ir.program import Program
from tostatic.stage.core import provenance
from tostatic.transpile import plain
from tostatic.transpile.convert import convert

F = TypeVar("F", bound=Callable[..., Any])


class ProgramTranslator:
    """Owns the switch and the pipeline. There is only one."""

    _instance: ProgramTranslator

    def __new__(cls) -> ProgramTranslator:
        return ProgramTranslator._instance

    @property
    def enable_to_static(self) -> bool:
        return switch.state.enabled

    def enable(self, flag: bool) -> None:
        switch.enable_to_static(flag)

    def get_code(self, function: Callable[..., Any]) -> str:
        """The rewritten source of `function`."""
        return compiled(function).code

    def get_func(self, function: F) -> F:
        """The rewritten function. On plain values it behaves exactly like `function`."""
        original = compiled(function).__wrapped__
        try:
            inner, bound = reports.python_function(original)
            return bound(functools.update_wrapper(convert(inner, plain.Frame), inner))
        except Refusal as refusal:
            raise reports.conversion_error(refusal, original) from None

    def get_program(
        self, function: Callable[..., Any], /, *args: object, **kwargs: object
    ) -> Program:
        return compiled(function).get_program(*args, **kwargs)

    def get_output(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Call `function` compiled, or plain if the switch is off."""
        return compiled(function)(*args, **kwargs)


ProgramTranslator._instance = object.__new__(ProgramTranslator)


def compiled(function: Any) -> Any:
    """`function` under `to_static`, if it is not already."""
    if isinstance(function, (StaticFunction, BoundFunction)):
        return function
    if isinstance(function, types.MethodType):
        return BoundFunction(compiled(function.__func__), function.__self__)
    is_function = isinstance(function, types.FunctionType)
    return _for_function(function) if is_function else StaticFunction(function)


@functools.lru_cache(maxsize=32)
def _for_function(function: types.FunctionType) -> StaticFunction[..., Any]:
    return StaticFunction(function)


@overload
def not_to_static(function: F) -> F: ...
@overload
def not_to_static(function: None = None) -> Callable[[F], F]: ...
def not_to_static(function: Any = None) -> Any:
    """Leave a function unrewritten. It is still traced, and you promise that it is pure."""
    if function is None:
        return not_to_static
    if not callable(function) and not isinstance(function, classmethod):
        raise TypeError(f"not_to_static needs something to call, not a {type(function).__name__}")
    provenance.leave_untouched(getattr(function, "__func__", function))
    return function


def ignore_module(modules: types.ModuleType | Iterable[types.ModuleType]) -> None:
    """As `not_to_static`, for every function of these modules and their submodules."""
    listed = list(modules) if isinstance(modules, (list, tuple, set)) else [modules]
    for module in listed:
        if not isinstance(module, types.ModuleType):
            raise TypeError(f"ignore_module takes modules, not a {type(module).__name__}")
        provenance.ignore(module)


def set_verbosity(level: int = 0) -> None:
    """0 is quiet, 1 logs each stage with its time, and 2 each pass and our own frames in errors."""
    if isinstance(level, bool) or not isinstance(level, int) or level < 0:
        raise ValueError(f"the verbosity must be an int from 0 up, not {level!r}")
    log.setLevel([logging.WARNING, logging.INFO, logging.DEBUG][min(level, 2)])
    if level and not log.hasHandlers():
        log.addHandler(logging.StreamHandler())
