"""Every conformance case gives the same outcome compiled as plain."""

import functools
from pathlib import Path

import pytest

from tests.conformance import run
from tests.long_tier import LONG, later

FOLDER = Path(__file__).parent
TOPICS = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("cases/*/*.py"))
PASSES = ["verify", *later("off,verify")]


# JAX's own programs have no kernels, and only a kernel has NumPy's own floats.
WAYS = [
    (topic, way)
    for topic in TOPICS
    for way in ("kernels", "xla")
    if (way, topic) != ("xla", "memory/arithmetic") and not (way == "kernels" and "/jax_" in topic)
]


@functools.cache
def judge_for(way, passes):
    """One process for each setting, which takes it from the environment when it starts."""
    pending = []
    verdicts = run.verdicts(iter(pending.pop, None), "tests.conformance.quick:judge", 90)

    def judge(case):
        pending.append(case)
        return next(verdicts)[1:]

    return judge


@pytest.mark.parametrize("passes", PASSES)
@pytest.mark.parametrize(("topic", "way"), WAYS)
@pytest.mark.slow
def test_cases(topic, way, passes, monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", passes)
    monkeypatch.setenv("TOSTATIC_KERNELS", str(int(way == "kernels")))
    cases = list(run.find_cases([FOLDER / "cases" / f"{topic}.py"], ""))
    if way == "xla" and (topic, "kernels") in WAYS and not LONG:
        cases = cases[::3]  # All have run with kernels.
    verdicts = list(map(judge_for(way, passes), cases))
    assert verdicts
    assert [verdict for verdict in verdicts if verdict[1] != "pass"] == []


@pytest.mark.parametrize("part", range(48 if LONG else 1))
@pytest.mark.slow
def test_cases_with_every_size_open(part):
    cases = list(run.find_cases([FOLDER / "cases"], ""))[part::48]
    verdicts = list(run.verdicts(cases, "tests.conformance.all_open:judge", 90))
    assert verdicts
    # A case's count of programs is for the sizes that really change in it.
    assert [verdict for verdict in verdicts if verdict[2] not in ("pass", "uncompiled")] == []
