"""What the loops of a program that XLA has compiled for an H100 do on each trip."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.accelerators import absent, hlo, programs
from tests.accelerators.programs import W, gpt2
from tests.backends import compiled_loops
from tests.backends.compiled_loops import UPDATES, X, total_of
from tests.long_tier import LONG, later, pairs
from tostatic import to_static
from tostatic.runtime import endings

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")


def compiled(function, *args, **options):
    return absent.compiled_for_h100(absent.form_for("gpu", function, *args, **options))


@pytest.mark.parametrize("function", UPDATES)
def test_no_loop_copies_its_array(function):
    text = compiled(function, X, is_chosen=True)
    assert hlo.in_loops(text) and not hlo.copies_in_loops(text)


def test_nor_does_one_in_jax_numpy():
    assert not hlo.copies_in_loops(compiled(compiled_loops.swaps_in_jax, jnp.asarray(X)))


def test_without_fences_one_does(monkeypatch):
    monkeypatch.setattr("tostatic.backends.xla.in_place.fences", lambda block: {})
    function = compiled_loops.keeps_a_read_across_an_inner_loop
    assert hlo.copies_in_loops(compiled(function, X, is_chosen=True))


@pytest.mark.parametrize(
    "key", [jax.random.key(0), *later(None)], ids=["sampled", *later("greedy")]
)
def test_gpt2_waits_once_a_token(key):
    config = gpt2.Config(vocabulary=2000, positions=64, width=64, heads=2, layers=1, end_token=9)
    weights, generate = gpt2.random_weights(config), gpt2.generate.__wrapped__
    text = compiled(
        lambda w, prompt, key: generate(w, config, prompt, 16, key), weights, jnp.arange(4), key
    )
    assert hlo.waits(text) == (1, 0)
    assert not hlo.copies_in_loops(text)


@pytest.mark.parametrize(
    "function", [programs.decodes_into_an_array, programs.decodes_before_it_tests]
)
def test_so_do_other_decoders(function):
    text = compiled(function, W, jnp.int32(-1))
    assert hlo.waits(text) == (1, 0)
    assert not hlo.copies_in_loops(text)


@pytest.mark.parametrize(
    "function",
    [programs.asserts_last, programs.asserts_before_a_store, programs.asserts_in_an_inner_loop],
)
def test_a_counted_loop_with_an_assert_never_waits(function):
    text = compiled(function, W, jnp.float32(9))
    assert hlo.in_loops(text) and hlo.waits(text) == (0, 0)
    assert not hlo.copies_in_loops(text)


def test_a_scalar_loop_beside_a_key_is_left_to_the_cpu():
    text = compiled(programs.smooths_noise, jax.random.key(0), np.ones(2000))
    assert not hlo.in_loops(text) and hlo.waits(text) == (1, 0)


def beneath_jit(function, *args):
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=absent.h100()) for x in args]
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        return absent.compiled(jax.jit(function).lower(*shapes))


@pytest.mark.parametrize(
    ("function", "name"), pairs(UPDATES if LONG else UPDATES[2:4], ["vmap", "grad"])
)
def test_no_loop_of_a_gradient_or_a_batch_goes_through_a_whole_array(function, name):
    x = jnp.asarray(X if name == "grad" else [X, X])
    with mock.patch.object(endings, "stop_by_checks"):  # A check is a callback.
        text = beneath_jit(getattr(jax, name)(total_of(function)), x)
    assert not hlo.whole_arrays_in_loops(text)


def test_with_jaxs_own_rules_one_does(monkeypatch):
    monkeypatch.setattr("tostatic.backends.xla.nests.choice.is_nest", lambda _: False)
    batch = jax.vmap(total_of(compiled_loops.keeps_a_read_across_an_inner_loop))
    assert hlo.whole_arrays_in_loops(beneath_jit(batch, jnp.asarray([X, X])))


def test_a_decoder_waits_as_little_beneath_the_callers_jit():
    text = beneath_jit(to_static(programs.decodes_into_an_array), W, jnp.int32(0))
    assert hlo.waits(text) == (1, 0)
