"""JAX's arrays: tracers, real ones, and those with a run-time size."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import JAX_ARRAY, is_tracer
from tostatic.errors import Refusal
from tostatic.numpy.casts import DTYPES
from tostatic.numpy.operand import Operand
from tostatic.runtime import steps
from tostatic.runtime.guards import Aspect, Test
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.sizes import padded
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays import array_inputs, array_joins, array_kind, jax_subscripts, ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import aliases, bridges, calls, outside, trace
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Adapter, Parts, adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Unknown, needs_constant
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.numbers import array_like, jax_origins, number_inputs, scalars, weak_types
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Ragged, Scalar, boolean, padded_of
from tostatic.stage.objects.plain_objects import PlainObject

_NEEDS_CONSTANT = "is passed to a function that needs a constant"


@adapts(jax.Array, jax.core.Tracer, JAX_ARRAY)
class JaxArray(array_kind.ArrayKind, Adapter[Any]):
    """Answers for a tracer or a real array."""

    python_type, real_class = jax.Array, JAX_ARRAY

    @property
    def shape(self) -> tuple[Index, ...]:
        return array_kind.jax_sizes(self.value)

    @property
    def dtype(self) -> np.dtype:
        return padded_of(self.value).dtype

    def contents(self) -> object:
        return ndarrays.unragged(self.value)

    def attribute(self, name: str) -> object:
        value, data, shape = self.value, padded_of(self.value), ndarrays.shape_of(self)
        if (found := array_like.common_attribute(value, name, shape, data.dtype)) is not UNBOUND:
            return found
        if name in array_like.BY_FUNCTIONS:
            return calls.unconverted(getattr, (value, name), {})
        if name in ("nonzero", "repeat"):
            return types.MethodType(getattr(jnp, name), value)
        if name == "reshape":
            return types.MethodType(_reshape, value)
        if name == "at":
            return jax_subscripts.At(value)
        if name in ("sharding", "device") and (place := _place_of(value, name)):
            return place
        if name == "weak_type":
            return boolean(weak_types.flag_of(data))
        if name == "aval":
            return calls.unconverted(jax.typeof, (data,), {})
        if callable(getattr(JAX_ARRAY, name, None)) and name not in ("devices", "addressable_data"):
            return types.MethodType(_method(name), value)
        raise array_like.about_memory(name)

    def get_item(self, key: object) -> object:
        return jax_subscripts.get(self.value, key)

    def as_type(self) -> type:
        return JAX_ARRAY

    def is_same_as(self, other: object) -> None:
        raise aliases.identity_is_lost()

    def assigned_to(self, name: str | None) -> None:
        trace.suggest_name(self.value, name)

    def in_debugger(self) -> object:
        if not is_tracer(value := self.value):
            return value
        return Unknown(f"<run-time {value.dtype}[{', '.join(map(str, value.shape))}]>")

    def merging(self, paths: Join) -> Merging:
        return array_joins.jax_merging(self)

    def outlined(self) -> tuple[object, Sequence[object]]:
        mark = weak_types.marks.by_id.get(id(self.value))
        return jax.Array, [mark.flag] if mark else []

    def entered(self, found: Found) -> object:
        if (number := number_inputs.as_mixed(found)) is not None:
            return number
        outside.note_jax()
        value, source, path = found
        type = jax.typeof(value)
        what, sizes = Aspect("shape or dtype", path), None
        if _can_be_padded(value, type.dtype) and jax.sharding.get_abstract_mesh().empty:
            is_alike = source.through(_can_be_padded, type.dtype)
            sizes = array_inputs.sizes_of(found, type.ndim, (is_alike, what))
        if sizes is None:
            guards.require(Test.HAS_JAX_TYPE, source, type, what)
            tracer = outside.new_input(type, source, path)
        else:
            tracer = array_inputs.new_input(found, sizes)
        outside.inputs.jax_arrays[id(tracer)], data = found, padded.sized(tracer, sizes or ())
        if not caller.jax_as_numpy or type.dtype not in DTYPES:
            return ndarrays.ragged(data)
        if not type.shape:
            return Scalar(tracer, type.dtype.type)
        return array_inputs.with_origin(ndarrays.new_array(data), found, tracer)

    def built(self, recipe: Recipe) -> Build:
        if weak_types.is_marked(value := self.value):
            return weak_types.built(value, recipe)
        if not is_tracer(value):
            return partial(steps.constant, value)
        outside.note_jax()
        if recipe.is_live and (found := _input_behind(value)):
            return recipe.kept(found.source)
        build = recipe.output(value)
        recipe.jax_arrays[recipe.positions[id(value)]] = jax.typeof(value).weak_type
        return build

    def to_library(self, bridge: Bridge) -> object:
        value = weak_types.as_jax_sees(self.value) if bridge.terms.mode is Mode.JAX else self.value
        _require_no_ref(value)
        if bridge.terms.mode is not Mode.CONSTANT or not is_tracer(value):
            return value
        if trace.constant_of(value) is None:
            raise needs_constant(value, _NEEDS_CONSTANT)
        return self.value.to_concrete_value()

    def from_library(self, bridge: Bridge) -> object:
        _require_no_ref(self.value)
        return self.value

    def as_operand(self, convert: Callable[[object], object]) -> object:
        constant = trace.constant_of(self.value)
        return Operand(self.value, "array") if constant is None else constant


@adapts(Ragged)
class RaggedArray(JaxArray):
    """Answers for one with a run-time size."""

    def taken_apart(self) -> Parts:
        return self.value.taken_apart()

    def in_debugger(self) -> object:
        return self.value.in_debugger()

    def outlined(self) -> tuple[object, Sequence[object]]:
        return Ragged, self.taken_apart().children

    def built(self, recipe: Recipe) -> Build:
        if weak_types.is_marked(value := self.value):
            return weak_types.built(value, recipe)
        outside.note_jax()
        if recipe.is_live and (found := _input_behind(value)):
            return recipe.kept(found.source)
        return partial(steps.ragged, recipe.output(value.data), recipe.each(value.sizes))

    def to_library(self, bridge: Bridge) -> object:
        if bridge.terms.mode is Mode.CONSTANT:
            raise needs_constant(self.value, _NEEDS_CONSTANT)
        if bridge.terms.mode is Mode.KEEP:
            return self.value
        if bridge.terms.keeps_padded and not self.is_fixed:
            bridge.seen.has_kept = True
            if bridge.terms.boxes_padded:
                bridge.seen.boxes.add(sizes := _Sizes(self.value.sizes, bridge.seen.boxes))
                return Boxed(padded_of(super().to_library(bridge)), sizes)
            return self.value
        bridge.seen.has_numpy = True
        data = ndarrays.unragged(super().to_library(bridge))
        if self.is_fixed:
            return jax_origins.narrowed(data)
        bridge.seen.has_padding = True
        return jax_origins.with_sizes_on_host(data)

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return Operand(ndarrays.unragged(self.value), "array")


@dataclasses.dataclass(eq=False)
class _Sizes:
    sizes: tuple[Index, ...]
    unopened: set[object]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Boxed:
    """An array of run-time size, for a derivative, which gives its slope in the same box."""

    data: jax.Array
    static: _Sizes = dataclasses.field(metadata={"static": True})


@adapts(Boxed)
class BoxedResult(PlainObject[Boxed]):
    def from_library(self, bridge: Bridge) -> object:
        data, static = self.value.data, self.value.static
        static.unopened.discard(static)
        # Equinox gives None for the slope of ints.
        return data if data is None else Ragged(data, static.sizes)


@adapts(Padded)
class PaddedResult(PlainObject[Padded]):
    """What JAX code gives for an array of run-time size."""

    def from_library(self, bridge: Bridge) -> object:
        _, ours = bridges.handed_out.by_id.pop(id(self.value.data), (None, None))
        if bridge.terms.restores and isinstance(ours, NDArray):
            sizes = map(scalars.data_of, ours.shape)
            if all(map(padded.same, sizes, self.value.sizes)):
                return ours
        return ndarrays.ragged(self.value)


@adapts(jax.Ref)
class Reference(PlainObject[jax.Ref]):
    def to_library(self, bridge: Bridge) -> None:
        _require_no_ref(self.value)

    from_library = to_library


def _require_no_ref(value: object) -> None:
    if isinstance(value, jax.Ref):
        advice = "Keep an array in a variable or an attribute, and assign to it."
        raise Refusal("a `jax.Ref`", advice)


def _can_be_padded(value: Any, dtype: object) -> bool:
    """The host can pad an array of one of NumPy's dtypes, which lies on one device."""
    is_real = type(value) is JAX_ARRAY
    if not is_real or not isinstance(dtype, np.dtype) or value.dtype != dtype:
        return False
    return isinstance(value.sharding, jax.sharding.SingleDeviceSharding) and not value.weak_type


def _input_behind(value: object) -> Found | None:
    """The caller's array, if `value` is the whole of one."""
    data = padded_of(value)
    sizes = array_inputs.arrays_in.open.get(getattr(data, "ssa", None))
    if isinstance(value, Ragged) != (sizes is not None):
        return None
    is_whole = sizes is None or all(map(padded.same, sizes, ndarrays.unragged(value).sizes))
    return outside.inputs.jax_arrays.get(id(data)) if is_whole else None


def _place_of(value: object, name: str) -> object:
    """The `sharding` or `device` of an input. Of any other array, only XLA knows it."""
    found = _input_behind(value)
    if found and (place := getattr(found.value, name, None)):
        guards.equal(found.source.through(getattr, name, None), place, f"{found.path}.{name}")
        return place
    return None


def _reshape(array: object, *shape: object, **options: object) -> object:
    if not shape:
        return _method("reshape")(array, **options)
    return calls.call(jnp.reshape, array, shape if shape[1:] else shape[0], **options)


@functools.cache
def _method(name: str) -> Callable[..., object]:
    def native(array: Any, *args: object, **kwargs: object) -> object:
        return array if name == "block_until_ready" else getattr(array, name)(*args, **kwargs)

    native.__name__ = name
    return lambda *args, **kwargs: calls.unconverted(native, args, kwargs, Rules.JAX)
