"""One index over a Dask cluster, for rows that outgrow a machine.

Each partition of the data becomes a shard on the device of the worker that read it. Dask places
the work, and rebuilds a lost shard from its source data, so that data must not change.
"""

import dataclasses
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from dask.base import compute, is_dask_collection, persist
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray

import voisin
from voisin import _arguments
from voisin._arguments import SIMILARITIES, Metric, RefineOn, Size
from voisin._devices import DeviceName, name_of
from voisin._errors import FileError, FormatError, InvalidError, MissingFileError
from voisin._filter import Allow, Filter, portable
from voisin._frameworks import FLOAT64, Array, on_host
from voisin._progress import Progress, ProgressScope

__all__ = ["Index", "build", "load"]

_Host: TypeAlias = NDArray[Any]
_Found: TypeAlias = tuple[_Host, ...]

_MANIFEST = "index.json"
_VERSION = 1
_MERGED_AT_ONCE = 8
# The size of the training sample. k-means gains little above the maximum, and does badly below
# the minimum.
_MOST_ROWS_PER_CENTROID, _FEWEST_ROWS_PER_CENTROID = 256, 40
_CODEBOOK_ENTRIES = 256


def _task(function: Callable[..., object], *arguments: object, **options: object) -> Delayed:
    task: Delayed = delayed(function, pure=False)(*arguments, **options)
    return task


def _constant(value: object) -> Delayed:
    """A value that is sent to the cluster once, however many tasks use it."""
    constant: Delayed = delayed(value, pure=False, traverse=False)
    return constant


def _compute(tasks: Sequence[Delayed]) -> list[Any]:
    return list(compute(*tasks))


def _draw(rows: Array, count: int, seed: tuple[int, int]) -> tuple[_Host, _Host]:
    """A sample of a partition, and the numbers of its rows there."""
    chosen = np.sort(np.random.default_rng(seed).choice(len(rows), count, replace=False))
    return on_host(rows[chosen], "data"), chosen


def _require_alike(what: str, values: Sequence[object], names: Sequence[str]) -> None:
    for name, value in zip(names, values, strict=True):
        if value != values[0]:
            raise InvalidError(f"{name} has the {what} {value}, but {names[0]} has {values[0]}")


def _create(columns: int, settings: dict[str, Any]) -> voisin.Index:
    return voisin.Index(columns * (8 if settings["metric"] == "hamming" else 1), **settings)


def _saved(index: voisin.Index) -> bytes:
    file = io.BytesIO()
    index.save(file)
    return file.getvalue()


def _train(
    samples: list[tuple[_Host, _Host]],
    names: list[str],
    centroids: _Host | None,
    settings: dict[str, Any],
    seed: int,
) -> bytes:
    """The file of a trained index that has no rows."""
    parts, numbers = zip(*samples, strict=True)
    _require_alike("dimension", [part.shape[1] for part in parts], names)
    index = _create(parts[0].shape[1], settings)
    try:
        index.train(np.concatenate(parts), centroids=centroids, seed=seed)
    except InvalidError as error:
        if not (match := re.match(r"row (\d+)(.*)", str(error))):
            raise
        # The library counts the rows of the sample, which the user has never seen.
        sources = [(name, row) for name, rows in zip(names, numbers, strict=True) for row in rows]
        name, row = sources[int(match[1])]
        raise type(error)(f"{name}: row {row}{match[2]}") from None
    return _saved(index)


def _build(rows: Array, trained: bytes | None, settings: dict[str, Any], name: str) -> voisin.Index:
    try:
        if trained is None:
            index = _create(rows.shape[1], settings)
        else:
            options = {key: settings[key] for key in ("device", "memory", "scratch", "refine_on")}
            index = voisin.load(io.BytesIO(trained), **options)
        index.add(rows)
    except voisin.Error as error:
        raise type(error)(f"{name}: {error}") from None
    return index


def _describe(shard: voisin.Index) -> tuple[int, tuple[int, str, Metric], int]:
    return len(shard), (shard.dim, shard.spec, shard.metric), shard.nprobe


def _fingerprint(shard: voisin.Index, path: str) -> list[int]:
    """Identifies a shard by its row count and a checksum of its first rows."""
    if shard.refine_on is None and any(name in shard.spec for name in ("SQ8", "RaBitQ")):
        # Devices round decoded rows differently. A file ends with a checksum of all of it.
        with open(path, "rb") as file:
            file.seek(-8, os.SEEK_END)
            return [len(shard), zlib.crc32(file.read())]
    return [len(shard), zlib.crc32(shard.rows(0, min(len(shard), 16)).tobytes())]


def _in_shard(given: Filter | list[Filter | None] | None, first: int, count: int) -> Allow:
    if not isinstance(given, list):
        return given and given._window(first, count)
    made = {entry: _in_shard(entry, first, count) for entry in set(given)}
    return [made[entry] for entry in given]


def _search(
    shard: voisin.Index,
    first: int,
    method: str,
    queries: _Host,
    filters: list[Any],
    settings: dict[str, Any],
) -> _Found:
    """Searches a shard whose ids start at `first`. Distances are float64, so that values beyond
    float32's range still merge in the right order."""
    allow, deny = (_in_shard(given, first, len(shard)) for given in filters)
    *others, ids = getattr(shard, method)(
        queries, allow=allow, deny=deny, progress=False, distance_type=FLOAT64, **settings
    )
    ids[ids >= 0] += first
    return (*others, ids)


def _merge_nearest(parts: list[_Found], sign: int) -> _Found:
    distances, ids = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    # Parts arrive in id order, so a stable sort orders ties by id. Missing results sort last.
    keys = np.where(ids < 0, np.nan, sign * distances)
    best = np.argsort(keys, axis=1, kind="stable")[:, : parts[0][0].shape[1]]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(ids, best, 1)


def _merge_within(parts: list[_Found], sign: int) -> _Found:
    offsets, distances, ids = zip(*parts, strict=True)
    queries = np.concatenate([np.repeat(np.arange(len(o) - 1), np.diff(o)) for o in offsets])
    all_distances, all_ids = np.concatenate(distances), np.concatenate(ids)
    order = np.lexsort((sign * all_distances, queries))
    return np.sum(offsets, axis=0), all_distances[order], all_ids[order]


def _shard_path(folder: str, number: int) -> str:
    return os.path.join(folder, f"shard-{number:05}.voisin")


@dataclasses.dataclass(eq=False, repr=False)
class Index:
    """An index whose shards are held by Dask workers. Get one from `build` or `load`.

    A row's id is its position in the data. Results are NumPy arrays, equal to the results of a
    single index with the same rows, training and `nprobe`.
    """

    shards: list[Delayed]
    counts: list[int]
    """The number of rows in each shard."""
    dim: int
    spec: str
    metric: Metric
    _picked: int  # The largest nprobe that a shard chose for itself.
    _nprobe: int | None = None

    @property
    def nprobe(self) -> int:
        """How many IVF lists a search probes by default, or 0 for other kinds of index.

        Until you set it, each shard chooses its own. Reading it then gives their largest choice
        for k = 10.
        """
        return self._nprobe or self._picked

    @nprobe.setter
    def nprobe(self, nprobe: int | None) -> None:
        self._nprobe = None if nprobe is None else _arguments.integer("nprobe", nprobe, 0) or None

    def __len__(self) -> int:
        return sum(self.counts)

    def __repr__(self) -> str:
        return (
            f"<voisin.dask.Index {self.spec}, {self.metric}: {len(self):,} rows of {self.dim} "
            f"in {len(self.shards)} shards>"
        )

    def _search_shards(
        self,
        method: str,
        merge: Callable[[list[_Found], int], _Found],
        queries: Array,
        nprobe: int | None,
        ef: int | None,
        recall: float | None,
        allow: Allow,
        deny: Allow,
        **limits: float | None,
    ) -> _Found:
        queries = on_host(queries, "queries")
        shared_queries = _constant(queries)
        count = len(np.atleast_2d(queries))
        filters = _constant([portable(allow, "allow", count), portable(deny, "deny", count)])
        nprobe = self._nprobe if nprobe is ef is recall is None else nprobe
        settings = {"effort": _arguments.effort(nprobe, ef, recall), **limits}
        firsts = itertools.accumulate(self.counts[:-1], initial=0)
        parts = [
            _task(_search, shard, first, method, shared_queries, filters, settings)
            for shard, first in zip(self.shards, firsts, strict=True)
        ]
        sign = -1 if self.metric in SIMILARITIES else 1
        while len(parts) > 1:
            parts = [
                _task(merge, parts[at : at + _MERGED_AT_ONCE], sign)
                for at in range(0, len(parts), _MERGED_AT_ONCE)
            ]
        *offsets, distances, ids = _compute(parts)[0]
        with np.errstate(over="ignore"):
            return (*offsets, distances.astype(np.float32), ids)

    def search(
        self,
        queries: Array,
        k: int = 10,
        nprobe: int | None = None,
        allow: Allow = None,
        *,
        recall: float | None = None,
        ef: int | None = None,
        deny: Allow = None,
        radius: float | None = None,
    ) -> tuple[_Host, _Host]:
        """As `voisin.Index.search`, without `progress` and `counts`. Every shard gets all the
        queries, and the workers merge."""
        radius = None if radius is None else _arguments.real("radius", radius)
        distances, ids = self._search_shards(
            "_search", _merge_nearest, queries, nprobe, ef, recall, allow, deny, k=k, radius=radius
        )
        return distances, ids

    def search_radius(
        self,
        queries: Array,
        radius: float,
        nprobe: int | None = None,
        allow: Allow = None,
        *,
        recall: float | None = None,
        ef: int | None = None,
        deny: Allow = None,
    ) -> tuple[_Host, _Host, _Host]:
        """As `voisin.Index.search_radius`, without `progress`."""
        offsets, distances, ids = self._search_shards(
            "_search_radius", _merge_within, queries, nprobe, ef, recall, allow, deny, radius=radius
        )
        return offsets, distances, ids

    def centroids(self) -> _Host:
        """The centroids of an IVF index. All its shards have the same ones."""
        return np.asarray(_compute([_task(voisin.Index.centroids, self.shards[0])])[0])

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Has each worker write its shards to `folder`.

        Every worker must be able to reach the folder, and it must not hold an index already.
        """
        folder = os.path.abspath(folder)
        manifest = os.path.join(folder, _MANIFEST)
        if os.path.exists(manifest):
            raise FileError(
                f"{folder} holds an index already, from which workers may still recover. Save to "
                "another folder"
            )
        os.makedirs(folder, exist_ok=True)
        paths = [_shard_path(folder, number) for number in range(len(self.shards))]
        pairs = list(zip(self.shards, paths, strict=True))
        _compute([_task(voisin.Index.save, *pair) for pair in pairs])
        fingerprints = _compute([_task(_fingerprint, *pair) for pair in pairs])
        # The manifest is written last, and atomically, so a folder that has one is complete.
        with open(manifest + ".part", "w", encoding="ascii") as file:
            json.dump(
                {"version": _VERSION, "shards": fingerprints, "nprobe": self._nprobe or 0}, file
            )
            file.flush()
            os.fsync(file.fileno())
        os.replace(manifest + ".part", manifest)


def _persist(shards: list[Delayed], report: Callable[[float], object]) -> list[Delayed]:
    """Reports the share of the shards that are done. A local scheduler works during `persist`, and
    a cluster after it."""
    keys, done = {shard.key for shard in shards}, set()

    def count(key: object, *_: object) -> None:
        if key in keys:
            done.add(key)
            report(len(done) / len(keys))

    with Callback(posttask=count):
        shards = list(persist(*shards))
    distributed = sys.modules.get("distributed")
    if distributed and (futures := distributed.futures_of(shards)):
        for future in distributed.as_completed(futures):
            if future.status != "finished":
                break  # The task that reads this shard raises its error.
            count(future.key)
    return shards


def _gather(shards: list[Delayed], names: list[str], progress: Progress, doing: str) -> Index:
    with ProgressScope(progress, doing, interruptible=False) as report:
        shards = _persist(shards, report) if callable(report) else list(persist(*shards))
    counts, kinds, nprobes = zip(
        *_compute([_task(_describe, shard) for shard in shards]), strict=True
    )
    _require_alike("dimension, kind and metric", kinds, names)
    dim, spec, metric = kinds[0]
    return Index(shards, list(counts), dim, spec, metric, max(nprobes))


def _partitions(data: Any, columns: str | None) -> tuple[list[Delayed], list[str]]:
    if is_dask_collection(data):
        if columns is not None:
            raise InvalidError("columns is for files: slice the array instead")
        if getattr(data, "ndim", None) != 2 or not hasattr(data, "rechunk"):
            raise InvalidError("data: a Dask collection must be an array of (rows, dimensions)")
        blocks = (data if data.numblocks[1] == 1 else data.rechunk({1: -1})).to_delayed().ravel()
        return list(blocks), [f"partition {number}" for number in range(len(blocks))]
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InvalidError("data: give a Dask array, or a list of one or more files")
    names = [os.path.abspath(path) for path in paths]
    # With mmap, counting and sampling read little, and a file may exceed a worker's memory.
    return [_task(voisin.read_vectors, name, columns=columns, mmap=True) for name in names], names


def _columns(data: Any, first: Delayed) -> int:
    known = is_dask_collection(data) and not np.isnan(data.shape[1])
    return int((data.shape if known else _compute([_task(np.shape, first)])[0])[1])


def _samples(data: Any, parts: list[Delayed], centroids: int, seed: int) -> list[Delayed]:
    """Each partition's share of a sample from which k-means can find that many centroids."""
    known = is_dask_collection(data) and not np.isnan(data.shape[0])
    counts = np.array(data.chunks[0] if known else _compute([_task(len, part) for part in parts]))
    # The sample is no larger than the largest partition, unless k-means needs more rows.
    enough = max(counts.max(), _FEWEST_ROWS_PER_CENTROID * centroids)
    wanted = min(_MOST_ROWS_PER_CENTROID * centroids, enough, counts.sum())
    ends = [int(end) * int(wanted) // max(int(counts.sum()), 1) for end in np.cumsum(counts)]
    return [
        _task(_draw, part, int(count), (seed, number))
        for number, (part, count) in enumerate(zip(parts, np.diff(ends, prepend=0), strict=True))
    ]


def build(
    data: Any,
    spec: str = "Flat",
    metric: Metric = "l2",
    device: DeviceName = "auto",
    *,
    centroids: Array | None = None,
    seed: int = 0,
    columns: str | None = None,
    memory: Size | None = None,
    scratch: Size | None = None,
    refine_on: RefineOn = None,
    progress: Progress = False,
) -> Index:
    """Builds a shard from each partition, on the current Dask client, and waits for them all.

    Args:
        data: A Dask array, or files that `voisin.read_vectors` reads and every worker can reach.
        spec, metric, memory, scratch, refine_on: As for `voisin.Index`, for each shard. A file is
            read in one pass, so for an index of codes it may be larger than a worker's memory.
            With "Refine", that needs `refine_on="disk"`.
        device: The device name that each worker opens.
        centroids: For IVF. By default one worker finds them, from a sample of every partition.
        columns: The columns to read from each file.
        progress: True shows a bar of the shards that are done. A function is given their share.
    """
    settings = {"spec": spec, "metric": metric, "device": name_of(device), "scratch": scratch}
    settings |= {"memory": memory, "refine_on": refine_on}
    parts, names = _partitions(data, columns)
    empty = _create(_columns(data, parts[0]), settings | {"device": "cpu"})
    centroids = None if centroids is None else on_host(centroids, "centroids")
    entries = _CODEBOOK_ENTRIES if re.search("PQ|QT_", empty.spec) else 0
    trained, seed = None, _arguments.seed(seed)
    if centroids is not None and not entries:
        empty.train(centroids=centroids)
        trained = _saved(empty)
    elif not empty.trained:
        samples = _samples(data, parts, max(empty.lists, entries, 1), seed)
        [trained] = _compute([_task(_train, samples, names, centroids, settings, seed)])
    # The training goes into the graph as a value and not as a task. If Dask reran it on another
    # device to rebuild a shard, it could get different centroids.
    shared = None if trained is None else _constant(trained)
    pairs = zip(parts, names, strict=True)
    shards = [_task(_build, part, shared, settings, name) for part, name in pairs]
    return _gather(shards, names, progress, "building")


def load(
    folder: str | os.PathLike[str],
    device: DeviceName = "auto",
    *,
    mmap: bool = False,
    memory: Size | None = None,
    scratch: Size | None = None,
    refine_on: RefineOn = None,
    progress: Progress = False,
) -> Index:
    """Loads a folder from `Index.save` onto the current client's workers, in any number.

    With `mmap`, the workers search the files in place as `voisin.load` does, and "auto" is the CPU.
    The other arguments are as for `build`.
    """
    folder = os.path.abspath(folder)
    path = os.path.join(folder, _MANIFEST)
    try:
        with open(path, encoding="ascii") as file:
            manifest = json.load(file)
        if manifest["version"] != _VERSION or not manifest["shards"]:
            raise ValueError(f"it is not of version {_VERSION}, or lists no shard")
        fingerprints = list(manifest["shards"])
        nprobe = _arguments.integer("nprobe", manifest["nprobe"], 0)
    except FileNotFoundError:
        raise MissingFileError(f"{path} is missing: no save to that folder has ended") from None
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"{path}: not the manifest of an index: {error}") from None
    names = [_shard_path(folder, number) for number in range(len(fingerprints))]
    where = "cpu" if mmap and name_of(device) == "auto" else name_of(device)
    options = {"mmap": mmap, "memory": memory, "scratch": scratch, "refine_on": refine_on}
    shards = [_task(voisin.load, name, where, **options) for name in names]
    index = _gather(shards, names, progress, "loading")
    found = _compute([_task(_fingerprint, *pair) for pair in zip(index.shards, names, strict=True)])
    for name, fingerprint, listed in zip(names, found, fingerprints, strict=True):
        if fingerprint != listed:
            raise FormatError(f"{name} is not the shard that {_MANIFEST} lists there")
    index._nprobe = nprobe or None
    return index
