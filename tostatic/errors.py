"""The errors that users catch, and the refusal that becomes one of them."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator, Mapping
from typing import Any


class ToStaticError(Exception):
    """The base of every error that tostatic itself raises.

    taken: by the name of each of the caller's iterators, the items that the call has taken from it.
    """

    taken: Mapping[str, list[Any]] = types.MappingProxyType({})


class ConversionError(ToStaticError):
    """The function cannot be compiled. Nothing has run, changed or been printed."""


class InternalError(ConversionError):
    """The compiler failed. The fault is tostatic's, and not the function's."""


class RunError(ToStaticError):
    """A limit was met while running. Earlier writes and prints stand."""


class Interference(RunError):
    """Code on the host has changed what the program relies on. No handler of its may take this."""


class ArtifactError(ToStaticError):
    """A saved file is damaged, too new or not ours."""


class Refusal(BaseException):
    """Raised inside the compiler, and reported as a `ConversionError` at the user's line.

    It is no `Exception`, so that no handler in the user's code or in a library can take it
    for the program's own failure.

    what: completes the sentence "cannot compile ...".
    advice: a way out, in whole sentences.
    culprit: the value that had to be a constant and was not, if there is one.
    location: the user's line, for when none of the user's calls is running.
    """

    reported_as: type[ConversionError] = ConversionError

    def __init__(self, what: str, advice: str, culprit: Any = None, location: Any = None) -> None:
        super().__init__(what)
        self.what, self.advice, self.culprit = what, advice, culprit
        self.is_limit = False
        self.taken: dict[str, list[Any]] = {}
        self.origin: Any = None  # Where the culprit became a run-time value.
        self.location = location
        self.remedies: list[Any] = []  # The guesses without which this very step would go on.
        self.loops: list[Any] = []  # The loops that it has left, innermost first.


class Fault(Refusal):
    """An exception that the compiler did not mean to raise.

    subject: completes the sentence "cannot compile ...".
    """

    reported_as = InternalError

    def __init__(self, error: BaseException, subject: str = "this step") -> None:
        first_line = str(error).strip().partition("\n")[0]
        super().__init__(
            f"{subject}, on which the compiler failed ({type(error).__name__}: {first_line:.300})",
            "The fault is tostatic's, not yours. Please report it, with the traceback that "
            "`tostatic.set_verbosity(2)` shows. Until it is fixed, write this another way, or move "
            "it into `tostatic.host_call`.",
        )
        self.__context__ = error


@contextlib.contextmanager
def our_fault(subject: str = "this function") -> Iterator[None]:
    """For work that runs none of the user's code, where any other exception is a `Fault`."""
    try:
        yield
    except (ToStaticError, MemoryError):
        raise
    except Exception as error:
        raise Fault(error, subject) from error


class ProgramError(Exception):
    """Carries an exception that NumPy itself would raise here: the program's failure, not ours."""

    def __init__(self, exception: BaseException) -> None:
        super().__init__(exception)
        self.exception = exception
