"""Results of run-time size. The host would cut them out of their padding; here the model does."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tostatic.base.dtypes import is_tracer
from tostatic.export.onnx.arrays import take
from tostatic.export.onnx.nodes import node, typed
from tostatic.runtime import steps
from tostatic.runtime.steps import Build, Builds, Run
from tostatic.runtime.storage import Items


class Cutter:
    """Gives recipes whose steps that cut an array can be traced."""

    def __init__(self) -> None:
        self._steps: dict[Any, Any] = {
            steps.box: self._box,
            steps.ragged: self._ragged,
            steps.rows: self._rows,
        }
        self._lists: dict[int, list[Any]] = {}  # A recipe may lead back to itself through one.
        self._numbers = itertools.count()

    def __call__(self, part: Any) -> Any:
        if type(part) is partial and part.func is not steps.constant:
            return partial(self._steps.get(part.func, part.func), *map(self, part.args))
        if type(part) is list:
            if id(part) not in self._lists:
                self._lists[id(part)] = []
                self._lists[id(part)].extend(map(self, part))
            return self._lists[id(part)]
        return tuple(map(self, part)) if type(part) is tuple else part

    def _ragged(self, data: Build, sizes: Builds, run: Run) -> Array:
        array = data(run)
        for axis, size in enumerate(sizes):
            array = self._cut(array, axis, 0, 1, size(run))
        return array

    def _box(
        self, data: Build, axes: Sequence[Builds], order: Any, is_view: bool, run: Run
    ) -> object:
        spans = [[part(run) for part in axis] for axis in axes]
        if not any(is_tracer(x) for span in spans for x in span):
            return steps.box(data, axes, order, is_view, run)
        array = jnp.asarray(data(run))
        for axis, span in reversed(list(enumerate(spans))):
            array = self._cut(array, axis, *span)
        kept = [k for k in order if k is not None]
        array = array.transpose([sorted(kept).index(k) for k in kept])
        return jnp.expand_dims(array, [i for i, k in enumerate(order) if k is None])

    def _rows(self, columns: Any, start: Build, length: Build, item: Build, run: Run) -> Items:
        """The items of a list come as one, which has them along its first axis."""
        if not _is_plain(item):
            raise TypeError("the items are not alike")
        arrays = [jnp.roll(column(run), -start(run), 0) for column, _ in columns]
        return Items([item(Run([self._cut(x, 0, 0, 1, length(run)) for x in arrays]))])

    def _cut(self, x: Array, axis: int, start: Any, step: Any, length: Any) -> Array:
        """After a failed check, the numbers may be anything."""
        if length is None:
            counts = jnp.zeros((), int)
        elif is_tracer(length):
            scope = next((n.scope for n in x.shape if jax.export.is_symbolic_dim(n)), None)
            shape = jax.export.symbolic_shape(f"result_size_{next(self._numbers)}", scope=scope)
            end = length.astype(int).clip(0, x.shape[axis])
            counts = node("Range", typed(shape, int), np.int64(0), end, np.int64(1))
        else:
            counts = jnp.arange(length)
        return take(x, (start + step * counts).clip(0, x.shape[axis] - 1), axis)


def _is_plain(item: Any) -> bool:
    """Whether a recipe for a list's item only takes arrays, or tuples of them."""
    is_tuple = item.func is steps.tuple_of
    return all(map(_is_plain, item.args[1])) if is_tuple else item.func is steps.output
