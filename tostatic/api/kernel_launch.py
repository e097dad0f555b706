"""Joins a kernel to its plan, and to the XLA program that calls it."""

from __future__ import annotations

import dataclasses
import logging
import math
import operator
from collections.abc import Callable, Hashable, Set
from functools import partial
from typing import Any, NamedTuple

from jax.typing import ArrayLike

from tostatic.backends.kernel import costs, machine, preamble
from tostatic.backends.kernel.code import Unsupported
from tostatic.backends.kernel.lowering import Kernel
from tostatic.errors import Refusal
from tostatic.ir.failures import Overflow
from tostatic.ir.program import Layout, Program
from tostatic.passes.rewriting import size
from tostatic.runtime import steps
from tostatic.runtime.host_calls import HostCalls
from tostatic.runtime.kernel_runner import KernelRunner, calling
from tostatic.runtime.plan import Ending, Plan, Stop
from tostatic.runtime.runner import Runner
from tostatic.runtime.steps import Kept
from tostatic.stage.core.nesting import BOUNDLESS
from tostatic.stage.driver import Staged

log = logging.getLogger("tostatic")
_FIXED = 2**21  # An array with more elements than this, and than the inputs, has an open axis.
Restage = Callable[[Set[Hashable]], Staged]  # The same call, with no capacity at these sites.


def kernel_for(staged: Staged, restage: Restage | None) -> tuple[Kernel, KernelRunner]:
    """If it can be, one that grows its lists and arrays itself, and so is never tried again."""
    kernel = Kernel(staged.program, staged.stores)
    if restage and (sites := _may_outgrow(kernel)) and (kernel.written or sites & staged.unbounded):
        try:
            return _boundless(restage(sites), staged)
        except (Refusal, Unsupported) as obstacle:
            log.info("%s: keeping its capacities, because of %s", staged.program.name, obstacle)
    return kernel, _runner_of(kernel, staged, _largest(staged) if staged.is_boundless else math.inf)


class Preamble(NamedTuple):
    """A kernel that runs before XLA. positions: of its inputs. rest: what is left for XLA."""

    kernel: Kernel
    runner: KernelRunner
    positions: list[int]
    rest: Program


def preamble_for(staged: Staged) -> Preamble:
    given = {x for x in staged.program.inputs if x not in staged.jax_inputs}
    program, rest = preamble.split(staged.program, given, may_fail=not staged.stores)
    if not costs.beats_xla((kernel := Kernel(program, {})).program):
        raise Unsupported("too little work")
    plan = Plan([Ending(partial(steps.constant, True), operator.attrgetter("values"))], [], False)
    # An array with an open size comes padded, as it does to XLA.
    layouts = {var: Layout() if any(x.sizes) else x for var, x in staged.layouts.items()}
    layouts = {var: x for var, x in layouts.items() if var in program.inputs}
    own = dataclasses.replace(staged, program=program, plan=plan, stores={}, layouts=layouts)
    positions = list(map(staged.program.inputs.index, program.inputs))
    return Preamble(kernel, _runner_of(kernel, own, math.inf), positions, rest)


class LedRunner:
    """Runs a preamble, and then XLA."""

    def __init__(self, first: Preamble, rest: Runner) -> None:
        self.first, self.rest, self.plan = first, rest, rest.plan

    def run(self, inputs: list[ArrayLike], kept: Kept, calls: HostCalls | None = None) -> Any:
        inputs += self.first.runner.run([inputs[at] for at in self.first.positions], ())
        return self.rest.run(inputs, kept, calls)


def _may_outgrow(kernel: Kernel) -> set[Hashable]:
    failures = (Stop.of(op).failure for op in kernel.failures)
    return {failure.site for failure in failures if isinstance(failure, Overflow)}


def _boundless(staged: Staged, bounded: Staged) -> tuple[Kernel, KernelRunner]:
    """It gets its inputs from the guards of `bounded`, which also serves XLA and the user."""
    if bounded.own.parts or bounded.own.given:
        raise Unsupported("classes that each staging defines anew")
    a, b = (
        (x.guards, x.match.__code__, [y.type for y in x.program.inputs]) for x in (staged, bounded)
    )
    if a != b or _may_outgrow(kernel := Kernel(staged.program, staged.stores)):
        raise Unsupported("a program that depends on them")
    return kernel, _runner_of(kernel, staged, _largest(bounded))


def _largest(staged: Staged) -> float:
    """An array with more elements has a boundless capacity."""
    sizes = (size(x) for op in staged.program.body.walk() for x in (*op.inputs, *op.outputs))
    return 2 * max((x for x in sizes if x < BOUNDLESS >> 8), default=0) + 4096


def _runner_of(kernel: Kernel, staged: Staged, largest: float) -> KernelRunner:
    inputs = staged.program.inputs
    plan = staged.plan.with_failures(kernel.failures, kernel.polls, kernel.has_handlers)
    plan = plan.for_kernel()
    # A retry must find the arrays as they were, and so must the watch on a `host_call`. From a
    # copy, the host stores only what has changed.
    on_copies = bool(kernel.written) and (
        plan.may_outgrow or bool(plan.watched) or kernel.stores_more
    )
    if not on_copies:
        plan = dataclasses.replace(plan, writes=[x for x in plan.writes if x.key is not ...])
    copies = kernel.written if on_copies else ()
    own = {var: Layout(sizes=x.sizes) if var in copies else x for var, x in staged.layouts.items()}
    if staged.takes_any_size:
        fixed = [size(var) for var, x in own.items() if not any(x.sizes)]
        largest = min(largest, max([_FIXED, *fixed]) * 2)
    table = kernel.load(own, largest)

    return KernelRunner(
        plan,
        calling(machine.TARGET, staged.program.name),
        table,
        kernel,
        [(position, x.type.dtype) for position, x in enumerate(inputs) if x not in staged.layouts],
        [position for position, var in enumerate(inputs) if var in kernel.written],
        staged.stores if on_copies else None,
        kernel.module.accidents,
        len(staged.program.outputs),
    )
