"""Programs beyond the conformance cases, judged in the same way."""

from pathlib import Path

import pytest

from tests.conformance import quick, run

CASES = list(run.find_cases([Path(__file__).with_name("cases")], ""))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("path", "name"), CASES, ids=[name for _, name in CASES])
def test_compiled_does_what_plain_does(path, name, monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", "verify")
    verdict, reason = quick.judge(path, name)
    assert verdict == "pass", reason
