"""Recipes: how the host makes real Python values out of a program's arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.checks import Failure
from tostatic.errors import Refusal
from tostatic.stage import (
    anatomy,
    arrays,
    containers,
    flow,
    iteration,
    storage,
    tracebacks,
)
from tostatic.stage.arrays import Buffer, NDArray
from tostatic.stage.rows import Rows
from tostatic.stage.state import now
from tostatic.stage.storage import Items
from tostatic.stage.values import (
    PYTHON_DTYPES,
    Choice,
    Poison,
    Ragged,
    Renewed,
    Scalar,
    Stream,
    Text,
    is_tracer,
)


@dataclasses.dataclass(slots=True)
class Run:
    """values: the program's arrays. kept: outside objects. streams: generators that it made."""

    values: Sequence[Any]
    kept: Sequence[Any] = ()
    streams: Sequence[Any] = ()
    made: dict[int, Any] = dataclasses.field(default_factory=dict)


Build = Callable[[Run], Any]


def on_host(value: Any) -> Any:
    if is_tracer(value):
        raise Refusal(
            "a result whose kind, size or text depends on values, beneath a JAX transformation",
            "Return arrays of one shape on every path.",
        )
    return np.asarray(value)


class Recipe:
    """is_live: whether arrays keep their identity and their views, or are copied as they are now."""

    def __init__(self, is_live: bool) -> None:
        self.is_live, self.uses_outside = is_live, False
        self.as_jax = is_live and now.outside.jax_as_numpy
        self.outputs: list[Any] = []
        self.positions: dict[int, int] = {}
        self.builds: dict[int, tuple[Any, Build]] = {}

    def output(self, data: Any) -> Build:
        if not is_tracer(data):
            return lambda _: data
        if id(data) not in self.positions:
            self.positions[id(data)] = len(self.outputs)
            self.outputs.append(data)
        position = self.positions[id(data)]
        return lambda run: run.values[position]

    def kept(self, name: str) -> Build:
        position, self.uses_outside = now.outside.guards.keep(name), True
        return lambda run: run.kept[position]

    def of(self, value: Any) -> Build:
        value = now.flow.narrow(value)
        if id(value) in self.builds:
            return self.builds[id(value)][1]
        if value in now.outside and not isinstance(value, type):
            return self.kept(now.outside.found[id(value)].name)
        for kind, rule in _RULES:
            if isinstance(value, kind):
                return rule(self, value)
        if found := anatomy.parts(value):
            children, assemble = list(map(self.of, found.children)), found.assemble
            return lambda run: assemble([child(run) for child in children])
        if anatomy.is_object(value) and id(value) in now.heap.births:
            return self._once(value, self._object)
        leaves, tree = jax.tree.flatten(value)
        if any(map(is_tracer, leaves)):
            parts = list(map(self.of, leaves))
            return lambda run: tree.unflatten([part(run) for part in parts])
        return lambda _: value

    def _once(self, value: Any, make: Callable[[Any], Build]) -> Build:
        """One object for each run, or else a twin that turns out to be this same object."""
        if id(value) in self.builds:
            return self.builds[id(value)][1]
        key, twins, inner = len(self.builds), self._twins(value), list[Build]()

        def build(run: Run) -> Any:
            if key not in run.made:
                same = next((twin for flag, twin in twins if _is_true(flag(run))), None)
                run.made[key] = same(run) if same else inner[0](run)
            return run.made[key]

        self.builds[id(value)] = value, build
        inner.append(make(value))
        return build

    def _twins(self, value: Any) -> list[tuple[Build, Build]]:
        found = []
        for twin in now.heap.live_twins(value) if self.is_live and not self.as_jax else ():
            is_outside = (
                twin in now.outside
                or getattr(twin, "__dict__", {}).get("origin")
                and isinstance(twin, Buffer)
            )
            if is_outside or id(twin) in self.builds:
                flag = now.flow.same_object(value, twin)
                if isinstance(flag, Poison) and any(
                    getattr(x, "kind", "") == "copy" for x in flag.needs
                ):
                    raise flag.refusal()
                if not isinstance(flag, Poison):
                    found.append(
                        (
                            self.output(flag),
                            self._buffer(twin) if isinstance(twin, Buffer) else self.of(twin),
                        )
                    )
        return found

    def _object(self, value: Any) -> Build:
        key, blank = len(self.builds) - 1, anatomy.blank_maker(value)
        if isinstance(value, functools.partial):
            kind, parts = (
                type(value),
                self.of(tuple(now.heap.read(value, x) for x in ("func", "args", "keywords"))),
            )
            return lambda run: (lambda f, args, named: kind(f, *args, **named))(*parts(run))
        fields = [(name, self.field(value, name)) for name in anatomy.fields(value)]
        start = self.of(now.heap.read(value, "args")) if isinstance(value, BaseException) else None
        native = storage.native_base(type(value))

        def build(run: Run) -> Any:
            made = run.made[key] = blank(*start(run)) if start else blank()
            if start:
                native.__init__(made, *start(run))  # type: ignore[misc]
            for name, field in fields:
                if name == flow.Flow.RAISED_AT:
                    made.__traceback__ = field(run)
                elif name != "__cause__" or field(run) is not None:
                    storage.store(made, name, field(run))
            return made

        return build

    def field(self, owner: Any, key: Any) -> Build:
        place = now.heap.place(owner, key)
        return self.of(place.get() if place.is_outside else now.heap.read(owner, key))

    def _jax_array(self, value: Any) -> Build:
        if self.is_live and id(value) in now.outside.sources:
            return self.kept(now.outside.sources[id(value)])
        return self.output(value)

    def _scalar(self, value: Scalar) -> Build:
        data, is_python = self.output(value.data), value.kind in PYTHON_DTYPES
        if self.as_jax and not is_python:
            return data

        def build(run: Run) -> Any:
            array = data(run)
            if is_tracer(array):
                return array
            return np.asarray(array).item() if is_python else np.asarray(array)[()]

        return build

    def _ragged(self, value: Ragged) -> Build:
        data, sizes = self.output(value.data), self.of(value.sizes)
        # Slicing on the device would compile once for each size.
        return lambda run: jax.device_put(on_host(data(run))[tuple(map(_up_to, sizes(run)))])

    def _buffer(self, buffer: Buffer) -> Build:
        if buffer.origin:
            return self.kept(buffer.origin.name)

        def make(buffer: Buffer) -> Build:
            data = self.output(buffer.data)
            return lambda run: array if is_tracer(array := data(run)) else np.array(array)

        return self._once(buffer, make)

    def _numpy_array(self, array: NDArray) -> Build:
        if self.as_jax:
            contents = arrays.read(array)
            return self.of(
                arrays.ragged(
                    now.trace.stage_value(contents)
                    if isinstance(contents, np.ndarray)
                    else contents
                )
            )
        if not self.is_live:
            array = arrays.new_array(arrays.read(array))
        buffer, windows = self._buffer(array.buffer), self.of(array.windows)
        if not array.windows:
            return buffer
        is_view, writeable = array.is_view, array.writeable

        def build(run: Run) -> Any:
            data = buffer(run)
            for window in windows(run):
                whole = not is_view and data.shape == window.sizes
                data = data if whole else window.on_host(data)
            if not writeable and isinstance(data, np.ndarray):
                data.flags.writeable = False
            return data

        return self._once(array, lambda _: build)

    def _choice(self, choice: Choice) -> Build:
        options = [(self.output(flag), self.of(x)) for flag, x in now.flow.possible(choice)]
        return lambda run: next((x for flag, x in options if on_host(flag(run))), options[0][1])(
            run
        )

    def _text(self, text: Text) -> Build:
        render, parts = text.render, self.of(text.parts)
        return lambda run: render(*parts(run))

    def _rows(self, rows: Rows) -> Build:
        rows.token.data  # noqa: B018
        columns, ends, plan = (
            list(map(self.output, rows.data)),
            self.of((rows.start, rows.length)),
            rows.plan,
        )
        layout, kinds = plan.layout, [column.kind for column in plan.columns]

        def build(run: Run) -> Items:
            start, length = map(int, map(on_host, ends(run)))
            leaves = []
            for column, kind in zip(columns, kinds):
                data = on_host(column(run))
                leaves.append(
                    _as_list(np.roll(data, -start, 0)[:length] if start else data[:length], kind)
                )
            if layout.assemble is None:
                return Items(leaves[0])
            return Items(
                [layout.build(iter(row)) for row in (zip(*leaves) if leaves else [()] * length)]
            )

        return build

    def _view(self, view: containers.View) -> Build:
        mapping, part = self.of(view.mapping), view.part
        return lambda run: getattr(mapping(run), part)()

    def _range(self, value: iteration.Range) -> Build:
        ends = self.of((value.start, value.stop, value.step))
        return lambda run: range(*ends(run))

    def _stream(self, stream: Stream) -> Build:
        number, self.uses_outside = self.output(stream.data), True
        return lambda run: run.streams[int(on_host(number(run)))]

    def _refuse(self, value: Any) -> Build:
        if isinstance(value, Poison):
            raise value.refusal()
        raise Refusal("an iterator that outlives the compiled function", "Make a list of it.")


def _is_true(flag: Any) -> bool:
    return not is_tracer(flag) and bool(flag)


def _up_to(size: Any) -> slice:
    return slice(int(on_host(size)))


def _as_list(data: Any, kind: type) -> list[Any]:
    if kind in PYTHON_DTYPES:
        return data.tolist()
    if kind is jax.Array:
        return jax.device_put(list(data))
    return [np.array(row) for row in data] if kind is np.ndarray else list(data)


class _Rules:
    """Made when first needed, because these modules import one another."""

    @functools.cached_property
    def rows(self) -> list[tuple[Any, Callable[[Recipe, Any], Build]]]:
        return [
            (jax.core.Tracer, Recipe._jax_array),
            (Scalar, Recipe._scalar),
            (NDArray, Recipe._numpy_array),
            (Choice, Recipe._choice),
            (Ragged, Recipe._ragged),
            (Text, Recipe._text),
            (Rows, Recipe._rows),
            (Stream, Recipe._stream),
            (containers.View, Recipe._view),
            (iteration.Range, Recipe._range),
            (Renewed, lambda _, value: lambda _: value.kind()),
            (flow.RaisedAt, lambda _, value: tracebacks.maker(value.location)),
            ((Poison, iteration.Cursor), Recipe._refuse),
        ]

    def __iter__(self) -> Any:
        return iter(self.rows)


_RULES = _Rules()


def on_samples(build: Build, recipe: Recipe) -> Any:
    """What `build` gives if every run-time value is one."""
    samples = [
        np.ones(data.shape, data.dtype if isinstance(data.dtype, np.dtype) else int)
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
