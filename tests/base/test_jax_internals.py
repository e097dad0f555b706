"""What we assume of JAX's private parts. After an upgrade, a failure names the change."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from tostatic.base import jax_internals as internals

ONE, ROW = np.float32(1), np.ones(3, np.float32)
BENEATH = {
    "nothing": lambda f: f(ONE),
    "jvp": lambda f: jax.jvp(f, [ONE], [ONE]),
    "grad": lambda f: jax.grad(f)(ONE),
    "vmap": lambda f: jax.vmap(f)(ROW),
    "jit": lambda f: jax.jit(f)(ONE),
    "checkpoint": lambda f: jax.checkpoint(f)(ONE),
    "scan": lambda f: lax.scan(lambda x, _: (f(x), ()), ONE, None, 2),
    "fori_loop": lambda f: lax.fori_loop(0, jnp.int32(2), lambda _, x: f(x), ONE),
    "while": lambda f: lax.while_loop(lambda x: x < 0, f, ONE),
    "cond": lambda f: lax.cond(True, f, jnp.sin, ONE),
    "switch": lambda f: lax.switch(0, [f, jnp.sin], ONE),
}


def asked(question, beneath):
    answers = []
    BENEATH[beneath](lambda x: answers.append(question(x)) or x)
    return answers[0]


def same(x):
    return x


def module_of(function):
    return function.__globals__["__name__"]


@pytest.mark.parametrize(
    ("beneath", "kinds"),
    [
        ("nothing", ["run"]),
        ("jvp", ["derivative", "run"]),
        ("grad", ["derivative", "run"]),
        ("vmap", ["vmap", "run"]),
        ("jit", ["jaxpr"]),
    ],
)
def test_the_kinds_of_traces(beneath, kinds):
    assert asked(lambda _: internals.traces(), beneath)[: len(kinds)] == kinds


def test_a_trace_of_our_own_is_left_out():
    assert asked(lambda x: internals.traces(type(internals.trace_of(x))), "vmap") == ["run"]


def test_reverse_mode_runs_a_primitives_rule_beneath_a_linear_trace():
    seen, primitive = [], Primitive("same")
    primitive.def_impl(same)
    primitive.def_abstract_eval(same)
    jax.interpreters.ad.primitive_jvps[primitive] = lambda xs, ts: (
        seen.append(internals.traces()[0]) or (xs[0], ts[0])
    )
    jax.grad(primitive.bind)(ONE)
    jax.jvp(primitive.bind, [ONE], [ONE])
    assert seen == ["linear", "run"]


@pytest.mark.parametrize("beneath", BENEATH)
def test_what_a_trace_does_with_a_primitive(beneath):
    is_eager = beneath in ("nothing", "jvp", "grad", "vmap")
    assert asked(lambda _: internals.is_tracing(), beneath) == (beneath != "nothing")
    assert asked(lambda _: internals.is_eager(), beneath) == is_eager
    assert asked(lambda _: internals.is_differentiating(), beneath) == (beneath in ("jvp", "grad"))
    is_compiling = not is_eager and beneath != "checkpoint"
    assert asked(lambda _: internals.is_compiling(), beneath) == is_compiling
    assert (asked(internals.underlying, beneath) is not None) == is_eager


def test_a_trace_can_count_as_eager():
    assert asked(lambda _: internals.count_as_eager() or internals.is_eager(), "checkpoint")


def test_the_modules_of_trees_scopes_and_transformed_functions():
    assert (module_of(jax.tree.map), module_of(jax.tree_util.tree_map)) == internals.TREE_MODULES
    assert module_of(jax.named_scope("name")(same)) == internals.NAMED_SCOPE_MODULE
    for transform in (jax.grad, jax.value_and_grad, jax.vmap, jax.jacfwd, jax.jacrev):
        assert module_of(transform(same)) in internals.TRANSFORMED_MODULES


def test_the_makers_of_functions():
    reversing = [jax.grad(same), jax.value_and_grad(same), jax.jacrev(same), jax.vjp]
    transforming = [jax.vmap(same), jax.jacfwd(same)]
    handing_back = [jax.jvp, jax.linearize, jax.linearize(same, ONE)[1], jax.vjp(same, ONE)[1]]
    handing_back += [lax.scan, lax.while_loop, lax.fori_loop, jax.checkpoint(same)]
    handing_back += [jax.copy_to_host_async, jnp.apply_along_axis]
    assert set(map(internals.maker, reversing)) == internals.REVERSING
    assert set(map(internals.maker, transforming)) <= internals.TRANSFORMING - internals.REVERSING
    assert set(map(internals.maker, handing_back)) <= internals.HANDING_BACK
    assert [internals.maker(x) for x in (lax.cond, lax.switch)] == ["cond", "switch"]


@pytest.mark.parametrize(
    ("made", "maker", "held"),
    [
        (jax.checkpoint(same), "checkpoint", "fun prevent_cse policy static_argnums"),
        (jnp.vectorize(same), "vectorize", "pyfunc excluded signature"),
        (jax.custom_gradient(same).fun, "custom_gradient", "fun"),
    ],
)
def test_what_a_wrapper_holds_in_its_closure(made, maker, held):
    assert internals.maker(made) == maker
    assert set(held.split()) <= set(internals.unwrapped(made).__code__.co_freevars)


def test_partials_are_unwrapped():
    assert internals.unwrapped(jax.tree_util.Partial(functools.partial(same))) is same


def test_decorators_that_only_enter_a_scope():
    decorators = jax.profiler.annotate_function, jax.named_scope("name"), jax.debug_nans(False)
    assert all(internals.only_enters_scope(decorate(same)) for decorate in decorators)
    assert not internals.only_enters_scope(jax.grad(same))


def test_rules_that_only_call_the_users():
    custom, gradient = jax.custom_jvp(same), jax.custom_gradient(same)
    custom.defjvps(lambda tangent, *_: tangent)
    assert all(map(internals.is_relay, [custom.jvp, gradient.fwd, gradient.bwd]))
    assert not internals.is_relay(same)


def test_a_new_effect_stays_beneath_every_transformation():
    effect, primitive = internals.new_effect("Noted"), internals.primitive_with_jaxprs("note")
    primitive.def_effectful_abstract_eval(lambda: ([], {effect}))
    mlir.register_lowering(primitive, lambda _: [])
    noting = jax.custom_jvp(lambda x: primitive.bind() or x)
    noting.defjvps(lambda tangent, *_: tangent)
    function = jax.jit(lambda x: lax.cond(True, jax.checkpoint(noting), same, x))
    assert effect in function.trace(ONE).jaxpr.effects
    assert function(ONE) == 1


def test_batching_and_tangents_of_a_jaxpr():
    closed, primitive = jax.make_jaxpr(lambda x, y: (x * 2, y))(ONE, ONE), Primitive("both")
    assert internals.outputs_with_tangents(closed, [True, False]) == [True, False]

    def rule(axis, args, axes):
        mapped, batched = internals.batch_jaxpr(closed, axis, [True, False], [False, False])
        assert list(batched) == [True, False]
        doubled, alone = jaxpr_as_fun(mapped)(args[0], ONE)
        return jnp.stack([doubled, internals.batch_at_front(alone, None, axis)], 1), 0

    batching.fancy_primitive_batchers[primitive] = rule
    assert jax.vmap(primitive.bind)(ROW).tolist() == [[2, 1]] * 3


def test_a_cotangent_is_summed_to_its_operand():
    assert internals.summed_to(jax.typeof(ONE), jnp.ones(3)) == 3


def test_the_counts_of_a_scan():
    def scans(a, b, c):
        return lax.scan(lambda x, y: ((x[1] + a, x[0] + y), ()), (b, c), ROW)

    [eqn] = (x for x in jax.make_jaxpr(scans)(ONE, ONE, ONE).eqns if x.primitive.name == "scan")
    assert internals.scan_counts(eqn.params) == (1, 2)


def test_a_rule_for_partial_evaluation_parts_values_from_tangents():
    primitive = internals.primitive_with_jaxprs("both")
    internals.on_partial_evaluation(primitive, lambda *xs, jaxpr: jaxpr_as_fun(jaxpr)(*xs))
    closed = jax.make_jaxpr(lambda x, tangent: (x * 2, tangent * 3))(ONE, ONE)
    custom = jax.custom_jvp(same)
    custom.defjvp(lambda xs, tangents: primitive.bind(*xs, *tangents, jaxpr=closed))
    assert jax.value_and_grad(custom)(ONE) == (2, 3)


def test_arrays_and_their_commitment():
    placed = jax.device_put(ROW, jax.devices()[0])
    assert type(placed) is internals.ARRAY_CLASS and internals.has_started()
    assert placed.committed and not internals.uncommitted(placed).committed
    assert internals.as_jax_sees(np.ones(2)).dtype == np.float32


def test_the_place_of_a_new_array(monkeypatch):
    places, full_like = [], lax.full_like.__globals__
    model = jnp.ones(3)
    # Only frames of JAX's and of ours may lie between the array's maker and the question.
    spy = {"__name__": "tostatic.spy", "note": places.append, "internals": internals}
    exec("def ask(x, *_, **__): note(internals.place_of_new_array((3,))); raise StopIteration", spy)
    monkeypatch.setitem(full_like, "broadcast", spy["ask"])
    with pytest.raises(StopIteration):
        jax.make_jaxpr(lambda x: places.append(x) or lax.full_like(x, 0))(model)
    monkeypatch.setitem(full_like, "_convert_element_type", spy["ask"])
    with pytest.raises(StopIteration):
        lax.full((3,), 0, np.float32, sharding=model.sharding)
    assert places[1] is places[0] and places[2] is model.sharding


def test_settings():
    before = internals.trace_context()
    with jax.disable_jit(), jax.numpy_rank_promotion("raise"):
        assert internals.setting("jax_disable_jit").value is True
        assert internals.NO_JIT.value is True
        assert internals.trace_context() != before
    with internals.without_locations():
        assert __file__ not in jax.jit(lambda x: x + 1).lower(ONE).as_text(debug_info=True)
    assert __file__ in jax.jit(lambda x: x + 1).lower(ONE).as_text(debug_info=True)


@pytest.mark.parametrize(
    ("size", "grows"),
    [
        (lambda a, b, core: 2 * a * a * b + b - 1, True),
        (lambda a, b, core: a - 2 * b, False),
        (lambda a, b, core: a // b + a % b, False),
        (lambda a, b, core: core.max_dim(a, b) * core.min_dim(a, 5), False),
    ],
)
def test_a_printed_dimension(size, grows):
    text = str(size(*jax.export.symbolic_shape("a, b"), jax.core))
    assert internals.value_of_dimension(text, {"a": 7, "b": 3}, np) == size(7, 3, jax.core)
    assert internals.only_grows(text) == grows


def test_loops_show_in_a_serialised_module():
    def halves(x):
        return lax.while_loop(lambda x: x > 1, lambda x: x / 2, x)

    with internals.without_locations():
        exported = [jax.export.export(jax.jit(f))(ONE) for f in (halves, jnp.sin)]
    assert list(map(internals.has_loops, exported)) == [True, False]


def test_a_module_is_serialised_for_the_oldest_jax():
    """A module begins with the version that its reader must know."""
    exported = jax.export.export(jax.jit(jnp.linalg.inv))(np.eye(2, dtype=np.float32))
    read = jax.export.deserialize(internals.serialise(exported, 1))
    for module in (read, read.vjp()):
        version = re.search(rb"StableHLO_v(\d+)\.(\d+)", module.mlir_module_serialized)
        assert tuple(map(int, version.groups())) <= (1, 17)
    assert read.call(2 * np.eye(2, dtype=np.float32))[0, 0] == 0.5


def test_running_out_of_memory():
    """No address space has room for this."""
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jnp.zeros((2**24, 2**24), np.int8).block_until_ready()
    assert internals.is_out_of_memory(caught.value)
    assert internals.memory_wanted(caught.value)[0].isdigit()
    assert not internals.is_out_of_memory(ValueError("Out of memory"))


def test_x64_is_switched_as_by_its_context_manager():
    def look():
        return jax.jit(lambda x: x)(np.ones(1)).dtype, internals.trace_context()

    outside = look()
    with jax.enable_x64(True):
        inside = look()
    assert internals.call_with_x64(look, ()) == inside != outside == look()


def test_a_program_is_launched_on_a_stream_of_its_own():
    small = jax.jit(lambda x: x + 1).lower(ROW).compile().runtime_executable()
    results = internals.run_on_this_thread(small, [jnp.asarray(ROW)])
    assert results.disassemble_into_single_device_arrays()[0][0].tolist() == (ROW + 1).tolist()
    internals.wait_for(internals.run_on_this_thread(small, [jnp.asarray(ROW)]))


def test_there_is_no_persistent_cache_unless_one_is_set():
    assert (internals.persistent_cache() is None) == (jax.config.jax_compilation_cache_dir is None)


def test_a_jaxpr_of_calls_keeps_those_that_jax_would_inline():
    def f(x):
        assert internals.is_eager()
        return jax.nn.relu(jax.jit(lambda x: x * x + x, inline=True)(x))

    closed = internals.jaxpr_of_calls(f, ONE)
    assert [eqn.primitive.name for eqn in closed.eqns] == ["jit", "custom_jvp_call"]
    assert jaxpr_as_fun(closed)(ONE) == [2]


def test_only_a_high_level_equation_is_lowered():
    closed = jax.make_jaxpr(jnp.searchsorted)(ROW, ONE)
    for eqn in closed.eqns[0].params["jaxpr"].eqns:
        lowered = internals.lowered_jaxpr(eqn)
        assert (lowered is not None) == ("hi_primitive" in eqn.primitive.name)
        assert lowered is None or lowered.out_avals == [var.aval for var in eqn.outvars]
