"""Numba's functions. The oracle is the function as Numba runs it, which is not always as Python."""

import math
import random
import types

import numpy as np
import pytest

from tests.agreement import agree, refuses
from tests.long_tier import LONG, long_only
from tostatic import InputSpec, RunError, host_call, to_static

numba = pytest.importorskip("numba")
SCALE, TABLE = 3, np.arange(3.0)


def calls(*each):
    return lambda: (tuple(np.copy(x) if np.ndim(x) else x for x in args) for args in each)


@numba.njit
def hashed(data, seed):
    if not len(data):
        return 0, 0
    total = 0
    for byte in data:
        seed = seed * 6364136223846793005 + byte
        total += (byte + ~byte + byte) / seed
    data[0] = seed
    return seed, total + math.sqrt(-1.0 * seed)


def test_ints_wrap_and_widen_and_come_back_as_python_numbers():
    data = np.array([200, 255, 7], np.uint8)
    agree(hashed, calls((data, 5), (data, -9), (data[:0], 1)), programs=3)


def test_a_signature_casts_and_a_scalar_divides_as_the_error_model_says():
    def ratio(a, b):
        return a / b

    strict = numba.njit("float32(int32, float64)")(ratio)
    lax = numba.njit(error_model="numpy")(ratio)

    def both(a, b):
        return lax(a, b), strict(a, b)

    agree(both, calls((np.float64(7.9), np.float64(3)), (np.float64(1), np.float64(0))))


def test_globals_keep_the_values_that_numba_has_seen(monkeypatch):
    @numba.njit
    def scaled(x):
        return x * SCALE + TABLE[1]

    assert scaled(2.0) == 7.0
    monkeypatch.setitem(globals(), "SCALE", 100)
    compiled = to_static(scaled)
    assert compiled(2.0) == 7.0
    monkeypatch.setitem(globals(), "TABLE", np.zeros(3))
    assert compiled(3.0) == scaled(3.0) == 10.0


def test_an_array_or_an_attribute_that_has_changed_since_numba_froze_it_is_refused():
    settings = types.ModuleType("settings")
    settings.rate, table = 0.5, np.arange(3.0)
    function = numba.njit(lambda i: table[i] * settings.rate)
    assert function(1) == 0.5
    table[1] = 4
    refuses(function, 1, match="frozen a global value that has changed(.|\n)*recompile")
    if LONG:
        function.recompile()
        assert to_static(function)(1) == 2
        function.recompile()
        settings.rate = 3.0
        refuses(function, 1, match="frozen")


def test_types_widen_where_constants_choose_the_path_and_an_expression_rounds_once():
    @numba.njit
    def function(x, small, is_wide):
        n = 2
        if is_wide:
            n = 2.5
        chosen = (2.5 if is_wide else 2) ** -1
        tripled = x * 3
        return n**-1, chosen, tripled + 1, x * 3 + 1, (small + small) // 2

    given = np.linspace(0, 1, 50, dtype=np.float32), np.array([200, 9], np.uint8), False
    for got, wanted in zip(to_static(function)(*given), function(*given), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@long_only
def test_a_helper_has_its_own_types_and_frozen_globals(monkeypatch):
    @numba.extending.register_jitable
    def helper(is_wide):
        return 2.5 if is_wide else SCALE

    function = numba.njit(lambda is_wide: helper(is_wide) ** -1)
    assert function(False) == 1 / 3
    monkeypatch.setitem(globals(), "SCALE", 100)
    assert to_static(function)(False) == 1 / 3


def test_its_own_random_state_is_refused_and_the_way_out_works():
    @numba.njit
    def draw(seed):
        random.seed(seed)
        return random.random()

    refuses(draw, 3, match="Numba's own random state(.|\n)*host_call")
    assert to_static(lambda n: host_call(draw, n, result=InputSpec((), "float64")))(3) == draw(3)


@long_only
def test_helpers_closures_and_lists():
    @numba.extending.register_jitable
    def half(x):
        return x * 0.5

    @numba.njit(locals={"rounded": numba.float32})
    def inner(x, by=2):
        rounded = x / 3
        return rounded, by**-1, (-1) ** -by

    @numba.njit
    def outer(x, kept):
        def twice(y):
            return y + y

        found = [half(twice(v)) for v in x if v > 0]
        x[1:] *= 2
        kept.append(min(x[0], 1))
        return found, inner(x[0])[0] * x[1], inner(x[1], by=3), x * 2.0, np.where(x > 0, x, 0.0)

    x = np.array([0.1, -2, 3.3], np.float32)
    agree(outer, lambda: [(x.copy(), [1.5]), (-x, [2.5])], programs=2)


@long_only
def test_recursion_and_prange():
    @numba.njit("int64(int64)")
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    @numba.njit(parallel=True)
    def inverses(x):
        total = 0.0
        for i in numba.prange(len(x)):
            total += 1 / x[i]
        return total

    agree(factorial, calls((np.int64(5),), (np.int64(30),)))
    agree(inverses, calls((np.arange(1.0, 5),)))
    with pytest.raises(RunError, match="parallel"):
        to_static(inverses)(np.zeros(4))


@long_only
def test_math_never_raises():
    function = numba.njit(lambda x: (math.gamma(x), math.lgamma(x), math.exp(x), math.log(x)))
    agree(function, calls(*((x,) for x in np.array([0, -2, 2.5, 800, -np.inf]))))


@long_only
def test_vectorize():
    def clipped(x, top):
        return x if x < top else top / x

    lazy, typed = numba.vectorize(clipped), numba.vectorize(["f4(f4, f4)", "f8(f8, f8)"])(clipped)

    def both(x):
        return lazy(x, 2), typed(x, 2.0), typed(x[:, None], x), lazy(x[0], 1.0), typed(1, 2)

    agree(both, calls((np.arange(1, 5, dtype=np.float32),), (np.arange(1, 5),)), programs=2)


@long_only
def test_what_numba_alone_can_do_is_refused():
    def stub(x):
        return x

    def leaves(x):
        with numba.objmode(y="int64"):
            y = x + 1
        return y

    refuses(numba.njit(leaves), 1, match="objmode")
    numba.extending.overload(stub)(lambda x: lambda x: x + 1)
    refuses(numba.njit(lambda x: stub(x)), 1, match="Numba has other code")
    refuses(numba.njit(lambda: np.random.seed(1)), match="Numba's own random state")
    refuses(numba.njit(lambda: np.random.rand()), match="Numba's own random state")
    refuses(numba.njit("f8(f8[::1])")(lambda x: x[0]), np.ones(4)[::2], match="does not take")
