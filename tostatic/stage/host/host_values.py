"""Values that stay on the host, where the program knows each by its number."""

from __future__ import annotations

import types
from functools import partial
from typing import ClassVar, NoReturn

from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.stage.core import heap
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import adapts
from tostatic.stage.core.recipes import HostLeaf, Recipe
from tostatic.stage.core.records import Poison, Record, Symbolic, record
from tostatic.stage.core.trace import Traced
from tostatic.stage.objects.plain_objects import PlainObject

CATCH = Guess(Bet.CATCH)
CAUGHT_TYPE = Poison(
    "this use of an exception that the host has raised",
    "Catch it in the function that the host calls.",
    frozenset([CATCH]),
)


@record
class HostObject(Symbolic):
    """A random generator or the like, which stays on the host. data: its number among those."""

    data: Traced
    kind: type
    static: ClassVar[tuple[str, ...]] = ("kind",)

    @property
    def python_type(self) -> type:
        return self.kind

    def attribute(self, name: str) -> types.MethodType:
        return types.MethodType(getattr(self.kind, name), self)

    def require_copyable(self) -> None:
        raise Refusal("a copy of a random generator", "Make another from the same seed.")

    def built(self, recipe: Recipe) -> Build:
        recipe.uses_outside = True
        is_in_row = isinstance(self.data, HostLeaf)
        return partial(steps.stream, (recipe.of if is_in_row else recipe.output)(self.data))


@record
class Caught(HostObject):
    """An exception that the host has raised. It can be shown and raised, but not looked into."""

    @property
    def python_type(self) -> type:
        raise CAUGHT_TYPE.refusal()

    def as_type(self) -> CaughtClass:
        return CaughtClass(self)


@record
class CaughtClass(Record):
    """The class of one, as `__exit__` gets it. It can be told from None, and `issubclass` works."""

    error: Caught
    python_type = type

    def _refuse(self, *_: object) -> NoReturn:
        raise CAUGHT_TYPE.refusal()

    get_attribute = special = to_library = as_hash = _refuse  # type: ignore[assignment]

    def is_same_as(self, other: object) -> bool:
        return other is not None and self._refuse()

    def as_truth(self) -> bool:
        return True

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(type, self.error)


class HostError(Exception):
    """Carries a `Caught` to a handler."""


@adapts(HostError)
class CarriedError(PlainObject[HostError]):
    def built(self, recipe: Recipe) -> Build:
        return recipe.of(as_seen(self.value))


def as_seen(error: BaseException) -> object:
    """What the user's code gets for an exception that it has caught."""
    return heap.read(error, "args")[0] if isinstance(error, HostError) else error
