"""The variables of one call of converted code, each of which is a place."""

from __future__ import annotations

from types import CellType

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.storage import CELL, UNBOUND
from tostatic.stage.core import choices, exceptions, heap, outside, provenance
from tostatic.stage.core.protocol import of
from tostatic.stage.core.records import Spread
from tostatic.stage.core.remarks import notes
from tostatic.stage.objects import attributes
from tostatic.transpile import plain


def new_cell(name: str, value: object) -> CellType:
    return _adopt(name, CellType() if value is UNBOUND else CellType(value))


def _adopt(name: str, cell: CellType) -> CellType:
    notes.names[id(heap.born(cell))] = name
    given = storage.load(cell, CELL)
    if type(given) is tuple and given and type(given[0]) is Spread:
        cell.cell_contents = given[0].items  # `*args` of a run-time length
    return cell


class StagedCells(plain.Cells):
    def __init__(self, own: plain.Thunk, free: plain.Thunk) -> None:
        super().__init__(own, free)
        self.is_ours = provenance.is_ours(own)
        self.is_librarys = provenance.is_librarys_python(own)
        for name, cell in self.own.items():
            if not heap.is_made(cell):  # A generator's are older than the frame.
                _adopt(name, cell)

    def _place(self, name: str) -> tuple[object, str]:
        return (self.cells[name], CELL) if name in self.cells else (self.globals, name)

    def load(self, name: str) -> object:
        if self.is_ours and name not in self.cells:
            return super().load(name)
        if self.is_librarys and name not in self.cells:
            return outside.held_by_library(exceptions.natively(super().load, name), name)

        def bound(value: object) -> object:
            if value is UNBOUND and name not in self.cells:
                outside.require_entry(self.builtins, name)
                if name in self.builtins:
                    return outside.held_by_library(self.builtins[name], name)
            return exceptions.throw(self.unbound(name)) if value is UNBOUND else value

        return attributes.if_bound(attributes.variable(*self._place(name)), bound)

    def store(self, name: str, value: object) -> None:
        if self.is_librarys and name not in self.cells:
            raise Refusal(f"an assignment to a library's global `{name}`", "Do it around the call.")
        of(value).assigned_to(None if self.is_ours else name)
        heap.write(*self._place(name), value)

    def delete(self, name: str) -> None:
        self.load(name)
        self.store(name, UNBOUND)

    def bound(self) -> dict[str, object]:
        values = {name: choices.narrow(heap.read(cell, CELL)) for name, cell in self.cells.items()}
        return {k: x for k, x in values.items() if x is not UNBOUND and not k.startswith("_ts")}
