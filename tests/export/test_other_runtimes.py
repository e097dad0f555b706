"""StableHLO in IREE, and ONNX in onnxruntime."""

import json

import iree.compiler
import iree.runtime
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import tostatic
from tostatic import ConversionError, InputSpec

MIXING = np.arange(9.0).reshape(3, 3) / 20


def settle(x, column, counts):
    if x.sum() < 0:
        raise ValueError("negative")
    steps = 0
    while np.abs(x).max() > 1:
        x = x @ MIXING
        steps += 1
        counts[steps % 2] += 1
        if x[0, 0] < -1 or steps > 99:
            break
    if steps % 2:
        x = -x
    return {"a": x + 1e-12, "b": (steps, x[0, column])}


def in_iree(path):
    text = path.read_text()
    flags = ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-target-cpu=generic"]
    binary = iree.compiler.compile_str(
        text, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags
    )
    module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")
    inputs, outputs, statuses = (json.loads(x.partition(": ")[2]) for x in text.split("\n")[:3])

    def run(**arrays):
        return dict(
            zip(outputs, (x.to_host().copy() for x in module.main(*map(arrays.get, inputs))))
        )

    return run, statuses


def in_onnxruntime(path):
    session = onnxruntime.InferenceSession(path)

    def run(**arrays):
        return dict(zip((x.name for x in session.get_outputs()), session.run(None, arrays)))

    return run, json.loads(session.get_modelmeta().custom_metadata_map["status"])


RUNTIMES = {"stablehlo": in_iree, "onnx": in_onnxruntime}


# IREE 3.14 crashes on a loop that carries an array of open size.
@pytest.mark.parametrize(("format", "rows"), [("stablehlo", 2), ("onnx", 2), ("onnx", None)])
def test_a_loop_a_branch_a_write_and_a_status(tmp_path, format, rows):
    specs = [InputSpec([rows, 3], "float64"), InputSpec([], "int64"), InputSpec([2], "int64")]
    tostatic.save(settle, tmp_path / "settle", specs, format=format)
    run, statuses = RUNTIMES[format](tmp_path / "settle")
    for size, top in [(1, 0.5), (2, 30.0), (7, 40.0)]:
        x, counts = np.linspace(0, top, 3 * (rows or size)).reshape(-1, 3), np.array([0, 10])
        got = run(x=x, column=np.array(-1), counts=counts)
        want = [*jax.tree.leaves(settle(x, -1, counts)), counts, 0]
        assert list(got) == ["result0", "result1", "result2", "counts_after", "status"]
        for ours, theirs in zip(got.values(), want):
            np.testing.assert_allclose(ours, theirs, rtol=1e-14)
    status = run(x=-x, column=np.array(0), counts=counts)["status"]
    assert statuses[str(status)] == "ValueError: negative"
    status = run(x=x, column=np.array(3), counts=counts)["status"]
    assert statuses[str(status)].startswith("IndexError")


@pytest.mark.parametrize("format", RUNTIMES)
def test_float32_and_an_open_batch(tmp_path, format):
    def f(x):
        return jnp.tanh(x) if x.sum() > 0 else x * 2

    spec = InputSpec([None], name="features", library="jax")
    tostatic.save(f, tmp_path / "f", [spec], format=format)
    assert not jax.config.jax_enable_x64
    run, _ = RUNTIMES[format](tmp_path / "f")
    for x in (np.float32([1]), np.float32([-1, -2, 0.5])):
        np.testing.assert_allclose(run(features=x)["result0"], f(x), rtol=1e-6, strict=True)


def counts_calls(x):
    MIXING[0, 0] += 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[x > 0], "fixed size"),
        (lambda x: "big" if x[0] > 1 else x, "fixed size"),
        (counts_calls, "`MIXING`, in a format that holds no state"),
    ],
)
def test_what_has_no_flat_form_is_refused(tmp_path, function, message):
    with pytest.raises(ConversionError, match=message):
        tostatic.save(function, tmp_path / "f", [np.ones(3)], format="stablehlo")


def at_the_edges(x, n):
    square = x[1:].reshape(2, 2)
    with_nan = x.max(), x.argmin(), np.sort(x)
    small = np.log1p(x[1] * 1e-12), np.expm1(x[1] * 1e-12)
    rows = jax.vmap(lambda row, i: row[i])(jnp.arange(8).reshape(2, 2, 2), jnp.asarray(n[1:]))
    return *with_nan, *small, np.einsum("ki,kj->ij", square, square), n.sum(), n // n[2], rows, x, x


def test_onnx_agrees_where_jax2onnx_alone_would_not(tmp_path):
    x, n = np.array([np.nan, 1.0, -2.0, 3.0, 5.0]), np.array([2**60 + 1, 1, 0])
    tostatic.save(at_the_edges, tmp_path / "f", [x, n], format="onnx")
    got = in_onnxruntime(tmp_path / "f")[0](x=x, n=n)
    with np.errstate(divide="ignore"):
        for ours, theirs in zip(got.values(), [*at_the_edges(x, n), np.int32(0)], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)
    assert got["result6"] == n.sum()


def test_onnx_keeps_a_reshape_between_open_sizes(tmp_path):
    spec = InputSpec([None, 2], library="jax")
    tostatic.save(lambda x: x.ravel().reshape(2, -1), tmp_path / "f", [spec], format="onnx")
    assert in_onnxruntime(tmp_path / "f")[0](x=np.ones((3, 2), "f4"))["result0"].shape == (2, 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype("float32") + 1, "float32 beside float64"),
        (lambda x: x.astype("float16"), "float16"),
        (lambda x: np.arctan2(x, 2), "`atan2`"),
    ],
)
def test_what_onnx_would_compute_otherwise_is_refused(tmp_path, function, message):
    with pytest.raises(ConversionError, match=message):
        tostatic.save(function, tmp_path / "f", [np.ones(3)], format="onnx")


def shifted(row):
    if row[0] > -1:
        row = row.at[1:].set(row[:-1])
    return row


@pytest.mark.parametrize("format", RUNTIMES)
def test_a_store_that_reads_its_own_array(tmp_path, format):
    def f(x):
        return jax.vmap(shifted)(x)

    x = jnp.array([[1.0, 2, 3], [-4, 5, 6]])
    tostatic.save(f, tmp_path / "shift", [x], format=format)
    run, _ = RUNTIMES[format](tmp_path / "shift")
    np.testing.assert_array_equal(run(x=np.asarray(x))["result0"], [[1, 1, 2], [-4, 5, 6]])
