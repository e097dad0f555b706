"""Every row of the tables against NumPy, over dtypes, shapes, empty input, NaN and run-time sizes.

By default each function gets one of its calls: half of them in float64, and the rest in
another variant. With `TOSTATIC_LONG=1`, every call runs in every variant.
"""

from __future__ import annotations

import ctypes
import operator
import pathlib
import random
from typing import Any

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from tests.long_tier import LONG
from tests.numpy.table_harness import Compiled
from tostatic.errors import Refusal
from tostatic.numpy import scipy_rules
from tostatic.numpy.apply import QUERIES, ROWS, SELECTIONS, row_of
from tostatic.numpy.rules import Refused

VARIANTS = ["?", "u1", "i4", "i8", "u8", "f2", "f4", "c16", "empty", "padded"]
RUN_TIME_SIZED = {"x", "y", "m", "n", "b", "c", "j", "w", "o"}
SPECIAL = [np.nan, -np.inf, 0.0, np.inf, -0.0, 1.0, -1.0]


# Where JAX's function of the same name, or the plain formula, gives something else.
HARD = [
    ("average", "m, 1, returned=True, keepdims=True", "padded"),
    ("scipy.special.comb", "x, 2", "i8"),
    ("scipy.special.gammainc", "m, n", "i8"),
    ("trim_zeros", "x", "f8"),
    ("unique_all", "j", "empty"),
    ("convolve", "x, v", "f4"),
    ("gradient", "x, np.array([0, 1, 3, 4, 8])", "f4"),
    ("histogram", "m, 3", "c16"),
    ("less", "x, 2**70", "?"),
    ("round", "x, -1", "u8"),
    ("scipy.special.log_softmax", "x", "u8"),
    ("scipy.special.logsumexp", "x, b=y, return_sign=True", "padded"),
    ("trapezoid", "m, n", "u1"),
    ("unwrap", "x", "u1"),
]


def values_for(dtype: Any, rows: int = 5, seed: int = 0) -> dict[str, Any]:
    """Seed 0 is tame. 1 has negative numbers and bad indices, 2 a NaN, and 3 all oddities."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)

    def draw(*shape: int) -> np.ndarray:
        x = rng.uniform(-6 if seed else 0.6, 6, (2, *shape))
        x = x[0] + 1j * x[1] if dtype.kind == "c" else x[0]
        if dtype.kind in "biu":
            x = x > 2 if dtype.kind == "b" else np.rint(x).astype(int)
        x = np.array(x).astype(dtype)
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
        "f": seed % 2 == 0,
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
    new = {name for name in ("matvec", "vecmat") if not hasattr(np, name)}  # In NumPy 2.2.
    return [(name, text) for name, text in dict.fromkeys(calls) if name not in new]


def _cases() -> list[tuple[str, str, list[str]]]:
    if LONG:
        return [(name, text, ["f8", *VARIANTS]) for name, text in _calls()]
    texts: dict[str, list[str]] = {}
    for name, text in _calls():
        texts.setdefault(name, []).append(text)
    cases = []
    for name in texts:
        rng = random.Random(name)
        text, variant = rng.choice(texts[name]), "f8"
        if rng.random() < 0.5:
            text, variant = rng.choice(texts[name]), rng.choice(VARIANTS)
        is_idle = variant in ("empty", "padded") and RUN_TIME_SIZED.isdisjoint(parsed(text)[1])
        cases.append((name, text, ["f8" if is_idle else variant]))
    return cases + [(name, text, [variant]) for name, text, variant in HARD]


def _partitioned(result: Any, after: Any) -> Any:
    if result is not None and result.dtype == np.intp and after["x"].dtype != np.intp:
        result = after["x"][result]
    x = after["x"] if result is None else result
    return np.sort(x[:2]), x[2:3], np.sort(x[3:])


def _recomposed(result: Any, after: Any) -> Any:
    if not isinstance(result, tuple):
        return result
    u, s, vh = result
    return np.zeros_like(u), s, np.zeros_like(vh), u[:, : len(s)] * s @ vh[: len(s)]


# What NumPy leaves unspecified: a partition's order, the order of ties, signs of vectors.
VIEWS = {
    "partition": _partitioned,
    "argpartition": lambda result, after: _partitioned(after["x"][result], after),
    "argsort": lambda result, after: after["x"][result],
    "scipy.linalg.cho_factor": lambda result, _: (np.tril if result[1] else np.triu)(result[0]),
    "iinfo": lambda result, after: (result.min, result.max),
    "unique_values": lambda result, after: np.sort(result),
    **dict.fromkeys(["linalg.svd", "scipy.linalg.svd"], _recomposed),
    **dict.fromkeys(["empty", "empty_like", "ndarray"], lambda result, _: np.zeros_like(result)),
}


def parsed(text: str) -> tuple[Any, tuple[str, ...]]:
    """A function from values to the call's arguments, and the names that it uses."""
    code = compile(f"(lambda *args, **kwargs: (args, kwargs))({text})", text, "eval")
    return lambda values: eval(code, {"np": np}, dict(values)), code.co_names


def run(name: str, text: str, variant: str) -> None:
    call, used = parsed(text)
    dtype = "f8" if variant in ("empty", "padded") else variant
    if variant == "padded":
        samples = [values_for(dtype, rows, seed) for rows, seed in [(5, 0), (0, 0), (1, 1), (4, 2)]]
    else:
        samples = [values_for(dtype, 0 if variant == "empty" else 5, seed) for seed in range(4)]
    # LAPACK's answer to a NaN or an infinity depends on its build, and it may never return.
    if "linalg" in name and "norm" not in name or name == "polyfit":
        samples = samples[:2]
    # The largest integers cancel or overflow here, in another order than SciPy's.
    if name.endswith(("logsumexp", "expm_frechet")) and variant in ("i8", "u8"):
        samples = samples[:1]
    if name == "unique" and "axis" in text and variant == "f2":  # Here NumPy sorts NaN first.
        samples = samples[:2]
    samples = [{key: x[key] for key in used if key in x} for x in samples]
    padded = RUN_TIME_SIZED if variant == "padded" else ()
    if variant in ("empty", "padded") and not RUN_TIME_SIZED & set(samples[0]):
        return
    # SciPy factorises small integers in float32, even for a float64 result.
    tolerance = 1e-4 if "scipy.linalg" in name and variant in ("?", "u1") else None
    compiled = Compiled(_function(name), call, samples[0], padded)
    view = VIEWS.get(name.removeprefix("ndarray.")) if "stable" not in text else None
    for seed, values in enumerate(samples):
        try:
            compiled.compare(values, view, tolerance)
        except AssertionError as error:
            raise AssertionError(f"{variant}, sample {seed}: {error}\n{values}") from None


@pytest.mark.parametrize(("name", "text", "variants"), _cases(), ids=str)
def test_a_row_does_what_numpy_does(name: str, text: str, variants: list[str]) -> None:
    for variant in variants:
        try:
            run(name, text, variant)
        except Refusal as refusal:
            everyday = variant == "f8" or variant in ("i8", "f4") and "`out=`" not in refusal.what
            assert not everyday, f"{variant} is refused"


@pytest.mark.parametrize(
    ("name", "text"),
    [(name, "x") for name in ("max", "min", "nanmax", "argmax", "ptp", "median", "sort", "cumsum")]
    + [("matmul", "y, m"), ("isin", "x, y"), ("reshape", "m, (-1, 10)"), ("add", "x, m")],
)
def test_large_arrays(name: str, text: str) -> None:
    """XLA reduces these by other code, and NumPy is probed with smaller dummies."""
    call, used = parsed(text)
    values = {key: x for key, x in values_for("f8", 5000, 2).items() if key in used}
    Compiled(_function(name), call, values).compare(values)


@pytest.mark.parametrize(
    ("name", "text", "x"),
    [
        ("divide", "x, 49", 49.0 * np.arange(100)),
        ("log2", "x", 2.0 ** np.arange(100)),
        ("log10", "x", 10.0 ** np.arange(20)),
        ("exp2", "x", np.arange(100.0)),
        ("power", "3, x", np.arange(100)),
    ],
)
def test_whole_results_are_exact(name: str, text: str, x: np.ndarray) -> None:
    Compiled(_function(name), parsed(text)[0], {"x": x}).compare({"x": x}, tolerance=0)


def test_a_run_time_size_may_match_a_constant_array() -> None:
    run("add", "np.arange(5), x", "padded")


def test_staging_a_fit_prints_nothing(capfd: Any) -> None:
    Compiled(np.polyfit, parsed("x, x, 1")[0], {"x": np.arange(5.0)})
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr() == ("", "")


def test_every_row_is_tried() -> None:
    rows = {**ROWS, **scipy_rules.imported()[0], **scipy_rules.imported()[1]}
    served = {function for function, row in rows.items() if not isinstance(row, Refused)}
    assert not {*served, *QUERIES, *SELECTIONS} - {_function(name) for name, _ in _calls()}
    assert all(row_of(function) for function in served)
