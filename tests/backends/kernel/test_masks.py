"""A mask selects the same by runs as by bits, wherever its runs, words and rows end."""

import contextlib

import numpy as np
import pytest

from tests.backends.kernel.compared import agrees, kernel_of, peak_bytes
from tests.backends.kernel.scale import as_if_large
from tests.long_tier import pairs
from tostatic import to_static


def masks(shape):
    rng, at = np.random.default_rng(0), np.arange(np.prod(shape)).reshape(shape)
    yield from (rng.random(shape) < share for share in (0, 0.02, 0.5, 0.98, 1))
    yield from (at // length % 2 == 1 for length in (8, 63, 64, 65))
    yield from (at % 64 == 63, at % 64 != 0, at == at.size - 1)


def packed(x, mask, n):
    x[mask] = x[mask] * 3 + 1
    return x[mask], x[~mask].sum(), np.nonzero(mask)


def strided(x, mask, n):
    view = x[::-1].T
    view[mask.T] = (x + 1)[mask]
    return view[mask.T], (x * 2)[mask[::-1]]


def of_run_time_size(x, mask, n):
    part, chosen = x[:n], mask[:n]
    part[chosen] = part[chosen][::-1]
    return part[chosen], part[np.where(chosen)]


def from_itself(x, mask, n):
    x[mask] = (x.ravel() + 1)[: mask.sum()]


def in_a_loop(x, mask, n):
    for _ in range(n % 3 + 1):
        kept = x[mask]
        mask[...] = ~mask[::-1]
        x[~mask[::-1]] = kept + 1


def by_one_value(x, mask, n):
    x[mask] = -1
    x[:n][x[:n] % 97 == 0] = -2
    np.copyto(x.T, n, where=~mask.T, casting="unsafe")
    return mask.any(), mask.all(), mask[:n].any(), mask.any(axis=-1), (~mask).all(axis=0)


USES = [packed, strided, of_run_time_size, from_itself, in_a_loop, by_one_value]


@pytest.mark.parametrize(("function", "shape"), pairs(USES, [(4160,), (13, 301), (190, 2, 3)]))
def test_every_kind_of_mask(function, shape):
    compiled, x = to_static(function), np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    with as_if_large() if len(shape) == 2 else contextlib.nullcontext():
        for n, mask in enumerate(masks(shape)):
            ours, theirs = ((x.copy(), mask.copy(), np.int64(n * n)) for _ in range(2))
            np.testing.assert_equal((compiled(*ours), ours), (function(*theirs), theirs))
    assert kernel_of(compiled)


def rows_and_columns(m, n):
    m[m[:, 0] % 3 == 0, :] = -1
    m[:, m[1] % 7 == 0] = m[:, :1] + 1
    part = m[:n, :n]
    part[part[:, :1].sum(axis=1) > 99] = -2
    own = m * 2
    own[:, own[2] > 150] = 0
    return own


@pytest.mark.parametrize("n", [0, 1, 30, 99])
def test_a_mask_of_one_axis(n):
    agrees(rows_and_columns, np.arange(50 * 70).reshape(50, 70), np.int64(n))


def test_a_mask_of_another_length_is_an_error():
    def read_and_store(x, mask, n):
        try:
            x[:n][mask] = x[:n][mask] + 1
        except IndexError:
            return True
        return False

    for n in (0, 1999, 2000, 2001):
        agrees(read_and_store, np.arange(3000), np.ones(2000, bool), np.int64(n))


def test_no_positions_are_made():
    def bright(image):
        return image[image > 0]

    image = np.ones((1000, 1000), np.uint8)
    assert peak_bytes(to_static(bright), image) < 3 * image.nbytes
