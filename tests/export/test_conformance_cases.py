"""Each conformance case gives the same saved as plain, unless `refused_cases.toml` lists it."""

import random
import tomllib
from pathlib import Path

import pytest

from tests.conformance import run
from tests.long_tier import LONG

HERE = Path(__file__).parent
CONFORMANCE = HERE.parent / "conformance"
CAUSES = tomllib.loads((HERE / "refused_cases.toml").read_text(encoding="utf-8"))
REFUSED = {case: cause for cause, cases in CAUSES.items() for case in cases}
FOR_A_LATER_CALL = "the loaded program would not take"


def surprises(part, judge, refused, always=()):
    cases = list(run.find_cases([CONFORMANCE / "cases"], ""))
    assert refused.keys() <= {f"{path.stem}::{name}" for path, name in cases}
    random.Random(0).shuffle(cases)
    listed = [(path, name) for path, name in cases if f"{path.stem}::{name}" in always]
    chosen, judge = list(dict.fromkeys(cases[part] + listed)), f"tests.export.round_trip:{judge}"
    for path, name, verdict, detail in run.verdicts(chosen, judge, 90):
        cause = refused.get(case := f"{path.stem}::{name}")
        allowed = "pass", "overflow"
        if not (verdict == "refused" and cause in detail if cause else verdict in allowed):
            yield f"{case}: {verdict}, and not {cause or 'pass'!r}. {detail}"


@pytest.mark.parametrize("part", range(8 if LONG else 1))
@pytest.mark.slow
def test_just_the_listed_cases_are_refused(part):
    refused = {case: cause for case, cause in REFUSED.items() if cause != FOR_A_LATER_CALL}
    assert list(surprises(slice(part, None, 8), "saves", refused, () if LONG else refused)) == []


@pytest.mark.parametrize("part", range(32 if LONG else 1))
@pytest.mark.slow
def test_cases(part):
    assert list(surprises(slice(part, None, 32), "judge", REFUSED)) == []
