"""Stages one call, again and again, until what it has guessed holds."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import jax

from tostatic import limits
from tostatic.errors import Refusal
from tostatic.guards import Matcher
from tostatic.ir.program import Block, Op, Program
from tostatic.numpy.probe import quiet
from tostatic.sizes.capacity import reserving
from tostatic.stage import anatomy, calls, flow, growth, join, loops, recipes
from tostatic.stage.heap import Heap
from tostatic.stage.outside import Outside
from tostatic.stage.recipes import Build
from tostatic.stage.state import Guess, Lessons, Restage, now
from tostatic.stage.trace import DATA, Builder, finish_block
from tostatic.stage.values import UNREAD, Choice, Poison, is_tracer


@dataclasses.dataclass
class Ending:
    """One way for the call to end. With a `failure`, it raises what `build` gives."""

    flag: Build
    build: Build
    failure: Any = None


@dataclasses.dataclass
class Write:
    """A write to an outside object. A `key` of None appends to a list, and `...` fills an array."""

    owner: int
    key: Any
    build: Build
    path: str


@dataclasses.dataclass
class Staged:
    """A Program, with all that the host does before and after it.

    arrays: the positions, among the kept objects, of the NumPy arrays that must not overlap.
    """

    program: Program
    match: Matcher
    endings: list[Ending]
    writes: list[Write]
    arrays: list[int]
    captured: list[Any]
    notes: list[Any]
    guards: list[str]
    uses_jax: bool


def stage(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], lessons: Lessons, **options: Any
) -> Staged:
    """Adds to `lessons`. A failure is a `Refusal`, whose traceback shows the user's calls."""
    first: Refusal | None = None
    while True:
        with now.staging(lessons):
            try:
                # Once we are only hoping that unrolling helps, it must help soon.
                return _attempt(
                    function, args, kwargs, limits.OPS // (20 if first else 1), **options
                )
            except Restage:
                continue
            except (Refusal, Exception) as error:
                refusal = _as_refusal(error)
                if not (guesses := _blamed(refusal)):
                    first = first or refusal
                    guesses = _suspects(refusal)
                if not guesses:
                    raise first or refusal from None
                lessons.dropped.update(guesses)


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, RecursionError):
        refusal = limits.exceeded("NESTING")
    else:
        problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        advice = "Write this step another way, or move it into `tostatic.host_call`."
        refusal = Refusal(f"this step, on which the compiler failed ({problem})", advice)
        refusal.__context__ = error
    tracers = [
        leaf
        for leaf in anatomy.leaves(
            getattr(refusal.culprit, "data", refusal.culprit)
            if type(refusal.culprit).__name__ == "Operand"
            else refusal.culprit
        )
    ]
    refusal.origin = next(
        filter(None, (getattr(x, "origin", None) for x in tracers if is_tracer(x))), None
    )
    return refusal.with_traceback(error.__traceback__)


def _needs(value: Any) -> frozenset[Any]:
    if isinstance(value, Poison) or is_tracer(value):
        return getattr(value, "needs", frozenset())
    found = anatomy.parts(value)
    children = found.children if found else ()
    if type(value).__name__ in ("Operand", "Padded"):
        children = (value.data, getattr(value, "sizes", None))
    elif type(value).__name__ == "Buffer":
        children = (value.value,)
    return frozenset().union(*map(_needs, children))


def _blamed(refusal: Refusal) -> list[Guess]:
    """The guesses without which the culprit would have been a constant."""
    needs = _needs(refusal.culprit)
    if DATA <= needs and not isinstance(refusal.culprit, Poison):
        return []
    return list(needs - DATA - now.lessons.dropped)


def _suspects(refusal: Refusal) -> list[Guess]:
    """The guesses without which the refusal might not come: the nearest loop, or all short ones."""
    if refusal.is_limit:
        return []
    most = loops.HANDFUL if DATA <= _needs(refusal.culprit) else limits.UNROLLED_TRIPS
    made = [x for x in now.guesses if x.kind in ("roll", "number", "merge") and x.trips <= most]
    for site in refusal.loops:
        if around := [guess for guess in made if guess.kind == "roll" and guess.subject == site]:
            return around
    return [guess for guess in made if guess.trips <= loops.HANDFUL]


def _attempt(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], ops: int, jax_as_numpy: bool
) -> Staged:
    now.trace, now.heap, now.flow = Builder(ops), Heap(), flow.Flow()
    outside = now.outside = Outside(jax_as_numpy)
    outside.require_settings(len(args), tuple(kwargs))
    with now.trace.current(), reserving(growth.reserve), quiet():
        names = _parameter_names(function, len(args))
        positional = [outside.bring(x, f"args[{i}]", names[i]) for i, x in enumerate(args)]
        named = {name: outside.bring(x, f"kwargs[{name!r}]", name) for name, x in kwargs.items()}
        callee = outside.bring(function, "function", getattr(function, "__name__", "self"))
        try:
            value = now.flow.block(lambda _: calls.call(callee, *positional, **named), "exceptions")
        except flow.Dead:
            value = flow.ABORTED
        if changing := outside.numbers_also_written():
            now.lessons.varying |= changing
            raise Restage
        now.lessons.numbers.update(outside.numbers)
        return _finish(getattr(function, "__name__", type(function).__name__), value)


def _parameter_names(function: Any, count: int) -> list[str]:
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
    is_written = any(write.key is Ellipsis for write in writes)
    arrays = [
        outside.guards.keep(buffer.origin.name)
        for buffer, _ in outside.buffers
        if is_written and buffer.origin
    ]
    root = Op("block", blocks=[trace.root.block])
    trace.append(Op("exit", list(map(trace.atom, recipe.outputs)), attrs={"target": root}))
    root.outputs = [trace.variable(jax.typeof(x), frozenset()).var for x in recipe.outputs]
    join.settle_identities(trace)
    finish_block(Block(ops=[root]), {})
    inputs = [tracer for tracer in trace.inputs if id(tracer) in outside.sources]
    captured = list(trace.captured.values())
    program = Program(name, [x.var for x in (*inputs, *(x for _, x in captured))], root)
    match = outside.guards.finish([outside.sources[id(tracer)] for tracer in inputs])
    return Staged(
        program,
        match,
        endings,
        writes,
        arrays,
        [x for x, _ in captured],
        now.flow.notes,
        outside.guards.described,
        outside.uses_jax,
    )


def _endings(value: Any, flag: Any, recipe: recipes.Recipe) -> list[Ending]:
    value = now.flow.narrow(value)
    if isinstance(value, Choice):
        both = join.numbers.both
        return [
            x for own, option in value.options for x in _endings(option, both(flag, own), recipe)
        ]
    if isinstance(value, flow.Leaving):
        if isinstance(error := value.value, Choice):
            return _endings(
                Choice(tuple((own, flow.Leaving(None, x)) for own, x in error.options)),
                flag,
                recipe,
            )
        return [Ending(recipe.output(flag), recipe.of(error), recipes.fixed_failure(error))]
    return [] if value is flow.ABORTED else [Ending(recipe.output(flag), recipe.of(value))]


def _writes(recipe: recipes.Recipe) -> list[Write]:
    outside, writes = now.outside, []
    for buffer, first in outside.buffers:
        if buffer.origin and (data := buffer.data) is not first:
            if outside.jax_as_numpy and not hasattr(buffer.origin.value, "flags"):
                what = f"a write to `{buffer.origin.path}`, which is a JAX array and cannot change"
                raise Refusal(what, "Write to a `.copy()` of it, and return that.")
            writes.append(
                Write(
                    outside.guards.keep(buffer.origin.name),
                    ...,
                    recipe.output(data),
                    buffer.origin.path,
                )
            )
    places = [
        (x.owner, x.key, recipe.field(x.owner, x.key))
        for x in outside.written
        if x.get() is not UNREAD
    ]
    places += [
        (items, None, recipe.of(now.heap.read(tail, join.CONTENTS)))
        for items, tail in outside.tails.values()
    ]
    for owner, key, build in places:
        found = outside.found[id(owner)]
        path = f"{found.path}.{key}".lstrip(".") if isinstance(key, str) else found.path
        writes.append(Write(outside.guards.keep(found.name), key, build, path))
    return writes
