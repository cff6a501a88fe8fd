"""Seeded synthetic data with the traits that make real vectors hard to search.

Points lie near a subspace of low dimension, in 2,000 clusters of very uneven size, around a mean
that is not the origin. A data set's dimension fixes the distribution, and `seed` the sample.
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


@dataclass(frozen=True)
class Workload:
    make: Callable[[int, int], Rows]
    metric: str


WORKLOADS = {"descriptors": Workload(descriptors, "l2"), "embeddings": Workload(embeddings, "ip")}
