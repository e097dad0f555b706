"""What the host, or another thread, changes during a call."""

import threading
import types
from types import SimpleNamespace

import numpy as np

from tests.stage.changes import vector
from tests.stage.scenario import refused, scenario
from tostatic import host_call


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
        return np.array(sorted(out))[:2]  # Sorting needs a capacity, so the call is tried again.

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
