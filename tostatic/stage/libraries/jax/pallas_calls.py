"""Pallas. It traces a kernel and its index maps by itself, so those run as they are.

They can have no run-time branch, and its compilers must find in them only what the user wrote.
"""

from __future__ import annotations

import functools
import types
from typing import Any

from jax.experimental import pallas

from tostatic.base.dtypes import is_tracer
from tostatic.runtime import storage
from tostatic.stage.core import bridges, choices, heap, outside, provenance
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.libraries.jax import helpers, jax_calls
from tostatic.stage.objects import unconverted
from tostatic.stage.python import functions


@jax_calls.row(pallas.pallas_call, pallas.BlockSpec)
def _with_plain_functions(function: Callee, args: Args, kwargs: Keywords) -> object:
    named = {name: _as_it_is(x) for name, x in kwargs.items()}
    return jax_calls.call(function, tuple(map(_as_it_is, args)), named)


def _as_it_is(value: object) -> object:
    value = choices.single(value)
    return _AsItIs(value) if _is_function(value) else value


def _is_function(value: object) -> bool:
    is_users = isinstance(value, types.FunctionType) and not provenance.is_library(value)
    return is_users or type(value) is functools.partial


@provenance.opaque
class _AsItIs:
    """Calls the user's function unconverted, with what its variables hold at that time."""

    def __init__(self, function: Any) -> None:
        self._function, self._journal = function, heap.journal.entries
        self._plain, _ = self._copy()
        functools.update_wrapper(self, self._plain, updated=())

    def _copy(self) -> tuple[Any, list[types.FunctionType]]:
        made: dict[int, Any] = {}
        plain = _plain(self._function, made)
        return plain, [x for x in made.values() if isinstance(x, types.FunctionType)]

    def __call__(self, *args: object, **kwargs: object) -> object:
        if not attempt.is_active or heap.journal.entries is not self._journal:
            return self._plain(*args, **kwargs)
        plain, reached = self._copy()
        with unconverted.running(reached):
            return plain(*args, **kwargs)


def _plain(value: Any, made: dict[int, Any]) -> Any:
    """The real value. made: the real function for each that has been met, by its id."""
    value = choices.single(value)
    if id(value) in made or is_tracer(value):
        return made.get(id(value), value)
    if type(value) is tuple:
        return tuple(_plain(x, made) for x in value)
    if not _is_function(value):
        return bridges.constant(value)
    if type(value) is functools.partial:
        inner, args, named = functions.parts_of_partial(value)
        keywords = {k: _plain(x, made) for k, x in heap.read(named, storage.CONTENTS).data.items()}
        return functools.partial(_plain(inner, made), *_plain(args, made), **keywords)
    if not heap.is_made(value):
        if outside.has(value):
            outside.require_identity(value)
        return made.setdefault(id(value), value)
    cells = tuple(heap.born(types.CellType()) for _ in value.__closure__ or ())
    copy = made[id(value)] = helpers.with_cells(value, cells)
    copy.__defaults__ = _plain(value.__defaults__, made)
    copy.__kwdefaults__ = {k: _plain(x, made) for k, x in (value.__kwdefaults__ or {}).items()}
    for cell, original in zip(cells, value.__closure__ or ()):
        storage.store(cell, storage.CELL, _plain(heap.read(original, storage.CELL), made))
    return copy
