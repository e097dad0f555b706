"""The functions in version3.tostatic, which handle Ctrl-C, follow error modes and give views.

That file was written by `python tests/export/version3.py FILE`, with JAX 0.10.2. It stands for the
files that users have: never write it again.
"""

import sys

import numpy as np

import tostatic


def shrink(x):
    try:
        while x > 1:
            x = min(x * x, x / 2)
    except (FloatingPointError, KeyboardInterrupt):
        return -x
    return x


def rows(x):
    return x.reshape(-1, 3)


if __name__ == "__main__":
    specs = {"shrink": [np.float64(1)], "rows": [tostatic.InputSpec([None, 6], "float64")]}
    tostatic.save({"shrink": shrink, "rows": rows}, sys.argv[1], specs)
