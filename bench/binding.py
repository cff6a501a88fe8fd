"""As much of libvoisin as the benchmark needs, through ctypes."""

import ctypes as c
import weakref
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
    16,
    dim=Count,
    spec=c.c_char_p,
    metric=c.c_int,
    routing=c.c_int,
    nprobe=Count,
    scratch=Size,
    split=c.c_int,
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
    split=c.c_int,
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


def on_host(rows: NDArray[Any]) -> Any:
    packed = np.ascontiguousarray(rows)
    array = Array(TYPES[rows.dtype], *rows.shape, data=packed.ctypes.data)
    array.owner = packed
    return array


class Device:
    """An open device and one stream. A handle is released with its Python object."""

    def __init__(self, library: Path, name: str, threads: int) -> None:
        self.library = c.CDLL(str(library.resolve()))
        self.library.voisin_last_error.restype = c.c_char_p
        self.library.voisin_device_memory_used.restype = Size
        self.library.voisin_device_describe.restype = c.POINTER(DeviceInfo)
        self.handle = Pointer()
        params = DeviceParams(threads=threads)
        self.call("device_open", name.encode(), c.byref(params), c.byref(self.handle))
        self.stream = self.create("stream", self.handle)
        info = self.library.voisin_device_describe(self.handle).contents
        self.name: str = info.name.decode()
        self.model: str = info.model.decode()

    def call(self, function: str, *arguments: Any) -> None:
        if getattr(self.library, f"voisin_{function}")(*arguments):
            raise RuntimeError(self.library.voisin_last_error().decode())

    def create(self, noun: str, *arguments: Any) -> Any:
        handle = Pointer()
        self.call(f"{noun}_create", *arguments, c.byref(handle))
        release = getattr(self.library, f"voisin_{noun}_release")
        no_stream = [None] if noun == "buffer" else []
        weakref.finalize(handle, release, Pointer(handle.value), *no_stream)
        return handle

    def upload(self, rows: NDArray[Any]) -> Any:
        host = on_host(rows)
        if self.name == "cpu":
            return host
        buffer = self.create("buffer", self.handle, c.byref(BufferParams(rows.nbytes)))
        self.call("buffer_write", self.stream, Range(buffer, 0, rows.nbytes), Pointer(host.data))
        self.call("stream_synchronize", self.stream)
        array = Array(host.type, *rows.shape, buffer=buffer)
        array.owner = buffer
        return array

    def download(self, array: Any) -> NDArray[Any]:
        if not array.buffer:
            return np.array(array.owner)
        dtype = next(dtype for dtype, code in TYPES.items() if code == array.type)
        rows = np.empty((array.rows, array.cols), dtype)
        whole = Range(array.buffer, 0, rows.nbytes)
        self.call("buffer_read", self.stream, Pointer(rows.ctypes.data), whole)
        self.call("stream_synchronize", self.stream)
        return rows

    def memory_used(self) -> int:
        return int(self.library.voisin_device_memory_used(self.handle))
