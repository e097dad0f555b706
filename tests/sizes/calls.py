"""JAX calls on arrays of run-time size, each with the shape of its argument.

In a shape, `n` and `m` are run-time sizes, and a digit is a fixed one.
"""

import functools

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import optax
from flax import linen, nnx
from jax import lax, nn, random
from jax.ad_checkpoint import checkpoint_name

from tostatic.sizes import windows

KEY = random.key(3)


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 2


def bits(x):
    return random.key_data(x)


def labels(x):
    return (abs(x[..., 0]) * 50).astype(int) % x.shape[-1]


DRAWS = {
    "normal": ("n3", lambda x: x + random.normal(KEY, x.shape)),
    "uniform": ("m2n", lambda x: random.uniform(KEY, x.shape, minval=x, maxval=9)),
    "bits": (
        "2nm",
        lambda x: [random.bits(KEY, x.shape, t) for t in ("uint8", "uint16", "uint32")],
    ),
    "split": ("mn", lambda x: [bits(random.split(KEY, shape)) for shape in (x.shape, x.shape[0])]),
    "key each": (
        "mn",
        lambda x: jax.vmap(lambda k, row: row * random.normal(k, (2, *row.shape)))(
            random.split(KEY, x.shape[0]), x
        ),
    ),
    "old keys": (
        "n",
        lambda x: jax.vmap(random.uniform)(random.split(random.PRNGKey(1), x.shape[0])[::-1]),
    ),
    "keys moved": (
        "n",
        lambda x: bits(jnp.concatenate([keys := random.split(KEY, x.shape[0]), keys[1:]])),
    ),
    "fold_in": (
        "n",
        lambda x: bits(jax.vmap(random.fold_in, (None, 0))(KEY, jnp.arange(x.shape[0]))),
    ),
    "seeds": ("n", lambda x: bits(jax.vmap(random.key)(jnp.arange(x.shape[0])))),
    "dropout": ("mn3", lambda x: linen.Dropout(0.4, deterministic=False).apply({}, x, rng=KEY)),
    "categorical": ("mn", lambda x: random.categorical(KEY, x)),
    "many categorical": ("n", lambda x: random.categorical(KEY, x, shape=(5,))),
    "gumbel": ("2n", lambda x: random.gumbel(KEY, x.shape)),
    "randint": ("2n", lambda x: random.randint(KEY, x.shape, 0, x.shape[1])),
    "choice": ("n2", lambda x: random.choice(KEY, x, (4,))),
    "gamma": ("2n", lambda x: random.gamma(KEY, abs(x) + 0.3)),
    "dirichlet": ("n3", lambda x: random.dirichlet(KEY, abs(x) + 0.3)),
    "beta": ("n", lambda x: random.beta(KEY, abs(x) + 0.3, 2.0)),
    "poisson": ("2n", lambda x: random.poisson(KEY, abs(x) * 9)),
    "binomial": ("2n", lambda x: random.binomial(KEY, 30, nn.sigmoid(lax.stop_gradient(x)))),
    "truncated": ("2n", lambda x: random.truncated_normal(KEY, -1, 2, x.shape)),
    "others": (
        "2n",
        lambda x: [
            draw(KEY, x.shape)
            for draw in (random.exponential, random.laplace, random.logistic, random.rademacher)
        ],
    ),
}


def cell(h, row):
    h = jnp.tanh(h @ weights(3, 3) + row)
    return h, jnp.log(h * h + row * row)


@jax.custom_vjp
def clipped_slope(x, limit):
    return x * limit


clipped_slope.defvjp(
    lambda x, limit: (x * limit, (x, limit)),
    lambda saved, g: (jnp.clip(g / saved[0], -1, 1) + 1, saved[0].mean()),
)


@jax.custom_jvp
def running_total(x):
    return x.cumsum()


running_total.defjvps(lambda t, _, x: lax.scan(lambda a, b: (a + b,) * 2, 0.0, t / x)[1])


def halved(row):
    return lax.while_loop(lambda row: ~(abs(row).sum() < 0.5), lambda row: row / 2, row)


@functools.cache
def recurrent(kind, **options):
    layer = nnx.RNN(kind(3, 4, rngs=nnx.Rngs(0)), **options)
    graph, state = nnx.split(layer)
    return lambda x: nnx.merge(graph, state, copy=True)(x)


def layer(module, *shape):
    @functools.cache
    def variables():
        with jax.ensure_compile_time_eval():
            return jax.jit(module.init)(KEY, jnp.ones(shape))

    return lambda x: module.apply(variables(), x)


def concretely(make, *args, **kwargs):
    def call(x):
        with jax.core.eval_context():
            function = make(*args, **kwargs)
        return function(x)

    return call


CONTROL = {
    "scan": ("n3", lambda x: lax.scan(cell, x.sum(0), x)),
    "reverse": ("n3", lambda x: lax.scan(cell, jnp.ones(3), x, reverse=True)),
    "rows": ("nm3", lambda x: lax.scan(cell, x.sum(0), x)),
    "fixed length": ("2n3", lambda x: lax.scan(cell, x[0], x, unroll=2)),
    "constants": (
        "n3",
        lambda x: lax.scan(lambda h, row: (h + jnp.log(abs(row * x)).mean(), h), 0.0, x),
    ),
    "keys": (
        "n",
        lambda x: lax.scan(
            lambda k, xs: (random.split(k)[0], xs[0] * random.normal(k) + random.normal(xs[1])),
            KEY,
            (x, random.split(KEY, x.shape[0])),
        )[1],
    ),
    "map": ("nm", lambda x: lax.map(lambda row: lax.map(jnp.sin, row) / row.sum(), x)),
    "fori": ("n", lambda x: lax.fori_loop(0, 3, lambda i, y: y * x.sum() + i, x)),
    "while": ("n", lambda x: halved(lax.stop_gradient(x))),
    "while in lanes": ("nm", lambda x: jax.vmap(halved)(lax.stop_gradient(x))),
    "while in scan": ("n3", lambda x: x * lax.map(halved, lax.stop_gradient(x))),
    "cond": ("n", lambda x: lax.cond(x.sum() > 0, lambda: jnp.log(x[1:] ** 2), lambda: x[:-1])),
    "custom_vjp": ("n3", lambda x: clipped_slope(x, x.sum())),
    "custom_jvp": ("n", running_total),
    "remat": ("n3", jax.checkpoint(lambda x: jnp.sin(x @ weights(3, 3)) / x.sum(0))),
    "remat by name": (
        "n3",
        jax.checkpoint(
            lambda x: jnp.sin(checkpoint_name(x * x, "kept")),
            policy=jax.checkpoint_policies.save_only_these_names("kept"),
        ),
    ),
    "attention": ("mn22", lambda x: nn.dot_product_attention(x, x * 2, -x, is_causal=True)),
    "lstm": ("mn3", concretely(recurrent, nnx.LSTMCell)),
    "gru": ("2n3", concretely(recurrent, nnx.GRUCell, reverse=True, keep_order=True)),
    "linen lstm": ("mn3", layer(linen.RNN(linen.OptimizedLSTMCell(4)), 1, 2, 3)),
    "linen attention": ("mn4", layer(linen.MultiHeadDotProductAttention(2), 1, 2, 4)),
}


def conv(x, strides, padding, *, taps=3, groups=1, **options):
    """With a kernel that depends on `x`, so that its gradient is taken too."""
    kernel = weights(*[taps] * len(strides), x.shape[-1] // groups, 4) * jnp.tanh(x.sum())
    names = ("NWC", "WIO", "NWC") if len(strides) == 1 else ("NHWC", "HWIO", "NHWC")
    options |= {"dimension_numbers": names, "feature_group_count": groups}
    plain = functools.partial(lax.conv_general_dilated, window_strides=strides, padding=padding)
    (eqn,) = jax.make_jaxpr(functools.partial(plain, **options))(x, kernel).eqns
    if not windows.is_ragged([x, kernel], eqn.params):
        return plain(x, kernel, **options), plain(*lax.stop_gradient((x, kernel)), **options)
    inputs, params = windows.made_even([x, kernel], eqn.params)  # As staging does.
    return eqn.primitive.bind(*inputs, **params), plain(*lax.stop_gradient((x, kernel)), **options)


def pool(function, *args, **options):
    return lambda x: function(x, *args, **options)


WINDOWS = {
    "same": ("mn2", lambda x: conv(x, [1], "SAME")),
    "valid": ("mn2", lambda x: conv(x, [2], "VALID", taps=2)),
    "strided": ("mn2", lambda x: conv(x, [3], "SAME", taps=4)),
    "causal": ("2n2", lambda x: conv(x, [1], [(4, 0)], rhs_dilation=[2])),
    "cropped": ("2n2", lambda x: conv(x, [2], [(-1, 3)], lhs_dilation=[2])),
    "grouped": ("mn4", lambda x: conv(x, [2], "SAME", groups=2)),
    "image": ("2nm2", lambda x: conv(x, [2, 2], "SAME")),
    "transposed": ("mn2", layer(linen.ConvTranspose(3, (3,), (2,)), 1, 4, 2)),
    "mapped": ("mn2", jax.vmap(lambda x: conv(x[None], [1], "SAME"))),
    "long kernel": ("11n", lambda x: lax.conv(jnp.tile(lax.stop_gradient(x), 2), x, [1], "VALID")),
    "max": ("mn2", pool(linen.max_pool, (2,), (2,))),
    "max same": ("2nm2", pool(linen.max_pool, (3, 3), (2, 2), "SAME")),
    "min": ("2n2", pool(linen.pooling.min_pool, (3,), (1,), "SAME")),
    "mean": ("mn2", pool(linen.avg_pool, (3,), (2,), "SAME", count_include_pad=False)),
    "global": ("mn2", lambda x: linen.max_pool(x, (x.shape[1],))),
    "tangent": (
        "2n2",
        lambda x: jax.jvp(
            pool(linen.max_pool, (3,), (2,), "SAME"), [y := lax.stop_gradient(x)], [y * y]
        ),
    ),
    "general": (
        "n",
        lambda x: lax.reduce_window(lax.stop_gradient(x), 1.0, jnp.multiply, [3], [2], "SAME"),
    ),
}


def positive(x):
    return x @ x.mT + jnp.eye(x.shape[-2])


def cache(x):
    return jnp.ones((2, x.shape[1] + 7, 3)) * x.sum()


def at(x):
    return (abs(x) * 50).astype(int) % 7 - 1


OTHERS = {
    "top_k": ("2n", lambda x: [lax.top_k(x, k) for k in (1, (x.shape[1] + 1) // 2)]),
    "top_k of NaN": (
        "n",
        lambda x: lax.top_k(jnp.where(x > 0, x, -np.float32("nan")), x.shape[0])[1],
    ),
    "reduce": ("mn", lambda x: lax.reduce(lax.stop_gradient(x), 2.0, jnp.multiply, [1])),
    "two keys": ("2n", lambda x: lax.sort([x > 0, x.round(), x], num_keys=2)),
    "heads": (
        "mn4",
        lambda x: x.reshape(*x.shape[:2], 2, 2).swapaxes(1, 2).reshape(x.shape[0], 2, -1),
    ),
    "flattened": ("mn3", lambda x: (x.reshape(-1, 3) ** 2).reshape(x.shape[1], -1, 3)),
    "divided": ("mn", lambda x: (x / x.sum(), x / x.sum(1, keepdims=True), 1 / x, x.sum() / x)),
    "batched dot": ("mn3", lambda x: x @ x.mT @ x),
    "cache": ("2n3", lambda x: lax.dynamic_update_slice(cache(x), x, (0, at(x).sum() % 13, 0))),
    "own cache": ("n", lambda x: lax.dynamic_update_slice(jnp.tile(x, 2), x[1:], [at(x).sum()])),
    "last": ("mn3", lambda x: (x[:, -1], lax.dynamic_slice_in_dim(x, at(x).sum(), 1, 1))),
    "embedding": ("mn", lambda x: jnp.take(weights(6, 3) * x.sum(), at(x), 0)),
    "segments": ("n3", lambda x: jax.ops.segment_sum(x, at(x[:, 0]), 4)),
    "segment max": ("nm", lambda x: jax.ops.segment_max(x, at(x[:, 0]), 4).clip(-9)),
    "rows set": ("n3", lambda x: x.at[jnp.array([4, 1])].set(x[0] ** 2)),
    "part set": ("n3", lambda x: jnp.concatenate([x, x]).at[: x.shape[0], 1].set(x[:, 0] ** 2)),
    "parts added": ("n3", lambda x: x.at[1:, jnp.array([0, 0, 2])].add(x[1:] ** 2)),
    "applied": ("n3", lambda x: lax.stop_gradient(x).at[at(x[:2, 0])].apply(jnp.sin)),
    "padded": (
        "n3",
        lambda x: lax.pad(x, x.sum(), [(x.shape[0] % 3, 2, 1), (1, 0, x.shape[0] % 2)]),
    ),
    "solve": ("n3", lambda x: jnp.linalg.solve(positive(x)[::-1], x)),
    "cholesky": ("n3", lambda x: jsp.linalg.cho_solve(jsp.linalg.cho_factor(positive(x)), x)),
    "slogdet": ("2n3", lambda x: jnp.linalg.slogdet(positive(x)[:, ::-1])),
    "inverses": ("n33", lambda x: (jnp.linalg.inv(positive(x)), jnp.linalg.det(x))),
    "spectra": ("n33", lambda x: (jnp.linalg.eigvalsh(positive(x)), jnp.linalg.svdvals(x))),
    "qr": ("n33", lambda x: abs(jnp.linalg.qr(x)[1][:, 0])),
    "cg": ("n3", lambda x: jsp.sparse.linalg.cg(lambda v: positive(x) @ v, x[:, 0], tol=1e-7)[0]),
    "fft": ("n8", lambda x: jnp.fft.irfft(jnp.fft.rfft(x) ** 2)),
    "special": ("n", lambda x: (jsp.special.gammainc(2.0, abs(x)), jsp.special.logsumexp(x))),
    "activations": (
        "n4",
        lambda x: [f(x) for f in (nn.gelu, nn.silu, nn.softplus, nn.glu, nn.elu)],
    ),
    "entropy": ("mn5", lambda x: optax.softmax_cross_entropy_with_integer_labels(x, labels(x))),
    "ctc": (
        "2n4",
        lambda x: optax.ctc_loss(x, jnp.zeros(x.shape[:2]), np.int32([[1], [2]]), np.zeros((2, 1))),
    ),
    "norms": ("mn4", layer(linen.Sequential([linen.LayerNorm(), linen.GroupNorm(2)]), 1, 2, 4)),
}
CALLS = DRAWS | CONTROL | WINDOWS | OTHERS
