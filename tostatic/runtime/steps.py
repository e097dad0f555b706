"""The steps that recipes are made of, and the functions of ours that `apply` may be given.

A `Build` is `functools.partial(step, *operands)`: as quick to call as a closure, and yet data,
which `save` writes down. Those that `export/schema.py` lists may be renamed, but must keep the
order of their operands and their meaning.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tostatic.base import dtypes
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.errors import Refusal
from tostatic.ir.program import Location
from tostatic.runtime import placement, storage, tracebacks
from tostatic.runtime.storage import Items

Kept = Sequence[Any] | dict[Any, Any]  # The outside objects that a call needs, by position.


@dataclasses.dataclass(slots=True)
class Run:
    """What recipes read in one call.

    values: the program's arrays. streams: the `HostObjects` that its host calls have made.
    before: what each place that the program writes to held when it began.
    unclaimed: the ids of those values that are new NumPy arrays, and that no result is yet.
    """

    values: Sequence[Any]
    kept: Kept = ()
    streams: Any = ()
    before: Sequence[object] = ()
    made: dict[int, Any] = dataclasses.field(default_factory=dict)
    unclaimed: set[int] | None = None


Build = Callable[[Run], Any]
Builds = Sequence[Build]
Fields = Sequence[tuple[Hashable, Build]]
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}  # `item` is far slower.
native_base = storage.per_class(storage.native_base)


def on_host(value: object) -> Any:
    if is_tracer(value):
        raise Refusal(
            "a result whose kind, size or text depends on values, beneath a JAX transformation",
            "Return arrays of one shape on every path.",
        )
    return np.asarray(value)


def constant(value: object, run: Run) -> object:
    return value


def output(position: int, run: Run) -> object:
    return run.values[position]


def kept(position: int, run: Run) -> object:
    return run.kept[position]


def stream(number: Build, run: Run) -> object:
    return run.streams[int(on_host(number(run)))]


def apply(function: Callable[..., Any], parts: Builds, run: Run) -> object:
    return function(*[part(run) for part in parts])


def choice(options: Sequence[tuple[Build, Build]], run: Run) -> object:
    """The first option whose flag is true, or else the first.

    A first whose flag is the constant False also serves where a transformation hides the flags.
    """
    has_default = options[0][0](run) is False
    for flag, option in options:
        if is_tracer(taken := flag(run)) and has_default:
            break
        if on_host(taken):
            return option(run)
    return options[0][1](run)


def once(key: int, aliases: Sequence[tuple[Build, Build]], make: Builds, run: Run) -> object:
    """One object for each run: an alias whose flag is true, or else what `make[0]` gives."""
    if key not in run.made:
        same = (alias for flag, alias in aliases if not is_tracer(flag(run)) and flag(run))
        run.made[key] = (next(same, make[0]) if aliases else make[0])(run)
    return run.made[key]


def number(is_python: bool, data: Build, run: Run) -> object:
    if isinstance(array := data(run), np.generic):
        return _PYTHON_TYPES[array.dtype.kind](array) if is_python else array
    if is_tracer(array):
        return array
    return np.asarray(array).item() if is_python else np.asarray(array)[()]


def numpy_array(data: Build, run: Run) -> object:
    if type(array := data(run)) is np.ndarray and run.unclaimed and id(array) in run.unclaimed:
        run.unclaimed.remove(id(array))
        return array
    return array if is_tracer(array) else np.array(array)


def view_or_copy(copy: Build, call: Build, run: Run) -> object:
    """NumPy makes a call again, on the host's arrays, in case it gives a view."""
    if is_tracer(array := copy(run)) or (made_by := call(run)) is None:
        return array
    function, args, named, position = made_by
    again = jax.tree.leaves(function(*args, **dict(named)))[position]
    given = (x for x in (*args, *dict(named).values()) if isinstance(x, np.ndarray))
    return again if any(np.may_share_memory(again, x) for x in given) else array


def ragged(data: Build, sizes: Builds, run: Run) -> object:
    # Slicing on the device would compile once for each size.
    index = tuple(slice(int(on_host(size(run)))) for size in sizes)
    if not dtypes.is_key(padded := data(run)):
        return _like([on_host(padded)[index]], padded)[0]
    (words,) = _like([on_host(jax.random.key_data(padded))[index]], padded)
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(padded))


def box(
    data: Build, axes: Sequence[Builds], order: tuple[int | None, ...], is_view: bool, run: Run
) -> object:
    """A view. Each axis is a start, a step and a length. Padding is cut only if there is some."""
    array = data(run)
    spans = [(start(run), step(run), size(run)) for start, step, size in axes]
    is_whole = not is_view and array.shape == tuple(1 if k is None else spans[k][2] for k in order)
    return array if is_whole else boxed(array, spans, order)


def boxed(array: Any, spans: Sequence[tuple[Any, ...]], order: Sequence[int | None]) -> Any:
    """order: which of the spans each axis of the view is, if any."""
    kept = [k for k in order if k is not None]
    view = array[(*(_as_index(*span) for span in spans), ...)]
    view = view.transpose([sorted(kept).index(k) for k in kept])
    return view[(*(None if k is None else slice(None) for k in order), ...)]


def skewed(array: Any, starts: Any, steps: Any, sizes: Any, along: Sequence[int]) -> np.ndarray:
    """A view whose axes each go by `steps` along one of the array's, from the item at `starts`."""
    corner = on_host(array)[tuple(slice(start, None) for start in starts)]
    return as_strided(corner, sizes, [array.strides[k] * step for k, step in zip(along, steps)])


def _as_index(start: int, step: int, length: int | None) -> int | slice:
    if length is None:
        return start
    stop = start + step * length
    return slice(start, None if stop < 0 else stop, step) if length else slice(0, 0)


def read_only(data: Build, run: Run) -> object:
    if isinstance(array := data(run), np.ndarray):
        array.flags.writeable = False
    return array


def tuple_of(kind: type, parts: Builds, run: Run) -> object:
    return tuple.__new__(kind, [part(run) for part in parts])


def items(like: Any, parts: Builds, run: Run) -> Items:
    """The contents of a container with the type and the keys of `like`."""
    return Items(like).with_values([part(run) for part in parts])


def rows(
    columns: Sequence[tuple[Build, type]], start: Build, length: Build, item: Build, run: Run
) -> Items:
    """Contents of run-time length, from ring buffers. `item` gets one row as its outputs."""
    first, count = int(on_host(start(run))), int(on_host(length(run)))
    lists = []
    for column, kind in columns:
        data = on_host(whole := column(run))
        items = _as_list((np.roll(data, -first, 0) if first else data)[:count], kind)
        lists.append(_like(items, whole) if kind is jax.Array else items)
    return Items(_of_each_row(item, lists, count, run))


def _of_each_row(build: Any, lists: list[list[Any]], count: int, run: Run) -> list[Any]:
    """The usual steps go through whole columns, at a twentieth of the cost."""
    step, operands = build.func, build.args
    if step is output:
        return lists[operands[0]]
    if step is constant:
        return [operands[0]] * count
    if step is tuple_of and operands[1]:
        parts = zip(*(_of_each_row(part, lists, count, run) for part in operands[1]))
        return list(
            parts if operands[0] is tuple else map(tuple.__new__, [operands[0]] * count, parts)
        )
    if step is apply and operands[1]:
        return list(map(operands[0], *(_of_each_row(x, lists, count, run) for x in operands[1])))
    if step is choice:
        chosen = np.empty(count, object)
        for flag, option in reversed(operands[0]):
            flags = _of_each_row(flag, lists, count, run)
            size = np.count_nonzero(taken := np.frombuffer(bytes(flags), bool))
            # The other rows hold nothing that it could be made of.
            own = lists if size == count else [[*itertools.compress(x, flags)] for x in lists]
            chosen[taken] = np.fromiter(_of_each_row(option, own, int(size), run), object, size)
        return chosen.tolist()
    each = zip(*lists) if lists else [()] * count
    return [build(Run(row, run.kept, run.streams)) for row in each]


def _like(items: list[Any], whole: Any) -> list[Any]:
    items = placement.beside(items, whole)
    if not getattr(whole, "weak_type", False):
        return items
    with jax.enable_x64(True):
        return [dtypes.cast(item, item.dtype, weak=True) for item in items]


def _as_list(data: Any, kind: type) -> list[Any]:
    if kind in PYTHON_DTYPES:
        return data.tolist()
    return [np.array(row) for row in data] if kind is np.ndarray else list(data)


def instance(key: int, kind: type, maxlen: int | None, fields: Fields, run: Run) -> object:
    """An object, made without running any of its class's code. Its fields may lead back to it."""
    base: Any = native_base(kind)
    made = run.made[key] = base.__new__(kind)
    if maxlen is not None:
        collections.deque.__init__(made, (), maxlen)
    for name, field in fields:
        storage.store(made, name, field(run))
    return made


def exception(key: int, kind: type, args: Build, fields: Fields, run: Run) -> object:
    base: Any = native_base(kind)
    made = run.made[key] = base.__new__(kind, *args(run))
    base.__init__(made, *args(run))
    for name, field in fields:
        # Setting a cause, even None, would hide the exception's context.
        if (value := field(run)) is not None or name != "__cause__":
            storage.store(made, name, value)
    return made


def traceback(location: Location | None, run: Run) -> object:
    return tracebacks.maker(location)()


def looked_up(column: Any, tags: Sequence[int], values: Sequence[Any]) -> Any:
    """An array of the values that the tags in `column` stand for."""
    objects = np.empty(max(tags) + 1, object)
    for tag, value in zip(tags, values):
        objects[tag] = value
    return objects.take(on_host(column), mode="clip")


def table(keys: Items, values: Items | None) -> Items:
    """The contents of a dict, or with no values of a set."""
    return Items(set(keys.data) if values is None else dict(zip(keys.data, values.data)))


def view_by(array: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """What a function of NumPy's that gives a read-only view sees of either library's array."""
    if isinstance(array, np.ndarray):
        return function(array, *args, **dict(kwargs))
    if function is sliding_window_view:
        positions = np.arange(array.size).reshape(array.shape)
        return array.ravel()[function(positions, *args, **dict(kwargs))]
    return getattr(jnp, function.__name__)(array, *args, **dict(kwargs))


def long_int(high: Any, limb: Any) -> int:
    """The int that has 64 more bits below."""
    if type(high) is not int or type(limb) is not int:
        high, limb = (int(on_host(x)) for x in (high, limb))
    return high << 64 | limb


def concatenate(*parts: str) -> str:
    return "".join(parts)


def fill(message: str, detail: int) -> str:
    return message.replace("{}", str(detail), 1)


@dataclasses.dataclass(frozen=True)
class WithKeywords:
    """`function`, with its last arguments passed by these names."""

    function: Callable[..., str]
    names: tuple[str, ...]

    def __call__(self, *parts: object) -> str:
        count = len(parts) - len(self.names)
        return self.function(*parts[:count], **dict(zip(self.names, parts[count:])))
