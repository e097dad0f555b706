"""Python values, recipes and patterns as JSON. See docs/export.md.

A file can refer only to what `vocabulary` lists: reading one imports nothing and runs no step.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
import types
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base.spec import InputSpec
from tostatic.errors import Refusal
from tostatic.export import patterns
from tostatic.export.container import DTYPES
from tostatic.export.vocabulary import BASES, NAMES, STEPS
from tostatic.ir.program import Location
from tostatic.runtime import steps, storage
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage import anatomy

_NAME_OF = {id(value): name for name, value in NAMES.items()}
_STEP_NAMES = {step: name for name, step in STEPS.items()}
_PLAIN = (
    "Arguments, results and state may be arrays, numbers, strings and None, in tuples, containers "
    "and simple objects. Bind any other argument with `functools.partial`."
)


def nearest(kind: type) -> Any:
    """The first of its bases that a file can name."""
    return next((x for x in kind.__mro__ if id(x) in _NAME_OF), types.SimpleNamespace)


def _worded(key: int, kind: type, args: Any, fields: Any) -> tuple[Any, ...]:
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
        self.arrays: list[Any] = []
        self.steps: list[Any] = []
        self.kept: set[int] = set()
        self._known: dict[int, tuple[Any, Any]] = {}
        self._open: set[int] = set()
        self._is_called = (
            False  # Whether a recipe would call the code, so that no stand-in will do.
        )

    def each(self, values: Any) -> list[Any]:
        return list(map(self.encode, values))

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if id(value) in _NAME_OF:
            return {"name": _NAME_OF[id(value)]}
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
            fields = (getattr(value, field.name) for field in dataclasses.fields(value))
            return {"spec": self.each(x if x is not value.dtype else str(x) for x in fields)}
        elif kind is functools.partial and value.func in _STEP_NAMES:
            return self._step(value.func, value.args)
        elif kind is steps.WithKeywords:
            return {"keywords": self.each((value.function, value.names))}
        elif isinstance(value, tuple):
            if isinstance(value, Location):
                value = value._replace(file=os.path.basename(value.file))
            return {"record": [self.kind(kind), self.each(value)]}
        elif kind is types.MethodType:
            return {"method": self.each((value.__func__, value.__self__))}
        elif patterns.is_code(value) and not self._is_called:
            return {"code": patterns.code_name(value)}
        elif anatomy.is_object(value) and not isinstance(
            value, (functools.partial, types.CellType)
        ):
            return {"object": self._object(value)}
        name = getattr(value, "__qualname__", None)
        raise Refusal(f"`{name}`" if name else f"a value of type {kind.__name__}", _PLAIN)

    def _object(self, value: Any) -> list[Any]:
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
        if step is steps.constant and patterns.is_code(x := operands[0]) and id(x) not in _NAME_OF:
            step = patterns.given
        if step is steps.once:  # An array is not the view that is being made of it.
            key, twins, make = operands
            operands = key, [x for x in twins if id(x[1]) not in self._open], make
        makes_class = step in (steps.tuple_of, steps.instance, steps.exception)
        before = self._is_called
        self._is_called |= step is steps.apply and operands[0] not in (
            slice,
            range,
            types.MethodType,
        )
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
        if id(kind) in _NAME_OF:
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


class Decoder:
    """Raises any builtin exception for what is malformed."""

    def __init__(self, arrays: Sequence[Any], table: Sequence[Any]) -> None:
        self.arrays, self.steps = arrays, list[Any]()
        self._classes = functools.cache(_stand_in)
        for name, *operands in table:
            step = STEPS[name]
            if len(operands) + 1 + name.startswith("fit_") != step.__code__.co_argcount:
                raise ValueError(f"the step {name} has {len(operands)} operands")
            self.steps.append(functools.partial(step, *self.decode(operands)))

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return list(map(self.decode, data))
        if not isinstance(data, dict):
            return data
        [(tag, payload)] = data.items()
        match tag, self.decode(payload):
            case "name", str(name):
                return NAMES[name]
            case "float", str(digits):
                return float.fromhex(digits)
            case "bytes", str(digits):
                return bytes.fromhex(digits)
            case "tuple" | "frozenset", list(items):
                return tuple(items) if tag == "tuple" else frozenset(items)
            case "complex", [float(real), float(imaginary)]:
                return complex(real, imaginary)
            case "dtype", str(name):
                return DTYPES[name]
            case "array", int(position):
                return self.arrays[position]
            case "scalar", int(position) if not self.arrays[position].shape:
                return self.arrays[position][()]
            case "step", int(position):
                return self.steps[position]
            case "spec", [tuple(shape), str(dtype), name, bool(stops), str(library)] if _plain(
                shape
            ):
                return InputSpec(shape, DTYPES.get(dtype, dtype), name, stops, library)
            case "code", str(name):
                return patterns.Code(name)
            case "method", [function, owner]:
                return types.MethodType(function, owner)
            case "keywords", [function, names]:
                return steps.WithKeywords(function, names)
            case "class", [str(name), base, list(fields)] if base in BASES and _plain(fields):
                return self._classes(name, base, *fields)
            case "record", [kind, list(items)]:
                return tuple.__new__(kind, items)
            case "object", [kind, maxlen, list(contents), list(fields)]:
                made = steps.instance(0, kind, maxlen, (), steps.Run(()))
                if storage.container_base(kind):
                    storage.fill(made, pairs(contents) if isinstance(made, dict) else contents)
                for name, value in pairs(fields).items():
                    storage.store(made, str.__str__(name), value)
                return made
        raise ValueError(f"a value tagged {tag!r:.40} is malformed")


def pairs(items: Any) -> dict[Any, Any]:
    """Unlike `dict`, it reads no further than the third part of an item that is too long."""
    return {key: value for key, value in items}  # noqa: C416


def _plain(items: Sequence[Any]) -> bool:
    return len(items) < 999 and all(isinstance(item, int | str | None) for item in items)


def _stand_in(name: str, base: type, *fields: str) -> type:
    if fields:
        return collections.namedtuple(name, fields, rename=True)
    return type(name, (base,), {})
