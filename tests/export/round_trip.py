"""A judge for the conformance runner: loads a case that another process has saved, and compares
it with plain Python.

python -m tests.conformance.run --judge tests.export.round_trip:judge -v
"""

import atexit
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import tostatic
from tests.conformance import harness
from tests.long_tier import LONG
from tostatic.base import limits

ROOT = Path(__file__).parents[2]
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
            with tempfile.TemporaryDirectory() as folder:
                print(json.dumps([str(path), name, index, folder]), file=saver().stdin, flush=True)
                if failure := json.loads(saver().stdout.readline()):
                    return failure
                loaded = tostatic.load(Path(folder) / "case")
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


def saves(path, name):
    """Only save it, for its first call and the default error modes. XLA compiles nothing."""
    strict = "tostatic.export.capture.Capture.for_strict_callers"
    with mock.patch(strict, return_value=None), tempfile.TemporaryDirectory() as folder:
        if failure := save(path, name, 0, folder):
            return failure
        tostatic.load(Path(folder) / "case")
    return "pass", ""


@np.errstate()
def save(path, name, index, folder):
    """Save it for that call. Give None, or a verdict."""
    function = getattr(harness.load(Path(path), "saved"), name)
    args = next(itertools.islice(function.case.calls(), index, None))
    try:
        tostatic.save(function, Path(folder) / "case", args, platforms=["cpu"])
    except Exception as error:
        is_refusal = type(error) is tostatic.ConversionError
        return "refused" if is_refusal and ".py" in str(error) else "crash", str(error)
    return None


@functools.cache
def saver():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-m", __name__], cwd=ROOT, **pipes)
    atexit.register(process.communicate)
    return process


def fits(loaded, args):
    try:
        next(iter(loaded.entries.values())).find(args, {})
    except (TypeError, ValueError):
        return False
    return True


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # For whatever a case prints.
        for line in sys.stdin:
            print(json.dumps(save(*json.loads(line))), file=answers, flush=True)
