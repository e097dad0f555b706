"""Reductions, running totals and sorts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tostatic.backends.kernel import elementwise, scalars, threads
from tostatic.backends.kernel.arrays import (
    Array,
    Formula,
    Step,
    View,
    constant,
    each_index,
    mapped,
    scrambled,
)
from tostatic.backends.kernel.calls import Call, Rule
from tostatic.backends.kernel.code import BOOL, INDEX, Index, Value, most, same
from tostatic.base.sorting import sorted_together

Combine = Callable[[Value, Value], Value]
_UNROLLED = 16  # A reduction of so few is fused with what uses it.
_IN_ORDER = 8  # NumPy adds fewer than this one by one.
_IN_A_ROW = 128  # More terms than this are not added one by one in single precision.
_LONG_ROW = 64
_BLOCK = 1024  # A longer sum adds up the sums of blocks, as NumPy's does, to keep its error small.


def _extreme(name: str, rule: Combine) -> Combine:
    """LLVM vectorises a reduction only by its own function. Which zero wins is left open."""
    return lambda x, y: (
        x.code.intrinsic(name, x, y, flags="nsz") if x.dtype.kind == "f" else rule(x, y)
    )


def _limit(dtype: np.dtype, is_high: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if is_high else np.iinfo(dtype).min
    return is_high if dtype.kind == "b" else np.inf if is_high else -np.inf


_MONOIDS: dict[str, tuple[Combine, Callable[[np.dtype], Any]]] = {
    "reduce_and": (scalars.RULES["and"], lambda _: -1),
    "reduce_max": (_extreme("maximum", scalars.maximum), lambda dtype: _limit(dtype, False)),
    "reduce_min": (_extreme("minimum", scalars.minimum), lambda dtype: _limit(dtype, True)),
    "reduce_or": (scalars.RULES["or"], lambda _: 0),
    "reduce_prod": (scalars.multiply, lambda _: 1),
    "reduce_sum": (scalars.add, lambda _: 0),
    "reduce_xor": (scalars.RULES["xor"], lambda _: 0),
}
_RUNNING: dict[str, Combine] = {
    "cummax": scalars.maximum,
    "cummin": scalars.minimum,
    "cumprod": scalars.multiply,
    "cumsum": scalars.add,
}


def _add_in_any_order(x: Value, y: Value) -> Value:
    return x.code.instruction("fadd reassoc", x, y)


def _apart(x: Value) -> Value:
    """LLVM would move a reduction's step into a select before it, and then not vectorise it."""
    return x.code.pure(x.dtype, f"freeze {x}")


def _fold(array: Array, combine: Combine, first: Any) -> Value:
    total = array.code.cell(array.dtype, first)
    for _ in array.code.versions():
        with each_index(array.code, array.dims, array.order) as at:
            total.set(combine(total.get(), _apart(array.at(at))))
    return total.get()


def any_of(flags: Array) -> Value:
    return _fold(flags, scalars.RULES["or"], False)


def _search(array: Array, combine: Combine, first: bool) -> Value:
    """`any` or `all`, which reads no more once it has the answer."""
    total = array.code.cell(BOOL, first)
    with array.in_blocks(_BLOCK) as (starts, dims), array.code.when(total.get().equals(first)):
        total.set(_fold(array.part(starts, dims), combine, first))
    return total.get()


def _sum(array: Array) -> Value:
    """Of floats, real or complex."""
    if array.dtype.kind == "c":
        real, rules = np.finfo(array.dtype).dtype, (scalars.RULES["real"], scalars.RULES["imag"])
        return scalars.pair(*(_sum(mapped(rule, real, [array], 0)) for rule in rules))
    if array.bound <= 2 * _BLOCK:
        return _fold(array, scalars.add if array.bound < _IN_ORDER else _add_in_any_order, 0)
    total = array.code.cell(np.dtype(float), 0)
    with array.in_blocks(_BLOCK) as (starts, dims):
        part = scalars.convert(_sum(array.part(starts, dims)), total.dtype)
        total.set(_add_in_any_order(total.get(), part))
    return scalars.convert(total.get(), array.dtype)


def _along(
    call: Call, array: Array, axes: Sequence[int], fold: Callable[[Array], Value], dtype: np.dtype
) -> Array:
    """`fold` of each part of an array that runs along these axes."""
    kept, inner = [a for a in range(array.ndim) if a not in axes], [array.dims[a] for a in axes]

    def element(at: Sequence[Index]) -> Value:
        steps = [
            Step(axes.index(a)) if a in axes else Step(None, at[kept.index(a)])
            for a in range(array.ndim)
        ]
        return fold(array.remapped(inner, steps))

    count = math.prod(map(most, inner))
    dims, pace = [array.dims[a] for a in kept], [array.pace[a] for a in kept]
    cost = count * (array.cost + 1)
    result = Formula(call.code, dtype, dims, element, scrambled([array]), cost, pace)
    return result if count <= _UNROLLED else call.memory.copy(result)


def _whole(call: Call, array: Array, fold: Callable[[Array], Value]) -> Array:
    """`fold` of all elements. If there are many, it is first applied to chunks of them."""
    if threads.is_worthwhile(call.code, array.bound * array.effort / 8):
        totals = call.memory.new(array.dtype, [threads.CHUNKS])
        with array.in_chunks(array.effort) as (starts, dims, chunk):
            totals.put([chunk.number], fold(array.part(starts, dims)))
        array = totals.part([0], [call.code.size(chunk.total, threads.CHUNKS)])
    return constant(fold(array))


def reduce(call: Call, name: str, array: Array, over: Iterable[int]) -> Array:
    (combine, identity), axes, dtype = _MONOIDS[name], sorted(over), array.dtype

    is_float_sum = name == "reduce_sum" and dtype.kind in "fc"

    def fold(part: Array) -> Value:
        if dtype == BOOL and name in ("reduce_and", "reduce_or") and part.row_bound > _BLOCK // 4:
            return _search(part, combine, name == "reduce_and")
        return _sum(part) if is_float_sum else _fold(part, combine, identity(dtype))

    if len(axes) == array.ndim:
        return _whole(call, array, fold)
    long = [axis for axis in array.order if not same(array.dims[axis], 1)]
    terms = math.prod(most(array.dims[axis]) for axis in axes)
    if not long or long[-1] in axes or terms <= 4:
        return _along(call, array, axes, fold, dtype)
    if is_float_sum and terms > _IN_A_ROW and (wide := np.promote_types(dtype, float)) != dtype:
        # NumPy's array may lie in another order than ours, and have these terms added in pairs.
        return elementwise.converted(
            reduce(call, name, elementwise.converted(array, wide), axes), dtype
        )
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    first = constant(call.code.typed(identity(dtype), dtype), [array.dims[axis] for axis in kept])
    totals = call.memory.copy(first, [kept.index(axis) for axis in array.order if axis in kept])
    with each_index(call.code, array.dims, array.order) as at:
        place = [at[axis] for axis in kept]
        totals.put(place, combine(totals.at(place), array.at(at)))
    return totals


def _by_numpy(call: Call, array: Array, axis: int) -> Array:
    """NumPy's own search, which goes through each long row once."""
    order = [*(a for a in array.order if a != axis), axis]
    step = array.strides[axis] if isinstance(array, View) and array.storage.is_aligned else None
    if not same(step, array.dtype.itemsize):
        array = call.memory.copy(array, order)
    search = functools.partial(call.memory.links.search, call.name)
    return elementwise.converted(_along(call, array, [axis], search, INDEX), call.dtype)


def _arg_extreme(call: Call) -> Array:
    """The first of the best, where NaN is best of all. Two reductions, because those vectorise."""
    code, (array,), (axis,) = call.code, call.operands, call.params["axes"]
    if axis == array.order[-1] and most(array.dims[axis]) >= _LONG_ROW:
        return _by_numpy(call, array, axis)
    array = call.memory.cheap(array)
    best = call.memory.cheap(reduce(call, call.name.replace("arg", "reduce_"), array, [axis]))
    spread = best.remapped(array.dims, [Step(a) for a in range(array.ndim) if a != axis])
    places = Formula(code, INDEX, array.dims, lambda at: code.typed(at[axis], INDEX))

    def place_if_best(x: Value, top: Value, place: Value) -> Value:
        return code.select(x.equals(top) | x.differs(x), place, _limit(INDEX, True))

    candidates = mapped(place_if_best, INDEX, [array, spread, places], 3)
    return elementwise.converted(reduce(call, "reduce_min", candidates, [axis]), call.dtype)


def _running(call: Call) -> Array:
    (array,), axis, combine, code = (
        call.operands,
        call.params["axis"],
        _RUNNING[call.name],
        call.code,
    )
    whole = totals = call.memory.new(array.dtype, array.dims)
    if call.params["reverse"]:
        steps = [Step(a, n - 1, -1) if a == axis else Step(a) for a, n in enumerate(array.dims)]
        array, totals = array.remapped(array.dims, steps), whole.remapped(array.dims, steps)
    is_last = all(same(size, 1) for size in array.dims[axis + 1 :])
    latest = code.cell(array.dtype, 0)
    with each_index(code, array.dims) as at:
        before, value = [*at[:axis], at[axis] - 1, *at[axis + 1 :]], array.at(at)
        value = code.either(
            code.compare("gt", at[axis], 0),
            lambda: combine(latest.get() if is_last else totals.at(before), value),
            value,
        )
        latest.set(value)
        totals.put(at, value)
    return whole


def _sort(call: Call) -> list[Array]:
    params = {name: call.params[name] for name in ("dimension", "num_keys")}
    operands = [x.fitted(call.operands[0].dims) for x in call.operands]
    return call.on_host(functools.partial(sorted_together, **params), operands, operands)


KEEP_ZEROS = frozenset(["reduce_or", "reduce_sum"])
ON_COMPLEX = frozenset(["cumprod", "cumsum", "reduce_prod", "reduce_sum", "sort"])
RULES: dict[str, Rule] = {
    **dict.fromkeys(
        _MONOIDS, lambda call: reduce(call, call.name, call.operands[0], call.params["axes"])
    ),
    **dict.fromkeys(_RUNNING, _running),
    **dict.fromkeys(["argmax", "argmin"], _arg_extreme),
    "sort": _sort,
}
