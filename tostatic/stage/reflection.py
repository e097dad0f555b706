"""Guards for what a program learns by importing, or by looking at a class or a function."""

from __future__ import annotations

import types
from typing import Any

from tostatic.stage.state import now


def require_same_import(module: str, names: tuple[str, ...], package: str | None) -> None:
    """Each call imports again, as plain code does: a package may be installed, or mocked."""
    with now.suspended():
        now.outside.require_answer(imports, None, module, names, package)


def imports(_: None, module: str, names: tuple[str, ...], package: str | None) -> object:
    name = module.lstrip(".")
    try:
        found = __import__(
            name, {"__package__": package}, None, names or ("__name__",), len(module) - len(name)
        )
    except Exception as error:
        return type(error)
    return found, [hasattr(found, name) for name in names]


def require_same_names(owner: Any) -> None:
    """For `dir`."""
    now.outside.require_answer(
        dir, owner if owner in now.outside or isinstance(owner, type) else type(owner)
    )


def require_same_defaults(function: Any) -> None:
    guards, function = now.outside.guards, getattr(function, "__func__", function)
    if isinstance(function, types.FunctionType):
        for name in ("__defaults__", "__kwdefaults__"):
            code, what = f"{guards.constant(function)}.{name}", f"{function.__qualname__}.{name}"
            guards.require_identity(code, getattr(function, name), what)


def require_as_made(kind: type) -> None:
    """Calls share a class that the function defines, until something changes it."""
    now.outside.guards.constant([*vars(kind).values()])  # So that no id is used again.
    now.outside.require_answer(_attributes, kind)


def _attributes(kind: type) -> dict[str, int]:
    """Python itself adds special ones, as they are first needed."""
    return {name: id(value) for name, value in vars(kind).items() if not name.startswith("__")}
