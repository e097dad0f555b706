"""Python's basic operations, each of which asks the value's kind."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.core import choices, heap
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import of

_SIMPLE = {*PYTHON_DTYPES, str, bytes, type(None)}


def are_simple(*values: object) -> bool:
    """Whether these are constants on which Python itself can do any operation."""
    return all(type(value) in _SIMPLE for value in values)


def special(value: object, name: str) -> Any:
    return of(value).special(name)


def get_attribute(owner: object, name: str) -> Any:
    return of(choices.single(owner)).get_attribute(name)


def set_attribute(owner: object, name: str, value: object) -> None:
    of(choices.single(owner)).set_attribute(name, value)


@serves(operator.getitem)
def get_item(value: object, key: object) -> Any:
    return choices.deciding(lambda: of(choices.single(value)).get_item(key))


@serves(operator.setitem)
def set_item(value: object, key: object, item: object) -> None:
    choices.deciding(lambda: of(choices.single(value)).set_item(key, item))


@serves(len)
def length(value: object) -> Any:
    return of(choices.single(value)).get_length()


@serves(operator.index)
def index(value: object) -> Any:
    return value if type(value) is int else of(choices.single_or_mixed(value)).as_index()


def slice_of_indices(key: slice) -> slice:
    ends = map(choices.single_or_mixed, (key.start, key.stop, key.step))
    return slice(*(None if end is None else index(end) for end in ends))


def as_stored(value: object, dtype: np.dtype[Any]) -> Any:
    """What to store in an array of `dtype` in place of `value`: numbers of one type each."""
    return of(choices.narrow(value)).stored_as(dtype)


def fixed_items(container: object) -> Items:
    """The contents of a list, a dict or the like one by one. Their number must be fixed."""
    return of(choices.single(heap.read(container, CONTENTS))).as_items(container)


def as_operand(value: object) -> Any:
    """What NumPy's tables take for it."""
    return of(choices.single(value)).as_operand(as_operand)


def copied(value: object, copy_part: Callable[[Any], object], memo: dict[int, Any]) -> Any:
    """A new value like `value`, which holds `copy_part` of each thing that `value` holds."""
    value = choices.latest(value)
    return memo[id(value)] if id(value) in memo else of(value).copied(copy_part, memo)
