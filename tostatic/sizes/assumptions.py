"""What a trace with symbolic dimensions may have taken for granted, without a word."""

from __future__ import annotations

import cProfile
import dis
import math
import numbers
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from jax.extend.core import ClosedJaxpr

from tostatic.base.jaxprs import is_foreign
from tostatic.base.type_tests import is_users
from tostatic.sizes.dims import is_ours
from tostatic.sizes.interpreter import walk

_METHODS = {"__eq__": 2, "__ne__": 2, "__hash__": 1}  # With how many arguments each has.
_LOOKUPS = ("get", "pop", "setdefault")
UNSEEN = "whose code is not converted, and so may look at a size in ways that we do not see"
ASKS_FOR_TYPE = "whose code is not converted, and asks for the type of a run-time value"


def may_lose_items(jaxpr: ClosedJaxpr) -> bool:
    """JAX lets a symbolic `reshape` have any size."""
    reshapes = (eqn for eqn in walk(jaxpr.eqns) if eqn.primitive.name == "reshape")
    return any(_count(eqn.invars[0].aval) != _count(eqn.outvars[0].aval) for eqn in reshapes)


def _count(type: Any) -> Any:
    return math.prod(type.shape)


def has_foreign_code(jaxpr: ClosedJaxpr) -> bool:
    """Whether it has a jitted function of someone else's. To that, `x.shape[0] == 4` is false."""
    calls = (eqn.params["jaxpr"] for eqn in walk(jaxpr.eqns) if eqn.primitive.name == "jit")
    return any(map(is_foreign, calls))


def may_hide_comparisons(jaxpr: ClosedJaxpr) -> bool:
    """Whether the user's own code may have run unconverted. Staging watches that with a hook."""
    return sys.gettrace() is not None or has_foreign_code(jaxpr)


def comparisons(trace: Callable[[], object]) -> list[Any]:
    """What the user's code in it has taken not to be zero. None stands for a failed lookup."""
    found: list[Any] = []
    is_looking_up = False

    def hook(frame: FrameType, event: str, result: Any) -> None:
        nonlocal is_looking_up
        if event.startswith("c_") and is_users(frame):
            is_looking_up = event == "c_call" and getattr(result, "__name__", "") in _LOOKUPS
        name, caller = frame.f_code.co_name, frame.f_back
        if event != "return" or name not in _METHODS or not caller or not is_users(caller):
            return
        dim, *others = (frame.f_locals[x] for x in frame.f_code.co_varnames[: _METHODS[name]])
        if not is_ours(dim):
            return
        if not others:
            is_search = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "CONTAINS_OP"
            found.extend([None] * (is_search or is_looking_up))
        elif is_ours(others[0]) or isinstance(others[0], numbers.Integral):
            found.extend(filter(is_ours, [dim - others[0]]))

    before = sys.getprofile()
    sys.setprofile(hook)
    try:
        trace()
    finally:
        # A profiler that is written in C cannot be put back in this way.
        before.enable() if isinstance(before, cProfile.Profile) else sys.setprofile(before)
    return found
