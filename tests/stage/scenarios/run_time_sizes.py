"""Transforms, factorisations and text of arrays whose size changes from call to call."""

import numpy as np
import scipy.linalg

from tests.stage.scenario import refused, scenario


def at_several_sizes(function):
    """Odd and even, tall and wide, full and empty."""
    seen = []
    for k in (7, 4, 1, 2, 12, 0):
        try:
            seen.append(function(np.random.default_rng(k).normal(size=(12, 4)), np.int64(k)))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            seen.append(type(error).__name__)
    return seen


@scenario
def a_spectrum_is_filtered_and_transformed_back(compiled):
    def f(m, k):
        spectrum = np.fft.rfft(m[:k, 0])
        phases = np.angle(spectrum)
        spectrum[np.fft.rfftfreq(int(k)) > 0.3] = 0
        return phases, np.fft.irfft(spectrum, k)

    return at_several_sizes(compiled(f))


@scenario
def a_transform_is_longer_than_its_input(compiled):
    return at_several_sizes(compiled(lambda m, k: np.fft.fft(m[0], 50 * k)))


@scenario
def a_transform_of_two_axes_is_shifted(compiled):
    return at_several_sizes(compiled(lambda m, k: np.fft.fftshift(np.fft.fft2(m[:k]))))


@scenario
def qr_keeps_lapacks_signs(compiled):
    def f(m, k):
        return np.linalg.qr(m[:k].T), np.linalg.qr(m[:k, : k // 2] * (1 + 2j))

    return at_several_sizes(compiled(f))


@scenario
def singular_values_give_a_norm_and_a_rank(compiled):
    def f(m, k):
        return np.linalg.matrix_rank(m[:k, [0, 1, 1]]), np.linalg.norm(m[:k], 2)

    return at_several_sizes(compiled(f))


@scenario
def singular_vectors_come_from_the_host(compiled):
    return at_several_sizes(compiled(lambda m, k: np.linalg.svd(m[:k])))


@scenario
def scipy_solves_a_system_of_run_time_size(compiled):
    def f(m, k):
        gram = m[:k] @ m[:k].T + np.eye(k)
        half = scipy.linalg.solve_triangular(gram, m[:k], trans="T", lower=True)
        return half, scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), m[:k, 0])

    return at_several_sizes(compiled(f))


@scenario
def scipy_raises_its_own_error_if_a_matrix_is_not_square(compiled):
    return at_several_sizes(compiled(lambda m, k: scipy.linalg.solve(m[:k], m[:k, 0])))


@refused("only for equal numbers of rows")
def scipys_division_by_a_matrix_of_one_is_refused(compiled):
    return compiled(lambda m, k: scipy.linalg.solve(m[:k, :k], m[0]))(np.eye(3), np.int64(1))


@scenario
def nearest_neighbours_among_the_first_points(compiled):
    def f(m, k):
        gaps = np.linalg.norm(m[:k, None] - m[:k], axis=-1)
        np.fill_diagonal(gaps, np.inf)
        nearest = np.sort(gaps.argpartition(2)[:, :2])
        return nearest, np.partition(gaps[np.triu_indices(k, 1)], k)[k]

    return at_several_sizes(compiled(f))


@scenario
def a_triangle_of_fractional_size(compiled):
    return compiled(lambda k: np.tri(k / 2))(np.int64(7))


@scenario
def chosen_rows_are_crossed_and_numbered(compiled):
    def f(m, k):
        return np.cross(m[:k, :3], m[0, 1:]), np.ravel_multi_index(np.nonzero(m[:k] > 0), (7, 4))

    return at_several_sizes(compiled(f))


@scenario
def reduceat_takes_starts_that_a_mask_chose(compiled):
    def f(m, k):
        return np.add.reduceat(m[:k], np.flatnonzero(m[:8, 0] > 0))

    return at_several_sizes(compiled(f))


@scenario
def numpy_formats_an_array_with_options(compiled):
    def f(m, k):
        shown = np.array2string(m[:k, 0], precision=2, separator=", ")
        m[:] = 0
        print(shown, np.array_str(m[0], precision=1), np.array_repr(m[:k], 40))

    return at_several_sizes(compiled(f))


@scenario
def the_text_of_a_constant_array_follows_the_print_options(compiled):
    f = compiled(lambda: np.array2string(np.arange(3) / 3))
    before = f()
    with np.printoptions(precision=2):
        return before, f()


@refused("with a `formatter`")
def a_formatter_is_refused(compiled):
    return compiled(lambda x: np.array2string(x, formatter={"float": str}))(np.ones(2))
