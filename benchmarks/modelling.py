"""Programs of modelling and inference, written with no thought for the compiler.

Time them with `benchmarks/speed/run_everyday.py benchmarks/modelling.py`.
"""

import numpy as np


def gaussian_mixture(x, means):
    means, widths, weights = means.copy(), np.ones(len(means)), np.full(len(means), 1 / len(means))
    for _ in range(15):
        belief = weights * np.exp(-0.5 * ((x[:, None] - means) / widths) ** 2) / widths
        belief /= belief.sum(axis=1, keepdims=True)
        mass = belief.sum(axis=0)
        means = (belief * x[:, None]).sum(axis=0) / mass
        widths = np.sqrt((belief * (x[:, None] - means) ** 2).sum(axis=0) / mass)
        weights = mass / len(x)
    return means


def bootstrap(rng, sample):
    medians = np.empty(300)
    for i in range(300):
        medians[i] = np.median(sample[rng.integers(0, len(sample), len(sample))])
    return np.percentile(medians, [2.5, 97.5])


def ising(rng, spins):
    n = len(spins)
    for _ in range(20_000):
        i, j = rng.integers(n), rng.integers(n)
        around = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
        if rng.random() < np.exp(-0.8 * spins[i, j] * around):
            spins[i, j] *= -1
    return spins


def particle_filter(rng, readings):
    particles, path = rng.normal(size=2000), np.empty(len(readings))
    for t, reading in enumerate(readings):
        particles = 0.9 * particles + rng.normal(size=len(particles))
        weights = np.exp(-0.5 * (reading - particles) ** 2)
        weights /= weights.sum()
        path[t] = weights @ particles
        marks = (rng.random() + np.arange(len(particles))) / len(particles)
        particles = particles[np.minimum(np.searchsorted(np.cumsum(weights), marks), 1999)]
    return path


def gram_schmidt(a):
    q = np.zeros_like(a)
    for k in range(a.shape[1]):
        v = a[:, k] - q[:, :k] @ (q[:, :k].T @ a[:, k])
        q[:, k] = v / np.linalg.norm(v)
    return q


def lasso(x, y):
    w, residual = np.zeros(x.shape[1]), y.copy()
    for _ in range(20):
        for j in range(len(w)):
            column = x[:, j]
            residual += column * w[j]
            pull = column @ residual
            w[j] = np.sign(pull) * max(abs(pull) - 5, 0) / (column @ column)
            residual -= column * w[j]
    return w


def nearest_distances(points):
    squares = (points**2).sum(1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    return np.sqrt(distances.min(axis=1))


def shallow_water(height, flow):
    for _ in range(300):
        flux = flow**2 / height + 4.9 * height**2
        new = 0.5 * (height[2:] + height[:-2]) - 0.01 * (flow[2:] - flow[:-2])
        flow[1:-1] = 0.5 * (flow[2:] + flow[:-2]) - 0.01 * (flux[2:] - flux[:-2])
        height[1:-1] = new
    return height


def edges(image):
    padded = np.pad(image, 1, mode="edge")
    across = padded[1:-1, 2:] - padded[1:-1, :-2]
    down = padded[2:, 1:-1] - padded[:-2, 1:-1]
    strength = np.hypot(across, down)
    return np.where(strength > np.quantile(strength, 0.9), np.arctan2(down, across), 0)


def run_lengths(signal):
    changes = np.flatnonzero(np.diff(signal > 0.5)) + 1
    lengths = np.diff(np.concatenate(([0], changes, [len(signal)])))
    return np.array([lengths.mean(), lengths.max(), np.sum(lengths > 3)])


def best_split(features, labels):
    best, gains = 0.0, np.zeros(features.shape[1])
    for j in range(features.shape[1]):
        left = np.cumsum(labels[np.argsort(features[:, j])])[:-1]
        count = np.arange(1, len(labels))
        gains[j] = np.max(left**2 / count + (labels.sum() - left) ** 2 / (len(labels) - count))
        best = max(best, gains[j])
    return gains / best


def small_network(x, y, hidden, output):
    for _ in range(30):
        active = np.tanh(x @ hidden)
        error = active @ output - y
        hidden -= 1e-4 * x.T @ ((error @ output.T) * (1 - active**2))
        output -= 1e-4 * active.T @ error
    return output


def ranks_in_groups(groups, values):
    ranks = np.empty(len(values))
    for group in np.unique(groups):
        where = np.flatnonzero(groups == group)
        ranks[where[np.argsort(values[where])]] = np.arange(len(where))
    return ranks


def prim(distances):
    n = len(distances)
    cheapest, is_in, total = np.full(n, np.inf), np.zeros(n, bool), 0.0
    cheapest[0] = 0
    for _ in range(n):
        node = np.argmin(np.where(is_in, np.inf, cheapest))
        total += cheapest[node]
        is_in[node] = True
        cheapest = np.minimum(cheapest, distances[node])
    return total


def spectrogram(signal):
    window, frames = np.hanning(256), []
    for start in range(0, len(signal) - 256, 128):
        frames.append(np.abs(np.fft.rfft(signal[start : start + 256] * window)))
    return np.log10(np.array(frames) + 1e-9)


def option_price(rng, strikes):
    steps = rng.standard_normal((20_000, 50))
    paths = 100 * np.exp(np.cumsum(0.0002 + 0.02 * steps, axis=1))
    return np.maximum(paths.mean(axis=1)[:, None] - strikes, 0).mean(axis=0)


def fill_gaps(table):
    table = table.copy()
    for j in range(table.shape[1]):
        column = table[:, j]
        missing = np.isnan(column)
        column[missing] = np.interp(
            np.flatnonzero(missing), np.flatnonzero(~missing), column[~missing]
        )
    return table


def value_iteration(transitions, rewards):
    values = np.zeros(rewards.shape[1])
    while True:
        new = (rewards + 0.95 * transitions @ values).max(axis=0)
        if np.abs(new - values).max() < 1e-6:
            return new
        values = new


def plane_fits(cloud, neighbours):
    flatness = np.empty(len(neighbours))
    for i, near in enumerate(neighbours):
        patch = cloud[near]
        spread = np.linalg.eigvalsh(np.cov(patch.T))
        flatness[i] = spread[0] / spread.sum()
    return flatness


def urn(picks):
    balls = [1.0, 0.0]
    for pick in picks:
        balls.append(balls[int(pick * len(balls))])
    return sum(balls) / len(balls)


def programs():
    rng = np.random.default_rng(0)
    yield gaussian_mixture, (rng.normal(size=50_000) * 2, np.array([-2.0, 0.0, 2.0]))
    yield bootstrap, (np.random.default_rng(1), rng.random(1000))
    yield ising, (np.random.default_rng(1), rng.choice([-1, 1], (50, 50)))
    yield particle_filter, (np.random.default_rng(1), rng.normal(size=200))
    yield gram_schmidt, (rng.normal(size=(1000, 200)),)
    yield lasso, (rng.normal(size=(2000, 100)), rng.normal(size=2000))
    yield nearest_distances, (rng.random((2000, 10)),)
    yield shallow_water, (1 + np.exp(-(np.linspace(-9, 9, 5000) ** 2)), np.zeros(5000))
    yield edges, (rng.random((1000, 1000)),)
    yield run_lengths, (rng.random(2_000_000),)
    yield best_split, (rng.random((20_000, 20)), rng.random(20_000))
    shapes = (1000, 50), (1000, 5), (50, 100), (100, 5)
    yield small_network, tuple(rng.normal(size=shape) / 10 for shape in shapes)
    yield ranks_in_groups, (rng.integers(0, 200, 50_000), rng.random(50_000))
    yield prim, (rng.random((1500, 1500)),)
    yield spectrogram, (rng.normal(size=200_000),)
    yield option_price, (np.random.default_rng(1), np.linspace(90, 110, 21))
    yield fill_gaps, (np.where(rng.random((50_000, 10)) < 0.1, np.nan, rng.random((50_000, 10))),)
    yield value_iteration, (rng.dirichlet(np.ones(100), (4, 100)), rng.random((4, 100)))
    yield plane_fits, (rng.random((5000, 3)), rng.integers(0, 5000, (1000, 12)))
    yield urn, (rng.random(50_000),)
