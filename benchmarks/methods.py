"""Signals, images, geometry, finance, sequences and numerical methods."""

import numpy as np


def welch_spectrum(signal, size):
    window = np.hanning(size)
    total, count = np.zeros(size // 2 + 1), 0
    for start in range(0, len(signal) - size + 1, size // 2):
        piece = signal[start : start + size]
        total += np.abs(np.fft.rfft((piece - piece.mean()) * window)) ** 2
        count += 1
    return 10 * np.log10(total / (count * np.sum(window**2)))


def echo_canceller(far, near, taps):
    weights, residual = np.zeros(taps), np.zeros(len(near))
    for n in range(taps, len(near)):
        recent = far[n - taps : n][::-1]
        residual[n] = near[n] - weights @ recent
        weights += 0.3 * residual[n] * recent / (1e-6 + recent @ recent)
    return residual


def biquad_lowpass(x, cutoff, q):
    omega = 2 * np.pi * cutoff
    alpha, c = np.sin(omega) / (2 * q), np.cos(omega)
    b0, b1, b2 = np.array([(1 - c) / 2, 1 - c, (1 - c) / 2]) / (1 + alpha)
    a1, a2 = -2 * c / (1 + alpha), (1 - alpha) / (1 + alpha)
    y = np.empty_like(x)
    z1 = z2 = 0.0
    for i, sample in enumerate(x):
        out = b0 * sample + z1
        z1 = b1 * sample - a1 * out + z2
        z2 = b2 * sample - a2 * out
        y[i] = out
    return y


def haar_denoise(signal, levels, threshold):
    work, n = signal.copy(), len(signal)
    for _ in range(levels):
        even, odd = work[0:n:2], work[1:n:2]
        smooth, detail = (even + odd) / np.sqrt(2), (even - odd) / np.sqrt(2)
        work[: n // 2] = smooth
        work[n // 2 : n] = np.sign(detail) * np.maximum(np.abs(detail) - threshold, 0)
        n //= 2
    for _ in range(levels):
        smooth, detail = work[:n].copy(), work[n : 2 * n].copy()
        work[0 : 2 * n : 2] = (smooth + detail) / np.sqrt(2)
        work[1 : 2 * n : 2] = (smooth - detail) / np.sqrt(2)
        n *= 2
    return work


def rotate_image(image, degrees):
    h, w = image.shape
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rows, cols = np.mgrid[:h, :w]
    y = c * (rows - h / 2) - s * (cols - w / 2) + h / 2
    x = s * (rows - h / 2) + c * (cols - w / 2) + w / 2
    inside = (y >= 0) & (y < h - 1) & (x >= 0) & (x < w - 1)
    i = np.clip(np.floor(y).astype(int), 0, h - 2)
    j = np.clip(np.floor(x).astype(int), 0, w - 2)
    dy, dx = y - i, x - j
    top = image[i, j] * (1 - dx) + image[i, j + 1] * dx
    bottom = image[i + 1, j] * (1 - dx) + image[i + 1, j + 1] * dx
    return np.where(inside, top * (1 - dy) + bottom * dy, 0.0)


def otsu_mask(image):
    counts = np.bincount(image.ravel(), minlength=256)
    levels = np.arange(256)
    best, threshold = 0.0, 0
    for t in range(1, 256):
        dark, bright = counts[:t].sum(), counts[t:].sum()
        if dark == 0 or bright == 0:
            continue
        gap = counts[:t] @ levels[:t] / dark - counts[t:] @ levels[t:] / bright
        between = dark * bright * gap**2
        if between > best:
            best, threshold = between, t
    return image >= threshold


def block_motion(before, after, corners):
    motion = np.zeros((len(corners), 2), dtype=int)
    for k, (r, c) in enumerate(corners):
        block, best = before[r : r + 16, c : c + 16], np.inf
        for dr in range(-3, 4):
            for dc in range(-3, 4):
                cost = np.abs(after[r + dr : r + dr + 16, c + dc : c + dc + 16] - block).sum()
                if cost < best:
                    best = cost
                    motion[k] = dr, dc
    return motion


def cheapest_seam(energy):
    cost = energy.copy()
    h, w = cost.shape
    for i in range(1, h):
        above = np.concatenate(([np.inf], cost[i - 1], [np.inf]))
        cost[i] += np.minimum(np.minimum(above[:-2], above[1:-1]), above[2:])
    seam = np.empty(h, dtype=int)
    seam[-1] = np.argmin(cost[-1])
    for i in range(h - 2, -1, -1):
        low, high = max(seam[i + 1] - 1, 0), min(seam[i + 1] + 2, w)
        seam[i] = low + np.argmin(cost[i, low:high])
    return seam


def inside_polygon(points, polygon):
    x, y = points.T
    inside = np.zeros(len(points), dtype=bool)
    for k in range(len(polygon)):
        (x0, y0), (x1, y1) = polygon[k - 1], polygon[k]
        if y0 != y1:
            inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside


def vertex_normals(vertices, faces):
    a, b, c = vertices[faces[:, 0]], vertices[faces[:, 1]], vertices[faces[:, 2]]
    face_normals = np.cross(b - a, c - a)
    normals = np.zeros_like(vertices)
    for corner in range(3):
        np.add.at(normals, faces[:, corner], face_normals)
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)


def hull_area(points):
    points = points[np.lexsort((points[:, 1], points[:, 0]))]
    area = 0.0
    for ordered in (points, points[::-1]):
        chain = []
        for i, p in enumerate(ordered):
            while len(chain) >= 2:
                a, b = ordered[chain[-2]], ordered[chain[-1]]
                if (b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0]) > 0:
                    break
                chain.pop()
            chain.append(i)
        x, y = ordered[chain].T
        area += 0.5 * np.sum(x[:-1] * y[1:] - x[1:] * y[:-1])
    return area


def american_put(spot, strike, rate, volatility, steps):
    dt = 1.0 / steps
    up = np.exp(volatility * np.sqrt(dt))
    p = (np.exp(rate * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        held = np.exp(-rate * dt) * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(held, strike - prices)
    return values[0]


def crossover_drawdowns(prices, fast, slow):
    totals = np.cumsum(prices, axis=0)
    quick = (totals[slow:] - totals[slow - fast : -fast]) / fast
    lagging = (totals[slow:] - totals[:-slow]) / slow
    position = np.sign(quick - lagging)[:-1]
    returns = np.diff(prices[slow:], axis=0) / prices[slow:-1]
    fees = 0.0005 * np.abs(np.diff(position, axis=0, prepend=0))
    equity = np.cumprod(1 + position * returns - fees, axis=0)
    return (1 - equity / np.maximum.accumulate(equity, axis=0)).max(axis=0)


def bond_yields(prices, coupons, years):
    yields = np.empty(len(prices))
    for k in range(len(prices)):
        times = np.arange(1, 2 * years[k] + 1) / 2
        flows = np.full(len(times), coupons[k] / 2)
        flows[-1] += 100
        rate = 0.04
        for _ in range(30):
            present = flows * np.exp(-rate * times)
            step = (present.sum() - prices[k]) / np.dot(times, present)
            rate += step
            if abs(step) < 1e-11:
                break
        yields[k] = rate
    return yields


def local_alignment(a, b, scores, gap):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            match = table[i - 1, j - 1] + scores[a[i - 1], b[j - 1]]
            table[i, j] = max(0, match, table[i - 1, j] - gap, table[i, j - 1] - gap)
    return table.max()


def canonical_kmers(genome, k):
    n = len(genome) - k + 1
    forward, reverse = np.zeros(n, dtype=np.int64), np.zeros(n, dtype=np.int64)
    for offset in range(k):
        base = genome[offset : offset + n].astype(np.int64)
        forward = (forward << 2) | base
        reverse |= (3 - base) << (2 * offset)
    return np.bincount(np.minimum(forward, reverse), minlength=4**k)


def mismatch_positions(reference, reads, starts, qualities):
    low, high = starts.min(), starts.max() + reads.shape[1]
    pileup = np.zeros((high - low, 4), dtype=np.int32)
    for read, start, quality in zip(reads, starts, qualities):
        good = np.flatnonzero(quality >= 20)
        pileup[start - low + good, read[good]] += 1
    called = pileup.argmax(axis=1)
    return low + np.flatnonzero((pileup.sum(axis=1) >= 8) & (called != reference[low:high]))


def natural_spline(x, y, queries):
    n, h = len(x), np.diff(x)
    slopes = np.diff(y) / h
    diagonal, right = 2 * (h[:-1] + h[1:]), 6 * np.diff(slopes)
    for i in range(1, n - 2):
        factor = h[i] / diagonal[i - 1]
        diagonal[i] -= factor * h[i]
        right[i] -= factor * right[i - 1]
    m = np.zeros(n)
    for i in range(n - 3, -1, -1):
        m[i + 1] = (right[i] - h[i + 1] * m[i + 2]) / diagonal[i]
    k = np.clip(np.searchsorted(x, queries) - 1, 0, n - 2)
    t = queries - x[k]
    linear = slopes[k] - h[k] * (2 * m[k] + m[k + 1]) / 6
    return y[k] + t * (linear + t * (m[k] / 2 + t * (m[k + 1] - m[k]) / (6 * h[k])))


def red_black_poisson(source, sweeps):
    u = np.zeros_like(source)
    h2 = 1 / (len(source) - 1) ** 2
    for _ in range(sweeps):
        for r, c in ((1, 1), (2, 2), (1, 2), (2, 1)):
            vertical = u[r - 1 : -2 : 2, c:-1:2] + u[r + 1 :: 2, c:-1:2]
            sideways = u[r:-1:2, c - 1 : -2 : 2] + u[r:-1:2, c + 1 :: 2]
            target = (vertical + sideways + h2 * source[r:-1:2, c:-1:2]) / 4
            u[r:-1:2, c:-1:2] += 1.7 * (target - u[r:-1:2, c:-1:2])
    return u


def romberg_planck(upper, levels):
    def radiance(x):
        return x**3 / np.expm1(x)

    lower = 0.01
    table, h = np.zeros((levels, levels)), upper - lower
    table[0, 0] = h * (radiance(lower) + radiance(upper)) / 2
    for i in range(1, levels):
        h /= 2
        table[i, 0] = table[i - 1, 0] / 2 + h * radiance(lower + h * np.arange(1, 2**i, 2)).sum()
        for j in range(1, i + 1):
            table[i, j] = table[i, j - 1] + (table[i, j - 1] - table[i - 1, j - 1]) / (4**j - 1)
    return table[-1, -1]


def programs():
    rng = np.random.default_rng(3)
    yield welch_spectrum, (np.sin(0.3 * np.arange(300_000)) + rng.normal(size=300_000), 1024)
    far = rng.normal(size=4000)
    near = np.convolve(far, [0, 0.6, -0.3, 0.1])[:4000] + 0.01 * rng.normal(size=4000)
    yield echo_canceller, (far, near, 32)
    yield biquad_lowpass, (rng.normal(size=40_000), 0.05, 0.707)
    yield haar_denoise, (np.sin(np.arange(2**19) / 900) + rng.normal(size=2**19) / 5, 8, 0.5)
    yield rotate_image, (rng.random((480, 640)), 17.0)
    grey = rng.normal(np.where(rng.random((1200, 1600)) < 0.4, 80, 170), 25)
    yield otsu_mask, (grey.clip(0, 255).astype(np.uint8),)
    frame = rng.random((1080, 1920))
    moved = np.roll(frame, (2, -1), axis=(0, 1)) + 0.02 * rng.normal(size=frame.shape)
    yield block_motion, (frame, moved, rng.integers(10, 1000, (60, 2)))
    yield cheapest_seam, (rng.random((900, 1200)),)
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    outline = rng.uniform(0.5, 1, (60, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    yield inside_polygon, (rng.uniform(-1, 1, (60_000, 2)), outline)
    yield vertex_normals, (rng.normal(size=(30_000, 3)), rng.integers(0, 30_000, (60_000, 3)))
    yield hull_area, (rng.normal(size=(3000, 2)),)
    yield american_put, (100.0, 105.0, 0.04, 0.25, 1500)
    prices = 100 * np.exp(np.cumsum(rng.normal(0, 0.01, (2500, 200)), axis=0))
    yield crossover_drawdowns, (prices, 20, 100)
    yield bond_yields, (rng.uniform(90, 110, 600), rng.uniform(2, 7, 600), rng.integers(1, 31, 600))
    scores = 5 * np.eye(4, dtype=np.int32) - 3
    yield local_alignment, (rng.integers(0, 4, 130), rng.integers(0, 4, 160), scores, 2)
    genome = rng.integers(0, 4, 5_000_000, dtype=np.uint8)
    yield canonical_kmers, (genome[:500_000], 8)
    donor = np.where(rng.random(len(genome)) < 0.005, (genome + 1) % 4, genome)
    starts = rng.integers(2_000_000, 2_008_000, 2000)
    reads = donor[starts[:, None] + np.arange(100)]
    yield mismatch_positions, (genome, reads, starts, rng.integers(10, 41, reads.shape))
    knots = np.cumsum(rng.uniform(0.5, 1.5, 4000))
    yield natural_spline, (knots, np.sin(knots / 7), rng.uniform(knots[0], knots[-1], 80_000))
    yield red_black_poisson, (rng.normal(size=(201, 201)), 60)
    yield romberg_planck, (25.0, 20)
