"""What stands for a Python value while staging.

Constants, tuples, functions and mutable objects stand for themselves, and a JAX array is a
tracer. Everything else is a `Record`.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, TypeVar, dataclass_transform

import jax
import numpy as np

from tostatic.base import jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.stage.state import Guess, now

JAX_ARRAY = jax_internals.ARRAY_CLASS
T = TypeVar("T", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: T) -> T:
    return dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)  # type: ignore[return-value]


class Record:
    """An immutable value made of other values, and of the constants named in `static`.

    Records with equal constants merge part by part where paths join.
    """

    static: ClassVar[tuple[str, ...]] = ()

    @property
    def python_type(self) -> type:
        """The type that the plain function would see."""
        return type(self)


def _forward(module: str, name: str, *first: Any) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        from tostatic import stage

        with jax.enable_x64(True):
            return getattr(getattr(stage, module), name)(*first, *args, **kwargs)

    return method


def _operator(function: Any, reflected: bool = False) -> Callable[..., Any]:
    apply = _forward("operators", "apply", function)
    return (lambda a, b: apply(b, a)) if reflected else apply


_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
BINARY = (*_ARITHMETIC, "lshift", "rshift", "and", "or", "xor")


class Symbolic(Record):
    """A record that code which is not converted may get, and compute with."""

    __array_priority__ = 2000
    __array_ufunc__ = _forward("numpy_calls", "on_ufunc")
    __array_function__ = _forward("numpy_calls", "on_function")
    __getitem__ = _forward("operators", "get_item")
    __setitem__ = _forward("operators", "set_item")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _forward("attributes", "load")(self, name)

    def __iter__(self) -> Iterator[Any]:
        return iter(_forward("iteration", "items_of")(self))

    def __len__(self) -> int:
        return operator.index(_forward("sequences", "length")(self))

    def _needs_value(self, *_: Any, **__: Any) -> NoReturn:
        raise needs_constant(self, "is used by code that we do not convert, or as a key")

    __bool__ = __index__ = __float__ = __complex__ = __hash__ = __array__ = _needs_value
    __str__ = __format__ = _needs_value

    def __repr__(self) -> str:
        if now.active:
            self._needs_value()
        return f"<run-time {self.python_type.__name__}>"


for _name in BINARY:
    _function = getattr(operator, f"__{_name}__")
    setattr(Symbolic, f"__{_name}__", _operator(_function))
    setattr(Symbolic, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(Symbolic, f"__i{_name}__", _operator(getattr(operator, f"i{_name}")))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "invert", "abs"):
    setattr(Symbolic, f"__{_name}__", _operator(getattr(operator, _name)))


@record
class Scalar(Symbolic):
    """A Python number or a NumPy scalar that is known only at run time."""

    data: Any
    kind: type
    static = ("kind",)

    @property
    def python_type(self) -> type:
        return self.kind


@record
class Ragged(Symbolic):
    """A JAX array with a size that is known only at run time: the start of each axis of `data`."""

    data: Any
    sizes: tuple[int | Scalar, ...]

    @property
    def python_type(self) -> type:
        return jax.Array


@record
class Text(Symbolic):
    """The string `render(*parts)`, which the host makes at run time."""

    render: Callable[..., str]
    parts: tuple[Any, ...]
    static = ("render",)

    @property
    def python_type(self) -> type:
        return str


@record
class LongTuple(Symbolic):
    """A tuple whose length is known only at run time. items: a list that nothing else holds."""

    items: list[Any]

    @property
    def python_type(self) -> type:
        return tuple


@record
class Spread(Record):
    """`*items` as the last argument of a call, where their number is known only at run time."""

    items: LongTuple


@record
class Stream(Symbolic):
    """A random generator or the like, which stays on the host. data: its number among those."""

    data: Any
    kind: type
    static = ("kind",)

    @property
    def python_type(self) -> type:
        return self.kind


@record
class Caught(Stream):
    """An exception that the host has raised. It can be shown and raised, but not looked into."""

    @property
    def python_type(self) -> type:
        raise CAUGHT_TYPE.refusal()


class HostError(Exception):
    """Carries a `Caught` to a handler."""


@record
class Renewed(Record):
    """An object that notes which trace is current, and is made anew wherever it is needed."""

    kind: type
    static = ("kind",)


@record
class Choice(Symbolic):
    """One of several values that do not merge. Each has a flag, and exactly one is true."""

    options: tuple[tuple[Any, Any], ...]


@record
class Mixed(Choice):
    """A choice among numbers of different types, one option for each type.

    wide: the number on every path, converted to the type of their sum. A step that would convert
    it so anyway takes this, and the flags are then dead code.
    """

    wide: Any


@record
class Poison(Symbolic):
    """A value that we could not keep track of. Using it is refused; holding it is not."""

    what: str
    advice: str
    needs: frozenset[Any] = frozenset()
    static = ("what", "advice", "needs")

    def refusal(self) -> Refusal:
        return Refusal(self.what, self.advice, self)


CATCH = Guess("catch", None)
CAUGHT_TYPE = Poison(
    "this use of an exception that the host has raised",
    "Catch it in the function that the host calls.",
    frozenset([CATCH]),
)


def needs_constant(value: Any, why: str) -> Refusal:
    if isinstance(value, Poison):
        return value.refusal()
    return Refusal(
        f"a value that is known only at run time, and {why}",
        "Compute it before the call and pass it as a Python value: each new value compiles once. "
        "Or move this step into `tostatic.host_call`.",
        value,
    )


def is_jax(value: Any) -> bool:
    return isinstance(value, (jax.Array, jax.core.Tracer, Ragged))


def type_of(value: Any) -> type:
    if isinstance(value, Record):
        return value.python_type
    return jax.Array if is_jax(value) else type(value)


def is_number(value: Any) -> bool:
    """Whether it is a Python number or a NumPy scalar, constant or not."""
    return type(value) in PYTHON_DTYPES or isinstance(value, (Scalar, np.number, np.bool_))


def boolean(truth: Any) -> bool | Scalar:
    """The Python bool for a constant or a tracer."""
    return Scalar(truth, bool) if isinstance(truth, jax.core.Tracer) else bool(truth)
