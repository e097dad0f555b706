"""Generated programs whose arrays compete for memory agree with plain NumPy.

For a long run: `python -m tests.generator.test_buffers COUNT FIRST_SEED`.
"""

import collections
import contextlib
import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import tostatic
from tests.backends.kernel.scale import as_if_large
from tests.generator import buffers
from tests.long_tier import LONG


def outcome(function, n):
    """The results or the exception's type, and then the arguments."""
    rng = np.random.default_rng(n)
    x, y, g = (rng.integers(0, 9, (*rows, buffers.SIZE)) for rows in ((), (), (3,)))
    try:
        results = function(x, y, g, np.int64(n))
    except (IndexError, ValueError) as error:
        results = [type(error).__name__]
    return [np.asarray(value).tolist() for value in (*results, x, y, g)]


def verdict(seed, folder):
    """One of "pass", "refused" and "wrong", with what to show."""
    path = Path(folder) / f"buffers_{seed}.py"
    path.write_text(source := buffers.Writer(random.Random(seed)).source())
    compiled = tostatic.to_static(plain := runpy.run_path(path)["f"])
    with as_if_large() if seed % 2 else contextlib.nullcontext():
        try:
            agree = all(outcome(compiled, n) == outcome(plain, n) for n in (2, 0, 3, 1))
        except tostatic.ToStaticError as error:
            is_ours = "compiler failed" in str(error)
            return "wrong" if is_ours else "refused", f"{error}\n{source * is_ours}"
    return "pass" if agree else "wrong", source


def run(seeds, folder):
    counts = collections.Counter()
    for seed in seeds:
        kind, text = verdict(seed, folder)
        counts[kind] += 1
        if kind != "pass":
            print(f"## {kind}, seed {seed}: {text}", flush=True)
    return counts


def test_compiled_and_plain_agree(either_way, tmp_path):
    counts = run(range(10 if LONG else 5), tmp_path)
    assert not counts["wrong"] and counts["pass"] >= 4 * counts["refused"]


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as folder:
        counts = run(range(first, first + int(sys.argv[1])), folder)
    print("## total", dict(counts))
    sys.exit(bool(counts["wrong"]))
