"""Small saved programs, and a fixture that runs the command beside them."""

from pathlib import Path

import numpy as np
import pytest

import tostatic
from tostatic import InputSpec
from tostatic.cli import main

TABLE = np.array([[0.1, -2.5], [3.0, 4e-20], [np.nan, 6.0]])
VECTOR = [InputSpec([None], "float64")]
calls = 0


def same(a):
    return a + 0


def reverse(a):
    a[:] = a[::-1]


def sort(a):
    a.sort()
    return a


def clear(a):
    total = a.sum()
    a[:] = 0
    return total


def record(log, a):
    log["seen"].append(float(a[0]))
    log["last"][:] = a[:2]


def count(a, mode):
    global calls
    calls += 1
    return a * calls


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, function, specs in [
        ("table", same, [InputSpec([None, 2], "float64")]),
        ("vector", same, VECTOR),
        ("integers", same, [InputSpec([None], "int64")]),
        ("cube", same, [InputSpec([1, 1, 1], "float64")]),
        ("reverse", reverse, VECTOR),
        ("sort", sort, VECTOR),
        ("clear", clear, VECTOR),
        ("record", record, [{"seen": [], "last": InputSpec([2], "float64")}, np.ones(3)]),
        ("count", count, [*VECTOR, "fast"]),
    ]:
        tostatic.save(function, folder / name, specs, platforms=["cpu"])
    return folder


@pytest.fixture
def command(programs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for program in programs.iterdir():
        Path(program.name).write_bytes(program.read_bytes())
    np.save("a.npy", [3.0, 1.0, 2.0])

    def run(line):
        try:
            code = main(line.split())
        except SystemExit as exit:
            code = exit.code
        return code, "".join(capsys.readouterr())

    return run


def arrays_in(path):
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
