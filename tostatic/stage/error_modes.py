"""NumPy's floating-point error modes and Python's warning filters, at this point of the function.

They are places, so branches and loops merge them like any other. A `with` block has places of its
own, which last as long as its body is being staged: no code needs to run when it is left.
"""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import dataclasses
import re
import threading
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tostatic.errors import Refusal, RunError
from tostatic.ir.program import Type
from tostatic.numpy.operand import FLAGS
from tostatic.numpy.probe import is_listening, listening, warning_filters
from tostatic.stage.state import Guess, now
from tostatic.stage.values import Choice

if TYPE_CHECKING:
    from tostatic.stage.heap import Place

# The present caller's modes and filters count. A saved program drops this, for the default ones.
CALLERS = Guess("caller's modes", None)
# With this dropped too, it asks each caller: one input holds the answers to all its questions.
DEFAULT = Guess("caller's modes", "are the default")
ANSWERS = Type((256,), np.dtype(bool))
# Whether a flag has a mode; or whether a message of a category, from a module, is an error.
Question = tuple[str, str] | tuple[str, str, str]
_CATEGORIES = {
    name: kind
    for name, kind in (vars(builtins) | vars(np.exceptions)).items()
    if isinstance(kind, type) and issubclass(kind, Warning)
}
FILTERS = "filters"
_LISTENING = "log"  # The real mode while staging.
_DEFAULT = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


class Filter(NamedTuple):
    is_error: bool
    message: Any
    category: type[Warning]
    module: Any
    line: int

    def matches(self, message: str, category: type[Warning], module: str, line: int) -> bool:
        return (
            issubclass(category, self.category)
            and self.line in (0, line)
            and (self.message is None or bool(self.message.match(message)))
            and (self.module in (None, module) or _matches(self.module, module))
        )


ASK = Filter(True, None, Warning, None, 0)  # It stands for all those of a caller yet unknown.


def _matches(pattern: Any, text: str) -> bool:
    return isinstance(pattern, re.Pattern) and bool(pattern.match(text))


@dataclasses.dataclass(frozen=True)
class Added:
    """The filters that the function has put before its caller's."""

    filters: tuple[Filter, ...] = ()


# The caller's side


class Strictness(NamedTuple):
    """What of the caller's settings can make NumPy raise. A warning that is shown is ignored."""

    modes: dict[str, str]
    filters: tuple[Filter, ...]


def _variable_of_modes() -> contextvars.ContextVar[Any]:
    def change() -> Any:
        np.seterr(all="raise")
        return next(iter(contextvars.copy_context()))

    return contextvars.Context().run(change)


_get_modes = _variable_of_modes().get
_last: tuple[Any, Any, Any] = None, None, None


def callers_strictness() -> Strictness:
    """Every warm call asks, and `np.geterr` alone would take ten times as long as this."""
    global _last
    modes, filters, answer = _last
    if modes is not _get_modes() or filters != warning_filters():
        modes, filters = _get_modes(), list(warning_filters())
        _last = modes, filters, (answer := _strictness(_real_modes(), filters))
    return answer


def _real_modes() -> dict[str, Any]:
    """A compiled function may be called for real while another is being staged."""
    unset = _LISTENING if is_listening() else None
    return {flag: "ignore" if mode == unset else mode for flag, mode in np.geterr().items()}


def _strictness(modes: Any, entries: list[Any]) -> Strictness:
    # Any other kind of message is one of our own listeners, which come and go.
    entries = [x for x in entries if isinstance(x[1], (re.Pattern, types.NoneType))]
    entries.append((warnings.defaultaction, None, Warning, None, 0))  # type: ignore[attr-defined]
    filters = [Filter(action == "error", *rest) for action, *rest in entries]
    while filters and not filters[-1].is_error:
        filters.pop()
    shown = "warn" if _may_raise(filters, RuntimeWarning) else "ignore"
    return Strictness({k: shown if x == "warn" else x for k, x in modes.items()}, tuple(filters))


def _may_raise(filters: Any, category: type[Warning]) -> bool:
    for entry in filters:
        is_total = entry.message is None and entry.module is None and not entry.line
        if issubclass(category, entry.category) and (entry.is_error or is_total):
            return entry.is_error
    return False


def is_lax(strictness: Strictness) -> bool:
    return not strictness.filters and all(x == "ignore" for x in strictness.modes.values())


def answers(questions: Sequence[Question]) -> np.ndarray:
    """For the present caller."""
    modes, filters = _real_modes(), callers_strictness().filters
    if not {"ignore", "warn", "raise"}.issuperset(modes.values()) or any(x.line for x in filters):
        raise RunError(
            "a loaded program cannot follow the error modes 'call', 'log' and 'print', nor a "
            "filter of warnings for one line. Call it under other modes or filters."
        )

    def answer(question: Question) -> bool:
        if len(question) == 2:
            return modes[question[0]] == question[1]
        message, name, module = question
        matching = (x for x in filters if x.matches(message, _CATEGORIES[name], module, 0))
        return next((x.is_error for x in matching), False)

    return np.pad(np.array([*map(answer, questions)]), (0, ANSWERS.size - len(questions)))


class _LiveModes(dict[str, str]):
    def get(self, flag: str, default: Any = None) -> Any:
        return _real_modes().get(flag, default)

    def __setitem__(self, flag: str, mode: Any) -> None:
        np.seterr(**{flag: mode})


class _Caller:
    """Its attributes are the thread's modes, so that `np.seterr` is a write like any other."""

    def __init__(self) -> None:
        self.__dict__ = _LiveModes()


CALLER = _Caller()


# The function's side


@dataclasses.dataclass
class Asked:
    """matters: whether staging has looked at the caller's settings. answers: the input."""

    matters: bool = False
    questions: list[Question] = dataclasses.field(default_factory=list)
    answers: Any = None


class _Staging(threading.local):
    """scopes: the outermost first. A mode of None leaves the flag to the scopes further out."""

    strictness: Strictness
    exact_modes: Any
    asked: Asked
    scopes: list[types.SimpleNamespace]
    added: dict[Added, Added]  # So that equal filters are one object, which a join leaves alone.


_here = _Staging()


@contextlib.contextmanager
def staging() -> Iterator[None]:
    saved = dict(vars(_here))
    _here.added = {Added(): (nothing := Added())}
    _here.scopes = [now.heap.born(types.SimpleNamespace(filters=nothing))]
    _here.asked = Asked()
    if CALLERS not in now.lessons.dropped:
        _here.strictness, _here.exact_modes = callers_strictness(), _real_modes()
    elif DEFAULT not in now.lessons.dropped:
        _here.strictness = Strictness({}, ())
        vars(_here.scopes[0]).update(_DEFAULT)
    else:
        _here.strictness, _here.asked.answers = Strictness({}, (ASK,)), _answers_input()
        vars(_here.scopes[0]).update({flag: _asked_mode(flag) for flag in FLAGS})
    try:
        with listening():
            yield
    finally:
        vars(_here).clear()
        vars(_here).update(saved)


def _answers_input() -> Any:
    given = now.trace.input(ANSWERS, "answers")
    now.outside.sources[id(given)] = now.outside.guards.constant(np.zeros(ANSWERS.shape, bool))
    return given


def _asked_mode(flag: str) -> Choice:
    raises, warns = _ask((flag, "raise")), _ask((flag, "warn"))
    return Choice(((raises, "raise"), (warns, "warn"), (~(raises | warns), "ignore")))


def ask_if_error(message: str, category: type[Warning], module: str) -> Any:
    name = next(x.__name__ for x in category.__mro__ if x in _CATEGORIES.values())
    return _ask((message, name, module))


def _ask(question: Question) -> Any:
    """A run-time bool."""
    questions = _here.asked.questions
    if question not in questions:
        if len(questions) == ANSWERS.size:
            raise Refusal(f"more than {ANSWERS.size} kinds of warning", "Save it in parts.")
        questions.append(question)
    return _here.asked.answers[questions.index(question)]


def asked() -> Asked:
    return _here.asked


@contextlib.contextmanager
def scope(**values: Any) -> Iterator[None]:
    scopes = _here.scopes
    scopes.append(now.heap.born(types.SimpleNamespace(**values)))
    real: dict[str, Any] = {flag: _LISTENING for flag in FLAGS if values.get(flag)}
    try:
        with np.errstate(**real):
            yield
    finally:
        scopes.pop()


def muted() -> contextlib.AbstractContextManager[None]:
    return scope(**dict.fromkeys(FLAGS, "ignore"))


def _callers() -> Strictness:
    _here.asked.matters = True
    if CALLERS not in now.lessons.dropped:
        guards = now.outside.guards
        code = f"{guards.constant(callers_strictness)}() == {guards.constant(_here.strictness)}"
        guards.require(code, "NumPy's error modes or the warning filters")
    return _here.strictness


def _options(value: Any) -> list[Any]:
    if not isinstance(value, Choice):
        return [value]
    return [x for _, option in now.flow.possible(value) for x in _options(option)]


def _owner(key: str) -> Any:
    owner = next((x for x in reversed(_here.scopes) if hasattr(x, key)), None)
    return owner or now.outside.adopt(CALLER, "np.geterr()")


def mode_of(flag: str, is_exact: bool = False) -> Any:
    """A string, or a choice of them. Unless `is_exact`, "ignore" may stand for a mere warning."""
    if (mode := np.geterr().get(flag)) != _LISTENING:  # Code that we do not convert has set it.
        return mode
    return _mode_within(_here.scopes, flag, is_exact)


def _mode_within(scopes: list[types.SimpleNamespace], flag: str, is_exact: bool) -> Any:
    def settled(mode: Any) -> Any:
        if isinstance(mode, Choice):
            return Choice(tuple((is_taken, settled(x)) for is_taken, x in mode.options))
        return mode or _mode_within(scopes[:-1], flag, is_exact)

    if scopes:
        return settled(getattr(scopes[-1], flag, None))
    if not (is_exact or CALLER in now.outside or any(x.is_error for x in _added_so_far())):
        return _callers().modes[flag]
    with np.errstate(**_here.exact_modes):  # Staging has silenced NumPy.
        return now.heap.read(now.outside.adopt(CALLER, "np.geterr()"), flag)


def changed_modes() -> dict[str, str]:
    """Those that a function which the host calls must be given."""
    own = [flag for flag in FLAGS if any(vars(x).get(flag) is not None for x in _here.scopes)]
    return {x: now.flow.single(mode_of(x)) for x in (FLAGS if CALLER in now.outside else own)}


def checked(all: Any, *modes: Any) -> dict[str, Any]:
    """The arguments of `np.seterr`, as a mode or None for each flag."""
    given = {flag: now.flow.single(all if x is None else x) for flag, x in zip(FLAGS, modes)}
    now.flow.attempt(_validate, given)
    return given


def _validate(modes: dict[str, Any]) -> None:
    with np.errstate(**modes):
        pass


def get_modes() -> dict[str, Any]:
    return now.heap.born({flag: mode_of(flag, is_exact=True) for flag in FLAGS})


def set_modes(*modes: Any) -> dict[str, Any]:
    before = get_modes()
    for flag, mode in checked(*modes).items():
        if mode is not None:
            now.heap.write(_owner(flag), flag, mode)
    return before


def is_restored(place: Place) -> bool:
    """Whether it is one of the caller's modes, and is as it was."""
    return place.owner is CALLER and _options(place.get()) == [place.initial]


def added() -> Any:
    """An `Added`, or a choice of them."""
    return _owner(FILTERS).filters


def _added_so_far() -> list[Filter]:
    return [entry for option in _options(added()) for entry in option.filters]


def is_catching() -> bool:
    """Whether the filters are those of a `with` block that the host knows nothing of."""
    return _owner(FILTERS) is not _here.scopes[0]


def restore_filters(value: Any) -> None:
    now.heap.write(_owner(FILTERS), FILTERS, value)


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
    text = now.flow.attempt(re.compile, message, re.I) if message else None
    home = now.flow.attempt(re.compile, module) if module else None
    entry = Filter(action == "error", text, category, home, lineno)
    if not append:
        value = Added((entry, *(x for x in now.flow.single(added()).filters if x != entry)))
        restore_filters(_here.added.setdefault(value, value))


# What they come to


def filters_with(option: Added) -> tuple[Filter, ...]:
    return *option.filters, *_callers().filters


def may_raise(category: type[Warning] | None = None) -> bool:
    """Whether a filter may make an error of a warning of this category, or of any."""
    lists = map(filters_with, _options(added()))
    if category is None:
        return any(entry.is_error for filters in lists for entry in filters)
    return any(_may_raise(filters, category) for filters in lists)


def heeded() -> list[str]:
    """The flags that may do more than show a warning."""
    harmless = {"ignore"} if may_raise(RuntimeWarning) else {"ignore", "warn"}
    return [flag for flag in FLAGS if not harmless.issuperset(_options(mode_of(flag)))]


def are_strict() -> bool:
    return may_raise() or bool(heeded())
