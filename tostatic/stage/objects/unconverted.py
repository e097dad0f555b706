"""Guards the user's code that runs as it is, while staging, and never again.

That is `not_to_static` code, and what a library calls by itself: an `__init__`, a `tree_flatten`,
a `__hash__`. A trace hook notices each such function as it starts. All that it could read from
outside is then guarded, and what it could do besides computing its result is refused.
"""

from __future__ import annotations

import contextlib
import dis
import gc
import sys
import sysconfig
from collections.abc import Hashable, Iterable, Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from tostatic.base import jax_internals
from tostatic.errors import Refusal
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import storage
from tostatic.stage.core import anatomy, callees, heap, outside, provenance
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.stage.core.callees import Effects
from tostatic.stage.core.records import Record
from tostatic.transpile.convert import is_generated
from tostatic.transpile.source import nested_code

_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_ADVICE = "Do that in a function that compiled code calls directly, or outside the call."


class _Guarded(PerAttempt):
    def __init__(self) -> None:
        self.places: set[outside.PlaceKey] = set()


_guarded = _Guarded()


@contextlib.contextmanager
def watching(function: Any, classes: Iterable[type]) -> Iterator[None]:
    """Around a call of `function`, which gets instances of these classes."""
    watch = _Watch([base for kind in classes for base in kind.__mro__ if provenance.is_users(base)])
    if isinstance(function, FunctionType) and provenance.is_untouched(function):
        watch.packages.add(provenance.package_of(function))
    if not watch.packages:
        yield
        return
    try:
        with _tracing(watch):
            yield
    finally:
        watch.finish()


def guard_reads(functions: list[Any]) -> None:
    """For functions that will be converted, but too late to add guards of their own."""
    watch = _Watch([], allows_effects=True)
    for function in functions:
        if isinstance(function, FunctionType):
            watch.name, watch.packages = function.__qualname__, {provenance.package_of(function)}
            watch.visit(function, watch.name, ())
    watch.finish()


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
    """read: each place that the code can reach, with its owner, its name and what it held."""

    def __init__(self, classes: list[type], allows_effects: bool = False) -> None:
        self.classes, self.allows_effects, self.before = classes, allows_effects, sys.gettrace()
        self.packages = set(map(provenance.package_of, classes))
        self.read: dict[tuple[int, Hashable], tuple[Any, str, Any]] = {}
        self.seen: set[Hashable] = set()
        self.name = ""

    def __call__(self, frame: FrameType, event: str, _: Any) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in self.packages or id(code) in self.seen:
            return
        if is_generated(code) or code.co_filename.startswith("<string"):
            return
        self.name = code.co_qualname
        for kind in self.classes:
            self.visit(kind, kind.__name__, (code.co_name,))
        if id(code) not in self.seen:  # It is no method, and a frame does not know its function.
            for holder in gc.get_referrers(code):
                self.visit(holder, self.name, ()) if type(holder) is FunctionType else None

    def _refusal(self, what: str) -> Refusal:
        return Refusal(f"`{self.name}`, which is not converted here, and {what}", _ADVICE)

    def _function(self, function: FunctionType) -> None:
        codes, namespace = list(nested_code(function.__code__)), function.__globals__
        names = tuple(name for code in codes for name in code.co_names)
        self.seen.update(map(id, codes))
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

    def visit(self, value: Any, path: str, names: tuple[str, ...]) -> None:
        """names: the attributes that the code mentions."""
        if isinstance(value, (Record, jax.Array)) or (id(value), names) in self.seen:
            return
        self.seen.add((id(value), names))
        if not self.allows_effects and _is_effect(value):
            raise self._refusal(f"uses `{path}`")
        if isinstance(value, (type, ModuleType)):
            for owner in value.__mro__ if isinstance(value, type) else [value]:
                self._members(owner, path, names)
        elif isinstance(value, FunctionType):
            if self._is_followed(value, value.__code__.co_filename):
                self._function(value) if self._is_new(value) else None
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
                self._place(value, key, f"{path}.{key}" if isinstance(key, str) else path, names)

    def _is_new(self, function: FunctionType) -> bool:
        is_new = function not in self.seen
        self.seen.add(function)
        return is_new

    def _is_followed(self, value: Any, file: str) -> bool:
        is_watched = provenance.package_of(value) in self.packages
        return provenance.is_users(value) and (is_watched or not file.startswith(_INSTALLED))

    def _members(self, owner: Any, path: str, names: tuple[str, ...]) -> None:
        is_class = isinstance(owner, type)
        is_guarded = provenance.is_users(owner) if is_class else not provenance.is_fixed(owner)
        for name in names:
            if name in vars(owner) and is_guarded and (is_class or _is_local(owner)):
                self._place(owner if is_class else vars(owner), name, f"{path}.{name}", names)
            elif name in vars(owner) and not is_class:
                member = vars(owner)[name]
                if isinstance(member, ModuleType) or _is_effect(member):
                    self.visit(member, f"{path}.{name}", names)

    def _place(self, owner: Any, key: Hashable, path: str, names: tuple[str, ...]) -> None:
        value = _snapshot(owner, key)
        if not heap.is_made(owner):
            if _is_written(owner, key):
                raise self._refusal(f"reads `{path}`, which the compiled code has changed")
            self.read.setdefault((id(owner), key), (owner, path, value))
        if key is not ...:
            for part in value.values if key is storage.CONTENTS else [value]:
                self.visit(part, path, names)

    def finish(self) -> None:
        written = []
        for (_, key), (owner, path, value) in self.read.items():
            if not _holds(owner, key, value):
                np.copyto(owner, value) if key is ... else storage.store(owner, key, value)
                written.append(path)
            elif (id(owner), key) not in _guarded.places:
                _guarded.places.add((id(owner), key))
                guards.holds(guards.answer(_holds, owner, key, value), path)
        if written:
            raise self._refusal(f"changes `{written[0]}`")


def _is_stale(array: Any) -> bool:
    if type(array) is not np.ndarray or array.dtype not in DTYPES:
        return False
    seen = np.asarray(jax_internals.as_jax_sees(array))
    return seen.tobytes() != array.astype(seen.dtype).tobytes()


def _is_effect(value: Any) -> bool:
    return provenance.is_stream(value) or (
        callable(value) and callees.row_of(value).effects is Effects.HOST
    )


def _is_local(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None) or _INSTALLED[0]
    return not file.startswith((*_INSTALLED, sysconfig.get_path("stdlib")))


def _is_written(owner: Any, key: Hashable) -> bool:
    if key is ...:
        owner = getattr(outside.objects.staged.get(id(owner)), "buffer", None)
    places = heap.journal.places.get(id(owner), {})
    is_assigned = any(place.times for name, place in places.items() if key in (name, ...))
    return is_assigned or id(owner) in outside.writes.tails


def _snapshot(owner: Any, key: Hashable) -> Any:
    return owner.copy() if key is ... else storage.load(owner, key)


def _holds(owner: Any, key: Hashable, value: Any) -> bool:
    if key is ...:
        return owner.shape == value.shape and owner.tobytes() == value.tobytes()
    current = storage.load(owner, key)
    if key is storage.CONTENTS:
        return current.layout == value.layout and all(map(_is_same, current.values, value.values))
    return _is_same(current, value)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) in (int, float, str) and type(a) is type(b) and repr(a) == repr(b))
