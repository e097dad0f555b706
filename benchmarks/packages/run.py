"""Try batches of functions from public packages, unchanged, against their plain selves.

    python benchmarks/packages/run.py [BATCH ...] [-k NAME] [--plain] [-v]

A batch is a file here. Its `PACKAGES` are installed by name into `.site`, beside our NumPy and
SciPy. Its `cases()` gives each function, with what makes its arguments from a random generator.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import io
import json
import random
import runpy
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
SITE = HERE / ".site"
sys.path += [str(SITE), str(HERE.parents[1])]

from tests.conformance import harness  # noqa: E402

SEEDS = (0, 1, 2)
PATIENCE = 60  # Seconds of the processor's time, for all the calls of one function.
TOLERANCE = 1e-6  # Solvers and filters amplify the rounding of a sum.
Maker = Callable[[np.random.Generator], tuple]


def install(requirements: list[str]) -> None:
    found = {path.name.lower() for path in SITE.glob("*.dist-info")}
    folder = {x: x.replace("-", "_").replace("==", "-").lower() for x in requirements}
    if missing := [x for x in requirements if f"{folder[x]}.dist-info" not in found]:
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(SITE)]
        subprocess.run([*pip, *missing], check=True)


def arguments(make: Maker, seed: int) -> tuple:
    np.random.seed(seed)
    random.seed(seed)
    return make(np.random.default_rng(seed))


def observe(function: Callable, make: Maker, seed: int) -> tuple[object, Exception | None]:
    """Its result, exception, prints and writes, and how far it has moved the random states."""
    case = harness.Case(tuple, watch=lambda: (np.random.random(), random.random()))
    seen, error = harness.observe(function, arguments(make, seed), case)
    return comparable(seen), error


def comparable(seen: object) -> object:
    """A subclass of arrays may have an arithmetic of its own, so it is taken apart."""
    if isinstance(seen, dict):
        return {key: comparable(value) for key, value in seen.items()}
    if not isinstance(seen, harness.Array) or type(array := seen.value) is np.ndarray:
        return seen
    data = np.asarray(array.filled(0) if np.ma.isMaskedArray(array) else array)
    return harness.snapshot((type(array).__name__, data, np.ma.getmask(array)))


def seconds(function: Callable, make: Maker) -> float:
    args = arguments(make, SEEDS[-1])
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        with contextlib.suppress(Exception):  # Both have been seen to raise alike.
            function(*args)
        return time.perf_counter() - start


def judge(plain: Callable, make: Maker, only_plain: bool) -> dict:
    import tostatic

    if only_plain:
        (first, error), (again, _) = (observe(plain, make, SEEDS[0]) for _ in range(2))
        flaw = error or next(harness.differences(first, again, "a second call", TOLERANCE), None)
        return {"verdict": "invalid", "why": repr(flaw)} if flaw else {"verdict": "valid"}
    compiled, start = tostatic.to_static(plain), time.perf_counter()
    for seed in SEEDS:
        got, error = observe(compiled, make, seed)  # First, so that it finds no cache filled.
        want, _ = observe(plain, make, seed)
        if isinstance(error, tostatic.ToStaticError):
            is_fault = isinstance(error, tostatic.InternalError)
            return {"verdict": "crashed" if is_fault else "refused", "why": str(error)}
        if difference := next(harness.differences(want, got, "call", TOLERANCE), None):
            return {"verdict": "wrong", "why": f"{difference} {error or ''}"}
    row = {"verdict": "right", "first": time.perf_counter() - start}
    rounds = [(seconds(plain, make), seconds(compiled, make)) for _ in range(7)]
    return row | dict(zip(("plain", "compiled"), map(min, zip(*rounds))))


def work(options: argparse.Namespace) -> None:
    """Judge the cases from a position on. One that stalls ends the process."""
    warnings.simplefilter("ignore")
    cases = runpy.run_path(options.batches[0])["cases"]()
    chosen = [(name_of(f), f, make) for f, make in cases]
    chosen = [x for x in chosen if any(word in x[0] for word in options.k.split(","))]
    for name, function, make in chosen[options.start :]:
        print(json.dumps({"name": name}), flush=True)
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        signal.alarm(5 * PATIENCE)
        print(json.dumps({"name": name} | judge(function, make, options.plain)), flush=True)


def name_of(function: Callable) -> str:
    name = getattr(function, "__qualname__", type(function).__name__)
    if name.startswith("cases.<locals>."):  # A few lines, as a user of the package writes them.
        return function.__name__
    return f"{function.__module__.partition('.')[0]}.{name}"


def run(batch: Path, options: argparse.Namespace) -> list[dict]:
    install(runpy.run_path(str(batch))["PACKAGES"].split())
    rows: list[dict] = []
    while True:
        command = [sys.executable, __file__, str(batch), f"--start={len(rows)}", f"-k={options.k}"]
        command += ["--plain"] * options.plain
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            begun = None
            for row in (json.loads(line) for line in worker.stdout if line.startswith('{"name"')):
                if (begun := None if "verdict" in row else row) is None:
                    rows.append(show(row, options.v))
        if begun is None:
            return rows
        has_stalled = -worker.returncode in (signal.SIGPROF, signal.SIGALRM)
        rows.append(show(begun | {"verdict": "stalled" if has_stalled else "crashed"}, options.v))


def is_slower(row: dict) -> bool:
    return row.get("compiled", 0) > 1.1 * row.get("plain", 0) + 15e-6


def show(row: dict, is_verbose: bool) -> dict:
    note = row.get("why", "") if is_verbose else row.get("why", "").partition("\n")[0]
    if "plain" in row:
        note = f"{row['plain'] * 1e6:9.0f} us plain {row['compiled'] * 1e6:9.0f} us compiled"
        note += f"  first calls {row['first']:4.1f} s" + "  slower" * is_slower(row)
    print(f"{row['name']:48} {row['verdict']:8} {note}", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", nargs="*", default=sorted(HERE.glob("batch*.py")))
    parser.add_argument("-k", default="", help="only names with one of these words, by commas")
    parser.add_argument("-v", action="store_true", help="show each refusal in full")
    parser.add_argument("--plain", action="store_true", help="only check that the cases repeat")
    parser.add_argument("--start", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start is not None:
        return work(options)
    for batch in map(Path, options.batches):
        rows = run(batch, options)
        counts = collections.Counter(row["verdict"] for row in rows).most_common()
        summary = ", ".join(f"{count} {verdict}" for verdict, count in counts)
        print(f"{batch.stem}: of {len(rows)}, {summary}; {sum(map(is_slower, rows))} slower")


if __name__ == "__main__":
    main()
