"""The function that JAX's own callbacks are given, which runs as plain Python in each call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.experimental import io_callback

from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.runtime.guards import Source
from tostatic.stage.core import outside, recipes
from tostatic.stage.libraries.jax import foreign

FUNCTIONS = jax.pure_callback, jax.debug.callback, io_callback


class _AsItIsNow(recipes.Recipe):
    """JAX calls back with no word of our run, so an outside object must be the one seen here."""

    def kept(self, source: Source) -> steps.Build:
        value = next(x.value for x in outside.objects.found.values() if x.source is source)
        outside.require_identity(value)
        return partial(steps.constant, value)


def call(function: Callable[..., Any], callback: Any, *args: Any, **kwargs: Any) -> Any:
    """The variables that `callback` closes over keep their present values, whatever comes later."""
    recipe = _AsItIsNow(is_live=False)
    build = recipe.of(callback)
    if recipe.outputs:
        what = "a callback of JAX's that closes over a value that is known only at run time"
        raise Refusal(what, "Pass that value to it as an argument.", tuple(recipe.outputs))

    def plain(*given: Any, **named: Any) -> Any:
        return build(steps.Run(()))(*given, **named)

    def bound(*given: Any, **named: Any) -> Any:
        return function(plain, *given, **named)

    bound.__name__ = function.__name__
    return foreign.call(bound, args, kwargs)
