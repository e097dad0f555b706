"""Everyday laboratory and engineering scripts."""

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy import special


class RunningMoments:
    def __init__(self, width):
        self.count = 0
        self.mean = np.zeros(width)
        self.scatter = np.zeros((width, width))

    def add(self, chunk):
        delta = chunk.mean(axis=0) - self.mean
        total = self.count + len(chunk)
        self.scatter += np.cov(chunk, rowvar=False) * (len(chunk) - 1)
        self.scatter += np.outer(delta, delta) * self.count * len(chunk) / total
        self.mean += delta * len(chunk) / total
        self.count = total

    def correlation(self):
        spread = np.sqrt(np.diag(self.scatter))
        return self.scatter / spread / spread[:, None]


def sensor_correlations(log):
    moments = RunningMoments(log.shape[1])
    for chunk in np.array_split(log, 150):
        chunk = chunk[np.isfinite(chunk).all(axis=1)]
        if len(chunk) > 1:
            moments.add(chunk)
    return moments.correlation()


class Background:
    def __init__(self, frame, rate=0.05):
        self.level = frame.astype(np.float32)
        self.hits = np.zeros(frame.shape, dtype=np.uint8)
        self.rate = rate

    def update(self, frame):
        change = frame - self.level
        moving = np.abs(change) > 30
        self.hits[moving] += 1
        self.level[~moving] += self.rate * change[~moving]


def motion_heatmap(video):
    model = Background(video[0, :, :, 1])
    for frame in video[1:]:
        model.update(frame[:, :, 1])
    return model.hits


class Warehouse:
    def __init__(self, targets, lead_time):
        self.targets = targets
        self.stock = targets.copy()
        self.on_order = np.zeros((lead_time, len(targets)), dtype=int)
        self.lost = np.zeros(len(targets), dtype=int)

    def receive(self):
        self.stock += self.on_order[0]
        self.on_order = np.roll(self.on_order, -1, axis=0)
        self.on_order[-1] = 0

    def sell(self, demand):
        sold = np.minimum(demand, self.stock)
        self.stock -= sold
        self.lost += demand - sold

    def reorder(self):
        position = self.stock + self.on_order.sum(axis=0)
        low = position < 0.6 * self.targets
        self.on_order[-1, low] = (self.targets - position)[low]


def lost_sales(rates, seed):
    rng = np.random.default_rng(seed)
    shop = Warehouse(np.ceil(rates * 9).astype(int), 5)
    for day in range(365):
        shop.receive()
        shop.sell(rng.poisson(rates * (1.4 if day % 7 >= 5 else 1.0)))
        shop.reorder()
    return shop.lost


class Stock:
    def __init__(self, heights, cell):
        self.heights = heights
        self.cell = cell

    def cut(self, row, col, depth, tool):
        r = len(tool) // 2
        patch = self.heights[row - r : row + r + 1, col - r : col + r + 1]
        removed = np.clip(patch - (depth + tool), 0, None)
        patch -= removed
        return removed.sum() * self.cell**2


def milling_load(heights, path, depths):
    x, y = np.meshgrid(np.arange(-8, 9), np.arange(-8, 9))
    tool = (0.01 * (x**2 + y**2)).astype(np.float32)
    stock = Stock(heights.copy(), 0.1)
    loads = []
    for (row, col), depth in zip(path, depths):
        loads.append(stock.cut(row, col, depth, tool))
    return np.array(loads)


def whiten(block):
    centred = block - block.mean(axis=0)
    covariance = np.cov(centred.T)
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        factor = np.linalg.cholesky(covariance + 1e-3 * np.eye(len(covariance)))
    return scipy.linalg.inv(factor) @ centred.T


def worst_outliers(trials):
    rows = []
    for trial in trials:
        distance = np.sqrt((whiten(trial.T) ** 2).sum(axis=0))
        rows.append(np.sort(distance)[-3:])
    return np.vstack(rows)


def locate(anchors, ranges):
    position = anchors.mean(axis=0)
    for _ in range(20):
        offsets = position - anchors
        distances = np.linalg.norm(offsets, axis=1)
        jacobian = offsets / distances[:, None]
        try:
            step = np.linalg.solve(jacobian.T @ jacobian, jacobian.T @ (ranges - distances))
        except np.linalg.LinAlgError:
            return position
        position = position + step
        if np.linalg.norm(step) < 1e-9:
            break
    return position


def beacon_track(anchors, ranges):
    fixes = []
    for row in ranges:
        heard = row > 0
        if heard.sum() < 5:
            continue
        fixes.append(locate(anchors[heard], row[heard]))
    return np.stack(fixes)


def smooth(values, width=9):
    padded = np.pad(values, width // 2, mode="reflect")
    return np.convolve(padded, np.ones(width) / width, mode="valid")


def band_areas(shift, spectra):
    band = (shift > 950) & (shift < 1050)
    x = (shift - shift.mean()) / shift.std()
    areas = []
    for j in range(spectra.shape[1]):
        y = smooth(spectra[:, j])
        baseline = np.polyval(np.polyfit(x[~band], y[~band], 3), x)
        areas.append(np.trapezoid((y - baseline)[band], shift[band]))
    return np.array(areas)


def match_colours(photo, reference):
    result = np.empty_like(photo)
    for c in range(3):
        _, where, counts = np.unique(photo[..., c], return_inverse=True, return_counts=True)
        levels, wanted = np.unique(reference[..., c], return_counts=True)
        mapped = np.interp(counts.cumsum() / counts.sum(), wanted.cumsum() / wanted.sum(), levels)
        result[..., c] = np.round(mapped).astype(np.uint8)[where].reshape(photo.shape[:2])
    return result


def von_mises_percentiles(strains, rotations, lame, shear):
    eye = np.eye(3)
    stiffness = lame * np.einsum("ij,kl->ijkl", eye, eye)
    stiffness += shear * (np.einsum("ik,jl->ijkl", eye, eye) + np.einsum("il,jk->ijkl", eye, eye))
    stiffness[2, 2, 2, 2] *= 1.5
    local = np.einsum("nia,nab,njb->nij", rotations, strains, rotations)
    stress = np.tensordot(local, stiffness, axes=([1, 2], [2, 3]))
    stress -= np.trace(stress, axis1=1, axis2=2)[:, None, None] / 3 * eye
    return np.percentile(np.sqrt(1.5 * np.einsum("nij,nij->n", stress, stress)), [50, 95, 99])


def event_average(times, voltage, events):
    grid = np.linspace(-0.05, 0.2, 120)
    sweeps = []
    for event in events:
        first, last = np.searchsorted(times, [event - 0.06, event + 0.21])
        if first == 0 or last == len(times):
            continue
        sweep = np.interp(grid, times[first:last] - event, voltage[first:last])
        if np.ptp(sweep) > 5.5:
            continue
        sweeps.append(sweep - sweep[grid < 0].mean())
        if len(sweeps) == 500:
            break
    return np.mean(sweeps, axis=0)


def tidal_amplitudes(hours, gauges, periods):
    columns = [np.ones_like(hours), hours / hours[-1]]
    for period in periods:
        columns.append(np.cos(2 * np.pi * hours / period))
        columns.append(np.sin(2 * np.pi * hours / period))
    design = np.column_stack(columns)
    amplitudes = np.zeros((len(gauges), len(periods)))
    for i, level in enumerate(gauges):
        valid = level != -999
        if valid.mean() < 0.5:
            continue
        fit, *_ = np.linalg.lstsq(design[valid], level[valid], rcond=None)
        amplitudes[i] = np.hypot(fit[2::2], fit[3::2])
    return amplitudes


def well_drawdown(wells, rates, transmissivity, storage, days):
    x, y = np.meshgrid(np.linspace(0, 2000, 120), np.linspace(0, 1500, 90))
    drawdown = np.zeros_like(x)
    for (wx, wy), rate in zip(wells, rates):
        if rate <= 0:
            continue
        r2 = np.maximum((x - wx) ** 2 + (y - wy) ** 2, 0.25)
        drawdown += rate * special.exp1(r2 * storage / (4 * transmissivity * days))
    return drawdown / (4 * np.pi * transmissivity)


def count_likelihood(counts, depth, dispersions):
    counts = counts[counts.sum(axis=1) >= 20]
    expected = np.outer(counts.sum(axis=1) / depth.sum(), depth)
    totals = []
    for dispersion in dispersions:
        r = 1 / dispersion
        terms = special.gammaln(counts + r) - special.gammaln(r) - special.gammaln(counts + 1)
        terms += special.xlogy(counts, expected / (expected + r)) - r * np.log1p(expected / r)
        totals.append(terms.sum())
    return np.array(totals)


def drug_levels(clearances, seed):
    rng = np.random.default_rng(seed)
    curves = []
    for clearance in clearances:
        absorb = rng.lognormal(0, 0.3)
        rates = np.array([[-absorb, 0, 0], [absorb, -clearance - 0.3, 0.1], [0, 0.3, -0.1]])
        decay, modes = np.linalg.eig(rates)
        hourly = ((modes * np.exp(decay)) @ np.linalg.inv(modes)).real
        amounts, curve = np.zeros(3), np.empty(96)
        for hour in range(96):
            if hour % 12 == 0 and rng.random() < 0.9:
                amounts[0] += 250
            amounts = hourly @ amounts
            curve[hour] = amounts[1]
        curves.append(curve)
    return np.percentile(np.stack(curves), [5, 50, 95], axis=0)


def assembly_gap(nominal, tolerance, signs, seed):
    rng = np.random.default_rng(seed)
    parts = rng.normal(nominal, tolerance / 2.5, size=(80_000, len(nominal)))
    rejected = np.abs(parts - nominal) > tolerance
    parts[rejected] = np.broadcast_to(nominal, parts.shape)[rejected]
    warmth = rng.uniform(-20, 40, len(parts))
    gap = (parts * (1 + np.outer(warmth, np.where(signs > 0, 12e-6, 23e-6)))) @ signs
    if gap.min() > 0.5:
        return np.zeros(3)
    return np.array([gap.mean(), gap.std(), np.mean(gap < 0.5)])


def first_crack(stresses, sizes, limit):
    sizes = sizes.copy()
    for block in range(stresses.shape[1]):
        intensity = 1.12 * stresses[:, block] * np.sqrt(np.pi * sizes)
        growing = np.nonzero(intensity > 4)[0]
        sizes[growing] += 2e-8 * intensity[growing] ** 3
        if np.any(sizes > limit):
            return block + float(sizes.mean() / limit)
    return -1.0


def standardise(table):
    low, high = np.percentile(table, [1, 99], axis=0)
    table = np.clip(table, low, high)
    return ((table - table.mean(axis=0)) / table.std(axis=0)).astype(np.float32)


def churn_scores(table, hidden, output):
    features = standardise(np.where(np.isnan(table), np.nanmean(table, axis=0), table))
    activations = jnp.tanh(jnp.dot(features, hidden))
    scores = 1 / (1 + jnp.exp(-activations @ output))
    return np.asarray(scores)


def patch_similarity(slide, centres):
    patches = []
    for r, c in centres:
        patch = slide[r - 12 : r + 12, c - 12 : c + 12].astype(np.float32) / 255
        if patch.shape != (24, 24):
            continue
        patches.append((patch - patch.mean()).ravel())
    vectors = jnp.asarray(np.stack(patches))
    vectors = vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = np.array(vectors @ vectors.T)
    np.fill_diagonal(similarity, -1)
    return similarity.max(axis=1)


def beam_power(recording, positions, frequency):
    channels = recording.T[:, ::2].astype(np.float32)
    channels -= channels.mean(axis=1, keepdims=True)
    angles = np.deg2rad(np.arange(-90, 91))
    steering = np.exp(2j * np.pi * frequency / 343 * np.outer(np.sin(angles), positions))
    snapshots = jnp.fft.rfft(channels.reshape(len(channels), -1, 256), axis=-1)[:, :, 32]
    beams = jnp.matmul(steering.astype(np.complex64), snapshots)
    power = np.asarray(jnp.mean(jnp.abs(beams) ** 2, axis=1))
    return power / power.max()


def rainfall_map(stations, readings, ids):
    _, first, groups = np.unique(ids, return_index=True, return_inverse=True)
    means = np.bincount(groups, np.clip(readings, 0, 200)) / np.bincount(groups)
    sites = stations[ids[first]].astype(np.float32)
    x, y = np.meshgrid(np.linspace(0, 1, 100), np.linspace(0, 1, 100), indexing="ij")
    cells = np.stack([x.ravel(), y.ravel()], axis=1).astype(np.float32)
    squared = jnp.sum((jnp.asarray(cells)[:, None] - sites) ** 2, axis=-1)
    weights = jnp.reciprocal(squared + 1e-3)
    rain = weights @ means.astype(np.float32) / weights.sum(axis=1)
    return np.asarray(rain).reshape(x.shape)


def programs():
    rng = np.random.default_rng(4)
    log = rng.normal(size=(60_000, 16)) @ rng.normal(size=(16, 16))
    log[rng.random(log.shape) < 0.002] = np.nan
    yield sensor_correlations, (np.asfortranarray(log),)
    yield motion_heatmap, (rng.integers(90, 135, (20, 180, 240, 3), dtype=np.uint8),)
    yield lost_sales, (rng.uniform(1, 20, 400), 11)
    t = np.linspace(0, 6 * np.pi, 1500)
    path = (750 + 30 * t * np.array([np.cos(t), np.sin(t)])).astype(int).T
    depths = np.linspace(9, 7, 1500, dtype=np.float32)
    yield milling_load, (np.full((1500, 1500), 10, dtype=np.float32), path, depths)
    trials = rng.normal(size=(120, 12, 400))
    trials[::15, 4] = 0
    yield worst_outliers, (trials,)
    anchors = 50 * np.column_stack([np.cos(np.arange(8) * 0.785), np.sin(np.arange(8) * 0.785)])
    ranges = np.linalg.norm(rng.uniform(-20, 20, (200, 1, 2)) - anchors, axis=2)
    ranges = np.where(rng.random((200, 8)) < 0.2, -1, ranges + rng.normal(0, 0.1, (200, 8)))
    yield beacon_track, (anchors, ranges)
    shift = np.linspace(400, 1800, 1400)
    peaks = np.outer(np.exp(-(((shift - 1000) / 12) ** 2)), rng.uniform(5, 20, 80))
    yield band_areas, (shift, peaks + shift[:, None] / 300 + rng.normal(0, 0.2, peaks.shape))
    photo = rng.integers(20, 200, (300, 400, 3), dtype=np.uint8)
    yield match_colours, (photo[:, :, ::-1], (255 * rng.beta(2, 4, (200, 300, 3))).astype(np.uint8))
    strains = rng.normal(0, 1e-4, (20_000, 3, 3))
    rotations = np.linalg.qr(rng.normal(size=(20_000, 3, 3)))[0]
    yield von_mises_percentiles, (strains + strains.transpose(0, 2, 1), rotations, 115e3, 77e3)
    times = np.cumsum(rng.uniform(0.0009, 0.0011, 2_000_000))
    voltage = rng.standard_normal(2_000_000, dtype=np.float32)
    yield event_average, (times, voltage, np.sort(rng.uniform(0, 2000, 700)))
    hours = np.arange(4000.0)
    gauges = np.sin(2 * np.pi * hours / 12.42)[:, None] + rng.normal(0, 0.2, (4000, 20))
    gauges[rng.random(gauges.shape) < np.linspace(0, 0.6, 20)] = -999
    yield tidal_amplitudes, (hours, gauges.T, np.array([12.42, 12.0, 12.66, 23.93, 25.82]))
    wells = rng.uniform(100, 1400, (14, 2))
    yield well_drawdown, (wells, rng.uniform(-200, 900, 14), 250.0, 2e-3, 30.0)
    depth = rng.uniform(0.5, 2, 12)
    counts = rng.poisson(rng.lognormal(2, 1.5, (4000, 1)) * depth * rng.gamma(5, 0.2, (4000, 12)))
    yield count_likelihood, (counts, depth, np.geomspace(0.02, 1, 8))
    yield drug_levels, (rng.uniform(0.1, 0.4, 50), 12)
    nominal = np.array([60.6, 10, 12, 8, 15, 9, 6])
    yield assembly_gap, (nominal, rng.uniform(0.03, 0.1, 7), np.array([1.0] + [-1.0] * 6), 13)
    stresses = rng.uniform(40, 140, (2000, 600)).astype(np.float32)
    yield first_crack, (stresses, rng.uniform(5e-4, 1e-3, 2000).astype(np.float32), 0.004)
    table = np.where(rng.random((15_000, 20)) < 0.03, np.nan, rng.lognormal(size=(15_000, 20)))
    layers = [rng.normal(0, 0.2, shape).astype(np.float32) for shape in ((20, 64), (64,))]
    yield churn_scores, (table, *layers)
    slide = rng.integers(0, 256, (4000, 4000), dtype=np.uint8)
    yield patch_similarity, (slide, rng.integers(12, 4000, (500, 2)))
    positions = 0.04 * np.arange(16)
    tone = np.sin(2 * np.pi * (np.arange(102_400)[:, None] / 16 - 2000 / 343 * 0.4 * positions))
    recording = (3000 * tone + rng.normal(0, 1000, tone.shape)).astype(np.int16)
    yield beam_power, (recording, positions, 2000.0)
    ids = rng.integers(0, 200, 80_000)
    yield rainfall_map, (rng.random((200, 2)), rng.gamma(2, 2 + ids / 20), ids)
