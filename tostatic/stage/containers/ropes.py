"""Strings that grow in a run-time loop, as the sequence of their pieces."""

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Sequence

from tostatic.ir.ops import INT
from tostatic.runtime.steps import Build
from tostatic.stage.containers import strings, text, text_prelude, words
from tostatic.stage.containers.strings import Measure, String
from tostatic.stage.core import calls, guesses, heap, protocol
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import DATA, Bet, Guess
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Poison, record
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.numbers.indices import Index

_FEW = 16  # Each use of a string that differs by path takes a branch for each thing that it may be.
_REWORKED = (
    "a string that grows in a run-time loop, is cut or changed, and is then added to in a loop",
    "Keep the pieces or the lines in a list, and join that at the end.",
)


@record
class Rope(String):
    """pieces: strings, in a deque that nothing else holds. size: its length, if that is known."""

    pieces: collections.deque[object]
    size: Index | None

    def measure(self) -> Measure | None:
        size = self.size
        return None if size is None else lambda: size

    def as_truth(self) -> Flag:
        if self.size is None:
            return scalars.truth(calls.call(any, self.pieces))
        return super().as_truth()

    def merging(self, paths: Join) -> Merging:
        return merging(self, paths)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(str.join, "", self.pieces)

    def with_part(self, part: object, at_front: bool = False) -> Rope:
        pieces = calls.call(collections.deque.copy, self.pieces)
        more = part.pieces if isinstance(part, Rope) else text.pieces_of(part)
        calls.call(text_prelude.add_pieces, pieces, more, at_front)
        measure = strings.total([self.measure(), strings.measure_of(part)])
        return Rope(pieces, measure() if measure else None)


def holds_rope(string: object) -> bool:
    """Whether it is made from one, as `text.strip()` is. No column could hold it as a piece."""
    inner = protocol.leaves(string, (Rope,))
    return any(isinstance(x, Rope) and x is not string for x in inner)


def empty() -> Rope:
    return Rope(heap.born(collections.deque()), 0)


def concatenated(parts: Sequence[object]) -> Rope:
    """Of strings among which is a rope. That one is added to, and not copied."""
    first, rope = next((i, x) for i, x in enumerate(parts) if isinstance(x, Rope))
    for part in reversed(parts[:first]):
        rope = rope.with_part(part, at_front=True)
    for part in parts[first + 1 :]:
        rope = rope.with_part(part)
    return rope


# Where paths join


def merging(string: object, paths: Join) -> Merging:
    return dataclasses.replace(paths.by_structure(string), regroup=_into_rope)


def _into_rope(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    members = {i: source for i, source in enumerate(sources) if strings.is_string(source.value)}
    kinds, count = {type(x.value) for x in members.values()}, len({mergings[i] for i in members})
    if Rope not in kinds:
        grows = count > 1 and _grows(join, list(members.values()))
        # Constants may only seem to grow, and be labels that are needed as they are.
        is_sure = grows and kinds != {str}
        if not (is_sure or ((grows or count > _FEW) and words.may_merge())):
            return mergings
    return [Merging(_merge) if i in members else x for i, x in enumerate(mergings)]


def _grows(join: Join, sources: Sequence[Arrival]) -> bool:
    """Whether a loop makes it ever longer. Once its attempts show that, staging starts again."""
    if not (join.loop and join.place):
        return False
    name = notes.names.get(id(join.place.owner), join.place.key)
    if guesses.is_dropped(guess := Guess(Bet.STRINGS, (join.loop.site, name))):
        return True
    last, steps = sources[0], 0
    for source in sources:
        if _is_longer(source.value, last.value):
            last, steps = source, steps + (source.path is not last.path)
    if steps > 1:
        guesses.drop(guess)
    return False


def _is_longer(new: object, old: object) -> bool:
    """Whether it looks like `old` with something added."""
    if type(new) is str and type(old) is str:
        return old in new and old != new
    sizes = (sum(len(x) if type(x) is str else 1 for x in protocol.leaves(y)) for y in (new, old))
    return operator.gt(*sizes)


def _merge(join: Join, sources: Sequence[Arrival]) -> Rope | Poison:
    values = [source.value for source in sources]
    if any(map(holds_rope, values)):
        return Poison(*_REWORKED, DATA)
    held = [x.pieces if isinstance(x, Rope) else text.pieces_of(x) for x in values]
    counts = [len(x) for x in held[1:] if isinstance(x, tuple)]
    if counts and isinstance(held[0], tuple):
        # The constants that a trip has added are one by now, so these do not tell how many pieces
        # it adds. With the first the longest, the next attempt works out the room.
        held[0] += ("",) * (max(counts) + 1 - len(held[0]))

    def as_deque(source: Arrival, own: object) -> Arrival:
        if not isinstance(own, tuple):
            return source.having(own)
        return join.stand_in(source, lambda: collections.deque(own), len(own))

    pieces = join.merge(list(map(as_deque, sources, held)))
    sizes = [source.having(strings.measure_of(source.value)) for source in sources]
    if not all(source.value for source in sizes):
        return Rope(pieces, None)
    size = scalars.Scalar(join.phi(INT, sizes, lambda measure: indices.data(measure())), int)
    return Rope(pieces, indices.bounded(size, 0, 2**48))
