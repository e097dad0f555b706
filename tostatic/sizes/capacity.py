"""Capacities for sizes that no shape bounds, such as that of `np.zeros(n)`."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import jax

from tostatic.errors import Refusal

Hook = Callable[[jax.Array, int | None], int]
_hook: contextvars.ContextVar[Hook | None] = contextvars.ContextVar("reserve", default=None)


@contextlib.contextmanager
def reserving(hook: Hook) -> Iterator[None]:
    """Let `hook` answer `reserve`. It must see to it that a size above its answer is reported."""
    token = _hook.set(hook)
    try:
        yield
    finally:
        _hook.reset(token)


def reserve(size: jax.Array, most: int | None = None) -> int:
    """A capacity for an axis whose size is this int64 scalar. most: what it cannot exceed."""
    hook = _hook.get()
    if hook is None and most is not None:
        return most
    if hook is None:
        raise Refusal(
            "an array whose size has no known bound",
            "Compute the size before the call and pass it as an int.",
            size,
        )
    return hook(size, most)
