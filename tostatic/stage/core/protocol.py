"""The protocol of staged values: all that staging asks of one, whatever its kind.

A value that we make is an instance of a `Kind`, and answers for itself. A constant, a real object
or a JAX tracer stays unwrapped, and the `Adapter` of its class answers for it. `of` finds either.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND, Items
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    heap,
    join,
    moving,
    outside,
    provenance,
    recipes,
    records,
)
from tostatic.stage.core.trace import Flag

V = TypeVar("V")
A = TypeVar("A", bound="type[Adapter[Any]]")


class Parts(NamedTuple):
    """An immutable value's children. Values of equal `layout` differ only in those."""

    layout: Any
    children: Sequence[Any]
    assemble: Callable[[Sequence[Any]], Any]


class Seq(NamedTuple):
    """A value that can be indexed. rolls: whether `get` is cheap for a run-time position."""

    length: Callable[[], Any]
    get: Callable[[Any], Any]
    rolls: bool = True


class Kind:
    """A kind overrides what it supports. The rest raises as Python would, or is refused.

    No method has a name that an array or a string has, since libraries ask those for attributes.
    """

    __slots__ = ()
    is_text: ClassVar[bool] = False  # A string, of which a join may have too many.
    is_renewed: ClassVar[bool] = False  # A library makes it anew, though nothing has changed.

    @property
    def itself(self) -> Any:
        """The value, as the rest of staging holds it."""
        return self

    @property
    def python_type(self) -> type:
        """The type that the plain function would see."""
        return type(self.itself)

    @property
    def real_class(self) -> type:
        """What `isinstance` and attributes go by, if `python_type` is only a base of that."""
        return self.python_type

    def taken_apart(self) -> Parts | None:
        """Its parts, if it is immutable and has any. Joins, copies and results all walk these."""
        return None

    # Python's operations

    def special(self, name: str) -> Any:
        """The bound method that Python's own syntax would call, such as `__add__`, or None."""
        return None

    def require_operand(self, operands: tuple[object, ...]) -> None:
        """Refuse if an operator must not look for special methods among these."""

    def get_attribute(self, name: str) -> Any:
        kind = self.python_type
        if name == "__class__":
            return kind
        is_of_metaclass = hasattr(type, name) and name not in dir(self.real_class)
        if not hasattr(self.real_class, name) or is_of_metaclass:
            label = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
            exceptions.throw(AttributeError(f"{label!r} object has no attribute {name!r}"))
        if name.startswith("__") and callees.has_stand_in(getattr(operator, name, None)):
            return types.MethodType(getattr(operator, name), self.itself)
        return self.attribute(name)

    def attribute(self, name: str) -> Any:
        """One that its Python type is known to have."""
        what = f"`.{name}` of a {self.python_type.__name__} that holds run-time values"
        is_iterable = hasattr(self.python_type, "__iter__")
        raise Refusal(
            what, "Make a list of it first." if is_iterable else "Return it, and ask then."
        )

    def set_attribute(self, name: str, value: object) -> None:
        """With UNBOUND, delete."""
        self.set_plainly(name, value)

    def get_plainly(self, name: str) -> object:
        """`object.__getattribute__`, which passes over the hooks of its class."""
        return self.get_attribute(name)

    def set_plainly(self, name: str, value: object) -> None:
        """`object.__setattr__`, likewise."""
        kind, held = self.real_class, getattr(self.real_class, name, None)
        setter = getattr(kind.__setattr__, "__objclass__", None)  # A `threading.local` has its own.
        is_usual = setter is object or provenance.package_of(setter) == "numpy"
        is_usual &= kind.__module__ != "builtins" or provenance.is_pythons_own(kind)
        if is_usual and not (kind.__dictoffset__ or inspect.isdatadescriptor(held)):
            problem = "has no attribute" if held is None else "has a read-only attribute"
            exceptions.throw(AttributeError(f"{kind.__name__!r} object {problem} {name!r}"))
        what = f"an assignment to the attribute `{name}` of a {self.python_type.__name__}"
        raise Refusal(what, "Do it before the call, or make a new object.")

    def get_item(self, key: Any) -> Any:
        return self._by_method("__getitem__", "{!r} object is not subscriptable", key)

    def set_item(self, key: Any, item: object) -> None:
        """With UNBOUND, delete."""
        name, items = ("__delitem__", ()) if item is UNBOUND else ("__setitem__", (item,))
        self._by_method(name, "{!r} object does not support item assignment", key, *items)

    def has_item(self, item: object) -> Any:
        """A value that is true if `item in self`, or None to search by iterating."""
        method = self.special("__contains__")
        return None if method is None else bool_of(calls.call(method, item))

    def get_length(self) -> Any:
        found = self._by_method("__len__", "object of type {!r} has no len()")
        return choices.split(found, lambda size: calls.apply(operator.index, size))

    def as_type(self) -> object:
        """What `type` gives for it."""
        return self.python_type

    def is_same_as(self, other: Any) -> Flag | None:
        """`self is other`, for another of its Python type. None to go by the two objects."""
        return None

    def run_around(self, body: Callable[[object], object]) -> bool:
        """Stage `with self as x: body(x)`, or give False to have `__enter__` called as usual."""
        return False

    def require_copyable(self) -> None:
        """Refuse if the module `copy` must not take it."""

    def as_hash(self) -> Any:
        """For a run-time key: the int that `runtime/arena.py` has for its constants."""
        raise records.needs_constant(self.itself, f"is a {self.python_type.__name__} that is a key")

    def as_word(self) -> tuple[tuple[str, ...], Any] | None:
        """For one of some constant strings: those, and its position."""
        return None

    def as_index(self) -> Any:
        """An int, or a run-time one."""
        found = self._by_method("__index__", "{!r} object cannot be interpreted as an integer")
        return calls.apply(operator.index, found)

    def as_truth(self) -> Any:
        """A bool or a tracer."""
        if (method := self.special("__bool__")) is not None:
            return of(bool_of(calls.call(method))).as_truth()
        if self.special("__len__") is None and not self._is_sized():
            return True
        return of(calls.apply(operator.gt, self.get_length(), 0)).as_truth()

    def as_sequence(self) -> Seq | None:
        """What iteration sees, if that can be a counted loop."""
        return None

    def as_items(self, container: object) -> Items:
        """If it is the contents of this container, its items one by one."""
        raise NotImplementedError

    def _is_sized(self) -> bool:
        return hasattr(self.python_type, "__len__")

    def _by_method(self, name: str, problem: str, *args: object) -> Any:
        if (method := self.special(name)) is not None:
            return calls.call(method, *args)
        if self.itself is self and hasattr(self.python_type, name):
            raise records.needs_constant(self, f"is asked for its `{name}`")
        exceptions.throw(TypeError(problem.format(self.python_type.__name__)))

    # For people

    def assigned_to(self, name: str | None) -> None:
        """Note that a variable holds it, for a printed Program. The prelude's have no name."""

    def in_debugger(self) -> object:
        """What a debugger shows for it. A change to that must not change the program."""
        return self.itself

    # Where paths join

    def merging(self, paths: join.Join) -> join.Merging:
        """How it merges, and with which other values."""
        return paths.by_structure(self.itself)

    @property
    def holder(self) -> object:
        """The object that moves to the arena in its place."""
        return self.itself

    def merging_at(self, address: moving.Address) -> join.Merging:
        """How it merges once that has moved."""
        return join.Merging(join.Join.by_value, (address.sort,))

    def blank_for(self, others: Sequence[Any]) -> Any:
        """For an object: an empty one, to stand for any of `others` after a join."""
        return anatomy.blank_maker(self.itself)()

    def merge_layout(self, paths: join.Join, merged: join.Merged) -> None:
        """For such a blank: merge what it keeps besides its places."""

    def changing_places(self) -> list[Hashable]:
        """For an object: the keys of the places that the program can change."""
        return heap.fields(self.itself)

    def outlined(self) -> tuple[object, Sequence[object]]:
        """A label and children, which a loop's attempts must agree on."""
        parts = self.taken_apart()
        return (parts.layout, parts.children) if parts else (type(self.itself), ())

    def number_types(self) -> set[Variant]:
        """The types of the numbers in it whose type differs by path or by item."""
        parts = self.taken_apart()
        return set().union(*(of(x).number_types() for x in parts.children)) if parts else set()

    # At the boundary

    def entered(self, found: outside.Found) -> Any:
        """The staged form of an outside value, with the guards that it needs."""
        return self.itself

    def built(self, recipe: recipes.Recipe) -> Build:
        """How the host makes the real value, once the program has run."""
        return recipe.by_structure(self.itself)

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
        """A new value like it, which holds `copy_part` of each thing that it holds."""
        parts = self.taken_apart()
        return parts.assemble(list(map(copy_part, parts.children))) if parts else self.itself

    # In libraries

    def to_library(self, bridge: bridges.Bridge) -> Any:
        """What code that is not converted gets in its place."""
        parts = self.taken_apart()
        return parts.assemble(list(map(bridge.export, parts.children))) if parts else self.itself

    def field_to_library(self, key: Hashable, bridge: bridges.Bridge) -> Any:
        """What the clone of an object gets in this field."""
        return bridge.export(heap.read(self.itself, key))

    def from_library(self, bridge: bridges.Bridge) -> Any:
        """The staged form of what such code has made."""
        return self.itself

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        """What NumPy's tables take for it. convert: does the same for a part."""
        return bridges.constant(self.itself)

    def as_plain(self) -> Any:
        """For an instance of a subclass of NumPy's array, the array that it is."""
        return self.itself

    def sample_items(self) -> Sequence[object] | None:
        """If it is a list, items like its own. Two stand for a run-time number of them."""
        return None

    def stored_as(self, dtype: np.dtype[Any]) -> Any:
        """What to store in an array of this dtype in its place."""
        return self.itself


class Adapter(Kind, Generic[V]):
    """Answers for a real value. One is made for each question, and holds nothing else."""

    __slots__ = ("value",)

    def __init__(self, value: V) -> None:
        self.value = value

    @property
    def itself(self) -> V:
        return self.value

    def _is_sized(self) -> bool:
        return False


_ADAPTERS: dict[tuple[type, bool], type[Adapter[Any]]] = {}
_LAZY: dict[str, str] = {}


def adapts(*classes: type, subclasses: bool = True) -> Callable[[A], A]:
    """Decorates the adapter of these classes."""

    def enter(adapter: A) -> A:
        _ADAPTERS.update({(kind, subclasses): adapter for kind in classes})
        _adapter_of.cache_clear()
        return adapter

    return enter


def adapts_later(library: str, module: str) -> None:
    """Import `module` for its adapters and rows, once the user has imported `library`."""
    _LAZY[module] = library


def waits_for_library(module: str) -> bool:
    return module in _LAZY


def load_adapters() -> None:
    for module, library in list(_LAZY.items()):
        if library in sys.modules:
            importlib.import_module(module)
            _LAZY.pop(module, None)


@functools.lru_cache(maxsize=1024)
def _adapter_of(kind: type) -> type[Adapter[Any]] | None:
    load_adapters()
    if issubclass(kind, Kind):
        return _ADAPTERS.get((kind, True))
    keys = [(kind, False), *((base, True) for base in kind.__mro__)]
    return next(_ADAPTERS[key] for key in keys if key in _ADAPTERS)


def of(value: Any) -> Kind:
    """What answers for `value`."""
    adapter = _adapter_of(type(value))  # type: ignore[arg-type]
    return adapter(value) if adapter else value


def type_of(value: object) -> type:
    return of(value).python_type


def bool_of(value: object) -> Any:
    return calls.apply(bool, value)


def parts(value: object) -> Parts | None:
    return of(value).taken_apart()


def leaves(value: object, whole: tuple[type, ...] = ()) -> Iterator[Any]:
    """What an immutable value is made of, down to tracers, constants, objects and these types."""
    if type(value) not in whole and (found := parts(value)):
        for child in found.children:
            yield from leaves(child, whole)
    else:
        yield value
