"""Choosing a device, sharded arrays, and several processes."""

import json
import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import ROOT
from tostatic import ConversionError, to_static


def start(*args, devices):
    flags = f"--xla_force_host_platform_device_count={devices}"
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, *map(str, args)]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def last_lines(*processes):
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [output.splitlines()[-1] for output in outputs]


@pytest.mark.slow
def test_sharded_arrays_with_auto_and_explicit_axes():
    assert last_lines(start("-m", "tests.runtime.sharded_programs", devices=4)) == ["all agree"]


@pytest.mark.slow
def test_results_land_where_plain_jax_puts_them():
    assert last_lines(start("-m", "tests.runtime.placed_programs", devices=4)) == ["all agree"]


@pytest.mark.slow
def test_two_processes_train_as_one_does():
    example = ROOT / "examples/data_parallel.py"
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        options = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2
    pair = [start(example, *options, "--index", index, devices=1) for index in (0, 1)]
    first, second = map(json.loads, last_lines(*pair))
    [alone] = map(json.loads, last_lines(start(example, devices=1)))
    assert first == second and (first["devices"], alone["devices"]) == (2, 1)
    assert 10 < first["steps"] == alone["steps"] < 2000
    np.testing.assert_allclose(first["weights"], alone["weights"], atol=1e-4)


def halve(x):
    while x.sum() > 1:
        x = x / 2
        if x[int(x[0])] < 0:
            raise ValueError("negative")
    return x


def test_a_device_that_is_absent_is_a_clear_error():
    assert to_static(halve, device="cpu")(jnp.ones(3)).devices() == {jax.devices("cpu")[0]}
    with pytest.raises(ConversionError, match="'tpu', which JAX does not find"):
        to_static(halve, device="tpu")(jnp.ones(3))
