"""Compares graphs of objects exactly: their types, their values, and which of them are one."""

import collections
import contextlib
import io

import jax
import numpy as np

from tostatic import ToStaticError, to_static


def described(root):
    """A flat list, which is equal for graphs that nobody could tell apart."""
    lines, pending, numbers, owners = [], [root], {}, {}
    while pending:
        value = pending.pop()
        kind, parts = type(value).__name__, []
        if isinstance(value, (float, np.floating)):
            lines.append((kind, f"{value:.9g}"))
        elif value is None or isinstance(value, (int, complex, str, np.generic, type, range)):
            lines.append((kind, repr(value)))
        elif isinstance(value, jax.Array):
            lines.append((repr(jax.typeof(value)), np.round(np.asarray(value), 4).tolist()))
        elif isinstance(value, tuple):
            lines.append((kind, len(value)))
            parts = list(value)
        elif isinstance(value, np.ndarray):
            owner = value.base if isinstance(value.base, np.ndarray) else value
            memory = owners.setdefault(id(owner), len(owners))
            numbers_shown = repr((np.round(value * 1, 9) + 0).tolist())  # NaN is then equal to NaN.
            lines.append((str(value.dtype), value.shape, numbers_shown, memory))
        elif id(value) in numbers:
            lines.append(("again", numbers[id(value)][0]))
        else:
            numbers[id(value)] = len(numbers), value
            if isinstance(value, dict):
                parts = [part for pair in value.items() for part in pair]
            elif isinstance(value, (list, collections.deque)):
                parts = list(value)
            elif isinstance(value, (set, frozenset)):
                parts = sorted(value)
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
            names = sorted(name for name in names if hasattr(value, name))
            lines.append((kind, len(parts), *names))
            parts += [getattr(value, name) for name in names]
        pending += reversed(parts)
    return lines


def outcome(function, args):
    with contextlib.redirect_stdout(printed := io.StringIO()):
        try:
            result = function(*args)
        except ToStaticError:
            raise
        except Exception as error:
            result = type(error)
    return described((printed.getvalue(), args, result))


def require_same(function, calls, programs=1):
    """`calls()` gives fresh tuples of arguments."""
    compiled = to_static(function)
    for plain, given in zip(calls(), calls(), strict=True):
        want, got = outcome(function, plain), outcome(compiled, given)
        first = next((i for i, pair in enumerate(zip(want, got)) if pair[0] != pair[1]), None)
        assert want == got, (first, want[first:][:6], got[first:][:6])
    assert len(compiled.programs) <= programs
