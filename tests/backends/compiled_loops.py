"""Loops that update an array, and the text that XLA compiles them to."""

import numpy as np

from tostatic import to_static

X = np.arange(1000.0) * 7 % 11


def rotates_until_it_returns(x):
    a, i = x.copy(), 0
    while i < 998:
        if a[i] > 50:
            return a
        a[i], a[i + 1], a[i + 2] = a[i + 2], a[i], a[i + 1]
        i += 1
    return -a


def keeps_a_read_across_an_inner_loop(x):
    a = x.copy()
    for i in range(1, 1000):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


def compiled_text(function, *args):
    return to_static(function).lower(*args).compile().as_text()
