"""Every conformance case gives the same outcome compiled as plain."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT

FOLDER = Path(__file__).parent
TOPICS = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("cases/*/*.py"))
PASSES = ["verify", "off,verify"] if os.environ.get("TOSTATIC_LONG") == "1" else ["verify"]


@pytest.mark.parametrize("passes", PASSES)
@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.slow
def test_cases(topic, passes):
    command = [sys.executable, "-m", "tests.conformance.run", FOLDER / "cases" / f"{topic}.py"]
    command += ["--judge", "tests.conformance.quick:judge"]
    # A case may hang inside XLA, so the runner and its worker are killed as a group.
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, "TOSTATIC_PASSES": passes},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as runner:
        try:
            report, _ = runner.communicate(timeout=240)
        except BaseException:
            os.killpg(runner.pid, signal.SIGKILL)
            raise
    assert runner.returncode == 0, report
