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
from tostatic.runtime import storage
from tostatic.runtime.guards import Matcher, Source
from tostatic.runtime.plan import Ending, Plan, Write
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, UNREAD
from tostatic.sizes.capacity import reserving
from tostatic.stage import survey
from tostatic.stage.arrays import array_inputs, sharing
from tostatic.stage.core import (
    aliases,
    anatomy,
    attempts,
    blame,
    calls,
    choices,
    flow,
    guesses,
    heap,
    outside,
    protocol,
    recipes,
    trace,
)
from tostatic.stage.core.attempts import Later, attempt, caller, guards
from tostatic.stage.core.callees import Keywords
from tostatic.stage.core.lessons import REFER, Bet, Lessons, Restage
from tostatic.stage.core.records import VALUE, Choice, Leaving
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax.jax_trace import JaxBuilder
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import error_modes, growth, indices
from tostatic.stage.numbers.mixed import Mixed
from tostatic.stage.objects import own_classes, reflection
from tostatic.stage.survey import Survey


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
    kwargs: Keywords,
    lessons: Lessons,
    later: Later,
    jax_as_numpy: bool = False,
    observe: Callable[[Survey], None] | None = None,
) -> Staged:
    """Adds to `lessons`. A failure is a `Refusal`, whose traceback shows the user's calls.

    observe: is given a survey of the last attempt.
    """
    first: Refusal | None = None
    dropped, cleans_up = lessons.dropped.copy(), False
    shared: dict[int, Any] = {}  # No lesson, because the next call's arrays may lie apart.
    while True:
        with attempts.fresh(lessons):
            try:
                # Once we are only hoping that unrolling helps, it must help soon.
                protocol.load_adapters()
                recording.builder = recording.root = JaxBuilder(limits.OPS // (20 if first else 1))
                caller.later, caller.jax_as_numpy = later, jax_as_numpy
                array_inputs.arrays_in.shared = shared
                return _attempt(function, args, kwargs, observe)
            except Restage:
                continue
            except (Refusal, Exception) as error:
                refusal = _as_refusal(error)
                # Views in a list may be to blame for anything, and copies may do instead.
                guesses = [REFER] if REFER in attempt.guesses else blame.blamed(refusal)
                if not guesses:
                    first = first or refusal
                    guesses = blame.suspects(refusal)
                if not guesses and not refusal.is_limit:  # A list can hold None, but no poison.
                    guesses = [guess for guess in attempt.guesses if guess.bet is Bet.UNUSED]
                cleans_up |= interrupts.CLEAN_UP in attempt.guesses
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
    origins = (getattr(x, "origin", None) for x in blame.roots(refusal) if is_tracer(x))
    refusal.origin = next(filter(None, origins), None)
    refusal.location = refusal.location or notes.last_line
    return refusal.with_traceback(error.__traceback__)


def _attempt(function: Any, args: Sequence[Any], kwargs: Keywords, observe: Any) -> Staged:
    guards.equal(guards.args.through(len), len(args), "the number of arguments")
    if kwargs:
        guards.equal(guards.kwargs.through(tuple), tuple(kwargs), "the keywords")
    else:
        guards.fails(guards.kwargs, "the keywords")
    guards.equal(
        guards.constant(jax.enable_x64).attribute("value"), caller.x64, "JAX's x64 setting"
    )
    with recording.builder.installed(), reserving(growth.reserve), error_modes.staging():
        names = parameter_names(function, len(args))
        positional = [outside.bring(x, guards.args.item(i), names[i]) for i, x in enumerate(args)]
        named = {
            name: outside.bring(x, guards.kwargs.item(name), name) for name, x in kwargs.items()
        }
        callee = outside.bring(function, guards.function, getattr(function, "__name__", "self"))
        try:
            value = flow.block(lambda _: calls.call(callee, *positional, **named), "exceptions")
        except flow.Dead:
            value = flow.ABORTED
        reflection.require_quiet_lookups()
        if changing := _numbers_also_written():
            attempt.lessons.varying |= changing
            raise Restage
        _require_namespaces_apart()
        attempt.lessons.numbers.update(outside.inputs.numbers)
        staged = _finish(getattr(function, "__name__", type(function).__name__), value)
        if observe:
            observe(survey.of_this_attempt([*positional, *named.values()]))
        return staged


def parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = ()  # type: ignore[assignment]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"args[{i}]" for i in range(len(names), count)]


def _finish(name: str, value: Any) -> Staged:
    builder, recipe = recording.builder, recipes.Recipe(is_live=True)
    endings = _endings(value, True, recipe)
    writes = _writes(recipe)
    if writes or outside.objects.identity_matters:
        guards.distinct(_distinct_objects())
    if guesses.make(sharing.SHARE):
        array_inputs.require_apart()
    watched = outside.inputs.reads.watched(outside.objects.found)
    root = Op("block", blocks=[builder.root.block])
    builder.append(Op("exit", list(map(builder.atom, recipe.outputs)), attrs={"target": root}))
    root.outputs = [builder.variable(jax.typeof(x), frozenset()).ssa for x in recipe.outputs]
    aliases.settle_identities(builder)
    trace.finish_block(Block(ops=[root]), {})
    inputs = [tracer for tracer in builder.inputs if id(tracer) in outside.inputs.sources]
    captured = list(builder.captured.values())
    if captured and not caller.is_transformed:
        what = "a write from inside `lax.scan`, `jit` or the like to an object outside it"
        raise Refusal(what, "Return the new value from there.")
    program = Program(name, [x.ssa for x in (*inputs, *(x for _, x in captured))], root)
    match = guards.matcher([outside.inputs.sources[id(tracer)] for tracer in inputs])
    return Staged(
        program,
        Plan(endings, writes, outside.inputs.uses_jax, watched),
        match,
        [x for x, _ in captured],
        notes.told,
        [guard.what for guard in guards.listed],
        own_classes.of_this_attempt(),
    )


def _endings(value: Any, flag: Any, recipe: recipes.Recipe) -> list[Ending]:
    value = choices.narrow(value)
    if isinstance(value, Choice) and not isinstance(value, Mixed):
        both = indices.both
        return [
            x for own, option in value.options for x in _endings(option, both(flag, own), recipe)
        ]
    if isinstance(value, Leaving):
        if isinstance(error := value.value, Choice):
            options = tuple((own, Leaving(None, x)) for own, x in error.options)
            return _endings(Choice(options), flag, recipe)
        return [Ending(recipe.output(flag), recipe.of(error), recipes.fixed_failure(error))]
    return [] if value is flow.ABORTED else [Ending(recipe.output(flag), recipe.of(value))]


def _writes(recipe: recipes.Recipe) -> list[Write]:
    writes = []
    for buffer, first in outside.inputs.buffers:
        if not buffer.origin or buffer.value is first:
            continue
        line, path = outside.writes.lines.get((id(buffer), VALUE)), buffer.origin.path
        notes.last_line = line
        if caller.jax_as_numpy and not hasattr(buffer.origin.value, "flags"):
            what = f"a write to `{path}`, which is a JAX array and cannot change"
            raise Refusal(what, "Write to a `.copy()` of it, and return that.")
        target = guards.keep(buffer.origin.source)
        writes.append(
            Write(target, ..., recipe.output(choices.usable(heap.read(buffer, VALUE))), path, line)
        )
    changed = [x for x in outside.writes.places if not error_modes.is_restored(x)]
    places = [(x.owner, x.key) for x in changed if x.get() is not UNREAD]
    tails = [
        (x, None)
        for x, *_ in outside.writes.tails.values()
        if (id(x), None) in outside.writes.lines
    ]
    for owner, key in [*places, *tails]:
        notes.last_line = line = outside.writes.lines.get((id(owner), key))
        holder, field = (
            (outside.writes.tails[id(owner)][1], CONTENTS) if key is None else (owner, key)
        )
        found = outside.objects.found[id(owner)]
        path = f"{found.path}.{key}".lstrip(".") if isinstance(key, str) else found.path
        build = recipe.field(holder, field)
        name = outside.inputs.read_as.get((id(owner), key))
        before = guards.keep(name) if name else None
        writes.append(Write(guards.keep(found.source), key, build, path, line, before))
    return writes


def _numbers_also_written() -> set[str]:
    """Numbers that were taken as constants, though the program changes their places."""
    keys = ((id(place.owner), place.key) for place in outside.writes.places)
    return {path for key in keys for path in outside.inputs.constant_numbers.get(key, ())}


def _require_namespaces_apart() -> None:
    """An object's attributes and the items of its `__dict__` are different places to us."""
    owners = {key: x for key, x in outside.objects.found.items() if key in heap.journal.places}
    written = {id(place.owner) for place in outside.writes.places}
    for found in list(owners.values()):
        space = storage.namespace(found.value)
        if type(space) is not dict or space is found.value or not space:
            continue
        other = owners.setdefault(id(space), found)
        if other is not found and written & {id(found.value), id(other.value)}:
            what = f"a write to `{found.path}`, whose `__dict__` is `{other.path}`'s as well"
            raise Refusal(what, "Reach the attributes in one way only.")


def _distinct_objects() -> list[Source]:
    """The objects that the program takes to be different ones."""
    found = outside.objects.found
    known = [found[key] for key in outside.objects.staged if key in found]
    kinds: Any = np.ndarray, *{type(place.owner) for place in outside.writes.places}
    return [x.source for x in known if anatomy.is_object(x.value) or isinstance(x.value, kinds)]
