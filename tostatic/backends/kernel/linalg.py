"""NumPy's own loops around LAPACK, so that a small matrix in a loop pays for no Python."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from tostatic.backends.kernel.arrays import Array, View
from tostatic.backends.kernel.code import Value
from tostatic.backends.kernel.memory import Memory
from tostatic.base import numpy_internals
from tostatic.ir.program import Op

# By the function and the ranks of its arguments. NumPy's Python adds only conversions and errors.
_LOOPS: dict[tuple[object, ...], str] = {
    (np.linalg.cholesky, 2): "cholesky_lo",
    (np.linalg.det, 2): "det",
    (np.linalg.eigh, 2): "eigh_lo",
    (np.linalg.eigvalsh, 2): "eigvalsh_lo",
    (np.linalg.inv, 2): "inv",
    (np.linalg.slogdet, 2): "slogdet",
    (np.linalg.solve, 2, 1): "solve1",
    (np.linalg.solve, 2, 2): "solve",
}


def loop_for(op: Op, operands: Sequence[Array]) -> np.ufunc | None:
    """The one that does all the work of this routine, if there is one."""
    routine = op.attrs["function"]
    types = [x.type for x in op.outputs[: len(routine.picks)]]
    name = _LOOPS.get((routine.function, *(x.ndim for x in operands)))
    are_plain = all(x.dtype == float and x.is_fixed and x.bound for x in operands)
    if not (name and routine.takes_only_operands and are_plain):
        return None
    ufunc = numpy_internals.linalg_loop(name)
    return ufunc if len(types) == ufunc.nout and all(x.dtype == float for x in types) else None


def run(
    memory: Memory, ufunc: np.ufunc, op: Op, operands: Sequence[Array]
) -> tuple[list[View], Value]:
    """The results, and whether it may have failed. It then leaves NaN in all of them."""
    results = [memory.new(x.type.dtype, x.type.shape) for x in op.outputs[: ufunc.nout]]
    views = [*map(memory.packed, operands), *results]
    names = re.findall(r"\w", ufunc.signature or "")
    sizes = dict(zip(names, (size for view in views for size in view.dims), strict=True))
    steps = [*[0] * len(views), *(stride for view in views for stride in view.strides)]
    memory.code.spend(operands[0].bound * 16)
    memory.links.run_loop(ufunc, views, [1, *sizes.values()], steps)
    return results, (first := results[0].item()).differs(first)
