"""Every use of what is private to Numba. It asks Numba's own objects, and so imports nothing."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Dispatcher = Any  # What `numba.jit` gives.
Type = Any  # One of Numba's.
Signature = Any  # It has `args` and `return_type`.


def dispatcher_class() -> type:
    return sys.modules["numba.core.registry"].CPUDispatcher


def vectorized_class() -> type:
    return sys.modules["numba.np.ufunc.dufunc"].DUFunc


def prange() -> type:
    return sys.modules["numba"].prange


def dispatcher_of(vectorized: Any) -> Dispatcher:
    """What compiles the function for one element."""
    return vectorized._dispatcher


def signature(
    dispatcher: Dispatcher, callee: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> Signature | None:
    """How Numba types this call of these real values, if it can. It compiles what it must."""
    context, type_of = dispatcher.targetdescr.typing_context, sys.modules["numba"].typeof
    context.refresh()
    named = {name: type_of(value) for name, value in kwargs.items()}
    given = tuple(map(type_of, args))
    return context.resolve_function_type(context.resolve_value_type(callee), given, named)


def is_jitable(dispatcher: Dispatcher, function: object) -> bool:
    """Whether Numba compiles this function's own source, and no `overload` in its place."""
    found = dispatcher.targetdescr.typing_context.resolve_value_type(function)
    makers = [getattr(x, "_overload_func", None) for x in getattr(found, "templates", [None])]
    return all(getattr(x, "__qualname__", "").startswith("register_jitable.") for x in makers)


def dtype_of(kind: Type) -> np.dtype[Any] | None:
    """That of a number, or of an array's items."""
    types = sys.modules["numba"].types
    kind = kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)
    return np.dtype(kind.name) if isinstance(kind, (types.Number, types.Boolean)) else None


def item_types(kind: Type, count: int) -> list[Type]:
    """For a tuple or a list of this type."""
    return list(getattr(kind, "types", [kind.dtype] * count if hasattr(kind, "dtype") else ()))


def if_present(kind: Type) -> Type:
    """The type of a value that is not None."""
    return kind.type if isinstance(kind, sys.modules["numba"].types.Optional) else kind


def frozen_variables(compiled: Any) -> dict[str, object]:
    """The globals and free variables of one of `overloads`. One from the disk has lost them."""
    blocks = getattr(compiled.type_annotation, "blocks", {}).values()
    values = (x.value for block in blocks for x in block.body if type(x).__name__ == "Assign")
    found = {x.name: x.value for x in values if type(x).__name__ in ("Global", "FreeVar")}
    # A function that calls itself may have been compiled before its name was bound.
    return {name: x for name, x in found.items() if type(x).__name__ != "UndefinedType"}


def is_copied(array: np.ndarray) -> bool:
    """Whether Numba freezes the contents of this global array, and not only its address."""
    return array.flags.forc and array.nbytes <= 10**6
