"""Operators on a number whose type differs by path, with no branch where one is not needed.

Each way of picking an option from each operand is a case. If every case provably gives the value
that the wide numbers give, those are computed on once, and the flags only tell the result's type.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.runtime import number_types
from tostatic.runtime.number_types import Variant
from tostatic.stage.core import choices, flow
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import error_modes, indices, long_operators, mixed, scalars, weak_types

Operands = Sequence[object]
Compute = Callable[..., object]
_COMPARING = {np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal}
_ON_BITS = {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_NEVER_FAIL = {*_COMPARING, *_ON_BITS, np.positive, np.invert}
_NEVER_FAIL_ON_FLOATS = {np.add, np.subtract, np.multiply, np.negative, np.absolute}
_DIVIDING = {np.true_divide, np.floor_divide, np.remainder}
_FOR_ALL = {*_COMPARING, np.positive, *_NEVER_FAIL_ON_FLOATS}
# By the type that Python computes in, the operators that give NumPy's value unless they raise.
_AS_IN_NUMPY: dict[type, set[np.ufunc]] = {
    bool: {*_COMPARING, *_ON_BITS},
    int: {*_FOR_ALL, *_DIVIDING, *_ON_BITS, np.invert, np.left_shift, np.right_shift},
    float: {*_FOR_ALL, *_DIVIDING, np.power},
    complex: {np.add, np.subtract, np.multiply, np.negative, np.positive, np.equal, np.not_equal},
}


class _Promotion(NamedTuple):
    """How a library computes a case.

    dtypes: those that it converts the operands to. result: the type of it, or of each element.
    """

    library: Literal["python", "numpy", "jax"]
    dtypes: tuple[np.dtype, ...]
    result: Variant


class _Case(NamedTuple):
    """result: the type of its result, with the value if that is a constant."""

    flags: Iterable[Flag]
    operands: Operands
    result: Variant
    may_fail: bool = False


def apply(ufunc: np.ufunc, operands: Operands, compute: Compute, is_operator: bool) -> Any:
    """`compute(*operands)`, or None if that needs a branch for each case.

    is_operator: Python's numbers and JAX's arrays then keep their own meaning.
    """
    given = tuple(map(choices.narrow, operands))
    if not any(map(choices.is_mixed, given)) or len(given) != ufunc.nin or ufunc.nout > 1:
        return None
    if not all(_is_array(x) or scalars.is_jax(x) or mixed.is_numeric(x) for x in given):
        return None
    if any(weak_types.is_marked(x) for operand in given for _, x in mixed.options(operand)):
        return None
    wides = tuple(map(mixed.wide_of, given))
    promotion = _promotion(ufunc, wides, is_operator)
    if promotion is None or (ufunc is np.power and choices.is_mixed(given[1])):
        return None  # Some constant exponents have an algorithm of their own.
    widened = _Widened(ufunc, compute, is_operator, wides, promotion)
    cases = [widened.case(*pick) for pick in _picks(given)]
    return widened.result([case for case in cases if case]) if all(cases) else None


def _picks(operands: Operands) -> Iterator[tuple[Iterable[Flag], Operands]]:
    """Numbers that changed their types together share their flags, which rules out some cases."""
    columns = list(map(choices.open_options, operands))
    for picked in itertools.product(*columns):
        flags = {id(flag): flag for flag, _ in picked}
        if all(sum(id(flag) in flags for flag, _ in options) == 1 for options in columns):
            yield flags.values(), [option for _, option in picked]


def _is_array(value: object) -> bool:
    return scalars.is_run_time(value) and type_of(value) is np.ndarray


def _type(operand: Any) -> Variant:
    if _is_array(operand):
        return number_types.of_kind(operand.dtype.type)
    return mixed.variant_of(scalars.padded_of(operand)).any_value


def _promotion(ufunc: np.ufunc, operands: Operands, is_operator: bool) -> _Promotion | None:
    types = list(map(_type, operands))
    if not all(isinstance(x.dtype, np.dtype) for x in types):
        return None
    if any(x.kind is jax.Array for x in types):
        return _jax_promotion(ufunc, types) if is_operator else None
    if is_operator and all(x.kind in PYTHON_DTYPES for x in types):
        return _python_promotion(ufunc, operands)
    if is_operator and [x.kind for x in types] == [complex, np.float64]:
        return None  # That is a float, so the operator is Python's own.
    given = [x.kind if x.kind in (int, float, complex) else x.dtype for x in types]
    try:
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        return None
    if "O" in (x.kind for x in dtypes):
        return None
    return _Promotion("numpy", tuple(dtypes), number_types.of_kind(result.type))


def _jax_promotion(ufunc: np.ufunc, types: Sequence[Variant]) -> _Promotion | None:
    common = mixed.jax_result(types)
    kinds = {"b": bool, "i": int, "u": int, "f": float, "V": float}
    if ufunc not in _AS_IN_NUMPY.get(kinds.get(common.dtype.kind, object), ()):
        return None
    if ufunc is np.true_divide and common.dtype.kind in "iu":
        return None
    result = Variant(jax.Array, np.dtype(bool)) if ufunc in _COMPARING else common
    return _Promotion("jax", (common.dtype,) * len(types), result)


def _python_promotion(ufunc: np.ufunc, operands: Operands) -> _Promotion | None:
    kind = max(map(type_of, operands), key=list(PYTHON_DTYPES).index)
    kind = int if kind is bool and ufunc not in _AS_IN_NUMPY[bool] else kind
    if ufunc not in _AS_IN_NUMPY[kind]:
        return None
    dtype = PYTHON_DTYPES[float if kind is int and ufunc is np.true_divide else kind]
    if ufunc in _COMPARING and not all(mixed.holds(dtype, x) for x in operands):
        return None  # Python compares an int with a float exactly.
    result = bool if ufunc in _COMPARING else type(dtype.type(0).item())
    dtypes = [dtype] * len(operands)
    if kind is int and ufunc is np.true_divide and not long_operators.divides_as_floats(*operands):
        dtypes = [PYTHON_DTYPES[int]] * 2
    if kind is complex and sys.version_info >= (3, 14):  # A real operand stays real.
        dtypes = [PYTHON_DTYPES[complex if type_of(x) is complex else float] for x in operands]
    return _Promotion("python", tuple(dtypes), number_types.of_kind(result))


def _converts_alike(number: object, wide: object, dtype: np.dtype) -> bool:
    """Whether it comes to the same value of `dtype` by way of `wide`, and with no error."""
    if number is wide:
        return True
    between = _type(wide).dtype
    if dtype.kind in "iub":
        return mixed.holds(between, number) and mixed.holds(dtype, number)
    return between == dtype or mixed.holds(between, number)


def _suits_jax(number: object, wide: object) -> bool:
    """JAX raises for a Python int that is too large for its own ints, whatever it meets."""
    is_checked = number is wide or type_of(number) is not int
    return is_checked or mixed.holds(mixed.jax_result([_type(0)]).dtype, number)


class _Widened(NamedTuple):
    """An operation on the wide numbers. wide: how that is computed."""

    ufunc: np.ufunc
    compute: Compute
    is_operator: bool
    wides: Operands
    wide: _Promotion

    def case(self, flags: Iterable[Flag], operands: Operands) -> _Case | None:
        """None unless the wide numbers give the same value, in the type of their result."""
        ufunc, wide = self.ufunc, self.wide
        if not all(map(_converts_alike, operands, self.wides, wide.dtypes)):
            return None
        if wide.library == "jax" and not all(map(_suits_jax, operands, self.wides)):
            return None
        own = _promotion(ufunc, operands, self.is_operator)
        if wide.library == "numpy" and not self._signals_alike(operands, own):
            return None
        if all(map(mixed.is_constant, operands)):
            result = self._folded(operands)
            return None if result is None else _Case(flags, operands, result)
        if own == wide:
            return _Case(flags, operands, wide.result)
        if not own or (own.library, wide.library, own.dtypes) != ("python", "numpy", wide.dtypes):
            return None
        is_safe_for_floats = ufunc in _NEVER_FAIL_ON_FLOATS and own.result.kind is not int
        return _Case(flags, operands, own.result, not (ufunc in _NEVER_FAIL or is_safe_for_floats))

    def _signals_alike(self, operands: Operands, own: _Promotion | None) -> bool:
        """NumPy may be told to raise for an overflow, also in a cast. Python's floats never do."""
        pairs = zip(self.wide.dtypes, operands)
        is_exact = all(mixed.holds(dtype, x) for dtype, x in pairs if mixed.is_numeric(x))
        is_alike = own == self.wide or self.ufunc in _NEVER_FAIL
        return (is_exact and is_alike) or not error_modes.heeded()

    def _folded(self, operands: Operands) -> Variant | None:
        pairs, dtype = list(zip(self.wide.dtypes, operands)), self.wide.result.dtype
        if not all(mixed.holds(t, x) for t, x in pairs if t.kind in "iu"):
            return None
        try:
            exact = self.compute(*operands)
            near = self.ufunc(*(np.asarray(x).astype(t) for t, x in pairs))
        except (ArithmeticError, TypeError, ValueError):
            return None
        if not mixed.is_numeric(exact) or (variant := mixed.variant_of(exact)).constant is None:
            return None
        if variant.dtype.kind == "c" and dtype.kind != "c":
            return None
        ours, theirs = (np.asarray(x).astype(dtype).tobytes() for x in (exact, near))
        return variant if ours == theirs else None

    def result(self, cases: Sequence[_Case]) -> object:
        variants = number_types.united(case.result for case in cases)
        if not all(x.constant is not None or x.shares(self.wide.result) for x in variants):
            return None
        if len(variants) == 1 and variants[0].constant is not None:
            return mixed.number_as(variants[0])
        for case in cases:
            if case.may_fail:
                flow.branch(indices.all_of(case.flags), functools.partial(self._check, case))
        value = self.compute(*self.wides)
        if [x.any_value for x in variants] == [self.wide.result]:
            return value
        is_known, data = mixed.is_constant(value), scalars.data_of(value)
        *narrow, last = (x.kind(value) if is_known else mixed.number_as(x, data) for x in variants)
        flags = [
            mixed.either(indices.all_of(x.flags) for x in cases if x.result.any_value == own)
            for own in (variant.any_value for variant in variants[:-1])
        ]
        return mixed.from_options(list(zip(flags, narrow)), last, value)

    def _check(self, case: _Case) -> None:
        """Python raises where NumPy goes on. What it would give is dead code."""
        self.compute(*case.operands)
