"""State of objects, classes, modules and libraries that changes between calls."""

import abc
import datetime
import decimal
import enum
import inspect
import threading
import types
import typing
from types import SimpleNamespace

import jax
import numpy as np

from tests.stage.changes import around, vector, within
from tests.stage.scenario import refused, scenario


@scenario
def equal_times_in_two_zones(compiled):

    def f(x, t):
        return x * t.hour

    g = compiled(f)
    a = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    b = a.astimezone(datetime.timezone(datetime.timedelta(hours=3)))
    return (g(vector(), a), g(vector(), b))


@scenario
def the_precision_of_decimals(compiled):

    def f(x):
        return x * float(decimal.Decimal(1) / decimal.Decimal(3))

    return within(compiled, f, decimal.localcontext(prec=2))


@scenario
def a_deleted_thread_local(compiled):
    tl = threading.local()
    tl.a = None

    def f(x):
        return x * 2 if hasattr(tl, "a") else x

    return around(compiled, f, lambda: delattr(tl, "a"))


@scenario
def a_thread_local_hides_its_default(compiled):

    class Mode(threading.local):
        training = True

    m = Mode()

    def f(x):
        return x * 2 if m.training else x

    g = compiled(f)
    r = [g(vector())]

    def w():
        m.training = False
        r.append(g(vector()))

    t = threading.Thread(target=w)
    t.start()
    t.join()
    return r


@scenario
def an_attribute_of_an_enum_member(compiled):

    class E(enum.Enum):
        A = (1, 0.5)

        def __init__(s, a, b):
            s.rate = b
            s.count = 0

    def f(x, e):
        return x * e.rate

    g = compiled(f)
    r = g(vector(), E.A)
    E.A.rate = 2.0
    return (r, g(vector(), E.A))


@scenario
def a_protocol_that_comes_to_fit(compiled):

    @typing.runtime_checkable
    class P(typing.Protocol):
        scale: float

    o = SimpleNamespace()

    def f(x):
        return x * 2 if isinstance(o, P) else x

    return around(compiled, f, lambda: setattr(o, "scale", 1.0))


@scenario
def getattr_of_a_module(compiled):
    m = types.ModuleType("mm")
    cfg = {"k": 1.0}
    m.__getattr__ = lambda n: cfg[n] if n in cfg else object.__getattribute__(m, n)

    def f(x):
        return x * m.k

    return around(compiled, f, lambda: cfg.update(k=3.0))


@refused("__dict__")
def the_dict_of_a_module(compiled):
    m = types.ModuleType("mm")
    m.k = 1.0

    def f(x):
        m.__dict__["k"] = x[0] + 5
        return m.k

    return (around(compiled, f, lambda: 0), m.k)


@scenario
def the_signature_of_an_argument(compiled):

    def mk(k):

        def h(x, k=k):
            return x

        return h

    def f(x, h):
        return x * inspect.signature(h).parameters["k"].default

    g = compiled(f)
    return (g(vector(), mk(1.0)), g(vector(), mk(2.0)))


@scenario
def a_mutable_default_of_a_namedtuple(compiled):
    w = []

    class A(typing.NamedTuple):
        k: list = w

    def f(x):
        A().k.append(1)
        return x

    return (around(compiled, f, lambda: 0), w)


@refused("cannot follow")
def a_bytearray(compiled):
    b = bytearray(b"ab")

    def f(x):
        return bytes(b)

    return around(compiled, f, lambda: b.__setitem__(0, 1))


@scenario
def the_settings_of_a_text_wrapper(compiled):
    import textwrap

    t = textwrap.TextWrapper(width=3)

    def f(x):
        return t.fill("aa bb cc")

    return around(compiled, f, lambda: setattr(t, "width", 30))


@refused("effects we do not know")
def a_ufunc_made_of_python(compiled):
    s = SimpleNamespace(k=1.0)
    u = np.frompyfunc(lambda v: v * s.k, 1, 1)

    def f(x):
        return x * u(2.0)

    return around(compiled, f, lambda: setattr(s, "k", 2.0))


@refused("register")
def registering_a_class(compiled):

    class B(metaclass=abc.ABCMeta):  # noqa: B024
        pass

    class A:
        pass

    def f(x):
        if x[0] > 5:
            B.register(A)
        return x

    compiled(f)(vector())
    return issubclass(A, B)


@refused("JAX's settings")
def a_change_of_jaxs_settings(compiled):

    def f(x):
        if x[0] > 5:
            jax.config.update("jax_numpy_rank_promotion", "warn")
        return x

    try:
        compiled(f)(vector())
        return jax.config.jax_numpy_rank_promotion
    finally:
        jax.config.update("jax_numpy_rank_promotion", "allow")


@scenario
def an_object_comes_to_be_callable(compiled):
    class Silent:
        pass

    holder = Silent()
    return around(
        compiled,
        lambda x: x * 2 if callable(holder) else x,
        lambda: setattr(Silent, "__call__", print),
    )


@scenario
def a_class_property(compiled):
    class Proxy:
        __class__ = property(lambda self: int)

    return compiled(lambda proxy, x: proxy.__class__.__name__)(Proxy(), vector())


@scenario
def getattr_is_asked_only_what_python_asks(compiled):
    class Wrapper:
        def __getattr__(self, name):
            print("asked for", name)
            raise AttributeError(name)

        def __call__(self, x):
            return x * 2

    return compiled(lambda wrapper, x: wrapper(x))(Wrapper(), vector())


@scenario
def a_static_missing(compiled):

    class G(enum.Enum):
        a = "a"

        @staticmethod
        def _missing_(v):
            return G.a

    return compiled(lambda x: G("a").name)(1)
