"""NumPy arrays whose dtype is one of JAX's own, such as bfloat16.

They are held as their bits, so they can be cut, rearranged, converted and handed to JAX. NumPy's
arithmetic on them comes from `ml_dtypes`, which our tables do not follow, and is refused.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy.casts import DTYPES
from tostatic.runtime.guards import Source
from tostatic.runtime.steps import Build
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays.array_inputs import RealArray
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import bridges, callees, calls, choices, operations, outside
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Callee, Effects, Keywords
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Seq, adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import BINARY, Symbolic, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.libraries.jax import narrow_prelude
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import is_jax

_AS_THE_BITS = ("shape", "ndim", "size", "itemsize", "nbytes")
_MOVING = ("reshape", "transpose", "swapaxes", "squeeze", "ravel", "flatten", "copy")
_BFLOAT16 = (jnp.bfloat16, jnp.bfloat16.dtype.type, "bfloat16")
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")


def is_narrow(dtype: np.dtype) -> bool:
    """Types of less than a byte are left out, because XLA packs them."""
    is_float = dtype not in DTYPES and dtype.isnative and jnp.issubdtype(dtype, jnp.floating)
    return is_float and jnp.finfo(dtype).bits in (8, 16)


@adapts(np.ndarray, subclasses=False)
class AnyRealArray(RealArray):
    def guarded(self, found: Found) -> object:
        value, source, path = found
        if not is_narrow(value.dtype):
            return super().guarded(found)
        found.require_same("dtype", is_aspect=True)
        unsigned = np.dtype(f"u{value.itemsize}")
        bits = outside.bring(value.view(unsigned), source.method("view", unsigned), path)
        return NarrowArray(bits, value.dtype, source)


@record
class NarrowArray(Symbolic):
    """origin: what finds the outside array, if it is that very one."""

    bits: NDArray
    dtype: np.dtype
    origin: Source | None = None
    static = ("dtype", "origin")
    python_type = np.ndarray

    def _refuse(self, *_: object) -> NoReturn:
        raise Refusal(
            f"NumPy's own work on an array of dtype {self.dtype}",
            "Convert it first, with `.astype(np.float32)` or `jnp.asarray`.",
        )

    def _like(self, bits: object) -> NarrowArray:
        if not isinstance(bits := choices.single(bits), NDArray):
            self._refuse()
        return NarrowArray(bits, self.dtype)

    def attribute(self, name: str) -> object:
        if name in _AS_THE_BITS:
            return self.bits.attribute(name)
        if name in _MOVING:
            return types.MethodType(_moving(name), self)
        if name == "T":
            return self._like(self.bits.attribute(name))
        if name == "astype":
            return types.MethodType(_astype, self)
        return self.dtype if name == "dtype" else self._refuse()

    def get_length(self) -> Index:
        return self.bits.get_length()

    def get_item(self, key: object) -> NarrowArray:
        return self._like(self.bits.get_item(key))

    def set_item(self, key: object, item: object) -> None:
        if not isinstance(item := choices.single(item), NarrowArray) or item.dtype != self.dtype:
            self._refuse()
        self.bits.set_item(key, item.bits)

    def as_sequence(self) -> Seq:
        return Seq(self.get_length, functools.partial(operations.get_item, self))

    def require_operand(self, operands: tuple[object, ...]) -> None:
        if not any(map(is_jax, operands)):
            self._refuse()

    def special(self, name: str) -> object:
        """NumPy leaves an operator to a JAX array on its other side, unless it works in place."""
        bare = name.strip("_")
        if bare in (*BINARY, *_COMPARISONS) or (bare[0] == "r" and bare[1:] in BINARY):
            return types.MethodType(_with_jax(bare), self)
        return self._refuse() if hasattr(np.ndarray, name) else None

    as_operand = as_truth = has_item = as_index = _refuse  # type: ignore[assignment]

    def built(self, recipe: Recipe) -> Build:
        if recipe.is_live and self.origin:
            return recipe.kept(self.origin)
        return recipe.applied(np.ndarray.view, self.bits, self.dtype)

    def to_library(self, bridge: Bridge) -> object:
        if bridge.terms.mode is Mode.SAMPLE:
            return np.ones(self.bits.shape, self.dtype)
        if bridge.terms.mode is not Mode.JAX:
            return super().to_library(bridge)
        if bridge.terms.keeps_numpy:
            return self
        if isinstance(bits := self.bits.contents(), Padded):
            self._refuse()
        bridge.seen.has_numpy = True
        return bridge.mark(jax.lax.bitcast_convert_type(bits, self.dtype), self)


@functools.cache
def _moving(name: str) -> Callable[..., object]:
    def method(array: NarrowArray, *args: object, **kwargs: object) -> object:
        return array._like(calls.call(array.bits.attribute(name), *args, **kwargs))

    return method


@functools.cache
def _with_jax(name: str) -> Callable[..., object]:
    is_reflected = name not in BINARY and name[0] == "r"
    function = getattr(operator, f"__{name[is_reflected:]}__")
    return lambda *pair: calls.unconverted(function, pair[::-1] if is_reflected else pair, {})


def _astype(array: NarrowArray, dtype: Any) -> object:
    """NumPy converts each value that there is, and the program looks its own up."""
    dtype = np.dtype(bridges.constant(dtype))
    if dtype not in DTYPES or dtype.kind != "f" or not array.bits.ndim:
        array._refuse()
    every = np.arange(2 ** (8 * array.dtype.itemsize), dtype=array.bits.dtype).view(array.dtype)
    with np.errstate(all="ignore"):
        return operations.get_item(bridges.absorbed(every.astype(dtype)), array.bits)


@callees.rule_for(np.ndarray.astype, effects=Effects.PURE)
def _from_wider(method: Callee, args: Args, kwargs: Keywords) -> object:
    """To bfloat16, on the bits, since XLA may flush the subnormal numbers."""
    array, dtype = choices.single(args[0]), choices.narrow(args[1]) if args[1:] else None
    is_named = isinstance(dtype, (type, str, np.dtype)) and any(dtype == x for x in _BFLOAT16)
    is_float = isinstance(array, NDArray) and array.ndim and array.dtype.kind == "f"
    if not (is_named and is_float) or args[2:] or kwargs or not is_tracer(array.buffer.data):
        return callees.row_behind(method).rule(method, args, kwargs)
    return NarrowArray(calls.call(narrow_prelude.bfloat16_bits, array), np.dtype(jnp.bfloat16))
