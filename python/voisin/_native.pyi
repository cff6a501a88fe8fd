"""The signatures of the C extension, whose source is in python/extension."""

from collections.abc import Callable
from typing import Any, Literal, NewType, TypeAlias

Device = NewType("Device", object)
Stream = NewType("Stream", object)
Event = NewType("Event", object)
Audit = NewType("Audit", object)
Index = NewType("Index", object)
Filter = NewType("Filter", object)

# Type, rows, columns, bytes from one row to the next, and address.
View: TypeAlias = tuple[int, int, int, int, int]
# The ids that a search may return, their filter, or a filter for each query.
Allowed: TypeAlias = View | Filter | list[Filter | None] | None
# `nprobe`, `ef` and `recall`. Each is 0 unless it was given.
Effort: TypeAlias = tuple[int, int, float]
# A function to report progress to, True to poll only for Ctrl-C, or None for neither.
ProgressCallback: TypeAlias = Callable[[float], object] | Literal[True] | None
# Rows screened, reranked and sent to the fallback. None unless the search was `counting`.
CountTotals: TypeAlias = tuple[int, int, int] | None

version: str

def numpy_view(array: object, /) -> View | None: ...
def dlpack_view(capsule: object, /) -> View | None: ...
def dlpack_bfloat16(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None] | None: ...
def dlpack_ndim(capsule: object, /) -> int: ...
def device_list() -> list[dict[str, Any]]: ...
def device_open(
    name: str, budget: int, /
) -> tuple[Device, list[dict[str, Any]], list[dict[str, Any]]]: ...
def device_limit_threads(device: Device, threads: int, /) -> None: ...
def device_threads(device: Device, /) -> int: ...
def device_trim(device: Device, /) -> int: ...
def stream_open(device: Device, native: int | None, /) -> tuple[Stream, int]: ...
def stream_synchronize(stream: Stream, /) -> None: ...
def event_create(device: Device, /) -> Event: ...
def event_record(event: Event, stream: Stream, follower: Stream = ..., /) -> None: ...
def event_done(event: Event, /) -> bool: ...
def event_synchronize(event: Event, /) -> None: ...
def audit_take() -> Audit: ...
def audit_compare(before: Audit, after: Audit, changes: list[str], notes: list[str], /) -> None: ...
def filter_from_ids(ids: View, /) -> Filter: ...
def filter_from_range(low: int, high: int, /) -> Filter: ...
def filter_from_mask(bits: bytes, /) -> Filter: ...
def filter_invert(filter: Filter, /) -> Filter: ...
def filter_combine(operation: int, a: Filter, b: Filter, /) -> Filter: ...
def filter_passes(filter: Filter, id: int, /) -> bool: ...
def knn(
    device: Device,
    base: View,
    queries: View | None,
    clouds: int,
    offsets: View | None,
    query_offsets: View | None,
    k: int,
    metric: int,
    radius: float | None,
    exclude_self: bool,
    unchecked: bool,
    split: int,
    distances: View,
    ids: View,
    stream: Stream | None,
    callback: ProgressCallback,
    counting: bool,
    /,
) -> CountTotals: ...
def farthest(
    device: Device,
    points: View,
    clouds: int,
    offsets: View | None,
    count: int,
    start: int,
    starts: View | None,
    unchecked: bool,
    ids: View,
    stream: Stream | None,
    callback: ProgressCallback,
    /,
) -> None: ...
def kmeans(
    device: Device,
    points: View,
    k: int,
    rounds: int,
    seed: int,
    metric: int,
    start: View | None,
    random_start: bool,
    tolerance: float,
    restarts: int,
    weights: View | None,
    centroids: View,
    labels: View,
    history: View | None,
    stream: Stream | None,
    callback: ProgressCallback,
    /,
) -> tuple[float, int]: ...
def index_create(
    device: Device,
    dim: int,
    spec: str,
    metric: int,
    routing: int,
    residual: int,
    refine_on: int,
    scratch: int,
    split: int,
    /,
) -> Index: ...
def index_copy(
    index: Index,
    device: Device,
    refine_on: int,
    scratch: int,
    split: int,
    callback: ProgressCallback,
    /,
) -> Index: ...
def index_describe(index: Index, /) -> tuple[Any, ...]: ...
def index_set_recall(index: Index, recall: float, /) -> None: ...
def index_tune(
    index: Index, queries: View | None, stream: Stream | None, progress: ProgressCallback, /
) -> None: ...
def index_set_nprobe(index: Index, nprobe: int, /) -> None: ...
def index_set_ef(index: Index, ef: int, /) -> None: ...
def index_set_next_id(index: Index, next_id: int, /) -> None: ...
def index_reserve(index: Index, rows: int, /) -> None: ...
def index_train(
    index: Index,
    rows: View | None,
    centroids: View | None,
    codebook: View | None,
    rounds: int,
    seed: int,
    stream: Stream | None,
    callback: ProgressCallback,
    /,
) -> None: ...
def index_add_codes(index: Index, codes: View, ids: View | None, lists: bytes, /) -> None: ...
def index_export_codes(index: Index, codes: View | None, codebook: View | None, /) -> None: ...
def index_add(
    index: Index,
    rows: View,
    ids: View | None,
    replaces: bool,
    stream: Stream | None,
    callback: ProgressCallback,
    /,
) -> int: ...
def index_remove(
    index: Index, ids: View | Filter, renumber: bool, stream: Stream | None, /
) -> int: ...
def index_reset(index: Index, /) -> None: ...
def index_fetch(
    index: Index,
    ids: View,
    rows: View | None,
    found: View | None,
    stream: Stream | None,
    newest: bool = False,
    positions: View | None = None,
    /,
) -> None: ...
def index_export(
    index: Index,
    first: int,
    count: int,
    rows: View | None,
    ids: View | None,
    lists: View | None,
    centroids: View | None,
    /,
) -> int: ...
def index_search(
    index: Index,
    queries: View,
    k: int,
    radius: float | None,
    effort: Effort,
    allow: Allowed,
    distances: View,
    ids: View,
    stream: Stream | None,
    callback: ProgressCallback,
    counting: bool,
    /,
) -> CountTotals: ...
def knn_numpy(
    device: Device,
    base: object,
    queries: object,
    metric: int,
    distances: object,
    ids: object,
    callback: ProgressCallback,
    /,
) -> bool: ...
def numpy_make_finite(array: object, /) -> bool: ...
def index_search_numpy(
    index: Index,
    queries: object,
    radius: float | None,
    effort: Effort,
    distances: object,
    ids: object,
    callback: ProgressCallback,
    /,
) -> bool: ...
def index_search_radius(
    index: Index,
    queries: View,
    radius: float,
    effort: Effort,
    allow: Allowed,
    float64: bool,
    on_device: bool,
    stream: Stream | None,
    callback: ProgressCallback,
    /,
) -> tuple[object, int, int, int, int]: ...
def matches_copy(matches: object, distances: View, ids: View, stream: Stream | None, /) -> None: ...
def index_save(
    index: Index,
    path: bytes,
    write: Callable[[bytes], object] | None,
    format: int,
    id_map: int,
    details: tuple[int, bool, int, int],
    derived: bool,
    callback: ProgressCallback,
    /,
) -> None: ...
def index_load(
    device: Device,
    path: bytes,
    read: Callable[[int], bytes] | View | None,
    refine_on: int,
    scratch: int,
    split: int,
    map: bool,
    callback: ProgressCallback,
    /,
) -> tuple[Index, int, tuple[int, bool, int, int], bool]: ...
def index_verify(
    path: bytes, read: Callable[[int], bytes] | None, callback: ProgressCallback, /
) -> None: ...
def file_open(
    path: bytes, columns: str | None, map: bool, callback: ProgressCallback, /
) -> tuple[object, View, str]: ...
