"""What the rest of the package asks of a back end, and what it gets."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Sequence

from jax import Array
from jax.interpreters import mlir
from jax.typing import ArrayLike

from tostatic.ir.ops import LOOPS, can_fail, is_polled
from tostatic.ir.program import Program

# How a `host_call` reaches Python: the number of the run, or beneath a transformation a function
# that stands in for the host. That is given the op's function, whether to call it, and its arrays.
Host = Array | Callable[..., list[Array]]
_WIDE = ("int64", "uint64", "float64", "complex128")


@dataclasses.dataclass(frozen=True)
class Target:
    """Where a Program is to run.

    is_final: nothing will differentiate or batch it.
    polls: Ctrl-C is to stop its long loops.
    platform: that of this process's device which will run it. None if it is to be saved.
    is_portable: it is for a runtime other than XLA, which knows only the usual ops.
    is_chosen: the user has asked for this device, so the CPU is to run no part of it.
    keeps_subnormals: on a CPU, it will run as `subnormals.py` has it.
    """

    is_final: bool
    polls: bool = False
    platform: str | None = None
    is_portable: bool = False
    is_chosen: bool = False
    keeps_subnormals: bool = False

    @classmethod
    def of_lowering(cls, context: mlir.LoweringRuleContext) -> Target | None:
        """For a primitive that every transformation is done with. None on several devices."""
        module = context.module_context
        if getattr(module.axis_context, "num_devices", None) != 1:
            return None
        platform = module.platforms[0] if len(module.platforms) == 1 else None
        return cls(is_final=True, platform=platform, is_chosen=True)

    @property
    def is_accelerator(self) -> bool:
        return self.platform not in ("cpu", None)


class Prepared:
    """A Program that the passes are done with, and how it may stop early.

    failures: the ops that can fail. An op's code in the status is its position, counted from one.
    polls: whether it needs the flag that Ctrl-C sets. has_handlers: it may go on after that.
    """

    def __init__(self, program: Program) -> None:
        self.program, ops = program, list(program.body.walk())
        self.failures = list(filter(can_fail, ops))
        self.polls = any(map(is_polled, ops))
        self.has_handlers = self.polls and any(op.attrs.get("is_handled") for op in ops)


class Lowered(Prepared, abc.ABC):
    """A Program that is ready to run under JAX, for a target.

    is_wide: whether it must be traced with x64 on. The status and loops' counters have 64 bits.
    """

    def __init__(self, program: Program, target: Target) -> None:
        super().__init__(program)
        self.target, ops = target, list(program.body.walk())
        atoms = [*program.inputs, *(atom for op in ops for atom in (*op.inputs, *op.outputs))]
        counts = bool(self.failures) or any(op.name in LOOPS for op in ops)
        self.is_wide = counts or any(str(x) in _WIDE for x in {x.type.dtype for x in atoms})

    @abc.abstractmethod
    def __call__(
        self, inputs: Sequence[ArrayLike], host: Host | None = None, flag: Array | None = None
    ) -> tuple[Array | None, list[Array]]:
        """Run it under the current JAX trace, for its status and its results.

        The status is None if nothing can fail. `ir.failures.split_status` reads it.
        """

    @abc.abstractmethod
    def fallback(self) -> Lowered | None:
        """A plainer form with the same failures, if any, for when this one fails to compile."""
