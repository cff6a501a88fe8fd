"""Auto indexes: the recall that they reach on held-out queries, and their time beside other specs.

    python bench/auto.py words.npy:ip uniform --beside Flat IVF1024,Flat Graph32

In a file, the first 10,000 rows are the queries. For each recall, Auto is built in one add, and is
also grown in 200 adds of rows that are sorted by cluster. "Tuned" is the first after `tune`, on
queries that each lie midway between two others. Every other spec is asked for the same recall. On
one thread of a CPU, times are CPU time. The voisin package must be installed, and for CUDA PyTorch.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from contender import Rows

import voisin

QUERIES = 10_000
RECALLS = (0.8, 0.95, 0.99)
KS = (1, 10, 100)
STEPS = 200  # The adds in which an index is grown.
SINGLES = 300
TUNING_QUERIES = 1000


def load(name: str, most: int) -> tuple[Rows, Rows, Any]:
    if name == "uniform":
        rows, metric = np.random.default_rng(0).random((QUERIES + most, 32), np.float32), "l2"
    else:
        path, _, metric = name.partition(":")
        rows = np.load(path, mmap_mode="r")[: QUERIES + most].astype(np.float32)
    return rows[QUERIES:], rows[:QUERIES], metric or "l2"


def resident(rows: Rows, device: str) -> tuple[Any, Callable[[], object]]:
    """The rows as a search on CUDA takes them without a copy, and what waits for that search."""
    if not device.startswith("cuda"):
        return rows, lambda: None
    import torch

    return torch.from_numpy(rows).to(device), torch.cuda.synchronize


@dataclass
class Timing:
    """Seconds for each query, with k = 10."""

    layout: str
    batch: float
    single: float

    def __str__(self) -> str:
        return (
            f"{self.layout:38}{1e6 * self.batch:8.2f} us in a batch,{1e6 * self.single:6.0f} alone"
        )


class Comparison:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.options = options
        self.base, held_out, self.metric = load(name, options.rows)
        self.queries = held_out[: options.queries]
        midway = (held_out + np.roll(held_out, QUERIES // 2 - 1, axis=0)) / 2
        self.tuning, self.others = midway[-TUNING_QUERIES:], midway[:-TUNING_QUERIES]
        self.others = self.others[: options.queries]
        self.truth, self.others_truth = (
            voisin.knn(self.base, queries, max(KS), metric=self.metric, device=options.device)[0]
            for queries in (self.queries, self.others)
        )
        self.shortfall = -1.0
        print(f"{name}: {len(self.base):,} rows, {len(self.queries):,} queries")

    def create(self, spec: str, recall: float) -> voisin.Index:
        dim, device = self.base.shape[1], self.options.device
        return voisin.Index(dim, spec, metric=self.metric, device=device, recall=recall)

    def seconds(self, work: Callable[[], object], patience: float = 0) -> float:
        """The least of as many runs as fit in `patience`, and of at least two with any."""
        alone = self.options.device == "cpu" and self.options.threads == 1
        clock = time.process_time if alone else time.perf_counter
        taken: list[float] = []
        while len(taken) <= (patience > 0) or sum(taken) < patience:
            start = clock()
            work()
            taken.append(clock() - start)
        return min(taken)

    def time(self, index: voisin.Index) -> Timing:
        queries, wait = resident(self.queries, self.options.device)

        def search(*batches: Any) -> None:
            for batch in batches:
                index.search(batch, 10)
                wait()

        singles = list(queries[:SINGLES, None])
        batch = self.seconds(partial(search, queries), self.options.seconds)
        single = self.seconds(partial(search, *singles), self.options.seconds)
        return Timing(index.layout, batch / len(queries), single / len(singles))

    def reached(self, index: voisin.Index, queries: Rows, truth: Rows) -> str:
        """Rows are reranked, so a distance is a true one, and a tie with the true k-th counts."""
        sign = 1 if self.metric == "l2" else -1
        recalls = [
            (sign * index.search(queries, k)[0] <= sign * truth[:, k - 1, None]).mean() for k in KS
        ]
        self.shortfall = max(self.shortfall, index.recall - min(recalls))
        return " ".join(f"{recall:.3f}" for recall in recalls)

    def try_auto(self, recall: float, parts: list[Rows]) -> Timing:
        index = self.create("Auto", recall)
        built = self.seconds(partial(index.add, self.base))
        timing = self.time(index)
        line = f"  {recall:4} one add {self.reached(index, self.queries, self.truth)}"
        index.tune(self.tuning)
        line += f", tuned {self.reached(index, self.others, self.others_truth)}"
        if parts:
            index = self.create("Auto", recall)
            grown = sum(self.seconds(partial(index.add, part)) for part in parts)
            line += f", grown {self.reached(index, self.queries, self.truth)}"
            line += f" as {index.layout} in {grown / built:.1f} times"
        print(f"{line} {built:.2f} s")
        return timing

    def run(self) -> None:
        parts = []
        if self.options.grow:
            labels = voisin.kmeans(self.base, 100, device=self.options.device).labels
            parts = np.array_split(self.base[labels.argsort(kind="stable")], STEPS)
        recalls = self.options.recalls
        print(f"  recall at k = {KS}")
        own = {recall: self.try_auto(recall, parts) for recall in recalls}
        print(f"  the largest shortfall is {self.shortfall:+.4f}")
        others: dict[float, list[Timing]] = {recall: [] for recall in recalls}
        for spec in self.options.beside:
            index = self.create(spec, recalls[0])
            index.train(self.base)
            index.add(self.base)
            for index.recall in recalls:
                exact = (
                    others[recalls[0]][-1:] if spec == "Flat" and index.recall != recalls[0] else []
                )
                others[index.recall] += exact or [self.time(index)]
        for recall, auto in own.items():
            print(f"  {recall:4} Auto: {auto}", *others[recall], sep="\n" + 13 * " ")
            if others[recall]:
                batch = auto.batch / min(other.batch for other in others[recall])
                single = auto.single / min(other.single for other in others[recall])
                print(f"       Auto takes {batch:.2f} times the best batch, {single:.2f} alone")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("data", nargs="+", help="uniform, or FILE.npy:METRIC")
    add("--beside", nargs="*", default=[], metavar="SPEC", help="other indexes to time")
    add("--device", default="auto")
    add("--threads", type=int, help="of the CPU")
    add("--rows", type=int, default=1_000_000, help="the most to index")
    add("--queries", type=int, default=QUERIES)
    add("--recalls", type=float, nargs="+", default=RECALLS)
    add("--no-grow", dest="grow", action="store_false", help="builds each index in one add only")
    add("--seconds", type=float, default=0.2, help="seconds to spend on each timing")
    arguments = parser.parse_args()
    if arguments.threads:
        voisin.set_threads(arguments.threads)
    for data in arguments.data:
        Comparison(data, arguments).run()
