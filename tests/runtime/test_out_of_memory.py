"""Running out of memory is an exception that names the user's line."""

import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import RunError, to_static
from tostatic.runtime import launching


def loaded(function, folder, *args):
    tostatic.save(function, folder / "saved", args, platforms=["cpu"])
    return tostatic.load(folder / "saved")


def outer_totals(x):
    doubled = x * 2
    return np.sort(np.outer(doubled, x), 0)[0]


def outer_totals_of_jax(x):
    doubled = x * 2
    return jnp.sort(jnp.outer(doubled, x), 0)[0]


@pytest.mark.parametrize("function", [outer_totals, outer_totals_of_jax])
@pytest.mark.parametrize("is_foreseen", [True, False])
def test_running_out_of_memory_names_the_line(function, is_foreseen, monkeypatch):
    if not is_foreseen:
        monkeypatch.setattr(launching, "most_bytes", lambda platform: 2**56)
    x = (np if function is outer_totals else jnp).ones(2**23, np.float32)
    line = function.__code__.co_firstlineno + 2
    with pytest.raises(RunError, match=f"(?s)out of memory.*line {line}, in {function.__name__}"):
        to_static(function)(x)


def test_an_array_too_large_to_count_does_not_end_the_process():
    with pytest.raises(RunError, match="out of memory"):
        to_static(lambda x: jnp.zeros((2**40, 2**40)) + x)(jnp.ones(()))


def test_a_loaded_program_runs_out_of_memory(tmp_path):
    function = loaded(outer_totals_of_jax, tmp_path, tostatic.InputSpec([None], "float32"))
    with pytest.raises(RunError, match="out of memory"):
        function(jnp.ones(2**23))
