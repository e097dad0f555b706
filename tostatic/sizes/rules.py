"""How each of JAX's primitives acts on padded buffers.

A rule takes a `Step` and the operands, and gives buffers, which are then cut or extended to the
results' capacities. Equal dimensions have equal capacities. Rules run with x64 on.
"""

from __future__ import annotations

from tostatic.sizes import (
    control,
    derivatives,
    draws,
    indexing,
    matrices,
    moves,
    pointwise,
    reductions,
    windows,
)
from tostatic.sizes.step import Rule

POINTWISE = frozenset(pointwise.RULES)
RULES: dict[str, Rule] = {
    **draws.RULES,
    **indexing.RULES,
    **matrices.RULES,
    **moves.RULES,
    **pointwise.RULES,
    **reductions.RULES,
    **windows.RULES,
}
# For primitives that hold jaxprs. Their operands come as bare buffers.
WITH_BODIES: dict[str, Rule] = control.RULES | derivatives.RULES
