"""The files of FAISS's binary indexes."""

from typing import IO, Any, cast

import numpy as np

import voisin
from voisin._devices import open_device
from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin.faiss._base import METRIC_L2
from voisin.faiss._binary import (
    IndexBinary,
    IndexBinaryFlat,
    IndexBinaryHNSW,
    IndexBinaryIDMap,
    IndexBinaryIDMap2,
    IndexBinaryIVF,
)
from voisin.faiss._fields import Reader, Writer
from voisin.faiss._id_table import IdTable
from voisin.faiss._index import FAISS_FORMAT, ID_MAP, ID_MAP_2, NO_ID_MAP
from voisin.faiss._ivf import DirectMap

_HEADER = "iiq?i"  # After the tag: d, code_size, ntotal, is_trained and the metric.
_HEADER_BYTES = 25
_MOST_DEPTH = 4
_MAPS = {b"IBMp": IndexBinaryIDMap, b"IBM2": IndexBinaryIDMap2}
_LACKING = {
    b"IBFf": "IndexBinaryFromFloat",
    b"IBHc": "IndexBinaryHNSWCagra",
    b"IBHh": "IndexBinaryHash",
    b"IBHm": "IndexBinaryMultiHash",
}


def _write_lists(index: IndexBinaryIVF, out: Writer) -> None:
    out.fields("QQ", index.nlist, index.nprobe)
    write(index.quantizer, out)
    lists = index.invlists
    sizes = lists._sizes
    out.fields("BQ", DirectMap.Hashtable if index._direct_map else DirectMap.NoMap, 0)
    if index._direct_map:
        order = np.argsort(lists._labels, kind="stable")
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        out.fields("Q", len(order))
        out.values("<i8", np.stack([lists._ids, lists._labels << 32 | places], 1))
    out.fields("4sQQ4s", b"ilar", index.nlist, index.code_size, b"full")
    out.vector("<u8", sizes)
    for number in np.flatnonzero(sizes).tolist():
        out.values("u1", lists.get_codes(number))
        out.values("<i8", lists.get_ids(number))


def write(index: IndexBinary, out: Writer) -> None:
    def begin(tag: bytes) -> None:
        sizes = index.d, index.code_size, index.ntotal
        out.fields("4s" + _HEADER, tag, *sizes, index.is_trained, METRIC_L2)

    if isinstance(index, IndexBinaryIDMap):
        begin(b"IBM2" if isinstance(index, IndexBinaryIDMap2) else b"IBMp")
        index._table.check(index.ntotal)
        write(index.index, out)
        out.vector("<i8", index._table.ids)
    elif isinstance(index, IndexBinaryIVF):
        begin(b"IBwF")
        _write_lists(index, out)
    elif isinstance(index, IndexBinary):
        index._core._save(cast(IO[bytes], out), FAISS_FORMAT, NO_ID_MAP, False)
    else:
        raise InvalidTypeError(f"a {type(index).__name__} is not a binary index")


def _read_sizes(source: Reader, nlist: int) -> list[tuple[int, int]]:
    """Each list's number and size, or only of those that have rows."""
    form, sizes = source.fields("4s")[0], source.vector("<u8").tolist()
    if form == b"full" and len(sizes) == nlist:
        return list(enumerate(sizes))
    if form != b"sprs" or len(sizes) % 2 or max(sizes[::2], default=0) >= nlist:
        raise source.damaged(f"its {nlist} lists have {len(sizes)} sizes of type {form!r}")
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _read_lists(source: Reader, d: int, depth: int) -> IndexBinaryIVF:
    nlist, nprobe = source.fields("QQ")
    index = IndexBinaryIVF(read(source, depth), d, nlist)
    index.nprobe = min(max(nprobe, 1), 2**62)
    index.set_direct_map_type(source.fields("B")[0])
    source.vector("<i8")
    if index._direct_map == DirectMap.Hashtable:
        source.vector("V16")
    if (tag := source.fields("4s")[0]) != b"ilar":
        raise source.refusal(f"form of inverted lists {tag!r}")
    source.expect("the shape of its lists", source.fields("QQ"), (nlist, index.code_size))
    codes, ids, labels = [], [], []
    for number, size in _read_sizes(source, nlist):
        if size:
            codes.append(source.values("u1", size * index.code_size).reshape(size, -1))
            ids.append(source.values("<i8", size))
            labels.append(np.full(size, number))
    if codes:
        index._core._add_codes(np.concatenate(codes), np.concatenate(ids), np.concatenate(labels))
    return index


def _read_class(tag: bytes, source: Reader, d: int, depth: int) -> IndexBinary:
    if tag == b"IBwF":
        return _read_lists(source, d, depth)
    mapped = _MAPS[tag].__new__(_MAPS[tag])
    mapped._inner = read(source, depth)
    mapped._table = IdTable(IdTable.checked(source.vector("<i8"), mapped.ntotal))
    if isinstance(mapped.index, IndexBinaryIVF | IndexBinaryIDMap):
        own = mapped.index._table.ids if hasattr(mapped.index, "_table") else mapped._core.ids()
        if len(own) and not 0 <= own.min() <= own.max() < len(own):
            raise source.damaged("a row's number is not among those of its id map")
    return mapped


def is_simple(source: Reader) -> bool:
    """Whether the library reads the file: flat or HNSW, perhaps in an id map, or Voisin's."""
    tag = source.peek(4)
    if tag in _MAPS:
        tag = source.peek(_HEADER_BYTES + 4)[_HEADER_BYTES:]
    return tag in (b"IBxF", b"IBHf", b"\x89VOI")


def load_simple(file: Any, mmap: bool = False) -> IndexBinary:
    core = voisin.Index.__new__(voisin.Index)
    id_map = core._load(file, open_device("cpu" if mmap else None), mmap=mmap)[0]
    if core.metric != "hamming":
        raise InvalidError("the file does not hold a binary index: open it with read_index")
    index = object.__new__(IndexBinaryHNSW if core._is_graph else IndexBinaryFlat)
    index._core, info = core, core._info()
    if id_map not in (ID_MAP, ID_MAP_2) and info.positional and info.next_id == info.rows:
        return index
    mapped = object.__new__(IndexBinaryIDMap if id_map == ID_MAP else IndexBinaryIDMap2)
    mapped._inner, mapped._table = index, IdTable(core.ids())
    core.remove([], renumber=True)
    return mapped


def read(source: Reader, depth: int = 0) -> IndexBinary:
    if is_simple(source):
        return load_simple(source)
    tag = source.fields("4s")[0]
    if tag in _LACKING:
        raise source.refusal(_LACKING[tag])
    if tag not in (b"IBwF", *_MAPS) or depth == _MOST_DEPTH:
        raise source.damaged(f"it has the tag {tag!r} where a binary index should start")
    d, code_size, ntotal, *_ = source.fields(_HEADER)
    source.expect("the number of bits", d, 8 * code_size)
    try:
        index = _read_class(tag, source, d, depth + 1)
    except UnsupportedError:
        raise
    except InvalidError as error:
        raise source.damaged(str(error)) from None
    source.expect("the shape in its header", (ntotal, d), (index.ntotal, index.d))
    return index
