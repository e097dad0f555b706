"""Random draws. The host makes them, and trials on a scratch generator tell their types."""

from __future__ import annotations

import random
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.ir.program import Type
from tostatic.runtime import steps
from tostatic.stage.arrays import ndarrays
from tostatic.stage.core import attempts, calls, choices, exceptions, operations, outside, recipes
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.host import effects, host_prelude
from tostatic.stage.host.effects import Call, Function, on_host
from tostatic.stage.numbers import growth, indices, mixed
from tostatic.stage.numbers.indices import Index

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_SEEDS = ("SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_DRAWS = [
    function
    for kind in (*_GENERATORS, random.Random.__base__)
    for name, function in vars(kind).items()
    if callable(function) and not name.startswith("_")
]
_SCRATCH: dict[type, Callable[[int], object]] = {
    np.random.Generator: np.random.default_rng,
    **{kind: kind for kind in (np.random.RandomState, random.SystemRandom, random.Random)},
}


@on_host(np.random.default_rng, *_GENERATORS, *(getattr(np.random, name) for name in _SEEDS))
def _make_generator(maker: Any, args: Args, kwargs: Keywords) -> object:
    is_default = maker is np.random.default_rng
    if is_default and args and type_of(args[0]) is np.random.Generator:
        return args[0]
    kind = np.random.Generator if is_default else maker
    return effects.as_stream(Call(maker, args, kwargs, is_draw=True), kind)


@on_host(*map(Group.BOUND_TO, _GENERATORS))
def _draw_from_global(method: types.MethodType, args: Args, kwargs: Keywords) -> object:
    stream = outside.adopt(method.__self__, "the global generator")
    return _draw(getattr(type(stream), method.__name__), (stream, *args), kwargs)


@on_host(*_DRAWS)
def _draw(function: Function, args: Args, kwargs: Keywords) -> object:
    stream, name = choices.single(args[0]), function.__name__
    is_pythons = issubclass(type_of(stream), random.Random)
    keeps_types = is_pythons and name not in ("randint", "randrange")
    args = tuple(_parameter(x, keeps_types) for x in args[1:])
    kwargs = {key: _parameter(x, keeps_types) for key, x in kwargs.items()}
    is_index = bool(args) and type_of(choices.single(args[0])) is range
    if name == "shuffle":
        return calls.call(host_prelude.shuffle, stream, *args, **kwargs)
    if is_pythons and name in ("choice", "choices", "sample") and not is_index:
        return calls.call(host_prelude.choose, function, stream, *args, **kwargs)
    recipe = recipes.Recipe(is_live=False)
    build = recipe.of((args, tuple(kwargs.items())))
    call = Call(function, (stream, *args), kwargs, may_raise=bool(recipe.outputs), is_draw=True)
    (first, given), (second, others) = (_trial(call, build, recipe.outputs, n) for n in (0, 1))
    is_numeric = all(np.asarray(x).dtype.kind in "biufc" for x in jax.tree.leaves(first))
    if is_numeric and "state" not in name:
        if jax.tree.map(np.shape, first) == jax.tree.map(np.shape, second):
            return effects.like(first, call)
        # A size that differs between the trials is the argument that differs in the same way.
        pairs = zip(given, others, recipe.outputs)
        ints = [((int(a), int(b)), x) for a, b, x in pairs if not x.ndim and x.dtype.kind in "iu"]
        known = {pair: x for pair, x in ints if [other for other, _ in ints].count(pair) == 1}
        seen = list(zip(first.shape, second.shape)) if isinstance(first, np.ndarray) else []
        if seen and all(a == b or (a, b) in known for a, b in seen):
            sizes = [a if a == b else indices.as_index(known[a, b]) for a, b in seen]
            return _with_sizes(call, first.dtype, sizes)
    what = f"`{name}` of a random generator, whose result has no known shape and dtype"
    raise Refusal(what, "Draw a fixed number of values, or use `tostatic.host_call`.", args)


def _parameter(value: object, keeps_types: bool) -> object:
    """keeps_types: the draw is Python's own arithmetic, whose type follows its parameters'."""
    if not choices.is_mixed(value := choices.narrow(value)):
        return value
    has_one_dtype = len({variant.dtype for variant in mixed.variants_of(value)}) == 1
    return mixed.wide_of(value) if has_one_dtype and not keeps_types else choices.single(value)


def _with_sizes(call: Call, dtype: np.dtype, sizes: Sequence[Index]) -> ndarrays.NDArray:
    shape = tuple(n if indices.is_fixed(n) else growth.reserve(n.data) for n in sizes)
    open_axes = [(True,) * len(shape)]
    (data,) = effects.emit(call, [Type(shape, dtype)], lambda drawn, _: [drawn], open_axes)
    return ndarrays.new_array(ndarrays.with_sizes(data, [indices.maximum(n, 0) for n in sizes]))


def _trial(
    call: Call, build: steps.Build, outputs: list[jax.Array], turn: int
) -> tuple[Any, list[np.ndarray]]:
    """What the call gives on stand-ins for its run-time values, and those stand-ins."""
    kind, errors = type_of(call.args[0]), []
    for style in ("in bounds", "rising", "falling", "equal", "identity", "large", "alike"):
        values = [_stand_in(data, style, position, turn) for position, data in enumerate(outputs)]
        values = _alike(outputs, turn) if style == "alike" else values
        scratch = next(make(0) for base, make in _SCRATCH.items() if issubclass(kind, base))
        try:
            with attempts.suspended():
                args, named = build(steps.Run(values))
                drawn = call.function(scratch, *args, **dict(named))
        except Exception as error:
            errors.append(error)
            continue
        if isinstance(drawn, np.ndarray) and id(drawn) in map(id, (*args, *dict(named).values())):
            raise Refusal("a random draw with `out=`", "Assign what it gives: `out[...] = ...`.")
        return drawn, values
    if not outputs:
        exceptions.throw(errors[0])
    what = f"`{call.name}` with these run-time arguments ({errors[0]})"
    raise Refusal(what, "Use `tostatic.host_call`.")


def _stand_in(data: jax.Array, style: str, position: int, turn: int) -> np.ndarray:
    """Ordered values suit bounds and sizes, equal ones probabilities, an identity a covariance."""
    if data.size >= limits.OPEN:
        raise Refusal("a random draw from an array with no capacity", "")
    shape, rising = data.shape, 10 * (position + 1) * (turn + 1)
    if style == "in bounds" and (bounds := getattr(data, "bounds", None)):
        return np.full(shape, min(rising, bounds[1] - 1 + turn), data.dtype)
    if style in ("in bounds", "rising"):
        return np.full(shape, rising, data.dtype)
    if style == "large" and not shape and data.dtype.kind in "iu" and data.dtype.itemsize > 2:
        return np.full(shape, 2**14 // (position + 1) - turn, data.dtype)  # For a large batch.
    if style == "falling" or (not shape and data.dtype.kind in "iu"):
        return np.full(shape, 120 // (position + 1) - turn, data.dtype)
    if style == "identity" and len(shape) == 2:
        return np.eye(*shape, dtype=data.dtype)
    return np.full(shape, 1 / shape[-1] if shape and data.dtype.kind == "f" else 1, data.dtype)


def _alike(outputs: list[jax.Array], turn: int) -> list[np.ndarray]:
    """For a population and its probabilities, whose sizes are all one run-time size."""
    size = max(min((x.shape[-1] for x in outputs if x.shape), default=0) - turn, 1)
    return [np.full(x.shape, 1 / size if x.dtype.kind == "f" else size, x.dtype) for x in outputs]


def is_batch(method: Function, args: Args, kwargs: Keywords) -> bool:
    """Whether these arguments, which follow the population, say only how many items to draw."""
    kwargs = operations.fixed_items(kwargs).data
    is_counted = len(args) == 1 and not kwargs and method is random.Random.sample
    return is_counted or (not args and list(kwargs) == ["k"] and method is not random.Random.choice)


def positions(method: Function, stream: object, size: Index, k: object) -> Any:
    """Those of the items that `sample` or `choices` would take, as one array."""
    count: Index = choices.deciding(lambda: operations.index(k))
    call = Call(_positions, (stream, method, size, count), {}, may_raise=True, is_draw=True)
    if indices.is_fixed(count):
        return effects.like(np.arange(count), call)
    return _with_sizes(call, np.dtype(np.int64), [count])


def _positions(stream: random.Random, method: Any, size: int, count: int) -> np.ndarray:
    return np.array(method(stream, range(size), k=count), np.int64)


def shuffled_order(stream: object, count: Index) -> Any:
    """The order in which `stream.shuffle` would leave this many items."""
    call = Call(_shuffled_order, (stream, count), {}, is_draw=True)
    if indices.is_fixed(count):
        return effects.like(np.arange(count), call)
    return _with_sizes(call, np.dtype(np.int64), [count])


def _shuffled_order(stream: random.Random, count: int) -> np.ndarray:
    is_numpys = type(stream) in (np.random.Generator, np.random.RandomState)
    order: Any = np.arange(count, dtype=np.int64) if is_numpys else list(range(count))
    stream.shuffle(order)
    return np.asarray(order, np.int64)
