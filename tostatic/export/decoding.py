"""From a manifest to Python values, recipes and patterns. See docs/file_format.md.

A file can refer only to what `schema` lists: reading one imports nothing and runs no step.
"""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Sequence
from typing import Any

from tostatic.base.spec import InputSpec
from tostatic.export import patterns, schema
from tostatic.export.container import DTYPES, VERSION, Manifest
from tostatic.export.saved import STATE, SavedEntry, SavedFile
from tostatic.export.schema import BASES, NAMES, STEPS
from tostatic.ir.program import Location
from tostatic.runtime import steps, storage


def decoded(manifest: Manifest, arrays: Sequence[object], version: int = VERSION) -> SavedFile:
    """Raises any builtin exception for what is malformed."""
    decode, modules = _Decoder(arrays, manifest["steps"], version).decode, set[int]()

    def entry(fields: Manifest) -> SavedEntry:
        values = {
            k: x if k in ("strict", "later", "others") else decode(x) for k, x in fields.items()
        }
        if "others" in values:
            values["others"] = list(map(entry, values["others"]))
        if isinstance(values.get("strict"), dict):
            values["strict"] = entry(values["strict"])
        if values.get("later") is not None:
            values["later"] = entry(values["later"])
        made = schema.entry_of(values, version)
        if id(made.module) in modules:
            raise ValueError("two entry points have one program")
        modules.add(id(made.module))
        return made

    entries = {name: entry(fields) for name, fields in manifest["entries"].items()}
    weights = {name: decode(value) for name, value in manifest["weights"].items()}
    written = (x.key for e in entries.values() for x in e.plan.writes if x.owner == STATE)
    untrained = manifest["untrained"] if version >= 5 else dict.fromkeys(written)
    return SavedFile(entries, weights, manifest["jax"], list(map(str.__str__, untrained)))


class _Decoder:
    def __init__(self, arrays: Sequence[Any], table: Sequence[Any], version: int) -> None:
        self.arrays, self.steps = arrays, list[Any]()
        self._classes = functools.cache(_stand_in)
        for name, *operands in table:
            step = STEPS[name]
            if step.since > version or len(operands) != len(step.operands.split()):
                raise ValueError(f"version {version} has no {name} with {len(operands)} operands")
            self.steps.append(functools.partial(step.function, *self.decode(operands)))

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
            case "spec", [tuple(axes), str(dtype), name, bool(stops), str(library)] if _plain(axes):
                return InputSpec(axes, DTYPES.get(dtype, dtype), name, stops, library)
            case "code", str(name):
                return patterns.Code(name)
            case "method", [function, owner]:
                return types.MethodType(function, owner)
            case "keywords", [function, names]:
                return steps.WithKeywords(function, names)
            case "class", [str(name), base, list(fields)] if base in BASES and _plain(fields):
                return self._classes(name, base, *fields)
            case "record", [kind, [file, line, function, columns]] if kind is Location:
                return Location(file=file, line=line, function=function, columns=columns)
            case "record", [kind, list(items)]:
                return tuple.__new__(kind, items)
            case "object", [kind, maxlen, list(contents), list(fields)]:
                made = steps.instance(0, kind, maxlen, (), steps.Run(()))
                if storage.container_base(kind):
                    storage.fill(made, _pairs(contents) if isinstance(made, dict) else contents)
                for name, value in _pairs(fields).items():
                    storage.store(made, str.__str__(name), value)
                return made
        raise ValueError(f"a value tagged {tag!r:.40} is malformed")


def _pairs(items: Any) -> dict[Any, Any]:
    """Unlike `dict`, it reads no further than the third part of an item that is too long."""
    return {key: value for key, value in items}  # noqa: C416


def _plain(items: Sequence[Any]) -> bool:
    return len(items) < 999 and all(isinstance(item, int | str | None) for item in items)


def _stand_in(name: str, base: type, *fields: str) -> type:
    if fields:
        return collections.namedtuple(name, fields, rename=True)
    return type(name, (base,), {})
