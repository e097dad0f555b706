"""Recipes: how the host makes real Python values out of a program's arrays."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from tostatic import interop
from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.errors import Refusal
from tostatic.runtime import steps, tracebacks
from tostatic.runtime.steps import Build, Run
from tostatic.runtime.storage import Items
from tostatic.stage import (
    anatomy,
    arrays,
    flow,
    iteration,
    join,
    layouts,
    maybe_views,
    mixed,
    mixed_inputs,
    numbers,
    own_classes,
    prelude,
    prelude_library,
    prelude_numpy,
    sequences,
    symbols,
    table_values,
    tables,
    weak_types,
)
from tostatic.stage.arrays import Buffer, NDArray
from tostatic.stage.rows import COPY_ARRAYS, Arrays, Column, Rows
from tostatic.stage.state import now
from tostatic.stage.table_values import Table
from tostatic.stage.values import (
    Choice,
    HostError,
    LongTuple,
    Mixed,
    Poison,
    Ragged,
    Renewed,
    Scalar,
    Stream,
    Text,
)
from tostatic.stage.windows import Box

__all__ = ["Build", "Recipe", "Run", "fixed_failure", "on_samples"]


@dataclasses.dataclass(frozen=True)
class _Column:
    """Stands for the leaf that each item of a list takes from this column."""

    position: int


@dataclasses.dataclass(frozen=True)
class _Columns:
    """Stands for a value that each item takes from the first column whose flag is true."""

    options: Sequence[tuple[_Column | bool, Any]]


class Recipe:
    """is_live: whether arrays keep their identity and views, or are copied as they are now."""

    def __init__(self, is_live: bool) -> None:
        self.is_live, self.uses_outside = is_live, False
        self.as_jax = is_live and now.outside.jax_as_numpy
        self.outputs: list[Any] = []
        self.positions: dict[int, int] = {}
        self.jax_arrays: dict[int, bool] = {}  # Of those that the user knows as JAX's: if weak.
        self.builds: dict[int, tuple[Any, Build]] = {}
        self.remade: set[int] = set()  # The buffers whose call the host makes again.

    def output(self, data: Any) -> Build:
        if not is_tracer(data):
            return partial(steps.constant, data)
        if id(data) not in self.positions:
            self.positions[id(data)] = len(self.outputs)
            self.outputs.append(data)
        return partial(steps.output, self.positions[id(data)])

    def kept(self, name: str) -> Build:
        self.uses_outside = True
        return partial(steps.kept, now.outside.guards.keep(name))

    def of(self, value: Any) -> Build:
        value = symbols.as_number(now.flow.narrow(value))
        if weak_types.is_marked(value):
            return weak_types.built(value, self)
        if id(value) in self.builds:
            return self.builds[id(value)][1]
        if value in now.outside and not isinstance(value, type):
            return self.kept(now.outside.found[id(value)].name)
        if id(own := value if isinstance(value, type) else type(value)) in now.heap.births:
            own_classes.note(own)
        for kind, rule in _rules():
            if isinstance(value, kind):
                return rule(self, value)
        if interop.is_handle(value):
            what = "a bound linen module that outlives the compiled function"
            raise Refusal(what, "Return its `variables`.")
        if found := anatomy.parts(value):
            if isinstance(value, tuple):
                return partial(steps.tuple_of, type(value), self._each(value))
            return self._apply(found.assemble, tuple(found.children))
        if anatomy.is_object(value) and id(value) in now.heap.births:
            return self._once(value, self._object)
        if type(value) is object and id(value) in now.heap.births:
            return self._once(
                value, lambda _: partial(steps.instance, len(self.builds) - 1, object, None, [])
            )
        leaves, tree = jax.tree.flatten(value)
        if any(map(is_tracer, leaves)):
            return self._apply(partial(jax.tree.unflatten, tree), tuple(leaves))
        return partial(steps.constant, value)

    def field(self, owner: Any, key: Any) -> Build:
        place = now.heap.place(owner, key)
        return self.of(place.get() if place.is_outside else now.heap.read(owner, key))

    def _each(self, values: Sequence[Any]) -> list[Build]:
        return list(map(self.of, values))

    def _apply(self, function: Callable[..., Any], *values: Any) -> Build:
        return partial(steps.apply, function, self._each(values))

    def _once(self, value: Any, make: Callable[[Any], Build]) -> Build:
        if id(value) not in self.builds:
            # It is listed before it is complete, because its parts may lead back to it.
            twins, inner = self._twins(value), list[Build]()
            self.builds[id(value)] = value, partial(steps.once, len(self.builds), twins, inner)
            inner.append(make(value))
        return self.builds[id(value)][1]

    def _twins(self, value: Any) -> list[tuple[Build, Build]]:
        """The objects that `value` may turn out to be, each with a flag that says so."""
        found = []
        for twin in now.heap.live_twins(value) if self.is_live and not self.as_jax else ():
            is_buffer = isinstance(twin, Buffer)
            if twin in now.outside or (is_buffer and twin.origin) or id(twin) in self.builds:
                flag = join.same_object(value, twin, views_count=False)
                if not isinstance(flag, Poison):
                    found.append(
                        (self.output(flag), (self._buffer if is_buffer else self.of)(twin))
                    )
                elif any(getattr(x, "kind", "") == "copy" for x in flag.needs):
                    raise flag.refusal()
                elif is_buffer and COPY_ARRAYS in flag.needs - now.lessons.dropped:
                    now.lessons.drop(COPY_ARRAYS)
        return found

    def _object(self, value: Any) -> Build:
        key, kind = len(self.builds) - 1, type(value)
        if isinstance(value, partial):
            parts = (now.heap.read(value, name) for name in ("func", "args", "keywords"))
            return self._apply(lambda f, args, named: kind(f, *args, **named), *parts)
        fields = [
            ("__traceback__" if name == flow.Flow.RAISED_AT else name, self.field(value, name))
            for name in anatomy.fields(value)
        ]
        if isinstance(value, BaseException):
            args = self.of(now.heap.read(value, "args"))
            return partial(steps.exception, key, kind, args, fields)
        maxlen = value.maxlen if isinstance(value, collections.deque) else None
        return partial(steps.instance, key, kind, maxlen, fields)

    def _items(self, items: Items) -> Build:
        keys = items.data if isinstance(items.data, (dict, set)) else ()
        if any(x in now.outside or id(x) in now.heap.births for x in keys):
            return self._table(
                table_values.as_table(items)
            )  # Which does not keep the keys themselves.
        like = items.with_values([None] * len(items.values)).data
        return partial(steps.items, like, self._each(items.values))

    def _jax_array(self, value: Any) -> Build:
        now.outside.note_jax()
        if self.is_live and id(value) in now.outside.jax_arrays:
            return self.kept(now.outside.jax_arrays[id(value)].name)
        build = self.output(value)
        self.jax_arrays[self.positions[id(value)]] = jax.typeof(value).weak_type
        return build

    def _scalar(self, value: Scalar) -> Build:
        data, is_python = self.output(value.data), value.kind in PYTHON_DTYPES
        return data if self.as_jax and not is_python else partial(steps.number, is_python, data)

    def _ragged(self, value: Ragged) -> Build:
        return partial(steps.ragged, self.output(value.data), self._each(value.sizes))

    def _buffer(self, buffer: Buffer) -> Build:
        if not self.is_live:
            return partial(steps.numpy_array, self.output(buffer.data))
        if buffer.origin:
            return self.kept(buffer.origin.name)
        is_first, build = id(buffer) not in self.builds, self._once(buffer, self._laid_out)
        if is_first and not now.is_transformed:
            for view in maybe_views.to_remake(buffer, self.builds):
                self._remake(view)
        return build

    def _remake(self, buffer: Buffer) -> None:
        """Have the host make the call again that gave this buffer, in case that gives a view."""
        if id(buffer) in self.remade:
            return
        self.remade.add(id(buffer))
        if (call := maybe_views.call_of(buffer)) is not None:
            make = self.builds[id(buffer)][1].args[-1]  # type: ignore[attr-defined]
            make[0] = partial(steps.view_or_copy, make[0], self.of(call))

    def _laid_out(self, buffer: Buffer) -> Build:
        """A program gives arrays in C order, so one in another order leaves transposed."""
        if now.is_transformed:
            return partial(steps.numpy_array, self.output(buffer.data))
        options = layouts.orders(buffer)
        if len(options) > 1:
            plain = partial(steps.numpy_array, self.output(buffer.data))
            builds = [
                (self.output(flag), self._cut(self._turned(plain, buffer.shape, x), buffer, x))
                for flag, x in options
            ]
            return partial(steps.choice, [(self.output(False), plain), *builds])
        ((_, order),) = options
        data = self._in_order(buffer.data, order, copies=not _has_gaps(buffer, order))
        return self._cut(data, buffer, order)

    def _in_order(self, data: Any, order: Sequence[int], copies: bool = True) -> Build:
        if is_turned := list(order) != sorted(order):
            is_traced = is_tracer(data)
            data = jax.lax.transpose(data, [*order]) if is_traced else data.transpose(*order).copy()
        # Of an array with axes, `number` gives a read-only view.
        given = self.output(data)
        build = partial(steps.numpy_array, given) if copies else partial(steps.number, False, given)
        return self._box(build, data.shape, _undo(order)) if is_turned else build

    def _turned(self, data: Build, shape: Sequence[int], order: Sequence[int]) -> Build:
        """As `_in_order`, but the host does the work. Flattening copies in C order."""
        if list(order) == sorted(order):
            return data
        data, shape = self._box(data, shape, order), tuple(shape[axis] for axis in order)
        for sizes in (-1, shape):
            data = partial(steps.apply, np.reshape, [data, self.of(sizes)])
        return self._box(data, shape, _undo(order))

    def _cut(self, data: Build, buffer: Buffer, order: Sequence[int]) -> Build:
        """Without its padding, if that would leave gaps, or show in a twin that it stands for."""
        has_gaps = _has_gaps(buffer, order)
        is_merged = id(buffer) in now.heap.merges and Scalar in map(type, buffer.sizes)
        twins = (x for x in now.heap.live_twins(buffer) if is_merged and type(x) is Buffer)
        if has_gaps or any(twin.shape != buffer.shape for twin in twins):
            data = self._box(data, buffer.sizes, sorted(order), is_view=False)
        return partial(steps.numpy_array, data) if has_gaps else data

    def _box(self, data: Build, sizes: Any, order: Sequence[int], is_view: bool = True) -> Build:
        spans = [self._each((0, 1, size)) for size in sizes]
        return partial(steps.box, data, spans, tuple(order), is_view)

    def _numpy_array(self, array: NDArray) -> Build:
        # The caller's own NumPy array stays itself, or `self.counts += 1` would replace it.
        origin = getattr(array.buffer, "origin", None)
        is_callers = origin and isinstance(origin.value, np.ndarray) and not array.windows
        if self.as_jax and not (is_callers or id(array) in now.outside.views):
            contents = arrays.read(array)
            is_constant = isinstance(contents, np.ndarray)
            return self.of(
                now.trace.stage_value(contents) if is_constant else arrays.ragged(contents)
            )
        if self.is_live and (found := now.outside.views.get(id(array))):
            return self.kept(found.name)
        is_item = isinstance(array.buffer, _Column)
        if not self.is_live and not is_item:
            array = arrays.new_array(arrays.read(array))
        data = self.of(array.buffer)
        if not array.windows and (array.writeable or is_item or array.buffer.origin):
            return data
        for window in array.windows:
            if isinstance(window, Box):
                axes = list(map(self._each, window.axes))
                data = partial(steps.box, data, axes, window.order, array.is_view)
            else:
                data = partial(steps.apply, window.function, [data, *self._each(window.arguments)])
        if is_item and not array.is_view and any(type(n) is not int for n in array.shape[1:]):
            data = partial(steps.numpy_array, data)  # Without the gaps that its padding leaves.
        data = data if array.writeable else partial(steps.read_only, data)
        return data if is_item else self._once(array, lambda _: data)

    def _choice(self, choice: Choice) -> Build:
        options = [(self.output(flag), self.of(x)) for flag, x in now.flow.possible(choice)]
        return partial(steps.choice, options)

    def _mixed(self, number: Mixed) -> Build:
        if self.is_live:
            mixed_inputs.note_given(mixed.variants_of(number))
        *narrow, (_, last) = now.flow.possible(number)
        options = [(False, number.wide), *narrow, (True, last)]
        return partial(steps.choice, [(self.output(flag), self.of(x)) for flag, x in options])

    def _rows(self, rows: Rows) -> Build:
        rows.token.data  # noqa: B018 (refuses if an item has been written to)
        if self.is_live and any(column.is_old for column in rows.plan.columns):
            now.lessons.drop(COPY_ARRAYS)  # The caller could tell copies from views.
        columns: list[tuple[Build, type]] = []
        leaves = [self._leaf(*pair, columns) for pair in zip(rows.data, rows.plan.columns)]
        item = Recipe(is_live=False).of(rows.plan.layout.build(iter(leaves)))
        return partial(steps.rows, columns, self.of(rows.start), self.of(rows.length), item)

    def _leaf(self, data: Arrays, column: Column, columns: list[tuple[Build, type]]) -> Any:
        """What stands for this column in an item. What the host must read is added to `columns`."""

        def added(build: Build, kind: type) -> _Column:
            columns.append((build, kind))
            return _Column(len(columns) - 1)

        if column.order and self.is_live:  # The host copies each row as it lies.
            return added(self._in_order(data[0], [0, *(1 + k for k in column.order)]), np.ndarray)
        if column.weak is None:
            weak, strong = (self._column(data[0], column._replace(weak=x)) for x in (True, False))
            flag = added(self.output(data[1]), bool)
            return _Columns([(flag, added(*weak)), (True, added(*strong))])
        if not column.variants[1:]:
            return added(*self._column(data[0], column))
        if self.is_live:
            mixed_inputs.note_given(column.variants)
        options = []
        for variant, (flags, x) in zip(
            column.variants, mixed.unpack(data, column.variants).options
        ):
            is_last = variant is column.variants[-1]
            own = mixed.converted(x, variant.dtype, variant.is_weak)
            value = x if mixed.is_constant(x) else added(self.output(own), variant.kind)
            options.append((is_last or added(self.output(flags), bool), value))
        return _Columns(options)

    def _column(self, data: Any, column: Column) -> tuple[Build, type]:
        if not column.tags:
            data = numbers.converted(data, column.dtype, weak=True) if column.weak else data
            return (self._jax_array if column.weak else self.output)(data), column.kind
        options = tuple(now.flow.tagged[tag] for tag in column.tags)
        parts = [self.output(data), self.of(column.tags), self.of(options)]
        return partial(steps.apply, steps.looked_up, parts), list

    def _table(self, table: Table) -> Build:
        return self._apply(steps.table, table.keys, table.values)

    def _stream(self, stream: Stream) -> Build:
        self.uses_outside = True
        return partial(steps.stream, self.output(stream.data))

    def _raised_at(self, raised: flow.RaisedAt) -> Build:
        tracebacks.maker(raised.location)  # Made now, and remembered.
        return partial(steps.traceback, raised.location)

    def _refuse(self, value: Any) -> Build:
        if isinstance(value, Poison):
            raise value.refusal()
        raise Refusal("an iterator that outlives the compiled function", "Make a list of it.")


def _has_gaps(buffer: Buffer, order: Sequence[int]) -> bool:
    """Whether any axis but the outermost is padded."""
    sizes = [buffer.sizes[axis] for axis in order if buffer.shape[axis] != 1]
    return Scalar in map(type, sizes[1:])


def _undo(order: Sequence[int]) -> list[int]:
    return list(map(order.index, sorted(order)))


@functools.cache
def _rules() -> list[tuple[Any, Callable[[Recipe, Any], Build]]]:
    """Made when first needed, because these modules import one another."""
    return [
        (jax.core.Tracer, Recipe._jax_array),
        (Scalar, Recipe._scalar),
        (NDArray, Recipe._numpy_array),
        (Buffer, Recipe._buffer),
        (Items, Recipe._items),
        (Mixed, Recipe._mixed),
        (Choice, Recipe._choice),
        (Ragged, Recipe._ragged),
        (Rows, Recipe._rows),
        (Table, Recipe._table),
        (LongTuple, lambda recipe, x: recipe._apply(tuple, x.items)),
        (Stream, Recipe._stream),
        (HostError, lambda recipe, x: recipe.of(now.heap.read(x, "args")[0])),
        (flow.RaisedAt, Recipe._raised_at),
        (_Column, lambda _, x: partial(steps.output, x.position)),
        (_Columns, lambda recipe, x: partial(steps.choice, list(map(recipe._each, x.options)))),
        (Text, lambda recipe, x: own_classes.as_text(recipe._apply(x.render, *x.parts))),
        (Renewed, lambda recipe, x: recipe._apply(x.kind)),
        (types.MethodType, lambda recipe, x: recipe._apply(type(x), x.__func__, x.__self__)),
        (slice, lambda recipe, x: recipe._apply(slice, x.start, x.stop, x.step)),
        (sequences.Range, lambda recipe, x: recipe._apply(range, x.start, x.stop, x.step)),
        (
            tables.View,
            lambda recipe, x: recipe._apply(operator.methodcaller(x.part), x.mapping),
        ),
        (prelude.Namespace, lambda recipe, x: recipe._apply(vars, x.owner)),
        (
            (Poison, iteration.Cursor, prelude_numpy.Elements, *prelude_library.ITERATORS),
            Recipe._refuse,
        ),
    ]


def on_samples(build: Build, recipe: Recipe) -> Any:
    """What `build` gives if every run-time value is one."""
    samples = [
        np.ones(symbols.sample(data.shape), data.dtype if isinstance(data.dtype, np.dtype) else int)
        for data in recipe.outputs
    ]
    with now.suspended():
        return build(Run(samples))


def fixed_failure(error: BaseException) -> Failure:
    """Beneath a transformation, an exception can carry only its type and a fixed message."""
    recipe = Recipe(is_live=False)
    build = recipe.of(now.heap.read(error, "args"))
    if recipe.outputs or recipe.uses_outside:
        return Failure(type(error), "(its message holds values that a JAX transformation hides)")
    return Failure(type(error), str(BaseException(*on_samples(build, recipe))))
