"""How a value goes into a cell of the arena, and comes out again.

Values that do so in one way are of one *sort*. A cell's tag is the number of its sort.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime import arena, steps
from tostatic.runtime.number_types import Variant
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arena import cells
from tostatic.stage.arena.cells import INT, REAL, Cell
from tostatic.stage.arrays.flat_views import SharedWindows
from tostatic.stage.core import aliases, anatomy, calls, choices, flow, guesses, heap, protocol
from tostatic.stage.core.attempts import PerAttempt, caller
from tostatic.stage.core.forms import Form, Group
from tostatic.stage.core.lessons import SHORT_STACKS, Bet, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.recipes import HostLeaf, Recipe
from tostatic.stage.core.records import Choice, Memory, Poison
from tostatic.stage.core.trace import Flag, recording
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.long_ints import LongInt

S = TypeVar("S", bound="Sort")
# The arena need not hold an array that is older than the loops, and often large.
REFER = Guess(Bet.REFER, "from the arena")
_FEW_STRINGS = 3  # Each use of so few takes a branch for each.


class Sort:
    """number: its tag."""

    is_block: ClassVar[bool] = False
    number: int

    @property
    def is_copied_by_cells(self) -> bool:
        """Whether `deepcopy` needs to do no more than copy its block, if it has one."""
        return True

    def load(self, at: Index, group: Group, is_there: Flag) -> object:
        """What the cell holds. Unless it `is_there`, the result is not used."""
        raise NotImplementedError

    def on_host(self, recipe: Recipe) -> arena.Sort:
        raise NotImplementedError


class _Sorts(PerAttempt):
    """loaded: by its id, each compound that came from a block, which can serve for it again.

    opening: the compounds whose parts are being loaded, each with its first form.
    """

    def __init__(self) -> None:
        self.loaded: dict[int, tuple[object, Sort, Group, Index]] = {}
        self.opening: list[tuple[Sort, Form | None]] = []
        self.by_key: dict[object, Any] = {}


_sorts = _Sorts()


def sort_of(key: object, make: Callable[[], S]) -> S:
    """The one sort that has this key."""
    if key not in _sorts.by_key:
        sort = _sorts.by_key[key] = make()
        sort.number = 2 * len(_sorts.by_key) + sort.is_block
    return _sorts.by_key[key]


@dataclasses.dataclass(eq=False)
class Held(Sort):
    """One constant, or one object that stays outside the arena."""

    value: object

    @property
    def is_copied_by_cells(self) -> bool:
        holder = protocol.of(self.value).holder
        return not (anatomy.is_object(holder) or isinstance(holder, (Memory, Iterator)))

    def load(self, at: Index, group: Group, is_there: Flag) -> object:
        holder = protocol.of(self.value).holder
        if heap.is_alive(holder) or isinstance(holder, types.FunctionType):
            return self.value
        if isinstance(holder, Memory):
            guesses.drop(REFER)
        return _lost(self.value, "in a run-time branch")

    def on_host(self, recipe: Recipe) -> arena.Sort:
        return partial(arena.held, recipe.of(self.load(0, {}, True)))


def held(value: object) -> Held:
    holder, starts = protocol.of(value).holder, nest.starts()
    key: Hashable = id(holder if not getattr(value, "is_view", False) else value)
    parts = [holder]
    if isinstance(value, Poison):
        key = value.what, value.causes
    elif type(value) in (str, bytes, range, int):
        key = type(value), value
    elif isinstance(value, types.FunctionType) and heap.is_made(value):
        parts = [*(value.__closure__ or ()), *(value.__defaults__ or ())]
        key = id(value.__code__), id(value.__kwdefaults__), *map(id, parts)
    if starts and any(heap.is_fresh(part, starts[0]) for part in parts):
        return held(_lost(value, "on one trip of a run-time loop"))
    sort = sort_of((Held, type(value), key), lambda: Held(value))
    sort.number = arena.NOTHING if value is UNBOUND else sort.number
    return sort


def _lost(value: object, where: str) -> Poison:
    what = f"a {protocol.type_of(value).__name__} that is made {where}, and kept in a nested object"
    return Poison(what, "Keep the numbers that it needs there instead.")


@dataclasses.dataclass(eq=False)
class Number(Sort):
    """Python's, NumPy's or JAX's, unless it is complex."""

    variant: Variant
    is_in_bits: bool

    def cell(self, value: object) -> Cell:
        aliases.forget_identity(value)
        if self.variant.dtype.kind in "biu":
            return Cell(self.number, indices.scalar(indices.converted(value, INT), int))
        real = indices.converted(value, REAL)
        if not self.is_in_bits:
            return Cell(self.number, real=real)
        return Cell(self.number, indices.scalar(_bits(real), int))

    def load(self, at: Index, group: Group, is_there: Flag) -> object:
        variant, is_whole = self.variant, self.variant.dtype.kind in "biu"
        data: Any = cells.get(INT if is_whole or self.is_in_bits else REAL, at)
        data = jax.lax.bitcast_convert_type(data, REAL) if self.is_in_bits else data
        data = indices.converted(data, variant.dtype, variant.is_weak)
        return aliases.forget_identity(mixed.number_as(variant, data))

    def on_host(self, recipe: Recipe) -> arena.Sort:
        if (variant := self.variant).kind is jax.Array:
            return partial(arena.jax_number, variant.dtype, variant.is_weak)
        return partial(arena.float_bits if self.is_in_bits else arena.number, variant.kind)


def _bits(real: Any) -> Any:
    return jax.lax.bitcast_convert_type(real, INT) if is_tracer(real) else real.view(INT)


def number(variant: Variant) -> Number:
    may_be_differentiated = (
        variant.kind is jax.Array
        or caller.is_transformed
        or caller.jax_as_numpy
        or guesses.is_dropped(SHORT_STACKS)
        or recording.builder is not recording.root
    )
    key = variant.any_value, variant.dtype.kind == "f" and not may_be_differentiated
    return sort_of(key, lambda: Number(*key))


class InBlock(Sort):
    """Its cell has the address of a block."""

    is_block = True

    def load(self, at: Index, group: Group, is_there: Flag) -> object:
        return self.at_address(indices.select(is_there, cells.peek(at), 0), group)

    def at_address(self, address: Index, group: Group) -> object:
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Compound(InBlock):
    """An immutable value, with a cell for each of its parts."""

    layout: Hashable
    count: int
    assemble: Callable[[Sequence[Any]], object]

    @property
    def is_copied_by_cells(self) -> bool:
        return not isinstance(getattr(self.assemble, "__self__", None), SharedWindows)

    def at_address(self, address: Index, group: Group) -> object:
        if (self, group[0].shared if group else None) in _sorts.opening:
            return calls.call(Compound.boxed, self, address, group)
        return self.opened(address, group)

    def boxed(self, address: Index, group: Group) -> object:
        """For one that may lie within itself. `boxes.py` files the rule for this."""

    def opened(self, address: Index, group: Group) -> object:
        _sorts.opening.append((self, group[0].shared if group else None))
        try:
            parts = [load(group[i], indices.add(address, 1 + i)) for i in range(self.count)]
        finally:
            _sorts.opening.pop()
        value = self.assemble(parts)
        if parts:  # There is only one empty tuple.
            _sorts.loaded[id(value)] = value, self, group, address
        return value

    def on_host(self, recipe: Recipe) -> arena.Sort:
        leaves = [HostLeaf(partial(steps.output, i)) for i in range(self.count)]
        return partial(arena.compound, Recipe(is_live=False).of(self.assemble(leaves)))


def compound(layout: Hashable, count: int, assemble: Callable[[Sequence[Any]], object]) -> Compound:
    label = layout[0] if isinstance(layout, tuple) else None
    kind = Limbs if label is LongInt else Keys if label is Keys else Compound
    return sort_of((Compound, layout, count), lambda: kind(layout, count, assemble))


class Keys(Compound):
    """JAX's random keys, by their data."""

    @staticmethod
    def maker(impl: str) -> Callable[[Sequence[Any]], object]:
        return lambda parts: jax.random.wrap_key_data(*parts, impl=impl)

    def on_host(self, recipe: Recipe) -> arena.Sort:
        parts = partial(steps.tuple_of, tuple, [partial(steps.output, 0)])
        return partial(arena.compound, partial(steps.apply, self.assemble, [parts]))


class Limbs(Compound):
    """A long int. Its highest limb has the sign, if it may have one."""

    @staticmethod
    def of(number: LongInt) -> tuple[Hashable, list[object], Callable[[Sequence[Any]], object]]:
        layout, (*low, high), assemble = number.taken_apart()
        top = np.int64 if layout[1][0] < 0 else np.uint64

        def converted(limb: object, kind: type) -> object:
            return indices.scalar(indices.converted(limb, kind), kind)

        parts = [*low, converted(high, top)]
        return layout, parts, lambda new: assemble([converted(x, np.uint64) for x in new])

    def on_host(self, recipe: Recipe) -> arena.Sort:
        *low, build = (
            partial(steps.apply, int, [partial(steps.output, i)]) for i in range(self.count)
        )
        for limb in reversed(low):
            build = partial(steps.apply, steps.long_int, [build, limb])
        return partial(arena.compound, build)


@dataclasses.dataclass(eq=False)
class Words(Sort):
    """Any of these strings. Its int says which."""

    words: tuple[str, ...]

    def load(self, at: Index, group: Group, is_there: Flag) -> object:
        position = indices.minimum(indices.select(is_there, cells.peek(at), 0), len(self.words) - 1)
        return calls.call(Words.pick, self.words, position)

    @staticmethod
    def pick(words: tuple[str, ...], position: Index) -> object:
        """Strings come in a later folder, which files the rule for this."""

    def on_host(self, recipe: Recipe) -> arena.Sort:
        return partial(arena.word, self.words)


def block_of(value: object) -> tuple[Sort, Group, Cell] | None:
    """For a compound that has just been loaded."""
    _, sort, group, address = _sorts.loaded.get(id(value), (None, None, {}, 0))
    is_here = sort and recording.builder.variable_of(scalars.data_of(address))
    return (sort, group, Cell(sort.number, address)) if sort and is_here else None


def load(form: Form, at: Index, tags: Container[int] | None = None) -> Any:
    """What a cell of this form holds. tags: the only ones that it may have."""
    options: dict[Any, Group] = form.options
    options = {x: group for x, group in options.items() if tags is None or x.number in tags}
    if not options:  # Nothing has been stored yet, so no run comes here.
        raise flow.Dead
    if len(options) > limits.OPTIONS:
        what = (
            f"a nested object that may hold any of over {limits.OPTIONS} strings, objects or shapes"
        )
        raise Refusal(what, "Keep a number there, and look the value up by that afterwards.")
    tag = _tag(list(options), at)
    found, numbers = list[choices.Option](), list[choices.Option]()
    ordered = sorted(options, key=lambda sort: sort.number)
    if texts := _to_merge([x for x in ordered if _words_of(x)]):
        found.append(_one_word(texts, tag, at))
    for sort in (x for x in ordered if x not in texts):
        flag = indices.compare("eq", tag, sort.number)
        value = sort.load(at, options[sort], flag)
        (numbers if isinstance(sort, Number) else found).append((flag, value))
    if numbers:
        found.append((mixed.either(flag for flag, _ in numbers), _one_number(numbers)))
    return Choice(tuple(found)) if found[1:] else found[0][1]


def _tag(options: Sequence[Sort], at: Index) -> Index:
    """A link or None, say, is told by its address alone. That spares a miss in the cache."""
    first, *others = sorted(options, key=lambda sort: sort.is_block)
    if not others:
        return first.number
    if others[1:] or not (isinstance(first, Held) and others[0].is_block):
        return cells.tag_at(at)
    return indices.select(indices.compare("eq", cells.peek(at), 0), first.number, others[0].number)


def _words_of(sort: Sort) -> tuple[str, ...]:
    if isinstance(sort, Held) and type(sort.value) is str:
        return (sort.value,)
    return sort.words if isinstance(sort, Words) else ()


def _to_merge(texts: list[Sort]) -> list[Sort]:
    is_many = len(texts) > _FEW_STRINGS or (texts[1:] and Words in map(type, texts))
    return texts if is_many and guesses.make(Guess(Bet.TEXT, cells.SITE)) else []


def _one_word(texts: Sequence[Sort], tag: Index, at: Index) -> choices.Option:
    """Of all their strings. Storing it adds none to a form, so loops settle."""
    words = tuple(sorted({word for sort in texts for word in _words_of(sort)}))
    ranks = dict(zip(words, range(len(words))))
    starts, table = np.zeros(max(x.number for x in texts) + 2, INT), [0]
    for sort in texts:
        starts[sort.number] = len(table)
        table += map(ranks.__getitem__, _words_of(sort))

    def entry(column: np.ndarray, position: Index) -> Index:
        found = jax.lax.dynamic_index_in_dim(column, indices.data(position), 0, False)
        return indices.bounded(indices.scalar(found, int), 0, int(column.max()))

    start = entry(starts, indices.maximum(indices.minimum(tag, len(starts) - 1), 0))
    is_there = indices.compare("ne", start, 0)
    own = indices.minimum(
        indices.add(start, indices.select(is_there, cells.peek(at), 0)), len(table) - 1
    )
    return is_there, calls.call(Words.pick, words, entry(np.array(table), own))


def _one_number(options: Sequence[choices.Option]) -> object:
    variants = mixed.variants_of(*(value for _, value in options))
    ordered = sorted(options, key=lambda option: variants.index(mixed.variant_of(option[1])))
    *narrow, (_, last) = ordered
    if not narrow:
        return last
    wide = mixed.widest(variants)
    data = indices.converted(last, wide.dtype)
    for flag, value in narrow:
        data = jax.lax.select(flag, indices.converted(value, wide.dtype), data)
    data = indices.converted(data, wide.dtype, wide.is_weak)
    return mixed.from_options(narrow, last, mixed.number_as(wide, data))


def reached(group: Group) -> list[Sort]:
    """All that an object of this group may lead to."""
    pending, seen, found = [group], set[Form](), dict[Any, None]()
    while pending:
        for form in {form.shared for form in pending.pop().values()} - seen:
            seen.add(form)
            found |= dict.fromkeys(form.options)
            pending += form.options.values()
    return sorted((x for x in found if isinstance(x, Sort)), key=lambda sort: sort.number)
