"""What a refusal says, and that the way out which it gives works."""

import collections
import importlib
import re
import sys
import zlib

import jax.numpy as jnp
import numpy as np
import pytest

from tests.long_tier import later
from tostatic import ConversionError, host_call, to_static

X = np.array([1.0, -2.0, 3.0])
PACKAGE = """
import functools, zlib

SETTINGS = {"rate": 2}

@functools.cache
def scaled(n):
    return n * SETTINGS["rate"]

def digest(x):
    return step_9(x)

def step_0(x):
    return zlib.adler32(b"salt") % 7 * x

def each(function, x):
    return function(x)
""" + "".join(f"def step_{i + 1}(x): return step_{i}(x)\n" for i in range(9))


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "theirs-1.0.dist-info").mkdir()
    (tmp_path / "theirs.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("theirs")
    del sys.modules["theirs"]


def refusal(function, *args):
    with pytest.raises(ConversionError) as caught:
        to_static(function)(*args)
    return str(caught.value)


def test_a_packages_memoised_function_is_computed_afresh_unless_its_cache_may_be_stale(package):
    compiled = to_static(lambda x: package.scaled(int(x[2])))
    assert package.scaled(3) == 6
    package.SETTINGS["rate"] = 3
    assert "cache_clear" in refusal(compiled.__wrapped__, X)
    package.scaled.cache_clear()
    assert compiled(X) == 9
    package.SETTINGS["rate"] = 4  # Plain code would have filled the cache by now.
    assert "cache_clear" in refusal(compiled.__wrapped__, X)
    package.scaled.cache_clear()
    assert compiled(X) == 12


def test_one_inside_a_package_has_the_users_line_and_a_way_around(package):
    def inner(x):
        return package.digest(x) + 1

    text = refusal(lambda x: inner(x), X)
    assert "`adler32`, which is compiled code" in text and "more calls]" in text
    assert "return package.digest(x) + 1" in text and "return step_9(x)" in text
    assert "inside `theirs`, which you need not edit" in text and "host_call(function" in text
    assert (to_static(lambda x: host_call(package.digest, x) + 1)(X) == inner(X)).all()


def test_a_packages_own_function_is_refused_at_the_line_that_calls_it(package):
    text = refusal(package.digest, X)
    assert "to_static(function)(*args)" in text and "full_graph=False" in text
    with pytest.warns(UserWarning, match="runs as plain Python"):
        assert (to_static(package.digest, full_graph=False)(X) == package.digest(X)).all()


def test_the_users_own_callback_is_theirs_to_edit(package):
    text = refusal(package.each, lambda x: zlib.adler32(b"") * x, X)
    assert "need not edit" not in text


def positive(x, kind):
    found = kind()
    for i, value in enumerate(x):
        if value > 0:
            found.update({i: value}) if hasattr(found, "update") else found.append(value)
    return found


# The function, what its refusal says, and the function once the advice is taken.
ADVISED = [
    (
        lambda x: np.sum(positive(x, set)),
        "a set whose members .*loop over `sorted`",
        lambda x: np.sum([key for key in sorted(positive(x, set))]),  # noqa: C416
    ),
    (
        lambda x: jnp.stack(positive(x, collections.deque)),
        "a deque whose length .*Turn it into an array",
        lambda x: jnp.asarray(np.array(positive(x, collections.deque))),
    ),
    (
        lambda x: jnp.ones((2, 2)).sum(axis=jnp.asarray(x)[0].astype(int)),
        "needs the value of an argument .* as Python constants",
        lambda x: jnp.ones((2, 2)).sum(axis=1),
    ),
    *later(
        (
            lambda x: np.array(positive(x, dict)).size,
            "a dict whose keys .* loop over `sorted`",
            lambda x: np.array([key for key in sorted(positive(x, dict))]).size,  # noqa: C416
        ),
        (
            lambda x: jnp.fft.fft(jnp.asarray(x)[x > 0]),
            "along an axis of run-time size.* mask it with `where`",
            lambda x: jnp.fft.fft(jnp.where(x > 0, x, 0)),
        ),
        (
            lambda x: type("Row", (), {"x": x}).x,
            "made by calling `type`.* `class` statement",
            lambda x: as_class(x).x,
        ),
    ),
]


def as_class(value):
    class Row:
        x = value

    return Row


@pytest.mark.parametrize(("function", "says", "advised"), ADVISED)
def test_the_cause_is_in_the_users_terms_and_the_advice_works(function, says, advised):
    text = refusal(function, X)
    assert re.search(says, text, re.DOTALL) and not re.search("[Tt]race[dr]|a list", text), text
    np.testing.assert_equal(np.asarray(to_static(advised)(X)), np.asarray(advised(X)))
