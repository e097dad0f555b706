"""What a check or a loop fails with, and the status that reports it.

The status is one int64: zero, or the code of the first op that failed, with its detail in the
higher bits. While nothing has failed, those count the interrupts that its handlers have taken.
"""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Hashable
from typing import TypeVar

from jax import Array

from tostatic.base.checks import Failure
from tostatic.errors import RunError
from tostatic.ir.program import Location, Var

CODE_BITS = 20
CODE_MASK = 2**CODE_BITS - 1
ACCIDENT = CODE_MASK  # The code for what no op foresees, such as running out of memory.
_Status = TypeVar("_Status", int, Array)


def split_status(status: _Status) -> tuple[_Status, _Status]:
    """The code and the detail."""
    return status & CODE_MASK, status >> CODE_BITS


@dataclasses.dataclass(frozen=True)
class Located:
    """A check's failure, and where it is.

    follows_writes: outside objects were changed before it, and must be written.
    is_untouched: nothing outside, array or object, can have been written before it.
    only_for: the check is needed only if the program uses this variable.
    """

    failure: Failure | Overflow
    location: Location | None
    follows_writes: bool
    is_untouched: bool = False
    only_for: Var | None = None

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
