"""Programs of data analysis and simulation, written with no thought for the compiler.

Time them with `benchmarks/speed/run_everyday.py benchmarks/analysis.py`.
"""

import numpy as np


def kmeans(points, centres):
    centres = centres.copy()
    for _ in range(10):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        nearest = distances.argmin(axis=1)
        for k in range(len(centres)):
            members = points[nearest == k]
            if len(members) > 0:
                centres[k] = members.mean(axis=0)
    return centres


def sigma_clip(x):
    for _ in range(10):
        kept = x[np.abs(x - np.median(x)) < 3 * x.std()]
        if len(kept) == len(x):
            break
        x = kept
    return x.mean()


def softmax_rows(logits):
    shifted = np.exp(logits - logits.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def standardise(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def group_totals(keys, values):
    totals, counts = np.zeros(1000), np.zeros(1000)
    np.add.at(totals, keys, values)
    np.add.at(counts, keys, 1)
    return totals / np.maximum(counts, 1)


def page_rank(sources, targets, rank):
    degree = np.bincount(sources, minlength=len(rank))
    for _ in range(20):
        flow = np.bincount(targets, rank[sources] / degree[sources], len(rank))
        rank = 0.15 / len(rank) + 0.85 * flow
    return rank


def life(board):
    for _ in range(20):
        around = sum(np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1))
        board = ((around == 3) | ((board == 1) & (around == 4))).astype(board.dtype)
    return board


def spectral_diffusion(field):
    k = np.fft.fftfreq(len(field)) * 2 * np.pi
    decay = np.exp(-0.1 * (k[:, None] ** 2 + k[None, :] ** 2))
    for _ in range(10):
        field = np.fft.ifft2(np.fft.fft2(field) * decay).real
        field = field + 0.1 * field * (1 - field)
    return field


def orbits(positions, velocities):
    for _ in range(200):
        gaps = positions[None, :, :] - positions[:, None, :]
        cubes = (np.sum(gaps**2, axis=-1) + 0.01) ** 1.5
        velocities += 0.001 * np.sum(gaps / cubes[:, :, None], axis=1)
        positions += 0.001 * velocities
    return positions


def rolling_regression(x, y):
    slopes = np.zeros((len(y) - 50, x.shape[1]))
    for i in range(len(slopes)):
        a, b = x[i : i + 50], y[i : i + 50]
        slopes[i] = np.linalg.solve(a.T @ a, a.T @ b)
    return slopes


def drawdowns(prices):
    peaks = np.maximum.accumulate(prices, axis=1)
    return ((peaks - prices) / peaks).max(axis=1)


def autocorrelation(x):
    x = x - x.mean()
    out = np.empty(200)
    for lag in range(200):
        out[lag] = np.sum(x[lag:] * x[: len(x) - lag])
    return out / out[0]


def viterbi(transitions, emissions, seen):
    score, back = np.zeros(len(transitions)), np.zeros((len(seen), len(transitions)), int)
    for t in range(len(seen)):
        options = score[:, None] + transitions
        back[t] = options.argmax(axis=0)
        score = options.max(axis=0) + emissions[:, seen[t]]
    path = np.zeros(len(seen), int)
    path[-1] = score.argmax()
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


def segment_medians(values, ends):
    out, start = np.zeros(len(ends)), 0
    for i, end in enumerate(ends):
        part = np.sort(values[start:end])
        out[i] = part[len(part) // 2] - part[0]
        start = end
    return out


def threshold_in_place(image):
    image[image < 0.2] = 0
    image[image > 0.8] *= 0.5
    return image.sum()


def power_iteration(matrix):
    v = np.ones(len(matrix))
    for _ in range(100):
        w = matrix @ v
        v = w / np.linalg.norm(w)
    return v


def roc_area(scores, truth):
    order = np.argsort(-scores)
    hits = np.cumsum(truth[order]) / truth.sum()
    false_alarms = np.cumsum(1 - truth[order]) / (1 - truth).sum()
    return np.sum(np.diff(false_alarms) * hits[1:])


def rigid_body(spin, inertia):
    def rate(w):
        return np.cross(inertia * w, w) / inertia

    path = np.empty((2000, 3))
    for i in range(2000):
        a = rate(spin)
        b = rate(spin + 0.005 * a)
        spin = spin + 0.01 * b
        path[i] = spin / np.linalg.norm(spin)
    return path


def binned_profile(radii, masses):
    edges = np.linspace(0, 1, 101)
    bins = np.searchsorted(edges, radii) - 1
    profile = np.zeros(100)
    for b in range(100):
        inside = bins == b
        profile[b] = masses[inside].sum() / max(inside.sum(), 1)
    return profile


def escape_times(c):
    z, times = np.zeros_like(c), np.zeros(c.shape, int)
    for step in range(40):
        alive = np.abs(z) < 2
        z[alive] = z[alive] ** 2 + c[alive]
        times[alive] = step
    return times


def programs():
    rng = np.random.default_rng(0)
    yield kmeans, (rng.random((20_000, 5)), rng.random((8, 5)))
    yield sigma_clip, (rng.standard_t(3, 200_000),)
    yield softmax_rows, (rng.normal(size=(2000, 1000)),)
    yield standardise, (rng.random((200_000, 20)),)
    yield group_totals, (rng.integers(0, 1000, 1_000_000), rng.random(1_000_000))
    yield page_rank, (*rng.integers(0, 20_000, (2, 200_000)), np.full(20_000, 1 / 20_000))
    yield life, (rng.integers(0, 2, (500, 500)).astype(np.int8),)
    yield spectral_diffusion, (rng.random((256, 256)),)
    yield orbits, (rng.normal(size=(50, 3)), np.zeros((50, 3)))
    yield rolling_regression, (rng.normal(size=(2000, 4)), rng.normal(size=2000))
    yield drawdowns, (np.exp(rng.normal(size=(1000, 2000)).cumsum(1) / 50),)
    yield autocorrelation, (rng.normal(size=50_000),)
    yield viterbi, (rng.normal(size=(20, 20)), rng.normal(size=(20, 6)), rng.integers(0, 6, 3000))
    ends = rng.integers(1, 60, 3000).cumsum()
    yield segment_medians, (rng.random(ends[-1]), ends)
    yield threshold_in_place, (rng.random((1500, 1500)),)
    yield power_iteration, (rng.random((500, 500)),)
    yield roc_area, (rng.random(300_000), rng.integers(0, 2, 300_000))
    yield rigid_body, (np.array([1.0, 0.1, 0.5]), np.array([1.0, 2.0, 3.0]))
    yield binned_profile, (rng.random(100_000), rng.random(100_000))
    yield escape_times, (np.linspace(-2, 1, 300) + 1j * np.linspace(-1, 1, 200)[:, None],)
