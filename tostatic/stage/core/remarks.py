"""What staging writes down only to explain itself: names, lines and outcomes."""

from __future__ import annotations

import enum

from tostatic.ir.program import Location
from tostatic.stage.core import locations
from tostatic.stage.core.attempts import PerAttempt


class Fate(enum.Enum):
    """What has become of a branch or a loop."""

    RUN_TIME = "run time"
    FOLDED = "folded"
    UNROLLED = "unrolled"


class _Notes(PerAttempt):
    """told: what became of each branch and loop. names: of variables, by the ids of their owners.

    last_line: of a `return` or a write, for a refusal after the end.
    """

    def __init__(self) -> None:
        self.told: list[tuple[Location, Fate]] = []
        self.names: dict[int, str] = {}
        self.last_line: Location | None = None

    def tell(self, fate: Fate) -> None:
        """Say what became of the construct that the user's code is at."""
        if where := locations.here(directly=True):
            self.told.append((where, fate))


notes = _Notes()
