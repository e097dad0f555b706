"""Run-time Python numbers, against Python itself."""

import cmath
import itertools
import math
import operator
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Literal

from tostatic.backends.interface import Target
from tostatic.backends.xla import detours
from tostatic.backends.xla.rounding import Survey
from tostatic.base.checks import check_p
from tostatic.errors import ProgramError, Refusal, RunError
from tostatic.numpy.operand import Operand
from tostatic.passes.rewriting import as_op
from tostatic.scalars.python_numbers import RULES, apply

MIN, MAX = -(2**63), 2**63 - 1
_random = random.Random(0)
INTS = [0, 1, -1, 2, -2, 3, -7, 10, 20, 21, 49, 62, 63, 64, 66, 3037000499, 3037000500, 2**53 + 1]
INTS += [MAX, MAX - 1, MIN, MIN + 1, MAX // 3 + 1, -(2**62), _random.getrandbits(40)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 0.1, 8.0, 49.0, -3.0, 1000.0, 2.0**53, 2.0**63]
FLOATS += [-(2.0**63), 1e200, -1e-100, math.inf, -math.inf, math.nan, _random.uniform(-9, 9)]
VALUES = {bool: [False, True], int: INTS, float: FLOATS}
VALUES[complex] = [0j, 1 + 0j, 2j, -1.5 + 0.25j, 3 - 4j, complex(-4, -0.0)]


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def staged(function, pattern, **kwargs):
    """The jaxpr of a call, in which each type in `pattern` stands for a run-time number."""

    def call(*data):
        rest = iter(data)
        args = [Operand(next(rest), "python") if isinstance(p, type) else p for p in pattern]
        result = apply(function, args, kwargs)
        return [part.data for part in (result if isinstance(result, tuple) else [result])]

    return jax.make_jaxpr(call)(*(np.array(p(1)) for p in pattern if isinstance(p, type)))


def compiled_outcomes(function, pattern, rows):
    """Run every row in one XLA call, with the checks turned into outputs."""
    closed = staged(function, pattern)
    failures = [eqn.params["failure"] for eqn in closed.eqns if eqn.primitive is check_p]
    oks = [eqn.invars[0] for eqn in closed.eqns if eqn.primitive is check_p]
    jaxpr = closed.jaxpr

    def run(*data):
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *data]))

        def read(atoms):
            return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

        for eqn in (eqn for eqn in jaxpr.eqns if eqn.primitive is not check_p):
            known.update(
                zip(eqn.outvars, detours.run(as_op(eqn), read(eqn.invars), Survey(), Target(True)))
            )
        return read(jaxpr.outvars), read(oks)

    columns = [np.array(column) for column, p in zip(zip(*rows), pattern) if isinstance(p, type)]
    results, passed = jax.device_get(jax.jit(jax.vmap(run))(*columns))
    for i in range(len(rows)):
        errors = (failure.exception(0) for failure, ok in zip(failures, passed) if not ok[i])
        yield next(errors, None) or tuple(result[i].item() for result in results)


def plain_outcome(function, row):
    """What Python gives, or `RunError` where 64 bits of a fixed type cannot hold it."""
    if function in (operator.pow, operator.lshift) and all(isinstance(x, int) for x in row):
        if row[1] > 200 and abs(row[0]) > (function is operator.pow):
            return RunError()
    elif function in (math.factorial, math.perm, math.comb) and row[0] >= row[-1]:
        factors = min(row[1], row[0] - row[1]) if function is math.comb else row[-1]
        if factors > 200:
            return RunError()
    try:
        result = function(*row)
    except (ArithmeticError, ValueError) as error:
        return error
    parts = result if isinstance(result, tuple) else (result,)
    return RunError() if any(type(x) is int and not MIN <= x <= MAX for x in parts) else parts


def same(got, want, tolerance):
    if type(got) is not type(want) or isinstance(want, int):
        return type(got) is type(want) and got == want
    if not tolerance or not cmath.isfinite(want):
        return repr(got) == repr(want)
    return cmath.isclose(got, want, rel_tol=tolerance, abs_tol=1e-300 if want else 1e-15)


def assert_agrees(function, *pattern, tolerance=0.0, rows=None):
    choices = (VALUES[p] if isinstance(p, type) else [p] for p in pattern)
    rows = rows or list(itertools.product(*choices))
    for row, got in zip(rows, compiled_outcomes(function, pattern, rows)):
        want = plain_outcome(function, row)
        if isinstance(got, RunError) and "was compiled to give" in str(got):
            assert isinstance(want, OverflowError) or type(want[0]) in (float, complex), row
        elif isinstance(want, Exception):
            assert type(got) is type(want), (row, got, want)
            assert isinstance(want, RunError) or str(got) == str(want), row
        else:
            assert isinstance(got, tuple), (row, got, want)
            assert all(same(*pair, tolerance) for pair in zip(got, want)), (row, got, want)


def named(*words, module=operator):
    names = " ".join(words).split()
    return pytest.mark.parametrize("function", [getattr(module, n) for n in names], ids=names)


@named("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "and_", "or_", "xor")
def test_int_operators(function):
    for pattern in [(int, int), (bool, bool), (int, 2), (int, 3), (int, -1), (int, 0), (-7, int)]:
        assert_agrees(function, *pattern)


@named("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor")
def test_constants_beyond_64_bits(function):
    for constant in (2**63, 2**64 - 1, -(10**30)):
        assert_agrees(function, int, constant)


@named("add", "mul", "truediv", "floordiv", "mod")
def test_float_operators(function):
    for pattern in [(float, float), (int, float), (float, 49), (float, -0.1), (3, float)]:
        assert_agrees(function, *pattern)


@named("lt", "le", "eq", "ne", "gt", "ge")
def test_comparisons_are_exact(function):
    for pattern in [(int, float), (float, int), (int, -2.5), (int, 2**63), (2**53 + 1, float)]:
        assert_agrees(function, *pattern)
    assert_agrees(function, float, 10**400)


@pytest.mark.parametrize("exponent", [int, float, 0, 2, 3, 63, 100, -1, 0.5, 2.5])
def test_powers(exponent):
    assert_agrees(operator.pow, int, exponent, tolerance=1e-15)
    assert_agrees(operator.pow, float, exponent, tolerance=1e-15)


def test_other_calls_of_several_arguments():
    small = [
        (a, b, m) for a in (0, 3, -8, MAX) for b in (0, 5, -1, MAX) for m in (0, 1, -7, 10, MAX)
    ]
    assert_agrees(pow, int, int, int, rows=small)
    assert_agrees(pow, int, 65537, 10**9 + 7)
    assert_agrees(operator.pow, 2, int)
    assert_agrees(operator.pow, -3, int)
    assert_agrees(operator.truediv, int, int)
    assert_agrees(divmod, int, int)
    assert_agrees(complex, float, int)
    assert_agrees(math.ldexp, float, int)
    assert_agrees(math.log, float, 3, tolerance=1e-15)
    assert_agrees(math.hypot, 5, int, tolerance=1e-15)


@pytest.mark.parametrize("function", [abs, operator.neg, operator.pos, int, float, bool, round])
def test_unary_builtins(function):
    for kind in (bool, int, float):
        assert_agrees(function, kind)


def test_methods():
    for function in (int.bit_length, int.bit_count, operator.invert, operator.index):
        assert_agrees(function, int)
    assert_agrees(float.is_integer, float)


@pytest.mark.parametrize("digits", [0, 1, 2, 6, -1, -2])
def test_round_to_digits(digits):
    near_ties = [float(f"{_random.randrange(-9999, 9999)}5e{-digits - 1}") for _ in range(300)]
    assert_agrees(round, float, digits, rows=[(x, digits) for x in FLOATS + near_ties])
    assert_agrees(round, int, digits, rows=[(x, digits) for x in [*INTS, 15, 25, -25, 250]])


@named(
    "sqrt cbrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh",
    "tanh asinh acosh atanh degrees radians erf erfc gamma lgamma",
    module=math,
)
def test_real_functions(function):
    assert_agrees(function, float, tolerance=1e-13)


@named("floor ceil trunc fabs modf frexp isfinite isinf isnan", module=math)
def test_exact_real_functions(function):
    assert_agrees(function, float)


@named("atan2", "hypot", "pow", "fmod", "remainder", "copysign", "isclose", module=math)
def test_real_functions_of_two(function):
    assert_agrees(function, float, float, tolerance=1e-15)


@named("gcd", "lcm", "comb", "perm", "isqrt", "factorial", module=math)
def test_int_functions(function):
    assert_agrees(function, *[int] * (1 if function in (math.isqrt, math.factorial) else 2))


def test_whole_results_are_exact():
    assert_agrees(math.log2, int, rows=[(2**k,) for k in range(63)])
    assert_agrees(math.log10, int, rows=[(10**k,) for k in range(19)])
    assert_agrees(math.gamma, int, rows=[(k,) for k in range(1, 20)])
    assert_agrees(operator.truediv, int, 49, rows=[(49 * k, 49) for k in range(100)])


@named("sqrt exp log log10 sin cos tan sinh cosh tanh phase polar isnan", module=cmath)
def test_complex_functions(function):
    assert_agrees(function, complex, tolerance=1e-14)


@named("add", "mul", "truediv", "pow", "eq", "ne")
def test_complex_operators(function):
    for pattern in [(complex, complex), (complex, 2), (1.5, complex)]:
        assert_agrees(function, *pattern, tolerance=1e-14)


@pytest.mark.parametrize(
    "function, pattern",
    [(operator.lt, (complex, 1)), (operator.and_, (float, 1)), (math.gcd, (float, int))],
)
def test_errors_of_type_come_from_python(function, pattern):
    with pytest.raises(ProgramError):
        staged(function, pattern)


@pytest.mark.parametrize(
    "function, pattern",
    [(operator.mul, ("ab", int)), (round, (float, int)), (operator.mod, (2**70, int))],
)
def test_refusals(function, pattern):
    with pytest.raises(Refusal):
        staged(function, pattern)


@pytest.mark.parametrize(
    "value", [np.float32(2.675), np.float64(2.675), np.uint8(25), np.int32(-7)]
)
@pytest.mark.parametrize(
    "call", [(int,), (float,), (math.floor,), (round,), (round, 2), (round, -1)]
)
def test_numpy_scalars(value, call):
    function, *rest = call
    want = function(value, *rest)
    got = apply(function, [Operand(jnp.asarray(value), "scalar"), *rest], {})
    assert got.kind == ("scalar" if isinstance(want, np.generic) else "python")
    assert got.data.dtype == np.asarray(want).dtype and got.data == want


@pytest.mark.parametrize(
    "function, pattern, primitives",
    [
        (operator.floordiv, (int, 2), "shift_right_arithmetic"),
        (operator.mod, (int, 2), "and"),
        (operator.add, (int, 1), "le check add"),
        (operator.mul, (3, int), "le le and check mul"),
        (operator.truediv, (float, 2), "div"),
        (operator.lt, (int, 2.5), "le"),
    ],
)
def test_constants_leave_little_to_do(function, pattern, primitives):
    assert [eqn.primitive.name for eqn in staged(function, pattern).eqns] == primitives.split()


@pytest.mark.parametrize(
    "function, rest",
    [(operator.truediv, [49]), (operator.mod, [-3]), (operator.pow, [2.5]), (math.hypot, [3])]
    + [(function, []) for function in (math.log2, math.gamma, math.sqrt, abs)],
)
def test_derivatives(function, rest):
    slope = jax.grad(lambda x: apply(function, [Operand(x, "python"), *rest], {}).data)(4.0)
    difference = (function(4 + 1e-6, *rest) - function(4 - 1e-6, *rest)) / 2e-6
    assert function in RULES and slope == pytest.approx(difference, rel=1e-6)
