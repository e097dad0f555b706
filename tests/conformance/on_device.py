"""Runs every case with `device=` set: `python -m tests.conformance.on_device gpu`."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests import ROOT
from tests.conformance import harness


def judge(path, name):
    import tostatic

    device = os.environ["TOSTATIC_TEST_DEVICE"]
    tostatic.to_static = functools.partial(tostatic.to_static, device=device)
    return harness.judge(path, name)


def main(device):
    settings = {"TOSTATIC_TEST_DEVICE": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment = os.environ | settings

    def run(file):
        command = [sys.executable, "-m", "tests.conformance.run", file]
        command += ["--judge", "tests.conformance.on_device:judge"]
        done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
        print(f"{file.relative_to(ROOT)}: {done.stdout}", end="", flush=True)
        return done.returncode

    files = sorted(ROOT.glob("tests/*/cases/**/*.py"), key=lambda file: -file.stat().st_size)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return any(list(pool.map(run, files)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
