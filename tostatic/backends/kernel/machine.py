"""Makes machine code of LLVM's IR, for the processor at hand, and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib.resources
import os
import string
import sys
import threading
import time
import warnings
from collections.abc import Iterator

import jax
import llvmlite
import llvmlite.binding as llvm

from tostatic.backends.kernel import optimiser
from tostatic.backends.kernel.code import Unsupported
from tostatic.backends.kernel.optimiser import Processor
from tostatic.base import jax_internals, numpy_internals

TARGET = "tostatic_kernel"  # The name of the custom call.
_FFI_MINOR = 3  # The version of XLA's interface that `support.ll` follows.
_MODES_SIZE = 1024  # More than any platform's `fenv_t`.
_PATIENCE, _BYTES_A_SECOND = 8, 100_000  # What the best passes may take.
_DIGEST = 32  # A cached entry starts with its hash, so that a damaged one is never run.
_lock = threading.RLock()


def obstacle() -> str | None:
    """Why this platform has no kernels, if it has none."""
    if os.name != "posix" or sys.maxsize < 2**62 or sys.byteorder != "little":
        return "a platform that is not a 64-bit, little-endian POSIX system"
    return None


@functools.cache
def _host() -> Processor:
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


def compile_to_object(text: str, level: int = 3, processor: Processor | None = None) -> bytes:
    with _lock:
        job = optimiser.Job(text, level, processor or _host())
        if not level:
            return optimiser.compile_here(job)
        job = job._replace(patience=_PATIENCE + len(text) / _BYTES_A_SECOND)
        while True:
            try:
                return optimiser.compile_apart(job)
            except optimiser.TooSlow:  # As on dozens of loops in a row that add to one list.
                job = job._replace(level=1, vectorises=False, patience=0)
            except optimiser.Aborted:  # The assertions that are known to fail are about vectors.
                if not job.vectorises:
                    break
                job = job._replace(vectorises=False)
    raise Unsupported("code on which LLVM fails")


def _cached_object(text: str, level: int = 3) -> bytes:
    """As `compile_to_object`, through JAX's persistent cache if there is one."""
    if (cache := jax_internals.persistent_cache()) is None:
        return compile_to_object(text, level)
    made_of = repr((text, level, _host(), llvmlite.__version__)).encode()
    key, start = f"tostatic_kernel-{hashlib.sha256(made_of).hexdigest()}", time.perf_counter()
    with _warning_of_errors():
        entry = cache.get(key) or b""
        if entry[:_DIGEST] == hashlib.sha256(entry[_DIGEST:]).digest():
            return entry[_DIGEST:]
    code = compile_to_object(text, level)
    if (
        time.perf_counter() - start
        >= jax.config.values["jax_persistent_cache_min_compile_time_secs"]
    ):
        with _warning_of_errors():
            cache.put(key, hashlib.sha256(code).digest() + code)
    return code


@contextlib.contextmanager
def _warning_of_errors() -> Iterator[None]:
    """A cache that cannot be used only costs time, as it does for JAX."""
    try:
        yield
    except OSError as error:
        warnings.warn(f"the persistent cache could not be used for a kernel: {error}", stacklevel=1)


class Loaded:
    """Machine code in this process, for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        with _lock:
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(""), optimiser.machine_for(0, *_host())
            )
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)


def support_text() -> str:
    folder = importlib.resources.files(__package__)
    text = "".join(folder.joinpath(name).read_text("utf-8") for name in ("support.ll", "draws.ll"))
    numbers = {"header": object.__basicsize__, "clock": time.CLOCK_MONOTONIC}
    return string.Template(text).safe_substitute(
        numbers, ffi_minor=_FFI_MINOR, modes_size=_MODES_SIZE
    )


@functools.cache
def _support() -> tuple[Loaded, object]:
    process, text = ctypes.CDLL(None), support_text()
    process.fegetenv(modes := ctypes.create_string_buffer(_MODES_SIZE))
    symbols = numpy_internals.c_functions() | {"tostatic_float_modes": ctypes.addressof(modes)}
    for name, address in symbols.items():
        llvm.add_symbol(name, address)
    loaded = Loaded(_cached_object(text, level=0))
    for line in text.splitlines():
        if line.startswith("define") and (name := line.split("@")[1].split("(")[0]).startswith(
            "tostatic_"
        ):
            llvm.add_symbol(name, loaded.address(name))
    _register(TARGET, loaded.address("tostatic_handler"))
    return loaded, modes


def _register(target: str, address: int) -> None:
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address)
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform="cpu")


def register(handler: str) -> None:
    """Make a handler of `support.ll` a custom call of that name."""
    with _lock:
        _register(handler, _support()[0].address(handler))


def load(text: str) -> Loaded:
    with _lock:
        _support()
        return Loaded(_cached_object(text))
