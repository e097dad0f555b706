"""Abseil's logging, which Optax uses, as many of its users do."""

from __future__ import annotations

from absl import logging

from tostatic.stage.containers import text
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.host import effects


@effects.on_host(logging.debug, logging.info, logging.warning, logging.error, logging.vlog)
def _log(function: Callee, args: Args, kwargs: Keywords) -> None:
    effects.without_result(effects.Call(function, text.snapshot(args, {}), kwargs))
