"""Ctrl-C stops a loaded program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import ROOT
from tests.runtime.interrupts.endless import (
    ENDLESS,
    FEW,
    counted,
    left_by_a_break,
    pressing,
    settled,
    stops,
)
from tostatic import load, save


@pytest.mark.parametrize("function", [counted, left_by_a_break])
def test_a_loaded_program(function, tmp_path):
    save(function, tmp_path / "saved", [np.zeros(4), FEW])
    loaded, state = load(tmp_path / "saved"), np.zeros(4)
    loaded(np.zeros(4), FEW)
    with pytest.raises(KeyboardInterrupt), pressing():
        loaded(state, ENDLESS)
    assert state[1] == state[2] > 0 and state[3] == 0


def test_a_loaded_program_runs_its_handler_or_says_that_it_has_not(tmp_path):
    def function(state, n, is_loud):
        try:
            counted(state, n)
        except KeyboardInterrupt:
            state[3] = 5
            if is_loud:
                print("stopped")

    def loaded(is_loud):
        save(function, tmp_path / "saved", [np.zeros(4), FEW, is_loud], platforms=["cpu"])
        (program := load(tmp_path / "saved"))(np.zeros(4), FEW, is_loud)
        return program

    quiet, loud, state = loaded(False), loaded(True), np.zeros(4)
    with pressing():
        quiet(state, ENDLESS, False)
    assert state[3] == 5
    with pytest.raises(KeyboardInterrupt, match="has not run"), pressing():
        loud(state, ENDLESS, True)


def test_a_program_saved_with_gradients(tmp_path):
    save(settled, tmp_path / "saved", [jnp.ones(2), jnp.int32(3)], gradients=True)
    loaded = load(tmp_path / "saved")
    np.testing.assert_allclose(stops(loaded), settled(jnp.ones(2), 3), 1e-6)
    np.testing.assert_allclose(stops(jax.grad(loaded)), jax.grad(settled)(jnp.ones(2), 3), 1e-6)


def test_a_file_of_version_1():
    loaded = load(ROOT / "tests/export/version1.tostatic")
    before = loaded["settle"](np.full((1, 2), 9.0))
    with pytest.raises(KeyboardInterrupt), pressing():
        loaded["settle"](np.full((1, 2), np.inf))
    assert loaded["settle"](np.full((1, 2), 9.0)).tolist() == before.tolist()
