"""Joins a kernel to its plan, and to the XLA program that calls it."""

from __future__ import annotations

import dataclasses

from tostatic.backends.kernel import machine
from tostatic.backends.kernel.boundary import Layout
from tostatic.backends.kernel.lowering import Kernel
from tostatic.runtime.kernel_runner import KernelRunner, calling
from tostatic.stage.driver import Staged


def runner_of(kernel: Kernel, staged: Staged) -> KernelRunner:
    inputs = staged.program.inputs
    plan = staged.plan.with_failures(kernel.failures, kernel.polls, kernel.has_handlers)
    # A retry must find the arrays as they were, and so must the watch on a `host_call`. From a
    # copy, the host stores only what has changed.
    on_copies = bool(kernel.written) and (
        plan.may_outgrow or bool(plan.watched) or kernel.stores_more
    )
    if not on_copies:
        plan = dataclasses.replace(plan, writes=[x for x in plan.writes if x.key is not ...])
    own = {var: x for var, x in staged.layouts.items() if not (on_copies and var in kernel.written)}
    table = kernel.load({var: Layout(*layout) for var, layout in own.items()})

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
