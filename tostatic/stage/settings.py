"""JAX's settings, as they bear on a program."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import placement
from tostatic.sizes import padded
from tostatic.stage.state import now

# These change what JAX code computes, or whether it raises, and yet `jit` is not keyed on them.
BESIDES_THE_CONTEXT = """jax_default_prng_impl jax_enable_custom_prng jax_legacy_prng_key
    jax_debug_nans jax_debug_infs""".split()  # noqa: SIM905
_INVALID = {"nan": (jax.debug_nans, jnp.isnan), "inf": (jax.debug_infs, jnp.isinf)}


def require_honoured(function: Any, arguments: Any, result: Any) -> None:
    """After a call into JAX, do what its settings would have had it do with real values."""
    if jax.threefry_partitionable.value != now.outside.settings["jax_threefry_partitionable"]:
        what = "a change of `jax_threefry_partitionable`, which holds for a whole program"
        raise Refusal(what, "Change it around the call instead.")
    if (
        jax.default_device.value != now.outside.settings["jax_default_device"]
        and placement.matters()
    ):
        raise Refusal("a change of JAX's default device", "Change it around the call instead.")
    for name, (setting, test) in _INVALID.items():
        if not setting.value:
            continue
        given = set(map(id, jax.tree.leaves(arguments)))
        message = f"invalid value ({name}) encountered in {getattr(function, '__name__', 'a call')}"
        for leaf in jax.tree.leaves(result):
            data = leaf.data if isinstance(leaf, padded.Padded) else leaf
            is_new = now.trace.owns(data) and id(leaf) not in given
            if is_new and jnp.issubdtype(data.dtype, jnp.inexact):
                now.flow.check(
                    ~test(padded.filled(leaf)).any(), Failure(FloatingPointError, message)
                )
