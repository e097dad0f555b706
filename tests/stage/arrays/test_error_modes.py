"""Where NumPy's error modes and Python's warning filters come from, and how far they reach."""

import contextlib
import threading
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import ConversionError, InputSpec, host_call, not_to_static, to_static

GOOD, ZERO, NEGATIVE = np.array([1.0, 2.0]), np.array([1.0, 0.0]), np.array([-1.0, 2.0])


@pytest.fixture(autouse=True)
def default_settings():
    with np.errstate(all="warn", under="ignore"), warnings.catch_warnings():
        warnings.resetwarnings()
        warnings.simplefilter("ignore", append=True)
        yield


def seen(function, x):
    with np.errstate(), warnings.catch_warnings():
        try:
            result = function(x.copy())
        except (FloatingPointError, Warning, ValueError) as error:
            result = type(error), str(error)
        return result, np.geterr(), [entry[0] for entry in warnings.filters]


def assert_alike(function):
    compiled = to_static(function)
    for x in (GOOD, ZERO, NEGATIVE):
        np.testing.assert_equal(seen(compiled, x), seen(function, x))
    return compiled


def inverse(x):
    return 1 / x


def nested_blocks(x):
    with np.errstate(all="raise"):
        with np.errstate(divide="ignore"):
            y, modes = np.sqrt(x) / x[::-1], np.geterr()
        return y + np.log(x), modes


def handler_outside_the_block(x):
    try:
        with np.errstate(divide="raise"):
            return 1 / x
    except FloatingPointError as error:
        return 2 / x, str(error)


@np.errstate(divide="raise")
def decorated(x):
    return 1 / x


def decorated_inside(x):
    return np.errstate(invalid="raise")(np.sqrt)(x) / x


def entered_by_hand(x):
    with contextlib.ExitStack() as stack:
        stack.enter_context(np.errstate(invalid="raise"))
        y = np.sqrt(x)
    return y * x / x


def set_and_restored(x):
    before = np.seterr(all="raise")
    try:
        y = np.sqrt(x)
    finally:
        np.seterr(**before)
    return y / x


def set_for_good(x):
    np.seterr(divide="raise")
    return 1 / x


def set_on_one_path(x):
    with np.errstate(over="ignore"):
        if x[0] > 0:
            np.seterr(all="raise")
        y = np.sqrt(x) / x
    return y, x / 0


def set_in_a_loop(x):
    total = np.float64(0)
    while x[0] < 3:
        total += 1 / x[1]
        np.seterr(divide="raise")
        x[0] += 1
    return total


def mode_by_path(x):
    with np.errstate(all="raise" if x[0] > 0 else "ignore"):
        return np.log(x)


def wrong_mode(x):
    with np.errstate(divide="rise"):
        return x


@contextlib.contextmanager
def strictly():
    with np.errstate(all="raise"):
        yield


def own_manager(x):
    with strictly():
        y = np.sqrt(x)
    return y / x


def seen_by_the_host(x):
    with np.errstate(divide="raise"):
        return host_call(inverse, x, result=InputSpec((2,), "float64"))


def skipping_bad_items(x):
    total = 0.0
    with np.errstate(all="raise"):
        for item in np.tile(x, 50):
            try:
                total += np.log(item)
            except FloatingPointError:
                continue
    return total


def caught_as_errors(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            y = np.log(x)
        except RuntimeWarning as warning:
            return str(warning)
    return y / 0


def filtered_by_message(x):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        warnings.filterwarnings("ignore", "Divide by")
        return np.log(x)


def filtered_for_good(x):
    warnings.simplefilter("error", RuntimeWarning)
    return np.log(x)


def own_warning_as_an_error(x):
    with warnings.catch_warnings(action="error"):
        try:
            if x[0] < 0:
                warnings.warn(f"{x[0]} is negative", stacklevel=1)
            if x[1] == 0:
                warnings.warn("zero", FutureWarning, stacklevel=1)
        except UserWarning:
            return -x
    return x


@not_to_static
def with_modes_of_its_own(x):
    with np.errstate(divide="ignore", invalid="raise"):
        return np.log(x)


def unconverted_callee(x):
    with np.errstate(divide="raise"):
        return with_modes_of_its_own(x)


def complex_scalar_as_float(x):
    with warnings.catch_warnings(action="error"):
        return float(x[0] * 1j) if x[0] < 0 else float(x[0])


INSIDE = [
    *(nested_blocks, handler_outside_the_block, decorated, decorated_inside, entered_by_hand),
    *(set_and_restored, set_for_good, set_on_one_path, set_in_a_loop, mode_by_path, wrong_mode),
    *(own_manager, seen_by_the_host, skipping_bad_items, caught_as_errors, filtered_by_message),
    *(filtered_for_good, own_warning_as_an_error, unconverted_callee, complex_scalar_as_float),
]


@pytest.mark.parametrize("function", INSIDE)
def test_settings_made_inside(function):
    assert_alike(function)


@pytest.mark.parametrize(
    "entry",
    [
        {"category": RuntimeWarning},
        {"category": DeprecationWarning},
        {"message": "invalid"},
        {"module": __name__},
        {"module": "numpy"},
        {"lineno": inverse.__code__.co_firstlineno + 1},
    ],
    ids=lambda entry: next(iter(entry)),
)
def test_the_callers_filters(entry):
    warnings.filterwarnings("error", **entry)
    assert_alike(lambda x: (inverse(x), np.sqrt(x), np.mean(x[x > 1])))


def test_each_call_has_its_own_threads_modes_and_programs_are_shared_where_they_can_be():
    compiled, results = to_static(inverse), []
    for _ in range(2):
        for mode in ("warn", "ignore"):
            with np.errstate(divide=mode):
                assert compiled(ZERO)[1] == np.inf
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            thread = threading.Thread(target=lambda: results.append(compiled(ZERO)[1]))
            thread.start()
            thread.join()
            compiled(ZERO)
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            compiled(ZERO)
    assert results == [np.inf] * 2
    assert len(compiled.programs) == 3


def test_modes_that_raise_nothing_cost_nothing():
    def f(x):
        with np.errstate(divide="ignore"), warnings.catch_warnings(action="ignore"):
            y = np.log(x).mean()
        return (y / x).astype(np.float32).sum()

    for settings in (contextlib.nullcontext(), np.errstate(all="warn")):
        with settings:
            names = {op.name for op in to_static(f).get_program(GOOD).body.walk()}
        assert not names & {"check", "if", "host_call"}


def test_a_call_of_the_tables_is_staged_once():
    program = to_static(lambda x: np.linalg.cholesky(x)).get_program(np.eye(2))
    assert [op.name for op in program.body.walk()].count("check") == 1


def test_jax_and_python_are_not_subject_to_the_modes():
    compiled = to_static(lambda x, big: (1 / x, jnp.log(x), big.item() * 10))
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        results = compiled(jnp.zeros(()), np.float64(1e308))
    assert results == (np.inf, -np.inf, np.inf)


def test_a_librarys_warning_that_is_an_error():
    def f(x):
        return jnp.asarray(x, "float64")[0].item() if x[0] < 0 else 0.0

    with jax.enable_x64(False), warnings.catch_warnings(action="error"):
        assert seen(f, NEGATIVE)[0][0] is UserWarning
        assert_alike(f)


def test_beneath_a_transformation():
    slope = jax.grad(to_static(lambda x: np.log(x).sum(), arrays="numpy"))
    with np.errstate(all="raise"):
        assert np.array_equal(slope(jnp.asarray(GOOD)), [1, 0.5])
        with pytest.raises(FloatingPointError, match="divide by zero encountered in log"):
            slope(jnp.asarray(ZERO))


@pytest.mark.parametrize("mode", ["call", "log", "print"])
def test_modes_that_report_to_the_host_are_refused_where_they_could_act(mode):
    with np.errstate(divide=mode, call=None):
        assert np.array_equal(to_static(lambda x: x + 1)(GOOD), [2, 3])
        with pytest.raises(ConversionError, match=f"(?s)mode is '{mode}'.*return 1 / x"):
            to_static(inverse)(GOOD)


def test_recording_is_refused():
    def f(x):
        with warnings.catch_warnings(record=True) as caught:
            return 1 / x, len(caught)

    with pytest.raises(ConversionError, match="warnings that were recorded"):
        to_static(f)(GOOD)


def test_a_saved_program_keeps_the_modes_that_it_sets_and_not_those_of_its_saving(tmp_path):
    def f(x):
        with np.errstate(divide="raise"):
            return np.log(x)

    with np.errstate(all="raise"):
        tostatic.save(f, tmp_path / "f", [InputSpec([None], "float64")], platforms=["cpu"])
    loaded = tostatic.load(tmp_path / "f")
    with np.errstate(all="ignore"):
        assert np.isnan(loaded(NEGATIVE)[0])
    with pytest.raises(FloatingPointError, match="divide by zero encountered in log"):
        loaded(ZERO)
