"""Raises what NumPy would raise for a floating-point flag, or for a warning that is an error."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base import listener
from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.base.listener import FLAGS, Signal
from tostatic.errors import Refusal, RunError
from tostatic.numpy import signals
from tostatic.numpy.operand import Outcome
from tostatic.sizes import padded
from tostatic.stage.core import exceptions, flow, locations, operations, provenance
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Flag, recording
from tostatic.stage.numbers import error_modes, indices
from tostatic.stage.numbers.error_modes import Added

V = TypeVar("V")
Around = contextlib.AbstractContextManager[None]
_ADVICE = "Give this step its own `np.errstate(all='ignore')`, and test it with `np.isfinite`."


def hearing() -> contextlib.AbstractContextManager[list[Signal]]:
    """Lists what NumPy signals while it computes on constants, if any of that matters."""
    return listener.listening() if error_modes.are_strict() else contextlib.nullcontext([])


@contextlib.contextmanager
def around_writes(found: Iterable[Signal]) -> Iterator[None]:
    """NumPy looks at the flags once it has written. The tests come first, to read the old data."""
    found = [x for x in found if x.where is not False]
    pairs = list(zip(found, _happened(found)))
    for signal, happened in pairs:
        if signal.is_early:
            act(signal, happened)
    yield
    for signal, happened in pairs:
        if not signal.is_early:
            act(signal, happened)


def around_call(function: object, args: Args, kwargs: Keywords, outcome: Outcome) -> Around:
    if not error_modes.are_strict():
        return contextlib.nullcontext()
    found = [*signals.deprecations(function, args, kwargs)] if error_modes.may_raise() else []
    found += signals.of_call(function, args, kwargs, outcome, error_modes.heeded())
    return around_writes(found)


def around_store(value: object, dtype: np.dtype, is_element: bool = False) -> Around:
    if not error_modes.are_strict():
        return contextlib.nullcontext()
    return around_writes(signals.of_store(value, dtype, error_modes.heeded(), is_element))


def relay(heard: Sequence[Signal], with_flags: bool) -> None:
    """What a library that is not converted has signalled."""
    for signal in heard:
        if with_flags or signal.kind not in FLAGS:
            act(signal)


def warn(message: str, category: type[Warning], module: str) -> None:
    """For the prelude: a warning of a library's."""
    act(Signal(category, message, module=module))


def on_scalars(ufunc: object, operands: Sequence[object], compute: Callable[[], V]) -> V:
    """`compute()`, which is an operator on numbers."""
    if all(type_of(x) in PYTHON_DTYPES for x in operands) or not error_modes.are_strict():
        return compute()
    if indices.are_fixed(operands):
        with listener.listening() as heard:
            result = compute()
    else:
        with error_modes.muted():
            result = compute()
        given = tuple(map(operations.as_operand, operands))
        is_pythons = type_of(result) in PYTHON_DTYPES  # As for a complex and a `np.float64`.
        heard = [] if is_pythons else [*signals.of_scalars(ufunc, given, error_modes.heeded())]
    with around_writes(heard):
        return result


# Whether a signal has happened, and what follows


def _any(mask: Any) -> Flag:
    mask = padded.filled(mask, False)
    return jnp.any(mask) if np.ndim(mask) else mask


def _happened(found: Sequence[Signal]) -> list[Flag]:
    """A bool for each. The masks of one shape become bits, so that one pass reads them all."""
    groups: dict[object, dict[int, object]] = {}
    for signal in found:
        data, sizes = padded.parts(signal.where)
        key = np.shape(data), *(n if padded.is_fixed(n) else (id(n),) for n in sizes)
        groups.setdefault(key, {})[id(signal.where)] = signal.where
    tests: dict[int, Flag] = {}
    for masks in groups.values():
        data, sizes = padded.parts(next(iter(masks.values())))
        if not np.ndim(data) or not 1 < len(masks) <= 8:
            tests |= {key: _any(mask) for key, mask in masks.items()}
            continue
        bits = {key: np.uint8(1 << place) for place, key in enumerate(masks)}
        codes = [jnp.where(padded.parts(masks[key])[0], bits[key], np.uint8(0)) for key in masks]
        code = padded.filled(padded.sized(functools.reduce(operator.or_, codes), sizes))
        status = lax.reduce_or(code, tuple(range(code.ndim)))
        tests |= {key: status & bit != 0 for key, bit in bits.items()}
    return [_confirmed(tests[id(signal.where)], signal.confirm) for signal in found]


def _confirmed(suspected: Flag, confirm: Callable[[], object] | None) -> Flag:
    if confirm is None:
        return suspected

    def tested(mask: object) -> object:
        return recording.builder.stage_value(_any(mask))

    return flow.branch(suspected, lambda: tested(confirm()), lambda: tested(np.False_))


def act(signal: Signal, happened: Flag = True) -> None:
    """Raise where the modes and the filters make an error of this signal."""

    def fail(error: type[Exception], *conditions: Flag) -> None:
        failure = Failure(error, signal.message)
        if not signal.is_sure:
            problem = f"cannot tell whether NumPy would raise here ({signal.message})"
            failure = Failure(RunError, f"{problem}. {_ADVICE}")
        if not any(x is False for x in conditions):
            unknown = (x for x in conditions if x is not True)
            fails = functools.reduce(lax.bitwise_and, unknown, happened)
            exceptions.check(flow.negate(fails), failure)

    def warn(category: type[Warning], *conditions: Flag) -> None:
        for flags, added in error_modes.cases(error_modes.added()):
            raises = is_error(added, signal.message, category, *_origin(signal))
            fail(category, *conditions, *flags, raises)

    if not isinstance(signal.kind, str):
        return warn(signal.kind)
    for flags, mode in error_modes.cases(error_modes.mode_of(signal.kind)):
        if mode == "raise":
            fail(FloatingPointError, *flags)
        elif mode == "warn":
            warn(RuntimeWarning, *flags)
        elif mode != "ignore":
            what = f"a step that may set NumPy's flag {signal.kind!r}, whose mode is {mode!r}"
            raise Refusal(what, "Set the mode to 'raise', and catch the `FloatingPointError`.")


def is_error(added: Added, message: str, category: type[Warning], module: str, line: int) -> Flag:
    """Whether this warning raises. A saved program may know that only at run time."""
    for entry in error_modes.filters_with(added):
        if entry is error_modes.ASK:
            return error_modes.ask_if_error(message, category, module)
        if entry.matches(message, category, module, line):
            return entry.is_error
    return False


def _origin(signal: Signal) -> tuple[str, int]:
    if signal.module and not provenance.is_our_module(signal.module):
        return signal.module, -1
    frames = locations.calls_to_here()
    return (frames[0].f_globals.get("__name__", ""), frames[0].f_lineno) if frames else ("", -1)
