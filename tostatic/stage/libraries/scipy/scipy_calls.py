"""The means by which a call of one of SciPy's Python functions is staged."""

from __future__ import annotations

import contextlib
import types

from tostatic.errors import Refusal
from tostatic.numpy import apply
from tostatic.stage.core import callees, flow, provenance
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.libraries.numpy import numpy_calls
from tostatic.stage.python import functions


def _has_source(callee: object) -> bool:
    """Those that the tables know are theirs."""
    return type(callee) is types.FunctionType and not apply.supports(callee)


@callees.rule_for(Group.MODULE(provenance.SCIPY), when=_has_source, is_step=False)
def call(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    """On constants a pure function runs now. Any other call is converted."""
    if numpy_calls.only_computes(function) and not function.__name__.startswith("_"):
        with flow.Trial() as trial:
            with contextlib.suppress(Refusal):
                return numpy_calls.call_on_constants(function, args, kwargs)
            trial.abandon()
    return functions.call_converted(function, args, kwargs)
