"""Each operation rounds once, wherever the program runs. tests/generator has random programs."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import to_static
from tostatic.backends.xla import rounding

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 500, 3))
WEIGHTS = RNG.random(3000) * (RNG.random(3000) < 0.5)


def assert_same_bits(found, expected):
    for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.asarray(got).tobytes() == np.asarray(want).tobytes()


def turns(x, y):
    z, w = complex(x[0, 0], x[0, 1]), complex(y[0, 0], y[0, 1])
    for _ in range(50):
        z = z * w * 0.1 + z * z.conjugate() * 0.01 + w
    return z


def shares(x, y):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[i, 0] / y[0, 0]
    return out


NUMPY = {
    "cross": lambda x, y: (np.cross(x, x), np.cross(x, y)),
    "polyval": lambda x, y: np.polyval(y[:3].ravel(), x),
    "terms of a sum": lambda x, y: (np.stack([x, -x], -1) * y[..., None]).sum(-1),
    "cumsum": lambda x, y: (np.cumsum(x), x.cumsum(1), np.add.accumulate(x.astype("f"))),
    "cumprod": lambda x, y: np.cumprod(1 + x / 100, 0),
    "cumsum of some": lambda x, y: np.cumsum(x[x > 0]),
    "plus zero": lambda x, y: (np.round(x) + 0.0, 0 + np.round(x[0, 1] / 100)),
    "plus zeros": lambda x, y: (np.zeros(x.shape) + np.round(x), np.round(x) + np.zeros_like(x)),
    "narrowed": lambda x, y: x - x.astype(np.float32),
    "wrapped square": lambda x, y: abs((x * 20).astype(np.int8) ** 2),
    "negative square": lambda x, y: [(k := (x * 20).astype(np.int8)) * k < 0, k**4 >= 0],
    "degrees": lambda x, y: [f(x.astype(t)) for f in (np.degrees, np.radians) for t in "efd"],
    "edges": lambda x, y: np.histogram(np.round(x, 1).astype("f"), 10, (0, 1)),
    "steps": lambda x, y: [np.arange(t, t + 3, 0.1) for t in x[0].astype("f")],
    "complex": turns,
    "complex quotients": lambda x, y: ((x + 1j * y) / (y + 1j * x[::-1]), (x + 1j * y) / 3),
    "Python's quotients": lambda x, y: [complex(*x[i, :2]) / complex(*y[i, :2]) for i in range(9)],
    "vectorised": shares,
}


@pytest.mark.parametrize("name", NUMPY)
def test_numpy_code(name):
    assert_same_bits(to_static(NUMPY[name])(X, Y), NUMPY[name](X, Y))


def test_fsum_is_exact():
    def outcome(function, x):
        try:
            return repr(function(np.array([*x, *[0] * (12 - len(x))], float)))
        except (OverflowError, ValueError) as error:
            return repr(error)

    compiled, inf = to_static(lambda x: math.fsum(x)), math.inf
    terms = [
        [1e100, 1, -1e100, 1e-100, 1e50, -1, -1e50],
        [2**53, 1, 2**-100],
        [2**53, -0.5, -1e-20],
    ]
    terms += [[1e308] * 2, [inf, -inf], [inf, 1], [inf, math.nan], [2**53, 1], []]
    terms += list(RNG.normal(size=(200, 12)) * 10.0 ** RNG.integers(-30, 30, (200, 12)))
    assert [outcome(compiled, x) for x in terms] == [outcome(math.fsum, x) for x in terms]


MERGED = jax.jit(lambda x, y: (1 - x - 0.7) * y + x)


def in_jaxs_own_loops(x):
    scanned = jax.lax.scan(lambda total, row: (total * 0.9 + row * 0.1, 1 - total - 0.7), x[0], x)
    return scanned, jax.lax.cond(x[0, 0] > 0, lambda: x * x[0] + x[1], lambda: x * x[1] + x[0])


def jitted_and_transformed(x):
    return jax.vmap(lambda a: MERGED(a, a[0]))(x), jax.grad(lambda y: MERGED(x, y).sum())(x)


JAX = {
    "on constants": lambda x: x[0, 0] * jnp.linspace(0.1, 7.3, 64),
    "bodies": in_jaxs_own_loops,
    "transformed": jitted_and_transformed,
    "shared divisor": lambda x: (x / 0.1, x / x[0], x / x[0, 0], x[0, 0] / 0.3),
    "inside one call": lambda x: (jnp.cross(x, x[::-1]), jnp.hypot(x, x[::-1]), jnp.cumsum(x)),
    "draws": lambda x: jax.random.uniform(jax.random.key(1), x.shape, minval=-0.3, maxval=x.max()),
    "after a call": lambda x: jax.nn.gelu(x) - jax.nn.gelu(x + 0),
}


@pytest.mark.parametrize("name", JAX)
def test_jax_code_has_the_bits_of_plain_jax(name):
    assert_same_bits(to_static(JAX[name])(jnp.asarray(X)), JAX[name](jnp.asarray(X)))


THIRD = jax.jit(lambda x: x / 3.3)


def quotients(x, y):
    return x / y, x / 3.3, jax.lax.div(x, y), THIRD(x)


DIVISIONS = {
    "mapped": lambda f, x, y: jax.vmap(f, (0, None))(x, y),
    "forward": lambda f, x, y: jax.jvp(lambda x: f(x, y), (x,), (x[::-1],)),
    "reverse": lambda f, x, y: [
        (value, back(value))
        for value, back in (jax.vjp(lambda x, i=i: f(x, y)[i], x) for i in range(4))
    ],
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_a_transformed_division_has_the_bits_of_plain_jax(name):
    transform, x, y = DIVISIONS[name], jnp.asarray(X[:, 0]), jnp.float32(41)
    expected = transform(quotients, x, y)
    assert_same_bits(to_static(lambda x, y: transform(quotients, x, y))(x, y), expected)
    assert_same_bits(transform(to_static(quotients), x, y), expected)


def entropy(p):
    return -jnp.log(1 - p + 1e-8).sum()


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad, jax.checkpoint, jax.hessian])
def test_beneath_a_transformation(transform):
    p = jnp.array([1.0, 0.5])
    expected = (entropy if transform is jax.jit else transform(entropy))(p)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(transform(to_static(entropy))(p), expected, rtol=1e-6)
    # Inside the function it is plain JAX's own, and `jit` merges the constants there.
    inside = to_static(lambda p: transform(entropy)(p))
    np.testing.assert_allclose(inside(p), transform(entropy)(p), rtol=1e-6)


def test_a_saved_gradient(tmp_path):
    p = jnp.array([1.0, 0.5])
    tostatic.save(entropy, tmp_path / "f", [p], gradients=True)
    found = jax.grad(tostatic.load(tmp_path / "f"))(p)
    np.testing.assert_allclose(found, jax.grad(entropy)(p), rtol=1e-6)


def test_running_totals_can_be_saved_batched_and_differentiated(tmp_path):
    def totals(x):
        return np.cumsum(x)

    tostatic.save(totals, tmp_path / "f", [tostatic.InputSpec([None], "float64", library="numpy")])
    assert_same_bits(tostatic.load(tmp_path / "f")(WEIGHTS), totals(WEIGHTS))
    compiled, x = to_static(totals, arrays="numpy"), WEIGHTS.astype(np.float32)
    assert_same_bits(jax.vmap(compiled)(jnp.asarray(x)[None])[0], totals(x))
    assert jax.grad(lambda x: compiled(x).sum())(jnp.zeros(3)).tolist() == [3, 2, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_running_totals_of_other_devices_do_not_turn_back(sign):
    terms = jnp.asarray(sign * WEIGHTS)
    assert (sign * np.diff(jnp.cumsum(terms)) < 0).any()
    totals = rounding._monotonic(terms, jnp.cumsum(terms), 0)
    steps = sign * np.diff(totals)
    assert (steps >= 0).all() and not steps[WEIGHTS[1:] == 0].any()
    np.testing.assert_allclose(totals, sign * np.cumsum(WEIGHTS), rtol=1e-5)


def test_constants_that_plain_jax_passes_as_arguments_are_not_folded():
    def function(xs):
        full = jnp.full(7, 1.1, "float32")
        return jnp.stack([full.mean(), full.var(), *(jnp.std(x) for x in xs), *jnp.std(xs, 1)])

    xs = jnp.asarray(np.random.default_rng(0).random((8, 7)), "float32")
    assert to_static(function)(xs).tolist() == function(xs).tolist()


@pytest.mark.parametrize("library", [np, jnp])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_bytes_wrap_beside_a_large_reduction(dtype, library):
    def extremes(a, b, c, d, e, wide):
        return [
            abs(a - b).max(1),
            (a + b).min(1),
            (a * b).max(1),
            (-c).max(1),
            (d**2).min(1),
            library.square(e).min(1),
            wide.astype(dtype).max(1),
            a[:, 0] * b.max(1),
            wide.min(1).astype(dtype),
        ]

    wide = np.random.default_rng(0).integers(-999, 999, (6, 2000, 3), np.int32)
    arrays = [*map(library.asarray, [*wide[:5].astype(dtype), wide[5]])]
    np.testing.assert_array_equal(to_static(extremes)(*arrays), extremes(*arrays))
