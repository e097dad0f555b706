"""The bases of the kinds of value that staging makes, and the few kinds that its core needs."""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NoReturn, TypeVar, dataclass_transform

import jax
import numpy as np

from tostatic.errors import Refusal
from tostatic.ir.program import Location
from tostatic.runtime import steps, storage, tracebacks
from tostatic.runtime.steps import Build
from tostatic.stage.core import (
    anatomy,
    bridges,
    calls,
    choices,
    flow,
    heap,
    outside,
    protocol,
    provenance,
    recipes,
)
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import Causes
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.core.trace import Flag

T = TypeVar("T", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: T) -> T:
    return dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)  # type: ignore[return-value]


class Unknown(str):
    """Describes, in a debugger, a value that exists only at run time."""

    __repr__ = str.__str__


@provenance.opaque
class Record(protocol.Kind):
    """An immutable value made of other values, and of the constants named in `static`.

    Records with equal constants merge part by part where paths join.
    """

    static: ClassVar[tuple[str, ...]] = ()

    def taken_apart(self) -> protocol.Parts:
        kind, names = type(self), _variable_fields(type(self))
        fixed = {name: getattr(self, name) for name in self.static}
        children = [getattr(self, name) for name in names]
        return protocol.Parts(
            (kind, *fixed.values()), children, lambda new: kind(**fixed, **dict(zip(names, new)))
        )

    @property
    def identity(self) -> object:
        """What the records of one object have in common."""
        return self

    def in_debugger(self) -> object:
        return Unknown(f"<run-time {self.python_type.__name__}>")

    def is_same_as(self, other: Any) -> Flag | None:
        """A join makes a new record, so two that differ may yet stand for one object."""
        if type(other) is type(self):
            raise needs_constant((self, other), "is compared with `is`")
        return None

    def built(self, recipe: recipes.Recipe) -> Build:
        if self.python_type is not type(self):  # The caller would get our stand-in.
            raise needs_constant(self, "outlives the compiled function")
        return super().built(recipe)

    def to_library(self, bridge: bridges.Bridge) -> object:
        if self.python_type is not type(self):
            raise needs_constant(self, "is passed to a function that needs a constant")
        return super().to_library(bridge)


@storage.per_class
def _variable_fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in kind.static]


def _staging(function: Callable[..., object], reflected: bool = False) -> Callable[..., Any]:
    """A special method that stages a call of `function`."""

    def method(*args: object, **kwargs: object) -> Any:
        with jax.enable_x64(True):
            return calls.apply(function, *(args[::-1] if reflected else args), **kwargs)

    return method


def _on_numpy_call(_: object, function: object, kinds: object, args: Any, kwargs: Any) -> Any:
    args, named = bridges.absorbed((tuple(args), tuple(kwargs.items())))
    return choices.deciding(lambda: calls.unconverted(function, args, dict(named), Rules.NUMPY))


def _on_ufunc(_: object, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return _on_numpy_call(_, function, (), args, kwargs)


_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
BINARY = (*_ARITHMETIC, "lshift", "rshift", "and", "or", "xor")


class Symbolic(Record):
    """A record that code which is not converted may get, and compute with."""

    __array_priority__ = 2000
    __array_ufunc__, __array_function__ = _staging(_on_ufunc), _staging(_on_numpy_call)
    __getitem__, __setitem__ = _staging(operator.getitem), _staging(operator.setitem)

    def to_library(self, bridge: bridges.Bridge) -> Any:
        if bridge.terms.mode is not Mode.KEEP:
            raise needs_constant(self, "is passed to a function that needs a constant")
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        with jax.enable_x64(True):
            found = protocol.of(choices.single(self)).get_attribute(name)
        return _staging(found) if isinstance(found, types.MethodType) else found

    def __iter__(self) -> Iterator[Any]:
        items = _staging(tuple)(self)
        return iter(items if type(items) is tuple else map(items.get_item, range(len(items))))

    def __len__(self) -> int:
        return operator.index(_staging(len)(self))

    def _needs_value(self, *_: object, **__: object) -> NoReturn:
        raise needs_constant(self, "is used by code that we do not convert, or as a key")

    __bool__ = __index__ = __float__ = __complex__ = __hash__ = __array__ = _needs_value
    __str__ = __format__ = _needs_value

    def __repr__(self) -> str:
        if attempt.is_active:
            self._needs_value()
        return f"<run-time {self.python_type.__name__}>"


for _name in BINARY:
    _function = getattr(operator, f"__{_name}__")
    setattr(Symbolic, f"__{_name}__", _staging(_function))
    setattr(Symbolic, f"__r{_name}__", _staging(_function, reflected=True))
    setattr(Symbolic, f"__i{_name}__", _staging(getattr(operator, f"i{_name}")))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "invert", "abs"):
    setattr(Symbolic, f"__{_name}__", _staging(getattr(operator, _name)))


@record
class Spread(Record):
    """`*items` in a call or a target. items: a sequence whose length is a run-time value."""

    items: Any


@record
class Keywords(Record):
    """`**mapping` in a call, for one whose keys or their order differ by path."""

    mapping: Any

    def items(self) -> dict[str, object]:
        mapping = choices.single(self.mapping)
        contents = choices.single(heap.read(mapping, storage.CONTENTS))
        return protocol.of(contents).as_items(mapping).data


@record
class Choice(Symbolic):
    """One of several values that do not merge. Each has a flag, and exactly one is true."""

    options: tuple[choices.Option, ...]

    # Whether the options are numbers, which a join and some steps take together.
    holds_numbers: ClassVar[bool] = False
    # Whether its one option is read from the arena when asked for, which a join must not do.
    is_boxed: ClassVar[bool] = False

    def taken_apart(self) -> protocol.Parts:
        flat = [part for option in self.options for part in option]
        return protocol.Parts(Choice, flat, lambda new: Choice(tuple(zip(new[::2], new[1::2]))))

    def built(self, recipe: recipes.Recipe) -> Build:
        return recipe.choice(choices.possible(self))

    def to_library(self, bridge: bridges.Bridge) -> Any:
        options = (option for _, option in self.options)
        may_be_node = any(
            x is None or isinstance(x, tuple) or anatomy.is_object(x) for x in options
        )
        is_kept = bridge.terms.mode is Mode.KEEP and not (bridge.terms.is_tree and may_be_node)
        return self if is_kept else bridge.export(choices.single(self))


@record
class Poison(Symbolic):
    """A value that we could not keep track of. Using it is refused; holding it is not."""

    what: str
    advice: str
    causes: Causes = frozenset()
    static = ("what", "advice", "causes")

    # Whether the object that it was written to may be a view, and not the very same object.
    is_for_view: ClassVar[bool] = False

    def refusal(self) -> Refusal:
        return Refusal(self.what, self.advice, self)

    def outlined(self) -> tuple[object, Sequence[object]]:
        return (Poison, self.what), ()

    def built(self, recipe: recipes.Recipe) -> NoReturn:
        raise self.refusal()


def needs_constant(value: object, why: str) -> Refusal:
    choices.usable(value)  # A poison has a reason of its own.
    return Refusal(
        f"a value that is known only at run time, and {why}",
        "Compute it before the call and pass it as a Python value: each new value compiles once. "
        "Or move this step into `tostatic.host_call`.",
        value,
    )


@record
class Leaving(Record):
    """A jump that a `finally` holds back. With no target, it is the exception `value`."""

    target: flow.Target | None
    value: Any
    static = ("target",)


@record
class RaisedAt(Record):
    """Where an exception was raised. It lies in a field of the exception's own."""

    location: Location | None
    static = ("location",)

    def built(self, recipe: recipes.Recipe) -> Build:
        tracebacks.maker(self.location)  # Made now, and remembered.
        return partial(steps.traceback, self.location)


VALUE = "value"


class Memory(protocol.Kind):
    """A mutable object of ours whose one place, `VALUE`, holds an array's data.

    origin: the outside array that it stands for.
    """

    value: Any
    sizes: Sequence[Any]
    origin: outside.Found | None = None

    def changing_places(self) -> list[Hashable]:
        return [VALUE]

    def merge_order(self, paths: Any, sources: Sequence[Any]) -> None:
        """Take the order in memory of whichever of these residents it stands for."""


def origin_of(owner: object) -> outside.Found | None:
    return owner.origin if isinstance(owner, Memory) else None


def no_operand(operands: tuple[object, ...]) -> Refusal:
    return needs_constant(operands, "is a string, tuple or range that an operator takes")
