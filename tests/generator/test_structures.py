"""Generated programs on nested and linked objects agree with plain Python, identities included.

For a long run: `python -m tests.generator.test_structures COUNT FIRST_SEED`.
"""

import collections
import contextlib
import random
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import tostatic
from tests import graphs
from tests.generator import structures
from tests.long_tier import LONG
from tostatic.stage.arena import collector


def outcomes(function, state):
    """The state goes on from call to call."""
    keys = (np.random.default_rng(seed).integers(0, 6, 9) for seed in range(3))
    return [graphs.outcome(function, (each, *state)) for each in keys]


def collecting_always():
    return mock.patch.multiple(collector, _FEW_TRIPS=0, _GROWTH=0, _SLACK=0)


def verdict(seed, folder):
    """One of "pass", "refused" and "wrong", with what to show."""
    path = Path(folder) / f"structures_{seed}.py"
    path.write_text(source := structures.Writer(random.Random(seed)).source())
    made, source = runpy.run_path(path), source.removeprefix(structures.HEAD)
    expected = outcomes(made["f"], made["state"]())
    with collecting_always() if seed % 3 == 0 else contextlib.nullcontext():
        try:
            agree = outcomes(tostatic.to_static(made["f"]), made["state"]()) == expected
        except tostatic.ToStaticError as error:
            return "wrong" if "compiler failed" in str(error) else "refused", f"{error}{source}"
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
    counts = run(range(20 if LONG else 3), tmp_path)
    assert not counts["wrong"] and counts["pass"] >= 4 * counts["refused"]


def test_objects_that_move_on_an_earlier_path_or_lie_in_a_cycle(tmp_path):
    assert run([558, 628, 665], tmp_path) == {"pass": 3}


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as folder:
        counts = run(range(first, first + int(sys.argv[1])), folder)
    print("## total", dict(counts))
    sys.exit(bool(counts["wrong"]))
