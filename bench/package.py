"""What the Python package adds to a search of PyTorch tensors on a GPU, what one shard costs, and what
Dask adds to a search of many.

Run it where the package, PyTorch and Dask are installed.
"""

import argparse
import concurrent.futures
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import torch
from dask.distributed import Client, LocalCluster
from timing import milliseconds, seconds_of
from workloads import descriptors

import voisin
import voisin.dask
import voisin.faiss as faiss

PIECE = 250_000


def microseconds_to_queue(call: Callable[[], object]) -> float:
    times = []
    for _ in range(2000):
        torch.cuda.synchronize()
        times.append(seconds_of(call))
    return 1e6 * statistics.median(times)


def overhead() -> None:
    rows = torch.from_numpy(descriptors(1000, 0)).cuda()
    query, index = rows[:1], voisin.Index(128)
    like_faiss = faiss.GpuIndexFlatL2(faiss.StandardGpuResources(), 128)
    index.add(rows)
    like_faiss.add(rows)

    library, spent = voisin._native.index_search, []

    def timed(*arguments: Any) -> None:
        start = time.perf_counter()
        library(*arguments)
        spent.append(time.perf_counter() - start)

    calls = {
        "voisin": lambda: index.search(query, 10),
        "faiss": lambda: like_faiss.search(query, 10),
    }
    for name, call in calls.items():
        print(f"{name}: a search is queued in {microseconds_to_queue(call):.0f} us")
    voisin._native.index_search = timed
    microseconds_to_queue(calls["voisin"])
    voisin._native.index_search = library
    print(f"of which in the library: {1e6 * statistics.median(spent):.0f} us")


def shard(count: int, lists: int, nprobe: int) -> None:
    seeds = range(2, 2 + count // PIECE)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        rows = np.concatenate(list(pool.map(lambda seed: descriptors(PIECE, seed), seeds)))
    queries, exact = descriptors(10_000, 1), None
    for spec in ("Flat", f"IVF{lists},Flat", f"IVF{lists},SQfp16"):
        index = voisin.Index(128, spec, device="cuda:0")
        if index.lists:
            index.train(rows[: 256 * lists])
            index.nprobe = nprobe
        seconds = seconds_of(functools.partial(index.add, rows))
        ids = index.search(queries, 10)[1]
        exact = ids if exact is None else exact
        recall = (ids[:, :, None] == exact[:, None, :]).any(2).mean()
        search = milliseconds(functools.partial(index.search, queries, 10), 0.2)
        print(
            f"{spec}: {len(index):,} rows, {index.nbytes / len(index):.0f} bytes each, added in "
            f"{seconds:.2f} s; 10,000 queries in {search:.1f} ms, recall {recall:.3f}"
        )


def cluster(shards: int = 100, workers: int = 4) -> None:
    """The shards are small, so that nearly all the time is Dask's and the merging's."""
    local = LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with local, Client(local):
        rows = da.random.default_rng(0).random(
            (shards * 20_000, 128), np.float32, chunks=(20_000, 128)
        )
        index = voisin.dask.build(rows, device="cuda:0")
        for count in (1, 10_000):
            search = functools.partial(index.search, descriptors(count, 1), 10)
            print(f"{shards} shards, {count:,} queries: {milliseconds(search, 0):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="in the shard; 0 for none")
    parser.add_argument("--lists", type=int, default=4096)
    parser.add_argument("--nprobe", type=int, default=128)
    options = parser.parse_args()
    overhead()
    if options.rows:
        shard(options.rows, options.lists, options.nprobe)
    cluster()
