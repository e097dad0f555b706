"""Generated stores, compiled and plain.

A long run: `python -m tests.generator.test_stores 2000 [first seed]`.
"""

import collections
import random
import runpy
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

import tostatic
from tests.generator import stores
from tests.long_tier import LONG


def verdict(seed, folder):
    """One of "pass", "refused" and "wrong", with what to show."""
    writer, path = stores.Writer(random.Random(seed)), Path(folder) / f"stores_{seed}.py"
    path.write_text(source := writer.source())

    def outcome(function):
        x = writer.x.copy()
        return *function(x, np.int64(1)), x

    plain = runpy.run_path(path)["f"]
    try:
        got = outcome(tostatic.to_static(plain))
    except tostatic.ToStaticError as error:
        return "wrong" if "compiler failed" in str(error) else "refused", str(error)
    agree = all(map(np.array_equal, got, outcome(plain)))
    return "pass" if agree else "wrong", f"x: {writer.x.dtype}{list(writer.x.shape)}\n{source}"


def run(seeds, folder):
    counts = collections.Counter()
    for seed in seeds:
        kind, text = verdict(seed, folder)
        counts[kind] += 1
        if kind != "pass":
            print(f"## {kind}, seed {seed}: {text}", flush=True)
        if not counts.total() % 250:
            jax.clear_caches()
    return counts


@pytest.mark.slow
def test_compiled_and_plain_agree(either_way, tmp_path):
    counts = run(range(25 if LONG else 10), tmp_path)
    assert not counts["wrong"]
    assert counts["pass"] > 4 * counts["refused"]


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as folder:
        counts = run(range(first, first + int(sys.argv[1])), folder)
    print("## total", dict(counts))
    sys.exit(bool(counts["wrong"]))
