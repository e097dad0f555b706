"""How the host makes a list of run-time length from its columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.stage.arrays import array_recipes
from tostatic.stage.containers import rows
from tostatic.stage.core import guesses, provenance
from tostatic.stage.core.lessons import COPY_ARRAYS
from tostatic.stage.core.protocol import Kind
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.numbers import indices, mixed, number_inputs

if TYPE_CHECKING:
    from tostatic.stage.containers.rows import Arrays, Column, Rows


@provenance.opaque
@dataclasses.dataclass(frozen=True)
class _Column(Kind):
    """Stands for the leaf that each item of a list takes from this column."""

    position: int

    def built(self, recipe: Recipe) -> Build:
        return partial(steps.output, self.position)


@dataclasses.dataclass(frozen=True)
class _Columns(Kind):
    """Stands for a value that each item takes from the first column whose flag is true."""

    options: Sequence[tuple[_Column | bool, Any]]

    def built(self, recipe: Recipe) -> Build:
        return partial(steps.choice, [(recipe.of(flag), recipe.of(x)) for flag, x in self.options])


def of_rows(recipe: Recipe, rows: Rows) -> Build:
    rows.require_unchanged()
    if recipe.is_live and any(column.is_old for column in rows.plan.columns):
        guesses.drop(COPY_ARRAYS)  # The caller could tell copies from views.
    columns: list[tuple[Build, type]] = []
    leaves = [_leaf(recipe, *pair, columns) for pair in zip(rows.data, rows.plan.columns)]
    item = Recipe(is_live=False).of(rows.plan.layout.build(iter(leaves)))
    return partial(steps.rows, columns, recipe.of(rows.start), recipe.of(rows.length), item)


def _leaf(recipe: Recipe, data: Arrays, column: Column, columns: list[tuple[Build, type]]) -> Any:
    """What stands for this column in an item. What the host must read is added to `columns`."""

    def added(build: Build, kind: type) -> _Column:
        columns.append((build, kind))
        return _Column(len(columns) - 1)

    if column.order and recipe.is_live:  # The host copies each row as it lies.
        return added(
            array_recipes.in_order(recipe, data[0], [0, *(1 + k for k in column.order)]), np.ndarray
        )
    if column.weak is None:
        weak, strong = (_column(recipe, data[0], column._replace(weak=x)) for x in (True, False))
        flag = added(recipe.output(data[1]), bool)
        return _Columns([(flag, added(*weak)), (True, added(*strong))])
    if not column.variants[1:]:
        return added(*_column(recipe, data[0], column))
    if recipe.is_live:
        number_inputs.note_given(column.variants)
    options = []
    for variant, (flags, x) in zip(column.variants, mixed.unpack(data, column.variants).options):
        is_last = variant is column.variants[-1]
        own = mixed.converted(x, variant.dtype, variant.is_weak)
        value = x if mixed.is_constant(x) else added(recipe.output(own), variant.kind)
        options.append((is_last or added(recipe.output(flags), bool), value))
    return _Columns(options)


def _column(recipe: Recipe, data: Any, column: Column) -> tuple[Build, type]:
    if not column.tags:
        data = indices.converted(data, column.dtype, weak=True) if column.weak else data
        return (recipe.of if column.weak else recipe.output)(data), column.kind
    options = tuple(rows.TAGS.values[tag] for tag in column.tags)
    parts = [recipe.output(data), recipe.of(column.tags), recipe.of(options)]
    return partial(steps.apply, steps.looked_up, parts), list
