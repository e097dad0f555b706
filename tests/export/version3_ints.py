"""The generator in version3_ints.tostatic, whose state is an int of 128 bits.

That file was written by `python tests/export/version3_ints.py FILE`, with JAX 0.10.2. It stands for
the files that users have: never write it again.
"""

import sys

import numpy as np

import tostatic


class Generator:
    def __init__(self):
        self.state = 42

    def step(self, increment):
        self.state = (self.state * 0x2360ED051FC65DA44385DF649FCCF645 + int(increment)) % 2**128
        return self.state


if __name__ == "__main__":
    tostatic.save(Generator().step, sys.argv[1], [np.int64(1)])
