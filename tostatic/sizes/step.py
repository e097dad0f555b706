"""What a rule works with: its equation, and the scope in which a jaxpr is being replayed.

The cotangent of padding must be zero, but zero times the slope at garbage may be NaN. So an operand
of a function that is not linear passes through a *guard*: a select that drops the cotangent of its
padding. Both arms hold the same value, so XLA removes it from all but the derivative.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from tostatic.base.dtypes import cast, is_tracer
from tostatic.errors import Refusal
from tostatic.sizes.dims import Dims
from tostatic.sizes.padded import Array, Size, pad_to, parts, valid

ADVICE = (
    "Work on the whole array and mask it with `where`, or pass the size as an int: "
    "each new value compiles once."
)
# A rule gives buffers, which are then cut or extended to the results' capacities.
Rule = Callable[..., Any]


class Slopes(enum.Enum):
    """What reverse mode may do to the ops that are being made."""

    NONE = enum.auto()  # They are in a `while`, or have a derivative of their own.
    TAKEN = enum.auto()
    TRANSPOSED = enum.auto()  # They are part of a derivative, where `stop_gradient` is barred.


@dataclasses.dataclass
class Scope:
    """The ops that go to one trace.

    x64: the caller's setting, under which the jaxpr was traced.
    active: checks can fail, and loops go on, only if it is true.
    is_jax: whether plain JAX is the oracle. is_whole: whether that gives these ops to XLA as one.
    """

    interpret: Callable[..., list[Any]]
    dims: Dims
    x64: bool
    active: Any = True
    slopes: Slopes = Slopes.TAKEN
    is_jax: bool = False
    is_whole: bool = False

    def __post_init__(self) -> None:
        self._masks: dict[Hashable, tuple[jax.Array, object]] = {}
        self._guarded: dict[Hashable, tuple[Any, object]] = {}
        # By id: the buffers that have no slope, and those that would be constants of XLA's.
        self.flat: dict[int, object] = {}
        self.constants: dict[int, object] = {}
        # Also by id: what was divided by such a constant, the reciprocal, and the result.
        self.quotients: dict[int, tuple[Any, Any, object]] = {}

    def evaluate(self, jaxpr: Any, args: Sequence[Any]) -> list[Any]:
        return self.interpret(self, jaxpr, args)

    def inner(self, **changes: Any) -> Scope:
        """For a trace inside this one, whose values must not be remembered out here."""
        changes.setdefault("dims", dataclasses.replace(self.dims))
        return dataclasses.replace(self, **changes)

    def detached(self) -> tuple[list[Any], Callable[..., Scope]]:
        """Its run-time values, and a function that holds no tracer and makes a scope of such."""
        count, is_always = len(self.dims.sizes), self.active is True
        bare = self.inner(dims=dataclasses.replace(self.dims, sizes=[0] * count), active=True)

        def rebuilt(values: Sequence[Any], **changes: Any) -> Scope:
            dims = dataclasses.replace(bare.dims, sizes=list(values[:count]))
            return dataclasses.replace(bare, dims=dims, active=is_always or values[-1], **changes)

        return [*self.dims.sizes, *([] if is_always else [self.active])], rebuilt

    @property
    def kind(self) -> Hashable:
        """All that decides which ops it makes."""
        bounds = self.dims.floors, self.dims.capacities
        return bounds, self.x64, self.active is True, self.slopes, self.is_jax

    def follows_from_sizes(self, eqn: JaxprEqn, operands: Sequence[Any]) -> bool:
        """Whether XLA would have its results as constants, if only the sizes were fixed."""
        if not (self.is_jax and self.is_whole):
            return False
        given = [id(x) in self.constants for x in operands if is_tracer(x)]
        return eqn.primitive.name == "dim_as_value" or (bool(given) and all(given))

    def and_active(self, flag: Any) -> Any:
        return flag if self.active is True else flag & self.active

    def mask(self, sizes: Sequence[Size], shape: Sequence[int]) -> jax.Array | None:
        """False in the padding, if there is any."""
        open_ = [(axis, n) for axis, n in enumerate(sizes) if not isinstance(n, int)]
        key = (tuple(shape), *((axis, id(n)) for axis, n in open_))
        if open_ and key not in self._masks:
            if len(shape) == 1:  # In the form by which passes know a prefix.
                mask = valid(sizes, shape)
            else:
                rows = (along(_is_before(n, shape[axis]), axis, shape) for axis, n in open_)
                mask = functools.reduce(lax.bitwise_and, rows)
            self._masks[key] = mask, open_
        return self._masks[key][0] if open_ else None

    def filled(self, x: Array, fill: Any = 0, axes: Iterable[int] | None = None) -> jax.Array:
        """The buffer, with `fill` in the padding of these axes, or of all."""
        data, sizes = parts(x)
        if axes is not None:
            wanted = set(axes)
            sizes = tuple(n if axis in wanted else 0 for axis, n in enumerate(sizes))
        mask = self.mask(sizes, np.shape(data))
        return data if mask is None else lax.select(mask, data, lax.full_like(data, fill))

    def has_slope(self, data: Any) -> bool:
        """Whether reverse mode may give it a cotangent."""
        is_open = self.slopes is not Slopes.NONE and is_tracer(data) and id(data) not in self.flat
        return is_open and is_inexact(data)

    def only_where(self, mask: Any, data: Any) -> Any:
        """`data` where the mask is true. Elsewhere it may be anything, and gets no cotangent."""
        if mask is None or not self.has_slope(data):
            return data
        is_linear = self.slopes is Slopes.TRANSPOSED
        return lax.select(mask, data, lax.full_like(data, 0) if is_linear else self.frozen(data))

    def frozen(self, data: Any) -> Any:
        return lax.stop_gradient(data) if self.slopes is Slopes.TAKEN else data

    def guarded(self, x: Array) -> Any:
        """The buffer, such that the cotangent of its padding may be anything."""
        data, sizes = parts(x)
        if not self.has_slope(data):
            return data
        if (key := _key(data, sizes)) not in self._guarded:
            result = self.only_where(self.mask(sizes, data.shape), data)
            self._guarded[key] = result, x
            self.note_guarded(result, sizes)
        return self._guarded[key][0]

    def is_guarded(self, x: Array) -> bool:
        data, sizes = parts(x)
        return self._guarded.get(_key(data, sizes), (None,))[0] is data

    def note_guarded(self, data: Any, sizes: Sequence[Size]) -> None:
        self._guarded[_key(data, sizes)] = data, sizes


def _is_before(size: Size, capacity: int) -> jax.Array:
    return lax.lt(positions(capacity), as_position(size, capacity))


def _key(data: Any, sizes: Sequence[Size]) -> Hashable:
    return id(data), *(None if isinstance(n, int) else id(n) for n in sizes)


@dataclasses.dataclass
class Step:
    """An equation being replayed. `sizes` and `shape` are those of its first result."""

    eqn: JaxprEqn
    scope: Scope

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    @property
    def dims(self) -> Dims:
        return self.scope.dims

    @functools.cached_property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(map(self.dims.size, type_of(self.eqn.outvars[0]).shape))

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self.buffer_type(type_of(self.eqn.outvars[0])).shape

    def buffer_type(self, type: Any) -> Any:
        return type.update(shape=tuple(map(self.dims.capacity, type.shape)))

    def exact(self, data: Any, var: Any) -> Any:
        """A buffer or a literal, with just the capacities and the type that `var` asks for."""
        type = type_of(var)
        if hasattr(data, "shape"):
            data = pad_to(data, tuple(map(self.dims.capacity, type.shape)))
        given = jax.typeof(data)
        is_right = given.dtype == type.dtype and given.weak_type == type.weak_type
        return data if is_right else cast(data, type.dtype, type.weak_type)

    def bind(self, *operands: Any, **changes: Any) -> Any:
        primitive = self.eqn.primitive
        buffers = [parts(operand)[0] for operand in operands]
        return primitive.bind(*buffers, **primitive.get_bind_params(self.params | changes))

    def refusal(self, case: str = "on an array of run-time size", advice: str = ADVICE) -> Refusal:
        return Refusal(f"the step `{self.eqn.primitive.name}` {case}", advice)


def type_of(atom: Any) -> Any:
    return atom.aval


def is_inexact(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.inexact)


def lowest(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).min, dtype)
    if dtype == np.bool_:
        return False
    has_infinity = np.isinf(np.array(np.inf).astype(dtype))  # Some 8-bit floats have none.
    return -np.inf if has_infinity else jnp.finfo(dtype).min


def highest(dtype: Any) -> Any:
    least = lowest(dtype)
    return -least if jnp.issubdtype(dtype, jnp.inexact) else ~np.array(least, dtype)


def position_type(capacity: int) -> type:
    """32 bits where they will do, because they go twice as many to a vector."""
    return np.int32 if capacity < 2**30 else np.int64


def positions(capacity: int) -> jax.Array:
    return lax.iota(position_type(capacity), capacity)


def as_position(number: Any, capacity: int) -> Any:
    dtype = position_type(capacity)
    return dtype(number) if isinstance(number, int) else cast(number, np.dtype(dtype), False)


def along(vector: Any, axis: int, shape: Sequence[int]) -> jax.Array:
    return lax.broadcast_in_dim(vector, tuple(shape), (axis,))


def table(rows: dict[str, Rule]) -> dict[str, Rule]:
    """The rule of each primitive, from rows that may name several."""
    return {name: rule for names, rule in rows.items() for name in names.split()}
