"""The hash of a key, by the rules of `runtime/arena.py`. What they leave out hashes to zero."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Iterable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.dtypes import is_tracer
from tostatic.runtime import arena, images
from tostatic.stage.arena import cells
from tostatic.stage.arena.cells import INT, REAL
from tostatic.stage.core import (
    anatomy,
    calls,
    choices,
    exceptions,
    heap,
    moving,
    operations,
    outside,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Record
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.objects import attributes


def hash_of(key: object) -> Index:
    bits = indices.converted(_plain(key), INT).astype(np.uint64)
    hashed = arena.scattered(bits) if is_tracer(bits) else arena.scattered(bits[None])[0]
    return cells.as_index(hashed.astype(INT))


def _plain(key: Any) -> Index:
    *others, (_, last) = choices.open_options(key := choices.narrow(key))
    if others:
        if not all(scalars.is_number(option) for _, option in choices.possible(key)):
            return choices.split(key, _plain)
        found = _plain(last)
        for flag, option in others:
            found = indices.select(flag, _plain(option), found)
        return found
    kind = type_of(choices.usable(key))
    if kind.__hash__ is None or scalars.is_jax(key):
        exceptions.throw(TypeError(f"unhashable type: {kind.__name__!r}"))
    if isinstance(key, Scalar):
        return _of_number(key.data)
    if isinstance(key, Record):
        return key.as_hash()
    if isinstance(key, tuple):
        return _of_items(key)
    if type(key) is frozenset:
        return functools.reduce(partial(calls.call, operator.xor), map(hash_of, key), 0)
    if isinstance(key, (numbers.Number, np.bool_)):
        return arena.hash_of_number(key)
    if isinstance(key, str):
        return arena.hash_of_text(key)
    return _of_object(key) if anatomy.is_object(key) else 0


def _of_number(data: Any) -> Index:
    if data.dtype.kind in "biu":
        return Scalar(data.astype(INT), int)
    real: Any = indices.converted(data.real, REAL)
    real = jnp.where(jnp.isfinite(real), real, 0.0)
    lowest = lax.rem(abs(real), 2.0**64).astype(np.uint64).astype(INT)
    whole = jnp.where(real < 0, -lowest, lowest)
    return Scalar(
        jnp.where(real == jnp.trunc(real), whole, lax.bitcast_convert_type(real, INT)), int
    )


def combined(total: Index, item: object) -> Index:
    """The hash of a tuple with one more item."""
    if indices.is_fixed(part := _plain(item)) and indices.is_fixed(total):
        return arena.wrapped(total * arena.COMBINE + part)
    scaled = lax.mul(indices.data(total), np.int64(arena.COMBINE))
    return indices.scalar(lax.add(scaled, indices.data(part)), int)


def _of_items(items: Iterable[object]) -> Index:
    total: Index = 0
    for item in items:
        total = combined(total, item)
    return total


def _of_object(key: object) -> Index:
    if (names := images.hashed_fields(type(key))) is not None:
        return _of_items([operations.get_attribute(key, name) for name in names])
    if not attributes.is_native(key, "__hash__"):
        _hashing.depth += 1
        try:
            return _plain(calls.call(operations.special(key, "__hash__")))
        finally:
            _hashing.depth -= 1
    can_move = not outside.has(key) and moving.is_movable(type(key))
    if can_move or heap.address_of(key):
        return cells.peek(moving.move(key).at, arena.SERIAL)
    return 0


class _Hashing(PerAttempt):
    """depth: how many of the user's `__hash__` methods are running for us."""

    def __init__(self) -> None:
        self.depth = 0


_hashing = _Hashing()


def for_builtin(key: object) -> Index | None:
    """What `hash` gives inside such a method. Any will do that agrees for equal keys."""
    return _plain(key) if _hashing.depth else None
