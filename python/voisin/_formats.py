"""The files of vectors that Python reads and the C library does not, each through the library that
its field uses. `read_vectors` and the `voisin` command share this module."""

import gzip
import io
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voisin import _tables
from voisin._errors import Error, FileError, FormatError, InvalidError, class_of
from voisin._extras import require
from voisin._frameworks import TYPES

Note = Callable[[str], None]
"""Tells the user about something in the file that was skipped."""

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|key|label|class|target))$|[a-z]I[dD]$"
    r"|^(Unnamed: [\d.]+|level_\d+|__index_level_\d+__)$"  # An index that pandas has saved before.
)
_MOST_LISTED = 30
_IO_STATUS = 6  # VOISIN_ERROR_IO


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _choose(path: str, names: list[str], name: str | None, noun: str = "array") -> str:
    if not names:
        raise FormatError(f"{path}: it holds no {noun}")
    if name is None and len(names) > 1:
        raise InvalidError(
            f"{path}: it holds several {noun}s: {_listed(names)}. Name one, as in "
            f"{os.path.basename(path)}:{names[0]}"
        )
    if name is not None and name not in names:
        raise InvalidError(f"{path}: it has no {noun} {name!r}, only {_listed(names)}")
    return names[0] if name is None else name


def _table_columns(path: str, schema: Any, name: str | None, note: Note) -> list[str]:
    """The named columns; or else the one column of lists; or else the columns of numbers, unless
    some of those may be ids."""
    if name is not None:
        wanted = [name] if name in schema.names else name.split(",")
        return [_choose(path, schema.names, one, "column") for one in wanted]
    types = require("pyarrow.types", "arrow", path)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = [field for field in schema if field.name not in index]

    def is_number(kind: Any) -> bool:
        return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind))

    lists = [
        field.name
        for field in fields
        if _tables.holds_lists(field.type) and is_number(field.type.value_type)
    ]
    floats = [field.name for field in fields if types.is_floating(field.type)]
    whole = [field.name for field in fields if is_number(field.type) and field.name not in floats]
    if lists or not (floats or whole):
        chosen = [_choose(path, lists, None, "vector column")]
    elif whole and (floats or any(map(_ID_NAME.search, whole))):
        raise InvalidError(
            f"{path}: its columns of whole numbers may be ids or labels. Name the columns to read, "
            f"after a colon and between commas. It has {_listed(schema.names)}"
        )
    else:
        chosen = floats or whole
    if skipped := [field.name for field in fields if field.name not in chosen]:
        note(f"skipped the column{'s' * (len(skipped) > 1)} {_listed(skipped)}")
    return chosen


def _parquet(path: str, name: str | None, note: Note) -> Any:
    with open(path, "rb") as content:
        file = require("pyarrow.parquet", "arrow", path).ParquetFile(content)
        columns = _table_columns(path, file.schema_arrow, name, note)
        return _tables.to_numpy(file.read(columns).select(columns), path)


def _arrow(path: str, name: str | None, note: Note) -> Any:
    """Feather is Arrow's file format. Hugging Face's datasets use its stream format."""
    ipc = require("pyarrow.ipc", "arrow", path)
    with open(path, "rb") as content:
        is_file = content.peek(6).startswith(b"ARROW1")
        table = (ipc.open_file if is_file else ipc.open_stream)(content).read_all()
    return _tables.to_numpy(table.select(_table_columns(path, table.schema, name, note)), path)


def _hdf5(path: str, name: str | None, note: Note) -> Any:
    h5py = require("h5py", "hdf5", path)
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        names = [one for one in names if isinstance(file[one], h5py.Dataset)]
        return file[_choose(path, names, name and name.removeprefix("/"))][()]


def _npz(path: str, name: str | None, note: Note) -> Any:
    with open(path, "rb") as content, np.lib.npyio.NpzFile(content) as file:
        if {"format", "shape", "data"} <= set(file.files):
            raise FormatError(f"{path}: it holds a sparse matrix, and Voisin searches dense rows")
        return file[_choose(path, file.files, name)]


def _safetensors(path: str, name: str | None, note: Note) -> Any:
    safetensors = require("safetensors", "safetensors", path)
    with safetensors.safe_open(path, "numpy") as file:
        name = _choose(path, file.keys(), name)
        if file.get_slice(name).get_dtype() == "BF16":
            require("ml_dtypes", "safetensors", path)  # It adds bfloat16 to NumPy.
        return file.get_tensor(name)


def _las(path: str) -> Any:
    laspy = require("laspy", "las", path)
    if path.lower().endswith(".laz"):
        require("lazrs", "las", path)
    with laspy.open(path) as file:
        declared, cloud = file.header.point_count, file.read()
    return _counted(path, cloud.xyz, declared)


def _pcd(path: str) -> Any:
    load = require("pypcd4", "pcd", path).PointCloud.from_fileobj
    with open(path, "rb") as file:
        content = file.read()
    if re.search(rb"(?m)^DATA\s+ascii", content[:4096]):  # pypcd4 takes only single spaces.
        content = b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    cloud = load(io.BytesIO(content))
    return _counted(path, cloud.numpy(("x", "y", "z")).reshape(-1, 3), cloud.metadata.points)


def _counted(path: str, points: NDArray[Any], declared: int) -> NDArray[Any]:
    if len(points) != declared:
        raise FormatError(f"{path}: its header counts {declared} points, but it has {len(points)}")
    return points


def _obj(path: str) -> Any:
    """trimesh gets only the vertices, since it would renumber them to suit the faces."""
    load = require("trimesh.exchange.obj", "mesh", path).load_obj
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = [" ".join(words[:4]) for words in map(str.split, file) if words[:1] == ["v"]]
    if not lines:
        raise FormatError(f"{path}: it has no vertices")
    for number, line in enumerate(lines):
        if line.count(" ") < 3:  # trimesh would drop the z of every vertex.
            raise FormatError(f"{path}: vertex {number} lacks a coordinate: {line!r}")
    return _counted(path, load(io.StringIO("\n".join(lines)))["vertices"], len(lines))


def _check_off_counts(path: str) -> None:
    """trimesh believes the header, and would take faces for the vertices that are missing."""
    with open(path, "rb") as file:
        lines = filter(None, (line.partition(b"#")[0].strip() for line in file))
        counts = next(lines, b"").partition(b"OFF")[2].split() or next(lines, b"").split()
        present = sum(1 for _ in lines)
    if len(counts) < 2 or not (counts[0].isdigit() and counts[1].isdigit()):
        raise FormatError(
            f"{path}: it does not start with OFF, and its numbers of vertices and faces"
        )
    if present < int(counts[0]) + int(counts[1]):
        raise FormatError(
            f"{path}: its header counts {int(counts[0])} vertices and {int(counts[1])} faces, but "
            f"only {present} lines follow"
        )


def _off(path: str) -> Any:
    _check_off_counts(path)
    with open(path, "rb") as file:
        return require("trimesh.exchange.off", "mesh", path).load_off(file)["vertices"]


def is_kitti(path: str) -> bool:
    """A scan has no header: each point is x, y, z and a reflectance from 0 to 1, as float32. Many
    other formats end in .bin, and the reflectances tell them apart."""
    if os.path.getsize(path) % 16:
        return False
    reflectances = np.memmap(path, "<f4", "r")[3::4]
    # The first points are tried alone, so that a large file of another kind is not read.
    return all(((part >= 0) & (part <= 1)).all() for part in (reflectances[:256], reflectances))


def _kitti(path: str) -> Any:
    if is_kitti(path):
        return np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]
    raise FormatError(
        f"{path}: a .bin file must be a KITTI scan, with a float32 x, y and z and a "
        "reflectance from 0 to 1 for each point. For a header of rows and dimensions, name it .fbin"
    )


_CONTAINERS: dict[str, Callable[[str, str | None, Note], Any]] = {
    ".parquet": _parquet,
    ".arrow": _arrow,
    ".feather": _arrow,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".npz": _npz,
    ".safetensors": _safetensors,
}
_CLOUDS: dict[str, Callable[[str], Any]] = {
    ".las": _las,
    ".laz": _las,
    ".pcd": _pcd,
    ".obj": _obj,
    ".off": _off,
    ".bin": _kitti,
}
EXTENSIONS = (*_CONTAINERS, *_CLOUDS, ".gz")


def extension_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def split_name(text: str) -> tuple[str, str | None]:
    """Splits "data.hdf5:train" into a path and an array's name, unless a file has that name."""
    if not os.path.lexists(text):
        for colon in re.finditer(":", text):
            if extension_of(text[: colon.start()]) in EXTENSIONS:
                return text[: colon.start()], text[colon.end() :]
    return text, None


def _matrix(path: str, array: NDArray[Any]) -> NDArray[Any]:
    """Gives the array a shape and a type that an .npy file could have."""
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise FormatError(
            f"{path}: the array is {array.dtype} of shape {array.shape}; it must be numbers, of "
            "shape (rows, dimensions)"
        )
    kind = array.dtype.name
    if kind not in TYPES:
        kind = "uint8" if kind == "bool" else "float64" if array.dtype.kind == "f" else "int64"
        if array.dtype.name == "uint64" and array.max() >= 2**63:
            raise FormatError(f"{path}: it holds {array.max()}, which is beyond int64")
    return np.ascontiguousarray(np.atleast_2d(array), kind)


def _check_readable(path: str) -> None:
    try:
        with open(path, "rb") as file:
            empty = not file.read(1)
    except OSError as error:
        message = f"{path}: {error.strerror}"
        raise class_of(_IO_STATUS, message)(message) from None
    if empty:
        raise FormatError(f"{path}: the file is empty")


def read(path: str, name: str | None, note: Note) -> NDArray[Any]:
    """The rows of a file that has one of `EXTENSIONS` other than .gz."""
    extension = extension_of(path)
    if name is not None and extension in _CLOUDS:
        raise InvalidError(f"{path}: a {extension} file has no named arrays")
    _check_readable(path)
    try:
        in_cloud = extension in _CLOUDS
        found = _CLOUDS[extension](path) if in_cloud else _CONTAINERS[extension](path, name, note)
    except (Error, MemoryError):
        raise
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise FormatError(f"{path}: cannot be read as {extension}: {cause}") from error
    if extension == ".bin":
        note("read as a KITTI scan; skipped the reflectances")
    return _matrix(path, np.asarray(found))


def decompress(path: str, folder: str) -> str:
    """Writes the content of a .gz file into `folder`, under its name without that extension."""
    _check_readable(path)
    target = os.path.join(folder, os.path.basename(path)[:-3])
    try:
        with gzip.open(path) as packed, open(target, "wb") as plain:
            shutil.copyfileobj(packed, plain)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{path}: cannot be read as .gz: {error}") from None
    except OSError as error:
        raise FileError(f"{path}: cannot be unpacked into {folder}: {error.strerror}") from None
    return target
