"""What only the caller can see: views, state that changes between calls, threads and handlers."""

from pathlib import Path

import pytest

from tests.conformance import harness
from tostatic import ToStaticError, to_static

SCENARIOS = [
    pytest.param(path, name, id=name, marks=getattr(value, "pytestmark", ()))
    for path in sorted(Path(__file__).parent.glob("scenarios/*.py"))
    for name, value in vars(harness.load(path, "listed")).items()
    if hasattr(value, "refusal")
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("path", "name"), SCENARIOS)
def test_the_caller_sees_the_same(path, name, monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", "verify")
    plain, static = (getattr(harness.load(path, label), name) for label in ("plain", "static"))
    want, _ = harness.observe(lambda: plain(lambda f: f), (), harness.Case(list))
    got, error = harness.observe(lambda: static(to_static), (), harness.Case(list))
    if static.refusal:
        assert isinstance(error, ToStaticError) and static.refusal in str(error), repr(error)
    else:
        assert want["raised"] not in ("NameError", "AssertionError")
        assert not list(harness.differences(want, got, name, None)), repr(error)
