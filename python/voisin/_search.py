"""`kmeans`, and the `Counts` that searches report."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voisin import _arguments, _native
from voisin._arguments import METRICS, Metric, Size
from voisin._call import Call, host_output, place_of
from voisin._devices import DeviceName, open_device
from voisin._errors import InvalidError, InvalidTypeError
from voisin._frameworks import DLPACK, FLOAT32, FLOAT64, INT64, Array, as_array
from voisin._progress import Progress, ProgressScope
from voisin._tracing import untraced


@dataclasses.dataclass
class Counts:
    """The work that searches did, in (query, row) pairs. Pass one as `counts=` to `knn` or
    `Index.search`, and the call adds to it. Give each thread its own.

    A fast search screens every pair that it visits, reranks few of them, and has no fallback.
    Nothing is counted for a search through a tree, which serves points in a few dimensions,
    or for an IVF index's search of its centroids. Counts may vary between devices and runs.
    """

    screened: int = 0
    """Pairs scored approximately, with a bound on the error."""
    reranked: int = 0
    """Pairs scored again from the stored rows, because the bound could not rule them out."""
    fallback: int = 0
    """Pairs scored without screening, which is many times slower. This happens when a search has
    too few queries, rows or dimensions to repay screening, or on CUDA when one of a very few
    queries has many rows at nearly the same distance. Otherwise, such rows raise `reranked`."""


def wants_counts(counts: Counts | None, call: Call) -> bool:
    """Checks the `counts` argument. A search that counts waits for its work."""
    if counts is None:
        return False
    if not isinstance(counts, Counts):
        raise InvalidTypeError(f"counts is {counts!r}; it must be a voisin.Counts")
    call.queued = False
    return True


def add_counts(counts: Counts | None, totals: "_native.CountTotals") -> None:
    if counts is not None and totals is not None:
        counts.screened += totals[0]
        counts.reranked += totals[1]
        counts.fallback += totals[2]


@dataclasses.dataclass(frozen=True, eq=False)
class KMeans:
    """The result of `kmeans`."""

    centroids: Array
    """Of shape (k, dimensions): float32, or float64 for points that need it."""
    labels: Array
    """The number of each point's nearest centroid."""
    objective: float
    """The sum of the points' squared distances to their centroids, or of the similarities."""
    history: NDArray[np.float64] | None
    """With `history=True`, the objective at the start of each round. Rounds that did not run
    repeat the final objective."""
    rounds: int
    """How many rounds ran."""


def _column(weights: Array, count: int) -> Array:
    framework, weights = as_array(weights, "weights")
    weights = framework.adopt(weights) if framework is DLPACK else weights
    if tuple(weights.shape) not in ((count,), (count, 1)):
        raise InvalidError(
            f"weights: the shape is {tuple(weights.shape)}; give one for each of the {count} points"
        )
    return weights.reshape(count, 1)


@untraced
def kmeans(
    x: Array,
    k: int,
    rounds: int = 20,
    seed: int = 0,
    *,
    metric: Metric = "l2",
    start: Array | Literal["random"] | None = None,
    tolerance: float = 0,
    restarts: int = 1,
    weights: Array | None = None,
    history: bool = False,
    device: DeviceName | None = None,
    memory: Size | None = None,
    progress: Progress = False,
) -> KMeans:
    """Groups the rows of `x` around `k` centroids.

    The same seed on the same device gives exactly the same result.

    Args:
        rounds: The most rounds to run. Clustering stops early once no centroid moves.
        metric: "ip" and "cosine" give centroids of unit length. With "ip", each point is weighted
            by its length.
        start: The initial centroids. None spreads them over the clusters in the data, about as
            well as greedy k-means++ does. "random" picks `k` of the points.
        tolerance: Also stops once a round improves the objective by no more than this fraction.
        restarts: Runs this many times from different starts, and keeps the best.
        weights: One weight for each point. A weight of 2 counts the point twice.
        history: Also returns the objective of each round, which costs a little time.
        device, memory, progress: As for `knn`, but the points must fit on the device.
    """
    k = _arguments.integer("k", k)
    rounds = _arguments.integer("rounds", rounds)
    seed = _arguments.seed(seed)
    code = _arguments.choice("metric", metric, METRICS)
    call = Call(open_device(device, _arguments.size("memory", memory), place_of(x)))
    points = call.rows(x, "x")
    kind, count, dim = points[:3]
    if k > count:
        raise InvalidError(f"k is {k}, but there are only {count} points")
    named = isinstance(start, str)
    if named and start != "random":
        raise InvalidError(f'start is {start!r}; give "random", None or the first centroids')
    first = None if start is None or named else call.rows(start, "start")
    options = (
        named,
        _arguments.real("tolerance", tolerance),
        _arguments.integer("restarts", restarts),
    )
    counted = None if weights is None else call.rows(_column(weights, count), "weights")
    centroids, centroid_view = call.output((k, dim), FLOAT64 if kind == FLOAT64 else FLOAT32)
    labels, label_view = call.output((count,), INT64)
    sums, sum_view = host_output((rounds,), FLOAT64) if history else (None, None)
    with ProgressScope(progress, "k-means") as callback:
        objective, ran = _native.kmeans(
            call.device.handle,
            points,
            k,
            rounds,
            seed,
            code,
            first,
            *options,
            counted,
            centroid_view,
            label_view,
            sum_view,
            call.stream,
            callback,
        )
    return KMeans(call.result(centroids), call.result(labels), objective, sums, ran)
