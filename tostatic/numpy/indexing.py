"""Advanced indexing: reads and writes through integer arrays and masks."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import check
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.operand import Operand
from tostatic.sizes import formulas
from tostatic.sizes.meanings import Run
from tostatic.sizes.padded import (
    Array,
    Padded,
    Size,
    broadcast_size,
    filled,
    fit,
    is_fixed,
    pad_to,
    parts,
    same,
    sized,
    stretch,
    true_indices,
    valid,
    with_x64,
)

Library = Literal["numpy", "jax"]
_ALL = slice(None)


def take(data: Array, index: tuple[Any, ...], *, library: Library) -> Array:
    """`data[index]`."""
    target = _Target(data, _entries(index, library), library)
    target.check_bounds()
    run, result = Run(), target.read("clip")
    target.note(run, "take", result)
    return result


def put(data: Array, index: tuple[Any, ...], value: Array, *, library: Library) -> Array:
    """The contents of `data` after `data[index] = value`. `value` has the dtype of `data`."""
    if library == "jax":
        return update_at(data, index, "set", value)
    entries = _entries(index, library)
    is_one_mask = len(entries) == 1 and _is_mask(entries[0]) and entries[0].ndim == data.ndim
    if is_one_mask and value.ndim > 1:
        raise ProgramError(
            TypeError("boolean array assignment requires a 0 or 1-dimensional input")
        )
    if (selected := _select(data, entries, value)) is not None:
        return selected
    target = _Target(data, entries, library)
    buffer = fit(value, target.sizes, target.shape)
    target.check_bounds()
    may_differ = not target.distinct and any(not same(size, 1) for size in parts(value)[1])
    run, result = Run(), target.write("set", buffer, "drop", last_wins=may_differ)
    target.note(run, "put", result, buffer)
    return result


def accumulate(data: Array, index: tuple[Any, ...], method: str, value: Array) -> Array:
    """The contents of `data` after `ufunc.at(data, index, value)`. method: JAX's name for it."""
    target = _Target(data, _entries(index, "numpy"), "numpy")
    target.check_bounds()
    if value.ndim > len(target.shape):
        raise ProgramError(ValueError("array is not broadcastable to correct shape"))
    buffer = filled(sized(fit(value, target.sizes, target.shape), target.sizes), 1)
    return target.write(method, buffer, "drop")


def update_at(
    data: Array, index: tuple[Any, ...], method: str, *values: Any, **options: Any
) -> Array:
    """JAX's `data.at[index].method(*values, **options)`."""
    if method == "apply":
        raise Refusal(
            "`.at[...].apply` with a size that is known only at run time",
            "Read the items, apply the function, and store them with `.at[...].set`.",
        )
    entries = _entries(index, "jax")
    if "values" in options:
        values = (options["values"],)
    mode = options.get("mode") or ("clip" if method == "get" else "drop")
    clips = str(getattr(mode, "name", mode)).lower() in ("clip", "promise_in_bounds")
    wraps = options.get("wrap_negative_indices", True)
    if method == "get":
        target = _Target(data, entries, "jax", wraps)
        target.check_bounds()
        return target.read("clip" if clips else "fill", options.get("fill_value"))
    (value,) = values
    value = value.data if isinstance(value, Operand) else value
    value = value if isinstance(value, Padded) else jnp.asarray(value)
    if jnp.result_type(parts(data)[0], parts(value)[0]) == data.dtype:
        value = sized(parts(value)[0].astype(data.dtype), parts(value)[1])
    if method == "set" and (selected := _select(data, entries, value)) is not None:
        return selected
    target = _Target(data, entries, "jax", wraps)
    buffer = filled(sized(fit(value, target.sizes, target.shape), target.sizes), 1)
    unique = target.distinct or options.get("unique_indices", False)
    return target.write(method, buffer, "clip" if clips else "drop", unique=unique)


@with_x64
def _entries(index: tuple[Any, ...], library: Library) -> list[Any]:
    """The index as slices, None, Ellipsis, and arrays: real, traced or padded."""
    entries = []
    for entry in index:
        if not (entry is None or entry is Ellipsis or isinstance(entry, slice)):
            entry = as_index_array(entry)
            if entry.dtype.kind not in "biu":
                error = IndexError if library == "numpy" else TypeError
                raise ProgramError(error("arrays used as indices must be of integer or bool type"))
        entries.append(entry)
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise ProgramError(IndexError("an index can only have a single ellipsis ('...')"))
    return entries


def as_index_array(entry: Any) -> Any:
    if isinstance(entry, Operand):
        return entry.data
    if isinstance(entry, (jax.Array, Padded, np.ndarray)):
        return entry
    if not isinstance(entry, (list, tuple, range)):
        return np.asarray(entry)
    items = [as_index_array(item) for item in entry]
    if any(isinstance(item, Padded) for item in items):
        raise Refusal(
            "an index that is a list of arrays whose sizes are known only at run time",
            "Join them with `np.stack` first.",
        )
    if len({item.shape for item in items}) > 1:
        raise ProgramError(ValueError("setting an array element with a sequence"))
    if all(isinstance(item, np.ndarray) for item in items):
        return np.array(items) if items else np.zeros(0, np.intp)
    return jnp.stack(items)


def _is_mask(entry: Any) -> bool:
    return getattr(entry, "dtype", None) == np.bool_


def _axes_used(entry: Any) -> int:
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not Ellipsis)


def _axes_left(data: Array, entries: list[Any]) -> int:
    used = sum(map(_axes_used, entries))
    if used > data.ndim:
        message = f"array is {data.ndim}-dimensional, but {used} were indexed"
        raise ProgramError(IndexError(f"too many indices for array: {message}"))
    return data.ndim - used


def _checked_mask(mask: Any, data: Array, axis: int) -> jax.Array:
    """The mask with a false padding, and the capacity of the axes that it covers."""
    buffer, sizes = parts(data)
    for at, size in enumerate(parts(mask)[1], axis):
        if not same(size, sizes[at]):
            # Both libraries let an empty mask index an axis of any size.
            message = f"boolean index did not match indexed array along axis {at}; size of "
            ok = (size == sizes[at]) | (size == 0)
            check(ok, IndexError, message + "corresponding boolean axis is {}", size)
    return pad_to(jnp.asarray(filled(mask, False)), buffer.shape[axis : axis + mask.ndim])


@with_x64
def _select(data: Array, entries: list[Any], value: Array) -> Array | None:
    """A store of one value through one mask, which needs no compaction. None for any other."""
    left = _axes_left(data, entries)
    others = [at for at, e in enumerate(entries) if not (e is ... or _is_whole(e))]
    if len(others) != 1 or not _is_mask(mask := entries[others[0]]) or value.dtype != data.dtype:
        return None
    start = sum(left if entry is Ellipsis else 1 for entry in entries[: others[0]])
    stop = start + mask.ndim
    buffer, sizes = parts(data)
    after = data.ndim - stop
    if value.ndim > after and not same(parts(value)[1][-after - 1], 1):
        return None
    chosen = _checked_mask(mask, data, start).reshape(buffer.shape[start:stop] + (1,) * after)
    shape = buffer.shape[:start], buffer.shape[stop:]
    new = fit(value, (*sizes[:start], 1, *sizes[stop:]), (*shape[0], 1, *shape[1]))
    new = new.reshape((*shape[0], *(1,) * mask.ndim, *shape[1]))
    return sized(jnp.where(chosen, new, buffer), sizes)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry == _ALL


@dataclasses.dataclass
class _Picked:
    """An axis that is indexed by integers."""

    axis: int
    positions: Any
    checked: bool = False


class _Target:
    """The items that an index names.

    sizes, shape: the true sizes and the capacity of `data[index]`.
    block: the sizes to which the integer arrays broadcast.
    """

    def __init__(self, data: Array, entries: list[Any], library: Library, wraps: bool = True):
        self.data, self.library, self.wraps = data, library, wraps
        self.picked: list[_Picked] = []
        self.slices: dict[int, slice] = {}
        self.reordered: dict[int, jax.Array] = {}
        with jax.enable_x64(True):
            self._parse(entries)
            self._broadcast()
            self._measure(entries)
        self.distinct = all(p.checked for p in self.picked) and sum(map(_is_mask, entries)) < 2
        self.distinct |= not self.block

    def _parse(self, entries: list[Any]) -> None:
        left = _axes_left(self.data, entries)
        buffer, own = parts(self.data)
        sizes, axis = list(own), 0
        for entry in entries:
            if entry is None or (_is_mask(entry) and entry.ndim == 0):
                buffer = jnp.expand_dims(buffer, axis)
                sizes.insert(axis, 1)
                if entry is not None:
                    self._pick_by_mask(entry.reshape(1), sized(buffer, sizes), axis)
                axis += 1
                continue
            if isinstance(entry, slice):
                self.slices[axis] = entry
            elif _is_mask(entry):
                self._pick_by_mask(entry, sized(buffer, sizes), axis)
            elif entry is not Ellipsis:
                self.picked.append(_Picked(axis, entry))
            axis += left if entry is Ellipsis else _axes_used(entry)
        self.buffer, self.extents = buffer, sizes

    def _pick_by_mask(self, mask: Any, data: Array, axis: int) -> None:
        checked = _checked_mask(mask, data, axis)
        found = np.nonzero(mask) if isinstance(mask, np.ndarray) else true_indices(checked)
        self.picked += [_Picked(at, positions, True) for at, positions in enumerate(found, axis)]

    def _broadcast(self) -> None:
        arrays = [parts(picked.positions) for picked in self.picked]
        buffers = [jnp.asarray(buffer, np.int64) for buffer, _ in arrays]
        self.block: list[Size] = []
        self.block_shape: list[int] = []
        for axis in range(-max((buffer.ndim for buffer in buffers), default=0), 0):
            present = [at for at, buffer in enumerate(buffers) if buffer.ndim >= -axis]
            size, ok = broadcast_size([arrays[at][1][axis] for at in present])
            error = IndexError if self.library == "numpy" else ValueError
            check(ok, error, "shape mismatch: indexing arrays could not be broadcast together")
            capacities = [buffers[at].shape[axis] for at in present]
            capacity: Any = size if is_fixed(size) else max(capacities)
            for at in present:
                own = 0 if arrays[at][1][axis] is size else arrays[at][1][axis]
                buffers[at] = stretch(buffers[at], axis % buffers[at].ndim, own, size, capacity)
            self.block.append(size)
            self.block_shape.append(capacity)
        for picked, buffer in zip(self.picked, buffers):
            picked.positions = buffer

    def _measure(self, entries: list[Any]) -> None:
        taken = [picked.axis for picked in self.picked]
        sizes, shape = [], []
        for axis, (size, capacity) in enumerate(zip(self.extents, self.buffer.shape)):
            if axis in taken:
                continue
            part = self.slices.get(axis, _ALL)
            if part.step == 0:
                raise ProgramError(ValueError("slice step cannot be zero"))
            if isinstance(size, int):
                size = capacity = len(range(size)[part])
            elif part != _ALL:
                self.reordered[axis], size = _slice_positions(self.slices.pop(axis), size, capacity)
            sizes.append(size)
            shape.append(capacity)
        # The block takes the place of adjacent arrays; anything between them sends it to the front.
        arrays = [at for at, entry in enumerate(entries) if hasattr(entry, "dtype")]
        adjacent = bool(arrays) and arrays[-1] - arrays[0] == len(arrays) - 1
        start = taken[0] if adjacent else 0
        self.sizes = (*sizes[:start], *self.block, *sizes[start:])
        self.shape = (*shape[:start], *self.block_shape, *shape[start:])
        # An Ellipsis of no axes separates arrays too, but is gone from the index that JAX gets.
        seen = taken[0] if taken and taken[-1] - taken[0] == len(taken) - 1 else 0
        self.start = start
        self.moved = [range(at, at + len(self.block)) for at in (seen, start)]

    @with_x64
    def check_bounds(self) -> None:
        for picked in self.picked:
            size, positions = self.extents[picked.axis], picked.positions
            if picked.checked or (self.library == "jax" and formulas.current().has_items(size)):
                continue
            run, bad = Run(), (positions < -size) | (positions >= size)
            if self.library == "jax":  # It clamps, unless there is nothing to clamp to.
                bad = bad & (size == 0)
            if positions.ndim:
                bad = bad & valid(self.block, self.block_shape)
                if not bad.size:
                    continue
                positions = jnp.broadcast_to(positions, bad.shape).ravel()[bad.argmax()]
            message = f"index {{}} is out of bounds for axis {picked.axis}"
            message += f" with size {size}" if isinstance(size, int) else ""
            ok = ~bad.any()
            if self.library == "numpy" and picked.positions.ndim:
                given = Padded(picked.positions, tuple(self.block[-picked.positions.ndim :]))
                run.means("sized", (given, size), [ok, positions], rule="first_outside")
            check(ok, IndexError, message, positions)

    def note(self, run: Run, rule: str, result: Array, *value: jax.Array) -> None:
        """What a read or a write by NumPy's rules means, unless it has slices too."""
        is_plain = self.picked and not self.reordered and all(map(_is_whole, self.slices.values()))
        if self.library == "numpy" and is_plain and (not value or self.buffer.ndim == result.ndim):
            index = [x.positions for x in self.picked], [x.axis for x in self.picked]
            block = self.block, self.start, self.block_shape
            arguments = Padded(self.buffer, tuple(self.extents)), *index, *block, *value
            run.means("sized", arguments, [parts(result)[0]], rule=rule)

    def _index(self, mode: str, *, writes: bool, last_wins: bool = False) -> tuple[Any, ...]:
        """An index into the buffer, past its end for each item that is to be dropped or filled."""
        dtype = jax.dtypes.canonicalize_dtype(np.int64)
        index: list[Any] = [self.slices.get(axis, _ALL) for axis in range(self.buffer.ndim)]
        with jax.enable_x64(True):
            for picked in self.picked:
                size, at = self.extents[picked.axis], picked.positions
                if self.wraps and not picked.checked:
                    at = jnp.where(at < 0, at + size, at)
                if self.library == "jax" and mode == "clip":
                    at = jnp.clip(at, 0, size - 1)
                elif self.library == "jax":
                    at = jnp.where((at < 0) | (at >= size), self.buffer.shape[picked.axis], at)
                index[picked.axis] = at
            axes = [picked.axis for picked in self.picked]
            if writes and self.block:
                keep = valid(self.block, self.block_shape)
                if last_wins:
                    capacities = [self.buffer.shape[axis] for axis in axes]
                    keep &= _is_last([index[axis] for axis in axes], capacities, keep)
                index[axes[0]] = jnp.where(keep, index[axes[0]], self.buffer.shape[axes[0]])
            for axis in axes:
                index[axis] = index[axis].astype(dtype)
        return tuple(index)

    @with_x64
    def _view(self) -> jax.Array:
        view = self.buffer
        for axis, positions in self.reordered.items():
            view = jnp.take(view, positions, axis, mode="clip") if view.size else view
        return view

    def read(self, mode: str, fill_value: Any = None) -> Array:
        if not self.buffer.size:
            return sized(jnp.zeros(self.shape, self.buffer.dtype), self.sizes)
        items = self._view().at[self._index(mode, writes=False)]
        result = items.get(mode=mode, fill_value=fill_value, wrap_negative_indices=False)
        return sized(jnp.moveaxis(result, *self.moved), self.sizes)

    def write(
        self,
        method: str,
        value: jax.Array,
        mode: str,
        last_wins: bool = False,
        unique: bool = False,
    ) -> Array:
        if not self.buffer.size or not value.size:
            return self.data
        update = getattr(
            self._view().at[self._index(mode, writes=True, last_wins=last_wins)], method
        )
        value = jnp.moveaxis(value, self.moved[1], self.moved[0])
        # JAX differentiates a product only if told that no two indices are equal.
        unique = unique and method not in ("set", "add")
        new = update(value, mode="drop", wrap_negative_indices=False, unique_indices=unique)
        if self.reordered:
            with jax.enable_x64(True):
                axes = [self.reordered.get(a, jnp.arange(n)) for a, n in enumerate(new.shape)]
                new = self.buffer.astype(new.dtype).at[jnp.ix_(*axes)].set(new, mode="drop")
        buffer, sizes = parts(self.data)
        return sized(new.reshape(buffer.shape), sizes)


def _slice_positions(part: slice, size: jax.Array, capacity: int) -> tuple[jax.Array, jax.Array]:
    """The positions in a constant slice of a run-time size, then `capacity`s; and their count."""
    step = 1 if part.step is None else int(part.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def end(bound: Any, default: Any) -> Any:
        return default if bound is None else jnp.clip(bound + size * (bound < 0), low, high)

    start = end(part.start, low if step > 0 else high)
    count = jnp.maximum(-((start - end(part.stop, high if step > 0 else low)) // step), 0)
    steps = jnp.arange(capacity)
    return jnp.where(steps < count, start + step * steps, capacity), count


def _is_last(positions: list[jax.Array], capacities: list[int], live: jax.Array) -> jax.Array:
    """Which live items no later one overwrites. XLA leaves the order of a scatter open."""
    total, order = math.prod(capacities), jnp.arange(live.size)
    flat = jnp.ravel_multi_index(tuple(positions), tuple(capacities), mode="clip")
    flat = jnp.where(live, flat, total).ravel()
    if total <= 64 * live.size:
        last = jnp.zeros(total + 1, order.dtype).at[flat].max(order)[flat] == order
    else:  # A few writes to a large array must not cost its whole size.
        flat, order = jax.lax.sort((flat, order), num_keys=2)
        last = jnp.zeros(live.size, bool).at[order].set(flat != jnp.append(flat[1:], -1))
    return last.reshape(live.shape)
