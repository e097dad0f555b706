"""Dates and durations, as arguments, globals and results."""

import datetime

import numpy as np
import pytest

from tests.agreement import refuses
from tests.long_tier import long_only
from tests.stage.arrays.exactly import same

HOUR, LEAP_DAY = np.timedelta64(1, "h"), np.datetime64("2000-02-29")
OPENINGS = np.array(["1999-12-31T09", "2024-03-01T10"], "M8[h]")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def calls():
    rng, made = np.random.default_rng(1), []
    for has_nat in (False, True):
        moments = rng.integers(-4 * 10**9, 4 * 10**9, 7).astype("M8[s]")
        spans = rng.integers(-(10**4), 10**4, 7).astype("m8[m]")
        if has_nat:
            moments[2], spans[4], spans[0] = "NaT", "NaT", 0
        made.append((moments, spans, rng.normal(size=7)))
    return made


def test_arithmetic_and_comparisons():
    def f(d, e, x):
        sums = d + e, d - LEAP_DAY, d[:2] - OPENINGS, abs(e), e * x, e // -7, e / HOUR, e % e[::-1]
        return *sums, d > LEAP_DAY, d != d, np.maximum(d, LEAP_DAY), np.isnat(e), d[0] - d[1]

    same(f, calls)


def test_units_follow_the_calendar():
    def f(d, e, x):
        months = d.astype("M8[M]")
        return months, months.astype("M8[h]"), d.astype("M8[W]"), (x * 99).astype("m8[s]") + e

    same(f, calls)


def test_reductions_put_nat_where_numpy_does():
    def f(d, e, x):
        ordered = np.sort(d)
        found = np.searchsorted(ordered, LEAP_DAY), np.where(x > 0, d, LEAP_DAY)
        return d.min(), d.argmax(), e.cumsum(), e.mean(), np.diff(d, prepend=d[0]), ordered, *found

    same(f, calls)


def test_stores_reach_the_caller():
    def f(d, e, x):
        d[0], d[3] = "2001-01-01", LEAP_DAY
        d[1:3] += HOUR
        e[x > 0], e[6] = 5, datetime.timedelta(hours=2)
        d.view(np.int64)[4] = 0
        try:
            d + d
        except TypeError:
            return d, d[:2], str(d[1])

    same(f, calls)


@long_only
def test_a_date_goes_through_a_loop_and_into_a_list():
    def f(start, end):
        moment, visits = start.astype("M8[h]"), []
        while moment < end:
            moment += 7 * HOUR
            visits.append(moment)
        return moment, visits, np.array(visits), np.arange(start, end)

    same(f, lambda: [(LEAP_DAY + k, LEAP_DAY + 3 * k) for k in (1, 2, 3)], programs=2)


@long_only
def test_many_functions_of_dates():
    def f(d, e, x):
        days, long = d.astype("M8[D]"), np.sort(np.tile(d, 99))
        return [
            *(3 * e, e / x, e / 0, e // e[::-1], divmod(e, HOUR), np.sign(e), np.fmin(e, HOUR)),
            *(d == 3.5, d == days, e > 0, d.astype("M8[Y]"), d.astype("M8[15m]"), e.astype(float)),
            *(e.astype("m8[M]"), np.median(e), np.ptp(d), np.unique(days), np.argsort(d), list(d)),
            *(np.nanmin(d), np.maximum.accumulate(d), np.clip(e, -HOUR, HOUR), np.isin(d, d[:3])),
            *(np.concatenate([d, days]), np.full(2, d[0]), np.zeros_like(e), max(d[0], d[1])),
            *(np.timedelta64(int(x[0] * 9), "D"), np.is_busday(days), np.searchsorted(long, d[2])),
        ]

    same(f, calls)


@long_only
def test_every_day_of_eight_centuries_has_its_month():
    def f(days):
        return days.astype("M8[M]"), days.astype("M8[M]").astype("M8[D]")

    same(f, lambda: [(np.arange("1599-01-01", "2401-01-01", dtype="M8[D]"),)])


def test_the_clock_and_pythons_own_dates_are_refused():
    d = calls()[0][0]
    refuses(lambda d: d < np.datetime64("now"), d, match="clock")
    refuses(lambda d: d[0].item(), d, match="astype")
