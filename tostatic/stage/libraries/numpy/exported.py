"""A call with its arguments as NumPy or the tables take them, and its results and writes."""

from __future__ import annotations

import dataclasses
import datetime
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import numpy_internals
from tostatic.errors import Refusal
from tostatic.numpy import apply, nests
from tostatic.numpy.operand import Operand, Outcome
from tostatic.sizes import padded
from tostatic.sizes.meanings import Run
from tostatic.stage.arrays import ndarrays, views, windows
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.core import bridges, callees, choices, exceptions
from tostatic.stage.core.callees import Args, Effects, Keywords
from tostatic.stage.core.protocol import of
from tostatic.stage.libraries.numpy import routines
from tostatic.stage.numbers import signalling

Function = Callable[..., object]
# Any other object could hide state that no guard watches.
VALUE_CLASSES = (
    int, float, complex, str, bytes, range, slice, type, np.ndarray, np.generic, np.dtype, np.ufunc,
    np.finfo, np.iinfo, numpy_internals.NoValue, types.NoneType, types.EllipsisType, datetime.date,
    datetime.timedelta,
)  # fmt: skip
_WRITE_ALL = ("copyto", "fill", "partition", "sort")
_WRITE_FIRST = "copyto put place putmask put_along_axis fill_diagonal sort partition fill at"
_GIVE_C_ORDER = {np.ndarray.copy, np.ndarray.flatten, np.ascontiguousarray, np.dot, np.matmul}
_KEEP_ORDER = {np.array, np.asarray, np.ndarray.astype, np.astype, np.ascontiguousarray}
_MAY_BE_VIEWS = {np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel, np.ascontiguousarray}


class Exported:
    """A call, with its arguments as the tables take them.

    arrays: each NumPy array among them, by id, with the constant or the operand made of it.
    """

    def __init__(self, function: Function, args: Args, kwargs: Keywords) -> None:
        self.function = function
        self.arrays: dict[int, tuple[NDArray, Any]] = {}
        self.args: Args = self._export(args)
        self.kwargs = {name: self._export(value) for name, value in kwargs.items()}

    def _export(self, value: object) -> Any:
        if not isinstance(value := choices.single(value), NDArray):
            return of(value).as_operand(self._export)
        if id(value) not in self.arrays:
            self.arrays[id(value)] = value, value.as_operand(self._export)
        return self.arrays[id(value)][1]

    def _replace(self, new: Mapping[int, object]) -> None:
        self.args, self.kwargs = nests.replaced((self.args, self.kwargs), new)

    def note_sharing(self, result: NDArray, sources: Sequence[NDArray]) -> None:
        if sources:
            ndarrays.maybe_sharing(result, sources, f"`{self.function.__name__}`")

    def on_constants(self, is_pure: bool = False) -> object:
        # `**` of arrays is `np.power`, but for some shortcuts.
        row = callees.row_of(np.power if self.function is operator.pow else self.function)
        if not (is_pure or row.effects is Effects.PURE):
            raise callees.refusal(self.function)
        for value in nests.leaves((self.args, self.kwargs)):
            if not _is_value(value):
                what = f"`{self.function.__name__}` of a `{type(value).__name__}`"
                raise Refusal(what, "Pass it numbers, or call it through `tostatic.host_call`.")
        # NumPy gets real views of copies of the buffers, since it may look at their strides.
        filled = [array for array, data in self.arrays.values() if data.size]
        buffers = {array.buffer: array.buffer.data.copy("K") for array in filled}
        seen = {id(data): _real_view(array, data, buffers) for array, data in self.arrays.values()}
        self._replace(seen)
        with signalling.hearing() as heard, jax.core.eval_context():
            result = exceptions.natively(self.function, *self.args, **self.kwargs)
        bridge = bridges.Bridge()
        with signalling.around_writes(heard):
            for array, data in self.arrays.values():
                bridge.stands_for(view := seen[id(data)], array)
                if view.tobytes() != data.tobytes():
                    ndarrays.store(array, view.copy())
        staged = bridge.absorb(result)
        for made, array in bridge.seen.new_arrays:
            shared = [x for x in filled if np.may_share_memory(made, buffers[x.buffer])]
            self.note_sharing(array, shared)
        return staged

    def by_tables(self, outputs: Args) -> object:
        """outputs: the arguments of a ufunc that follow its inputs."""
        # An array of constants that may be written to must become an operand.
        targets = [*outputs, *nests.leaves(self.kwargs.get("out"))]
        if "out" in (names := list(getattr(apply.row_of(self.function), "table", ()))):
            targets += self.args[names.index("out") :][:1]
        targets += self.args[:1] if self.function.__name__ in _WRITE_FIRST.split() else []
        for key, (array, data) in self.arrays.items():
            if id(data) in map(id, targets) and not nests.operands(data):
                self.arrays[key] = array, Operand(jnp.asarray(data), "array")
                self._replace({id(data): self.arrays[key][1]})
        with exceptions.deferred() as checks:
            run, outcome = Run(), apply.apply(self.function, self.args, self.kwargs)
            routines.offer(run, self.function, self.args, self.kwargs, outcome, checks)
        with signalling.around_call(self.function, self.args, self.kwargs, outcome):
            originals = {id(data): array for array, data in self.arrays.values()}
            for operand, data in outcome.writes:
                self._write(originals.get(id(operand)), data)
            return self._absorbed(outcome)

    def _write(self, target: NDArray | None, data: padded.Array) -> None:
        if target is not None:
            if self.function.__name__ == "dot" and views.is_not_contiguous(target):
                exceptions.throw(ValueError("output array is not acceptable (must be a C-Array)"))
            name = self.function.__name__
            is_partial = "where" in self.kwargs or (
                name in _WRITE_FIRST.split() and name not in _WRITE_ALL
            )
            ndarrays.replace(
                target, padded.pad_to(padded.parts(data)[0], target.capacity), is_partial
            )
        elif self.function is not np.ndarray.fill:  # A scalar's fills a copy.
            exceptions.throw(TypeError("return arrays must be of ArrayType"))

    def _absorbed(self, outcome: Outcome) -> object:
        function, given = self.function, [array for array, _ in self.arrays.values()]
        options = (*self.args[1:], self.kwargs.get("order"))
        orders = {x for x in options if type(x) is str} & {"F", "K", "A"}
        is_c_ordered = function in _GIVE_C_ORDER and not orders
        is_c_ordered |= all(map(views.is_c_ordered, given))
        is_c_ordered &= "F" not in orders and function not in apply.SELECTIONS
        is_c_ordered &= function in _KEEP_ORDER or function not in views.RULES
        is_read_only = function is np.broadcast_to or views.is_read_only(function, *given[:1])
        shared = [array for array, x in self.arrays.values() if id(x) in map(id, outcome.shares)]
        shared = given[:1] if function in _MAY_BE_VIEWS or is_read_only else shared
        bridge = bridges.Bridge()
        for array, data in self.arrays.values():
            bridge.stands_for(data, array)
        for operand in (x for x in nests.operands(outcome.result) if id(x) not in bridge.ours):
            made = ndarrays.from_operand(operand, is_c_ordered)
            if operand.kind == "array":
                made = dataclasses.replace(made, writeable=not is_read_only)
                self.note_sharing(made, shared)
            bridge.stands_for(operand, made)
        return bridge.absorb(outcome.result)


def _is_value(leaf: object) -> bool:
    """NumPy would run the code of a subclass that it is asked to make."""
    is_subclass = isinstance(leaf, type) and issubclass(leaf, np.ndarray) and leaf is not np.ndarray
    return isinstance(leaf, VALUE_CLASSES) and not is_subclass


def _real_view(array: NDArray, data: np.ndarray, buffers: dict[Buffer, np.ndarray]) -> np.ndarray:
    """An empty view is a constant even if its buffer is none."""
    view = windows.read(array.windows, buffers[array.buffer]) if data.size else data.copy()
    if not array.writeable:
        view = view.view()
        view.flags.writeable = False
    return view
