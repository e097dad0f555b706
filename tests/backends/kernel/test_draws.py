"""Draws in a kernel give the plain function's numbers, and leave its generators' states."""

import copy
import inspect
import random
import signal
import sys
import threading
import traceback

import numpy as np
import pytest

import tostatic
from tostatic import to_static
from tostatic.api.cache import Cache
from tostatic.backends.kernel import draw_sites, samplers
from tostatic.backends.kernel.code import Unsupported
from tostatic.backends.kernel.lowering import Kernel
from tostatic.runtime.host_calls import Server
from tostatic.runtime.kernel_runner import KernelRunner
from tostatic.stage.numbers import growth


def state_of(value):
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.getstate() if isinstance(value, random.Random) else value


def observe(function, args):
    np.random.seed(5)
    random.seed(5)
    try:
        result = function(*(args := copy.deepcopy(args)))
    except (ValueError, ZeroDivisionError) as error:
        result = repr(error)
    return result, list(map(state_of, args)), np.random.get_state(), random.getstate()


def agree(function, *calls, by_kernel=True):
    compiled = to_static(function)
    expected = [observe(function, args) for args in calls]
    assert not isinstance(expected[0][0], str), expected[0][0]
    np.testing.assert_equal([observe(compiled, args) for args in calls], expected)
    runners = [type(x.runner) for x in compiled._static.executables]
    assert not by_kernel or set(runners) == {KernelRunner}
    return compiled


def is_free(rng):
    """A lock of this thread's own would let this thread in."""
    lock, answers = rng.bit_generator.lock, []

    def attempt():
        answers.append(lock.acquire(False))
        if answers[0]:
            lock.release()

    (thread := threading.Thread(target=attempt)).start()
    thread.join()
    return answers[0]


@pytest.fixture
def asked(monkeypatch):
    """The draws that the host has made."""
    found = []
    for kind, name in ((draw_sites.DrawSite, "make"), (Server, "__call__")):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *args, real=real: found.append(1) or real(*args))
    return found


@pytest.fixture
def sampled(monkeypatch):
    """The methods for which a sampler has been written."""
    found, real = set(), draw_sites.DrawSite.__init__

    def note(self, function, draw, find):
        found.update([draw.function] * bool(find))
        real(self, function, draw, find)

    monkeypatch.setattr(draw_sites.DrawSite, "__init__", note)
    return found


def of_generator(rng, x, n):
    return (
        rng.random(), rng.standard_normal(), rng.standard_exponential(), rng.standard_cauchy(),
        rng.normal(1, x), rng.laplace(x), rng.logistic(scale=x), rng.gumbel(-1, x),
        rng.exponential(x), rng.rayleigh(x), rng.chisquare(x), rng.standard_t(x), rng.pareto(x),
        rng.power(x), rng.weibull(x), rng.lognormal(0, x), rng.standard_gamma(x), rng.gamma(x, 2),
        rng.beta(x, 0.7), rng.poisson(x * n), rng.geometric(x / 4), rng.uniform(-x, n),
        rng.integers(n), rng.integers(-n, 2**32 - n), rng.integers(n << 40), rng.choice(n),
        rng.binomial(n, x / 4),
    )  # fmt: skip


def of_legacy(rng, x, n):
    return (
        rng.random(), rng.random_sample(), rng.rand(), rng.randn(), rng.standard_normal(),
        rng.normal(0.3, x), rng.standard_exponential(), rng.exponential(x), rng.poisson(x * n),
        rng.uniform(-x, n), rng.randint(n), rng.randint(-3, n << 40), rng.choice(n),
    )  # fmt: skip


def of_python(rng, x, n):
    return (
        rng.random(), rng.uniform(-x, n), rng.expovariate(x), rng.randrange(n), rng.randint(-2, n),
        rng.randrange(3, n << 27), rng.choice([2.0, 3.0, 5.0]), rng.choice(range(2, 9)),
        rng.gauss(0.3, x), rng.normalvariate(n, sigma=x),
    )  # fmt: skip


def without_samplers(rng, x, n):
    return (
        rng.triangular(0, x, 9), rng.integers(n, endpoint=True), rng.integers(9, dtype=np.uint8),
        rng.random(dtype=np.float32), rng.choice([1.5, 2.5], p=[0.2, 0.8]),
        rng.wald(np.float32(x), 1), random.betavariate(x, 2.0), random.choices([1, 2], [1, n])[0],
        np.random.gamma(x), np.random.binomial(n, 0.3), random.sample(range(9), 3)[2],
    )  # fmt: skip


@pytest.mark.parametrize(
    ("draws", "generators"),
    [
        (of_generator, [np.random.default_rng(1), np.random.Generator(np.random.Philox(2))]),
        (of_legacy, [np.random.RandomState(1), np.random.RandomState(np.random.SFC64(2))]),
        (of_python, [random.Random(1)]),
    ],
)
def test_every_sampler(draws, generators, asked, sampled):
    def table(rng, out):
        for i in range(len(out)):
            for j, drawn in enumerate(draws(rng, 0.25 + i % 7 / 2, i + 1)):
                out[i, j] = drawn

    agree(table, *((rng, np.zeros((400, 27))) for rng in generators))
    kind = type(generators[0])
    methods = (x for _, x in inspect.getmembers(kind, inspect.isroutine))
    assert sampled == set(filter(samplers.sampler_for, methods)) and not asked


def test_methods_without_a_sampler():
    def table(rng, out):
        for i in range(len(out)):
            for j, drawn in enumerate(without_samplers(rng, 0.25 + i % 7 / 2, i + 1)):
                out[i, j] = drawn

    agree(table, (np.random.default_rng(1), np.zeros((50, 11))))


def test_parameters_that_a_sampler_does_not_take():
    def total(rng, scales, out):
        for i in range(len(scales)):
            out[i] = rng.normal(0, scales[i]) + np.random.exponential(scales[i])
            out[i] += random.expovariate(float(scales[i]) - 7)

    rng = np.random.default_rng(1)
    lasts = 0.0, -0.0, -1.0, np.nan, np.inf, 7.0
    compiled = agree(total, *((rng, np.array([9, 8, x, 1]), np.zeros(4)) for x in lasts))
    with pytest.raises(ValueError, match="scale < 0") as raised:
        compiled(rng, np.array([9, 8, -1.0, 1]), np.zeros(4))
    lines = [x.line for x in traceback.extract_tb(raised.tb)]
    assert sum("rng.normal(0" in line for line in lines) == 1 and is_free(rng)


def test_a_handler_around_a_draw():
    def total(rng, scales):
        found = 0.0
        for scale in scales:
            try:
                found += rng.normal(0, scale) + rng.normal(0, scale, 2)[1]
                found += rng.dirichlet(scales[:1] * scale * np.ones(2))[0]
                found += random.paretovariate(float(scale) - 1)  # It draws before it raises.
            except Exception:
                found += 100
        return found

    agree(total, (np.random.default_rng(1), np.array([2, -1, 3, 1, 2.0])))


class Tally:
    count = 0


def test_a_failure_after_writes():
    def run(rng, tally, n):
        for i in range(n):
            tally.count += rng.integers(9)
            tally.count += rng.multinomial(5 - i, [0.5, 0.5])[0] + rng.integers(9 - 3 * (n > 6) * i)

    for n in (4, 7):
        outcomes = [
            observe(f, (np.random.default_rng(1), Tally(), n)) for f in (run, to_static(run))
        ]
        counts = [outcome[1].pop(1).count for outcome in outcomes]
        np.testing.assert_equal(*outcomes)
        assert counts[0] == counts[1]


def test_arrays_among_numbers():
    def mixed(rng, data, n):
        total = np.zeros(3)
        for i in range(1, n):
            total += rng.normal(size=3) * rng.random() + np.random.randn(2, 3)[1]
            total[0] += rng.integers(0, i, 2000).max() + rng.choice(data) + rng.permutation(data)[0]
            total[1] += rng.integers(9, size=i).sum() + rng.normal(total, 1)[2]
            rng.shuffle(data)
        return total, rng.random(5000)

    agree(mixed, (np.random.default_rng(1), np.arange(5.0), 9))


def test_arguments_that_are_arrays():
    def total(rng, x, n):
        found, p = np.zeros(4), x / x.sum()
        for i in range(n):
            table, counts = np.outer(x, x + i), x.astype(np.int64)
            found += rng.choice(table, p=p) + rng.permuted(table, axis=1)[0] + rng.dirichlet(x)
            found += rng.multinomial(i, p) + rng.multivariate_hypergeometric(counts, 3)
            found += rng.multivariate_normal(x, np.diag(x)) + np.random.choice(table[:, 1], 4)
            found += rng.permutation(x[: counts[i] - 1]).sum() + np.random.permutation(table)[0]
        return found

    agree(total, (np.random.default_rng(1), np.arange(1.0, 5.0), 4))


def test_generators_that_are_made_and_seeded_inside():
    def inside(n):
        total = 0.0
        for seed in range(n):
            rng = np.random.default_rng(seed)
            np.random.seed(seed)
            random.seed(seed)
            for _ in range(3):
                total += rng.random() + np.random.randn() + random.random()
        return total

    agree(inside, (4,))


def test_generators_that_share_their_bits():
    def pair(a, b, c, n):
        total = 0.0
        for _ in range(n):
            total = total / 2 + a.random() - b.normal() + c.rand()
        return total

    bits, other = np.random.PCG64(1), np.random.default_rng(2)
    first, legacy = np.random.Generator(bits), np.random.RandomState(bits)
    agree(pair, (first, np.random.Generator(bits), legacy, 9), (first, other, legacy, 9))


class Halves(random.Random):
    def random(self):
        return super().random() / 2


class Bits(np.random.PCG64):
    pass


def test_subclasses():
    def total(rng, n):
        found = 0.0
        for _ in range(n):
            found += rng.uniform(0.0, 2.0)
        return found

    compiled = to_static(total)
    for make in (lambda: Halves(1), lambda: np.random.Generator(Bits(1))):
        assert compiled(make(), 9) == total(make(), 9)


def test_a_result_that_does_not_fit():
    def last(n):
        found = 0
        for _ in range(n):
            found = random.randrange(2**63 + 2**60)
        return found

    with pytest.raises(tostatic.RunError, match="does not fit"):
        to_static(last)(200)


def test_a_host_call_that_changes_the_bit_generator():
    def change(i):
        np.random.set_bit_generator(np.random.PCG64(i))

    def total(n):
        found = 0.0
        for i in range(n):
            found += np.random.rand()
            tostatic.host_call(change, i)
        return found

    before, results = np.random.get_bit_generator(), []
    try:
        for function in (total, to_static(total)):
            change(9)
            results.append((function(4), np.random.rand()))
    finally:
        np.random.set_bit_generator(before)
    assert results[0] == results[1]


# Retries


def draw_on_host(rng):
    rng.random()


def events(rng, end):
    now, times = 0.0, []
    while now < end:
        now += rng.exponential(0.5) + random.triangular(0.0, 0.1) + rng.random(2)[1] / 9
        times.append(now + np.random.randint(5) + random.sample(range(9), 2)[1])
        if len(times) % 1000 == 3:
            tostatic.host_call(draw_on_host, rng)
            print(now, rng.permutation(3))
    return times


def test_a_retry_draws_nothing_again(capsys, asked, with_capacities):
    agree(events, (np.random.default_rng(1), 3000.0))
    lines = capsys.readouterr().out.splitlines()
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :] and 30 < len(asked) < 500


@pytest.mark.parametrize("turn", [0, 1])
def test_tries_that_xla_runs(turn, monkeypatch, with_capacities):
    tries, real = [], Kernel.__init__

    def by_turns(*args):
        tries.append(None)
        if len(tries) % 2 == turn:
            raise Unsupported("its turn")
        real(*args)

    monkeypatch.setattr(Kernel, "__init__", by_turns)
    agree(events, (np.random.default_rng(1), 900.0), by_kernel=False)
    assert len(tries) > 1


def test_a_retry_that_can_outgrow_nothing(monkeypatch, with_capacities):
    def total(rng, sizes):
        found = 0.0
        for size in sizes:
            found += rng.random() + rng.random() + rng.normal(size=size).max()
        return found

    def grow(*args, real=Cache.grow):
        monkeypatch.setattr(growth, "reserve", lambda _: 10**5)
        real(*args)

    monkeypatch.setattr(Cache, "grow", grow)
    compiled = agree(total, (np.random.default_rng(1), np.array([3, 5, 10**5, 2, 4])))
    assert not all(x.plan.may_outgrow for x in compiled._static.executables)


# Other threads, and signals


def test_threads_that_share_generators():
    def fill(a, b, out):
        for i in range(len(out)):
            out[i] = a.random(), b.random()

    compiled, shared = to_static(fill), [np.random.default_rng(seed) for seed in (1, 2)]
    outs = [np.zeros((100_000, 2)) for _ in range(2)]
    compiled(*copy.deepcopy(shared), outs[0])
    threads = [
        threading.Thread(target=compiled, args=(*shared[::step], out))
        for step, out in zip((1, -1), outs)
    ]
    for thread in threads:
        thread.start()
    own = [shared[0].random() for _ in range(2000)]
    for thread in threads:
        thread.join()
    drawn = np.concatenate([outs[0][:, 0], outs[1][:, 1], own])
    np.testing.assert_equal(np.sort(drawn), np.sort(np.random.default_rng(1).random(len(drawn))))


def test_a_lock_that_another_thread_holds():
    def total(rng, n):
        found = 0.0
        for _ in range(n):
            found += rng.random()
        return found

    compiled, rng, results = to_static(total), np.random.default_rng(1), []
    compiled(np.random.default_rng(), 5)
    with rng.bit_generator.lock:
        (thread := threading.Thread(target=lambda: results.append(compiled(rng, 5)))).start()
        thread.join(0.1)
        assert not results
    thread.join()
    assert results == [total(np.random.default_rng(1), 5)] and is_free(rng)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no timers that send signals.")
def test_a_signal_whose_handler_draws_and_then_interrupts():
    def count(rng, done, n):
        while done[0] < n:
            done[1] = rng.random()
            done[0] += 1

    def handler(*_):
        assert is_free(rng)
        rng.random()
        raise KeyboardInterrupt

    compiled, rng, done = to_static(count), np.random.default_rng(1), np.zeros(2)
    compiled(np.random.default_rng(), np.zeros(2), 1.0)
    before = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(rng, done, np.inf)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert state_of(rng) == np.random.PCG64(1).advance(int(done[0]) + 1).state and is_free(rng)
