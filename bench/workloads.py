"""Seeded synthetic data with the traits that make real vectors hard to search.

Each distribution is fixed, and `seed` picks the sample.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]

CLUSTERS = 2000
DRAWN_AT_ONCE = 65536
NOISE = 0.15


def clustered(count: int, dim: int, intrinsic: int, seed: int) -> Rows:
    """Near a subspace of low dimension, in clusters of very uneven size, away from the origin."""
    shape = np.random.default_rng(dim)
    centres = shape.standard_normal((CLUSTERS, intrinsic), dtype=np.float32)
    strengths = np.arange(1, intrinsic + 1, dtype=np.float32) ** -0.35
    axes = strengths[:, None] * shape.standard_normal((intrinsic, dim), dtype=np.float32)
    axes /= np.linalg.norm(strengths)
    offset = shape.standard_normal(dim, dtype=np.float32)
    shares = 1 / np.arange(50.0, 50.0 + CLUSTERS)

    draw = np.random.default_rng([dim, seed])
    rows = np.empty((count, dim), dtype=np.float32)
    for part in np.split(rows, range(DRAWN_AT_ONCE, count, DRAWN_AT_ONCE)):
        hidden = centres[draw.choice(CLUSTERS, len(part), p=shares / shares.sum())]
        hidden += draw.standard_normal(hidden.shape, dtype=np.float32)
        draw.standard_normal(dtype=np.float32, out=part)
        part *= NOISE
        part += hidden @ axes
        part += offset
    return rows


def descriptors(count: int, seed: int) -> Rows:
    return clustered(count, 128, 32, seed)


def embeddings(count: int, seed: int) -> Rows:
    rows = clustered(count, 768, 48, seed)
    rows /= np.linalg.norm(rows, axis=1)[:, None]
    return rows


def cloud(count: int, seed: int) -> Rows:
    """Like a scan: 200 thin spheres whose radii differ 200-fold, and 1% of stray points."""
    shape = np.random.default_rng(3)
    centres = shape.standard_normal((200, 3)) * [20, 20, 3]
    radii = np.exp(shape.uniform(np.log(0.05), np.log(10), 200))

    draw = np.random.default_rng([3, seed])
    sphere = draw.integers(200, size=count)
    points = draw.standard_normal((count, 3))
    points /= np.linalg.norm(points, axis=1)[:, None]
    points *= (radii[sphere] * (1 + 0.002 * draw.standard_normal(count)))[:, None]
    points += centres[sphere]
    strays = np.flatnonzero(draw.random(count) < 0.01)
    points[strays] = draw.standard_normal((len(strays), 3)) * 300
    return points.astype(np.float32)


@dataclass(frozen=True)
class Workload:
    make: Callable[[int, int], Rows]
    metric: str


WORKLOADS = {"descriptors": Workload(descriptors, "l2"), "embeddings": Workload(embeddings, "ip")}
