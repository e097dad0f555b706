"""Names that a `def` binds again, those of imported modules, and bound methods."""

import sys

import numpy as np

from tests.agreement import agree
from tostatic import to_static


def test_the_defaults_of_a_def_see_the_old_value():
    def scaled(x):
        def step(v):
            return v + 1

        if x > 0:

            def step(v, step=step):
                return 2 * step(v)

        return step(x)

    agree(scaled, lambda: [(np.float64(x),) for x in (1, -1)])


def test_sys_modules_is_read_name_by_name(monkeypatch):
    compiled = to_static(lambda x: x + ("a_late_module" in sys.modules))
    assert compiled(np.int64(1)) == 1
    monkeypatch.setitem(sys.modules, "another_late_module", np)
    assert compiled(np.int64(1)) == 1 and len(compiled.programs) == 1
    monkeypatch.setitem(sys.modules, "a_late_module", np)
    assert compiled(np.int64(1)) == 2


class Model:
    def loss(self):
        pass

    def slope(self):
        pass


def test_bound_methods_are_compared():
    def compare(x):
        a, b = Model(), Model()
        picked = a if x > 0 else b
        return picked.loss == a.loss, a.loss != a.slope, a.loss in ("2-point", None)

    agree(compare, lambda: [(np.float64(x),) for x in (1, -1)])
