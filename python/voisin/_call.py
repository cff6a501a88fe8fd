"""Prepares the arrays and the stream for one call into the C library.

A view is the tuple in which `_native` takes an array: (type, rows, columns, stride, address).
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from voisin import _native, _pending
from voisin._arguments import LARGEST_ID
from voisin._devices import Device, DeviceName, open_device
from voisin._errors import InvalidError, InvalidTypeError, OutOfMemoryError, UnsupportedError
from voisin._frameworks import (
    DLPACK,
    FLOAT32,
    FLOAT64,
    HOST,
    INT64,
    NUMPY,
    TYPES,
    Array,
    Framework,
    as_array,
    framework_of,
)
from voisin._progress import polling
from voisin._tracing import untraced

# The multiplications that a large GPU does in about half a second. We wait for a larger search
# instead of only queuing it, because Ctrl-C cannot stop queued work.
LONG_WORK = 2**47

_ROW_TYPES = TYPES[1:7]
_RESULT_TYPES = {code: np.dtype(TYPES[code]) for code in (FLOAT32, FLOAT64, INT64)}
_NUMBERS = ("float", "bfloat", "int", "uint", "bool")


def place_of(x: Array) -> int:
    return framework_of(x).place(x)


def search_work(queries: int, rows: int, dim: int, k: int, metric: str) -> int:
    """A search's cost in multiplications. A tree search is converted to the same unit."""
    scan = rows * dim
    return queries * (min(scan, 50_000 * k) if dim <= 3 and metric in ("l2", "euclidean") else scan)


def check_ids(framework: Framework, x: Array, name: str) -> None:
    """Refuses an array that is not empty, if converting it to int64 would change its values."""
    dtype = framework.dtype(x)
    if not dtype.startswith(("int", "uint")):
        advice = ". For a mask over the ids, give voisin.Filter(mask)" if dtype == "bool" else ""
        raise InvalidTypeError(f"{name}: the elements are {dtype}; ids are int64{advice}")
    if dtype == "uint64" and (largest := int(framework.to_host(x).max())) > LARGEST_ID:
        raise InvalidError(
            f"{name}: {largest} is too large for an id, which is an int64. To use all 64 bits of "
            "a hash, view the array as int64"
        )


def _type_that_holds(framework: Framework, x: Array, name: str) -> str:
    """For rows of a type that the library does not take: float32 if exact, or else float64."""
    dtype = framework.dtype(x)
    if not dtype.endswith(("32", "64", "96", "128")):
        return "float32"
    if dtype.startswith("float") or 0 in x.shape:
        return "float64"
    largest = framework.largest(x)
    if largest >= 2**53:
        values = framework.to_host(x)
        with np.errstate(invalid="ignore"):
            rounded = np.argwhere(values.astype(np.float64).astype(values.dtype) != values)
        if len(rounded):
            raise InvalidError(
                f"{name}: row {rounded[0, 0]} holds {values[tuple(rounded[0])]}, which float64 "
                "would round. Subtract an offset, or convert the array to float64 to accept that"
            )
    return "float32" if largest <= 2**24 and x.shape[1] > 3 else "float64"


class _Queue(NamedTuple):
    device: "_native.Device"
    stream: "_native.Stream"
    native: int


class Call:
    """Makes views of the inputs, allocates the outputs, and keeps both alive until the device has
    finished with them.

    Outputs take the framework and the device of the first input. The call runs on the current
    stream of the first input that is on the GPU."""

    stream: "_native.Stream | None" = None
    queued = True  # The call need not wait: all its arrays are on a framework's stream.
    captured = False  # That stream is capturing a CUDA graph.
    _queue: _Queue | None = None
    _gpu = HOST
    _model: Array = None
    _framework: Framework = NUMPY
    gpu_outputs = False  # Outputs are allocated on the GPU.

    def __init__(self, device: Device) -> None:
        self.device = device
        self._held: list[object] = []

    def _take_numpy(self, x: Array, view: "_native.View") -> "_native.View":
        """The short way for a NumPy array that needs no conversion."""
        self._held.append(x)
        self.queued = False
        if self._model is None:
            self._model = x
        return view

    def rows(self, x: Array, name: str, dim: int = 0, bits: bool = False) -> "_native.View":
        """A view of a matrix, converted if necessary. `dim` gives an empty list its width. With
        `bits` it is for the hamming metric, and nothing is converted to floats."""
        view = _native.numpy_view(x) if type(x) is np.ndarray and x.ndim == 2 else None
        if view and view[0] <= len(_ROW_TYPES):
            return self._take_numpy(x, view)
        framework, x = self._make_readable(x, name)
        if framework is DLPACK:
            capsule, view = self._export_view(framework, x)
            if view and view[0] <= len(_ROW_TYPES) and _native.dlpack_ndim(capsule) == 2:
                return view
            framework, x = self._make_readable(framework.adopt(x), name)
        if x.ndim != 2:
            if tuple(x.shape) != (0,) or not dim:
                advice = ". For one vector, give x[None]" if x.ndim == 1 else ""
                raise InvalidError(
                    f"{name}: the shape is {tuple(x.shape)}; it must be (rows, dimensions){advice}"
                )
            x = x.reshape(0, dim)
            x = framework.pack(x, "uint8") if bits else x
        view = self._export_view(framework, x)[1]
        if view and view[0] <= len(_ROW_TYPES):
            return view
        dtype = framework.dtype(x)
        if bits and dtype != "uint8":
            raise InvalidError(
                f"{name}: the array is {dtype}; the hamming metric takes uint8, with 8 bits packed "
                "in each, as numpy.packbits makes them"
            )
        if not dtype.startswith(_NUMBERS):
            raise InvalidTypeError(f"{name}: the elements are {dtype}; they must be real numbers")
        if dtype not in _ROW_TYPES:
            dtype = _type_that_holds(framework, x, name)
        return self._export_packed(framework, framework.pack(x, dtype), name)

    def ids(self, x: Array, name: str) -> "_native.View":
        """A view of one int64 column of ids, from integers of any type and shape."""
        view = _native.numpy_view(x) if type(x) is np.ndarray and x.ndim == 1 else None
        if view and view[0] == INT64:
            return self._take_numpy(x, view)
        framework, x = self._make_readable(x, name)
        if framework is DLPACK:
            view = self._export_view(framework, x)[1]
            if view and view[0] == INT64 and view[2] == 1:
                return view
            framework, x = self._make_readable(framework.adopt(x), name)
        if x.ndim != 1:
            x = x.reshape(-1)
        dtype = framework.dtype(x)
        if not len(x):
            return INT64, 0, 1, 0, 0
        check_ids(framework, x, name)
        view = self._export_view(framework, x)[1] if dtype == "int64" else None
        return view or self._export_packed(framework, framework.pack(x, "int64"), name)

    def id_matrix(self, x: Array) -> "_native.View":
        """A view of a NumPy matrix of int64."""
        x = np.require(x, requirements=["C", "A"])
        self._held.append(x)
        self.queued = False
        return cast("_native.View", _native.numpy_view(x))

    def output(self, shape: tuple[int, ...], code: int) -> tuple[Array, "_native.View"]:
        """Allocates an output. Returns the array, to be passed to `result` later, and its view."""
        if not self.gpu_outputs:
            self.queued = False
            return host_output(shape, code)
        try:
            x = self._framework.empty(self._model, shape, TYPES[code])
        except (RuntimeError, MemoryError) as error:
            if "memory" not in str(error).lower():
                raise
            raise OutOfMemoryError(f"no memory for results of shape {shape}: {error}") from error
        address = self._framework.address(x)
        if address is None:
            return x, self._export_packed(self._framework, x, "results")
        self._held.append(x)
        return x, (code, shape[0], shape[1] if len(shape) > 1 else 1, 0, address)

    def arange(self, count: int) -> Array:
        """The int64 numbers from 0, where the first input is."""
        return self._framework.arange(self._model, count)

    def hold_or_wait(self, compiled: bool = False) -> None:
        """Call after a search. If it was only queued, keeps its arrays alive until it has run.
        Otherwise waits for the stream.

        A compiled or captured call holds nothing, and relies on PyTorch's allocator as PyTorch's
        own operators do. Its CUDA graphs need tensors to be freed at the same point on every run.
        """
        queue = self._queue
        if queue is None:
            return
        if not self.queued:
            _native.stream_synchronize(queue.stream)
        elif not (compiled or self.captured):
            _pending.hold(self.device, queue.stream, (self._gpu, queue.native), self._held)

    def result(self, x: Array) -> Array:
        """Converts a filled output to the framework and the device of the first input."""
        if self._framework is NUMPY:
            return x
        if isinstance(x, np.ndarray):
            return self._framework.from_host(self._model, x)
        return self._framework.written(x)

    def _make_readable(self, x: Array, name: str) -> tuple[Framework, Array]:
        """Returns `x` itself if the device can read it in place, and otherwise a host copy."""
        framework, x = as_array(x, name)
        place = framework.place(x)
        in_place = place in self.device.gpus and self._gpu in (HOST, place)
        if self._model is None:
            self._model, self._framework, self.gpu_outputs = (
                x,
                framework,
                in_place and framework.allocates,
            )
        if in_place:
            self._use_stream(framework, place)
            return framework, x
        self.queued = False
        if place == HOST and (framework is DLPACK or framework.streams):
            return framework, x
        return NUMPY, framework.to_host(x)

    def _use_stream(self, framework: Framework, gpu: int) -> None:
        alone = len(self.device.members) == 1
        self.queued &= alone and framework.streams
        if self._queue is None:
            self._gpu = gpu
            handle = self.device.handle if alone else open_device(f"cuda:{gpu}").handle
            self._queue = _Queue(handle, *_native.stream_open(handle, framework.stream(gpu)))
            self.stream = self._queue.stream if alone else None
            # The default stream cannot be captured.
            self.captured = bool(self._queue.native) and framework.capturing(gpu)
            if self.captured and not alone:
                raise UnsupportedError("a capturing stream cannot hold a call on several devices")

    def _export_view(self, framework: Framework, x: Array) -> tuple[object, "_native.View | None"]:
        queue = self._queue
        if queue is None or framework is NUMPY or framework.place(x) == HOST:
            owner, view = framework.export(x, None)
        else:
            if framework.streams and not (self.gpu_outputs and framework is self._framework):
                self._order_after(queue, framework.stream(self._gpu))
            owner, view = framework.export(x, queue.native)
            if self.stream is None:  # A multi-device call has no stream, so wait for the array.
                _native.stream_synchronize(queue.stream)
        self._held.append(owner)
        return owner, view

    def _order_after(self, queue: _Queue, native: int | None) -> None:
        if native != queue.native:
            self.queued = False  # Later work on the other stream could overwrite the input.
            theirs = _native.stream_open(queue.device, native)[0]
            _native.event_record(_native.event_create(queue.device), theirs, queue.stream)

    def _export_packed(self, framework: Framework, x: Array, name: str) -> "_native.View":
        view = self._export_view(framework, x)[1]
        if view is None:
            raise InvalidError(f"{name}: the rows of this {type(x).__name__} cannot be made packed")
        return view


# The calls below are for NumPy arrays that need no converting, with no filter, progress or counts.
# They need no `Call`, which saves a few microseconds: most of the time for one row or one query.
# Each returns None, and does nothing, if its arguments are not of that kind.

_Results = tuple[NDArray[Any], NDArray[Any]]


def _plain_results(queries: Array, k: int, distance_type: int) -> _Results | None:
    if type(queries) is not np.ndarray or queries.ndim != 2 or type(k) is not int or k < 1:
        return None
    shape = len(queries), k
    try:
        return np.empty(shape, _RESULT_TYPES[distance_type]), np.empty(shape, _RESULT_TYPES[INT64])
    except (MemoryError, ValueError):
        return None


def search_plainly(
    index: "_native.Index",
    queries: Array,
    k: int,
    radius: float | None,
    effort: "_native.Effort",
    distance_type: int,
) -> _Results | None:
    found = _plain_results(queries, k, distance_type)
    if found and _native.index_search_numpy(index, queries, radius, effort, *found, polling()):
        return found
    return None


@untraced
def knn_plainly(
    base: NDArray[Any], queries: Array, k: int, metric: int, device: DeviceName | None
) -> _Results | None:
    found = _plain_results(queries, k, FLOAT32) if base.ndim == 2 else None
    if found and _native.knn_numpy(
        open_device(device).handle, base, queries, metric, *found, polling()
    ):
        return found
    return None


@untraced
def add_plainly(
    index: "_native.Index", x: NDArray[Any], ids: Array | None, replaces: bool
) -> int | None:
    """Returns what `index_add` does."""
    rows = _native.numpy_view(x) if x.ndim == 2 else None
    view = _native.numpy_view(ids) if type(ids) is np.ndarray and ids.ndim == 1 else None
    if rows and rows[0] <= len(_ROW_TYPES) and (ids is None or (view and view[0] == INT64)):
        return _native.index_add(index, rows, view, replaces, None, polling())
    return None


def host_output(shape: tuple[int, ...], code: int) -> tuple[NDArray[Any], "_native.View"]:
    try:
        x = np.empty(shape, TYPES[code])
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"no host memory for results of shape {shape}") from None
    return x, cast("_native.View", _native.numpy_view(x))
