"""The tables leave out nothing that JAX has, and the docs say what is in them."""

import runpy

import jax.numpy as jnp
import numpy as np
import pytest

from tests import ROOT
from tostatic.errors import Refusal
from tostatic.numpy.apply import apply, row_of, supports
from tostatic.numpy.operand import Operand
from tostatic.numpy.rules import Refused

DOCS = runpy.run_path(str(ROOT / "docs" / "generate_numpy.py"))
COUNTERPARTS = {
    "np": jnp,
    "np.linalg": jnp.linalg,
    "np.fft": jnp.fft,
    "ndarray": np.ndarray,
}
# Types, which no run-time number is passed to.
NO_FUNCTIONS = """character complexfloating dtype flexible floating generic inexact integer number
    object_ signedinteger ufunc unsignedinteger"""


@pytest.mark.parametrize("prefix", COUNTERPARTS)
def test_all_that_jax_has_is_served_or_refused_by_name(prefix):
    home = DOCS["HOMES"][prefix]
    names = {name for name in dir(COUNTERPARTS[prefix]) if not name.startswith("_")}
    names -= {*NO_FUNCTIONS.split(), *DOCS["STAGED"].get(prefix, ())}
    functions = {name: getattr(home, name, None) for name in sorted(names)}
    assert [name for name, f in functions.items() if callable(f) and not supports(f)] == []


def test_a_refusal_names_the_function_and_the_reason():
    x = Operand(jnp.ones(3), "array")
    for prefix, name, row in DOCS["rows_by_name"]():
        function = getattr(DOCS["HOMES"][prefix], name, None)
        if isinstance(row, Refused) and function:
            assert row_of(function) == row
            with pytest.raises(Refusal, match=f"`{prefix}.{name}`, {row.reason}"):
                apply(function, (x,), {})


def test_the_page_is_up_to_date():
    assert DOCS["PAGE"].read_text() == DOCS["page"](), "run `python docs/generate_numpy.py`"
