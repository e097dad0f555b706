"""The functions in version6.tostatic: one keeps subnormals, and one has state of several forms.

That file was written by `python tests/export/version6.py FILE`, with JAX 0.10.2 and Python 3.11. It
stands for the files that users have: never write it again.
"""

import sys

import jax.numpy as jnp
import numpy as np

import tostatic
from tostatic.base import limits
from tostatic.runtime import donation


def posterior(scores):
    weights = np.exp(scores)
    return weights / weights.sum()


class Cache:
    def __init__(self):
        self.rows, self.first, self.order = jnp.zeros((4, 2)), None, []

    def store(self, at, row):
        self.rows = self.rows.at[at].set(row)
        self.first = at if self.first is None else self.first
        self.order.append(at)
        return self.first, sum(self.order)


if __name__ == "__main__":
    # So that the file holds few programs, and a small cache.
    limits.LARGER_PROGRAMS, limits.CHECKED_OPS = 1, 0
    donation.LEAST_EACH = donation.LEAST_IN_ALL = 1
    functions = {"posterior": posterior, "store": Cache().store}
    specs = {"posterior": [tostatic.InputSpec([None], "float64")], "store": [0, jnp.ones(2)]}
    tostatic.save(functions, sys.argv[1], specs, platforms=["cpu"])
