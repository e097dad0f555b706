"""The way into the back end that makes kernels."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from tostatic.backends.interface import Prepared
from tostatic.backends.kernel import emit, machine
from tostatic.backends.kernel.prepare import prepare
from tostatic.ir.program import Layout, Program, Var


def obstacle() -> str | None:
    """Why this process has no kernels, if it has none."""
    is_off = os.environ.get("TOSTATIC_KERNELS", "1").lower() in ("0", "false", "off")
    return "`TOSTATIC_KERNELS`" if is_off else machine.obstacle()


class Kernel(Prepared):
    """A Program as machine code. Making one raises `Unsupported` if XLA must run it instead.

    stores: for each output that is the new contents of an outside array, that array's input.
        The kernel writes to the input itself, and that output says nothing.
    written: those inputs. stores_more: it also stores elements there that plain code leaves alone.
    """

    def __init__(self, staged: Program, stores: Mapping[int, int]) -> None:
        super().__init__(prepare(staged, stores))
        writes = [op.attrs for op in self.program.body.walk() if op.attrs.get("outside")]
        self.written = {attrs["outside"] for attrs in writes}
        self.stores_more = any(x.get("is_partial") and not x.get("update") for x in writes)

    def load(self, layouts: Mapping[Var, Layout], largest: float) -> np.ndarray:
        """Compile it, for the table that a call starts with. largest: see `Code`."""
        self.module = emit.emit(self.program, self.failures, layouts, largest)
        self._loaded = machine.load(self.module.text)
        addresses = self._loaded.address(emit.ENTRY), *self.module.links.addresses[1:]
        return np.array(addresses, np.uintp)
