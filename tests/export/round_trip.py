"""A judge for the conformance runner: saves a case, loads it, and compares with plain Python.

python -m tests.conformance.run --judge tests.export.round_trip:judge -v
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import tostatic
from tests.conformance import harness
from tests.long_tier import LONG
from tostatic.base import limits
from tostatic.export.capture import Capture

if not LONG:
    limits.LARGER_PROGRAMS = 2  # Each is a staging of its own.


@np.errstate()  # A case may set its own modes, and be left before it has restored them.
def judge(path, name):
    """Give pass, refused (by `save`), overflow (of an int, as when compiled), crash or wrong."""
    plain, function = (getattr(harness.load(path, label), name) for label in ("plain", "saved"))
    spec, loaded = function.case, None
    rtol = spec.rtol or (harness.TOLERANCE[4] if path.name.startswith("jax_") else None)
    for index, (theirs, ours) in enumerate(zip(plain.case.calls(), spec.calls())):
        if not (loaded and fits(loaded, ours)):
            try:
                loaded = saved_and_loaded(function, ours)
            except tostatic.ConversionError as error:
                return refusal(error)
        reason = next(iter(loaded.entries.values())).saved.strict
        if isinstance(reason, str) and "compiler failed" in reason:
            return "crash", reason
        want, expected = harness.observe(plain, theirs, plain.case)
        got, error = harness.observe(loaded, ours, spec)
        if isinstance(error, tostatic.RunError) and spec.may_refuse and "64 bits" in str(error):
            return "overflow", str(error)
        if error and not isinstance(expected, type(error)):
            return "crash", f"call {index}: {error!r}"
        if expected and harness.written_by_user(expected):
            want["message"], got["message"] = str(expected), str(error)
        for seen in (want, got):
            seen.update(raised=bool(seen["raised"]), watched=None)
        for difference in harness.differences(want, got, f"call {index}", rtol):
            return "wrong", difference
        # A saved program has its own state, and does not see later changes to the outside.
        if spec.watch or path.parent.name == "state":
            break
    return "pass", ""


@np.errstate()
def saves(path, name):
    """Only save it, for its first call and the default error modes. XLA compiles nothing."""
    function = getattr(harness.load(path, "saved"), name)
    try:
        with mock.patch.object(Capture, "for_strict_callers", return_value=None):
            saved_and_loaded(function, next(iter(function.case.calls())))
    except tostatic.ConversionError as error:
        return refusal(error)
    return "pass", ""


def refusal(error):
    is_clear = ".py" in str(error) and not isinstance(error, tostatic.InternalError)
    return "refused" if is_clear else "crash", str(error)


def fits(loaded, args):
    try:
        next(iter(loaded.entries.values())).find(args, {})
    except (TypeError, ValueError):
        return False
    return True


def saved_and_loaded(function, args):
    with tempfile.TemporaryDirectory() as folder:
        tostatic.save(function, Path(folder) / "case", args, platforms=["cpu"])
        return tostatic.load(Path(folder) / "case")
