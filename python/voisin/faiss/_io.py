"""FAISS's files, readers and writers."""

import io
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._devices import open_device
from voisin._errors import InvalidTypeError, UnsupportedError
from voisin._frameworks import FLOAT32
from voisin.faiss._base import Strict, Vector
from voisin.faiss._index import ID_MAP, ID_MAP_2, Index
from voisin.faiss._ivf import around
from voisin.faiss._wrappers import IndexIDMap, IndexIDMap2

IO_FLAG_READ_ONLY = 2
IO_FLAG_MMAP_IFC = 1 << 9
IO_FLAG_MMAP = 0x646F0008

_BUFFER_BYTES = 1 << 20


class IOWriter(Strict):
    name = ""

    def write_bytes(self, b: bytes) -> int:
        """Takes all the bytes, and returns how many that is."""
        raise InvalidTypeError("IOWriter is abstract: use one of its subclasses")


class IOReader(Strict):
    name = ""

    def read_bytes(self, totsz: int) -> bytes:
        """Gives up to `totsz` bytes, and none at the end."""
        raise InvalidTypeError("IOReader is abstract: use one of its subclasses")


class PyCallbackIOWriter(IOWriter):
    """Calls a function, such as a file's `write`, with up to `bs` bytes at a time."""

    bs = _BUFFER_BYTES

    def __init__(self, callback: Callable[[bytes], object], bs: int = _BUFFER_BYTES) -> None:
        self._callback, self.bs = callback, bs

    def write_bytes(self, b: bytes) -> int:
        for first in range(0, len(b), self.bs):
            self._callback(b[first : first + self.bs])
        return len(b)


class PyCallbackIOReader(IOReader):
    """Asks a function, such as a file's `read`, for up to `bs` bytes at a time."""

    bs = _BUFFER_BYTES

    def __init__(self, callback: Callable[[int], bytes], bs: int = _BUFFER_BYTES) -> None:
        self._callback, self.bs = callback, bs

    def read_bytes(self, totsz: int) -> bytes:
        pieces = []
        while totsz > 0 and (piece := self._callback(min(totsz, self.bs))):
            pieces.append(piece)
            totsz -= len(piece)
        return b"".join(pieces)


class BufferedIOWriter(IOWriter):
    """Holds nothing back, since an index is written in large pieces already."""

    def __init__(self, writer: IOWriter, bsz: int = _BUFFER_BYTES) -> None:
        self._writer = writer

    def write_bytes(self, b: bytes) -> int:
        return self._writer.write_bytes(b)


class BufferedIOReader(IOReader):
    """Does not read ahead, since an index is read in large pieces already."""

    def __init__(self, reader: IOReader, bsz: int = _BUFFER_BYTES) -> None:
        self._reader = reader

    def read_bytes(self, totsz: int) -> bytes:
        return self._reader.read_bytes(totsz)


class VectorIOWriter(IOWriter):
    def __init__(self) -> None:
        self._content = io.BytesIO()

    @property
    def data(self) -> Vector:
        return Vector("uint8", np.frombuffer(self._content.getvalue(), np.uint8), read_only=True)

    def write_bytes(self, b: bytes) -> int:
        return self._content.write(b)


class VectorIOReader(IOReader):
    data: Any = None
    rp = 0

    def __init__(self) -> None:
        self.data = Vector("uint8")

    def read_bytes(self, totsz: int) -> bytes:
        piece: bytes = self.data._array[self.rp : self.rp + totsz].tobytes()
        self.rp += len(piece)
        return piece


def read(file: Any) -> Index:
    core = voisin.Index.__new__(voisin.Index)
    id_map = core._load(file, open_device(None))
    info = core._info()
    if core.metric == "cosine" or info.type != FLOAT32:
        raise UnsupportedError("FAISS has no cosine and no float64: open this with voisin.load")
    if id_map == ID_MAP:
        return IndexIDMap._over(around(core))
    # A flat index of Voisin's may have ids, or go on to give them, which in FAISS needs a map.
    numbered = info.lists or (info.positional and info.next_id == info.rows)
    return around(core) if numbered and id_map != ID_MAP_2 else IndexIDMap2._over(around(core))


def write_index(index: Index, f: str | os.PathLike[str] | IOWriter, io_flags: int = 0) -> None:
    """Writes FAISS's format, from any device. A file's old content survives a failure."""
    if io_flags:
        raise UnsupportedError(f"io_flags is {io_flags}; Voisin writes whole indexes, with 0")
    index._write(SimpleNamespace(write=f.write_bytes) if isinstance(f, IOWriter) else f)


def read_index(f: str | os.PathLike[str] | IOReader, io_flags: int = 0) -> Index:
    """Reads FAISS's format or Voisin's. With a flag for mapping, the index is still read whole."""
    if io_flags & ~(IO_FLAG_READ_ONLY | IO_FLAG_MMAP_IFC) not in (0, IO_FLAG_MMAP):
        raise UnsupportedError(f"io_flags is {io_flags}; Voisin reads whole indexes")
    return read(SimpleNamespace(read=f.read_bytes) if isinstance(f, IOReader) else f)


def serialize_index(index: Index, io_flags: int = 0) -> NDArray[np.uint8]:
    writer = VectorIOWriter()
    write_index(index, writer, io_flags)
    return np.frombuffer(writer._content.getbuffer(), np.uint8)


def deserialize_index(data: NDArray[np.uint8] | bytes, io_flags: int = 0) -> Index:
    reader = VectorIOReader()
    content = np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data
    reader.data._assign(np.frombuffer(content, np.uint8))
    return read_index(reader, io_flags)
