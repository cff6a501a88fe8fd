"""Times exact search, beside faiss-cpu on the CPU, and checks every answer that it times.

    python bench/exact.py --device cuda:0 --queries 10000 100 1
    python bench/exact.py --device cpu --queries 2000 1

A time is the median wall clock of a whole search after two warm-ups, with the queries and results
on the device and the final wait included.
"""

import argparse
import importlib
import importlib.util
import itertools
import statistics
import sys
from functools import partial
from typing import Any

import numpy as np
from binding import Device
from numpy.typing import NDArray
from timing import milliseconds, option_parser
from workloads import WORKLOADS, Rows

ORACLE_BLOCK = 32768


def parse_arguments() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="descriptors")
    parser.add_argument("--queries", type=int, nargs="+", default=[2000], help="batch sizes")
    parser.add_argument("-k", type=int, nargs="+", default=[10])
    return parser.parse_args()


class Oracle:
    """A float64 brute force. A key is the distance, or minus the inner product."""

    def __init__(self, base: Rows, queries: Rows, metric: str, k: int) -> None:
        self.base, self.queries, self.l2 = base, queries.astype(np.float64), metric == "l2"
        best = np.full((len(queries), k), np.inf)
        for first in range(0, len(base), ORACLE_BLOCK):
            rows = base[first : first + ORACLE_BLOCK].astype(np.float64)
            keys = -self.queries @ rows.T
            if self.l2:
                keys *= 2
                keys += (rows**2).sum(axis=1)
                keys += (self.queries**2).sum(axis=1)[:, None]
            for kept, line in zip(best, keys, strict=True):
                kept[:] = np.sort(np.concatenate([kept, line[line < kept[-1]]]))[:k]
        self.best = best

    def recall(self, ids: NDArray[np.int64]) -> float:
        """The part of the results that are distinct, and as good as the true ones of their rank."""
        right = []
        for query, found, best in zip(self.queries, ids, self.best, strict=False):
            rows = self.base[found].astype(np.float64)
            keys = ((rows - query) ** 2).sum(axis=1) if self.l2 else -rows @ query
            scale = keys if self.l2 else np.linalg.norm(rows, axis=1) * np.linalg.norm(query)
            close = keys <= best[: len(found)] + (len(query) + 2) * 2.0**-24 * scale
            right.append(len(set(found[close & (found >= 0)])) / len(found))
        return statistics.fmean(right)


def faiss_index(base: Rows, metric: str, threads: int) -> Any:
    if not importlib.util.find_spec("faiss"):
        print("faiss-cpu is not installed, so there is no peer")
        return None
    faiss = importlib.import_module("faiss")
    faiss.omp_set_num_threads(threads)
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(base.shape[1])
    index.add(base)
    print(f"peer: faiss-cpu {faiss.__version__}; {threads} threads each")
    return index


def main() -> int:
    options = parse_arguments()
    workload = WORKLOADS[options.workload]
    device = Device(options.library, options.device, options.threads)
    base = workload.make(options.rows, 0)
    queries = workload.make(max(10_000, *options.queries), 1)
    checked = queries[: min(options.checked, max(options.queries))]
    oracle = Oracle(base, checked, workload.metric, max(options.k))
    index = device.index(device.upload(base), workload.metric)
    print(f"{options.workload}, {len(base)} x {base.shape[1]}, on {device.description}")
    peer = faiss_index(base, workload.metric, options.threads) if device.name == "cpu" else None

    print(" queries      k  voisin ms   recall" + ("   faiss ms   recall  ratio" if peer else ""))
    exact = True
    for count, k in itertools.product(options.queries, options.k):
        search, fetch_ids = device.prepare_search(index, queries[:count], k)
        ours = milliseconds(search, options.seconds)
        recall = oracle.recall(fetch_ids())
        exact &= recall == 1
        line = f"{count:8} {k:6} {ours:10.3f} {recall:8.6f}"
        if peer:
            peer_search = partial(peer.search, queries[:count], k)
            theirs = milliseconds(peer_search, options.seconds)
            line += f" {theirs:10.3f} {oracle.recall(peer_search()[1]):8.6f} {theirs / ours:6.2f}"
        print(line, flush=True)
    if not exact:
        print("Voisin's results are not exact", file=sys.stderr)
    return 0 if exact else 1


if __name__ == "__main__":
    sys.exit(main())
