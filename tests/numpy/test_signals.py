"""NumPy calls raise what NumPy raises, when its flags or its warnings are errors."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special

from tests.long_tier import LONG
from tostatic import RunError, to_static
from tostatic.base.listener import FLAGS
from tostatic.numpy import flags
from tostatic.numpy.casts import cast
from tostatic.numpy.kernels import KERNELS

INF, NAN = np.inf, np.nan


def special_values(dtype):
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, info.max, info.min, max(info.min, -1)], dtype)
    info = np.finfo(dtype)
    sizes = [0, 1, 0.3, 2, 100.5, 2e4, info.max * 0.75, info.smallest_normal * 3.3, INF]
    return np.array([*sizes, *np.negative(sizes), NAN], dtype)


def flags_set_by(function, *args):
    seen = []
    with np.errstate(all="call", call=lambda _, bits: seen.append(bits)):
        function(*args)
    return {flag for place, flag in enumerate(FLAGS) if seen and seen[0] >> place & 1}


# Whether these underflow on their way to an ordinary result depends on the processor.
UNDERFLOW_IS_OPEN = {np.sin, np.cos, np.tan, np.tanh, np.arcsin, np.arccos, np.arctan, np.sinh}
UNDERFLOW_IS_OPEN |= {np.cosh, np.arcsinh, np.arctanh, np.expm1, np.log1p, np.spacing}


@pytest.mark.parametrize(
    "dtype", [*map(np.dtype, ["f8", "i8", *["f4", "i1", "u2"] * LONG])], ids=str
)
def test_every_ufunc_flags_the_elements_that_numpy_does(dtype):
    calls = {}
    for ufunc in KERNELS:
        if not any(loop.startswith(dtype.char * ufunc.nin + "-") for loop in ufunc.types):
            continue
        if ufunc is not np.power or dtype.kind != "i":
            calls[ufunc] = [x.ravel() for x in np.meshgrid(*[special_values(dtype)] * ufunc.nin)]

    def predicted(ufunc, xs):
        if not flags.may_flag(ufunc, dtype):
            return dict.fromkeys(FLAGS, False)
        result = KERNELS[ufunc](*xs)
        result = cast(result[0] if ufunc.nout > 1 else result, dtype)
        masks = {flag: flags.of_ufunc(ufunc, flag, xs, result) for flag in FLAGS}
        if masks["under"] is not False:
            masks["under"] &= flags.negated(flags.is_exact(ufunc, xs, dtype))
        return masks

    with jax.enable_x64(True):
        each = jax.jit(lambda given: list(map(predicted, calls, given)))(list(calls.values()))
    assert len(calls) > 30
    for (ufunc, xs), masks in zip(calls.items(), each):
        unsure = {"under"} if ufunc in UNDERFLOW_IS_OPEN else set()
        masks = {flag: np.broadcast_to(mask, xs[0].shape) for flag, mask in masks.items()}
        for i, values in enumerate(zip(*xs)):
            ours = {flag for flag in FLAGS if masks[flag][i]}
            theirs = flags_set_by(ufunc, *(np.full(1, x) for x in values))
            # With AVX-512, NumPy sets flags for some powers to an infinity.
            is_open = ufunc is np.power and np.isinf(values[1])
            ignored = unsure | ({"over", "divide"} if is_open else set())
            assert ours - ignored == theirs - ignored, (ufunc, values)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i1", "i4", "i8", "u1", "f2", "f4"])], ids=str)
def test_casts_flag_the_elements_that_numpy_does(dtype):
    values = np.append(special_values(np.dtype(float)), [3e9, -3e9, 1e19, 1e-40, 2.0**-140, 1e-6])
    with jax.enable_x64(True):
        masks = {flag: flags.of_cast(flag, jnp.asarray(values), dtype) for flag in FLAGS}
        if dtype.kind == "f":
            masks["under"] &= ~flags.is_exact(None, [values], dtype)
    for i, value in enumerate(values):
        ours = {flag for flag in FLAGS if np.broadcast_to(masks[flag], values.shape)[i]}
        assert ours == flags_set_by(np.full(1, value).astype, dtype), value


def outcome(function, args):
    args = [np.array(x) if isinstance(x, (list, np.ndarray)) else x for x in args]
    try:
        return None, function(*args), args
    except (ArithmeticError, ValueError, Warning) as error:
        return f"{type(error).__name__}: {error}", None, args


def assert_alike(function, calls, words=None):
    """words: how many of the message's must agree, if not all."""
    compiled, raised = to_static(function), set()
    for args in calls:
        (error, *values), (ours, *got) = outcome(function, args), outcome(compiled, args)
        assert str(ours).split()[:words] == str(error).split()[:words], args
        for a, b in zip(*map(jax.tree.leaves, (got, values)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-300, err_msg=str(args))
        raised.add(error is None)
    assert raised == {True, False}, "both outcomes must be tried"


def divided_in_place(x):
    x /= x - 1


def stored_narrow(x):
    y = np.zeros(4, np.float32)
    try:
        y[1:] = x
    finally:
        x[:] = y[1:]


def scattered_as_integers(x):
    y = np.zeros(3, int)
    y[[2, 0, 1]] = x
    return y


def added_narrow(x):
    y = np.ones(3, np.float32)
    y += x
    return y


def added_at(x):
    np.add.at(x, [0, 0], x[1])


VECTORS = [
    [1.5, 2.0, 4.0],
    [1.0, 0.0, 2.0],
    [0.0, 0.0, 0.0],
    [-1.0, -2.0, -3.0],
    [1e308, 1e308, 1.0],
    [1e-200, 3e-200, 7e-200],
    [INF, 1.0, -INF],
    [INF, 1.0, 2.0],
    [NAN, 1.0, 2.0],
    [NAN, NAN, NAN],
    [-1000.0, 1.0, 1000.0],
]
USUAL = {
    "divide": lambda x: x / x[::-1],
    "in place": divided_in_place,
    "chain": lambda x: np.log(np.exp(x) * x) + x**2,
    "where": lambda x: np.log(x, out=np.zeros(3), where=x != 0),
    "run-time size": lambda x: 1 / np.sqrt(x[x != 0]),
    "scalars": lambda x: x[0] * x[1] / x[2],
    "astype": lambda x: x.astype(np.int32),
    "store": stored_narrow,
    "sum": lambda x: x.sum(),
    "matmul": lambda x: np.stack([x, x * 0.5]) @ x,
    "mean of some": lambda x: x[x > 0].mean(),
    "std": lambda x: np.std(x),
    "nanmax": lambda x: np.nanmax(x) - x,
    "complex": lambda x: (x + 1j) / x[0],
}
OTHERS = {
    "powers": lambda x: (x**-1, x**0.5, x**3, 2.0**x),
    "floor_divide": lambda x: (x // x[1], x % x[0]),
    "constructor": lambda x: (np.float32(x[0]), np.array([x[1], 1.0], np.float32)),
    "weak scalar": lambda x: np.ones(2, np.float32) * float(x[0]),
    "dtype": lambda x: np.add(x, 1, dtype=np.float32),
    "full_like": lambda x: (np.zeros_like(x, int), np.full_like(x, x[0], np.float32)),
    "scatter": scattered_as_integers,
    "narrow out": added_narrow,
    "at": added_at,
    "outer": lambda x: (np.subtract.outer(x, x), np.outer(x, x)),
    "prod": lambda x: np.prod(x),
    "cumulative": lambda x: (np.cumsum(x), x.cumprod()),
    "sum where": lambda x: np.sum(x, where=x > -INF),
    "sum of some": lambda x: (x[x != 1].sum(), x[x > 1] @ x[x > 1]),
    "sum by axis": lambda x: np.stack([x, x]).sum(0),
    "dot": lambda x: (np.dot(x, x), x[0] * x),
    "norm": lambda x: x / np.linalg.norm(x),
    "var of some": lambda x: x[x > 1].var(ddof=1),
    "average": lambda x: np.average(x, weights=[1.0, 2.0, 3.0]),
    "nanmean": lambda x: np.nanmean(np.stack([x, x]), axis=0),
    "nanstd": lambda x: np.nanstd(x),
    "median of some": lambda x: np.median(x[x != 1][:2]) + np.median(x[x > 0]),
    "nanmedian": lambda x: np.nanmedian(x) / x,
    "diff": lambda x: (np.diff(x - x[0]), np.ptp(x), np.gradient(x), np.trapezoid(x)),
    "corrcoef": lambda x: np.corrcoef(x, [1.0, 5.0, 2.0]),
    "cov of some": lambda x: np.cov(x[x > 1]),
    "polyval": lambda x: np.polyval([1.0, 2.0, 3.0], x),
    "round": lambda x: np.round(x, 2),
    "density": lambda x: np.histogram(x, 2, (0, 3), density=True),
    "softmax": lambda x: scipy.special.softmax(x),
    "silent": lambda x: (
        *(np.maximum(x, 0), x.max(), np.sort(x), x > 0, np.isclose(x, 1), np.clip(x, 0, 1)),
        *(np.count_nonzero(x), np.einsum("i,i", x, x), scipy.special.expit(x), 1 / x[0]),
    ),
}
CALLS = USUAL | OTHERS if LONG else USUAL


@pytest.mark.parametrize("name", CALLS)
def test_flags_that_raise(name):
    with np.errstate(all="raise"), warnings.catch_warnings(action="ignore"):
        assert_alike(CALLS[name], [(x,) for x in VECTORS])


@pytest.mark.parametrize("name", CALLS if LONG else ["chain", "mean of some", "nanmax"])
def test_warnings_that_are_errors(name):
    with warnings.catch_warnings(action="error"):
        assert_alike(CALLS[name], [(x,) for x in VECTORS])


@pytest.mark.parametrize("dtype", [np.int64, *[np.int8, np.uint8, np.uint64] * LONG])
def test_integer_scalars_overflow_and_arrays_wrap(dtype):
    def f(a, b, step):
        pair = np.array([a, b])
        wrapped = pair + pair * pair[::-1], np.add(a, b)
        if step < 3:
            return wrapped, a + b if step == 0 else a - b if step == 1 else a * b
        return wrapped, -a if step == 3 else abs(a) if step == 4 else a // b + (pair % b)[0] * 0

    values = special_values(np.dtype(dtype))
    with np.errstate(all="raise"):
        assert_alike(f, [(a, b, np.int8(i)) for a in values for b in values for i in range(6)])


def test_constants_raise_only_on_the_path_taken():
    def f(step):
        if step == 0:
            return np.log(np.zeros(2))[0]
        if step == 1:
            return np.float64(1) / 0
        if step == 2:
            return np.mean([])
        if step == 3:
            np.zeros(2, np.float32)[0] = 1e300
        return np.float64(1)

    with warnings.catch_warnings(action="error"):
        assert_alike(f, [(np.int64(step),) for step in range(5)])


def test_warnings_that_no_flag_gives():
    def f(x, step):
        if step == 0:
            return (x * 1j).astype(float)[0, 0]
        if step == 1:
            return np.polyfit(x[0], x[1], 1)[0]
        return scipy.linalg.solve(x, x[0])[0]

    matrices = [[1.0, 2.0], [3.0, 5.0]], [[1.0, 1.0], [1.0, 1.0 + 3e-16]]
    with warnings.catch_warnings(action="error"):
        assert_alike(f, [(x, np.int64(step)) for x in matrices for step in range(3)], words=2)


@pytest.mark.parametrize(
    ("function", "value"),
    [(lambda x: x * 2.0**-30, 2.0**-1000), (lambda x: np.linspace(0, x, 3), INF)],
    ids=["an exact subnormal", "steps that are not followed"],
)
def test_a_flag_that_cannot_be_told_is_an_error_of_ours(function, value):
    compiled = to_static(function)
    with np.errstate(all="raise"):
        assert np.array_equal(compiled(np.float64(3)), function(np.float64(3)))
        with pytest.raises(RunError, match="(?s)cannot tell whether NumPy.*test_signals.py"):
            compiled(np.float64(value))
