"""Classes that the function defines. Staging makes each once, and a call that hands one out makes
a copy of it, as plain code makes a new class each time.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import jax

from tostatic.base import python_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.guards import Source
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import anatomy, heap, outside, provenance
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.stage.core.outside import Found
from tostatic.stage.core.records import Record
from tostatic.stage.objects import class_hooks
from tostatic.stage.objects.class_likeness import Outline

if TYPE_CHECKING:
    from tostatic.runtime.steps import Build, Run

_HELD_BY_DESCRIPTORS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
}
_OF_FUNCTIONS = """__name__ __qualname__ __module__ __doc__ __annotations__ __defaults__
    __kwdefaults__ __dict__""".split()  # noqa: SIM905
_NEEDED_FIRST = ("__module__", "__slots__", "__orig_bases__", "__doc__")
# The items of a list are built on a `Run` of their own, so this cannot be on that.
_copies: contextvars.ContextVar[_Copies] = contextvars.ContextVar("copies")
_originals: weakref.WeakKeyDictionary[type, type] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Own:
    """parts: by their ids, such classes and the functions and cells that they hold.

    texts: the builds of strings, which show a class but do not hand it out.
    given: by their ids, the copies that have come back in, each with its place among the kept.
    models: by the ids of the parts, those of an earlier program that are copied in their stead.
    """

    parts: dict[int, Any] = dataclasses.field(default_factory=dict)
    texts: list[Build] = dataclasses.field(default_factory=list)
    given: dict[int, tuple[type, int]] = dataclasses.field(default_factory=dict)
    models: dict[int, Any] = dataclasses.field(default_factory=dict)
    outline: Outline | None = None


class _Classes(PerAttempt):
    def __init__(self) -> None:
        self.own = Own()


_classes = _Classes()


def of_this_attempt() -> Own:
    return dataclasses.replace(_classes.own, given=outside.objects.class_copies)


def original_of(kind: Any) -> type | None:
    return _originals.get(kind) if type(kind) in class_hooks.PLAIN_METACLASSES else None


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
    value, given = found.value, outside.objects.class_copies
    is_slot = isinstance(value, storage.SLOTS)
    if not given or not (is_slot or type(value) in _HELD_BY_DESCRIPTORS):
        return False
    if not any(x is value for kind, _ in given.values() for x in vars(kind).values()):
        return False
    guards.identical(found.source.through(type), type(value), found.path)
    for part in ("__name__", "__objclass__") if is_slot else _HELD_BY_DESCRIPTORS[type(value)]:
        outside.bring(getattr(value, part), found.source.attribute(part), found.path)
    return True


def as_text(build: Build) -> Build:
    if _classes.own.parts:
        _classes.own.texts.append(build)
    return build


def note(kind: type) -> None:
    """The host gets this class. Its copies are all alike, so it must hold no state of one call."""
    pending: list[Any] = [kind]
    own = _classes.own.parts
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        is_new = heap.is_made(value)
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, type):
            parts = [*value.__bases__, *vars(value).values()] if is_new else None
        elif isinstance(value, types.CellType):
            parts = [storage.load(value, storage.CELL)] if is_new else None
        elif names := _HELD_BY_DESCRIPTORS.get(type(value)):
            parts = [getattr(value, name) for name in names]
        elif _is_state(value, is_new):
            what = f"the class `{kind.__name__}`, which outlives the call and holds its values"
            raise Refusal(what, "Define it outside, and keep the values in the instance.")
        elif isinstance(value, types.FunctionType) and (
            is_new or python_internals.is_generated_method(value)
        ):
            parts = [*(value.__closure__ or ()), *(value.__defaults__ or ())]
            for cell in value.__closure__ or ():  # Python makes some itself, such as `__class__`.
                if _is_new_class(held := storage.load(cell, storage.CELL)):
                    own[id(cell)] = cell
                    parts.append(held)
        else:
            pending += (type(value), *value) if isinstance(value, tuple) else ()
            continue
        if parts is not None:
            own[id(value)] = value
            pending += parts


def _is_new_class(value: Any) -> bool:
    return isinstance(value, type) and heap.is_made(value)


def _is_state(value: Any, is_new: bool) -> bool:
    is_mutable = anatomy.is_object(value) and (is_new or outside.has(value))
    return is_mutable or isinstance(value, Record) or is_tracer(value)


def _held(part: Any) -> list[Any]:
    return [getattr(part, name) for name in _HELD_BY_DESCRIPTORS.get(type(part), _OF_FUNCTIONS)]


def _follow(own: Own, earlier: Iterable[Own]) -> None:
    """Take the originals of an earlier program, if they are like these."""
    kinds = [x for x in own.parts.values() if isinstance(x, type)]
    own.outline = outline = Outline(kinds, own.parts, _held)
    for other in earlier:
        if other.outline and other.outline.shape == outline.shape:
            own.models = dict(zip(map(id, outline.met), other.outline.met))
            own.parts |= {id(x): x for x in other.outline.met if id(x) in other.parts}
            own.outline = other.outline
            return


def renew(staged: Any, earlier: Iterable[Own]) -> None:
    """Have each call give the caller, and the functions that it hands to the host, its own."""
    if not staged.own.parts and not staged.own.given:
        return
    _follow(staged.own, earlier)
    rewriting = _Rewriting(staged.own)
    staged.change_builds(rewriting.whole)
    for op in staged.program.body.walk():
        if op.name == "host_call" and (function := op.attrs["function"]).is_users:
            function.build = rewriting.whole(function.build)
    if rewriting.count:
        staged.match = functools.partial(_match, staged.match, staged.own)


def _match(match: Callable[..., Any], own: Own, *call: Any) -> Any:
    """The last of the kept objects holds the copies that this call has made."""
    found = match(*call)
    return found if isinstance(found, str) else (found[0], [*found[1], _Copies(own, found[1])])


class _Rewriting:
    """Finds the steps of a recipe that name such a class. count: how many it has met."""

    def __init__(self, own: Own) -> None:
        self.own, self.count = own.parts.keys() | own.given.keys(), 0
        self.done: dict[int, tuple[Any, Any]] = {id(text): (text, text) for text in own.texts}

    def whole(self, build: Build) -> Build:
        rewritten = self.visit(build)
        return functools.partial(_with_copies, rewritten) if self.count else build

    def visit(self, part: Any) -> Any:
        if id(part) in self.done:
            return self.done[id(part)][1]
        if type(part) is list:  # Only by way of a list can a recipe lead back to itself.
            self.done[id(part)] = part, (items := list[Any]())
            items += map(self.visit, part)
            return items
        if type(part) is tuple:
            return tuple(map(self.visit, part))
        if type(part) is not functools.partial or not _is_step(part.func):
            return part
        named = [i for i, operand in enumerate(part.args) if self.names_one(operand)]
        operands = [x if i in named else self.visit(x) for i, x in enumerate(part.args)]
        self.count += len(named)
        new = functools.partial(part.func, *operands)
        self.done[id(part)] = part, functools.partial(_step, new, named) if named else new
        return self.done[id(part)][1]

    def names_one(self, operand: Any) -> bool:
        if type(operand) in (dict, set):
            return any(map(self.names_one, operand))
        kind = operand if isinstance(operand, type) else type(operand)
        for base in kind.__mro__:
            if id(base) in self.own:
                _require_plain(base)
        return id(kind) in self.own


def _is_step(function: Any) -> bool:
    return provenance.is_ours(function)


def _require_plain(kind: type) -> None:
    """Only running its `class` statement again could do what a library or a hook has done."""
    hooked = [x for x in class_hooks.hooked(kind.__bases__) if not provenance.is_users(x)]
    if type(kind) not in class_hooks.PLAIN_METACLASSES:
        cause = f"is made by `{type(kind).__name__}`"
    elif hooked:
        cause = f"is set up by `{hooked[0].__name__}.__init_subclass__`"
    elif not issubclass(kind, tuple) and jax.tree_util.is_tree_node(kind):
        cause = "is registered with JAX"
    else:
        return
    what = f"the class `{kind.__name__}`, which outlives the call that defines it, and {cause}"
    raise Refusal(what, "Define it outside the function.")


def _with_copies(build: Build, run: Run) -> Any:
    token = _copies.set(run.kept[-1])
    try:
        return build(run)
    finally:
        _copies.reset(token)


def _step(step: functools.partial[Any], named: list[int], run: Run) -> Any:
    operands, copies = list(step.args), _copies.get()
    for position in named:
        operands[position] = copies.of(operands[position])
    return step.func(*operands, run)


class _Copies:
    """Those that one call has made, by the ids of their originals."""

    def __init__(self, own: Own, kept: list[Any]) -> None:
        self.own, self.models = own.parts, own.models
        self.made: dict[int, Any] = {key: kept[at] for key, (_, at) in own.given.items()}

    def of(self, value: Any) -> Any:
        kind: Any = type(value)
        value = self.models.get(id(value), value)
        if id(value) in self.made:
            return self.made[id(value)]
        if id(value) in self.own:
            return self._new(value)
        if kind is dict:
            return {self.of(key): self.of(item) for key, item in value.items()}
        if kind is tuple or kind is set:
            return kind(map(self.of, value))
        base: Any = (
            storage.native_base(kind) if id(kind) in self.own or id(kind) in self.made else None
        )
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
            if (held := storage.load(value, storage.CELL)) is not UNBOUND:
                made.cell_contents = self.of(held)
        elif kind is types.FunctionType:
            made = kind(value.__code__, value.__globals__, closure=self.of(value.__closure__))
            made = self.made.setdefault(id(value), made)
            for name in _OF_FUNCTIONS:
                setattr(made, name, self.of(getattr(value, name)))
        else:
            made = kind(*(self.of(getattr(value, name)) for name in _HELD_BY_DESCRIPTORS[kind]))
            if kind is functools.cached_property:
                made.attrname = value.attrname
        return made

    def _class(self, kind: Any) -> Any:
        """Most attributes come afterwards, since they may lead back to it."""
        bases, held = self.of(kind.__bases__), vars(kind)
        if id(kind) in self.made:  # A method of a base names it.
            return self.made[id(kind)]
        first = {name: held[name] for name in _NEEDED_FIRST if name in held}
        made = class_hooks.without_hooks(type(kind), kind.__name__, bases, first)
        self.made[id(kind)], _originals[made], made.__qualname__ = made, kind, kind.__qualname__
        for name, value in held.items():
            if name not in first and name != "_abc_impl" and not isinstance(value, storage.SLOTS):
                setattr(made, name, self.of(value))
        return made
