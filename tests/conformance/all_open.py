"""Runs programs as if every size of every array had changed before.

python -m tests.conformance.run --judge tests.conformance.all_open:judge -v
python -m tests.conformance.all_open tests.generator.test_generated 500
"""

import contextlib
import runpy
import sys
from unittest import mock

from tests.conformance import quick
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import Lessons
from tostatic.stage.numbers import open_sizes


@contextlib.contextmanager
def all_open():
    """Gives a list of the reasons for any sizes that were fixed after all."""
    enter, keep_fixed, reasons = open_sizes.enter, Lessons.keep_fixed, []

    def changed(name, value, *rest):
        attempt.lessons.sizes.setdefault(name, {0: value + 1})
        return enter(name, value, *rest)

    def noted(lessons, names, why):
        reasons.append(why)
        keep_fixed(lessons, names, why)

    with (
        mock.patch.object(open_sizes, "enter", changed),
        mock.patch.object(Lessons, "keep_fixed", noted),
    ):
        yield reasons


def judge(path, name):
    with all_open() as reasons:
        verdict, detail = quick.judge(path, name)
    return verdict, detail or "; ".join(dict.fromkeys(reasons))


if __name__ == "__main__":
    del sys.argv[0]
    with all_open():
        runpy.run_module(sys.argv[0], run_name="__main__")
