"""What the benchmarks share: their options, and how they take a time."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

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


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The median wall clock of a call, after the warm-ups."""
    times: list[float] = []
    while len(times) < WARM_UPS + FEWEST_RUNS or sum(times[WARM_UPS:]) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UPS:])
