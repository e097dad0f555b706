"""Copies of the classes that a function defines, since plain code makes new ones on each call."""

from __future__ import annotations

import abc
import contextvars
import dataclasses
import functools
import types
import typing
import weakref
from collections.abc import Iterable
from typing import Any

from tostatic.base import python_internals
from tostatic.runtime import storage
from tostatic.runtime.guards import Matcher
from tostatic.runtime.steps import Build, Run

PLAIN_METACLASSES = (type, abc.ABCMeta)
HELD_BY_DESCRIPTORS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
}
HELD_BY_FUNCTIONS = """__name__ __qualname__ __module__ __doc__ __annotations__ __defaults__
    __kwdefaults__ __dict__""".split()  # noqa: SIM905
_NEEDED_FIRST = ("__module__", "__slots__", "__orig_bases__", "__doc__")
# The items of a list are built on a `Run` of their own, so this cannot be on that.
_copies: contextvars.ContextVar[_Copies] = contextvars.ContextVar("copies")
_originals: weakref.WeakKeyDictionary[type, type] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Originals:
    """What the calls of one program copy, each by its id.

    parts: the classes, and the functions, descriptors and cells that they hold.
    given: the copies that have come back in, each with its position among the kept objects.
    models: for each part, that of an earlier program which is copied in its stead.
    """

    parts: dict[int, object] = dataclasses.field(default_factory=dict)
    given: dict[int, tuple[type, int]] = dataclasses.field(default_factory=dict)
    models: dict[int, object] = dataclasses.field(default_factory=dict)


def original_of(kind: type) -> type | None:
    return _originals.get(kind) if type(kind) in PLAIN_METACLASSES else None


def match(plain: Matcher, originals: Originals, *call: Any) -> Any:
    """A matcher whose last kept object holds the copies that this call makes."""
    if isinstance(found := plain(*call), str):
        return found
    inputs, kept = found
    return inputs, [*kept, _Copies(originals, kept)]


def with_copies(build: Build, run: Run) -> object:
    """The outermost step of a recipe that has a `step_on_copies` in it."""
    token = _copies.set(run.kept[-1])
    try:
        return build(run)
    finally:
        _copies.reset(token)


def step_on_copies(step: functools.partial[object], positions: list[int], run: Run) -> object:
    """`step`, with copies of the operands at these positions."""
    operands, copies = list(step.args), _copies.get()
    for position in positions:
        operands[position] = copies.of(operands[position])
    return step.func(*operands, run)


class _Copies:
    """Those that one call has made, by the ids of their originals."""

    def __init__(self, originals: Originals, kept: list[object]) -> None:
        self.parts, self.models = originals.parts, originals.models
        self.made: dict[int, Any] = {key: kept[at] for key, (_, at) in originals.given.items()}

    def of(self, value: Any) -> Any:
        kind: Any = type(value)
        value = self.models.get(id(value), value)
        if id(value) in self.made:
            return self.made[id(value)]
        if id(value) in self.parts:
            return self._new(value)
        if kind is dict:
            return {self.of(key): self.of(item) for key, item in value.items()}
        if kind is tuple or kind is set:
            return kind(map(self.of, value))
        is_copied = id(kind) in self.parts or id(kind) in self.made
        base: Any = storage.native_base(kind) if is_copied else None
        if hasattr(base, "__getnewargs__"):  # A number, a string or a tuple of such a class.
            return base.__new__(self.of(kind), *self.of(base.__getnewargs__(value)))
        return value

    def _new(self, value: Any) -> Any:
        kind: Any = type(value)
        made: Any
        if isinstance(value, type):
            return self._class(value)
        if kind is types.CellType:
            made = self.made[id(value)] = kind()
            if (held := storage.load(value, storage.CELL)) is not storage.UNBOUND:
                made.cell_contents = self.of(held)
        elif kind is types.FunctionType:
            made = kind(value.__code__, value.__globals__, closure=self.of(value.__closure__))
            made = self.made.setdefault(id(value), made)
            for name in HELD_BY_FUNCTIONS:
                setattr(made, name, self.of(getattr(value, name)))
        else:
            made = kind(*(self.of(getattr(value, name)) for name in HELD_BY_DESCRIPTORS[kind]))
            if kind is functools.cached_property:
                made.attrname = value.attrname
        return made

    def _class(self, kind: type) -> type:
        """Most attributes come afterwards, since they may lead back to it."""
        bases, held = self.of(kind.__bases__), vars(kind)
        if id(kind) in self.made:  # A method of a base names it.
            return self.made[id(kind)]
        first = {name: held[name] for name in _NEEDED_FIRST if name in held}
        made = without_hooks(type(kind), kind.__name__, bases, first)
        self.made[id(kind)], _originals[made], made.__qualname__ = made, kind, kind.__qualname__
        skipped = (*first, python_internals.ABC_CACHE)
        for name, value in held.items():
            if name not in skipped and not isinstance(value, storage.SLOTS):
                setattr(made, name, self.of(value))
        return made


# Making a class without setting off `__init_subclass__`


def hooked(bases: Iterable[type]) -> list[type]:
    """The classes among these and their own bases that set up each subclass."""
    found = (x for base in bases for x in base.__mro__[:-1] if "__init_subclass__" in vars(x))
    return [x for x in found if x is not typing.Generic]


def without_hooks(meta: type, name: str, bases: tuple[type, ...], held: dict[str, object]) -> type:
    if not any(issubclass(base, typing.Generic) for base in bases) and not hooked(bases):  # type: ignore[arg-type]
        return meta(name, bases, held)
    made = meta(name, (_quiet_like(bases[0]), *bases), held)
    made.__bases__ = bases
    return made


class _Quiet:
    """While it is the first base, no other base's hook runs."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


@storage.per_class
def _quiet_like(base: Any) -> type:
    """Python lets only a base of the same layout take another's place."""
    if not base.__dictoffset__ or not storage.is_python_class(base):
        return _Quiet
    while storage.is_python_class(base.__base__) and base.__base__.__dictoffset__:
        base = base.__base__
    namespace = {"__init_subclass__": vars(_Quiet)["__init_subclass__"]}
    return without_hooks(type(base), "_Quiet", (base.__base__,), namespace)
