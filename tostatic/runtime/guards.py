"""Generates the function that tells whether a program fits a call, and gathers its inputs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

# Given the function, its positional and its keyword arguments, either the program's inputs and
# the outside objects that it needs, or a description of the first thing that has changed.
Matcher = Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[list[Any], list[Any]] | str]


class GuardWriter:
    """The user's text reaches the code only through `repr`, or as a constant.

    apart: variables that must hold different objects.
    """

    def __init__(self) -> None:
        self.lines: dict[str, None] = {}
        self.namespace: dict[str, Any] = {}
        self.names: dict[int | str, str] = {}
        self.described: list[str] = []
        self.kept: dict[str, int] = {}
        self.apart: list[str] = []

    def constant(self, value: Any) -> str:
        if id(value) not in self.names:
            name = self.names[id(value)] = f"c{len(self.namespace)}"
            self.namespace[name] = value
        return self.names[id(value)]

    def bind(self, code: str) -> str:
        if code.isidentifier():
            return code
        if code not in self.names:
            self.names[code] = f"v{len(self.lines)}"
            self.lines[f"{self.names[code]} = {code}"] = None
        return self.names[code]

    def alias(self, value: Any, code: str) -> str:
        """Let `code` stand for this object, unless it is a constant already."""
        if id(value) not in self.names:
            self.constant(value)  # So that no other object gets its id.
            self.names[id(value)] = self.bind(code)
        return self.names[id(value)]

    def require(self, condition: str, what: str) -> None:
        if (line := f"if not ({condition}): return {what!r}") not in self.lines:
            self.lines[line] = None
            self.described.append(what)

    def require_identity(self, name: str, value: Any, what: str) -> None:
        try:
            code = f"{self.constant(weakref.ref(value))}()"
        except TypeError:
            code = self.constant(value)
        self.require(f"{name} is {code}", what)

    def require_jax_array(self, name: str, value: Any, what: str) -> None:
        """A tracer and an array of the same type share a program."""
        type, same = self.constant(jax.typeof(value)), self.constant(_has_type)
        self.require(f"(getattr({name}, 'aval', None) is {type} or {same}({name}, {type}))", what)

    def require_distinct(self, names: Sequence[str]) -> None:
        if len(names) > 1:
            ids = ", ".join(f"id({name})" for name in names)
            self.require(f"len({{{ids}}}) == {len(names)}", "which objects are the same")

    def keep(self, name: str) -> int:
        """Have the matcher give back this variable, and say at which position."""
        return self.kept.setdefault(name, len(self.kept))

    def finish(self, inputs: Sequence[str]) -> Matcher:
        self.require_distinct(self.apart)
        lines = [*self.lines, f"return [{', '.join(inputs)}], [{', '.join(self.kept)}]"]
        source = "def match(function, args, kwargs):\n" + "".join(f"  {line}\n" for line in lines)
        namespace = dict(self.namespace)
        exec(compile(source, "<guards>", "exec"), namespace)
        return namespace.pop("match")


def _has_type(value: Any, type: Any) -> bool:
    return isinstance(value, (jax.Array, jax.core.Tracer)) and jax.typeof(value) == type
