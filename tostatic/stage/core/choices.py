"""Values that differ by path and do not merge.

A step that needs to know the real option raises `Undecided`. It is then staged again, in one branch
for each option.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeGuard, TypeVar

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.stage.core import exceptions, flow, heap, records, trace
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.trace import Flag

V = TypeVar("V")
Option = tuple[Flag, Any]
_TOO_MIXED = (
    "this step takes too many numbers whose type differs by path, and was compiled only for the "
    "widest type of each. Give each one type, as with `float(x)`."
)


class Undecided(BaseException):
    """A step needs to know which option is the real one, of the `Choice` that `find` gives."""

    def __init__(self, find: Callable[[], records.Choice]) -> None:
        self.find = find


class _Steps(PerAttempt):
    """derived: choices that a step has worked out, with the values that they follow from.

    insists: a number that this step needs decided must be of its widest type.
    """

    def __init__(self) -> None:
        self.derived: dict[tuple[int, ...], tuple[Any, Sequence[object]]] = {}
        self.insists = False


@dataclasses.dataclass(eq=False)
class _Succession:
    """first: the record that an object had at the start. now: a place for its latest, or None."""

    first: object = None
    now: object = None


class _Successions(PerAttempt):
    """by_id: by the `identity` of each record of an object that has had several.

    finals: by its id, a copy of a record that `latest` has given as an option, with the original.
    Code that goes through the options would otherwise come back to the same choice for ever.
    """

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[object, _Succession]] = {}
        self.finals: dict[int, tuple[object, object]] = {}
        self.final_of: dict[int, object] = {}


_steps, _successions = _Steps(), _Successions()


def succeed(identity: object, old: object, new: object, since: int, *others: object) -> None:
    """From here on an object that a record stands for has another, whoever holds it.

    since: the moment at which the object was made. others: further identities that it has.
    """
    if id(identity) not in _successions.by_id:
        _successions.by_id[id(identity)] = identity, _Succession()
        heap.backdate(_successions.by_id[id(identity)][1], since)
    _, succession = _successions.by_id[id(identity)]
    _successions.by_id.update({id(other): (other, succession) for other in others})
    succession.first = old if succession.first is None else succession.first
    heap.write(succession, "now", new)


def are_one(identity: object, other: object) -> bool:
    """Whether these are identities of one object, whose record has been succeeded."""
    found = [_successions.by_id.get(id(original(x))) for x in (identity, other)]
    return bool(found[0] and found[1] and found[0][1] is found[1][1])


def original(value: object) -> Any:
    """The record that an option of `latest` is a copy of."""
    return _successions.finals.get(id(value), (None, value))[1]


def latest(value: object, moment: int | None = None) -> Any:
    """What has succeeded `value`, or else itself."""
    if not isinstance(value, records.Record) or id(value) in _successions.finals:
        return value
    if (found := _successions.by_id.get(id(value.identity))) is None:
        return value
    place = heap.place(succession := found[1], "now")
    now = _narrow(place.get() if moment is None else place.at(moment), moment)
    first = value if succession.first is None else succession.first
    if isinstance(now, records.Choice):
        return records.Choice(tuple((flag, _final(x, first)) for flag, x in now.options))
    return first if now is None else now


def _final(option: object, first: object) -> object:
    if id(option := first if option is None else option) not in _successions.final_of:
        final = _successions.final_of[id(option)] = dataclasses.replace(option)  # type: ignore[type-var]
        _successions.finals[id(final)] = final, option
    return _successions.final_of[id(option)]


def open_options(value: object, moment: int | None = None) -> list[Option]:
    """Each thing that any value may be, with the flag that says so."""
    return possible(value, moment) if _opens(value, moment) else [(True, value)]


def is_mixed(value: object) -> TypeGuard[records.Choice]:
    return isinstance(value, records.Choice) and value.holds_numbers


def usable(value: V) -> V:
    """`value`, unless it is a poison."""
    if isinstance(value, records.Poison):
        raise value.refusal()
    return value


def possible(choice: records.Choice, moment: int | None = None) -> list[Option]:
    """The options that the branches around us leave open."""
    facts = [(flow.known(option[0], moment), option) for option in choice.options]
    certain = [option for fact, option in facts if fact]
    return certain[:1] or [option for fact, option in facts if fact is None] or [choice.options[0]]


def narrow(value: object, moment: int | None = None) -> Any:
    value = _narrow(value, moment)
    return latest(value, moment) if _successions.by_id else value


def _narrow(value: object, moment: int | None) -> Any:
    while _opens(value, moment) and len(options := possible(value, moment)) == 1:
        value = options[0][1]
    return value


def _opens(value: object, moment: int | None) -> TypeGuard[records.Choice]:
    """A box can be read only now."""
    return isinstance(value, records.Choice) and (moment is None or not value.is_boxed)


def single(value: object) -> Any:
    """`value`, which must be one thing. If it is not, `deciding` branches and tries again."""
    value = usable(narrow(value))
    if is_mixed(value) and _steps.insists:
        flag, widest = possible(value)[-1]
        exceptions.check(flag, Failure(RunError, _TOO_MIXED))
        return widest
    if isinstance(value, records.Choice):
        raise Undecided(lambda: value)
    return value


def single_or_mixed(value: object) -> Any:
    """As `single`, for a step that has no need to know the type of a number."""
    return value if is_mixed(value := narrow(value)) else single(value)


def single_of(sources: Sequence[object], derive: Callable[[], object]) -> Any:
    """`single(derive())`, where that depends only on the identities of `sources`.

    Its flags go when the step is abandoned, so it is derived again for the next try to find.
    """
    key = tuple(map(id, sources))

    def find() -> Any:
        if key not in _steps.derived or not _can_split(_steps.derived[key][0]):
            _steps.derived[key] = derive(), sources
        return _steps.derived[key][0]

    if isinstance(value := narrow(find()), records.Choice):
        raise Undecided(find)
    return value


def _can_split(value: object) -> bool:
    options = value.options if isinstance(value, records.Choice) else ()
    return all(trace.is_alive(flag) for flag, _ in options)


def deciding(step: Callable[[], object], spare: int = limits.MIXED_NUMBERS) -> Any:
    """Run `step`, in one branch for each option of every choice that it needs decided.

    spare: how many more numbers it may branch for, since each doubles the copies of the step.
    """
    insisted, _steps.insists = _steps.insists, not spare
    with flow.Trial() as trial:
        try:
            return step()
        except Undecided as undecided:
            trial.abandon()
            find = undecided.find
        finally:
            _steps.insists = insisted
    is_number = is_mixed(choice := find())
    if _can_split(choice):
        return split(choice, lambda _: deciding(step, spare - is_number))
    if is_number:
        return deciding(step, 0)
    raise Refusal(
        "this use of a value that is of another kind or shape on each path",
        "Assign the value to a variable first, and give it one kind and shape.",
    )


def decided(step: Callable[[], object]) -> Any:
    """As `deciding`, for a result that Python itself goes on to take apart."""
    result = narrow(deciding(step))
    if isinstance(result, records.Choice):
        what = "taking apart a value whose number of items differs from path to path"
        raise Refusal(what, "Give it the same items on every path.")
    return result


def split(value: object, use: Callable[[Any], object]) -> Any:
    """`use(value)`, in one branch for each thing that `value` may be."""
    if not isinstance(value := usable(value), records.Choice):
        return use(value)
    return switch(possible(value), lambda option: split(option, use))


def switch(options: Sequence[Option], use: Callable[[Any], object]) -> Any:
    def each(target: flow.Target) -> Any:
        def leave(option: object) -> NoReturn:
            raise flow.Jump(target, use(option))

        for flag, option in options[:-1]:
            flow.branch(flag, functools.partial(leave, option))
        return use(options[-1][1])

    if len(options) == 2:
        return flow.branch(options[0][0], lambda: use(options[0][1]), lambda: use(options[1][1]))
    return flow.block(each)
