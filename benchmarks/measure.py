"""Takes every measure of docs/performance.md, prints them as Markdown, and draws the chart.

`--write` also puts the tables and the chart into docs/. With a GPU, it times the models alone.
"""

import argparse
import contextlib
import copy
import importlib.metadata
import os
import platform
import re
import statistics
import time
import tracemalloc
from pathlib import Path

import analysis
import jax
import laboratory
import methods
import modelling
import numpy as np
import overheads
import scientific
import structures
from speed import everyday, kernels, models

from tostatic import to_static

DOCS = Path(__file__).parents[1] / "docs"
OTHERS = {"python": "plain Python", "lax": "hand-written lax", "numba": "Numba"}


def contenders(module, name):
    plain = getattr(module, name)
    found = {"tostatic": to_static(plain)}
    if port := getattr(module, f"{name}_lax", None):
        found["lax"] = jax.jit(port) if module is models else with_x64(jax.jit(port))
    if module is not models:
        found["numba"] = importlib.import_module("numba").njit(plain)
    return found


def with_x64(function):
    def call(*args):
        with jax.enable_x64(True):
            return function(*args)

    return call


def race(plain, functions, args, tolerance, rounds):
    """Seconds for each contender's first call and fastest call. Results must match plain's."""

    def timed(function):
        start = time.perf_counter()
        result = np.asarray(function(*args))
        return time.perf_counter() - start, result

    (first, expected), (second, _) = timed(plain), timed(plain)
    row = {"python": min(first, second)}
    for who, function in functions.items():
        row[f"{who} first"], result = timed(function)
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, err_msg=who)
    for _ in range(rounds):
        for who, function in functions.items():
            row[who] = min(row.get(who, np.inf), timed(function)[0])
    return row


def programs(module, rounds):
    tolerance = 1e-3 if module is models else 1e-7
    return {
        name: race(getattr(module, name), contenders(module, name), args, tolerance, rounds)
        for name, args in module.inputs().items()
    }


def ordinary(module, tolerance=1e-7):
    """Each program's times, and the most memory that a warm call takes, plain and compiled."""

    def peak(function, args):
        args = copy.deepcopy(args)
        tracemalloc.start()  # NumPy tells it of every array, and a kernel's arrays are NumPy's.
        function(*args)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    from speed import run_everyday  # It needs Numba, which a run on a GPU does not.

    rows = {}
    for plain, args in module.programs():
        row = rows[plain.__name__] = run_everyday.measure(plain, args, tolerance)
        (compiled := to_static(plain))(*copy.deepcopy(args))
        row["python"] = row.pop("plain")
        row["memory"] = peak(compiled, args) / (2 * peak(plain, args) + 10**7)
    return rows


def gpt2_row(rounds):
    """32 greedy tokens from a model of distilgpt2's size, with random weights."""
    import gpt2_port
    from gpt2 import gpt2

    config = gpt2.Config()
    args = gpt2.random_weights(config), config, jax.numpy.arange(8), 32
    functions = {"tostatic": gpt2.generate, "lax": gpt2_port.generate}
    return race(gpt2.generate.__wrapped__, functions, args, 0, rounds)


def ratios(rows, other, ours="tostatic"):
    return [row[other] / row[ours] for row in rows.values() if other in row]


def summary(rows, other, ours="tostatic"):
    found = ratios(rows, other, ours)
    mean = statistics.geometric_mean(found)
    return f"geometric mean {mean:.2f}, worst {min(found):.2f} ({len(found)} programs)"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def times_table(rows):
    columns = OTHERS | {"tostatic": "tostatic"}
    columns |= {"numba first": "Numba, first call", "tostatic first": "tostatic, first call"}
    columns = {key: title for key, title in columns.items() if ratios(rows, key)}

    def cell(seconds):
        return "" if seconds is None else f"{seconds * 1e3:.{2 if seconds < 0.1 else 0}f}"

    cells = [[name, *(cell(row.get(key)) for key in columns)] for name, row in rows.items()]
    return table(["milliseconds", *columns.values()], cells)


def targets_table(ported, own, common, others):
    first_calls = summary(ported, "numba first", "tostatic first")
    memory = max(row["memory"] for row in (common | others).values())
    rows = [
        [
            "loop nests and models, against hand-written `lax`",
            "mean 3.0, worst 0.9",
            summary(ported, "lax"),
        ],
        ["the same, against Numba", "mean 1.2, worst 0.6", summary(ported, "numba")],
        ["`scientific.py`, against Numba", "", summary(own, "numba")],
        ["all those, against plain Python", "worst 0.9", summary(ported | own, "python")],
        ["`everyday.py`, against plain", "worst 0.9", summary(common, "python")],
        ["the same, against Numba", "mean 1.0", summary(common, "numba")],
        ["the other ordinary programs, against plain", "worst 0.9", summary(others, "python")],
        ["the same, against Numba", "", summary(others, "numba")],
        ["their peak memory, over twice plain's plus 10 MB", "at most 1", f"worst {memory:.2f}"],
        ["speed of the first call against Numba's", "mean 2.0", first_calls],
        *([title, target, measure()] for title, target, measure in overheads.MEASURES),
    ]
    return table(["measure", "target", "measured"], rows)


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    device = f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores"
    if jax.default_backend() != "cpu":
        device = jax.devices()[0].device_kind
    versions = [f"Python {platform.python_version()}"]
    for name in ("jax", "numpy", "numba", "flax"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return f"Measured on {device}, with {', '.join(versions)}."


def draw(rows, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(9, 4.2), layout="constrained").subplots()
    bars = {"lax": "#b0b7c0", "numba": "#e0a030", "tostatic": "#1f66c1"}
    for offset, (who, colour) in enumerate(bars.items(), -1):
        heights = [row["python"] / row.get(who, np.nan) for row in rows.values()]
        positions = np.arange(len(rows)) + 0.27 * offset
        axes.bar(positions, heights, 0.27, color=colour, label=OTHERS.get(who, who), log=True)
    axes.axhline(1, color="black", linewidth=0.7)
    axes.set_xticks(range(len(rows)), rows, rotation=35, ha="right")
    axes.set_ylabel("times as fast as plain Python")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=3, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    axes.figure.savefig(path, dpi=110, facecolor="white")


def write_section(name, text):
    page, start, end = DOCS / "performance.md", f"<!-- {name} -->\n", f"\n<!-- end of {name} -->"
    before, rest = page.read_text().split(start)
    page.write_text(before + start + text + end + rest.split(end)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="warm calls of each contender")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()

    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")  # So that results compare.
        rows = programs(models, options.rounds) | {"gpt2": gpt2_row(options.rounds)}
        parts = [machine(), times_table(rows)]
    else:
        ported = programs(kernels, options.rounds) | programs(models, options.rounds)
        own = programs(scientific, options.rounds)
        common, others = ordinary(everyday), ordinary(analysis) | ordinary(modelling)
        others |= ordinary(methods) | ordinary(laboratory, 1e-3)  # That has float32.
        parts = [machine(), targets_table(ported, own, common, others)]
        parts += [times_table(ported | own), times_table(common | others)]
        parts.append(table(structures.HEADINGS, structures.rows()))
        draw(ported, (DOCS if options.write else Path()) / "performance.png")
    print(text := "\n\n".join(parts))
    if options.write:
        write_section("cpu" if jax.default_backend() == "cpu" else "gpu", text)


if __name__ == "__main__":
    main()
