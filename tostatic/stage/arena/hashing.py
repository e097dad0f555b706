"""The hash of a key, by the rules of `runtime/arena.py`. What they leave out hashes to zero."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base import python_internals
from tostatic.runtime import arena
from tostatic.stage.arena import cells
from tostatic.stage.arena.cells import INT, REAL
from tostatic.stage.core import anatomy, choices, exceptions, heap, moving, operations, outside
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Record
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Scalar


def hash_of(key: object) -> Index:
    if indices.is_fixed(plain := _plain(key)):
        return arena.scattered(plain)
    bits = plain.data * arena.SCATTER
    bits = (bits ^ lax.shift_right_logical(bits, np.int64(32))) * arena.SCATTER
    return cells.small(Scalar(lax.shift_right_logical(bits, np.int64(64 - arena.HASH_BITS)), int))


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
    if isinstance(key, (numbers.Number, np.bool_)):
        return arena.hash_of_number(key)
    if isinstance(key, str):
        return arena.hash_of_text(key)
    return _of_object(key) if anatomy.is_object(key) else 0


def _of_number(data: Any) -> Index:
    if data.dtype.kind in "bi" or (data.dtype.kind == "u" and data.dtype.itemsize < 8):
        return indices.as_index(data)
    real: Any = indices.converted(data.real, REAL)
    is_whole = (real == jnp.trunc(real)) & (abs(real) < 2.0**63)
    bits = lax.bitcast_convert_type(jnp.where(abs(real) < 1e308, real, 0.0), INT)
    if data.dtype.kind == "u":
        return Scalar(lax.select(data.astype(INT) >= 0, data.astype(INT), bits), int)
    return Scalar(lax.select(is_whole, jnp.asarray(real, INT), bits), int)


def _of_items(items: Any) -> Index:
    total: Index = 0
    for part in map(_plain, items):
        if indices.is_fixed(total) and indices.is_fixed(part):
            total = arena.wrapped(total * arena.COMBINE + part)
        else:
            scaled = lax.mul(indices.data(total), np.int64(arena.COMBINE))
            total = indices.scalar(lax.add(scaled, indices.data(part)), int)
    return total


def _of_object(key: Any) -> Index:
    method: Any = type(key).__hash__
    if dataclasses.is_dataclass(key) and python_internals.is_generated_method(method):
        fields = [x for x in dataclasses.fields(key) if x.compare and x.hash is not False]
        return _of_items([operations.get_attribute(key, field.name) for field in fields])
    can_move = not outside.has(key) and moving.is_movable(type(key))
    if method is object.__hash__ and (can_move or heap.address_of(key)):
        return cells.peek(moving.move(key).at, arena.SERIAL)
    return 0
