"""A loaded program follows its caller's `np.errstate` and filters of warnings."""

import contextlib
import warnings

import numpy as np
import pytest

import tostatic


class Model:
    def __init__(self):
        self.skipped = 0

    def ratio(self, x, y):
        with np.errstate(over="ignore"):
            x *= 1e200
        try:
            logs = np.log(y)
        except FloatingPointError:
            self.skipped += 1
            logs = y.copy()
        return x / y + logs, self.skipped


@contextlib.contextmanager
def settings(modes, *filters):
    with np.errstate(**modes), warnings.catch_warnings():
        warnings.resetwarnings()
        for keywords in ({"action": "ignore"}, *filters):
            warnings.filterwarnings(**keywords)
        yield


SETTINGS = [
    ({},),
    ({"all": "raise"},),
    ({"invalid": "raise"},),
    ({"over": "raise"},),
    ({}, {"action": "error"}),
    ({"divide": "ignore"}, {"action": "error", "category": RuntimeWarning}),
    ({}, {"action": "error", "message": ".* in divide"}),
    ({}, {"action": "error", "category": DeprecationWarning}),
    ({}, {"action": "error"}, {"action": "ignore", "module": __name__}),
]


def outcome(function, y):
    x = np.array([1.0, 1e200])
    try:
        result, skipped = function(x, np.array(y))
    except (FloatingPointError, RuntimeWarning) as error:
        return type(error), x.tolist()
    return repr(result), skipped, x.tolist()


def test_it_raises_just_where_plain_code_does(tmp_path):
    tostatic.save(Model().ratio, tmp_path / "file", [np.ones(2), np.ones(2)], platforms=["cpu"])
    tostatic.load(tmp_path / "file").with_weights({}).save(tmp_path / "again")
    loaded, plain, seen = tostatic.load(tmp_path / "again"), Model(), set()
    for setting in SETTINGS:
        for y in ([1.0, 2.0], [0.0, 1.0], [-1.0, 1.0], [1e-200, 1.0]):
            with settings(*setting):
                expected = outcome(plain.ratio, y)
                assert outcome(loaded, y) == expected, (setting, y)
            seen.add(expected[0])
    assert {FloatingPointError, RuntimeWarning} < seen and plain.skipped
    with np.errstate(all="log"), pytest.raises(tostatic.RunError, match="'log'"):
        loaded(np.ones(2), np.ones(2))


def test_checks_that_cannot_be_saved_refuse_only_a_caller_who_wants_them(tmp_path):
    def inverse(x):
        try:
            return 1 / x
        except FloatingPointError:
            print("zero")

    tostatic.save(inverse, tmp_path / "file", [np.ones(2)], platforms=["cpu"])
    loaded = tostatic.load(tmp_path / "file")
    with settings({}):
        assert loaded(np.array([0.0, 2.0])).tolist() == [np.inf, 0.5]
    with settings({"divide": "raise"}), pytest.raises(tostatic.RunError, match="print"):
        loaded(np.array([0.0, 2.0]))
