"""JAX's settings, as they bear on a program."""

from __future__ import annotations

from typing import NoReturn

import jax
import jax.numpy as jnp

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import placement
from tostatic.sizes import padded
from tostatic.stage.core import exceptions
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Effects, rule_for
from tostatic.stage.core.trace import recording

_INVALID = {"nan": (jax.debug_nans, jnp.isnan), "inf": (jax.debug_infs, jnp.isinf)}


@rule_for(jax.enable_x64, effects=Effects.UNKNOWN)
def refuse_x64(*_: object) -> NoReturn:
    raise Refusal("a change of JAX's x64 setting", "Change it around the call instead.")


@rule_for(type(jax.config).update, effects=Effects.UNKNOWN)
def _refuse_update(*_: object) -> NoReturn:
    raise Refusal("a change of JAX's settings", "Change them before the call instead.")


def require_honoured(function: object, arguments: object, result: object) -> None:
    """After a call into JAX, do what its settings would have had it do with real values."""
    if jax.threefry_partitionable.value != caller.settings["jax_threefry_partitionable"]:
        what = "a change of `jax_threefry_partitionable`, which holds for a whole program"
        raise Refusal(what, "Change it around the call instead.")
    if jax.default_device.value != caller.settings["jax_default_device"] and placement.matters():
        raise Refusal("a change of JAX's default device", "Change it around the call instead.")
    for name, (setting, test) in _INVALID.items():
        if not setting.value:
            continue
        given = set(map(id, jax.tree.leaves(arguments)))
        message = f"invalid value ({name}) encountered in {getattr(function, '__name__', 'a call')}"
        for leaf in jax.tree.leaves(result):
            data = leaf.data if isinstance(leaf, padded.Padded) else leaf
            is_new = id(leaf) not in given and recording.builder.owns(data)
            if is_new and jnp.issubdtype(data.dtype, jnp.inexact):
                is_valid = ~test(padded.filled(leaf)).any()
                exceptions.check(is_valid, Failure(FloatingPointError, message))
