"""The files of composite indexes and of transforms. The library reads and writes their parts."""

from typing import Any

import numpy as np

from voisin._errors import InvalidError, UnsupportedError
from voisin.faiss._base import ShapeError
from voisin.faiss._composite import (
    IndexPreTransform,
    IndexRefine,
    IndexRefineFlat,
    TableIDMap,
    TableIDMap2,
)
from voisin.faiss._fields import Reader, Writer
from voisin.faiss._id_table import IdTable
from voisin.faiss._index import Index, IndexFlat, load_index
from voisin.faiss._transforms import (
    CenteringTransform,
    LinearTransform,
    NormalizationTransform,
    PCAMatrix,
    RandomRotationMatrix,
    RemapDimensionsTransform,
    VectorTransform,
)

_HEADER = "4siqqq?i"  # The tag, d, ntotal, two unused fields, is_trained and the metric.
_HEADER_BYTES = 37
_UNUSED = 1 << 20
_MAPS = {b"IxMp": TableIDMap, b"IxM2": TableIDMap2}
_MOST_DIMENSIONS = 1 << 24
_MOST_DEPTH = 16
_LACKING = {b"Viqm": "ITQMatrix", b"Viqt": "ITQTransform", b"HRot": "HadamardRotation"}


def write_transform(transform: VectorTransform, out: Writer) -> None:
    if isinstance(transform, PCAMatrix):
        settings = transform.eigen_power, transform.epsilon, transform.random_rotation
        out.fields("4sff?i", b"Pcam", *settings, 0)
        for vector in (transform.mean, transform.eigenvalues, transform.PCAMat):
            out.vector("<f4", vector._array)
    elif isinstance(transform, LinearTransform):
        out.write(b"rrot" if isinstance(transform, RandomRotationMatrix) else b"LTra")
    elif isinstance(transform, RemapDimensionsTransform):
        out.write(b"RmDT")
        out.vector("<i4", transform.map._array)
    elif isinstance(transform, NormalizationTransform):
        out.fields("4sf", b"VNrm", transform.norm)
    elif isinstance(transform, CenteringTransform):
        out.write(b"VCnt")
        out.vector("<f4", transform.mean._array)
    else:
        raise UnsupportedError(f"don't know how to serialize a {type(transform).__name__}")
    if isinstance(transform, LinearTransform):
        out.fields("?", transform.have_bias)
        out.vector("<f4", transform.A._array)
        out.vector("<f4", transform.b._array)
    out.fields("ii?", transform.d_in, transform.d_out, transform.is_trained)


def _read_linear(tag: bytes, source: Reader) -> LinearTransform:
    made: Any = RandomRotationMatrix(1, 1) if tag == b"rrot" else LinearTransform(1, 1)
    if tag.lower() == b"pcam":
        made = PCAMatrix(1, 1, *source.fields("f"))
        made.epsilon = source.fields("f")[0] if tag == b"Pcam" else 0.0
        made.random_rotation = source.fields("?" if tag == b"PCAm" else "?4x")[0]
        for vector in (made.mean, made.eigenvalues, made.PCAMat):
            vector._assign(source.vector("<f4"))
    made.have_bias = source.fields("?")[0]
    made.A._assign(source.vector("<f4"))
    made.b._assign(source.vector("<f4"))
    return made  # type: ignore[no-any-return]


def read_transform(source: Reader) -> VectorTransform:
    tag = source.fields("4s")[0]
    made: Any
    if tag in (b"rrot", b"LTra", b"Pcam", b"PcAm", b"PCAm"):
        made = _read_linear(tag, source)
    elif tag in (b"RmDT", b"VCnt"):
        values = source.vector("<i4" if tag == b"RmDT" else "<f4")
        made = CenteringTransform(1)
        made.mean._assign(values)
    elif tag == b"VNrm":
        made = NormalizationTransform(1)
        if (norm := source.fields("f")[0]) != 2:
            raise source.refusal(f"NormalizationTransform with the norm {norm}")
    elif tag in _LACKING:
        raise source.refusal(_LACKING[tag])
    else:
        raise source.damaged(f"a transform has the tag {tag!r}")
    d_in, d_out, trained = source.fields("ii?")
    if not (0 < d_in <= _MOST_DIMENSIONS and 0 < d_out <= _MOST_DIMENSIONS):
        raise source.damaged(f"a transform is from {d_in} dimensions to {d_out}")
    if tag == b"RmDT":
        source.expect("the length of a transform's map", len(values), d_out)
        if values.min() < -1 or values.max() >= d_in:
            raise source.damaged("a transform's map names a dimension that there is not")
        made = RemapDimensionsTransform(d_in, d_out, values)
    elif not isinstance(made, LinearTransform):
        source.expect("a transform's output dimension", d_out, d_in)
    made.d_in, made.d_out, made.is_trained = d_in, d_out, trained
    if trained and tag == b"VCnt":
        source.expect("the length of a transform's mean", len(values), d_in)
    if trained and isinstance(made, LinearTransform):
        source.expect("the length of a transform's matrix", made.A.size(), d_in * d_out)
        if made.have_bias:
            source.expect("the length of a transform's bias", made.b.size(), d_out)
    return made  # type: ignore[no-any-return]


def write(index: Index, out: Writer) -> None:
    def begin(tag: bytes) -> None:
        sizes = index.d, index.ntotal, _UNUSED, _UNUSED
        out.fields(_HEADER, tag, *sizes, index.is_trained, index.metric_type)

    if not index._is_composite:
        index._write(out)
    elif isinstance(index, IndexPreTransform):
        begin(b"IxPT")
        out.fields("i", len(index._transforms))
        for transform in index._transforms:
            write_transform(transform, out)
        write(index.index, out)
    elif isinstance(index, IndexRefine):
        begin(b"IxRF")
        write(index.base_index, out)
        write(index.refine_index, out)
        out.fields("f", index.k_factor)
    elif isinstance(index, TableIDMap):
        index._table.check(index.ntotal)
        begin(b"IxM2" if isinstance(index, TableIDMap2) else b"IxMp")
        write(index.index, out)
        out.vector("<i8", index._table.ids)
    else:
        raise UnsupportedError(f"don't know how to serialize an {type(index).__name__}")


def is_composite(source: Reader) -> bool:
    tag = source.peek(4)
    if tag in _MAPS:
        tag = source.peek(_HEADER_BYTES + 4)[_HEADER_BYTES:]
    return tag in (b"IxPT", b"IxRF")


def _read_parts(tag: bytes, source: Reader, depth: int) -> Index:
    if tag == b"IxPT":
        transforms = [read_transform(source) for _ in range(source.fields("I")[0])]
        transformed = IndexPreTransform(read(source, depth))
        for transform in reversed(transforms):
            transformed.prepend_transform(transform)
        return transformed
    if tag == b"IxRF":
        refined = IndexRefine(read(source, depth), read(source, depth))
        refined.k_factor = source.fields("f")[0]
        if not np.isfinite(refined.k_factor):
            raise source.damaged(f"its k_factor is {refined.k_factor}")
        if isinstance(refined.refine_index, IndexFlat):
            refined.__class__ = IndexRefineFlat
        return refined
    mapped = object.__new__(_MAPS[tag])
    mapped._parts = [read(source, depth)]
    mapped._table = IdTable(IdTable.checked(source.vector("<i8"), mapped.index.ntotal))
    return mapped


def read(source: Reader, depth: int = 0) -> Index:
    if not is_composite(source):
        return load_index(source)
    if depth == _MOST_DEPTH:
        raise source.damaged(f"its indexes are nested over {_MOST_DEPTH} deep")
    tag, d, ntotal, *_ = source.fields(_HEADER)
    try:
        index = _read_parts(tag, source, depth + 1)
    except InvalidError as error:
        if isinstance(error, ShapeError) or type(error) is InvalidError:
            raise source.damaged(str(error)) from None
        raise
    source.expect("the shape in its header", (ntotal, d), (index.ntotal, index.d))
    return index
