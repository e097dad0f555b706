"""What we assume of Flax's private parts. After an upgrade, a failure names the change."""

import inspect

import jax
import numpy as np
import pytest
from flax import linen, nnx
from flax.core.scope import LazyRng

from tostatic.base import flax_internals as internals
from tostatic.base.jax_internals import maker, unwrapped

ONE = np.ones(1, np.float32)


def same(x):
    return x


class Counter(nnx.Module):
    def __init__(self):
        self.total, self.step = nnx.Variable(ONE), 1


def test_the_modules_that_hold_nnx_layers():
    for layer in (nnx.Linear, nnx.Sequential):
        assert layer.__module__.startswith(internals.LAYER_MODULES)


def test_modules_and_variables_note_their_trace():
    module, answers = Counter(), []
    assert type(getattr(module, internals.STATE_FIELD).trace_state) is internals.trace_state_class()
    jax.jit(lambda: answers.extend(map(internals.is_carried, (module, module.total))))()
    assert answers == [False, False]
    for ask in (internals.has_trace, internals.is_carried):
        assert [ask(x) for x in (module, module.total, ONE)] == [True, True, False]


def test_which_attributes_are_structure():
    assert [internals.is_static(Counter(), x) for x in ("step", "total")] == [True, False]


def test_what_nnx_transformations_make():
    assert type(nnx.jit(same)) in internals.jitted_classes()
    assert {maker(nnx.vmap(same))} == internals.TRANSFORMING
    made = nnx.grad(same), nnx.value_and_grad(same), nnx.vmap(same), same
    assert list(map(internals.is_gradient, made)) == [True, True, False, False]


def test_what_remat_holds():
    assert internals.inside_remat(nnx.vmap(same)) is None
    checkpoint = unwrapped(internals.inside_remat(nnx.remat(same)))
    inner = inspect.getclosurevars(checkpoint).nonlocals["fun"]
    assert (maker(checkpoint), maker(inner)) == ("checkpoint", internals.REMAT_INNER)
    assert callable(inspect.getclosurevars(inner).nonlocals[internals.REMAT_FUNCTION])


def asked(question, lift=same):
    """The answer inside a compact method, once that has made a layer and drawn a key."""
    answers = []

    class Asking(linen.Module):
        @linen.compact
        def __call__(self):
            linen.Dense(1)(ONE), self.make_rng("params")
            answers.append(question(self))

    lift(Asking)().init(jax.random.key(0))
    return answers[0]


def test_linens_methods_call_its_interceptors():
    assert internals.is_linen_method(linen.Dense.__call__) and not internals.is_linen_method(same)
    assert len(internals.interceptors()) == 0
    with linen.intercept_methods(same):
        assert list(internals.interceptors()) == [same]


@pytest.mark.parametrize("lift", [same, linen.jit])
def test_linens_jit_is_seen_on_the_stack(lift):
    assert asked(lambda _: internals.is_beneath_linen_jit(), lift) is (lift is linen.jit)


def test_when_a_module_is_bound_and_gives_names():
    for ask in (internals.is_bound, internals.gives_names):
        assert asked(ask) and not ask(linen.Dense(1))
    assert internals.is_bound(asked(lambda _: linen.Dense(1)))
    assert not asked(lambda module: internals.gives_names(module.scope))


def test_the_tables_of_linens_state():
    def tables(module):
        found = *internals.tables_of_root(module.scope.root), *internals.tables_of_module(module)
        return {(kind, path): dict(table) for kind, path, table in found}

    found = asked(tables)
    assert found["count", ""]["params"] == 1
    assert set(found["value", "params/Dense_0"]) == {"kernel", "bias"}
    assert found["number", "numbers"] == {"Dense": 1}
    assert found["name", "names"] == {"Dense_0": {None}}


def test_a_setup_runs_again_once_it_is_undone():
    runs = []

    class Lazy(linen.Module):
        def setup(self):
            runs.append(self)
            self.layer = linen.Dense(1, name="layer")

    module = Lazy().bind({})
    undo = internals.setup_undoer(module)
    first = module.layer
    undo()
    assert module.layer is not first and len(runs) == 2


def test_the_hash_that_linen_folds_into_a_key():
    key, parts = jax.random.key(0), ("Dense_0", 300)
    ours = jax.random.fold_in(key, np.uint32(internals.hash_of_draw(parts)))
    assert ours == LazyRng.create(key, *parts).as_jax_rng()


def test_a_wrapper_can_stand_for_a_node():
    class Wrapper:
        def __init__(self, node, label):
            self.node, self.label = node, label

    internals.register_wrapper(Wrapper, lambda x: (x.node, x.label), Wrapper)
    layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    assert internals.is_graph_node(layer) and not internals.is_graph_node([layer])
    twin = nnx.clone(Wrapper(layer, "label"))
    assert list(nnx.state(twin)) == ["bias", "kernel"] and twin.label == "label"
    assert type(twin.node) is nnx.Linear and twin.node is not layer
