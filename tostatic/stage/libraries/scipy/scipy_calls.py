"""The means by which a call into SciPy is staged, unless the tables have a rule for it.

Its Python is converted, and the host calls what is compiled. A function that would need the host
anyway is better called there as a whole, if it can be: that is quicker to compile, and never
much slower than plain code.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import apply
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import (
    blame,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    operations,
    provenance,
    recipes,
)
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.callees import Args, Effects, Group, Keywords
from tostatic.stage.core.lessons import Bet, Guess, Restage
from tostatic.stage.core.protocol import type_of
from tostatic.stage.host import kept_objects, library_arguments, library_calls
from tostatic.stage.libraries.numpy import numpy_calls
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices
from tostatic.stage.python import classes, functions

log = logging.getLogger("tostatic")
_RESTARTS = 5
_ANY_SIGNS = "_PSD.__init__"  # For a covariance, whose eigenvectors may have either sign.
_SCIPY = Group.MODULE(provenance.SCIPY)


def _has_source(callee: object) -> bool:
    return type(callee) is types.FunctionType and not apply.supports(callee)


@callees.rule_for(_SCIPY, when=_has_source, is_step=False)
def call(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    if numpy_calls.only_computes(function) and not function.__name__.startswith("_"):
        with flow.Trial() as trial:
            with contextlib.suppress(Refusal, choices.Undecided):
                return numpy_calls.call_on_constants(function, args, kwargs)
            trial.abandon()
    convert = functools.partial(functions.call_converted, function, args, kwargs)
    if library_calls.are_held_back():
        return convert()
    if not library_arguments.may_be_plain(args, kwargs):
        with _or_kept_on_host(args):
            return convert()

    def without_host() -> object:
        with library_calls.held_back():
            return convert()

    on_host = _on_host(function, args, kwargs)
    if any(isinstance(x, kept_objects.KeptObject) for x in args):
        return _first_of(function, on_host, convert)
    return _first_of(function, without_host, on_host, convert)


def _is_tabled(function: Any) -> bool:
    return apply.supports(function) and getattr(function, "__module__", "").startswith(
        "scipy.linalg"
    )


# Most are wrapped, for batches, by code of the second package.
@callees.rule_for(
    *map(Group.MODULE, ["scipy.linalg", "scipy._lib"]), effects=Effects.PURE, when=_is_tabled
)
def _by_tables(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    """SciPy's own code allows overwriting only what it has no more use for."""
    callers = locations.calls_to_here()
    if callers and callers[0].f_globals.get("__name__", "").startswith("scipy."):
        kwargs = {name: x for name, x in kwargs.items() if not name.startswith("overwrite_")}
        is_unsigned = function.__name__ == "eigh" and callers[0].f_code.co_qualname == _ANY_SIGNS
        if is_unsigned and kwargs.get("check_finite") is True and _is_square(args[0]):
            finite, side = calls.call(np.asarray_chkfinite, args[0]), "UL"[kwargs["lower"] is True]
            return calls.call(np.linalg.eigh, finite, side)  # It costs a kernel no call of Python.
    return numpy_calls.call(function, args, kwargs)


def _is_square(value: Any) -> bool:
    is_fixed = type(value := choices.single(value)) is NDArray and value.is_fixed
    return is_fixed and value.dtype == float and value.capacity == value.capacity[:1] * 2 != ()


def _is_comb(function: object) -> bool:
    return getattr(function, "__name__", "") == "comb" and apply.supports(function)


@callees.rule_for(Group.MODULE("scipy.special"), effects=Effects.PURE, when=_is_comb)
def _choose(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    """An exact count is `math`'s, but zero for a negative number."""
    args = tuple(map(choices.single, args))
    is_exact = len(kwargs) == 1 and kwargs.get("exact") is True
    if not is_exact or len(args) != 2 or not {int, np.int64}.issuperset(map(type_of, args)):
        return numpy_calls.call(function, args, kwargs)
    is_valid = indices.compare("ge", indices.minimum(*map(operations.index, args)), 0)
    return flow.branch(is_valid, lambda: calls.call(math.comb, *args), lambda: 0)


def _finds_routines(function: object) -> bool:
    return getattr(function, "__name__", "") in ("get_blas_funcs", "get_lapack_funcs")


@callees.rule_for(Group.MODULE("scipy.linalg"), effects=Effects.PURE, when=_finds_routines)
def _find_routines(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    """Of the arrays, only their dtypes matter."""
    given = {**dict(zip(("names", "arrays", "dtype", "ilp64"), args)), **kwargs}
    arrays = iteration.items_of(given.pop("arrays", ()))
    dtypes = tuple(operations.get_attribute(array, "dtype") for array in arrays)
    dtypes, named = bridges.constant((dtypes, tuple(given.items())))
    found = exceptions.natively(function, arrays=[np.empty(0, x) for x in dtypes], **dict(named))
    return heap.born(list(found)) if type(found) is list else found


def _is_pythons_class(callee: Any) -> bool:
    is_class = isinstance(callee, type) and not issubclass(callee, (BaseException, dict, tuple))
    return is_class and provenance.is_scipys_python(callee)


@callees.rule_for(Group.ANY(type), when=_is_pythons_class, is_step=False)
def _instantiate(kind: type, args: Args, kwargs: Keywords) -> object:
    """An object that staging can follow is worth a few calls of the host."""

    def convert() -> object:
        return choices.deciding(lambda: classes.instantiate(kind, args, kwargs))

    if library_calls.are_held_back() or not library_arguments.may_be_plain(args, kwargs):
        return convert()
    return _first_of(kind, convert, _on_host(kind, args, kwargs))


@contextlib.contextmanager
def _or_kept_on_host(args: Args) -> Iterator[None]:
    """If a method is refused, start again with its object on the host.

    So it is if the method needs a routine that only a run can tell about: each would compile again.
    """
    if not (made := library_arguments.followed.guesses_for(args[:1])):
        yield
        return
    try:
        with library_calls.only_tried():
            yield
    except Refusal as refusal:
        if not blame.blamed(refusal):
            guesses.drop(*made)
        raise


def _on_host(function: Callable[..., object], args: Args, kwargs: Keywords) -> Callable[[], object]:
    return lambda: choices.deciding(lambda: library_calls.call(function, args, kwargs))


def _first_of(callee: object, *means: Callable[[], object]) -> object:
    """Stage the call by the first of these that is not refused."""
    for number, stage in enumerate(means[:-1]):
        guess = Guess(Bet.MEANS, (locations.site(), provenance.module_of(callee), number))
        if guesses.is_dropped(guess):
            continue
        with flow.Trial() as trial:
            try:
                result = stage()
                library_arguments.followed.note(result, guess)
                return result
            except Restage:
                if not _may_restart(guess):
                    attempt.lessons.dropped.add(guess)
                raise
            except Refusal as refusal:
                # An open size is worth keeping, and any other guess is better dropped.
                is_fixable = any(x.bet is not Bet.SIZE for x in blame.blamed(refusal))
                if is_fixable and _may_restart(guess):
                    raise
                reason = refusal.what
            except Exception as error:
                if exceptions.is_programs(error):
                    raise
                reason = repr(error)
            log.info(
                "%s: trying other means, because of %s", library_arguments.name_of(callee), reason
            )
            trial.abandon()
            attempt.lessons.dropped.add(guess)
            recipes.at_the_end.checks.append(_start_afresh)
    return means[-1]()


def _may_restart(guess: Guess) -> bool:
    """Each guess that is dropped makes the function longer, until it is not worth converting."""
    restarts = attempt.lessons.restarts
    restarts[guess] = restarts.get(guess, 0) + 1
    return restarts[guess] <= _RESTARTS


def _start_afresh(_: recipes.Recipe) -> None:
    """What was abandoned has left guards, which would slow every call."""
    raise Restage


def _is_compiled(callee: Any) -> bool:
    has_other_row = isinstance(callee, np.ufunc) or provenance.is_scipys_python(callee)
    return not (has_other_row or apply.supports(callee))


def _is_lapacks(callee: Any) -> bool:
    """Such a wrapper does not know its module."""
    if not library_arguments.is_fortran(callee):
        return False
    modules = (sys.modules.get(f"scipy.linalg.{name}") for name in ("blas", "lapack"))
    return any(getattr(x, library_arguments.name_of(callee), None) is callee for x in modules)


callees.add([_SCIPY], callees.Row(library_calls.call, Effects.HOST, _is_compiled))
callees.add([Group.ANY(object)], callees.Row(library_calls.call, Effects.HOST, _is_lapacks))


def _is_scipys(method: object) -> bool:
    return provenance.package_of(method) == provenance.SCIPY


@callees.rule_for(Group.NAMED("solve"), when=_is_scipys, effects=Effects.HOST)
def _solve_by_factors(method: Any, args: Args, kwargs: Keywords) -> object:
    args = args[0], method.__name__, *args[1:]
    return library_calls.call(kept_objects.call_method, args, kwargs, method.__qualname__)
