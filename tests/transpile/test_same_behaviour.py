"""On plain values, a converted function does what the original does.

prove_on_stdlib.py is the long form of this, with CPython's own tests.
"""

import doctest
import importlib.util
import inspect
import sys
import types
from pathlib import Path

import pytest

from tests.long_tier import later
from tests.transpile import language_samples, real_code
from tostatic.transpile.convert import convert
from tostatic.transpile.plain import Frame

SAMPLES = dict(inspect.getmembers(language_samples, inspect.isfunction))


def outcome(function):
    log = []
    try:
        return function(log.append), log
    except Exception as error:
        return repr(error), log


@pytest.mark.parametrize("name", SAMPLES)
def test_a_construct(name):
    assert outcome(convert(SAMPLES[name], Frame)) == outcome(SAMPLES[name])


def test_the_samples_print_as_the_same_code():
    for function in real_code.functions_in_file(Path(language_samples.__file__)):
        real_code.check_printing(function)


def test_a_function_keeps_its_description():
    def f(x: int, /, y: str = "y", *, z: float = 1.0) -> None:
        """Does nothing."""

    f.mark = 1
    g = convert(f, Frame)
    assert inspect.signature(g) == inspect.signature(f)
    assert (g.__qualname__, g.__doc__, g.mark) == (f.__qualname__, f.__doc__, 1)


def test_a_generator_stays_awaitable():
    @types.coroutine
    def pause():
        yield

    assert inspect.isawaitable(convert(pause, Frame)())


def copy_of(name, monkeypatch):
    """A second copy of a module, so that the one which everyone uses stays as it is."""
    spec = importlib.util.spec_from_file_location(
        f"copy_{name}", importlib.util.find_spec(name).origin
    )
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    return module


def converted(module):
    swap = real_code.Swap()
    swap.prepare(module)
    swap.apply()
    assert swap.converted and not swap.refused
    for function in swap.converted.values():
        real_code.check_printing(function)
    return module


@pytest.mark.parametrize("name", ["difflib", "statistics", *later("_pydecimal")])
@pytest.mark.slow
def test_the_doctests_of_a_module(name, monkeypatch):
    def run(module):
        monkeypatch.setitem(sys.modules, module.__name__, module)  # _pydecimal renames itself.
        return doctest.testmod(module, verbose=False, optionflags=doctest.IGNORE_EXCEPTION_DETAIL)

    before = run(copy_of(name, monkeypatch))
    assert before.attempted > 50
    assert run(converted(copy_of(name, monkeypatch))) == before


TEXT = inspect.getsource(inspect.getsource) + inspect.getdoc(inspect)
USES = {
    "textwrap": lambda m: [m.fill(TEXT, 30, max_lines=20), m.dedent(m.indent(TEXT, "\t"))],
    "shlex": lambda m: m.split('a \'b c\' "d\\"e" f\\ g # h', comments=True),
    "pprint": lambda m: m.pformat({"a": [TEXT, {1, 2}], "b": (list(range(50)),)}, compact=True),
    "fractions": lambda m: str(sum(m.Fraction(1, n) for n in range(1, 30)).limit_denominator(99)),
    "graphlib": lambda m: list(m.TopologicalSorter({1: [2, 3], 2: [3], 4: [1]}).static_order()),
    "calendar": lambda m: m.TextCalendar().formatyear(2000),
}


@pytest.mark.parametrize("name", USES)
def test_the_results_of_a_module(name, monkeypatch):
    use = USES[name]
    assert use(converted(copy_of(name, monkeypatch))) == use(importlib.import_module(name))
