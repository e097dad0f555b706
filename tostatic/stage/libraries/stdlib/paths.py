"""The names of files. One that holds a run-time number is made by the host, as any such text is."""

from __future__ import annotations

import dataclasses
import os
import pathlib
import posixpath
import types
from collections.abc import Callable
from typing import Any

from tostatic.runtime.steps import Build
from tostatic.stage.containers import text
from tostatic.stage.core import calls, choices, provenance
from tostatic.stage.core.callees import Args, Effects, Keywords, rule_for
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Symbolic, needs_constant, record
from tostatic.stage.host import services
from tostatic.stage.host.effects import Call
from tostatic.stage.host.services import COUNT, NOTHING, TRUTH
from tostatic.stage.libraries.stdlib import files

Path, PurePath = pathlib.Path, provenance.opaque(pathlib.PurePath)
_KINDS = [PurePath, type(PurePath()), Path, type(Path())]
_OPERATORS = ("__truediv__", "__rtruediv__")
_GIVING_PATHS = (*_OPERATORS, "joinpath", "with_name", "with_stem", "with_suffix", "parent")
_GIVING_TEXT = ("name", "stem", "suffix", "as_posix", "__fspath__")


@record
class RunTimePath(Symbolic):
    """`kind(spelling)`."""

    spelling: object
    kind: type
    static = ("kind",)

    @property
    def python_type(self) -> type:
        return self.kind

    def attribute(self, name: str) -> object:
        if isinstance(found := getattr(self.kind, name), property) and found.fget in _PARTS:
            return calls.call(found.fget, self)
        if not (found in _PARTS or found in _ON_DISK):
            raise needs_constant(self, f"is a path that is asked for its `{name}`")
        return types.MethodType(found, self)

    def special(self, name: str) -> object:
        if name in ("__eq__", "__ne__"):
            raise needs_constant(self, "is a path that is compared")
        return self.attribute(name) if name in _OPERATORS else None

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(self.kind, self.spelling)


def _path(kind: type, spelling: object) -> object:
    return kind(spelling) if type(spelling) is str else RunTimePath(spelling, kind)


@dataclasses.dataclass(frozen=True)
class _Spelt:
    """What `function` gives, as a string."""

    function: Callable[..., object]

    def __call__(self, *parts: object) -> str:
        if (path := self.function(*parts)) is NotImplemented:
            raise TypeError(f"unsupported operand type for /: {type(parts[-1]).__name__!r}")
        return str(path)


def _part(name: str) -> Any:
    found = getattr(PurePath, name)
    return found.fget if isinstance(found, property) else found


_PARTS = {_part(name): name in _GIVING_PATHS for name in (*_GIVING_PATHS, *_GIVING_TEXT)}


@rule_for(*_KINDS, effects=Effects.PURE)
def _make(kind: type, args: Args, kwargs: Keywords) -> object:
    return _path(type(kind()), text.render(_Spelt(kind), *(args or ["."]), **kwargs))


@rule_for(*_PARTS, effects=Effects.PURE)
def _derive(method: Any, args: Args, kwargs: Keywords) -> object:
    kind, spelling = type_of(choices.single(args[0])), text.render(_Spelt(method), *args, **kwargs)
    return _path(kind, spelling) if _PARTS[method] else spelling


@rule_for(os.fspath, posixpath.join, posixpath.basename, posixpath.dirname, posixpath.normpath)
def _spell(function: Any, args: Args, kwargs: Keywords) -> object:
    return text.render(function, *args, **kwargs)


def _found(call: Call) -> object:
    return RunTimePath(services.string(call), type(Path()))


_BY_NAME: dict[str, services.Gives] = {
    **dict.fromkeys(["mkdir", "rmdir", "touch", "unlink"], NOTHING),
    **dict.fromkeys(["exists", "is_file", "is_dir"], TRUTH),
    **dict.fromkeys(["write_text", "write_bytes"], COUNT),
    **dict.fromkeys(["rename", "replace", "resolve", "absolute", "expanduser"], _found),
    "read_text": services.string,
    "open": files.opened,
}
_ON_DISK = {getattr(Path, name): gives for name, gives in _BY_NAME.items()}
services.serve(_ON_DISK)
