"""Every use of JAX's private API, so that a new JAX can break this file alone."""

from __future__ import annotations

from typing import Any

from jax._src import effects


def new_effect(name: str) -> Any:
    """An unordered effect that JAX keeps alive and allows beneath every transformation."""
    kind = type(name, (effects.Effect,), {"__str__": lambda self: name})
    for allowed in (
        effects.lowerable_effects,
        effects.control_flow_allowed_effects,
        effects.remat_allowed_effects,
        effects.custom_derivatives_allowed_effects,
    ):
        allowed.add_type(kind)
    return kind()
