"""Whatever stands in for a function of NumPy's has the same names for its parameters."""

import inspect

import numpy as np
import pytest

from tests.stage.arrays.exactly import normals, same
from tostatic import to_static
from tostatic.numpy import apply, selections, unbounded
from tostatic.numpy.rules import Rule
from tostatic.stage.core import callees
from tostatic.stage.libraries.numpy import numpy_prelude, stride_tricks


def parameters(function):
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Older versions of NumPy give none for compiled functions.
        return []


def misnamed(function, ours):
    """Those of ours that NumPy calls otherwise, at the same position."""
    theirs = [x for x in parameters(function) if x.kind <= x.POSITIONAL_OR_KEYWORD]
    pairs = ((x.name, name) for x, name in zip(theirs, ours) if x.kind != x.POSITIONAL_ONLY)
    return [(function, *pair) for pair in pairs if pair[0] != pair[1]]


def positional(function):
    return [x.name for x in parameters(function) if x.kind <= x.POSITIONAL_OR_KEYWORD]


@pytest.fixture(scope="module")
def stand_ins():
    to_static(lambda x: x).get_program(np.ones(1))  # That files every row.
    public = [x for home in (np, np.linalg, np.fft, np.ndarray) for x in vars(home).values()]
    rows = ((x, callees.row_of(x)) for x in public if callable(x))
    return [(function, row.stand_in) for function, row in rows if row.stand_in]


def test_rows_have_numpys_names():
    rows = [(f, x) for f, x in apply.ROWS.items() if isinstance(x, Rule) and f not in np.ScalarType]
    assert not [wrong for function, row in rows for wrong in misnamed(function, row.table)]


def test_preludes_and_rules_have_numpys_names(stand_ins):
    tables = selections.RULES, unbounded.RULES, numpy_prelude.SOURCES, stride_tricks.RULES
    pairs = [*stand_ins, *(pair for table in tables for pair in table.items())]
    assert not [wrong for theirs, ours in pairs for wrong in misnamed(theirs, positional(ours))]


def test_stand_ins_take_every_keyword(stand_ins):
    for theirs, ours in stand_ins:
        own = parameters(ours)
        if not any(x.kind == x.VAR_KEYWORD for x in own):
            wanted = (x for x in parameters(theirs) if x.kind in (1, x.KEYWORD_ONLY))
            assert {x.name for x in wanted} <= {x.name for x in own}, theirs


SCALED = np.vectorize(lambda a, p: a * p[0] if a > 0 else p[1], excluded=[1])


def test_calls_by_keyword():
    def f(x):
        k = int(x[0, 0] > 0)
        return (
            np.apply_along_axis(func1d=np.sum, axis=1, arr=x),
            np.fromiter(iter=x[0], dtype=float),
            np.vectorize(pyfunc=lambda a, b: a + b)(x, b=1),
            SCALED(x, (1.0, 2.0)),
            list(np.ndenumerate(arr=x[0])),
            np.transpose(a=x).base is x,
            np.tile(A=x[0], reps=k + 1),
            np.insert(arr=x[0], obj=k, values=1),
            np.shape(a=x),
            np.array_str(a=x),
        )

    same(f, normals((2, 3)))
