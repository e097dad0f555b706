"""The end of a run: from its status and arrays to its writes, and its result or its exception."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NoReturn

import jax
import numpy as np

from tostatic.base.checks import check_p
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal, RunError
from tostatic.ir.failures import Overflow
from tostatic.ir.program import Location
from tostatic.runtime import tracebacks, write_back
from tostatic.runtime.plan import Ending, Plan, Standing, Stop
from tostatic.runtime.result_forms import Misfit
from tostatic.runtime.steps import Run
from tostatic.runtime.storage import UNREAD


class Outgrown(Exception):
    """A capacity or a form was too small. Nothing is written, so the call can be tried again."""

    def __init__(self, overflow: Overflow | Misfit, needed: int, location: Location | None) -> None:
        self.overflow, self.needed, self.location = overflow, needed, location


def end(plan: Plan, run: Run) -> object:
    """The result of a program that has run to its end."""
    endings = plan.endings
    ending = endings[0] if len(endings) == 1 else _reached(endings, run)
    if plan.writes:
        values = [write.build(run) for write in plan.writes]
        result = ending.build(run)
        write_back.store_all(plan.writes, values, run)
    else:
        result = ending.build(run)
    if ending.failure:
        _raise_in_its_context(result)
    return result


def end_early(
    plan: Plan, run: Run, stop: Stop, detail: int, host_error: BaseException | None
) -> NoReturn:
    """Store the writes that came before `stop`, and raise its exception."""
    if stop.standing is not Standing.NONE:
        stands = (stop.standing is Standing.ALL or x.key is ... for x in plan.writes)
        values = [x.build(run) if does else UNREAD for x, does in zip(plan.writes, stands)]
        write_back.store_all(plan.writes, values, run)
    if not stop.failure:
        assert host_error
        raise located(host_error, stop.location)
    error = located(stop.failure.exception(detail), stop.location)
    raise error.with_traceback(tracebacks.maker(stop.location)())


def stop_by_checks(stops: Iterable[Stop], status: Sequence[jax.Array]) -> None:
    """Hand the first failure on to whoever is tracing. status: its code and its detail."""
    for code, stop in enumerate(stops, 1):
        if stop.failure and not stop.is_poll:
            check_p.bind(status[0] != code, status[1], failure=stop.failure)


def end_by_checks(plan: Plan, run: Run) -> object:
    """As `end`, where a transformation hides which ending was reached."""
    returning = [ending for ending in plan.endings if not ending.failure]
    if len(returning) != 1:
        raise Refusal(
            "a result whose kind or shape depends on values, beneath a JAX transformation",
            "Return arrays of one shape on every path.",
        )
    for ending in plan.endings:
        if ending.failure:
            ok = ~raised if is_tracer(raised := ending.flag(run)) else np.bool_(not raised)
            check_p.bind(ok, np.int32(0), failure=ending.failure)
    write_back.store_all(plan.writes, [write.build(run) for write in plan.writes], run)
    return returning[0].build(run)


def _reached(endings: Sequence[Ending], run: Run) -> Ending:
    for ending in endings:
        if ending.flag(run):
            return ending
    raise RunError("the function has come to a loop that never ends")


def _raise_in_its_context(error: BaseException) -> NoReturn:
    """What the caller is handling belongs at the end of the chain, where `raise` puts it first."""
    chain = [error]
    while chain[-1].__context__ is not None and chain[-1].__context__ not in chain:
        chain.append(chain[-1].__context__)
    try:
        raise error
    finally:
        if chain[1:] and (handled := error.__context__) is not chain[1]:
            error.__context__ = chain[1]
            chain[-1].__context__ = None if handled in chain else handled
        del error, chain  # The traceback holds this frame.


def located(error: BaseException, where: Location | None) -> BaseException:
    """Only our own errors get the line in their message."""
    if isinstance(error, RunError) and where:
        error.args = (f'{error}\n  File "{where.file}", line {where.line}, in {where.function}',)
    return error
