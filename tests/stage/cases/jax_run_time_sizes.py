"""Sizes that depend on values, in jax.numpy code."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.conformance.harness import case


def vectors():
    rows = [[1.0, 2.0, 2.0, -4.0, 0.0], [-3.0, -1.0, -2.0, -0.5, -1.0], [5.0, 4.0, 3.0, 2.0, 9.0]]
    return [(jnp.array(row), jnp.int32(n)) for row, n in zip(rows, (2, 0, 4))]


@case(vectors)
def selections(x, n):
    return (
        jnp.where(x > 0)[0],
        jnp.nonzero(x < 0),
        (x > 1).nonzero(),
        jnp.unique(x, return_counts=True),
        jnp.argwhere(x > 2),
        jnp.delete(x, n),
        x[x > 0].sum(),
    )


@case(vectors)
def arrays_made_with_a_run_time_size(x, n):
    return jnp.zeros(n) + x[:n], jnp.arange(n), jnp.ones((int(n), 2)).T, jnp.repeat(x[0], n)


@case(vectors)
def updates_of_run_time_slices(x, n):
    return x.at[:n].set(0), x.at[n:].add(x[n:] * 2), x.at[x > 1].multiply(2), x[n : n + 2].mean()


@case(vectors)
def sorting_and_softmax_of_a_selection(x, n):
    kept = x[x > -2]
    return jnp.sort(kept)[::-1], jax.nn.softmax(kept), jnp.cumsum(kept), kept.argmax(), kept.var()


@case(vectors)
def methods_of_a_whole_array(x, n):
    return x.var(), x.std(), x.astype(jnp.int32).tolist(), x[n].item(), np.asarray(x) * 2, x.T


@case(vectors)
def concatenation_and_lists_in_a_loop(x, n):
    trail, rows = x[:1], []
    while trail[-1] < 20:
        trail = jnp.append(trail, jnp.abs(trail[-1]) * 2 + 1)
        rows.append(x * trail[-1])
    return trail, jnp.stack(rows), jnp.concatenate(rows), jnp.array([row[0] for row in rows])


@case(vectors)
def gradient_of_a_masked_logarithm(x, n):
    return jax.grad(lambda x: jnp.log(x[x > 0]).sum() + (x[:n] ** 2).sum())(x)


@case(vectors)
def numpy_and_jax_mixed(x, n):
    counts = np.zeros(5)
    for i in range(n):
        counts[i] += float(x[i])
    return x + counts, np.sum(x), counts[int(jnp.argmax(x))], jnp.where(counts > 0, 1, x)


@case(vectors)
def empty_list_gives_an_array_of_floats(x, n):
    return jnp.array([i for i in range(n) if x[i] > 0]), jnp.asarray([x * i for i in range(n)])


@case(vectors)
def diagonal_of_a_selection(x, n):
    kept = x[x > 0]
    return jnp.diagonal(jnp.outer(kept, kept + n)), jnp.trace(jnp.outer(kept, kept))


def clips():
    x = jnp.asarray(np.random.default_rng(0).normal(size=(9, 2)), jnp.float32)
    return [(x, jnp.int32(n)) for n in (9, 4)]


@case(clips)
def gradient_of_a_strided_convolution(x, n):
    def loss(kernel, clip):
        return (jax.lax.conv(clip.T[None], kernel, [2], "SAME") ** 2).sum()

    return jax.grad(loss, (0, 1))(x[:3].T[None], x[:n])


@case(clips)
def gradient_of_a_loop_with_no_bound(x, n):
    def loss(w, rows):
        while abs(rows).sum() > 1:
            rows = jnp.tanh(rows @ w) / 2
        return (rows * rows).sum()

    return jax.grad(loss)(x[:2], x[:n])
