"""NumPy's floating-point error modes and Python's warning filters, at this point of the function.

They are places, so branches and loops merge them like any other. A `with` block has places of its
own, which last as long as its body is being staged: no code needs to run when it is left.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import types
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np

from tostatic.base import listener
from tostatic.base.listener import FLAGS
from tostatic.errors import Refusal
from tostatic.runtime import strictness
from tostatic.runtime.guards import Aspect
from tostatic.runtime.strictness import ANSWERS, CALLER, LISTENING, Filter, Question, Strictness
from tostatic.stage.core import choices, exceptions, guesses, heap, outside
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.stage.core.heap import Place
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import Flag, recording

# The present caller's modes and filters count. A saved program drops this, for the default ones.
CALLERS = Guess(Bet.MODES)
# With this dropped too, it asks each caller: one input holds the answers to all its questions.
DEFAULT = Guess(Bet.MODES, "are the default")
_FILTERS = "filters"
_NUMPYS_DEFAULTS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
ASK = Filter(True, None, Warning, None, 0)  # It stands for all those of a caller yet unknown.


@dataclasses.dataclass(frozen=True)
class Added:
    """The filters that the function has put before its caller's."""

    filters: tuple[Filter, ...] = ()


@dataclasses.dataclass
class Asked:
    """matters: whether staging has looked at the caller's settings. answers: the input."""

    matters: bool = False
    questions: list[Question] = dataclasses.field(default_factory=list)
    answers: Any = None


class _Modes(PerAttempt):
    """scopes: the outermost first. A mode of None leaves the flag to the scopes further out.

    added: so that equal filters are one object, which a join leaves alone.
    """

    def __init__(self) -> None:
        self.strictness, self.asked = Strictness({}, ()), Asked()
        self.is_guarded = False
        self.exact_modes: dict[str, Any] = {}
        self.scopes: list[types.SimpleNamespace] = []
        self.added: dict[Added, Added] = {}


_modes = _Modes()


def staging() -> contextlib.AbstractContextManager[object]:
    """Around an attempt."""
    _modes.added[Added()] = nothing = Added()
    _modes.scopes.append(heap.born(heap.Places(filters=nothing)))
    if not guesses.is_dropped(CALLERS):
        _modes.strictness = strictness.callers_strictness()
        _modes.exact_modes = strictness.real_modes()
    elif not guesses.is_dropped(DEFAULT):
        vars(_modes.scopes[0]).update(_NUMPYS_DEFAULTS)
    else:
        _modes.strictness = Strictness({}, (ASK,))
        _modes.asked.answers = given = recording.builder.input(ANSWERS, "answers")
        outside.inputs.sources[id(given)] = guards.constant(np.zeros(ANSWERS.shape, bool))
        vars(_modes.scopes[0]).update({flag: _asked_mode(flag) for flag in FLAGS})
    return listener.listening()


def _asked_mode(flag: str) -> Choice:
    raises, warns = _ask((flag, "raise")), _ask((flag, "warn"))
    return Choice(((raises, "raise"), (warns, "warn"), (~(raises | warns), "ignore")))


def ask_if_error(message: str, category: type[Warning], module: str) -> jax.Array:
    name = next(x.__name__ for x in category.__mro__ if x in strictness.CATEGORIES.values())
    return _ask((message, name, module))


def _ask(question: Question) -> jax.Array:
    questions = _modes.asked.questions
    if question not in questions:
        if len(questions) == ANSWERS.size:
            raise Refusal(f"more than {ANSWERS.size} kinds of warning", "Save it in parts.")
        questions.append(question)
    return _modes.asked.answers[questions.index(question)]


def asked() -> Asked:
    return _modes.asked


@contextlib.contextmanager
def scope(**values: object) -> Iterator[None]:
    """A `with` block that sets these modes, or the filters."""
    scopes = _modes.scopes
    scopes.append(heap.born(heap.Places(**values)))
    real: dict[str, Any] = {flag: LISTENING for flag in FLAGS if values.get(flag)}
    try:
        with np.errstate(**real):
            yield
    finally:
        scopes.pop()


def set_by_blocks() -> Hashable:
    """What the `with` blocks around have set. It is equal where they come to the same."""
    values = {
        key: x for scope in _modes.scopes[1:] for key, x in vars(scope).items() if x is not None
    }
    return frozenset((key, x if type(x) is str else id(x)) for key, x in values.items())


def muted() -> contextlib.AbstractContextManager[None]:
    return scope(**dict.fromkeys(FLAGS, "ignore"))


@contextlib.contextmanager
def without_innermost_scope() -> Iterator[None]:
    innermost = _modes.scopes.pop()
    try:
        yield
    finally:
        _modes.scopes.append(innermost)


def _callers_strictness() -> Strictness:
    _modes.asked.matters = True
    if not _modes.is_guarded and not guesses.is_dropped(CALLERS):  # Each NumPy op comes here.
        _modes.is_guarded = True
        what = Aspect("NumPy's error modes or the warning filters")
        guards.equal(guards.answer(strictness.callers_strictness), _modes.strictness, what)
    return _modes.strictness


def cases(value: object) -> list[tuple[tuple[Flag, ...], Any]]:
    """Each thing that it may be, and the flags that are then true. Branches would cost more."""
    if not isinstance(value, Choice):
        return [((), value)]
    options = choices.possible(value)
    return [((flag, *more), x) for flag, option in options for more, x in cases(option)]


def _options(value: object) -> list[Any]:
    return [option for _, option in cases(value)]


def _owner(key: str) -> Any:
    owner = next((x for x in reversed(_modes.scopes) if hasattr(x, key)), None)
    return owner or outside.adopt(CALLER, "np.geterr()")


# Modes


def mode_of(flag: str, is_exact: bool = False) -> object:
    """A string, or a choice of them. Unless `is_exact`, "ignore" may stand for a mere warning."""
    if (mode := np.geterr().get(flag)) != LISTENING:  # Code that we do not convert has set it.
        return mode
    return _mode_within(_modes.scopes, flag, is_exact)


def _mode_within(scopes: list[types.SimpleNamespace], flag: str, is_exact: bool) -> object:
    def settled(mode: object) -> object:
        if isinstance(mode, Choice):
            return Choice(tuple((is_taken, settled(x)) for is_taken, x in mode.options))
        return mode or _mode_within(scopes[:-1], flag, is_exact)

    if scopes:
        return settled(getattr(scopes[-1], flag, None))
    if not (is_exact or outside.has(CALLER) or _has_added_error()):
        return _callers_strictness().modes[flag]
    with np.errstate(**_modes.exact_modes):  # Staging has silenced NumPy.
        return heap.read(outside.adopt(CALLER, "np.geterr()"), flag)


def changed_modes() -> dict[str, str]:
    """Those that a function which the host calls must be given."""
    own = [flag for flag in FLAGS if any(vars(x).get(flag) is not None for x in _modes.scopes)]
    return {x: choices.single(mode_of(x)) for x in (FLAGS if outside.has(CALLER) else own)}


def given_modes(all: object, *modes: object) -> dict[str, Any]:
    """The arguments of `np.seterr`, as a mode or None for each flag."""
    given = {flag: choices.single(all if x is None else x) for flag, x in zip(FLAGS, modes)}
    exceptions.natively(_validate, given)
    return given


def _validate(modes: dict[str, Any]) -> None:
    with np.errstate(**modes):
        pass


def get_modes() -> dict[str, object]:
    return heap.born({flag: mode_of(flag, is_exact=True) for flag in FLAGS})


def set_modes(*modes: object) -> dict[str, object]:
    before = get_modes()
    for flag, mode in given_modes(*modes).items():
        if mode is not None:
            heap.write(_owner(flag), flag, mode)
    return before


def is_restored(place: Place) -> bool:
    """Whether it is one of the caller's modes, and is as it was."""
    return place.owner is CALLER and _options(place.get()) == [place.initial]


# Filters


def added() -> Any:
    """An `Added`, or a choice of them."""
    return _owner(_FILTERS).filters


def _has_added_error() -> bool:
    return any(entry.is_error for option in _options(added()) for entry in option.filters)


def is_catching() -> bool:
    """Whether the filters are those of a `with` block that the host knows nothing of."""
    return _owner(_FILTERS) is not _modes.scopes[0]


def restore_filters(value: object) -> None:
    heap.write(_owner(_FILTERS), _FILTERS, value)


def add_filter(
    action: str,
    message: str = "",
    category: type[Warning] = Warning,
    module: str = "",
    lineno: int = 0,
    append: bool = False,
) -> None:
    """As `warnings.filterwarnings`."""
    if action not in ("error", "ignore", "always", "all", "default", "module", "once"):
        what = f"a filter of warnings whose action is {action!r}"
        raise Refusal(what, "Give one of the actions that `warnings` lists.")
    if append and action == "error":
        raise Refusal("a filter that makes errors of warnings, with `append`", "Leave that out.")
    text = exceptions.natively(re.compile, message, re.I) if message else None
    home = exceptions.natively(re.compile, module) if module else None
    entry = Filter(action == "error", text, category, home, lineno, action == "ignore")
    if not append:
        value = Added((entry, *(x for x in choices.single(added()).filters if x != entry)))
        restore_filters(_modes.added.setdefault(value, value))


# What they come to


def filters_with(option: Added) -> tuple[Filter, ...]:
    return *option.filters, *_callers_strictness().filters


def is_silenced(message: str, category: type[Warning], module: str, line: int) -> bool:
    """Whether the function's own filters ignore this warning."""
    filters = choices.single(added()).filters
    return next((x.is_silent for x in filters if x.matches(message, category, module, line)), False)


def may_raise(category: type[Warning] | None = None) -> bool:
    """Whether a filter may make an error of a warning of this category, or of any."""
    lists = map(filters_with, _options(added()))
    if category is None:
        return any(entry.is_error for filters in lists for entry in filters)
    return any(strictness.may_be_error(filters, category) for filters in lists)


def heeded() -> list[str]:
    """The flags that may do more than show a warning."""
    harmless = {"ignore"} if may_raise(RuntimeWarning) else {"ignore", "warn"}
    return [flag for flag in FLAGS if not harmless.issuperset(_options(mode_of(flag)))]


def are_strict() -> bool:
    return may_raise() or bool(heeded())


def may_report() -> bool:
    """Whether a flag may have a mode that calls a function, logs or prints."""
    modes = (mode for flag in FLAGS for mode in _options(mode_of(flag)))
    return not {"ignore", "warn", "raise"}.issuperset(modes)
