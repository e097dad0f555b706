"""Code as people have it, compiled from end to end."""

import doctest
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel

from tostatic import to_static

CELL = """
@to_static
def f(x):
    while x < 100:
        x = x * {factor}
    return x
"""
IMPORTS = "import os, numpy as np; from tostatic import to_static"
CALL = "print(f(np.int64(1)), len(f.programs))"


@pytest.fixture
def notebook(tmp_path):
    """Runs a cell in a real kernel, and gives its outputs by kind."""
    home = {"IPYTHONDIR": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(tmp_path)}
    manager, client = start_new_kernel(cwd=tmp_path, env={**os.environ, **home})

    def run(cell, typed=()):
        answers = iter(typed)
        outputs = {"stream": ""}

        def note(message):
            kind, content = message["msg_type"], message["content"]
            outputs[kind] = outputs[kind] + content["text"] if kind == "stream" else content

        hooks = {"output_hook": note, "stdin_hook": lambda _: client.input(next(answers))}
        client.execute_interactive(cell, allow_stdin=True, timeout=90, **hooks)
        return outputs

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_jupyter_notebook(notebook):
    notebook(IMPORTS)
    notebook(CELL.format(factor=2))
    assert notebook(CALL)["stream"] == "128 1\n"
    notebook("old = f")
    notebook(CELL.format(factor=3))
    assert notebook(CALL)["stream"] == "243 1\n"
    assert notebook("print(old(np.float32(1)))")["stream"] == "128.0\n"

    with_magics = "%config InteractiveShell.cache_size = 10\n" + CELL.format(factor=5) + CALL
    assert notebook(with_magics)["stream"] == "125 1\n"
    assert notebook("%%time\n" + CALL)["stream"].startswith("125 1\n")

    printing = "to_static(lambda x: print('from XLA', x))(np.int64(4))"
    assert notebook(printing)["stream"] == "from XLA 4\n"

    picture = notebook("f.get_program(np.int64(1))")["execute_result"]["data"]
    assert "x = x * 5" in picture["image/svg+xml"]
    explanation = notebook("f.explain(np.int64(1))")["execute_result"]["data"]["text/plain"]
    assert "run time |     while x < 100:\n" in explanation

    stopping = "import pdb\n@to_static\ndef h(x):\n    pdb.set_trace()\nh(np.ones(3))"
    assert "<run-time float64[3]>" in notebook(stopping, ["p x", "continue"])["stream"]

    error = notebook("@to_static\ndef g(x):\n    return os.getpid()\ng(1)")["error"]
    assert error["ename"] == "ConversionError"
    assert "    return os.getpid()\n           ^^^^^^^^^^^" in error["evalue"]


def typed_at_a_prompt(tmp_path, *command):
    lines = [IMPORTS, CELL.format(factor=2), CALL, CELL.format(factor=3), CALL]
    done = subprocess.run(
        [sys.executable, *command],
        input="\n".join(lines) + "\n",
        cwd=tmp_path,
        env={**os.environ, "IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.stdout + done.stderr


def test_ipython(tmp_path):
    printed = typed_at_a_prompt(tmp_path, "-m", "IPython", "--simple-prompt", "--no-banner")
    assert "128 1" in printed and "243 1" in printed, printed


def test_the_repl_compiles_where_python_keeps_its_source_and_refuses_elsewhere(tmp_path):
    printed = typed_at_a_prompt(tmp_path, "-i")
    if sys.version_info >= (3, 13):
        assert "128 1" in printed and "243 1" in printed, printed
    else:
        assert printed.count("whose source is not available") == 2, printed


def test_a_doctest():
    first, *rest = CELL.format(factor=2).strip().splitlines()
    text = f">>> {IMPORTS}\n>>> {first}\n{textwrap.indent(chr(10).join(rest), '... ')}\n"
    example = doctest.DocTestParser().get_doctest(f"{text}>>> {CALL}\n128 1", {}, "a", None, 0)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 3)


def test_an_assert_that_pytest_rewrote():
    @to_static
    def f(x):
        assert x[0] > 0, "must be positive"
        return x

    assert f(np.ones(1)) == 1
    with pytest.raises(AssertionError, match="must be positive"):
        f(-np.ones(1))
