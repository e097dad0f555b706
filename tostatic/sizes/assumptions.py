"""What a trace with symbolic dimensions may have taken for granted, without a word."""

from __future__ import annotations

import math
import os
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

from tostatic.sizes.interpreter import walk

# The code in these folders is written for symbolic dimensions.
_KNOWN = tuple(x + os.sep for x in (os.path.dirname(os.path.dirname(__file__)), *jax.__path__))
UNSEEN = "whose code is not converted, and so may look at a size in ways that we do not see"


def may_lose_items(jaxpr: ClosedJaxpr) -> bool:
    """JAX lets a symbolic `reshape` have any size."""
    reshapes = (eqn for eqn in walk(jaxpr.eqns) if eqn.primitive.name == "reshape")
    return any(_count(eqn.invars[0].aval) != _count(eqn.outvars[0].aval) for eqn in reshapes)


def _count(type: Any) -> Any:
    return math.prod(type.shape)


def has_foreign_code(jaxpr: ClosedJaxpr) -> bool:
    """Whether it has a jitted function of someone else's. To that, `x.shape[0] == 4` is false."""
    calls = (eqn.params["jaxpr"] for eqn in walk(jaxpr.eqns) if eqn.primitive.name == "jit")
    return not all((x.jaxpr.debug_info.func_filename or "").startswith(_KNOWN) for x in calls)
