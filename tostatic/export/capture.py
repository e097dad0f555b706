"""Stages one entry point for export, and refuses what only a live process could run."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import re
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tostatic.api import input_specs, reports
from tostatic.api.function import LATER, BoundFunction, StaticFunction
from tostatic.api.input_specs import Sizes
from tostatic.backends import subnormals
from tostatic.backends.interface import Target
from tostatic.backends.xla import reuse
from tostatic.backends.xla.lowering import lower
from tostatic.base import dtypes, flax_internals, jax_internals, limits
from tostatic.base.spec import InputSpec
from tostatic.errors import ConversionError, Fault, Refusal, our_fault
from tostatic.export import state_forms
from tostatic.export.nests import map_nest
from tostatic.export.state_forms import StateForm
from tostatic.ir.failures import Overflow
from tostatic.ir.ops import is_polled
from tostatic.ir.program import Location
from tostatic.passes.dead_code import drop_dead_code
from tostatic.runtime import donation, launching
from tostatic.stage import driver
from tostatic.stage.arrays import sharing
from tostatic.stage.core.lessons import SHORT_STACKS, Bet, Guess, Lessons
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import error_modes
from tostatic.stage.survey import Survey

Maker = Callable[[InputSpec], object]  # Gives what stands for a spec among the arguments.
_PLAIN = (bool, int, float, str, types.NoneType)
# What a platform, a format or an open size cannot do is never reported as one of these.
_SLIPS = (AssertionError, AttributeError, LookupError, NameError, RecursionError)


class EntryPoint:
    """A function, and the arguments that it is exported for.

    specs: a nest for each argument, by name. The first `positional` are passed by position.
    sizes: what stands for the open ones in its first program. state: the form that it is for.
    """

    def __init__(self, function: Any, input_spec: Any) -> None:
        compiled = function.__func__ if isinstance(function, BoundFunction) else function
        self.jax_as_numpy, self.sizes, self.state = False, Sizes(), StateForm()
        if isinstance(compiled, StaticFunction):
            options, function = compiled._static.options, function.__wrapped__
            input_spec = options["input_spec"] if input_spec is None else input_spec
            self.jax_as_numpy = options["arrays"] == "numpy"
        if not callable(function):
            raise TypeError(f"save needs something to call, not a {type(function).__name__}")
        inner = function.func if isinstance(function, functools.partial) else function
        self.function, self.name = function, getattr(inner, "__name__", type(inner).__name__)
        is_named = isinstance(input_spec, Mapping)
        if not is_named and not isinstance(input_spec, (list, tuple, types.NoneType)):
            raise TypeError(f"input_spec must be a list or a dict, not {input_spec!r:.60}")
        bind = inspect.signature(function).bind
        try:
            bound = bind(**input_spec) if is_named else bind(*input_spec or ())
        except TypeError as error:
            raise TypeError(f"input_spec does not fit `{self.name}`: {error}") from None
        self.positional = len(bound.args)
        names = driver.parameter_names(function, self.positional)
        defaults = {k: x.default for k, x in bound.signature.parameters.items()}
        self.given = {**dict(zip(names, bound.args)), **bound.kwargs}
        self.specs = map_nest(input_specs.as_spec, self.given)
        self.defaults = {k: defaults[k] for k in self.given if type(defaults.get(k, ...)) in _PLAIN}

    def for_state(self, state: StateForm) -> EntryPoint:
        other, has_lists = copy.copy(self), any(map(state_forms.needs_room, state.values()))
        other.state, other.sizes = state, Sizes(room=limits.FIRST_ROOM * has_lists)
        return other

    def _stand_ins(self, make: Maker) -> list[object]:
        return [state_forms.stand_in(form, make) for form in self.state.values()]

    def arguments(self, make: Maker, nest: object = None) -> tuple[list[Any], dict[str, Any]]:
        given = map_nest(lambda x: make(x) if isinstance(x, InputSpec) else x, nest or self.specs)
        pairs = list(given.items())
        return [x for _, x in pairs[: self.positional]], dict(pairs[self.positional :])

    def size_names(self) -> list[str]:
        shapes, named = list[list[int | str]](), self.sizes.namer()
        self.arguments(note := lambda spec: shapes.append(named(spec)))
        self._stand_ins(note)
        return list({n: None for shape in shapes for n in shape if isinstance(n, str)})

    def stage(
        self, lessons: Lessons, sizes: Sizes, observe: Callable[[Survey], None] | None = None
    ) -> driver.Staged:
        args, kwargs = self.arguments(make := sizes.placeholders())
        state = dict(zip(self.state, zip(self._stand_ins(make), self._stand_ins(sizes.probes()))))
        lessons.dropped.add(sharing.SHARE)  # A file has each array apart, and checks that itself.
        lessons.dropped.add(error_modes.CALLERS)
        lessons.dropped.add(SHORT_STACKS)  # A file cannot be staged again with more room.
        options = LATER, self.jax_as_numpy, observe
        return driver.stage(self.function, args, kwargs, lessons, *options, stand_ins=state)

    def can_stage(self, lessons: Lessons, sizes: Sizes) -> bool:
        with contextlib.suppress(Refusal):
            return bool(self.stage(lessons.copy(), sizes))
        return False

    def readable(self, path: str) -> str:
        """A weight's path, as the function's own code would write it."""
        if isinstance(self.function, functools.partial):
            names = driver.parameter_names(self.function.func, len(self.function.args))
            path = re.sub(r"^self\.args\[(\d+)\]", lambda found: names[int(found[1])], path)
            path = re.sub(r"^self\.keywords\['(\w+)'\]", r"\1", path)
        return re.sub(r"\._?raw_value$", "", re.sub(r"^[\w.]+\.__self__", "self", path))

    def error(self, refusal: Refusal, where: Location | None = None) -> ConversionError:
        """The refusal, at `where` or else at the line that it came from."""
        return reports.conversion_error(refusal, self.function, "export", where)


class Capture:
    """One staging, with the notes that it took of the outside world.

    polls: whether Ctrl-C is to stop its loops. runs_unpolled: some that may be long do not look.
    probes: real arrays in place of the specs, in their order.
    leaves: as `state_forms.after_this_attempt` gives it.
    replaced: as `donation.positions` gives it.
    inputs, kept: what a call with the probes gives the program and the recipes.
    """

    def __init__(
        self,
        source: EntryPoint,
        lessons: Lessons,
        gradients: bool,
        polls: bool,
        is_portable: bool = False,
        sizes: Sizes | None = None,
    ) -> None:
        if launching.is_forked:
            raise source.error(Refusal(f"anything {launching.FORKED}", launching.SPAWN))
        if jax_internals.is_tracing():
            what = "a function from inside a compiled one or a JAX transformation"
            raise source.error(Refusal(what, "Save it outside."))
        self.source, self.lessons, self.gradients, self.polls = source, lessons, gradients, polls
        self.is_portable, self.sizes = is_portable, sizes or source.sizes
        if not polls:
            lessons.dropped.add(interrupts.HANDLE)
        self.probes: list[tuple[object, InputSpec]] = []
        self.replaced: dict[int, int] = {}
        self.staged = self._stage(may_tie=not sizes)
        # NNX notes on each module which trace it belongs to. A saved program has no modules.
        plan = self.staged.plan
        plan.writes = [x for x in plan.writes if x.key != flax_internals.STATE_FIELD]
        # Beneath a gradient, only state that `with_weights` has copied can be replaced.
        self.is_final = not gradients or not all(isinstance(x.key, str) for x in plan.writes)
        try:
            self._optimise(polls and self.is_final)
        except ConversionError:
            if interrupts.HANDLE not in lessons.dropped:
                raise
            self._optimise(False)  # With no way out by Ctrl-C, a list may prove to be bounded.
        self.args, self.kwargs = source.arguments(self.prober())
        found = self.staged.match(source.function, tuple(self.args), self.kwargs)
        if isinstance(found, str):
            what = f"a function that reads `{found}`, which changes each time it is read"
            raise source.error(Refusal(what, "Pass its value as an argument."))
        self.inputs, self.kept = found

    def _optimise(self, polls: bool) -> None:
        try:
            with our_fault():
                program = drop_dead_code(self.staged.program)
                replaced, is_ours = self.staged.plan.replaced, not self.is_portable
                keeps = is_ours and subnormals.matter(program, self.staged.plan)
                target = Target(self.is_final, polls, None, self.is_portable, False, keeps)
                lowered = lower(program, target)
                if (
                    self.is_final
                    and is_ours
                    and donation.are_enough([x.input.type for x in replaced])
                ):
                    replaced = reuse.arrange(lowered.program, program, replaced)
                    self.replaced = donation.positions(replaced, lowered.program)
        except Refusal as refusal:
            raise self.source.error(refusal) from None
        self.program, self.checks = lowered.program, lowered.failures
        self.lowered = lowered
        self.plan = self.staged.plan.with_failures(self.checks, lowered.polls, lowered.has_handlers)
        self.runs_unpolled = not polls and any(map(is_polled, program.body.walk()))
        self._require_self_contained()

    def _stage(self, may_tie: bool) -> driver.Staged:
        """may_tie: whether the open first axes are to be made equal, if the function needs that."""
        source, lessons = self.source, self.lessons.copy()
        try:
            return source.stage(self.lessons, self.sizes, self._observe)
        except Refusal as refusal:
            is_fixable = may_tie and not self.sizes.room and source.size_names()
            if not (is_fixable and source.can_stage(lessons, Sizes(sample=dtypes.STAND_IN))):
                raise source.error(refusal) from None
            if self.sizes.has_one_batch:
                refusal.advice = "Give fixed sizes in `input_spec`, or one name to equal sizes."
                raise source.error(refusal) from None
        self.sizes = source.sizes = Sizes(has_one_batch=True)
        self.lessons = lessons
        return self._stage(may_tie)

    def again(self, lessons: Lessons, sizes: Sizes | None = None) -> Capture:
        sizes = sizes or self.sizes
        gradients = self.gradients and not sizes.least  # A transformation needs no padding.
        return Capture(self.source, lessons, gradients, self.polls, self.is_portable, sizes)

    @property
    def growing(self) -> set[Hashable]:
        """The sites whose capacity is a mere guess, and may be outgrown."""
        sites = {x.failure.site for x in self.plan.stops if isinstance(x.failure, Overflow)}
        return sites & self.survey.unbounded

    def for_strict_callers(self) -> Capture | None:
        """The same with the checks that `np.errstate` or a filter may ask for, if it has any."""
        if not self.survey.asked.matters:
            return None
        if sum(1 for _ in self.program.body.walk()) > limits.CHECKED_OPS:
            raise self.source.error(limits.exceeded("CHECKED_OPS"))
        lessons = self.lessons.copy()
        lessons.dropped.add(error_modes.DEFAULT)
        strict = self.again(lessons)
        used = (atom for op in strict.program.body.walk() for atom in op.inputs)
        return strict if strict.survey.asked.answers.ssa in used else None

    def depends_on_layout(self) -> bool:
        """Whether it writes to what NumPy makes a view only of a C-contiguous array."""
        lessons = self.lessons.copy()
        lessons.dropped.add(Guess(Bet.LAYOUT))
        return bool(self.survey.buffers) and not self.source.can_stage(lessons, self.sizes)

    def _observe(self, survey: Survey) -> None:
        self.survey, self.leaves = survey, state_forms.after_this_attempt()

    def prober(self) -> Maker:
        """Gives a real array for each spec in turn."""
        make = self.sizes.probes()

        def probe(spec: InputSpec) -> object:
            self.probes.append((array := make(spec), spec))
            return array

        return probe

    def _require_self_contained(self) -> None:
        for op in self.checks:
            if op.name == "host_call":
                what = f"a call of `{op.attrs['function']}`, which needs Python at run time"
                advice = (
                    "Return the values and call it outside. For random numbers, pass a key of "
                    "`jax.random` or the numbers themselves."
                )
                raise self.source.error(Refusal(what, advice), op.location)

    def lowering_error(self, error: Exception, target: str, advice: str) -> ConversionError:
        for op in self.program.body.walk():
            if op.attrs.get("effects") or "callback" in str(op.attrs.get("primitive")):
                what = "a callback or a print of JAX's, which needs Python at run time"
                return self.source.error(Refusal(what, "Return the values instead."), op.location)
        if isinstance(error, _SLIPS):
            return self.source.error(Fault(error, f"this function {target}"))
        problem = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.300}"
        return self.source.error(Refusal(f"this function {target} ({problem})", advice))
