"""What a NumPy array tells of itself besides its values: its strides, its flags and its base."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime.guards import Aspect
from tostatic.runtime.steps import Build
from tostatic.stage.arrays import addresses, ndarrays, overlays, reforming
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import aliases, bridges, calls, choices, exceptions, flow, heap, outside
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.callees import Effects, serves
from tostatic.stage.core.protocol import of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Poison, Record, record
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.indices import Index

_SAMPLE = np.empty(0)


def _strides(array: NDArray) -> tuple[Index, ...] | Poison:
    origin = None if array.is_view else ndarrays.outside_array(array.buffer)
    is_real = origin and array.is_fixed and origin.value.shape == array.shape  # `save` has none.
    if origin and is_real and min(origin.value.shape, default=2) < 2:
        origin.require_same("strides", is_aspect=True)  # Along such an axis, any is contiguous.
        return origin.value.strides
    if (extent := addresses.extent(array)) is None:
        return _poison(addresses.unknown("the `strides`", array))
    return extent.strides


def _poison(refusal: Refusal) -> Poison:
    """So that `hasattr` is answered."""
    return Poison(refusal.what, refusal.advice)


def _base(array: NDArray) -> object:
    buffer = array.buffer
    if any(map(ndarrays.outside_array, aliases.of_object(buffer))) and not buffer.origin:
        return _poison(addresses.unknown("the `base`", array))
    if ndarrays.is_maybe_view(buffer) or id(buffer) in overlays.made.origins:
        return _poison(addresses.unknown("the `base`", array))
    if (origin := ndarrays.outside_array(buffer)) is not None:
        base = origin.attribute("base")
        if base.value is not None:
            return outside.bring(*base)
        guards.identical(base.source, None, Aspect("base", origin.path))
    writeable = origin.value.flags.writeable if origin else True
    return None if reforming.is_owner(array) else ndarrays.owner_of(buffer, buffer.sizes, writeable)


def _is_contiguous(array: NDArray, order: int) -> Flag:
    if (extent := addresses.extent(array)) is None:
        raise addresses.unknown("the `flags`", array)
    return extent.is_contiguous(range(array.ndim)[::order])


def _is_aligned(array: NDArray) -> bool:
    origin = ndarrays.outside_array(array.buffer)
    return origin is None or origin.value.flags.aligned


_C, _F = (functools.partial(_is_contiguous, order=order) for order in (-1, 1))
_Test = Callable[[NDArray], Flag]


def _all(*tests: _Test) -> _Test:
    return lambda array: indices.all_of(test(array) for test in tests)


def _not_c(array: NDArray) -> Flag:
    return flow.negate(_C(array))


_BEHAVED = _all(_is_aligned, lambda array: array.writeable)
# Each with its keys.
_FLAGS: dict[str, tuple[_Test, str]] = {
    "c_contiguous": (_C, "C"),
    "contiguous": (_C, ""),
    "f_contiguous": (_F, "F"),
    "fortran": (_F, ""),
    "forc": (lambda array: _C(array) is True or mixed.either([_C(array), _F(array)]), ""),
    "fnc": (_all(_F, _not_c), ""),
    "owndata": (lambda array: choices.usable(_base(array)) is None, "O"),
    "writeable": (lambda array: array.writeable, "W"),
    "aligned": (_is_aligned, "A"),
    "writebackifcopy": (lambda array: False, "X"),
    "behaved": (_BEHAVED, "B"),
    "carray": (_all(_BEHAVED, _C), "CA"),
}
_BY_KEY = {key: name for name, (_, short) in _FLAGS.items() for key in (name.upper(), short) if key}


@record
class Flags(Record):
    array: NDArray
    python_type = type(_SAMPLE.flags)

    def attribute(self, name: str) -> object:
        if name not in _FLAGS:
            raise Refusal(f"`flags.{name}` of an array", "Test the flags one by one.")
        return scalars.boolean(_FLAGS[name][0](choices.single(self.array)))

    def set_attribute(self, name: str, value: object) -> None:
        if name not in ("writeable", "aligned", "writebackifcopy"):
            exceptions.natively(setattr, _SAMPLE.view().flags, name, True)
        if name != "writeable":
            return super().set_attribute(name, value)
        reforming.set_writeable(choices.single(self.array), value)

    def _name(self, key: object) -> str:
        exceptions.natively(_SAMPLE.flags.__getitem__, key := bridges.constant(key))
        return _BY_KEY.get(key, key)

    def get_item(self, key: object) -> object:
        return self.attribute(self._name(key))

    def set_item(self, key: object, item: object) -> None:
        exceptions.natively(_SAMPLE.view().flags.__setitem__, bridges.constant(key), False)
        self.set_attribute(self._name(key), item)

    def built(self, recipe: Recipe) -> Build:
        if not recipe.is_live:  # It would show those of a copy.
            return super().built(recipe)
        return recipe.applied(getattr, self.array, "flags")


@serves(np.ndarray.setflags)
def _set_flags(
    array: Any, /, write: object = None, align: object = None, uic: object = None
) -> None:
    array = of(choices.single(array)).as_plain()
    if align is not None or uic is not None or not isinstance(array, NDArray):
        raise Refusal("this call of `setflags`", "Pass only `write`.")
    if choices.single(write) is not None:
        reforming.set_writeable(array, write)


@serves(np.ndarray.resize)
def _resize(array: Any, /, *shape: object, refcheck: object = True) -> None:
    array = choices.single(array)
    if bridges.constant(refcheck) or len(shape) != 1 or not isinstance(array, NDArray):
        what = "`ndarray.resize`, which raises if anything else refers to the array"
        raise Refusal(what, "Pass one size and `refcheck=False`, or assign a new array.")
    reforming.resize(array, *shape)


@serves(np.ndarray.__array_namespace__, np.generic.__array_namespace__, effects=Effects.PURE)
def _namespace(array: object, /, *, api_version: object = None) -> types.ModuleType:
    version = bridges.constant(api_version)
    return exceptions.natively(_SAMPLE.__array_namespace__, api_version=version)


@serves(np.ndarray.__array__, effects=Effects.PURE)
def _as_array(array: object, dtype: object = None, /, *, copy: object = None) -> object:
    return calls.apply(np.asarray, array, dtype, copy=copy)


@serves(np.ndarray.__copy__, np.ndarray.__deepcopy__, effects=Effects.PURE)
def _copy(array: object, memo: object = None, /) -> object:
    return calls.apply(np.ndarray.copy, array, "K")


@serves(np.isfortran, effects=Effects.PURE)
def _is_fortran(a: object) -> object:
    return calls.apply(getattr, calls.apply(getattr, a, "flags"), "fnc")


@record
class Address(Record):
    """Where an array's first item is. It can only be compared with another."""

    array: NDArray
    python_type = int

    def special(self, name: str) -> object:
        if name not in ("__eq__", "__ne__"):
            raise Refusal("this use of an array's address", "Use `np.shares_memory`.")
        return types.MethodType(_are_at_one_place if name == "__eq__" else _are_apart, self)


def _are_at_one_place(a: Address, b: object) -> object:
    if not isinstance(b := choices.single(b), Address):
        raise Refusal("this use of an array's address", "Use `np.shares_memory`.")
    first, second = choices.single(a.array), choices.single(b.array)
    if first.buffer is not second.buffer:
        if not aliases.may_be(first.buffer, second.buffer) and not (
            first.buffer.origin and second.buffer.origin
        ):
            return False
        raise addresses.unknown("the address", first)
    if first.windows == second.windows:
        return True
    extents = addresses.extent(first), addresses.extent(second)
    if not (extents[0] and extents[1]):
        raise addresses.unknown("the address", first)
    return scalars.boolean(indices.compare("eq", extents[0].offset, extents[1].offset))


def _are_apart(a: Address, b: object) -> object:
    return calls.apply(operator.not_, _are_at_one_place(a, b))


def _interface(array: NDArray) -> object:
    rest = _only_in_memory(array, "__array_interface__")
    described = dict.fromkeys(_SAMPLE.__array_interface__, rest)
    return heap.born({**described, "data": (Address(array), not array.writeable)})


def _only_in_memory(array: NDArray, name: str) -> Poison:
    return Poison(
        f"`.{name}` of an array, which hands out its memory",
        "Use it before the call, or in a function that `tostatic.host_call` runs.",
    )


ndarrays.GETTERS.update(
    strides=_strides,
    flags=Flags,
    base=_base,
    __array_interface__=_interface,
    device=lambda _: _SAMPLE.device,
    __array_priority__=lambda _: _SAMPLE.__array_priority__,
    **{
        name: functools.partial(_only_in_memory, name=name)
        for name in ("data", "ctypes", "__array_struct__")
    },
)
ndarrays.SETTERS.update(shape=reforming.set_shape, flat=reforming.set_flat)
