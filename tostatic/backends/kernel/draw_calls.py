"""Calls a generator's method straight from a kernel, through CPython's interface."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.backends.kernel import draw_sites
from tostatic.backends.kernel.arrays import Array, View
from tostatic.backends.kernel.boundary import SERVER, Boundary
from tostatic.backends.kernel.code import BOOL, INDEX, POINTER, TYPES, Cell, Code, Value
from tostatic.backends.kernel.draw_sites import DrawSite
from tostatic.base.python_internals import TYPE_AT, VALUE_AT
from tostatic.runtime import steps
from tostatic.runtime.host_functions import Draw

_FLOAT = np.dtype(np.float64)
_BOXES = {_FLOAT: "PyFloat_FromDouble", INDEX: "PyLong_FromLongLong"}
_FUEL = 256


class Operand(NamedTuple):
    """An argument that the kernel computes. is_python: the method gets it as Python's number."""

    array: Array
    is_python: bool = False


def lasting(code: Code, dtype: np.dtype) -> Cell:
    """A variable that is zero when the kernel starts."""
    cell = Cell(code, dtype)
    code.head.append(f"store {TYPES[dtype]} zeroinitializer, {cell.address}")
    return cell


def is_set(pointer: Value) -> Value:
    return pointer.code.pure(BOOL, f"icmp ne {pointer}, null")


def operands_of(draw: Draw, arrays: Sequence[Array]) -> dict[int, Operand] | None:
    """By their positions among its parts. None if only the host can put some part together."""
    found = {}
    for index, part in enumerate[Any](draw.parts):
        if steps.output not in draw_sites.steps_of(part):
            continue
        if not part.args or getattr(part.args[-1], "func", None) is not steps.output:
            return None
        array = arrays[part.args[-1].args[0]]
        is_python = part.func is steps.number and part.args[0]
        if array.ndim:
            is_plain = part.func is steps.numpy_array
        elif is_python:
            is_plain = array.dtype in _BOXES
        else:
            is_plain = part.func is (steps.number if index else steps.stream)
        if not is_plain or not (array.ndim or array.dtype.kind in "iuf"):
            return None
        found[index] = Operand(array, is_python)
    return found


class Binding:
    """What the host has looked up for one draw. It is asked again only if `era` has changed, or
    the number of a generator that the function has made.

    items: the list that `draw_sites.py` describes. state, marks: the addresses in that.
    """

    def __init__(
        self,
        boundary: Boundary,
        site: DrawSite,
        arrays: Sequence[Array],
        operands: dict[int, Operand],
        era: Value,
    ) -> None:
        self.boundary, self.site, self.operands = boundary, site, operands
        code, links = self.code, self.links = boundary.code, boundary.links
        key = [era + 1, *([operands[0].array.item()] if 0 in operands else [])]
        known = [lasting(code, value.dtype) for value in key]
        items, state, marks = (lasting(code, POINTER) for _ in range(3))
        is_bound = code.typed(code.all(x.get().equals(y) for x, y in zip(known, key)), BOOL)
        with code.when(~is_bound, is_seldom=True):
            given = links.support("new_list", POINTER)
            server = links.support("item", POINTER, boundary.call, SERVER)
            links.support("push", None, given, server)
            for array in arrays:
                if isinstance(array, View) and array.ndim:
                    links.push_view(given, array, is_copied=False)
                else:
                    links.push_number(given, array.item())
            self.items = links.support("call", POINTER, links.object(site.bind), given)
            with code.when(~is_set(self.items), is_seldom=True):
                boundary.on_fault()
            for cell, position in ((state, draw_sites.STATE), (marks, draw_sites.MARKS)):
                cell.set(code.call("PyLong_AsVoidPtr", POINTER, self.item(position)))
            for cell, value in ((items, self.items), *zip(known, key)):
                cell.set(value)
            links.support("drop", None, self.items)  # The server keeps it.
        self.items, self.state, self.marks = items.get(), state.get(), marks.get()

    def item(self, position: int) -> Value:
        return self.links.support("item", POINTER, self.items, position)

    def clear(self, position: int) -> None:
        self.code.call("Py_IncRef", None, none := self.links.object(None))
        self.links.support("put", BOOL, self.items, position, none)

    def _put(self, position: int, array: Array, is_python: bool) -> Value:
        code, links, place = self.code, self.links, (self.items, position)
        if isinstance(array, View) and array.ndim:
            described = *links.described(array), code.listed(array.strides), array.address
            is_empty = code.typed(code.compare("eq", array.count, 0), BOOL)
            return links.support("put_view", BOOL, *place, *described, is_empty)
        if is_python:
            number = code.call(_BOXES[array.dtype], POINTER, array.item())
            return links.support("put", BOOL, *place, number)
        data = code.listed([array.item()])
        return links.support("put_number", BOOL, *place, links.object(array.dtype), data)

    def call(self) -> Value:
        """What the method gives or raises. The list keeps that until the next call."""
        code, links, first = self.code, self.links, draw_sites.FIRST_PART
        arguments = {first + index: x for index, x in self.operands.items() if index}
        links.support("hold", None)
        code.spend(_FUEL)
        for position, operand in arguments.items():
            with code.when(~self._put(position, *operand), is_seldom=True):
                self.boundary.memory.on_exhaustion()
        names = self.site.draw.names
        keys = links.object(names) if names else Value(code, "null", POINTER)
        outcome = links.support("invoke", POINTER, self.items, first, self.site.count, keys)
        for position, operand in arguments.items():
            if operand.array.ndim:
                self.clear(position)
        return outcome

    def _is_a(self, value: Value, *kinds: type) -> Value:
        kind = self.code.field(value, TYPE_AT)
        tests = [f"icmp eq {kind}, {self.links.object(x).name}" for x in kinds]
        return functools.reduce(operator.or_, (self.code.pure(BOOL, test) for test in tests))

    def unbox_all(self, outcome: Value, target: View, require: Callable[[Value], None]) -> None:
        """A number, or a list of just so many."""
        code, count = self.code, target.dims[0]
        is_list = self._is_a(outcome, list)
        length = code.either(
            is_list, lambda: code.field(outcome, VALUE_AT, INDEX), code.typed(1, INDEX)
        )
        require(length.equals(count))
        with code.loop(count) as index:
            item = functools.partial(self.links.support, "item", POINTER, outcome, index)
            number = code.either(is_list, item, outcome)
            target.put([index], self._unbox(number, target.dtype, require))

    def _unbox(self, number: Value, dtype: np.dtype, require: Callable[[Value], None]) -> Value:
        code, result = self.code, self.code.cell(dtype)
        is_int = self._is_a(number, int) if dtype == INDEX else code.typed(False, BOOL)
        if dtype == INDEX:
            with code.when(is_int):
                excess = code.cell(np.dtype(np.int32))
                result.set(code.call("PyLong_AsLongLongAndOverflow", INDEX, number, excess.address))
                require(excess.get().equals(0))
        with code.when(~is_int):
            require(self._is_a(number, dtype.type, *[float] * (dtype == _FLOAT)))
            result.set(code.field(number, VALUE_AT, dtype))
        return result.get()
