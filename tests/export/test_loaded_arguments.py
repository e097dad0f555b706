"""Which arguments fit a loaded program."""

import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import ConversionError, InputSpec

VECTOR, FOUR = InputSpec([None], "float64"), InputSpec([4], "float64")


def test_arguments_of_any_layout(through_a_file):
    def f(x):
        if x[0, 0] < 0:
            x[0] = x.reshape(-1)[3:].copy()
        return x.sum(0)

    def arguments(first):
        whole = np.arange(12.0).reshape(2, 6) + first
        return whole[:, ::2], np.asfortranarray(whole[:, :3]), whole[::-1, 2::-1]

    loaded = through_a_file(f, [np.ones((2, 3))])
    for ours, theirs in zip(arguments(-20), arguments(-20)):
        np.testing.assert_equal([loaded(ours), ours], [f(theirs), theirs])
    assert loaded(np.broadcast_to(1.0, (2, 3))).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="read-only"):
        loaded(np.broadcast_to([[-1.0], [2.0]], (2, 3)))


def test_open_first_axes_are_one_batch_if_they_must_be(through_a_file):
    def f(x, y, scale=2.0):
        return (x - y) * scale

    loaded, compiled = through_a_file(f, [VECTOR, VECTOR, 1.0]), tostatic.to_static(f, [VECTOR] * 2)
    for x in np.arange(1.0), np.arange(3.0):
        np.testing.assert_equal([loaded(x, -x), compiled(x, -x)], [4 * x] * 2)
    assert len(compiled.programs) == 1
    with pytest.raises(ValueError, match="`x` has batch=3"):
        loaded(x, x[:2])


def test_a_function_as_an_argument_must_be_the_one_that_was_saved(through_a_file):
    def times(factor):
        return lambda x: x * factor

    loaded = through_a_file(lambda f, g, x: f(g(x)), [times(2), np.negative, FOUR])
    assert loaded(times(2), np.negative, np.ones(4))[0] == -2
    assert loaded(**{**loaded["<lambda>"].input_spec, "x": np.ones(4)})[0] == -2
    for others in (times(3), np.negative), (lambda x: x + 2, np.negative), (times(2), jnp.negative):
        with pytest.raises(TypeError, match="as when it was saved"):
            loaded(*others, np.ones(4))
    with pytest.raises(ConversionError, match="holding a ndarray"):
        through_a_file(lambda f, x: f(x), [times(np.ones(4)), FOUR])


def shifted(x, rest):
    x[0] = rest["y"][0] + rest["z"]


X, Y = np.ones((2, 3)), np.ones(2)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (
            [X.astype("f4"), {"y": Y, "z": 1}],
            TypeError,
            r"`x` must be float64\[n, 3\], but is float32",
        ),
        ([X.T.copy(), {"y": Y, "z": 1}], ValueError, r"`x` .* but is float64\[3, 2\]"),
        ([X.tolist(), {"y": Y, "z": 1}], TypeError, "`x` .* but is list"),
        ([X, {"y": np.ones(5), "z": 1}], ValueError, r"`rest\['y'\]` .*\[5\], and `x` has n=2"),
        ([X[:0], {"y": Y[:0], "z": 1}], IndexError, "size 0"),
        ([X, {"y": Y, "z": 1.5}], TypeError, r"`rest\['z'\]` must be of type int, but is float"),
        ([X, {"y": Y}], TypeError, r"`rest` must have the keys \['y', 'z'\]"),
        ([X, [Y, 1]], TypeError, "`rest` must be of type dict"),
        ([X], TypeError, r"takes \['x', 'rest'\], but was given 1"),
        ([X, {"y": X[:, 0], "z": 1}], ValueError, r"`x` must not share memory with `rest\['y'\]`"),
    ],
)
def test_an_argument_that_does_not_fit(loaded_shifted, args, error, message):
    with pytest.raises(error, match=message):
        loaded_shifted(*args)


@pytest.fixture(scope="module")
def loaded_shifted(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "shifted"
    specs = [InputSpec(["n", 3], "float64"), {"y": InputSpec(["n"], "float64"), "z": 0}]
    tostatic.save(shifted, path, specs)
    return tostatic.load(path)
