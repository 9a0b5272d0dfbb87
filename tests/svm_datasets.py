"""Seeded data of the kinds on which SVMs go wrong."""

import numpy as np


def make_blobs(n=60, d=3, separation=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(n) % 3 == 0, 1.0, -1.0)
    return rng.normal(size=(n, d)) + separation * y[:, None] / np.sqrt(d), y


def make_nearly_separable(gap, seed=0):
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(60) % 3 == 0, 1.0, -1.0)
    distance = gap + np.where(np.arange(60) < 12, 0.0, rng.random(60))
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    return np.column_stack([y * distance, rng.normal(size=(60, 2))]) @ rotation, y


def make_ill_conditioned_datasets(seed=0):
    """(X, y) by name."""
    rng = np.random.default_rng(seed)
    X, y = make_blobs(seed=seed)
    lone = np.where(np.arange(501) == 0, 1.0, -1.0)
    return {
        "plain": (X, y),
        "separable": make_blobs(separation=4, seed=seed),
        "unscaled": (X * [1e-3, 1, 1e4] + [5, 100, 0], y),
        "scaled up": (X * 1e6, y),
        "scaled down": (X * 1e-6, y),
        "timestamps": (X + np.array([1e9, 0, 0]), y),
        "duplicates": (np.vstack([X, X[:30]]), np.r_[y, y[:30]]),
        "contradictory": (np.vstack([X, X[:20]]), np.r_[y, -y[:20]]),
        "collinear": (np.column_stack([X, X[:, 0] + X[:, 1], X[:, 2], np.ones(60)]), y),
        "wide": make_blobs(n=20, d=500, seed=seed),
        "one against 500": (rng.normal(size=(501, 3)) + (lone[:, None] + 1), lone),
        "barely separable": make_nearly_separable(1e-6, seed),
        "lattice": (np.round(X), y),
        "float32": (X.astype(np.float32), y),
    }
