"""Batches of point clouds, clouds in 4 to 8 dimensions, and farthest-point sampling.

It goes through the Python package, which must be installed. Each time includes building the trees.
On a CUDA GPU the points are PyTorch tensors on that GPU. On the CPU, each search is also timed in a
loop over SciPy's `cKDTree`, with as many threads. Each answer is checked before it is timed.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from contender import Rows, installed
from timing import milliseconds
from workloads import cloud

import voisin

CHECKED_QUERIES = 20
CHECKED_STEPS = 50


class Search(NamedTuple):
    clouds: int
    points: int
    k: int
    dim: int = 3
    queries: int | None = None  # The first points of each cloud. None: all of them.
    radius: float | None = None

    def __str__(self) -> str:
        within = f", {self.queries:,} queries, within {self.radius}" if self.radius else ""
        return f"{self.clouds} x {self.points:,} in {self.dim}-d, k = {self.k}{within}"


GPU_SEARCHES = [
    Search(32, 1024, 20),
    Search(256, 512, 16),
    Search(32, 8192, 1),
    Search(8, 16_384, 16),
    Search(4, 120_000, 16),
    Search(32, 2048, 20, dim=64),
    Search(1, 1_000_000, 32),
    Search(1, 1_000_000, 100),
    Search(1, 1_000_000, 10, dim=4),
    Search(1, 1_000_000, 10, dim=6),
    Search(4, 120_000, 32, queries=16_384, radius=0.05),
]
CPU_SEARCHES = [*GPU_SEARCHES[:5], *(Search(1, 100_000, 10, dim) for dim in range(2, 9))]
CPU_SEARCHES += [Search(32, 2048, 16, dim) for dim in (4, 6, 8)]
SAMPLES = [(32, 1024, 512), (8, 16_384, 4096), (4, 120_000, 16_384), (1, 1_000_000, 16_384)]


def make_batch(clouds: int, points: int, dim: int) -> Rows:
    """In three dimensions, scans scaled into the unit ball. Otherwise normal points."""
    if dim != 3:
        return np.random.default_rng(dim).standard_normal((clouds, points, dim), np.float32)
    scans = [cloud(points, seed) for seed in range(clouds)]
    return np.stack([scan / np.linalg.norm(scan, axis=1).max() for scan in scans])


def on_device(x: Rows, device: str) -> tuple[Any, Callable[[], object]]:
    """The array where the device reads it, and a function that waits for the device."""
    if not device.startswith("cuda"):
        return x, lambda: None
    import torch

    return torch.from_numpy(x).to(device), torch.cuda.current_stream(device).synchronize


def on_host(x: Any) -> Any:
    return x if isinstance(x, np.ndarray) else x.cpu().numpy()


def squares(points: Rows, point: Rows) -> Any:
    return np.square(points.astype(np.float64) - point).sum(1).astype(np.float32)


def time_search(case: Search, device: str, seconds: float) -> None:
    batch = make_batch(case.clouds, case.points, case.dim)
    base, wait = on_device(batch, device)
    queries = on_device(batch[:, : case.queries].copy(), device)[0] if case.queries else None
    radius = case.radius and case.radius**2

    def search() -> Any:
        ids = voisin.knn(base, queries, case.k, device=device, radius=radius)[1]
        wait()
        return ids

    for point, ids in zip(batch[-1], on_host(search()[-1, :CHECKED_QUERIES]), strict=False):
        distances = squares(batch[-1], point)
        best = np.argsort(distances, kind="stable")[: case.k]
        assert np.array_equal(ids, np.where(distances[best] < (radius or np.inf), best, -1)), case
    ours = milliseconds(search, seconds)
    line = f"{case!s:66} {ours:9.3f} ms"
    spatial = installed("scipy.spatial") if device == "cpu" else None
    if spatial is not None:
        workers = voisin.get_threads()
        theirs = milliseconds(
            lambda: [spatial.cKDTree(x).query(x, case.k, workers=workers) for x in batch], seconds
        )
        line += f"   cKDTree {theirs:9.3f} ms   {theirs / ours:.1f}x"
    print(line, flush=True)


def time_sample(clouds: int, size: int, count: int, device: str, seconds: float) -> None:
    batch = make_batch(clouds, size, 3)
    points, wait = on_device(batch, device)

    def sample() -> Any:
        ids = voisin.farthest(points, count, device=device)
        wait()
        return ids

    gaps = np.full(size, np.inf, np.float32)
    for chosen in on_host(sample()[-1, :CHECKED_STEPS]):
        assert chosen == gaps.argmax(), (clouds, size, count)
        gaps = np.minimum(gaps, squares(batch[-1], batch[-1, chosen]))
    case = f"farthest points: {clouds} x {size:,} to {count:,}"
    print(f"{case:66} {milliseconds(sample, seconds):9.3f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="to repeat each call for")
    options = parser.parse_args()
    for case in CPU_SEARCHES if options.device == "cpu" else GPU_SEARCHES:
        time_search(case, options.device, options.seconds)
    for clouds, size, count in SAMPLES:
        time_sample(clouds, size, count, options.device, options.seconds)


if __name__ == "__main__":
    main()
