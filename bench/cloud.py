"""Times a point cloud against itself, building included, and checks it against SciPy's cKDTree.

    python bench/cloud.py --device cuda:0 --shapes scan half-identical
    python bench/cloud.py --device cpu

A time is the median wall clock of voisin_knn after two warm-ups, with the points and results on the
device and the final wait included. On the CPU, cKDTree is timed the same way with the same threads,
on the scan alone: identical points make it quadratic.
"""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from binding import Device
from numpy.typing import NDArray
from timing import milliseconds, option_parser
from workloads import cloud

Points = NDArray[Any]
spatial = importlib.import_module("scipy.spatial")


def replace_some(points: Points, share: float, change: Callable[[Points], Any]) -> Points:
    chosen = np.random.default_rng(0).random(len(points)) < share
    changed = points.copy()
    changed[chosen] = change(points[chosen])
    return changed


SHAPES: dict[str, Callable[[Points], Points]] = {
    "scan": lambda points: points,
    "half-identical": lambda points: replace_some(points, 0.5, lambda some: some[0]),
    "far-outliers": lambda points: replace_some(points, 0.001, lambda some: some * 1e25),
    "survey": lambda points: points + np.array([596700.0, 5243000.0, 80.0]),
    "plane": lambda points: points * np.array([1, 1, 0], np.float32),
    "line": lambda points: points[:, :1] * np.array([1, -0.7, 0.2], np.float32),
    "uniform": lambda points: np.random.default_rng(0).random(points.shape, np.float32),
}


def search_with_scipy(points: Points, k: int, threads: int) -> None:
    spatial.cKDTree(points).query(points, k, workers=threads)


def recall(points: Points, ids: NDArray[np.int64], checked: int) -> float:
    """The part of the results that are distinct, and as near as the true ones of their rank."""
    queries, found = points[:checked].astype(np.float64), ids[:checked]
    tree = spatial.cKDTree(points, balanced_tree=False)
    true = tree.query(queries, range(1, ids.shape[1] + 1), workers=-1)[0] ** 2
    close = ((points[found] - queries[:, None]) ** 2).sum(axis=2) <= true * (1 + 5 * 2.0**-24)
    right = sum(len(set(row[kept])) for row, kept in zip(found, close & (found >= 0), strict=True))
    return right / found.size


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=list(SHAPES))
    parser.add_argument("-k", type=int, default=6)
    options = parser.parse_args()
    device = Device(options.library, options.device, options.threads)
    scan = cloud(options.rows, 0)
    print(f"{len(scan)} points, k = {options.k}, on {device.description}")
    peer = device.name == "cpu"
    heading = "shape           voisin ms   recall  index MiB"
    print(heading + (f"   scipy ms  ratio ({options.threads} threads each)" if peer else ""))

    exact = True
    for name in options.shapes:
        points = SHAPES[name](scan)
        search, fetch_ids = device.prepare_self_search(points, options.k)
        ours = milliseconds(search, options.seconds)
        found = recall(points, fetch_ids(), options.checked)
        exact &= found == 1
        rows = device.upload(points)
        before = device.memory_used()
        device.index(rows, "l2")
        line = (
            f"{name:14} {ours:10.3f} {found:8.6f} {(device.memory_used() - before) / 2**20:10.1f}"
        )
        if peer and name == "scan":
            peer_search = partial(search_with_scipy, points, options.k, options.threads)
            theirs = milliseconds(peer_search, options.seconds)
            line += f" {theirs:10.3f} {theirs / ours:6.2f}"
        print(line, flush=True)
    if not exact:
        print("Voisin's results are not exact", file=sys.stderr)
    return 0 if exact else 1


if __name__ == "__main__":
    sys.exit(main())
