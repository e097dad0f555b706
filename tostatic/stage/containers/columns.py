"""The columns of a list of run-time length. Each holds the same leaf of every item, in arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import HIGHEST, LOWEST, is_tracer
from tostatic.errors import Refusal
from tostatic.ir.program import Type
from tostatic.runtime import number_types, steps
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.scalars import limbs
from tostatic.stage.arrays import array_recipes, layouts, ndarrays, windows
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.core import aliases, choices, guesses, heap, outside
from tostatic.stage.core.attempts import PerAttempt, caller
from tostatic.stage.core.choices import Option
from tostatic.stage.core.lessons import COPY_ARRAYS, DATA
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.recipes import HostLeaf, Recipe
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import Data, recording
from tostatic.stage.numbers import indices, long_ints, mixed, number_inputs, weak_types
from tostatic.stage.numbers.weak_types import Flagged

Leaf = TypeVar("Leaf")
T = TypeVar("T")
Array = jax.Array | np.ndarray
Arrays = tuple[Array, ...]  # Those of one column. Only leaves of several types take more than one.
# Has the host read an array as a list of this type, and gives what takes an item's entry from it.
Reader = Callable[[Build, type], Build]
_UNLIKE_TEXTS = (
    "a string in a growing list or text that shows arrays of another shape on each path",
    "Format their elements one by one.",
)


@dataclass(frozen=True)
class Layout:
    """How an item is put together. With nothing to assemble it, it is one leaf."""

    key: Hashable = None
    children: tuple[Layout, ...] = ()
    assemble: Callable[[Sequence[object]], object] | None = field(default=None, compare=False)

    def build(self, leaves: Iterator[object]) -> object:
        if self.assemble is None:
            return next(leaves)
        return self.assemble([child.build(leaves) for child in self.children])


@dataclass(frozen=True)
class Column(Generic[Leaf]):
    """The type of a column. Each subclass is for one kind of leaf.

    kind, shape, dtype: of each leaf. variants, tags: see `Numbers` and `Tagged`.
    weak: whether its JAX arrays are weakly typed, or None if a second array tells of each.
    is_padded: its arrays may be smaller than `shape`.
    """

    kind: type
    shape: tuple[int, ...]
    dtype: np.dtype
    weak: bool | None = False
    variants: tuple[Variant, ...] = ()
    tags: tuple[int, ...] = ()
    is_padded: bool = False

    @classmethod
    def holding(cls, leaf: Leaf) -> Self:
        """The narrowest that holds this leaf."""
        raise NotImplementedError

    def united(self, other: Self) -> Self | None:
        """One that holds the leaves of both, if there is any."""
        weak = self.weak if self.weak == other.weak else None
        is_alike = (self.shape, self.dtype) == (other.shape, other.dtype)
        tags = tuple(sorted({*self.tags, *other.tags}))
        return replace(self, weak=weak, tags=tags) if is_alike else None

    def packed(self, leaf: Leaf) -> Sequence[Data]:
        """A row for each of its arrays."""
        raise NotImplementedError

    def unpacked(self, rows: Sequence[Data]) -> object:
        """The value that `packed` gave these for."""
        raise NotImplementedError

    @property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape of a row, and the dtype, for each of its arrays."""
        return [(self.shape, self.dtype), *[((), np.dtype(bool))] * (self.weak is None)]

    @property
    def tagged(self) -> tuple[object, ...]:
        """The values that its tags stand for."""
        return tuple(_tags.values[tag] for tag in self.tags)

    def refitted(self, data: Arrays, old: Self) -> Arrays:
        """The arrays of a narrower column, as its own."""
        return (self._fitted(data[0]),)

    def _fitted(self, data: Array) -> Array:
        is_key = jnp.issubdtype(self.dtype, jax.dtypes.extended)
        return data if is_key else indices.converted(data, self.dtype)

    def copied(self, data: Arrays, copy: Callable[[object], object]) -> tuple[Arrays, Self]:
        """The same for a copy of the list. What is not held by tag is a copy already."""
        return data, self

    def sample(self) -> object:
        """A value of which only the type may be used."""
        return self.unpacked([recording.builder.variable(Type(self.shape, self.dtype), DATA)])

    def built(self, data: Arrays, recipe: Recipe, read: Reader) -> Build:
        """How the host makes one item's leaf."""
        if self.weak:
            return read(recipe.of(indices.converted(data[0], self.dtype, weak=True)), self.kind)
        return read(recipe.output(data[0]), self.kind)


class Numbers(Column[object]):
    """Numbers whose types are the `variants`. The other fields tell of the widest."""

    @classmethod
    def of_types(cls, variants: tuple[Variant, ...]) -> Self:
        wide = mixed.widest(variants)
        return cls(wide.kind, (), wide.dtype, wide.is_weak, variants)

    @classmethod
    def holding(cls, leaf: object) -> Self:
        return cls.of_types(leaf.variants if isinstance(leaf, Flagged) else mixed.variants_of(leaf))

    def united(self, other: Self) -> Self:
        return self.of_types(number_types.united(self.variants + other.variants))

    def packed(self, leaf: object) -> Sequence[Data]:
        return mixed.pack(leaf.as_number() if isinstance(leaf, Flagged) else leaf, self.variants)

    def unpacked(self, rows: Sequence[Data]) -> object:
        return aliases.forget_identity(mixed.unpack(rows, self.variants))

    @property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [((), dtype) for dtype in number_types.packed_dtypes(self.variants, caller.x64)]

    def refitted(self, data: Arrays, old: Self) -> Arrays:
        if old == self or not self.variants[1:]:
            return data
        parts = mixed.pack(mixed.unpack(data, old.variants), self.variants)
        return tuple(jnp.broadcast_to(part, data[0].shape) for part in parts)

    def sample(self) -> object:
        return Column.sample(self.of_types((mixed.widest(self.variants),)))

    def built(self, data: Arrays, recipe: Recipe, read: Reader) -> Build:
        if not self.variants[1:]:
            return super().built(data, recipe, read)
        if recipe.is_live:
            number_inputs.note_given(self.variants)
        options = []
        for variant, (flags, x) in zip(self.variants, mixed.unpack(data, self.variants).options):
            own = mixed.converted(x, variant.dtype, variant.is_weak)
            value = recipe.of(x) if mixed.is_constant(x) else read(recipe.output(own), variant.kind)
            is_last = variant is self.variants[-1]
            flag = recipe.of(True) if is_last else read(recipe.output(flags), bool)
            options.append((flag, value))
        return partial(steps.choice, options)


@dataclass(frozen=True)
class LongInts(Column[object]):
    """Python ints within `bounds`, of which an int64 may not hold some. Each limb has an array."""

    bounds: long_ints.Bounds = (0, 0)

    @classmethod
    def within(cls, *bounds: long_ints.Bounds) -> Self:
        common = long_ints.rounded(long_ints.hull(*bounds))
        return cls(object, (), long_ints.LIMB.dtype, bounds=common)

    @classmethod
    def holding(cls, leaf: object) -> Self:
        return cls.within(long_ints.bounds_of(leaf))

    def united(self, other: Self) -> Self:
        return self.within(self.bounds, other.bounds)

    @property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [((), self.dtype)] * limbs.count_for(*self.bounds)

    def packed(self, leaf: object) -> Sequence[Data]:
        return long_ints.packed(long_ints.long_of(leaf), self.bounds)

    def unpacked(self, rows: Sequence[Data]) -> object:
        return long_ints.unpacked(rows, self.bounds)

    def refitted(self, data: Arrays, old: Column) -> Arrays:
        if old == self:
            return data
        bounds = old.bounds if isinstance(old, LongInts) else (LOWEST, HIGHEST)
        number = limbs.Long([indices.converted(x, self.dtype) for x in data], *bounds)
        return tuple(
            jnp.broadcast_to(x, data[0].shape) for x in long_ints.packed(number, self.bounds)
        )

    def sample(self) -> object:
        return self.unpacked([recording.builder.variable(long_ints.LIMB, DATA) for _ in self.types])

    def built(self, data: Arrays, recipe: Recipe, read: Reader) -> Build:
        top = indices.converted(data[-1], np.int64) if self.bounds[0] < 0 else data[-1]
        return long_ints.built([read(recipe.output(x), int) for x in (*data[:-1], top)])


def united(a: Column, b: Column) -> Column | None:
    """One that holds the leaves of both, if there is any."""
    if {type(a), type(b)} == {Numbers, LongInts}:
        numbers, longs = (a, b) if isinstance(a, Numbers) else (b, a)
        if [x.kind for x in numbers.variants] != [int]:
            return None
        # A constant has its own bounds, and so adds no limb for a sign that it lacks.
        value = mixed.number_as(numbers.variants[0]) if numbers.variants[0].constant else -1
        return longs.united(LongInts.holding(value))
    return a.united(b) if type(a) is type(b) else None


class JaxArrays(Column[Flagged]):
    """JAX's arrays, unless they are numbers."""

    @classmethod
    def holding(cls, leaf: Flagged) -> Self:
        weak = None if is_tracer(leaf.flag) else bool(leaf.flag)
        return cls(jax.Array, leaf.data.shape, leaf.data.dtype, weak)

    def packed(self, leaf: Flagged) -> Sequence[Data]:
        data = self._fitted(leaf.data)
        return [data, indices.converted(leaf.flag, np.dtype(bool))] if self.weak is None else [data]

    def unpacked(self, rows: Sequence[Data]) -> object:
        data = jnp.asarray(rows[0])
        if rows[1:]:
            weak_types.mark(data := weak_types.unmarked(data, False), jnp.asarray(rows[1]))
        return indices.converted(data, self.dtype, weak=True) if self.weak else data

    def refitted(self, data: Arrays, old: Self) -> Arrays:
        if self.weak is not None:
            return super().refitted(data, old)
        return data if old.weak is None else (data[0], jnp.full(len(data[0]), old.weak))

    def built(self, data: Arrays, recipe: Recipe, read: Reader) -> Build:
        if self.weak is not None:
            return super().built(data, recipe, read)
        both = (replace(self, weak=x) for x in (True, False))
        weak, strong = (column.built(data, recipe, read) for column in both)
        is_weak = read(recipe.output(data[1]), bool)
        return partial(steps.choice, [(is_weak, weak), (recipe.of(True), strong)])


@dataclass(frozen=True)
class Copies(Column[tuple[NDArray, Data]]):
    """Copies of NumPy's arrays. A leaf is an array, with the data that its buffer had.

    orders: those that they may have in memory. If there are several, each has an array of flags.
    """

    orders: tuple[bytes, ...] = ()

    @classmethod
    def holding(cls, leaf: tuple[NDArray, Data]) -> Self:
        if may_refer((array := leaf[0]).buffer):
            guesses.make(COPY_ARRAYS)
        column = cls(np.ndarray, array.capacity, array.dtype, orders=layouts.possible_orders(array))
        return replace(column, is_padded=not array.is_fixed)

    def united(self, other: Self) -> Self | None:
        # If one is padded so is the other, and of the same rank, since their layouts agree.
        if self.dtype != other.dtype or not (self.is_padded or self.shape == other.shape):
            return None
        shape = tuple(map(max, self.shape, other.shape)) if self.is_padded else self.shape
        return replace(self, shape=shape, orders=tuple(sorted({*self.orders, *other.orders})))

    @property
    def _flagged(self) -> tuple[bytes, ...]:
        return self.orders if self.orders[1:] else ()

    @property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [(self.shape, self.dtype), *[((), np.dtype(bool))] * len(self._flagged)]

    def packed(self, leaf: tuple[NDArray, Data]) -> Sequence[Data]:
        own = layouts.by_order(leaf[0]) if self._flagged else {}
        flags = (indices.converted(own.get(x, False), np.dtype(bool)) for x in self._flagged)
        return [self._fitted(windows.read(leaf[0].windows, leaf[1])), *flags]

    def refitted(self, data: Arrays, old: Self) -> Arrays:
        known, count = dict(zip(old._flagged, data[1:])), len(data[0])
        flags = (
            known[x] if x in known else jnp.full(count, x in old.orders) for x in self._flagged
        )
        return self._fitted(data[0]), *flags

    def sample(self) -> object:
        return Column.sample(replace(self, orders=self.orders[:1]))

    def unpacked(self, rows: Sequence[Data]) -> NDArray:
        array = ndarrays.new_array(rows[0], is_c_ordered=False)
        array.buffer.order = layouts.one_of(rows[1:], self.orders)
        return array

    def _fitted(self, data: Array) -> Array:
        if self.is_padded:
            return windows.resized(data, (*data.shape[: -len(self.shape)], *self.shape))
        return super()._fitted(data)

    def built(self, data: Arrays, recipe: Recipe, read: Reader) -> Build:
        if not recipe.is_live or self.orders == (bytes(range(len(self.shape))),):
            return super().built(data, recipe, read)
        # The host copies each row as it lies.
        turned = ([0, *(1 + axis for axis in order)] for order in self.orders)
        options = [read(array_recipes.in_order(recipe, data[0], x), np.ndarray) for x in turned]
        flags = [read(recipe.output(x), bool) for x in data[1:]]
        return partial(steps.choice, list(zip(flags, options))) if flags else options[0]


def is_older(value: object) -> bool:
    """Whether it is older than the loops around. One that a loop makes is another on each trip."""
    starts = nest.starts()
    return not starts or not heap.is_fresh(value, starts[0])


def may_refer(buffer: Buffer) -> bool:
    """Whether a list can hold views of this buffer, in place of copies."""
    return is_older(buffer) and not caller.jax_as_numpy and not outside.inputs.has_symbols


class Spelled(NamedTuple):
    """A run-time string taken apart. leaves: each with the kind of column that takes it."""

    layout: Layout
    leaves: list[tuple[type[Column], object]]


@dataclass(frozen=True)
class Tagged(Column[Sequence[Option]]):
    """Constants and older objects, each as one of the `tags`. A leaf is the options of a choice.

    forms: the tags that stand for the layout of a run-time string, each with columns for its
    leaves. Their arrays follow that of the tags.
    """

    forms: tuple[tuple[int, tuple[Column, ...]], ...] = ()

    @classmethod
    def holding(cls, leaf: Sequence[Option]) -> Self:
        column, *others = (cls._holding_one(option) for _, option in leaf)
        for other in others:
            if (both := column.united(other)) is None:
                raise Refusal(*_UNLIKE_TEXTS)
            column = both
        return column

    @classmethod
    def _holding_one(cls, option: object) -> Self:
        tag, forms = _tags.number(option), []
        if isinstance(option, Spelled):
            forms = [(tag, tuple(kind.holding(x) for kind, x in option.leaves))]
        return cls(object, (), np.dtype(np.int64), tags=(tag,), forms=tuple(forms))

    def united(self, other: Self) -> Self | None:
        forms = dict(self.forms)
        for tag, theirs in other.forms:
            pairs = zip(forms.get(tag, theirs), theirs)
            both = [united(a, b) for a, b in pairs]
            if len(found := tuple(filter(None, both))) < len(both):
                return None
            forms[tag] = found
        tags = tuple(sorted({*self.tags, *other.tags}))
        return replace(self, tags=tags, forms=tuple(sorted(forms.items())))

    @property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return super().types + [x for _, own in self.forms for column in own for x in column.types]

    def _by_form(self, arrays: Sequence[T]) -> dict[int, list[tuple[Column, tuple[T, ...]]]]:
        """The columns of each form, with their shares of these arrays."""
        rest = iter(arrays[1:])
        return {
            tag: [(column, tuple(next(rest) for _ in column.types)) for column in own]
            for tag, own in self.forms
        }

    def packed(self, leaf: Sequence[Option]) -> Sequence[Data]:
        rows: dict[int, Data] = {}
        for flag, option in leaf:
            for i, row in self._rows(option):
                rows[i] = jnp.where(flag, row, rows[i]) if i in rows else row
        return [rows.get(i, np.zeros(*type)) for i, type in enumerate(self.types)]

    def _rows(self, option: Any) -> Iterator[tuple[int, Data]]:
        """Each with the position of its array. Those of other forms are left out."""
        yield 0, np.int64(tag := _tags.number(option))
        for i, (column, positions) in enumerate(self._by_form(range(len(self.types))).get(tag, ())):
            yield from zip(positions, column.packed(option.leaves[i][1]))

    def unpacked(self, rows: Sequence[Data]) -> object:
        tag = indices.scalar(rows[0], int) if self.tags[1:] else self.tags[0]
        values = dict(zip(self.tags, self.tagged))
        for form, own in self._by_form(rows).items():
            values[form] = _tags.values[form].build(column.unpacked(x) for column, x in own)
        flags = [indices.compare("eq", tag, known) for known in values]
        return choices.narrow(Choice(tuple(zip(flags, values.values()))))

    def refitted(self, data: Arrays, old: Self) -> Arrays:
        arrays, known = [data[0]], old._by_form(data)
        for tag, own in self.forms:
            for i, column in enumerate(own):
                if tag in known:
                    arrays += column.refitted(known[tag][i][1], known[tag][i][0])
                else:
                    arrays += [jnp.zeros((len(data[0]), *shape), x) for shape, x in column.types]
        return tuple(arrays)

    def copied(self, data: Arrays, copy: Callable[[object], object]) -> tuple[Arrays, Self]:
        # A run-time string holds copies already.
        tags = [_tags.number(x if isinstance(x, Layout) else copy(x)) for x in self.tagged]
        renumbered = data[0]
        for old, new in zip(self.tags, tags):
            if old != new:
                renumbered = jnp.where(data[0] == old, new, renumbered)
        return (renumbered, *data[1:]), replace(self, tags=tuple(sorted(tags)))

    def sample(self) -> object:
        return "" if isinstance(self.tagged[0], Layout) else self.tagged[0]

    def built(self, data: Arrays, recipe: Recipe, read: Reader) -> Build:
        forms, options = self._by_form(data), []
        for tag, own in forms.items():
            leaves = (HostLeaf(column.built(x, recipe, read)) for column, x in own)
            string = Recipe(is_live=False).of(_tags.values[tag].build(leaves))
            if len(self.tags) == 1:
                return string
            options.append((read(recipe.output(data[0] == tag), bool), string))
        tags = tuple(tag for tag in self.tags if tag not in forms)
        values = tuple(_tags.values[tag] for tag in tags)
        if len(values) < 2 and all(type(value) is str for value in values):
            rest = recipe.of("".join(values))
        else:
            parts = [recipe.output(data[0]), recipe.of(tags), recipe.of(values)]
            rest = read(partial(steps.apply, steps.looked_up, parts), list)
        return partial(steps.choice, [*options, (recipe.of(True), rest)]) if options else rest


class _Tags(PerAttempt):
    """Tags hold for the whole attempt, so that merging two lists need not renumber them.

    values: by their tags. numbers: the tags, by a string, a layout or an id.
    """

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.numbers: dict[Hashable, int] = {}

    def number(self, value: object) -> int:
        value = value.layout if isinstance(value, Spelled) else value
        key = value if type(value) in (str, Layout) else id(value)
        if key not in self.numbers:
            self.numbers[key] = len(self.values)
            self.values.append(value)
        return self.numbers[key]


_tags = _Tags()
