"""Every row of the tables against NumPy, over dtypes, shapes, empty input, NaN and run-time sizes.

By default each call runs in float64, and a third of them in one other variant. With
`TOSTATIC_WIDE=1`, each runs in every variant.
"""

from __future__ import annotations

import operator
import os
import pathlib
import zlib
from typing import Any

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from table_harness import Compiled

from tostatic.errors import Refusal
from tostatic.numpy import scipy_rules
from tostatic.numpy.apply import QUERIES, ROWS, row_of
from tostatic.numpy.rules import Refused

WIDE = os.environ.get("TOSTATIC_WIDE") == "1"
VARIANTS = ["?", "u1", "i4", "i8", "u8", "f2", "f4", "c16", "empty", "padded"]
RUN_TIME_SIZED = "x y m n b c j w o".split()
SPECIAL = [np.nan, -np.inf, 0.0, np.inf, -0.0, 1.0, -1.0]


def values_for(dtype: Any, rows: int = 5, seed: int = 0) -> dict[str, Any]:
    """Seed 0 is tame. 1 has negative numbers and indices out of range, 2 a NaN, and 3 all oddities."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)

    def draw(*shape: int) -> np.ndarray:
        x = rng.uniform(-6 if seed else 0.6, 6, (2, *shape))
        x = x[0] + 1j * x[1] if dtype.kind == "c" else x[0]
        x = np.array(x if dtype.kind in "fc" else np.rint(x).astype(int) if dtype != bool else x > 2)
        x = x.astype(dtype)
        if seed > 1 and x.size and dtype.kind == "f" or seed == 2 and x.size and dtype.kind == "c":
            x.flat[1 % x.size] = np.nan
        if seed == 3 and dtype.kind in "iuf":
            odd = SPECIAL if dtype.kind == "f" else [0, np.iinfo(dtype).min, np.iinfo(dtype).max]
            x = np.where(rng.random(shape) < 0.7, rng.choice(np.array(odd, dtype), shape), x)
        return x

    shapes = {"x": [rows], "y": [rows], "v": [3], "m": [rows, 4], "n": [rows, 4], "q": [3, 3]}
    values: dict[str, Any] = {name: draw(*shape) for name, shape in shapes.items()}
    return values | {
        "p": np.array([[9, 0, 1], [2, 7, 1], [0, 3, 8]]).astype(dtype),
        "t": draw(2, 3, 4),
        "s": draw()[()],
        "z": draw(),
        "b": rng.random(rows) < 0.6,
        "c": rng.random((rows, 4)) < 0.6,
        "i": np.array([[2, 0, 2], [1, 7, 0], [0, -1, 1], [0, 1, 2]][seed]),
        "j": rng.integers(0, 4 + (seed == 1), (rows, 4)),
        "e": np.array([0, 1, 3, 5]),
        "h": np.array([5, 200], np.uint8),
        "w": rng.uniform(0.5, 4, rows),
        "u": np.array([0.0, 0.4, 0.9]),
        "o": np.full(rows, 7.0),
        "o4": np.arange(4.0),
        "k": [2, 300, -1, 0][seed],
        "r": [0.75, 2.5, -1.5, np.nan][seed],
    }


def _function(name: str) -> Any:
    if name == "operator.pow":
        return operator.pow
    return operator.attrgetter(name.removeprefix("scipy."))(scipy if "scipy" in name else np)


def _calls() -> list[tuple[str, str]]:
    calls = []
    for line in pathlib.Path(__file__).with_name("calls.txt").read_text().splitlines():
        if not line.startswith("#"):
            names, _, texts = line.partition(": ")
            calls += [(name, text) for name in names.split() for text in texts.split(" | ")]
    # A method that shares its function's row needs one call, to show that the order agrees.
    for method in ROWS:
        shares = ROWS[method] is ROWS.get(getattr(np, method.__name__, None))
        if getattr(method, "__objclass__", None) is np.ndarray and shares:
            texts = [text for name, text in calls if name == method.__name__ and text[0] != "["]
            calls.append((f"ndarray.{method.__name__}", texts[:2][-1]))
    for prefix, rows in [("", ROWS), ("scipy.special.", scipy_rules.imported()[0])]:
        for ufunc, row in rows.items():
            if callable(row):
                name = prefix + {"psi": "digamma"}.get(ufunc.__name__, ufunc.__name__)
                calls.append((name, ", ".join(["m", "n", "s"][: ufunc.nin])))
    return list(dict.fromkeys(calls))


def _partitioned(result: Any, after: Any) -> Any:
    if result is not None and result.dtype == np.intp and after["x"].dtype != np.intp:
        result = after["x"][result]
    x = after["x"] if result is None else result
    return np.sort(x[:2]), x[2], np.sort(x[3:])


# What NumPy leaves unspecified: a partition's order, the order of ties, signs of vectors.
VIEWS = {
    "partition": _partitioned,
    "argpartition": lambda result, after: _partitioned(after["x"][result], after),
    "argsort": lambda result, after: (result.dtype.str, np.sort(result, None))
    if "x" not in after
    else after["x"][result],
    "empty_like": lambda result, after: np.zeros_like(result),
}


def run(name: str, text: str, variant: str) -> None:
    code = compile(f"(lambda *args, **kwargs: (args, kwargs))({text})", name, "eval")
    dtype = "f8" if variant in ("empty", "padded") else variant
    if variant == "padded":
        samples = [values_for(dtype, rows, seed) for rows, seed in [(5, 0), (0, 0), (1, 1), (4, 2)]]
    else:
        samples = [values_for(dtype, 0 if variant == "empty" else 5, seed) for seed in range(4)]
    # LAPACK's answer to a NaN or an infinity depends on its build, and it may never return.
    samples = samples[:2] if "linalg" in name and "norm" not in name or name == "polyfit" else samples
    samples = [{key: x[key] for key in code.co_names if key in x} for x in samples]
    padded = RUN_TIME_SIZED if variant == "padded" else ()
    if variant in ("empty", "padded") and not set(RUN_TIME_SIZED) & set(samples[0]):
        return
    call = lambda values: eval(code, {"np": np}, dict(values))  # noqa: E731
    compiled = Compiled(_function(name), call, samples[0], padded)
    view = VIEWS.get(name.removeprefix("ndarray.")) if "stable" not in text else None
    for seed, values in enumerate(samples):
        try:
            compiled.compare(values, view)
        except AssertionError as error:
            raise AssertionError(f"{variant}, sample {seed}: {error}\n{values}") from None


@pytest.mark.parametrize(("name", "text"), _calls())
def test_a_row_does_what_numpy_does(name: str, text: str) -> None:
    if not hasattr(np, name) and name in ("matvec", "vecmat"):
        pytest.skip("new in NumPy 2.2")
    run(name, text, "f8")
    lot = zlib.crc32(f"{name}{text}".encode()) % (3 * len(VARIANTS))
    for variant in VARIANTS if WIDE else VARIANTS[lot : lot + 1]:
        try:
            run(name, text, variant)
        except Refusal:
            assert variant not in ("i8", "f4"), "an everyday dtype is refused"


def test_every_row_is_tried() -> None:
    rows = {**ROWS, **scipy_rules.imported()[0], **scipy_rules.imported()[1]}
    served = {function for function, row in rows.items() if not isinstance(row, Refused)}
    assert not (served | QUERIES) - {_function(name) for name, _ in _calls()}
    assert all(row_of(function) for function in served)
