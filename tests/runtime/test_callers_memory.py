"""A call has done with the caller's arrays when it returns, and stores only what it wrote."""

import collections
import mmap
import sys
import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import RunError, to_static
from tostatic.runtime import write_back
from tostatic.runtime.launching import shareable

WEIGHTS = jnp.eye(256)


def forward(batch):
    x = jnp.asarray(batch / 255)
    for _ in range(4):
        x = x @ WEIGHTS
    return x.mean() * 255


def loaded(function, folder, *args):
    tostatic.save(function, folder / "saved", args, platforms=["cpu"])
    return tostatic.load(folder / "saved")


@pytest.mark.parametrize("way", ["compiled", "loaded", "beneath vjp"])
def test_one_buffer_can_be_refilled_at_once(way, tmp_path):
    batch, results = shareable((256, 256), np.float32), []
    batch[:] = 0
    function = loaded(forward, tmp_path, batch) if way == "loaded" else to_static(forward)
    scaled = to_static(lambda scale, batch: scale * forward(batch))
    for step in range(12):
        batch[:] = step
        if way == "beneath vjp":
            results.append(jax.vjp(lambda scale: scaled(scale, batch), 1.0)[1])
        else:
            results.append(function(batch))
    results = [x(1.0)[0] if callable(x) else x for x in results]
    assert [round(float(x)) for x in results] == list(range(12))


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_jax_copy_of_an_argument_is_a_copy(is_loaded, tmp_path):
    def keep(x):
        return jnp.asarray(x.copy()), jnp.array(x)

    x = shareable((1000,), np.float32)
    x[:] = 1
    copies = (loaded(keep, tmp_path, x) if is_loaded else to_static(keep))(x)
    x[:] = 2
    assert all(isinstance(copy, jax.Array) and (copy == 1).all() for copy in copies)


@pytest.mark.parametrize("convert", [jnp.asarray, jnp.sum, np.asarray, np.cumsum, jax.device_put])
def test_a_library_function_can_be_mapped_over_a_tree(convert):
    def move(batch):
        return jax.tree.map(convert, batch)

    batch = {"x": np.arange(3.0), "y": [np.int32([1, 2])]}
    for want, got in zip(
        *(jax.tree.leaves(f(batch)) for f in (move, to_static(move))), strict=True
    ):
        assert (type(got), got.dtype, got.tolist()) == (type(want), want.dtype, want.tolist())


def fill_row(out, row):
    out[row] = 1


@pytest.mark.parametrize("is_loaded", [False, True])
def test_what_another_process_writes_meanwhile_stands(is_loaded, tmp_path, monkeypatch):
    ours = np.memmap(tmp_path / "rows", np.float64, "w+", shape=(4, 2))
    theirs = np.memmap(tmp_path / "rows", np.float64, "r+", shape=(4, 2))
    arguments = np.zeros((4, 2)), np.int64(0)
    monkeypatch.setenv("TOSTATIC_KERNELS", "0")  # A kernel leaves nothing to store afterwards.
    function = loaded(fill_row, tmp_path, *arguments) if is_loaded else to_static(fill_row)
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    meanwhile(monkeypatch, lambda: theirs[2].fill(5), "store_array")
    function(ours[:], np.int64(1))
    assert ours[:, 0].tolist() == [0, 1, 5, 0]


def meanwhile(monkeypatch, action, name="store_all"):
    """Have `action` happen after the program has run, and before its writes are stored."""
    store = getattr(write_back, name)

    def later(*args):
        action()
        store(*args)

    monkeypatch.setattr(write_back, name, later)


@pytest.mark.parametrize("kind", [list, collections.deque])
def test_what_is_added_to_a_queue_meanwhile_stands(kind, monkeypatch):
    def take(jobs):
        return jobs.popleft() if kind is collections.deque else jobs.pop(0)

    jobs = kind([1.0, 2.0, 3.0])
    meanwhile(monkeypatch, lambda: jobs.append(4.0))
    assert to_static(take)(jobs) == 1 and list(jobs) == [2, 3, 4]
    monkeypatch.undo()
    meanwhile(monkeypatch, lambda: jobs.__setitem__(1, 9.0))
    with pytest.raises(RunError, match="something else has"):
        to_static(take)(jobs)
    assert list(jobs) == [2, 9, 4]


def test_a_store_just_after_the_call_has_read_stands(monkeypatch):
    def count(counts, state, at):
        counts[at] += 1
        if at > 5:
            state.total += 1

    def later(*args):
        counts[1], state.total = 7, np.int64(7)
        return snapshot(*args)

    counts, state = [0, 0], types.SimpleNamespace(total=np.int64(0))
    snapshot = write_back.snapshot
    monkeypatch.setattr(write_back, "snapshot", later)
    to_static(count)(counts, state, np.int64(0))
    assert counts == [1, 7] and state.total == 7


def test_what_is_stored_in_a_long_list_meanwhile_stands(monkeypatch):
    def mark(items):
        items[0] = 1

    items = [0] * 1500
    meanwhile(monkeypatch, lambda: items.__setitem__(1, 2))
    to_static(mark)(items)
    assert items[:3] == [1, 2, 0]


def test_what_is_stored_in_a_reordered_dict_meanwhile_stands(monkeypatch):
    def refresh(cache):
        cache["a"] = cache.pop("a")

    cache = {"a": 1, "b": 2}
    meanwhile(monkeypatch, lambda: cache.update(b=5, c=6))
    to_static(refresh)(cache)
    assert list(cache.items()) == [("b", 5), ("a", 1), ("c", 6)]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's private mappings")
def test_pages_that_are_not_written_are_not_touched(tmp_path):
    rows = np.memmap(tmp_path / "rows", np.uint8, "w+", shape=(2000, mmap.PAGESIZE))
    with open(tmp_path / "rows", "r+b") as file:
        private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    to_static(fill_row)(np.frombuffer(private, np.uint8).reshape(rows.shape), np.int64(0))
    rows[1000] = 7  # A private mapping shows this only on pages that it has not stored to.
    assert private[1000 * mmap.PAGESIZE] == 7 and private[0] == 1


def test_an_array_that_jax_has_narrowed_for_the_caller_keeps_its_bits():
    data = np.array([0.1])
    jitted = jax.jit(lambda w: w * data)
    jitted(1.0)
    assert to_static(lambda x: x * 2)(data) == 0.2
