"""What of the caller's an iterator might read or change, as far as its code and its values tell.

A program reads the caller's objects as it begins and writes them as it ends. An iterator runs in
between, so the two must not share what either changes.
"""

from __future__ import annotations

import collections
import dis
import gc
import itertools
import sys
import sysconfig
import types
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from tostatic.runtime import storage

_INSTALLED = tuple(map(sysconfig.get_path, ("purelib", "platlib", "stdlib")))
_SAMPLE, _MOST = 64, 10_000
_IMPLICIT = {"__iter__", "__next__", "__getitem__", "__len__", "__call__", "__getattr__"}
_INERT = (str, bytes, int, float, np.generic, types.FrameType, types.CodeType)
_PORTABLE = {"builtins", "collections", "itertools", "math", "numpy"}  # The same on any thread.
# Error modes belong to a context, and the rest can reach anything.
_UNCLEAR = {"errstate", "seterr", "getattr", "globals", "vars", "eval", "exec", "__import__"}


def behaviour_of(iterator: object) -> object:
    """Iterators with the same one are taken to reach the same things."""
    return getattr(iterator, "gi_code", type(iterator))


class Reach:
    """names: those that its code mentions. It can reach no attribute by any other.

    most: for a thorough look, the objects that it may take. Any other takes a few items of each
    container, and no special method that iterating does not call for.
    """

    def __init__(self, iterator: object, most: int | None = None) -> None:
        self._is_thorough, self._sample, self._imports = bool(most), most or _SAMPLE, False
        self.names, self.arrays = set(_IMPLICIT), list[np.ndarray]()
        self.objects: dict[int, object] = {}
        self._namespaces: dict[int, Any] = {}
        pending = [iterator]
        while pending and len(self.objects) < (most or _MOST):
            if id(value := pending.pop()) not in self.objects and not isinstance(value, _INERT):
                self.objects[id(value)] = value
                pending += self._parts(value)
            if not pending:  # Each function that is found may mention more attributes.
                named = (x[name] for x in self._namespaces.values() for name in self.names & {*x})
                pending = [x for x in named if id(x) not in self.objects]
                pending = [x for x in pending if not isinstance(x, _INERT)]
        self.is_whole = not pending

    @property
    def is_portable(self) -> bool:
        """Whether it can reach only plain data, NumPy, and the user's code that uses those."""
        is_plain = self.is_whole and not self._imports and self.names.isdisjoint(_UNCLEAR)
        return is_plain and all(map(_is_portable, self.objects.values()))

    def has(self, owner: Any, key: Hashable) -> bool:
        """Whether it has this place. A key of `...` means an array's data."""
        if key is ...:
            return any(np.may_share_memory(owner, array) for array in self.arrays)
        is_reached = id(owner) in self.objects or id(owner) in self._namespaces
        return is_reached and (type(key) is not str or key == storage.CELL or key in self.names)

    def _parts(self, value: Any) -> Iterable[object]:
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return value.flat if value.dtype.hasobject else ()
        if isinstance(value, types.FunctionType):
            if not value.__code__.co_filename.startswith(_INSTALLED):
                self._note_names(value.__code__)
                self._namespaces[id(value.__globals__)] = value.__globals__
            return *(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__
        if isinstance(value, types.ModuleType):
            if not (getattr(value, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED):
                self._namespaces[id(vars(value))] = vars(value)
            return ()
        if isinstance(value, type):
            if storage.is_python_class(value):
                self._namespaces[id(value)] = vars(value)
                special = (name for name in vars(value) if name.startswith("__"))
                self.names.update(special if self._is_thorough else ())
            return value.__mro__
        if isinstance(value, (tuple, list, set, dict, collections.deque)):
            return itertools.islice(
                value.values() if isinstance(value, dict) else value, self._sample
            )
        if storage.is_python_class(type(value)) and hasattr(value, "__dict__"):
            self._namespaces[id(vars(value))] = vars(value)
            return (type(value),)
        return gc.get_referents(value)

    def _note_names(self, code: types.CodeType) -> None:
        self.names.update(code.co_names)
        self._imports |= dis.opmap["IMPORT_NAME"] in code.co_code[::2]
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._note_names(inner)


def _is_portable(value: object) -> bool:
    if isinstance(value, types.FunctionType):
        module = value.__globals__.get("__name__")
    elif isinstance(value, types.ModuleType):
        module = value.__name__
    else:
        has_own = isinstance(value, (type, types.BuiltinFunctionType))
        module = (value if has_own else type(value)).__module__
    if (module or "builtins").partition(".")[0] in _PORTABLE:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module == "__main__" or (file is not None and not file.startswith(_INSTALLED))
