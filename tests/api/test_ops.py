"""Each operator gives the same eagerly, compiled and exported."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import InputSpec, ops, register_op, to_static
from tostatic.ops import ArrayType, OpSchema, attr, operand, result


@register_op("rounded")
class rounded(OpSchema):
    """Rounds to multiples of `step`, and lets the gradient pass as if it did not."""

    x = operand()
    out = result()
    step = attr(float, lambda value, _: None if value > 0 else "must be positive", default=1.0)

    def infer(self):
        return [self.x]

    def compute(self, x):
        return jnp.round(x / self.step) * self.step

    def gradient(self, operands, results, cotangent):
        return [cotangent]


@register_op("extremes")
class extremes(OpSchema):
    arrays = operand(many=True)
    low, high = result(), result()
    keep_axes = attr(bool, default=False)

    def infer(self):
        return [ArrayType((), self.arrays[0].dtype)] * 2

    def compute(self, *arrays):
        joined = jnp.concatenate(arrays)
        return joined.min(keepdims=self.keep_axes), joined.max()


@pytest.fixture(params=["eager", "compiled", "exported"])
def form(request, through_a_file):
    return {
        "eager": lambda f, specs: f,
        "compiled": lambda f, specs: to_static(f, specs),
        "exported": lambda f, specs: through_a_file(f, specs, gradients=True),
    }[request.param]


def test_an_op_of_ones_own(form):
    def f(x):
        return extremes(rounded(x, step=2), x[:1] + 1e-12)

    got = form(f, [InputSpec([None], "float64")])(np.array([0.4, 3.1, 2.2]))
    assert [(type(x), x.item()) for x in got] == [(np.ndarray, 0), (np.ndarray, 4)]


def test_its_gradient_in_a_loop(form):
    def f(x):
        while x.sum() < 10:
            x = 3 * rounded(x)
        return (x + ops.stop_gradient(100 * x)).sum()

    assert jax.grad(form(f, [jnp.ones(2)]))(jnp.array([1.2, 0.8])).tolist() == [9, 9]


NUMBERS = [True, 1, -1, 300, 2**40, 2**53 + 1, 1.5, 0.1, 1e-300, float("nan")]
ARRAYS = [
    np.array([True, False]),
    np.uint8([44, 255]),
    np.int32([1, 2**24 + 1]),
    np.array([2**53 + 1, -1]),
    np.uint64([2**53, 2**64 - 1]),
    np.float32([0.1, 2**24]),
    np.array([0.1, 0]),
]


def test_equal_compares_as_numpy_does():
    def all_pairs(xs, ys):
        return [ops.equal(x, y) for x, y in itertools.product(xs, ys)]

    narrow = [jnp.asarray(x) for x in ARRAYS if x.itemsize < 8]
    for xs, kind in [(ARRAYS, np.ndarray), (narrow, jax.Array)]:
        want = [(np.asarray(x) == y).tolist() for x in xs for y in NUMBERS + ARRAYS]
        for f in (all_pairs, to_static(all_pairs)):
            got = f(xs, NUMBERS + ARRAYS)
            assert [x.tolist() for x in got] == want and all(isinstance(x, kind) for x in got)


def test_equal_with_a_number_known_at_run_time(form):
    f = form(lambda x, y: ops.equal(x, float(y[0])), [np.float32([0, 0]), np.zeros(1)])
    assert f(np.float32([0.1, 1]), np.array([0.1])).tolist() == [True, False]


def like(x, key):
    return (
        ops.fill_constant_batch_size_like(x, [2, -1], "int8", 7, output_dim_idx=1),
        ops.uniform_random_batch_size_like(x.T, key, [-1, 2], min=3, max=4, input_dim_idx=1),
        ops.gaussian_random_batch_size_like(x, key, [-1], mean=5, std=2),
    )


def test_batch_size_like_follows_the_batch(form):
    key = jax.random.key(1)
    f = form(like, [InputSpec([None, 3], "float64"), key])
    for n in (1, 2, 7):
        filled, uniform, gaussian = f(np.ones((n, 3)), key)
        assert type(filled) is np.ndarray and filled.dtype == "int8"
        assert filled.tolist() == [[7] * n] * 2 and uniform.dtype == "float32"
        np.testing.assert_allclose(uniform, jax.random.uniform(key, (n, 2), "f4", 3, 4), rtol=1e-6)
        np.testing.assert_allclose(gaussian, 5 + 2 * jax.random.normal(key, (n,)), rtol=1e-6)


def test_a_batch_of_run_time_size():
    f = to_static(lambda x: ops.fill_constant_batch_size_like(x[x > 0], [-1, 2], "float64", 0.1))
    for x in ([1, -1, 1], [-1, -1, -1]):
        np.testing.assert_array_equal(f(np.array(x)), np.full((x.count(1), 2), 0.1), strict=True)


def fill(x, shape=(2, 2), **indices):
    return ops.fill_constant_batch_size_like(x, shape, "float32", 1, **indices)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: ops.equal(x, "1"),
            TypeError,
            "equal: y must be an array or a number, not a str",
        ),
        (lambda x: ops.equal(x, [1]), TypeError, "not a list"),
        (lambda x: ops.equal(x, None), TypeError, "not a NoneType"),
        (lambda x: ops.equal(x, 1j), TypeError, "not a complex"),
        (lambda x: ops.equal(x, np.ones(2)), ValueError, "shapes"),
        (lambda x: fill(x, input_dim_idx=1), ValueError, "input_dim_idx=1 is not an axis"),
        (lambda x: fill(x, output_dim_idx=-1), ValueError, "output_dim_idx=-1 is not an axis"),
        (lambda x: fill(x, ()), ValueError, r"shape=\(\) must be"),
        (lambda x: rounded(x, 0), ValueError, "rounded: step=0.0 must be positive"),
        (lambda x: rounded(x, "1"), TypeError, "step='1' must be of type float"),
        (lambda x: rounded(x, size=1), TypeError, "rounded: .* 'size'"),
    ],
)
def test_bad_calls(call, error, message):
    for f in (call, to_static(call), to_static(call, [InputSpec([None], "float64")])):
        with pytest.raises(error, match=message):
            f(np.ones(3))


def test_bad_declarations():
    with pytest.raises(TypeError, match="compute gives .* where infer says"):
        extremes(np.ones(2), keep_axes=True)
    with pytest.raises(ValueError, match="exists already"):
        register_op("equal")(ops.StopGradient)
    with pytest.raises(TypeError, match="defines `compute`"):
        register_op("empty")(OpSchema)


def test_input_spec():
    spec = InputSpec.from_numpy(np.ones((2, 3), "int8"), "x")
    assert spec.batch(-1) == InputSpec([None, 2, 3], "int8", "x")
    assert spec.unbatch().unbatch().shape == () and spec.library == "numpy"
    assert InputSpec.from_tensor(jnp.ones(2)) == InputSpec([2], library="jax")
    assert InputSpec.from_tensor(jax.random.key(0)) == InputSpec([], "key<fry>")
    for shape, error in [(3, TypeError), ([1.5], ValueError), ([-2], ValueError)]:
        with pytest.raises(error):
            InputSpec(shape)
    with pytest.raises(ValueError, match="no batch"):
        InputSpec([]).unbatch()
