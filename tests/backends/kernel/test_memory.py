"""A kernel works in the caller's memory, and takes as much of its own as the true sizes need."""

import contextlib
import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest

from tests.backends.kernel.compared import agrees, kernel_of, peak_bytes
from tests.backends.kernel.scale import as_if_large
from tostatic import RunError, to_static

LARGE = np.random.default_rng(0).random(200_000)


def mirror(grid):
    grid[0], grid[:, -1] = grid[1], np.exp(grid[:, 0]) + grid[:, :2] @ grid[0, :2]
    return grid[0, 0]


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "laid_out",
    [np.copy, np.asfortranarray, lambda x: x.copy()[::-1, ::2], unaligned, in_records],
    ids=["C", "Fortran", "strided", "unaligned", "records"],
)
def test_an_array_of_any_layout_is_written_where_it_lies(laid_out):
    grid, compiled = LARGE.reshape(400, 500), to_static(mirror)
    ours, theirs = laid_out(grid), laid_out(grid)
    assert compiled(ours) == mirror(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-14)
    assert peak_bytes(compiled, ours) < grid.nbytes / 20


@pytest.mark.parametrize(
    "store",
    [
        lambda x, i: x.__setitem__(i, 1),
        lambda x, i: x.__setitem__(slice(i, i + 2), 1),
        lambda x, i: x.__setitem__(np.arange(len(x)) == i, 1),
        lambda x, i: x.__setitem__(np.array([1, 3]) + i, 1),
        lambda x, i: np.add.at(x, np.array([1, 1]) + i, 1),
        lambda x, i: np.put(x.reshape(2, -1), i, 1),
    ],
)
def test_only_what_plain_code_writes_is_stored(store):
    """The rest lies on a page that is read-only, where even an equal value would kill."""
    x = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE))
    second = ctypes.c_void_p(x.ctypes.data + mmap.PAGESIZE)
    assert not ctypes.CDLL(None).mprotect(second, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ)
    to_static(store)(x, np.int64(2))
    store(expected := np.zeros_like(x), np.int64(2))
    np.testing.assert_equal(x, expected)


def test_writes_before_an_exception_stand_and_later_ones_are_not_made():
    def spread(x, places):
        for place in places:
            x[place] += 1
            x[0] -= 1

    agrees(spread, np.zeros(5), np.array([1, 2, -7, 3]))


def test_old_contents_that_are_needed_are_kept():
    def relax(x, n):
        first = previous = x.copy()
        for _ in range(n):
            change, previous = x - previous, x.copy()
            x[1:] += change[:-1] + 1
        return first, previous

    agrees(relax, np.arange(1000.0), np.int64(4))


@pytest.mark.parametrize("scale", [contextlib.nullcontext, as_if_large])
def test_an_array_that_is_still_needed_gives_its_memory_to_no_other(scale):
    def into_a_loop(x, n):
        a = np.cumsum(x)
        b = a.copy()
        for _ in range(n):
            a[0] += 1
        return a, b

    def through_a_branch(x, n):
        a = np.cumsum(x)
        b = a.copy()
        if n > 1:
            x[0] = 7
            b = x.copy()
        return a, b

    with scale():
        agrees(into_a_loop, np.arange(5), np.int64(2))
        agrees(through_a_branch, np.arange(5), np.int64(2))


def test_a_result_is_made_once_and_owns_its_memory():
    def results(x):
        y = np.exp(x) * 2
        return y, x[x > 0.5], y[:3].copy()

    compiled = to_static(results)
    assert all(x.flags.owndata and x.flags.writeable for x in compiled(LARGE))
    assert peak_bytes(compiled, LARGE) < 1.5 * peak_bytes(results, LARGE)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tile(x, 1000),
        lambda x: np.linspace(0, x[0], 10**6),
        lambda x: np.concatenate([x[:0], np.repeat(x, 1000)]),
    ],
)
def test_a_result_that_has_been_reshaped_is_not_copied(function):
    agrees(function, x := np.arange(1.0, 1001))
    assert peak_bytes(to_static(function), x) < 1.2 * 8 * 10**6


def swap_rows(m, at):
    m[at, :] = m[at[::-1], :]


def scale_columns(m, at):
    m[:, at] *= 2


def in_the_first_rows(m, at):
    m[: at[1]][[0, -1], :] = 7


def from_the_whole_to_its_first_rows(m, at):
    other = m[:9, :9].copy()
    changed = other.copy()
    changed[[0, -1], :] = 7
    other[: at[1]] = changed[: at[1]]
    return other


def add_at(m, at):
    np.add.at(m, (at[[0, 0, 1]], at[[1, 1, 0]]), 0.5)
    np.maximum.at(m, (slice(None), at), 0.5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "store", [swap_rows, scale_columns, in_the_first_rows, from_the_whole_to_its_first_rows, add_at]
)
def test_a_store_by_an_array_of_indices_costs_what_it_reaches(store, order):
    arguments = LARGE.reshape(400, 500).copy(order), np.array([-2, 5])
    agrees(store, *arguments)
    assert peak_bytes(to_static(store), *arguments) < LARGE.nbytes / 10


def test_equal_results_are_apart():
    a, b = to_static(lambda x: (x + 1, x + 1))(LARGE)
    assert not np.shares_memory(a, b)


def test_memory_follows_the_true_size():
    def gaps(x):
        peaks = x[x > 0.9999]
        table = np.abs(peaks[:, None] - peaks)
        table[0, 0] = 1
        return table

    agrees(gaps, LARGE)
    assert peak_bytes(to_static(gaps), LARGE) < 2 * LARGE.size


def test_a_list_with_a_first_item_is_not_copied_on_each_trip():
    def chain(picks):
        items = [1.0]
        for pick in picks:
            items.append(items[int(pick * len(items))] + 1)
        return items[-1]

    compiled = to_static(chain)
    assert compiled(LARGE[:5000]) == chain(LARGE[:5000])
    assert peak_bytes(compiled, LARGE[:5000]) < 1.5 * 8 * 5000


def test_a_failed_call_frees_what_it_held():
    compiled = to_static(lambda x, i: np.cumsum(x)[i])
    compiled(LARGE, np.int64(0))
    tracemalloc.start()
    for _ in range(5):
        with pytest.raises(IndexError):
            compiled(LARGE, np.int64(10**9))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < LARGE.nbytes


def test_running_out_of_memory_names_the_line():
    def cube(x):
        return np.cumsum(x[:, None, None] * x[:, None] * x, 2)[1]

    compiled = to_static(cube)
    with pytest.raises(RunError, match=r"(?s)out of memory.*in cube"):
        compiled(LARGE)
    assert kernel_of(compiled)


def test_what_a_routine_gives_can_be_updated_where_it_lies():
    def in_a_branch(x):
        y = np.sort(x)
        if x[0] > 0:
            y = y * 0.5 + 1
        return y

    def in_a_loop(x):
        y = np.sort(x)
        while y.max() > 0.1:
            y = y * 0.5
        return y

    agrees(in_a_branch, LARGE)
    agrees(in_a_loop, LARGE)


def test_neither_a_choice_nor_a_short_part_nor_a_shift_costs_a_whole_array():
    def local(a, b, starts):
        total = 0.0
        for start in starts:
            chosen = a if start % 2 else b
            part = a[start : 2 * start].copy()
            part[part < 0.5] = 0
            part[0] = 1
            total += chosen[start] + part.max()
        b[1:] = b[:-1]
        return total

    args = LARGE.copy(), LARGE[::-1].copy(), np.arange(1, 30)
    agrees(local, *args)
    assert peak_bytes(to_static(local), *args) < LARGE.nbytes / 20
