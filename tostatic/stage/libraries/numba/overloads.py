"""A function as Numba has compiled it for some types: what it has frozen, and where it widens."""

from __future__ import annotations

import dataclasses
import dis
import functools
import types
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from tostatic.base import numba_internals
from tostatic.base.numba_internals import Dispatcher, Signature, Type
from tostatic.errors import Refusal
from tostatic.stage.core import attempts, outside, provenance
from tostatic.stage.core.attempts import guards
from tostatic.stage.libraries.numba.machine_numbers import USE_HOST_CALL
from tostatic.transpile.source import nested_code

_DATA = (np.ndarray, np.generic, int, float, complex, str, tuple)


@dataclasses.dataclass
class Overload:
    """compiled: one of the dispatcher's `overloads`, if it has one for the types.

    frozen: what it has read from modules and closures, by the id of the owner and the name.
    is_stale: whether that may not be what we find there, or None until Numba has been asked.
    """

    dispatcher: Dispatcher
    typed: Signature
    compiled: Any
    is_stale: bool | None
    frozen: dict[Hashable, object] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        function = self.dispatcher.py_func
        self._told = numba_internals.frozen_variables(self.compiled) if self.compiled else {}
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for name, value in self._told.items():
            self.frozen[id(cells.get(name, function.__globals__)), name] = _frozen_copy(value)
        names = {name for code in nested_code(function.__code__) for name in code.co_names}
        self._freeze(function.__globals__, function.__globals__, names)

    def _freeze(self, owner: object, held: dict[str, Any], names: set[str]) -> None:
        """All at once, since a later staging may take another path, and find other values."""
        for name in names & held.keys():
            is_new, value = (id(owner), name) not in self.frozen, held[name]
            if isinstance(value, types.ModuleType) and not provenance.is_fixed(value):
                self._freeze(value, vars(value), names - {name})
            elif is_new and isinstance(value, _DATA):
                self.frozen[id(owner), name] = _frozen_copy(value)

    def read(self, owner: object, name: str, value: object) -> object:
        """What Numba has seen in a variable that now holds `value`."""
        if (key := (id(owner), name)) not in self.frozen:
            self.frozen[key] = _frozen_copy(value)
        value = self.frozen[key]
        is_told = not isinstance(owner, types.ModuleType) and self._told.get(name) is value
        if isinstance(value, _DATA) and not is_told:
            self._require_fresh()
        return outside.adopt(value, name)

    def _require_fresh(self) -> None:
        """Only its machine code has such a value, so that is compared with what it would be now."""
        if self.is_stale is None:
            with attempts.suspended():
                given = self.dispatcher, self.compiled, self._twin()
                self.is_stale = not numba_internals.compiles_alike(*given)
        if self.is_stale:
            name = self.dispatcher.py_func.__name__
            what = f"Numba's `{name}`, which has frozen a global value that has changed since"
            raise Refusal(what, f"Call its `recompile`, to use the new one. {USE_HOST_CALL}")

    def _twin(self) -> types.FunctionType:
        """The function, with the objects that Numba has told us of in its variables."""
        function, told = self.dispatcher.py_func, self._told
        variables = zip(function.__code__.co_freevars, function.__closure__ or ())
        cells = tuple(types.CellType(told[x]) if x in told else cell for x, cell in variables)
        given = function.__code__, function.__globals__ | told, None, function.__defaults__, cells
        return types.FunctionType(*given)

    @functools.cached_property
    def _joined_types(self) -> dict[tuple[str, int], Type | None]:
        code = self.dispatcher.py_func.__code__
        if set(code.co_code[::2]).isdisjoint(dis.hasjrel):
            return {}
        with attempts.suspended():
            return numba_internals.joined_types(self.dispatcher, self.typed)

    def widened(self, name: str, line: int) -> Type | None:
        """The type that Numba has given a variable there, if paths of several types lead to it.

        It joins them even if constants choose the path. A statement counts at its first line.
        """
        lines = [at for x, at in self._joined_types if x == name and at <= line]
        return self._joined_types[name, max(lines)] if lines else None

    def of_conditional(self, line: int) -> Type | None:
        return self._joined_types.get(("", line))


# By the id of what Numba has compiled. The dispatcher is held weakly there too.
_KNOWN: weakref.WeakKeyDictionary[Dispatcher, dict[int, Overload]] = weakref.WeakKeyDictionary()


def of(dispatcher: Dispatcher, typed: Signature, is_new: bool = False) -> Overload:
    """is_new: Numba has made it just now."""
    key = typed if typed in dispatcher.overloads else typed.args
    compiled, known = dispatcher.overloads.get(key), _KNOWN.setdefault(dispatcher, {})
    source = guards.constant(dispatcher).attribute("overloads").method("get", key)
    guards.identical(source, compiled, f"what Numba has compiled of {dispatcher.py_func.__name__}")
    if id(compiled) not in known or not compiled:
        is_fresh = not compiled or (is_new and not numba_internals.is_from_disk(compiled))
        weak = weakref.proxy(dispatcher)
        known[id(compiled)] = Overload(weak, typed, compiled, False if is_fresh else None)
    return known[id(compiled)]


def _frozen_copy(value: Any) -> object:
    if isinstance(value, np.ndarray) and numba_internals.is_copied(value):
        value = value.copy("K")
        value.flags.writeable = False
    is_changed = type(value) is tuple and any(isinstance(x, (np.ndarray, tuple)) for x in value)
    return tuple(map(_frozen_copy, value)) if is_changed else value
