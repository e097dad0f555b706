"""What we assume of Equinox's private parts. After an upgrade, a failure names the change."""

import equinox as eqx
import jax

from tostatic.base import equinox_internals as internals
from tostatic.base.jax_internals import maker


def same(x):
    return x


class Layer(eqx.Module):
    @eqx.filter_jit
    def method(self):
        pass


def test_the_modules_that_hold_its_code():
    assert eqx.nn.Sequential.__module__.startswith(internals.LAYER_MODULES)
    filters = eqx.is_array, eqx.filter, eqx.partition
    assert {x.__globals__["__name__"] for x in filters} == {internals.FILTER_MODULE}


def test_the_classes_of_what_its_transformations_make():
    reversing = {maker(eqx.filter_grad(same)), maker(eqx.filter_value_and_grad(same))}
    assert reversing == internals.REVERSING
    assert reversing | {maker(eqx.filter_vmap(same))} == internals.TRANSFORMING
    assert maker(eqx.filter_jit(same)) == maker(Layer().method.func) == internals.JITTED
    assert maker(Layer().method) == internals.DECORATED_METHOD


def test_what_a_checkpoint_holds():
    options = {"prevent_cse": False, "policy": jax.checkpoint_policies.dots_saveable}
    made = eqx.filter_checkpoint(same, **options)
    assert maker(made) == internals.CHECKPOINTED
    assert getattr(made, internals.CHECKPOINT_FUNCTION) is same
    assert {k: getattr(made, x) for k, x in internals.CHECKPOINT_OPTIONS.items()} == options


def test_a_derivative_knows_whether_it_has_an_auxiliary_result():
    for derivative in (eqx.filter_grad, eqx.filter_value_and_grad):
        assert vars(derivative(same, has_aux=True))[internals.HAS_AUX] is True
