"""Runs a program whose inputs have open sizes, and notices a size that deserves its own."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np
from jax.typing import ArrayLike

from tostatic.base import limits
from tostatic.errors import RunError
from tostatic.runtime import launching
from tostatic.runtime.accounts import Accounts, Sizes
from tostatic.runtime.endings import Outgrown
from tostatic.runtime.guards import Matcher
from tostatic.runtime.host_calls import HostCalls
from tostatic.runtime.plan import Plan
from tostatic.runtime.steps import Kept
from tostatic.stage.driver import Staged

WORN = "a size has come so often that a program of its own pays"
SHORT = "a short axis has kept its size, and is far quicker if that is fixed"


class Runs(Protocol):
    plan: Plan

    def run(self, inputs: list[ArrayLike], kept: Kept, calls: HostCalls | None = None) -> Any: ...


class Worn(Outgrown):
    """The call must be tried again with fixed sizes."""

    def __init__(self) -> None:
        pass


class OpenRunner:
    """Turns away each size that is worn, as `runtime/accounts.py` has it.

    Short axes, such as that of a point's coordinates, have accounts of their own, since the other
    sizes may never repeat. XLA pads them manyfold, and a kernel must be ready for long ones.

    began: when compiling did. pads: whether `inner` needs each array at its capacity.
    """

    def __init__(self, inner: Runs, staged: Staged, pads: bool, began: float) -> None:
        self.inner, self.plan, inputs = inner, inner.plan, staged.program.inputs
        self._positions = [inputs.index(size.input) for size in staged.open_sizes]
        self._capacities = tuple(size.capacity for size in staged.open_sizes)
        self._room = math.prod(self._capacities) if pads else 0
        self._padded = [(inputs.index(x), x.type.shape) for x in staged.open_arrays if pads]
        self._written = list(_written(staged).values()) if pads else []
        self._spent, self._accounts = time.perf_counter() - began, Accounts()
        self._has_effects = bool(staged.plan.writes or inner.plan.host_functions)
        self._worn, self._short_accounts = self._accounts.worn, Accounts()

    def matcher(self, match: Matcher) -> Callable[..., Any]:
        def unless_worn(*call: Any) -> Any:
            found = match(*call)
            if not (self._worn or short) or type(found) is not tuple:
                return found
            sizes = self._sizes(found[0])
            return WORN if sizes in self._worn else SHORT if self._short(sizes) in short else found

        short = self._short_accounts.worn
        return unless_worn

    def _short(self, sizes: Sizes) -> Sizes:
        """With its capacity for each that is long."""
        pairs = zip(sizes, self._capacities)
        return tuple([size if size <= limits.SHORT_AXIS else most for size, most in pairs])

    def _sizes(self, inputs: list[Any]) -> Sizes:
        return tuple([int(inputs[position]) for position in self._positions])

    def run(self, inputs: list[ArrayLike], kept: Kept, calls: HostCalls | None = None) -> Any:
        sizes, start = self._sizes(inputs), time.perf_counter()
        corners = [tuple(map(slice, np.shape(inputs[position]))) for position in self._written]
        for position, shape in self._padded:
            inputs[position] = launching.padded(inputs[position], shape, position in self._written)
        for position, corner in zip(self._written, corners):
            cast(list[object], kept).append(np.asarray(inputs[position])[corner])
        launched = time.perf_counter()
        try:
            result = self.inner.run(inputs, kept, calls)
        except RunError:
            # Padding may have used up the memory, or an int that was a constant has overflowed.
            if self._has_effects:
                raise
            self._worn.add(sizes)
            raise Worn from None
        running = time.perf_counter() - launched
        if self._accounts.price == math.inf:  # XLA compiles in the first run.
            self._accounts.price = self._short_accounts.price = self._spent + running
            return result
        self._accounts.charge(sizes, self._room, launched - start, running)
        if min(sizes) <= limits.SHORT_AXIS and self._room:
            self._short_accounts.charge(self._short(sizes), self._room, 0, running)
        elif min(sizes) <= limits.SHORT_AXIS:
            self._short_accounts.strike(self._short(sizes), running)
        return result


def _written(staged: Staged) -> dict[int, int]:
    """By its position among the writes, the input for each open array that is written to."""
    to_arrays = [at for at, write in enumerate(staged.plan.writes) if write.key is ...]
    pairs = zip(to_arrays, staged.stores.values(), strict=True)
    return {at: x for at, x in pairs if staged.program.inputs[x] in staged.open_arrays}


def plan_for_copies(staged: Staged) -> Plan:
    """For a run on padded copies. They follow the kept objects, and show what the call has read."""
    writes, written = list(staged.plan.writes), _written(staged)
    for before, at in enumerate(written, -len(written)):
        writes[at] = dataclasses.replace(writes[at], before=before)
    return dataclasses.replace(staged.plan, writes=writes) if written else staged.plan
