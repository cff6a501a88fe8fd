"""What the benchmarks share: their options, their peer, and how they take a time."""

import argparse
import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

WARM_UPS = 2
FEWEST_RUNS = 5


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--library", type=Path, default="build/release/lib/libvoisin.so")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--checked", type=int, default=2000, help="queries that get a recall")
    parser.add_argument("--seconds", type=float, default=1, help="to spend on each timing")
    return parser


def faiss_peer(device: str, threads: int, dim: int, spec: str, metric: str) -> Any:
    """An empty faiss-cpu index, or None on a GPU or where that is not installed."""
    if device != "cpu":
        return None
    if not importlib.util.find_spec("faiss"):
        print("faiss-cpu is not installed, so there is no peer")
        return None
    faiss = importlib.import_module("faiss")
    faiss.omp_set_num_threads(threads)
    print(f"peer: faiss-cpu {faiss.__version__}; {threads} threads each")
    return faiss.index_factory(
        dim, spec, faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    )


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The median wall clock of a call, after the warm-ups."""
    times: list[float] = []
    while len(times) < WARM_UPS + FEWEST_RUNS or sum(times[WARM_UPS:]) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UPS:])
