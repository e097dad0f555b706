"""What decides how plain JAX rounds a division, where XLA gets each call as a module of its own."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Var


class Division(NamedTuple):
    """XLA multiplies by the reciprocal of a constant, and in some versions of a shared divisor.

    has_other_uses: the divisor is a scalar that the module uses again, which XLA then leaves.
    is_jitted: a derivative will be in the same module. is_made: the module computes the divisor.
    is_inline: reverse mode takes it apart, and passes its constants as operands.
    """

    is_shared: bool = False
    is_constant: bool = False
    has_other_uses: bool = False
    is_jitted: bool = False
    is_made: bool = False
    is_inline: bool = False

    def between(self, divisor: tuple[Any, ...], quotient: tuple[Any, ...]) -> Division:
        """The same division, with these shapes."""
        is_spread = math.prod(divisor) != math.prod(quotient)
        has_other_uses = self.has_other_uses and not divisor
        return self._replace(is_shared=self.is_shared or is_spread, has_other_uses=has_other_uses)

    def inside(self, jaxpr: Jaxpr, eqn: JaxprEqn, is_inline: bool) -> Division:
        """The same division, as an equation of a jitted function."""
        divisor, varying = eqn.invars[1], set(jaxpr.invars)
        for step in jaxpr.eqns:
            if any(isinstance(x, Var) and x in varying for x in step.invars):
                varying.update(step.outvars)
        is_scalar = not getattr(divisor.aval, "shape", ())
        uses = [*jaxpr.outvars, *(x for step in jaxpr.eqns for x in step.invars)]
        return self._replace(
            is_constant=not isinstance(divisor, Var) or divisor not in varying,
            has_other_uses=is_scalar and sum(x is divisor for x in uses) > 1,
            is_jitted=True,
            is_made=isinstance(divisor, Var) and divisor not in jaxpr.invars,
            is_inline=is_inline,
        )
