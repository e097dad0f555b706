"""Functions whose conversion must give the same result. Each takes `log`, a list's `append`."""

import asyncio
import collections.abc
import contextlib
import sys
import types
import weakref

COUNT = 0


def jumps(log):
    for i in range(5):
        while True:
            try:
                with contextlib.nullcontext():
                    if i == 1:
                        break
                    if i == 3:
                        return i
                raise KeyError(i)
            except KeyError as error:
                log(repr(error))
                break
            finally:
                log(repr(sys.exception()))
        else:
            log("never")
        if i:
            continue
        log("end")


def finally_wins(log):
    for i in range(2):
        try:
            return i
        finally:
            log(i)
            if not i:
                continue  # noqa: B012


def short_circuits(log):
    class Loud:
        def __init__(self, truth):
            self.truth = truth

        def __bool__(self):
            log(self.truth)
            return self.truth

    if Loud(True) and not Loud(False) and (Loud(False) or Loud(True)):
        log("taken")
    return (log("or") or "a") and 1 < (n := 2) <= n < 1 < log("never"), n


def names_that_templates_use(log, TS=1, **V):
    U, *X = TARGET, BODY, NAME = 1, 2, 3
    _ts, _tsv, OWN, FREE = 4, 5, 6, 7
    return U, X, TARGET, BODY, NAME, TS, V, _ts, _tsv, OWN, FREE, [-RESULT for RESULT in X]


def local_variables(log, z=1, a=2):
    m = _tsar = [i for i in range(a) if i]
    del a
    if z:
        log(list(locals()))
    return eval("z + len(m)"), dir()


def unbound_variable(log):
    try:
        raise KeyError
    except KeyError as error:
        log(type(error))
    return error  # noqa: F821


def globals_and_cells(log):
    global COUNT
    COUNT, total = 0, 0

    def add(n):
        nonlocal total
        total += n

    log([add(COUNT := i) for i in range(4)])
    late = [lambda: i for i in range(2)]  # noqa: B023
    return COUNT, total, [f() for f in late]


def patterns(log):
    first = "untouched"
    for subject in ([1, 2], range(10**18), {"k": 1, "j": 2}, 3.5, "ab", None, (5, [6, 7, 8])):
        match subject:
            case [first, 0]:
                log("never")
            case [5, [x, *rest]] | [1, x, *rest]:
                log((x, rest))
            case [0, *_, last]:
                log(last)
            case {"k": int(x), **rest} if x:
                log(rest)
            case float(real=x) | str(x):
                log(x)
            case None:
                log(first)


def a_sequence_without_end(log):
    class Endless(collections.abc.Sequence):
        def __getitem__(self, i):
            return i

        def __len__(self):
            return 42

    match Endless():
        case [x, *_, y]:
            return x, y


def classes(log):
    class Base:
        def name(self):
            return "base"

    class Child(Base):
        __size = 2
        sizes = [n for n in range(__size) if n]

        def name(self, __suffix="!"):
            for _ in self.sizes:
                return super().name() * self.__size + __suffix

    return Child().name(), Child.name.__qualname__


def generators(log):
    def inner():
        try:
            while (sent := (yield "ready")) != "stop":
                if sent:
                    continue
                log("empty")
        finally:
            log("closed")
        return "done"

    def outer():
        log((yield from inner()))
        yield from (i * i for i in range(3) if i)

    g = outer()
    return next(g), g.send(0), g.send(1), g.send("stop"), list(g), g.__qualname__


def coroutines(log):
    @types.coroutine
    def pause():
        yield

    async def numbers():
        for i in range(3):
            await pause()
            yield i

    async def main():
        async with contextlib.AsyncExitStack():
            return [i async for i in numbers() if i]

    return asyncio.run(main())


def exception_groups(log):
    try:
        raise ExceptionGroup("both", [KeyError(1), ValueError(2)])
    except* KeyError as group:
        log(repr(group))


def exceptions_are_released(log):
    class Failure(Exception):
        pass

    try:
        try:
            raise Failure
        except Failure as error:
            alive = weakref.ref(error)
            raise KeyError from None
    except KeyError as error:
        error.__context__ = None
        return alive()


def lines_in_tracebacks(log):
    try:
        (
            "a".upper()  #
            .index("b")  #
            .bit_length()
        )
    except ValueError as error:
        entry = error.__traceback__
        while entry.tb_next:
            entry = entry.tb_next
        return entry.tb_lineno, entry.tb_frame.f_code.co_name, entry.tb_frame.f_code.co_filename


def order_of_evaluation(log):
    def noted(value):
        log(repr(value))
        return value

    table = {noted("k"): noted([1]), **noted({"j": 2})}
    noted(table)[noted("k")][noted(0) :] += noted([2])
    return f"{noted(table)!r:>{noted(30)}} {noted(1.5)=}", (-1) ** noted(2), (1).real, (1, *[2])


def hard_to_print(log):
    def inner(x, *a):
        match x:
            case 0:

                def documented():
                    """One line,
                    and another."""

                return documented.__doc__
        return (1).real, (-1) ** x, 1e999, [*a], f"{x!r:>{x}}\x0c", (y := x) + y, (x, a)[0]

    return inner(0), inner(2)
