"""What of the caller's error modes and warning filters can make NumPy raise."""

from __future__ import annotations

import builtins
import re
import types
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.base import listener
from tostatic.base.numpy_internals import token_of_modes
from tostatic.base.python_internals import warning_filters
from tostatic.errors import RunError
from tostatic.ir.program import Type

ANSWERS = Type((256,), np.dtype(bool))
# Whether a flag has a mode; or whether a message of a category, from a module, is an error.
Question = tuple[str, str] | tuple[str, str, str]
CATEGORIES = {
    name: kind
    for name, kind in (vars(builtins) | vars(np.exceptions)).items()
    if isinstance(kind, type) and issubclass(kind, Warning)
}
LISTENING = "log"  # The real mode while staging.


class Filter(NamedTuple):
    is_error: bool
    message: re.Pattern[str] | None
    category: type[Warning]
    module: re.Pattern[str] | str | None
    line: int
    is_silent: bool = False  # It is known only of the filters that the function adds.

    def matches(self, message: str, category: type[Warning], module: str, line: int) -> bool:
        return (
            issubclass(category, self.category)
            and self.line in (0, line)
            and (self.message is None or bool(self.message.match(message)))
            and (self.module in (None, module) or _matches(self.module, module))
        )


def _matches(pattern: object, text: str) -> bool:
    return isinstance(pattern, re.Pattern) and bool(pattern.match(text))


class Strictness(NamedTuple):
    """What of the caller's settings can make NumPy raise. A warning that is shown is ignored."""

    modes: dict[str, str]
    filters: tuple[Filter, ...]


_last: tuple[Any, Any, Any] = None, None, None


def callers_strictness() -> Strictness:
    """Every warm call asks, and `np.geterr` alone would take ten times as long as this."""
    global _last
    modes, filters, answer = _last
    if modes is not token_of_modes() or filters != warning_filters():
        modes, filters = token_of_modes(), list(warning_filters())
        _last = modes, filters, (answer := _strictness(real_modes(), filters))
    return answer


def real_modes() -> dict[str, Any]:
    """A compiled function may be called for real while another is being staged."""
    unset = LISTENING if listener.is_listening() else None
    return {flag: "ignore" if mode == unset else mode for flag, mode in np.geterr().items()}


def _strictness(modes: dict[str, str], entries: list[Any]) -> Strictness:
    # Any other kind of message is one of our own listeners, which come and go.
    entries = [x for x in entries if isinstance(x[1], (re.Pattern, types.NoneType))]
    entries.append((warnings.defaultaction, None, Warning, None, 0))  # type: ignore[attr-defined]
    filters = [Filter(action == "error", *rest) for action, *rest in entries]
    while filters and not filters[-1].is_error:
        filters.pop()
    shown = "warn" if may_be_error(filters, RuntimeWarning) else "ignore"
    return Strictness({k: shown if x == "warn" else x for k, x in modes.items()}, tuple(filters))


def may_be_error(filters: Sequence[Filter], category: type[Warning]) -> bool:
    for entry in filters:
        is_total = entry.message is None and entry.module is None and not entry.line
        if issubclass(category, entry.category) and (entry.is_error or is_total):
            return entry.is_error
    return False


def is_lax(strictness: Strictness) -> bool:
    return not strictness.filters and all(x == "ignore" for x in strictness.modes.values())


def answers(questions: Sequence[Question]) -> np.ndarray:
    """For the present caller."""
    modes, filters = real_modes(), callers_strictness().filters
    if not {"ignore", "warn", "raise"}.issuperset(modes.values()) or any(x.line for x in filters):
        raise RunError(
            "a loaded program cannot follow the error modes 'call', 'log' and 'print', nor a "
            "filter of warnings for one line. Call it under other modes or filters."
        )

    def answer(question: Question) -> bool:
        if len(question) == 2:
            return modes[question[0]] == question[1]
        message, name, module = question
        matching = (x for x in filters if x.matches(message, CATEGORIES[name], module, 0))
        return next((x.is_error for x in matching), False)

    return np.pad(np.array([*map(answer, questions)]), (0, ANSWERS.size - len(questions)))


class _LiveModes(dict[str, str]):
    def get(self, flag: str, default: object = None) -> Any:
        return real_modes().get(flag, default)

    def __setitem__(self, flag: str, mode: Any) -> None:
        np.seterr(**{flag: mode})


class _Caller:
    """Its attributes are the thread's modes, so that `np.seterr` is a write like any other."""

    def __init__(self) -> None:
        self.__dict__ = _LiveModes()


CALLER = _Caller()
