"""Compares a compiled function with the plain one, call after call, as the conformance cases do."""

import pytest

from tests.conformance import harness
from tostatic import ConversionError, to_static


def agree(function, calls, programs=1, around=lambda f: f, **options):
    """`calls()` gives fresh tuples of arguments. `around` transforms both functions."""
    case, compiled = harness.Case(calls), to_static(function, **options)
    expected = [harness.observe(around(function), args, case) for args in calls()]
    assert not all(error for _, error in expected), expected[0][1]
    for (want, plain_error), args in zip(expected, calls(), strict=True):
        got, error = harness.observe(around(compiled), args, case)
        if error and type(error) is not type(plain_error):
            raise error
        differences = list(harness.differences(want, got, "call", 1e-3))
        assert not differences, differences
    assert len(compiled.programs) <= programs, len(compiled.programs)


def refuses(function, *args, match):
    before = harness.snapshot(args)
    with pytest.raises(ConversionError, match=match):
        to_static(function)(*args)
    assert not list(harness.differences(before, harness.snapshot(args), "arguments", None))
