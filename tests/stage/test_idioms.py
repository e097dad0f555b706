"""Ways of writing that are common in public packages, and rare in code written for a compiler."""

import collections
import importlib
import io
import json
import threading
import warnings

import jax.numpy as jnp
import numpy as np
import pytest

from tests.agreement import agree, refuses
from tests.conformance import harness
from tests.long_tier import long_only
from tostatic import RunError, host_call, to_static


def normals(*shapes, convert=lambda x: x):
    def calls():
        rng = np.random.default_rng(0)
        return [tuple(convert(rng.normal(size=shape)) for shape in shapes) for _ in range(3)]

    return calls


def test_warnings_are_recorded_only_to_hide_them(recwarn):
    def f(x):
        with warnings.catch_warnings(record=True):
            warnings.simplefilter("always")
            if x[0] > 0:
                warnings.warn("hidden", stacklevel=1)
            return x / 0

    agree(f, normals(3))
    assert not recwarn.list


def test_a_number_is_rounded_by_way_of_its_text():
    def f(x):
        return float(f"{x[0]:.2f}"), int(f"{x[1]:.0f}"), int(f"{int(x[2]) % 7}1", 16)

    agree(f, normals(3))
    with pytest.raises(ValueError, match="invalid literal"):
        to_static(f)(np.full(3, [0, np.inf, 0]))
    with pytest.raises(RunError):
        to_static(f)(np.full(3, [0, 1e30, 0]))


@long_only
def test_a_loop_with_a_long_body_stays_a_loop_though_it_fills_a_list():
    def f(x):
        results = [None] * 60
        for i in range(60):
            for _ in range(4):
                x = np.sin(x) * x + np.cos(x) / (2 + x * x)
            results[i] = x
        return results

    agree(f, normals(2))
    assert len(str(to_static(f).get_program(np.ones(2))).splitlines()) < 600


@long_only
def test_a_matrix_that_is_a_list_of_lists():
    def eliminated(a):
        a = [row[:] for row in a]
        for i in range(len(a)):
            for k in range(i + 1, len(a)):
                factor = a[k][i] / a[i][i]
                for j in range(i, len(a)):
                    a[k][j] -= factor * a[i][j]
        return a

    agree(eliminated, normals((10, 10), convert=np.ndarray.tolist), programs=2)
    agree(sorted, normals((100, 2), convert=np.ndarray.tolist), programs=2)


def test_a_step_that_needs_a_constant_is_staged_for_each_of_a_few_values():
    def f(x):
        terms = min(2, len([v for v in x if v > 0]))
        i, j = np.ogrid[0 : terms + 1, 0:terms]
        return (i * j + x[0]).sum()

    agree(f, lambda: [(np.array(x),) for x in ([1.0, 2, 3], [-1.0, 2, 0], [-1.0, 0, 0])])


def test_only_one_path_may_have_the_right_number_of_items_to_unpack():
    def f(x):
        rows, columns = (x[None] if x[0] > 0 else x).shape
        return rows + columns

    agree(f, lambda: [(np.ones(3),), (-np.ones(3),)])


@long_only
def test_a_list_grows_without_compiling_again_beside_a_class_that_is_defined_inside(caplog):
    def f(x):
        result, steps = collections.namedtuple("Result", "steps"), []
        while x > 1:
            steps.append(x := x - 1)
        return result(np.array(steps))

    with caplog.at_level("INFO", "tostatic"):
        agree(f, lambda: [(np.float64(3),), (np.float64(5000),)])
    assert "making a kernel" not in caplog.text or "outgrew" not in caplog.text


@long_only
def test_a_function_calls_itself_on_the_rows_that_are_valid():
    def spread(x):
        is_one = x.ndim == 1
        x = x[None] if is_one else x
        count, _ = x.shape
        if (is_valid := (x == x).all(axis=1)).all():
            result = x.sum(axis=1)
        else:
            result = np.full(count, np.nan)
            result[is_valid] = spread(x[is_valid])
        return float(result[0]) if is_one else result

    agree(spread, lambda: [(np.arange(3.0),), (np.array([1, np.nan, 2]),)])


def test_flat_reads_an_array_of_run_time_size():
    def f(x):
        return x[x[:, 0] > -1].T.flat[[0, -1]]

    def writes(x):
        (kept := x[x[:, 0] > -1].T).flat[1] = 0
        return kept

    agree(f, normals((5, 2)))
    refuses(writes, np.ones((5, 2)), match="may")


def test_a_shape_of_run_time_sizes_equals_no_number():
    agree(
        lambda x: (x[x > 0].shape == 1, x[x > 0].shape != "1", x[x > 0].shape == (1,)), normals(3)
    )


def test_a_factory_looks_through_the_subclasses():
    class Cost:
        pass

    class Square(Cost):
        power = 2

    compiled = to_static(lambda x: [x**kind.power for kind in Cost.__subclasses__()])
    assert compiled(3) == [9]

    class Cube(Cost):
        power = 3

    assert compiled(3) == [9, 27]


MEMOISED = """
import functools
import numpy as np

seen = []

@functools.cache
def bits(n):
    return np.array([n & 1, n >> 1 & 1])

@functools.cache
def noted(n):
    seen.append(n)

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
"""


def test_a_packages_memoised_function_takes_run_time_numbers(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (path := tmp_path / "site-packages" / "theirs.py").write_text(MEMOISED)
    theirs = harness.load(path, "memoised")

    def changes_the_cached_array(n):
        theirs.bits(n)[0] = 5

    agree(lambda x: [theirs.bits(n) * 2 for n in x], lambda: [(np.arange(6),), (np.ones(6, int),)])
    for function in (changes_the_cached_array, theirs.noted, theirs.fibonacci):
        refuses(lambda n, f=function: f(n), np.int64(2), match="memoised")
    assert to_static(lambda n: host_call(theirs.fibonacci, n))(np.int64(9)) == 34


def test_a_window_is_chosen_by_eval():
    def f(x, name):
        count = len(x)  # noqa: F841
        return eval(f" np.{name}(count) * x")

    agree(f, lambda: [(np.arange(5.0), name) for name in ("hanning", "ones", "nil", "(")], 4)
    refuses(lambda x: eval("[x for _ in 'a']"), 1, match="binds names")


lazy_norm = lazy_math = None


def test_an_import_binds_a_global_when_it_is_first_needed(monkeypatch):
    def f(x):
        global lazy_norm, lazy_math
        if x[0] > 0 and lazy_norm is None:
            import math as lazy_math

            from numpy.linalg import norm as lazy_norm
        return lazy_math and lazy_math.floor(lazy_norm(x))

    monkeypatch.setitem(globals(), "lazy_norm", None)
    monkeypatch.setitem(globals(), "lazy_math", None)
    compiled = to_static(f)
    assert compiled(-np.ones(4)) is None and lazy_norm is None
    assert compiled(np.ones(4)) == 2 and lazy_norm is np.linalg.norm


def test_a_vector_is_resized_in_place():
    def f(x):
        held = coefficients = np.zeros(0)
        for value in x:
            coefficients.resize(coefficients.size + 1, refcheck=False)
            coefficients[-1] += value + coefficients[0]
        coefficients.resize(held.size - 1, refcheck=False)
        return held

    agree(f, normals(9))


def test_a_native_object_may_take_attributes_without_a_dict():
    linalg = pytest.importorskip("scipy.linalg")
    for owner in (linalg.blas.dasum, threading.local()):
        refuses(lambda x=owner: setattr(x, "mark", 1), match="assignment to the attribute")


def test_a_range_in_r_has_run_time_ends():
    def f(x):
        return np.r_[x[0] : x[0] + 1 : 0.3], np.r_[0, : x[1] : 3j, 1 : int(x[2] > 0) + 2]

    agree(f, normals(3))


def test_a_module_is_imported_by_its_name():
    def f(x, name):
        return importlib.import_module(name, "numpy").norm(x)

    agree(f, lambda: [(np.ones(4), name) for name in (".linalg", "numpy.linalg", ".nil")], 3)


def gathered(x):
    buffer = io.StringIO()
    for value in x:
        if value > -1:
            buffer.write(chr(97 + int(abs(value))))
    return buffer


def test_a_buffer_that_only_gathers_text_calls_no_host():
    def f(x):
        return gathered(x).getvalue()

    agree(f, normals(20))
    assert "host_call" not in str(to_static(f).get_program(np.ones(20)))


@long_only
@pytest.mark.parametrize(
    "use",
    [
        lambda buffer: buffer.write("ab") + buffer.tell(),
        lambda buffer: (print(1, file=buffer), json.dump([1], buffer), buffer.getvalue()),
        lambda buffer: (buffer.getvalue(), isinstance(buffer, io.IOBase), buffer.write(1)),
        lambda buffer: buffer,
    ],
)
def test_a_buffer_that_has_other_uses_is_the_hosts(use):
    def outcome(function):
        try:
            result = function(np.arange(6.0))
        except TypeError:
            return TypeError
        return result.getvalue() if isinstance(result, io.StringIO) else result

    def f(x):
        return use(gathered(x))

    assert outcome(to_static(f)) == outcome(f)


@long_only
def test_many_loops_in_a_row_add_to_one_list():
    def f(n):
        digits = []
        for base in [*range(2, 40), 40.0]:  # It is unrolled, since its items are unlike.
            left = n
            while left > 0:
                digits.append(int(left % base))
                left //= int(base)
        return digits

    agree(f, lambda: [(np.int64(1000),)])


def test_squeeze_drops_an_axis_whose_size_is_one_at_run_time():
    def f(x):
        found = x[x > 0][None].squeeze()
        return found, found.ndim

    agree(f, lambda: [(np.array(x),) for x in ([1.0, -1, 0], [1.0, 2, 0], [0.0, 0, 0])])


def test_lapack_stays_a_routine_of_a_kernel_under_strict_error_modes():
    def f(a, b):
        with np.errstate(all="raise"):
            return np.linalg.lstsq(a, b)[0]

    agree(f, normals((5, 2), 5))
    assert "`svd`" not in to_static(f).explain(np.ones((5, 2)), np.ones(5))


def test_a_size_that_one_branch_bounds_is_not_bounded_after_it():
    def f(n, x):
        n = int(n)
        if x[0] > 9:
            return x[:1].reshape(n, 1), np.asarray(jnp.zeros(n))
        return n > 100, np.arange(n)[1:]

    agree(f, lambda: [(np.int64(n), np.full(3, x)) for n, x in [(200, 0.0), (1, 10.0), (-4, 0.0)]])
