"""Loops that update an array, and the text that XLA compiles them to."""

import jax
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


def swaps(x):
    a = x.copy()
    for i in range(999):
        if a[i] > a[i + 1]:
            a[i], a[i + 1] = a[i + 1], a[i]
    return a


def swaps_far_apart(x):
    for i in range(999):
        j = int(x[i]) * 9
        x[i], x[j] = x[j], x[i]


def updates_in_a_costly_arm(x):
    a = x.copy()
    for i in range(990):
        if a[i] > 9:
            for j in range(i, i + int(x[i]) // 2):
                a[j] -= 1
    return a


def sweeps_two_arrays(x):
    a, b = x + 1, x.copy()
    for i in range(1, 1000, 2):
        for j in (i - 1, i):
            a[j] = max(a[j - 1], b[j])
            b[j] -= min(a[j], b[j - 1])
    return a, b


def reads_one_element_twice(x):
    a = x.copy()
    for i in range(1, 1000):
        a[i] = min(a[i - 1], a[i], a[i // 2]) + 1
    return a


def stores_before_a_nested_continue(x):
    a, total = x.copy(), 0.0
    for i in range(1, 1000):
        if x[i] > 6:
            total += 1
        elif x[i] > 2:
            a[i] = a[i - 1]
            continue
        total *= 0.5
    return a, total


def swaps_in_jax(x):
    for i in range(999):
        if x[i] > x[i + 1]:
            x = x.at[i].set(x[i + 1]).at[i + 1].set(x[i])
    return x


UPDATES = [
    swaps,
    swaps_far_apart,
    rotates_until_it_returns,
    keeps_a_read_across_an_inner_loop,
    updates_in_a_costly_arm,
    sweeps_two_arrays,
    stores_before_a_nested_continue,
    reads_one_element_twice,
]


def compiled_text(function, *args):
    return to_static(function).lower(*args).compile().as_text()


def total_of(function):
    def total(x):
        result = function(x := x.copy())
        return (x if result is None else jax.tree.leaves(result)[0])[::2].sum()

    return to_static(total, arrays="numpy")
