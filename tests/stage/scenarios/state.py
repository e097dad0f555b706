"""State that changes between calls or during one, and effects that depend on their caller."""

import abc
import collections
import contextlib
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import gc
import inspect
import io
import itertools
import logging
import math
import os
import random
import sys
import threading
import types
import typing
import warnings
import weakref
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from scenario import refused, scenario

from tostatic import ToStaticError, host_call


class Holder:
    def __init__(self, **fields):
        vars(self).update(fields)


def vector():
    return np.array([1.0, 2.0, 3.0])


def outcome(function, *args):
    try:
        return function(*args)
    except ToStaticError:
        raise
    except BaseException as error:
        return type(error).__name__


def recording(kind):
    logger, records, handler = kind("recording"), [], logging.Handler()
    handler.emit = records.append
    logger.addHandler(handler)
    return logger, records


def around(compiled, f, change, *args):
    """One call before `change`, and one after."""
    f, args = compiled(f), args or (vector(),)
    first = f(*args)
    change()
    return first, outcome(f, *args)


def within(compiled, f, context):
    """Calls before, inside and after a `with`."""
    f = compiled(f)
    first = f(vector())
    with context:
        second = outcome(f, vector())
    return first, second, f(vector())


def outlives_the_call(compiled, f, make, pick=lambda args: args[0]):
    f, args = compiled(f), make()
    reference = weakref.ref(pick(args))
    f(*args)
    del args
    gc.collect()
    return reference() is not None


@scenario
def a_patched_function_of_numpy(compiled):

    def f(x):
        return x + np.random.normal(size=3)

    np.random.seed(0)
    return within(compiled, f, mock.patch("numpy.random.normal", lambda size: np.zeros(size)))


@scenario
def a_patch_at_the_first_call(compiled):

    def f(x):
        return x + np.random.rand()

    g = compiled(f)
    np.random.seed(0)
    with mock.patch("numpy.random.rand", lambda: 0.5):
        a = g(vector())
    return (a, g(vector()))


@scenario
def a_patched_function_of_math(compiled):

    def f(x):
        return x * math.sqrt(4.0)

    return within(compiled, f, mock.patch("math.sqrt", lambda v: 7.0))


@scenario
def a_patched_builtin(compiled):
    seen = []

    def f(x):
        print("hi")
        return x

    return (within(compiled, f, mock.patch("builtins.print", lambda *a: seen.append(a))), seen)


@scenario
def a_replaced_print_that_reads_state(compiled):

    def f(x):
        print("hi", x[0])

    o = print
    st = SimpleNamespace(master=True)

    def p(*a, **k):
        if st.master:
            o("[0]", *a, **k)

    with mock.patch("builtins.print", p):
        g = compiled(f)
        g(vector())
        st.master = False
        g(vector())


@scenario
def a_patched_method_of_a_generator(compiled):
    r = random.Random(1)

    def f(x):
        return x * r.random()

    return within(compiled, f, mock.patch.object(r, "random", lambda: 2.0))


@scenario
def a_patched_method_of_a_logger(compiled):
    log = logging.getLogger("h2a")
    seen = []

    def f(x):
        log.info("a")
        return x

    with mock.patch.object(log, "info", lambda m: seen.append(m)):
        compiled(f)(vector())
    return seen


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


@refused("update_wrapper")
def renaming_an_outside_function(compiled):

    def a():
        pass

    def b():
        pass

    def f(x):
        if x[0] > 5:
            functools.update_wrapper(a, b)
        return x

    compiled(f)(vector())
    return a.__name__


@refused("caller is handling")
def the_callers_exception(compiled):

    def f(a):
        return sys.exc_info()[0] is None

    g = compiled(f)
    r = g(vector())
    try:
        raise ZeroDivisionError
    except Exception:
        return (r, g(vector()))


@scenario
def the_callers_exception_ends_the_chain(compiled):

    def f(a):
        try:
            if a[0] > 0:
                raise KeyError(1)
        except KeyError:
            raise ValueError(2)  # noqa: B904

    try:
        raise ZeroDivisionError
    except Exception:
        try:
            compiled(f)(vector())
        except ValueError as e:
            return (type(e.__context__).__name__, type(e.__context__.__context__).__name__)


@scenario
def the_fields_of_an_os_error(compiled):

    def f(x):
        try:
            if x[0] > 0:
                raise OSError(2, "no")
        except OSError as e:
            return (e.errno, e.strerror, str(e))

    return compiled(f)(vector())


@scenario
def the_name_of_an_import_error(compiled):

    def f(x):
        if x[0] > 0:
            raise ImportError("m", name="q")

    try:
        compiled(f)(vector())
    except ImportError as g:
        return (g.name, g.msg, str(g))


@scenario
def an_interrupt_on_the_host_runs_finally(compiled):
    s = SimpleNamespace(done=False)

    def h():
        raise KeyboardInterrupt

    def f(x):
        try:
            host_call(h)
        finally:
            s.done = True
            print("cleanup")

    return (outcome(compiled(f), vector()), s)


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


@refused("changed during `h`")
def the_host_changes_a_number_that_is_read(compiled):
    s = SimpleNamespace(n=np.float64(0))

    def h():
        s.n += 1

    def f(k):
        base = s.n
        host_call(h)
        out = []
        i = 0
        while i < k:
            out.append(base + i)
            i += 1
        return np.array(out)[:2]

    return (compiled(f)(np.int64(5000)), s)


@refused("changed during `save`")
def the_host_changes_an_array_that_is_read(compiled):
    a = np.zeros(2)

    def save():
        a[1] += 1

    def f(x):
        a[0] = x.sum()
        host_call(save)

    g = compiled(f)
    g(vector())
    g(vector())
    return a


@refused("changed during `poll`")
def the_host_changes_a_flag_that_is_read(compiled):
    s = SimpleNamespace(stop=False)

    def poll():
        s.stop = True

    def f(x):
        if s.stop:
            return
        host_call(poll)
        if x[0] > 5:
            s.stop = True

    compiled(f)(vector())
    return s.stop


@scenario
def a_warning_that_is_shown_once(compiled):

    def f(x):
        warnings.warn("a", stacklevel=1)
        return 0

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("default")
        g = compiled(f)
        g(vector())
        g(vector())
        g(np.ones(2))
        g(vector())
    return len([k for k in w if str(k.message) == "a"])


@scenario
def a_filter_by_module(compiled):

    def f(x):
        warnings.warn("a", stacklevel=1)
        return 0

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", module=__name__)
        compiled(f)(vector())
    return len(w)


@scenario
def a_warning_at_the_callers_line(compiled):

    def h():
        warnings.warn("a", DeprecationWarning, stacklevel=2)

    def f(x):
        h()
        return 0

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        compiled(f)(vector())
    return [(os.path.basename(k.filename), k.lineno) for k in w]


@scenario
def print_and_write_keep_their_order(compiled):

    class Tee:
        def __init__(s):
            s.b = []

        def write(s, t):
            s.b.append(t)

        def flush(s):
            pass

    t = Tee()

    def f(x):
        sys.stdout.write("first")
        print("second")

    with contextlib.redirect_stdout(t):
        compiled(f)(vector())
    return t.b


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


@scenario
def format_sees_a_write(compiled):
    o = Holder(k=1.0)

    def f(x):
        o.k = x[2]
        print(f"{o.k}")
        t = f"{o.k}"
        o.k = 0.0
        return t

    return compiled(f)(vector())


@scenario
def print_has_the_callers_options(compiled):

    def f(a):
        for _ in range(3):
            a = np.tanh(a @ a)
            print(a[0, :2] / 7)

    o = np.get_printoptions()
    g = compiled(f)
    try:
        np.set_printoptions(precision=3)
        [g(np.ones((400, 400))) for _ in range(5)]
    finally:
        np.set_printoptions(**o)


@scenario
def the_host_is_the_callers_thread(compiled):
    import sqlite3

    db = sqlite3.connect(":memory:")
    db.execute("create table t(a)")

    def h(v):
        db.execute("insert into t values (?)", (float(v),))

    def f(a):
        for _ in range(3):
            a = np.tanh(a @ a)
            host_call(h, a.sum())

    g = compiled(f)
    [g(np.ones((400, 400))) for _ in range(5)]
    return db.execute("select * from t").fetchall()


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
def a_log_record_names_its_caller(compiled):
    lg = logging.Logger("q")
    h = logging.StreamHandler(sys.stdout)
    h.setFormatter(
        logging.Formatter("%(funcName)s %(lineno)d %(module)s %(threadName)s %(message)s")
    )
    lg.addHandler(h)

    def inner(x):
        lg.warning("up", stacklevel=2)

    def f(x):
        lg.warning("v %s", x[0])
        inner(x)

    compiled(f)(with_nans())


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


def with_nans():
    return np.array([1.0, np.nan, 3.0, np.nan])


@refused("changed during `host_call`")
def the_host_changes_a_large_array_that_is_read(compiled):
    table = np.zeros(2000)

    def f():
        host_call(fill)
        return table.sum()

    def fill():
        table[:] = 1

    return compiled(f)()


@scenario
def another_threads_writes_stand(compiled):
    """Printing to `pause` lets the other thread write, while the program is running."""
    rows, totals = np.zeros((2, 3)), {"ours": np.float64(0), "theirs": np.float64(0)}
    job, asked, done = SimpleNamespace(stop=False), threading.Event(), threading.Event()

    def wait(text):
        asked.set()
        done.wait(60)

    def other():
        asked.wait(60)
        rows[1], totals["theirs"], job.stop = 7, np.float64(7), True
        done.set()

    def f(x):
        if not job.stop:
            rows[0], totals["ours"] = x, x.sum()
            print(end="", file=pause)
        if x[0] > 5:
            job.stop = True

    pause, thread = SimpleNamespace(write=wait), threading.Thread(target=other)
    thread.start()
    compiled(f)(vector())
    thread.join()
    return rows, totals, job


@scenario
def a_deque_that_fills_needs_few_programs(compiled):
    recent, replay = collections.deque(maxlen=8), collections.deque(maxlen=4)

    def f(x):
        recent.append(x.sum())
        replay.append(x * 2)
        return sum(recent) / len(recent)

    f = compiled(f)
    means = [f(vector() * step) for step in range(10)]
    assert len(getattr(f, "programs", ())) <= 3
    return means, recent, replay


@scenario
def errstate_as_a_decorator(compiled):
    return compiled(np.errstate(divide="ignore")(lambda x: 1 / (x - 1)))(vector())


@scenario
def a_library_that_computes_with_numpy(compiled):
    import optax

    def f(x):
        return optax.incremental_update(x, x * 3, 0.5), optax.ScaleByAdamState(1, x, x * 2)

    return compiled(f)(vector())


@scenario
def a_history_whose_end_is_read_needs_few_programs(compiled):
    history, log, seen, clock = [], {}, set(), SimpleNamespace(step=0)

    def f(x):
        change = x - history[-1]["x"] if history else x
        history.append({"x": x * 2, "rose": change.sum() > 0})
        clock.step += 1
        log[clock.step] = change.max()
        seen.add(int(x[0]) % 4)
        return len(history), [entry["rose"] for entry in history[-3:-1]]

    f = compiled(f)
    results = [f(vector() * (step % 5)) for step in range(12)]
    assert len(getattr(f, "programs", ())) <= 4
    history.clear()
    return results, f(vector()), history, log, seen


@scenario
def a_history_that_is_read_whole_after_all(compiled):
    history = []

    def f(x):
        if x[0] > 1:
            history.append(x + len(history))
        return history[-2] if len(history) > 1 else x, sum(history)

    f = compiled(f)
    return [f(vector() * step) for step in range(5)], history


@scenario
def an_object_comes_to_be_callable(compiled):
    holder = Holder()
    return around(
        compiled,
        lambda x: x * 2 if callable(holder) else x,
        lambda: setattr(Holder, "__call__", print),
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
def the_host_changes_another_key(compiled):
    st = {"lr": 0.1, "last": 0.0}

    def cb(v):
        st["last"] = float(v)

    def f(x):
        y = x * st["lr"]
        host_call(cb, y.sum())
        return y

    return (compiled(f)(np.ones(3)), st)


@scenario
def the_host_fills_an_array_whose_length_is_read(compiled):
    buf = np.zeros(4)

    def cb(i, v):
        buf[i] = v

    def f(x):
        for i in range(len(buf)):
            host_call(cb, i, x[i])

    compiled(f)(np.ones(4))
    return buf


@scenario
def the_host_changes_what_was_read_before(compiled):
    s = types.SimpleNamespace(n=1)

    def cb(v):
        s.n += 1

    def f(x):
        y = x * s.n
        host_call(cb, y)
        return y

    return (compiled(f)(np.ones(3)), s.n)


@refused("changed during `cb`")
def the_host_changes_what_was_written_before(compiled):
    s = types.SimpleNamespace(stop=False)

    def cb():
        s.stop = True

    def f(x):
        s.stop = False
        for _ in range(3):
            x = x * 2
            host_call(cb)
            if s.stop:
                break
        return x

    return compiled(f)(np.ones(2))


@scenario
def a_fresh_nan_is_in_no_tuple(compiled):
    return compiled(lambda x: [v in (np.nan, -999.0) for v in x])(np.array([1.0, np.nan]))


@scenario
def fresh_nans_are_distinct_members(compiled):
    return compiled(lambda x: len(set(x)))(np.array([np.nan, 1.0, np.nan]))


@scenario
def a_logger_that_adds_a_level(compiled):

    class L(logging.Logger):
        def _log(self, level, msg, args, stacklevel=1, **k):
            super()._log(level, msg, args, stacklevel=stacklevel + 1, **k)

    lg, got = recording(L)
    compiled(lambda x: lg.info("a %s", x))(np.ones(2))
    return len(got)


@scenario
def write_with_a_keyword(compiled):

    class Out(io.TextIOBase):
        def __init__(self):
            self.parts = []

        def write(self, t, end=""):
            self.parts.append(t + end)

    o = Out()

    def f(x):
        o.write("abc", end="!")

    compiled(f)(1)
    return o.parts


@scenario
def equal_keys_of_another_type(compiled):

    def f(d):
        new = {float(k): v for k, v in d.items()}
        d.clear()
        d.update(new)

    compiled(f)(d := {1: 2})
    return repr(d)


@scenario
def a_write_after_the_hosts_stands(compiled):
    s = types.SimpleNamespace(flag=0)

    def f(x):
        host_call(lambda: setattr(s, "flag", 2))
        s.flag = 0

    e = threading.Event()
    t = threading.Thread(target=e.wait)
    t.start()
    try:
        compiled(f)(1)
        return s.flag
    finally:
        e.set()
        t.join()


@scenario
def a_bytearray_goes_to_the_host(compiled):
    seen = []
    compiled(lambda b: host_call(lambda b: seen.append(bytes(b)), b))(bytearray(b"ab"))
    return seen


@scenario
def a_static_missing(compiled):

    class G(enum.Enum):
        a = "a"

        @staticmethod
        def _missing_(v):
            return G.a

    return compiled(lambda x: G("a").name)(1)
