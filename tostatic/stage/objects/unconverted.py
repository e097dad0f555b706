"""Guards the user's code that runs as it is, while staging, and never again.

That is `not_to_static` code, and what a library calls by itself: an `__init__`, a `tree_flatten`,
a `__hash__`. A trace hook notices each such function as it starts. All that it could read from
outside is then guarded, and what it could do besides computing its result is refused.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from tostatic.base import jax_internals, python_internals, type_tests
from tostatic.errors import Refusal
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import changes, storage
from tostatic.runtime.storage import CONTENTS
from tostatic.stage.core import anatomy, callees, heap, outside, provenance
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.transpile.convert import is_generated
from tostatic.transpile.source import nested_code

_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_STANDARD = sysconfig.get_path("stdlib")
Names = tuple[str, ...]  # The attributes that a function mentions.
_ADVICE = "Do that in a function that compiled code calls directly, or outside the call."


class _Guarded(PerAttempt):
    def __init__(self) -> None:
        self.places: set[outside.PlaceKey] = set()


_guarded = _Guarded()


@contextlib.contextmanager
def watching(function: object, classes: Iterable[type]) -> Iterator[Callable[[], str]]:
    """Around a call of `function`, which gets instances of these classes.

    It gives what tells the name of the user's last function to run, if any has.
    """
    watch = _Watch([base for kind in classes for base in kind.__mro__ if provenance.is_users(base)])
    if isinstance(function, FunctionType) and provenance.is_untouched(function):
        watch.packages.add(provenance.package_of(function))
    try:
        with _tracing(watch) if watch.packages else contextlib.nullcontext():
            yield lambda: watch.name
    finally:
        watch.finish()


@contextlib.contextmanager
def running(functions: Iterable[FunctionType]) -> Iterator[None]:
    """Around code that is known to run these functions of the user's as they are."""
    watch = _Watch([])
    watch.visit_all(functions)
    try:
        yield
    finally:
        watch.finish()


def guard_reads(functions: Iterable[object]) -> None:
    """For functions that will be converted, but too late to add guards of their own."""
    watch = _Watch([], allows_effects=True)
    watch.visit_all(x for x in functions if isinstance(x, FunctionType))
    watch.finish()


def reads_of(function: FunctionType) -> list[tuple[object, Hashable, object]]:
    """Each outside place that it could read, by owner and key, with what that holds now."""
    watch = _Watch([], allows_effects=True)
    watch.visit_all([function])
    return [(owner, key, value) for (_, key), (owner, _, value) in watch.read.items()]


def paused() -> contextlib.AbstractContextManager[None]:
    """Around converted code."""
    hook = sys.gettrace()
    return _tracing(hook.before) if isinstance(hook, _Watch) else contextlib.nullcontext()


@contextlib.contextmanager
def _tracing(hook: Any) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(hook)
    try:
        yield
    finally:
        sys.settrace(before)


class _Watch:
    """A trace hook, which visits all that each function can reach.

    read: each such place, with its owner, its name and what it held.
    """

    def __init__(self, classes: list[type], allows_effects: bool = False) -> None:
        self.classes, self.allows_effects, self.before = classes, allows_effects, sys.gettrace()
        self.packages = set(map(provenance.package_of, classes))
        self.read: dict[outside.PlaceKey, tuple[Any, str, Any]] = {}
        self.seen: set[Hashable] = set()
        self.name = ""

    def __call__(self, frame: FrameType, event: str, value: object) -> object:
        self._start(frame)
        follower = self.before
        return follower(frame, event, value) if isinstance(follower, type_tests.Follower) else None

    def _start(self, frame: FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in self.packages or id(code) in self.seen:
            return
        if is_generated(code) or code.co_filename.startswith("<string"):
            return
        if (function := python_internals.function_of(frame)) in self.seen or _observes_jax(frame):
            return
        self.name = code.co_qualname
        for kind in self.classes:
            self.visit(kind, kind.__name__, (code.co_name,))
        self.visit(function, self.name, ())
        self.seen.add(function)

    def _refusal(self, what: str) -> Refusal:
        return Refusal(f"`{self.name}`, which is not converted here, and {what}", _ADVICE)

    def visit_all(self, functions: Iterable[FunctionType]) -> None:
        for function in functions:
            self.name, self.packages = function.__qualname__, {provenance.package_of(function)}
            self.visit(function, self.name, ())

    def visit(self, value: Any, path: str, names: Names) -> None:
        if (id(value), names) in self.seen:
            return
        self.seen.add((id(value), names))
        if not self.allows_effects and _is_effect(value):
            raise self._refusal(f"uses `{path}`")
        if isinstance(value, type):
            for base in filter(provenance.is_users, value.__mro__):
                for name in (x for x in names if x in vars(base)):
                    self._place(base, name, f"{path}.{name}", names)
        elif isinstance(value, ModuleType):
            self._module(value, path, names)
        elif isinstance(value, FunctionType):
            if self._is_followed(value) and value not in self.seen:
                self._function(value)
        elif isinstance(value, (tuple, MethodType, property, staticmethod, classmethod)):
            parts = [getattr(value, name, None) for name in ("__func__", "__self__", "fget")]
            for part in value if isinstance(value, tuple) else parts:
                self.visit(part, path, names)
        elif provenance.is_compiled(value):
            self.visit(value.__wrapped__, path, names)
        elif isinstance(value, np.ndarray):
            if _is_stale(value):
                raise self._refusal(f"reads `{path}`, which has changed since JAX copied it")
            self._place(value, ..., path, names)
        elif anatomy.is_object(value):
            for key in storage.own_fields(value):
                self._place(value, key, path if key is CONTENTS else f"{path}.{key}", names)

    def _is_followed(self, function: FunctionType) -> bool:
        is_watched = provenance.package_of(function) in self.packages
        is_installed = function.__code__.co_filename.startswith(_INSTALLED)
        return provenance.is_users(function) and (is_watched or not is_installed)

    def _function(self, function: FunctionType) -> None:
        codes, namespace = list(nested_code(function.__code__)), function.__globals__
        names = tuple(name for code in codes for name in code.co_names)
        # The functions that it makes read nothing more, and their cells are its own.
        self.seen.update([function, *(id(x) for x in codes if x is not function.__code__)])
        for step in (step for code in codes for step in dis.get_instructions(code)):
            if step.opname.endswith("_GLOBAL"):
                self._place(namespace, step.argval, step.argval, names)
                if step.argval == "print" and "print" not in namespace:
                    self.visit(print, "print", ())
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._place(cell, storage.CELL, name, names)
        for default in (function.__defaults__, function.__kwdefaults__):
            self.visit(default, f"a default of {function.__name__}", names)
        for kind in self.classes:
            self.visit(kind, kind.__name__, names)

    def _module(self, module: ModuleType, path: str, names: Names) -> None:
        held, file = vars(module), getattr(module, "__file__", None) or _INSTALLED[0]
        is_guarded = not (file.startswith((*_INSTALLED, _STANDARD)) or provenance.is_fixed(module))
        for name in (x for x in names if x in held):
            if is_guarded:
                self._place(held, name, f"{path}.{name}", names)
            elif isinstance(held[name], ModuleType) or _is_effect(held[name]):
                self.visit(held[name], f"{path}.{name}", names)

    def _place(self, owner: object, key: Hashable, path: str, names: Names) -> None:
        value = changes.snapshot(owner, key)
        if not heap.is_made(owner):
            if _is_written(owner, key):
                raise self._refusal(f"reads `{path}`, which the compiled code has changed")
            self.read.setdefault((id(owner), key), (owner, path, value))
        if key is not ...:
            for part in value.values if key is CONTENTS else [value]:
                self.visit(part, path, names)

    def finish(self) -> None:
        """Guard what was only read. Undo what was changed, and refuse."""
        written = []
        for (_, key), (owner, path, value) in self.read.items():
            if not changes.still_holds(owner, key, value):
                np.copyto(owner, value) if key is ... else storage.store(owner, key, value)
                written.append(path)
            elif (id(owner), key) not in _guarded.places:
                _guarded.places.add((id(owner), key))
                guards.holds(guards.answer(changes.still_holds, owner, key, value), path)
        if written:
            raise self._refusal(f"changes `{written[0]}`")


def _observes_jax(frame: FrameType) -> bool:
    """Whether JAX is telling a listener or a log handler of its own work, such as compiling."""
    caller, is_logged = frame.f_back, False
    while caller and not provenance.is_our_module(module := caller.f_globals.get("__name__") or ""):
        if module.partition(".")[0] == "jax":
            return is_logged or caller.f_globals is jax.monitoring.record_event.__globals__
        caller, is_logged = caller.f_back, module == "logging"
    return False


def _is_stale(array: np.ndarray) -> bool:
    """Whether JAX holds a copy of it that is out of date."""
    if type(array) is not np.ndarray or array.dtype not in DTYPES:
        return False
    seen = np.asarray(jax_internals.as_jax_sees(array))
    return seen.tobytes() != array.astype(seen.dtype).tobytes()


def _is_effect(value: object) -> bool:
    is_host_call = callable(value) and callees.row_of(value).effects is callees.Effects.HOST
    return is_host_call or provenance.is_stream(value)


def _is_written(owner: object, key: Hashable) -> bool:
    if key is ...:
        owner = getattr(outside.objects.staged.get(id(owner)), "buffer", None)
    places = heap.journal.places.get(id(owner), {})
    is_assigned = any(place.times for name, place in places.items() if key in (name, ...))
    return is_assigned or id(owner) in outside.writes.tails
