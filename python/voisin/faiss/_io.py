"""Reading and writing index files, and FAISS's reader and writer classes."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voisin import _files
from voisin._errors import Error, InvalidTypeError, UnsupportedError, class_of
from voisin.faiss import _binary_files, _composite_files
from voisin.faiss._base import Strict, Vector
from voisin.faiss._binary import IndexBinary
from voisin.faiss._fields import Reader, Writer
from voisin.faiss._index import Index, load_index
from voisin.faiss._transforms import VectorTransform

IO_FLAG_READ_ONLY = 2
IO_FLAG_MMAP_IFC = 1 << 9
IO_FLAG_MMAP = 0x646F0008

_BUFFER_BYTES = 1 << 20
_IO_STATUS = 6  # VOISIN_ERROR_IO.


class IOWriter(Strict):
    name = ""

    def write_bytes(self, b: bytes) -> int:
        """Writes all of `b`, and returns its length."""
        raise InvalidTypeError("IOWriter is abstract: use one of its subclasses")


class IOReader(Strict):
    name = ""

    def read_bytes(self, totsz: int) -> bytes:
        """Returns up to `totsz` bytes, or no bytes at the end of the input."""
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
    """Does not buffer, since an index is written in large pieces already."""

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


File = str | os.PathLike[str]


def _write(f: File | IOWriter, write: Callable[[Writer], None]) -> None:
    """A path is replaced only once the whole file is there."""
    if isinstance(f, IOWriter):
        return write(Writer(f.write_bytes))
    name, to_object = _files.sink(f)
    if to_object is not None:
        return write(Writer(to_object))
    target = os.path.realpath(name)
    in_place = os.path.exists(target) and not os.path.isfile(target)
    partial = target if in_place else b"%s.%s.tmp" % (target, os.urandom(6).hex().encode())
    with _file_errors(name):
        try:
            with open(partial, "wb") as file:
                write(Writer(file.write))
                if not in_place:
                    file.flush()
                    os.fsync(file.fileno())
            if not in_place:
                os.replace(partial, target)
        finally:
            if not in_place and os.path.exists(partial):
                os.remove(partial)


@contextlib.contextmanager
def _file_errors(name: bytes) -> Iterator[None]:
    """FAISS's programs expect a RuntimeError, which Voisin's own errors are."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        message = f"{os.fsdecode(name)}: {error.strerror}"
        raise class_of(_IO_STATUS, message)(message) from None


@contextlib.contextmanager
def _reading(f: File | IOReader) -> Iterator[Reader]:
    if isinstance(f, IOReader):
        yield Reader(f.read_bytes, "the stream")
        return
    name, from_object = _files.source(f)
    if from_object is not None:
        yield Reader(from_object, os.fsdecode(name))
        return
    with _file_errors(name), open(name, "rb") as file:
        yield Reader(file.read, os.fsdecode(name))


def _wants_mapping(io_flags: int) -> bool:
    if io_flags & ~(IO_FLAG_READ_ONLY | IO_FLAG_MMAP_IFC) not in (0, IO_FLAG_MMAP):
        raise UnsupportedError(f"io_flags is {io_flags}; Voisin reads whole indexes")
    return bool(io_flags & (IO_FLAG_MMAP | IO_FLAG_MMAP_IFC))


def _is_regular(f: File | IOReader) -> bool:
    return isinstance(f, str | bytes | os.PathLike) and os.path.isfile(f)


def _reader_of(content: _files.InMemory) -> VectorIOReader:
    reader = VectorIOReader()
    reader.data._assign(content.bytes)
    return reader


def write_index(index: Index, f: File | IOWriter, io_flags: int = 0) -> None:
    """Writes FAISS's format, from any device. A failure leaves an existing file intact."""
    if io_flags:
        raise UnsupportedError(f"io_flags is {io_flags}; Voisin writes whole indexes, with 0")
    if not isinstance(index, Index):
        raise InvalidTypeError(f"write_index cannot write a {type(index).__name__}")
    if index._is_composite or isinstance(f, IOWriter):
        _write(f, lambda out: _composite_files.write(index, out))
    else:
        index._write(f)


def read_index(f: File | IOReader, io_flags: int = 0) -> Index:
    """Reads FAISS's format or Voisin's. With a path, either mmap flag maps the rows, unless the
    index is composite."""
    mmap = _wants_mapping(io_flags)
    with _reading(f) as source:
        if not _is_regular(f) or _composite_files.is_composite(source):
            return _composite_files.read(source)
    return load_index(f, mmap)


def serialize_index(index: Index, io_flags: int = 0) -> NDArray[np.uint8]:
    writer = VectorIOWriter()
    write_index(index, writer, io_flags)
    return np.frombuffer(writer._content.getbuffer(), np.uint8)


def _pickled(index: Index) -> bytes:
    content = io.BytesIO()
    _composite_files.write(index, Writer(content.write))
    return content.getvalue()


def deserialize_index(data: NDArray[np.uint8] | bytes, io_flags: int = 0) -> Index:
    _wants_mapping(io_flags)
    content = _files.InMemory(data)
    source = Reader(_reader_of(content).read_bytes, "the stream")
    if _composite_files.is_composite(source):
        return _composite_files.read(source)
    return load_index(content)


def write_index_binary(index: IndexBinary, f: File | IOWriter) -> None:
    _write(f, lambda out: _binary_files.write(index, out))


def read_index_binary(f: File | IOReader, io_flags: int = 0) -> IndexBinary:
    mmap = _wants_mapping(io_flags)
    with _reading(f) as source:
        if not _is_regular(f) or not _binary_files.is_simple(source):
            return _binary_files.read(source)
    return _binary_files.load_simple(f, mmap)


def serialize_index_binary(index: IndexBinary) -> NDArray[np.uint8]:
    writer = VectorIOWriter()
    write_index_binary(index, writer)
    return np.frombuffer(writer._content.getbuffer(), np.uint8)


def deserialize_index_binary(data: NDArray[np.uint8] | bytes) -> IndexBinary:
    return read_index_binary(_reader_of(_files.InMemory(data)))


def write_VectorTransform(vt: VectorTransform, f: File | IOWriter) -> None:
    _write(f, lambda out: _composite_files.write_transform(vt, out))


def read_VectorTransform(f: File | IOReader) -> VectorTransform:
    with _reading(f) as source:
        return _composite_files.read_transform(source)


Index._to_bytes, Index._from_bytes = _pickled, deserialize_index
IndexBinary._to_bytes = lambda index: serialize_index_binary(index).tobytes()
IndexBinary._from_bytes = deserialize_index_binary
