import subprocess
import sys

import numpy as np
import pytest

from tostatic.cli import main

SOURCE = """
import numpy as np
from tostatic import InputSpec, to_static

W = np.array([1.0, 2.0])

def scaled(x, by):
    if by < 0:
        raise ValueError(f"by={by}")
    return x * W * by

@to_static(input_spec=[{"a": InputSpec([None]), "b": InputSpec([], "int32")}])
def both(batch):
    return {"sum": batch["a"] + batch["b"], "size": len(batch["a"])}
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model.py").write_text(SOURCE)
    np.save("x.npy", np.ones((3, 2)))

    def run(line):
        try:
            code = main(line.split())
        except SystemExit as exit:
            code = exit.code
        return code, "".join(capsys.readouterr())

    assert run("export model.py:scaled float64[batch,2] 1 -o scaled") == (0, "")
    yield run
    del sys.modules["model"]


def test_export_inspect_and_run(command):
    assert command("inspect scaled")[1].splitlines()[1:] == [
        "entry scaled: cpu, cuda, tpu",
        "  x: numpy float64[batch, 2]",
        "  by: int 1",
        "weights: 16 bytes",
        "  W: float64[2]",
    ]
    assert command("run scaled x.npy") == (0, f"{np.ones((3, 2)) * [1, 2]}\n")
    assert command("run scaled by=3 x=x.npy -o y.npy") == (0, "")
    assert np.load("y.npy").tolist() == [[3, 6]] * 3


def test_nests_go_by_name(command):
    command("export model.py:both -o both --platforms cpu")
    np.savez("batch.npz", **{"batch.a": np.float32([1, 2])})
    assert command("run both batch.npz batch.b=5 -o out.npz") == (0, "")
    assert {k: x.tolist() for k, x in np.load("out.npz").items()} == {
        "result.sum": [6, 7],
        "result.size": 2,
    }


def test_failures(command):
    for line, code, message in [
        ("run scaled x.npy by=-1", 1, "ValueError: by=-1"),
        ("run scaled", 1, "takes ['x', 'by']"),
        ("run scaled x.npy typo=1", 1, "['typo']"),
        ("run scaled x=[1.0]", 1, "`x` must be float64[batch, 2]"),
        ("run scaled x.npy --entry other", 1, "only ['scaled']"),
        ("inspect model.py", 1, "not a tostatic file"),
        ("inspect missing", 1, "No such file"),
        ("export model.py:missing -o out", 1, "'missing'"),
        ("export model.py:scaled -o out", 1, "missing a required argument: 'x'"),
        ("export model.py -o out", 2, "FILE.py:FUNCTION"),
        ("export model.py:scaled float99[2] -o out", 2, "neither an array's type"),
        ("", 2, "COMMAND"),
        ("run --help", 0, "--entry"),
        ("show model.py:scaled float64[3,2] 1", 0, "scaled"),
    ]:
        got = command(line)
        assert got[0] == code and message in got[1], (line, got)


def test_the_module_runs_and_needs_no_optional_library(command):
    line = [sys.executable, "-X", "importtime", "-m", "tostatic", "run", "scaled", "x.npy", "by=-1"]
    run = subprocess.run(line, capture_output=True, text=True)
    assert run.returncode == 1 and "tostatic: ValueError: by=-1" in run.stderr
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "jax" in imported
    assert not imported & {"flax", "optax", "equinox", "onnx", "jax2onnx", "iree", "safetensors"}
