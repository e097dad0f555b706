"""The function in version5.tostatic, which has a mask along an open axis, and a list with no bound.

That file was written by `python tests/export/version5.py FILE`, with JAX 0.10.2 and Python 3.11. It
stands for the files that users have: never write it again.
"""

import sys

import numpy as np

import tostatic
from tostatic.base import limits

LEAST = np.array(1e-30)
HALVE = lambda x: x / 2  # noqa: E731


def trail(step, x):
    totals, total = [], x[x > 0].sum()
    while total > LEAST:
        totals.append(total := step(total))
    return totals


if __name__ == "__main__":
    limits.GROWTH_BYTES = 2**13  # So that the file holds few programs.
    specs = [HALVE, tostatic.InputSpec([None], "float64")]
    tostatic.save(trail, sys.argv[1], specs, platforms=["cpu"])
