"""`knn` and `farthest`: the calls on a cloud, or on a batch of clouds, that need no index.

Each public function checks its settings, and hands tensors to the operators in `voisin.torch_ops`.
Those, and all other arrays, end in `run_knn` and `run_farthest`.
"""

from typing import NamedTuple

import numpy as np

from voisin import _arguments, _native, _tracing
from voisin._arguments import METRICS, SPLITS, Metric, Size, Split
from voisin._call import LONG_WORK, Call, knn_plainly, place_of, search_work
from voisin._devices import DeviceName, name_of, open_device
from voisin._errors import InvalidError, InvalidTypeError
from voisin._frameworks import FLOAT32, INT64, Array, as_array
from voisin._progress import Progress, ProgressScope
from voisin._search import Counts, add_counts, wants_counts

# The cost of a step of sampling, in a search's multiplications: at least _STEP_WORK, and without a
# tree _VALUE_WORK for each value of the cloud.
_STEP_WORK, _VALUE_WORK = 2**29, 10_000


class KnnSettings(NamedTuple):
    """The checked arguments of `knn` that are not arrays, in the order of the operator's."""

    k: int
    metric: str
    radius: float | None
    exclude_self: bool
    device: str | None
    memory: int
    split: int


class FarthestSettings(NamedTuple):
    """Likewise for `farthest`."""

    samples: int
    start: int
    device: str | None
    memory: int


def knn(
    base: Array,
    queries: Array | None = None,
    k: int = 10,
    metric: Metric = "l2",
    device: DeviceName | None = None,
    *,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
    radius: float | None = None,
    exclude_self: bool = False,
    split: Split = None,
    memory: Size | None = None,
    progress: Progress = False,
    counts: Counts | None = None,
) -> tuple[Array, Array]:
    """The exact `k` nearest rows of `base` for each query, as (distances, ids), best first.

    An id is a row's position. A missing result is id -1 at an infinite distance. With PyTorch
    tensors, the distances carry gradients, and the call can be compiled, exported and captured.
    Results are arrays of the queries' kind, or tensors if `base` requires gradients.

    Args:
        base: The rows, of shape (rows, dimensions). Or a batch, of shape (clouds, rows,
            dimensions): each query then searches its own cloud, and ids count within that cloud.
        queries: Shaped as `base` is. With None, every row of `base` is a query.
        metric: "l2" is the squared distance, and "euclidean" the distance itself. "ip" and "cosine"
            are similarities. "hamming" counts the bits that differ between rows of packed uint8.
        device: By default, the device that holds the arrays.
        offsets: For a ragged batch: cloud i is `base[offsets[i]:offsets[i + 1]]`. Ids are rows of
            `base`.
        query_offsets: The same for `queries`.
        radius: Results must be nearer than this, or more similar. The others are missing. It is in
            the metric's units, so it is a squared distance for "l2".
        exclude_self: With no `queries`, leaves each row out of its own results. Duplicates of the
            row are still found.
        split: Whether several devices divide the queries or the rows of one cloud. See `Index`.
        memory: The most device memory to use, such as "700M". Rows that do not fit are searched
            in parts.
        progress: True shows a bar. A function is called with the fraction done, from 0 to 1.
        counts: A `Counts` to add this search's work to. The call then waits for the GPU.
    """
    code = _arguments.choice("metric", metric, METRICS)
    plain = offsets is query_offsets is None and radius is None and split is None
    plain = plain and memory is None and counts is None
    if plain and type(base) is type(queries) is np.ndarray and exclude_self is progress is False:
        found = knn_plainly(base, queries, k, code, device)
        if found:
            return found
    settings = KnnSettings(
        _tracing.count("k", k),
        metric,
        None if radius is None else _arguments.real("radius", radius),
        bool(exclude_self),
        None if device is None else name_of(device),
        _arguments.size("memory", memory),
        _arguments.choice("split", split, SPLITS),
    )
    if _tracing.is_tensor(queries) or _tracing.is_tensor(base):
        import voisin.torch_ops as ops

        return ops.knn(base, queries, offsets, query_offsets, settings, progress, counts)
    return run_knn(base, queries, offsets, query_offsets, settings, True, progress, counts)


def farthest(
    points: Array,
    count: int,
    offsets: Array | None = None,
    start: int | Array = 0,
    *,
    device: DeviceName | None = None,
    memory: Size | None = None,
    progress: Progress = False,
) -> Array:
    """Exact farthest-point sampling: the ids of `count` points that cover a cloud evenly.

    After the start, each point is the one farthest from all those before it. A tie goes to the
    lowest position. No point is chosen twice, so a cloud of fewer than `count` points ends in -1.

    Args:
        points: One cloud, or a batch as for `knn`. A batch gives ids of shape (clouds, count),
            counted as `knn` counts them.
        start: The position within each cloud of its first point, or an array with one for each
            cloud. In a cloud that is too short, a position wraps around.
        device, memory, progress: As for `knn`, but each cloud must fit on the device.
    """
    starts = None
    # In a trace an integer may be a symbol, so its value is left for `run_farthest` to check.
    if type(start).__name__ not in ("int", "SymInt"):
        each = isinstance(start, list | tuple) or getattr(start, "ndim", 0) > 0
        start, starts = (0, start) if each else (_arguments.integer("start", start, 0), None)
    settings = FarthestSettings(
        _tracing.count("count", count),
        start,
        None if device is None else name_of(device),
        _arguments.size("memory", memory),
    )
    if _tracing.is_tensor(points):
        import voisin.torch_ops as ops

        return ops.farthest(points, offsets, starts, settings, progress)
    return run_farthest(points, offsets, starts, settings, True, progress)


def check_shapes(base: Array, queries: Array | None, offsets: Array | None, name: str) -> None:
    """Checks that the arrays are all padded batches of the same clouds, or that none is."""
    padded = getattr(base, "ndim", 2) == 3
    if padded and offsets is not None:
        raise InvalidError(
            f"{name}: the shape is {tuple(base.shape)}; with offsets it must be (rows, dimensions)"
        )
    if queries is None or not (padded or getattr(queries, "ndim", 2) == 3):
        return
    shapes = tuple(getattr(base, "shape", ())), tuple(getattr(queries, "shape", ()))
    if len(shapes[0]) != len(shapes[1]) or shapes[0][0] != shapes[1][0]:
        raise InvalidError(
            f"the shapes of base and queries are {shapes[0]} and {shapes[1]}; both must be (rows, "
            "dimensions), or (clouds, rows, dimensions) with the same number of clouds"
        )


def _rows(call: Call, x: Array, name: str, dim: int = 0, bits: bool = False) -> "_native.View":
    if getattr(x, "ndim", 2) == 3:
        x = x.reshape(x.shape[0] * x.shape[1], x.shape[2])
    return call.rows(x, name, dim, bits)


def _column(call: Call, x: Array | None, name: str) -> "_native.View | None":
    if x is None:
        return None
    x = as_array(x, name)[1]
    if getattr(x, "ndim", 1) != 1:
        raise InvalidError(f"{name}: the shape is {tuple(x.shape)}; it must have one axis")
    try:
        return call.ids(x, name)
    except InvalidTypeError as error:  # Its remedy is for ids.
        raise InvalidTypeError(f"{str(error).partition(';')[0]}; they must be integers") from None


@_tracing.untraced
def run_knn(
    base: Array,
    queries: Array | None,
    offsets: Array | None,
    query_offsets: Array | None,
    settings: KnnSettings,
    checked: bool,
    progress: Progress = False,
    counts: Counts | None = None,
) -> tuple[Array, Array]:
    base = as_array(base, "base")[1]
    queries = None if queries is None else as_array(queries, "queries")[1]
    check_shapes(base, queries, offsets, "base")
    place = place_of(base)
    if place < 0 and queries is not None:
        place = place_of(queries)
    call = Call(open_device(settings.device, settings.memory, place))
    axes = getattr(base, "ndim", 0)
    dim = base.shape[-1] if axes in (2, 3) else 0
    bits = settings.metric == "hamming"
    query_view = None if queries is None else _rows(call, queries, "queries", dim, bits)
    rows = _rows(call, base, "base", query_view[2] if query_view else 0, bits)
    clouds = base.shape[0] if axes == 3 else 0
    offset_view = _column(call, offsets, "offsets")
    query_offset_view = _column(call, query_offsets, "query_offsets")
    count, k = (query_view or rows)[1], _arguments.integer("k", settings.k)
    distances, distance_view = call.output((count, k), FLOAT32)
    ids, id_view = call.output((count, k), INT64)
    counting = wants_counts(counts, call)
    size = rows[1] // max(offset_view[1] - 1 if offset_view else clouds, 1)
    checked = (checked or bits) and not call.captured  # Bits have no unchecked search.
    long = checked and search_work(count, size, rows[2], k, settings.metric) > LONG_WORK
    with ProgressScope(progress, "searching", long or not call.queued) as callback:
        totals = _native.knn(
            call.device.handle,
            rows,
            query_view,
            clouds,
            offset_view,
            query_offset_view,
            k,
            _arguments.choice("metric", settings.metric, METRICS),
            settings.radius,
            settings.exclude_self,
            not checked,
            settings.split,
            distance_view,
            id_view,
            call.stream,
            callback,
            counting,
        )
    call.hold_or_wait(compiled=not checked)
    add_counts(counts, totals)
    if axes != 3:
        return call.result(distances), call.result(ids)
    shape = clouds, (base if queries is None else queries).shape[1], k
    return call.result(distances).reshape(shape), call.result(ids).reshape(shape)


@_tracing.untraced
def run_farthest(
    points: Array,
    offsets: Array | None,
    starts: Array | None,
    settings: FarthestSettings,
    checked: bool,
    progress: Progress = False,
) -> Array:
    points = as_array(points, "points")[1]
    check_shapes(points, None, offsets, "points")
    call = Call(open_device(settings.device, settings.memory, place_of(points)))
    rows = _rows(call, points, "points")
    padded, count = getattr(points, "ndim", 2) == 3, _arguments.integer("count", settings.samples)
    clouds = points.shape[0] if padded else 0
    # To the library, `clouds` of 0 means no batch, so a batch of no clouds is given as offsets.
    offset_view = _column(call, [0] if padded and not clouds else offsets, "offsets")
    start_view = _column(call, starts, "start")
    lists = max(offset_view[1] - 1, 0) if offset_view else max(clouds, 1)
    ids, id_view = call.output((lists, count), INT64)
    values = rows[1] // max(lists, 1) * rows[2] if rows[2] > 3 else 0
    checked = checked and not call.captured
    long = checked and count * max(_STEP_WORK, _VALUE_WORK * values) > LONG_WORK
    with ProgressScope(progress, "sampling", long or not call.queued) as callback:
        _native.farthest(
            call.device.handle,
            rows,
            clouds,
            offset_view,
            count,
            _arguments.integer("start", settings.start, 0),
            start_view,
            not checked,
            id_view,
            call.stream,
            callback,
        )
    call.hold_or_wait(compiled=not checked)
    return call.result(ids) if padded or offset_view else call.result(ids).reshape(count)
