"""Which objects and keys are the same, and which are kept alive."""

import collections
import copy
import dataclasses
import gc
import weakref
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np

from tests.stage.changes import Holder, vector, with_nans
from tests.stage.scenario import refused, scenario


def outlives_the_call(compiled, f, make, pick=lambda args: args[0]):
    f, args = compiled(f), make()
    reference = weakref.ref(pick(args))
    f(*args)
    del args
    gc.collect()
    return reference() is not None


@scenario
def the_caller_iterates_over_a_dict(compiled):
    d = collections.OrderedDict(a=vector(), b=vector())

    def f(k):
        d[k] = d[k] * 2

    g = compiled(f)
    for k in d:
        g(k)
    return d


@scenario
def the_caller_iterates_over_a_deque(compiled):
    d = collections.deque([vector(), vector()])

    def f(i):
        d[i] = d[i] * 2

    g = compiled(f)
    for i, _ in enumerate(d):
        g(i)
    return d


@scenario
def a_write_keeps_the_keys(compiled):

    @dataclasses.dataclass(frozen=True)
    class K:
        name: str
        w: float = dataclasses.field(default=0.0, compare=False)

    def f(d, x):
        d["z"] = x

    g = compiled(f)
    a, b = ({K("a", 1.0): 1}, {K("a", 2.0): 1})
    g(a, vector())
    g(b, vector())
    return list(b)[0].w


@refused("__dict__")
def an_object_and_its_dict(compiled):
    o = SimpleNamespace(k=1.0)

    def f(x, o, d):
        o.k = x[0] + 4
        return d["k"]

    return compiled(f)(vector(), o, vars(o))


@refused("__dict__")
def two_objects_with_one_dict(compiled):

    class B:
        sh = {"n": 0}

        def __init__(s):
            s.__dict__ = B.sh

    a, b = (B(), B())

    def f(x):
        a.n += 1
        b.n += 1
        return a.n

    g = compiled(f)
    return (g(vector()), g(vector()), a.n)


@scenario
def one_function_passed_twice(compiled):

    def mk():

        def h():
            pass

        h.n = 0.0
        return h

    def f(x, a, b):
        a.n = x[2]
        return b.n

    g = compiled(f)
    a, b = (mk(), mk())
    r = g(vector(), a, b)
    a = mk()
    return (r, g(vector(), a, a))


@scenario
def functions_as_keys(compiled):

    def mk(k):
        return lambda x: x * k

    a, b = (mk(1), mk(2))
    d = {a: 1.0}

    def f(k):
        return d.get(k, 0.0)

    g = compiled(f)
    return (g(b), g(a), g(b))


@scenario
def deepcopy_keeps_what_is_shared(compiled):

    def f(p):
        q = copy.deepcopy(p)
        q[0][0] = 9
        return q[1]

    g = compiled(f)
    a = vector()
    return (g([vector(), vector()]), g([a, a]))


@scenario
def the_cache_keeps_no_key_alive(compiled):

    def f(d):
        return sum(v for v in d.values())

    return outlives_the_call(
        compiled, f, lambda: ({Holder(big=vector()): vector()},), lambda a: next(iter(a[0]))
    )


@scenario
def the_cache_keeps_no_new_key_alive(compiled):

    def f(s):
        return {s: 1}

    return outlives_the_call(compiled, f, lambda: (Holder(),))


@refused("two NaNs")
def a_nan_as_a_key(compiled):

    def f(x):
        d = {}
        for v in x:
            d.setdefault(v, 0)
            d[v] += 1
        return len(d)

    return compiled(f)(with_nans())


@refused("two NaNs")
def a_nan_in_a_list(compiled):

    def f(x):
        items = [v for v in x if v != 1]
        v = items[0]
        return (v in items, items.count(v), items == items, [v] == [v])

    return compiled(f)(with_nans())


@refused("outlives the call")
def a_class_that_leaves_with_an_array(compiled):

    def f(x):

        class A:
            def get(s):
                return x[0]

        return A()

    g = compiled(f)
    a, b = (g(with_nans()), g(with_nans() + 1))
    return (type(a) is type(b), a.get(), b.get())


@scenario
def a_printed_array_is_weak(compiled):

    def f(x):
        y = jnp.asarray(1.0) * 2 if x[0] > 0 else jnp.asarray(3.0)
        print([y], repr(y))

    compiled(f)(jnp.ones(2))


@scenario
def a_fresh_nan_is_in_no_tuple(compiled):
    return compiled(lambda x: [v in (np.nan, -999.0) for v in x])(np.array([1.0, np.nan]))


@scenario
def fresh_nans_are_distinct_members(compiled):
    return compiled(lambda x: len(set(x)))(np.array([np.nan, 1.0, np.nan]))


@scenario
def equal_keys_of_another_type(compiled):

    def f(d):
        new = {float(k): v for k, v in d.items()}
        d.clear()
        d.update(new)

    compiled(f)(d := {1: 2})
    return repr(d)
