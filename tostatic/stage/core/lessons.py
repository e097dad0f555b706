"""What is learnt from one attempt at staging to the next, and from call to call."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tostatic.runtime.number_types import Variant
from tostatic.runtime.result_forms import Sighting
from tostatic.stage.core.locations import Site


class Bet(enum.Enum):
    """What a guess is about."""

    ROLL = "keep a loop of `trips` trips as a loop"
    INLINE = "stage a function anew for each call that it makes of itself"
    RECURSE = "stage it once instead, as recursion to a run-time depth"
    ENTER = "begin that at its first call, and not at those that the first one makes"
    STACK = "give a recursion's large frames less room than Python's limit may need"
    NUMBER = "make an outside number an input"
    SIZE = "make a size of an outside array an input"
    ROOM = "give such sizes no capacity, for a kernel; or a roomy one, which seldom changes"
    MERGE = "make a run-time number of constants that differ by path"
    WHOLE = "stage a step once, and not for each of the few values that an int may have"
    TEXT = "make one run-time string of several"
    LIMBS = "compute a reduced product again on limbs, if an int64 overflows"
    STRINGS = "keep apart the strings that a variable of a loop may be"
    COPY = "copy a view where paths join"
    ITEMS = "copy objects and arrays into a list of run-time length"
    REFER = "hold arrays in such a list as views of older buffers"
    MOVE = "move to the arena what could also be followed path by path"
    PAD = "make a run-time size of an array's or a list's, if it has many by path or by call"
    PICK = "in a loop, keep a choice of the large arrays that a branch picks from"
    MASKS = "give what a mask selects room for all that it might"
    FUSE = "take the whole of an iterator into the loop over it"
    LAYOUT = "take an outside array of any layout for one in C order"
    SHARE = "take outside arrays that overlap as views of their base"
    CALLS = "forget, at a join, the call that may have made a view"
    UNREAD = "touch only the end of an outside container"
    UNUSED = "take the value of a `host_call`, a popped item or an iterator's last to be unused"
    FINALLY = "stage a `finally` once, for all the ways to reach it"
    INTERRUPT = "run the handlers around a loop if Ctrl-C stops it"
    MEANS = "stage a library's function by one means, such as converting it, and not by the next"
    ITEM = "take an item from the caller's iterator to learn its form, before all has compiled"
    CATCH = "hand an exception from the host to compiled handlers"
    CLOSED = "put no handler around the call, since no generator waits with clean-up to do"
    FILTERS = "keep the filters of a `catch_warnings` block from the host"
    MODES = "take the caller's error modes as they are now"
    KERNEL = "give the arena no capacity, since a kernel will run the program"
    DATA = "none: among the causes of a value, it stands for the program's inputs"


class Guess(NamedTuple):
    """A choice that makes a better program, but may make it impossible."""

    bet: Bet
    subject: Hashable = None
    trips: int = 0


# Why a value is no constant. Dropping guesses makes it one, unless it depends on `DATA`.
Causes = frozenset[Guess]
DATA: Causes = frozenset([Guess(Bet.DATA)])
WHOLE_MASKS, SHORT_STACKS = Guess(Bet.MASKS), Guess(Bet.STACK)
FOR_KERNEL, TAKE_ITEMS = Guess(Bet.KERNEL), Guess(Bet.ITEM)
ANY_SIZE, ROOMY = Guess(Bet.ROOM, "any size"), Guess(Bet.ROOM, "roomy")
History = dict[int, int]  # The values of a size, by the number of the staging that saw each.
RECURSIVE = Bet.INLINE, Bet.ENTER, Bet.RECURSE
REFER, COPY_ARRAYS = Guess(Bet.REFER), Guess(Bet.ITEMS, "arrays")
COPY_NEW_ARRAYS, COPY_OBJECTS = Guess(Bet.ITEMS, "new arrays"), Guess(Bet.ITEMS, "objects")


class Restage(BaseException):
    """Start again: the lessons have changed."""


class TooLarge(BaseException):
    """Growing further would pass the limit on memory."""


class LoopOptions(NamedTuple):
    max_steps: int | None = None
    unroll: int | None = None


@dataclasses.dataclass
class Lessons:
    """What a function's earlier stagings and runs have shown.

    numbers: the last value of each outside number, by its path. varying: those that change.
    sizes: the history of each size of an outside array, by its name. stagings: how many so far.
    size_numbers: the paths of ints that serve as sizes. why_fixed: for sizes that cannot be open.
    types: the last type of each. given_types: those of the function's results whose type differs
    by path. mixed: for numbers that have gone from one of those to another, the types seen.
    long: the bounds of ints that come in as long ones, whatever their value.
    capacities: by site, the factor by which one has grown. boundless: sites that get no capacity.
    unrolled_freely: dropped only for simpler values. too_long: the sites where that cost too much.
    attributes: by the name of a class, those for which its instances have cells in the arena.
    visitors: the paths of outside objects that come into that, each with whether it must.
    image_room: the size of the inputs for those: of the cells under None, and of each pool.
    restarts: how often staging has started again for a function that the host could call.
    results: for a call of the host, the real results that its form did not cover.
    is_for_kernel: each attempt makes the guess `FOR_KERNEL` at its start.
    has_long_feeds: iterators have given more than is kept for a retry, so programs must need none.
    """

    dropped: set[Guess] = dataclasses.field(default_factory=set)
    numbers: dict[str, str] = dataclasses.field(default_factory=dict)
    varying: set[str] = dataclasses.field(default_factory=set)
    sizes: dict[str, History] = dataclasses.field(default_factory=dict)
    size_numbers: set[str] = dataclasses.field(default_factory=set)
    why_fixed: dict[str, str] = dataclasses.field(default_factory=dict)
    types: dict[str, Variant] = dataclasses.field(default_factory=dict)
    given_types: set[Variant] = dataclasses.field(default_factory=set)
    mixed: dict[str, frozenset[Variant]] = dataclasses.field(default_factory=dict)
    long: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    capacities: dict[Hashable, int] = dataclasses.field(default_factory=dict)
    boundless: set[Hashable] = dataclasses.field(default_factory=set)
    unrolled_freely: set[Guess] = dataclasses.field(default_factory=set)
    too_long: set[Hashable] = dataclasses.field(default_factory=set)
    loop_options: dict[Site, LoopOptions] = dataclasses.field(default_factory=dict)
    visitors: dict[str, bool] = dataclasses.field(default_factory=dict)
    image_room: dict[Any, int] = dataclasses.field(default_factory=dict)
    attributes: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    restarts: dict[Guess, int] = dataclasses.field(default_factory=dict)
    results: dict[Hashable, tuple[Sighting, ...]] = dataclasses.field(default_factory=dict)

    is_for_kernel: bool = False
    has_long_feeds: bool = False
    stagings: int = 0

    def keep_fixed(self, names: Sequence[str], why: str) -> None:
        self.dropped.update(Guess(Bet.SIZE, name) for name in names)
        self.why_fixed.update(dict.fromkeys(names, why))

    def copy(self) -> Lessons:
        return Lessons(**{name: copy.copy(value) for name, value in vars(self).items()})
