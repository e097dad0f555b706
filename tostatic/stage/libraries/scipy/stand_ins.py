"""Files a prelude in the place of compiled routines of SciPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tostatic.stage.core import callees, calls
from tostatic.stage.core.callees import Args, Callee, Group, Keywords
from tostatic.stage.numbers import error_modes

F = TypeVar("F", bound=Callee)


def named(names: str) -> Callable[[object], bool]:
    """For the `when` of a row. SciPy may not be imported yet, and moves its private files."""
    return lambda callee: getattr(callee, "__name__", None) in names.split()


def in_place_of(package: str, names: str) -> Callable[[F], F]:
    """Decorates a prelude. As in compiled code, its arithmetic heeds no error mode."""

    def enter(prelude: F) -> F:
        @callees.rule_for(Group.MODULE(package), when=named(names), is_step=False)
        def call(routine: object, args: Args, kwargs: Keywords) -> object:
            with error_modes.muted():
                return calls.call(prelude, *args, **kwargs)

        return prelude

    return enter


def call_back(function: object, point: object, args: Args) -> Any:
    """How such a prelude calls the user's function, which does heed the modes."""
    with error_modes.without_innermost_scope():
        return calls.call(function, point, *args)
