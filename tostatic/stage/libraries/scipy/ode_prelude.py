"""`odeint` and the method LSODA, whose compiled code would call the user's function."""

from __future__ import annotations

import warnings
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from tostatic.base import scipy_internals
from tostatic.stage.core import callees, exceptions, outside
from tostatic.stage.libraries.scipy.multistep_prelude import (
    DIVERGED,
    EPS,
    ILLEGAL,
    INEXACT,
    REJECTED,
    TAKEN,
    TOO_EXACT,
    Function,
    Settings,
    Stepper,
)
from tostatic.stage.libraries.scipy.multistep_tables import HIGHEST, ROWS
from tostatic.stage.libraries.scipy.stand_ins import around, call_back, converted, in_place_of

callees.prelude(__name__)
callees.prelude(scipy_internals.__name__)

_TOO_LONG, _STEPS, _TOLERANCE = -1, 500, 1.49012e-8
_MOST_UNKNOWNS = 2048  # The Jacobian has its room from the start, whether or not it is needed.
_ON_HOST = "Make the call through `tostatic.host_call`, which runs it as plain Python."
_TIMES, _COUNTS = ("hu", "tcur", "tolsf", "tsw"), ("nst", "nfe", "nje", "nqu", "mused")


def _floats(values: Any, most_axes: int, problem: BaseException) -> ndarray:
    if np.iscomplexobj(array := np.array(values)):
        exceptions.refuse("complex numbers in a solver for real ones", "Split them into parts.")
    if array.ndim > most_axes:
        raise problem
    return array.astype(float)


def _checked(f: object, args: tuple[object, ...], is_time_first: bool, axes: int) -> Function:
    """The user's function, or with two axes the Jacobian."""

    def call(t: Any, y: ndarray) -> ndarray:
        first, second = (float(t), y) if is_time_first else (y, float(t))
        problem = RuntimeError("The array returned by the function does not fit y0.")
        found, shape = _floats(call_back(f, first, (second, *args)), axes, problem), y.shape * axes
        if found.shape != shape and not found.size == len(y) == 1:
            raise problem
        return found.reshape(shape)

    return call


def _for_each(tolerance: Any, n: int) -> ndarray:
    array = np.array(_TOLERANCE if tolerance is None else tolerance, float)
    if array.shape not in ((), (n,)):
        exceptions.refuse("tolerances of this shape", "Give one, or one for each unknown.")
    return np.full(n, array)


def _require_usual(n: int, is_banded: bool, shortest: float) -> None:
    outside.stage_for_kernel()
    if is_banded:
        exceptions.refuse("LSODA with a banded Jacobian", f"Leave out its widths. Or: {_ON_HOST}")
    if shortest != 0:
        exceptions.refuse("a shortest step, which not every SciPy heeds in LSODA", "Leave it out.")
    if not 0 < n <= _MOST_UNKNOWNS:
        exceptions.refuse(f"LSODA with no unknowns, or over {_MOST_UNKNOWNS:,}", _ON_HOST)


def _are_legal(settings: Settings, span: Any) -> Any:
    rtol, atol, first, longest, _ = settings
    return not ((rtol < 0) | (atol < 0) | (span * first < 0) | (longest < 0)).any()


@in_place_of("scipy.integrate._odepack", "odeint")
def odeint(
    f: object, y0: Any, times: Any, args: Any, jacobian: object, is_transposed: bool, below: int,
    above: int, full_output: bool, rtol: Any, atol: Any, walls: Any, first: float, longest: float,
    shortest: float, tells: int, most: int, notices: int, adams: int, backward: int,
    is_time_first: bool,
) -> tuple[Any, ...]:  # fmt: skip
    """One loop makes an attempt or fills a row, since each level of a nest is staged again."""
    if not isinstance(args, tuple) or min(adams, backward) < 1:
        exceptions.refuse("these options of `odeint`", "Give a tuple as `args`, and orders from 1.")
    y = _floats(y0, 1, ValueError("Initial condition y0 must be one-dimensional.")).ravel()
    times = _floats(times, 1, ValueError("Output times t must be one-dimensional."))
    _require_usual(n := len(y), max(below, above) >= 0, shortest)
    rtol, atol = _for_each(rtol, n), _for_each(atol, n)
    orders = np.minimum([adams, backward], HIGHEST)
    settings = Settings(rtol, atol, np.float64(first), np.float64(longest), orders)
    slopes = None if jacobian is None else _checked(jacobian, args, is_time_first, 2)
    turned = (lambda t, y: slopes(t, y).T) if slopes and is_transposed else slopes
    rows, done = np.zeros((len(times), n)), int((times == times[:1]).sum())
    rows[:done], walls = y, np.append([] if walls is None else walls, np.nan)
    stepper = Stepper(_checked(f, args, is_time_first, 1), turned, times[:1].sum(), y, settings)
    report = np.zeros((len(_TIMES + _COUNTS), len(times) if full_output else 0))
    is_legal = tells in (0, 1) and min(most, notices) >= 0
    status, passed, limit, is_new = 1, 0, 0, True
    while done < len(times) and status >= 0:
        goal = times[done]
        if is_new:
            passed += int(goal > walls[passed])
            limit, is_new = stepper.steps + (most or _STEPS), False
            way = stepper.h if stepper.steps else goal - stepper.t
            is_walled = ((stepper.t - walls[passed]) * way > 0) | ((walls[passed] - goal) * way < 0)
            if is_walled or not (is_legal and _are_legal(settings, times[-1] - times[0])):
                status = ILLEGAL
        is_resting = status >= 0 and stepper.steps > 0 and stepper.is_between_steps
        if is_resting and not (stepper.t - goal) * stepper.h < 0:
            y = stepper.at(goal)
        elif is_resting and stepper.has_reached(walls[passed]):
            y = stepper.history[0].copy()
        elif status >= 0:
            status = _TOO_LONG if stepper.steps >= limit else stepper.attempt(goal, walls[passed])
            if status >= 0:
                continue
            y = stepper.history[0].copy()
        if full_output:
            report[:, done - 1] = _progress(stepper, status)
        rows[done], done, is_new = y, done + 1, True
    if not full_output:
        return rows, status
    return rows, _details(stepper, report[:, :-1], status), status


def _progress(stepper: Stepper, status: int) -> tuple[Any, ...]:
    excess = 200 * EPS * stepper.norm(stepper.history[0]) if status == TOO_EXACT else np.float64(0)
    return (
        stepper.last_h, stepper.t, excess, stepper.switched_at, stepper.steps, stepper.calls,
        stepper.jacobians, stepper.last_order, stepper.last_method + 1,
    )  # fmt: skip


def _details(stepper: Stepper, report: ndarray, status: int) -> dict[str, object]:
    details: dict[str, object] = {name: report[at].copy() for at, name in enumerate(_TIMES)}
    counts = {name: report[at].astype(np.int32) for at, name in enumerate(_COUNTS, len(_TIMES))}
    n, (adams, backward) = len(stepper.weights), stepper.settings.orders.tolist()
    worst = int(np.fmax(abs(stepper.correction * stepper.weights), 0).argmax()) + 1
    methods, has_begun = counts.pop("mused"), int(status != 1)
    return details | counts | {
        "imxer": worst if status in (INEXACT, DIVERGED) else -has_begun,
        "lenrw": has_begun * (20 + 3 * n + max((adams + 1) * n, (backward + 1 + n) * n + 2)),
        "leniw": has_begun * (20 + n),
        "mused": methods,
    }  # fmt: skip


@around("scipy.integrate", "ode.integrate")
def refuse_class(*_: object, **__: object) -> NoReturn:
    what = "the class `ode`, whose compiled code would run your function as plain Python"
    exceptions.refuse(what, "Use `odeint` or `solve_ivp`.")


@around("scipy.integrate", "ode.set_integrator")
def choose(method: object, problem: object, name: str, **options: object) -> object:
    """The method LSODA keeps its options in one."""
    return converted(method, problem, name, **options) if name == "lsoda" else refuse_class()


# `solve_ivp`


@around("scipy.integrate", "LSODA.__init__")
def begin(
    initialise: object, solver: Any, fun: object, t0: Any, y0: Any, *rest: object, **options: Any
) -> None:
    """SciPy's own code checks the options."""
    converted(initialise, solver, fun, t0, y0, *rest, **options)
    (slopes, given), n = scipy_internals.options_of_lsoda(solver), solver.n
    _require_usual(n, given.ml is not None or given.mu is not None, given.min_step)
    first, longest = np.float64(given.first_step), np.float64(given.max_step)
    rtol, atol = _for_each(given.rtol, n), _for_each(given.atol, n)
    settings = Settings(rtol, atol, first, longest, np.array(HIGHEST))
    jacobian = None if slopes is None else _checked(slopes, (), True, 2)
    solver.stepper = Stepper(_checked(solver.fun, (), True, 1), jacobian, t0, solver.y, settings)


@in_place_of("scipy.integrate", "LSODA._step_impl")
def step(solver: Any) -> tuple[bool, str | None]:
    stepper, end, status = solver.stepper, np.float64(solver.t_bound), REJECTED
    while status == REJECTED:
        status = stepper.attempt(end, end)
    if status != TAKEN:
        for number, message in scipy_internals.options_of_lsoda(solver)[1].messages.items():
            if status == number:
                warnings.warn(f"lsoda: {message}", stacklevel=1)
        return False, "Unexpected istate in LSODA."
    solver.t = float(end if stepper.has_reached(end) else stepper.t)
    solver.y = stepper.history[0].copy()
    solver.njev = solver.nlu = np.int32(stepper.jacobians)
    return True, None


@around("scipy.integrate", "LSODA._dense_output_impl")
def interpolant(method: Any, solver: Any) -> object:
    """It has a term for every order, so that all have one shape."""
    stepper, order = solver.stepper, solver.stepper.last_order
    terms = np.where(np.arange(ROWS)[:, None] <= order, stepper.history, 0)
    if stepper.order < order:  # That row was not stretched with the rest.
        terms[order] *= (stepper.h / stepper.last_h) ** order
    kind = method.__globals__["LsodaDenseOutput"]
    return kind(solver.t_old, solver.t, stepper.h, ROWS - 1, terms.T.copy())
