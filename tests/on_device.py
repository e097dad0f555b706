"""Runs every case with `device=` set, several files at once: `python tests/on_device.py gpu`."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent


def judge(path, name):
    import harness
    import tostatic.function

    device = os.environ["TOSTATIC_TEST_DEVICE"]
    tostatic.to_static = functools.partial(tostatic.api.function.to_static, device=device)
    return harness.judge(path, name)


def main(device):
    paths = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    settings = {"TOSTATIC_TEST_DEVICE": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment = os.environ | settings | {"PYTHONPATH": paths}

    def run(file):
        command = [sys.executable, HERE / "conformance/run.py", file, "--judge", "on_device:judge"]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
        print(f"{file.relative_to(HERE)}: {done.stdout}", end="", flush=True)
        return done.returncode

    files = sorted(HERE.glob("*/cases/**/*.py"), key=lambda file: -file.stat().st_size)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return any(list(pool.map(run, files)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
