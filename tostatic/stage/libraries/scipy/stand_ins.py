"""Files preludes in the place of SciPy's functions, and is what those call for their staging."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tostatic.base.checks import Failure
from tostatic.errors import RunError
from tostatic.stage.core import callees, calls, exceptions, heap
from tostatic.stage.core.callees import Args, Callee, Group, Keywords
from tostatic.stage.numbers import error_modes, scalars
from tostatic.stage.python import functions

F = TypeVar("F", bound=Callee)


def _is_named(name: str) -> Callable[[object], bool]:
    """SciPy may not be imported yet, and moves its private files."""
    attribute = "__qualname__" if "." in name else "__name__"
    return lambda callee: getattr(callee, attribute, None) == name


def around(package: str, name: str) -> Callable[[F], F]:
    """Decorates a prelude that is given a Python function of SciPy's, and then its arguments."""

    def enter(prelude: F) -> F:
        @callees.rule_for(Group.MODULE(package), when=_is_named(name), is_step=False)
        def call(function: object, args: Args, kwargs: Keywords) -> object:
            return calls.call(prelude, function, *args, **kwargs)

        return prelude

    return enter


def in_place_of(
    package: str, name: str, since: str = "1.0.0", unless: Callable[[Any, Args], bool] | None = None
) -> Callable[[F], F]:
    """Decorates a prelude. As in compiled code, its arithmetic heeds no error mode.

    unless: for a routine that gives None, may stage the call in another way, and tells if it has.
    """

    def is_served(routine: object) -> bool:
        scipy = sys.modules.get("scipy") if _is_named(name)(routine) else None
        return scipy is not None and np.lib.NumpyVersion(scipy.__version__) >= since

    def enter(prelude: F) -> F:
        @callees.rule_for(Group.MODULE(package), when=is_served, is_step=False)
        def call(routine: object, args: Args, kwargs: Keywords) -> object:
            with error_modes.muted():
                return (
                    None
                    if unless and unless(routine, args)
                    else calls.call(prelude, *args, **kwargs)
                )

        return prelude

    return enter


def call_back(function: object, point: object, args: Args) -> Any:
    """How such a prelude calls the user's function, which does heed the modes."""
    with error_modes.without_innermost_scope():
        return calls.call(function, point, *args)


def converted(function: Any, /, *args: object, **kwargs: object) -> Any:
    """How a prelude calls the Python function in whose place it is."""
    return functions.call_converted(function, args, kwargs)


def require(condition: object, problem: str) -> None:
    """A `RunError` unless it holds, where a prelude would do otherwise than SciPy."""
    exceptions.check(scalars.truth(condition), Failure(RunError, problem))


def without_writes(function: object, /, *args: object) -> Any:
    """For a function that gives a number, and whose only writes are to a cache."""
    before = heap.moment()
    result = calls.call(function, *args)
    heap.restore(before)
    return result
