"""What NumPy's and JAX's arrays answer alike: their sizes, and their elements as Python's."""

from __future__ import annotations

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import RunError
from tostatic.sizes import padded
from tostatic.stage.arrays import ndarrays, subscripts
from tostatic.stage.core import calls, exceptions, operations, protocol
from tostatic.stage.core.protocol import Kind, Seq
from tostatic.stage.core.trace import Data, Flag
from tostatic.stage.numbers import indices, long_ints, scalars
from tostatic.stage.numbers.indices import Index


class ArrayKind(Kind):
    """The base of `NDArray` and `JaxArray`."""

    @property
    def shape(self) -> tuple[Index, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    def contents(self) -> Any:
        """What it holds now: a constant, a tracer or a `Padded`."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_fixed(self) -> bool:
        return indices.are_fixed(self.shape)

    @property
    def fixed_sizes(self) -> tuple[int | None, ...]:
        """Its shape, with None for each run-time size."""
        return tuple(indices.fixed_or(size, None) for size in self.shape)

    @property
    def is_integer_scalar(self) -> bool:
        return not self.ndim and self.dtype.kind in "iu"

    def has_item(self, item: object) -> object:
        matches = calls.apply(operator.eq, self.itself, item)
        return protocol.bool_of(calls.call(operations.get_attribute(matches, "any")))

    def get_length(self, problem: str = "len() of unsized object") -> Index:
        if not (shape := ndarrays.shape_of(self)):
            exceptions.throw(TypeError(problem))
        return shape[0]

    def as_sequence(self) -> Seq:
        length = self.get_length("iteration over a 0-d array")
        return Seq(lambda: length, functools.partial(operations.get_item, self.itself))

    def as_truth(self) -> Flag:
        ambiguous = "The truth value of an array with more or less than one element is ambiguous"
        data = self.only_element(ambiguous)
        return data if data.dtype == bool else data != 0

    def as_index(self) -> Index:
        if not self.is_integer_scalar:
            kind = self.python_type.__name__
            exceptions.throw(TypeError(f"{kind!r} object cannot be interpreted as an integer"))
        return indices.as_index(self.contents())

    def only_element(self, problem: str) -> Any:
        """The data of its one element, or else a ValueError."""
        is_one = indices.compare("eq", indices.size_of(self.shape), 1)
        exceptions.check(is_one, Failure(ValueError, problem))
        data = padded.parts(self.contents())[0]
        return data.ravel()[0] if data.ndim else data


def array_of(value: object) -> ArrayKind | None:
    """What answers for `value`, if that is NumPy's or JAX's array."""
    return kind if isinstance(kind := protocol.of(value), ArrayKind) else None


def jax_sizes(array: scalars.JaxValue) -> tuple[Index, ...]:
    return array.sizes if isinstance(array, scalars.Ragged) else array.shape


def jax_array(data: jax.Array, sizes: tuple[Index, ...]) -> scalars.JaxValue:
    return data if indices.are_fixed(sizes) else scalars.Ragged(data, sizes)


def as_numpy(value: object) -> ndarrays.NDArray:
    """NumPy's array for either library's, or for a number."""
    if isinstance(value, ndarrays.NDArray):
        return value
    return ndarrays.new_array(ndarrays.unragged(scalars.data_of(value)))


def widened(data: Data) -> tuple[Any, type]:
    """The data as that of Python's numbers, and their type."""
    kind = {"b": bool, "i": int, "u": int, "c": complex}.get(data.dtype.kind, float)
    if data.dtype == np.uint64:
        fits = jnp.all(data < np.uint64(2**63))
        exceptions.check(fits, Failure(RunError, "a Python int does not fit in 64 bits"))
    return indices.converted(data, PYTHON_DTYPES[kind]), kind


def item(value: object, *index: object) -> object:
    """`value.item(*index)`."""
    if index:
        array = as_numpy(value)
        index = index[0] if isinstance(index[0], tuple) else index
        found = subscripts.get(subscripts.flattened(array) if len(index) == 1 else array, index)
        if not isinstance(value := found, scalars.Scalar):
            return found.item()
    data = as_numpy(value).only_element("can only convert an array of size 1 to a Python scalar")
    if data.dtype == np.uint64:
        return long_ints.of_unsigned(data)
    return indices.as_index(data) if data.dtype.kind == "i" else indices.scalar(*widened(data))
