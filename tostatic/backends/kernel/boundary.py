"""Arrays on their way between a kernel and Python: inputs, results, and calls to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.backends.kernel.arrays import Array, Dims, View, constant
from tostatic.backends.kernel.code import BOOL, INDEX, POINTER, Flag, Index, Value, most, negated
from tostatic.backends.kernel.memory import Memory
from tostatic.ir.program import Const, Layout

# A call is a list: the table, the flag for Ctrl-C, who serves host calls, and then the inputs.
SERVER, FIRST_INPUT = 2, 3
Site = Callable[[list[Any]], list[np.ndarray]]


class Result(NamedTuple):
    """What the host is to give. A size that is open may be anything up to what it says.

    is_lent: it does not become the kernel's own, and so may be a view.
    """

    dtype: np.dtype
    dims: tuple[Index, ...]
    is_open: tuple[bool, ...]
    is_lent: bool = False


class Boundary:
    def __init__(self, memory: Memory, on_fault: Callable[[], None]) -> None:
        self.memory, self.links, self.code, self.on_fault = (
            memory,
            memory.links,
            memory.code,
            on_fault,
        )
        self.call = Value(self.code, "%call", POINTER)
        self.may_hold_gil = False

    def _require_fit(self, items: Value, position: int, view: View) -> None:
        if view.bound:
            described = *self.links.described(view), self.code.listed(view.strides)
            fits = self.links.support("fits", BOOL, items, position, *described)
            is_empty = self.code.compare("eq", view.count, 0)
            with self.code.when(~(fits | is_empty), is_seldom=True):
                self.on_fault()

    def input(
        self, position: int, dtype: np.dtype, dims: Dims, layout: Layout, is_written: bool
    ) -> View:
        address = self.links.support("data", POINTER, self.call, FIRST_INPUT + position)
        storage = self.memory.storage(False, address)
        storage.may_change, storage.is_aligned = is_written, layout.is_aligned
        if strides := layout.strides:
            view = View(storage, address, dtype, dims, strides, list(map(abs, strides)))
        else:
            view = View.dense(storage, address, dtype, dims)
            view.is_dense = False  # It is not the kernel's to use again.
        self._require_fit(self.call, FIRST_INPUT + position, view)
        return view

    def constant(self, atom: Const) -> Array:
        shape, dtype = atom.type.shape, atom.type.dtype
        value = np.asarray(0 if atom.value is None else atom.value, dtype, order="C")
        first = value.flat[0] if value.size else dtype.type(0)
        if value.size < 2 or value.tobytes() == first.tobytes() * value.size:
            return constant(self.code.typed(first, dtype), shape)
        value = np.require(value, requirements="A")
        storage = self.memory.storage(
            False, address := self.links.address(value.ctypes.data, value)
        )
        storage.may_change = False
        return View.dense(storage, address, dtype, shape)

    def give(self, arrays: Sequence[Array]) -> None:
        """The results. One that fills a slot is handed over as it is."""
        memory, links, given = self.memory, self.links, set()
        memory.in_use.update(storage for array in arrays for storage in array.reads)
        views = [x if isinstance(x, View) or not x.ndim else memory.copy(x, ()) for x in arrays]
        for view in views:
            if not isinstance(view, View):
                links.push_number(self.call, view.item())
                continue
            is_handed: Flag = False
            if (
                view.storage.slot is not None
                and view.is_dense
                and view.is_packed()
                and view.storage not in given
            ):
                given.add(view.storage)
                slot = memory.slot_of(view.storage)
                is_handed = links.support(
                    "push_whole", BOOL, self.call, slot, *links.described(view), view.count
                )
            with self.code.when(negated(is_handed)):
                links.push_view(self.call, view, is_copied=True)

    def ask(
        self,
        site: Site,
        arrays: Sequence[Array],
        results: Sequence[Result],
        on_failure: Callable[[], None],
        is_enabled: Flag = True,
        is_served: bool = False,
        ready: Value | None = None,
    ) -> list[Array]:
        """`site` gets a list of the arrays, and gives new ones in C order, of just these kinds.

        If it is not enabled, or fails and the kernel goes on, they are zeros.
        is_served: before the arrays, it gets whoever serves the call's host calls.
        ready: a new list that serves as its answer if it is not enabled, or null.
        """
        code, links, memory = self.code, self.links, self.memory
        views = [x if isinstance(x, View) or not x.ndim else memory.copy(x) for x in arrays]
        memory.trim()
        answer = code.cell(POINTER, Value(code, "null", POINTER) if ready is None else ready)
        with code.when(is_enabled):
            items = links.support("new_list", POINTER)
            if is_served:
                links.support(
                    "push", None, items, links.support("item", POINTER, self.call, SERVER)
                )
            for view in views:
                if isinstance(view, View):
                    links.push_view(items, view, is_copied=False)
                else:
                    links.push_number(items, view.item())
            answer.set(links.support("call", POINTER, links.object(site), items))
            with code.when(_is_null(answer.get()), is_seldom=True):
                on_failure()
        with code.when(_is_null(answer.get()), is_seldom=True):
            items = links.support("new_list", POINTER)
            for size in (size for result in results for size in _least(result)):
                links.push_number(items, code.typed(size, INDEX))
            answer.set(links.support("call", POINTER, links.object(_zeros_for(results)), items))
            with code.when(_is_null(answer.get()), is_seldom=True):
                memory.on_exhaustion()
        taken = [self._take(answer.get(), *pair) for pair in enumerate(results)]
        links.support("drop", None, answer.get())
        code.fuel.set(-1)  # It may have taken long, and a signal's handler may have run.
        self.may_hold_gil = True
        return taken

    def _take(self, items: Value, position: int, result: Result) -> Array:
        code, links, memory = self.code, self.links, self.memory
        dims = tuple(
            code.size(links.support("length", INDEX, items, position, axis), most(size))
            if is_open
            else size
            for axis, (size, is_open) in enumerate(zip(result.dims, result.is_open))
        )
        size = int(np.prod(list(map(most, dims)), dtype=float)) * result.dtype.itemsize
        # What is lent has a slot to itself, which only keeps it alive.
        storage = memory.free_slot(*(object(), 0) if result.is_lent else ("from the host", size))
        links.support("take", None, memory.slot_of(storage), items, position)
        self._require_fit(items, position, view := memory.view(storage, result.dtype, dims))
        if result.is_lent:
            lent = memory.storage(False, view.address)
            view = View.dense(lent, view.address, result.dtype, dims)
            view.is_dense = False
        return view if dims else constant(view.item())


def _is_null(pointer: Value) -> Value:
    return pointer.code.pure(BOOL, f"icmp eq {pointer}, null")


def _least(result: Result) -> list[Index]:
    return [0 if is_open else size for size, is_open in zip(result.dims, result.is_open)]


def _zeros_for(results: Sequence[Result]) -> Site:
    kinds = [(result.dtype, len(result.dims)) for result in results]

    def site(sizes: list[int]) -> list[np.ndarray]:
        rest = iter(sizes)
        return [np.zeros([next(rest) for _ in range(ndim)], dtype) for dtype, ndim in kinds]

    return site
