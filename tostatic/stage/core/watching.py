"""Notes which outside state is read after a `host_call`, since that must not change it.

A program takes in such state when it begins. The host looks at it before and after each call.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from tostatic.runtime import changes, storage
from tostatic.runtime.changes import WHOLE
from tostatic.runtime.guards import Source
from tostatic.runtime.plan import Watched
from tostatic.runtime.storage import CONTENTS
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.nesting import nest

_LARGE = 64  # Items. What has more is looked at once for each run, and not for each call.


class Reads:
    """since: the moment from which a `host_call` may have come first."""

    def __init__(self) -> None:
        self.since = math.inf
        self._last: dict[tuple[int, Hashable, Hashable], int] = {}
        self._part: tuple[Any, Hashable] = (None, WHOLE)

    def note(self, owner: object, key: Hashable, moment: int) -> None:
        """A key of `...` means an array's data."""
        part = self._part[1] if owner is self._part[0] and key is CONTENTS else WHOLE
        self._last[id(owner), key, part] = moment

    @contextlib.contextmanager
    def only(self, container: Any, part: Hashable) -> Iterator[None]:
        """Meanwhile, a read of the container concerns only this key, or its length."""
        before, self._part = self._part, (container, part)
        try:
            yield
        finally:
            self._part = before

    def after(self, moment: int) -> list[tuple[int, Hashable]]:
        """The id of the owner and the key, for each place that has been read since."""
        return [(owner, key) for (owner, key, _), last in self._last.items() if last >= moment]

    def note_host_call(self, moment: int) -> None:
        self.since = min(self.since, moment, *nest.starts())

    def watched(self, objects: Mapping[int, tuple[Any, Source, str]]) -> list[Watched]:
        """objects: by its id, each outside object with its source and its path."""
        if self.since == math.inf:
            return []
        entries = []
        for (owner, key, part), moment in self._last.items():
            value, source, name = objects[owner]
            size = value.size if key is ... else len(value) if key is CONTENTS else 0
            path = storage.path_to(name, key).removesuffix(f".{storage.CELL}")
            look, position = (functools.partial(changes.look, key, part), guards.keep(source))
            is_large = part is WHOLE and size > _LARGE
            entries.append(Watched(position, look, path, moment >= self.since, is_large, key))
        return entries
