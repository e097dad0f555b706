"""SciPy's own solvers, called in ways that give the same result and a smaller program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees, outside
from tostatic.stage.libraries.scipy.stand_ins import around, converted, require, without_writes

callees.prelude(__name__)
_REFILLED = (
    "`jac` has refilled the array of an earlier gradient, which SciPy's line search still uses. "
    "Return a `.copy()`."
)


@around("scipy.integrate", "solve_ivp")
def solve_ivp(
    solve: object, fun: object, t_span: object, y0: Any, method: object = "RK45",
    t_eval: object = None, dense_output: object = False, events: Any = None, *rest: object,
    **options: object,
) -> object:  # fmt: skip
    """It keeps `y0` in one list with the later states, which is simplest if they are all alike."""
    outside.stage_for_kernel()
    is_numeric = (start := np.asarray(y0)).dtype.kind in "iufc"
    wide = np.result_type(start, np.float64) if is_numeric else None
    if is_numeric and not (type(y0) is ndarray and start.dtype == wide):
        if events is not None:
            events = [_Event(event, y0) for event in ([events] if callable(events) else events)]
        y0 = start.astype(wide, copy=False)
    return converted(solve, fun, t_span, y0, method, t_eval, dense_output, events, *rest, **options)


class _Event:
    """Its first call gets the caller's own `y0`, as in SciPy."""

    def __init__(self, event: Any, y0: object) -> None:
        self.event, self.y0, self.is_first = event, y0, True
        self.terminal = getattr(event, "terminal", None)
        self.direction = getattr(event, "direction", 0)

    def __call__(self, t: object, y: object, *args: object) -> object:
        if self.is_first:
            y, self.is_first = self.y0, False
        return self.event(t, y, *args)


class Unanswered(BaseException):
    """The log has run out."""


@around("scipy.optimize", "_line_search_wolfe12")
def line_search(
    search: object, f: Callable[[ndarray], Any], gradient: Callable[[ndarray], ndarray],
    start: ndarray, direction: ndarray, slope: ndarray, value: Any, *rest: object, **options: Any,
) -> object:  # fmt: skip
    """Inlined, the search would have a copy of the user's function at each of some thirty places.

    So it reads its answers from a log. When it needs one more it is left, the function is called
    from one place, and the search starts again. It seldom needs more than four.
    """
    outside.stage_for_kernel()
    values, slopes = [value], [np.array(slope)]  # Their first items only show the types.
    point, wants_slope, values_read, slopes_read = np.array(start), False, 0, 0

    def logged_value(x: ndarray) -> object:
        nonlocal point, wants_slope, values_read
        if (values_read := values_read + 1) == len(values):
            point, wants_slope = x, False
            raise Unanswered
        return values[values_read]

    def logged_slope(x: ndarray) -> ndarray:
        nonlocal point, wants_slope, slopes_read
        if (slopes_read := slopes_read + 1) == len(slopes):
            point, wants_slope = x, True
            raise Unanswered
        return slopes[slopes_read].copy()

    if (condition := options.get("extra_condition")) is not None:
        options["extra_condition"] = lambda *args: without_writes(condition, *args)
    while True:
        values_read = slopes_read = 0
        try:
            step, calls, slope_calls, new_value, _, new_slope = converted(
                search, logged_value, logged_slope, start, direction, slope, value, *rest, **options
            )
            break
        except Unanswered:
            pass
        if wants_slope:
            slopes.append(np.array(gradient(point)))
        else:
            values.append(f(point))
        require(np.array_equal(slope, slopes[0], equal_nan=True), _REFILLED)
    # What only a failed search could give would cost the caller's loop more attempts.
    assert step is not None and new_value is not None
    new_slope = None if new_slope is None else new_slope.copy()
    return step, calls, slope_calls, new_value, value, new_slope


class Zoom(BaseException):
    """The search has found an interval, and would now narrow that with these arguments."""


@around("scipy.optimize", "_zoom")
def put_off_zoom(zoom: object, *args: object) -> NoReturn:
    raise Zoom(zoom, *args)


@around("scipy.optimize", "scalar_search_wolfe2")
def search_with_one_zoom(search: object, *args: object, **options: object) -> object:
    """It zooms at two places in a loop, and each time that is the last thing that it does."""
    try:
        return converted(search, *args, **options)
    except Zoom as found:
        zoom, *given = found.args
    step, value, slope = converted(zoom, *given)
    return step, value, given[7], slope


@around("scipy.optimize", "bracket")
def bracket(
    search: object, func: Callable[..., Any], xa: Any = 0.0, xb: Any = 1.0, args: Any = (),
    *rest: object, **options: object,
) -> object:  # fmt: skip
    """It too reads a log, since it calls the user's function at ten places."""
    outside.stage_for_kernel()
    values: list[Any] = []
    read = 0

    def logged(x: Any) -> object:
        nonlocal read
        if (read := read + 1) > len(values):
            raise Unanswered(x)
        return values[read - 1]

    while True:
        read = 0
        try:
            return converted(search, logged, xa, xb, (), *rest, **options)
        except Unanswered as wanted:
            point = wanted.args
        values.append(func(*point + args))
