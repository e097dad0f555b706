"""Files, bars and locks: in order, on the path taken, and released on every way out."""

import contextlib
import csv
import io
import json
import os
import pickle
import queue
import shutil
import signal
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from tqdm import tqdm, trange

from tests.long_tier import later, long_only
from tostatic import ConversionError, RunError, host_call, to_static
from tostatic.base import limits

W = np.arange(1.0, 5.0)
LOCK = threading.Lock()
EACH_TRIP = {"mininterval": 0, "bar_format": "{desc}|{n}/{total}{postfix}"}
LIBRARIES = [np, *later(jnp)]


def seen(function, w, folder):
    """Its outcome, what it has shown, and the files that it leaves."""
    shutil.rmtree(folder)
    folder.mkdir()
    try:
        outcome = repr(function(w, str(folder), shown := io.StringIO()))
    except (AssertionError, IndexError) as error:
        outcome = type(error)
    readers = {
        ".npz": lambda x: repr(dict(np.load(x))),
        ".pkl": lambda x: repr(np.load(x, None, 1)),
    }
    files = {x: readers.get(x.suffix, Path.read_bytes)(x) for x in folder.rglob("*.*")}
    return outcome, shown.getvalue(), files, LOCK.locked()


def logs_and_checkpoints(w, folder, shown):
    (root := Path(folder) / "run").mkdir(exist_ok=True)
    with open(os.path.join(folder, "log.jsonl"), "w") as log, open(root / "rows.csv", "w") as rows:
        (table := csv.DictWriter(rows, ["step", "first"])).writeheader()
        for step in range(20):
            w = w * 0.5
            log.write(json.dumps({"step": step, "w": w.tolist()}, sort_keys=True) + "\n")
            table.writerow({"step": step, "first": w[0]})
            if step % 3 == 0:
                np.save(path := root / f"step_{step:03d}.npy", w)
                np.savez(path.with_suffix(""), w=w, step=step)
                with path.with_suffix(".pkl").open("wb") as file:
                    pickle.dump({"w": np.asarray(w)}, file)
                print(path.name, path.exists(), file.closed, file=shown)
            if w.sum() < 0.1:
                break
    return w, log.closed, json.dumps({"constant": [1]})


def bars(w, folder, shown):
    for epoch in trange(2, file=shown, **EACH_TRIP):
        bar = tqdm(range(6), desc=f"epoch {epoch}", file=shown, leave=False, **EACH_TRIP)
        for _ in bar:
            w = w * 0.9
            bar.set_postfix(loss=float(w[0]))
            if w[0] < 0.4:
                break
        tqdm.write("done", file=shown)
    with tqdm(total=8, file=shown, **EACH_TRIP) as bar:
        while w[0] > 0.1:
            w = w / 2
            bar.update(2)
    return w, bar.n, sum(i * x for i, x in enumerate(tqdm(w, file=shown, **EACH_TRIP)))


def fails_a_check(w, folder, shown):
    with open(folder + "/part.txt", "w") as file, LOCK:
        for i in tqdm(range(9), file=shown, **EACH_TRIP):
            file.write(f"{w[i]}\n")


def raises_and_catches(w, folder, shown):
    try:
        with open(folder + "/a.txt", "w") as file:
            file.writelines(f"{x}\n" for x in w)
            assert w[0] < 0
    except AssertionError:
        print(file.closed, file=shown)
    with contextlib.suppress(FileNotFoundError), open(folder + "/none/b.txt", "w") as file:
        file.write("never")
    try:
        json.dumps({"w": w})
    except TypeError as error:
        print(error, file=shown)
    with contextlib.ExitStack() as stack:
        if w[1] > 0:
            return stack.enter_context(open(folder + "/c.txt", "w")).write("early")


def require_few_open(folder):
    assert sum(x.path.startswith(folder) for x in psutil.Process().open_files()) < 2


def never_closes(w, folder, shown):
    """The files must not pile up, and the last one must win."""
    lines = []
    for step in range(int(w[0]) * 12):
        json.dump([step] * 3, open(folder + "/latest.json", "w"))  # noqa: SIM115
        lines.append(json.dumps(step))
        host_call(require_few_open, folder)
    json.dump(0, open(folder + "/latest.json", "w"))  # noqa: SIM115
    return lines


def steps_a_bar(w, folder, shown):
    pairs = zip(range(9), tqdm((x * 2 for x in w), file=shown, **EACH_TRIP))
    csv.writer(shown).writerows(pairs)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "function",
    [
        logs_and_checkpoints,
        bars,
        fails_a_check,
        never_closes,
        *later(raises_and_catches, steps_a_bar),
    ],
)
def test_the_world_is_left_as_plain_code_leaves_it(function, library, tmp_path):
    compiled, w = to_static(function), library.asarray(W)
    assert seen(compiled, w, tmp_path) == seen(function, w, tmp_path)
    assert seen(compiled, w * 2, tmp_path) == seen(function, w * 2, tmp_path)


def test_the_callers_files_and_bars_share_one_program():
    def epoch(w, bar, rows):
        for step in bar:
            rows.writerow([step, w[0] * step])
        return bar.n

    compiled = to_static(epoch)
    for _ in range(2):
        outcomes = []
        for function in (epoch, compiled):
            bar = tqdm(range(6), file=(shown := io.StringIO()), **EACH_TRIP)
            outcomes.append((function(W, bar, csv.writer(shown)), shown.getvalue()))
        assert outcomes[0] == outcomes[1]
    assert len(compiled.programs) == 1


def test_a_retry_neither_opens_a_file_again_nor_closes_it(tmp_path):
    def grows(x):
        with open(tmp_path / "log.txt", "a") as file, LOCK:
            file.write("begun ")
            items = []
            while x > 0:
                items.append(x := x - 1)
            file.write(f"{len(items)}")

    to_static(grows)(jnp.int32(300))
    assert (tmp_path / "log.txt").read_text() == "begun 300" and not LOCK.locked()


@pytest.mark.parametrize("library", LIBRARIES)
def test_ctrl_c_closes_and_releases(library, tmp_path):
    def interrupt_soon():
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()

    def spins(x):
        with open(tmp_path / "log.txt", "w") as file, LOCK:
            file.write("begun")
            host_call(interrupt_soon)
            while x > 0:
                x = x * 0.5 + 1
        return x

    with pytest.raises(KeyboardInterrupt) as _:  # Its traceback keeps the call's objects alive.
        to_static(spins)(library.float32(1))
    assert (tmp_path / "log.txt").read_text() == "begun" and not LOCK.locked()


def test_a_lock_protects_the_callers_state():
    counts = {"steps": 0}

    @to_static
    def count(x):
        time.sleep(0.001)
        with LOCK:
            counts["steps"] += 1
        return x

    threads = [threading.Thread(target=lambda: [count(1) for _ in range(10)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == {"steps": 30} and not LOCK.locked()


def test_a_lock_is_otherwise_taken_only_for_its_block():
    history, states = [], []

    @to_static
    def step(x):
        host_call(lambda: states.append(LOCK.locked()))
        with LOCK:
            host_call(lambda: states.append(LOCK.locked()))
            history.append(x + 1)
        host_call(lambda: states.append(LOCK.locked()))

    step(np.float64(1))
    assert states == [False, True, False] and history == [2] and not LOCK.locked()


@pytest.mark.parametrize("lock", [threading.Lock(), threading.RLock()], ids=["Lock", "RLock"])
def test_a_producer_does_not_wait_for_ever_for_a_lock_that_the_call_holds(lock, monkeypatch):
    monkeypatch.setattr(limits, "LOCK_SECONDS", 0.02)
    counts = {"made": 0, "used": 0}

    @to_static
    def consume(items):
        for item in items:
            with lock:
                counts["used"] += item

    def started(key):
        def produce():
            asked.wait()
            for item in (1, 2, 3, None):
                with lock:
                    counts[key] += 1
                waiting.put(item)

        waiting, asked = queue.Queue(), threading.Event()
        threading.Thread(target=produce, daemon=True).start()
        waiting.put(0), waiting.put(0), waiting.put(0)
        return iter(lambda: (waiting.empty() and asked.set(), waiting.get(timeout=9))[1], None)

    consume(started("made"))
    assert counts == {"made": 4, "used": 6}
    with pytest.raises(RunError, match="counts.*was changed while"):
        consume(started("used"))
    assert lock.acquire(timeout=9)


@long_only
def test_ctrl_c_ends_the_wait_for_a_lock():
    @to_static
    def waits():
        with LOCK:
            pass

    waits()
    with LOCK, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        waits()


def test_what_could_not_be_released_is_refused(tmp_path):
    def logs(x):
        with open(tmp_path / "log.txt", "w") as file:
            file.write("once")
        return x

    with pytest.raises(ConversionError, match="around the transformation"):
        to_static(jax.grad(logs))(1.0)
    with pytest.raises(ConversionError, match="Write `with lock:`"):
        to_static(lambda: LOCK.acquire())()
    assert not list(tmp_path.iterdir()) and not LOCK.locked()


def test_a_view_of_a_dict_takes_any_iterable():
    def missing(row):
        return row.keys() - ["a"], ("a", "c") & row.keys()

    assert to_static(missing)({"a": 1, "b": 2}) == ({"b"}, {"a"})
