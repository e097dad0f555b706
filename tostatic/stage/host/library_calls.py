"""A call of a library's routine, which the host makes with real values.

Trials on stand-ins give a first idea of its result, and of the arrays that it writes to. Each run
checks both, so a wrong idea costs only a retry.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tostatic.base import listener
from tostatic.errors import Refusal, RunError
from tostatic.runtime.result_forms import Outcome, Sighting
from tostatic.stage.arrays import ndarrays
from tostatic.stage.core import aliases, attempts, callees, locations, operations, provenance
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Traced
from tostatic.stage.host import effects, kept_objects, library_arguments, results
from tostatic.stage.host.effects import Function
from tostatic.stage.host.library_arguments import Arguments
from tostatic.stage.numbers import error_modes

# A routine with such a parameter may draw or print, and one with such a name may change a setting.
_PARAMETERS = {"rng", "seed", "random_state", "disp", "verbose", "iprint", "show", "options"}
_NAMES = ("rvs", "rand", "resample_", "set", "register", "show_", "save", "load")
_MODULES = ("scipy.io", "scipy.datasets", "scipy.stats._qmc", "scipy.stats._sampling")
_LARGE = 2**16  # Items. With more, one trial must do.
_FILLS = 4


class _Limits(PerAttempt):
    def __init__(self) -> None:
        self.names: list[str] = []


_limits = _Limits()


@contextlib.contextmanager
def _limited(name: str) -> Iterator[None]:
    _limits.names.append(name)
    try:
        yield
    finally:
        _limits.names.pop()


def held_back() -> AbstractContextManager[None]:
    """Meanwhile routines are refused, ufuncs apart, since a call around them can be one."""
    return _limited("held back")


def only_tried() -> AbstractContextManager[None]:
    """Meanwhile a routine is refused unless a trial has shown its result."""
    return _limited("only tried")


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """For a routine that is called by choice, and that is no reason to give up converting."""
    before, _limits.names = _limits.names, []
    try:
        yield
    finally:
        _limits.names = before


def are_held_back() -> bool:
    return "held back" in _limits.names


def call(
    function: Function, args: Args, kwargs: Keywords, name: str = "", like: Function | None = None
) -> object:
    """Refuses an argument through which it could reach the user's own Python.

    like: what is tried in its place, and gives a result of the same form.
    """
    name = name or library_arguments.name_of(function)
    _require_safe(function, name, kwargs)
    given = Arguments(like or function, name, args, kwargs)
    is_held_back = are_held_back() and not isinstance(function, np.ufunc)
    if is_held_back and not given.are_constant:
        raise callees.refusal(function)
    described = function if function is not kept_objects.call_method else _method_of(args)
    is_pure = given.are_pure and not _may_have_effects(described)
    is_careful = _checks_its_arguments(described)
    tried = _Trials(given) if is_pure and (is_careful or given.are_harmless) else None
    is_pure = is_pure and not (tried and tried.has_effects)
    outcomes = tried.outcomes if tried and is_pure else []
    if given.has_older_objects and not outcomes:
        is_pure = False  # Nothing shows that it leaves them as they are.
    is_strict = error_modes.is_catching() or error_modes.are_strict()
    if given.are_constant and not (is_strict or like) and _are_alike(outcomes):
        box = results.constants(outcomes[0], results.Given((), given.arrays), name)
        return _with_writes(given, *box)
    if is_held_back or (not outcomes and "only tried" in _limits.names):
        raise callees.refusal(function)
    return _record(function, given, outcomes, is_pure, is_careful)


def _require_safe(function: Function, name: str, kwargs: Keywords) -> None:
    if "where" in kwargs and isinstance(function, np.ufunc) and not hasattr(np, function.__name__):
        what = f"`{name}` with `where=`, for which SciPy's loops write outside their arrays"
        raise Refusal(what, "Index with the mask: `out[mask] = f(x[mask])`.")
    if error_modes.may_report():
        what = f"`{name}` where an error mode is 'call', 'log' or 'print'"
        raise Refusal(what, "Set it to 'raise', and catch the error.")


def _record(
    function: Function, given: Arguments, outcomes: list[Outcome], is_pure: bool, is_careful: bool
) -> object:
    """outcomes: of the trials. Real results count for more. is_careful: it checks its arguments."""
    key = locations.site(), given.name, given.signature
    real = results.seen(key)
    written = frozenset().union(*map(_written, (*real, *(x.sighting for x in outcomes))))
    if not (is_careful or outcomes):
        written |= given.own_arrays  # Such code often keeps its state in them.
    if is_pure:
        real = tuple(x for x in real if _written(x) == written)
    forms = {x.parts for x in real or [x.sighting for x in outcomes[:1]]}
    guessed = [x for x in outcomes if x.sighting.parts in forms and _written(x.sighting) == written]
    sightings = [*real, *(x.sighting for x in guessed)]
    _require_apart(given, written)

    def keep(data: Traced, kind: type, position: int) -> kept_objects.KeptObject:
        is_known = guessed and len(forms) == 1
        sample = kept_objects.Sample(guessed[0].leaves[position] if is_known else None, is_pure)
        retained = [given.arrays[at] for at in guessed[0].retained] if is_known else given.arrays
        return kept_objects.keep(data, kind, sample, [*retained, *given.witnesses])

    has_objects = any(part.role == "object" for parts in forms for part in parts)
    may_repeat = is_pure and not given.may_have_changed_kept()
    may_lend = is_careful and may_repeat and bool(outcomes) and not (written or has_objects)
    lends = may_lend and _takes_lent(given)
    routine = dataclasses.replace(
        given.routine, function=function, written=written, lends=lends, may_repeat=may_repeat
    )
    host = effects.Call(
        routine,
        (*given.values, *(size.value for size in given.sizes)),
        {},
        may_raise=True,
        is_users=given.has_older_objects and not is_pure,
        is_pure=is_pure,
        is_routine=True,
    )
    known = results.Given(given.sizes, given.arrays, keep)
    return results.learnt(host, key, sightings, known, lambda *box: _with_writes(given, *box))


def _method_of(args: Args) -> object:
    return getattr(type_of(args[0]), args[1])


def _may_have_effects(function: Any) -> bool:
    if getattr(function, "__name__", "").lstrip("_").startswith(_NAMES):
        return True
    with contextlib.suppress(TypeError, ValueError):
        if not _PARAMETERS.isdisjoint(inspect.signature(function).parameters):
            return True
    return provenance.module_of(function).startswith(_MODULES)


def _checks_its_arguments(function: Any) -> bool:
    """Compiled code behind a library's own checks might crash on stand-ins."""
    name = getattr(function, "__name__", "_")
    if isinstance(function, np.ufunc) or provenance.package_of(function) != provenance.SCIPY:
        return not library_arguments.is_fortran(function)
    is_public = not name.startswith("_") or name.endswith("__")
    is_method = hasattr(function, "__objclass__") or "." in getattr(function, "__qualname__", "")
    is_written_out = inspect.isfunction(inspect.unwrap(function)) or inspect.isclass(function)
    return is_public and (is_written_out or is_method)


class _Trials:
    """outcomes: of up to two calls. has_effects: one has drawn, or changed an object."""

    def __init__(self, given: Arguments) -> None:
        self.outcomes: list[Outcome] = []
        self.has_effects = False
        is_large = sum(math.prod(x.capacity) for x in given.arrays if x.is_fixed) > _LARGE
        wanted = 1 if is_large and not given.are_constant else 2
        for fill in range(_FILLS):
            if len(self.outcomes) < wanted and not self.has_effects:
                self._try(given, fill)

    def _try(self, given: Arguments, fill: int) -> None:
        state: Any = np.random.get_state(legacy=False)
        try:
            values = given.stand_ins(fill, len(self.outcomes))
            with attempts.suspended(), listener.quiet():
                outcome = given.routine(*values)
        except RunError as error:
            raise Refusal(f"a call in which {error}", "Pass a tuple.") from None
        except Exception:  # It may be due to the stand-ins. If not, the real call raises it.
            return
        finally:
            if repr(np.random.get_state(legacy=False)) != repr(state):
                self.has_effects = True
                np.random.set_state(state)
        self.has_effects |= given.have_changed()
        self.outcomes.append(outcome)


def _takes_lent(given: Arguments) -> bool:
    """Compiled code may ask for the right to write to an array that it only reads."""
    routine = dataclasses.replace(given.routine, lends=True)
    for fill in range(_FILLS):
        with contextlib.suppress(Exception), attempts.suspended(), listener.quiet():
            routine(*given.stand_ins(fill, 0))
            break
    return routine.lends


def _are_alike(outcomes: Sequence[Outcome]) -> bool:
    """Whether two calls have given just the same, and nothing that must stay on the host."""
    if len(outcomes) < 2 or outcomes[0].sighting != outcomes[1].sighting:
        return False
    if any(part.role in ("object", "jax", "view") for part in outcomes[0].sighting.parts):
        return False
    pairs = zip(outcomes[0].leaves, outcomes[1].leaves)
    return all(a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs)


def _written(sighting: Sighting) -> frozenset[int]:
    """The keys of the dict that ends the box. Its items are arrays, one part each."""
    return frozenset(next(x.detail for x in reversed(sighting.parts) if x.role == "nest"))


def _require_apart(given: Arguments, written: frozenset[int]) -> None:
    for array in (given.arrays[number] for number in written):
        if any(x is not array and aliases.may_be(x.buffer, array.buffer) for x in given.arrays):
            what = f"`{given.name}`, which writes to an array that may overlap another argument"
            raise Refusal(what, "Pass a `.copy()` of the other.")


def _with_writes(given: Arguments, result: object, contents: Any) -> object:
    for number, new in operations.fixed_items(contents).data.items():
        ndarrays.store(given.arrays[number], ndarrays.to_operand(new))
    return result
