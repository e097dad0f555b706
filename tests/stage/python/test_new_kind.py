"""A kind of value that is written in one file takes part in operators and builtins."""

import copy
import operator
import types

import numpy as np
import pytest

from tostatic import to_static
from tostatic.stage.core import calls
from tostatic.stage.core.callees import rule_for
from tostatic.stage.core.records import Record, record


class Metres:
    def __init__(self, size):
        self.size = size

    def __add__(self, other):
        return Metres(self.size + other)

    __radd__ = __add__

    def __neg__(self):
        return Metres(-self.size)

    def __float__(self):
        return float(self.size)

    def __int__(self):
        return int(self.size)

    def __round__(self):
        return round(self.size)

    def __repr__(self):
        return f"{self.size} m"


@record
class StagedMetres(Record):
    size: object
    python_type = Metres

    def special(self, name):
        return types.MethodType(vars(Metres)[name], self) if name in vars(Metres) else None

    def get_attribute(self, name):
        return self.size if name == "size" else super().get_attribute(name)

    def is_same_as(self, other):
        return calls.apply(operator.eq, self.size, other.size).data

    def built(self, recipe):
        return recipe.applied(Metres, self.size)


rule_for(Metres)(lambda _, args, kwargs: StagedMetres(*args))


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: (m + 1).size,
        lambda m, x: (1 + m).size,
        lambda m, x: (float(x) + m).size,
        lambda m, x: (-m).size,
        lambda m, x: (float(m), int(m), round(m)),
        lambda m, x: (isinstance(m, Metres), isinstance(m, float), type(m) is Metres),
        lambda m, x: (copy.copy(m).size, copy.deepcopy([m])[0].size),
        lambda m, x: (str(m), f"{m}"),
        lambda m, x: (m is m + 1, m is None),
    ],
)
def test_it_answers_for_itself(use):
    def function(x):
        return use(Metres(x), x)

    x = np.float64(2.75)
    assert to_static(function)(x) == function(x)
