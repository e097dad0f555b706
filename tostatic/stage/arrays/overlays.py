"""Arrays that the program holds as plain ones: instances of subclasses, dates and records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime.steps import Build
from tostatic.stage.core import calls, choices, outside
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords, Rule
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import leaves, of
from tostatic.stage.core.recipes import HostLeaf, Recipe
from tostatic.stage.core.records import Choice, Symbolic
from tostatic.stage.loops import loop_prelude


class Entrance(NamedTuple):
    """How a real array comes in, if it `fits`: from outside, or from a library."""

    fits: Callable[[np.ndarray], bool]
    bring: Callable[[Found], object]
    absorb: Callable[[np.ndarray], object]


ENTRANCES: list[Entrance] = []
# By class, what takes over a NumPy call that has an overlay among its arguments.
RULES: dict[type, Rule] = {}
# These see every call, in case it makes one of plain arrays. They may give NotImplemented.
MAKERS: list[Rule] = []


class _Made(PerAttempt):
    """origins: by the id of its buffer, the caller's array that a plain one is only a view of."""

    def __init__(self) -> None:
        self.has_any = False
        self.origins: dict[int, Found] = {}


made = _Made()


class Overlay(Symbolic):
    rank: ClassVar[int]  # The highest among a call's arguments takes it over.

    def __post_init__(self) -> None:
        made.has_any = True

    def parts_for_numpy(self) -> tuple[object, Callable[[Any], object]]:
        """A plain value of its shape, and what makes a stand-in for itself of one for that."""
        raise NotImplementedError

    @property
    def is_item_of_container(self) -> bool:
        """Whether it is in the recipe for each of many items."""
        return any(isinstance(x, HostLeaf) for x in leaves(self))

    def note_kept(self) -> None:
        """A container takes it apart, and may hold views of the buffers of its parts."""

    def made_once(self, recipe: Recipe, make: Callable[[Any], Build]) -> Build:
        """One object for each run, unless it stands for each of the items of a container."""
        return make(self) if self.is_item_of_container else recipe.once(self, make)


def entrance_for(array: np.ndarray) -> Entrance | None:
    return next((x for x in ENTRANCES if x.fits(array)), None)


def bring_part(whole: Found, part: Found) -> Any:
    """part: a view that each call makes of the caller's array."""
    staged = outside.bring(*part)
    if hasattr(staged, "buffer"):
        made.origins.setdefault(id(staged.buffer), whole)
    return staged


def among(value: object) -> Iterator[Overlay]:
    """In nested tuples and lists too."""
    if isinstance(value := choices.narrow(value), Overlay):
        yield value
    elif isinstance(value, Choice):
        if not value.is_boxed and any(True for _, x in value.options for _ in among(x)):
            choices.single(value)
    else:
        for item in value if isinstance(value, tuple) else of(value).sample_items() or ():
            yield from among(item)


def in_call(args: Args, kwargs: Keywords) -> list[Overlay]:
    return list(among((args, *kwargs.values()))) if made.has_any else []


def take_over(function: Callable[..., object], args: Args, kwargs: Keywords) -> object:
    """The result of a NumPy call that has or makes an overlay, or else NotImplemented."""
    if found := in_call(args, kwargs):
        return RULES[type(max(found, key=lambda x: x.rank))](function, args, kwargs)
    results = (make(function, args, kwargs) for make in MAKERS)
    return next((x for x in results if x is not NotImplemented), NotImplemented)


def replaced(value: object, replace: Callable[[Any], object]) -> Any:
    """With what `replace` gives in place of each overlay."""
    if not any(True for _ in among(value)):
        return value
    if isinstance(value := choices.single(value), Overlay):
        return replace(value)
    if isinstance(value, tuple):
        return tuple(replaced(item, replace) for item in value)
    each = calls.call(map, lambda item: replaced(item, replace), value)
    return calls.call(loop_prelude.collect, each)


def with_replaced(
    args: Args, kwargs: Keywords, replace: Callable[[Any], object]
) -> tuple[Args, Keywords]:
    return replaced(args, replace), {key: replaced(x, replace) for key, x in kwargs.items()}


def refusal(function: object, kinds: str, advice: str) -> Refusal:
    return Refusal(f"`{getattr(function, '__name__', function)}` of {kinds}", advice)
