"""FAISS's `ScalarQuantizer` and `ProductQuantizer`, and the flat indexes of their codes.

A quantizer is a view of an index: of the one whose `sq` or `pq` it is, or of a private one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._arguments import integer
from voisin._errors import InvalidError, UnsupportedError
from voisin._frameworks import Array
from voisin._index import FaissDetails
from voisin.faiss import _base, _codes
from voisin.faiss._base import METRIC_L2, Constants, Fixed, ShapeError, Strict, Vector
from voisin.faiss._index import Index, IndexFlatCodes, cpu_class


class Quantizer(Strict):
    verbose = False
    _index: Index

    @classmethod
    def _of(cls, index: Index) -> Any:
        view = cls.__new__(cls)
        view._index = index
        return view

    @property
    def d(self) -> int:
        return self._index.d

    @property
    def code_size(self) -> int:
        return _codes.code_size(self._index._core)

    def _codebook(self) -> NDArray[Any] | None:
        core = self._index._core
        return core.codebook() if core.trained and _codes.has_codebook(core) else None

    def _flat(self) -> voisin.Index:
        """A core that has the codebook and no lists, so that it takes residuals as they are."""
        core = self._index._core
        flat = voisin.Index(core.dim, _codes.codec_of(core), device="cpu")
        if (codebook := self._codebook()) is not None:
            flat.train(codebook=codebook)
        return flat

    def train(self, x: Array) -> None:
        flat = self._flat()
        flat.train(_base.matrix(x, self.d))
        if _codes.has_codebook(flat):
            self._index._set_codebook(flat.codebook())

    def compute_codes(self, x: Array) -> Array:
        return _codes.encode(self._flat(), _base.matrix(x, self.d))

    def decode(self, codes: Array) -> Array:
        return _codes.decode(self._flat(), codes)


class ScalarQuantizer(Quantizer, metaclass=Constants):
    QT_8bit, QT_4bit, QT_8bit_uniform, QT_4bit_uniform, QT_fp16 = range(5)
    QT_8bit_direct, QT_6bit, QT_bf16, QT_8bit_direct_signed = range(5, 9)
    RS_minmax, RS_meanstd, RS_quantiles, RS_optim = range(4)

    rangestat = Fixed(RS_minmax)
    rangestat_arg = Fixed(0)

    def __init__(self, d: int, qtype: int) -> None:
        self._index = IndexScalarQuantizer(d, qtype)

    @property
    def qtype(self) -> int:
        codec = _codes.codec_of(self._index._core)
        return next(qtype for qtype, name in _codes.SCALAR_CODECS.items() if name == codec)

    @property
    def bits(self) -> int:
        return _codes.parts_and_bits(self._index._core)[1]

    @property
    def trained(self) -> Vector:
        """The lowest values, and then the ranges."""
        codec, ranges = _codes.codec_of(self._index._core), self._codebook()
        if ranges is None or "direct" in codec:
            return Vector("float32", read_only=True)
        return Vector("float32", ranges[:, 0] if "uniform" in codec else ranges.ravel(), True)


class _Centroids(Vector):
    """A product quantizer's centroids, by part and then entry. Assigning them trains it."""

    def __init__(self, pq: "ProductQuantizer") -> None:
        self._pq, codebook = pq, pq._codebook()
        codebook = pq._index._codebook if codebook is None else codebook
        codebook = np.zeros((pq.ksub, pq.d)) if codebook is None else codebook
        super().__init__("float32", codebook.reshape(pq.ksub, pq.M, -1).swapaxes(0, 1).ravel())

    def _assign(self, array: NDArray[Any]) -> None:
        pq = self._pq
        if array.size != self._array.size:
            raise ShapeError(f"the centroids must have {self._array.size} values, not {array.size}")
        entries = array.reshape(pq.M, pq.ksub, -1).swapaxes(0, 1)
        pq._index._set_codebook(np.ascontiguousarray(entries).reshape(pq.ksub, pq.d))
        self._array = array


class ProductQuantizer(Quantizer):
    def __init__(self, d: int, M: int, nbits: int) -> None:
        self._index = IndexPQ(d, M, nbits)

    @property
    def M(self) -> int:
        return _codes.parts_and_bits(self._index._core)[0]

    @property
    def nbits(self) -> int:
        return _codes.parts_and_bits(self._index._core)[1]

    @property
    def ksub(self) -> int:
        return 1 << self.nbits

    @property
    def dsub(self) -> int:
        return self.d // self.M

    @property
    def centroids(self) -> Vector:
        return _Centroids(self)


class HasScalarQuantizer(Index):
    @property
    def sq(self) -> ScalarQuantizer:
        return ScalarQuantizer._of(self)  # type: ignore[no-any-return]


class HasProductQuantizer(Index):
    # These choose among FAISS's own ways of training and scanning.
    do_polysemous_training = False
    use_precomputed_table = scan_table_threshold = 0

    @property
    def pq(self) -> ProductQuantizer:
        return ProductQuantizer._of(self)  # type: ignore[no-any-return]

    @pq.setter
    def pq(self, pq: ProductQuantizer) -> None:
        if (pq.d, pq.M, pq.nbits) != (self.d, self.pq.M, self.pq.nbits):
            raise ShapeError("the product quantizer must have the index's d, M and nbits")
        if pq._codebook() is None:
            raise InvalidError("the product quantizer is not trained")
        self.pq.centroids._assign(pq.centroids._array)


class FastScan(Index):
    """Voisin scans all 4-bit codes in FAISS's fast way, so these classes differ only in files."""

    bbs = 32
    implem = qbs = qbs2 = 0

    def _details(self) -> FaissDetails:
        return super()._details()._replace(fast_scan=True)


def pq_codec(M: int, nbits: int, fast_scan: bool = False) -> str:
    if fast_scan and nbits != 4:
        raise UnsupportedError(f"nbits is {nbits}; the fast-scan classes have only 4")
    return f"PQ{integer('M', M)}x{integer('nbits', nbits)}"


def rabitq_codec(nb_bits: int) -> str:
    """The codec with the next number of bits that Voisin has."""
    wanted = integer("nb_bits", nb_bits, 1, 9)
    return f"PlainRaBitQ{next(bits for bits in (1, 2, 4, 8) if bits >= min(wanted, 8))}"


def scalar_core(d: int, qtype: int, metric: int, prefix: str = "") -> voisin.Index:
    core = voisin.Index(d, prefix + _codes.scalar_codec(qtype), _base.metric_name(metric))
    if "direct" in core.spec:
        choice = core._device_choice
        core.train(np.zeros((1, d), np.float32))
        core._device_choice = choice
    return core


@cpu_class(r"(SQfp16|QT_\w+) ")
class IndexScalarQuantizer(HasScalarQuantizer, IndexFlatCodes):
    """Exact search over rows whose values are each rounded."""

    def __init__(self, d: int, qtype: int, metric: int = METRIC_L2) -> None:
        self._core = scalar_core(d, qtype, metric)


@cpu_class(r"PQ\w+ ")
class IndexPQ(HasProductQuantizer, IndexFlatCodes):
    """Exact search over product-quantised rows."""

    ST_PQ, ST_HE, ST_generalized_HE, ST_SDC, ST_polysemous, ST_polysemous_generalize = range(6)
    search_type = Fixed(ST_PQ)
    polysemous_ht = 0  # ST_PQ does not use it.

    def __init__(self, d: int, M: int, nbits: int, metric: int = METRIC_L2) -> None:
        self._core = voisin.Index(d, pq_codec(M, nbits), _base.metric_name(metric))


@cpu_class(r"PQ\w+ \w+ fast")
class IndexPQFastScan(FastScan, HasProductQuantizer, IndexFlatCodes):
    """Takes (d, M, nbits, metric, bbs), or (an IndexPQ to copy, bbs)."""

    def __init__(
        self, d: "int | IndexPQ", M: int = 0, nbits: int = 4, metric: int = METRIC_L2, bbs: int = 32
    ) -> None:
        if isinstance(d, IndexPQ):
            pq_codec(d.pq.M, d.pq.nbits, fast_scan=True)
            self._core = d._visible_core().copy()
        else:
            self._core = voisin.Index(d, pq_codec(M, nbits, True), _base.metric_name(metric))


class HasRaBitQ(Index):
    qb = 8  # Voisin always rounds a query to 8 bits.
    centered = False


@cpu_class(r"PlainRaBitQ\d ")
class IndexRaBitQ(HasRaBitQ, IndexFlatCodes):
    def __init__(self, d: int, metric: int = METRIC_L2, nb_bits: int = 1) -> None:
        self._core = voisin.Index(d, rabitq_codec(nb_bits), _base.metric_name(metric))


@cpu_class(r"PlainRaBitQ\d \w+ fast")
class IndexRaBitQFastScan(FastScan, IndexRaBitQ):
    def __init__(self, d: int, metric: int = METRIC_L2, bbs: int = 32, nb_bits: int = 1) -> None:
        super().__init__(d, metric, nb_bits)
