"""Each rule straight from its definition, in float64, sharing no code with the product."""

from itertools import combinations

import numpy as np


def norm(vectors):
    return np.linalg.norm(vectors, axis=-1)


def mean(x, f):
    return x.mean(axis=0)


def median(x, f):
    return np.median(x, axis=0)


def trimmed_mean(x, f):
    return np.sort(x, axis=0)[f : len(x) - f].mean(axis=0)


def _near_median(x, keep):
    x = np.sort(x, axis=0)
    order = np.argsort(abs(x - np.median(x, axis=0)), axis=0, kind="stable")
    return np.take_along_axis(x, order[:keep], axis=0).mean(axis=0)


def meamed(x, f):
    return _near_median(x, len(x) - f)


def geometric_median(x, f):
    z = np.median(x, axis=0) + 1e-3
    for _ in range(500):
        weights = 1 / np.maximum(norm(x - z), 1e-14)
        z = weights @ x / weights.sum()
    return z


def centered_clipping(x, f, start=None, tau=None, steps=3):
    v = np.median(x, axis=0) if start is None else start
    for _ in range(steps):
        radius = tau or sorted(norm(x - v))[len(x) // 2]
        v = v + np.mean([_clip(row - v, radius) for row in x], axis=0)
    return v


def _krum_scores(x, neighbours):
    return [sum(sorted(norm(np.delete(x, i, 0) - x[i]) ** 2)[:neighbours]) for i in range(len(x))]


def _lowest(x, scores, count):
    return x[np.argsort(scores, kind="stable")[:count]].mean(axis=0)


def krum(x, f):
    return _lowest(x, _krum_scores(x, len(x) - f - 2), 1)


def multi_krum(x, f):
    return _lowest(x, _krum_scores(x, len(x) - f - 2), len(x) - f)


def bulyan(x, f):
    left, chosen = x, []
    while len(left) > 2 * f:
        winner = np.argmin(_krum_scores(left, max(len(left) - f - 2, 1)))
        chosen.append(left[winner])
        left = np.delete(left, winner, 0)
    return _near_median(np.array(chosen), len(x) - 4 * f)


def cge(x, f):
    return _lowest(x, norm(x), len(x) - f)


def monna(x, f):
    return _lowest(x, norm(x - x[0]), len(x) - f)


def _best_subset(x, f, score):
    return min((x[list(s)] for s in combinations(range(len(x)), len(x) - f)), key=score).mean(0)


def mda(x, f):
    return _best_subset(x, f, lambda s: norm(s[:, None] - s).max())


def smea(x, f):
    return _best_subset(x, f, lambda s: np.linalg.norm(s - s.mean(axis=0), 2))


def caf(x, f):
    w, best, lowest = np.ones(len(x)), x.mean(axis=0), np.inf
    while f and w.sum() > len(x) - 2 * f:
        mu = w @ x / w.sum()
        _, values, directions = np.linalg.svd(np.sqrt(w / w.sum())[:, None] * (x - mu), False)
        if values[0] < lowest:
            best, lowest = mu, values[0]
        t = np.where(w > 0, ((x - mu) @ directions[0]) ** 2, 0)
        w = w * (1 - t / t.max())
    return best


def _clip(row, limit):
    return row if norm(row) <= limit else row * (limit / norm(row))


def nnm(x, f):
    return np.array([_lowest(x, norm(x - row), len(x) - f) for row in x])


def arc(x, f):
    n = len(x)
    limit = sorted(norm(x), reverse=True)[2 * f * (n - f) // n]
    return np.array([_clip(row, limit) for row in x])


def clip(x, f, limit=3.0):
    return np.array([_clip(row, limit) for row in x])


def reference(x, rule, f, pre=()):
    """As `aggregate` with trusted=0 and clip_norm=3."""
    x = np.asarray(x, np.float64)
    for name in [*pre, rule]:
        x = globals()[name.replace("-", "_")](x, f)
    return x
