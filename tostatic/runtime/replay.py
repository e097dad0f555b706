"""What the host calls of one try have given, for a retry with more capacity.

Draws are recorded like all else. To rewind their generator instead would go wrong if another thread
or a `host_call` drew from it too.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import math
import sys
import zlib
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from tostatic.base import limits
from tostatic.errors import RunError
from tostatic.runtime.host_functions import Answer, HostFunction
from tostatic.runtime.result_forms import Mark, Outcome, Sighting, Stretch
from tostatic.runtime.spilling import Spill, Spilt

Arrays = list[np.ndarray]
# A kernel records its own draws on a tape. Each number has its bytes, and then room for
# `tag_of` its call, which only the first of a draw uses.
TAG_AT, WIDTH = 8, 12
LONGEST_DRAW = 1024  # In numbers.
_LARGEST_REEL = 2**24
_ENTRY = 512  # The bytes of one, apart from the data of its arrays.


def tag_of(function: HostFunction) -> int:
    types = [(type.shape, type.dtype.str) for type in function.types]
    return zlib.crc32(ascii((function.location, types[: len(types) - function.catches])).encode())


class Replay:
    """entries: in order, the results of a call, or the addresses of a stretch of tape.

    marks: three addresses that a kernel shares: where it is on the tape, how far it may read, and
        how far it may write. For a draw that passes both limits, it must ask the host.
    size: about how many bytes it holds in memory. is_complete: it has not given up keeping all.
    """

    def __init__(self) -> None:
        self.entries: list[tuple[Mark, Answer] | range | Stretch | Spilt] = []
        self.marks = (ctypes.c_size_t * 3)()
        self.is_replaying = self.is_taped = False
        self._pending = collections.deque(self.entries)
        self._reels: list[np.ndarray] = []
        self._free = range(0)
        self.size, self.is_complete = 0, True
        self._spill: Spill | None = None

    def spill(self) -> None:
        """Move what is in memory to a file, or give up if that has no room."""
        count = sum(type(entry) is Spilt for entry in self.entries)
        try:
            self._spill = self._spill or Spill()
            if self._spill.size + self.size > limits.SPILL_BYTES:
                return self.forget()
            self.entries[count:], self.size = [self._spill.write(self.entries[count:])], 0
        except OSError:
            self.forget()

    def forget(self) -> None:
        """From now on, there can be no retry."""
        self.entries.clear()
        self.size, self.is_complete = 0, False
        if self._spill:
            with contextlib.suppress(OSError):
                self._spill.close()

    def rewind(self) -> None:
        self.close()
        self._pending, self.is_replaying = collections.deque(self.entries), True
        self._advance()

    def close(self) -> None:
        """Make an entry of what the kernel has written since the last one."""
        if self.is_complete and self.marks[2] and (here := self.marks[0]) > self._free.start:
            self.entries.append(range(self._free.start, here))
            self._free = range(here, self._free.stop)

    def note(self, function: HostFunction, results: Answer) -> None:
        if function.is_pure:
            return
        if self.is_taped:
            self.close()
            self.provide_tape()
        if not self.is_complete:
            return
        self.entries.append((function.mark, results))
        leaves = results.leaves if isinstance(results, Outcome) else results
        sizes = (x.nbytes if type(x) is np.ndarray else sys.getsizeof(x) for x in leaves)
        self.size += _ENTRY + sum(sizes)

    def note_another(
        self, function: HostFunction, sighting: Sighting, leaves: list[object], size: int
    ) -> None:
        """The same for an outcome that is likely to be like the last. size: its bytes."""
        if self.is_taped:
            self.close()
            self.provide_tape()
        if not self.is_complete:
            return
        last = self.entries[-1] if self.entries else None
        if type(last) is Stretch and last.sighting is sighting:
            last.leaves.extend(leaves)
        else:
            self.entries.append(Stretch(function.mark, sighting, leaves))
        self.size += _ENTRY + size

    def provide_tape(self) -> None:
        """Nothing changes while the kernel has entries to read, or tape that it is writing."""
        self.is_taped = True
        is_writing = self.marks[2] and self.marks[0] > self._free.start
        if not self.is_complete and self._reels:  # The kernel writes over the last one.
            self._free = range(start := self._reels[-1].ctypes.data, start + self._reels[-1].size)
        elif self.is_replaying or is_writing:
            return
        if len(self._free) < WIDTH * LONGEST_DRAW:
            reel = np.empty(min(2 ** (16 + len(self._reels)), _LARGEST_REEL), np.uint8)
            self._reels.append(reel)
            self.size += reel.size
            self._free = range(start := reel.ctypes.data, start + reel.size)
        self.marks[:] = [self._free.start, 0, self._free.stop]

    def recall(self, function: HostFunction) -> Answer | None:
        """What this call gave in an earlier try, if that came so far."""
        self._advance()
        if not self.is_replaying or function.is_pure:
            return None
        results: Answer | None
        if self.marks[0] < self.marks[1]:
            results = self._read(function)
        else:
            mark, noted = self._pending.popleft()  # type: ignore[misc]
            results = _recut(noted, function) if mark == function.mark else None  # type: ignore[arg-type]
        if results is None:
            raise RunError("a retry with more capacity took another path through the code")
        self._advance()
        return results

    def outcomes(self) -> Iterator[tuple[str, Outcome]]:
        """In order, each with the path of the iterator that gave it, if one did."""
        pending: list[Any] = self.entries[::-1]
        while pending:
            if type(entry := pending.pop()) in (Spilt, Stretch):
                pending += reversed(self._opened(entry))
            elif type(entry) is tuple and isinstance(entry[1], Outcome):
                yield entry[0][1], entry[1]

    def _advance(self) -> None:
        if not self.is_replaying or self.marks[0] < self.marks[1]:
            return
        self.marks[:] = [0, 0, 0]
        while self._pending and type(several := self._pending[0]) in (Spilt, Stretch):
            self._pending.popleft()
            self._pending.extendleft(reversed(self._opened(several)))
        if not self._pending:
            self.is_replaying = False
            if self.is_taped:
                self.provide_tape()
        elif isinstance(stretch := self._pending[0], range):
            self.marks[:2] = [stretch.start, stretch.stop]
            self._pending.popleft()

    def _opened(self, several: Any) -> list[Any]:
        is_spilt = self._spill and type(several) is Spilt
        return cast(Spill, self._spill).read(several) if is_spilt else list(several.entries())

    def _read(self, function: HostFunction) -> Arrays | None:
        """For a draw that the kernel does not read for itself, or a retry that XLA runs."""
        if not function.types or not function.is_draw:
            return None
        types = function.types[: len(function.types) - function.catches]
        start, size = self.marks[0], WIDTH * sum(math.prod(type.shape) for type in types)
        if not 0 < size <= self.marks[1] - start:
            return None
        tape = ctypes.string_at(start, size)
        if int.from_bytes(tape[TAG_AT:WIDTH], "little") != tag_of(function):
            return None
        self.marks[0] += size
        numbers = np.ndarray(size // WIDTH, types[0].dtype, tape, strides=WIDTH)
        results = map(np.array, numbers.reshape(len(types), *types[0].shape))
        return [*results, *[np.asarray(-1)] * function.catches]


def _recut(noted: Answer, function: HostFunction) -> Answer:
    """A draw's size may be a constant in one try and not in the other, or its list an array."""
    if isinstance(noted, Outcome):
        return noted
    types = function.types[: len(function.types) - function.catches]
    drawn, rest = noted[: len(noted) - function.catches], noted[len(noted) - function.catches :]
    if function.is_draw and len(drawn) == 1 and drawn[0].ndim and types:
        if not types[0].shape:
            drawn = list(map(np.asarray, drawn[0][: len(types)]))
        elif len(types[0].shape) == drawn[0].ndim:
            drawn = [drawn[0][tuple(map(slice, types[0].shape))]]
    return function.fitted([*drawn, *rest])
