"""What `arrays="numpy"` means for a call that runs as plain Python.

The function must find NumPy arrays wherever it looks, and its writes must reach the caller's own
objects. So each JAX array that it can reach is replaced where it lies, until the call ends.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import operator
import site
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from tostatic.api import reports
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import storage
from tostatic.stage.core import provenance
from tostatic.transpile.source import nested_code

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_ATOMS = {types.NoneType, bool, int, float, complex, str, bytes}
_HOLDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}
# Whether a plain call is in progress, as a part of which this one would have been compiled.
is_nested = contextvars.ContextVar("is_nested", default=False)


@dataclasses.dataclass
class _Loan:
    """A NumPy value that stands in for a JAX array, and the number of calls that have it."""

    stand_in: object
    original: jax.Array
    calls: int = 0


_loans: dict[int, _Loan] = {}  # By the id of the stand-in. Calls on two threads may share one.
_lock = threading.RLock()


def reaches_tracer(function: Callable[..., object], args: object, kwargs: object) -> bool:
    """A tracer has no NumPy form."""
    found = []

    def note(value: object) -> object:
        found.append(isinstance(value, jax.core.Tracer))
        return value

    _Walk(function).through((function, args, kwargs), note)
    return any(found)


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """JAX arrays go in as read-only NumPy arrays, and new NumPy arrays come out as JAX's."""
    borrower, kwargs, result = _Borrower(gives_jax=not is_nested.get()), dict(kwargs), None
    with _lock:
        _, args, _ = reached = _Walk(function).through((function, args, kwargs), borrower.lend)
    token = is_nested.set(True)
    try:
        result = function(*args, **kwargs)
    finally:
        is_nested.reset(token)
        with _lock, borrower.ending():
            walk = _Walk(function)
            walk.through(reached, borrower.take_back)
            result = walk.through(result, borrower.as_jax)
    return result


class _Borrower:
    """One call. As in compiled code, a nested one gives JAX arrays only if it has taken some."""

    def __init__(self, gives_jax: bool) -> None:
        self.gives_jax = gives_jax
        self.loans: dict[int, _Loan] = {}  # By the id of the original.
        self.own: dict[int, object] = {}  # The caller's NumPy values.

    def lend(self, value: object) -> object:
        loan = _loans.get(id(value)) or self.loans.get(id(value))
        if not loan and isinstance(value, jax.Array) and value.dtype in DTYPES:
            if value.dtype == bool and not value.shape:
                return value  # NumPy has one True and one False, which cannot stand in.
            self.gives_jax, loan = True, _Loan(np.asarray(value)[()], value)
        if not loan:
            return self.own.setdefault(id(value), value)
        if id(loan.original) not in self.loans:
            self.loans[id(loan.original)] = _loans[id(loan.stand_in)] = loan
            loan.calls += 1
        return loan.stand_in

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        for loan in self.loans.values():
            loan.calls -= 1
        try:
            yield
        finally:
            for loan in self.loans.values():
                if not loan.calls:
                    del _loans[id(loan.stand_in)]

    def take_back(self, value: object) -> object:
        if loan := _loans.get(id(value)):
            return value if loan.calls else loan.original
        return value if id(value) in self.own else self.as_jax(value)

    def as_jax(self, value: Any) -> object:
        if not self.gives_jax or isinstance(value, jax.Array) or value.dtype not in DTYPES:
            return value
        if loan := _loans.get(id(value)):
            return loan.original
        if isinstance(value, np.ndarray) and id(value) in self.own:
            return value
        with jax.enable_x64(True):
            return jax.numpy.array(value)


class _Walk:
    """Replaces the arrays in containers and in the user's objects, each of which it visits once.

    Other packages' objects stay closed: a plot or a data frame must keep its NumPy arrays.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.package = provenance.package_of(reports.function_inside(function)[0])
        self.seen: dict[int, object] = {}
        self.pending: list[Any] = []

    def through(self, root: object, change: Callable[[Any], object]) -> Any:
        self.change = change
        root = self._changed(root)
        while self.pending:
            value = self.pending.pop()
            if storage.container_base(type(value)) not in (None, set):
                self._items(value)
            for owner, key in self._places(value):
                old = storage.load(owner, key)
                if (new := self._changed(old)) is not old:
                    storage.store(owner, key, new)
        return root

    def _changed(self, value: object) -> Any:
        if type(value) in _ATOMS:
            return value
        if type(value) in (np.ndarray, np.memmap) or isinstance(value, (np.generic, jax.Array)):
            return self.change(value)
        if isinstance(value, tuple):
            items = list(map(self._changed, value))
            is_same = all(map(operator.is_, items, value))
            return value if is_same else tuple.__new__(type(value), items)
        if id(value) not in self.seen:
            self.seen[id(value)] = value
            self.pending.append(value)
        return value

    def _items(self, container: object) -> None:
        base, held = storage.container_base(type(container)), storage.copy_of(container)
        for key, old in held.items() if isinstance(held, dict) else enumerate(held):
            if (new := self._changed(old)) is not old:
                base.__setitem__(container, key, new)

    def _places(self, value: Any) -> Iterator[tuple[Any, str]]:
        """The variables and attributes that code can reach from `value`."""
        kind = type(value)
        if kind in _HOLDERS:
            self._changed(tuple(getattr(value, name) for name in _HOLDERS[kind]))
        elif provenance.is_compiled(value):
            self._changed(value.__wrapped__)
        elif kind is functools.partial:
            function, args, keywords = self._changed((value.func, value.args, value.keywords))
            value.__setstate__((function, args, keywords, vars(value)))
        elif kind is types.FunctionType:
            if self._is_users(value):
                names = {name for code in nested_code(value.__code__) for name in code.co_names}
                used = [x for x in map(value.__globals__.get, names) if inspect.ismodule(x)]
                spaces = [value.__globals__, *map(vars, filter(self._is_users, used))]
                yield from ((space, name) for space in spaces for name in names & space.keys())
                yield from ((value, name) for name in ("__defaults__", "__kwdefaults__"))
            yield from ((cell, storage.CELL) for cell in value.__closure__ or ())
        elif isinstance(value, type):
            users = filter(self._is_users, value.__mro__)
            yield from ((base, name) for base in users for name in list(vars(base)))
        elif kind is types.SimpleNamespace or self._is_users(kind) or _is_model(kind):
            self._changed(kind)
            slots = (
                name
                for base in kind.__mro__
                for name, x in vars(base).items()
                if inspect.ismemberdescriptor(x)
            )
            yield from ((value, name) for name in (*storage.namespace(value), *slots))

    def _is_users(self, value: object) -> bool:
        name = value.__name__ if inspect.ismodule(value) else provenance.module_of(value)
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or package == "tostatic":
            return package == self.package
        path = getattr(sys.modules.get(name), "__file__", None) or ""
        return package == self.package or not path.startswith(_INSTALLED)


def _is_model(kind: type) -> bool:
    """Whether it is a class of Flax, Equinox or the like, whose arrays are JAX's."""
    return provenance.package_of(kind) in provenance.TRACED and not provenance.is_opaque_class(kind)
