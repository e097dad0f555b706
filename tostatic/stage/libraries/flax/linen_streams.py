"""Linen's random keys, where the number of earlier draws is known only at run time.

Linen folds into the key a hash of the module's path and that number. The hashes go in a table.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from flax.core.scope import LazyRng, Scope

from tostatic.base.flax_internals import hash_of_draw
from tostatic.errors import Refusal
from tostatic.stage.core import attempts, locations, nesting
from tostatic.stage.core.attempts import attempt
from tostatic.stage.numbers import growth, indices

_FIRST_DRAWS = 4096


def make_rng(scope: Scope, name: str = "params") -> jax.Array:
    name = name if scope.has_rng(name) or not scope.has_rng("params") else "params"
    if not attempt.is_active or indices.is_fixed(count := scope.rng_counters.get(name)):
        return type(scope).make_rng(scope, name)
    stream = LazyRng.create(scope.rngs[name])
    capacity = nesting.scaled(_FIRST_DRAWS, locations.site())
    _require_same_hash(stream.suffix)
    with jax.enable_x64(True):
        scope.rng_counters[name] = drawn = indices.add(count, 1)
        growth.check(drawn, capacity, locations.site())
        hashes = [hash_of_draw((*stream.suffix, n)) for n in range(capacity + 1)]
        folded = jnp.take(np.array(hashes, np.uint32), indices.data(drawn), mode="clip")
    return jax.random.fold_in(stream.rng, folded)


def _require_same_hash(path: tuple[int | str, ...]) -> None:
    with attempts.suspended():
        key, parts = jax.random.key(0), (*path, 300)
        theirs = LazyRng.create(key, *parts).as_jax_rng()
        is_same = bool(theirs == jax.random.fold_in(key, np.uint32(hash_of_draw(parts))))
    if not is_same:
        raise Refusal(
            "a linen random draw in a run-time branch or loop, with this version of Flax",
            "Call `self.make_rng` before the branch or loop, and split that key inside.",
        )
