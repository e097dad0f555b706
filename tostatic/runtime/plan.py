"""What the host does before and after a program."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from tostatic.runtime.steps import Build


@dataclasses.dataclass
class Ending:
    """One way for the call to end. With a `failure`, it raises what `build` gives."""

    flag: Build
    build: Build
    failure: Any = None


@dataclasses.dataclass
class Write:
    """A write to an outside object. A `key` of None adds a tail, and `...` fills an array.

    before: the position, among the kept objects, of what the call has read there.
    """

    owner: int
    key: Any
    build: Build
    path: str
    location: Any = None
    before: int | None = None


class Watched(NamedTuple):
    """owner: its position among the kept objects. look: gives a list of what that holds."""

    owner: int
    look: Callable[[Any], list[Any]]
    path: str
    is_late: bool
    is_large: bool
