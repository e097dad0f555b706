"""Each rule for ONNX gives in onnxruntime what its primitive gives in XLA, at the edges too."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax

from tests.long_tier import later
from tostatic.export import targets
from tostatic.export.onnx import graph, model

FLOATS = ["float32", *later("float64")]
INTS = ["int64", *later("int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64")]
ALL = [*FLOATS, *INTS, *later("bool")]


def edges(dtype):
    if dtype == "bool":
        return np.array([True, False, False, True] * 5)
    if np.dtype(dtype).kind == "f":
        top = float(np.finfo(dtype).max)
        special = [np.nan, np.inf, -np.inf, top, -top, 0.0, -0.0, 1e-20, -1e-9, 3e9, 1e19]
        return np.array([*special, 1, -1, 0.5, -2.5, 3, 3, 8.7, -20.3, 70.1], dtype)
    low, top = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = np.array([low, low + 1, top, top - 1, top // 2 + 1, top // 3], dtype)
    wide = [2**31, 2**32 - 1, 2**32, 2**53 + 1, -(2**31) - 1]
    return np.append(ends, np.array([0, 1, -1, 2, 3, 3, -7, 31, 64, *wide]).astype(dtype))


def each_pair(dtype):
    return [np.ascontiguousarray(x) for x in np.meshgrid(edges(dtype), edges(dtype))]


def agree(functions, *arrays, open_rows=False, opset=targets.OPSETS[0]):
    """open_rows: export with an open first axis."""
    names = [f"x{i}" for i in range(len(arrays))]

    def whole(*arrays):
        results = {str(name): jax.tree.leaves(f(*arrays)) for name, f in functions.items()}
        return {f"{name}.{i}": x for name, xs in results.items() for i, x in enumerate(xs)}

    with jax.enable_x64(True):
        want, builder = jax.jit(whole)(*arrays), graph.Builder()
        rows = jax.export.symbolic_shape("rows", constraints=["rows >= 4"])
        shapes = [(*rows, *x.shape[1:]) if open_rows else x.shape for x in arrays]
        types = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, arrays)]
        built = builder.graph("rules", jax.make_jaxpr(whole)(*types), names, sorted(want))
    proto = model.checked(built, builder.weights, opset, {})
    session = onnxruntime.InferenceSession(b"".join(model.pieces(proto, builder.weights)))
    wrong = []
    for name, got in zip(sorted(want), session.run(None, dict(zip(names, arrays)))):
        try:
            if got.dtype.kind == "f":
                kind = np.finfo(got.dtype)  # XLA flushes subnormals.
                np.testing.assert_allclose(got, want[name], 90 * kind.eps, kind.tiny, strict=True)
            else:
                np.testing.assert_array_equal(got, want[name], strict=True)
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert not wrong, "\n".join(wrong)


def named(names):
    return {name: getattr(lax, name) for name in names.split()}


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_one_float(dtype):
    names = "abs cbrt ceil cos erfc exp exp2 expm1 floor is_finite log log1p logistic neg round"
    names += " rsqrt sign sin sqrt square tanh acos acosh asin asinh atan atanh cosh erf sinh tan"
    powers = {n: partial(lax.integer_pow, y=n) for n in (-3, 0, 1, 2, 5)}
    casts = {to: partial(lax.convert_element_type, new_dtype=to) for to in [*ALL, "uint8", "f8"]}
    turns = np.pi / 2 * np.array([1, 2, -3, 101, 10**7]) * (dtype == "float64")
    x = np.concatenate([edges(dtype), np.linspace(-9, 27, 145), turns], dtype=dtype)
    agree(named(names) | powers | casts | {"even": jnp.round}, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_bits_of_floats(dtype):
    kind = np.finfo(dtype)
    powers = np.ldexp(np.ones(1, dtype), np.arange(kind.minexp - kind.nmant, kind.maxexp))
    x = np.concatenate([edges(dtype), -powers, np.nextafter(powers, 0), np.nextafter(powers, 9)])
    bits = x.view(f"i{x.itemsize}")
    functions = {"to": lambda x, n: x.view(n.dtype), "from": lambda x, n: n.view(x.dtype)}
    agree(functions | {"back": lambda x, n: n.view(x.dtype).view(f"u{x.itemsize}")}, x, bits)


@pytest.mark.parametrize("dtype", ALL)
def test_functions_of_two(dtype):
    functions = named("eq ge gt le lt max min ne") | {
        "clamp": lambda x, y: lax.clamp(x, y, x[::-1, ::-1]),
        "select": lambda x, y: lax.select_n(lax.iota("int32", 20) % 3, x[0], y[:, 0], x[0, ::-1]),
        "search": lambda x, y: jnp.searchsorted(jnp.sort(x[0]), y[:, 0]),
        "casts": lambda x, y: [x[0].astype(to) for to in ("?", "i1", "u4", "i8", "f4")],
    }
    if dtype != "bool":
        functions |= named("add div mul rem sub")
        functions["alone"] = lambda x, y: (-x, lax.sign(x), abs(x), x**3)
    if dtype in FLOATS:
        functions |= named("atan2 pow") | {"signs": lambda x, y: 1 / jnp.where(x > y, x, y)}
    else:
        functions |= named("bitwise_and bitwise_or bitwise_xor") | {"not": lambda x, y: ~x}
    if dtype in INTS:
        functions |= named("shift_left shift_right_arithmetic shift_right_logical")
        functions["counts"] = lambda x, y: (lax.clz(x), lax.population_count(x))
    agree(functions, *each_pair(dtype))


@pytest.mark.parametrize("dtype", ALL)
def test_reductions_and_sorts(dtype):
    functions = [jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.any, jnp.all, jnp.sort, jnp.argsort]
    functions += [partial(f, dtype=dtype) for f in (jnp.sum, jnp.prod, jnp.cumsum, jnp.cumprod)]
    pairs = np.stack(each_pair(dtype), -1).reshape(-1, 2)
    others = {
        "running": lambda x: dtype == "bool" or (lax.cummax(x, 1), lax.cummin(x, 0, True)),
        "two keys": lambda x: lax.sort((x[::-1, 0], x[:, 1], jnp.arange(len(x))), num_keys=2),
        "top_k": lambda x: (lax.top_k(x, 1), lax.top_k(x.T, 300), lax.top_k(x[:20, 0], 20)),
        "whole": lambda x: (x.max(), x.min(), x[1:20, 0].max(), x[6:20, 0].min()),
        "32 bits": lambda x: (
            [f(x[6:20, 0] & 2**32 - 1) for f in functions] if dtype == "int64" else ()
        ),
        "empty": lambda x: (x[:0].sum(0), x[:0].prod(0), x[:0].any(0), x[:0].all(0)),
    }
    along = {f: lambda x, f=f: (f(x, axis=1), f(x[:40].T, axis=0)) for f in functions}
    agree(along | others, pairs)


@pytest.mark.parametrize("open_rows", [True, *later(False)])
@pytest.mark.parametrize("dtype", ["float32", *later(*ALL[1:])])
def test_moving_items(dtype, open_rows):
    x = np.resize(edges(dtype), (5, 3, 4))
    at = np.array([[0, 2], [7, -1], [0, 2], [-9, 1], [4, 3]])
    combining = ["add", "multiply", "subtract"] * (dtype != "bool")
    comparing = ["max", "min"] * (dtype != "uint64")
    small = (np.arange(60).reshape(x.shape) % 7).astype(dtype)
    functions = {
        "shapes": lambda x, *_: (
            *(x.T, x[::-1, :, ::-1], x[1:, ::2, -1], x.reshape(2, -1), jnp.tile(x, (2, 1, 2))),
            *(jnp.stack([x, x], 1), jnp.split(x, [1], 2), jnp.unstack(x, axis=1), x[:, :0]),
            *(jnp.concatenate([x, x[:0], x[1:]]), lax.reshape(x, (x.size,), (2, 0, 1))),
            lax.pad(x, x[0, 0, 1], [(1, 2, 1), (-1, 2, 0), (2, -3, 2)]),
        ),
        "boxes": lambda x, at, _: [
            (lax.dynamic_slice(x, start, (2, 3, 2)), lax.dynamic_update_slice(x, x[:2, 1:], start))
            for start in ([at[i, 0], at[i, 1], at[i, 1]] for i in range(4))
        ],
        "gathers": lambda x, at, _: [
            (x.at[key].get(mode=mode), jnp.take_along_axis(x[:, 0], at, 1, mode=mode))
            for key in (at, (slice(None), at[:, 1]), (at[:, 0], slice(1, 3), at[:, 1]))
            for mode in ("clip", "fill")
        ],
        "scatters": lambda x, at, small: [
            x.at[at[1:, 0], :, at[1:, 1]].set(x[1:, :, 0]),
            jax.vmap(lambda row, i: row.at[i].set(row[0], mode="clip"))(x, at[:, 0]),
            *(getattr(x.at[at[:, 0]], name)(small) for name in combining),
            *(getattr(x.at[at[:, 0]], name)(x[::-1]) for name in comparing),
        ],
    }
    agree(functions, x, at, small, open_rows=open_rows)


@pytest.mark.parametrize("dtype", ["float32", *later(*FLOATS[1:], *INTS)])
def test_products_and_windows(dtype):
    x = np.random.default_rng(0).integers(0, 9, (4, 6, 5, 4)).astype(dtype)
    x[0, 0, 0, :3] = edges(dtype)[:3]
    kernel = (np.arange(48).reshape(3, 2, 2, 4) % 5).astype(dtype)
    convolve = partial(
        lax.conv_general_dilated,
        rhs=kernel,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=2,
    )
    functions = {
        "dots": lambda x: [
            jnp.einsum(spec, x, x) for spec in ("abcd,abce->ebd", "abcd,ebcf->fa", "abcd,abcd->c")
        ],
        "no terms": lambda x: x[..., :0] @ x[0, 0, :0],
        "plain": partial(convolve, window_strides=(2, 1), padding="SAME", rhs_dilation=(1, 2)),
        "transposed": lambda x: convolve(
            x[1:], window_strides=(1, 1), padding=[(2, -1), (0, 1)], lhs_dilation=(2, 1)
        ),
    }
    if dtype in FLOATS:
        window = (1, 3, 2, 1), (1, 2, 1, 1), [(0, 0), (1, 1), (0, 1), (0, 0)], None, (1, 1, 2, 1)
        starts = {lax.max: -np.inf, lax.min: np.inf, lax.add: 0.0}
        functions["pools"] = lambda x: [
            lax.reduce_window(x, a, f, *window) for f, a in starts.items()
        ]
        functions["logs"] = lambda x: lax.cumlogsumexp(x, 1)
    agree(functions, x, open_rows=True)


@pytest.mark.parametrize("opset", [targets.OPSETS[-1], *later(*targets.OPSETS[:-1])])
def test_branches_and_loops(opset):
    def halve(x):
        return lax.while_loop(lambda c: c[0].max() > 1, lambda c: (c[0] / 2, c[1] + 1), (x, 0))

    def scans(x):
        for rows, reverse in itertools.product((x, x[:0]), (False, True)):
            yield lax.scan(lambda c, row: (c * 2 + row, (c, c, x[0])), x[0], rows, reverse=reverse)

    functions = {
        "while": lambda x: (halve(x), halve(x * 0), jax.vmap(halve)(x)),
        "scan": lambda x: list(scans(x)),
        "switch": lambda x: [
            lax.switch(
                x[0, i].astype(int) - 1,
                [lambda y: (y, y), lambda y: (-y, x), lambda y: (x, y * 2)],
                x + 1,
            )
            for i in range(5)
        ],
    }
    agree(functions, np.arange(20.0).reshape(4, 5), open_rows=True, opset=opset)
