"""Asks NumPy what a call on overlays gives, by making it on stand-ins of their real types."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import nests, probe
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.containers import lists
from tostatic.stage.core import choices, flow, heap, operations, provenance
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import of
from tostatic.stage.numbers import mixed

Disguise = Callable[[Any, Any], object]  # From an overlay and a plain stand-in for it.


@dataclasses.dataclass
class _Leaf:
    operand: object
    overlay: Overlay | None = None


def _exported(value: object) -> Any:
    if choices.is_mixed(value := choices.narrow(value)):
        value = mixed.wide_of(value)
    if isinstance(value := choices.single(value), Overlay):
        return _Leaf(operations.as_operand(value.parts_for_numpy()[0]), value)
    if isinstance(value, tuple):
        return tuple(map(_exported, value))
    if (items := of(value).sample_items()) is not None:
        return list(map(_exported, items))
    is_own_class = isinstance(value, type) and provenance.is_users(value)
    if is_own_class or (callable(value) and not isinstance(value, (type, np.ufunc))):
        what = "a function or a class of your own, in a NumPy call on dates, records or subclasses"
        raise Refusal(what, "Pass plain arrays of numbers.")
    return nests.map_leaves(_Leaf, operations.as_operand(value))


def _own(overlay: Overlay, dummy: object) -> object:
    return overlay.parts_for_numpy()[1](dummy)


def rehearse(
    function: Callable[..., Any], args: Args, kwargs: Keywords, disguise: Disguise = _own
) -> Any:
    """NumPy's result. What it raises for any values is the program's."""
    with flow.Trial() as trial:
        nest = _exported(args), {key: _exported(x) for key, x in kwargs.items()}
        trial.abandon()
    leaves = list(nests.leaves(nest))

    def run(*dummies: Any) -> object:
        own = (x.copy() if isinstance(x, np.ndarray) else x for x in dummies)
        shown = {
            id(leaf): x if leaf.overlay is None else disguise(leaf.overlay, x)
            for leaf, x in zip(leaves, own)
        }
        given, named = nests.replaced(nest, shown)
        is_method = getattr(function, "__objclass__", None) is np.ndarray
        if is_method and isinstance(given[0], np.generic):
            return getattr(given[0], function.__name__)(*given[1:], **named)
        return function(*given, **named)

    return probe.probe(run, tuple(leaf.operand for leaf in leaves), {}).result


def matched(model: object, staged: object, make: Callable[[Any, Any], object]) -> object:
    """`make` of each part of a rehearsal's result, and the same part of the plain call's."""
    if not isinstance(model, (tuple, list)):
        return choices.split(staged, lambda x: make(model, x))
    staged = choices.single(staged)
    items = staged if isinstance(staged, tuple) else getattr(lists.contents(staged), "values", ())
    if len(items) != len(model):
        raise Refusal("a call whose number of results depends on sizes", "Pass plain arrays.")
    parts = [matched(*pair, make) for pair in zip(model, items)]
    return tuple.__new__(type(staged), parts) if isinstance(staged, tuple) else heap.born(parts)
