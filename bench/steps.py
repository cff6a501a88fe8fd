"""Varies one size at a time, and lists each step in the time that the work does not explain.

    python bench/steps.py --device cuda:0
    python bench/steps.py --device cpu --rows 100000 --queries 500 k nprobe

Kernels change at powers of two, so a curve has those, the next values, and values halfway between.
From one value to the next, the time may grow by at most 1.5 times as much as the work does, and may
fall by at most 1.5 times. The exit status is 1 if any curve breaks that rule.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import workloads
from binding import Device, Library
from contender import Job, Request, Rows
from ours import Voisin
from suites import lists_for

MOST_STEP = 1.5
FEWEST_RUNS = 2
DIM, MOST_DIM = 128, 1025
PROBED = 32  # One list in this many, unless nprobe is what varies.


class Point(NamedTuple):
    value: int
    work: float  # In any unit.
    job: Job


Curve = tuple[str, Iterator[Point]]


def values(first: int, last: int) -> list[int]:
    powers = [2**i for i in range(last.bit_length())]
    return sorted({v for p in powers for v in (p, p + 1, p + p // 2) if first <= v <= last})


class Curves:
    """Each method without an underscore is named for what it varies."""

    def __init__(self, voisin: Voisin, rows: int, queries: int) -> None:
        self.voisin, self.usual_lists = voisin, lists_for(rows)
        self.base = workloads.in_parts(rows, DIM, 1)
        self.queries = workloads.in_parts(queries, DIM, 2)

    @cached_property
    def _indexes(self) -> dict[str, tuple[Any, int]]:
        """A flat index and an IVF one, each with its nprobe."""
        lists = self.usual_lists
        return {
            "Flat": (self._build(self.base), 0),
            f"IVF{lists}": (self._build(self.base, lists), max(lists // PROBED, 1)),
        }

    def _build(self, base: Rows, lists: int = 0) -> Any:
        return self.voisin.build(base, "l2", lists).run()

    def _search(self, index: Any, queries: Rows, k: int = 10, nprobe: int = 0) -> Job:
        return self.voisin.search(index, Request(queries, k, nprobe=nprobe))

    def lists(self) -> Iterator[Curve]:
        rows = len(self.base)
        counts = [n for n in values(64, min(rows // 60, 16384)) if n % 2 == 0]
        yield (
            "IVF, train and add",
            (Point(n, n, self.voisin.build(self.base, "l2", n)) for n in counts),
        )

        def search(lists: int) -> Point:
            job = self._search(self._build(self.base, lists), self.queries, nprobe=lists // PROBED)
            return Point(lists, rows / PROBED + lists, job)

        yield f"IVF, one list in {PROBED}", map(search, counts)

    def nprobe(self) -> Iterator[Curve]:
        for lists in self.usual_lists, 16 * self.usual_lists:
            if lists <= len(self.base) // 60:
                index = self._build(self.base, lists)
                yield (
                    f"IVF{lists}",
                    (
                        Point(n, n, self._search(index, self.queries, nprobe=n))
                        for n in values(1, min(lists, 1025))
                    ),
                )

    def k(self) -> Iterator[Curve]:
        for name, (index, nprobe) in self._indexes.items():
            yield (
                name,
                (
                    Point(k, k, self._search(index, self.queries, k, nprobe))
                    for k in values(1, 1025)
                ),
            )

    def batch(self) -> Iterator[Curve]:
        queries = workloads.in_parts(4 * len(self.queries), DIM, 2)
        for name, (index, nprobe) in self._indexes.items():
            yield (
                name,
                (
                    Point(n, n, self._search(index, queries[:n], nprobe=nprobe))
                    for n in values(1, len(queries))
                ),
            )

    def dimension(self) -> Iterator[Curve]:
        """Rows of fewer than 8 dimensions are the clouds' benchmark."""
        rows = len(self.base) // 5
        wide = workloads.in_parts(rows + len(self.queries), MOST_DIM, 1)

        def search(dim: int) -> Point:
            index = self._build(wide[:rows, :dim].copy())
            return Point(dim, dim, self._search(index, wide[rows:, :dim].copy()))

        yield f"Flat, {rows:,} rows", map(search, values(8, MOST_DIM))


def least_ms(job: Job, seconds: float) -> float:
    """The fastest run, because other work on the machine would look like a step."""
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < seconds:
        start = time.perf_counter()
        job.run()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def find_steps(title: str, points: Iterator[Point], seconds: float) -> Iterator[str]:
    timed = [(point.value, point.work, least_ms(point.job, seconds)) for point in points]
    print(f"{title}:", *(f"{value}={ms:.3g}" for value, _, ms in timed), flush=True)
    for (value, work, ms), (next_value, next_work, next_ms) in pairwise(timed):
        if not 1 / MOST_STEP <= next_ms / ms <= MOST_STEP * next_work / work:
            yield f"{title}: {ms:.3g} ms at {value}, and {next_ms:.3g} ms at {next_value}"


def main() -> int:
    axes = ["lists", "nprobe", "k", "dimension", "batch"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("axes", nargs="*", help=f"{', '.join(axes)}. Default: all")
    add("--device", default="auto")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rows", type=int, default=1_000_000)
    add("--queries", type=int, default=10_000)
    add("--seconds", type=float, default=0.05, help="seconds to spend on each timing")
    add("--library", type=Path, default="build/release/lib/libvoisin.so", help="the build to time")
    options = parser.parse_args()
    if unknown := set(options.axes) - set(axes):
        parser.error(f"no axis is named {min(unknown)}; there are {', '.join(axes)}")
    if options.rows < 10_000 or options.queries < 1:
        parser.error("--rows is at least 10000, and --queries at least 1")

    library = Library(options.library, Path(__file__).parents[1] / "include")
    device = Device(library, options.device, options.threads)
    print(f"{device.model}, {device.name}. Each value=its time in ms")
    curves = Curves(Voisin(device), options.rows, options.queries)
    steps: list[str] = []
    for axis in options.axes or axes:
        vary: Callable[[], Iterator[Curve]] = getattr(curves, axis)
        for name, points in vary():
            steps += find_steps(f"{axis}, {name}", points, options.seconds)
    print(f"{len(steps)} steps", *steps, sep="\n")
    return 1 if steps else 0


if __name__ == "__main__":
    sys.exit(main())
