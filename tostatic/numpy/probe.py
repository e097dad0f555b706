"""Asks NumPy itself for a call's dtypes, kinds and errors, by making the call on dummies."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.base import listener
from tostatic.base.listener import Signal
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.nests import leaves, map_leaves, operands
from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded, parts

Fill = Callable[[tuple[int, ...]], np.ndarray]

# A call may fail for its dummies' values alone (a singular matrix, weights that sum to zero, an
# upper limit below the lower), so an error counts only if each of these meets one.
_FILLS: tuple[Fill, ...] = (
    lambda shape: np.zeros(shape, bool),
    lambda shape: np.broadcast_to(np.eye(shape[-2], shape[-1]) if shape[1:] else 1, shape),
    lambda shape: np.random.default_rng(0).uniform(1, 99, shape),
)
_LARGE = 4096  # Elements. Above this, the dummies are smaller than the operands.
_HUGE = 2**24  # No dummy gets a capacity from this one on as its size.
_KEPT = 8  # Sizes up to this one are never shrunk: some have a meaning (`cross`).


@dataclasses.dataclass(frozen=True)
class Probe:
    result: Any
    dummies: dict[Operand, Any]
    to_scale: bool  # Whether the shapes in `result` are those of the real call.
    heard: list[Signal]


def sizes_of(array: Operand | np.ndarray) -> tuple[int | None, ...]:
    """The shape, with None for each run-time size."""
    data = array.data if isinstance(array, Operand) else array
    sizes = data.sizes if isinstance(data, Padded) else data.shape
    return tuple(size if isinstance(size, int) else None for size in sizes)


def shrunk(shapes: Sequence[Sequence[int | None]]) -> dict[int | None, int] | None:
    """Smaller sizes with the same order and equalities, if any of these shapes is large."""
    if all(math.prod(1 if n is None else n for n in shape) <= _LARGE for shape in shapes):
        return None
    large = sorted({size for shape in shapes for size in shape if size and size > _KEPT})
    return {size: _KEPT + 1 + rank for rank, size in enumerate(large)}


def probe(function: Callable[..., Any], args: Any, kwargs: Any, shrink: bool = True) -> Probe:
    """Call `function` on dummies. Raises `ProgramError` if the real call must fail."""
    arrays = [x for x in leaves((args, kwargs)) if isinstance(x, (Operand, np.ndarray))]
    shapes = [sizes_of(array) for array in arrays]
    fixed = sorted({size for shape in shapes for size in shape if size is not None})
    padded = [array for array, shape in zip(arrays, shapes) if None in shape]

    # Each scale maps real sizes to the dummies'.
    scales: list[dict[int | None, int]] = [{}]
    if padded:
        capacities = [n for x in padded for n in parts(x.data)[0].shape if isinstance(n, int)]
        capacities = [n for n in capacities if n < _HUGE]
        scales = [{None: size} for size in dict.fromkeys([2, *fixed, 1, *capacities])]
    elif shrink and (small := shrunk(shapes)) is not None:
        scales.insert(0, small)

    errors: list[Exception] = []
    for scale in scales:
        errors.clear()
        # Asked to fit zeros, LAPACK prints a complaint.
        for fill in _FILLS[-1:] if function is np.polyfit else _FILLS:
            try:
                return _attempt(function, args, kwargs, scale, fill)
            except Exception as error:
                errors.append(error)
    errors.sort(key=lambda error: not isinstance(error, TypeError))  # No dummy's value caused that.
    # Other sizes might do, or a value between the constants of a list (`bins=[5, x, 6]`).
    lists = [x for x in (*args, *kwargs.values()) if isinstance(x, (list, tuple))]
    # If operands can be broadcast at all, they can with every run-time size at one.
    is_ufunc = (
        isinstance(function, np.ufunc) and not function.signature and function.nin == len(args)
    )
    sizes_matter = padded and not (is_ufunc and not kwargs)
    unsure = sizes_matter or any(not x.data.ndim for x in operands(lists))
    if unsure and not isinstance(errors[0], (TypeError, OverflowError, np.exceptions.AxisError)):
        raise Refusal(
            f"a NumPy call that fails for each run-time size and value tried ({errors[0]})",
            "Check its arguments, or pass them as arrays of a fixed size.",
        )
    raise ProgramError(errors[0].with_traceback(None))


def overflows(function: Callable[..., Any], args: Any, kwargs: Any, operand: Operand) -> bool:
    """Whether NumPy raises when this Python int is too large. Some functions wrap it instead."""
    try:
        probe(function, *map_leaves(lambda x: -(2**62) if x is operand else x, (args, kwargs)))
    except ProgramError as error:
        return isinstance(error.exception, OverflowError)
    return False


def _attempt(
    function: Callable[..., Any], args: Any, kwargs: Any, scale: dict[Any, int], fill: Fill
) -> Probe:
    def dummy(operand: Operand) -> Any:
        shape = tuple(scale.get(size, size) or 0 for size in sizes_of(operand))
        array = fill(shape).astype(operand.data.dtype, order="C")
        if operand.kind == "array":
            return array
        return array[()] if operand.kind == "scalar" else array.item()

    def replace(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.ndim and scale:
            return leaf[tuple(slice(scale.get(size)) for size in leaf.shape)]
        return dummies[leaf] if isinstance(leaf, Operand) else leaf

    dummies = {operand: dummy(operand) for operand in operands((args, kwargs))}
    args, kwargs = map_leaves(replace, (args, kwargs))
    if getattr(function, "__objclass__", None) is np.ndarray:  # It may be a scalar's method.
        function, args = getattr(args[0], function.__name__), args[1:]
    with listener.listening() as heard:
        return Probe(function(*args, **kwargs), dummies, not scale, heard)
