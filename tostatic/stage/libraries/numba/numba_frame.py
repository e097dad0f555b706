"""What the hooks of converted code mean inside a function of Numba's."""

from __future__ import annotations

import contextlib
import inspect
import operator
import random
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tostatic.base import numba_internals
from tostatic.base.numba_internals import Type
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import calls, choices, heap, locations, operations, provenance
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.records import BINARY
from tostatic.stage.libraries.numba import machine_numbers, overloads
from tostatic.stage.libraries.numba.machine_numbers import (
    USE_HOST_CALL,
    converted,
    is_numeric,
    settled,
    usual,
)
from tostatic.stage.libraries.numba.overloads import Overload
from tostatic.stage.numbers import error_modes
from tostatic.stage.numbers.scalars import is_number
from tostatic.stage.python import frame, functions, operators, variables
from tostatic.transpile import plain
from tostatic.transpile.plain import Thunk


class _Call(NamedTuple):
    """cells: the variables of each frame that has begun. The first are the overload's own."""

    overload: Overload
    error_model: str
    cells: list[dict[str, types.CellType]]


class _Running(PerAttempt):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


_running = _Running()


def is_inside() -> bool:
    return bool(_running.calls)


@contextlib.contextmanager
def inside(overload: Overload, error_model: str) -> Iterator[None]:
    _running.calls.append(_Call(overload, error_model, []))
    try:
        with error_modes.muted():
            yield
    finally:
        _running.calls.pop()


def call_source(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    if inspect.isgeneratorfunction(function):
        raise Refusal(f"Numba's generator `{function.__name__}`", USE_HOST_CALL)
    return functions.call_with_frame(Frame, function, args, kwargs)


def _frozen(owner: object, name: str, value: object) -> object:
    return _running.calls[-1].overload.read(owner, name, value)


def _as_joined(value: object, type_at: Callable[[int], Type | None]) -> object:
    """Numba widens where paths join, even if only one of them can be taken."""
    is_apt = is_number(value) or isinstance(value, tuple)
    where = locations.here(directly=True) if is_apt else None
    kind = type_at(where.line) if where else None
    return value if kind is None else converted(value, kind)


def _as_chosen(value: object) -> object:
    return _as_joined(value, _running.calls[-1].overload.of_conditional)


def _step(function: Callable[..., object], *operands: object) -> object:
    def step() -> object:
        given, call = [choices.single(usual(x)) for x in operands], _running.calls[-1]
        if not all(map(is_numeric, given)):
            return usual(calls.call(function, *given))
        return machine_numbers.apply(call.overload.dispatcher, call.error_model, function, *given)

    return choices.deciding(step)


def _call_helper(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    """A function that is defined inside is a part of its caller, and so is one that is inlined."""
    overload, error_model, cells = _running.calls[-1]
    if not heap.is_made(function):
        if not numba_internals.is_jitable(overload.dispatcher, function):
            raise Refusal(f"`{function.__name__}`, for which Numba has other code", USE_HOST_CALL)
        error_model = "python"
        if not any(map(callable, (*args, *kwargs.values()))):
            typed = machine_numbers.signature(overload.dispatcher, function, args, kwargs)
            if own := numba_internals.helper_for(overload.dispatcher, function, typed):
                with inside(overloads.of(own, typed), error_model):
                    return converted(call_source(function, args, kwargs), typed.return_type)
    with inside(overload, error_model):
        _running.calls[-1].cells.extend(cells[:1])
        return call_source(function, args, kwargs)


def _uses_global_state(function: object) -> bool:
    name = getattr(function, "__name__", "")
    return any(function is vars(module).get(name) for module in (random, np.random))


def _call(args: Args, kwargs: Keywords, function: Any) -> object:
    if not kwargs and machine_numbers.is_step(function, len(args)):
        return _step(function, *args)
    if _uses_global_state(function):
        what = "a draw from Numba's own random state, which only Numba can reach"
        raise Refusal(what, USE_HOST_CALL)
    if function is numba_internals.prange():
        function = range
    elif provenance.package_of(function) == "numpy":
        args = tuple(map(machine_numbers.as_numpy, args))
    elif inspect.isfunction(function) and not provenance.is_ours(function):
        return settled(_call_helper(function, args, kwargs))
    return settled(usual(calls.call(function, *args, **kwargs)))


class _Cells(variables.StagedCells):
    def __init__(self, own: Thunk, free: Thunk) -> None:
        super().__init__(own, free)
        _running.calls[-1].cells.append(self.own)

    def load(self, name: str) -> object:
        cell = self.cells.get(name)
        if cell is None and name in self.globals:
            return _frozen(self.globals, name, self.globals[name])
        if cell is not None and not heap.is_made(cell):
            return _frozen(cell, name, storage.load(cell, storage.CELL))
        value, call = settled(usual(super().load(name))), _running.calls[-1]
        is_outermost = cell is not None and call.cells[0].get(name) is cell
        return _as_joined(value, partial(call.overload.widened, name)) if is_outermost else value

    def store(self, name: str, value: object) -> None:
        if (kind := _running.calls[-1].overload.dispatcher.locals.get(name)) is not None:
            value = converted(value, kind)
        super().store(name, usual(value))


class _On(operators.On):
    def __getattribute__(self, name: str) -> object:
        owner = operators.inside(self)
        if isinstance(owner, types.ModuleType) and not provenance.is_fixed(owner):
            return _frozen(owner, name, getattr(owner, name))
        return usual(operators.On.__getattribute__(self, name))

    def __getitem__(self, key: object) -> object:
        return usual(operations.get_item(operators.inside(self), key))

    def __setitem__(self, key: object, value: object) -> None:
        def store() -> None:
            owner, item = choices.single(operators.inside(self)), choices.single(usual(value))
            if isinstance(owner, NDArray) and is_numeric(item):
                item = machine_numbers.cast(item, owner.dtype)
            operations.set_item(owner, key, item)

        choices.deciding(store)


class _Updating(_On):
    def __getattribute__(self, name: str) -> object:
        return _On(_On.__getattribute__(self, name))

    def __getitem__(self, key: object) -> object:
        return _On(_On.__getitem__(self, key))


def _forward(function: Callable[..., object]) -> Callable[..., object]:
    return lambda proxy, *others: _step(function, operators.inside(proxy), *others)


for _name in (*BINARY, *(f"i{name}" for name in BINARY), "neg", "pos", "invert"):
    setattr(_On, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))


class Frame(frame.Frame):
    on, updating, cells = _On, _Updating, _Cells  # type: ignore[assignment]

    def with_(self, manager: object, body: object) -> None:
        raise Refusal("a `with` block of Numba's, such as `objmode`", USE_HOST_CALL)

    def if_(self, test: object, then: Thunk, otherwise: Thunk | None) -> object:
        return _as_chosen(super().if_(test, then, otherwise))

    def and_(self, *operands: Thunk) -> object:
        return _as_chosen(super().and_(*operands))

    def or_(self, *operands: Thunk) -> object:
        return _as_chosen(super().or_(*operands))

    def compare(self, left: object, symbol: str, right: object) -> object:
        if symbol in operators.COMPARISONS:
            return super().compare(left, symbol, right)
        return _step(plain.COMPARISONS[symbol], left, right)

    def update(self, target: object, name: str, value: object) -> object:
        return _step(getattr(operator, f"i{name}"), target, value)

    def call(self, function: object) -> object:
        return lambda *args, **kwargs: choices.split(function, partial(_call, args, kwargs))
