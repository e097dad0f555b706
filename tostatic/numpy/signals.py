"""The floating-point flags that a call of the tables sets, and the warnings that it gives.

Nothing here runs unless a flag or a warning would raise. `heeded` names the flags that would.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base import listener, numpy_internals
from tostatic.base.listener import FLAGS, Signal
from tostatic.numpy import apply, arrangement, flags, lookup, rules
from tostatic.numpy.casts import as_array, cast, dtype_of
from tostatic.numpy.flags import Mask, every, negated, some
from tostatic.numpy.kernels import KERNELS
from tostatic.numpy.nests import leaves, unpadded
from tostatic.numpy.operand import Operand, Outcome
from tostatic.numpy.probe import probe
from tostatic.numpy.rules import Rule, named
from tostatic.numpy.ufuncs import (
    UfuncCall,
    common_dtype,
    loop_of,
    power_by_ufunc,
    promotes_as,
    spread,
)
from tostatic.sizes.padded import filled

Signals = Iterator[Signal]
_DISCARDS = "Casting complex values to real discards the imaginary part"
DISCARDING = Signal(np.exceptions.ComplexWarning, _DISCARDS, is_early=True)
_NUMBERS = (Operand, np.ndarray, np.generic, int, float, complex)


def _flagged(flag: str, name: str, where: Mask, **options: Any) -> Signal:
    return Signal(flag, f"{FLAGS[flag]} encountered in {name}", where, **options)


def _rounded_or_flushed(
    tiny: Mask, ufunc: np.ufunc | None, xs: list[Any], dtype: np.dtype
) -> tuple[Mask, Mask]:
    """An exact subnormal is no underflow. But XLA flushes it, and so would hide a later one."""
    is_exact = tiny is not False and flags.is_exact(ufunc, xs, dtype)
    return every(tiny, negated(is_exact)), every(tiny, is_exact, dtype != np.float16)


def of_call(
    function: Any, args: Any, kwargs: dict[str, Any], outcome: Outcome, heeded: Collection[str]
) -> Signals:
    if function is operator.pow:
        is_inverse = _kind(args[0]) == "array" and type(args[1]) is int and args[1] == -1
        is_inverse &= dtype_of(args[0]).kind in "fc"
        function, args = (np.reciprocal, args[:1]) if is_inverse else power_by_ufunc(*args)
    row = apply.row_of(function)
    if function in KERNELS:
        yield from of_ufunc(function, loop_of(function, args, kwargs), heeded)
    elif isinstance(row, Rule) and function not in _NEVER_READING and (made := _made(outcome)):
        inner = numpy_internals.implementation(function)
        home = {} if inner is function else getattr(inner, "__globals__", {})
        bound = rules.by_name(row, args, kwargs)
        for signal in _of_rule(function, row, bound, made, heeded):
            yield dataclasses.replace(signal, module=home.get("__name__"))


def deprecations(function: Any, args: Any, kwargs: dict[str, Any]) -> Signals:
    """These depend on no values, so dummies show them."""
    is_probed = isinstance(apply.row_of(function), Rule) and function not in apply.SELECTIONS
    for signal in probe(function, args, kwargs).heard if is_probed else ():
        if isinstance(signal.kind, type) and issubclass(signal.kind, _DEPRECATIONS):
            yield dataclasses.replace(signal, is_early=True)


_DEPRECATIONS = (DeprecationWarning, FutureWarning, np.exceptions.VisibleDeprecationWarning)


def _made(outcome: Outcome) -> list[Any]:
    returned = [x.data for x in leaves(outcome.result) if isinstance(x, Operand)]
    return [data for _, data in outcome.writes] or returned


# Casts


def _kind(value: object) -> str:
    if isinstance(value, Operand):
        return value.kind
    if isinstance(value, np.ndarray):
        return "array"
    return "scalar" if isinstance(value, np.generic) else "python"


def of_store(value: Any, dtype: np.dtype, heeded: Collection[str], is_element: bool) -> Signals:
    """A number goes through `int()`, which has its own errors."""
    by_int = {"i": ("python", "scalar"), "u": ("python",)}.get(dtype.kind, ())
    found = of_cast([x for x in leaves(value) if _kind(x) not in by_int], dtype, heeded)
    is_written = is_element and _kind(value) == "scalar"
    for signal in found:
        is_late = is_written and signal.kind in FLAGS
        yield dataclasses.replace(signal, is_early=False) if is_late else signal


def of_cast(value: Any, dtype: np.dtype, heeded: Collection[str], name: str = "cast") -> Signals:
    """For each array and number in `value`. Only an array is written before its flags are seen."""
    for leaf in leaves(value):
        if not isinstance(leaf, _NUMBERS):
            continue
        is_python, is_array = _kind(leaf) == "python", _kind(leaf) == "array"
        watched = [flag for flag in heeded if flag != "under" or not is_python]
        for signal in _of_one_cast(leaf, dtype, watched, "cast" if is_python else name):
            yield dataclasses.replace(signal, is_early=signal.is_early or not is_array)


def _of_one_cast(value: Any, dtype: np.dtype, heeded: Collection[str], name: str) -> Signals:
    own = value.data.dtype if isinstance(value, Operand) else np.asarray(value).dtype
    if own.kind not in "iufc" or dtype.kind == "b" or np.can_cast(own, dtype):
        return
    if own.kind == "c" != dtype.kind:
        yield DISCARDING
    if not isinstance(value, Operand):
        with listener.listening() as heard:
            np.asarray(value).astype(dtype)
        yield from (_flagged(x.kind, name, True) for x in heard if x.kind in heeded)  # type: ignore[arg-type]
        return
    x = filled(value.data)
    for flag in heeded:
        mask = flags.of_cast(flag, x, dtype)
        flushed = False
        if flag == "under":
            mask, flushed = _rounded_or_flushed(mask, None, [x], dtype)
        yield _flagged(flag, name, mask)
        yield _flagged(flag, name, flushed, is_sure=False)


# Ufuncs


def of_scalars(function: Any, numbers: tuple[Any, ...], heeded: Collection[str]) -> Signals:
    """An operator has code of its own, if it can compute in the type of one of its scalars."""
    ufunc = np.power if function is operator.pow else function
    loop, common = loop_of(ufunc, numbers, {}), common_dtype(*numbers)
    is_own = any(isinstance(x, np.dtype) and x == common for x in map(promotes_as, numbers))
    is_own &= _kind(numbers[0]) == "python" or dtype_of(numbers[0]).kind != "b"
    return of_ufunc(ufunc, loop, heeded, is_own)


def of_ufunc(
    ufunc: np.ufunc, loop: UfuncCall, heeded: Collection[str], is_scalars: bool = False
) -> Signals:
    name = "scalar " * (is_scalars and ufunc is not np.divmod) + ufunc.__name__
    dtype, out = loop.dtypes[ufunc.nin], loop.outs[0]
    for x, wanted in zip(loop.inputs, loop.dtypes):
        yield from of_cast(x, wanted, heeded)
    may_flag = flags.may_flag(ufunc, loop.dtypes[0], is_scalars)
    is_narrowed = out is not None and not np.can_cast(dtype, out.data.dtype)
    if is_narrowed and dtype.kind == "c" and out.data.dtype.kind not in "cb":
        yield DISCARDING
    if not heeded or not (may_flag or is_narrowed):
        return

    def masks(loop: UfuncCall) -> list[Mask]:
        """For each flag, where it is set and where it may be."""
        xs, where, shape = loop.given()
        y, found = loop.results(KERNELS[ufunc], xs)[0], []
        for flag in heeded:
            own = may_flag and flags.of_ufunc(ufunc, flag, xs, y, is_scalars)
            stored = is_narrowed and flags.of_cast(flag, y, out.data.dtype)
            doubts = [flag == "invalid" and flags.may_be_invalid(ufunc, xs, y), False]
            if flag == "under":
                own, doubts[0] = _rounded_or_flushed(own, ufunc, xs, dtype)
                stored, doubts[1] = _rounded_or_flushed(stored, None, [y], out and out.data.dtype)
            found += [every(x, where is None or where) for x in (some(own, stored), some(*doubts))]
        return [None if x is False else spread(jnp.asarray(x), shape) for x in found]

    for (flag, is_sure), mask in zip(
        itertools.product(heeded, (True, False)), loop.unpadded(masks)
    ):
        if mask is not None:
            yield _flagged(flag, name, mask, is_sure=is_sure)


# Rows of the tables

# Sums and products of many terms, each with NumPy's name for its loop.
_TOTALS: dict[Any, str] = {
    **dict.fromkeys(named(np, "sum prod trace"), "reduce"),
    **dict.fromkeys(named(np.ndarray, "sum prod trace"), "reduce"),
    **dict.fromkeys(named(np, "cumsum cumprod cumulative_sum cumulative_prod"), "accumulate"),
    **dict.fromkeys(named(np.ndarray, "cumsum cumprod"), "accumulate"),
    **{f: f.__name__ for f in named(np, "matmul vecdot matvec vecmat")},
    **{f: f.__name__ for f in named(np.linalg, "matmul vecdot")},
    np.linalg.trace: "reduce",
    np.kron: "multiply",
}
_DOTS = [*named(np, "dot inner tensordot"), np.ndarray.dot, np.linalg.tensordot]
with listener.listening() as _heard:
    np.dot([1e308], [10.0])
_TOTALS |= dict.fromkeys(_DOTS if _heard else (), "dot")  # Older versions look at no flags there.
_ONLY_ADDING = ("sum", "trace", "cumsum", "cumulative_sum")

# These only move or compare their values, or look at no flags, or have NumPy ignore them.
_SILENT = {
    *arrangement.RULES,
    *(lookup.RULES.keys() - named(np, "histogram histogram2d histogramdd")),
    *named(
        np,
        """max amax min amin all any count_nonzero argmax argmin nanargmax nanargmin clip fix
        nan_to_num isposinf isneginf isreal iscomplex array_equal array_equiv interp convolve
        correlate einsum vdot""",
    ),
    *named(np.ndarray, "max min all any argmax argmin clip conj conjugate"),
    *named(
        np.linalg,
        """diagonal matrix_transpose solve inv tensorinv tensorsolve cholesky slogdet qr eigh
        eigvalsh eig eigvals svd svdvals pinv lstsq matrix_rank cond""",
    ),
    *named(np.fft, "fftshift ifftshift"),
    *(() if _heard else _DOTS),
}
_SILENT_ROWS = {id(apply.row_of(function)) for function in _SILENT}  # Methods share them.
# These convert all their arguments to the result's dtype by themselves.
_CONVERTING = {*arrangement.RULES, np.clip, np.ndarray.clip, np.ndarray.fill} - {np.roll}
_NEVER_READING = named(np, "zeros_like ones_like empty_like")


def _of_rule(
    function: Any, rule: Rule, bound: dict[str, Any], made: list[Any], heeded: Collection[str]
) -> Signals:
    ufunc, method = getattr(function, "__self__", None), function.__name__
    if isinstance(ufunc, np.ufunc) and method == "outer":
        yield from _of_outer(ufunc, bound, heeded)
        return
    name, only_adds = _TOTALS.get(function), method in _ONLY_ADDING
    is_silent = id(rule) in _SILENT_ROWS or apply.name_of(function).startswith("scipy.")
    if isinstance(ufunc, np.ufunc):
        is_silent, only_adds = not flags.may_flag(ufunc, made[0].dtype), ufunc is not np.multiply
        if ufunc in (np.add, np.subtract, np.multiply):
            name = ufunc.__name__ if method == "at" else method
    for key, value in bound.items():
        mark = rule.table[key].mark if key in rule.table else ""
        if mark in ("=", ":") or (mark == "?" and function in _CONVERTING):
            value = _selected(value, bound["where"]) if "where" in bound else value
            yield from of_cast(value, made[0].dtype, heeded, name or "cast")
    if is_silent or not heeded:
        return
    if made[0].dtype.kind not in "fc" and isinstance(ufunc, np.ufunc):  # It divides integers.
        divisors = unpadded(lambda x: as_array(x) == 0, bound.get("b", next(iter(bound.values()))))
        yield _flagged("divide", method, divisors, is_sure=False)
    elif name and made[0].dtype.kind in "fc":
        watched = [flag for flag in heeded if flag != "under" or not only_adds]
        yield from _of_total(name, rule, bound, made[0], watched)
    elif not name:
        yield from _of_unknown_steps(apply.name_of(function), bound, made, heeded)


def _selected(value: Any, where: Any) -> Any:
    if _kind(value) != "array":
        return value
    kept = unpadded(
        lambda x, y: jnp.where(as_array(y, np.dtype(bool)), as_array(x), 0), value, where
    )
    return Operand(kept, "array")


def _of_outer(ufunc: np.ufunc, bound: dict[str, Any], heeded: Collection[str]) -> Signals:
    rows, columns = (unpadded(lambda x: jnp.asarray(as_array(x)), bound[key]) for key in "AB")
    rows = unpadded(lambda x: x.data[(..., *[None] * columns.ndim)], Operand(rows, "array"))
    pair = Operand(rows, "array"), Operand(columns, "array")
    return of_ufunc(ufunc, loop_of(ufunc, pair, {}), heeded)


def _of_total(
    name: str, rule: Rule, bound: dict[str, Any], total: Any, heeded: Collection[str]
) -> Signals:
    """Flags that depend on the order of the terms are set as if NaN and the largest came first."""
    dtype, result = total.dtype, filled(total, 1)

    def again(change: Callable[[Any], Any]) -> Any:
        """The same sum or product, of changed terms."""

        def changed(value: Any) -> Operand:
            return Operand(
                unpadded(lambda x: change(jnp.asarray(as_array(x, dtype))), value), "array"
            )

        given = {key: bound[key] for key in rule.table if key in bound and key != "out"}
        terms = [key for key in given if rule.table[key].mark == "=" or key == "b"]
        given |= {key: changed(given[key]) for key in terms if given[key] is not None}
        return filled(rules.computed(name, rule, dtype, given), 1)

    def is_reached_by(test: Callable[[Any], Mask]) -> Mask:
        return flags.is_nan(again(lambda x: jnp.where(test(x), np.nan, jnp.zeros_like(x))))

    def overflows() -> Mask:
        return is_spoilt & ~is_reached_by(lambda x: ~flags.is_finite(x))

    def is_invalid() -> Mask:
        return flags.is_nan(result) & ~is_reached_by(flags.is_nan)

    def underflows() -> Mask:
        has_terms = ~flags.is_tiny(again(lambda x: cast(x != 0, dtype)))
        return has_terms & flags.is_tiny(again(lambda x: cast(abs(x), dtype)))

    is_spoilt = ~flags.is_finite(result)
    for flag, confirm in ("over", overflows), ("under", underflows), ("invalid", is_invalid):
        if flag in heeded:
            suspect = flags.is_tiny(result) if flag == "under" else is_spoilt
            yield _flagged(flag, name, suspect, confirm=confirm)


def _of_unknown_steps(
    name: str, bound: dict[str, Any], made: list[Any], heeded: Collection[str]
) -> Signals:
    """We do not follow NumPy's steps, so we can only tell that all is well, as it mostly is."""
    values = [x for key in bound if key != "out" for x in leaves(bound[key])]
    given: list[Any] = [filled(x.data, 1) for x in values if isinstance(x, Operand)]
    given += [np.asarray(x) for x in values if isinstance(x, (np.ndarray, np.inexact, float))]
    results = [filled(x, 1) for x in made]

    def any_of(arrays: list[Any], test: Callable[[Any], Mask]) -> Mask:
        return some(*(jnp.any(test(x)) for x in arrays if x.dtype.kind in "fc"))

    def is_new(test: Callable[[Any], Mask]) -> Mask:
        return every(any_of(results, test), negated(any_of(given, test)))

    def is_large(x: Any) -> Mask:
        return (abs(x) > np.finfo(x.dtype).max ** 0.25) & flags.is_finite(x)

    def is_small(x: Any) -> Mask:
        return (abs(x) < np.finfo(x.dtype).smallest_normal ** 0.5) & (x != 0)

    suspicions = {
        "divide": lambda: is_new(flags.is_infinite),
        "over": lambda: some(
            is_new(flags.is_infinite), every(is_new(flags.is_nan), any_of(given, is_large))
        ),
        "under": lambda: any_of(given, is_small),
        "invalid": lambda: is_new(flags.is_nan),
    }
    for flag in heeded:
        yield _flagged(flag, f"`{name}`", suspicions[flag](), is_sure=False)
