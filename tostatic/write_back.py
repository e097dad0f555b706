"""Stores a call's writes in the caller's objects.

A program gives the whole of each thing that it may have written to. Only what differs from the
start of the call is stored, so that other threads' writes stand and the caller's iterators go on.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.stage import storage
from tostatic.stage.driver import Write
from tostatic.stage.storage import CONTENTS
from tostatic.stage.values import UNREAD

_LONG = 1000  # A longer list is replaced whole, which is far quicker.
_NUMBERS = (int, float, np.number, np.bool_)
_serials = itertools.count()
last = (-1, 0)  # The latest store made while there were threads: its number, and its thread.


def snapshot(writes: Sequence[Write], kept: Sequence[Any]) -> list[Any]:
    """What each place holds now, or `UNREAD` where that is not worth knowing."""
    is_alone = threading.active_count() == 1

    def held(owner: Any, key: Any) -> Any:
        if key is ...:
            return UNREAD if is_alone else owner.copy()
        is_wanted = key is CONTENTS or (key is not None and not is_alone)
        return storage.load(owner, key) if is_wanted else UNREAD

    return [held(kept[write.owner], write.key) for write in writes]


def store(owner: Any, key: Any, before: Any, value: Any) -> None:
    global last
    if before is not UNREAD:
        last = next(_serials), threading.get_ident()
    if key is ...:
        value = np.asarray(value)
        np.copyto(owner, value, where=before is UNREAD or _bits(before) != _bits(value))
    elif key is None:
        storage.add_all(owner, value.data)
    elif key is CONTENTS and before is not UNREAD:
        _patch(owner, before.data, value.data)
    elif not _is_same(before, value):
        storage.store(owner, key, value)


def _bits(array: Any) -> Any:
    return array.view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or not isinstance(a, _NUMBERS):
        return a is b
    return bool(a == b) and (a != 0 or repr(a) == repr(b))


def _patch(owner: Any, old: Any, new: Any) -> None:
    base = storage.container_base(type(owner))
    if base is set:
        set.difference_update(owner, old - new)
        set.update(owner, [member for member in new if member not in old])
    elif issubclass(base, dict) and _keeps_order(old, new):
        for key in old.keys() - new.keys():
            base.pop(owner, key, None)
        for key, value in new.items():
            if key not in old or not _is_same(old[key], value):
                base.__setitem__(owner, key, value)
    elif not issubclass(base, dict) and len(old) <= min(len(new), base.__len__(owner), _LONG):
        for position, (was, value) in enumerate(zip(old, new)):
            if not _is_same(was, value):
                base.__setitem__(owner, position, value)
        base.extend(owner, itertools.islice(new, len(old), None))
    else:
        storage.fill(owner, new)


def _keeps_order(old: Any, new: Any) -> bool:
    staying = [key for key in old if key in new]
    return list(itertools.islice(new, len(staying))) == staying
