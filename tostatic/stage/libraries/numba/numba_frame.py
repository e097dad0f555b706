"""What the hooks of converted code mean inside a function of Numba's."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import operator
import random
import types
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tostatic.base import numba_internals
from tostatic.base.numba_internals import Dispatcher
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import calls, choices, heap, operations, outside, provenance
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.records import BINARY
from tostatic.stage.libraries.numba import machine_numbers
from tostatic.stage.libraries.numba.machine_numbers import USE_HOST_CALL, is_numeric, usual
from tostatic.stage.numbers import error_modes
from tostatic.stage.python import frame, functions, operators, variables
from tostatic.transpile import plain


@dataclasses.dataclass
class Overload:
    """A function as Numba has compiled it for some types.

    frozen: what it has read from modules and closures, by the id of the owner and the name.
    """

    dispatcher: Dispatcher
    error_model: str
    frozen: dict[Hashable, object]
    local_types: dict[str, numba_internals.Type] = dataclasses.field(default_factory=dict)


class _Running(PerAttempt):
    def __init__(self) -> None:
        self.overloads: list[Overload] = []


_running = _Running()


def is_inside() -> bool:
    return bool(_running.overloads)


@contextlib.contextmanager
def inside(overload: Overload) -> Iterator[None]:
    _running.overloads.append(overload)
    try:
        with error_modes.muted():
            yield
    finally:
        _running.overloads.pop()


def call_source(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    if inspect.isgeneratorfunction(function):
        raise Refusal(f"Numba's generator `{function.__name__}`", USE_HOST_CALL)
    return functions.call_with_frame(Frame, function, args, kwargs)


def _frozen(owner: object, name: str, value: object) -> object:
    """What Numba has seen in a variable that now holds `value`."""
    frozen = _running.overloads[-1].frozen
    if (id(owner), name) not in frozen:
        frozen[id(owner), name] = frozen_copy(value)
    return outside.adopt(frozen[id(owner), name], name)


def frozen_copy(value: Any) -> object:
    if isinstance(value, np.ndarray) and numba_internals.is_copied(value):
        value = value.copy("K")
        value.flags.writeable = False
    return tuple(map(frozen_copy, value)) if type(value) is tuple else value


def _step(function: Callable[..., object], *operands: object) -> object:
    def step() -> object:
        given, overload = [choices.single(usual(x)) for x in operands], _running.overloads[-1]
        if not all(map(is_numeric, given)):
            return usual(calls.call(function, *given))
        return machine_numbers.apply(overload.dispatcher, overload.error_model, function, *given)

    return choices.deciding(step)


def _overload_for(function: types.FunctionType) -> Overload:
    """A function that is defined inside is a part of its caller."""
    caller = _running.overloads[-1]
    if heap.is_made(function):
        return caller
    if not numba_internals.is_jitable(caller.dispatcher, function):
        raise Refusal(f"`{function.__name__}`, for which Numba has other code", USE_HOST_CALL)
    return Overload(caller.dispatcher, "python", caller.frozen)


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
        with inside(_overload_for(function)):
            return call_source(function, args, kwargs)
    return usual(calls.call(function, *args, **kwargs))


class _Cells(variables.StagedCells):
    def load(self, name: str) -> object:
        cell = self.cells.get(name)
        if cell is None and name in self.globals:
            return _frozen(self.globals, name, self.globals[name])
        if cell is not None and not heap.is_made(cell):
            return _frozen(cell, name, storage.load(cell, storage.CELL))
        return usual(super().load(name))

    def store(self, name: str, value: object) -> None:
        if (kind := _running.overloads[-1].local_types.get(name)) is not None:
            value = machine_numbers.converted(value, kind)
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

    def compare(self, left: object, symbol: str, right: object) -> object:
        if symbol in operators.COMPARISONS:
            return super().compare(left, symbol, right)
        return _step(plain.COMPARISONS[symbol], left, right)

    def update(self, target: object, name: str, value: object) -> object:
        return _step(getattr(operator, f"i{name}"), target, value)

    def call(self, function: object) -> object:
        return lambda *args, **kwargs: choices.split(function, partial(_call, args, kwargs))
