"""An `io.StringIO` that only gathers text is a string, and needs no call of the host to write."""

from __future__ import annotations

import io
import operator
import types
from typing import Any, NoReturn

from tostatic.stage.core import callees, calls, choices, guesses, heap, locations
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Poison, Record, record
from tostatic.stage.libraries.stdlib import files  # noqa: F401 (its row comes behind ours)

_ON_THE_HOST = callees.row_of(io.StringIO)


@record
class TextBuffer(Record):
    """held: its one place has the text. guess: that it has no other use."""

    held: heap.Places
    guess: Guess
    static = ("guess",)
    python_type = io.StringIO

    def _leave_to_the_host(self, *_: Any, **__: Any) -> NoReturn:
        guesses.drop(self.guess)

    special = built = to_library = set_attribute = is_same_as = copied = _leave_to_the_host

    def get_attribute(self, name: str) -> object:
        if name not in ("write", "getvalue"):
            self._leave_to_the_host()
        return types.MethodType(getattr(TextBuffer, f"_{name}"), self)

    def _write(self, text: object, /) -> Poison:
        if type_of(text := choices.single(text)) is not str:
            self._leave_to_the_host()
        heap.write(self.held, "text", calls.call(operator.add, self._getvalue(), text))
        return Poison("the count that `write` gives", "", frozenset([self.guess]))

    def _getvalue(self) -> object:
        return heap.read(self.held, "text")


@callees.rule_for(io.StringIO, effects=_ON_THE_HOST.effects)
def _new(kind: type, args: Args, kwargs: Keywords) -> Any:
    if args or kwargs or not guesses.make(guess := Guess(Bet.UNUSED, locations.site())):
        return _ON_THE_HOST.rule(kind, args, kwargs)
    return TextBuffer(heap.born(heap.Places(text="")), guess)
