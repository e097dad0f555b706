"""The rows for NumPy and SciPy. Only a callee whose row is pure may run while staging."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from tostatic.base import numpy_internals
from tostatic.numpy import apply, nests
from tostatic.stage.core import callees, calls, choices, operations, outside, provenance
from tostatic.stage.core.callees import Args, Effects, Group, Keywords
from tostatic.stage.core.protocol import adapts, type_of
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.libraries.jax import foreign
from tostatic.stage.libraries.numpy.numpy_calls import call, only_computes
from tostatic.stage.numbers import error_modes
from tostatic.stage.numbers.scalars import is_number
from tostatic.stage.objects.plain_objects import PlainObject

# These touch the world outside, change an array's form, or make a value that staging cannot hold.
_UNKNOWN = """loadtxt genfromtxt fromregex seterrcall geterrcall setbufsize info
    show_config nested_iters lib.format.open_memmap memmap"""


def _add(keys: Iterable[object], effects: Effects, when: Callable[[Any], object] | None) -> None:
    callees.add(keys, callees.Row(call, effects, when))


# Of two rows under one key, the later comes first.
_MODULES = list(map(Group.MODULE, provenance.NUMPY))
_add([Group.UNCONVERTED(Rules.NUMPY)], Effects.STAGED, None)
_add(_MODULES, Effects.UNKNOWN, lambda callee: isinstance(callee, Hashable))
_add(_MODULES, Effects.PURE, only_computes)
_add([*_MODULES, Group.BOUND_TO(np.ufunc)], Effects.PURE, apply.supports)
# One that `np.frompyfunc` has made calls a Python function.
_add([Group.INSTANCES(np.ufunc)], Effects.PURE, lambda f: not f.__name__.endswith("(vectorized)"))
_add(
    [*apply.ON_FILES, *operator.attrgetter(*_UNKNOWN.split())(np)],
    Effects.UNKNOWN,
    lambda callee: not provenance.is_untouched(callee),
)


@callees.rule_for(Group.CODE(np.errstate()(id).__code__))
def _call_with_modes(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    """A call of a function that `np.errstate` has decorated."""
    modes = outside.require_answer(numpy_internals.modes_around, function)
    with error_modes.scope(**error_modes.given_modes(*modes)):
        return calls.call(operations.get_attribute(function, "__wrapped__"), *args, **kwargs)


@callees.rule_for(Group.INSTANCES(np.vectorize), when=provenance.is_library)
def _call_vectorized(function: np.vectorize, args: Args, kwargs: Keywords) -> object:
    names = "pyfunc", "otypes", "signature"
    options = {name: operations.get_attribute(function, name) for name in names}
    options["excluded"] = outside.require_answer(_excluded, function)
    return calls.call(calls.call(np.vectorize, **options), *args, **kwargs)


def _excluded(function: np.vectorize) -> frozenset[int | str]:
    return frozenset(function.excluded)


def _spanned(part: slice) -> object:
    """An imaginary step is a count."""
    start, stop, step = (choices.single(x) for x in (part.start, part.stop, part.step))
    start, step = 0 if start is None else start, 1 if step is None else step
    if issubclass(type_of(step), (complex, np.complexfloating)):
        return calls.call(np.linspace, start, stop, calls.call(int, calls.call(abs, step)))
    return calls.call(np.arange, start, stop, step)


@adapts(type(np.r_), type(np.c_))
class Concatenator(PlainObject[Any]):
    """`np.r_` or `np.c_`."""

    def get_item(self, key: object) -> object:
        key = choices.single_or_mixed(key)
        parts = tuple(map(choices.single, np.index_exp[key]))
        ends = [(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in parts]
        if not nests.operands(operations.as_operand(tuple(ends))) or str in map(type, parts):
            return foreign.call(self.value.__getitem__, (key,), {}, Mode.CONSTANT)
        items = [_spanned(x) if isinstance(x, slice) else x for x in parts]
        typed = tuple(x if is_number(x) else call(np.asarray, (x,), {}) for x in items)
        dtype = call(np.result_type, typed, {})
        arrays = [call(np.asanyarray, (item, dtype), {}) for item in items]
        if self.value is np.c_:
            columns = (x if x.ndim > 1 else call(np.column_stack, ((x,),), {}) for x in arrays)
            return call(np.concatenate, (tuple(columns), -1), {})
        return call(np.concatenate, (tuple(call(np.atleast_1d, (x,), {}) for x in arrays),), {})
