"""Generated arithmetic, compared to the bit.

A long run: `python -m tests.generator.test_arithmetic 1000 [first seed]`.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tests.generator import arithmetic
from tests.long_tier import LONG


def difference(expected, found):
    for position, (want, got) in enumerate(zip(expected, found, strict=True)):
        if (type(want), want.dtype, want.shape) != (type(got), got.dtype, got.shape):
            return f"result {position} is {got!r}, not {want!r}"
        want, got = (np.asarray(x).astype(np.float64).ravel() for x in (want, got))
        # Which zero `maximum` gives is left open, so a zero's sign is seen only by dividing.
        if (wrong := np.flatnonzero((want != got) & ~(np.isnan(want) & np.isnan(got)))).size:
            return f"result {position}[{wrong[0]}] is {got[wrong[0]]!r}, not {want[wrong[0]]!r}"
    return None


def compiled(function, arguments, path):
    return tostatic.to_static(function)


def saved(function, arguments, path):
    tostatic.save(function, path.with_suffix(".saved"), arguments, platforms=["cpu"])
    return tostatic.load(path.with_suffix(".saved"))


def beneath_jit(function, arguments, path):
    return jax.jit(tostatic.to_static(function))


def verdict(seed, folder):
    """What differs, or None."""
    program, path = arithmetic.program(seed), Path(folder) / f"arithmetic_{seed}.py"
    path.write_text(program.source)
    function, is_jax = runpy.run_path(str(path))["f"], program.library != "numpy"
    way, other = [compiled, compiled, saved, beneath_jit if is_jax else compiled][seed % 4], None
    for call in range(3):
        arguments = [jnp.asarray(x) if is_jax else x for x in program.arguments(call)]
        with np.errstate(all="ignore"):
            expected = function(*arguments)
        other = other or way(function, arguments, path)
        if found := difference(expected, other(*arguments)):
            kind = f"{way.__name__}, {program.dtype}[{program.size}], call {call}"
            return f"{kind}: {found}\n{program.source}"
    return None


@pytest.mark.parametrize("seed", range(24 if LONG else 10))
def test_every_bit_agrees(seed, either_way, tmp_path):
    assert verdict(seed, tmp_path) is None


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    wrong = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            if found := verdict(seed, folder):
                wrong += 1
                print(f"## {seed}: {found}", flush=True)
    print(f"## {wrong} of {count} differ")
    sys.exit(bool(wrong))
