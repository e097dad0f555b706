"""Programs that step generators. Each takes an array of floats and a NumPy int from 0 to 12."""

import collections
import contextlib
import heapq
import itertools

import numpy as np


def lehmer(state):
    while True:
        state = state * 48271 % 2147483647
        yield state / 2**31


def positives(x):
    for value in x:
        if value > 0:
            yield value


def countdown(n):
    while n > 0:
        yield n
        n -= 1
    return "done"


def stepped_in_one_arm(x, n):
    stream, total = lehmer(int(n) + 1), 0.0
    for value in x:
        if value > 0:
            total += next(stream)
    return total, next(stream)


def default_after_the_end(x, n):
    stream = positives(x)
    return [next(stream, -1.0) for _ in range(n)]


def exhaustion_raises(x, n):
    stream, total = positives(x), 0.0
    for _ in range(n):
        total += next(stream)
    return total


def returned_value(x, n):
    stream, total = countdown(n), 0
    while True:
        try:
            total += next(stream)
        except StopIteration as stop:
            return total, stop.value, next(stream, None)


def two_are_merged(x, n):
    left, right = positives(np.sort(x)), (float(i) / 4 for i in range(n))
    a, b, merged = next(left, None), next(right, None), []
    while a is not None and b is not None:
        if a <= b:
            merged.append(float(a))
            a = next(left, None)
        else:
            merged.append(b)
            b = next(right, None)
    return merged, a, b


def two_are_zipped(x, n):
    return sum(a * b * c for a, b, c in zip(positives(x), lehmer(int(n) + 1), countdown(n)))


def sliced_then_used_again(x, n):
    stream = lehmer(int(n) + 1)
    first = list(itertools.islice(stream, n))
    return first, sum(itertools.islice(stream, 2, 40, 3)), next(stream)


def in_chunks(x, n):
    stream, sums = positives(x), []
    while chunk := list(itertools.islice(stream, 3)):
        sums.append(sum(chunk))
    return sums


def header_then_the_rest(x, n):
    stream = positives(x)
    first = next(stream, 1.0)
    return [value / first for value in stream]


def left_and_taken_up_again(x, n):
    stream, total = positives(x), 0.0
    for _ in range(3):
        for value in stream:
            if value > 1:
                break
            total += value
        total *= 2
    return total


def pipeline(x, n):
    stream = positives(x)
    stream = (value * n for value in stream if value < 2)
    stream = map(abs, filter(lambda value: value != 1, stream))
    stream = enumerate(itertools.accumulate(stream))
    total = 0.0
    while total < 9 and (pair := next(stream, None)):
        total += pair[0] * pair[1]
    return total


def batches(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


def made_again_at_its_end(x, n):
    stream, weights, epochs = batches(x, 4), np.zeros(4), 0
    for _ in range(n):
        try:
            batch = next(stream)
        except StopIteration:
            stream, epochs = batches(x * 2, 4), epochs + 1
            batch = next(stream)
        weights = weights * 0.5 + batch
    return weights, epochs


def delegates(x, n):
    def forever():
        while True:
            order = np.argsort(x * turn[0])
            yield from batches(x[order], 4)
            turn[0] = -turn[0]

    turn = [1.0]
    stream, total = forever(), np.zeros(4)
    for i in range(n):
        total += i * next(stream)
    return total, turn


def delegation_gives_a_result(x, n):
    def outer():
        word = yield from countdown(n % 3)
        yield len(word)
        yield from (7, 8)
        yield from range(n)

    stream = outer()
    return [int(next(stream, -1)) for _ in range(n)]


def running_mean():
    total, count, mean = 0.0, 0, None
    while True:
        total += yield mean
        count += 1
        mean = total / count


def values_are_sent(x, n):
    means = running_mean()
    next(means)
    return [means.send(value) for value in x[:n]]


def sent_through_a_delegate(x, n):
    def until_negative():
        total = 0.0
        while (value := (yield total)) >= 0:
            total += value
        return total

    def runs(found):
        while True:
            found.append((yield from until_negative()))

    found = []
    stream = runs(found)
    stream.send(None)
    for value in x:
        last = stream.send(float(value))
    return found, last


def sent_before_the_start(x, n):
    means = running_mean()
    if n > 3:
        next(means)
    return means.send(x[0])


def yields_inside_expressions(x, n):
    def machine(state):
        while True:
            state[0] += (yield 1.0) * (yield 2.0)
            state[1] = max(state[0], (yield 3.0) or 5.0) if state[0] > 0 else (yield 4.0)

    state = np.zeros(2)
    stream, total = machine(state), 0.0
    next(stream)
    for value in x[:n]:
        total = total * 2 + stream.send(value)
    return total, state


def several_points(x, n):
    def phases():
        yield 0.5
        for i, value in enumerate(x):
            if value > 1:
                yield value
                yield -value
            elif value < -1:
                continue
            else:
                for j in range(i % 3):
                    yield float(j)
            if i > n:
                break
        else:
            yield 99.0
        yield 7.0

    stream, seen = phases(), []
    while (value := next(stream, None)) is not None:
        seen.append(float(value))
    return seen


def tests_keep_their_facts(x, n):
    stream, total = itertools.pairwise(positives(x)), 0.0
    for _ in range(n):
        a, b = next(stream, (0.0, 0.0))
        total += a * b
    return total


def primes(x, n):
    def sieve():
        found = []
        for candidate in itertools.count(2):
            if all(candidate % p for p in found):
                found.append(candidate)
                yield candidate

    stream = sieve()
    while (prime := next(stream)) < 5 * n:
        pass
    return prime, next(stream)


def closures_share_its_variables(x, n):
    def scaled():
        scale = 1.0
        times = lambda value: value * scale  # noqa: E731
        while True:
            for value in (times(v) for v in x[:3]):
                yield value
                scale += 1

    stream = scaled()
    return [next(stream) for _ in range(n)]


def made_in_one_arm(x, n):
    if n > 5:
        stream = positives(x)
        next(stream, None)
    else:
        stream = positives(-x) if n > 1 else iter(x)
    return next(stream, 0.0), next(stream, 0.0)


def one_of_two_is_picked(x, n):
    up, down, total = itertools.count(n), countdown(n), 0
    for value in x:
        total = total * 2 + next(up if value > 0 else down, 0)
    return total


def two_names_for_one(x, n):
    first = itertools.count()
    second = first if n > 4 else itertools.count(100)
    total = 0
    for value in x:
        total += next(first) if value > 0 else 2 * next(second)
    return total


class Loader:
    def __init__(self, x):
        self.x, self.__served = x, 0
        self.stream = iter(self)

    def __iter__(self):
        for __row in itertools.cycle(self.x.reshape(-1, 2)):
            self.__served += 1
            yield __row * self.__served


def held_by_an_object(x, n):
    loader, total = Loader(x), np.zeros(2)
    for _ in range(n):
        total += next(loader.stream)
    return total


def round_robin(x, n):
    streams, total = [positives(x), positives(-x), lehmer(7)], 0.0
    for i in range(n):
        total = 2 * total + next(streams[i % 3], 0.0)
    return total


def items_of_a_dict(x, n):
    def weighted(table, *extra, **more):
        for key, weight in table.items():
            yield key * weight
        yield from extra
        yield from reversed(list(more.values()))

    stream = weighted({1: x[0], 2: x[1]}, x[2], x[3], a=x[4], b=x[5])
    return [next(stream, x[6]) for _ in range(n)]


def unlike_items_one_by_one(x, n):
    def layers():
        yield "start"
        for size in range(1, 7):
            yield x[:size] * n

    stream = layers()
    return next(stream), [next(stream).shape for _ in range(5)], list(stream)


def an_exception_finishes_it(x, n):
    def checked():
        for value in x:
            if value < -1:
                raise ValueError("too low")
            yield value

    stream, total = checked(), 0.0
    for _ in range(n):
        try:
            total += next(stream, 100.0)
        except ValueError:
            total = -total
    return total


def stop_iteration_does_not_leak(x, n):
    def pairs(items):
        while True:
            yield next(items) + next(items)

    stream = pairs(positives(x))
    return [next(stream, 0.0) for _ in range(n)]


def yields_in_a_handler(x, n):
    def guarded(items):
        while True:
            try:
                value = next(items)
                if value > 1:
                    raise ValueError(2.0)
            except StopIteration:
                yield -1.0
                return
            except ValueError as error:
                yield 0.0
                yield error.args[0]
                if value > 2:
                    raise
            else:
                yield float(value)

    stream = guarded(positives(x))
    return [next(stream, -2.0) for _ in range(n)]


def logged(x, log):
    log.append(1)
    try:
        yield from positives(x)
        log.append(2)
    finally:
        log.append(3)


def cleans_up_at_its_end(x, n):
    log = []
    stream = logged(x, log)
    while next(stream, None) is not None:
        log.append(0)
    return log


def cleans_up_when_closed(x, n):
    log = []
    with contextlib.closing(logged(x, log)) as stream:
        for _ in range(n):
            next(stream, None)
        log.append(0)
    return log, next(stream, None)


def closed_after_a_break(x, n):
    log = []
    stream = logged(x, log)
    for value in stream:
        if value > 1:
            break
    log.append(0)
    stream.close()
    return log


class Depth:
    def __init__(self):
        self.level = 0

    def __enter__(self):
        self.level += 1
        return self.level

    def __exit__(self, kind, error, traceback):
        self.level -= 1
        return kind is ZeroDivisionError


def with_around_a_yield(x, n):
    def inverses():
        for i in range(n):
            with depth as level:
                yield level / (i % 3)
            yield 0.0

    depth, seen = Depth(), []
    stream = inverses()
    while (value := next(stream, None)) is not None:
        seen.append(value + depth.level)
    return seen


def an_exception_is_thrown_in(x, n):
    def counter():
        count = 0
        while True:
            try:
                yield count
                count += 1
            except KeyError:
                count = 0

    def outer():
        yield from counter()

    stream = outer()
    next(stream)
    return [next(stream) if value > -0.5 else stream.throw(KeyError) for value in x]


def matches(x, n):
    def signs():
        for i in range(n):
            match i % 3, x[i] > 0:
                case 0, _:
                    yield 0
                case k, flag:
                    yield k
                    yield k + flag

    stream = signs()
    return [int(next(stream, -1)) for _ in x]


def windows(x, n):
    def sliding(items, size):
        window = collections.deque(maxlen=size)
        for item in items:
            window.append(item)
            if len(window) == size:
                yield sum(window)

    return [a - b for a, b in zip(sliding(x, 3), sliding(positives(x), 2))]


def recursive(x, n):
    def leaves(tree):
        if isinstance(tree, tuple):
            for branch in tree:
                yield from leaves(branch)
        else:
            yield tree

    stream = leaves((x[0], (x[1], (x[2],)), x[3]))
    return [a * b for a, b in zip(x[4:8], stream)]


def groups(x, n):
    keys = (int(value > 0) for value in x[:n])
    return [(key, sum(1 for _ in run)) for key, run in itertools.groupby(keys)]


def draws_and_prints(x, n):
    def noise(rng):
        while True:
            print("draw")
            yield rng.normal()

    stream, total = noise(np.random.default_rng(3)), 0.0
    for value in x[:n]:
        if value > 0:
            total += next(stream)
    return total


def more_points_than_a_loop_has_attempts(x, n):
    def digits():
        while True:
            yield (yield (yield (yield (yield (yield (yield (yield (yield 1))))))))
            yield (yield (yield (yield (yield (yield (yield (yield (yield 2))))))))

    stream = digits()
    return next(stream), [stream.send(i) for i in range(3 * n)]


def merged_by_heapq(x, n):
    return list(heapq.merge(positives(np.sort(x)), np.sort(x[:n])))


def zipped_to_the_longest(x, n):
    return [a + b for a, b in itertools.zip_longest(positives(x), x[:n], fillvalue=0.0)]


def zipped_with_itself(x, n):
    it = positives(x)
    return [a * b for a, b in zip(it, it)], [a - b for a, b in zip(*[iter(x[:n])] * 2)]


def split_by_tee(x, n):
    a, b = itertools.tee(positives(x))
    next(b, None)
    return [p - q for p, q in zip(a, b)]


def filtered_by_itertools(x, n):
    return (
        list(itertools.dropwhile(lambda v: v < 0, x)),
        list(itertools.compress(x, x > 0)),
        list(itertools.filterfalse(lambda v: v > 0, x)),
    )


def shuffled_batches(x, n):
    def batches(rng, bs):
        while True:
            p = rng.permutation(len(x))
            for i in range(0, len(x) - bs + 1, bs):
                idx = p[i : i + bs]
                yield x[idx], x[idx] * 2

    s = batches(np.random.default_rng(0), 4)
    w = 0.0
    for _ in range(n * 10):
        a, b = next(s)
        w -= 0.01 * ((w * a - b) * a).mean()
    return w


def tokens_are_parsed(x, n):
    def lex():
        for v in x:
            if v > 1:
                yield "big", v
            elif v > 0:
                yield "small", v
            else:
                yield "neg", -v
        yield "end", 0.0

    s = lex()
    k, v = next(s)
    t = 0.0
    while k != "end":
        if k == "neg":
            k, v = next(s)
            if k == "end":
                break
            t -= v
        else:
            t += v
        k, v = next(s)
    return t


def one_array_is_yielded_again(x, n):
    def sim():
        buf = np.zeros(3)
        while True:
            buf += x[:3]
            yield buf

    g = sim()
    first = next(g)
    for _ in range(n):
        cur = next(g)
        cur *= 0.5
    return first


def stepped_in_a_recursion(x, n):
    def parse(s, d):
        v = next(s, 0.0)
        if v > 0 and d < n:
            return parse(s, d + 1) * 2 + parse(s, d + 1)
        return float(v)

    return parse((float(v) for v in x), 0)


def taking_turns_in_a_queue(x, n):
    q = collections.deque([countdown(n), countdown(n // 2)])
    o = []
    while q:
        g = q.popleft()
        try:
            o.append(next(g))
            q.append(g)
        except StopIteration:
            pass
    return o


def its_dict_grows(x, n):
    d = {1: 1.0, 2: 2.0}

    def g():
        yield from d

    s = g()
    for _ in range(n):
        next(s, 0)
        if n == 3:
            d[7] = 1.0
    return len(d)


def called_until_a_sentinel(x, n):
    s = countdown(n)
    return sum(iter(s.__next__, 2)), 1 in s, next(s, None)


def filters_upon_filters(x, n):
    s = itertools.count(2)
    o = []
    for _ in range(5):
        p = next(s)
        o.append(p)
        s = filter(lambda v, p=p: v % p, s)
    return o, [next(s) for _ in range(n)]
