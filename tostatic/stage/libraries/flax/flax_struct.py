"""Flax's dataclasses, such as `TrainState`, which count in Python's numbers outside `jit`."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from flax import struct

from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.protocol import adapts
from tostatic.stage.libraries.jax import helpers
from tostatic.stage.objects.plain_objects import PlainObject


@adapts(struct.PyTreeNode)
class Node(PlainObject[struct.PyTreeNode]):
    def field_to_library(self, key: Hashable, bridge: Bridge) -> object:
        """A leaf is data, so one that changes becomes an input."""
        fields = dataclasses.fields(self.value)  # type: ignore[arg-type]
        if any(x.name == key and x.metadata.get("pytree_node", True) for x in fields):
            helpers.read_as_data(self.value, key)
        return super().field_to_library(key, bridge)
