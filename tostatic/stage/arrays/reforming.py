"""Changes to an array itself and not to its items, as by `x.shape = ...`.

An `NDArray` never changes, so another succeeds it (`choices.succeed`).
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tostatic.errors import Refusal
from tostatic.stage.arrays import addresses, ndarrays, overlays
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.core import aliases, calls, choices, exceptions, heap, operations, outside
from tostatic.stage.core.records import Poison
from tostatic.stage.numbers import indices, scalars

_RESHAPE = "Assign `x.reshape(...)` to the variable instead."


def set_shape(array: NDArray, shape: object) -> None:
    new = choices.single(calls.apply(np.ndarray.reshape, array, shape))
    if new.buffer is not array.buffer:
        _require_view(array, new)
    elif new.is_fixed and new.shape == array.shape:
        return
    elif new.shape == tuple(new.buffer.sizes) and len(new.windows) == 1 and is_owner(array):
        new = ndarrays.owner_of(new.buffer, new.shape, new.writeable)  # As a loop has found it.
    if found := _outside(array):
        is_own = outside.has(found.value) and id(array.buffer) not in overlays.made.origins
        if not is_own or new.buffer is not array.buffer:
            raise Refusal(f"an assignment to the shape of `{found.path}`", _RESHAPE, new.shape)
        heap.write(found.value, "shape", new.shape)
        outside.objects.views[id(new)] = found
    _succeed(array, new, "shape", _RESHAPE)


def resize(array: NDArray, shape: object) -> None:
    """`array.resize(shape, refcheck=False)`. NumPy leaves open what becomes of older views."""
    advice = "Assign a new array to the variable instead."
    is_own = is_owner(array) and not (_outside(array) or ndarrays.is_maybe_view(array.buffer))
    if not (is_own and array.writeable and array.ndim == 1):
        raise Refusal("`resize` of any array but a vector that the function has made", advice)
    new = calls.apply(np.zeros, shape, array.dtype)
    if new.ndim != 1:
        raise Refusal("`resize` to several axes", advice)
    kept = slice(indices.minimum(*array.shape, *new.shape))
    operations.set_item(new, kept, operations.get_item(array, kept))
    _succeed(array, new, "size", advice)


def is_owner(array: NDArray) -> bool:
    """Whether it is the array whose memory its buffer is, in whatever shape."""
    return not array.is_view or choices.are_one(array.buffer, array)


def _require_view(array: NDArray, new: NDArray) -> None:
    """Our reshape has made a copy. NumPy's own must be a view."""
    if not ndarrays.is_maybe_view(new.buffer):
        exceptions.throw(AttributeError("Incompatible shape for in-place modification."))
    extent = addresses.extent(array)
    if extent is None or extent.is_contiguous(range(array.ndim)[::-1]) is not True:
        raise addresses.unknown("an assignment to the shape", array)


def set_writeable(array: NDArray, value: object) -> None:
    wanted = scalars.boolean(scalars.truth(value))
    if indices.require_fixed(wanted, "is assigned to `writeable`") == array.writeable:
        return
    advice = "Set it on a `.copy()`, or on `x.view()`."
    if found := _outside(array):
        raise Refusal(f"a change to the flags of `{found.path}`", advice)
    if wanted and (not is_owner(array) or ndarrays.is_maybe_view(array.buffer)):
        raise Refusal("making a read-only view writeable", "Take a `.copy()`.")
    if wanted and array.shape == tuple(array.buffer.sizes):
        new = ndarrays.owner_of(array.buffer, array.shape, True)
    else:  # A view, so that the host can still make those older ones that take writes.
        new = dataclasses.replace(array.indexed([slice(None)] * array.ndim), writeable=bool(wanted))
    _succeed(array, new, "flags", advice)


def _outside(array: NDArray) -> outside.Found | None:
    """The caller's array that it is."""
    own = ndarrays.outside_array(array.buffer) if is_owner(array) else None
    return own or outside.objects.views.get(id(array))


def _succeed(old: NDArray, new: NDArray, part: str, advice: str) -> None:
    """Arrays that may be the very same one could not follow, so they become useless."""
    what = f"a change to the {part} of an array that may be one with another, or an item of a list"
    flags = [(x, aliases.same_object(old.buffer, x, False)) for x in aliases.of_object(old.buffer)]
    if copies := [flag for _, flag in flags if isinstance(flag, Poison)]:  # As a list may hold.
        raise Refusal(what, advice, copies[0])
    others = [other for other, flag in flags if flag is not False and is_owner(old)]
    is_followed = all(isinstance(x, Buffer) and not x.origin for x in others)
    if not is_followed or heap.address_of(old.buffer) or id(old) in aliases.links.anonymous:
        raise Refusal(what, advice)
    if is_owner(old) and id(old.buffer) in heap.journal.sealed:
        raise Refusal(f"a change to the {part} of an array that the host may hold", advice)
    for other in others:
        choices.succeed(other, None, Poison(what, advice), _birth(other))
    is_older = _outside(old) is not None
    since = -1 if is_older else old.made_at if old.is_view else _birth(old.buffer)
    choices.succeed(old.identity, old, new, since, new.identity)


def _birth(buffer: Buffer) -> int:
    birth = heap.journal.births.get(id(buffer))
    return birth.moment if birth else -1


def set_flat(array: NDArray, values: object) -> None:
    operations.set_item(array.attribute("flat"), slice(None), values)
