"""From Python values, recipes and patterns to a manifest. See docs/file_format.md."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base.spec import InputSpec
from tostatic.errors import Refusal
from tostatic.export import patterns, schema
from tostatic.export.container import DTYPES, Array, Manifest
from tostatic.export.saved import SavedEntry, SavedFile
from tostatic.export.schema import BASES, NAME_OF, STEPS, nearest
from tostatic.ir.program import Location
from tostatic.runtime import arena, steps, storage
from tostatic.runtime.steps import Build, Fields
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.core import anatomy

_STEP_NAMES = {step.function: name for name, step in STEPS.items()}
_CLOSED = (functools.partial, types.CellType)
_FIELD_HOLDERS = (slice, range, types.MethodType)  # They keep their arguments, and call none.
_PLAIN = (
    "Arguments, results and state may be arrays, numbers, strings and None, in tuples, containers "
    "and simple objects. Bind any other argument with `functools.partial`."
)


def encoded(file: SavedFile) -> tuple[Manifest, list[Array]]:
    """The manifest, and the arrays that it points to."""

    def entry(saved: SavedEntry) -> Manifest:
        return {name: field(name, x.of(saved)) for name, x in schema.FIELDS.items()}

    def field(name: str, value: Any) -> Any:
        if name == "others":
            return list(map(entry, value))
        return entry(value) if isinstance(value, SavedEntry) else encoder.encode(value)

    encoder = Encoder()
    return {
        "jax": file.jax_version,
        "weights": {name: encoder.encode(value) for name, value in file.weights.items()},
        "untrained": list(file.untrained),
        "entries": {name: entry(saved) for name, saved in file.entries.items()},
        "steps": encoder.steps,
    }, encoder.arrays


def _worded(key: int, kind: type, args: Build, fields: Fields) -> tuple[object, ...]:
    """An exception whose class words its message can be saved if that message is fixed."""
    try:
        message = str(steps.exception(key, kind, args, fields, steps.Run(())))
    except IndexError:  # It has asked for one of the program's outputs.
        return key, kind, args, fields
    where = [(name, field) for name, field in fields if name == "__traceback__"]
    return key, nearest(kind), functools.partial(steps.constant, (message,)), where


class Encoder:
    """arrays, steps: the tables that encoded values point into. kept: what recipes have used."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.steps: list[Any] = []
        self.kept: set[int] = set()
        self._known: dict[int, tuple[Any, Any]] = {}
        self._open: set[int] = set()
        # Whether a recipe would call the code, so that no stand-in will do.
        self._is_called = False

    def each(self, values: Iterable[object]) -> list[Any]:
        return list(map(self.encode, values))

    def encode(self, value: object) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if id(value) in NAME_OF:
            return {"name": NAME_OF[id(value)]}
        if id(value) in self._open:
            raise Refusal("an object that contains itself", "Break the cycle.")
        if id(value) in self._known:
            return self._known[id(value)][1]
        self._open.add(id(value))
        encoded = self._encode(value)
        self._open.remove(id(value))
        if isinstance(value, (functools.partial, np.ndarray, jax.Array)):
            self._known[id(value)] = value, encoded
        return encoded

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return self.each(value)
        if kind in (float, bytes):
            return {kind.__name__: value.hex()}
        if kind is complex:
            return {"complex": self.each((value.real, value.imag))}
        if kind in (tuple, frozenset):
            return {kind.__name__: self.each(value)}
        if isinstance(value, np.dtype) and DTYPES.get(value.name) == value:
            return {"dtype": value.name}
        if kind in (np.ndarray, np.memmap) or isinstance(value, (np.generic, jax.Array)):
            if not isinstance(value.dtype, np.dtype) or value.dtype in DTYPES.values():
                self.arrays.append(value)
                return {
                    "scalar" if isinstance(value, np.generic) else "array": len(self.arrays) - 1
                }
        elif kind is InputSpec:
            fields = value.shape, str(value.dtype), value.name, value.stop_gradient, value.library
            return {"spec": self.each(fields)}
        elif kind is functools.partial and value.func in _STEP_NAMES:
            return self._step(value.func, value.args)
        elif kind is steps.WithKeywords:
            return {"keywords": self.each((value.function, value.names))}
        elif isinstance(value, tuple):
            if isinstance(value, Location):
                value = os.path.basename(value.file), value.line, value.function, value.columns
            return {"record": [self.kind(kind), self.each(value)]}
        elif kind is types.MethodType:
            return {"method": self.each((value.__func__, value.__self__))}
        elif patterns.is_code(value) and not self._is_called:
            return {"code": patterns.saved_name(value)}
        elif anatomy.is_object(value) and not isinstance(value, _CLOSED):
            return {"object": self._object(value)}
        name = getattr(value, "__qualname__", None)
        raise Refusal(f"`{name}`" if name else f"a value of type {kind.__name__}", _PLAIN)

    def _object(self, value: object) -> list[Any]:
        fields = {key: storage.load(value, key) for key in storage.own_fields(value)}
        data = fields.pop(CONTENTS, Items(())).data
        contents = map(list, data.items()) if isinstance(data, dict) else data
        named = [[key, self.encode(field)] for key, field in fields.items()]
        return [self.kind(type(value)), getattr(data, "maxlen", None), self.each(contents), named]

    def _step(self, step: Any, operands: Sequence[Any]) -> Any:
        if step is steps.constant and type(span := operands[0]) is range:
            # As a value, a range would let a few bytes of a file ask for any amount of memory.
            ends = [functools.partial(step, x) for x in (span.start, span.stop, span.step)]
            step, operands = steps.apply, (range, ends)
        if step is steps.exception and operands[1].__str__ is not nearest(operands[1]).__str__:
            operands = _worded(*operands)
        if step is steps.constant and patterns.is_code(x := operands[0]) and id(x) not in NAME_OF:
            step = patterns.given
        if step is steps.once:  # An array is not the view that is being made of it.
            key, aliases, make = operands
            operands = key, [x for x in aliases if id(x[1]) not in self._open], make
        makes_class = step in (steps.tuple_of, steps.instance, steps.exception, arena.instance)
        before = self._is_called
        self._is_called |= step is steps.apply and operands[0] not in _FIELD_HOLDERS
        self._is_called |= step is steps.view_or_copy
        encoded = [
            self.kind(x) if makes_class and isinstance(x, type) else self.encode(x)
            for x in operands
        ]
        self._is_called = before
        self.kept.update(operands if step is steps.kept else ())
        self.steps.append([_STEP_NAMES[step], *encoded])
        return {"step": len(self.steps) - 1}

    def kind(self, kind: type) -> Any:
        """A class that the file cannot name becomes its nearest builtin, or a bare stand-in."""
        if id(kind) in NAME_OF:
            return self.encode(kind)
        base, is_error = nearest(kind), issubclass(kind, BaseException)
        if self._is_called or (is_error and kind.__str__ is not base.__str__):
            raise Refusal(
                f"text that the class `{kind.__name__}` makes at run time",
                "Write the text with an f-string of numbers and arrays.",
            )
        if is_error:
            return self.encode(base)
        if base not in BASES or callable(vars(kind).get("__missing__")):
            raise Refusal(f"a value of type {kind.__name__}", _PLAIN)
        fields = list(getattr(kind, "_fields", ())) if base is tuple else []
        return {"class": [kind.__name__, self.encode(base), fields]}
