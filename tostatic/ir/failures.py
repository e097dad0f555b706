"""What a check or a loop fails with."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Hashable
from typing import Any

from tostatic.base.checks import Failure
from tostatic.errors import RunError


@dataclasses.dataclass(frozen=True)
class Located:
    """A check's failure. late: outside objects were changed before it, and must be written.

    is_untouched: nothing outside, array or object, can have been written before it.
    """

    failure: Any
    location: Any
    late: bool
    is_untouched: bool = False

    def __str__(self) -> str:
        if not isinstance(self.failure, Failure):
            return str(self.failure)
        return f"{self.failure.error.__name__}: {textwrap.shorten(self.failure.message, 44)}"


@dataclasses.dataclass(frozen=True)
class Overflow:
    """A check's failure: what `site` reserved was too small. Its detail is the size needed."""

    site: Hashable
    capacity: int

    def __str__(self) -> str:
        return f"more than {self.capacity} items"

    def exception(self, detail: int) -> BaseException:
        return RunError(
            f"a list or array outgrew its capacity of {self.capacity} items, and this call cannot "
            "be retried with more. State a bound with `tostatic.loop_options(max_steps=...)`."
        )
