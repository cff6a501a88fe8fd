"""`index_factory`, which parses FAISS's descriptions of indexes."""

import re

from voisin._errors import UnsupportedError
from voisin.faiss._base import METRIC_L2
from voisin.faiss._composite import IndexPreTransform, IndexRefine, IndexRefineFlat
from voisin.faiss._hnsw import IndexHNSWFlat, IndexHNSWPQ, IndexHNSWSQ
from voisin.faiss._index import Index, IndexFlat, IndexIDMap, IndexIDMap2
from voisin.faiss._ivf import IndexIVFFlat
from voisin.faiss._ivf_codes import (
    IndexIVFPQ,
    IndexIVFPQFastScan,
    IndexIVFRaBitQ,
    IndexIVFRaBitQFastScan,
    IndexIVFScalarQuantizer,
)
from voisin.faiss._quantizers import (
    IndexPQ,
    IndexPQFastScan,
    IndexRaBitQ,
    IndexRaBitQFastScan,
    IndexScalarQuantizer,
    ScalarQuantizer,
)
from voisin.faiss._transforms import (
    NormalizationTransform,
    OPQMatrix,
    PCAMatrix,
    RandomRotationMatrix,
    RemapDimensionsTransform,
    VectorTransform,
)

_UNITS = {"": 1, "k": 1 << 10, "M": 1 << 20}
_SCALARS = {
    "SQ8": ScalarQuantizer.QT_8bit,
    "SQ6": ScalarQuantizer.QT_6bit,
    "SQ4": ScalarQuantizer.QT_4bit,
    "SQfp16": ScalarQuantizer.QT_fp16,
    "SQbf16": ScalarQuantizer.QT_bf16,
    "SQ8_direct": ScalarQuantizer.QT_8bit_direct,
    "SQ8_direct_signed": ScalarQuantizer.QT_8bit_direct_signed,
}
_PQ = r"PQ(\d+)(?:x(\d+))?(?:np)?"
_FAST_PQ = r"PQ(\d+)x4fs(r?)(?:_\d+)?"
_RABITQ = r"RaBitQ(fs)?(\d?)(?:_\d+)?"


def _transform(d: int, word: str) -> VectorTransform | None:
    if match := re.fullmatch(r"PCA(W?)(R?)(\d+)", word):
        return PCAMatrix(d, int(match[3]), -0.5 if match[1] else 0, bool(match[2]))
    if match := re.fullmatch(r"OPQ(\d+)(?:_(\d+))?", word):
        return OPQMatrix(d, int(match[1]), int(match[2] or d))
    if match := re.fullmatch(r"RR(\d*)", word):
        return RandomRotationMatrix(d, int(match[1] or d))
    if match := re.fullmatch(r"Pad(\d+)", word):
        return RemapDimensionsTransform(d, max(int(match[1]), d), False)
    return NormalizationTransform(d) if word in ("L2norm", "L2Norm") else None


def _flat(d: int, codes: str, metric: int) -> Index | None:
    if codes in _SCALARS:
        return IndexScalarQuantizer(d, _SCALARS[codes], metric)
    if match := re.fullmatch(_PQ, codes):
        return IndexPQ(d, int(match[1]), int(match[2] or 8), metric)
    if (match := re.fullmatch(_FAST_PQ, codes)) and not match[2]:
        return IndexPQFastScan(d, int(match[1]), 4, metric)
    if match := re.fullmatch(_RABITQ, codes):
        kind = IndexRaBitQFastScan if match[1] else IndexRaBitQ
        return kind(d, metric, nb_bits=int(match[2] or 1))
    if match := re.fullmatch(rf"HNSW(\d*)[,_]{_PQ}", codes):
        return IndexHNSWPQ(d, int(match[2]), int(match[1] or 32), int(match[3] or 8), metric)
    if match := re.fullmatch(r"HNSW(\d*)(?:[,_](Flat|SQ\w+))?", codes):
        if match[2] in _SCALARS:
            return IndexHNSWSQ(d, _SCALARS[match[2]], int(match[1] or 32), metric)
        return IndexHNSWFlat(d, int(match[1] or 32), metric) if match[2] in (None, "Flat") else None
    return IndexFlat(d, metric) if codes == "Flat" else None


def _ivf(quantizer: Index, nlist: int, codes: str, metric: int) -> Index | None:
    lists = quantizer, quantizer.d, nlist
    if codes in _SCALARS:
        return IndexIVFScalarQuantizer(*lists, _SCALARS[codes], metric)
    if match := re.fullmatch(_PQ, codes):
        return IndexIVFPQ(*lists, int(match[1]), int(match[2] or 8), metric)
    if match := re.fullmatch(_FAST_PQ, codes):
        index = IndexIVFPQFastScan(*lists, int(match[1]), 4, metric)
        index.by_residual = bool(match[2])
        return index
    if match := re.fullmatch(_RABITQ, codes):
        kind = IndexIVFRaBitQFastScan if match[1] else IndexIVFRaBitQ
        return kind(*lists, metric, nb_bits=int(match[2] or 1))
    return IndexIVFFlat(*lists, metric) if codes == "Flat" else None


def _parse(d: int, text: str, metric: int) -> Index | None:
    if match := re.fullmatch(r"(?:([^(]+),)?IDMap(2?)(?:,(.+))?", text):
        rest = ",".join(part for part in (match[1], match[3]) if part)
        inner = None if "IDMap" in rest else _parse(d, rest, metric)
        return inner and (IndexIDMap2 if match[2] else IndexIDMap)(inner)
    if match := re.fullmatch(r"(.+),(?:RFlat|Refine\((.+)\))", text):
        base = _parse(d, match[1], metric)
        if match[2] is None:
            return base and IndexRefineFlat(base)
        refiner = _parse(d, match[2], metric)
        return base and refiner and IndexRefine(base, refiner)
    first, _, rest = text.partition(",")
    if rest and (transform := _transform(d, first)):
        inner = _parse(transform.d_out, rest, metric)
        if not isinstance(inner, IndexPreTransform):
            return inner and IndexPreTransform(transform, inner)
        inner.prepend_transform(transform)
        return inner
    if match := re.fullmatch(r"IVF(\d+)([kM]?)(?:_(HNSW\d*)|\((.+)\))?,(\w+)", text):
        quantizer = _flat(d, match[3] or match[4] or "Flat", metric)
        return quantizer and _ivf(quantizer, int(match[1]) * _UNITS[match[2]], match[5], metric)
    return _flat(d, text, metric)


def index_factory(d: int, description: str, metric: int = METRIC_L2) -> Index:
    """The index that a FAISS description names, such as "OPQ32,IVF4096,PQ32,RFlat"."""
    index = _parse(d, description, metric)
    if index is None:
        raise UnsupportedError(
            f"could not parse index string {description}: Voisin has Flat, SQ, PQ and RaBitQ, each "
            "also in IVF, and HNSW, with IDMap, Refine and the transforms PCA, OPQ, RR, Pad and "
            "L2norm"
        )
    return index
