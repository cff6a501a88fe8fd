"""FAISS's IVF indexes of quantized rows."""

from voisin._errors import InvalidTypeError
from voisin.faiss import _codes
from voisin.faiss._base import METRIC_L2, Fixed
from voisin.faiss._index import Index, cpu_class
from voisin.faiss._ivf import IndexIVF
from voisin.faiss._quantizers import (
    FastScan,
    HasProductQuantizer,
    HasRaBitQ,
    HasScalarQuantizer,
    pq_codec,
    rabitq_codec,
)
from voisin.faiss._selectors import SearchParametersIVF


class IVFPQSearchParameters(SearchParametersIVF):
    scan_table_threshold = 0
    polysemous_ht = Fixed(0)


class IVFRaBitQSearchParameters(SearchParametersIVF):
    qb = 4
    centered = False


@cpu_class(r"IVF\d+,(SQfp16|QT_\w+) ")
class IndexIVFScalarQuantizer(HasScalarQuantizer, IndexIVF):
    """By default it rounds the rows' differences from their centroids."""

    def __init__(
        self,
        quantizer: Index,
        d: int,
        nlist: int,
        qtype: int,
        metric: int = METRIC_L2,
        by_residual: bool = True,
    ) -> None:
        codec = _codes.scalar_codec(qtype)
        self._create(quantizer, d, nlist, codec, metric, residual=bool(by_residual))


@cpu_class(r"IVF\d+,PQ\w+ ")
class IndexIVFPQ(HasProductQuantizer, IndexIVF):
    polysemous_ht = Fixed(0)

    def __init__(
        self, quantizer: Index, d: int, nlist: int, M: int, nbits: int, metric: int = METRIC_L2
    ) -> None:
        self._create(quantizer, d, nlist, pq_codec(M, nbits), metric, residual=True)

    def precompute_table(self) -> None:
        """Does nothing: Voisin needs no table for each list."""


@cpu_class(r"IVF\d+,PQ\w+ \w+ fast")
class IndexIVFPQFastScan(FastScan, HasProductQuantizer, IndexIVF):
    """Takes (quantizer, d, nlist, M, nbits, metric, bbs), or (an IndexIVFPQ to copy, bbs)."""

    def __init__(
        self,
        quantizer: Index,
        d: int = 0,
        nlist: int = 0,
        M: int = 0,
        nbits: int = 4,
        metric: int = METRIC_L2,
        bbs: int = 32,
    ) -> None:
        if nlist:
            self._create(quantizer, d, nlist, pq_codec(M, nbits, True), metric, residual=False)
        elif isinstance(quantizer, IndexIVFPQ):
            pq_codec(quantizer.pq.M, quantizer.pq.nbits, fast_scan=True)
            self._core = quantizer._visible_core().copy()
        else:
            raise InvalidTypeError("IndexIVFPQFastScan needs d, nlist and M, or an IndexIVFPQ")


@cpu_class(r"IVF\d+,PlainRaBitQ\d ")
class IndexIVFRaBitQ(HasRaBitQ, IndexIVF):
    by_residual = Fixed(True)

    def __init__(
        self,
        quantizer: Index,
        d: int,
        nlist: int,
        metric: int = METRIC_L2,
        own_invlists: bool = True,
        nb_bits: int = 1,
    ) -> None:
        self._create(quantizer, d, nlist, rabitq_codec(nb_bits), metric)


@cpu_class(r"IVF\d+,PlainRaBitQ\d \w+ fast")
class IndexIVFRaBitQFastScan(FastScan, IndexIVFRaBitQ):
    def __init__(
        self,
        quantizer: Index,
        d: int,
        nlist: int,
        metric: int = METRIC_L2,
        bbs: int = 32,
        own_invlists: bool = True,
        nb_bits: int = 1,
    ) -> None:
        super().__init__(quantizer, d, nlist, metric, own_invlists, nb_bits)
