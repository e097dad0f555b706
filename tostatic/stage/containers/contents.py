"""What a container holds: fixed `Items`, `Rows` of run-time length, or a `Table`."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import Items
from tostatic.stage.containers import container_inputs, container_joins
from tostatic.stage.core import heap, outside
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Adapter, Parts, adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, record


@record
class Table(Record):
    """The contents of a dict or a set whose keys are known only at run time.

    The keys and the values are each a list's contents. A set has None for its values.
    """

    keys: Any
    values: Any

    def as_items(self, container: object) -> NoReturn:
        what = "this use of a dict or a set whose keys are known only at run time"
        raise Refusal(what, "Use an array that the key indexes.", self)

    def merging(self, paths: Join) -> Merging:
        return container_joins.merging(paths, self)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(steps.table, self.keys, self.values)


def as_table(held: Items | Table) -> Table:
    if isinstance(held, Table):
        return held
    return Table(Items(list(held.data)), None if isinstance(held.data, set) else Items(held.values))


@adapts(Items)
class FixedItems(Adapter[Items]):
    def taken_apart(self) -> Parts:
        items = self.value
        return Parts(items.layout, items.values, lambda new: items.with_values(list(new)))

    def as_items(self, container: object) -> Items:
        return self.value

    def sample_items(self) -> list[object]:
        return self.value.values

    def merging(self, paths: Join) -> Merging:
        return container_joins.merging(paths, self.value)

    def entered(self, found: Found) -> Any:
        """found: the container."""
        return container_inputs.contents(found, self.value)

    def built(self, recipe: Recipe) -> Build:
        items = self.value
        keys = items.data if isinstance(items.data, (dict, set)) else ()
        if any(outside.has(x) or heap.is_made(x) for x in keys):
            return as_table(items).built(recipe)  # Which does not keep the keys themselves.
        like = items.with_values([None] * len(items.values)).data
        return partial(steps.items, like, recipe.each(items.values))

    def from_library(self, bridge: Bridge) -> Items:
        return self.value.with_values(list(map(bridge.absorb, self.value.values)))
