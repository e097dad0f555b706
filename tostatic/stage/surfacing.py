"""Turns JAX's control flow into our own where it hides a check or a call of the host."""

from __future__ import annotations

from typing import Any


def restage(builder: Any, primitive: Any, inputs: Any, params: Any) -> list[Any] | None:
    return None
