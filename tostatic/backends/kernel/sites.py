"""The Python side of a kernel's calls to the host.

What a site gets are views of the kernel's memory, which must not outlive the call. What it gives
becomes the kernel's own.
"""

from __future__ import annotations

import operator
from typing import Any, cast

import numpy as np

from tostatic.backends.kernel import shortcuts
from tostatic.backends.kernel.boundary import Site
from tostatic.base import jax_internals
from tostatic.base.numpy_internals import call_quietly
from tostatic.ir.program import Op
from tostatic.runtime.host_functions import HostFunction
from tostatic.runtime.result_forms import Form
from tostatic.runtime.steps import Run


class Stopped(Exception):
    """A host call has failed. Whoever serves it has the exception."""


def for_host_call(function: HostFunction) -> Site:
    def site(given: list[Any]) -> list[np.ndarray]:
        jax_internals.leave_stream()
        results = given[0](function, list(map(np.array, given[1:])))
        if results is None:
            raise Stopped
        return [np.array(x, order="C") for x in results]

    return _after_shortcut(function, site)


def for_iterator(function: HostFunction, is_lent: bool) -> Site:
    """is_lent: the kernel only reads what it gets, and no longer than until the next item."""
    general = for_host_call(function)

    def site(given: list[Any]) -> list[np.ndarray]:
        jax_internals.leave_stream()
        if (tap := given[0].taps.get(function)) and (results := tap.shortcut()):
            return results if is_lent else [x.copy() for x in results]
        return general(given)

    return site


def for_lone_call(function: HostFunction) -> Site:
    """It gets the views themselves. `LibraryCall` copies those that it cannot lend."""
    build, dtypes = function.build, [type.dtype for type in function.types]
    results = cast(Form, function.flatten).results

    def site(given: list[Any]) -> list[np.ndarray]:
        call, args, _ = build(Run(given, unclaimed=set(map(id, given))))
        return list(map(_own, results(call_quietly(call, args, {}), None), dtypes))

    return _after_shortcut(function, site)


def _after_shortcut(function: HostFunction, general: Site) -> Site:
    if not (shortcut := shortcuts.shortcut(function, _own)):
        return general
    is_alone, is_apt = function.is_alone, True

    def site(given: list[Any]) -> list[np.ndarray]:
        nonlocal is_apt
        if is_apt:
            results = shortcut(given, None) if is_alone else shortcut(given[1:], given[0])
            if results is not None:
                if not is_alone and (transient := given[0].plan.transient.get(function)):
                    given[0].streams.supersede(function, [results[at] for at in transient])
                return results
        results = general(given)
        is_apt &= bool(function.catches and results[-1] >= 0)  # Or it might miss every time.
        return results

    return site


def for_routine(op: Op) -> Site:
    function, dtypes = op.attrs["function"], [var.type.dtype for var in op.outputs]
    capacities = [var.type.shape for var in op.outputs]

    def site(given: list[Any]) -> list[np.ndarray]:
        return list(map(_own, function(given), dtypes))

    def within_capacity(given: list[Any]) -> list[np.ndarray]:
        """If one has outgrown its capacity, a check follows."""
        return list(map(_own, map(_cut, function(given), capacities), dtypes))

    plain = within_capacity if any(map(any, function.open_axes)) else site

    def catching(given: list[Any]) -> list[np.ndarray]:
        try:
            return [*plain(given), *(np.array(True) for _ in function.caught)]
        except function.caught as error:
            if type(error) not in function.caught:
                raise
            parts = zip(capacities, function.open_axes, dtypes)
            zeros = [np.zeros(np.where(is_open, 0, n).astype(int), x) for n, is_open, x in parts]
            return [*zeros, *(np.array(type(error) is not x) for x in function.caught)]

    return catching if function.caught else plain


def _cut(value: Any, capacity: tuple[int, ...]) -> Any:
    is_within = all(map(operator.le, np.shape(value), capacity))
    return value if is_within else value[tuple(map(slice, capacity))]


def _own(value: Any, dtype: np.dtype) -> np.ndarray:
    """No argument owns its memory. Many of NumPy's functions give a new array in another shape."""
    array = np.asarray(value, dtype)
    if not array.flags.carray:
        return array.copy()
    if array.flags.owndata:
        return array
    whole: Any = array.base
    is_new = type(whole) is np.ndarray and whole.flags.owndata and whole.flags.carray
    if not (is_new and (whole.dtype, whole.size) == (array.dtype, array.size)):
        return array.copy()
    whole.resize(array.shape, refcheck=False)  # Its data stays where it is.
    return whole
