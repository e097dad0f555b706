"""Outside strings that grow from call to call, such as a log. The program never reads them."""

from __future__ import annotations

import numpy as np

from tostatic.ir.ops import INT
from tostatic.runtime.steps import Build
from tostatic.stage.containers import ropes
from tostatic.stage.containers.strings import Measure, String
from tostatic.stage.core import guesses, outside
from tostatic.stage.core.attempts import attempt, caller
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.outside import Found
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import record
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.objects import plain_objects


@record
class Older(String):
    """The string that each call finds at `found.source`. size: its length, which is an input."""

    found: Found
    size: Scalar

    def taken_apart(self) -> None:  # type: ignore[override]
        return None

    def measure(self) -> Measure:
        return lambda: self.size

    def merging(self, paths: Join) -> Merging:
        return ropes.merging(self, paths)

    def outlined(self) -> tuple[object, tuple[()]]:
        return self.found.source, ()

    def built(self, recipe: Recipe) -> Build:
        return recipe.kept(self.found.source)


def if_growing(found: Found) -> Older | None:
    """None unless it has been seen to grow, and nothing needs it as a constant."""
    value, lessons, path = found.value, attempt.lessons, f"the text of {found.path}"
    outside.inputs.numbers[path] = value
    before, guess = lessons.numbers.get(path, value), Guess(Bet.TEXT, path)
    has_grown = path in lessons.varying or (value != before and value.startswith(before))
    is_wanted = has_grown and not (outside.inputs.wants_constants or caller.is_transformed)
    if not (is_wanted and guesses.make(guess)):
        return None
    lessons.varying.add(path)
    plain_objects.require_type(found)
    outside.require_tracing(False)
    source, causes = found.source.through(len).through(np.int64), frozenset([guess])
    size = Scalar(outside.new_input(INT, source, f"the length of {found.path}", causes), int)
    indices.bounded(size, 0, 2**47)
    return Older(found, size)
