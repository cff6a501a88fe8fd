"""`IndexState`, the base class of `voisin.Index`: its C handle, its properties, and the methods
that read its contents."""

import itertools
import operator
import os
import re
import threading
import weakref
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from voisin import _arguments, _native
from voisin._arguments import (
    LARGEST_ID,
    METRICS,
    REFINE_ON,
    SMALLEST_ID,
    SPLITS,
    Metric,
    RefineOn,
    Size,
    Split,
)
from voisin._call import Call, host_output
from voisin._devices import Device
from voisin._errors import InvalidError
from voisin._frameworks import INT64, Array, as_array
from voisin._tracing import untraced


class Info(NamedTuple):
    """The fields of `voisin_index_info`, in the order in which `index_describe` returns them."""

    spec: str
    dim: int
    metric: int
    routing: int
    type: int
    trained: bool
    positional: bool
    lists: int
    nprobe: int
    rows: int
    next_id: int
    bytes: int
    split: int
    residual: bool
    picks_nprobe: bool
    recall: float
    refine_on: int
    host_bytes: int
    degree: int
    ef: int
    aim: float
    layout: str


_TYPE, _ROWS, _NEXT_ID = map(Info._fields.index, ("type", "rows", "next_id"))


class RuntimeOptions(NamedTuple):
    """The settings that are not saved in an index file, as C values. 0 is the default."""

    scratch: int = 0
    split: int = 0

    def override(self, scratch: Size | None, split: Split) -> "RuntimeOptions":
        return RuntimeOptions(
            _arguments.size("scratch", scratch) or self.scratch,
            _arguments.choice("split", split, SPLITS) or self.split,
        )


DEFAULT_OPTIONS = RuntimeOptions()


class IndexHandle(NamedTuple):
    """A C index and its device. They are one value so that a thread can replace both at once."""

    native: "_native.Index"
    device: Device


class DeviceChoiceLock:
    """Held by the first `add` or `train` of an index that has not chosen its device yet. Each
    process has its own lock, because a forked child lacks the thread that would release its
    parent's."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def lock(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())


# Every index, by a key that PyTorch's operators can take in its place.
open_indexes: "weakref.WeakValueDictionary[int, IndexState]" = weakref.WeakValueDictionary()
_keys = itertools.count(2)  # PyTorch's compiler treats 0 and 1 as special.


class IndexState:
    def _adopt(self, handle: "_native.Index", device: Device, options: RuntimeOptions) -> None:
        self._handle = IndexHandle(handle, device)
        self._options = options
        self._key = next(_keys)
        open_indexes[self._key] = self
        self._device_choice: DeviceChoiceLock | None = None  # None once the device is chosen.
        info = self._info()
        self._dim, self._metric = info.dim, METRICS[info.metric]
        self._is_graph = info.degree > 0
        self._bits = self._metric == "hamming"
        self._columns = info.dim // 8 if self._bits else info.dim

    def _info(self) -> Info:
        return Info(*_native.index_describe(self._handle.native))

    def _rows_and_next_id(self) -> tuple[int, int]:
        fields = _native.index_describe(self._handle.native)
        return fields[_ROWS], fields[_NEXT_ID]

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def spec(self) -> str:
        return self._info().spec

    @property
    def layout(self) -> str:
        """The spec that an "Auto" index has chosen for now. For any other index, its `spec`."""
        return self._info().layout

    @property
    def recall(self) -> float:
        """What searches aim at, unless they or the index have an `nprobe` or an `ef`. Setting it
        ends the index's. Copies and files keep it.

        It is a share of what a search of every stored row would find. For codes without "Refine",
        that search itself misses true neighbours, so the true recall is lower than this."""
        return self._info().aim

    @recall.setter
    def recall(self, recall: float | None) -> None:
        _native.index_set_recall(self._handle.native, _arguments.effort(None, None, recall)[2])

    @property
    def device(self) -> str:
        """The name of the index's device. Several names are separated by commas."""
        return ",".join(member.name for member in self._handle.device.members)

    @property
    def split(self) -> Split:
        """How the index is now spread over several devices, or None if it is on one."""
        return SPLITS[self._info().split]

    @property
    def refine_on(self) -> RefineOn:
        """Where the index keeps the whole rows of its "Refine", or None if it has none."""
        return REFINE_ON[self._info().refine_on]

    @property
    def trained(self) -> bool:
        """Whether rows can be added. Only IVF, RaBitQ, SQ8 and PQ need training."""
        return self._info().trained

    @property
    def lists(self) -> int:
        """The number of IVF lists, or 0 for other kinds of index."""
        return self._info().lists

    @property
    def nprobe(self) -> int:
        """How many IVF lists a search probes by default. Copies and files keep this setting.

        Until you set it, or after you set it to None, the index probes as many lists as each search
        needs for a recall of 0.95. Reading it then gives the number used for k = 10."""
        return self._info().nprobe

    @nprobe.setter
    def nprobe(self, nprobe: int | None) -> None:
        if not self.lists and self.spec != "Auto":
            instead = "its effort is ef" if self._is_graph else "it searches every row"
            raise InvalidError(f"a {self.spec} index has no nprobe: {instead}")
        lists = 0 if nprobe is None else _arguments.integer("nprobe", nprobe)
        _native.index_set_nprobe(self._handle.native, lists)

    @property
    def ef(self) -> int:
        """How many rows a graph's search keeps by default. Copies and files keep this setting.

        Until you set it, or after you set it to None, the index keeps as many as each search needs
        for a recall of 0.95. Reading it then gives the number used for k = 10, or 0 if the index
        scans every row, as a small one does and as any does on a GPU."""
        return self._info().ef

    @ef.setter
    def ef(self, ef: int | None) -> None:
        if not self._is_graph and self.spec != "Auto":
            raise InvalidError(f"a {self.spec} index has no ef, which is for a graph")
        _native.index_set_ef(self._handle.native, _arguments.effort(None, ef, None)[1])

    @property
    def expected_recall(self) -> float | None:
        """The recall that the index has measured at k = 10 and its `nprobe` or `ef`, for queries
        that resemble its rows. None if it is unknown: while those are set, and for codes without
        `Refine`.
        """
        return self._info().recall or None

    @property
    def next_id(self) -> int:
        """The id that the next row gets if it is added without one. Unless you set it, it is above
        every id that the index has held."""
        return self._info().next_id

    @next_id.setter
    def next_id(self, next_id: int) -> None:
        _native.index_set_next_id(self._handle.native, _arguments.integer("next_id", next_id, 0))

    @property
    def nbytes(self) -> int:
        """The bytes of device memory that the index holds, not counting search scratch."""
        return self._info().bytes

    @property
    def host_nbytes(self) -> int:
        """The bytes of whole rows that the index keeps on disk or, on a GPU, in host memory or a
        mapped file, and of a GPU's graph. `nbytes` does not count them."""
        return self._info().host_bytes

    def __len__(self) -> int:
        return self._info().rows

    def __sizeof__(self) -> int:
        in_memory = self.host_nbytes if self.refine_on == "host" else 0
        return object.__sizeof__(self) + self.nbytes + in_memory

    def __repr__(self) -> str:
        return (
            f"<voisin.Index {self.spec}, {self.metric}: {len(self):,} rows of {self.dim} "
            f"on {self.device}>"
        )

    @untraced
    def fetch(self, ids: Array, *, newest: bool = False) -> Array:
        """The stored row of each id. An unknown id is an error. Of several rows that have an id,
        it gives the oldest, or with `newest` the newest. An index of RaBitQ or SQ8 codes without
        "Refine" gives the decoded rows, which only approximate those that were added.

        The result has the shape of `ids` plus one axis, so you can pass the ids from a search. The
        -1 of a missing result gives a row of NaN, or for "hamming" of zeros.
        """
        ids = as_array(ids, "ids")[1]
        handle, device = self._handle
        call = Call(device)
        view = call.ids(ids, "ids")
        stored = _native.index_describe(handle)[_TYPE]
        rows, row_view = call.output((view[1], self._columns), stored)
        _native.index_fetch(handle, view, row_view, None, call.stream, newest)
        rows = call.result(rows)
        return rows if getattr(ids, "ndim", 1) == 1 else rows.reshape(*ids.shape, self._columns)

    def _positions(self, ids: NDArray[np.int64], newest: bool = False) -> NDArray[np.int64]:
        """The position of the oldest or the newest row that has each id, or -1."""
        handle, device = self._handle
        call = Call(device)
        positions, view = call.output(ids.shape, INT64)
        if len(ids):
            _native.index_fetch(handle, call.ids(ids, "ids"), None, None, None, newest, view)
        return np.asarray(positions)

    @untraced
    def contains(self, ids: Array) -> Array:
        """Whether a row has each of the ids, as booleans in the shape of `ids`."""
        ids = as_array(ids, "ids")[1]
        handle, device = self._handle
        call = Call(device)
        view = call.ids(ids, "ids")
        found = np.zeros(max(view[1], 1), np.uint8)
        _native.index_fetch(handle, view, None, _native.numpy_view(found), call.stream)
        return call.result(found[: view[1]].view(bool).reshape(tuple(getattr(ids, "shape", [-1]))))

    def __contains__(self, id: SupportsIndex) -> bool:
        number = operator.index(id)
        return SMALLEST_ID <= number <= LARGEST_ID and bool(self.contains([number])[0])

    def _export(self, part: int, first: int, count: int | None) -> NDArray[Any]:
        """`part` is 0 for rows, 1 for ids, 2 for list numbers and 3 for centroids."""
        info = self._info()
        total, spare = info.rows, 0
        # Another thread may add or remove rows meanwhile. The export returns the row count that it
        # saw, and is repeated if the output had the wrong size for that count.
        while True:
            first = _arguments.integer("first", first, 0, total)
            left = total - first
            capacity = (
                left + spare if count is None else _arguments.integer("count", count, 0, left)
            )
            rows, column = (capacity, self._columns), (capacity,)
            shape = (rows, column, column, (info.lists, info.dim))[part]
            array, view = host_output(shape, INT64 if len(shape) == 1 else info.type)
            views: list[Any] = [view if other == part else None for other in range(4)]
            total = _native.index_export(self._handle.native, first, capacity, *views)
            if count is None and first <= total <= first + capacity:
                return array[: total - first]
            if count is not None and first + capacity <= total:
                return array
            spare = 2 * max(spare, total - first - left)

    def rows(self, first: int = 0, count: int | None = None) -> NDArray[Any]:
        """A copy on the host of `count` stored rows, from position `first`. The oldest is at 0."""
        return self._export(0, first, count)

    def ids(self, first: int = 0, count: int | None = None) -> NDArray[np.int64]:
        """The ids of `rows(first, count)`."""
        return self._export(1, first, count)

    def labels(self, first: int = 0, count: int | None = None) -> NDArray[np.int64]:
        """The IVF list that each of `rows(first, count)` is in."""
        return self._export(2, first, count)

    def centroids(self) -> NDArray[np.floating[Any]]:
        """A copy on the host of a trained IVF index's centroids."""
        return self._export(3, 0, 0)

    def _centre(self) -> NDArray[np.float32]:
        """Of a trained PlainRaBitQ index without lists, as one row."""
        centre = np.empty((1, self._dim), np.float32)
        _native.index_export(
            self._handle.native, 0, 0, None, None, None, _native.numpy_view(centre)
        )
        return centre

    def codebook(self) -> NDArray[np.float32]:
        """A copy on the host of a trained PQ index's codebook. It has a row for each value of a
        code, which is that entry of every part, side by side."""
        bits = re.search(r"PQ\d+x(\d)", self.spec)
        rows = 2 if "QT_" in self.spec else 1 << int(bits[1] if bits else 8)
        entries = np.empty((rows, self._dim), np.float32)
        _native.index_export_codes(self._handle.native, None, _native.numpy_view(entries))
        return entries

    def _codes(self, size: int) -> NDArray[np.uint8]:
        """The rows of an index with a codebook, as codes of `size` bytes."""
        codes = np.empty((len(self), size), np.uint8)
        if len(codes):
            _native.index_export_codes(self._handle.native, _native.numpy_view(codes), None)
        return codes
