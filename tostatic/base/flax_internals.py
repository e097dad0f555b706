"""NNX's objects note the trace that they were made under, and allow writes only there."""

from __future__ import annotations

from typing import Any


def is_trace_state(kind: type) -> bool:
    return kind.__name__ == "TraceState" and kind.__module__.startswith("flax.")


def is_carried(owner: Any) -> bool:
    """Whether the transformation in progress carries this object's state, as NNX's do."""
    holder = getattr(owner, "_pytree__state", None)
    state: Any = getattr(owner, "_trace_state", None) or getattr(holder, "trace_state", None)
    return is_trace_state(type(state)) and state.is_valid()


def is_module(value: Any) -> bool:
    return any(base.__module__ == "flax.nnx.pytreelib" for base in type(value).__mro__)


def has_trace(value: Any) -> bool:
    """Whether it is a module or a variable, which only the trace that made it may change."""
    homes = "flax.nnx.pytreelib", "flax.nnx.variablelib"
    return any(base.__module__ in homes for base in type(value).__mro__)


def is_static(owner: Any, name: Any) -> bool:
    """Whether NNX takes this attribute for part of a module's structure, and not for an array."""
    return is_module(owner) and not vars(owner).get("_pytree__nodes", {}).get(name)
