"""One function of a loaded program, and the choice among its programs for a call."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

from jax.extend.core import get_opaque_trace_state

from tostatic.base import jax_internals
from tostatic.errors import RunError
from tostatic.export import fitting, schema
from tostatic.export.module import Module
from tostatic.export.patterns import Found, Sizes
from tostatic.export.saved import SavedEntry
from tostatic.ir.failures import Overflow
from tostatic.runtime import endings, launching, strictness
from tostatic.runtime.accounts import Accounts

Args = Sequence[object]
Keywords = Mapping[str, object]


class Entry:
    """One function of a loaded program. input_spec: what it was saved for, by parameter."""

    _trace: object = None  # The one in which its state was copied, and whose tracers that may hold.

    def __init__(
        self, name: str, saved: SavedEntry, state: dict[str, object], jax_version: str
    ) -> None:
        self.name, self.saved, self.state, self.input_spec = name, saved, state, saved.input_spec
        modules = [Module(name, x, jax_version) for x in (saved, *saved.others)]
        self._first, self._modules = modules[0], [x for x in modules if not x.saved.least]
        self._padding = _Padding([x for x in modules if x.saved.least])
        self.platforms = self._first.exported.platforms
        self.has_gradients = self._first.has_gradients
        self._strict: Entry | None = None
        if isinstance(saved.strict, SavedEntry):
            self._strict = Entry(name, saved.strict, state, jax_version)
        self._later = saved.later and Entry(name, saved.later, state, jax_version)

    def on(self, state: dict[str, object]) -> Entry:
        """The same program, with other weights and state."""
        other = copy.copy(self)
        other.state, other._strict = state, self._strict and self._strict.on(state)
        other._later = self._later and self._later.on(state)
        other._trace = get_opaque_trace_state()
        return other

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if launching.is_forked:
            raise RunError(f"cannot run `{self.name}` {launching.FORKED}. {launching.SPAWN}")
        entry, found = self.for_its_state(args, kwargs)
        if not entry.saved.strict or strictness.is_lax(strictness.callers_strictness()):
            return entry._run(found, args, kwargs)
        if not entry._strict:
            raise RunError(
                f"`{self.name}` cannot follow your `np.errstate` or your filters of warnings "
                f"({entry.saved.strict!s:.300}). Call it under the default ones."
            )
        found = entry._strict.find(args, kwargs)
        return entry._strict._run(found, args, kwargs)

    def for_its_state(self, args: Args, kwargs: Keywords) -> tuple[Entry, Found]:
        """The entry for the form that the state has now, and what its `find` gives."""
        try:
            return self, self.find(args, kwargs)
        except fitting.StateMisfit:
            if not self._later:
                raise
        return self._later.for_its_state(args, kwargs)

    def _run(self, found: Found, args: Args, kwargs: Keywords) -> Any:
        sizes, error, is_traced = found.sizes, None, jax_internals.is_tracing()
        padded = () if is_traced else self._padding.choose(sizes)
        for module in (*padded, *self._modules):
            if not module.takes(sizes):
                continue
            if error or module is not self._first:
                found.forget()
                found = fitting.find(
                    self.name, module.saved, module.types, self.state, args, kwargs
                )
            if is_traced:
                return module.run_traced(found, self._trace == get_opaque_trace_state())
            try:
                return self._padding.run(module, found)
            except endings.Outgrown as outgrown:
                problem = schema.outgrew(cast(Overflow, outgrown.overflow))
                error = endings.located(RunError(problem), outgrown.location)
        raise error or self._unsaved(sizes)

    def _unsaved(self, sizes: Sizes) -> ValueError:
        size, path = (max if self.saved.rooms else min)(sizes.values())
        problem = f"`{path}` has an open size of {size}"
        if not size:
            return ValueError(f"{problem}, for which `{self.name}` could not be saved")
        most = max(x.saved.rooms[0][2] for x in self._modules)
        return ValueError(f"{problem}, and `{self.name}` was saved for up to {most}")

    def find(self, args: Args, kwargs: Keywords, with_weights: bool = True) -> Found:
        """The first program's inputs for a call, or an error that says what does not fit."""
        first = self.name, self.saved, self._first.types
        return fitting.find(*first, self.state, args, kwargs, with_weights)


class _Padding:
    """Spares a program of symbolic sizes from being compiled for each, as a live function does.

    The first size is compiled exactly. Others go to a padded module, until they are worn.
    """

    def __init__(self, modules: Sequence[Module]) -> None:
        self._modules, self._accounts, self._warm = modules, Accounts(), set[Module]()

    def choose(self, sizes: Sizes) -> Sequence[Module]:
        """The padded module to try first, if any."""
        worn = self._accounts.worn
        if not worn or _values(sizes) in worn:
            return ()
        return [x for x in self._modules if x.takes(sizes)][:1]

    def run(self, module: Module, found: Found) -> object:
        if not self._modules:
            return module.run(found)
        accounts, sizes, start = self._accounts, _values(found.sizes), time.perf_counter()
        try:
            return module.run(found)
        finally:
            spent = time.perf_counter() - start
            if not accounts.worn:
                accounts.price, accounts.worn = spent, {sizes}
            elif module in self._warm:  # XLA compiles in the first run.
                room = math.prod(capacity for *_, capacity in module.saved.rooms)
                accounts.charge(sizes, room, 0, spent)
            elif module.saved.least:
                self._warm.add(module)
                accounts.price = max(accounts.price, spent)


def _values(sizes: Sizes) -> tuple[int, ...]:
    return tuple([size for size, _ in sizes.values()])
