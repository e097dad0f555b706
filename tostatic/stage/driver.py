"""Stages one call, again and again, until what it has guessed holds."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Fault, Refusal
from tostatic.ir.program import Block, Op, Program
from tostatic.runtime.guards import Matcher
from tostatic.runtime.plan import Ending, Plan, Write
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, UNREAD
from tostatic.sizes.capacity import reserving
from tostatic.stage import (
    blame,
    calls,
    error_modes,
    flow,
    growth,
    interrupts,
    join,
    numbers,
    own_classes,
    recipes,
    reflection,
    sharing,
)
from tostatic.stage.arrays import VALUE
from tostatic.stage.heap import Heap
from tostatic.stage.outside import Found, Outside
from tostatic.stage.state import REFER, Lessons, Restage, now
from tostatic.stage.trace import Builder, finish_block
from tostatic.stage.values import Choice, Mixed


@dataclasses.dataclass
class Staged:
    """A Program, its plan and its guards, with what only the compiler needs of a staging."""

    program: Program
    plan: Plan
    match: Matcher
    captured: list[Any]
    notes: list[Any]
    guards: list[str]
    own: own_classes.Own

    def change_builds(self, change: Callable[[Build], Build]) -> None:
        parts: list[Ending | Write] = [*self.plan.endings, *self.plan.writes]
        for part in parts:
            part.build = change(part.build)


def stage(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    lessons: Lessons,
    jax_as_numpy: bool = False,
    observe: Callable[[list[Any]], None] | None = None,
) -> Staged:
    """Adds to `lessons`. A failure is a `Refusal`, whose traceback shows the user's calls.

    observe: is given the staged arguments at the end, while `now` still tells what was read.
    """
    first: Refusal | None = None
    dropped, cleans_up = lessons.dropped.copy(), False
    shared: dict[int, Any] = {}  # No lesson, because the next call's arrays may lie apart.
    while True:
        with now.staging(lessons):
            try:
                # Once we are only hoping that unrolling helps, it must help soon.
                now.trace = Builder(limits.OPS // (20 if first else 1))
                now.heap, now.flow = Heap(), flow.Flow()
                now.outside = Outside(jax_as_numpy, shared)
                return _attempt(function, args, kwargs, observe)
            except Restage:
                continue
            except (Refusal, Exception) as error:
                refusal = _as_refusal(error)
                # Views in a list may be to blame for anything, and copies may do instead.
                guesses = [REFER] if REFER in now.guesses else blame.blamed(refusal)
                if not guesses:
                    first = first or refusal
                    guesses = blame.suspects(refusal)
                if not guesses and not refusal.is_limit:  # A list can hold None, but no poison.
                    guesses = [guess for guess in now.guesses if guess.kind == "unused"]
                cleans_up |= interrupts.CLEAN_UP in now.guesses
                if not guesses and cleans_up and interrupts.CLEAN_UP not in lessons.dropped:
                    # Start afresh, and let Ctrl-C say that it has skipped that code.
                    first, lessons.dropped, guesses = None, dropped.copy(), [interrupts.CLEAN_UP]
                if not guesses:
                    raise first or refusal  # noqa: B904 (it has its own cause)
                lessons.dropped.update(guesses)


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, RecursionError):
        refusal = limits.exceeded("NESTING")
    else:
        refusal = Fault(error)
    origins = (getattr(x, "origin", None) for x in blame.causes(refusal) if is_tracer(x))
    refusal.origin = next(filter(None, origins), None)
    refusal.location = refusal.location or now.flow.last_line
    return refusal.with_traceback(error.__traceback__)


def _attempt(function: Any, args: Sequence[Any], kwargs: dict[str, Any], observe: Any) -> Staged:
    outside = now.outside
    outside.require_settings(len(args), tuple(kwargs))
    with now.trace.current(), reserving(growth.reserve), error_modes.staging():
        names = parameter_names(function, len(args))
        positional = [outside.bring(x, f"args[{i}]", names[i]) for i, x in enumerate(args)]
        named = {name: outside.bring(x, f"kwargs[{name!r}]", name) for name, x in kwargs.items()}
        callee = outside.bring(function, "function", getattr(function, "__name__", "self"))
        try:
            value = now.flow.block(lambda _: calls.call(callee, *positional, **named), "exceptions")
        except flow.Dead:
            value = flow.ABORTED
        reflection.require_quiet_lookups()
        if changing := outside.numbers_also_written():
            now.lessons.varying |= changing
            raise Restage
        outside.require_namespaces_apart()
        now.lessons.numbers.update(outside.numbers)
        staged = _finish(getattr(function, "__name__", type(function).__name__), value)
        if observe:
            observe([*positional, *named.values()])
        return staged


def parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = ()  # type: ignore[assignment]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"args[{i}]" for i in range(len(names), count)]


def _finish(name: str, value: Any) -> Staged:
    trace, outside, recipe = now.trace, now.outside, recipes.Recipe(is_live=True)
    endings = _endings(value, True, recipe)
    writes = _writes(recipe)
    if writes or outside.identity_matters:
        outside.guards.require_distinct(outside.distinct_objects())
    if now.guess(sharing.SHARE):
        _require_apart()
    watched = outside.reads.watched()
    root = Op("block", blocks=[trace.root.block])
    trace.append(Op("exit", list(map(trace.atom, recipe.outputs)), attrs={"target": root}))
    root.outputs = [trace.variable(jax.typeof(x), frozenset()).ssa for x in recipe.outputs]
    join.settle_identities(trace)
    finish_block(Block(ops=[root]), {})
    inputs = [tracer for tracer in trace.inputs if id(tracer) in outside.sources]
    captured = list(trace.captured.values())
    if captured and not now.is_transformed:
        what = "a write from inside `lax.scan`, `jit` or the like to an object outside it"
        raise Refusal(what, "Return the new value from there.")
    program = Program(name, [x.ssa for x in (*inputs, *(x for _, x in captured))], root)
    match = outside.guards.finish([outside.sources[id(tracer)] for tracer in inputs])
    return Staged(
        program,
        Plan(endings, writes, outside.uses_jax, watched),
        match,
        [x for x, _ in captured],
        now.flow.notes,
        outside.guards.described,
        outside.own,
    )


def _require_apart() -> None:
    """No array that the program writes to may overlap another of its inputs."""
    outside, guards = now.outside, now.outside.guards
    found, targets = list[Found](), []
    for buffer, first in outside.buffers:
        if buffer.origin and isinstance(buffer.origin.value, np.ndarray):
            if buffer.value is not first:
                line = outside.write_lines.get((id(buffer), VALUE))
                targets.append(sharing.Target(len(found), buffer.origin.path, line))
            found.append(buffer.origin)
    if not targets or len(found) < 2:
        return
    if bases := sharing.bases_to_share(targets, [x.value for x in found]):
        outside.shared.update(bases)
        raise Restage
    ask, names = guards.constant(sharing.bases_to_share), ", ".join(x.name for x in found)
    guards.require(f"not {ask}({guards.constant(targets)}, [{names}])", "which arrays overlap")


def _endings(value: Any, flag: Any, recipe: recipes.Recipe) -> list[Ending]:
    value = now.flow.narrow(value)
    if isinstance(value, Choice) and not isinstance(value, Mixed):
        both = numbers.both
        return [
            x for own, option in value.options for x in _endings(option, both(flag, own), recipe)
        ]
    if isinstance(value, flow.Leaving):
        if isinstance(error := value.value, Choice):
            options = tuple((own, flow.Leaving(None, x)) for own, x in error.options)
            return _endings(Choice(options), flag, recipe)
        return [Ending(recipe.output(flag), recipe.of(error), recipes.fixed_failure(error))]
    return [] if value is flow.ABORTED else [Ending(recipe.output(flag), recipe.of(value))]


def _writes(recipe: recipes.Recipe) -> list[Write]:
    outside, writes = now.outside, []
    for buffer, first in outside.buffers:
        if not buffer.origin or buffer.value is first:
            continue
        line, path = outside.write_lines.get((id(buffer), VALUE)), buffer.origin.path
        now.flow.last_line = line
        if outside.jax_as_numpy and not hasattr(buffer.origin.value, "flags"):
            what = f"a write to `{path}`, which is a JAX array and cannot change"
            raise Refusal(what, "Write to a `.copy()` of it, and return that.")
        target = outside.guards.keep(buffer.origin.name)
        writes.append(Write(target, ..., recipe.output(buffer.data), path, line))
    changed = [x for x in outside.written if not error_modes.is_restored(x)]
    places = [(x.owner, x.key) for x in changed if x.get() is not UNREAD]
    tails = [(x, None) for x, *_ in outside.tails.values() if (id(x), None) in outside.write_lines]
    for owner, key in [*places, *tails]:
        now.flow.last_line = line = outside.write_lines.get((id(owner), key))
        holder, field = (outside.tails[id(owner)][1], CONTENTS) if key is None else (owner, key)
        found = outside.found[id(owner)]
        path = f"{found.path}.{key}".lstrip(".") if isinstance(key, str) else found.path
        build = recipe.field(holder, field)
        name = outside.read_as.get((id(owner), key))
        before = outside.guards.keep(name) if name else None
        writes.append(Write(outside.guards.keep(found.name), key, build, path, line, before))
    return writes
