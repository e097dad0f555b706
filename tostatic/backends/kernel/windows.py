"""NumPy's views, and stores through them. `stage/arrays/windows.py` describes a window."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from tostatic.backends.kernel import elementwise, masks, moves, reductions
from tostatic.backends.kernel.arrays import Array, Step, View, constant, each_index
from tostatic.backends.kernel.calls import Call, Rule, Update, index
from tostatic.backends.kernel.code import (
    INDEX,
    POINTER,
    Flag,
    Index,
    Unsupported,
    Value,
    covers,
    negated,
    same,
)
from tostatic.backends.kernel.memory import Memory

# ("box", axes, order, capacities), ("skew", starts, steps, sizes, along, capacity) or
# ("reshape", sizes).
Window = tuple[Any, ...]
_BLOCK = 64  # A store through a mask skips so many elements at once, if none is chosen.
_FIRST_LENGTH = 64  # A vector that grows takes so many elements at once.
_CHEAP = 4  # A mask that costs more is not computed twice for that.


def _steps(call: Call, window: Window) -> tuple[list[Index], list[Step]]:
    _, axes, order, capacities = window
    dims = [1 if k is None else call.code.size(index(axes[k][2]), capacities[k]) for k in order]
    steps = [
        Step(order.index(k) if k in order else None, index(start), index(step))
        for k, (start, step, _) in enumerate(axes)
    ]
    return dims, steps


def _ends(dims: Sequence[Index], step: Step) -> tuple[Index, Index]:
    return step.start, step.start + (0 if step.axis is None else step.step * (dims[step.axis] - 1))


def _is_empty(call: Call, dims: Sequence[Index]) -> Flag:
    flag: Flag = False
    for size in dims:
        flag = flag | call.code.compare("eq", size, 0)
    return flag


def _inside(call: Call, array: Array, dims: list[Index], steps: list[Step]) -> Array:
    """Staging has checked the indices. This test only keeps a fault of ours out of memory."""
    code, tests = call.code, list[Flag]()
    for size, step in zip(array.dims, steps):
        length = 1 if step.axis is None else dims[step.axis]
        if not (same(step[1:], (0, 1)) and covers(size, length)):
            tests += [code.is_below(end, size) for end in _ends(dims, step)]
            if not isinstance(step.step, int):  # Its product with the length must not wrap.
                is_short = code.is_below(step.step + size, 2 * size + 1)
                tests.append(is_short | code.compare("le", length, 1))
    if (ok := code.all(tests) | _is_empty(call, dims)) is not True:
        with code.when(negated(ok), is_seldom=True):
            call.on_fault()
    return array.remapped(dims, steps)


def _skewed(call: Call, array: Array, window: Window, capacity: Sequence[int] = ()) -> View:
    """capacity: that of the array, if it may be short of its true sizes."""
    code, (starts, steps, sizes) = call.code, ([*map(index, x)] for x in window[1:4])
    dims, along = list(map(code.size, sizes, window[5])), window[4]
    lows, highs = list(starts), list(starts)
    for k, step, size in zip(along, steps, dims):
        lows[k] = lows[k] + code.minimum(step * (size - 1), 0)
        highs[k] = highs[k] + code.maximum(step * (size - 1), 0)
    if capacity:
        array = array.fitted([code.size(high + 1, most) for high, most in zip(highs, capacity)])
    array = array if isinstance(array, View) else call.memory.copy(array)
    tests = [code.is_below(end, n) for ends in (lows, highs) for end, n in zip(ends, array.dims)]
    if (ok := code.all(tests) | _is_empty(call, dims)) is not True:
        with code.when(negated(ok), is_seldom=True):
            call.on_fault()  # As in `_inside`.
    corner = array.remapped((), [Step(None, start) for start in starts])
    strides = [array.strides[k] * step for k, step in zip(along, steps)]
    pace = [array.pace[k] * (abs(x) if isinstance(x, int) else 1) for k, x in zip(along, steps)]
    view = View(array.storage, corner.address, array.dtype, dims, strides, pace)
    view.parts = array.parts or frozenset()
    return view


def _is_open(size: Index) -> bool:
    """Whether it is an open size, give or take a constant, and so no part of a true size."""
    return isinstance(size, Value) and any(low == high for low, high in size.gaps.values())


def _view(call: Call) -> Array:
    array, capacity, windows = call.operands
    is_whole = all(same(n, most) or _is_open(n) for n, most in zip(array.dims, capacity))
    for window in windows:
        if window[0] == "reshape":
            array, is_whole = moves.reshaped(call.memory, array.fitted(capacity), window[1]), True
        elif window[0] == "skew":
            array, is_whole = _skewed(call, array, window, () if is_whole else capacity), True
        else:
            place = _steps(call, window)
            array = _inside(call, array, *place) if is_whole else moves.strided(array, *place)
        capacity = _capacity(window)
    return array


def _extent(call: Call) -> Array:
    array, axis = call.operands
    return constant(call.code.typed(array.dims[axis], INDEX))


def _capacity(window: Window) -> tuple[int, ...]:
    if window[0] != "box":
        return window[-1]
    return tuple(1 if k is None else window[3][k] for k in window[2])


def _reach(call: Call, buffer: View, capacity: Sequence[int], box: Window) -> list[Index]:
    """The dims that a buffer must have for a store to this part of it."""
    code, (dims, steps) = call.code, _steps(call, box)
    is_empty, wanted = _is_empty(call, dims), []
    for size, most, step in zip(buffer.dims, capacity, steps):
        is_whole = step.axis is not None and same((*step[1:], dims[step.axis]), (0, 1, size))
        reach = code.select(is_empty, 0, code.maximum(*_ends(dims, step)) + 1)
        doubled = code.maximum(2 * size, _FIRST_LENGTH if buffer.ndim == 1 else 0)
        reach = code.select(code.compare("gt", reach, size), code.maximum(reach, doubled), 0)
        wanted.append(
            size if is_whole or same(size, most) else code.size(code.maximum(size, reach), most)
        )
    return wanted


def path_of(call: Call) -> list[Window]:
    """The window that an update needs, if it is a `set`. Zeros at the end of a row need no room."""
    if call.name != "set":
        return []
    (_, value, *starts), sizes, code = call.operands, call.params["sizes"], call.code
    kept = [axis for axis in range(len(sizes)) if axis not in call.params["drop"]]
    lengths = list[Index](sizes)
    for axis, length in zip(kept, (value.nonzero or value).dims):
        if same(sizes[axis], call.dims[axis]):
            lengths[axis] = code.size(code.maximum(length, 1), sizes[axis])
    axes = [(start, 1, length) for start, length in zip(starts, lengths)]
    return [("box", axes, tuple(range(len(sizes))), sizes)]


def buffer_for(
    call: Call, array: Array, capacity: Sequence[int], windows: Sequence[Window] = ()
) -> View:
    """The array in memory that the present op may change, with room for a store through these.

    One that is short of its capacity grows only if it must, and then to twice its size or more, so
    that a loop seldom copies it.
    """
    code, memory = call.code, call.memory
    if same(array.dims, tuple(capacity)):
        return memory.writable(array, any(window[0] == "reshape" for window in windows))
    is_box = bool(windows) and windows[0][0] == "box"
    is_small = memory.fits_on_stack(math.prod(capacity) * array.dtype.itemsize)
    if is_small or not (is_box or isinstance(array, View)):
        return memory.copy(array.fitted(capacity), ())
    if (buffer := memory.writable(array, True)).storage.slot is None:
        buffer = memory.write(memory.room_for(array.dtype, tuple(capacity)), buffer)
    wanted = _reach(call, buffer, capacity, windows[0]) if is_box else list[Index](capacity)
    is_enough = code.all(
        same(a, b) or code.compare("eq", a, b) for a, b in zip(buffer.dims, wanted)
    )
    if is_enough is not True and same(tuple(wanted[1:]), buffer.dims[1:]):
        code.require_bounded(wanted)
        with code.when(negated(is_enough), is_seldom=True):
            memory.extend(buffer, tuple(wanted))
    elif is_enough is not True:
        larger = memory.free_slot(None, math.prod(capacity) * buffer.dtype.itemsize)
        with code.when(negated(is_enough), is_seldom=True):
            memory.write(larger, buffer.fitted(wanted))
            memory.exchange({buffer.storage: larger})
    return memory.view(buffer.storage, buffer.dtype, tuple(wanted))


def through(call: Call, view: View, windows: Sequence[Window]) -> View:
    """The part of a buffer that a store writes to."""
    for window in windows:
        if window[0] == "box":
            part: Array | None = _inside(call, view, *_steps(call, window))
        elif window[0] == "skew":
            part = _skewed(call, view, window)
        else:
            part = moves.as_view_in(view, window[1])
        if not isinstance(part, View):
            raise Unsupported("a store through a reshaped view")
        view = part
    return view


def assign(call: Call, target: View, value: Array) -> None:
    value = value.fitted(target.dims)
    if not target.ndim:
        target.put([], value.item())
    elif not isinstance(value, View) or value.storage is not target.storage:
        target.fill(call.memory.apart(value, target, is_elementwise=True))
    elif target.is_same(value):
        return
    elif target.is_packed() and value.is_packed():
        target.note(is_write=True)
        value.note(is_write=False)
        size = target.count * target.dtype.itemsize
        call.code.call("memmove", POINTER, target.address, value.address, size)
    else:
        target.fill(call.memory.copy(value))


def _set(call: Call, target: View) -> None:
    """`set`, or `dynamic_update_slice`."""
    (_, value, *starts), code = call.operands, call.code
    sizes, dropped = call.params.get("sizes", value.dims), call.params.get("drop", ())
    kept = [axis for axis in range(target.ndim) if axis not in dropped]
    if call.name == "set":  # The target may be short of a whole axis.
        sizes = [m if same(n, most) else n for n, m, most in zip(sizes, target.dims, call.dims)]
    starts = moves.clamped(target, starts, sizes)
    steps = [Step(kept.index(a) if a in kept else None, start) for a, start in enumerate(starts)]
    part = target.remapped([sizes[axis] for axis in kept], steps)
    value = call.memory.apart(value, part, is_elementwise=True)
    with code.when(
        code.all(covers(n, m) or code.compare("le", m, n) for n, m in zip(target.dims, sizes))
    ):
        assign(call, part, value)


def at_element(memory: Memory, array: View, *operands: Array) -> Array:
    """A `get` or a `set` that needs no room. operands: any value, and the position."""
    *value, position = operands
    if not value:
        return array.element(index(position))
    target = memory.writable(array)
    target.element(index(position)).put([], value[0].item())
    return target


def _where(call: Call, target: View) -> None:
    """A `select_n` that keeps the target where its mask is false. Those elements are not stored."""
    _, mask, value = (x and elementwise.spread(call, x, target.dims) for x in call.operands)
    if (along := call.params["along"]) is not None:
        return _by_positions(call, target, mask, value, along)
    mask, value = (call.memory.apart(x, target, is_elementwise=True) for x in (mask, value))

    def store(starts: Sequence[Index], dims: Sequence[Index]) -> None:
        chosen, new = mask.part(starts, dims), value.part(starts, dims)
        part = target.part(starts, dims)
        with each_index(call.code, dims, target.order) as at, call.code.when(chosen.at(at)):
            part.put(at, new.at(at))

    with target.in_chunks(value.effort) as (first, whole, _):
        if target.row_bound < 4 * _BLOCK or mask.cost > _CHEAP:
            store(first, whole)
            return
        with target.part(first, whole).in_blocks(_BLOCK) as (starts, dims):
            starts = list(map(operator.add, first, starts))
            with call.code.when(reductions.any_of(mask.part(starts, dims))):
                store(starts, dims)


def _by_positions(call: Call, target: View, mask: Array, value: Array, along: int) -> None:
    """For a mask that differs only along one axis."""
    dims, value = list(target.dims), call.memory.apart(value, target, is_elementwise=True)
    steps = [Step(0 if axis == along else None) for axis in range(mask.ndim)]
    others = [axis for axis in range(mask.ndim) if axis != along]
    positions = masks.positions_in(call, mask.open_ended(others).remapped([dims[along]], steps))
    dims[along] = positions.dims[0]
    with each_index(call.code, dims, target.order) as at:
        at[along] = positions.at([at[along]])
        target.put(at, value.at(at))


RULES: dict[str, Rule] = {"extent": _extent, "view": _view}
UPDATES: dict[str, Update] = {"dynamic_update_slice": _set, "set": _set, "where": _where}
