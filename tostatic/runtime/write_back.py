"""Stores a call's writes in the caller's objects.

A program gives the whole of each thing that it may have written to. Only what differs from the
start of the call is stored, so that the writes of other threads and processes stand, and the
caller's iterators go on.
"""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from tostatic.errors import RunError
from tostatic.runtime import storage
from tostatic.runtime.launching import shareable
from tostatic.runtime.plan import Write
from tostatic.runtime.steps import Kept, Run
from tostatic.runtime.storage import CONTENTS, MANY, UNREAD

_LONG = 1000  # A longer list is replaced whole if nobody has changed it, which is far quicker.
_VALUES = (int, float, str, np.number, np.bool_)
_serials = itertools.count()
last = (-1, 0)  # The latest store: its number, and its thread.


def snapshot(writes: Sequence[Write], kept: Kept, inputs: list[ArrayLike]) -> list[object]:
    """What the call has read at each place, or `UNREAD`."""
    held = []
    for write in writes:
        if write.key is ... and write.before is None:
            held.append(_snapshot_array(kept[write.owner], inputs))
        else:
            held.append(UNREAD if write.before is None else kept[write.before])
    return held


def _snapshot_array(array: np.ndarray, inputs: list[ArrayLike]) -> object:
    """A copy, which takes the array's place among the inputs: both must show one moment.

    None is needed if nobody else can write to the array, or see that we have.
    """
    owner = array.base if isinstance(array.base, np.ndarray) else array
    if owner.flags.owndata and threading.active_count() == 1 and array.flags.writeable:
        return UNREAD
    copy = shareable(array.shape, array.dtype)
    copy[...] = array
    inputs[:] = [copy if value is array else value for value in inputs]
    return copy


def store_all(writes: Sequence[Write], values: Sequence[Any], run: Run) -> None:
    """A value of `UNREAD` leaves its place as it is."""
    global last
    for write, before, value in zip(writes, run.before or itertools.repeat(UNREAD), values):
        if value is UNREAD:
            continue
        last = next(_serials), threading.get_ident()
        owner, key = run.kept[write.owner], write.key
        if key is ...:
            store_array(owner, before, value)
        elif key is MANY:
            for change in value:
                _store_change(*change)
        elif key is None:
            storage.add_all(owner, value.data)
        elif key is CONTENTS and before is not UNREAD:
            _patch(owner, before, value.data)
        elif not is_same(before, value):
            storage.store(owner, key, value)


def _store_change(owner: Any, key: Any, old: Any, new: Any) -> None:
    """old: a copy of what it held, in which a number or a string may be another object."""
    if key is ...:
        store_array(owner, old, new)
    elif key is not CONTENTS:
        storage.store(owner, key, new)
    elif isinstance(old, list):
        held = itertools.chain(storage.copy_of(owner), itertools.repeat(UNREAD))
        _patch(owner, [now if is_same(now, was) else was for was, now in zip(old, held)], new)
    else:
        _patch(owner, old, new)


def store_array(array: np.ndarray, before: Any, value: Any) -> None:
    if (value := np.asarray(value)).shape != array.shape:  # The program had it padded.
        value = value[tuple(map(slice, array.shape))]
    if before is UNREAD:
        array[...] = value
    elif (changed := _bits(before) != _bits(value)).any():
        np.copyto(array, value, where=changed)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def is_same(a: object, b: object) -> bool:
    if a is b or type(a) is not type(b) or not isinstance(a, _VALUES):
        return a is b
    return bool(a == b) and (a != 0 or repr(a) == repr(b))


def are_same(old: Sequence[object], new: Sequence[object]) -> bool:
    return len(old) == len(new) and all(map(is_same, old, new))


def _patch(owner: Any, old: Any, new: Any) -> None:
    base = storage.container_base(type(owner))
    if base is set and _typed(x for x in old if x in new) == _typed(x for x in new if x in old):
        set.difference_update(owner, old - new)
        set.update(owner, [member for member in new if member not in old])
    elif issubclass(base, dict) and _keeps_order(old, new):
        for key in old.keys() - new.keys():
            base.pop(owner, key, None)
        for key, value in new.items():
            if key not in old or not is_same(old[key], value):
                base.__setitem__(owner, key, value)
    elif issubclass(base, dict):
        others = {key: x for key, x in base.items(owner) if key not in old or x is not old[key]}
        storage.fill(owner, new)
        untouched = (x for x in others if x not in old or is_same(old[x], new.get(x, UNREAD)))
        storage.add_all(owner, [(key, others[key]) for key in untouched])
    elif base is set:
        set.difference_update(owner, old)
        set.update(owner, new)
    else:
        _patch_sequence(base, owner, old, new)


def _patch_sequence(base: Any, owner: Any, old: Any, new: Any) -> None:
    """What another thread has added at the end stays there."""
    held = storage.copy_of(owner)
    is_as_it_was = len(held) >= len(old) and all(map(operator.is_, held, old))
    if len(old) <= min(len(new), len(held)) and not (is_as_it_was and len(old) > _LONG):
        for position, (was, value) in enumerate(zip(old, new)):
            if not is_same(was, value):
                base.__setitem__(owner, position, value)
        base.extend(owner, itertools.islice(new, len(old), None))
    elif not is_as_it_was:
        kind = type(owner).__name__
        raise RunError(
            f"something else has rearranged or changed a {kind} that the call rearranges"
        )
    elif base is list:
        list.__setitem__(owner, slice(len(old)), new)
    else:
        for _ in old:
            base.popleft(owner)
        base.extendleft(owner, reversed(new))


def _keeps_order(old: Any, new: Any) -> bool:
    staying = [key for key in old if key in new]
    first = list(itertools.islice(new, len(staying)))
    return first == staying and list(map(type, first)) == list(map(type, staying))


def _typed(members: Any) -> set[Any]:
    return {(type(member), member) for member in members}
