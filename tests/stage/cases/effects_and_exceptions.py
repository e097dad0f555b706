"""Exceptions and draws that cross between the host and the program, and widened numbers."""

import logging
import random
import sys
import warnings

import numpy as np

from tests.conformance.harness import case
from tostatic import InputSpec, host_call


def vector_and_count():
    pairs = zip((1, -1, 2, 0), (3, 0, 1, 4))
    return [(np.array([0.5, -1.0, 2.0, 7.0, 3.0]) * s, np.int64(n)) for s, n in pairs]


def root(v):
    if v < 0:
        raise ValueError(f"{v} is negative")
    if v == 0:
        raise KeyError("zero")
    return np.sqrt(v)


@case(vector_and_count)
def exception_of_the_host_reaches_its_handler(x, n):
    for i in range(n + 1):
        try:
            x[i] = host_call(root, x[i], result=InputSpec((), "float64"))
        except ValueError as error:
            print("skipped:", error, isinstance(error, KeyError))
        finally:
            x[-1] += 1
    return x.sum()


@case(vector_and_count)
def failed_draw_is_the_cause_of_another_exception(x, n):
    try:
        return np.random.default_rng(0).normal(0, x[0])
    except ValueError as error:
        raise RuntimeError(f"bad scale: {error}") from error


@case(vector_and_count)
def draws_of_run_time_size(x, n):
    rng, plain = np.random.default_rng(2), random.Random(1)
    x[x > 0] += rng.normal(size=(x > 0).sum())
    items = [v for v in x if v >= 0]
    plain.shuffle(items)
    return rng.permutation(x[:n]), rng.integers(0, 9, (2, n)), items, plain.choice(items)


@case(lambda: [(np.int64(n),) for n in (3, 200, 150)], programs=2)
def draw_outgrows_its_capacity_after_an_earlier_one(n):
    rng = np.random.default_rng(3)
    totals = [rng.random(size).sum() for size in np.array([2, 1, 1, 3, n])]
    return totals, rng.random()


@case(vector_and_count, may_refuse=True)
def draw_into_out(x, n):
    np.random.default_rng(0).random(out=x)


@case(vector_and_count)
def shuffle_along_an_axis(x, n):
    table = np.outer(x, x + n)
    np.random.default_rng(0).shuffle(table, axis=1)
    return table


@case(vector_and_count)
def context_of_an_exception(x, n):
    try:
        try:
            return x[n + 2]
        except IndexError:
            raise KeyError("outer")  # noqa: B904
    except KeyError as error:
        return type(error.__context__).__name__, error.__suppress_context__


def up_to(values, limit):
    for v in values:
        if v > limit:
            raise StopIteration
        yield v
    return "done"


def relay(values):
    yield len((yield from up_to(values, 7)))


@case(vector_and_count)
def generator_returns_or_stops(x, n):
    return sum(relay(x))


@case(vector_and_count)
def exit_with_a_code(x, n):
    try:
        if n > 2:
            sys.exit(n)
    except SystemExit as stop:
        return stop.code


class Shown(logging.Handler):
    def emit(self, record):
        print(record.getMessage(), record.exc_info[0])


LOG = logging.Logger("shown")
LOG.addHandler(Shown())


@case(vector_and_count)
def logged_exception_and_printed_dtype(x, n):
    try:
        print(x.dtype, x[n + 2])
    except IndexError:
        LOG.exception("no item %d", n)


@case(vector_and_count)
def warnings_are_silenced(x, n):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.nanmean(x[:n])


@case(vector_and_count)
def minimum_from_infinity_is_an_index(x, n):
    best = float("inf")
    for v in x[: n + 1].astype(int):
        best = min(best, abs(v))
    return x[best], best & 1, f"{best:d}"


class Config(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Options(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@case(lambda: [(Config(a=np.float64(v)), Options(b=np.float64(v))) for v in (1, 2)])
def dicts_whose_items_are_attributes(config, options):
    config.a += 1
    options.b *= config["a"]
    return options["b"]


@case(lambda: [(np.array(m, float),) for m in ([[2, 1], [0, 3]], [[0, -1], [1, 0]])])
def eigenvalues_are_real_if_they_can_be(m):
    values, vectors = np.linalg.eig(m)
    return values, np.abs(vectors), np.linalg.eigvals(m), np.block([[m], [np.ones((1, 1))] * 2])


@case(vector_and_count, may_refuse=True)
def reshape_of_a_fortran_array_is_a_copy(x, n):
    table = np.asfortranarray(np.outer(x, x[:3]))
    table.reshape(-1)[0] = 9
    return table


@case(vector_and_count)
def exception_of_the_host_may_pass_the_handler(x, n):
    try:
        host_call(root, x[0])
    except ValueError:
        x = x * 3
    return -x


@case(vector_and_count)
def sample_of_a_run_time_size_from_a_run_time_range(x, n):
    return np.random.default_rng(0).choice(n + 3, size=n, replace=False)


@case(vector_and_count)
def random_bits_do_not_wrap(x, n):
    return x * (random.Random(0).getrandbits(64) > 0), random.Random(5).getrandbits(64) % 10


def signs():
    return [(np.float64(x),) for x in (1, -1, 0, 2)]


@case(signs)
def a_finally_sees_the_pending_exception(x):
    seen = []
    try:
        try:
            if x < 0:
                raise KeyError("first")
            if x == 0:
                return seen
        finally:
            seen.append(sys.exc_info()[0] is KeyError)
            if x < 2:
                raise ValueError("second")
    except ValueError as error:
        seen.append(error.__context__ is None)
    return seen
