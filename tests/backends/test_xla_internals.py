"""XLA ignores an attribute that it does not know, so each is tested by what it does to the code."""

import re

import jax
import numpy as np
from jax import lax

from tostatic.backends.xla import in_place, small_calls

X = np.ones(5000, np.float32)


def compiled(function):
    return jax.jit(function).lower(X).compile().as_text()


def test_a_fence_is_not_fused_through():
    def fusions(between):
        return len(re.findall(r" fusion\(", compiled(lambda x: between(x + 1) * x)))

    assert (fusions(lambda x: x), fusions(in_place.after)) == (1, 2)


def test_a_small_call_is_not_inlined():
    def loop(x):
        return lax.fori_loop(0, x.size, lambda i, x: x * x[i], x)

    kernel = compiled(lambda x: small_calls.as_one(lambda: loop(x), x))
    assert re.search(r' call\(.*to_apply=%whole.*xla_cpu_small_call="true"', kernel)


def test_xla_marks_its_own_small_loops_in_the_same_way():
    def tiny(x):
        return lax.while_loop(lambda total: total < 99, lambda total: total * 2 + 1, x[0])

    assert 'xla_cpu_small_call="true"' in compiled(tiny)
