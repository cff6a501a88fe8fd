"""Times everyday calls on small indexes in faiss-cpu and in `voisin.faiss`, on one thread.

    OMP_NUM_THREADS=1 python bench/small_calls.py

It prints Voisin's CPU time over FAISS's, for normally distributed rows in each dimension.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np
from contender import Rows

import voisin.faiss

PATIENCE = 0.1  # Seconds for each timing.
Calls = Iterator[tuple[str, Callable[[], object]]]


def seconds(call: Callable[[], object]) -> float:
    """The least of several runs, after one that warms up."""
    taken: list[float] = []
    while len(taken) < 4 or sum(taken[1:]) < PATIENCE:
        start = time.process_time()
        call()
        taken.append(time.process_time() - start)
    return min(taken[1:])


def calls(library: Any, rows: Rows, queries: Rows) -> Calls:
    def filled(empty: Any, parts: list[Rows]) -> Any:
        index = library.clone_index(empty)
        for part in parts:
            index.add(part)
        return index

    def used_once(empty: Any, batch: int) -> Any:
        return filled(empty, [rows]).search(queries[:batch], 10)

    for count in 100, 1000, len(rows):
        for batch in 1, 10, 100:
            knn = partial(library.knn, queries[:batch], rows[:count], 10)
            yield f"knn, {count} rows, {batch} queries", knn
    for spec in "Flat", "IVF64,Flat", "IVF64,SQ8":
        empty = library.index_factory(rows.shape[1], spec)
        empty.train(rows[:3000])
        if "IVF" in spec:
            empty.nprobe = 8
        yield f"{spec}: add", partial(filled, empty, [rows])
        yield f"{spec}: add one at a time", partial(filled, empty, list(rows[:1000, None]))
        index = filled(empty, [rows])
        for batch in 1, 100:
            yield f"{spec}: search, {batch} queries", partial(index.search, queries[:batch], 10)
        for batch in 1, 24, 100:
            yield f"{spec}: add, then {batch} queries", partial(used_once, empty, batch)
        yield f"{spec}: load", partial(library.deserialize_index, library.serialize_index(index))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--dims", type=int, nargs="+", default=[32, 128, 768])
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    for library in faiss, voisin.faiss:
        library.omp_set_num_threads(1)
    for dim in options.dims:
        data = np.random.default_rng(0).standard_normal((options.rows + 100, dim), np.float32)
        both = (calls(library, data[:-100], data[-100:]) for library in (voisin.faiss, faiss))
        for (name, ours), (_, theirs) in zip(*both, strict=True):
            ratios.setdefault(name, []).append(seconds(ours) / seconds(theirs))
    print(f"{'Dimensions':36}", *(f"{dim:6}" for dim in options.dims))
    for name, row in ratios.items():
        print(f"{name:36}", *(f"{ratio:6.2f}" for ratio in row))


if __name__ == "__main__":
    main()
