"""What staging writes down only to explain itself: names, lines and outcomes."""

from __future__ import annotations

from tostatic.ir.program import Location
from tostatic.stage.core import locations
from tostatic.stage.core.attempts import PerAttempt


class _Notes(PerAttempt):
    """told: what became of each branch and loop. names: of variables, by the ids of their owners.

    last_line: of a `return` or a write, for a refusal after the end.
    """

    def __init__(self) -> None:
        self.told: list[tuple[Location, str]] = []
        self.names: dict[int, str] = {}
        self.last_line: Location | None = None

    def tell(self, text: str) -> None:
        """Say what became of the construct that the user's code is at."""
        if where := locations.here(directly=True):
            self.told.append((where, text))


notes = _Notes()
