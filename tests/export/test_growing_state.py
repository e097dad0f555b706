"""State whose size, length or type changes from call to call does so in a loaded program too."""

import collections
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.conformance import harness
from tests.long_tier import later
from tostatic import ConversionError, InputSpec, RunError
from tostatic.base import limits

ROW = InputSpec([2], "float64")
Step = collections.namedtuple("Step", "frame reward")


@pytest.fixture(autouse=True)
def few_programs(monkeypatch):
    monkeypatch.setattr(limits, "CHECKED_OPS", 0)


class History:
    def __init__(self):
        self.losses = []

    def __call__(self, x):
        self.losses.append(float(x.sum()))
        return min(self.losses), len(self.losses)


class Window:
    def __init__(self):
        self.steps = collections.deque(maxlen=3)

    def __call__(self, x):
        self.steps.append(Step(jnp.asarray(x) * 2, float(x[0])))
        return sum(step.frame * step.reward for step in self.steps)


class Attention(nnx.Module):
    def __init__(self):
        self.keys, self.values = (nnx.Cache(jnp.zeros((0, 2))) for _ in range(2))

    def __call__(self, x):
        self.keys.set_value(jnp.concatenate([self.keys[...], x[None]]))
        self.values.set_value(jnp.concatenate([self.values[...], -x[None]]))
        return nnx.softmax(self.keys[...] @ x) @ self.values[...]


class Lazy:
    def __init__(self):
        self.best, self.total = None, 0

    def __call__(self, x):
        if x[0] > 0.3 and (self.best is None or x[0] < self.best):
            self.best = x[0]
        self.total = self.total + x
        return self.best, self.total


class Kept:
    def __init__(self):
        self.cache = {"rows": np.zeros(0), "calls": 0}

    def __call__(self, x):
        self.cache["rows"] = np.concatenate([self.cache["rows"], x[x > 0.5]])
        self.cache["calls"] += 1
        return self.cache["rows"].sum() / self.cache["calls"]


class Arrays:
    def __init__(self):
        self.rows = []

    def __call__(self, x):
        self.rows.append(jnp.asarray(x))
        return jnp.stack(self.rows).mean(axis=0)


def assert_agree(plain, loaded, rows):
    for x in rows:
        want, got = (harness.snapshot(f(x.copy())) for f in (plain, loaded))
        assert list(harness.differences(want, got, "result", None)) == []


@pytest.mark.parametrize("kind", [Window, Lazy, *later(Attention, Kept, Arrays)])
def test_each_call_agrees(kind, through_a_file):
    loaded, plain = through_a_file(kind(), [ROW], platforms=["cpu"]), kind()
    rows = np.random.default_rng(3).random((8, 2))
    assert_agree(plain, loaded, rows[:6])
    assert_agree(plain, pickle.loads(pickle.dumps(loaded)), rows[6:])


def test_a_list_grows_from_one_program_to_the_next(through_a_file, monkeypatch):
    monkeypatch.setattr(limits, "LARGER_PROGRAMS", 1)
    loaded = through_a_file(plain := History(), [ROW], platforms=["cpu"])
    assert plain.losses == []
    assert_agree(plain, loaded, np.random.default_rng(0).random((129, 2)))
    with pytest.raises(ValueError, match="`self.losses` has an open size of 129, .* up to 128"):
        loaded(np.ones(2))
    loaded.weights["self.losses"] = [-1.0]
    assert loaded(np.ones(2)) == (-1.0, 2)
    loaded.weights["self.losses"] = [1]
    with pytest.raises(RunError, match="each item of `self.losses` must be float"):
        loaded(np.ones(2))


def test_one_entry_adds_and_another_reads(through_a_file):
    seen, cache = [], {"last": np.zeros(1)}

    def add(x):
        seen.append(x[0])
        cache["last"] = x * 2

    def read():
        return sum(seen) + cache["last"].sum()

    specs = {"add": [InputSpec([None], "float64")], "read": []}
    loaded = through_a_file({"add": add, "read": read}, specs, platforms=["cpu"])
    for size in (3, 1, 4):
        assert loaded["read"]() == read()
        loaded["add"](np.ones(size)), add(np.ones(size))


def test_state_that_never_settles_is_refused(through_a_file, monkeypatch):
    monkeypatch.setattr(limits, "STATE_FORMS", 2)
    state = {"nest": ()}

    def deepen(x):
        state["nest"] = state["nest"], x[0]

    with pytest.raises(ConversionError, match="state that changes"):
        through_a_file(deepen, [ROW], platforms=["cpu"])


def test_numpy_arrays_in_state_stay_the_same_objects(through_a_file, monkeypatch):
    monkeypatch.setattr(limits, "STATE_FORMS", 2)
    frames = collections.deque([np.ones(2)], maxlen=2)

    def push(x):
        frames.append(x * 2)
        return sum(frames)

    loaded = through_a_file(push, [ROW], platforms=["cpu"])
    [own] = loaded.weights.values()
    for _ in range(2):
        last = own[-1]
        loaded(np.ones(2))
        assert own[0] is last
    frames = [np.ones(2)]
    with pytest.raises(ConversionError, match="state that changes"):
        through_a_file(push, [ROW], platforms=["cpu"])
