import gc
import itertools
import logging
import os
import subprocess
import sys
import textwrap

import pytest

import tostatic
from tests.long_tier import LONG
from tostatic.base import limits

pytest_plugins = ["tests.quick_tier"]
if not LONG:
    limits.LARGER_PROGRAMS = (
        0  # Each is a staging of its own. A test that needs some asks for them.
    )


def pytest_collection_finish():
    # As a server does before it forks. It also spares each full collection all of the libraries.
    gc.freeze()
    gc.set_threshold(20_000)  # Staging and tracing make many objects, and little cyclic garbage.


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new interpreter, in a folder of its own, and gives what it printed."""

    def run(source, *, typed="", environment=None, options=()):
        (tmp_path / "script.py").write_text(textwrap.dedent(source), encoding="utf-8")
        done = subprocess.run(
            [sys.executable, *options, "script.py"],
            cwd=tmp_path,
            env={**os.environ, **(environment or {})},
            input=typed,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def logged(caplog):
    """The messages of tostatic's logger, whose level is put back afterwards."""
    logger = logging.getLogger("tostatic")
    level = logger.level
    yield lambda: [record.getMessage() for record in caplog.records if record.name == "tostatic"]
    logger.setLevel(level)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def through_a_file(tmp_path):
    """Saves a function and loads it again."""
    numbers = itertools.count()

    def round_trip(function, input_spec=None, **options):
        path = tmp_path / f"{next(numbers)}.tostatic"
        tostatic.save(function, path, input_spec, **options)
        return tostatic.load(path)

    return round_trip


@pytest.fixture(params=["kernels", "xla"])
def either_way(request, monkeypatch):
    """Runs a test with kernels, and again with XLA alone."""
    monkeypatch.setenv("TOSTATIC_KERNELS", str(int(request.param == "kernels")))


@pytest.fixture
def verify_after_each_pass(monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", "verify")
