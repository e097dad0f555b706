"""What the command and `save` replace, and the rights of what they write."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import tostatic
from tests.cli.saved_programs import (
    VECTOR,
    contents,
    same,
)
from tests.long_tier import long_only
from tostatic.cli import main


def test_run_replaces_an_input_only_when_asked(command):
    os.symlink("a.npy", "link.npy")
    os.rename("sort", "sort.npz")
    before = contents()
    for line in [
        "reverse a.npy -o a.npy",
        "reverse a=a.npy -o link.npy",
        "reverse a.npy --save a.npy",
        "reverse a.npy -o new.npy --save new.npy",
        "sort.npz a.npy -o sort.npz --overwrite",
    ]:
        code, message = command(f"run {line}")
        assert code == 1 and "would replace" in message and contents() == before
    assert command("run reverse a.npy -o a.npy --overwrite") == (0, "")
    assert np.load("a.npy").tolist() == [2, 1, 3]


@pytest.mark.parametrize("output", ["net.py", "./net.py", "link", "twin", "layers.py"])
def test_export_leaves_source_code_alone(command, output):
    Path("net.py").write_text("def f(x):\n    return x\n")
    Path("layers.py").write_text("WIDTH = 3\n")
    os.symlink("net.py", "link")
    os.link("net.py", "twin")
    before = Path(output).read_bytes()
    code, message = command(f"export net.py:f float64[2] -o {output}")
    assert code == 1 and "source code" in message and Path(output).read_bytes() == before


def test_the_name_gives_the_format_unless_one_is_asked_for(tmp_path):
    tostatic.save(same, path := tmp_path / "same.mlir", VECTOR)
    assert "stablehlo" in path.read_text()
    tostatic.save(same, path, VECTOR, format="tostatic")
    assert tostatic.load(path)(np.ones(1)) == 1


WRITERS = {
    "save": lambda path: tostatic.save(same, path, VECTOR),
    "save again": lambda path: tostatic.load("vector").save(path),
    "stablehlo": lambda path: tostatic.save(same, path, VECTOR, format="stablehlo"),
    "onnx": lambda path: tostatic.save(same, path, VECTOR, format="onnx"),
    "run": lambda path: main(["run", "vector", "a.npy", "-o", path]),
}


@pytest.mark.parametrize(
    "writer", [pytest.param(x, marks=long_only) if x == "onnx" else x for x in WRITERS]
)
def test_a_private_file_stays_private(command, usual_umask, writer):
    WRITERS[writer]("new.npy")
    assert stat.S_IMODE(os.stat("new.npy").st_mode) == 0o644
    Path("old").touch(0o600)
    os.symlink("old", "link.npy")
    WRITERS[writer]("link.npy")
    assert os.path.islink("link.npy") and os.path.getsize("old")
    assert stat.S_IMODE(os.stat("old").st_mode) == 0o600
