"""As much of libvoisin as the benchmark needs, through ctypes."""

import ctypes as c
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

METRICS = {"l2": 0, "ip": 1, "cosine": 2}
TYPES: dict[np.dtype[Any], int] = {np.dtype("f4"): 1, np.dtype("f8"): 2, np.dtype("i8"): 8}


def struct(reserved: int = 0, **fields: Any) -> Any:
    tail = [("reserved", c.c_uint64 * reserved)] if reserved else []
    return type("Struct", (c.Structure,), {"_fields_": [*fields.items(), *tail]})


Pointer, Size, Count = c.c_void_p, c.c_size_t, c.c_int64
Array = struct(
    type=c.c_int, rows=Count, cols=Count, stride=Size, data=Pointer, buffer=Pointer, offset=Size
)
Range = struct(buffer=Pointer, offset=Size, size=Size)
DeviceInfo = struct(name=c.c_char * 32, model=c.c_char * 128, image=c.c_char * 32)
DeviceParams = struct(8, memory_budget=Size, threads=c.c_int, native_context=Pointer)
BufferParams = struct(4, size=Size, flags=c.c_uint32, stream=Pointer)
IndexParams = struct(
    16, dim=Count, spec=c.c_char_p, metric=c.c_int, routing=c.c_int, nprobe=Count, scratch=Size
)
AddParams = struct(16, rows=Array, ids=Array, stream=Pointer, progress=Pointer * 2)
SearchParams = struct(
    16,
    queries=Array,
    k=Count,
    ids=Array,
    distances=Array,
    nprobe=Count,
    allow=Array,
    stream=Pointer,
    progress=Pointer * 2,
)
KnnParams = struct(
    16,
    base=Array,
    queries=Array,
    k=Count,
    ids=Array,
    distances=Array,
    metric=c.c_int,
    exclude_self=c.c_bool,
    stream=Pointer,
    progress=Pointer * 2,
)
TrainParams = struct(
    16,
    rows=Array,
    centroids=Array,
    rounds=Count,
    seed=c.c_uint64,
    stream=Pointer,
    progress=Pointer * 2,
)
KmeansParams = struct(
    16,
    points=Array,
    k=Count,
    rounds=Count,
    seed=c.c_uint64,
    metric=c.c_int,
    start=Array,
    centroids=Array,
    labels=Array,
    objective=c.POINTER(c.c_double),
    history=Pointer,
    stream=Pointer,
    progress=Pointer * 2,
)
# A call that searches and waits, and one that then fetches the ids.
Search = tuple[Callable[[], None], Callable[[], NDArray[np.int64]]]


class Device:
    """An open device and one stream. What it creates lasts until the process ends."""

    def __init__(self, library: Path, name: str, threads: int) -> None:
        self.library = c.CDLL(str(library.resolve()))
        self.library.voisin_last_error.restype = c.c_char_p
        self.library.voisin_device_memory_used.restype = Size
        self.library.voisin_device_describe.restype = c.POINTER(DeviceInfo)
        self.handle = self.create(
            "device_open", name.encode(), c.byref(DeviceParams(threads=threads))
        )
        self.stream = self.create("stream_create", self.handle)
        info = self.library.voisin_device_describe(self.handle).contents
        self.name: str = info.name.decode()
        self.description = f"{self.name} ({info.model.decode()}, {info.image.decode()})"

    def call(self, function: str, *arguments: Any) -> None:
        if getattr(self.library, f"voisin_{function}")(*arguments):
            raise RuntimeError(self.library.voisin_last_error().decode())

    def create(self, function: str, *arguments: Any) -> c.c_void_p:
        handle = Pointer()
        self.call(function, *arguments, c.byref(handle))
        return handle

    def upload(self, rows: NDArray[Any]) -> Any:
        buffer = self.create("buffer_create", self.handle, c.byref(BufferParams(rows.nbytes)))
        whole = Range(buffer, 0, rows.nbytes)
        self.call("buffer_write", self.stream, whole, Pointer(rows.ctypes.data))
        self.call("stream_synchronize", self.stream)
        return Array(TYPES[rows.dtype], *rows.shape, buffer=buffer)

    def download(self, array: Any, to: NDArray[Any]) -> NDArray[Any]:
        whole = Range(array.buffer, 0, to.nbytes)
        self.call("buffer_read", self.stream, Pointer(to.ctypes.data), whole)
        self.call("stream_synchronize", self.stream)
        return to

    def index(self, rows: Any, metric: str, spec: str = "Flat") -> c.c_void_p:
        params = IndexParams(dim=rows.cols, spec=spec.encode(), metric=METRICS[metric])
        index = self.create("index_create", self.handle, c.byref(params))
        self.call("index_train", index, c.byref(TrainParams(rows, stream=self.stream)))
        self.call("index_add", index, c.byref(AddParams(rows, stream=self.stream)))
        return index

    def release(self, index: c.c_void_p) -> None:
        self.library.voisin_index_release(index)

    def kmeans(self, points: Any, centroids: Any, labels: Any, rounds: int) -> float:
        objective = c.c_double()
        params = KmeansParams(points, centroids.rows, rounds, centroids=centroids, labels=labels)
        params.objective, params.stream = c.pointer(objective), self.stream
        self.call("kmeans", self.handle, c.byref(params))
        return objective.value

    def memory_used(self) -> int:
        return int(self.library.voisin_device_memory_used(self.handle))

    def prepare(self, function: str, handle: c.c_void_p, params: Any, queries: int) -> Search:
        ids = np.full((queries, params.k), -1, np.int64)
        params.ids = self.upload(ids)
        params.distances = self.upload(np.empty(ids.shape, np.float32))
        params.stream = self.stream

        def search() -> None:
            self.call(function, handle, c.byref(params))
            self.call("stream_synchronize", self.stream)

        return search, lambda: self.download(params.ids, ids)

    def prepare_search(
        self, index: c.c_void_p, queries: NDArray[Any], k: int, nprobe: int = 0
    ) -> Search:
        params = SearchParams(self.upload(queries), k, nprobe=nprobe)
        return self.prepare("index_search", index, params, len(queries))

    def prepare_self_search(self, rows: NDArray[Any], k: int) -> Search:
        return self.prepare("knn", self.handle, KnnParams(self.upload(rows), k=k), len(rows))
