"""Calls of what `numba.jit` and `numba.vectorize` give. Numba is the authority on their types."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

import numpy as np

from tostatic.base import numba_internals
from tostatic.base.numba_internals import Dispatcher, Signature
from tostatic.errors import Refusal
from tostatic.stage.core import attempts, callees, calls, choices, exceptions, outside
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.core.protocol import adapts
from tostatic.stage.libraries.numba import machine_numbers, numba_frame, numba_prelude
from tostatic.stage.libraries.numba.machine_numbers import USE_HOST_CALL, converted
from tostatic.stage.libraries.numba.numba_frame import Overload
from tostatic.stage.numbers import error_modes
from tostatic.stage.objects.plain_objects import PlainObject

_JITTED, _VECTORIZED = numba_internals.dispatcher_class(), numba_internals.vectorized_class()
# What each has frozen, by the id of one of its `overloads`, which is kept beside it.
_FROZEN: weakref.WeakKeyDictionary[Dispatcher, dict[int, Any]] = weakref.WeakKeyDictionary()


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
    typed = machine_numbers.signature(dispatcher, dispatcher, args, kwargs)
    error_model = options.get("error_model", "parallel" if options.get("parallel") else "python")
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    is_handed_out = not numba_frame.is_inside()
    with numba_frame.inside(_overload(dispatcher, typed, error_model)):
        for name, kind in zip(bound.signature.parameters, typed.args):
            if name in bound.arguments and type(given := bound.arguments[name]) is not list:
                bound.arguments[name] = converted(given, kind)
        result = numba_frame.call_source(function, bound.args, bound.kwargs)
        return converted(result, typed.return_type, is_handed_out)


def _overload(dispatcher: Dispatcher, typed: Signature, error_model: str) -> Overload:
    compiled = dispatcher.overloads.get(typed.args)
    source = guards.constant(dispatcher).attribute("overloads").method("get", typed.args)
    guards.identical(source, compiled, f"what Numba has compiled of {dispatcher.py_func.__name__}")
    known = _FROZEN.setdefault(dispatcher, {})
    if id(compiled) not in known:
        function = dispatcher.py_func
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        values = numba_internals.frozen_variables(compiled).items() if compiled else ()
        known[id(compiled)] = (
            compiled,
            {
                (id(cells.get(name, function.__globals__)), name): numba_frame.frozen_copy(value)
                for name, value in values
            },
        )
    return Overload(dispatcher, error_model, known[id(compiled)][1], dispatcher.locals)


@callees.rule_for(Group.INSTANCES(_VECTORIZED))
def _call_vectorized(vectorized: Any, args: Args, kwargs: Keywords) -> object:
    args = tuple(map(choices.single, map(machine_numbers.usual, args)))
    is_usual = len(args) == vectorized.nin and all(map(machine_numbers.is_numeric, args))
    if kwargs or not is_usual or error_modes.heeded():
        what = f"Numba's `{vectorized.__name__}` with `out`, on a list or with strict error modes"
        raise Refusal(what, USE_HOST_CALL)
    samples = list(map(machine_numbers.sample, args))
    with attempts.suspended():  # On no elements, it compiles what it must and runs nothing.
        exceptions.natively(vectorized, *_emptied(samples))
    given = [type(x) if type(x) in (int, float, complex) else np.result_type(x) for x in samples]
    *dtypes, result = vectorized.ufunc.resolve_dtypes((*given, None))
    dispatcher = numba_internals.dispatcher_of(vectorized)
    typed = next(
        x for x in dispatcher.overloads if [*map(numba_internals.dtype_of, x.args)] == dtypes
    )
    frozen = _FROZEN.setdefault(dispatcher, {}).setdefault(id(typed), (typed, {}))[1]
    function = outside.adopt(dispatcher.py_func, "py_func")

    def element(*items: object) -> object:
        with numba_frame.inside(Overload(dispatcher, "numpy", frozen)):
            value = numba_frame.call_source(function, items, {})
            return choices.split(value, functools.partial(machine_numbers.cast, dtype=result))

    operands = map(machine_numbers.cast, args, dtypes)
    return calls.call(numba_prelude.elementwise, element, result, *operands)


def _emptied(samples: list[Any]) -> list[Any]:
    """Operands of the same types, which broadcast to no elements."""
    are_numpys = [isinstance(x, (np.ndarray, np.generic)) for x in samples]
    chosen = are_numpys if any(are_numpys) else [True] * len(samples)
    return [np.ravel(x)[:0] if is_chosen else x for x, is_chosen in zip(samples, chosen)]
