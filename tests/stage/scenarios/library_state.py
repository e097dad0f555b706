"""Generators, caches, iterators and settings that libraries keep."""

import copy
import functools
import itertools
import random
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from tests.stage.changes import around, vector
from tests.stage.scenario import refused, scenario


@refused("bit_generator")
def the_state_of_a_generator(compiled):
    s = SimpleNamespace(r=np.random.default_rng(0), ck=None)

    def f(x):
        y = x + s.r.normal(size=3)
        s.ck = s.r.bit_generator.state
        return y

    compiled(f)(vector())
    return s.ck == s.r.bit_generator.state


@refused("copy of a random generator")
def a_copy_of_a_generator(compiled):
    def f(x):
        r = np.random.default_rng(1)
        q = copy.deepcopy(r)
        return (r.random(), q.random())

    return compiled(f)(vector())


@scenario
def a_subclass_of_random(compiled):

    class R(random.Random):
        def __init__(s):
            super().__init__(5)

    r = R()

    def f(x):
        return r.uniform(0, 4)

    return around(compiled, f, lambda: 0)


@scenario
def default_rng_of_a_generator(compiled):

    def f(x, r):
        r2 = np.random.default_rng(r)
        return (r2.random(), r2 is r)

    r = np.random.default_rng(0)
    return (compiled(f)(vector(), r), r)


@scenario
def a_memoised_function_comes_to_raise(compiled):
    s = SimpleNamespace(bad=False)

    @functools.lru_cache(None)
    def tab(k):
        if s.bad:
            raise KeyError(k)
        return 2.0

    def f(x):
        try:
            return x * tab("a")
        except KeyError:
            return x

    def ch():
        s.bad = True
        tab.cache_clear()

    return around(compiled, f, ch)


@scenario
def a_memoised_function_ceases_to_raise(compiled):
    s = SimpleNamespace(bad=True)

    @functools.lru_cache(None)
    def tab(k):
        if s.bad:
            raise KeyError(k)
        return 2.0

    def f(x):
        try:
            return x * tab("a")
        except KeyError:
            return x

    return around(compiled, f, lambda: setattr(s, "bad", False))


@refused("NNX object")
def a_write_to_a_module_beneath_grad(compiled):
    from flax import nnx

    class M(nnx.Module):
        def __init__(s):
            s.n = nnx.Variable(jnp.zeros(()))

    m = M()

    def f(m, x):

        def loss(x):
            m.n[...] += 1
            return (x * x).sum()

        return jax.grad(loss)(x)

    return compiled(f)(m, jnp.ones(2))


@scenario
def groupby_reads_no_further_than_it_must(compiled):

    def f(k):

        def key(v):
            print("key")
            return v

        for a, _ in itertools.groupby(k, key):
            print(a)
            break

    compiled(f)(np.array([1, 1, 2]))


@scenario
def errstate_as_a_decorator(compiled):
    return compiled(np.errstate(divide="ignore")(lambda x: 1 / (x - 1)))(vector())


@scenario
def a_library_that_computes_with_numpy(compiled):
    import optax

    def f(x):
        return optax.incremental_update(x, x * 3, 0.5), optax.ScaleByAdamState(1, x, x * 2)

    return compiled(f)(vector())
