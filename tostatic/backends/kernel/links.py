"""What a kernel reaches outside itself: Python's objects, and addresses in NumPy.

Its code holds none of them. It reads them from a table, so that it is the same in every process.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from tostatic.backends.kernel.arrays import Array, View
from tostatic.backends.kernel.code import BOOL, INDEX, POINTER, TYPES, Code, Index, Value
from tostatic.base import numpy_internals


class Links:
    """addresses: the table, whose first entry is for the kernel itself. kept: what they lead to."""

    def __init__(self, code: Code) -> None:
        self.code, self.addresses, self.kept = code, [0], list[object]()
        self._positions: dict[Hashable, int] = {}

    def address(self, address: int, owner: object) -> Value:
        if address not in self._positions:
            self._positions[address] = len(self.addresses)
            self.addresses.append(address)
        self.kept.append(owner)
        place = self.code.offset(self.code.table, 8 * self._positions[address])
        return self.code.pure(POINTER, f"load ptr, {place}, !invariant.load !{{}}")

    def object(self, value: object) -> Value:
        return self.address(id(value), value)

    def support(self, name: str, result: np.dtype | None, *args: Index) -> Value:
        """Call a function of `support.ll`."""
        if self.code.trips and name != "poll":
            self.code.trips.needs_one_thread = True
        return self.code.call(f"tostatic_{name}", result, self.code.run, *args)

    def described(self, array: Array) -> list[Index]:
        """Its dtype and shape, as `support.ll` takes them."""
        return [self.object(array.dtype), array.ndim, self.code.listed(array.dims)]

    def push_number(self, items: Value, number: Value) -> None:
        """Add it to a Python list, as NumPy's scalar."""
        wide = self.code.resize(number, np.dtype(np.uint8)) if number.dtype == BOOL else number
        self.code.do(f"store {wide}, {(address := self.code.reserve(TYPES[wide.dtype]))}")
        self.support("push_number", None, items, self.object(number.dtype), address)

    def push_view(self, items: Value, view: View, is_copied: bool) -> None:
        """Add it to a Python list. A view must be forgotten before the kernel goes on."""
        place = self.code.listed(view.strides), view.address
        self.support("push_view", None, items, *self.described(view), *place, int(is_copied))

    def run_loop(
        self, ufunc: np.ufunc, views: Sequence[View], sizes: Sequence[Index], steps: Sequence[Index]
    ) -> None:
        """Call a ufunc's inner loop, on aligned views. The results come last."""
        code = self.code
        for position, view in enumerate(views):
            view.note(is_write=position >= ufunc.nin)
        owner, parts = numpy_internals.strided_loop(ufunc, tuple(x.dtype for x in views))
        function, context, extra = (self.address(address, owner) for address in parts)
        listed = map(code.listed, ([view.address for view in views], sizes, steps))
        given = ", ".join(map(str, (context, *listed, extra)))
        code.step(INDEX, f"call i32 {function.name}({given})")

    def search(self, name: str, row: Array) -> Value:
        """`argmax` or `argmin` of an aligned view that has one axis and no gaps."""
        assert isinstance(row, View)
        code, (length,) = self.code, row.dims
        function = self.address(numpy_internals.search_function(name, row.dtype), None)
        found = code.cell(INDEX, 0)
        row.note(is_write=False)
        code.spend(length)
        with code.when(code.compare("gt", length, 0)):
            given = f"{row.address}, {code.typed(length, INDEX)}, {found.address}, ptr null"
            code.step(INDEX, f"call i32 {function.name}({given})")
        return found.get()
