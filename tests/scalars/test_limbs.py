"""Arithmetic on limbs, against Python's own ints."""

import operator
import random

import jax
import jax.numpy as jnp
import pytest

from tests.long_tier import LONG
from tostatic.scalars import limbs

ROUNDS = 400 if LONG else 12
RANGES = [
    (0, 2**31), (0, 2**64 - 1), (-(2**63), 2**63 - 1), (-(2**64), 2**64 - 1), (0, 2**128 - 1),
    (-5, 2**20), (-(2**70), -3),
]  # fmt: skip
BINARY = {
    operator.add: limbs.add,
    operator.sub: limbs.subtract,
    operator.mul: limbs.multiply,
    operator.and_: limbs.and_,
    operator.or_: limbs.or_,
    operator.xor: limbs.xor,
    operator.lt: limbs.is_less,
    operator.ne: limbs.differs,
    divmod: limbs.divide,
    operator.truediv: limbs.true_divide,
}
UNARY = {
    float: limbs.to_float,
    abs: limbs.absolute,
    operator.invert: limbs.invert,
    int.bit_length: limbs.bit_length,
    int.bit_count: limbs.bit_count,
}


def drawn(rng, low, high):
    """Carries and corrections are rare, except beside powers of two."""
    while True:
        near_power = 2 ** rng.randrange(130) + rng.randrange(-2, 3)
        run = 2 ** rng.randrange(64) - 1 << rng.randrange(64)
        value = rng.choice([rng.getrandbits(rng.randrange(130)), near_power, run, low, high])
        if low <= (value := value * rng.choice([1, -1])) <= high and value:
            return value


def pair(rng, ranges=RANGES):
    value = drawn(rng, *(bounds := rng.choice(ranges)))
    data = [jnp.uint64(value >> 64 * i & limbs.ONES) for i in range(limbs.count_for(*bounds))]
    return value, limbs.constant(value) if rng.random() < 0.25 else limbs.Long(data, *bounds)


def plain(result):
    if isinstance(result, tuple):
        return tuple(map(plain, result))
    if not isinstance(result, limbs.Long):
        return result if isinstance(result, bool) else result.item()
    data = b"".join(int(limb).to_bytes(8, "little") for limb in result.limbs)
    value = int.from_bytes(data, "little", signed=result.low < 0)
    assert result.low <= value <= result.high
    return value


@pytest.mark.parametrize("function", BINARY, ids=lambda x: x.__name__)
def test_binary(function):
    rng = random.Random(0)
    divides = function in (divmod, operator.truediv)
    with jax.enable_x64(True):
        for turn in range(ROUNDS):
            # A divisor of several limbs takes a loop, which is compiled each time.
            (a, x), (b, y) = pair(rng), pair(rng, RANGES[:3] if divides and turn % 12 else RANGES)
            assert plain(BINARY[function](x, y)) == function(a, b), (a, b)


def test_unary_and_shifts():
    rng = random.Random(1)
    with jax.enable_x64(True):
        for _ in range(ROUNDS):
            (a, x), (count, y) = pair(rng), pair(rng, [(0, 128)])
            assert [plain(rule(x)) for rule in UNARY.values()] == [f(a) for f in UNARY], a
            assert plain(limbs.shift_left(x, y)) == a << count
            assert plain(limbs.shift_right(x, y)) == a >> count


def test_the_digits_of_a_quotient_are_corrected():
    rng = random.Random(2)
    for _ in range(100 * ROUNDS):
        b = drawn(rng, 2**32, limbs.ONES)
        a = rng.choice([b - 1, rng.randrange(b)]) << 64 | drawn(rng, 0, limbs.ONES)
        unknown = limbs.Long([b], 1, limbs.ONES)
        assert plain(limbs.divide(limbs.constant(a), unknown)) == divmod(a, b)
