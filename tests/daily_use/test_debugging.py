"""Debuggers, `full_graph=False`, `rollback` and the switch."""

import os
import re
import sys
import warnings

import numpy as np
import pytest

import tostatic
from tostatic import ProgramTranslator, enable_to_static, to_static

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


def sometimes_refused(x, log, with_pid):
    log.append(x.sum())
    return os.getpid() if with_pid else x + 1


def test_without_full_graph_a_refusal_is_one_warning_and_one_staging(logged):
    f, log = to_static(sometimes_refused, full_graph=False), []
    tostatic.set_verbosity(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(np.full(2, i), log, True) for i in range(5)] == [os.getpid()] * 5
    assert log == [0, 2, 4, 6, 8]
    assert logged() == ["sometimes_refused: staging ..."]
    (warning,) = caught
    assert warning.filename == __file__
    assert re.search(r"(?s)runs as plain Python.*return os.getpid\(\)", str(warning.message))
    assert f(np.ones(2), log, False).tolist() == [2, 2]
    assert len(f.programs) == 1
    with pytest.raises(tostatic.ConversionError, match="getpid"):
        f.explain(np.full(2, 0), log, True)


def test_without_full_graph_the_programs_own_exception_runs_nothing_twice(capsys):
    @to_static(full_graph=False)
    def f(x):
        print("once")
        return x[int(x[0])]

    with pytest.raises(IndexError):
        f(np.array([5.0]))
    assert capsys.readouterr().out == "once\n"


def test_rollback():
    def plain(x):
        return x + 1

    f = to_static(plain)
    f(np.ones(1))
    assert len(f.programs) == 1
    assert f.rollback() is plain
    assert f.programs == []
    assert f(np.ones(1)) == 2


def test_the_switch_acts_on_a_function_that_is_already_compiled():
    def f(x):
        return x + 1

    def ran_plain(*args):
        called = []
        sys.setprofile(lambda frame, *_: called.append(frame.f_code))
        try:
            compiled(*args)
        finally:
            sys.setprofile(None)
        return f.__code__ in called

    compiled, translator = to_static(f), ProgramTranslator()
    assert translator is ProgramTranslator()
    assert not ran_plain(np.ones(1))
    with enable_to_static(False):
        assert ran_plain(np.ones(1))
        assert not translator.enable_to_static
        translator.enable(True)
        assert not ran_plain(np.ones(1))
        translator.enable(False)
    assert not ran_plain(np.ones(1))


def test_the_switch_starts_as_the_environment_says(python):
    source = "import os, tostatic; print(tostatic.to_static(lambda: os.getpid() > 0)())"
    assert python(source, environment={"TOSTATIC_ENABLE": "0"}) == "True\n"


def test_the_translator_gives_each_form_of_a_function():
    class Clip:
        def apply(self, x):
            return x if x > 0 else -x

    translator, x = ProgramTranslator(), np.float64(-2)
    for function in (Clip().apply, to_static(Clip().apply), lambda x: Clip().apply(x)):
        assert "_tsv.x" in translator.get_code(function)
        assert translator.get_func(function)(x) == translator.get_output(function, x) == 2
        assert translator.get_program(function, x) is translator.get_program(function, x)
