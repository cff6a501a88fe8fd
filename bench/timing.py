"""How a time is taken."""

import statistics
import time
from collections.abc import Callable

FEWEST_RUNS = 5
# A call this long gains nothing from a second warm-up, and varies little.
LONG_SECONDS = 1.0


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The median wall clock of a call that has already run once, to be checked."""
    warm_up = seconds_of(call)
    if warm_up > LONG_SECONDS:
        return 1000 * warm_up
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < FEWEST_RUNS or time.perf_counter() < deadline:
        times.append(seconds_of(call))
    return 1000 * statistics.median(times)
