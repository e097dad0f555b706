"""Items from the caller's iterators: none is lost, whatever its shape, and memory stays bounded."""

import dataclasses
import io
import itertools
import threading
import tracemalloc
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tqdm import tqdm

from tests.long_tier import later, long_only, pairs
from tostatic import ConversionError, RunError, to_static
from tostatic.base import limits
from tostatic.runtime.reach import Reach

X = np.random.default_rng(0).normal(size=(70, 3)).astype(np.float32)
Y = X.sum(axis=1)
W = np.ones(3, np.float32)


def with_a_short_last():
    for start in range(0, len(X), 16):
        yield X[start : start + 16], Y[start : start + 16]


def refilling():
    x, y = np.empty((8, 3), np.float32), np.empty(8, np.float32)
    for start in range(0, 64, 8):
        x[:], y[:] = X[start : start + 8], Y[start : start + 8]
        yield x, y


def of_many_sizes():
    return ((X[:n] * 1, Y[:n] * 1) for n in (5, 9, 1, 30, 2, 70, 3))


def of_jax_arrays():
    return map(lambda batch: jax.tree.map(jnp.asarray, batch), with_a_short_last())  # noqa: C417


def step(w, x, y):
    return w - 0.1 * (x.T @ (x @ w - y)) / len(x)


def epoch(w, loader):
    losses, previous = [], 0
    for x, y in loader:
        w = step(w, x, y)
        losses.append(((x @ w - y) ** 2).mean() + previous)
        previous = x.sum(axis=0)[0]
    return w, losses


def stops_early(w, loader):
    for count, (x, y) in enumerate(tqdm(loader, file=io.StringIO())):
        w = step(w, x, y)
        if count == 2 or w[0] > 9:
            break
    return w


def takes_a_few(w, loader):
    for scale, (x, y) in zip(range(2), loader):
        w = step(w, x, y) * scale
    for x, y in itertools.islice(loader, 1, 2):
        w = step(w, x, y)
    try:
        return w + next(loader)[1].sum()
    except StopIteration:
        return -w


def delegates(w, loader):
    def batches():
        yield from loader

    for x, y in batches():
        return step(w, x, y)
    return w


def agree(function, compiled, w, loader):
    outcomes = []
    for run in (function, compiled):
        outcomes.append((run(w, items := loader()), [len(x) for x, _ in items]))
    (want, tree), (got, other) = map(jax.tree.flatten, outcomes)
    assert tree == other and list(map(type, want)) == list(map(type, got))
    for a, b in zip(want, got):
        np.testing.assert_allclose(b, a, rtol=1e-4, atol=1e-6)


LOADERS = [with_a_short_last, refilling, *later(of_many_sizes, of_jax_arrays, lambda: iter([]))]


@pytest.mark.parametrize("library", [np, *later(jnp)])
@pytest.mark.parametrize(
    ("function", "loader"), pairs([epoch, stops_early, takes_a_few, delegates], LOADERS)
)
def test_the_result_and_what_is_left_are_plain_pythons(function, loader, library):
    compiled = to_static(function)
    agree(function, compiled, library.asarray(W), loader)
    programs = compiled.programs
    agree(function, compiled, library.asarray(W), loader)
    assert compiled.programs == programs


def test_a_retry_gets_what_a_refilled_buffer_held_and_prints_once(capsys):
    def loader():
        yield from refilling()
        yield X[:2].astype(np.float64), Y[:2]

    def total(w, loader):
        for x, y in loader:
            print(len(x))
            w = w + (x.sum() * y.sum()).astype(np.float32)
        return w

    agree(total, to_static(total), W, loader)
    assert capsys.readouterr().out == ("8\n" * 8 + "2\n") * 2


@pytest.mark.parametrize("library", [np, *later(jnp)])
def test_memory_does_not_grow_with_an_epoch(library, monkeypatch):
    """The second loop is first reached when the first one's items have left memory."""
    monkeypatch.setattr(limits, "REPLAY_BYTES", 2**18)

    def loader(count, last):
        for number in range(count):
            yield np.full((64 if number + 1 < count else last, 64), number % 7, np.float32)

    def train_and_test(w, train, test):
        for x in train:
            w = w * 0.5 + x.mean(axis=0)
        return sum((x @ w).sum() for x in test)

    compiled, w = to_static(train_and_test), library.zeros(64, np.float32)
    for count, last in ((100, 5), (150, 1), (2000, 33)):
        tracemalloc.start(1) if count == 2000 else None
        got = compiled(w, loader(count, last), loader(3, 64))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.isclose(got, train_and_test(w, loader(count, last), loader(3, 64)), rtol=1e-4)
    assert peak < 2**19


def test_a_late_surprise_is_an_error_once(monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_BYTES", 2**12)

    def loader(*last):
        return itertools.chain(itertools.repeat(1.0, 50), last)

    compiled = to_static(lambda items: sum(items))
    assert compiled(loader()) == 50
    with pytest.raises(RunError, match="The next call will allow for this") as caught:
        compiled(loader(np.float32(2)))
    assert caught.value.taken == {"items": [2]}
    assert compiled(loader(np.float32(2))) == 52


@long_only
def test_items_of_many_shapes_are_always_kept_for_a_retry(monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_BYTES", 2**12)
    compiled = to_static(lambda items: sum(x.sum() for x in items))
    for last in (3, 3, 5000):
        sizes = [*[1, 2, 3, 4] * 20, last]
        assert compiled(map(np.ones, sizes)) == sum(sizes)


def test_a_refusal_gives_back_the_items_that_were_taken():
    def total(items):
        for batch in items:
            if batch.x.ndim > 1:
                id(batch.x[0, 0])

    def loader():
        buffer = np.zeros(2)
        for k in range(3):
            buffer[:] = k
            yield Batch(buffer, {"name": "ab", "k": (k, [1.0])})
        yield from [Batch(X, {})] * 2

    with pytest.raises(ConversionError, match=r"4 of the items of `items`") as caught:
        to_static(total)(items := loader())
    again = itertools.chain(caught.value.taken["items"], items)
    for got, want in zip(again, loader(), strict=True):
        assert np.array_equal(got.x, want.x) and got.extras == want.extras


def previous(items):
    last, total = np.zeros((8, 3), np.float32), 0
    for x, _ in items:
        total, last = total + (x - last).sum(), x
    return total


def listed(items):
    return np.stack([x[0] for x, _ in items])


def two_at_once(items):
    (a, _), (b, _) = next(items), next(items)
    return a - b


def nested(items):
    groups = {}
    for x, y in items:
        groups.setdefault(int(y[0] > 0), []).append(x)
    return sum(x.sum() for group in groups.values() for x in group)


def best(items):
    score, kept = -99.0, None
    for batch in items:
        if batch[1][0] > score:
            score, kept = float(batch[1][0]), batch
    return kept[0] * 1


def in_turns():
    buffers = np.empty((3, 8, 3), np.float32)
    for k in range(8):
        buffers[k % 3] = X[8 * k : 8 * k + 8]
        yield buffers[k % 3], Y[8 * k : 8 * k + 8]


def in_one_list():
    batch = [None, None]
    for k in range(0, 64, 8):
        batch[:] = X[k : k + 8], Y[k : k + 8]
        yield batch


@pytest.mark.parametrize(
    ("function", "loader"),
    [
        (previous, refilling),
        (listed, in_turns),
        *later((two_at_once, refilling), (nested, refilling), (best, in_one_list)),
    ],
)
def test_an_item_that_is_kept_must_not_be_filled_again(function, loader):
    def slices():
        return ((X[k : k + 8], Y[k : k + 8]) for k in range(0, 64, 8))

    compiled = to_static(function)
    for _ in range(2):
        with pytest.raises(RunError, match="changed one of its earlier items"):
            compiled(loader())
        np.testing.assert_allclose(compiled(slices()), function(slices()), atol=1e-4)


def test_a_copy_may_be_kept_and_the_last_item_comes_back_itself():
    def last(items):
        rows = []
        for x, _ in items:
            rows.append(x[0].copy())
        return np.stack(rows), x  # noqa: B023

    items = [*refilling()]
    rows, x = to_static(last)(refilling())
    assert np.array_equal(rows, X[:64:8]) and np.array_equal(x, X[56:64])
    assert to_static(lambda items: next(items)[0])(iter(items)) is items[0][0]


def test_what_a_loader_raises_comes_in_order():
    def loader():
        yield {"x": X[0], "name": "a"}
        yield {"x": X[1], "name": "b"}
        raise KeyError("torn")

    def total(items, shown):
        for item in items:
            print(item["name"], item["x"][2] > 0.5, file=shown)

    with pytest.raises(KeyError, match="torn"):
        to_static(total)(loader(), shown := io.StringIO())
    assert shown.getvalue() == "a True\nb False\n"


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    extras: dict


def test_a_write_to_an_item_reaches_the_callers_data():
    def centred(items):
        total = 0
        for batch in items:
            batch.x[:] -= batch.x.mean()
            total = total + abs(batch.x).sum() * batch.extras.pop("scale")
        return total

    outcomes = []
    for function in (centred, to_static(centred)):
        data, extras = X[:10].copy(), [{"scale": k, "kept": 1} for k in range(3)]
        total = function(Batch(data[4 * k : 4 * k + 6], extras[k]) for k in range(3))
        outcomes.append((np.append(data, total), extras))
    np.testing.assert_allclose(outcomes[1][0], outcomes[0][0], atol=1e-5)
    assert outcomes[1][1] == outcomes[0][1]


def test_outside_a_trip_only_a_new_item_may_be_changed():
    def lowered(items):
        x = next(items)
        x -= 1
        return x

    np.testing.assert_array_equal(to_static(lowered)(X[0] * k for k in [2]), X[0] * 2 - 1)
    with pytest.raises(ConversionError, match=r"\.copy\(\)"):
        to_static(lowered)(iter([X[0]]))


def test_keywords_whose_order_differs_by_path():
    def names(p, items):
        for x in items:
            p = {key: p[key] + x for key in sorted(p)}
        return (lambda **named: list(named.items()))(first=0, **p)

    compiled = to_static(names)
    for items in ([1, 2], []):
        assert compiled({"w": 1, "b": 2}, iter(items)) == names({"w": 1, "b": 2}, items)


def test_a_generator_must_not_share_what_either_side_changes():
    state = types.SimpleNamespace(level=0.0, seen=0)

    def reads():
        while True:
            yield state.level

    def counts():
        while True:
            state.seen += 1
            yield 1.0

    def raises_level(items):
        for _ in range(5):
            state.level += next(items) + 1

    def scaled(items):
        return [next(items) * state.seen for _ in range(5)]

    with pytest.raises(RunError, match="can reach .*level"):
        to_static(raises_level)(reads())
    with pytest.raises(RunError, match="seen.*changed during"):
        to_static(scaled)(counts())
    state.level = 0.0
    to_static(raises_level)(counts())
    assert state.level == 10


@long_only
def test_a_step_that_needs_fixed_sizes_gets_one_for_each_shape(monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_BYTES", 2**10)

    def spectrum(w, loader):
        for x, _ in loader:
            w = w + jnp.abs(jnp.fft.fft(x, axis=0)).sum(axis=0)
        return w

    agree(spectrum, to_static(spectrum), jnp.asarray(W), with_a_short_last)


def test_only_a_loader_that_cannot_tell_leaves_the_callers_thread():
    local = threading.local()
    local.scale = 2.0

    def needs_its_thread():
        return (X[i] * local.scale for i in range(40))

    def tiny():
        return (
            np.full(3, np.float32(1e-30) * np.float32(1e-10) > 0, np.float32) for _ in range(40)
        )

    assert not Reach(needs_its_thread(), 99).is_portable and Reach(tiny(), 99).is_portable
    compiled = to_static(lambda w, items: sum(items, w))
    np.testing.assert_array_equal(compiled(jnp.zeros(3), tiny()), [40] * 3)
    np.testing.assert_allclose(compiled(jnp.zeros(3), needs_its_thread()), 2 * X[:40].sum(0), 1e-4)


def test_falling_back_to_plain_python_loses_no_item():
    compiled = to_static(lambda items: [x for x in items if id(x)], full_graph=False)
    with pytest.warns(UserWarning, match="runs as plain Python"):
        assert compiled(iter([1, 2])) == [1, 2]


def test_a_transformation_takes_no_item():
    items = iter([1.0, 2.0])
    with pytest.raises(ConversionError, match="beneath a JAX transformation"):
        jax.grad(to_static(lambda x: x * next(items)))(1.0)
    assert next(items) == 1
