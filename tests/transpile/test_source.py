"""Source as people have it. `convert` finds the text that was run, or refuses."""

import __future__

import ast
import doctest
import importlib.util
import linecache
import posixpath
import subprocess
import sys
import warnings
import zipfile
import zipimport

import pytest

from tostatic.errors import Refusal
from tostatic.transpile.convert import convert, is_generated
from tostatic.transpile.plain import Frame

TEXT = "def f(x):\n    if x:\n        return 'é'\n    return 'no'\n"
SPELLINGS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "coding line": f"#!/usr/bin/env python\n# -*- coding: latin-1 -*-\n{TEXT}".encode("latin-1"),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "form feed": f"\f\n# \u2028\n{TEXT}".encode(),
    "no last newline": TEXT.strip().encode(),
    "non-ASCII names": TEXT.replace("x", "größe_数").encode(),
    "names that Python normalises": TEXT.replace("(x)", "(µ)").replace("if x", "if μ").encode(),
    "backslash": TEXT.replace("if x", "if \\\nx").encode(),
    "future import": f"from __future__ import annotations\n{TEXT}".encode(),
    "decorator": f"@(\n    lambda f: f\n)\n\n{TEXT}".encode(),
    "defined twice": (TEXT.replace("é", "old") + TEXT).encode(),
    "string at column 0": (
        "class A:\n    def f(x):\n        s = '''\né\n'''\n"
        "        return s[1:-1] if x else 'no'\nf = A.f"
    ).encode(),
}


def converted(function):
    result = convert(function, Frame)
    assert is_generated(result.__code__)
    return result


def run(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "sample.py"


def load(path, text):
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return run(importlib.util.spec_from_file_location("sample", path))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file(path, spelling):
    f = converted(load(path, SPELLINGS[spelling]).f)
    assert (f(1), f(0)) == ("é", "no")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_in_a_zip(tmp_path, spelling):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("sample.py", SPELLINGS[spelling])
    f = converted(run(zipimport.zipimporter(str(tmp_path / "code.zip")).find_spec("sample")).f)
    assert (f(1), f(0)) == ("é", "no")


LAMBDAS = """[
    lambda: 1, lambda: 2, lambda: None, lambda x=3: x, lambda x=4: -x, lambda é="é": é + "ß",
    (lambda: lambda: 5)(), lambda f=lambda: 6: f(), 0 or (lambda: 7), (lambda: 8) if 1 else 0,
    lambda: (
        9), lambda: 10, *[lambda: 11 for _ in "a"], lambda: 1 + 11,
]"""


@pytest.mark.parametrize("maker", [lambda f: f, converted])
def test_many_lambdas_on_a_line(path, maker):
    functions = maker(load(path, f"def make(): return {LAMBDAS}").make)()
    assert [converted(f)() for f in functions] == [f() for f in eval(LAMBDAS)]


def test_a_doctest():
    example = ">>> def f(x):\n...     return x or 'no'\n>>> converted(f)(0)\n'no'\n"
    test = doctest.DocTestParser().get_doctest(example, {"converted": converted}, "t", None, 0)
    assert tuple(doctest.DocTestRunner(verbose=False).run(test)) == (0, 2)


def run_cell(monkeypatch, name, text, flags=0):
    """As IPython does: the text goes to `linecache`, and each statement is compiled alone."""
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    namespace, flags = {}, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for statement in ast.parse(text).body:
        eval(compile(ast.Module([statement], []), name, "exec", flags), namespace)
    return namespace["f"]


def test_a_notebook_cell_that_is_redefined(monkeypatch):
    cell = "import math\ndef f(x):\n    return math.floor(x) + {}\n"
    old = run_cell(monkeypatch, "<ipython-input-1>", cell.format(1))
    new = run_cell(monkeypatch, "/tmp/ipykernel_1/2.py", cell.format(2))
    assert (converted(old)(1.5), converted(new)(1.5)) == (2, 3)


def test_a_cell_with_statements_on_one_line(monkeypatch):
    f = run_cell(monkeypatch, "<cell>", "import math; f = lambda x: math.floor(x); y = 1\n")
    assert converted(f)(1.5) == 1


def test_a_cell_inherits_future_imports(monkeypatch):
    flags = __future__.annotations.compiler_flag
    cell = "def f():\n    def g(x: Unknown): pass\n    return g.__annotations__\n"
    assert converted(run_cell(monkeypatch, "<cell>", cell, flags))() == {"x": "Unknown"}


def test_asserts_that_pytest_rewrote():
    def f(x):
        assert x > 0 and [-y for y in range(x)], "positive"
        return x

    assert "@pytest_ar" in f.__code__.co_names
    assert converted(f)(2) == 2
    with pytest.raises(AssertionError, match="^positive$"):
        converted(f)(0)


def test_an_edit_inside_an_assert_that_pytest_rewrote(tmp_path):
    (tmp_path / "test_edit.py").write_text(
        "import pathlib, pytest\n"
        "from tostatic.errors import Refusal\n"
        "from tostatic.transpile.convert import conversion\n"
        "def f(x):\n    assert x > 0\n"
        "def g(x):\n    assert x\n"
        "def test_it():\n"
        "    path = pathlib.Path(__file__)\n"
        "    path.write_text(path.read_text().replace('x > 0', 'x < 0'))\n"
        "    conversion(g)\n"
        "    pytest.raises(Refusal, conversion, f)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


ORIGINAL = """\
def f(a, b, *, c=None):
    for i in (1, 2.0):
        if a is b and -a:
            break
    g = lambda: a * 0.0
    return [a - b]
"""
EDITS = [
    ("a - b", "b - a"), ("a - b", "a + b"), (" is ", " in "), ("and", "or "), ("-a", "~a"),
    ("break", "pass "), ("break", "continue"), ("return", "raise "), ("(1, ", "(True, "),
    ("2.0", "2  "), ("0.0", "0  "), ("[a - b]", "{a - b}"), ("a, b, *", "b, a, *"),
    ("*, c", "   c"), ("def f", "\ndef f"), ("def f", "def h"), ("):", ")"), ("def", "\0"),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_since_the_import_is_refused(path, old, new):
    f = load(path, ORIGINAL).f
    path.write_text(ORIGINAL.replace(old, new))
    with pytest.raises(Refusal, match="has changed since it was loaded"):
        convert(f, Frame)


def test_an_edit_to_other_code_does_no_harm(path):
    f = load(path, TEXT + "y = 1\n").f
    path.write_text(TEXT + "y = 22\n")
    assert converted(f)(1) == "é"


def test_a_reloaded_module_is_read_again(path):
    old = converted(load(path, TEXT).f)
    new = converted(load(path, TEXT.replace("no", "on")).f)
    assert (old(0), new(0)) == ("no", "on")


def test_no_source_is_refused(path):
    deleted = load(path, TEXT).f
    path.unlink()
    for f in (deleted, eval("lambda: 0")):
        with pytest.raises(Refusal, match="whose source is not available"):
            convert(f, Frame)


def test_a_frozen_module():
    assert converted(posixpath.basename)("a/b") == "b"


def test_a_constant_that_is_not_equal_to_itself(path):
    assert str(converted(load(path, "def f(): return 1e999 - 1e999").f)()) == "nan"


def test_the_warnings_of_the_import_are_not_repeated(path):
    with warnings.catch_warnings(action="ignore"):
        f = load(path, "def f(x):\n    return (lambda: x is 1)() and '\\d'").f
    with warnings.catch_warnings(action="error"):
        filters = list(warnings.filters)
        assert converted(f)(1) == "\\d"
        assert warnings.filters == filters
