"""What `jax.grad` and the like make of a function, where that has to pass through a join.

JAX's closure hides the user's function, and with it any run-time value that this holds. So the
call that has made it passes instead, and is made again wherever the result is called.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

import jax

from tostatic.stage.core import callees, calls, choices
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.attempts import PerAttempt, attempt
from tostatic.stage.core.callees import Args, Callee, Effects, Keywords
from tostatic.stage.core.join import Join
from tostatic.stage.core.protocol import Parts

_MAKERS = jax.grad, jax.value_and_grad, jax.vmap, jax.jacfwd, jax.jacrev, jax.hessian


class _Made(PerAttempt):
    """by_id: each such closure, with its maker, its arguments and its keywords."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[object, Callee, Args, Keywords]] = {}


_made = _Made()


@callees.rule_for(*_MAKERS, effects=Effects.PURE)
def _make(maker: Callee, args: Args, kwargs: Keywords) -> object:
    result = callees.row_behind(maker).rule(maker, args, kwargs)
    if isinstance(result, types.FunctionType):
        _made.by_id[id(result)] = result, maker, args, kwargs
    return result


def parts(function: object) -> Parts | None:
    if id(function) not in _made.by_id:
        return None
    _, maker, args, kwargs = _made.by_id[id(function)]
    layout = id(maker), len(args), tuple(kwargs)
    assemble = functools.partial(_assembled, maker, tuple(kwargs))
    return Parts(layout, (args, tuple(kwargs.values())), assemble)


def merged(join: Join, sources: Sequence[Arrival]) -> object:
    """Two with the same parts may yet differ, each being made for one option of a choice."""
    if join.is_unchanged(sources):
        return sources[0].value
    found = [x for source in sources if (x := parts(source.value))]
    children = (source.having(tuple(x.children)) for source, x in zip(sources, found))
    return found[0].assemble(join.merge(list(children)))


def _assembled(maker: Callee, names: tuple[str, ...], new: Any) -> object:
    """While staging, the objects among the parts may not be filled in yet."""
    args, kwargs = new[0], dict(zip(names, new[1]))
    if not attempt.is_active:
        return maker(*args, **kwargs)

    def later(*given: object, **named: object) -> object:
        def step() -> object:
            return calls.apply(calls.apply(maker, *args, **kwargs), *given, **named)

        return choices.deciding(step)

    _made.by_id[id(later)] = later, maker, args, kwargs
    return later
