"""Times FAISS's kinds of index in faiss-cpu and in `voisin.faiss`, on one thread, taking turns.

    python bench/faiss_kinds.py rows.npy ip "IVF256,PQ32x4fs" BHNSW16

A spec that starts with B is binary, and gets the signs of the centred rows.
"""

import argparse
import time
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

import voisin.faiss

K = 10
PASSES = 7


def trained(library: Any, spec: str, rows: NDArray[Any], metric: int) -> tuple[Any, float]:
    """A filled index, and the seconds of its training."""
    if rows.dtype == np.uint8:
        index = library.index_binary_factory(8 * rows.shape[1], spec)
    else:
        index = library.index_factory(rows.shape[1], spec, metric)
    start = time.process_time()
    index.train(rows)
    seconds = time.process_time() - start
    index.add(rows)
    if "IVF" in spec:
        (index if spec.startswith("B") else library.extract_index_ivf(index)).nprobe = 16
    if "RFlat" in spec:
        index.k_factor = 4
    return index, seconds


def recall(rows: NDArray[Any], queries: NDArray[Any], ids: NDArray[Any], metric: str) -> float:
    """A row that ties with the true k-th counts as found."""
    kth = voisin.knn(rows, queries, K, metric, "cpu")[0][:, -1:]  # type: ignore[arg-type]
    found = voisin.knn(rows[ids], queries[:, None], K, metric, "cpu")[0][:, 0]  # type: ignore[arg-type]
    return float((found >= kth if metric == "ip" else found <= kth).mean())


def compare(spec: str, data: NDArray[Any], count: int, metric: str) -> None:
    if spec.startswith("B"):
        data, metric = np.packbits(data > data.mean(0), axis=1), "hamming"
    queries, rows = data[:count], data[count:]
    libraries = faiss, voisin.faiss
    made = [trained(library, spec, rows, int(metric != "ip")) for library in libraries]
    times = np.empty((PASSES, len(made)))
    for turn, which in np.ndindex(times.shape):
        start = time.process_time()
        made[which][0].search(queries, K)
        times[turn, which] = time.process_time() - start
    print(f"{spec:26}", end="")
    for (index, training), search in zip(made, times.min(0), strict=True):
        share = recall(rows, queries, index.search(queries, K)[1], metric)
        print(f" | {training:6.2f} s {search / count * 1e6:7.1f} µs {share:.3f}", end="")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a .npy file of rows, from which a sample is drawn")
    parser.add_argument("metric", choices=["l2", "ip"], help="for ip, rows get unit length")
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=2_000)
    args = parser.parse_args()
    table = np.load(args.file, mmap_mode="r")
    sample = np.random.default_rng(0).permutation(len(table))[: args.rows + args.queries]
    data = np.array(table[sample], np.float32)
    if args.metric == "ip":
        faiss.normalize_L2(data)
    for library in faiss, voisin.faiss:
        library.omp_set_num_threads(1)
    print("Training, a query's share of a batch, and recall: in FAISS, and then in Voisin")
    for spec in args.specs:
        compare(spec, data, args.queries, args.metric)


if __name__ == "__main__":
    main()
