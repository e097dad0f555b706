"""Data-parallel logistic regression with early stopping, on any number of processes.

    python examples/data_parallel.py                                  # one process
    python examples/data_parallel.py --coordinator HOST:PORT --processes 2 --index 0
    python examples/data_parallel.py --coordinator HOST:PORT --processes 2 --index 1

Each device holds a share of the rows. The loop's condition is a mean over all of them, so every
process takes the same path. It needs only tostatic.
"""

import argparse
import json

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding

from tostatic import to_static


def loss_of(weights, features, labels):
    return jax.nn.softplus(-labels * (features @ weights)).mean()


@to_static
def train(data, held_out, rate=0.5, patience=5, most_steps=2000):
    weights = best = jnp.zeros(data[0].shape[1])
    best_loss, stale, steps = jnp.inf, 0, 0
    while stale < patience and steps < most_steps:
        weights = weights - rate * jax.grad(loss_of)(weights, *data)
        loss = loss_of(weights, *held_out)
        steps += 1
        if loss < best_loss - 1e-4:
            best, best_loss, stale = weights, loss, 0
        else:
            stale += 1
    return best, best_loss, steps


def sharded_data(rng, truth, rows, sharding):
    """Every process draws the same rows, and keeps those of its own devices."""
    features = rng.normal(size=(rows, len(truth))).astype(np.float32)
    labels = np.sign(features @ truth + 2 * rng.normal(size=rows)).astype(np.float32)
    return [
        jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
        for array in (features, labels)
    ]


def main():
    parser = argparse.ArgumentParser(description="Train on every device of every process.")
    parser.add_argument("--coordinator", help="HOST:PORT of process 0")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--index", type=int, default=0)
    options = parser.parse_args()
    if options.processes > 1:
        if not options.coordinator:
            parser.error("several processes need a --coordinator")
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=options.coordinator,
        )

    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Auto,))
    rng, sharding = np.random.default_rng(0), NamedSharding(mesh, jax.P("rows"))
    truth = rng.normal(size=32)
    data, held_out = (sharded_data(rng, truth, rows, sharding) for rows in (256, 512))
    weights, loss, steps = train(data, held_out)
    outcome = {"devices": jax.device_count(), "steps": steps, "loss": float(loss)}
    print(json.dumps(outcome | {"weights": weights.tolist()}))


if __name__ == "__main__":
    main()
