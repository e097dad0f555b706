"""The function in version4.tostatic, which gives objects from its arena.

That file was written by `python tests/export/version4.py FILE`, with JAX 0.10.2. It stands for the
files that users have: never write it again.
"""

import sys

import jax.numpy as jnp
import numpy as np

import tostatic

WORDS = [f"word {n}" for n in range(40)]


def grouped(keys, log):
    groups = {}
    for key in keys:
        groups.setdefault(int(key), []).append((np.full(2, key), jnp.float32(key), None))
        log.append(groups[int(key)])
        groups[int(key)].append(WORDS[key])
    return groups


if __name__ == "__main__":
    tostatic.save(grouped, sys.argv[1], [np.arange(3), []])
