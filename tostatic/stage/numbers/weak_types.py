"""JAX arrays that are weakly typed on some paths only.

Such an array is a strongly typed tracer, with a flag that tells when it is weak. A step that hands
it to JAX is staged both ways. Nearly always the two compute alike, so the step needs no branch,
and only passes the flag on to the results that would be weak.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax

from tostatic.base import dtypes, jaxprs
from tostatic.base.dtypes import is_tracer
from tostatic.runtime import number_types, steps
from tostatic.runtime.steps import Build
from tostatic.stage.core import anatomy, flow, heap, protocol
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.join import Arrival, Join
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, scalars

F = TypeVar("F", bound=Callable[..., Any])


class Mark(NamedTuple):
    """It holds the tracer, so that no id is used again. serial: how many marks are older."""

    data: Any
    flag: Flag
    serial: int


class Flagged(NamedTuple):
    """A marked array on its way into a list, with its flag as the path there knew it."""

    data: Any
    flag: Flag

    @property
    def variants(self) -> tuple[number_types.Variant, ...]:
        """If it is a number."""
        answers = [True] if self.flag is True else [True, False]
        return number_types.united(
            number_types.Variant(jax.Array, self.data.dtype, x) for x in answers
        )

    def as_number(self) -> Any:
        weak, strong = (unmarked(self.data, is_weak) for is_weak in (True, False))
        if self.flag is True:
            return weak
        return mixed.Mixed(((self.flag, weak), (~self.flag, strong)), strong)


@dataclasses.dataclass
class Step:
    """marks: how many there were when it began. met: the flags of those that JAX has been given."""

    marks: int
    met: dict[int, Flag] = dataclasses.field(default_factory=dict)


class _Marks(PerAttempt):
    """by_id: by the id of a tracer. steps: those that are being staged, the outermost first."""

    def __init__(self) -> None:
        self.by_id: dict[int, Mark] = {}
        self.steps: list[Step] = []


marks = _Marks()


def _data(value: Any) -> Any:
    return value.data if isinstance(value, scalars.Ragged) else value


def mark(value: Any, flag: Flag) -> None:
    marks.by_id.setdefault(id(data := _data(value)), Mark(data, flag, len(marks.by_id)))


def flag_of(value: Any, moment: int | None = None) -> Flag:
    """Whether a JAX array is weak."""
    if found := marks.by_id.get(id(_data(value))):
        known = flow.known(found.flag, moment)
        return found.flag if known is None else known
    return jax.typeof(_data(value)).weak_type


def is_marked(value: Any) -> bool:
    """Whether it is weak though its tracer does not say so, or may be."""
    return id(_data(value)) in marks.by_id and flag_of(value) is not False


def flagged(value: Any, moment: int) -> Any:
    flag = id(value) in marks.by_id and flag_of(value, moment)
    return value if flag is False else Flagged(value, flag)


def unmarked(value: Any, is_weak: bool) -> Any:
    data = dtypes.cast(_data(value), _data(value).dtype, is_weak)
    return scalars.Ragged(data, value.sizes) if isinstance(value, scalars.Ragged) else data


def built(value: Any, recipe: Recipe) -> Build:
    """For a marked result. Where a transformation hides the flag, it is the strong one."""
    if (flag := flag_of(value)) is True:
        return recipe.of(unmarked(value, True))
    strong, weak = (recipe.of(unmarked(value, is_weak)) for is_weak in (False, True))
    flags = map(recipe.output, (False, flag))
    return functools.partial(steps.choice, list(zip(flags, (strong, weak))))


def after_join(join: Join, sources: Sequence[Arrival], merged: Any) -> Any:
    """Mark the array that `sources` have merged into, if some of them may be weak."""
    for _, array in mixed.options(merged):
        if not scalars.is_jax(array) or array is sources[0].value or flag_of(array) is True:
            continue
        weak = [
            source._replace(flags=(*source.flags, *filter(is_tracer, (taken, flag))))
            for source in sources
            for taken, option in mixed.options(source.value)
            if scalars.is_jax(option) and _data(option).dtype == _data(array).dtype
            if _data(array).ndim or id(option) in marks.by_id  # Else it has its own option.
            if (flag := flag_of(option, source.path.moment)) is not False
        ]
        if weak:
            mark(array, join.flag(weak))
    return merged


def as_jax_sees(value: Any) -> Any:
    """`value` on its way to JAX. While its flag is open it goes as strong, and the step is told."""
    if not is_marked(value):
        return value
    if (flag := flag_of(value)) is not True:
        # The outermost step decides for the callbacks inside it, which cannot give a flag back.
        serial = marks.by_id[id(_data(value))].serial
        if not (step := next((x for x in marks.steps if serial < x.marks), None)):
            return value
        step.met[id(flag)] = flag
    return unmarked(value, flag is True)


class Outcome(NamedTuple):
    """work: what a step computes, in which dtypes. parts: all that it has given or written."""

    work: collections.Counter[Hashable]
    parts: list[Any]

    def is_like(self, other: Outcome) -> bool:
        is_same_size = self.work == other.work and len(self.parts) == len(other.parts)
        return is_same_size and all(map(_are_alike, self.parts, other.parts))


def both_ways(function: F) -> F:
    """Decorates a step that may hand arrays to JAX."""

    @functools.wraps(function)
    def step(*args: Any, **kwargs: Any) -> Any:
        if not marks.by_id:
            return function(*args, **kwargs)
        return _stage(functools.partial(function, *args, **kwargs))

    return cast(F, step)


def _stage(run: Callable[[], Any]) -> Any:
    marks.steps.append(step := Step(len(marks.by_id)))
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


def _pass_on(flags: list[Flag], run: Callable[[], Any], trial: flow.Trial, result: Any) -> bool:
    """Mark the results that may be weak, unless the flags make another difference too."""
    strong = _outcome(trial, result)
    weak = _try(run, trial.moment, flags)
    if not weak or not weak.is_like(strong):
        return False
    changed = [i for i, x in enumerate(weak.parts) if _is_weak(x) and not _is_weak(strong.parts[i])]
    # A result is weak only if all that it needs to be so are.
    needs: dict[int, list[Flag]] = {i: [] for i in changed}
    for flag in flags if changed else ():
        others = [x for x in flags if x is not flag]
        without = _try(run, trial.moment, others) if others else strong
        if not without or not without.is_like(strong):
            return False
        for i in changed:
            needs[i] += [] if _is_weak(without.parts[i]) else [flag]
    if not all(needs.values()):
        return False
    for i in changed:
        mark(strong.parts[i], functools.reduce(indices.both, needs[i]))
    return True


def _try(run: Callable[[], Any], start: int, flags: Iterable[Flag]) -> Outcome | None:
    """What the step would have done from the moment `start`, had these flags been true."""
    with flow.Trial() as trial:
        try:
            heap.restore(start)
            with flow.Trial() as inner:
                for flag in flags:
                    flow.assume(flag, True)
                return _outcome(inner, run())
        except (Exception, flow.Dead):
            return None
        finally:
            trial.abandon()


def _outcome(trial: flow.Trial, result: Any) -> Outcome:
    work = collections.Counter[Hashable]()
    for op in trial.region.block.walk():
        if op.name == "primitive":
            types = [x.type for x in (*op.inputs, *op.outputs)]
            work.update(_work(op.attrs["primitive"].name, types, op.attrs["params"]))
    places = [x for x in heap.changed(trial.moment) if not is_tracer(x.owner)]
    written = [x.get() for x in places if x.get() is not x.at(trial.moment)]
    return Outcome(work, list(_parts((result, *written), trial.moment, set())))


def _work(name: str, types: Sequence[Any], params: dict[str, Any]) -> Iterator[Hashable]:
    bodies = list(jaxprs.inside(tuple(params.values())))
    for eqn in (eqn for body in bodies for eqn in body.eqns):
        inner = [x.aval for x in (*eqn.invars, *eqn.outvars)]
        yield from _work(eqn.primitive.name, inner, eqn.params)
    dtypes = tuple(getattr(type, "dtype", None) for type in types)
    if not bodies and not (name == "convert_element_type" and dtypes[0] == dtypes[1]):
        yield name, dtypes


def _parts(value: Any, since: int, seen: set[int]) -> Iterator[Any]:
    for leaf in protocol.leaves(value):
        if not heap.is_fresh(leaf, since) or not anatomy.is_object(leaf):
            yield leaf
        elif id(leaf) not in seen:
            seen.add(id(leaf))
            yield type(leaf)
            for key in heap.state_of(leaf):
                yield from _parts(heap.read(leaf, key), since, seen)


def _is_weak(part: Any) -> bool:
    return scalars.is_jax(part) and flag_of(part) is True


def _are_alike(a: Any, b: Any) -> bool:
    if scalars.is_jax(a) and scalars.is_jax(b):
        return (a.shape, a.dtype) == (b.shape, b.dtype)
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and a == b)
