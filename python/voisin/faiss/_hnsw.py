"""FAISS's HNSW indexes, on Voisin's graph. FAISS gives a row 2 M edges on its lowest level, so
`M` = 16 is "Graph32"."""

import voisin
from voisin._arguments import Metric
from voisin._errors import InvalidTypeError
from voisin.faiss import _base, _codes
from voisin.faiss._base import METRIC_L2, Fixed, Strict
from voisin.faiss._index import Index, cpu_class, cpu_index_for
from voisin.faiss._quantizers import pq_codec, scalar_core
from voisin.faiss._selectors import SearchParameters

_EF_SEARCH = 16


class SearchParametersHNSW(SearchParameters):
    """As in FAISS, this `efSearch` overrides the index's, even if it is left at 16."""

    efSearch = _EF_SEARCH
    check_relative_distance = Fixed(True)
    bounded_queue = Fixed(True)


class HNSW(Strict):
    """An index's `hnsw`, which has its settings. The edges themselves cannot be read."""

    efConstruction = 40  # Has no effect: the graph is not built by searching it.
    check_relative_distance = Fixed(True)
    search_bounded_queue = Fixed(True)

    def __init__(self, core: voisin.Index) -> None:
        self._core = core

    @property
    def efSearch(self) -> int:
        return self._core.ef or _EF_SEARCH

    @efSearch.setter
    def efSearch(self, ef: int) -> None:
        self._core.ef = ef

    def nb_neighbors(self, layer_no: int) -> int:
        degree = self._core._info().degree
        return degree // 2 if layer_no else degree


def graph_core(d: int, M: int, rows: str, metric: Metric) -> voisin.Index:
    core = voisin.Index(d, f"Graph{2 * M},{rows}", metric)
    core.ef = _EF_SEARCH
    return core


class HasGraph(Strict):
    _core: voisin.Index
    _hnsw: HNSW | None = None

    @property
    def hnsw(self) -> HNSW:
        if self._hnsw is None:
            self._hnsw = HNSW(self._core)
        self._hnsw._core = self._core
        return self._hnsw


class IndexHNSW(HasGraph, Index):
    """The base class of graph indexes. Unlike FAISS's, they can remove rows."""

    def __init__(self, *_: object) -> None:
        raise InvalidTypeError(
            "IndexHNSW is abstract: use IndexHNSWFlat, IndexHNSWSQ or IndexHNSWPQ"
        )

    @property
    def storage(self) -> Index:
        """A flat index with a copy of the rows."""
        flat = _codes.trained_like(self._core, spec=_codes.codec_of(self._core))
        _codes.add_all(flat, self._core, None)
        return cpu_index_for(flat)

    def _change_metric(self, metric: int) -> None:
        ef = self.hnsw.efSearch
        self._core = self._empty_core(metric)
        self.hnsw.efSearch = ef
        self._mark_changed()

    def _nprobe(self, params: SearchParameters | None) -> int | None:
        if isinstance(params, SearchParametersHNSW):
            return params.efSearch
        return None if self._core._info().picks_nprobe else self._core.ef


@cpu_class(r"Graph\d+ ")
class IndexHNSWFlat(IndexHNSW):
    def __init__(self, d: int, M: int, metric: int = METRIC_L2) -> None:
        self._core = graph_core(d, M, "Flat", _base.metric_name(metric))


@cpu_class(r"Graph\d+,(SQfp16|QT_\w+) ")
class IndexHNSWSQ(IndexHNSW):
    """A graph over rows whose values are each rounded."""

    def __init__(self, d: int, qtype: int, M: int, metric: int = METRIC_L2) -> None:
        self._core = scalar_core(d, qtype, metric, f"Graph{2 * M},")
        self._core.ef = _EF_SEARCH


@cpu_class(r"Graph\d+,PQ\w+ ")
class IndexHNSWPQ(IndexHNSW):
    """A graph over product-quantised rows."""

    def __init__(
        self, d: int, pq_m: int, M: int, pq_nbits: int = 8, metric: int = METRIC_L2
    ) -> None:
        self._core = graph_core(d, M, pq_codec(pq_m, pq_nbits), _base.metric_name(metric))
