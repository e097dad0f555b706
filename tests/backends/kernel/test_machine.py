"""Machine code: for other processors, on disk, and against guard pages."""

import gc
import shutil
import signal
import subprocess
import sys
import weakref

import numpy as np
import pytest

from tests import ROOT
from tests.backends.kernel.compared import kernel_of
from tests.generator import test_buffers
from tests.long_tier import LONG
from tostatic import to_static
from tostatic.backends.kernel import machine, optimiser
from tostatic.backends.kernel.code import Unsupported

AARCH64 = 183  # In an ELF file's header.


def mixed(rng, x, m):
    total = 0.0
    while total < 5:
        picked = x[x > rng.random()]
        total += np.exp(picked).sum() % 3 + np.linalg.det(m) + int(x.argmax())
    return np.sort(x * total) @ x, (m @ m).astype(np.uint8) >> 2, np.abs(m * 1j)


def test_kernels_compile_for_arm64():
    compiled = to_static(mixed)
    compiled(np.random.default_rng(0), np.linspace(0, 1, 200_000), np.eye(20))
    for text in (kernel_of(compiled).module.text, machine.support_text()):
        code = machine.compile_to_object(
            text, processor=("aarch64-unknown-linux-gnu", "generic", "")
        )
        assert int.from_bytes(code[18:20], "little") == AARCH64


EMPTY = "define void @f() {\n ret void\n}"
FOREIGN = """declare void @llvm.amdgcn.s.barrier()
define void @f() {\n call void @llvm.amdgcn.s.barrier()\n ret void\n}"""


def test_this_process_outlives_an_abort_of_llvm():
    before = machine.compile_to_object(EMPTY)
    with pytest.raises(Unsupported, match="LLVM fails"):
        machine.compile_to_object(FOREIGN)
    with pytest.raises(RuntimeError, match="parsing"):
        machine.compile_to_object("nonsense")
    assert machine.compile_to_object(EMPTY) == before


def test_ctrl_c_leaves_no_answer_for_the_next_kernel(monkeypatch):
    def interrupted(pipe):
        raise KeyboardInterrupt

    before = machine.compile_to_object(EMPTY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(optimiser.pickle, "load", interrupted)
        machine.compile_to_object(EMPTY.replace("@f", "@other"))
    assert machine.compile_to_object(EMPTY) == before


@pytest.mark.parametrize("executable", ["", "/no/python", shutil.which("true")])
def test_kernels_need_no_helper(executable, monkeypatch):
    before = machine.compile_to_object(EMPTY)
    monkeypatch.setattr(optimiser, "_helpers", {})
    monkeypatch.setattr(sys, "executable", executable)
    assert machine.compile_to_object(EMPTY) == before


@pytest.mark.slow
def test_another_process_finds_a_kernel_in_the_persistent_cache(python, tmp_path):
    source = """
        import numpy as np, tostatic
        from tostatic.backends.kernel import machine

        made, make = [], machine.compile_to_object
        machine.compile_to_object = lambda *args: made.append(1) or make(*args)

        def halvings(x, n):
            for _ in range(n):
                x = x[np.exp(x) > 1.5] / 2 + np.arange(9.0)[n]
            return x.sum()

        print(tostatic.to_static(halvings)(np.arange(900.0), np.int64(2)), len(made))
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run(seed):
        return python(source, environment=settings | {"PYTHONHASHSEED": seed}).split()

    result, count = run("1")
    assert count == "2" and run("2") == [result, "0"]
    for entry in (tmp_path / "cache").glob("tostatic_kernel*-cache"):
        entry.write_bytes(entry.read_bytes()[:-50] + bytes(50))
    assert run("3") == [result, "2"]


def test_a_dropped_program_frees_its_code():
    compiled = to_static(lambda x: x + 1)
    compiled(np.ones(3))
    kernel = weakref.ref(kernel_of(compiled))
    del compiled
    gc.collect()
    assert kernel() is None


def guarded(side, *command):
    command = [sys.executable, "-m", "tests.backends.kernel.guard_pages", side, *command]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=250)


@pytest.mark.slow
@pytest.mark.parametrize(("side", "step"), [("start", -8), ("end", 32)])
def test_no_generated_program_leaves_its_arrays(side, step):
    stray = f"import numpy as np; np.lib.stride_tricks.as_strided(np.ones(4), [2], [{step}]).sum()"
    assert guarded(side, "timeit", "-n1", stray).returncode in (-signal.SIGSEGV, -signal.SIGBUS)
    done = guarded(side, test_buffers.__name__, "8" if LONG else "3", str(3008 + step))
    assert done.returncode == 0 and "'pass'" in done.stdout, done.stdout + done.stderr


def test_passes_that_take_too_long_give_way_to_quicker_ones(monkeypatch):
    levels, compile_apart = [], optimiser.compile_apart
    monkeypatch.setattr(machine, "_PATIENCE", 1e-4)
    monkeypatch.setattr(machine, "_BYTES_A_SECOND", float("inf"))
    monkeypatch.setattr(
        optimiser, "compile_apart", lambda job: levels.append(job.level) or compile_apart(job)
    )
    text = "".join(f"define i64 @f{i}(i64 %x) {{ ret i64 %x }}\n" for i in range(200))
    assert machine.compile_to_object(text) and levels == [3, 1]
