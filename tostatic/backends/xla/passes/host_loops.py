"""Keeps NumPy's scalar loops on the CPU, in a program that JAX's arrays have sent elsewhere.

An accelerator launches kernels and waits for the host on each trip of such a loop, which takes
longer than the trip does in plain Python.
"""

from __future__ import annotations

from collections.abc import Iterator

from tostatic.backends.xla.passes.predication import is_pure
from tostatic.backends.xla.passes.timing import ACCELERATOR, CPU, elements
from tostatic.ir.ops import LOOPS, is_jaxs
from tostatic.ir.program import Block, Op, Program
from tostatic.passes.rewriting import free_in, size

_BYTE = 2e-10  # The seconds for a byte to reach the host, or to come back.
_FEW = 16  # JAX's ops on so many elements, such as a draw, may go along.
# A loop that is entered once is worth moving its arrays for. One inside another may be a search.
_TRIPS_ALONE, _TRIPS_INSIDE = 10_000, 100


def keep_on_host(program: Program) -> Program:
    _mark(program.body, _TRIPS_ALONE)
    return program


def on_device(block: Block) -> Iterator[Block]:
    """The blocks that the accelerator runs, each after those inside it."""
    for op in block.ops:
        for inner in () if op.attrs.get("on_host") else op.blocks:
            yield from on_device(inner)
    yield block


def _mark(block: Block, trips: int) -> None:
    for op in block.ops:
        if op.name in LOOPS and _is_numpys(op) and _is_sooner(op, trips):
            op.attrs["on_host"] = True
            continue
        for inner in op.blocks:
            _mark(inner, _TRIPS_INSIDE if op.name in LOOPS else trips)


def _is_numpys(loop: Op) -> bool:
    ops = list(loop.blocks[0].walk())
    if not all(is_pure(op) for op in ops if op.name == "primitive"):
        return False
    jaxs = [*filter(is_jaxs, ops)]
    has_arrays = any(op.name in ("get", "set") for op in ops)
    return not jaxs or (has_arrays and max(map(elements, jaxs)) <= _FEW)


def _is_sooner(loop: Op, trips: int) -> bool:
    moved = sum(size(x) * x.type.dtype.itemsize for x in (*free_in([loop]), *loop.outputs))
    return ACCELERATOR.callback + _BYTE * moved + CPU.seconds([loop], trips) < ACCELERATOR.seconds(
        [loop], trips
    )
