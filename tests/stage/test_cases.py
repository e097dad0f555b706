"""Programs beyond the conformance cases, judged in the same way."""

import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "conformance"))

import quick  # noqa: E402
import run  # noqa: E402

CASES = list(run.find_cases([HERE / "cases"], ""))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("path", "name"), CASES, ids=[name for _, name in CASES])
def test_compiled_does_what_plain_does(path, name, monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", "verify")
    verdict, reason = quick.judge(path, name)
    assert verdict == "pass", reason
