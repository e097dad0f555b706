"""What `quad` does in compiled code, which calls the user's function.

It halves the interval whose error is largest, and extrapolates the sums by Wynn's epsilon
algorithm: QAGS, QAGI and QAGP of Piessens and others, "QUADPACK" (1983), section 3.3.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees
from tostatic.stage.libraries.scipy.stand_ins import call_back, in_place_of

callees.prelude(__name__)

_EPS, _TINY, _HUGE = np.finfo(float).eps, np.finfo(float).tiny, np.finfo(float).max
_FINE, _TOO_MANY, _ROUNDOFF, _SINGULAR, _STALLED, _DIVERGENT, _INVALID = range(7)
_LONGEST = 50  # Of the sequence that is extrapolated.

# For each node, in the order of evaluation: its distance from the centre, and its two weights.
_KRONROD_21 = np.array([
    (0.0, 0.149445554002916905665, 0.0),
    (0.973906528517171720078, 0.032558162307964727479, 0.066671344308688137594),
    (0.865063366688984510732, 0.075039674810919952767, 0.149451349150580593146),
    (0.679409568299024406234, 0.109387158802297641899, 0.219086362515982043996),
    (0.433395394129247190799, 0.134709217311473325928, 0.269266719309996355091),
    (0.148874338981631210885, 0.147739104901338491375, 0.295524224714752870174),
    (0.995657163025808080736, 0.011694638867371874278, 0.0),
    (0.930157491355708226001, 0.054755896574351996031, 0.0),
    (0.780817726586416897064, 0.093125454583697605535, 0.0),
    (0.562757134668604683339, 0.123491976262065851078, 0.0),
    (0.294392862701460198131, 0.142775938577060080797, 0.0),
])  # fmt: skip
_KRONROD_15 = np.array([
    (0.0, 0.209482141084727828013, 0.417959183673469387755),
    (0.991455371120812639207, 0.022935322010529224964, 0.0),
    (0.949107912342758524526, 0.063092092629978553291, 0.129484966168869693271),
    (0.864864423359769072790, 0.104790010322250183840, 0.0),
    (0.741531185599394439864, 0.140653259715525918745, 0.279705391489276667901),
    (0.586087235467691130294, 0.169004726639267902827, 0.0),
    (0.405845151377397166907, 0.190350578064785409913, 0.381830050505118944950),
    (0.207784955007898467601, 0.204432940075298892414, 0.0),
])  # fmt: skip


class Estimates(NamedTuple):
    """For each interval. mass: the integral of `abs(f)`. is_blind: the error is a mere bound."""

    area: ndarray
    error: ndarray
    mass: ndarray
    is_blind: ndarray


Sampler = Callable[[ndarray], ndarray]
Rule = Callable[[ndarray], Estimates]  # It is given the edges of intervals that lie in a row.


def _sampled(f: object, points: ndarray, args: tuple[object, ...]) -> ndarray:
    flat = points.ravel()
    values = np.empty(len(flat))
    for k in range(len(flat)):
        values[k] = float(call_back(f, float(flat[k]), args))
    return values.reshape(points.shape)


def _estimates(table: ndarray, sample: Sampler, edges: ndarray) -> Estimates:
    nodes, fine, coarse = table[:, 0], table[:, 1], table[:, 2]
    centre, half = 0.5 * (edges[:-1] + edges[1:]), 0.5 * (edges[1:] - edges[:-1])
    signed = np.stack([-nodes, nodes], 1).ravel()[1:]
    values = sample(centre[:, None] + half[:, None] * signed)

    def total(weights: ndarray, terms: ndarray) -> ndarray:
        """In order, since the error is a difference of two of these."""
        pairs = np.concatenate([terms[:, :1], terms[:, 1::2] + terms[:, 2::2]], 1)
        return np.cumsum(weights * pairs, 1)[:, -1]

    area = total(fine, values)
    mass = total(fine, abs(values)) * abs(half)
    spread = total(fine, abs(values - 0.5 * area[:, None])) * abs(half)
    error = abs((area - total(coarse, values)) * half)
    scaled = spread * np.fmin(1.0, (200 * error / spread) ** 1.5)
    error = np.where((spread != 0) & (error != 0), scaled, error)
    error = np.where(mass > _TINY / (50 * _EPS), np.fmax(50 * _EPS * mass, error), error)
    return Estimates(area * half, error, mass, error == spread)


class Epsilon:
    """The last diagonal of Wynn's table, and the last three limits that it has given."""

    def __init__(self, first: float) -> None:
        self.table, self.size = np.full(_LONGEST + 2, first), 1
        self.limits, self.count = np.zeros(3), 0

    def add(self, term: float) -> None:
        self.table[self.size] = term
        self.size += 1

    def limit(self) -> tuple[Any, Any]:
        """The limit of the terms, with its error."""
        table, given = self.table, self.size
        best, least = table[given - 1], _HUGE
        self.count += 1
        table[given + 1], table[given - 1] = best, _HUGE
        for column in range((given - 1) // 2):
            at = given - 1 - 2 * column
            north, centre, south, west = table[at - 2], table[at - 1], table[at + 2], table[at]
            gaps = abs(south - centre) + abs(centre - north)
            if _are_close(south, centre) & _are_close(centre, north):
                return south, np.fmax(gaps, 5 * _EPS * abs(south))
            table[at] = centre
            inverse = 1 / (centre - west) + 1 / (south - centre) - 1 / (centre - north)
            is_flat = _are_close(west, centre) | _are_close(south, centre)
            if is_flat | _are_close(north, centre) | ~(abs(inverse * centre) > 1e-4):
                self.size = 2 * column + 1
                break
            table[at] = east = centre + 1 / inverse
            error = abs(south - centre) + abs(east - south) + abs(centre - north)
            if not error > least:
                best, least = east, error
        self.size = min(self.size, _LONGEST - 1)
        for at in range(1 - given % 2, given, 2):
            table[at] = table[at + 2]
        for at in range(self.size):
            table[at] = table[at + given - self.size]
        error = abs(best - self.limits).sum() if self.count > 3 else _HUGE
        self.limits[(self.count - 1) % 3] = best
        return best, np.fmax(error, 5 * _EPS * abs(best))


def _are_close(one: float, other: float) -> np.bool_:
    return abs(one - other) <= np.fmax(abs(one), abs(other)) * _EPS


class Intervals:
    """order: their numbers by falling error. rank: the place there of the next to be halved."""

    def __init__(self, edges: ndarray, first: Estimates, limit: int) -> None:
        self.limit, self.count, self.rank = limit, len(edges) - 1, 0
        self.starts, self.ends = self._column(edges[:-1]), self._column(edges[1:])
        self.areas, self.errors = self._column(first.area), self._column(first.error)
        self.levels, self.order = np.zeros(limit, np.int32), np.arange(limit, dtype=np.int32)

    def _column(self, values: ndarray) -> ndarray:
        column = np.zeros(self.limit)
        column[: len(values)] = values
        return column

    def reach(self) -> int:
        """How many are kept in order: the others can no longer get their turn."""
        return self.count if self.count <= self.limit // 2 + 2 else self.limit + 3 - self.count

    def sort(self) -> None:
        """Of equal errors, the last is chosen."""
        order = self.order
        for at in range(self.count - 1):
            worst = at
            for other in range(at + 1, self.count):
                if not self.errors[order[worst]] > self.errors[order[other]]:
                    worst = other
            order[at], order[worst] = order[worst], order[at]

    def split(self, edges: ndarray, halves: Estimates) -> None:
        """The half with the larger error keeps the number."""
        order, errors, old, new = self.order, self.errors, self.order[self.rank], self.count
        worse, level = int(halves.error[1] > halves.error[0]), self.levels[old] + 1
        for number, side in ((old, worse), (new, 1 - worse)):
            self.starts[number], self.ends[number] = edges[side], edges[side + 1]
            self.areas[number], errors[number] = halves.area[side], halves.error[side]
            self.levels[number] = level
        self.count += 1
        while self.rank > 0 and not errors[old] <= errors[order[self.rank - 1]]:
            order[self.rank] = order[self.rank - 1]
            self.rank -= 1
        last = self.reach() - 1
        at = min(self.rank, last - 1)
        while at + 1 < last and not errors[old] >= errors[order[at + 1]]:
            order[at] = order[at + 1]
            at += 1
        order[at] = old
        while last > at + 1 and not errors[new] < errors[order[last - 1]]:
            order[last] = order[last - 1]
            last -= 1
        order[last] = new

    def skip_to_large(self, depth: int) -> bool:
        """Go on to the worst that has been halved fewer times than this, if there is one."""
        while self.rank < self.reach():
            if self.levels[self.order[self.rank]] < depth:
                return True
            self.rank += 1
        return False


Outcome = tuple[Any, Any, int]  # The integral, its error, and the status.


def _refine(
    rule: Rule, parts: Intervals, area: Any, mass: float, epsabs: float, epsrel: float
) -> Outcome:
    """Intervals that have been halved `depth` times are small, and wait for an extrapolation."""
    error = large_error = parts.errors.sum()
    wanted, has_one_sign = np.fmax(epsabs, epsrel * abs(area)), abs(area) >= (1 - 50 * _EPS) * mass
    sums, best, best_error, correction = Epsilon(area), area, _HUGE, np.float64(0)
    status, depth, misses, is_waiting = _FINE, 1, 0, False
    stuck = stuck_waiting = grown = 0  # The signs of roundoff.
    while status == _FINE:
        worst = parts.order[parts.rank]
        start, end = parts.starts[worst], parts.ends[worst]
        old_area, old_error = parts.areas[worst], parts.errors[worst]
        edges = np.array([start, 0.5 * (start + end), end])
        halves = rule(edges)
        new_area, new_error = halves.area.sum(), halves.error.sum()
        area, error = area + new_area - old_area, error + new_error - old_error
        parts.split(edges, halves)
        if not halves.is_blind.any():
            has_moved = abs(old_area - new_area) > 1e-5 * abs(new_area)
            if not (has_moved | (new_error < 0.99 * old_error)):
                stuck, stuck_waiting = stuck + 1, stuck_waiting + is_waiting
            grown += int((parts.count > 10) & (new_error > old_error))
        if np.fmax(abs(start), abs(end)) <= (1 + 100 * _EPS) * (abs(edges[1]) + 1000 * _TINY):
            status = _SINGULAR
        elif parts.count == parts.limit:
            status = _TOO_MANY
        elif stuck >= 10 or grown >= 20:
            status = _ROUNDOFF
        tolerance = np.fmax(epsabs, epsrel * abs(area))
        if error <= tolerance:
            return _summed(parts), error, status
        if status != _FINE or (sums.size == 1 and depth > 1):  # The table has broken down.
            continue
        if parts.count == 2:
            wanted = tolerance
        else:
            large_error -= old_error
            if parts.levels[worst] < depth:
                large_error += new_error
            if not is_waiting:
                if parts.levels[parts.order[parts.rank]] < depth:
                    continue
                is_waiting, parts.rank = True, 1
            if stuck_waiting < 5 and not large_error <= wanted and parts.skip_to_large(depth):
                continue
        sums.add(area)
        if sums.size > 2:
            limit, limit_error = sums.limit()
            misses += 1
            if misses > 5 and best_error < 1e-3 * error:
                status = _STALLED
            if not limit_error >= best_error:
                best, best_error, correction, misses = limit, limit_error, large_error, 0
                wanted = np.fmax(epsabs, epsrel * abs(limit))
                if best_error <= wanted:
                    break
        parts.rank, is_waiting, depth, large_error = 0, False, depth + 1, error

    if best_error == _HUGE:
        return _summed(parts), error, status
    if stuck_waiting >= 5:
        best_error, status = best_error + correction, status or _ROUNDOFF
    if status != _FINE:
        is_relative = (best != 0) & (area != 0)
        if best_error / abs(best) > error / abs(area) if is_relative else best_error > error:
            return _summed(parts), error, status
        if area == 0:
            return best, best_error, status
    is_far = (best / area < 0.01) | (best / area > 100) | (error > abs(area))
    may_diverge = has_one_sign | ~(np.fmax(abs(best), abs(area)) <= 0.01 * mass)
    return best, best_error, _DIVERGENT if is_far & may_diverge else status


def _summed(parts: Intervals) -> Any:
    return np.cumsum(parts.areas)[-1]


def _integral(
    table: ndarray, sample: Sampler, edges: ndarray, full_output: bool, epsabs: float,
    epsrel: float, limit: int, has_breaks: bool = False,
) -> tuple[Any, ...]:  # fmt: skip
    def rule(edges: ndarray) -> Estimates:
        return _estimates(table, sample, edges)

    given = len(edges) - 1
    if limit < given or (epsabs <= 0 and epsrel < 50 * _EPS):
        return (0.0, 0.0, {}, _INVALID) if full_output else (0.0, 0.0, _INVALID)
    first = rule(edges)
    area, error, mass = np.cumsum(first.area)[-1], first.error.sum(), first.mass.sum()
    is_blind = first.is_blind & (first.error != 0)
    parts = Intervals(edges, first._replace(error=np.where(is_blind, error, first.error)), limit)
    if has_breaks:
        parts.sort()
    tolerance = np.fmax(epsabs, epsrel * abs(area))
    if limit == given:
        status = _TOO_MANY
    elif (tolerance < error) & (error <= 100 * _EPS * mass):
        status = _ROUNDOFF
    elif (error <= tolerance) & (has_breaks | ~is_blind.any()):
        status = _FINE
    else:
        area, error, status = _refine(rule, parts, area, mass, epsabs, epsrel)
    if not full_output:
        return float(area), float(error), status
    details = {
        "neval": (2 * len(table) - 1) * (2 * parts.count - given), "last": parts.count,
        "iord": parts.order, "alist": parts.starts, "blist": parts.ends, "rlist": parts.areas,
        "elist": parts.errors,
    }  # fmt: skip
    if has_breaks:
        marks = np.append(is_blind, False).astype(np.int32)
        details.update(pts=edges, level=parts.levels, ndin=marks)
    return float(area), float(error), details, status


@in_place_of("scipy.integrate", "_qagse")
def between(f: object, a: float, b: float, args: tuple[object, ...], *options: Any) -> object:
    edges = np.array([float(a), float(b)])
    return _integral(_KRONROD_21, lambda x: _sampled(f, x, args), edges, *options)


@in_place_of("scipy.integrate", "_qagpe")
def with_breaks(
    f: object, a: float, b: float, points: ndarray, args: tuple[object, ...], *options: Any
) -> object:
    """points: in order, and followed by room for the two ends."""
    edges = np.concatenate([np.array([float(a)]), points[:-2], np.array([float(b)])])
    return _integral(_KRONROD_21, lambda x: _sampled(f, x, args), edges, *options, has_breaks=True)  # type: ignore[misc]


@in_place_of("scipy.integrate", "_qagie")
def to_infinity(
    f: object, bound: float, side: int, args: tuple[object, ...], *options: Any
) -> object:
    """side: 1 for all above the bound, -1 for all below, and 2 for both. It maps onto (0, 1]."""

    def sample(t: ndarray) -> ndarray:
        x, values = (float(bound) + min(side, 1) * (1 - t) / t).ravel(), np.zeros(t.size)
        for k in range(copies * t.size):
            # Nodes that lie opposite are taken together, and then their mirror images.
            interval, place = divmod(k, copies * t.shape[1])
            pair, within = divmod(place + copies, 2 * copies)
            is_mirrored = place == 1 and copies == 2 if pair == 0 else within > 1
            at = interval * t.shape[1] + (2 * pair - 1 + within % 2 if pair else 0)
            values[at] += float(call_back(f, float(-x[at] if is_mirrored else x[at]), args))
        return values.reshape(t.shape) / t / t

    copies = 2 if side == 2 else 1
    found = _integral(_KRONROD_15, sample, np.array([0.0, 1.0]), *options)
    if options[0] and found[-1] != _INVALID:
        found[2]["neval"] *= copies
    return found
