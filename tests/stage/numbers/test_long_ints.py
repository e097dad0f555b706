"""Python ints that an int64 cannot hold, as hashes and random generators have them."""

import math
import random

import jax
import numpy as np
import pytest

import tostatic
from tests.long_tier import LONG
from tostatic import to_static

MASK, PRIME = 2**64 - 1, 2**64 - 59
KEYS = [i * 0x9E3779B97F4A7C15 & MASK for i in range(100)]
OPERATORS = "+", "-", "*", "*", "%", "%", "//", "&", "&", "|", "^", "<<", ">>"
DATA = np.random.default_rng(0).integers(-(2**40), 2**40, (3, 50))


def rotated(x, k):
    return (x << k | x >> 64 - k) & MASK


def xorshift(data):
    x = int(data[0])
    states = [x]
    for _ in data:
        x ^= (x << 13) & MASK
        x ^= x >> 7
        x ^= (x << 17) & MASK
        states.append(x)
    return states, x < 2**63, x / MASK, x / 2**64, f"{x:x}", hex(x), divmod(-x, 1000003)


def polynomial_hash(data):
    value, modulus = 0, abs(int(data[0])) + 2**62
    for item in data:
        step = value * (modulus // 3) + int(item)
        value = step % modulus
    return value


def fnv(data):
    value = 0xCBF29CE484222325
    for item in data:
        value ^= int(item) & 255
        value *= 0x100000001B3
        value &= MASK
    return value, value.bit_length(), value.bit_count(), bool(value), math.frexp(value)


def splitmix(data):
    state, bits, floats = int(data[0]), np.empty(len(data), np.uint64), []
    for i in range(len(data)):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        bits[i] = z = z ^ (z >> 31)
        floats.append((z >> 11) * 2.0**-53)
    return int(bits[-1]), bits[0].item(), floats, np.uint64(z), z * 0.5


def xoshiro(data):
    s, total = [int(data[0]), 2, 3, 0xDEADBEEFDEADBEEF], 0
    for item in data:
        total += rotated(s[1] * 5 & MASK, int(item) % 64)
        s[2] ^= s[0]
        s[1] ^= s[2]
        s[3] = rotated(s[3] ^ s[1], 45)
    return total, s


def state_of_128_bits(data):
    state = 1
    for item in data:
        product = state * 0x2360ED051FC65DA44385DF649FCCF645 + int(item)
        state = product % 2**128
    return state


def starts_from_constants(data):
    state = 12345678901234567890
    for _ in range(data[0] % 50):
        state = (state * 2862933555777941757 + 3037000493) % PRIME
    return state


def products(data):
    a, b, c = int(data[0]) << 20, int(data[1]), int(data[2]) << 10
    return a * b >> 64, a * b // c, a * b % -97, a**3 % 1000, b * (b + 1) // 2 % (2**61 - 1)


def powers(data):
    a, b = int(data[0]), abs(int(data[1]))
    return pow(a, b, 2**61 - 1), pow(a, PRIME - 2, PRIME), pow(a, -1, PRIME), pow(a, b, 2**89 - 1)


def in_containers(data):
    seen, hashes = set(), []
    for item in data:
        seen.add(key := KEYS[item % 100])
        hashes.append(max(key, 2**63) ^ 1)
    return len(seen), KEYS[3] in seen, np.array(hashes, np.uint64)


def divides_by_zero(data):
    try:
        return int(data[0]) * int(data[1]) % int(data[2] // 2**41)
    except ZeroDivisionError:
        return None


PROGRAMS = [xorshift, polynomial_hash, fnv]
if LONG:
    PROGRAMS += [
        splitmix, xoshiro, state_of_128_bits, starts_from_constants, products, powers,
        in_containers, divides_by_zero,
    ]  # fmt: skip


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("function", PROGRAMS)
def test_as_plain(function):
    compiled = to_static(function)
    assert [repr(compiled(row)) for row in DATA] == [repr(function(row)) for row in DATA]
    assert len(compiled.programs) == 1


@pytest.mark.parametrize("function", PROGRAMS if LONG else [fnv])
def test_saved(function, tmp_path):
    tostatic.save(function, tmp_path / "f", [DATA[0]])
    loaded = tostatic.load(tmp_path / "f")
    assert [repr(loaded(row)) for row in DATA] == [repr(function(row)) for row in DATA]


def quotients(pairs):
    found = np.empty((len(pairs), 7))
    for i in range(len(pairs)):
        a, b = int(pairs[i, 0]), int(pairs[i, 1])
        either = a if i % 2 else 0.5
        found[i, :4] = a / b, a / 10**9, (2**53 + 1) / b, either / b
        found[i, 4:] = a / 10**23, a / -(7**300), (10**200 if LONG else 1) / b
    return found


@pytest.mark.usefixtures("either_way")
def test_a_quotient_of_ints_is_rounded_once():
    rng = np.random.default_rng(0)
    pairs = rng.integers(-(2**63), 2**63, (4000, 2)) >> rng.choice([0, 1, 5, 9, 40], (4000, 2))
    ends = [1, -1, 3, 2**53 + 1, 2**54 + 2, 3 * (2**54 + 6), -(2**63), 2**63 - 1]
    pairs = np.concatenate([pairs, [(a, b) for a in (0, *ends) for b in ends]])
    assert to_static(quotients)(pairs).tobytes() == quotients(pairs).tobytes()


class Generator:
    def __init__(self, state):
        self.state = state

    def next(self):
        self.state = (self.state * 6364136223846793005 + 1) & MASK
        return self.state >> 33


def test_state_is_an_input():
    ours, plain, compiled = Generator(1), Generator(1), to_static(Generator.next)
    assert [compiled(ours) for _ in range(20)] == [plain.next() for _ in range(20)]
    assert ours.state == plain.state and len(compiled.programs) == 2


def test_beneath_vmap():
    def mixed(x):
        return int(x) * 0x2545F4914F6CDD1D * 12345 % (2**31 - 1)

    found = jax.vmap(to_static(mixed))(jax.numpy.arange(-2, 3))
    assert found.tolist() == list(map(mixed, range(-2, 3)))


def uses_the_product_too(data):
    product = int(data[0]) * int(data[1])
    return product % 7, product


def compares_it_after_the_loop(data):
    product = rest = 0
    for item in data:
        product = int(item) * int(item)
        rest = product % 7
    return rest, product < 2**63


def grows_without_end(data):
    value = int(data[0]) & MASK
    for item in data:
        value *= int(item)
    return value >> 128


def indexes_with_it(data):
    return data[int(data[0]) & MASK | 2**63]


@pytest.mark.parametrize(
    "function, advice",
    [
        (uses_the_product_too, "64 bits. Keep"),
        (compares_it_after_the_loop, "64 bits. Keep"),
        (grows_without_end, "128 bits"),
        (indexes_with_it, "used as an index"),
    ],
)
def test_it_never_wraps(function, advice):
    with pytest.raises(tostatic.RunError, match=advice):
        to_static(function)(DATA[0])


def expression(rng, depth):
    if not depth:
        constants = 3, -7, 2**31 - 1, 2**61 - 1, 2**63, 2**64, MASK, PRIME, -(2**63), 10**20
        return rng.choice(["a", "b", "c", "(a & MASK)", f"({rng.choice(constants)})"])
    left, name = (
        expression(rng, depth - 1),
        rng.choice(["+", "-", "*", "*", "%", "%", "//", "&", "&", "|", "^", "<<", ">>"]),
    )
    counts = "1", "13", "64", "70", "(c & 63)"
    right = rng.choice(counts) if name in ("<<", ">>") else expression(rng, rng.randrange(depth))
    return f"({left} {name} {right})"


@pytest.mark.parametrize("seed", range(200 if LONG else 3))
def test_any_expression_is_exact_or_fails(seed, tmp_path):
    rng, path, namespace = random.Random(seed), tmp_path / "f.py", {"MASK": MASK}
    first, second = expression(rng, 3), expression(rng, 2)
    source = (
        "def f(x):\n    a, b, c = int(x[0]), int(x[1]), int(x[2])\n"
        f"    if x[3]:\n        a = {first}\n    b = {second}\n"
        f"    return {expression(rng, 2)}, a < {expression(rng, 1)}\n"
    )
    path.write_text(source)
    exec(compile(source, str(path), "exec"), namespace)
    compiled = to_static(namespace["f"])
    for _ in range(30):
        x = np.array([rng.getrandbits(rng.choice([1, 8, 33, 63])) for _ in range(4)])
        x *= [rng.choice([1, -1]) for _ in x]
        try:
            found = compiled(x)
        except tostatic.RunError:
            continue
        except ZeroDivisionError:
            pytest.raises(ZeroDivisionError, namespace["f"], x)
        else:
            assert found == namespace["f"](x), (source, x)
