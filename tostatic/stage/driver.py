"""Stages one call, again and again, until what it has guessed holds."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any

import jax
import numpy as np

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Fault, Refusal
from tostatic.ir.program import Block, Layout, Location, Op, Program, Var
from tostatic.runtime import storage
from tostatic.runtime.guards import Aspect, Matcher, Subject
from tostatic.runtime.plan import Ending, Plan, Write
from tostatic.runtime.steps import Build
from tostatic.sizes import formulas
from tostatic.sizes.capacity import reserving
from tostatic.stage import planning, survey
from tostatic.stage.arena import cells, visitors
from tostatic.stage.arrays import array_inputs
from tostatic.stage.core import (
    aliases,
    attempts,
    blame,
    calls,
    effort,
    flow,
    heap,
    locations,
    nesting,
    outside,
    protocol,
    recipes,
    trace,
)
from tostatic.stage.core.attempts import Later, OpenAxes, StandIns, attempt, caller, guards
from tostatic.stage.core.callees import Keywords
from tostatic.stage.core.lessons import (
    FOR_KERNEL,
    RECURSIVE,
    REFER,
    ROOMY,
    WHOLE_MASKS,
    Bet,
    Lessons,
    Restage,
)
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.remarks import Fate, notes
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax.jax_trace import JaxBuilder
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import error_modes, growth, open_sizes
from tostatic.stage.objects import own_classes, reflection
from tostatic.stage.python import clean_ups
from tostatic.stage.survey import Survey


@dataclasses.dataclass
class Staged:
    """A Program, its plan and its guards, with what only the compiler needs of a staging.

    stores: for each output that is the new contents of an outside array, that array's input.
    layouts: of the inputs that are NumPy's arrays.
    has_whole_masks: what a mask selects has room for all that it might.
    unbounded: the sites whose capacity is a mere guess. jax_inputs: those that are JAX's arrays.
    open_arrays: the inputs that have `open_sizes`. fixed_sizes: why others are not open.
    is_boundless: only a kernel can run it. is_roomy: its open sizes may have much padding.
    effort: what will have been wasted, if this too is thrown away.
    """

    program: Program
    plan: Plan
    match: Matcher
    captured: list[jax.Array]
    notes: list[tuple[Location, Fate]]
    guards: list[Subject]
    own: own_classes.OwnClasses
    stores: dict[int, int]
    layouts: dict[Var, Layout]
    has_whole_masks: bool
    unbounded: Set[Hashable]
    jax_inputs: Set[Var]
    is_boundless: bool
    open_sizes: list[open_sizes.Open]
    open_arrays: list[Var]
    fixed_sizes: dict[str, str]
    is_roomy: bool
    expects_kernel: bool
    effort: int = 0

    @property
    def takes_any_size(self) -> bool:
        return any(size.capacity == limits.OPEN for size in self.open_sizes)

    @property
    def needs_kernel(self) -> bool:
        return self.takes_any_size or self.is_boundless

    def change_builds(self, change: Callable[[Build], Build]) -> None:
        parts: list[Ending | Write] = [*self.plan.endings, *self.plan.writes]
        for part in parts:
            part.build = change(part.build)


@locations.timed()
def stage(
    function: object,
    args: Sequence[object],
    kwargs: Keywords,
    lessons: Lessons,
    later: Later,
    jax_as_numpy: bool = False,
    observe: Callable[[Survey], None] | None = None,
    has_kernels: bool = False,
    open_axes: OpenAxes | None = None,
    stand_ins: StandIns | None = None,
    wasted: int = 0,
) -> Staged:
    """Adds to `lessons`. A failure is a `Refusal`, whose traceback shows the user's calls.

    observe: is given a survey of the last attempt. wasted: by earlier stagings of this call.
    """
    first: Refusal | None = None
    before_inlining: Refusal | None = None
    dropped, cleans_up, hopes = lessons.dropped.copy(), False, False
    shared: dict[int, np.ndarray] = {}  # No lesson, because the next call's arrays may lie apart.
    wasted_at_first = 0
    while True:
        with attempts.fresh(lessons):
            try:
                effort.waste.amount = wasted
                protocol.load_adapters()
                # Once we are only hoping that unrolling helps, it must help soon.
                recording.builder = recording.root = JaxBuilder(limits.OPS // (20 if hopes else 1))
                caller.later, caller.jax_as_numpy = later, jax_as_numpy
                caller.has_kernels, array_inputs.arrays_in.shared = has_kernels, shared
                caller.open_axes, caller.stand_ins = open_axes, stand_ins or {}
                staged, arguments = _attempt(function, args, kwargs)
                staged.effort = wasted + effort.if_discarded()
                if observe:
                    observe(survey.of_this_attempt(arguments))
                return staged
            except (Restage, Refusal, Exception) as error:
                wasted += effort.if_discarded()
                if wasted > limits.WASTED_STEPS:
                    raise before_inlining or first or _as_refusal(error) from None
                if isinstance(error, Restage):
                    continue
                refusal = _as_refusal(error)
                if lessons.boundless:  # It has compiled with capacities, which will do.
                    raise refusal from None
                # Views in a list may be to blame for anything, and copies may do instead.
                blamed = [REFER] if REFER in attempt.guesses else blame.blamed(refusal)
                if open_sizes.give_way(refusal, blamed, blame.causes_of(refusal)):
                    continue
                if not blamed or blame.is_doubtful(refusal):
                    if not first:
                        first, wasted_at_first = refusal, wasted
                    is_hopeful = wasted - wasted_at_first <= limits.HOPEFUL_STEPS
                    blamed = blamed or refusal.remedies or blame.suspects(refusal) * is_hopeful
                    if FOR_KERNEL in attempt.guesses and not refusal.is_limit:
                        blamed = [FOR_KERNEL, *blamed * (not isinstance(refusal, Fault))]
                if not blamed and not refusal.is_limit:  # A list can hold None, but no poison.
                    blamed = [guess for guess in attempt.guesses if guess.bet is Bet.UNUSED]
                cleans_up |= interrupts.CLEAN_UP in attempt.guesses
                if not blamed and cleans_up and interrupts.CLEAN_UP not in lessons.dropped:
                    # Start afresh, and let Ctrl-C say that it has skipped that code.
                    first, lessons.dropped, blamed = None, dropped.copy(), [interrupts.CLEAN_UP]
                    hopes = False
                if not blamed and (blamed := blame.recursions(refusal)):
                    # Inlining them may do, with all the other guesses and the usual limits.
                    before_inlining = before_inlining or first or refusal
                    dropped |= {guess for guess in lessons.dropped if guess.bet in RECURSIVE}
                    first, lessons.dropped, hopes = None, dropped.copy(), False
                if not blamed:
                    raise before_inlining or first or refusal  # noqa: B904 (it has its own cause)
                hopes |= bool(first and {guess.bet for guess in blamed} - {Bet.TEXT, Bet.KERNEL})
                lessons.dropped.update(blamed)


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, Restage):
        refusal = limits.exceeded("WASTED_STEPS")
    elif isinstance(error, RecursionError):
        refusal = limits.exceeded("NESTING")
    else:
        refusal = Fault(error)
    origins = (getattr(x, "origin", None) for x in blame.roots(refusal) if is_tracer(x))
    refusal.origin = next(filter(None, origins), None)
    refusal.location = refusal.location or notes.last_line
    return refusal.with_traceback(error.__traceback__)


def _attempt(
    function: object, args: Sequence[object], kwargs: Keywords
) -> tuple[Staged, list[object]]:
    guards.equal(guards.args.through(len), len(args), Aspect("the number of arguments"))
    if kwargs:
        guards.equal(guards.kwargs.through(tuple), tuple(kwargs), Aspect("the keywords"))
    else:
        guards.fails(guards.kwargs, Aspect("the keywords"))
    x64 = guards.constant(jax.enable_x64).attribute("value")
    guards.equal(x64, caller.x64, Aspect("JAX's x64 setting"))
    with (
        recording.builder.installed(),
        reserving(growth.reserve),
        formulas.collecting(formulas.Formulas(trace.can_be_reused, recording.root.is_current)),
        error_modes.staging(),
    ):
        if attempt.lessons.is_for_kernel:
            outside.stage_for_kernel()
        visitors.begin()
        names = parameter_names(function, len(args))
        positional = [outside.bring(x, guards.args.item(i), names[i]) for i, x in enumerate(args)]
        named = {key: outside.bring(x, guards.kwargs.item(key), key) for key, x in kwargs.items()}
        callee = outside.bring(function, guards.function, getattr(function, "__name__", "self"))
        try:
            value = clean_ups.ending_of(lambda: calls.call(callee, *positional, **named))
        except flow.Dead:
            value = flow.ABORTED
        reflection.require_quiet_lookups()
        if changing := _numbers_also_written():
            attempt.lessons.varying |= changing
            raise Restage
        _require_namespaces_apart()
        visitors.note_walks()
        cells.require_room()
        attempt.lessons.numbers.update(outside.inputs.numbers)
        name = getattr(function, "__name__", type(function).__name__)
        staged = _finish(name, value)
        if staged.own.parts and nest.unbounded:  # A second staging would have other classes.
            outside.stage_for_kernel()
        open_sizes.remember()
        return staged, [*positional, *named.values()]


def parameter_names(function: Any, count: int) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return names + [f"args[{i}]" for i in range(len(names), count)]


def _finish(name: str, value: object) -> Staged:
    builder, recipe = recording.builder, recipes.Recipe(is_live=True)
    plan = planning.plan_for(value, recipe)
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
    own, tracers = own_classes.of_this_attempt(), [x for x, _ in captured]
    stores = {output: program.inputs.index(x) for output, x in recipe.stores.items()}
    return Staged(
        program, plan, match, tracers, notes.told, [x.what for x in guards.listed], own, stores,
        array_inputs.layouts(), WHOLE_MASKS in attempt.guesses, nest.unbounded,
        {x.ssa for x in inputs if id(x) in outside.inputs.jax_arrays}, nesting.is_boundless(),
        open_sizes.sizes.open, [x for x in array_inputs.arrays_in.open if x],
        {name: attempt.lessons.why_fixed.get(name, "") for name in open_sizes.sizes.fixed},
        ROOMY in attempt.guesses, outside.expects_kernel(),
    )  # fmt: skip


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
