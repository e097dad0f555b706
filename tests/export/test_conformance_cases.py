"""Each conformance case gives the same saved as plain, or is refused with its line."""

import os
import random
from pathlib import Path

import pytest

CONFORMANCE = Path(__file__).parent.parent / "conformance"
IS_LONG = os.environ.get("TOSTATIC_LONG") == "1"


@pytest.mark.parametrize("part", range(16 if IS_LONG else 1))
def test_cases(part, monkeypatch):
    monkeypatch.syspath_prepend(CONFORMANCE)
    import run

    cases = list(run.find_cases([CONFORMANCE / "cases"], ""))
    random.Random(0).shuffle(cases)
    verdicts = list(run.verdicts(cases[part::16], "round_trip:judge", 90))
    assert [x for x in verdicts if x[2] not in ("pass", "refused", "overflow")] == []
    assert sum(x[2] == "pass" for x in verdicts) > len(verdicts) / 2
