"""How containers compare and sort their items: what their prelude cannot say in Python."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.stage.arrays import ndarrays
from tostatic.stage.containers import contents, mixed_sequences, sorting_prelude
from tostatic.stage.core import attempts, bridges, calls, choices, exceptions, flow, heap
from tostatic.stage.core.protocol import type_of
from tostatic.stage.loops import loop_prelude
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.scalars import is_jax


def is_same_object(a: object, b: object) -> object:
    """The shortcut that containers take before they compare two items, where it would matter."""
    if a is b:
        return True
    if all(_may_hold(x, _is_float) for x in (a, b)):
        pair = [mixed.wide_of(choices.single_or_mixed(x)) for x in (a, b)]
        if all(map(_is_float, pair)) and indices.may_be_one_object(*pair):
            p, q = (scalars.truth(calls.apply(operator.ne, x, x)) for x in pair)
            problem = "two NaNs met in a container, where only their identity tells them apart"
            exceptions.check(flow.negate(indices.both(p, q)), Failure(RunError, problem))
    if all(_may_hold(x, lambda x: isinstance(x, ndarrays.NDArray)) for x in (a, b)):
        try:
            return calls.apply(operator.is_, a, b)
        except Refusal:
            problem = "two equal arrays met in a container, where only identity tells them apart"
            are_equal = scalars.truth(calls.call(np.array_equal, a, b))
            exceptions.check(flow.negate(are_equal), Failure(RunError, problem))
    return False


def _may_hold(value: object, test: Callable[[object], bool]) -> bool:
    return any(test(mixed.wide_of(option)) for _, option in choices.open_options(value))


def _is_float(value: object) -> bool:
    if is_jax(value):
        return value.shape == () and jnp.issubdtype(value.dtype, jnp.inexact)
    return issubclass(type_of(value), (float, complex, np.inexact))


def sorting_order(keys: object, reverse: object) -> Iterable[int]:
    """The positions of `keys` in sorted order, with ties in their own order."""
    reverse = bool(bridges.constant(reverse))
    constants = None
    if heap.address_of(keys):  # Columns sort far faster.
        keys = calls.call(loop_prelude.collect, keys)
    if not mixed_sequences.holds_mixed(keys):
        with contextlib.suppress(Refusal):
            constants = bridges.constant(keys)
    if constants is not None:
        positions, key = range(len(constants)), constants.__getitem__
        with attempts.suspended():
            return tuple(exceptions.natively(sorted, positions, key=key, reverse=reverse))
    held = contents.held_by(keys).as_rows(numbers_only=True)
    if held is None or (columns := mixed_sequences.sort_keys(held)) is None:
        return calls.call(sorting_prelude.merged_order, keys, reverse)
    arrays = tuple(map(ndarrays.new_array, columns))
    return calls.call(sorting_prelude.order_by_columns, arrays, reverse)
