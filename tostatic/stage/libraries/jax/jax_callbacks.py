"""The function that JAX's own callbacks are given, which runs as plain Python in each call."""

from __future__ import annotations

from functools import partial

import jax
from jax.experimental import io_callback

from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.runtime.guards import Source
from tostatic.stage.core import outside, recipes
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.libraries.jax import foreign, jax_calls


class _AsItIsNow(recipes.Recipe):
    """JAX calls back with no word of our run, so an outside object must be the one seen here."""

    def kept(self, source: Source) -> steps.Build:
        value = next(x.value for x in outside.objects.found.values() if x.source is source)
        outside.require_identity(value)
        return partial(steps.constant, value)


@jax_calls.row(jax.pure_callback, jax.debug.callback, io_callback)
def _call(function: Callee, args: Args, kwargs: Keywords) -> object:
    if not args and "callback" not in kwargs:
        return jax_calls.call(function, args, kwargs)
    return _with_callback(function, *args, **kwargs)


def _with_callback(function: Callee, callback: object, *args: object, **kwargs: object) -> object:
    """The variables that `callback` closes over keep their present values, whatever comes later."""
    recipe = _AsItIsNow(is_live=False)
    build = recipe.of(callback)
    if recipe.outputs:
        what = "a callback of JAX's that closes over a value that is known only at run time"
        raise Refusal(what, "Pass that value to it as an argument.", tuple(recipe.outputs))

    def plain(*given: object, **named: object) -> object:
        return build(steps.Run(()))(*given, **named)

    def bound(*given: object, **named: object) -> object:
        return function(plain, *given, **named)

    bound.__name__ = function.__name__
    return foreign.call(bound, args, kwargs)
