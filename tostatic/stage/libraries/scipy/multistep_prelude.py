"""The steps of LSODA: Adams's methods while a problem is not stiff, and backward differences then.

Petzold, "Automatic selection of methods for solving stiff and nonstiff systems of ordinary
differential equations" (1983), with the settings in Radhakrishnan and Hindmarsh, "Description and
use of LSODE" (1993). Each call of the user's function is a copy of it, so there are only three.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees
from tostatic.stage.libraries.scipy.multistep_tables import (
    ADAMS,
    BACKWARD,
    CORRECTIONS,
    ERROR_SCALES,
    LEADING,
    ROWS,
    STABLE,
)

callees.prelude(__name__)

EPS = np.finfo(float).eps
# What comes of an attempt. The negative ones are SciPy's numbers.
REJECTED, TAKEN, TOO_EXACT, ILLEGAL, INEXACT, DIVERGED, NO_WEIGHT = 0, 2, -2, -3, -4, -5, -6
_PATIENCE = 20  # The steps that a method, or a Jacobian, is kept for.
_ADVANTAGE = 5.0  # How much longer a step of backward differences must be, to be worth its cost.
_SMALL = 32  # Up to this size, factorising again costs a kernel less than calling `lu_solve`.
Function = Callable[[Any, ndarray], ndarray]


class Settings(NamedTuple):
    """rtol, atol: for each unknown. orders: the highest of each method. A step of 0 means none."""

    rtol: ndarray
    atol: ndarray
    first_step: Any
    longest: Any
    orders: ndarray


def _growth(error: Any, terms: int, caution: float, least: float) -> Any:
    """By how much a step with this error could be longer."""
    return 1 / (caution * error ** (1 / np.float64(terms)) + least)


class Stepper:
    """history: Nordsieck's array, whose row j is the jth derivative times h**j / j!.

    correction: what the last attempt has added to its prediction. earlier: that of an older step.
    misses, stalls: the attempts at this step that were too inexact, and that did not converge.
    wait, until_review: the steps until another size or order, and another method, are considered.
    stiffness: Lipschitz's constant, as Adams's iterations last showed it. seen: since the last
        choice of a size. is_held: it has limited the step. steepness: the Jacobian's norm.
    gain, factored_at: `h` times the first weight, and the count of steps, at the last Jacobian.
    """

    def __init__(
        self, f: Function, jacobian: Function | None, t: Any, y: ndarray, settings: Settings
    ) -> None:
        n, zero = len(y), np.float64(0)
        self.f, self.jacobian, self.settings = f, jacobian, settings
        self.history, self.weights = np.zeros((ROWS, n)), np.ones(n)
        self.history[0] = y
        self.shares, self.scales = np.array(CORRECTIONS), np.array(ERROR_SCALES)
        self.leading, self.stable = np.array(LEADING), np.array(STABLE)
        self.correction, self.earlier = np.zeros(n), np.zeros(n)
        self.factors, self.pivots = np.zeros((n, n)), np.zeros(n, np.int32)
        self.t = self.switched_at = np.float64(t)
        self.h = self.last_h = self.stiffness = self.seen = self.steepness = self.gain = zero
        self.method, self.order, self.last_method, self.last_order = ADAMS, 1, -1, 0
        self.misses = self.stalls = self.steps = self.calls = self.jacobians = self.factored_at = 0
        self.wait, self.until_review = 2, _PATIENCE
        self.most_growth, self.rate = np.float64(1e4), np.float64(0.7)
        self.needs_slope, self.needs_jacobian, self.is_held = True, False, False

    def norm(self, v: ndarray) -> Any:
        return np.fmax(abs(v) * self.weights, 0).max()

    @property
    def is_between_steps(self) -> bool:
        return self.misses + self.stalls == 0

    def at(self, t: Any) -> ndarray:
        part, y = (t - self.t) / self.h, self.history[self.order].copy()
        for j in range(self.order - 1, -1, -1):
            y = self.history[j] + part * y
        return y

    def has_reached(self, wall: Any) -> Any:
        return abs(self.t - wall) <= 100 * EPS * (abs(self.t) + abs(self.h))

    def attempt(self, goal: Any, wall: Any) -> int:
        """goal: the first one sets the scale of time. wall: a time not to be passed, or NaN."""
        is_first = self.calls == 0
        if self.needs_slope:
            y = self.history[0].copy()
            self.history[1] = self.f(self.t, y)
            self.calls += 1
            if is_first:
                self.history[0] = y
        if self.is_between_steps:
            room = self.settings.rtol * abs(self.history[0]) + self.settings.atol
            self.weights[:] = 1 / room
            if (room <= 0).any():
                return ILLEGAL if is_first else NO_WEIGHT
            if EPS * self.norm(self.history[0]) > 0.01:
                return ILLEGAL if is_first else TOO_EXACT
            if is_first:
                self.h = self._first_step(goal, wall)
                if self.h == 0:
                    return ILLEGAL
            elif (self.t + self.h * (1 + 4 * EPS) - wall) * self.h > 0:
                self._stretch((wall - self.t) * (1 - 4 * EPS) / self.h)
        if self.needs_slope:
            self.history[1] *= self.h
            self.needs_slope = False
        return self._try()

    def _first_step(self, goal: Any, wall: Any) -> Any:
        rtol, atol, h = self.settings[:3]
        span, scale = goal - self.t, np.fmax(abs(self.t), abs(goal))
        if (self.t + h - wall) * h > 0:
            h = wall - self.t
        if h == 0 and abs(span) >= 2 * EPS * scale:
            y, slope = abs(self.history[0]), self.norm(self.history[1])
            tolerance = rtol.max() if rtol.max() > 0 else np.where(y != 0, atol / y, 0).max()
            tolerance = np.fmin(np.fmax(tolerance, 100 * EPS), 0.001)
            h = 1 / np.sqrt(1 / (tolerance * scale * scale) + tolerance * slope * slope)
            h = np.copysign(np.fmin(h, abs(span)), span)
        return h / np.fmax(abs(h) * self._inverse_of_longest(), 1)

    def _inverse_of_longest(self) -> Any:
        return np.where(self.settings.longest > 0, 1 / self.settings.longest, 0.0)[()]

    def _try(self) -> int:
        before, self.t = self.t, self.t + self.h
        self._shift(1.0)
        size = self.norm(self.history[0])
        has_converged = self._correct(size)
        error = self.norm(self.correction) / self.scales[self.method, self.order, 1]
        is_taken, higher = has_converged and not error > 1, np.float64(0)
        growth = np.float64(np.nan)  # The step stays as it is.
        if is_taken:
            growth, higher, is_choosing = self._accept(error, size)
        else:
            self.t, self.most_growth = before, np.float64(2)
            self._shift(-1.0)
            self.misses, self.stalls = self.misses + has_converged, self.stalls + 1 - has_converged
            if self.h == 0 or 10 in (self.misses, self.stalls):
                return INEXACT if has_converged else DIVERGED
            is_choosing = has_converged and self.misses < 3
            if not has_converged:
                growth, self.needs_jacobian = np.float64(0.25), True
            elif not is_choosing:  # The higher derivatives are not to be trusted.
                self.h = self.h * 0.1
                self.order, self.wait, self.needs_slope, self.needs_jacobian = 1, 5, True, True
        if is_choosing:
            growth = self._choose(error, higher)
        if growth == growth:
            self._stretch(growth)
            self.most_growth = np.float64(10) if is_taken else self.most_growth
        return TAKEN if is_taken else REJECTED

    def _shift(self, way: float) -> None:
        """Multiply by Pascal's triangle, or by its inverse."""
        for first in range(self.order - 1, -1, -1):
            for j in range(first, self.order):
                self.history[j] += way * self.history[j + 1]

    def _stretch(self, growth: Any) -> None:
        growth = np.fmin(growth, self.most_growth)
        growth = growth / np.fmax(1, abs(self.h) * self._inverse_of_longest() * growth)
        if self.method == ADAMS:
            self.is_held = bool(self._is_unstable(growth, self.order))
            growth = self.stable[self.order] / self._strain() if self.is_held else growth
        factor = np.float64(1)
        for j in range(1, self.order + 1):
            factor = factor * growth
            self.history[j] *= factor
        self.h, self.wait = self.h * growth, self.order + 1

    def _strain(self) -> Any:
        return np.fmax(abs(self.h) * self.stiffness, 1e-6)

    def _is_unstable(self, growth: Any, order: int) -> Any:
        return growth * self._strain() * 1.00001 >= self.stable[order]

    # The corrector

    def _correct(self, size: Any) -> bool:
        """Iterate, by Newton's method if the problem is stiff. It tells whether that converges."""
        is_stiff, weight = self.method == BACKWARD, self.shares[self.method, self.order, 0]
        is_old = self.steps >= self.factored_at + _PATIENCE
        if is_old | (abs(self.h * weight / self.gain - 1) > 0.3):
            self.needs_jacobian = True
        enough = self.scales[self.method, self.order, 1] * (0.5 / np.float64(self.order + 2))
        y, turns, is_fresh = self.history[0].copy(), 0, False
        last, worst = np.float64(0), np.float64(0)
        self.correction[:] = 0
        while True:
            slope = self.f(self.t, y)
            self.calls += 1
            if is_stiff and self.needs_jacobian:
                is_fresh = True
                if not self._factorise(y, slope, self.h * weight):
                    return False
            if is_stiff:
                change = self._solved(self.h * slope - (self.history[1] + self.correction))
                self.correction += change
            else:
                new = self.h * slope - self.history[1]
                change, self.correction[:] = new - self.correction, new
            y, length = self.history[0] + weight * self.correction, self.norm(change)
            if length <= 100 * size * EPS:
                return True
            if turns:
                ratio = length / last if length <= 1024 * last else np.float64(1024)
                worst, self.rate = np.fmax(worst, ratio), np.fmax(0.2 * self.rate, ratio)
            if (turns > 0 or is_stiff) and length * np.fmin(1, 1.5 * self.rate) / enough <= 1:
                self.seen = np.fmax(self.seen, worst / abs(self.h * weight))
                self.stiffness = self.seen or self.stiffness
                return True
            is_hopeless = turns == 2 or (turns == 1 and length > 2 * last)
            turns, last = turns + 1, length
            if is_hopeless:
                if is_fresh or not is_stiff:
                    return False
                y, turns, worst = self.history[0].copy(), 0, np.float64(0)
                self.correction[:], self.needs_jacobian = 0, True

    def _factorise(self, y: ndarray, slope: ndarray, gain: Any) -> bool:
        """The identity less `gain` times the Jacobian. It tells whether that is regular."""
        from scipy.linalg import lu_factor

        n = len(y)
        if self.jacobian is not None:
            matrix = self.jacobian(self.t, y) * -gain
        else:
            columns = np.empty((n, n))
            least = 1000 * abs(self.h) * EPS * n * self.norm(slope) or np.float64(1)
            for j in range(n):
                old = y[j]
                move = np.fmax(np.sqrt(EPS) * abs(old), least / self.weights[j])
                y[j] = old + move
                columns[j] = (self.f(self.t, y) - slope) * (-gain / move)
                y[j] = old
            matrix, self.calls = columns.T, self.calls + n
        self.steepness = self.norm((abs(matrix) / self.weights).sum(axis=1)) / abs(gain)
        self.jacobians, self.needs_jacobian = self.jacobians + 1, False
        self.gain, self.factored_at, self.rate = gain, self.steps, np.float64(0.7)
        if n <= _SMALL:
            self.factors[:] = matrix + np.eye(n)
            return bool(np.linalg.slogdet(self.factors)[0] != 0)
        self.factors[:], self.pivots[:] = lu_factor(matrix + np.eye(n), check_finite=False)
        return bool((np.diagonal(self.factors) != 0).all())

    def _solved(self, b: ndarray) -> ndarray:
        from scipy.linalg import lu_solve

        if len(b) <= _SMALL:
            return np.linalg.solve(self.factors, b)
        return lu_solve((self.factors, self.pivots), b, check_finite=False)

    # The next step

    def _accept(self, error: Any, size: Any) -> tuple[Any, Any, bool]:
        """The growth if the method changes, that at a higher order, and whether to choose now."""
        for j in range(self.order + 1):
            self.history[j] += self.shares[self.method, self.order, j] * self.correction
        self.last_h, self.last_order, self.last_method = self.h, self.order, self.method
        self.steps, self.until_review = self.steps + 1, self.until_review - 1
        self.misses = self.stalls = 0
        growth, higher = np.float64(np.nan), np.float64(0)
        if self.until_review < 0:
            growth = self._review_method(error, size)
        self.wait -= 1
        is_choosing = bool(self.wait == 0 and growth != growth)
        if self.order < self.settings.orders[self.method]:
            if is_choosing:
                scale = self.scales[self.method, self.order, 2]
                further = self.norm(self.correction - self.earlier) / scale
                higher = _growth(further, self.order + 2, 1.4, 1.4e-6)
            elif self.wait == 1:
                self.earlier[:] = self.correction
        return growth, higher, is_choosing

    def _review_method(self, error: Any, size: Any) -> Any:
        """Change to the other if that could take a longer step. It gives the growth, or NaN."""
        other, noise = 1 - self.method, size * EPS
        order = min(self.order, int(self.settings.orders[other]))
        if order == self.order:
            theirs = error * (self.leading[self.method, order] / self.leading[other, order])
        else:
            theirs = self.norm(self.history[order + 1]) / self.leading[other, order]
        ours = _growth(error, self.order + 1, 1.2, 1.2e-6)
        growth = _growth(theirs, order + 1, 1.2, 1.2e-6)
        if self.method == BACKWARD:
            growth = self._within_stability(growth, self.steepness, order)
            theirs = np.fmax(0.001, growth) ** (1 / np.float64(order + 1)) * theirs
            is_better = growth * _ADVANTAGE >= _ADVANTAGE * ours and theirs > 1000 * noise
        elif error > 100 * noise and self.seen != 0:
            ours = self._within_stability(ours, self.stiffness, self.order)
            is_better = self.order <= 5 and growth >= _ADVANTAGE * ours
        else:  # Rounding has spoilt the estimates.
            is_better, growth = self.order <= 5 and self.is_held, np.float64(2)
        if not is_better:
            return np.float64(np.nan)
        self.method, self.order, self.until_review = other, order, _PATIENCE
        self.stiffness, self.switched_at, self.needs_jacobian = np.float64(0), self.t, True
        return growth

    def _within_stability(self, growth: Any, stiffness: Any, order: int) -> Any:
        strain = stiffness * abs(self.h)
        return np.fmin(growth, self.stable[order] / strain) if strain * growth > 1e-5 else growth

    def _choose(self, error: Any, higher: Any) -> Any:
        """Take the order that allows the longest step. It gives the growth, or else NaN."""
        order, is_adams = self.order, self.method == ADAMS
        same, lower = _growth(error, order + 1, 1.2, 1.2e-6), np.float64(0)
        if order > 1:
            coarse = self.norm(self.history[order]) / self.scales[self.method, order, 0]
            lower = _growth(coarse, order, 1.3, 1.3e-6)
        if is_adams:
            strain, self.seen = self._strain(), np.float64(0)
            lower = np.fmin(lower, self.stable[order - 1] / strain)
            same = np.fmin(same, self.stable[order] / strain)
            higher = np.fmin(higher, self.stable[order + 1] / strain)
        if (same >= higher) & (same >= lower):
            growth = same
        elif (higher > same) & (higher > lower):
            growth, order = higher, order + 1
        else:
            growth, order = np.fmin(lower, 1) if self.misses else lower, order - 1
        is_forced = is_adams and order <= self.order and self._is_unstable(growth, order)
        if growth < 1.1 and not (self.misses or is_forced):
            self.wait = 3
            return np.float64(np.nan)
        if order > self.order:
            weight = self.shares[self.method, self.order, self.order] / np.float64(order)
            self.history[order] = self.correction * weight
        self.order = order
        return np.fmin(growth, 0.2) if self.misses > 1 else growth
