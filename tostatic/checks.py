"""`check`: how JAX code inside the compiler raises an exception that depends on values."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from tostatic import jax_internals


@dataclasses.dataclass(frozen=True)
class Failure:
    """An exception to raise. Its message may hold one `{}`, for an integer known at run time."""

    error: type[BaseException]
    message: str

    def exception(self, detail: int) -> BaseException:
        return self.error(self.message.replace("{}", str(detail), 1))


check_p = Primitive("check")
check_p.multiple_results = True
_RAISES = jax_internals.new_effect("Raises")


def check(ok: Any, error: type[BaseException], message: str, detail: Any = 0) -> None:
    """Raise `error(message)` when the program runs, unless the scalar `ok` is true."""
    if isinstance(ok, (bool, np.bool_)) and ok:
        return
    check_p.bind(ok, detail, failure=Failure(error, message))


@check_p.def_impl
def _raise_now(ok: Any, detail: Any, *, failure: Failure) -> list[Any]:
    if not ok:
        raise failure.exception(int(detail))
    return []


@check_p.def_effectful_abstract_eval
def _abstract(ok: Any, detail: Any, *, failure: Failure) -> tuple[list[Any], set[Any]]:
    return [], {_RAISES}


def _batched(args: Any, axes: Any, *, failure: Failure) -> tuple[list[Any], list[Any]]:
    ok, detail = jnp.broadcast_arrays(*args)
    check_p.bind(ok.all(), detail[ok.argmin()], failure=failure)
    return [], []


def _by_callback(ok: Any, detail: Any, *, failure: Failure) -> list[Any]:
    """Beneath the caller's own `jit` no Program can return the failure, so the host is called."""

    def report() -> None:
        jax.debug.callback(lambda detail: _raise_now(False, detail, failure=failure), detail)

    jax.lax.cond(ok, lambda: None, report)
    return []


batching.primitive_batchers[check_p] = _batched
mlir.register_lowering(check_p, mlir.lower_fun(_by_callback))
