"""`TOSTATIC_LONG=1` adds the long forms: more of what the default run has a sample of."""

import os

import pytest

LONG = os.environ.get("TOSTATIC_LONG") == "1"
long_only = pytest.mark.skipif(not LONG, reason="it needs TOSTATIC_LONG=1")


def later(*values):
    """Parameters for the long form alone."""
    return values if LONG else ()


def pairs(firsts, seconds):
    """Each of both at least once. The long form has every pair."""
    firsts, seconds = list(firsts), list(seconds)
    if LONG:
        return [(a, b) for a in firsts for b in seconds]
    count = max(len(firsts), len(seconds))
    return [(firsts[i % len(firsts)], seconds[i % len(seconds)]) for i in range(count)]
