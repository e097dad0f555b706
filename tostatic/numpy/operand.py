"""What the tables take and give in place of NumPy's arrays and scalars."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax

from tostatic.sizes.padded import Padded

# The floating-point flags, in the order in which NumPy looks at them, with its words for each.
FLAGS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}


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


@dataclasses.dataclass(frozen=True)
class Signal:
    """A floating-point flag that a call may set, or a warning that it may give.

    where: bools, of which any one is enough. confirm: if given, `where` is only a cheap first
    test, and this gives the real one. is_sure: if not, NumPy may or may not signal then.
    is_early: it comes before the call's writes. module: the one that a filter would see, if that is
    not the caller's.
    """

    kind: str | type[Warning]
    message: str
    where: Any = True
    confirm: Callable[[], Any] | None = None
    is_sure: bool = True
    is_early: bool = False
    module: str | None = None


class ProgramError(Exception):
    """Carries an exception that NumPy itself would raise here: the program's failure, not ours."""

    def __init__(self, exception: BaseException) -> None:
        super().__init__(exception)
        self.exception = exception
