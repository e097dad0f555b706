"""Old files stay readable, and damaged ones are an `ArtifactError`."""

import contextlib
import copy
import hashlib
import inspect
import json
import pickle
import random
import struct
import sys
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tests import graphs
from tests.export import version1, version2, version3, version3_ints, version4, version5, version6
from tests.long_tier import LONG
from tostatic import ArtifactError
from tostatic.export import schema
from tostatic.runtime import donation

KEPT = Path(__file__).with_name("version1.tostatic")
WHOLE = KEPT.read_bytes()


def taken_apart(data, expected=1):
    """As docs/file_format.md describes it."""
    magic, version, length, total = struct.unpack_from("<8sIQQ", data)
    assert (magic, version, total) == (b"\x89TOSTAT\n", expected, len(data))
    return json.loads(data[60 : 60 + length]), data[60 + length :]


def put_together(manifest, arrays, version=1):
    text = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
    header = struct.pack("<8sIQQ", WHOLE[:8], version, len(text), 60 + len(text) + len(arrays))
    return header + hashlib.sha256(header + text).digest() + text + arrays


@pytest.fixture
def load(tmp_path):
    def from_bytes(data):
        (tmp_path / "file").write_bytes(data)
        return tostatic.load(tmp_path / "file")

    return from_bytes


def test_the_version_1_file_still_runs():
    loaded, plain = tostatic.load(KEPT), version1.Model()
    x = np.arange(6.0).reshape(3, 2)
    np.testing.assert_allclose(loaded(x), plain.settle(x), rtol=1e-14)
    with pytest.raises(ValueError, match="^-5.0 is negative$"):
        loaded(-x)
    ours, theirs = np.arange(4.0), np.arange(4.0)
    for at in (3, 1):
        got, want = loaded["describe"](ours, at, "plain"), plain.describe(theirs, at, "plain")
        assert repr(got) == repr(want) and ours.tolist() == theirs.tolist()
    assert np.shares_memory(got.rest[1], ours) and not got.rest[2].flags.writeable
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        loaded["describe"](ours, 4, "plain")
    assert repr(loaded.weights["self.seen"]) == repr(plain.seen)
    ours, theirs, rest = np.eye(2) * 1j, np.eye(2) * 1j, (version1.Doubler(), version1.Mode.FAST)
    for at in (0, 7):
        got, want = loaded["refer"](ours, at, *rest), plain.refer(theirs, at, *rest)
        np.testing.assert_equal([*got[:5], ours], [*want[:5], theirs])
        assert got[5:] == want[5:] and got[5] is want[5]
    with pytest.raises(ValueError, match="`z` must be C-contiguous"):
        loaded["refer"](ours.T, 0, *rest)
    x = jnp.asarray(x)
    np.testing.assert_allclose(jax.grad(loaded["loss"])(x), jax.grad(plain.loss)(x))


def test_the_kept_files_use_every_step():
    manifest = taken_apart(WHOLE)[0]
    files = [(file, n) for n in (3, 4, 6) for file in KEPT.parent.glob(f"version{n}*.tostatic")]
    later = [taken_apart(file.read_bytes(), n)[0] for file, n in files]
    assert {name for x in (manifest, *later) for name, *_ in x["steps"]} == set(schema.STEPS)
    names = {node[key] for node, key in places([manifest, *later]) if key == "name"}
    assert schema.FUNCTIONS.keys() <= names
    tags = """float bytes complex tuple frozenset array scalar step dtype spec name class record
        object keywords code method"""
    assert set(tags.split()) <= {key for node, key in places(manifest) if len(node) == 1}


def test_a_kept_file_has_a_long_int_for_its_state():
    loaded = tostatic.load(KEPT.with_name("version3_ints.tostatic"))
    plain = version3_ints.Generator()
    for increment in np.arange(3):
        assert loaded(increment) == plain.step(increment)


def last_parameters(name):
    if name.endswith("_cell"):
        return ["reader", "cell"]
    """What a step is given when it runs."""
    return ["value", "found"] if name.startswith("fit_") else ["run"] * (name in schema.STEPS)


def vocabulary():
    """The lines of the latest version's names: each, with its operands or fields."""
    lines = dict.fromkeys(schema.NAMES, "")
    for name, step in (schema.STEPS | schema.FUNCTIONS).items():
        lines[name] = " ".join([step.operands, *last_parameters(name)])
    lines["entry"] = " ".join(schema.FIELDS)
    lines["spec"] = "shape dtype name stop_gradient library"
    lines["Location"] = "file line function columns"
    return [f"{name} {rest}".strip() for name, rest in sorted(lines.items())]


def test_each_function_takes_the_operands_that_the_schema_lists():
    for name, step in (schema.STEPS | schema.FUNCTIONS).items():
        wanted = [*step.operands.split(), *last_parameters(name)]
        assert len(inspect.signature(step.function).parameters) == len(wanted), name


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6])
def test_the_schema_knows_what_each_version_has(version):
    lines = KEPT.with_name(f"version{version}.names").read_text().splitlines()
    names = {name: rest for name, *rest in map(str.split, lines)}
    assert names["entry"] == [name for name, x in schema.FIELDS.items() if x.since <= version]
    assert all((name in names) == (x.since <= version) for name, x in schema.STEPS.items())


def test_a_file_has_nothing_from_after_its_version(load):
    manifest, arrays = taken_apart(KEPT.with_name("version2.tostatic").read_bytes(), 2)
    with pytest.raises(ArtifactError, match="version 1 has no field 'polls'"):
        load(put_together(manifest, arrays, version=1))


def test_the_latest_file_is_written_again_byte_for_byte(tmp_path):
    kept = KEPT.with_name("version6.tostatic")
    tostatic.load(kept).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == kept.read_bytes()


def test_the_vocabulary_is_frozen():
    names = [KEPT.with_name(f"version{n}.names").read_text().splitlines() for n in range(1, 7)]
    assert vocabulary() == names[-1]
    for earlier, later in zip(names, names[1:]):
        assert all(any(f"{new} ".startswith(f"{old} ") for new in later) for old in earlier)


def test_the_version_2_file_still_runs():
    loaded = tostatic.load(KEPT.with_name("version2.tostatic"))
    ours, theirs = np.array([27, 0]), np.array([27, 0])
    assert loaded(ours) == version2.descend(theirs) and ours.tolist() == theirs.tolist()
    assert loaded["descend"].saved.plan.polls


def test_the_version_3_file_still_runs():
    loaded = tostatic.load(KEPT.with_name("version3.tostatic"))
    assert loaded["shrink"].saved.plan.has_handlers
    for mode in ("ignore", "raise"):
        with np.errstate(over=mode):
            assert loaded(np.float64(1e200)) == version3.shrink(np.float64(1e200))
    x = np.ones((1, 6))
    rows = loaded["rows"](x)
    assert rows.shape == (2, 3) and np.shares_memory(rows, x)


def test_the_version_4_file_still_runs():
    keys, loaded = np.array([4, 2, 4]), tostatic.load(KEPT.with_name("version4.tostatic"))
    assert graphs.outcome(loaded, (keys, [])) == graphs.outcome(version4.grouped, (keys, []))


def test_the_version_5_file_still_runs():
    """Under a newer Python, too, where the lambda has other bytecode."""
    loaded = tostatic.load(KEPT.with_name("version5.tostatic"))
    for size in (0, 3, 50):
        x = np.arange(size) - 1.0
        assert loaded(version5.HALVE, x) == version5.trail(version5.HALVE, x)
    assert list(loaded.weights.trained) == ["LEAST"]
    with pytest.raises(TypeError, match="`step` must be"):
        loaded(lambda x: x / 3, x)


def test_the_version_6_file_still_runs(monkeypatch):
    monkeypatch.setattr(donation, "LEAST_IN_ALL", 1)
    loaded, plain = tostatic.load(KEPT.with_name("version6.tostatic")), version6.Cache()
    for size in (3, 5, 100):
        scores = np.linspace(-720, -715, size)
        np.testing.assert_allclose(loaded(scores), version6.posterior(scores), rtol=1e-9)
    for at in (1, 3, 1):
        row = jnp.full(2, at + size, "float32")
        assert loaded["store"](at, row) == plain.store(at, row)
    np.testing.assert_array_equal(loaded.weights["self.rows"], plain.rows)
    assert loaded["store"].saved.replaced


def test_a_file_names_no_folder(tmp_path):
    tostatic.save(version1.Model().settle, tmp_path / "file", version1.SPECS["settle"])
    for folder in (KEPT.parent, *tostatic.__path__):
        assert str(folder).encode() not in (tmp_path / "file").read_bytes()


def test_every_truncation_is_called_so(load):
    for length in [*range(1, 70), *range(70, len(WHOLE), 211), len(WHOLE) - 1]:
        with pytest.raises(ArtifactError, match="is truncated"):
            load(WHOLE[:length])


def test_every_changed_bit_is_noticed(load):
    rng = random.Random(0)
    for position in [*range(8, 60), *(rng.randrange(60, len(WHOLE)) for _ in range(300))]:
        data = bytearray(WHOLE)
        data[position] ^= 1 << rng.randrange(8)
        with pytest.raises(ArtifactError, match="is altered"):
            load(data)
    with pytest.raises(ArtifactError, match="is altered: 1 bytes follow"):
        load(WHOLE + b"\0")


@pytest.mark.parametrize("data", [b"", b"PK\3\4" * 30, b"{}", pickle.dumps(print)])
def test_a_foreign_file(load, data):
    with pytest.raises(ArtifactError, match="is not a tostatic file"):
        load(data)


def test_a_newer_format(load):
    with pytest.raises(ArtifactError, match="too new: its format is version 7.* version 6"):
        load(put_together(b"anything", b"", version=7))


@pytest.mark.parametrize("part", ["envelope", "module"])
def test_a_program_that_this_jax_cannot_read(load, part):
    manifest, arrays = taken_apart(WHOLE)
    number = manifest["entries"]["settle"]["program"]["array"]
    sizes = [int(np.prod(x["shape"])) * np.dtype(x["dtype"]).itemsize for x in manifest["arrays"]]
    start, end = sum(sizes[:number]), sum(sizes[: number + 1])
    program = arrays[start:end].replace(b"StableHLO_v1", b"StableHLO_v9").replace(b"_v1", b"_v9")
    program = program if part == "module" else b"\xff" * len(program)
    manifest["jax"] = "9.9.9"
    manifest["arrays"][number]["sha256"] = hashlib.sha256(program).hexdigest()
    with pytest.raises(ArtifactError, match=f"JAX 9.9.9, and the installed JAX {jax.__version__}"):
        load(put_together(manifest, arrays[:start] + program + arrays[end:]))(np.ones((1, 2)))


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, (dict, list)):
            yield from places(child)


ODD = [
    None, -1, 2**40, 2**70, 1e300, "", "os.system", [], {}, [2**40, 2**40], [0, 2**62],
    {"step": 9999}, {"step": 0}, {"name": "eval"}, {"name": "antigravity"}, {"array": 10**6},
    {"range": [0, 10**15, 1]}, {"dtype": "(99999,99999)f8"}, {"tuple": 10**15},
    {"class": ["import antigravity", {"name": "tuple"}, ["x=print(1)"]]},
    {"object": [{"name": "SimpleNamespace"}, None, [], [["data", 10**15]]]},
    {"object": [{"name": "numpy.ndarray"}, 10**15, [], []]},
    {"spec": [{"tuple": [10**15]}, "(99999,99999)f8", None, False, "jax"]},
]  # fmt: skip


def test_a_manifest_of_any_content_loads_or_is_refused_in_bounded_memory(load, capsys):
    """Its checksum is right, so this reaches the code behind that check."""
    load(WHOLE)
    (whole, arrays), rng, modules = taken_apart(WHOLE), random.Random(0), set(sys.modules)
    refused, trials = 0, 400 if LONG else 140
    for trial in range(trials):
        manifest = copy.deepcopy(whole)
        part = rng.choice([manifest, manifest["arrays"], manifest["entries"], manifest["weights"]])
        node, key = rng.choice(list(places(part)))
        node[key] = ODD[trial % len(ODD)]
        if trial % 7 == 0:
            del node[key]
        data = put_together(manifest, arrays)
        tracemalloc.start() if trial % 5 == 0 else None
        refused += 1
        try:
            with contextlib.suppress(ArtifactError):
                load(data)
                refused -= 1
            assert tracemalloc.get_traced_memory()[1] < 2**22
        finally:
            tracemalloc.stop()
    assert trials / 2 < refused < trials
    assert set(sys.modules) == modules and not capsys.readouterr().out


def test_a_manifest_that_is_too_deep_or_too_long(load):
    with pytest.raises(ArtifactError, match="malformed"):
        load(put_together(b"[" * 10**5, b""))
    with pytest.raises(ArtifactError):
        load(put_together(b" " * (2**24 + 1), b""))


@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", "complex128", "bfloat16"])
def test_weights_keep_their_bits(through_a_file, dtype):
    library = jnp if dtype == "bfloat16" else np
    weights = library.arange(6).reshape(2, 3).astype(dtype).T, library.zeros((0, 2), dtype)
    for got, want in zip(through_a_file(lambda: weights)(), weights):
        assert (type(got), got.dtype, got.tolist()) == (type(want), want.dtype, want.tolist())
