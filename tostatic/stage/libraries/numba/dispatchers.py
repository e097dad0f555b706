"""Calls of what `numba.jit` and `numba.vectorize` give. Numba is the authority on their types."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tostatic.base import numba_internals
from tostatic.base.numba_internals import Dispatcher
from tostatic.errors import Refusal
from tostatic.stage.core import attempts, callees, calls, choices, exceptions, outside
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.core.protocol import adapts
from tostatic.stage.libraries.numba import machine_numbers, numba_frame, numba_prelude, overloads
from tostatic.stage.libraries.numba.machine_numbers import USE_HOST_CALL, converted
from tostatic.stage.numbers import error_modes
from tostatic.stage.objects.plain_objects import PlainObject

_JITTED, _VECTORIZED = numba_internals.dispatcher_class(), numba_internals.vectorized_class()


@adapts(_JITTED, _VECTORIZED)
class NumbaFunction(PlainObject[Any]):
    is_open = False

    def is_singular(self) -> bool:
        return True

    def get_plainly(self, name: str, fallback: Any = None) -> object:
        return outside.adopt(exceptions.natively(getattr, self.value, name), name)


@callees.rule_for(Group.INSTANCES(_JITTED))
def _call_jitted(dispatcher: Dispatcher, args: Args, kwargs: Keywords) -> object:
    function, options = outside.adopt(dispatcher.py_func, "py_func"), dispatcher.targetoptions
    if options.get("forceobj"):
        return calls.call(function, *args, **kwargs)
    older = set(dispatcher.overloads)
    typed = machine_numbers.signature(dispatcher, dispatcher, args, kwargs)
    error_model = options.get("error_model", "parallel" if options.get("parallel") else "python")
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    is_handed_out = not numba_frame.is_inside()
    with numba_frame.inside(overloads.of(dispatcher, typed, typed.args not in older), error_model):
        for name, kind in zip(bound.signature.parameters, typed.args):
            if name in bound.arguments and type(given := bound.arguments[name]) is not list:
                bound.arguments[name] = converted(given, kind)
        result = numba_frame.call_source(function, bound.args, bound.kwargs)
        return converted(result, typed.return_type, is_handed_out)


@callees.rule_for(Group.INSTANCES(_VECTORIZED))
def _call_vectorized(vectorized: Any, args: Args, kwargs: Keywords) -> object:
    args = tuple(map(choices.single, map(machine_numbers.usual, args)))
    is_usual = len(args) == vectorized.nin and all(map(machine_numbers.is_numeric, args))
    if kwargs or not is_usual or error_modes.heeded():
        what = f"Numba's `{vectorized.__name__}` with `out`, on a list or with strict error modes"
        raise Refusal(what, USE_HOST_CALL)
    samples = list(map(machine_numbers.sample, args))
    dispatcher = numba_internals.dispatcher_of(vectorized)
    older = set(dispatcher.overloads)
    with attempts.suspended():  # On no elements, it compiles what it must and runs nothing.
        exceptions.natively(vectorized, *_emptied(samples))
    given = [type(x) if type(x) in (int, float, complex) else np.result_type(x) for x in samples]
    *dtypes, result = vectorized.ufunc.resolve_dtypes((*given, None))
    typed = next(
        x for x in dispatcher.overloads if [*map(numba_internals.dtype_of, x.args)] == dtypes
    )
    overload = overloads.of(dispatcher, typed, typed not in older)
    function = outside.adopt(dispatcher.py_func, "py_func")

    def element(*items: object) -> object:
        with numba_frame.inside(overload, "numpy"):
            value = numba_frame.call_source(function, items, {})
            return choices.split(value, functools.partial(machine_numbers.cast, dtype=result))

    operands = map(machine_numbers.cast, args, dtypes)
    return calls.call(numba_prelude.elementwise, element, result, *operands)


def _emptied(samples: list[Any]) -> list[Any]:
    """Operands of the same types, which broadcast to no elements."""
    are_numpys = [isinstance(x, (np.ndarray, np.generic)) for x in samples]
    chosen = are_numpys if any(are_numpys) else [True] * len(samples)
    return [np.ravel(x)[:0] if is_chosen else x for x, is_chosen in zip(samples, chosen)]
