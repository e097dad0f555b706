"""Trains a small network on scikit-learn's handwritten digits, with the whole loop compiled.

Gradients are clipped, a step that is not finite is skipped, and training stops early. It is all
plain `if`, `for` and `while`: run it with TOSTATIC_ENABLE=0 to step through it in a debugger.

    pip install '.[models]' scikit-learn   # what it needs, in a clone
    python examples/train_digits.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits

from tostatic import to_static


class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(64, 64, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(64, 10, rngs=rngs)

    def __call__(self, images, training=False):
        hidden = nnx.relu(self.hidden(images))
        return self.head(self.dropout(hidden, deterministic=not training))


def loss_of(model, images, labels, training=False):
    logits = model(images, training)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@to_static
def train(model, optimizer, data, held_out, key, epochs=100, batch_size=64, patience=3):
    """Leaves the best parameters in `model`. Gives the held-out losses, and the steps skipped."""
    images, labels = data
    best, best_loss, stale = nnx.clone(nnx.state(model, nnx.Param)), jnp.inf, 0
    losses, skipped = [], 0
    for epoch in range(epochs):
        order = jax.random.permutation(jax.random.fold_in(key, epoch), len(images))
        for rows in order[: len(order) - len(order) % batch_size].reshape(-1, batch_size):
            grads = nnx.grad(loss_of)(model, images[rows], labels[rows], True)
            norm = optax.tree.norm(grads)
            if not jnp.isfinite(norm):
                skipped += 1
                continue
            if norm > 1:
                grads = optax.tree.scale(1 / norm, grads)
            optimizer.update(model, grads)
        loss = loss_of(model, *held_out)
        losses.append(float(loss))
        if loss < best_loss:
            best, best_loss, stale = nnx.clone(nnx.state(model, nnx.Param)), loss, 0
        elif (stale := stale + 1) == patience:
            print(f"stopping early after {epoch + 1} epochs")
            break
    nnx.update(model, best)
    return losses, skipped


def splits():
    """Training, held-out and test data. One training image is spoilt, to show the skipping."""
    images, labels = load_digits(return_X_y=True)
    parts = np.split(np.random.default_rng(0).permutation(len(images)), [1280, 1536])
    images[parts[0][0]] = np.nan
    return [(jnp.asarray(images[rows] / 16), jnp.asarray(labels[rows])) for rows in parts]


def main():
    data, held_out, (images, labels) = splits()
    model = Classifier(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
    losses, skipped = train(model, optimizer, data, held_out, jax.random.key(0))
    print(f"best held-out loss {min(losses):.3f}, steps skipped {skipped}")
    print(f"test accuracy {(model(images).argmax(-1) == labels).mean():.3f}")


if __name__ == "__main__":
    main()
