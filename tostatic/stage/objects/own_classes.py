"""Classes that the function defines. Staging makes each once, and a call that hands one out makes
a copy of it: see `runtime/class_copies.py`.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import types
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax

from tostatic.base import python_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime import class_copies, storage
from tostatic.runtime.class_copies import HELD_BY_DESCRIPTORS, HELD_BY_FUNCTIONS, original_of
from tostatic.runtime.guards import Source
from tostatic.runtime.steps import Build
from tostatic.stage.core import anatomy, calls, exceptions, heap, outside, provenance
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.stage.core.outside import Found
from tostatic.stage.core.records import Record
from tostatic.stage.objects import attributes, unconverted
from tostatic.transpile.convert import is_nested

# The descriptors that each copy of a class has its own of, with the attributes that identify one.
_DESCRIPTORS = HELD_BY_DESCRIPTORS | dict.fromkeys(storage.SLOTS, ("__name__", "__objclass__"))
# What two classes that are alike may hold different ones of, with the attributes that must agree.
_DESCRIPTIONS: dict[type, Iterable[str]] = {
    **dict.fromkeys(storage.SLOTS, ("__name__",)),
    **{x: vars(x)["__slots__"] for x in (dataclasses.Field, python_internals.DataclassParams)},
}
_PACKAGES_OF_VALUES = ("dataclasses", "typing", "types", "builtins")


@dataclasses.dataclass
class OwnClasses(class_copies.Originals):
    """The classes that one staging has defined and handed out, or has taken back.

    texts: the builds of strings, which show a class but do not hand it out.
    """

    texts: list[Build] = dataclasses.field(default_factory=list)
    likeness: _Likeness | None = None


class _Classes(PerAttempt):
    def __init__(self) -> None:
        self.own = OwnClasses()


_classes = _Classes()


def of_this_attempt() -> OwnClasses:
    return dataclasses.replace(_classes.own, given=outside.objects.class_copies)


@dataclasses.dataclass
class Metaclass:
    """Stands in for that of a `class` statement, to stage the hooks that it sets off on each call.

    given: the statement's own keywords.
    """

    given: dict[str, object]

    def __prepare__(self, name: str, bases: tuple[type, ...]) -> object:
        prepared = exceptions.natively(types.prepare_class, name, bases, self.given)
        self.meta, namespace, self.given = prepared
        return namespace

    def __call__(self, name: str, bases: tuple[type, ...], namespace: dict[str, object]) -> object:
        is_plain = self.meta in class_copies.PLAIN_METACLASSES
        if not is_plain or not any(map(provenance.is_users, class_copies.hooked(bases))):
            kinds = [x for x in (self.meta, *bases) if isinstance(x, type) and not is_plain]
            with unconverted.watching(None, kinds):
                return self.meta(name, bases, namespace, **self.given)
        made = heap.born(class_copies.without_hooks(self.meta, name, bases, namespace))
        calls.call(attributes.Super(made, made).get_attribute("__init_subclass__"), **self.given)
        return abc.update_abstractmethods(made)


# On the way in


def take_back(kind: type, source: Source, what: str) -> None:
    """If an earlier call has made this class, let any other copy of it do in its place.

    source: what gives it in the guards, which from now on look at it only by way of that.
    """
    given = outside.objects.class_copies
    # A check that fails beneath a transformation holds on to the class of its exception.
    if id(kind) in given or not (original := original_of(kind)) or issubclass(kind, BaseException):
        return
    guards.alias(kind, source)
    source = guards.constant(kind)
    guards.identical(source.through(original_of), original, what)
    guards.apart.append(source)
    given[id(kind)], bases = (kind, guards.keep(source)), source.attribute("__mro__")
    guards.equal(bases.through(len), len(kind.__mro__), what)
    for position, base in enumerate(kind.__mro__[1:-1], 1):
        take_back(base, bases.item(position), what)
        guards.identical(bases.item(position), base, what)


def take_back_descriptor(found: Found) -> bool:
    """Whether it is one that each copy of a class has its own of. If so, any like it will do."""
    (value, source, path), given = found, outside.objects.class_copies
    held = (x for kind, _ in given.values() for x in vars(kind).values())
    if not given or type(value) not in _DESCRIPTORS or not any(x is value for x in held):
        return False
    guards.identical(source.through(type), type(value), path)
    for name in _DESCRIPTORS[type(value)]:
        outside.bring(getattr(value, name), source.attribute(name), path)
    return True


# On the way out


def as_text(build: Build) -> Build:
    if _classes.own.parts:
        _classes.own.texts.append(build)
    return build


def hand_out(kind: type) -> None:
    """The host gets this class. Its copies are all alike, so it must hold no state of one call."""
    pending, seen, parts = list[object]([kind]), dict[int, object](), _classes.own.parts
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)], is_new = value, heap.is_made(value)
        is_mutable = anatomy.is_object(value) and (is_new or outside.has(value))
        if isinstance(value, types.FunctionType):
            if is_new or python_internals.is_generated_method(value):
                parts[id(value)], cells = value, value.__closure__ or ()
                pending += (*cells, *(value.__defaults__ or ()))
                for cell in cells:  # Python makes some itself, such as `__class__`.
                    held = storage.load(cell, storage.CELL)
                    if heap.is_made(held) and isinstance(held, type):
                        parts[id(cell)] = cell
                        pending.append(held)
        elif isinstance(value, (type, types.CellType)) or type(value) in HELD_BY_DESCRIPTORS:
            if is_new or type(value) in HELD_BY_DESCRIPTORS:
                parts[id(value)] = value
                pending += _inside(value)
        elif is_mutable or isinstance(value, Record) or is_tracer(value):
            what = f"the class `{kind.__name__}`, which outlives the call and holds its values"
            raise Refusal(what, "Define it outside, and keep the values in the instance.")
        elif isinstance(value, tuple):
            pending += (type(value), *value)


def _inside(part: Any) -> list[object]:
    """What a class, a cell, a descriptor or a function holds."""
    if isinstance(part, type):
        held = tuple(x for x in vars(part).items() if x[0] != python_internals.ABC_CACHE)
        return [part.__name__, part.__qualname__, part.__bases__, held]
    if type(part) is types.CellType:
        return [storage.load(part, storage.CELL)]
    if names := HELD_BY_DESCRIPTORS.get(type(part)):
        return [getattr(part, name) for name in names]
    if python_internals.is_generated_method(part):  # The rest follows from the fields.
        return [part.__code__, part.__defaults__, part.__kwdefaults__]
    described = [getattr(part, name) for name in HELD_BY_FUNCTIONS]
    return [part.__code__, id(part.__globals__), part.__closure__, *described]


# Once staging is over


def renew(staged: Any, earlier: Iterable[OwnClasses]) -> None:
    """Have each call give the caller, and the functions that it hands to the host, its own."""
    own: OwnClasses = staged.own
    if not own.parts and not own.given:
        return
    _share_originals(own, earlier)
    rewriting = _Rewriting(own)
    staged.change_builds(rewriting.whole)
    for op in staged.program.body.walk():
        if op.name == "host_call" and (function := op.attrs["function"]).is_users:
            function.build = rewriting.whole(function.build)
    if rewriting.count:
        staged.match = functools.partial(class_copies.match, staged.match, own)


def _share_originals(own: OwnClasses, earlier: Iterable[OwnClasses]) -> None:
    """Take those of an earlier program, if they are like these.

    Otherwise `state = step(state)` would meet a new kind of class after each compilation, and so
    compile for ever.
    """
    own.likeness = likeness = _Likeness(own.parts)
    for other in earlier:
        if other.likeness and other.likeness.shape == likeness.shape:
            own.models = dict(zip(map(id, likeness.met), other.likeness.met))
            own.parts |= {id(x): x for x in other.likeness.met if id(x) in other.parts}
            own.likeness = other.likeness
            return


class _Likeness:
    """How one staging has defined its classes.

    shape: equal for classes that are alike. met: their parts, in an order that corresponds.
    """

    def __init__(self, parts: Mapping[int, object]) -> None:
        self._parts, self._positions, self.met = parts, dict[int, int](), list[object]()
        self.shape = [self._of(x) for x in parts.values() if isinstance(x, type)]

    def _of(self, value: Any) -> object:
        kind = type(value)
        if id(value) in self._positions:
            return self._positions[id(value)]
        is_staged = kind is types.FunctionType and is_nested(value.__code__)
        if id(value) in self._parts or is_staged:
            self._positions[id(value)] = len(self.met)
            self.met.append(value)
            return kind, self._of(_inside(value))
        if kind in (tuple, list, dict, types.MappingProxyType):
            return kind, *map(self._of, value.items() if hasattr(value, "items") else value)
        if kind in (str, bytes, int, float, complex):
            return kind, repr(value)
        if kind is types.FunctionType and provenance.module_of(value) == "collections":
            return value.__code__  # A method of a named tuple, which follows from its fields.
        if kind is python_internals.TupleField:
            return value.__reduce__()
        if kind in _DESCRIPTIONS:
            return kind, *(self._of(getattr(value, name)) for name in _DESCRIPTIONS[kind])
        is_value = issubclass(kind, Hashable) and provenance.package_of(kind) in _PACKAGES_OF_VALUES
        return (kind, value) if is_value and not provenance.is_users(kind) else ("is", id(value))


class _Rewriting:
    """Finds the steps of a recipe that name such a class. count: how many it has met."""

    def __init__(self, own: OwnClasses) -> None:
        self.own, self.count = own.parts.keys() | own.given.keys(), 0
        self.done: dict[int, tuple[object, object]] = {id(x): (x, x) for x in own.texts}

    def whole(self, build: Build) -> Build:
        rewritten = self._visit(build)
        return functools.partial(class_copies.with_copies, rewritten) if self.count else build

    def _visit(self, part: object) -> Any:
        if id(part) in self.done:
            return self.done[id(part)][1]
        if type(part) is list:  # Only by way of a list can a recipe lead back to itself.
            self.done[id(part)] = part, (items := list[object]())
            items += map(self._visit, part)
            return items
        if type(part) is tuple:
            return tuple(map(self._visit, part))
        if type(part) is not functools.partial or not provenance.is_ours(part.func):
            return part
        named = [i for i, operand in enumerate(part.args) if self._names_one(operand)]
        operands = [x if i in named else self._visit(x) for i, x in enumerate(part.args)]
        self.count += len(named)
        step = functools.partial(part.func, *operands)
        step = functools.partial(class_copies.step_on_copies, step, named) if named else step
        self.done[id(part)] = part, step
        return step

    def _names_one(self, operand: Any) -> bool:
        if type(operand) in (dict, set):
            return any(map(self._names_one, operand))
        kind = attributes.class_of(operand)
        for base in kind.__mro__:
            if id(base) in self.own:
                _require_plain(base)
        return id(kind) in self.own


def _require_plain(kind: type) -> None:
    """Only running its `class` statement again could do what a library or a hook has done."""
    hooked = [x for x in class_copies.hooked(kind.__bases__) if not provenance.is_users(x)]
    if type(kind) not in class_copies.PLAIN_METACLASSES:
        cause = f"is made by `{type(kind).__name__}`"
    elif hooked:
        cause = f"is set up by `{hooked[0].__name__}.__init_subclass__`"
    elif not issubclass(kind, tuple) and jax.tree_util.is_tree_node(kind):
        cause = "is registered with JAX"
    else:
        return
    what = f"the class `{kind.__name__}`, which outlives the call that defines it, and {cause}"
    raise Refusal(what, "Define it outside the function.")
