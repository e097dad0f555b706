"""Each kind of refusal speaks of the user's code, and its way out works."""

import asyncio
import datetime
import decimal
import os
import re
import traceback
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import ConversionError, InputSpec, RunError, host_call, loop_options, to_static

X = np.array([2.0, 1.0, 4.0, 3.0])
PACKAGE = os.path.dirname(tostatic.__file__)


def refusal(function, *args, **options):
    with pytest.raises(ConversionError) as caught:
        to_static(function, **options)(*args)
    return str(caught.value)


def assert_compiles(function, *args):
    np.testing.assert_allclose(to_static(function)(*args), function(*args))


def test_the_whole_text_of_a_refusal():
    def part(count):
        return decimal.Decimal(count)

    def f(x):
        count = float(x.max())
        if x[0] > 0:
            x = x + float(part(count))
        return x

    first = part.__code__.co_firstlineno
    cause, *middle, advice = refusal(f, X).splitlines()
    assert re.fullmatch(r"cannot compile .* only at run time.* needs a constant\.", cause)
    assert middle == [
        f'  File "{__file__}", line {first + 6}, in f',
        "    x = x + float(part(count))",
        "                  ^^^^^^^^^^^",
        f'  File "{__file__}", line {first + 1}, in part',
        "    return decimal.Decimal(count)",
        "           ^^^^^^^^^^^^^^^^^^^^^^",
        "The value is known only at run time, from here on:",
        f'  File "{__file__}", line {first + 4}, in f',
        "    count = float(x.max())",
        "                  ^^^^^^^",
    ]
    assert "before the call" in advice
    assert to_static(part)(4.0) == 4


def test_the_caret_counts_characters_and_not_bytes():
    def f(größe):
        return größe + os.getpid()

    assert "    return größe + os.getpid()\n                   ^^^^^^^^^^^\n" in refusal(f, X)


def test_a_callee_with_unknown_effects():
    def f(x):
        return x + os.getpid()

    def advised(x):
        return x + host_call(os.getpid, result=InputSpec((), "int64"))

    assert re.search(r"(?s)a call of `getpid`.*tostatic.host_call", refusal(f, X))
    assert_compiles(advised, X)


def test_a_refusal_after_the_end_names_the_return_or_the_write():
    def returns(x):
        x = x * 2
        return iter(x)

    def writes(a, b):
        a += 1
        return b.sum()

    assert "return iter(x)" in refusal(returns, X)
    whole = np.arange(4.0)
    assert "a += 1" in refusal(writes, whole, whole.view(np.int64))


def test_a_refusal_in_a_recursion_shows_its_cause_and_its_line_once():
    def nested(n):
        return np.zeros(1) if n < 1 else nested(n - 1)[None]

    text = refusal(nested, np.int64(5))
    assert "a new shape or type at every depth" in text
    assert text.count("nested(n - 1)[None]") <= 1


def test_a_long_chain_of_calls_keeps_both_ends(tmp_path):
    source = "import os\ndef f0(x): return os.getpid()\n"
    source += "".join(f"def f{i}(x): return f{i - 1}(x)\n" for i in range(1, 12))
    (path := tmp_path / "chain.py").write_text(source)
    exec(compile(source, str(path), "exec"), namespace := {})
    text = refusal(namespace["f11"], X)
    assert re.findall(r"in f(\d+)", text) == ["11", "10", "5", "4", "3", "2", "1", "0"]
    assert "[4 more calls]" in text


def test_a_loop_whose_shapes_never_settle():
    def f(x):
        while x.sum() < 100:
            x = np.stack([x, x])
        return x.sum()

    def advised(x):
        while x.sum() < 100:
            x = x + x
        return x.sum()

    assert re.search(r"(?s)new shape.*while x.sum\(\) < 100.*Keep the shapes", refusal(f, X))
    assert to_static(advised)(X) == f(X)


def test_arrays_that_xla_does_not_have():
    def f(words):
        return words

    assert "`words`, an array of dtype <U1" in refusal(f, np.array(["a"]))
    slotted = X.view(type("Slotted", (np.ndarray,), {"__slots__": ()}))
    assert re.search(r"(?s)Slotted.*np.asarray", refusal(f, slotted))
    assert_compiles(f, np.asarray(slotted))


def test_a_coroutine():
    async def f(x):
        return x + 1

    async def advised(x):
        return to_static(lambda x: x + 1)(x)

    assert re.search(r"(?s)`async def`.*Compile a plain function", refusal(f, X))
    np.testing.assert_array_equal(asyncio.run(advised(X)), X + 1)


def test_a_generator_as_the_result():
    def large(x):
        for value in x:
            if value > 2:
                yield value

    assert "Make a list" in refusal(large, X)
    assert_compiles(lambda x: list(large(x)), X)


def test_a_function_without_source():
    f = eval("lambda x: x * 2")
    assert re.search(r"(?s)source is not available.*not_to_static", refusal(f, X))
    assert_compiles(tostatic.not_to_static(f), X)


def test_a_write_that_a_transformation_would_lose():
    state = types.SimpleNamespace(last=None)

    def f(x):
        state.last = x
        return x.sum()

    with pytest.raises(ConversionError, match=r"(?s)a write to `.*last`.*Return the new value"):
        jax.jit(to_static(f))(jnp.ones(2))
    assert state.last is None
    _, state.last = jax.jit(to_static(lambda x: (x.sum(), x)))(jnp.ones(2))
    assert state.last.tolist() == [1, 1]


def test_a_write_to_a_jax_array_that_acts_as_numpy():
    def f(x):
        x[0] = 5
        return x

    assert ".copy()" in refusal(f, jnp.ones(2), arrays="numpy")
    assert to_static(lambda x: f(x.copy()), arrays="numpy")(jnp.ones(2)).tolist() == [5, 1]


def test_a_write_to_arrays_that_overlap():
    def f(a, b):
        a[1] = 9.0
        return b[0]

    x = X.copy()
    assert "slice it inside" in refusal(f, x[:3], np.frombuffer(x.data)[1:])
    assert x[1] == 1
    assert to_static(lambda x: f(x[:3], x[1:]))(x) == 9


def test_a_device_that_is_absent():
    assert re.search(r"(?s)'abacus'.*Choose one of \['cpu'", refusal(np.sin, X, device="abacus"))
    np.testing.assert_allclose(to_static(np.sin, device="cpu")(X), np.sin(X))


def test_a_refusal_changes_and_prints_nothing(capsys):
    def f(x, log):
        print("started")
        x[0] = 0
        log.append(1)
        os.getpid()

    x, log = X.copy(), []
    refusal(f, x, log)
    assert (x[0], log, capsys.readouterr().out) == (2, [], "")


class Model:
    @to_static
    def refused(self, x):
        return x + os.getpid()


@pytest.mark.parametrize("entry", ["__call__", "get_program", "lower", "explain"])
def test_our_frames_show_only_at_verbosity_two(entry, logged):
    def printed():
        with pytest.raises(ConversionError) as caught:
            getattr(Model().refused, entry)(X)
        return "".join(traceback.format_exception(caught.value))

    assert PACKAGE not in printed()
    tostatic.set_verbosity(2)
    assert os.path.join(PACKAGE, "stage") in printed()


def bad_index(x):
    return x[int(x[2])]


def raises(x):
    if x[0] > 0:
        raise ValueError(f"too large: {x[0]}")


def divides(x):
    return 1 // int(x[1] - 1)


def misspelt(x):
    return x.summ()


@pytest.mark.parametrize("function", [bad_index, raises, divides, misspelt])
def test_an_exception_points_at_the_line_that_plain_python_does(function):
    def outcome(function):
        with pytest.raises(Exception) as caught:  # noqa: B017
            function(X)
        frames = traceback.extract_tb(caught.tb)[1:]
        return caught.type, [(frame.filename, frame.lineno, frame.name) for frame in frames]

    compiled = to_static(function)
    assert outcome(compiled) == outcome(compiled) == outcome(function)


def test_a_missing_argument():
    with pytest.raises(TypeError, match="missing 1 required positional argument") as caught:
        to_static(raises)()
    assert PACKAGE not in "".join(traceback.format_exception(caught.value))


def test_an_int_that_overflows():
    def f(n):
        for _ in range(100):
            n = int(n) * 3
        return n

    def advised(n):
        for _ in range(100):
            n = int(n) * 3 % 1009
        return n

    with pytest.raises(RunError, match=r"64 bits. Keep the") as caught:
        to_static(f)(np.int64(2))
    assert traceback.extract_tb(caught.tb)[-1].line == "n = int(n) * 3"
    assert to_static(advised)(np.int64(2)) == f(2) % 1009


def test_a_bound_stops_a_loop_that_would_never_end():
    def f(x):
        while x[0] > 0:
            loop_options(max_steps=1000)
            x = x + 1

    with pytest.raises(RunError, match="1,?000 steps") as caught:
        to_static(f)(X)
    assert traceback.extract_tb(caught.tb)[-1].line == "while x[0] > 0:"


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: to_static(3), TypeError, "something to call"),
        (lambda: to_static(abs, InputSpec([1])), TypeError, "input_spec must be a list"),
        (lambda: to_static(abs, full_graph=0), TypeError, "full_graph"),
        (lambda: to_static(abs, device=0), TypeError, "device"),
        (lambda: to_static(abs, arrays="torch"), ValueError, "arrays"),
        (lambda: tostatic.enable_to_static(1), TypeError, "True or False"),
        (lambda: tostatic.not_to_static(3), TypeError, "something to call"),
        (lambda: tostatic.ignore_module("os"), TypeError, "takes modules"),
        (lambda: tostatic.set_verbosity(-1), ValueError, "verbosity"),
        (lambda: to_static(abs).code, ConversionError, "no Python source"),
        (lambda: tostatic.ProgramTranslator().get_func(abs), ConversionError, "no Python source"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_loop_that_computes_ever_new_constants_is_refused(monkeypatch):
    monkeypatch.setattr("tostatic.base.limits.OPTIONS", 8)
    first, step = datetime.date(2020, 1, 1), datetime.timedelta(days=2)

    def after(n):
        day = first
        while day.toordinal() < n:
            day = day + step
        return day

    assert "Carry numbers through the loop" in refusal(after, np.int64(737430))


def test_the_identity_of_a_merged_range_is_not_guessed():
    def same(n):
        a = range(n)
        b = a if n > 7 else range(n + 1)
        return a is b

    assert "compared with `is`" in refusal(same, np.int64(10))
