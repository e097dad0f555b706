"""JAX arrays that are weakly typed on some paths only.

Such an array is a strongly typed tracer, with a flag that tells when it is weak. A step that hands
it to JAX is staged both ways. Nearly always the two compute alike, so the step needs no branch,
and only passes the flag on to the results that would be weak.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax

from tostatic.base import dtypes, jaxprs
from tostatic.base.dtypes import is_tracer
from tostatic.runtime import number_types, steps
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.stage.core import anatomy, flow, heap, protocol
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.join import Join
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, scalars

P = ParamSpec("P")
V = TypeVar("V")


class _Mark(NamedTuple):
    """It holds the tracer, so that no id is used again. serial: how many marks are older."""

    data: jax.Array
    flag: Flag
    serial: int


class Flagged(NamedTuple):
    """A marked array on its way into a list, with its flag as the path there knew it."""

    data: jax.Array
    flag: Flag

    @property
    def variants(self) -> tuple[Variant, ...]:
        """If it is a number."""
        answers = [True] if self.flag is True else [True, False]
        return number_types.united(Variant(jax.Array, self.data.dtype, x) for x in answers)

    def as_number(self) -> object:
        weak, strong = (unmarked(self.data, is_weak) for is_weak in (True, False))
        if not is_tracer(self.flag):
            return weak
        return mixed.Mixed(((self.flag, weak), (~self.flag, strong)), strong)


class _Step(NamedTuple):
    """marks: how many there were when it began. met: the flags of those that JAX has been given."""

    marks: int
    met: dict[int, Flag]


class _WeakMarks(PerAttempt):
    """by_id: by the id of a tracer. steps: those that are being staged, the outermost first."""

    def __init__(self) -> None:
        self.by_id: dict[int, _Mark] = {}
        self.steps: list[_Step] = []


marks = _WeakMarks()


def mark(value: object, flag: Flag) -> None:
    data = scalars.padded_of(value)
    marks.by_id.setdefault(id(data), _Mark(data, flag, len(marks.by_id)))


def flag_of(value: object, moment: int | None = None) -> Flag:
    """Whether a JAX array is weak."""
    if found := marks.by_id.get(id(scalars.padded_of(value))):
        known = flow.known(found.flag, moment)
        return found.flag if known is None else known
    return jax.typeof(scalars.padded_of(value)).weak_type


def is_marked(value: object) -> bool:
    """Whether it is weak though its tracer does not say so, or may be."""
    return id(scalars.padded_of(value)) in marks.by_id and flag_of(value) is not False


def flagged(value: Any, moment: int) -> object:
    flag = id(value) in marks.by_id and flag_of(value, moment)
    return value if flag is False else Flagged(value, flag)


def unmarked(value: object, is_weak: bool) -> Any:
    data = scalars.padded_of(value)
    return scalars.padded_like(dtypes.cast(data, data.dtype, is_weak), value)


def built(value: object, recipe: Recipe) -> Build:
    """For a marked result. Where a transformation hides the flag, it is the strong one."""
    if (flag := flag_of(value)) is True:
        return recipe.of(unmarked(value, True))
    strong, weak = (recipe.of(unmarked(value, is_weak)) for is_weak in (False, True))
    flags = map(recipe.output, (False, flag))
    return functools.partial(steps.choice, list(zip(flags, (strong, weak))))


def after_join(join: Join, sources: Sequence[Arrival], merged: V) -> V:
    """Mark the array that `sources` have merged into, if some of them may be weak."""
    for _, array in mixed.options(merged):
        if not scalars.is_jax(array) or array is sources[0].value or flag_of(array) is True:
            continue
        data = scalars.padded_of(array)
        weak = [
            source._replace(flags=(*source.flags, *filter(is_tracer, (taken, flag))))
            for source in sources
            for taken, option in mixed.options(source.value)
            if scalars.is_jax(option) and scalars.padded_of(option).dtype == data.dtype
            if data.ndim or id(option) in marks.by_id  # Else it has its own option.
            if (flag := flag_of(option, source.path.moment)) is not False
        ]
        if weak:
            mark(array, join.flag(weak))
    return merged


def as_jax_sees(value: object) -> Any:
    """`value` on its way to JAX. While its flag is open it goes as strong, and the step is told."""
    if not is_marked(value):
        return value
    if (flag := flag_of(value)) is not True:
        # The outermost step decides for the callbacks inside it, which cannot give a flag back.
        serial = marks.by_id[id(scalars.padded_of(value))].serial
        if not (step := next((x for x in marks.steps if serial < x.marks), None)):
            return value
        step.met[id(flag)] = flag
    return unmarked(value, flag is True)


class _Footprint(NamedTuple):
    """work: what a step computes, in which dtypes. parts: all that it has given or written."""

    work: collections.Counter[Hashable]
    parts: list[object]

    def is_like(self, other: _Footprint) -> bool:
        is_same_size = self.work == other.work and len(self.parts) == len(other.parts)
        return is_same_size and all(map(_are_alike, self.parts, other.parts))


def both_ways(function: Callable[P, V]) -> Callable[P, V]:
    """Decorates a step that may hand arrays to JAX."""

    @functools.wraps(function)
    def step(*args: P.args, **kwargs: P.kwargs) -> V:
        run = functools.partial(function, *args, **kwargs)
        return _stage(run) if marks.by_id else run()

    return step


def _stage(run: Callable[[], V]) -> V:
    marks.steps.append(step := _Step(len(marks.by_id), {}))
    with flow.Trial() as trial:
        try:
            result = run()
        except (Exception, flow.Dead):
            if not step.met:
                raise
        else:
            if not step.met or _pass_on([*step.met.values()], run, trial, result):
                return result
        finally:
            marks.steps.pop()
        trial.abandon()
    again = functools.partial(_stage, run)
    return flow.branch(next(iter(step.met.values())), again, again)


def _pass_on(flags: list[Flag], run: flow.Thunk, trial: flow.Trial, result: object) -> bool:
    """Mark the results that may be weak, unless the flags make another difference too."""
    strong = _footprint(trial, result)
    weak = _try(run, trial.moment, flags)
    if not weak or not weak.is_like(strong):
        return False
    changed = [i for i, x in enumerate(weak.parts) if _is_weak(x) and not _is_weak(strong.parts[i])]
    # A result is weak only if each flag without which it would be strong is true.
    required: dict[int, list[Flag]] = {i: [] for i in changed}
    for flag in flags if changed else ():
        others = [x for x in flags if x is not flag]
        without = _try(run, trial.moment, others) if others else strong
        if not without or not without.is_like(strong):
            return False
        for i in changed:
            required[i] += [] if _is_weak(without.parts[i]) else [flag]
    if not all(required.values()):
        return False
    for i in changed:
        mark(strong.parts[i], indices.all_of(required[i]))
    return True


def _try(run: flow.Thunk, start: int, flags: Iterable[Flag]) -> _Footprint | None:
    """What the step would have done from the moment `start`, had these flags been true."""
    with flow.Trial() as trial:
        try:
            heap.restore(start)
            with flow.Trial() as inner:
                for flag in flags:
                    flow.assume(flag, True)
                return _footprint(inner, run())
        except (Exception, flow.Dead):
            return None
        finally:
            trial.abandon()


def _footprint(trial: flow.Trial, result: object) -> _Footprint:
    work = collections.Counter[Hashable]()
    for op in trial.region.block.walk():
        if op.name == "primitive":
            types = [x.type for x in (*op.inputs, *op.outputs)]
            work.update(_work(op.attrs["primitive"].name, types, op.attrs["params"]))
    places = [x for x in heap.changed(trial.moment) if not is_tracer(x.owner)]
    written = [x.get() for x in places if x.get() is not x.at(trial.moment)]
    return _Footprint(work, list(_parts((result, *written), trial.moment, set())))


def _work(name: str, types: Sequence[object], params: dict[str, object]) -> Iterator[Hashable]:
    bodies = list(jaxprs.inside(tuple(params.values())))
    for eqn in (eqn for body in bodies for eqn in body.eqns):
        inner = [x.aval for x in (*eqn.invars, *eqn.outvars)]
        yield from _work(eqn.primitive.name, inner, eqn.params)
    dtypes = tuple(getattr(type, "dtype", None) for type in types)
    if not bodies and not (name == "convert_element_type" and dtypes[0] == dtypes[1]):
        yield name, dtypes


def _parts(value: object, since: int, seen: set[int]) -> Iterator[object]:
    for leaf in protocol.leaves(value):
        if not heap.is_fresh(leaf, since) or not anatomy.is_object(leaf):
            yield leaf
        elif id(leaf) not in seen:
            seen.add(id(leaf))
            yield type(leaf)
            for key in protocol.of(leaf).changing_places():
                yield from _parts(heap.read(leaf, key), since, seen)


def _is_weak(part: object) -> bool:
    return scalars.is_jax(part) and flag_of(part) is True


def _are_alike(a: object, b: object) -> bool:
    if scalars.is_jax(a) and scalars.is_jax(b):
        return (a.shape, a.dtype) == (b.shape, b.dtype)
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and a == b)
