"""The function in version2.tostatic, whose loop Ctrl-C can stop.

That file was written by `python tests/export/version2.py FILE`, with JAX 0.10.2. It stands for the
files that users have: never write it again.
"""

import sys

import tostatic


def descend(state):
    while state[0] != 1:
        state[0] = state[0] // 2 if state[0] % 2 == 0 else 3 * state[0] + 1
        state[1] += 1
    return state[1]


if __name__ == "__main__":
    tostatic.save(descend, sys.argv[1], [tostatic.InputSpec([2], "int64")])
