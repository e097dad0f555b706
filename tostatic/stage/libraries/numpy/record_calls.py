"""NumPy's calls on structured arrays. Most only move records, and so each column alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import nests
from tostatic.numpy.rules import named
from tostatic.stage.arrays import overlays
from tostatic.stage.core import bridges, calls, choices, operations
from tostatic.stage.core.callees import Args, Keywords, serves
from tostatic.stage.libraries.numpy import keywords, numpy_calls, record_arrays, rehearsals
from tostatic.stage.libraries.numpy import record_prelude as prelude
from tostatic.stage.libraries.numpy.record_arrays import Records
from tostatic.stage.loops import iteration

Function = Callable[..., Any]


def _functions(names: str) -> set[object]:
    return {*named(np, names), *named(np.ndarray, names)}


_QUERIES = _functions("shape ndim size")
_ANY_AXES = _functions("array asarray asanyarray copy view")  # Right for a field with axes too.
# Where each takes its axis, by which it is right for such a field if the records have only one.
_ALONG = {"concatenate": 1, "append": 2, "take": 2, "repeat": 2, "roll": 2, "delete": 2, "flip": 1}
_MOVING = _functions(
    """array_split atleast_1d atleast_2d broadcast_to compress expand_dims flatten hstack insert
    moveaxis ravel reshape split squeeze stack swapaxes take_along_axis tile transpose vstack
    where"""
) | _functions(" ".join(_ALONG))  # fmt: skip
_WRITTEN_OUT: dict[Any, Any] = {
    np.sort: prelude.sort,
    np.ndarray.sort: prelude.sort_in_place,
    np.ndarray.fill: prelude.fill,
}
serves(np.rec.fromarrays)(prelude.of_arrays)


def _call(function: Function, args: Args, kwargs: Keywords) -> object:
    found = [x for x in overlays.in_call(args, kwargs) if isinstance(x, Records)]
    if function in _QUERIES:
        return calls.apply(function, *overlays.replaced(args, lambda x: x.frame), **kwargs)
    if function in _WRITTEN_OUT and keywords.takes(_WRITTEN_OUT[function], args, kwargs):
        return calls.call(_WRITTEN_OUT[function], *args, **kwargs)
    if function in _functions("argsort") and found[0].frame.ndim == 1:
        rehearsals.rehearse(function, args, kwargs)
        return _order(found[0], bridges.constant(args[3] if args[3:] else kwargs.get("order")))
    is_moving = function in (*_ANY_AXES, *_MOVING)
    if is_moving and (moved := _moved(function, args, kwargs, found)) is not NotImplemented:
        return moved
    if (made := _made(function, args, kwargs, found[0].dtype)) is not NotImplemented:
        return made
    if isinstance(function, np.ufunc):
        rehearsals.rehearse(function, args, kwargs)
    return numpy_calls.plainly(function, args, kwargs)


overlays.RULES[Records] = _call


def _moved(function: Function, args: Args, kwargs: Keywords, found: list[Records]) -> object:
    model, first, name = rehearsals.rehearse(function, args, kwargs), found[0], function.__name__
    parts = [*nests.leaves(model), *found]
    is_alike = all(getattr(x, "dtype", None) == first.dtype for x in parts)
    is_of_records = name != "insert" or (len(args) > 2 and isinstance(args[2], Records))
    if {"out", "ndmin"} & kwargs.keys() or not (is_alike and is_of_records):
        return NotImplemented
    if function in keywords.DTYPE_POSITIONS:  # It is the same, but for the class of the result.
        args, kwargs = args[:1], {key: x for key, x in kwargs.items() if key in ("copy", "order")}
    is_listed = choices.single(args[0]) is not first
    if name == "ravel" and not (args[1:] or kwargs):  # A field's would be a copy.
        function, args = np.reshape, (*args, -1)

    def of_column(position: int, extra: int) -> object:
        given, options = overlays.with_replaced(args, kwargs, lambda x: x.columns[position])
        if extra and function not in _ANY_AXES:
            is_along = name in _ALONG and not given[_ALONG[name] + 1 :]
            if not is_along or any(x.frame.ndim != 1 for x in found):
                raise overlays.refusal(
                    function, "records with a field of text or of arrays", _BY_INDEX
                )
            given, options = given[: _ALONG[name]], {**options, "axis": 0}
        return choices.single(calls.apply(function, *given, **options))

    results = list(map(of_column, range(len(first.columns)), first.extras))
    if not isinstance(model, (list, tuple)):
        is_same = not is_listed and all(x is y for x, y in zip(results, first.columns))
        return first if is_same and type(model) is first.kind else _like(model, results)
    rows = tuple(zip(*map(iteration.items_of, results)))
    return calls.apply(type(model), tuple(map(_like, model, rows)))


_BY_INDEX = "Make the call on `np.arange(len(records))`, and index the records by its result."


def _like(model: Any, columns: Any) -> Records:
    arrays = [calls.apply(np.asarray, column) for column in columns]
    return record_arrays.with_columns(arrays, model.dtype, type(model))


def _order(records: Records, order: Any) -> object:
    """The other fields break ties."""
    first = [order] if isinstance(order, str) else list(order or ())
    keys = []
    for name in [*first, *(name for name in records.names if name not in first)]:
        dtype, (column, *others) = records.dtype[name], records.columns_of(name)
        if others or dtype.shape or dtype.kind not in "biufmMSU" or not dtype.isnative:
            raise Refusal(f"sorting records that have the field `{name}`", "Use `np.lexsort`.")
        if dtype.kind in "SU":
            keys += iteration.items_of(operations.get_attribute(column, "T"))
        else:  # NaT goes last.
            keys.append(calls.apply(np.subtract, column, 1) if dtype.kind in "mM" else column)
    return calls.apply(np.lexsort, tuple(keys[::-1]))


def _made(
    function: Function, args: Args, kwargs: Keywords, default: np.dtype | None = None
) -> object:
    """default: the dtype of the records among the arguments, if there are any."""
    if function not in keywords.DTYPE_POSITIONS or not args:
        return NotImplemented
    dtype = keywords.dtype_of(function, args, kwargs)
    dtype, name = default if dtype is None else dtype, function.__name__
    if dtype is None or not record_arrays.is_structured(dtype):
        return NotImplemented
    if name == "view" or kwargs.keys() - {"dtype", "fill_value", "copy"}:
        raise overlays.refusal(function, "records, with these arguments", "Copy their fields.")
    if name not in ("zeros", "empty", "ones", "full") and not name.endswith("_like"):
        return calls.call(prelude.of_rows, args[0], dtype)
    shape = calls.apply(np.shape, args[0]) if name.endswith("_like") else choices.single(args[0])
    shape = iteration.items_of(shape) if isinstance(shape, (tuple, list)) else [shape]
    fields = record_arrays.fields_of(record_arrays.storage_of(dtype))
    columns = [calls.apply(np.zeros, (*shape, *x.shape), x.base) for x in fields]
    kind = getattr(choices.single(args[0]), "kind", None) if name.endswith("_like") else None
    made = record_arrays.with_columns(columns, dtype, kind if kind is np.recarray else np.ndarray)
    if name.startswith(("ones", "full")):
        operations.set_item(made, ..., args[1] if name.startswith("full") else 1)
    return made


overlays.MAKERS.append(_made)
