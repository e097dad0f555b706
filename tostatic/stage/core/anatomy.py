"""Which real objects staging can look into, and how it makes another like them."""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

from tostatic.base import python_internals
from tostatic.runtime import storage
from tostatic.stage.core import provenance

# Before Python 3.15, a class that has no instances.
FROZEN_DICT: Any = getattr(builtins, "frozendict", type("frozendict", (), {}))
_OPEN_BASES = (
    object,
    types.SimpleNamespace,
    types.CellType,
    functools.partial,
    *storage.CONTAINERS,
)


def is_object(value: object) -> bool:
    """Whether `value` is mutable, and we can see all its state."""
    return has_open_instances(type(value))


@storage.per_class
def has_open_instances(kind: type) -> bool:
    if issubclass(kind, enum.Enum) or kind is object:
        return False
    if provenance.is_opaque_class(kind) or issubclass(kind, BaseExceptionGroup):
        return False
    base = storage.native_base(kind)
    return base in _OPEN_BASES or base is collections.defaultdict or issubclass(base, BaseException)


def is_plain_data(kind: type) -> bool:
    """Whether its instances are open, and are neither cells nor partial functions."""
    return has_open_instances(kind) and not issubclass(kind, (types.CellType, functools.partial))


def blank_maker(owner: Any) -> Callable[[], Any]:
    """What makes an empty object of the same type. It does not keep `owner` alive."""
    kind: Any = type(owner)
    base: Any = storage.native_base(kind)
    if base is collections.deque:
        return functools.partial(_blank_deque, kind, owner.maxlen)
    return types.CellType if base is types.CellType else functools.partial(base.__new__, kind)


def _blank_deque(kind: Any, maxlen: int | None) -> Any:
    made = collections.deque.__new__(kind)
    collections.deque.__init__(made, (), maxlen)
    return made


def only_holds(kind: Any) -> bool:
    """Whether making one runs no code but what `namedtuple` or `dataclass` has generated."""
    if type(kind).__call__ is not type.__call__ or hasattr(kind, "__post_init__"):
        return False
    written = [x for x in (kind.__new__, kind.__init__) if isinstance(x, types.FunctionType)]
    is_open = issubclass(kind, tuple) or has_open_instances(kind)
    return is_open and bool(written) and all(map(python_internals.is_generated_method, written))
