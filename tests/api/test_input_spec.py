"""`input_spec`: one Program serves every size, and no size is baked in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import InputSpec, to_static


def shrink(x):
    if x.min() < -5:
        raise ValueError("low")
    while x.sum() > 1:
        x = x / 2
    return x


def by_position(x):
    total = 0
    for i in range(len(x)):
        total += x[i, 0] * i
    return total + (100 if x.shape[0] == 1 else 0)


def views(x):
    out = np.zeros((len(x), 2))
    for i, row in enumerate(x):
        out[i] = row[:2]
    out[1:] += x[:-1, 1:]
    return out.T, x.reshape(len(x), -1).mean(0), x[::-1][0], x[-1], x[:2], x[::2]


def writes(x):
    x[x > 1] = 0
    x[:, 0] *= 2
    return x, np.concatenate([x, x]).std(), x[np.arange(len(x)), x.argmax(1)], x.size


def in_jax(x):
    h = jnp.zeros((x.shape[0], 3))
    for _ in range(10):
        h = jnp.tanh(h + x)
        if h.sum() > 4:
            break
    return h.reshape(len(x), -1) / len(x), x[1:].sum(), x[:2]


def squeezed(x):
    return x.squeeze(), x + np.ones((1, 3)), x[x[:, 0] > 0]


def printing(x):
    print(len(x))
    return x[5] if len(x) > 5 else x[0] + np.arange(len(x)).sum()


def batch(function, size):
    x = np.arange(size * 3, dtype="float32").reshape(size, 3) / 4
    return jnp.asarray(x) if function is in_jax else x


@pytest.mark.parametrize(
    "function", [shrink, by_position, views, writes, in_jax, squeezed, printing]
)
def test_every_size_gives_what_plain_python_gives(function, either_way):
    compiled = to_static(function, [InputSpec([None, 3], "float32")])
    for size in (2, 1, 7):
        got, want = (jax.tree.leaves(f(batch(function, size))) for f in (compiled, function))
        for a, b in zip(got, want, strict=True):
            assert np.shape(a) == np.shape(b)
            np.testing.assert_allclose(a, b, rtol=1e-5)
    assert len(compiled.programs) == 1


def test_a_fixed_size_stays_so_though_an_open_one_equals_it():
    compiled = to_static(lambda x: x.sum(), [InputSpec([None, 3], "float64")])
    assert [compiled(np.ones((n, 3))) for n in (3, 5)] == [9, 15] and len(compiled.programs) == 1
    with pytest.raises(ValueError, match="must be"):
        compiled(np.ones((5, 5)))


def test_a_raise_survives():
    with pytest.raises(ValueError, match="low"):
        to_static(shrink, [InputSpec([None], "float64")])(np.array([-9.0, 1.0]))


def test_sizes_that_only_happen_to_agree_are_not_taken_to_differ():
    specs = [InputSpec([None], "float64"), InputSpec([None], "float64")]
    compiled = to_static(lambda a, b: (a + b, len(a) == len(b), a.shape == b.shape), specs)
    total, *answers = compiled(np.ones(2), np.ones(2))
    assert total.tolist() == [2, 2] and answers == [True, True]
    assert to_static(lambda a, b: a @ b, specs)(np.ones(3), np.ones(3)) == 3
    assert to_static(lambda a, b: np.array_equal(a, b), specs)(np.ones(3), np.ones(3))
    specs = [InputSpec([None], "float32")] * 2
    assert to_static(lambda a, b: (a * b).sum(), specs)(jnp.ones(3), jnp.ones(3)) == 3


@pytest.mark.parametrize(
    ("b", "error", "text"),
    [
        (
            np.ones(3),
            ValueError,
            r"`b` must be float64\['n'\], but is float64\[3\], and `a` has n=2",
        ),
        (np.ones(2, "int32"), TypeError, r"`b` must be float64\['n'\], but is int32\[2\]"),
        (1.0, TypeError, "`b` must be .* but is a float"),
    ],
)
def test_an_argument_that_does_not_fit_is_named(b, error, text):
    compiled = to_static(lambda a, b: a + b, [InputSpec(["n"], "float64")] * 2)
    assert compiled(np.ones(4), b=np.ones(4)).shape == (4,)
    with pytest.raises(error, match=text):
        compiled(np.ones(2), b)


def swap_neighbours(x):
    for i in range(len(x) - 1):
        if x[i] > x[i + 1]:
            x[i], x[i + 1] = x[i + 1], x[i]
    return x[x > 0] * 1e-320, np.sort(x)[: len(x) // 2], [v for v in x if v < 0]


def test_a_kernel_takes_the_sizes_as_inputs_and_works_in_place(monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", "1")
    compiled = to_static(swap_neighbours, [InputSpec([None], "float64")])
    for size in (5, 1, 300_000, 64):
        ours, theirs = (np.random.default_rng(size).normal(size=size) for _ in range(2))
        np.testing.assert_equal((compiled(ours), ours), (swap_neighbours(theirs), theirs))
    assert len(compiled.programs) == 1 and "x: float64[?]" in str(compiled.programs[0])
    assert "tensor<64xf64>" in compiled.lower(ours).as_text()


def test_three_open_axes_are_too_many_for_a_kernel():
    compiled = to_static(lambda x: x.ravel().cumsum(), [InputSpec([None] * 3, "int64")])
    for shape in ((2, 3, 4), (5, 1, 2)):
        assert compiled(np.ones(shape, np.int64)).tolist() == list(range(1, np.prod(shape) + 1))
