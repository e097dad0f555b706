"""Compile a plain NumPy algorithm, print its Program, and time it with the switch on and off.

    python examples/quickstart.py

It needs only tostatic.
"""

import time

import numpy as np

from tostatic import enable_to_static, to_static


@to_static
def longest_increasing(values):
    """The length of the longest increasing subsequence, by patience sorting."""
    tails = np.zeros_like(values)
    length = 0
    for value in values:
        low, high = 0, length
        while low < high:
            middle = (low + high) // 2
            if tails[middle] < value:
                low = middle + 1
            else:
                high = middle
        tails[low] = value
        if low == length:
            length += 1
    return length


def timed(values):
    start = time.perf_counter()
    result = longest_increasing(values)
    return result, (time.perf_counter() - start) * 1000


def main():
    values = np.random.default_rng(0).random(200_000)
    _, first = timed(values)
    print(longest_increasing.get_program(values), end="\n\n")

    result, compiled = min(timed(values) for _ in range(3))
    with enable_to_static(False):
        expected, plain = min(timed(values) for _ in range(3))
    assert result == expected
    print(f"first call  {first:8.1f} ms  (compiles)")
    print(f"switch on   {compiled:8.1f} ms  gives {result}")
    print(f"switch off  {plain:8.1f} ms  gives {expected}")
    print(f"The results agree, and the compiled function is {plain / compiled:.0f} times faster.")


if __name__ == "__main__":
    main()
