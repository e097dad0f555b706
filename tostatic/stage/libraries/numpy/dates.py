"""NumPy's dates and durations, arrays and scalars alike: a count of ticks, and a dtype."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tostatic.errors import ProgramError, Refusal
from tostatic.runtime import overlays as on_host
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arrays import overlays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.overlays import Entrance, Overlay
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    operations,
    outside,
)
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Seq, adapts, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import record
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import Flag
from tostatic.stage.libraries.numpy import rehearsals
from tostatic.stage.numbers import array_like, scalars
from tostatic.stage.objects import plain_objects
from tostatic.stage.objects.plain_objects import PlainObject

TICKS = np.dtype(np.int64)
_AS_THE_TICKS = "shape ndim size itemsize nbytes strides flags device __array_priority__"
_OWN_OPERATORS = ("bool", "len", "iter", "contains", "getitem", "setitem", "delitem", "index")


def is_dated(dtype: np.dtype) -> bool:
    return dtype.kind in "mM" and dtype.isnative


@record
class Dates(Overlay):
    ticks: Any
    dtype: np.dtype
    is_scalar: bool
    static = ("dtype", "is_scalar")
    rank = 0

    @property
    def python_type(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    def parts_for_numpy(self) -> tuple[object, Callable[[Any], object]]:
        return self.ticks, lambda dummy: dummy.view(self.dtype)

    def like(self, ticks: object) -> Any:
        return of_ticks(ticks, self.dtype)

    def real(self) -> Any:
        """The real value, which must be a constant."""
        return bridges.constant(self.ticks).view(self.dtype)

    def attribute(self, name: str) -> object:
        if name in _AS_THE_TICKS.split():
            return operations.get_attribute(self.ticks, name)
        if name in ("dtype", "real"):
            return self.dtype if name == "dtype" else self
        if name in ("T", "mT"):
            return self.like(operations.get_attribute(self.ticks, name))
        if name in ("item", "tolist"):
            return types.MethodType(_by_python(name), self)
        if isinstance(method := getattr(np.ndarray, name, None), types.MethodDescriptorType):
            return types.MethodType(method, self)
        return self.special(name) or super().attribute(name)

    def set_plainly(self, name: str, value: object) -> None:
        if self.is_scalar:
            return array_like.set_on_sample(np.zeros((), self.dtype)[()], name, value)
        if name != "shape":
            return super().set_plainly(name, value)
        operations.set_attribute(self.ticks, name, value)

    def special(self, name: str) -> Any:
        if name in ("__int__", "__float__"):
            return types.MethodType(_by_python(name), self)
        if name in ("__eq__", "__ne__"):
            return types.MethodType(_equal if name == "__eq__" else _unequal, self)
        method = getattr(np.ndarray, name, None)
        if (
            method is None
            or name.strip("_") in _OWN_OPERATORS
            or not hasattr(self.python_type, name)
        ):
            return None
        stand_in: Any = callees.row_of(method).stand_in
        return stand_in and types.MethodType(stand_in, self)

    def get_item(self, key: object) -> object:
        return self.like(operations.get_item(self.ticks, key))

    def set_item(self, key: object, item: object) -> None:
        if item is not UNBOUND:
            item = calls.apply(np.asarray, item, self.dtype).ticks
        operations.set_item(self.ticks, key, item)

    def has_item(self, item: object) -> object:
        if self.is_scalar:
            return None
        return calls.apply(bool, calls.apply(np.any, calls.apply(operator.eq, self, item)))

    def get_length(self) -> Any:
        return operations.length(self.ticks)

    def as_sequence(self) -> Seq | None:
        found = of(choices.single(self.ticks)).as_sequence()
        return found and Seq(found.length, partial(operations.get_item, self))

    def as_truth(self) -> Flag:
        return scalars.truth(self.ticks)

    def is_same_as(self, other: Any) -> Flag | None:
        if self.is_scalar or not isinstance(other, Dates):
            return super().is_same_as(other)
        is_same = self.dtype == other.dtype and calls.call(operator.is_, self.ticks, other.ticks)
        return scalars.truth(is_same)

    def as_operand(self, convert: Callable[[object], object]) -> object:
        try:
            return self.real()
        except Refusal:
            what = "this use of dates or durations that are known only at run time"
            raise Refusal(what, "Convert them with `.astype(np.int64)` first.", self) from None

    def stored_as(self, dtype: np.dtype) -> object:
        return calls.apply(np.ndarray.astype, self, dtype)

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Dates:
        ticks = operations.copied(choices.single(self.ticks), copy_part, memo)
        return memo.setdefault(id(self), self.like(ticks))

    def built(self, recipe: Recipe) -> Build:
        ticks = choices.narrow(self.ticks)
        if isinstance(ticks, NDArray) and recipe.is_live and not ticks.is_view:
            found = overlays.made.origins.get(id(ticks.buffer))
            if found and found.value.dtype == self.dtype:
                return recipe.kept(found.source)
        return self.made_once(recipe, lambda _: recipe.applied(on_host.dates, ticks, self.dtype))

    def to_library(self, bridge: Bridge) -> object:
        return self if bridge.terms.mode is Mode.KEEP else self.real()


def of_ticks(ticks: object, dtype: np.dtype) -> Any:
    return choices.split(ticks, lambda x: Dates(x, dtype, not isinstance(x, NDArray)))


def _equal(dates: Dates, other: object) -> object:
    """Unlike `np.equal`, it gives False for what is no date."""
    if (
        other := choices.single(other)
    ) is None:  # NumPy makes objects of an array, and None of NaT.
        return False if dates.is_scalar else calls.apply(np.isnat, dates)
    if anatomy.is_object(other) and not isinstance(other, list):
        return NotImplemented
    try:
        rehearsals.rehearse(np.equal, (dates, other), {})
    except ProgramError:
        rehearsals.rehearse(operator.eq, (dates, other), {})
        shapes = (calls.apply(np.shape, x) for x in (dates.ticks, other))
        return operations.get_item(calls.apply(np.zeros, max(shapes, key=len), bool), ())
    return calls.apply(np.equal, dates, other)


def _unequal(dates: Dates, other: object) -> object:
    if (equal := _equal(dates, other)) is NotImplemented:
        return equal
    return not equal if type(equal) is bool else calls.apply(np.logical_not, equal)


def _by_python(name: str) -> Callable[..., object]:
    """For the methods that give Python's own values, whose type depends on the ticks."""

    def method(dates: Dates, *args: object) -> object:
        real = dates.as_operand(operations.as_operand)
        return bridges.absorbed(exceptions.natively(getattr(real, name), *bridges.constant(args)))

    return method


def _bring(found: Found) -> object:
    value, source, path = found
    part = Found(value.view(TICKS), source.method("view", TICKS), path)
    return Dates(overlays.bring_part(found, part), value.dtype, False)


overlays.ENTRANCES.append(
    Entrance(
        lambda array: type(array) is np.ndarray and is_dated(array.dtype),
        _bring,
        lambda array: Dates(bridges.absorbed(array.view(TICKS)), array.dtype, False),
    )
)


@adapts(np.datetime64, np.timedelta64)
class RealDate(PlainObject[Any]):
    def is_singular(self) -> bool:
        return False

    def read_in(self, found: Found) -> object:
        """As for Python's ints, it is a constant until it has changed."""
        value, source, path = found
        plain_objects.require_type(found)
        found.require_same("dtype", is_aspect=True)
        ticks = outside.bring(on_host.ticks_of(value), source.through(on_host.ticks_of), path)
        return Dates(_as_int64(ticks), value.dtype, True)

    def from_library(self, bridge: Bridge) -> object:
        return Dates(self.value.view(TICKS), self.value.dtype, True)


def _as_int64(number: Any) -> object:
    """It emits no op, so that it holds for the whole program."""
    return np.int64(number) if type(number) is int else scalars.Scalar(number.data, np.int64)
