"""`full_graph=False`, `rollback`, the switch and the translator."""

import os
import re
import sys
import warnings

import numpy as np
import pytest

import tostatic
from tostatic import ProgramTranslator, enable_to_static, to_static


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
