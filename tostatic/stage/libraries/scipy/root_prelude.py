"""The root finders that keep a bracket. They call the user's function, so they are converted.

Brent, "Algorithms for Minimization without Derivatives" (1973), chapter 4; Bus and Dekker, ACM TOMS
1 (1975), for the hyperbola; Ridders, IEEE Trans. Circuits and Systems 26 (1979).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tostatic.stage.core import callees
from tostatic.stage.libraries.scipy.stand_ins import call_back, in_place_of

callees.prelude(__name__)

_CONVERGED, _OUT_OF_STEPS = 0, -2


class Point(NamedTuple):
    x: np.float64
    y: np.float64


Probe = Callable[[np.float64], Point]
Found = tuple[np.float64, int, int]  # The root, the number of iterations, and the status.


def _solve(
    search: Callable[..., Found], f: object, a: float, b: float, xtol: float, rtol: float,
    maxiter: int, args: tuple[object, ...], full_output: bool, disp: bool,
) -> Any:  # fmt: skip
    count = 0

    def probe(x: np.float64) -> Point:
        nonlocal count
        count += 1
        return Point(x, np.float64(float(call_back(f, float(x), args))))

    if maxiter < 0:
        raise ValueError("maxiter must be >= 0")
    left, right = probe(np.float64(float(a))), probe(np.float64(float(b)))
    if left.y == 0 or right.y == 0:
        root, steps, status = left.x if left.y == 0 else right.x, 0, _CONVERGED
    elif not _straddle(left, right):
        raise ValueError("f(a) and f(b) must have different signs")
    else:
        root, steps, status = search(probe, left, right, float(xtol), float(rtol), maxiter)
    if disp and status != _CONVERGED:
        raise RuntimeError(f"Failed to converge after {steps} iterations.")
    return (float(root), count, steps, status) if full_output else float(root)


def _straddle(one: Point, other: Point) -> np.bool_:
    return np.signbit(one.y) != np.signbit(other.y)


def _halve(probe: Probe, left: Point, right: Point, xtol: float, rtol: float, most: int) -> Found:
    start, width, steps = left.x, right.x - left.x, 0
    while steps < most:
        steps, width = steps + 1, width * 0.5
        middle = probe(start + width)
        if middle.y == 0 or abs(width) < xtol + rtol * abs(middle.x):
            return middle.x, steps, _CONVERGED
        if not _straddle(left, middle):
            start = middle.x
    return start, steps, _OUT_OF_STEPS


def _brent(
    curve: Callable[..., Any], probe: Probe, last: Point, best: Point, xtol: float,
    rtol: float, most: int,
) -> Found:  # fmt: skip
    """curve: the step to the zero of a curve through three points. `far` ends the bracket."""
    far, step, earlier, steps = last, best.x - last.x, best.x - last.x, 0
    while steps < most:
        steps += 1
        if best.y != 0 and _straddle(last, best):
            far, step, earlier = last, best.x - last.x, best.x - last.x
        if abs(far.y) < abs(best.y):
            last, best, far = best, far, best
        least, half = (xtol + rtol * abs(best.x)) / 2, (far.x - best.x) / 2
        if best.y == 0 or abs(half) < least:
            return best.x, steps, _CONVERGED
        if last.x == far.x:
            tried = -best.y * (best.x - last.x) / (best.y - last.y)
        else:
            tried = curve(best.y, last.y, far.y, _slope(last, best), _slope(far, best))
        is_gaining = abs(earlier) > least and abs(best.y) < abs(last.y)
        is_short = 2 * abs(tried) < min(3 * abs(half) - least, abs(earlier))
        earlier, step = (step, tried) if is_gaining and is_short else (half, half)
        move = step if abs(step) > least else least if half > 0 else -least
        last, best = best, probe(best.x + move)
    return best.x, steps, _OUT_OF_STEPS


def _ridders(
    is_scaled: bool, probe: Probe, one: Point, other: Point, xtol: float, rtol: float, most: int
) -> Found:
    """An exponential straightens the function. is_scaled: as in newer SciPy, against underflow."""
    least, new, steps = xtol + rtol * min(abs(one.x), abs(other.x)), Point(*np.zeros(2)), 0
    while steps < most:
        steps, half = steps + 1, 0.5 * (other.x - one.x)
        middle, way = probe(one.x + half), 1 if other.y > one.y else -1
        if not is_scaled:
            move = way * half * middle.y / np.sqrt(middle.y * middle.y - one.y * other.y)
        elif middle.y == 0:
            return middle.x, steps, _CONVERGED
        else:
            ratio = middle.y / one.y
            move = -half * ratio / np.sqrt(ratio * ratio - other.y / one.y)
        length = abs(move) if abs(move) < abs(half) - 0.5 * least else abs(half) - 0.5 * least
        new = probe(middle.x - (length if move > 0 or (is_scaled and move != move) else -length))
        if _straddle(new, middle):
            one, other = new, middle
        elif _straddle(new, one):
            other = new
        else:
            one = new
        least = xtol + rtol * new.x
        if new.y == 0 or abs(other.x - one.x) < least:
            return new.x, steps, _CONVERGED
    return new.x, steps, _OUT_OF_STEPS


def _slope(one: Point, other: Point) -> np.float64:
    return (one.y - other.y) / (one.x - other.x)


def _parabola(best: float, last: float, far: float, to_last: float, to_far: float) -> float:
    return -best * (far * to_far - last * to_last) / (to_far * to_last * (far - last))


def _hyperbola(best: float, last: float, far: float, to_last: float, to_far: float) -> float:
    return -best * (far - last) / (far * to_last - last * to_far)


@in_place_of("scipy.optimize", "_bisect")
def bisect(*args: Any) -> Any:
    return _solve(_halve, *args)


@in_place_of("scipy.optimize", "_brentq")
def brentq(*args: Any) -> Any:
    return _solve(functools.partial(_brent, _parabola), *args)


@in_place_of("scipy.optimize", "_brenth")
def brenth(*args: Any) -> Any:
    return _solve(functools.partial(_brent, _hyperbola), *args)


@in_place_of("scipy.optimize", "_ridder")
def ridder(*args: Any) -> Any:
    return _solve(functools.partial(_ridders, False), *args)


@in_place_of("scipy.optimize", "_ridder", since="1.18.0")
def scaled_ridder(*args: Any) -> Any:
    return _solve(functools.partial(_ridders, True), *args)
