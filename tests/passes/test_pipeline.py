"""The setting that chooses the passes."""

import numpy as np

from tests.passes.outlines import after_every_pass
from tostatic import to_static
from tostatic.passes.rewriting import kind


def test_passes_can_be_turned_off(monkeypatch):
    def f(x):
        return 2 * x if x > 0 else x

    monkeypatch.setenv("TOSTATIC_PASSES", "off")
    program = after_every_pass(to_static(f).get_program(np.float64(1)))
    assert "if" in map(kind, program.body.ops)
