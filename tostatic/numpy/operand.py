"""What the tables take and give in place of NumPy's arrays and scalars."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal

import jax

from tostatic.sizes.padded import Padded


@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    """A run-time `np.ndarray`, NumPy scalar, or Python bool, int, float or complex.

    A Python number has 64 bits (128 if complex), and is weak in NumPy's promotion.
    is_c_ordered: for a result, whether NumPy gives it C order if the arguments have that.
    """

    data: jax.Array | Padded
    kind: Literal["array", "scalar", "python"]
    is_c_ordered: bool = True


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a NumPy call returns, and the new contents of the arguments that it writes to.

    Where NumPy returns one of its arguments (`out=`), `result` holds that same `Operand`.
    """

    result: Any
    writes: tuple[tuple[Operand, jax.Array | Padded], ...] = ()
    shares: tuple[Operand, ...] = ()  # Arguments whose memory the result may share.
