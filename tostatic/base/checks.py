"""Effects that go through JAX's transformations, for the outermost Program to carry out.

`check` raises an exception that depends on values. `report` calls the host, for no result.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import batching, mlir

from tostatic.base import jax_internals
from tostatic.base.jaxprs import contains, inside


@dataclasses.dataclass(frozen=True)
class Failure:
    """An exception to raise. Its message may hold one `{}`, for an integer known at run time."""

    error: type[BaseException]
    message: str

    def exception(self, detail: int) -> BaseException:
        text = self.message.replace("{}", str(detail), 1)
        return self.error(text) if text else self.error()


check_p, report_p = Primitive("check"), Primitive("report")
check_p.multiple_results = report_p.multiple_results = True
_SILENCED = {check_p.name, report_p.name, "debug_callback", "debug_print"}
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


@report_p.def_effectful_abstract_eval
@check_p.def_effectful_abstract_eval
def _abstract(*types: Any, **params: Any) -> tuple[list[Any], set[Any]]:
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


def silenced(param: Any) -> Any:
    """A jaxpr, or any parameter of a primitive, without its checks and prints."""
    if not contains(param, *_SILENCED):
        return param
    if type(param) is tuple:
        return tuple(map(silenced, param))
    if not isinstance(param, Jaxpr):  # Before JAX 0.11, a closed jaxpr wraps an open one.
        return param.replace(jaxpr=silenced(param.jaxpr))
    eqns = []
    for eqn in param.eqns:
        if eqn.primitive.name not in _SILENCED:
            params = {name: silenced(value) for name, value in eqn.params.items()}
            inner = list(inside(tuple(params.values())))
            left = {e for e in eqn.effects if not inner or any(e in j.effects for j in inner)}
            eqns.append(eqn.replace(params=params, effects=left))
    return param.replace(eqns=eqns, effects={e for eqn in eqns for e in eqn.effects})
