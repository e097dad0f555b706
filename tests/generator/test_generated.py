"""Generated programs, compiled and plain.

A long run: `python -m tests.generator.test_generated 5000 [seed]`.
"""

import collections
import os
import sys
import tempfile
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

import tostatic
from tests.conformance import harness
from tests.generator import programs
from tests.long_tier import LONG


def observations(module, function):
    def outside():
        ticks = module.tick.__closure__[0].cell_contents
        return module.HITS, module.TABLE, module.State.rate, module.remember.__defaults__, ticks

    rng, state = np.random.default_rng(0), module.State()
    for n in (2, 0, 5, -1):
        x, m = rng.integers(-12, 13, 6) / 4, rng.integers(-12, 13, (3, 4)) / 4
        if module.SHARING == "buffer is x":
            state.buffer = x
        elif module.SHARING == "one base":
            base, start = np.concatenate([m.ravel(), x]), 9 + n % 3
            x, m, state.buffer = base[start : start + 6], base[:12].reshape(3, 4), base[::-3]
        args = x, m, rng.integers(-2, 6, 5, dtype=np.int32), np.int64(n), state
        yield harness.observe(function, args, harness.Case(list, watch=outside))
        module.TABLE["low"] += 0.25
        if n == 5:
            module.SCALE = -0.5


def verdict(source, folder):
    """One of "pass", "refused" and "wrong", with the reason."""
    path = Path(tempfile.mkdtemp(dir=folder)) / "generated.py"
    path.write_text(source)
    plain, static = harness.load(path, "plain"), harness.load(path, "static")
    compiled = tostatic.to_static(static.f, device=os.environ.get("TOSTATIC_TEST_DEVICE"))
    with np.errstate(all="ignore"):
        expected = list(observations(plain, plain.f))
    for (want, _), (got, error) in zip(expected, observations(static, compiled)):
        if isinstance(error, tostatic.ToStaticError):
            return "wrong" if "compiler failed" in str(error) else "refused", str(error)
        for difference in harness.differences(want, got, "call", None):
            return "wrong", f"{difference} {error!r}"
    return "pass", ""


def for_programs(count, seed, check):
    options = {"database": None, "deadline": None, "phases": [hypothesis.Phase.generate]}
    settings = hypothesis.settings(
        max_examples=count, suppress_health_check=list(hypothesis.HealthCheck), **options
    )
    hypothesis.seed(seed)(settings(hypothesis.given(programs.sources())(check)))()


@pytest.mark.slow
def test_compiled_and_plain_agree(either_way, tmp_path, monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", "verify")
    counts = collections.Counter()

    def check(source):
        kind, reason = verdict(source, tmp_path)
        assert kind != "wrong", f"{reason}\n{source}"
        counts[kind] += 1

    for_programs(12 if LONG else 4, 0, check)
    assert counts["pass"] > 4 * counts["refused"]


def long_run(count, seed):
    counts, seen = collections.Counter(), set()

    def check(source):
        if source in seen:
            return
        seen.add(source)
        kind, reason = verdict(source, folder)
        counts[kind] += 1
        if kind != "pass":
            print(f"## {kind}: {reason}\n{source[len(programs.PRELUDE) :]}", flush=True)
        if not len(seen) % 50:
            print("## so far", dict(counts), flush=True)
        if not len(seen) % 250:
            jax.clear_caches()

    with tempfile.TemporaryDirectory() as folder:
        for_programs(count, seed, check)
    print("## total", dict(counts))
    return counts["wrong"]


if __name__ == "__main__":
    sys.exit(bool(long_run(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)))
