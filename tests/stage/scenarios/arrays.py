"""Views that outlive the call, memory order, `flat`, and NumPy's less usual rules."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.stage.scenario import refused, scenario


def vector():
    return np.arange(1.0, 7.0)


def matrix():
    return np.arange(12.0).reshape(3, 4)


@scenario
def reshape_to_a_run_time_shape_gives_a_view(compiled):

    def f(x, k):
        return x.reshape(k, -1)

    a = vector()
    compiled(f)(a, np.int64(2))[0] = 0
    return a


@scenario
def ravel_of_a_run_time_slice_gives_a_view(compiled):

    def f(x, k):
        return x[:k].ravel()

    a = matrix()
    compiled(f)(a, np.int64(2))[0] = 9
    return a


@scenario
def a_kept_view_is_written_by_the_next_call(compiled):

    class Layer:
        W = None

    def keep(o, p, k):
        o.W = p[: 2 * k].reshape(k, 2)

    def step(o):
        o.W += 1

    o, p = (Layer(), vector())
    compiled(keep)(o, p, np.int64(2))
    compiled(step)(o)
    return p


@scenario
def functions_that_may_give_views(compiled):

    def f(x):
        return (
            x.view(np.int64),
            np.einsum("ij->ji", x),
            x.T.reshape(-1, order="F"),
            np.trim_zeros(x[1]),
            np.broadcast_arrays(x, x[0])[0],
        )

    a = matrix()
    return [np.shares_memory(a, r) for r in compiled(f)(a)]


@scenario
def a_strided_view_of_constants_is_copied(compiled):

    def f(x):
        a = np.ones((4, 4))
        b = np.ascontiguousarray(a[:, 0])
        b[1] = x[2]
        return a

    return compiled(f)(vector())


@scenario
def strides_of_constants_are_real(compiled):

    def f(x):
        a = np.arange(12.0).reshape(3, 4)
        return as_strided(a[:, 1:], (2, 2), (32, 8)) * x[0]

    return compiled(f)(vector())


@scenario
def views_of_constants_share_memory(compiled):

    def f(x):
        a = np.arange(6.0)
        return np.shares_memory(a, a[1:])

    return compiled(f)(vector())


@refused("ndarray.resize")
def resize_in_place(compiled):

    def f(x):
        a = np.arange(6.0)
        a.resize((2, 3))
        return a * x[0]

    return compiled(f)(vector())


@scenario
def setflags(compiled):

    def f(x):
        a = np.arange(6.0)
        a.setflags(write=False)
        a[0] = x[0]
        return a

    return compiled(f)(vector())


@refused("share their memory")
def a_write_to_a_broadcast_array(compiled):

    def f(x):
        b, _ = np.broadcast_arrays(np.ones(3), np.zeros((2, 1)))
        b[0, 0] = 5
        return b * x[0]

    return compiled(f)(vector())


@scenario
def fortran_order_outlasts_a_write(compiled):

    def f(x):
        a = np.ones((2, 3), order="F")
        a[0, 0] = 3
        b = a * 2
        b.ravel()[1] = x[0]
        return b

    return compiled(f)(vector())


@scenario
def a_copy_that_keeps_fortran_order(compiled):

    def f(x):
        y = x.copy(order="K")
        y.ravel()[0] = 99
        return y

    return compiled(f)(np.asfortranarray(matrix()))


@scenario
def c_joins_along_the_last_axis(compiled):

    def f(x):
        return np.c_[x, x]

    return compiled(f)(np.ones((2, 3, 4)))


@scenario
def a_complex_times_a_float64_is_pythons(compiled):

    def f(x, y):
        return 1j * x[0] * y

    return compiled(f)(vector(), np.ones(2, np.float32))


@scenario
def a_store_through_flat_repeats_its_values(compiled):

    def f(x):
        x.flat[1:8] = [1, 2]

    a = matrix()
    compiled(f)(a)
    return a


@scenario
def flat_keeps_its_position(compiled):

    def f(x):
        it = x.flat
        return [a - b for a, b in zip(it, it)]

    return compiled(f)(matrix())


@refused("array.flat")
def an_operator_on_flat(compiled):

    def f(x):
        return x.flat == x.flat

    return compiled(f)(matrix())


@scenario
def squeeze_of_a_run_time_axis(compiled):

    def f(x, n):
        return x[:n].squeeze(0)

    return compiled(f)(matrix(), np.int64(1))


@scenario
def a_masked_store_casts_unchecked(compiled):

    def f(k, v):
        k[k > 1] = v[0]

    a = np.arange(3, dtype="i1")
    compiled(f)(a, np.array([300]))
    return a


@scenario
def item_of_a_tuple(compiled):

    def f(x):
        return x.item((1,))

    return compiled(f)(matrix())


@scenario
def fill_of_a_scalar(compiled):

    def f(x):
        x[0].fill(3)

    return compiled(f)(vector())


@scenario
def an_element_takes_no_array(compiled):

    def f(x):
        x[0] = x[x == x.max()]

    return compiled(f)(vector())


@scenario
def a_broadcast_scalar_is_read_only(compiled):

    def f(x):
        return np.broadcast_to(x[0], (6,))

    return compiled(f)(vector())


@scenario
def imag_of_a_real_array_is_read_only(compiled):

    def f(x):
        x.imag[0] = 1

    return compiled(f)(vector())


@scenario
def reshape_that_must_not_copy(compiled):

    def f(x):
        return np.reshape(x.T, -1, copy=False)

    return compiled(f)(matrix())


@scenario
def a_row_takes_no_deeper_list(compiled):

    def f(x):
        x[0] = [[x[1, 0], 1, 2, 3]]

    return compiled(f)(matrix())


@refused("64 bits")
def an_index_past_63_bits(compiled):

    def f(x, i):
        return x[i]

    return compiled(f)(vector(), np.uint64(2**64 - 1))


@scenario
def a_singular_matrix_with_no_right_side(compiled):

    def f(q):
        return np.linalg.solve(q, np.zeros((3, 0)))

    return compiled(f)(np.zeros((3, 3)))


@scenario
def apply_along_axis_copies_each_result(compiled):

    def f(x):
        buf = np.zeros(2)

        def g(r):
            buf[:] = r[:2]
            return buf

        return np.apply_along_axis(g, 1, x)

    return compiled(f)(matrix())


@scenario
def apply_along_axis_takes_the_first_dtype(compiled):

    def f(x):
        return np.apply_along_axis(lambda r: r.astype(int) if r[0] < 2 else r / 3, 1, x)

    return compiled(f)(matrix())


@scenario
def a_list_plus_an_array_in_place(compiled):

    def f(x):
        a = [1.0]
        a += x
        return a

    return compiled(f)(vector())


@scenario
def a_root_in_place(compiled):

    def f(x):
        x **= 0.5

    a = np.array([-np.inf, 4.0])
    compiled(f)(a)
    return a


@refused("share their memory")
def a_write_to_overlapping_items(compiled):

    def f(x):
        x[0, 1] = 50
        return x[1, 0]

    a = vector()
    return (compiled(f)(as_strided(a, (3, 3), (8, 8))), a)


@scenario
def del_of_an_element(compiled):

    def f(x):
        del x[0]

    return compiled(f)(vector())


@scenario
def reshape_by_a_float(compiled):

    def f(x, k):
        return x.reshape(k, -1)

    return compiled(f)(vector(), np.float64(2))


@scenario
def an_out_of_constants_by_position(compiled):

    def f(x):
        o = np.zeros((3, 3))
        np.dot(x, x.T, o)
        return o

    return compiled(f)(matrix())


@scenario
def a_numerical_gradient_by_nditer(compiled):
    def f(x):
        slope, items = np.zeros_like(x), np.nditer(x, ["multi_index"], ["readwrite"])
        while not items.finished:
            before = (x**2).sum()
            items[0] += 0.5
            slope[items.multi_index] = (x**2).sum() - before
            items.iternext()
        return slope, sum(item * 2 for item in np.nditer(x))

    return compiled(f)(x := matrix()), x


@scenario
def unravel_index_by_a_run_time_shape(compiled):
    return compiled(lambda x, n: np.unravel_index(x[:, :n].argmax(), x[:, :n].shape))(
        matrix(), np.int64(3)
    )


@scenario
def two_lists_that_are_empty_together(compiled):
    def f(x, labels):
        means = np.array([x[labels == k].mean(0) for k in np.unique(labels)])
        tops = np.array([x[labels == k].max(0) for k in np.unique(labels)])
        return (x[:, None] - means) / (1 + tops)

    return compiled(f)(matrix(), np.array([1, 0, 1]))


@scenario
def a_root_by_a_run_time_exponent(compiled):
    f = compiled(lambda x, exponent: x**exponent)
    return [f(np.array([-np.inf, 4.0], np.float32), exponent) for exponent in (0.5, 0.25, 0.5)]


@scenario
def dot_into_a_strided_array(compiled):
    return compiled(lambda q, m: np.dot(q, q, out=m[:, :3]))(np.eye(3), matrix())
