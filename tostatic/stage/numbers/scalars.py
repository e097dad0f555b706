"""Python's numbers and NumPy's scalars, constant or not; and what tells JAX's arrays from them."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import jax
import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.ir.program import Type
from tostatic.numpy.operand import Operand
from tostatic.runtime import steps, storage
from tostatic.runtime.steps import Build
from tostatic.stage.core import calls, choices, exceptions, operations, outside, trace
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import adapts, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, Record, Symbolic, needs_constant, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import (
    array_like,
    growth,
    indices,
    jax_origins,
    mixed,
    number_inputs,
    number_joins,
)
from tostatic.stage.objects import plain_objects
from tostatic.stage.objects.plain_objects import PlainObject


@record
class Scalar(Symbolic):
    """A Python number or a NumPy scalar that is known only at run time."""

    data: jax.Array
    kind: type
    static = ("kind",)
    # Code that is not converted may ask whether it is `Iterable` or `Sized`.
    __iter__ = __len__ = None  # type: ignore[assignment]

    @property
    def python_type(self) -> type:
        return self.kind

    @property
    def is_python(self) -> bool:
        return self.kind in PYTHON_DTYPES

    def attribute(self, name: str) -> object:
        if not self.is_python:
            return array_like.numpy_attribute(self, name, (), self.data.dtype)
        if callable(method := getattr(self.kind, name)):
            return types.MethodType(method, self)
        if self.kind is complex:
            return Scalar(getattr(self.data, name), float)
        if name in ("real", "numerator"):
            return indices.as_index(self.data) if self.kind is bool else self
        return getattr(self.kind(1), name)

    def set_plainly(self, name: str, value: object) -> None:
        array_like.set_on_sample(self.kind(1), name, value)

    def get_item(self, key: object) -> object:
        if self.is_python:
            return super().get_item(key)
        return of(calls.apply(np.array, self)).get_item(key)

    def as_truth(self) -> Flag:
        return self.data if self.data.dtype == bool else self.data != 0

    def as_index(self) -> indices.Index:
        if self.kind is int:
            return self
        if self.kind is bool or self.data.dtype.kind in "iu":
            return indices.as_index(self.data)
        problem = f"{self.kind.__name__!r} object cannot be interpreted as an integer"
        exceptions.throw(TypeError(problem))

    def is_same_as(self, other: object) -> Flag:
        if not indices.is_bool(self):
            raise needs_constant((self, other), "is a number that is compared with `is`")
        return truth(calls.apply(operator.eq, self, other))

    def assigned_to(self, name: str | None) -> None:
        trace.suggest_name(self.data, name)

    def merging(self, paths: Join) -> Merging:
        return number_joins.merging(self)

    def built(self, recipe: Recipe) -> Build:
        data = recipe.output(self.data)
        is_bare = recipe.as_jax and not self.is_python
        return data if is_bare else partial(steps.number, self.is_python, data)

    def to_library(self, bridge: Bridge) -> object:
        terms = bridge.terms
        if terms.mode is Mode.KEEP or terms.keeps_numpy or (terms.keeps_numbers and self.is_python):
            return self
        if terms.mode is Mode.CONSTANT and self.kind is int:
            return indices.require_fixed(self, "is passed to a function that needs a constant")
        if terms.mode is Mode.CONSTANT:
            return super().to_library(bridge)
        if id(self.data) in terms.extents:
            bridge.seen.has_padding = True
            return growth.extent(Scalar(self.data, int))
        bridge.seen.has_numpy = True
        if terms.mode is Mode.SAMPLE:
            return self.kind(1)
        bridge.seen.numbers.append(self)
        return bridge.mark(jax_origins.narrowed(self.data, self.is_python, self), self)

    def as_operand(self, convert: Callable[[object], object]) -> Operand:
        return Operand(self.data, "python" if self.is_python else "scalar")


@adapts(*PYTHON_DTYPES, subclasses=False)
@adapts(np.number, np.bool_)
class FixedNumber(PlainObject[Any]):
    """A Python number or a NumPy scalar that is a constant."""

    def merging(self, paths: Join) -> Merging:
        return number_joins.merging(self.value)

    def outlined(self) -> tuple[object, Sequence[object]]:
        return (type(self.value), repr(self.value)), ()

    def set_plainly(self, name: str, value: object) -> None:
        if storage.is_python_class(type(self.value)):
            return super().set_plainly(name, value)
        array_like.set_on_sample(self.value, name, value)

    def is_singular(self) -> bool:
        return type(self.value) is bool

    def read_in(self, found: Found) -> object:
        if (number := number_inputs.as_mixed(found)) is not None:
            return number
        kind = type(self.value)
        if kind not in PYTHON_DTYPES and self.value.dtype.kind not in "biufc":
            return super().read_in(found)
        plain_objects.require_type(found)
        if kind in PYTHON_DTYPES:
            return number_inputs.python_number(found)
        return Scalar(outside.new_input(Type((), self.value.dtype), found.source, found.path), kind)


@record
class Ragged(Symbolic):
    """A JAX array with a size that is known only at run time: the start of each axis of `data`.

    The adapter of JAX's arrays answers for it.
    """

    data: jax.Array
    sizes: tuple[int | Scalar, ...]

    @property
    def python_type(self) -> type:
        return jax.Array


Number = complex | np.number | np.bool_ | Scalar
JaxValue = jax.Array | Ragged


def is_jax(value: object) -> TypeGuard[JaxValue]:
    return isinstance(value, (jax.Array, jax.core.Tracer, Ragged))


def is_number(value: object) -> TypeGuard[Number]:
    """Whether it is a Python number or a NumPy scalar, constant or not."""
    return type(value) in PYTHON_DTYPES or isinstance(value, (Scalar, np.number, np.bool_))


def data_of(value: object) -> Any:
    """The tracer of a run-time number. Anything else stays as it is."""
    return value.data if isinstance(value, Scalar) else value


def padded_of(value: object) -> Any:
    """The data of a `Ragged`, padding and all. Anything else stays as it is."""
    return value.data if isinstance(value, Ragged) else value


def padded_like(data: jax.Array, model: object) -> JaxValue:
    """The inverse of `padded_of`."""
    return Ragged(data, model.sizes) if isinstance(model, Ragged) else data


def is_run_time(value: object) -> bool:
    """Whether it stands for a value that Python's own types cannot take."""
    return isinstance(value, Record) or is_jax(value)


def boolean(truth: object) -> bool | Scalar:
    """The Python bool for a constant or a tracer."""
    return Scalar(truth, bool) if is_tracer(truth) else bool(truth)


def truth(value: object) -> Flag:
    """What `if value` goes by."""
    if operations.are_simple(value):
        return bool(value)
    if isinstance(value := choices.narrow(value), mixed.Mixed) and mixed.is_exact(value):
        value = value.wide
    if isinstance(value, Scalar) and value.data.dtype == bool:
        return value.data
    result = data_of(choices.deciding(lambda: boolean(of(choices.single(value)).as_truth())))
    if isinstance(result, Choice):  # Of True and False, which were not to be merged.
        return next(flag for flag, option in result.options if option)
    if isinstance(value, Choice) and type_of(result) is not bool and not result.implies:
        result.implies = {True: [(flag, False) for flag, x in value.options if x is None]}
    return result


serves(bool, operator.truth)(lambda value=False: boolean(truth(value)))
