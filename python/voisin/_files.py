"""`read_vectors`, `verify`, and the conversion of paths and file objects for saving and loading."""

import io
import os
import warnings
from collections.abc import Callable
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from voisin import _native
from voisin._errors import Error, FileError, InvalidTypeError
from voisin._frameworks import TYPES, wrap_host_memory
from voisin._progress import Progress, ProgressScope

Path: TypeAlias = str | bytes | os.PathLike[str]
File: TypeAlias = Path | IO[bytes]


def _is_path(file: object, method: str) -> bool:
    if isinstance(file, str | bytes | os.PathLike):
        return True
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise InvalidTypeError(f"{file!r} is neither a path nor a file open in binary mode")
    return False


def _name(file: object) -> bytes:
    name = getattr(file, "name", None)
    return os.fsencode(name) if isinstance(name, str | bytes) else b"the stream"


def sink(file: Any) -> tuple[bytes, Callable[[bytes], object] | None]:
    """Returns (path, None) for a path, and (name, write function) for a file object."""
    if _is_path(file, "write"):
        return os.fsencode(file), None

    def write(data: bytes) -> None:
        # An unbuffered file may write only part of the data, and a non-blocking one may write none.
        while (taken := file.write(data)) != len(data) and isinstance(file, io.RawIOBase):
            if not taken:
                raise FileError(f"{os.fsdecode(_name(file))}: it takes no more bytes")
            data = data[taken:]

    return _name(file), write


class InMemory:
    """A whole file, which the library reads without calling back into Python."""

    def __init__(self, content: NDArray[Any] | bytes) -> None:
        packed = np.ascontiguousarray(content) if isinstance(content, np.ndarray) else content
        self.bytes = np.frombuffer(packed, np.uint8)


def source(file: Any) -> tuple[bytes, Callable[[int], bytes] | None]:
    """Returns (path, None) for a path, and (name, read function) for a file object."""
    return (os.fsencode(file), None) if _is_path(file, "read") else (_name(file), file.read)


def verify(file: File, *, progress: Progress = False) -> None:
    """Checks every byte of a saved index, as `load` does, and raises `FormatError` for damage.

    It keeps no rows, so the file may be larger than memory. Use it on a file that you will map.
    """
    name, read = source(file)
    with ProgressScope(progress, "verifying") as callback:
        _native.index_verify(name, read, callback)


def _read_in_c(
    path: str, columns: str | None, mmap: bool, progress: Progress, notes: list[str]
) -> NDArray[Any]:
    with ProgressScope(progress, "reading") as callback:
        owner, (code, rows, cols, stride, address), lines = _native.file_open(
            os.fsencode(path), columns, mmap, callback
        )
    notes += lines.splitlines()
    size = np.dtype(TYPES[code]).itemsize
    strides = (stride or cols * size, size)
    return wrap_host_memory(owner, address, TYPES[code], (rows, cols), strides, read_only=True)


def _read(
    text: str, columns: str | None, mmap: bool, progress: Progress, notes: list[str]
) -> NDArray[Any]:
    from voisin import _formats  # Imported late, to keep `import voisin` quick.

    path, name = _formats.split_name(text)
    extension = _formats.extension_of(path)
    if extension not in _formats.EXTENSIONS:
        return _read_in_c(path, columns, mmap, progress, notes)
    if extension != ".gz":
        rows = _formats.read(path, name, notes.append)
        if columns is None:
            rows.flags.writeable = False
            return rows
    import tempfile

    # The C library reads what was compressed, and it alone knows how to pick columns.
    with tempfile.TemporaryDirectory(prefix="voisin-") as folder:
        if extension == ".gz":
            made = _formats.decompress(path, folder)
        else:
            np.save(made := os.path.join(folder, "rows.npy"), rows)
        try:
            suffix = f":{name}" if name is not None and extension == ".gz" else ""
            return _read(made + suffix, columns, mmap, progress, notes)
        except Error as error:
            raise type(error)(str(error).replace(made, path)) from None


def read_vectors(
    path: Path, *, columns: str | None = None, mmap: bool = False, progress: Progress = False
) -> NDArray[Any]:
    """The rows of any file that the `voisin` command reads, as a read-only array.

    A warning reports anything that was skipped, such as a header or a column of ids.

    Args:
        path: To choose among a file's arrays or columns, add a name: "data.hdf5:train".
        columns: The columns to read, counted from 1: "1-128" or "1-3,7".
        mmap: Maps the file instead of copying it, so that it may be larger than memory. The file
            must then not change while the array lives: if it shrinks, the process is killed.
            Text, and the formats that need Python, are copied all the same.
    """
    name = os.fsdecode(path)
    notes: list[str] = []
    rows = _read(name, columns, mmap, progress, notes)
    for note in notes:
        warnings.warn(f"{name}: {note}", stacklevel=2)
    return rows
