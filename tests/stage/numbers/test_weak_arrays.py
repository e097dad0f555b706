"""A JAX array is weakly typed where the path taken has made it so. The plain call is the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static

HALVES = jnp.ones(3, jnp.bfloat16) / 2
INPUTS = [jnp.array([2.0, 3, 4]), jnp.array([-1.0, -2, -1])]


def picked(x):
    return jnp.full(3, 1.1) if x[0] > 0 else x


def grown(x):
    y = jnp.full(3, 1.5)
    while y[0] < x[0]:
        y = y * x
    return y


def history(x):
    items = [jnp.full(3, 1.5)]
    while len(items) < abs(x[1]) + 1:
        items.append(items[-1] * x if len(items) > 1 else picked(x))
    return items


USES = {
    "listed": lambda x: (history(x), history(x)[int(x[0])] * HALVES, history(x)[1:]),
    "stacked": lambda x: (jnp.stack(history(x)), jnp.concatenate(history(x)[:2])),
    "listed numbers": lambda x: [item[0] for item in history(x)],
    "promoted": lambda x: (picked(x) * 2 + 1)[0] * HALVES,
    "a loop's start": lambda x: (grown(x), grown(x) * HALVES),
    "two flags": lambda x: picked(x) + grown(-x),
    "made strong": lambda x: (picked(x).astype("float32"), jnp.asarray(np.asarray(picked(x)))),
    "asked": lambda x: (picked(x).weak_type, jnp.result_type(picked(x), HALVES), f"{picked(x)!r}"),
    "closed over": lambda x: (lambda y: jax.vmap(lambda half: y * half)(HALVES))(picked(x)),
    "cut at run time": lambda x: (picked(x)[: int(x[0])], jnp.full(3, 1.0)[int(x[0]) :]),
    "made at run time": lambda x: (
        jnp.full(int(abs(x[0])), 1.0) * HALVES[0],
        jnp.full(int(abs(x[0])), 1.0, "float32"),
        jnp.repeat(picked(x), int(abs(x[0]))),
    ),
}


@pytest.mark.parametrize("name", USES)
def test_the_weak_type_is_that_of_the_path_taken(name):
    compiled = to_static(USES[name])
    assert [repr(compiled(x)) for x in INPUTS] == [repr(USES[name](x)) for x in INPUTS]


def test_a_weak_start_adds_no_branch():
    program = to_static(grown).get_program(INPUTS[0])
    assert "if" not in {op.name for op in program.body.walk()}


def test_a_transformation_gets_the_strong_type():
    assert not jax.jit(to_static(grown))(INPUTS[1]).weak_type
