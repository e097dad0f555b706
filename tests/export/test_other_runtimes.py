"""StableHLO in IREE, and ONNX in onnxruntime."""

import collections
import json
import tracemalloc

import iree.compiler
import iree.runtime
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from flax import nnx

import tostatic
from tostatic import ConversionError, InputSpec
from tostatic.base import limits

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
        (lambda x: "big" if x[0] > 1 else x, "on every path"),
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


def test_onnx_agrees_with_numpy_at_the_edges(tmp_path):
    x, n = np.array([np.nan, 1.0, -2.0, 3.0, 5.0]), np.array([2**60 + 1, 1, 0])
    tostatic.save(at_the_edges, tmp_path / "f", [x, n], format="onnx")
    got = in_onnxruntime(tmp_path / "f")[0](x=x, n=n)
    with np.errstate(divide="ignore"):
        for ours, theirs in zip(got.values(), [*at_the_edges(x, n), np.int32(0)], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)
    assert got["result6"] == n.sum()


def test_onnx_takes_masks_along_an_open_axis_and_lists_that_grow(tmp_path, monkeypatch):
    def f(x, count):
        x[x < 0] = 0
        trail = [int(count)]
        while trail[-1] > 0:
            trail.append(trail[-1] - 1)
        return x[x > 1], x.max(), trail

    monkeypatch.setattr(limits, "LARGER_PROGRAMS", 1)
    tostatic.save(f, tmp_path / "f.onnx", [InputSpec([None], "float64"), InputSpec([], "int64")])
    run, statuses = in_onnxruntime(tmp_path / "f.onnx")
    for size, count in [(1, 0), (5, 100), (100, 3)]:
        got = run(x=(x := np.arange(size) - 1.5), count=np.array(count))
        for ours, theirs in zip(got.values(), [*f(x, count), x, 0], strict=True):
            np.testing.assert_array_equal(ours, theirs)
    for size, count, text in [
        (0, 0, "zero-size"),
        (200, 0, "larger than"),
        (1, 200, "larger than"),
    ]:
        assert text in statuses[str(run(x=np.ones(size), count=np.array(count))["status"])]


def test_onnx_keeps_a_reshape_between_open_sizes(tmp_path):
    spec = InputSpec([None, 2], library="jax")
    tostatic.save(lambda x: x.ravel().reshape(2, -1), tmp_path / "f", [spec], format="onnx")
    assert in_onnxruntime(tmp_path / "f")[0](x=np.ones((3, 2), "f4"))["result0"].shape == (2, 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jax.random.normal(jax.random.key(x.argmax())), "`jax.random`"),
        (lambda x: x.astype("float16"), "float16"),
        (lambda x: np.linalg.cholesky(np.diag(x)), "`cholesky`"),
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


def results(path, **arrays):
    *values, status = in_onnxruntime(path)[0](**arrays).values()
    assert status == 0
    return values


def test_an_lstm_top_k_gelu_and_a_loop_over_a_python_float(tmp_path, capfd):
    lstm = nnx.RNN(nnx.LSTMCell(4, 5, rngs=nnx.Rngs(0)))

    def f(x):
        y, temperature = jax.nn.gelu(lstm(x)[:, -1], approximate=False), 1.0
        while jax.nn.softmax(y / temperature).max() < 0.9 and temperature > 0.001:
            temperature *= 0.3
        return *jax.lax.top_k(y / temperature, 2), temperature

    tostatic.save(f, tmp_path / "f.onnx", [InputSpec([None, None, 4], library="jax")])
    x = np.random.default_rng(0).random((2, 3, 4), np.float32)
    got, want = results(tmp_path / "f.onnx", x=x), f(jnp.asarray(x))
    np.testing.assert_allclose(got[0], want[0], 1e-4, strict=True)
    assert (got[1].tolist(), got[2]) == (want[1].tolist(), want[2])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("format", RUNTIMES)
def test_a_model_that_draws_new_numbers_for_each_call_is_refused(tmp_path, format):
    dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))
    with pytest.raises(ConversionError, match="holds no state"):
        tostatic.save(dropout, tmp_path / "f", [jnp.ones(3)], format=format)


def detections(boxes, scores):
    kept = boxes[scores > 0.5]
    count = len(kept)
    views = boxes[count::-1, None].T, boxes[count % 3, 1:], kept[:, 0]
    return kept, np.unique(scores), jnp.nonzero(jnp.asarray(scores > 0.2))[0], *views


def test_onnx_gives_results_of_run_time_size(tmp_path):
    boxes = np.arange(8.0).reshape(4, 2)
    tostatic.save(detections, tmp_path / "f.onnx", [boxes, np.zeros(4)])
    for scores in np.array([[0.9, 0.1, 0.9, 0.3], [0, 0, 0, 0], [1, 2, 3, 4]]):
        got = results(tmp_path / "f.onnx", boxes=boxes, scores=scores)
        for ours, theirs in zip(got, detections(boxes, scores), strict=True):
            np.testing.assert_array_equal(ours, np.asarray(theirs), strict=True)


def peaks(x):
    found, last = [], collections.deque(maxlen=2)
    for i in range(1, len(x)):
        if x[i] > x[i - 1]:
            found.append((i, x[i - 1 : i + 1] * 2))
            last.append(x[i])
    return found, list(last)


def test_onnx_gives_a_list_of_run_time_length_as_arrays(tmp_path):
    tostatic.save(peaks, tmp_path / "f.onnx", [InputSpec([5], "float64")])
    got = results(tmp_path / "f.onnx", x=np.array([1.0, 2, 0, 3, 4]))
    assert [x.tolist() for x in got] == [[1, 3, 4], [[2, 4], [0, 6], [6, 8]], [3, 4]]
    assert [x.shape for x in results(tmp_path / "f.onnx", x=np.ones(5))] == [(0,), (0, 2), (0,)]


@pytest.mark.parametrize("is_too_large", [False, True])
def test_onnx_writes_weights_without_copying_them(tmp_path, monkeypatch, is_too_large):
    weights = list(np.random.default_rng(0).random((4, 1001, 1001), np.float32))
    weights[1], weights[2] = weights[1].T, jnp.asarray(weights[2])

    def f(x):
        return [x @ w for w in weights]

    if is_too_large:
        monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 10**7)
    tracemalloc.start()
    tostatic.save(f, tmp_path / "f.onnx", [x := np.ones(1001, np.float32)], opset=21)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * sum(w.nbytes for w in weights)
    assert {x.name for x in tmp_path.iterdir()} == {"f.onnx", *["f.onnx.data"] * is_too_large}
    onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
    assert onnx.load(tmp_path / "f.onnx").opset_import[0].version == 21
    np.testing.assert_allclose(results(tmp_path / "f.onnx", x=x), f(x), 1e-4)


@pytest.mark.parametrize(("name", "opset"), [("f.onnx", 17), ("f.onnx", 99), ("f.mlir", 18)])
def test_an_opset_that_cannot_be_written(tmp_path, name, opset):
    with pytest.raises(ValueError, match="from 18 to 26"):
        tostatic.save(abs, tmp_path / name, [np.ones(3)], opset=opset)


def hashed(x):
    if len(x) == 0:
        return -1
    total = 1
    for n in x:
        total = (total * 6364136223846793005 + int(n)) % (2**61 - 1)
    return total


def test_onnx_has_long_ints_and_reports_an_empty_array(tmp_path):
    tostatic.save(hashed, tmp_path / "f.onnx", [InputSpec([None], "int64")])
    (run, statuses), x = in_onnxruntime(tmp_path / "f.onnx"), np.array([5, 2**62, 7])
    assert run(x=x) == {"result0": hashed(x), "status": 0}
    assert statuses[str(run(x=x[:0])["status"])] == "ValueError: an open size is 0"
