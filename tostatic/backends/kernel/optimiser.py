"""Runs LLVM's passes in a helper process, because a failed assertion of theirs aborts.

The helper runs this file as a script, so it imports nothing else of ours.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from typing import IO, NamedTuple, cast

if __name__ == "__main__":
    sys.path.append(sys.argv[1])

import llvmlite
import llvmlite.binding as llvm

Processor = tuple[str, str, str]  # Its triple, name and features.
_READY = b"tostatic"


class Aborted(Exception):
    """LLVM has ended the helper."""


class TooSlow(Aborted):
    """The passes have used up their time."""


class Job(NamedTuple):
    """patience: the seconds of the processor's time that it may take, or 0 for any."""

    text: str
    level: int
    processor: Processor
    vectorises: bool = True
    patience: float = 0


def machine_for(level: int, triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, level, codemodel="jitdefault", jit=True)


def compile_here(job: Job) -> bytes:
    machine = machine_for(job.level, *job.processor)
    with llvm.create_context() as context, llvm.parse_assembly(job.text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if job.level:
            options = llvm.create_pipeline_tuning_options(speed_level=job.level)
            options.loop_vectorization = options.loop_interleaving = job.vectorises
            options.slp_vectorization = job.vectorises
            passes = llvm.create_pass_builder(machine, options)
            passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve(jobs: IO[bytes], answers: IO[bytes]) -> None:
    answers.write(_READY)
    answers.flush()
    with contextlib.suppress(EOFError):  # However its parent ends, this pipe closes.
        while True:
            job = Job(*pickle.load(jobs))
            if hasattr(signal, "setitimer"):  # Its signal ends the process, even inside LLVM.
                signal.setitimer(signal.ITIMER_PROF, job.patience)
            try:
                _send(compile_here(job), answers)
            except RuntimeError as error:
                _send(error, answers)


class _Helper:
    def __init__(self) -> None:
        # In a session of its own, it does not get the terminal's Ctrl-C.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-S", __file__, os.path.dirname(llvmlite.__path__[0])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.jobs = cast(IO[bytes], self.process.stdin)
        self.answers = cast(IO[bytes], self.process.stdout)


# By the id of the process that has started it, since a fork must have its own. None: it cannot.
_helpers: dict[int, _Helper | None] = {}


@atexit.register
def _stop() -> None:
    if helper := _helpers.pop(os.getpid(), None):
        with contextlib.suppress(BrokenPipeError), helper.process:
            helper.process.kill()


def _helper() -> _Helper | None:
    """None where `sys.executable` is no Python, as in a program that embeds one."""
    if (known := _helpers.get(pid := os.getpid())) and known.process.poll() is not None:
        _stop()
    if pid not in _helpers and sys.executable and not hasattr(sys, "frozen"):
        with contextlib.suppress(OSError):
            _helpers[pid] = new = _Helper()
            if new.answers.read(len(_READY)) != _READY:
                _stop()
    return _helpers.setdefault(pid, None)


def compile_apart(job: Job) -> bytes:
    """As `compile_here`. The caller must keep other threads out."""
    helper = None
    try:
        if not (helper := _helper()):
            return compile_here(job)
        _send(tuple(job), helper.jobs)
        answer: bytes | RuntimeError = pickle.load(helper.answers)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        _stop()
        is_late = helper and helper.process.returncode == -getattr(signal, "SIGPROF", 0)
        raise (TooSlow if is_late else Aborted) from None
    except BaseException:  # Such as Ctrl-C. Its answer would be taken for that of the next job.
        _stop()
        raise
    if isinstance(answer, RuntimeError):
        raise answer
    return answer


if __name__ == "__main__":
    _serve(sys.stdin.buffer, sys.stdout.buffer)
