"""Products of arrays: fused if they are small, and otherwise by NumPy's own BLAS."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tostatic.backends.kernel import elementwise, moves, reductions, scalars
from tostatic.backends.kernel.arrays import (
    Array,
    Step,
    View,
    each_index,
    mapped,
)
from tostatic.backends.kernel.calls import Call, Rule
from tostatic.backends.kernel.code import Index, most, product, same

_SMALL_PRODUCT, _LONG_DOT = 512, 2**15  # From so many multiplications on, BLAS is faster.


def _dot_general(call: Call) -> Array:
    """`a` is turned to the axes (batch, rows, summed), and `b` to (batch, summed, columns)."""
    (summed, batch), code = call.params["dimension_numbers"], call.code
    a, b = (elementwise.converted(x, call.dtype) for x in call.operands)
    rows = [axis for axis in range(a.ndim) if axis not in (*summed[0], *batch[0])]
    columns = [axis for axis in range(b.ndim) if axis not in (*summed[1], *batch[1])]
    shared, first = len(batch[0]), len(batch[0]) + len(rows)
    a = a.transposed([*batch[0], *rows, *summed[0]])
    sides = a.dims[shared:first], a.dims[first:], tuple(b.dims[axis] for axis in columns)
    b = b.transposed([*batch[1], *summed[1], *columns])
    b = b.fitted([*a.dims[:shared], *sides[1], *sides[2]])
    m, k, n = bounds = [math.prod(map(most, side)) for side in sides]
    is_long_dot = k >= _LONG_DOT and all(isinstance(x, View) and x.is_fixed for x in (a, b))
    is_large = m * k * n > _SMALL_PRODUCT if m * n > 1 else is_long_dot
    sizes = list(map(code.size, map(product, sides), bounds))
    if is_large and min(m, n) == 1:  # Copying the matrix for BLAS would take longer than all this.
        matrix, shape = (a, sizes[:2]) if n == 1 else (b, sizes[1:])
        is_seen = isinstance(matrix, View) and matrix.ndim > shared + 2
        is_large = not is_seen or moves.as_view_in(matrix, (*a.dims[:shared], *shape)) is not None
    if call.dtype.kind in "fc" and k > 1 and is_large:
        return _by_blas(call, a, b, shared, sizes).in_shape((*a.dims[:first], *sides[2]))
    every = [*a.dims, *sides[2]]
    a, b = (call.memory.cheap(x) if repeats > 1 else x for x, repeats in ((a, n), (b, m)))
    steps = list(map(Step, range(len(every))))
    spread = a.remapped(every, steps[: a.ndim]), b.remapped(every, steps[:shared] + steps[first:])
    terms = mapped(scalars.multiply, call.dtype, spread, 1)
    return reductions.reduce(call, "reduce_sum", terms, range(first, a.ndim)) if sides[1] else terms


def _by_blas(call: Call, a: Array, b: Array, shared: int, sizes: Sequence[Index]) -> View:
    """NumPy's own loop for `matmul`, which picks the routine. shared: the axes of the batch."""
    (m, k, n), memory, batch = sizes, call.memory, a.dims[:shared]

    def matrices(array: Array, *sides: Index) -> View:
        array = moves.reshaped(memory, array, (*batch, *sides))
        if isinstance(array, View) and array.storage.is_aligned:
            strides = [x for x, side in zip(array.strides[-2:], sides) if not same(side, 1)]
            is_forward = not any(isinstance(x, int) and x <= 0 for x in strides)
            if is_forward and any(same(x, array.dtype.itemsize) for x in strides):
                return array
        return memory.copy(array, ())

    views = [matrices(a, m, k), matrices(b, k, n), memory.new(call.dtype, (*batch, m, n))]
    with each_index(call.code, batch) as at:
        parts = [
            x.remapped(x.dims[-2:], [*(Step(None, i) for i in at), Step(0), Step(1)]) for x in views
        ]
        steps = [step for part in parts for step in _matrix_strides(part)]
        call.code.spend(m * k * n)
        memory.links.run_loop(np.matmul, parts, [1, m, k, n], [0, 0, 0, *steps])
    return views[2]


def _matrix_strides(matrix: View) -> list[Index]:
    """NumPy tests the stride of an axis of size one too, before it hands a matrix to BLAS."""
    (rows, columns), (down, across), size = matrix.dims, matrix.strides, matrix.dtype.itemsize
    return [columns * across if same(rows, 1) else down, size if same(columns, 1) else across]


RULES: dict[str, Rule] = {"dot_general": _dot_general}
