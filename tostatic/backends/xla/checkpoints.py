"""Visiting a loop's states in reverse, with a fixed number of them in memory.

The forward sweep does not know the trip count, and keeps states at an even spacing that doubles.
The way back knows it, and fills each gap by Griewank's binomial schedule, in the slots that
have come free. With 128 slots and 10,000 trips, a trip runs about 2.2 times before its reversal.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

State = list[Any]
While = Callable[..., Any]
FEWEST = 4

_ZERO, _ONE, _UNUSED = np.int32(0), np.int32(1), np.int32(2**31 - 1)


class Record(NamedTuple):
    """The trip count, and for each slot the state that it holds and the trips that led to it."""

    trips: Any
    times: Any
    states: State


def blank(state: Sequence[Any], slots: int) -> Record:
    stacks = [lax.broadcast(value, (slots,)) for value in state]
    return Record(jnp.zeros((), np.int32), jnp.full(slots, _UNUSED), stacks)


def _read(array: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _write(array: Any, index: Any, value: Any) -> Any:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def _store(states: State, slot: Any, state: State) -> State:
    return [_write(array, slot, value) for array, value in zip(states, state)]


def _repeat(loop: While, count: Any, step: Callable[[Any], Any], start: Any) -> Any:
    return loop(lambda c: c[0] < count, lambda c: (c[0] + 1, step(c[1])), (_ZERO, start))[1]


def sweep(
    loop: While, test: Callable[[State], Any], step: Callable[[State], State], x: State, slots: int
) -> tuple[State, Record]:
    """Run the loop to its end, and give the last state and a record to go back by."""
    # Time t goes in slot t % used. As `used` is odd, the multiples of a doubled spacing land on
    # just the odd multiples of the old one, so that no state is ever moved.
    used = (slots - max(1, slots // 8) - 1) | 1

    def trip(carry: Any) -> Any:
        x = step(carry[2])
        return test(x), carry[1] + 1, x

    def stretch(carry: Any) -> Any:
        going, time, x, spacing, times, states = carry
        slot = lax.rem(time, np.int32(used))
        times, states = _write(times, slot, time), _store(states, slot, x)
        spacing = jnp.where(time == (used - 1) * spacing, 2 * spacing, spacing)
        stop = time + spacing
        return *loop(lambda c: c[0] & (c[1] < stop), trip, (going, time, x)), spacing, times, states

    _, *empty = blank(x, slots)
    _, trips, x, _, times, states = loop(lambda c: c[0], stretch, (test(x), _ZERO, x, _ONE, *empty))
    return x, Record(trips, times, states)


def _binomial_stride(span: Any, free: Any) -> Any:
    """How far to advance before the next checkpoint, with `span` trips to reverse."""
    s, length = jnp.maximum(free, 1).astype(np.float32), span.astype(np.float32)

    # s slots reverse up to C(s + r, r) trips if each may run r times. Find the least such r.
    def once_more(carry: Any) -> Any:
        r, _, previous, reach = carry
        return r + 1, previous, reach, reach * (s + r + 1) / (r + 1)

    start = np.float32(1), np.float32(0), np.float32(1), s + 1
    _, earlier, previous, reach = lax.while_loop(lambda c: c[3] < length, once_more, start)
    stride = jnp.round(jnp.maximum(earlier, length - (reach - previous))).astype(np.int32)
    return jnp.where(free > 1, jnp.clip(stride, 1, span - 1), span - 1)


def unwind(
    loop: While,
    step: Callable[[State], State],
    pull: Callable[[State, Any], Any],
    record: Record,
    total: Any,
) -> Any:
    """Fold `total = pull(state, total)` over the state before each trip, the last one first."""
    # The checkpoints form a stack, whose level i is in slot `slots[i]`.
    last = len(record.times) - 1
    times, slots = lax.sort_key_val(record.times, lax.iota(np.int32, last + 1))

    def reverse_one(carry: Any) -> Any:
        end, level, times, states, total = carry

        def advance(carry: Any) -> Any:
            time, level, x, times, states = carry
            stride = _binomial_stride(end - time, last - level)
            x = _repeat(loop, stride, step, x)
            time, level = time + stride, level + 1
            times, states = _write(times, level, time), _store(states, _read(slots, level), x)
            return time, level, x, times, states

        x = [_read(array, _read(slots, level)) for array in states]
        start = _read(times, level), level, x, times, states
        time, level, x, times, states = loop(lambda c: c[0] < end - 1, advance, start)
        return time, level - 1, times, states, pull(x, total)

    level = jnp.sum(times < record.trips, dtype=np.int32) - 1
    start = record.trips, level, times, record.states, total
    return loop(lambda c: c[0] > 0, reverse_one, start)[-1]
