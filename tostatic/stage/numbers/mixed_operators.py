"""Operators on a number whose type differs by path, with no branch where one is not needed.

Each way of picking an option from each operand is a case. If every case provably gives the value
that the wide numbers give, those are computed on once, and the flags only tell the result's type.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.runtime import number_types
from tostatic.runtime.number_types import Variant
from tostatic.stage.core import choices, flow
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Record
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import error_modes, indices, mixed, weak_types
from tostatic.stage.numbers.mixed import Mixed
from tostatic.stage.numbers.scalars import Ragged, is_jax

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


class Step(NamedTuple):
    """How a library computes a case: the dtypes that it converts the operands to, and the type of
    what it gives, or of each element.
    """

    library: str
    dtypes: tuple[np.dtype[Any], ...]
    result: Variant


class Case(NamedTuple):
    """result: the type of its result, with the value if that is a constant."""

    flags: tuple[Flag, ...]
    operands: tuple[Any, ...]
    result: Variant
    may_fail: bool = False


def apply(
    ufunc: np.ufunc, operands: Sequence[Any], compute: Callable[..., Any], is_operator: bool
) -> Any:
    """`compute(*operands)`, or None if that needs a branch for each case.

    is_operator: Python's numbers and JAX's arrays then keep their own meaning.
    """
    given = tuple(map(choices.narrow, operands))
    if not any(isinstance(x, Mixed) for x in given) or len(given) != ufunc.nin or ufunc.nout > 1:
        return None
    if not all(_is_array(x) or is_jax(x) or mixed.is_numeric(x) for x in given):
        return None
    if any(weak_types.is_marked(x) for operand in given for _, x in mixed.options(operand)):
        return None
    wides = tuple(map(mixed.wide_of, given))
    step = _step(ufunc, wides, is_operator)
    if step is None or (ufunc is np.power and isinstance(given[1], Mixed)):
        return None  # Some constant exponents have an algorithm of their own.
    cases = [_case(ufunc, *x, wides, step, compute, is_operator) for x in _picks(given)]
    if None in cases:
        return None
    return _result([case for case in cases if case], wides, step.result, compute)


def _picks(operands: Sequence[Any]) -> list[tuple[tuple[Flag, ...], tuple[Any, ...]]]:
    """Numbers that changed their types together share their flags, which rules out some cases."""
    columns = [choices.possible(x) if isinstance(x, Mixed) else [(True, x)] for x in operands]
    found = []
    for picked in itertools.product(*columns):
        flags = {id(flag): flag for flag, _ in picked}
        if all(sum(id(flag) in flags for flag, _ in options) == 1 for options in columns):
            found.append((tuple(flags.values()), tuple(option for _, option in picked)))
    return found


def _type(operand: Any) -> Variant:
    if _is_array(operand):
        return number_types.of_kind(operand.dtype.type)
    return mixed.variant_of(operand.data if isinstance(operand, Ragged) else operand).any_value


def _step(ufunc: np.ufunc, operands: Sequence[Any], is_operator: bool) -> Step | None:
    types = list(map(_type, operands))
    if not all(isinstance(x.dtype, np.dtype) for x in types):
        return None
    if any(x.kind is jax.Array for x in types):
        return _jax_step(ufunc, types) if is_operator else None
    if is_operator and all(x.kind in PYTHON_DTYPES for x in types):
        return _python_step(ufunc, operands)
    if is_operator and [x.kind for x in types] == [complex, np.float64]:
        return None  # That is a float, so the operator is Python's own.
    given = [x.kind if x.kind in (int, float, complex) else x.dtype for x in types]
    try:
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        return None
    if "O" in (x.kind for x in dtypes):
        return None
    return Step("numpy", tuple(dtypes), number_types.of_kind(result.type))


def _jax_step(ufunc: np.ufunc, types: Sequence[Variant]) -> Step | None:
    common = mixed.jax_result(types)
    kinds = {"b": bool, "i": int, "u": int, "f": float, "V": float}
    if ufunc not in _AS_IN_NUMPY.get(kinds.get(common.dtype.kind, object), ()):
        return None
    if ufunc is np.true_divide and common.dtype.kind in "iu":
        return None
    result = Variant(jax.Array, np.dtype(bool)) if ufunc in _COMPARING else common
    return Step("jax", (common.dtype,) * len(types), result)


def _python_step(ufunc: np.ufunc, operands: Sequence[Any]) -> Step | None:
    kind = max(map(type_of, operands), key=list(PYTHON_DTYPES).index)
    kind = int if kind is bool and ufunc not in _AS_IN_NUMPY[bool] else kind
    if ufunc not in _AS_IN_NUMPY[kind]:
        return None
    dtype = PYTHON_DTYPES[float if kind is int and ufunc is np.true_divide else kind]
    if ufunc in _COMPARING and not all(mixed.holds(dtype, x) for x in operands):
        return None  # Python compares an int with a float exactly.
    result = bool if ufunc in _COMPARING else type(dtype.type(0).item())
    if kind is complex and sys.version_info >= (3, 14):  # A real operand stays real.
        dtypes = [PYTHON_DTYPES[complex if type_of(x) is complex else float] for x in operands]
        return Step("python", tuple(dtypes), number_types.of_kind(result))
    return Step("python", (dtype,) * len(operands), number_types.of_kind(result))


def _case(
    ufunc: np.ufunc,
    flags: tuple[Flag, ...],
    operands: tuple[Any, ...],
    wides: tuple[Any, ...],
    wide: Step,
    compute: Callable[..., Any],
    is_operator: bool,
) -> Case | None:
    """None unless the wide numbers give the same value, converted to the type of their result."""
    if not all(map(_converts_alike, operands, wides, wide.dtypes)):
        return None
    if wide.library == "jax" and not all(map(_suits_jax, operands, wides)):
        return None
    own = _step(ufunc, operands, is_operator)
    if wide.library == "numpy" and not _signals_alike(ufunc, operands, own, wide):
        return None
    if all(map(mixed.is_constant, operands)):
        result = _folded(ufunc, operands, wide, compute)
        return None if result is None else Case(flags, operands, result)
    if own is None or own.dtypes != wide.dtypes:
        return None
    if own.library == wide.library:
        return Case(flags, operands, own.result) if own == wide else None
    if (own.library, wide.library) != ("python", "numpy"):
        return None
    is_safe = ufunc in _NEVER_FAIL or (
        ufunc in _NEVER_FAIL_ON_FLOATS and own.result.kind is not int
    )
    return Case(flags, operands, own.result, not is_safe)


def _converts_alike(number: Any, wide: Any, dtype: np.dtype[Any]) -> bool:
    """Whether it comes to the same value of `dtype` by way of `wide`, and with no error."""
    if number is wide:
        return True
    between = _type(wide).dtype
    if dtype.kind in "iub":
        return mixed.holds(between, number) and mixed.holds(dtype, number)
    return between == dtype or mixed.holds(between, number)


def _signals_alike(ufunc: np.ufunc, operands: Sequence[Any], own: Step | None, wide: Step) -> bool:
    """NumPy may be told to raise for an overflow, also in a cast. Python's floats never do."""
    pairs = (pair for pair in zip(wide.dtypes, operands) if mixed.is_numeric(pair[1]))
    is_exact = all(mixed.holds(*pair) for pair in pairs)
    return (is_exact and (own == wide or ufunc in _NEVER_FAIL)) or not error_modes.heeded()


def _suits_jax(number: Any, wide: Any) -> bool:
    """JAX raises for a Python int that is too large for its own ints, whatever it meets."""
    is_checked = number is wide or type_of(number) is not int
    return is_checked or mixed.holds(mixed.jax_result([_type(0)]).dtype, number)


def _folded(
    ufunc: np.ufunc, operands: Sequence[Any], wide: Step, compute: Callable[..., Any]
) -> Variant | None:
    if not all(mixed.holds(t, x) for t, x in zip(wide.dtypes, operands) if t.kind in "iu"):
        return None
    try:
        exact = compute(*operands)
        near = ufunc(*(np.asarray(x).astype(dtype) for x, dtype in zip(operands, wide.dtypes)))
    except (ArithmeticError, TypeError, ValueError):
        return None
    if not mixed.is_numeric(exact) or mixed.variant_of(exact).constant is None:
        return None
    if np.iscomplexobj(exact) and wide.result.dtype.kind != "c":
        return None
    ours, theirs = (np.asarray(x).astype(wide.result.dtype).tobytes() for x in (exact, near))
    return mixed.variant_of(exact) if ours == theirs else None


def _result(
    cases: Sequence[Case], wides: Sequence[Any], wide: Variant, compute: Callable[..., Any]
) -> Any:
    variants = number_types.united(case.result for case in cases)
    if not all(x.constant is not None or x.shares(wide) for x in variants):
        return None
    if len(variants) == 1 and variants[0].constant is not None:
        return mixed.number_as(variants[0])
    for case in cases:
        if case.may_fail:
            flow.branch(_holds(case), functools.partial(_check, compute, case))
    value = compute(*wides)
    if [x.any_value for x in variants] == [wide]:
        return value
    is_known = mixed.is_constant(value)
    options = [
        x.kind(value) if is_known else mixed.number_as(x, mixed.data(value)) for x in variants
    ]
    flags = [
        mixed.either(_holds(x) for x in cases if x.result.any_value == variant.any_value)
        for variant in variants[:-1]
    ]
    return mixed.of(list(zip(flags, options)), options[-1], value)


def _holds(case: Case) -> Flag:
    return functools.reduce(indices.both, case.flags)


def _check(compute: Callable[..., Any], case: Case) -> None:
    """Python raises where NumPy goes on. What it would give is dead code."""
    compute(*case.operands)


def _is_array(value: object) -> bool:
    return isinstance(value, Record) and value.real_class is np.ndarray
