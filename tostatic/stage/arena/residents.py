"""The objects and arrays that live in the arena, and the addresses by which staging holds them."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import jax

from tostatic.errors import Refusal
from tostatic.ir.ops import INT
from tostatic.runtime import arena, storage
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, UNBOUND
from tostatic.stage.arena import cells, collector, sorts, stored, values
from tostatic.stage.arena.array_blocks import BufferType
from tostatic.stage.arena.cells import Arena
from tostatic.stage.arrays import array_recipes, ndarrays
from tostatic.stage.core import anatomy, choices, forms, heap, provenance
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.forms import Form, Group
from tostatic.stage.core.join import Join
from tostatic.stage.core.lessons import Restage
from tostatic.stage.core.protocol import Kind
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Poison, Record, record
from tostatic.stage.core.trace import Data
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, add
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.objects import attributes, own_classes

# What a resident's own places hold, so that nothing takes those for true.
GONE = Poison(
    "a nested or linked object, in code that we do not convert", "Turn it into an array first."
)


class Resident(sorts.InBlock):
    """The sort of a mutable thing."""

    def blank(self) -> object:
        raise NotImplementedError

    def new_group(self) -> Group:
        return {}

    def places(self) -> list[Hashable]:
        raise NotImplementedError

    def read(self, address: Address, key: Hashable) -> object:
        raise NotImplementedError

    def write(self, address: Address, key: Hashable, value: Any) -> None:
        raise NotImplementedError

    def fill(self, address: Address, key: Hashable, value: Any) -> None:
        """The first write."""
        self.write(address, key, value)

    def at_address(self, address: Index, group: Group) -> object:
        return heap.born(Address(address, self, group, cells.current()).resident())


class Instance(Resident):
    """The instances of one class. names: their attributes, each of which has a cell.

    Those of a container have forms of their own, since lists of all kinds are of one class.
    """

    def __init__(self, like: object, names: tuple[str, ...]) -> None:
        self.kind, self.names, self._blank = type(like), names, anatomy.blank_maker(like)
        self.base = storage.container_base(self.kind)
        self.maxlen = like.maxlen if isinstance(like, collections.deque) else None
        self.size = arena.first_field(self.base) + len(names)
        self._group: Group | None = None

    @classmethod
    def of(cls, like: object, names: Sequence[str]) -> Instance:
        """One with cells for these attributes."""
        kind, maxlen = type(like), like.maxlen if isinstance(like, collections.deque) else None
        known = attempt.lessons.attributes.get(
            title := f"{kind.__module__}.{kind.__qualname__}", ()
        )
        attempt.lessons.attributes[title] = known = tuple(dict.fromkeys([*known, *names]))
        sort = sorts.sort_of((cls, kind, maxlen), lambda: cls(like, known))
        if not set(names) <= set(sort.names):
            raise Restage
        return sort

    @property
    def is_copied_by_cells(self) -> bool:
        hooks = "__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"
        is_plain = all(attributes.is_native(self._blank(), hook) for hook in hooks)
        is_known = dataclasses.is_dataclass(self.kind) or self.kind is collections.Counter
        return is_plain or (is_known and not hasattr(self.kind, "__deepcopy__"))

    def blank(self) -> object:
        made = self._blank()
        if self.base:
            heap.place(made, CONTENTS).set(GONE)
        return made

    def new_group(self) -> Group:
        if self.base:
            return {key: Form() for key in (*stored.PARTS, *self.names)}
        if self._group is None:
            self._group = {name: Form() for name in self.names}
        return self._group

    def places(self) -> list[Hashable]:
        return [*[CONTENTS] * bool(self.base), *self.names]

    def offset(self, name: str) -> int:
        return arena.first_field(self.base) + self.names.index(name)

    def read(self, address: Address, key: Any) -> object:
        if key is CONTENTS:
            return stored.contents(self.base, address)
        if key not in self.names:
            return UNBOUND
        return sorts.load(address.group[key], add(address.at, self.offset(key)))

    def write(self, address: Address, key: Any, value: Any) -> None:
        if key is CONTENTS:
            return stored.contents(self.base, address).replace(value)
        if key not in self.names:
            Instance.of(self.blank(), [key])
        values.store(address.group[key], add(address.at, self.offset(key)), value)

    def on_host(self, recipe: Recipe) -> arena.Sort:
        if heap.is_made(self.kind):
            own_classes.hand_out(self.kind)
        return partial(arena.instance, self.kind, self.maxlen, self.names)


@dataclasses.dataclass(eq=False)
class Array(Resident):
    """The buffers of one type. What is loaded is the array that owns one."""

    type: BufferType

    def blank(self) -> object:
        return self.type.blank(GONE)

    def places(self) -> list[Hashable]:
        return [VALUE]

    def read(self, address: Address, key: Hashable) -> object:
        return self.type.elements.read(address.at)

    def write(self, address: Address, key: Hashable, value: Data) -> None:
        address.home.has_rewritten_arrays = True
        self.fill(address, key, value)

    def fill(self, address: Address, key: Hashable, value: Data) -> None:
        self.type.elements.write(address.at, choices.usable(value))

    def at_address(self, address: Index, group: Group) -> object:
        buffer: Any = super().at_address(address, group)
        buffer.order = self.type.order_at(address)
        return ndarrays.owner_of(buffer, self.type.elements.sizes(address), True)

    def on_host(self, recipe: Recipe) -> arena.Sort:
        return self.type.on_host()


@provenance.opaque
@dataclasses.dataclass(frozen=True, eq=False)
class Address(Kind):
    """See `moving.Address`."""

    at: Index
    sort: Resident
    group: Group
    home: Arena

    def places(self) -> list[Hashable]:
        return self.sort.places()

    def read(self, key: Hashable) -> Any:
        self.home.require_current()
        return self.sort.read(self, key)

    def write(self, key: Hashable, value: object) -> None:
        self.home.require_current()
        self.sort.write(self, key, value)

    def relocated(self, at: Index) -> Address:
        return dataclasses.replace(self, at=cells.small(at))

    def joined(self, paths: Join, sources: Sequence[Arrival]) -> Address:
        for source in sources:
            source.value.home.require_current()
            forms.unite(self.group, source.value.group)
        data = paths.phi(INT, sources, lambda address: indices.data(address.at))
        return self.relocated(Scalar(data, int))

    def outlined(self) -> tuple[object, Sequence[object]]:
        return self.sort, ()

    def resident(self) -> object:
        heap.place(made := self.sort.blank(), heap.ADDRESS).set(self)
        return made

    def as_it_is(self) -> Snapshot:
        self.home.require_current()
        own = self.home.cells
        dtypes = cells.TAG, cells.INT, cells.REAL if cells.REAL in own.columns else cells.INT
        parts = [(own.data(dtype), own.end()) for dtype in dtypes]
        parts += [(x.data(dtype), x.end()) for x in self.home.pools for dtype in x.columns]
        return Snapshot(
            tuple(x for x, _ in parts), tuple(x for _, x in parts), self.at, Typed(self)
        )

    def duplicate(self) -> object:
        self.home.require_current()
        for sort in (self.sort, *sorts.reached(self.group)):
            if not sort.is_copied_by_cells:
                what = "a deep copy of nested objects that hold views, older objects or own copiers"
                raise Refusal(what, "Copy the parts that you need, one by one.")
        return heap.born(collector.duplicate(self).resident())

    def built(self, recipe: Recipe) -> Build:
        return self.as_it_is().built(recipe)


class Typed:
    """The sort and the forms of an address. Equal for all that share those."""

    def __init__(self, address: Address) -> None:
        self.sort, self.group = address.sort, address.group

    def __hash__(self) -> int:
        return hash(self.sort)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Typed) or other.sort is not self.sort:
            return False
        return forms.outline(self.group.values()) == forms.outline(other.group.values())


@record
class Snapshot(Record):
    """A resident as it was when the arena had these contents. Only the host can look into it."""

    arrays: tuple[jax.Array, ...]
    tops: tuple[Index, ...]
    at: Index
    typed: Typed
    static = ("typed",)

    def built(self, recipe: Recipe) -> Build:
        address = recipe.output(indices.data(self.at))
        return partial(arena.resident, self.reader(recipe), self.typed.sort.number, address)

    def reader(self, recipe: Recipe) -> Build:
        """One that knows all that it may lead to."""
        if recipe.as_jax:
            what = "handing out linked or nested objects, with `arrays='numpy'`"
            raise Refusal(what, "Return their numbers in arrays.")
        if (key := tuple(map(id, self.arrays))) not in recipe.arenas:
            used = {id(x): array_recipes.exact(x, [top]) for x, top in zip(self.arrays, self.tops)}
            arrays = [recipe.output(used[id(x)]) for x in self.arrays]
            reader = partial(arena.reader, -1 - len(recipe.arenas), arrays, [])
            recipe.arenas[key] = reader, {arena.NOTHING}
        reader, known = recipe.arenas[key]
        for sort in (self.typed.sort, *sorts.reached(self.typed.group)):
            if sort.number not in known:
                known.add(sort.number)  # What it holds may lead back here.
                reader.args[-1].append((sort.number, sort.on_host(recipe)))
        seed = cells.current().seed
        return seed(recipe, reader) if seed and recipe.is_live else reader
