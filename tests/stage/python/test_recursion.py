"""Recursion to a run-time depth. `TOSTATIC_LONG=1` runs every case, with kernels and without."""

import os
from pathlib import Path

import pytest

from tests.conformance import quick, run

LONG = os.environ.get("TOSTATIC_LONG") == "1"
CASES = {name: path for path, name in run.find_cases([Path(__file__).with_name("cases")], "")}
USUAL = """call_as_an_argument none_as_a_default_and_as_a_result through_a_decorator
    result_that_may_be_the_argument callee_writes_to_the_callers_array pruned_search
    result_that_may_be_the_callers_array writes_only_on_the_way_back backtracking_with_one_list
    caught_outside caught_at_some_level writes_before_a_failure_stay too_deep too_deep_and_caught
    """.split()  # noqa: SIM905


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("verify_after_each_pass")
@pytest.mark.parametrize("kernels", "10" if LONG else "1")
@pytest.mark.parametrize("name", CASES if LONG else USUAL)
def test_compiled_does_what_plain_does(name, kernels, monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", kernels)
    verdict, reason = quick.judge(CASES[name], name)
    assert verdict == "pass", reason
