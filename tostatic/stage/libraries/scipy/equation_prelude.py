"""What `fsolve`, `leastsq` and `curve_fit` do in compiled code, which calls the user's function.

Powell, "A hybrid method for nonlinear equations" (1970), and Moré, "The Levenberg-Marquardt
algorithm: implementation and theory" (1978), with the settings of the "User Guide for MINPACK-1".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees, exceptions
from tostatic.stage.libraries.scipy import factor_prelude as factors
from tostatic.stage.libraries.scipy.factor_prelude import dot, norm
from tostatic.stage.libraries.scipy.stand_ins import call_back, in_place_of

callees.prelude(__name__)

_EPS, _TINY = np.finfo(float).eps, np.finfo(float).tiny
_ACCEPTED = 1e-4  # A step must gain this part of what the model has promised.
Outcome = tuple[ndarray, dict[str, Any], int]


class Search:
    """The best point so far, and the region around it in which the linear model is trusted.

    jacobian: the user's, or None for differences. is_transposed: its rows are the columns.
    scale: of each unknown. If none is given, the largest norm that its column has had.
    """

    def __init__(
        self, f: object, jacobian: object, start: ndarray, args: tuple[object, ...],
        is_transposed: bool, noise: float, factor: float, scale: Any,
    ) -> None:  # fmt: skip
        self.f, self.jacobian, self.args, self.is_transposed = f, jacobian, args, is_transposed
        self.x, self.step, self.factor = _floats(start).copy(), np.sqrt(max(noise, _EPS)), factor
        self.is_scaled, self.has_moved = scale is not None, False
        self.scale = np.ones(len(start)) if scale is None else _floats(scale).ravel()
        self.shape = np.shape(call_back(f, self.x.copy(), args))  # SciPy asks twice.
        if len(self.shape) > 1 or len(self.scale) != len(start):
            exceptions.refuse("residuals or scales of this shape", "Give them one axis.")
        self.residuals, self.calls, self.derivatives = self.at(self.x), 1, 0
        self.misfit, self.radius = norm(self.residuals), np.float64(0)

    def at(self, x: ndarray) -> ndarray:
        return _floats(call_back(self.f, x.copy(), self.args)).flatten()

    def is_valid(self, most: int, *tolerances: float) -> bool:
        return min(tolerances) >= 0 and most > 0 and self.factor > 0 and not (self.scale <= 0).any()

    def size(self) -> Any:
        return norm(self.scale * self.x)

    def columns(self) -> ndarray:
        """Of the Jacobian. It also sets the scale, and until the first move, the radius."""
        n, m = len(self.x), len(self.residuals)
        if self.jacobian is None:
            columns = np.empty((n, m))
            for j in range(n):
                moved, h = self.x.copy(), self.step * abs(self.x[j]) or self.step
                moved[j] += h
                columns[j] = (self.at(moved) - self.residuals) / h
            self.calls += n
        else:
            given = _floats(call_back(self.jacobian, self.x.copy(), self.args))
            columns = (given.reshape(n, m) if self.is_transposed else given.reshape(m, n).T).copy()
            self.derivatives += 1
        if not self.is_scaled:
            norms = norm(columns)
            first = np.where(norms == 0, 1.0, norms)
            self.scale = np.where(self.has_moved, np.fmax(self.scale, norms), first)
        if not self.has_moved:
            self.radius = self.factor * self.size() or np.float64(self.factor)
        return columns

    def attempt(self, step: ndarray) -> tuple[ndarray, Any, Any]:
        """The residuals after a step, their norm, and the step's length."""
        length = norm(self.scale * step)
        if not self.has_moved:
            self.radius = np.fmin(self.radius, length)
        self.calls += 1
        residuals = self.at(self.x + step)
        return residuals, norm(residuals), length

    def move(self, step: ndarray, residuals: ndarray, misfit: Any) -> None:
        self.x, self.residuals, self.misfit, self.has_moved = self.x + step, residuals, misfit, True

    def report(self, **more: ndarray) -> dict[str, Any]:
        counts = {"nfev": self.calls}
        if self.jacobian is not None:
            counts["njev"] = self.derivatives
        return {"fvec": self.residuals.reshape(self.shape)[()], **counts, **more}


def _floats(values: Any) -> ndarray:
    if np.iscomplexobj(array := np.asarray(values)):
        exceptions.refuse("complex numbers in a solver for real ones", "Split them into parts.")
    return array.astype(float, copy=False)


def _gain(new: Any, old: Any) -> Any:
    return 1 - (new / old) * (new / old)


# Equations


def _dogleg(triangle: ndarray, scale: ndarray, b: ndarray, radius: Any) -> ndarray:
    """Newton's step, or where the path to it by way of steepest descent leaves the region."""
    tops, diagonal = _EPS * abs(triangle).max(0), np.diagonal(triangle)
    regular = triangle + np.diag(np.where(diagonal != 0, 0, np.where(tops != 0, tops, _EPS)))
    newton = factors.solved_by_rows(regular, b, range(len(b) - 1, -1, -1))
    length = norm(scale * newton)
    if length <= radius:
        return newton
    descent = dot(triangle.T, b) / scale
    slope, reach, share = norm(descent), np.float64(0), radius / length
    if slope != 0:
        descent = descent / slope / scale
        bend = norm(dot(triangle, descent))
        reach, far, share = slope / bend / bend, share, np.float64(0)
        if reach < radius:
            near = reach / radius
            mixed = (norm(b) / slope) * (norm(b) / length) * near
            root = np.sqrt((mixed - far) * (mixed - far) + (1 - far * far) * (1 - near * near))
            share = far * (1 - near * near) / (mixed - far * (near * near) + root)
    return (1 - share) * np.fmin(reach, radius) * descent + share * newton


def _hybrid(search: Search, xtol: float, most: int) -> Outcome:
    """Broyden's rule updates the factors of the Jacobian, until two steps in a row have failed."""
    n = len(search.x)
    if len(search.residuals) != n:
        exceptions.refuse("more equations than unknowns", "Use `least_squares`.")
    triangle, beside = np.zeros((n, n)), np.zeros((n, n + 1))  # Q's columns, and its product.
    status, is_stale, successes, failures, slow_steps, slow_jacobians = 0, True, 0, 0, 0, 0
    is_valid = search.is_valid(most, xtol)
    while is_valid and status == 0:
        if is_stale:
            found = factors.factorised(search.columns(), search.residuals, False)
            triangle[...], beside[:, n] = found.triangle, found.rotated
            beside[:, :n] = factors.columns_of_q(found.mirrors)
        step = -_dogleg(triangle, search.scale, beside[:, n].copy(), search.radius)
        residuals, misfit, length = search.attempt(step)
        expected = beside[:, n] + dot(triangle, step)
        gain = _gain(misfit, search.misfit) if misfit < search.misfit else np.float64(-1)
        promised = _gain(norm(expected), search.misfit)
        ratio = gain / promised if promised > 0 else np.float64(0)
        if ratio < 0.1:
            successes, failures, search.radius = 0, failures + 1, 0.5 * search.radius
        else:
            successes, failures = successes + 1, 0
            if abs(ratio - 1) <= 0.1:
                search.radius = 2 * length
            elif ratio >= 0.5 or successes > 1:
                search.radius = np.fmax(search.radius, 2 * length)
        if ratio >= _ACCEPTED:
            search.move(step, residuals, misfit)
        slow_steps = 0 if gain >= 0.001 else slow_steps + 1
        slow_jacobians = 0 if gain >= 0.1 else slow_jacobians + is_stale
        size, is_stale = search.size(), failures == 2
        status = _last_that_holds(
            (2, search.calls >= most),
            (3, 0.1 * np.fmax(0.1 * search.radius, length) <= _EPS * size),
            (4, slow_jacobians == 5),
            (5, slow_steps == 10),
            (1, (search.radius <= xtol * size) | (search.misfit == 0)),
        )
        if status == 0 and not is_stale:
            rotated = dot(beside[:, :n], residuals)
            if ratio >= _ACCEPTED:
                beside[:, n] = rotated
            direction = search.scale * (search.scale * step / length)
            factors.update(triangle, beside, direction, (rotated - expected) / length)
    q, packed, product = beside[:, :n].copy(), triangle[np.triu_indices(n)], beside[:, n].copy()
    return search.x, search.report(fjac=q, r=packed, qtf=product), status


def _last_that_holds(*cases: tuple[int, Any]) -> int:
    status: Any = 0
    for number, holds in cases:
        status = np.where(holds, number, status)
    return int(status)


@in_place_of("scipy.optimize", "_hybrd")
def root_by_differences(
    f: object, x: ndarray, args: tuple[object, ...], _: bool, xtol: float, most: int, below: int,
    above: int, *options: Any,
) -> Outcome:  # fmt: skip
    if min(below, above) >= 0 and below + above + 1 < len(x):
        exceptions.refuse("a Jacobian with a `band`", "Leave that out.")
    return _hybrid(Search(f, None, x, args, False, *options), xtol, most)


@in_place_of("scipy.optimize", "_hybrj")
def root_by_jacobian(
    f: object, jacobian: object, x: ndarray, args: tuple[object, ...], _: bool,
    is_transposed: bool, xtol: float, most: int, *options: Any,
) -> Outcome:  # fmt: skip
    return _hybrid(Search(f, jacobian, x, args, is_transposed, 0.0, *options), xtol, most)


# Least squares


def _damped(triangle: ndarray, b: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """The same problem with a diagonal of `weights` below it, as a triangle again."""
    n = len(b)
    rows = np.zeros((n + 1, n + 1))
    rows[:n, :n], rows[:n, n] = triangle, b
    for j in range(n):
        rows[n] = np.where(np.arange(n + 1) == j, weights[j], 0)
        for k in range(j, n):
            if rows[n, k] != 0:
                factors.rotate(rows, k, *factors.rotation(rows[k, k], rows[n, k]))
                rows[n, k] = 0
    return rows[:n, :n].copy(), rows[:n, n].copy()


def _step_within(
    triangle: ndarray, b: ndarray, scale: ndarray, radius: Any, damping: Any,
    length_of: Callable[[ndarray], Any],
) -> tuple[ndarray, Any]:  # fmt: skip
    """A step that ends within a tenth of the radius, and its damping, by Newton's method."""
    step = factors.solved_by_columns(triangle, b, factors.upwards(triangle))
    length, downwards = length_of(step), range(len(b))
    excess, low = length - radius, np.float64(0)
    if excess <= 0.1 * radius:
        return step, np.float64(0)
    if np.diagonal(triangle).all():
        rate = norm(factors.solved_by_rows(triangle.T, scale * (scale * step / length), downwards))
        low = excess / radius / rate / rate
    slope = norm(dot(triangle.T, b) / scale)
    high = slope / radius or _TINY / np.fmin(radius, 0.1)
    damping, tries = np.fmin(np.fmax(damping, low), high) or slope / length, 0
    while True:
        damping, tries = damping or np.fmax(_TINY, 0.001 * high), tries + 1
        reduced, rotated = _damped(triangle, b, np.sqrt(damping) * scale)
        step = factors.solved_by_rows(reduced, rotated, factors.upwards(reduced))
        length, before = length_of(step), excess
        excess = length - radius
        is_stuck = (low == 0) & (excess <= before) & (before < 0)
        if (abs(excess) <= 0.1 * radius) | is_stuck | (tries == 10):
            return step, damping
        pull = scale * (scale * step / length)
        rate = norm(factors.solved_by_columns(reduced.T, pull, downwards))
        low = np.fmax(low, damping) if excess > 0 else low
        high = np.fmin(high, damping) if excess < 0 else high
        damping = np.fmax(low, damping + excess / radius / rate / rate)


def _fit(
    search: Search, full_output: bool, ftol: float, xtol: float, gtol: float, most: int
) -> Any:
    n, m = len(search.x), len(search.residuals)
    found = factors.Factors(np.zeros((n, m)), np.zeros((n, n)), np.zeros(n), np.zeros(n, np.int32))
    status, is_stale, damping, cosine = 0, True, np.float64(0), np.float64(0)
    is_valid = m >= n and search.is_valid(most, ftol, xtol, gtol)

    def in_given_order(step: ndarray) -> ndarray:
        placed = np.zeros(n)
        placed[found.order] = step
        return placed

    while is_valid and status == 0:
        if is_stale:
            columns = search.columns()
            found = factors.factorised(columns, search.residuals, True)
            norms = norm(columns)[found.order]
            cosines = abs(dot(found.triangle.T, found.rotated / search.misfit) / norms)
            cosine = np.fmax(np.where((norms != 0) & (search.misfit != 0), cosines, 0), 0).max()
            if cosine <= gtol:
                status = 4
                break
        ordered, damping = _step_within(
            found.triangle, found.rotated, search.scale[found.order], search.radius, damping,
            lambda step: norm(search.scale * in_given_order(step)),
        )  # fmt: skip
        step = -in_given_order(ordered)
        residuals, misfit, length = search.attempt(step)
        is_wild = not 0.1 * misfit < search.misfit
        gain = np.float64(-1) if is_wild else _gain(misfit, search.misfit)
        fitted = norm(dot(found.triangle, ordered)) / search.misfit
        held = np.sqrt(damping) * length / search.misfit
        promised, slope = fitted * fitted + 2 * (held * held), -(fitted * fitted + held * held)
        ratio = gain / promised if promised != 0 else np.float64(0)
        if ratio <= 0.25:
            cut = np.float64(0.5) if gain >= 0 else 0.5 * slope / (slope + 0.5 * gain)
            cut = np.float64(0.1) if (0.1 * misfit >= search.misfit) | (cut < 0.1) else cut
            search.radius, damping = cut * np.fmin(search.radius, length / 0.1), damping / cut
        elif (damping == 0) | (ratio >= 0.75):
            search.radius, damping = 2 * length, 0.5 * damping
        if is_stale := bool(ratio >= _ACCEPTED):
            search.move(step, residuals, misfit)
        size, change = search.size(), np.maximum(abs(gain), promised)
        is_flat, is_small = (change <= ftol) & (ratio <= 2), search.radius <= xtol * size
        status = _last_that_holds(
            (5, search.calls >= most),
            (6, (change <= _EPS) & (ratio <= 2)),
            (7, search.radius <= _EPS * size),
            (8, cosine <= _EPS),
            (1, is_flat),
            (2, is_small),
            (3, is_flat & is_small),
        )
    if not full_output:
        return search.x, status
    packed = np.triu(found.mirrors, 1)
    packed[:, :n] += found.triangle.T
    return search.x, search.report(fjac=packed, ipvt=found.order, qtf=found.rotated.copy()), status


# Before that version, the order of the columns was counted from one.
@in_place_of("scipy.optimize", "_lmdif", since="1.15.0")
def fit_by_differences(
    f: object, x: ndarray, args: tuple[object, ...], full_output: bool, ftol: float, xtol: float,
    gtol: float, most: int, *options: Any,
) -> object:  # fmt: skip
    return _fit(Search(f, None, x, args, False, *options), full_output, ftol, xtol, gtol, most)


@in_place_of("scipy.optimize", "_lmder", since="1.15.0")
def fit_by_jacobian(
    f: object, jacobian: object, x: ndarray, args: tuple[object, ...], full_output: bool,
    is_transposed: bool, ftol: float, xtol: float, gtol: float, most: int, *options: Any,
) -> object:  # fmt: skip
    search = Search(f, jacobian, x, args, is_transposed, 0.0, *options)
    return _fit(search, full_output, ftol, xtol, gtol, most)
