"""Straight-line Python for the usual call of a pure routine, at a tenth of the general way's cost.

It knows one form of result. For anything else, exceptions included, it gives None, and the general
way makes the call again.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tostatic.base.numpy_internals import call_quietly
from tostatic.base.python_internals import IN_ONE_LIST
from tostatic.runtime import steps
from tostatic.runtime.host_functions import HostFunction
from tostatic.runtime.library_calls import Hole, LibraryCall, Operands, is_same, is_shared
from tostatic.runtime.result_forms import Form, Variant, has_held_base

# It is given the kernel's views, and whoever serves the run, if that is needed.
Shortcut = Callable[[list[Any], Any], list[np.ndarray] | None]
Own = Callable[[Any, np.dtype], np.ndarray]
_ROLES = {"number", "numpy", "constant", "given", "nest", "object"}


def shortcut(function: HostFunction, own: Own) -> Shortcut | None:
    """own: makes an array that the kernel can take."""
    operands, form = function.build, function.flatten
    if not (isinstance(operands, Operands) and isinstance(form, Form) and len(form.variants) == 1):
        return None
    (variant,) = form.variants
    is_simple = all(x.role in _ROLES for x in variant.parts)
    if not (function.is_draw and operands.routine.may_repeat and is_simple):
        return None
    return _Writer(operands.routine, variant, own).function(function, operands, form)


class _Writer:
    """Values get into the text only as names. facts, leaves: the expression for each."""

    def __init__(self, routine: LibraryCall, variant: Variant, own: Own) -> None:
        self.routine, self.variant = routine, variant
        self.names: dict[str, Any] = {"np": np, "count": sys.getrefcount, "own": own}
        self.lines: list[str] = []
        self.facts = [f"v{routine.count + at}" for at in range(variant.given)]
        self.leaves: list[str] = []

    def name(self, value: object) -> str:
        self.names[name := f"k{len(self.names)}"] = value
        return name

    def require(self, *conditions: str) -> None:
        self.lines.append(f"if not ({' and '.join(conditions)}): return None")

    def function(self, function: HostFunction, operands: Operands, form: Form) -> Shortcut:
        self._operands(operands)
        self._call()
        self._result("box", 0, iter(range(len(self.variant.parts))), "False")
        self._writes()
        for at, (fact, first) in enumerate(zip(self.facts, self.variant.ties)):
            if at in self.variant.fixed:
                self.require(f"{fact} == {self.variant.fixed[at]:d}")
            elif at != first and at >= self.variant.given:
                self.require(f"{fact} == {self.facts[first]}")
        results = []
        for position, is_fact, shape, dtype, open_axes in form.slots:
            value = (self.facts if is_fact else self.leaves)[position]
            for axis in np.flatnonzero(open_axes):
                self.require(f"{value}.shape[{axis:d}] <= {shape[axis]:d}")
            role = "number" if is_fact else self.variant.parts[position].role
            value = f"server.streams.add({value})" if role == "object" else value
            make = "own" if role == "numpy" else "np.array"
            results.append(f"{make}({value}, {self.name(dtype)})")
        results += ["np.array(-1)"] * function.catches
        body = "".join(f"  {line}\n" for line in (*self.lines, f"return [{', '.join(results)}]"))
        text = f"def shortcut(given, server):\n try:\n{body} except Exception:\n  return None"
        exec(compile(text, __file__, "exec"), self.names)
        return self.names["shortcut"]

    def _operands(self, operands: Operands) -> None:
        arrays, run = {x.position: x for x in self.routine.arrays}, self.name(steps.Run)
        for at, part in enumerate[Any](operands.parts):
            # A kernel gives an array with its true sizes, so there is no padding to cut.
            part = part.args[0] if part.func is steps.box and not part.args[-1] else part
            inner = part.args[-1] if part.func in (steps.numpy_array, steps.number) else None
            if inner and inner.func is steps.constant:
                value = self.name(part(steps.Run(())))
            elif inner and inner.func is steps.output:
                is_python = part.func is steps.number and part.args[0]
                value = f"given[{inner.args[0]:d}]" + ".item()" * is_python
            else:
                state = "*((server.kept, server.streams) if server else ())"
                value = f"{self.name(part)}({run}(given, {state}))"
            if at not in arrays:
                self.lines.append(f"v{at} = {value}")
                continue
            make, (_, axes, is_writeable) = "asarray" if self.routine.lends else "array", arrays[at]
            turn = f".transpose({self.name(axes)})" * bool(axes)
            self.lines += [f"o{at} = {value}", f"v{at} = np.{make}(o{at}, None, order='C'){turn}"]
            if self.routine.lends or not is_writeable:
                self.lines.append(f"v{at}.setflags(False)")

    def _call(self) -> None:
        routine = self.routine

        def text(x: object) -> str:
            return f"v{x.position}" if type(x) is Hole else self.name(x)

        self.lines.append(f"values = [{', '.join(f'v{at}' for at in range(routine.count))}]")
        if routine.has_nests:
            self.lines.append(f"box = [{self.name(routine.on)}(values)]")
            return
        args = "".join(f"{text(x)}, " for x in routine.args)
        named = ", ".join(f"{self.name(key)}: {text(x)}" for key, x in routine.kwargs.items())
        call = f"{self.name(call_quietly)}({self.name(routine.function)}, ({args}), {{{named}}})"
        self.lines.append(f"box = [{call}]")

    def _result(self, items: str, index: int, positions: Iterator[int], in_held: str) -> None:
        """It is `items` at this index. in_held: whether others refer to a nest around it."""
        part, x = self.variant.parts[at := next(positions)], f"r{at}"
        self.leaves.append(x)
        if part.role in ("numpy", "nest"):
            self.lines.append(
                f"h{at} = {in_held} or [*map(count, {items})][{index}] > {IN_ONE_LIST}"
            )
        self.lines.append(f"{x} = [*{items}][{index}]")
        is_unshared = (
            "True" if at in self.variant.held else f"not {self.name(is_shared)}(values, {x})"
        )
        if part.role == "constant":
            self.require(f"{x} is {self.name(part.detail)}")
        elif part.role == "given":
            self.require(f"{x} is v{self.routine.arrays[part.detail].position}")
        elif part.role in ("number", "object"):
            self.require(f"type({x}) is {self.name(part.kind)}")
        elif part.role == "nest":
            is_dict = part.kind is dict
            form = f"{'tuple' if is_dict else 'len'}({x}) == {self.name(part.detail)}"
            self.require(f"type({x}) is {self.name(part.kind)}", form)
            self.require(f"not h{at} or isinstance({x}, tuple) or {is_unshared}")
            for index in range(len(part.detail) if is_dict else part.detail):
                self._result(x + ".values()" * is_dict, index, positions, f"h{at}")
        else:
            order = f".transpose({self.name(part.detail)})" * bool(part.detail)
            self.require(
                f"type({x}) is np.ndarray and {x}.dtype == {self.name(part.kind)}",
                f"{x}.ndim == {part.ndim:d} and ({x}.ndim < 2 or {x}{order}.flags.c_contiguous)",
            )
            is_held = f"h{at} or not {x}.flags.writeable or {self.name(has_held_base)}({x})"
            self.lines += [
                f"if {is_held}:",
                f" if not ({is_unshared}): return None",
                f" {x} = {x}.copy()",
            ]
            self.facts += [f"{x}.shape[{axis}]" for axis in range(part.ndim)]

    def _writes(self) -> None:
        self.leaves.append("None")  # The dict that holds them.
        for number, (at, axes, is_writeable) in enumerate(self.routine.arrays):
            if number in self.routine.written:
                ndim = self.variant.parts[len(self.leaves)].ndim
                self.facts += [f"v{at}.shape[{axis}]" for axis in range(ndim)]
                self.leaves.append(f"v{at}")
            elif is_writeable and not self.routine.lends:
                turn = f".transpose({self.name(axes)})" * bool(axes)
                self.require(f"{self.name(is_same)}(v{at}, o{at}{turn})")
