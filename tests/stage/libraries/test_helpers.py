"""What people use beside their models: Optax's and Flax's helpers, Pallas, bfloat16, listeners."""

import functools
import logging

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.early_stopping import EarlyStopping
from flax.training.train_state import TrainState
from jax.example_libraries import optimizers
from jax.experimental import pallas as pl

from tests.agreement import agree, refuses
from tests.long_tier import later, long_only
from tostatic import to_static

W, X = jnp.arange(9.0).reshape(3, 3) / 9, jnp.arange(12.0).reshape(4, 3) / 10
GAIN = 2.0


def energy(w):
    return (jnp.tanh(X @ w) ** 2).mean()


def descend(optimizer, w):
    state = optimizer.init(w)
    for _ in range(2):
        updates, state = optimizer.update(jax.grad(energy)(w), state, w)
        w = optax.apply_updates(w, updates)
    return w


def weights():
    return [(W,), (W / 4,)]


# Optax and Flax


@pytest.mark.parametrize(
    "make",
    [
        lambda x: optax.sgd(optax.warmup_cosine_decay_schedule(0.0, x, 1, 6, 1e-3)),
        *later(lambda x: optax.sgd(optax.warmup_cosine_decay_schedule(0, 1, int(10 * x), 9))),
        *later(lambda x: optax.sgd(optax.piecewise_constant_schedule(0.1, {1: x}))),
        *later(lambda x: optax.adamw(0.1, b1=1 - x, weight_decay=x)),
    ],
)
def test_a_sweep_compiles_twice(make):
    rates = 0.1, 0.2, 0.3
    agree(lambda x: descend(make(x), W), lambda: [(x,) for x in rates], programs=2)
    agree(descend, lambda: [(make(x), W) for x in rates], programs=2)


def test_a_swept_setting_keeps_its_64_bits():
    def second_moment(decay):
        scale = optax.scale_by_rms(decay)
        return scale.update(W, scale.init(W))[1].nu

    compiled = to_static(second_moment)
    for decay in (0.9, 0.99999, 0.999999):
        np.testing.assert_array_equal(compiled(decay), second_moment(decay))


def test_a_helper_checks_a_swept_setting():
    def rate(scale):
        return optax.piecewise_constant_schedule(0.1, {1: scale})(jnp.int32(2))

    agree(rate, lambda: [(0.5,), (0.25,), (-1.0,)], programs=2)


@long_only
def test_an_optimizer_is_rebuilt_on_one_path_of_a_loop():
    def train(w):
        optimizer = optax.sgd(3.0, momentum=0.5)
        state = optimizer.init(w)
        for _ in range(300):
            if energy(w) < 0.1:
                optimizer = optax.sgd(0.01, momentum=0.25)
            updates, state = optimizer.update(jax.grad(energy)(w), state)
            w = optax.apply_updates(w, updates)
        return w

    agree(train, lambda: [(W,)])


@long_only
def test_an_optimizer_of_jaxs_examples_is_rebuilt():
    def train(w):
        rate = 1.0
        init, update, params = optimizers.sgd(rate)
        state = init(w)
        while energy(params(state)) > 0.01:
            if energy(params(state)) < 0.2:
                rate *= 0.9
                _, update, params = optimizers.sgd(rate)
            state = update(0, jax.grad(energy)(params(state)), state)
        return params(state)

    agree(train, weights)


def test_an_optimizer_of_nnx_is_rebuilt():
    def train(model):
        optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
        while (loss := (model(X) ** 2).mean()) > 0.01:
            if loss < 0.05:
                optimizer = nnx.Optimizer(model, optax.sgd(0.2), wrt=nnx.Param)
            optimizer.update(model, nnx.grad(lambda m: (m(X) ** 2).mean())(model))

    agree(train, lambda: [(nnx.Linear(3, 1, rngs=nnx.Rngs(0)),)])


def test_a_derivative_is_rebuilt_and_handed_out():
    def train(w):
        slope, decay = jax.grad(energy), 0.0
        while energy(w) > 0.01:
            w = w - slope(w)
            if energy(w) < 0.2:
                decay += 0.01
                slope = jax.grad(
                    functools.partial(lambda k, w: energy(w) + k * (w**2).sum(), decay)
                )
        return w, jax.vmap(slope)(w[None]), slope

    for ours, theirs in zip(to_static(train)(W), train(W)):
        np.testing.assert_allclose(*(x(W) if callable(x) else x for x in (ours, theirs)), 1e-3)


def test_a_derivative_of_either_of_two_functions():
    def slope(w):
        derivative = jax.grad(energy if w.max() > 0.5 else jnp.sum)
        return derivative(w), jax.vmap(derivative)(w[None])

    agree(slope, weights)


def test_a_partial_function_is_made_on_one_path():
    def scaled(x, by):
        return x * by

    def run(x):
        act = functools.partial(scaled, by=1.0)
        while (x := act(x) + 1) < 40:
            if x > 20:
                act = functools.partial(lambda x, by: x + by, by=x / 9)
            elif x > 3:
                act = functools.partial(scaled, by=x / 3)
        return x, act(x)

    agree(run, lambda: [(np.float64(x),) for x in (0, 21, 50)])


def test_a_train_state_counts_its_steps_in_one_program():
    def step(state):
        return state.apply_gradients(grads={"w": jax.grad(energy)(state.params["w"])})

    ours = theirs = TrainState.create(apply_fn=None, params={"w": W}, tx=optax.sgd(0.1))
    compiled = to_static(step)
    for _ in range(4):
        ours, theirs = compiled(ours), step(theirs)
    assert (type(ours.step), ours.step, len(compiled.programs)) == (int, 4, 2)
    np.testing.assert_allclose(ours.params["w"], theirs.params["w"], 1e-5)


def test_an_optimizer_that_is_handed_out_has_its_run_time_rate():
    optimizer = to_static(lambda w: optax.sgd(float(w.max())))(W)
    np.testing.assert_array_equal(descend(optimizer, W), descend(optax.sgd(float(W.max())), W))


def test_early_stopping_is_passed_from_call_to_call():
    def step(stopper, loss):
        stopper = stopper.update(loss)
        return stopper.reset() if loss > 5 else stopper

    compiled, ours, theirs = to_static(step), *[EarlyStopping(min_delta=0.1, patience=1)] * 2
    for loss in jnp.array([3.0, 2.0, 1.95, 1.94, 1.93, 9.0, 1.0]):
        ours, theirs = compiled(ours, loss), step(theirs, loss)
        assert ours == theirs


# A list beside a gradient


def with_activations(w, finish=lambda x: x):
    h, seen = X, []
    while abs(h).max() > 0.1:
        h = jnp.tanh(h @ w) / 2
        seen.append((len(seen), h))
    return h.sum(), {"seen": finish(seen)}


@pytest.mark.parametrize("derivative", [jax.value_and_grad, *later(nnx.grad, eqx.filter_grad)])
def test_a_list_of_run_time_length_is_auxiliary(derivative):
    agree(lambda w: derivative(with_activations, has_aux=True)(w), weights)


@long_only
def test_a_tuple_of_run_time_length_is_auxiliary_and_is_used():
    def last(w):
        slope, extra = jax.grad(with_activations, has_aux=True)(w, tuple)
        return slope, extra["seen"][-1], sum(h for _, h in extra["seen"])

    agree(last, weights)


def test_an_auxiliary_result_differs_by_path():
    def loss(w):
        h = X @ w
        return h.sum(), ({"spike": h} if h.max() > 1 else None, h[h > 0.3])

    agree(lambda w: jax.grad(loss, has_aux=True)(w), weights)


# NumPy arrays of JAX's own dtypes


def narrow(dtype=jnp.bfloat16):
    return [(np.array((X * scale).astype(dtype)),) for scale in (1, -3.3)]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, *later(jnp.float8_e5m2)])
def test_a_narrow_array_is_cut_converted_and_handed_to_jax(dtype):
    def use(batch):
        wide = batch[1:].T.astype(np.float32)
        return jnp.asarray(batch), wide * 3, batch.reshape(-1)[::2], batch.dtype.name, len(batch)

    agree(use, lambda: narrow(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_to_bfloat16_is_numpys(dtype):
    ties = 1 + np.array([1, 3]) * 2.0**-8
    x = np.array([*ties, *(ties + 1e-12), *(1e-12 - ties), 1e-40, 3.4e38, -np.inf, np.nan], dtype)
    ours = to_static(lambda x: x.astype(jnp.bfloat16))(x)
    assert ours.dtype == jnp.bfloat16 and ours.tobytes() == x.astype(jnp.bfloat16).tobytes()


def test_a_narrow_array_meets_jaxs_operators():
    def use(batch):
        total = W[0]
        for row in batch:
            total = row * total - row
        return total, batch @ W.astype(jnp.bfloat16), batch > X

    agree(use, narrow)


def test_a_narrow_array_is_written_and_given_back():
    def shift(batch):
        batch[1:] = batch[:-1]
        return batch

    agree(shift, narrow)
    assert to_static(shift)(batch := narrow()[0][0]) is batch


@pytest.mark.parametrize(
    "use", [lambda x: x + x, lambda x: x == 0, np.sum, lambda x: x.mean(), lambda x: x[0, 0]]
)
def test_numpys_arithmetic_on_a_narrow_array_is_refused(use):
    refuses(lambda x: use(x), *narrow()[0], match="dtype bfloat16")


# Pallas


def scaling_kernel(source, target, *, offset):
    target[...] = source[...] * GAIN + offset


def test_a_kernel_follows_the_globals_and_numbers_that_it_reads(monkeypatch):
    def scaled(x, offset):
        kernel = functools.partial(scaling_kernel, offset=offset)
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x)

    compiled = to_static(scaled)
    for gain, offset in [(2.0, 1.0), (3.0, 1.0), (3.0, 2.0), (3.0, 4.0)]:
        monkeypatch.setitem(globals(), "GAIN", gain)
        np.testing.assert_allclose(compiled(X, offset), X * gain + offset, 1e-6)


def test_a_kernel_with_a_grid_is_defined_inside():
    def column_sums(x):
        rows = 2

        def kernel(block, total):
            @pl.when(pl.program_id(0) == 0)
            def _():
                total[...] = jnp.zeros_like(total)

            for i in range(rows):
                total[...] += block[i]

        call = pl.pallas_call(
            kernel,
            jax.ShapeDtypeStruct((3,), x.dtype),
            grid=(len(x) // rows,),
            in_specs=[pl.BlockSpec((rows, 3), lambda i: (i, 0))],
            out_specs=pl.BlockSpec((3,), index_map=lambda i: (0,)),
            interpret=True,
        )
        while x.max() < 20:
            x = x + call(x)
        return x

    agree(column_sums, lambda: [(X,), (X * 9,)])


def test_a_kernel_that_prints_is_refused():
    def kernel(source, target):
        print("traced")
        target[...] = source[...]

    like = jax.ShapeDtypeStruct(X.shape, X.dtype)
    refuses(lambda x: pl.pallas_call(kernel, like, interpret=True)(x), X, match="uses `print`")


# Those who listen to JAX


def test_those_who_count_jaxs_work_are_no_part_of_the_function():
    heard, logged = [], []

    def listen(event, *_, **__):
        heard.append(event)

    class Handler(logging.Handler):
        def emit(self, record):
            logged.append(record)

    class Block(nnx.Module):
        def __init__(self):
            self.norm = nnx.LayerNorm(7, rngs=nnx.Rngs(0))

        def __call__(self, x):
            return self.norm(x)

    def slopes(model, x):
        return nnx.grad(lambda m: jnp.tanh(m(x)).sum())(model)

    model, x, handler = Block(), jnp.ones((5, 7)), Handler()
    jax.monitoring.register_event_duration_secs_listener(listen)
    logging.getLogger("jax").addHandler(handler)
    try:
        with jax.log_compiles():
            to_static(slopes)(model, x)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
        logging.getLogger("jax").removeHandler(handler)
    assert heard and logged
