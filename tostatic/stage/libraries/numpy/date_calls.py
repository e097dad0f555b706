"""NumPy's calls on dates and durations. NumPy gives the dtypes, and the ticks give the values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tostatic.errors import ProgramError, Refusal
from tostatic.numpy import apply, nests
from tostatic.numpy.rules import named
from tostatic.runtime.overlays import OnTicks
from tostatic.stage.arrays import overlays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import bridges, calls, choices, exceptions, flow, operations
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.host import library_calls
from tostatic.stage.libraries.numpy import date_prelude as prelude
from tostatic.stage.libraries.numpy import dates, keywords, numpy_calls, rehearsals
from tostatic.stage.libraries.numpy.dates import TICKS, Dates
from tostatic.stage.numbers.scalars import is_number

Function = Callable[..., Any]


def _functions(names: str) -> set[object]:
    """With the methods of the same names."""
    return {*named(np, names), *named(np.ndarray, names)}


def _ufuncs(names: str) -> set[object]:
    return {getattr(x, name) for x in named(np, names) for name in ("reduce", "accumulate")}


# These give the same for the ticks, among which NaT is the least.
_AS_INTS = _ufuncs("minimum fmax") | _functions(
    """append argmin array_split atleast_1d atleast_2d broadcast_arrays broadcast_to column_stack
    compress concatenate copy count_nonzero delete diagonal dstack empty_like expand_dims extract
    flatnonzero flatten flip fliplr flipud hsplit hstack insert meshgrid min amin moveaxis nanmax
    ndim nonzero put putmask ravel repeat reshape resize roll select shape shares_memory size
    split may_share_memory squeeze stack swapaxes take take_along_axis tile transpose vsplit
    vstack where zeros_like ones_like"""
) | {np.lib.stride_tricks.sliding_window_view, np.lib.stride_tricks.as_strided}  # fmt: skip
_AS_INTS.remove(np.ndarray.resize)
# And these for the ticks less one, which wraps NaT round to be the greatest.
_NAT_LAST = _ufuncs("maximum fmin") | _functions(
    "argmax argsort max amax nanmin unique"
) | {np.sort, np.lexsort, np.partition}  # fmt: skip
_IN_OWN_UNITS = _functions("meshgrid broadcast_arrays lexsort shares_memory may_share_memory")
_SUMS = _functions("sum cumsum") | _ufuncs("add")
_WRITTEN_OUT: dict[object, Function] = {
    **dict.fromkeys(_functions("mean"), prelude.mean),
    **dict.fromkeys(_functions("clip"), prelude.clip),
    **dict.fromkeys(_functions("searchsorted"), prelude.searchsorted),
    np.median: prelude.median,
    np.isin: prelude.isin,
    np.ndarray.sort: prelude.sort_in_place,
    np.ndarray.fill: prelude.fill,
}
# By a ufunc, and whether each operand of its loop is a date or a duration ("t") or a number.
_LOOPS: dict[tuple[object, str], Any] = {
    (ufunc, kinds): loop
    for names, kinds, loop in [
        ("add subtract", "tt", prelude.additive),
        ("equal not_equal less less_equal greater greater_equal", "tt", prelude.comparison),
        ("isnat isnan isfinite isinf", "t", prelude.is_nat),
        ("multiply", "tn", prelude.scaled),
        ("multiply", "nt", prelude.scaled_from_left),
        ("divide floor_divide", "tn", prelude.shared_out),
        ("divide", "tt", prelude.ratio),
        ("floor_divide", "tt", prelude.quotient),
        ("remainder", "tt", prelude.remainder),
        ("divmod", "tt", prelude.both),
        ("negative positive absolute sign", "t", prelude.as_ints),
        ("minimum fmax", "tt", prelude.as_ints),
        ("maximum fmin", "tt", prelude.with_nat_last),
    ]
    for ufunc in named(np, names)
}
_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_UNITS = {name: Fraction(count) for name, count in _SECONDS.items()}
_UNITS |= {f"{prefix}s": Fraction(1, 1000**n) for n, prefix in enumerate("munpfa", 1)}
_UNITS |= {"Y": Fraction(146097 * 86400, 400), "M": Fraction(146097 * 86400, 4800)}
_CONVERSIONS = {*_functions("array asarray asanyarray ascontiguousarray astype")}
_SCALARS = (np.datetime64, np.timedelta64)


# Units


def _rescaled(ticks: object, ratio: Fraction) -> object:
    if max(ratio.numerator, ratio.denominator) >= 2**63:
        exceptions.throw(OverflowError("Integer overflow while computing the conversion factor"))
    return ticks if ratio == 1 else calls.call(prelude.rescaled, ticks, *ratio.as_integer_ratio())


def _in_units(value: Dates, dtype: np.dtype) -> Any:
    """Its ticks for this dtype. They are the very same if the unit is."""
    (old, old_count), (new, new_count) = np.datetime_data(value.dtype), np.datetime_data(dtype)
    if "generic" in (old, new) or value.dtype.kind != dtype.kind:
        return value.ticks
    ticks, source, target = value.ticks, _UNITS[old] * old_count, _UNITS[new] * new_count
    if dtype.kind == "m" or (old in ("Y", "M")) == (new in ("Y", "M")):
        return _rescaled(ticks, source / target)
    if old in ("Y", "M"):
        days = calls.call(prelude.days_of_months, _rescaled(ticks, source / _UNITS["M"]))
        return _rescaled(days, _UNITS["D"] / target)
    months = calls.call(prelude.months_of_days, _rescaled(ticks, source / _UNITS["D"]))
    return _rescaled(months, _UNITS["M"] / target)


def _converted(value: object, dtype: np.dtype) -> Any:
    """Ticks of this dtype, or else numbers, for an array, a scalar or a nest of those."""

    def ticks_of(given: Dates) -> object:
        return _in_units(given, dtype) if dates.is_dated(dtype) else given.ticks

    if any(True for _ in overlays.among(value)):
        return overlays.replaced(value, ticks_of)
    if not dates.is_dated(dtype):
        return value
    if not nests.operands(constant := operations.as_operand(value)):
        real = exceptions.natively(np.array, constant, dtype).view(TICKS)
        return bridges.absorbed(real if real.ndim or isinstance(value, NDArray) else real[()])
    numbers = value if is_number(value) else calls.apply(np.asarray, value)
    is_float = calls.apply(np.result_type, numbers).kind == "f"
    return calls.call(prelude.from_floats, numbers) if is_float else value


def _scalar(array: object) -> object:
    return operations.get_item(array, ())


def _dated(model: Any, ticks: object) -> object:
    if not dates.is_dated(getattr(model, "dtype", TICKS)):
        is_boxed = isinstance(model, np.generic) and isinstance(choices.narrow(ticks), NDArray)
        return _scalar(ticks) if is_boxed else ticks
    if isinstance(model, np.generic):
        return Dates(_scalar(calls.apply(np.asarray, ticks, TICKS)), model.dtype, True)
    return Dates(calls.apply(np.asarray, ticks, TICKS), model.dtype, False)


# Calls


def _call(function: Function, args: Args, kwargs: Keywords) -> object:
    args = tuple(bridges.absorbed(x) if isinstance(x, _SCALARS) else x for x in args)  # Keys.
    if isinstance(function, np.ufunc) and all(map(_is_fixed_scalar, args)) and not kwargs:
        return numpy_calls.plainly(function, args, kwargs)
    with flow.Trial() as trial:
        with contextlib.suppress(Refusal):
            if (result := _by_ticks(function, args, kwargs)) is not NotImplemented:
                return result
        trial.abandon()
    if function in _QUERIES:
        return bridges.absorbed(rehearsals.rehearse(function, args, kwargs))
    with flow.Trial() as trial:
        try:
            with library_calls.held_back():
                return numpy_calls.plainly(_of_owner(function, args), args, kwargs)
        except Refusal:
            given: list[Any] = [*enumerate(args), *kwargs.items()]
            dtypes = {key: x.dtype for key, x in given if isinstance(choices.single(x), Dates)}
            is_flat = len(dtypes) == len(overlays.in_call(args, kwargs))
            if not (is_flat and numpy_calls.may_go_to_host(function)) or "out" in kwargs:
                raise
            trial.abandon()
    return _on_host(OnTicks(function, dtypes), args, kwargs)


def _on_host(routine: OnTicks, args: Args, kwargs: Keywords) -> object:
    name = apply.name_of(routine.function)
    try:
        model = rehearsals.rehearse(routine.function, args, kwargs)
    except ProgramError as error:
        if isinstance(error.exception, TypeError):  # No stand-in's value has caused that.
            raise
        raise Refusal(f"`{name}` of these dates", "Pass their `.astype(np.int64)`.") from None
    if model is None:
        raise Refusal(f"`{name}`, which writes to dates", "Assign to a slice instead.")
    args, kwargs = overlays.with_replaced(args, kwargs, lambda x: x.ticks)
    return rehearsals.matched(model, library_calls.call(routine, args, kwargs, name), _dated)


_QUERIES = _functions("result_type can_cast iscomplexobj isrealobj isscalar iterable")
overlays.RULES[Dates] = _call


def _by_ticks(function: Function, args: Args, kwargs: Keywords) -> object:
    if isinstance(function, np.ufunc):
        return _ufunc(function, args, kwargs)
    if (made := _made(function, args, kwargs, has_dates=True)) is not NotImplemented:
        return made
    if function is np.arange and len(args) in (2, 3) and not kwargs:
        return calls.call(prelude.arange, *args)
    if function in _WRITTEN_OUT and keywords.takes(_WRITTEN_OUT[function], args, kwargs):
        rehearsals.rehearse(function, args, kwargs)
        return calls.call(_WRITTEN_OUT[function], *args, **kwargs)
    if function not in (*_AS_INTS, *_NAT_LAST, *_SUMS) or not _is_usual(function, args, kwargs):
        return NotImplemented
    model, found = rehearsals.rehearse(function, args, kwargs), overlays.in_call(args, kwargs)
    results = [getattr(x, "dtype", TICKS) for x in nests.leaves(model)]
    if any(dtype.kind in "OUS" for dtype in results):
        return NotImplemented
    dtypes = [*filter(dates.is_dated, results)] or [x.dtype for x in found]
    if model is None:  # It writes to its first argument.
        dtypes = dtypes[:1]
    if function in _IN_OWN_UNITS:
        dtypes = [TICKS]
    dtype, shift = np.result_type(*dtypes), function in _NAT_LAST

    def ticks_of(value: Dates) -> object:
        ticks = _converted(value, dtype)
        return calls.apply(np.subtract, ticks, 1) if shift else ticks

    def result_of(part: Any, ticks: object) -> object:
        is_shifted = shift and dates.is_dated(getattr(part, "dtype", TICKS))
        return _dated(part, calls.apply(np.add, ticks, 1) if is_shifted else ticks)

    args, kwargs = overlays.with_replaced(args, kwargs, ticks_of)
    args = _with_owner(function, args)
    if function.__name__ == "argsort" and not (args[2:] or {"kind", "stable"} & kwargs.keys()):
        kwargs["kind"] = "stable"  # NumPy's sort of ints would leave even a few ties otherwise.
    if function in _SUMS:
        return _dated(model, calls.call(prelude.summed, function, *args, **kwargs))
    return rehearsals.matched(model, calls.apply(function, *args, **kwargs), result_of)


def _is_usual(function: Function, args: Args, kwargs: Keywords) -> bool:
    """Whether it has no argument that would mean something else for ints."""
    if {"dtype", "out", "initial", "equal_nan"} & kwargs.keys():
        return False
    if function in _SUMS or function.__name__ in ("max", "amax", "nanmin", "reduce"):
        return all(x is None for x in args[2:])
    has_values = function.__name__ in ("insert", "put", "putmask")
    return not (has_values and any(isinstance(x, (str, list, tuple)) for x in args[2:]))


def _of_owner(function: Function, args: Args) -> Function:
    """A scalar's own method, in place of the array's."""
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    return getattr(type_of(choices.single(args[0])), function.__name__) if is_method else function


def _with_owner(function: Function, args: Args) -> Args:
    """A scalar has the methods of an array."""
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    return (calls.apply(np.asarray, args[0]), *args[1:]) if is_method else args


def _ufunc(ufunc: np.ufunc, args: Args, kwargs: Keywords) -> object:
    out = choices.single(kwargs.get("out", args[-1] if args[ufunc.nin :] else None))
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if kwargs.keys() - {"out"} or (out is not None and ufunc.nout > 1):
        return NotImplemented
    model = rehearsals.rehearse(ufunc, args, kwargs)
    given = [choices.single(x) for x in args[: ufunc.nin]]
    given = [x if is_number(x) or type(x) is Dates else calls.apply(np.asarray, x) for x in given]
    dtypes = [np.dtype(type_of(x)) if is_number(x) else x.dtype for x in given]
    try:
        loop = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))
    except TypeError:  # It compares what cannot be equal.
        return NotImplemented
    kinds = "".join("t" if dates.is_dated(x) else "n" for x in loop[: ufunc.nin])
    if (ufunc, kinds) not in _LOOPS:
        return NotImplemented
    operands = [
        calls.apply(np.asarray, _converted(x, dtype), TICKS if dates.is_dated(dtype) else dtype)
        for x, dtype in zip(given, loop)
    ]
    result = calls.call(_LOOPS[ufunc, kinds], ufunc, *operands)
    if out is None:
        return rehearsals.matched(model, result, _dated)
    is_dated = dates.is_dated(loop[-1])
    operations.set_item(out, ..., dates.of_ticks(result, loop[-1]) if is_dated else result)
    return out


# Conversions, and new arrays


def _made(function: Function, args: Args, kwargs: Keywords, has_dates: bool = False) -> object:
    """For the functions that take a dtype. Unless `has_dates`, that must be one of dates."""
    if function in _SCALARS and args and _is_clock(args[0]):
        raise Refusal("a date that is read from the clock", "Read it before the call.")
    if function in _SCALARS and args and (has_dates or not _is_constant(args[0])):
        model = rehearsals.rehearse(function, args, kwargs)
        return _dated(model, _converted(choices.single(args[0]), model.dtype))
    if function in keywords.SCALAR_TYPES and has_dates and len(args) == 1 and not kwargs:
        return _scalar(calls.apply(np.ndarray.astype, calls.apply(np.asarray, args[0]), function))
    if function not in keywords.DTYPE_POSITIONS:
        return NotImplemented
    dtype = keywords.dtype_of(function, args, kwargs)
    if not has_dates and (dtype is None or not dates.is_dated(dtype)):
        return NotImplemented
    if any(map(_is_clock, args)):
        raise Refusal("a date that is read from the clock", "Read it before the call.")
    if not has_dates and function is not np.ndarray.view and _is_constant(args):
        return NotImplemented
    if function.__name__ in ("empty", "zeros", "ones"):
        given, named = keywords.with_dtype(function, args, kwargs, TICKS)
        return Dates(calls.apply(function, *given, **named), dtype, False)  # type: ignore[arg-type]
    model = rehearsals.rehearse(function, _with_small_shape(function, args), kwargs)
    if not isinstance(model, (np.ndarray, np.generic)):
        return NotImplemented
    wanted, at = model.dtype, 1 if function.__name__.startswith("full") else 0
    if not (dates.is_dated(wanted) or wanted.kind in "biuf") or not args[at:]:
        return NotImplemented
    first = choices.single(args[0])
    if function in _CONVERSIONS or at:
        args = *args[:at], _converted(choices.single(args[at]), wanted), *args[at + 1 :]
    args, kwargs = overlays.with_replaced(args, kwargs, lambda x: x.ticks)
    args = _with_owner(function, args)
    if function is np.ndarray.view and wanted.itemsize == getattr(first, "dtype", TICKS).itemsize:
        is_same = args[0].dtype == (TICKS if dates.is_dated(wanted) else wanted)
        if is_same:
            return _dated(model, calls.apply(function, args[0]))
    kwargs.pop("casting", None)  # The rehearsal has checked that.
    given, named = keywords.with_dtype(
        function, args, kwargs, TICKS if dates.is_dated(wanted) else wanted
    )
    ticks = calls.apply(function, *given, **named)
    if isinstance(first, Dates) and ticks is first.ticks and isinstance(ticks, NDArray):
        return first if first.dtype == wanted else _dated(model, calls.apply(np.copy, ticks))
    is_plain = ticks is first and isinstance(ticks, NDArray)
    return _dated(model, calls.apply(np.copy, ticks) if is_plain else ticks)


def _with_small_shape(function: Function, args: Args) -> Args:
    return (1, *args[1:]) if function is np.full and args else args


def _is_fixed_scalar(value: object) -> bool:
    return isinstance(value.ticks if isinstance(value, Dates) else value, (int, float, np.generic))


def _is_clock(value: object) -> bool:
    leaves = nests.leaves(value if isinstance(value, tuple) else of(value).sample_items() or value)
    return any(isinstance(x, str) and x.lower() in ("now", "today") for x in leaves)


def _is_constant(value: object) -> bool:
    return not nests.operands(operations.as_operand(value))


overlays.MAKERS.append(_made)
