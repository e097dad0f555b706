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


# JAX's own programs have no kernels, and only a kernel has NumPy's own floats.
WAYS = [
    (topic, way)
    for topic in TOPICS
    for way in ("kernels", "xla")
    if (way, topic) != ("xla", "memory/arithmetic") and not (way == "kernels" and "/jax_" in topic)
]


@pytest.mark.parametrize("passes", PASSES)
@pytest.mark.parametrize(("topic", "way"), WAYS)
@pytest.mark.slow
def test_cases(topic, way, passes):
    command = [sys.executable, "-m", "tests.conformance.run", FOLDER / "cases" / f"{topic}.py"]
    command += ["--judge", "tests.conformance.quick:judge"]
    # A case may hang inside XLA, so the runner and its worker are killed as a group.
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={
            **os.environ,
            "TOSTATIC_PASSES": passes,
            "TOSTATIC_KERNELS": str(int(way == "kernels")),
        },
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
