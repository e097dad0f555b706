"""Debuggers and Ctrl-C during staging."""

import os
import re
import sys

import numpy as np
import pytest

import tostatic
from tostatic import to_static

SCRIPT = """\
import pdb, numpy as np, tostatic
def scaled(value, factor):
    result = value * factor
    return result
@tostatic.to_static
def f(x, n):
    seen = [n, x]
    if x[0] > 0:
        {stop}
        x = scaled(x, n)
        x = scaled(x, 2)
    else:
        x = -x
    return x.sum()
print("gives", f(np.ones(4), 3), f(-np.ones(4), 3))
"""


def stops(printed):
    return [(int(n), name) for n, name in re.findall(r"> \S*script.py\((\d+)\)(\w+)", printed)]


@pytest.mark.parametrize("stop", ["breakpoint()", "pdb.set_trace()"])
def test_pdb_steps_through_the_users_lines_and_sees_their_variables(python, stop):
    typed = "p n, seen; where; tbreak 3; continue; p factor; return; next; next; continue"
    printed = python(SCRIPT.format(stop=stop), typed=typed.replace("; ", "\n"))
    assert "(3, [3, <run-time float64[4]>])" in printed
    assert "(Pdb) 3\n" in printed
    assert stops(printed)[-4:] == [(3, "scaled"), (11, "f"), (13, "f"), (14, "f")]
    assert "script.py(15)<module>()" in printed
    assert os.path.dirname(tostatic.__file__) not in printed
    assert printed.endswith("gives 24.0 4.0\n")


def test_a_breakpoint_by_line_under_plain_pdb(python):
    typed = "tbreak 3\ncontinue\np _tsv.factor\ncontinue\nquit\n"
    printed = python(SCRIPT.format(stop="pass"), typed=typed, options=["-m", "pdb"])
    assert (3, "scaled") in stops(printed)
    assert "(Pdb) 3\n" in printed
    assert "gives 24.0 4.0" in printed


def test_another_debugger_gets_the_users_line_and_variables(monkeypatch):
    def hook():
        frame = sys._getframe(1)
        seen.append((frame.f_lineno, eval("n, str(x)", frame.f_globals, frame.f_locals)))

    @to_static
    def f(x, n):
        breakpoint()
        return x * n

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", hook)
    assert f(np.ones(2), 3).tolist() == f(np.ones(2), 3).tolist() == [3, 3]
    assert seen == [(f.__wrapped__.__code__.co_firstlineno + 2, (3, "<run-time float64[2]>"))]


def test_an_interrupt_while_staging_is_not_the_programs_exception(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    @to_static
    def f(x):
        if x[0] > 0:
            breakpoint()
        return x + 1

    monkeypatch.setattr(sys, "breakpointhook", interrupt)
    with pytest.raises(KeyboardInterrupt):
        f(-np.ones(2))
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    assert f(np.ones(2)).tolist() == [2, 2]
