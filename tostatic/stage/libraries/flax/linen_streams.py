"""Linen's random keys, where the number of earlier draws is known only at run time.

Linen folds into the key a hash of the module's path and that number. The hashes go in a table.
"""

from __future__ import annotations

import hashlib
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
from flax.core.scope import LazyRng, Scope

from tostatic.errors import Refusal
from tostatic.stage.core import attempts, locations, nesting
from tostatic.stage.core.attempts import attempt
from tostatic.stage.numbers import growth, indices
from tostatic.stage.numbers.scalars import Scalar

_FIRST_DRAWS = 4096


def make_rng(scope: Scope, name: str = "params") -> Any:
    name = name if scope.has_rng(name) or not scope.has_rng("params") else "params"
    if not attempt.is_active or not isinstance(count := scope.rng_counters.get(name), Scalar):
        return type(scope).make_rng(scope, name)
    stream, capacity = (
        LazyRng.create(scope.rngs[name]),
        nesting.scaled(_FIRST_DRAWS, locations.site()),
    )
    _require_same_hash(stream.suffix)
    with jax.enable_x64(True):
        scope.rng_counters[name] = drawn = indices.add(count, 1)
        growth.check(drawn, capacity, locations.site())
        hashes = np.array([_hash((*stream.suffix, n)) for n in range(capacity + 1)], np.uint32)
        folded = jnp.take(hashes, drawn.data, mode="clip")
    return jax.random.fold_in(stream.rng, folded)


def _hash(parts: tuple[int | str, ...]) -> int:
    separator = b"\0" if flax.config.flax_fix_rng_separator else b""
    pieces = [
        part.encode() if isinstance(part, str) else part.to_bytes((part.bit_length() + 7) // 8)
        for part in parts
    ]
    return int.from_bytes(hashlib.sha1(separator + separator.join(pieces)).digest()[:4])


def _require_same_hash(path: tuple[int | str, ...]) -> None:
    with attempts.suspended():
        key, parts = jax.random.key(0), (*path, 300)
        theirs = LazyRng.create(key, *parts).as_jax_rng()
        is_same = bool(theirs == jax.random.fold_in(key, np.uint32(_hash(parts))))
    if not is_same:
        raise Refusal(
            "a linen random draw in a run-time branch or loop, with this version of Flax",
            "Call `self.make_rng` before the branch or loop, and split that key inside.",
        )
