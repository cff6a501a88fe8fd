"""`voisin.Index`, with the methods that change, search, copy and save it, and `voisin.load`."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from voisin import _arguments, _files, _native
from voisin._arguments import METRICS, REFINE_ON, ROUTINGS, Metric, RefineOn, Size, Split
from voisin._call import LONG_WORK, Call, add_plainly, place_of, search_plainly, search_work
from voisin._devices import Device, DeviceName, default_name, open_device
from voisin._errors import DeviceError, InvalidError
from voisin._filter import Allow, Filter, allowed, is_id_matrix
from voisin._frameworks import FLOAT32, FLOAT64, INT64, TYPES, Array, as_array, wrap_host_memory
from voisin._progress import Progress, ProgressScope
from voisin._search import Counts, add_counts, wants_counts
from voisin._state import DEFAULT_OPTIONS, DeviceChoiceLock, IndexHandle, IndexState, RuntimeOptions
from voisin._tracing import is_tensor, untraced

_Result = TypeVar("_Result")

_FORMATS = (None, "voisin", "faiss")
_MOST_ROWS = 2**31 - 1


class FaissDetails(NamedTuple):
    """What a FAISS file says beyond the index in it: see `voisin_origin`."""

    direct_map: int = 0
    fast_scan: bool = False
    quantizer_m: int = 0
    quantizer_ef: int = 0


NO_DETAILS = FaissDetails()


class Index(IndexState):
    """Rows kept on a device, ready to be searched many times.

    Any number of threads may search one index. A change that fails or is interrupted leaves the
    index as it was.

    Args:
        dim: The number of dimensions. For "hamming" it counts bits, and is a multiple of 8.
        spec: "Auto" chooses among the others as it grows, and needs no training.
            "Flat" is exact. "IVF1024,Flat" must be trained; it divides the rows into 1,024 lists,
            and a query probes `nprobe` of them. "SQfp16" and "IVF1024,SQfp16" store float16.
            "IVF1024_Spill,Flat" puts each row in a second list too, so that fewer need probing.
            "Graph32" gives each row 32 edges, and is meant for single queries on a CPU.
            "RaBitQ4" stores 4 bits for each dimension, or 1, 2 or 8, "SQ8" stores 8, and "PQ32"
            stores 32 bytes a row. These must be trained, may follow "IVF1024,", and give estimated
            distances. With ",Refine(Flat)" or ",Refine(SQfp16)" after them, the index also keeps
            whole rows, and reranks from those.
        metric: "l2" is the squared distance, and "euclidean" the distance itself. "ip" and "cosine"
            are similarities. "hamming" counts the bits that differ between rows of packed uint8.
        device: One device or several. By default, the device that holds the first array given to
            `train` or `add`.
        recall: What the searches of an approximate index aim at. The default is 0.95. Codes
            without "Refine" lose more neighbours than this allows for: see `Index.recall`.
        split: On several devices, "replicas" each hold all the rows and divide the queries, and
            "shards" divide the rows. The default is replicas for as long as the rows fit.
        memory: The most memory to use on each device, such as "700M".
        scratch: The most temporary memory for one search. The default is 256 MiB.
        routing: For IVF, the metric that assigns rows and queries to lists, if not `metric`.
        residual: For "IVF,SQfp16", whether to store each row as its difference from its centroid.
            The default is True only if lists are assigned by "l2". Other centroids have unit
            length, and subtracting one from a much shorter row would lose the row's precision.
        refine_on: Where the whole rows of "Refine" are: on the "device", by default; in a GPU's
            "host" memory; or on "disk", in a temporary file in TMPDIR or /var/tmp. Only rows on
            the device count against `memory`.
    """

    _reserved = 0  # For an index that moves to the device of its first rows.

    def __init__(
        self,
        dim: int,
        spec: str = "Flat",
        metric: Metric = "l2",
        device: DeviceName | None = None,
        *,
        recall: float | None = None,
        split: Split = None,
        memory: Size | None = None,
        scratch: Size | None = None,
        routing: Literal["l2", "ip"] | None = None,
        residual: bool | None = None,
        refine_on: RefineOn = None,
    ) -> None:
        settings = (
            _arguments.integer("dim", dim),
            _arguments.text("spec", spec),
            _arguments.choice("metric", metric, METRICS),
            _arguments.choice("routing", routing, ROUTINGS),
            _arguments.choice("residual", residual, (None, False, True)),
            _arguments.choice("refine_on", refine_on, REFINE_ON),
        )
        options = DEFAULT_OPTIONS.override(scratch, split)
        opened = open_device(device, _arguments.size("memory", memory))
        self._adopt(_native.index_create(opened.handle, *settings, *options), opened, options)
        self._device_choice = DeviceChoiceLock() if device is None else None
        if recall is not None:
            self.recall = recall

    @untraced
    def _change_with_data(self, x: Array, change: Callable[[IndexHandle], _Result]) -> _Result:
        """Runs `change`, which reads the array `x`. If the index has not chosen its device yet,
        the change is made on the device of `x`, and the index stays there if it succeeds."""
        choice = self._device_choice
        if choice is None:
            return change(self._handle)
        with choice.lock():
            target = self._handle
            name = default_name(place_of(x))
            if self._device_choice is not None and name != target.device.name:
                device = open_device(name, target.device.budget)
                handle = _native.index_copy(target.native, device.handle, 0, *self._options, None)
                target = IndexHandle(handle, device)
                if self._reserved:
                    _native.index_reserve(handle, self._reserved)
            result = change(target)
            self._handle, self._device_choice = target, None
            return result

    def train(
        self,
        x: Array | None = None,
        *,
        centroids: Array | None = None,
        codebook: Array | None = None,
        rounds: int = 10,
        seed: int = 0,
        progress: Progress = False,
    ) -> None:
        """Finds the centroids of an empty IVF index by k-means on `x`, or takes `centroids`.

        RaBitQ and SQ8 codes without IVF have one centroid, the mean, which they are relative to.
        PQ finds its codebook from `x` too, or takes one that `codebook()` gave.
        Other kinds of index need no training: for them, this only checks the arguments.
        """
        data = next((given for given in (x, centroids, codebook) if given is not None), None)
        if data is None:
            raise InvalidError("train takes either rows or centroids")
        settings = _arguments.integer("rounds", rounds), _arguments.seed(seed)

        def change(target: IndexHandle) -> None:
            call = Call(target.device)
            rows = None if x is None else call.rows(x, "x")
            given = None if centroids is None else call.rows(centroids, "centroids")
            entries = None if codebook is None else call.rows(codebook, "codebook")
            with ProgressScope(progress, "training") as callback:
                _native.index_train(
                    target.native, rows, given, entries, *settings, call.stream, callback
                )

        self._change_with_data(data, change)

    def _add_codes(self, codes: Array, ids: Array | None, lists: Array) -> None:
        """Adds rows that are encoded already, to the lists given. The arrays are NumPy's."""
        labels = lists.astype("int32").tobytes()

        def change(target: IndexHandle) -> None:
            call = Call(target.device)
            view = None if ids is None else call.ids(ids, "ids")
            rows = call.rows(codes, "codes")
            _native.index_add_codes(target.native, rows, view, labels)

        if len(codes):
            self._change_with_data(codes, change)

    def tune(self, queries: Array | None, *, progress: Progress = False) -> None:
        """Has the index measure its recall with these queries, now and as it changes.

        Use it if your queries are unlike the rows, as questions are unlike documents. It takes at
        least 100, and keeps up to 256, in copies and files too. With None the index goes back to
        measuring with its own rows. It ends any setting of `nprobe` or `ef`.
        """

        def change(target: IndexHandle) -> None:
            call = Call(target.device)
            view = None if queries is None else call.rows(queries, "queries", self._dim)
            with ProgressScope(progress, "tuning") as callback:
                _native.index_tune(target.native, view, call.stream, callback)

        if queries is None:
            change(self._handle)
        else:
            self._change_with_data(queries, change)

    def add(self, x: Array, ids: Array | None = None, *, progress: Progress = False) -> Array:
        """Copies the rows of `x` into the index, and returns their ids. If the call fails, no row
        is added.

        Args:
            ids: One for each row: any int64 but -1. They may repeat. By default they count on from
                `next_id`, which is above every id that the index has held.
        """
        if type(x) is np.ndarray and x.ndim == 2 and progress is False:
            # Made first, so that nothing can run out of memory once the rows are in.
            numbers = np.arange(len(x), dtype=np.int64) if ids is None else ids
            first = self._add_plainly(x, ids)
            if first is not None:
                if first and ids is None:
                    numbers += first
                return numbers
        given = None if ids is None else as_array(ids, "ids")[1]

        def change(target: IndexHandle) -> Array:
            call = Call(target.device)
            rows = call.rows(x, "x", self._columns, self._bits)
            view = None if given is None else call.ids(given, "ids")
            result = call.arange(rows[1]) if given is None else given
            with ProgressScope(progress, "adding") as callback:
                first = _native.index_add(target.native, rows, view, False, call.stream, callback)
            if given is None and first:
                result += first
            return result

        return self._change_with_data(x, change)

    def _add_plainly(self, x: Array, ids: Array | None, replaces: bool = False) -> int | None:
        if self._device_choice is not None or type(x) is not np.ndarray:
            return None
        return add_plainly(self._handle.native, x, ids, replaces)

    def _append(self, x: Array, ids: Array | None = None) -> None:
        """`add`, for a caller that does not need the ids."""
        if self._add_plainly(x, ids) is None:
            self.add(x, ids)

    def upsert(self, x: Array, ids: Array, *, progress: Progress = False) -> int:
        """Adds the rows, and removes the older rows that have their ids. Returns the number of
        those. It is one change, so no search sees an id missing or twice. The ids must all differ.
        """
        plain = progress is False and ids is not None
        if plain and (replaced := self._add_plainly(x, ids, True)) is not None:
            return replaced

        def change(target: IndexHandle) -> int:
            call = Call(target.device)
            rows, view = call.rows(x, "x", self._columns, self._bits), call.ids(ids, "ids")
            with ProgressScope(progress, "upserting") as callback:
                return _native.index_add(target.native, rows, view, True, call.stream, callback)

        return self._change_with_data(x, change)

    def reserve(self, rows: int) -> None:
        """Takes the memory for `rows` rows in all, and keeps it when rows are removed. An IVF
        index must be trained first."""
        _native.index_reserve(self._handle.native, _arguments.integer("rows", rows, 0))
        self._reserved = rows

    @untraced
    def remove(self, ids: Array | Filter, *, renumber: bool = False) -> int:
        """Removes every row that has one of the ids, and returns the number removed.

        Args:
            renumber: Afterwards each row's id is its position.
        """
        handle, device = self._handle
        call = Call(device)
        chosen = Filter(ids)._handle if isinstance(ids, (Filter, range)) else call.ids(ids, "ids")
        return _native.index_remove(handle, chosen, renumber, call.stream)

    def reset(self) -> None:
        """Removes every row. Ids count from 0 again, and the training stays."""
        _native.index_reset(self._handle.native)
        self._reserved = 0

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
        progress: Progress = False,
        counts: Counts | None = None,
    ) -> tuple[Array, Array]:
        """The `k` best rows for each query, as (distances, ids), best first.

        A missing result is id -1 at an infinite distance. With PyTorch or CuPy arrays on the
        index's GPU, the search is queued on the current stream like any other operation. It waits,
        however, if it has `deny`, a `Filter`, or a filter for each query, or if the index has
        "Refine".

        Args:
            nprobe: For IVF, how many lists to probe. The default is the index's `nprobe` if that
                is set, and otherwise enough lists for a recall of 0.95.
            recall: The recall to aim at, in place of `nprobe` or `ef`. With 1 the search is exact,
                on every index that keeps whole rows. On codes without "Refine" it only chooses
                `nprobe`, and the true recall is lower.
            ef: For a graph, how many of the nearest rows so far its walk keeps.
            allow: Only rows with these ids are searched. Give ids, a `range` or a `Filter`. To
                filter each query differently, give a list with one of those or None for each
                query, or a matrix with one row of ids for each, padded with -1. For lists with no
                `nprobe`, a `Filter` is much faster than ids on the GPU, which probe every list.
            deny: Rows with these ids are not searched. It takes the same forms as `allow`.
            radius: Results must be nearer than this, or more similar. The others are missing. It is
                in the metric's units, so it is a squared distance for "l2".
            progress: True shows a bar. A function is called with the fraction done, from 0 to 1.
            counts: A `Counts` to add this search's work to. The call then waits for the GPU.
        """
        radius = None if radius is None else _arguments.real("radius", radius)
        effort = _arguments.effort(nprobe, ef, recall)
        if allow is deny is counts is None and progress is False and "torch" not in sys.modules:
            found = search_plainly(self._handle[0], queries, k, radius, effort, FLOAT32)
            if found:
                return found
        if is_tensor(queries):
            import voisin._torch_index as ops

            return ops.search(self, queries, k, radius, effort, allow, deny, progress, counts)
        return self._search(queries, k, effort, allow, deny, progress, FLOAT32, counts, radius)

    @untraced
    def _search(
        self,
        queries: Array,
        k: int,
        effort: "_native.Effort",
        allow: Allow,
        deny: Allow,
        progress: Progress,
        distance_type: int,
        counts: Counts | None = None,
        radius: float | None = None,
        compiled: bool = False,
    ) -> tuple[Array, Array]:
        k = _arguments.integer("k", k)
        handle, device = self._handle
        if allow is deny is counts is None and progress is False:
            found = search_plainly(handle, queries, k, radius, effort, distance_type)
            if found:
                return found
        call = Call(device)
        query_view = call.rows(queries, "queries", self._columns, self._bits)
        if deny is None and is_id_matrix(allow, query_view[1]):
            passing: _native.Allowed = call.id_matrix(allow)
        else:
            passing = allowed(allow, deny, query_view[1], call.ids)
        call.queued &= passing is None or isinstance(passing, tuple)
        distances, distance_view = call.output((query_view[1], k), distance_type)
        ids, id_view = call.output((query_view[1], k), INT64)
        counting = wants_counts(counts, call)
        interruptible = not call.queued or (
            not call.captured and self._is_long(query_view[1], k, effort)
        )
        with ProgressScope(progress, "searching", interruptible) as callback:
            totals = _native.index_search(
                handle,
                query_view,
                k,
                radius,
                effort,
                passing,
                distance_view,
                id_view,
                call.stream,
                callback,
                counting,
            )
        call.hold_or_wait(compiled)
        add_counts(counts, totals)
        return call.result(distances), call.result(ids)

    def _is_long(self, queries: int, k: int, effort: "_native.Effort") -> bool:
        if queries * self._dim * _MOST_ROWS <= LONG_WORK:
            return False
        info = self._info()
        nprobe, _, recall = effort
        part = min(1, (nprobe or info.nprobe) / info.lists) if info.lists and recall < 1 else 1
        return search_work(queries, int(info.rows * part), info.dim, k, self._metric) > LONG_WORK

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
        progress: Progress = False,
    ) -> tuple[Array, Array, Array]:
        """Every row within `radius` of each query, as (offsets, distances, ids).

        Query `q` has the results `offsets[q]:offsets[q + 1]`, best first. A row's distance, which
        for "l2" is squared, must be below `radius`. A similarity must be above it. The other
        arguments are as for `search`.
        """
        effort = _arguments.effort(nprobe, ef, recall)
        return self._search_radius(queries, radius, effort, allow, deny, progress, FLOAT32)

    @untraced
    def _search_radius(
        self,
        queries: Array,
        radius: float,
        effort: "_native.Effort",
        allow: Allow,
        deny: Allow,
        progress: Progress,
        distance_type: int,
    ) -> tuple[Array, Array, Array]:
        radius = _arguments.real("radius", radius)
        handle, device = self._handle
        call = Call(device)
        query_view = call.rows(queries, "queries", self._columns, self._bits)
        passing = allowed(allow, deny, query_view[1], call.ids)
        on_device = call.gpu_outputs and len(device.members) == 1
        with ProgressScope(progress, "searching") as callback:
            owner, count, offsets, distances, ids = _native.index_search_radius(
                handle,
                query_view,
                radius,
                effort,
                passing,
                distance_type == FLOAT64,
                on_device,
                call.stream,
                callback,
            )
        starts = call.result(wrap_host_memory(owner, offsets, "int64", (query_view[1] + 1,)))
        if on_device:
            out_distances, distance_view = call.output((count,), distance_type)
            out_ids, id_view = call.output((count,), INT64)
            _native.matches_copy(owner, distance_view, id_view, call.stream)
            return starts, call.result(out_distances), call.result(out_ids)
        return (
            starts,
            call.result(wrap_host_memory(owner, distances, TYPES[distance_type], (count,))),
            call.result(wrap_host_memory(owner, ids, "int64", (count,))),
        )

    def copy(
        self,
        device: DeviceName | None = None,
        *,
        split: Split = None,
        memory: Size | None = None,
        scratch: Size | None = None,
        refine_on: RefineOn = None,
        progress: Progress = False,
    ) -> "Index":
        """A new index with the same training, rows, ids and settings.

        By default the copy is on the same device. The other arguments are as for `Index`.
        """
        handle, own = self._handle
        budget = _arguments.size("memory", memory) or (own.budget if device is None else 0)
        opened = open_device(own.name if device is None else device, budget)
        options = self._options.override(scratch, split)
        holder = _arguments.choice("refine_on", refine_on, REFINE_ON)
        with ProgressScope(progress, "copying") as callback:
            made = _native.index_copy(handle, opened.handle, holder, *options, callback)
        copy = Index.__new__(Index)
        copy._adopt(made, opened, options)
        if device is None and self._device_choice is not None:
            copy._device_choice = DeviceChoiceLock()
        return copy

    def __copy__(self) -> "Index":
        return self.copy()

    def __deepcopy__(self, _: object) -> "Index":
        return self.copy()

    def save(
        self,
        file: _files.File,
        *,
        format: Literal["voisin", "faiss"] | None = None,
        derived: bool = True,
        progress: Progress = False,
    ) -> None:
        """Writes the index to a path or an open binary file.

        If saving to a path fails, an existing file there is left intact.

        Args:
            format: By default "faiss" for a name that ends in ".faiss", and otherwise "voisin".
            derived: False leaves out what only `load(mmap=True)` uses. The file is then about a
                fifth smaller, and is saved sooner.
        """
        self._save(file, _arguments.choice("format", format, _FORMATS), 0, progress, derived)

    def _save(
        self,
        file: _files.File,
        format: int,
        id_map: int,
        progress: Progress,
        derived: bool = True,
        details: FaissDetails = NO_DETAILS,
    ) -> None:
        name, write = _files.sink(file)
        with ProgressScope(progress, "saving") as callback:
            _native.index_save(
                self._handle.native, name, write, format, id_map, details, derived, callback
            )

    def _load(
        self,
        file: _files.File | _files.InMemory,
        device: Device,
        options: RuntimeOptions = DEFAULT_OPTIONS,
        progress: Progress = False,
        mmap: bool = False,
        refine_on: RefineOn = None,
    ) -> tuple[int, FaissDetails, bool]:
        """Initialises `self` from a saved index. Returns the file's `voisin_id_map` and
        details, and whether the file is mapped."""
        holder = _arguments.choice("refine_on", refine_on, REFINE_ON)
        name, read = (
            (b"the stream", _native.numpy_view(file.bytes))
            if isinstance(file, _files.InMemory)
            else _files.source(file)
        )
        with ProgressScope(progress, "loading") as callback:
            handle, id_map, details, mapped = _native.index_load(
                device.handle, name, read, holder, *options, mmap, callback
            )
        self._adopt(handle, device, options)
        return id_map, FaissDetails(*details), mapped

    def __getstate__(self) -> dict[str, Any]:
        content = io.BytesIO()
        self.save(content, derived=False)
        device = self._handle.device
        return {
            "content": content.getvalue(),
            "device": device.name if self._device_choice is None else None,
            "memory": device.budget,
            "layout": tuple(self._options),
            "refine_on": self.refine_on,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            device = open_device(state["device"], state["memory"])
        except DeviceError as error:
            warnings.warn(f"a pickled index is loaded on the CPU, since {error}", stacklevel=2)
            device = open_device("cpu")
        options = RuntimeOptions(*state["layout"])
        content = _files.InMemory(state["content"])
        self._load(content, device, options, refine_on=state.get("refine_on"))
        if state["device"] is None:
            self._device_choice = DeviceChoiceLock()


def load(
    file: _files.File,
    device: DeviceName | None = None,
    *,
    mmap: bool = False,
    split: Split = None,
    memory: Size | None = None,
    scratch: Size | None = None,
    refine_on: RefineOn = None,
    progress: Progress = False,
) -> Index:
    """Reads an index in Voisin's format or FAISS's, from a path or an open binary file.

    Args:
        device: Where to load the index; by default, the CPU. Any file loads on any device.
        mmap: Searches the file in place, on the CPU. Processes then share its memory, and it may
            be larger than memory. Its rows are not checked: see `verify`. Changing the index never
            changes the file. Saving to the same path is safe, but nothing may write into the file
            while the index lives: if it shrinks, the process is killed. One GPU can map an index
            that has "Refine": the codes are copied to the GPU, and the whole rows stay in the file.
        split, memory, scratch: As for `Index`.
        refine_on: As for `Index`. By default, as it was for the index that was saved, with "host"
            for "disk".
    """
    name = "cpu" if mmap and device in (None, "auto") else device
    opened = open_device(name, _arguments.size("memory", memory))
    index = Index.__new__(Index)
    options = DEFAULT_OPTIONS.override(scratch, split)
    *_, mapped = index._load(file, opened, options, progress, mmap, refine_on)
    if mmap and not mapped:
        warnings.warn(
            "the index was loaded and not mapped: mmap needs the CPU alone, or one GPU and Refine, "
            "and the path of a file in FAISS's format or in version 2 of Voisin's",
            stacklevel=2,
        )
    return index
