"""The function in version3.tostatic, which handles Ctrl-C and follows its caller's error modes.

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


if __name__ == "__main__":
    tostatic.save(shrink, sys.argv[1], [np.float64(1)])
