"""Outside arrays that are views of one another, and are written to."""

import contextlib

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tostatic
from tests.stage.scenario import refused, scenario


def bump(a, b):
    a += 1
    return b * 2


class Layers:
    def __init__(self):
        self.flat = np.linspace(-1, 1, 11)
        self.w, self.b = self.flat[2:8].reshape(2, 3), self.flat[8:]


@scenario
def layers_cut_from_one_vector(compiled):
    def fit(net, x):
        while np.abs(y := x @ net.w + net.b).max() > 1e-3:
            net.flat[2:] -= 0.1 * np.concatenate([np.outer(x, y).ravel(), y])
            net.b *= 0.9
        return net.w, net.b[1:], net.w.T

    net, fit = Layers(), compiled(fit)
    w, b = net.w, net.b
    first = fit(net, np.ones(2))
    b[0] = 5
    same, part, turned = fit(net, np.ones(2))
    part[0], turned[2, 0] = 7, 8
    return first, net.flat, same is w, net.b is b


@scenario
def each_instance_has_its_own_vector(compiled):
    def clear(net):
        net.flat[::2] = 0
        return net.w.sum()

    one, other, loose, clear = Layers(), Layers(), Layers(), compiled(clear)
    other.flat += 1
    loose.w = one.w
    return [clear(net) for net in (one, other, loose, other)], one.flat, other.flat, loose.flat


@scenario
def the_leaves_of_a_sum_tree(compiled):
    tree = np.zeros(15)
    leaves = tree[7:]

    def put(slot, priority):
        change, node = priority - leaves[slot], slot + 7
        leaves[slot] = priority
        while node:
            node = (node - 1) // 2
            tree[node] += change
        return tree[0], leaves.max()

    put = compiled(put)
    return [put(slot % 8, slot * 0.5) for slot in range(0, 30, 3)], tree


@scenario
def arrays_overlap_in_some_calls_only(compiled):
    x, f = np.arange(8.0), compiled(bump)
    starts = (0, 4), (1, 2), (4, 0), (3, 3), (5, 4), (0, 1)
    seen = [f(x[i : i + 3], x[j : j + 3]) for i, j in starts]
    return seen, f(x[:3], x[:3].copy()), f(x[:3].copy(), x[:3]), x


@scenario
def a_matrix_and_one_of_its_rows(compiled):
    def eliminate(m, pivot):
        for row in m:
            row -= pivot * 0.5

    m, f = np.arange(12.0).reshape(4, 3).copy(), compiled(eliminate)
    for i in range(4):
        f(m, m[i])
    return m


@scenario
def a_fortran_matrix_its_transpose_and_its_diagonal(compiled):
    def f(m, turned, diagonal):
        turned[0] += 1
        m[1, 1] = diagonal.sum()
        turned.reshape(-1)[2] = -4
        with contextlib.suppress(ValueError):
            diagonal[0] = 99
        return diagonal + m[:, 0]

    m = np.arange(9.0).reshape(3, 3).copy("F")
    return compiled(f)(m, m.T, m.diagonal()), m


@scenario
def swapped_views_stay_the_objects_that_they_were(compiled):
    store = np.arange(8.0)
    pair = {"old": store[:4], "new": store[4:]}

    def relax(count):
        for _ in range(count):
            pair["new"][:] = pair["old"][::-1] + store.mean()
            pair["old"], pair["new"] = pair["new"], pair["old"]

    front, seen, relax = pair["old"], [], compiled(relax)
    for count in 3, 2, 0, 1:
        relax(np.int64(count))
        seen.append((pair["old"] is front, pair["new"] is front, store.copy()))
    return seen


@scenario
@pytest.mark.slow
def views_in_a_growing_list_stay_themselves(compiled):
    def pick(net, flags):
        picked = []
        for flag in flags:
            if flag:
                picked.append(net.w if flag > 1 else net.b)
        net.flat += 1
        return picked

    net = Layers()
    picked = compiled(pick)(net, np.arange(18) % 3)
    return picked, [x is net.w for x in picked], [x is net.b for x in picked]


@scenario
def a_view_is_narrowed_in_a_loop(compiled):
    def f(whole, part):
        while part.size and part[0] < 5:
            whole[-1] += part.sum()
            part = part[1:]
        return part

    x, f = np.arange(8.0), compiled(f)
    near, far = x[2:], x[5:]
    return f(x, near), f(x, far) is far, x


@scenario
def a_view_that_one_call_keeps_is_read_by_the_next(compiled):
    kept = {"head": np.zeros(2)}

    def f(x):
        x *= 2
        total, kept["head"] = kept["head"].sum(), x[:2]
        return total

    x, f = np.arange(1.0, 5.0), compiled(f)
    return [f(x) for _ in range(4)], kept


@scenario
def writes_through_views_before_an_error_stand(compiled):
    def f(a, b, i):
        a[1] = 9
        print(b, tostatic.host_call(np.sum, b, result=tostatic.InputSpec((), "float64")))
        b[i] = a.sum()
        a[0] = 7

    x = np.arange(4.0)
    with contextlib.suppress(IndexError):
        compiled(f)(x[:3], x[1:], np.int64(3))
    return x


@scenario
def views_from_outside_keep_their_identity(compiled):
    def f(a, b, c, n):
        a += 1
        chosen = b if n > 0 else c
        return a is b, chosen is a, chosen is c

    x, f = np.arange(4.0), compiled(f)
    a, b, c = x[:3], x[:3], x[1:]
    calls = (a, b, c), (a, a, c), (a, b, a), (a, b, b), (a, b, c)
    return [f(*views, np.int64(n)) for views in calls for n in (0, 1)], x


@refused("not as slices of one array do")
def a_write_beneath_a_view_of_another_dtype(compiled):
    x = np.arange(4.0)
    return compiled(bump)(x, x.view(np.int64))


@refused("not as slices of one array do")
def a_write_beneath_a_strided_view_after_a_call_that_was_apart(compiled):
    x, f = np.arange(4.0), compiled(bump)
    f(x, x.copy())
    return f(x, as_strided(x))


@refused("not as slices of one array do")
def a_write_beneath_a_broadcast(compiled):
    x = np.arange(4.0)
    return compiled(bump)(x, np.broadcast_to(x, (2, 4)))
