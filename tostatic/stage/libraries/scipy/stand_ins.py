"""Files a prelude in the place of compiled routines of SciPy's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tostatic.stage.core import callees, calls
from tostatic.stage.core.callees import Args, Callee, Group, Keywords
from tostatic.stage.numbers import error_modes

F = TypeVar("F", bound=Callee)


def in_place_of(package: str, name: str, since: str = "1.0.0") -> Callable[[F], F]:
    """Decorates a prelude. As in compiled code, its arithmetic heeds no error mode.

    It goes by name, because SciPy may not be imported yet, and moves its private files.
    """

    def is_served(routine: object) -> bool:
        is_named = getattr(routine, "__name__", None) == name
        scipy = sys.modules.get("scipy") if is_named else None
        return scipy is not None and np.lib.NumpyVersion(scipy.__version__) >= since

    def enter(prelude: F) -> F:
        @callees.rule_for(Group.MODULE(package), when=is_served, is_step=False)
        def call(routine: object, args: Args, kwargs: Keywords) -> object:
            with error_modes.muted():
                return calls.call(prelude, *args, **kwargs)

        return prelude

    return enter


def call_back(function: object, point: object, args: Args) -> Any:
    """How such a prelude calls the user's function, which does heed the modes."""
    with error_modes.without_innermost_scope():
        return calls.call(function, point, *args)
