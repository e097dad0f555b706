"""`np.ma`, whose Python is converted like any subclass's. It has two singletons to keep."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.stage.arrays import overlays
from tostatic.stage.arrays.overlays import Entrance
from tostatic.stage.core import bridges, callees, outside, provenance
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.callees import Group
from tostatic.stage.core.outside import Found
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import record
from tostatic.stage.libraries.numpy import subclasses
from tostatic.stage.libraries.numpy.subclasses import Instance
from tostatic.stage.python import functions


@record
class Masked(Instance):
    """`np.ma.masked`."""

    def is_same_as(self, other: Instance) -> bool:
        return True

    def built(self, recipe: Recipe) -> Build:
        return partial(steps.constant, np.ma.masked)


def _masked(value: Any) -> Masked:
    array, attributes = bridges.absorbed((np.asarray(value), vars(value)))
    return Masked(array, attributes, type(value))


def _bring_masked(found: Found) -> Masked:
    guards.identical(found.source, found.value, found.path)
    return _masked(found.value)


def _bring(found: Found) -> object:
    """Any other bool of NumPy's is an input, but the code asks whether a mask `is nomask`."""
    if np.ma.getmask(found.value) is np.ma.nomask and not outside.has(np.ma.nomask):
        outside.register(Found(np.ma.nomask, guards.constant(np.ma.nomask), "np.ma.nomask"))
        outside.objects.staged[id(np.ma.nomask)] = np.ma.nomask
    return subclasses.bring(found)


def _has_mask(array: np.ndarray) -> bool:
    return isinstance(array, np.ma.MaskedArray) and subclasses.fits(array)


overlays.ENTRANCES[:0] = [
    Entrance(lambda array: array is np.ma.masked, _bring_masked, _masked),
    Entrance(_has_mask, _bring, subclasses.absorb),
]
overlays.RULES[Masked] = lambda *call: overlays.RULES[Instance](*call)
callees.rule_for(
    Group.MODULE(provenance.MASKED), when=lambda x: hasattr(x, "__code__"), is_step=False
)(functions.call_converted)
