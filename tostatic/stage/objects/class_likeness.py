"""Whether two stagings have defined their classes alike.

If so, their programs hand out copies of the same originals. Otherwise `state = step(state)` would
meet a new kind of class after each compilation, and so compile for ever.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

from tostatic.base import python_internals
from tostatic.runtime import storage
from tostatic.stage.core import provenance
from tostatic.transpile.convert import is_nested

_DESCRIBING = ("dataclasses", "typing", "types", "builtins")


class Outline:
    """shape: equal for classes that are alike. met: their parts, in an order that corresponds.

    own: the ids of the parts that the function has made. held: what a descriptor or function holds.
    """

    def __init__(
        self, kinds: Iterable[type], own: Container[int], held: Callable[[Any], list[Any]]
    ) -> None:
        self._own, self._held = own, held
        self._positions: dict[int, int] = {}
        self.met: list[Any] = []
        self.shape = list(map(self._of, kinds))

    def _of(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._positions:
            return self._positions[id(value)]
        is_staged = kind is types.FunctionType and is_nested(value.__code__)
        if id(value) in self._own or is_staged:
            self._positions[id(value)] = len(self.met)
            self.met.append(value)
            return kind, self._of(self._inside(value))
        if kind in (tuple, list, dict, types.MappingProxyType):
            return kind, *map(self._of, value.items() if hasattr(value, "items") else value)
        if kind in (str, bytes, int, float, complex):
            return kind, repr(value)
        if kind is types.FunctionType and provenance.module_of(value) == "collections":
            return value.__code__  # A method of a named tuple, which follows from its fields.
        if isinstance(value, storage.SLOTS):
            return kind, value.__name__
        if kind.__name__ == "_tuplegetter":
            return value.__reduce__()
        if kind is dataclasses.Field or kind.__name__ == "_DataclassParams":
            return kind, *(self._of(getattr(value, name)) for name in kind.__slots__)
        is_value = issubclass(kind, Hashable) and provenance.package_of(kind) in _DESCRIBING
        return (kind, value) if is_value and not provenance.is_users(kind) else ("is", id(value))

    def _inside(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            attributes = [x for x in vars(value).items() if x[0] != "_abc_impl"]
            return [value.__name__, value.__qualname__, value.__bases__, attributes]
        if isinstance(value, types.CellType):
            return [storage.load(value, storage.CELL)]
        if not isinstance(value, types.FunctionType):
            return self._held(value)
        if python_internals.is_generated_method(value):  # The rest follows from the fields.
            return [value.__code__, value.__defaults__, value.__kwdefaults__]
        return [value.__code__, id(value.__globals__), value.__closure__, *self._held(value)]
