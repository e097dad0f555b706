"""Turns a recipe that runs often into one expression, which is several times as quick."""

from __future__ import annotations

import functools
from typing import Any

from tostatic.runtime import steps
from tostatic.runtime.steps import Build

_DEEPEST = 30  # Python's parser limits the nesting of brackets.


def flattened(build: Build) -> Build:
    """Values get into the text only as names. A step that it does not know is called as it is."""
    names: dict[str, Any] = {}

    def name(value: object) -> str:
        names[label := f"k{len(names)}"] = value
        return label

    def text(build: Any, depth: int) -> str:
        if type(build) is not functools.partial or depth > _DEEPEST:
            return f"{name(build)}(run)"
        step, args = build.func, build.args
        if step is steps.constant:
            return name(args[0])
        if step is steps.kept:
            return f"run.kept[{name(args[0])}]"
        if step is steps.apply or (step is steps.tuple_of and args[0] is tuple):
            parts = "".join(f"{text(part, depth + 1)}, " for part in args[1])
            return f"{name(args[0]) if step is steps.apply else ''}({parts})"
        inner = args[-1] if step in (steps.stream, steps.number) else None
        if getattr(inner, "func", None) is steps.output:
            value = f"run.values[{args[-1].args[0]:d}]"
            if step is steps.stream:
                return f"run.streams[int({value})]"
            return f"{value}.item()" if args[0] else f"{name(build)}(run)"
        return f"{name(build)}(run)"

    return eval(compile(f"lambda run: {text(build, 0)}", __file__, "eval"), names)
