"""What an array tells of its memory, views by strides, and changes to an array itself."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.agreement import refuses
from tests.long_tier import later, long_only
from tests.stage.arrays.exactly import normals, same
from tostatic import RunError, to_static


def layouts():
    a = np.arange(48.0).reshape(6, 8)
    return [(x,) for x in (a.copy(), a.copy("F"), *later(a[:, ::2], a[::-1], a[1:, 1:], a))]


def told(x):
    flags = x.flags
    return x.strides, flags.c_contiguous, flags["F"], flags.forc, flags.fnc, flags.writeable


def test_strides_and_flags_follow_the_layout_of_each_call():
    def f(x):
        views = x, x.T, x[::2], x[:, 0], x * 2, x.T * 2, np.broadcast_to(x, (2, *x.shape))
        return *map(told, views), x.base is None, x.flags.owndata, x.T.base is x, np.isfortran(x)

    same(f, layouts, programs=6)


def test_strides_and_flags_follow_sizes_that_change():
    def f(x):
        y = x * 2
        return tuple(map(told, (x, x.T, y[1:, ::2], y[y > 0], y.T * 3)))

    same(f, lambda: [(np.ones((n, n + 1)),) for n in (3, 4, 5, 6)], programs=2)


def test_a_layout_that_differs_by_path_is_refused():
    def f(x):
        return (x[::2] if x[0] > 0 else x[:2] * 2).strides

    refuses(f, np.ones(4), match="layout in memory")


def test_views_by_strides_read_and_write():
    def f(x):
        down, across = x.strides
        rows, columns = x.shape
        blocks = as_strided(
            x, (rows // 2, columns // 2, 2, 2), (2 * down, 2 * across, down, across)
        )
        pooled = blocks.max((2, 3))
        blocks[0, 1] += 100
        backward = as_strided(x[::-1, 0], (3, 2), (-down, -2 * down), writeable=False)
        return pooled, backward, sliding_window_view(x[1:], (2, 2), axis=(0, 0))

    same(f, layouts, programs=6)


def test_windows_take_run_time_sizes():
    def f(x):
        valid, width = x[x > -0.3], int(abs(x[0]) * 3) + 1
        pairs = as_strided(valid, (len(valid) // 2, 2), (16, 8))
        try:
            wide = sliding_window_view(valid, 13).sum()
        except ValueError:
            wide = None
        return sliding_window_view(valid, width), pairs.sum(1), wide

    same(f, normals(20, count=4))


def test_strides_that_leave_the_array_or_repeat_a_written_item_are_refused():
    def overlapping(x):
        as_strided(x, (2, 2), (8, 8))[0] = 1

    refuses(overlapping, np.ones(4), match="share their memory")
    refuses(lambda x: as_strided(x, (5,)).sum(), np.ones(4), match="reaches beyond")
    with pytest.raises(RunError, match="reaches beyond"):
        to_static(lambda x: as_strided(x, (int(x[0]),), (8,)).sum())(np.full(4, 5.0))


def test_shared_memory_is_told_for_each_call():
    def f(a, b):
        k = int(a[1])
        pairs = (a, b), (a[:2], b[2:]), (a, a * 2), (a[k::2], a[::2]), (a if k > 1 else a * 1, a)
        return [(np.shares_memory(*pair), np.may_share_memory(*pair)) for pair in pairs]

    def calls():
        a = np.arange(10.0)
        return [(a[:5], a[5:]), (a[:5], a[3:8]), *later((a[::2], a[1::2]), (a, a), (a, a + 1))]

    same(f, calls, programs=5)


def test_a_new_shape_shows_through_every_name():
    def f(x):
        y, before = x * 2, x[1:]
        held = (y,)
        if x[0] > 0:
            y.shape = (3, 2)
        x.shape = (2, -1)
        x[1] += 1
        chosen = before[before > 0]
        chosen.shape = (-1, 1)
        try:
            (x * 1).T.shape = 6
        except AttributeError:
            return held[0].sum(0), held[0], x, before, chosen, y is held[0]

    same(f, normals(6, count=4))


@long_only
def test_shapes_change_in_a_loop():
    def f(x):
        total = x * 1
        while abs(total).sum() < 100:
            total.shape = (2, 3)
            total[0] *= 3
            total.shape = 6
            part = total[:4]
            part.shape = (2, 2)
            total[5] += part[1, 1]
        return (total,)

    same(f, normals(6))


def test_a_new_shape_of_what_may_be_the_callers_array_is_refused():
    def f(x):
        (x if x[0] > 0 else x * 2).shape = (2, 2)

    refuses(f, np.ones(4), match="may be one with another")


def test_a_list_of_run_time_length_does_not_miss_a_new_shape():
    def f(x):
        y, items = x * 2, []
        for _ in range(int(x[0])):
            items.append(y)
        y.shape = (2, 2)
        return (items[0].shape,)

    same(f, lambda: [(np.ones(4),)])


def test_freezing_an_array_leaves_its_older_views_writeable():
    def f(x):
        y, z = x * 2, x + 1
        older = y[:2]
        y.flags.writeable = False
        older[0] = 3
        z.setflags(write=False)
        z.flags["WRITEABLE"] = True
        try:
            y[0] = z[0] = 1
        except ValueError:
            return y, older, y[1:], z

    same(f, normals(6))


NAMES = sorted({*dir(np.ndarray), *dir(np.float64), "name", "__dict__", "__name__"})


def test_attributes_are_missing_or_fixed_as_in_numpy():
    def f(x):
        raised = 0
        for value in x, x[0, 0], float(x[0, 0]), np.float64(2):
            for name in "name", "ndim", "sum":
                try:
                    setattr(value, name, 1)
                except AttributeError:
                    raised += 1
        return raised, [hasattr(value, name) for value in (x, x[0, 0]) for name in NAMES]

    same(f, normals((2, 2)))


def test_the_array_api_and_special_methods_by_name():
    def f(x):
        xp, y = x.__array_namespace__(), x.__copy__()
        y.flat = [1, 2]
        made = xp.zeros_like(x, device=x.device), np.require(x[::2], float, "C")
        return *made, y, x.__array__() is x, x.__len__(), x.__rsub__(1), x[0].strides

    same(f, normals(3))
