"""FAISS's IVF indexes.

FAISS keeps the centroids in a separate flat index, the quantizer, which a program may fill or
replace at any time. The core (the underlying `voisin.Index`) has its own copy of the centroids, and
`_sync_quantizer` brings that copy up to date before each use.
"""

import copy
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._arguments import ROUTINGS, integer
from voisin._errors import InvalidError, UnsupportedError
from voisin._frameworks import Array, on_host
from voisin._index import FaissDetails
from voisin.faiss import _base, _clustering, _codes
from voisin.faiss._base import METRIC_L2, Fixed, ShapeError, Strict
from voisin.faiss._clustering import ClusteringParameters
from voisin.faiss._hnsw import IndexHNSWFlat
from voisin.faiss._index import Index, cpu_class, cpu_index_for
from voisin.faiss._selectors import SearchParameters, SearchParametersIVF

AnyIVF = TypeVar("AnyIVF", bound="IndexIVFInterface")

_LIBRARY_ROWS_PER_LIST = 256  # The size of the sample that voisin_index_train takes.


class DirectMap(Strict):
    """Tells which direct map an index's files get. Voisin needs none to find a row by its id."""

    NoMap, Array, Hashtable = range(3)

    def __init__(self, index: Index) -> None:
        self._index = index

    @property
    def type(self) -> int:
        return self._index._direct_map

    def no(self) -> bool:
        return self.type == self.NoMap


class InvertedLists(Strict):
    """A snapshot of an index's lists. Inside an id map, a row's id is its position."""

    def __init__(self, core: voisin.Index, inside_id_map: bool) -> None:
        self._labels = core.labels() if len(core) else np.empty(0, np.int64)
        self._sizes = np.bincount(self._labels, minlength=core.lists)
        self._ids = np.arange(len(core)) if inside_id_map else core.ids()
        self._core = core
        self._grouped: list[NDArray[np.int64]] = []
        self._codes: list[NDArray[np.uint8]] = []

    def _by_list(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        ordered = _base.read_only(values[np.argsort(self._labels, kind="stable")])
        return np.split(ordered, np.cumsum(self._sizes)[:-1])

    def get_ids(self, list_no: int) -> NDArray[np.int64]:
        """A read-only copy of a list's ids, for `rev_swig_ptr`."""
        self._grouped = self._grouped or self._by_list(self._ids)
        return self._grouped[integer("list_no", list_no, 0, self.nlist - 1)]

    def get_codes(self, list_no: int) -> NDArray[np.uint8]:
        """Likewise of its codes."""
        if not self._codes and not np.array_equal(self._core.labels(), self._labels):
            raise InvalidError("the index has changed: take its `invlists` again")
        self._codes = self._codes or self._by_list(_codes.stored_codes(self._core))
        return self._codes[integer("list_no", list_no, 0, self.nlist - 1)]

    def get_single_id(self, list_no: int, offset: int) -> int:
        return int(self.get_ids(list_no)[integer("offset", offset, 0, self.list_size(list_no) - 1)])

    def release_ids(self, list_no: int, ids: NDArray[Any]) -> None:
        """Does nothing."""

    release_codes = release_ids

    @property
    def code_size(self) -> int:
        return _codes.code_size(self._core)

    def compute_ntotal(self) -> int:
        return len(self._labels)

    @property
    def nlist(self) -> int:
        return len(self._sizes)

    def list_size(self, list_no: int) -> int:
        return int(self._sizes[integer("list_no", list_no, 0, self.nlist - 1)])

    def imbalance_factor(self) -> float:
        sizes = self._sizes.astype(np.float64)
        return float(len(sizes) * np.square(sizes).sum() / sizes.sum() ** 2)


def _check_quantizer(quantizer: Index, d: int) -> None:
    if (
        quantizer._is_composite
        or _codes.codec_of(quantizer._core) != "Flat"
        or not quantizer._renumbers()
    ):
        raise UnsupportedError(
            f"the quantizer is a {type(quantizer).__name__}; it must be flat, or an IndexHNSWFlat"
        )
    if quantizer.d != d:
        raise ShapeError(f"the quantizer has {quantizer.d} dimensions, and the index {d}")


class IndexIVFInterface(Index):
    """The methods that the CPU and GPU IVF indexes share."""

    max_codes = Fixed(0)
    quantizer_trains_alone = Fixed(0, 2)
    parallel_mode = 0
    clustering_index: Index | None = None  # If set, k-means runs on its device.

    _retrains_codes = False
    _quantizer: Index | None = None
    _synced_changes = -1  # The quantizer's `_changes` at the last `_sync_quantizer`.
    _quantizer_graph = 0, 0  # The M and efSearch of a quantizer that is yet to be made, if HNSW.
    _cp: ClusteringParameters | None = None
    _lists: tuple[int, InvertedLists] | None = None

    def _create(
        self, quantizer: Index | None, d: int, nlist: int, rows: str, metric: int, **placement: Any
    ) -> None:
        name = _base.metric_name(metric)
        routing: Any = None
        if quantizer is not None:
            _check_quantizer(quantizer, d)
            routing = quantizer._core.metric if quantizer._core.metric != name else None
        spec = f"IVF{integer('nlist', nlist)},{rows}"
        self._core = voisin.Index(d, spec, name, routing=routing, **placement)
        self._core.nprobe = 1
        self._quantizer = quantizer
        self._sync_quantizer()

    def _routing(self) -> Any:
        return ROUTINGS[self._core._info().routing] or self._core.metric

    def _check_routing(self, quantizer: Index | None) -> None:
        if quantizer is not None and quantizer._core.metric != self._routing():
            raise UnsupportedError("the quantizer now has another metric: make a new index with it")

    def _sync_quantizer(self) -> None:
        quantizer, core = self._quantizer, self._core
        if quantizer is None or quantizer._changes == self._synced_changes:
            return
        changes = quantizer._changes
        self._check_routing(quantizer)
        if quantizer.ntotal == core.lists:
            centroids = quantizer._core.rows()
            if not len(core):
                self._take_centroids(centroids)
            elif not np.array_equal(centroids, core.centroids()):
                raise UnsupportedError("the quantizer has changed while the index holds rows")
        elif core.trained:
            raise InvalidError(f"the quantizer has {quantizer.ntotal} rows for {core.lists} lists")
        self._synced_changes = changes

    def _take_centroids(self, centroids: NDArray[Any]) -> None:
        """Trains the core, unless it has yet to get its codebook."""
        core = self._core
        if not _codes.has_codebook(core):
            core.train(centroids=centroids)
        elif core.trained or self._codebook is not None:
            codebook = core.codebook() if self._codebook is None else self._codebook
            core.train(centroids=centroids, codebook=codebook)
            self._codebook = None

    def _set_codebook(self, codebook: NDArray[Any]) -> None:
        self._sync_quantizer()
        if self._core.trained:
            return self._core.train(centroids=self._core.centroids(), codebook=codebook)
        self._codebook, self._synced_changes = codebook, -1
        self._sync_quantizer()

    def _change_settings(self, **changes: Any) -> None:
        if self.ntotal or self._inside_id_map:
            raise UnsupportedError(
                f"this index's {next(iter(changes))} is fixed: give it to the constructor"
            )
        core = _codes.trained_like(self._core, **changes)
        core.nprobe = self.nprobe
        self._cp, self._core = self.cp, core
        self._mark_changed()

    def _details(self) -> FaissDetails:
        m, ef = self._quantizer_graph if self._quantizer is None else (0, 0)
        if isinstance(self._quantizer, IndexHNSWFlat):
            m, ef = self._quantizer.hnsw.nb_neighbors(1), self._quantizer.hnsw.efSearch
        return FaissDetails(self._direct_map, False, m, ef)

    def _adopt_details(self, details: FaissDetails) -> None:
        super()._adopt_details(details)
        self._quantizer_graph = details.quantizer_m, details.quantizer_ef

    def _wrap_quantizer(self, core: voisin.Index) -> Index:
        return cpu_index_for(core)

    @property
    def quantizer(self) -> Index:
        """The index that holds the centroids. Adding `nlist` rows to it trains this index. Lists
        are chosen exactly, even if it is HNSW."""
        if self._quantizer is None:
            core = self._core
            m, ef = self._quantizer_graph
            spec = f"Graph{2 * m}" if m else "Flat"
            flat = voisin.Index(core.dim, spec, self._routing(), core._handle.device.name)
            if m:
                flat.ef = ef
            if core.trained:
                flat.add(core.centroids())
            self._quantizer = self._wrap_quantizer(flat)
            self._synced_changes = self._quantizer._changes
        return self._quantizer

    @quantizer.setter
    def quantizer(self, quantizer: Index) -> None:
        _check_quantizer(quantizer, self.d)
        self._check_routing(quantizer)
        self._quantizer, self._synced_changes = quantizer, -1

    @property
    def cp(self) -> ClusteringParameters:
        """The k-means settings that `train` uses."""
        if self._cp is None:
            self._cp = ClusteringParameters()
            self._cp.niter, self._cp.spherical = 10, self._core.metric == "ip"
        return self._cp

    @cp.setter
    def cp(self, cp: ClusteringParameters) -> None:
        self._cp = copy.copy(cp)

    @property
    def by_residual(self) -> bool:
        return self._core._info().residual

    @by_residual.setter
    def by_residual(self, by_residual: bool) -> None:
        if by_residual != self.by_residual:
            if _codes.codec_of(self._core) == "Flat":
                raise UnsupportedError("by_residual is fixed: whole rows are kept as they are")
            self._change_settings(residual=bool(by_residual))

    @property
    def nlist(self) -> int:
        return self._core.lists

    @property
    def nprobe(self) -> int:
        """How many lists a search probes. The default is 1, as in FAISS."""
        return self._core.nprobe

    @nprobe.setter
    def nprobe(self, nprobe: int) -> None:
        self._core.nprobe = nprobe

    @property
    def invlists(self) -> InvertedLists:
        if self._lists is None or self._lists[0] != self._changes:
            self._lists = self._changes, InvertedLists(self._core, self._inside_id_map)
        return self._lists[1]

    def get_list_size(self, list_no: int) -> int:
        return self.invlists.list_size(list_no)

    def _nprobe(self, params: SearchParameters | None) -> int | None:
        return params.nprobe if isinstance(params, SearchParametersIVF) else None

    def _scan_groups(
        self, x: Array, nprobe: int | None, queries: NDArray[Any], positions: NDArray[Any]
    ) -> NDArray[Any]:
        """A query's lists are scanned from the nearest centroid on."""
        count = min(nprobe or self.nprobe, self.nlist)
        found = self.quantizer._core.search(x, count, recall=1)[1]
        probes = (on_host(found, "lists") + np.arange(len(x))[:, None] * self.nlist).ravel()
        wanted = self.invlists._labels.take(positions, mode="clip") + queries * self.nlist
        order = np.argsort(probes)
        ranks = order.take(np.searchsorted(probes[order], wanted), mode="clip") % found.shape[1]
        return np.asarray(queries * self.nlist + ranks)

    def _renumbers(self) -> bool:
        return False

    def _rows(self, first: int, count: int) -> NDArray[Any]:
        return self._rows_by_id(first, count)

    def _copy(self: AnyIVF, core: voisin.Index) -> AnyIVF:
        made = super()._copy(core)
        made._cp = copy.copy(self._cp)
        return made

    def train(self, x: Array) -> None:
        """Finds the centroids and puts them in the quantizer, unless that has `nlist` rows.
        The codes of an empty CPU index are trained anew even so."""
        x = _base.matrix(x, self.d)
        self._awaits_training = False
        core, quantizer, cp = self._core, self._quantizer, self.cp
        self._check_routing(quantizer)
        retrains = self._retrains_codes and _codes.has_codebook(core) and not len(core)
        if core.trained if quantizer is None else quantizer.ntotal == core.lists:
            self._sync_quantizer()
            if quantizer is not None and not core.trained:
                core.train(x, centroids=quantizer._core.rows())
            elif retrains:
                core.train(x, centroids=core.centroids())
            return
        library_can_train = (
            cp.nredo == 1 and cp.niter > 0 and cp.max_points_per_centroid == _LIBRARY_ROWS_PER_LIST
        )
        library_can_train &= (
            cp.spherical == (self._routing() == "ip") and self.clustering_index is None
        )
        if library_can_train and len(x) >= core.lists:
            seed = _clustering.seed_of(cp)
            core.train(x, codebook=self._codebook, rounds=cp.niter, seed=seed)
        else:
            sample = x[_clustering.sample(len(x), core.lists, cp)]
            centroids = _clustering.cluster(sample, core.lists, cp, self.clustering_index or self)[
                0
            ]
            needs_rows = _codes.has_codebook(core) and self._codebook is None
            core.train(x if needs_rows else None, centroids=centroids, codebook=self._codebook)
        self._codebook = None
        if quantizer is not None:
            quantizer.reset()
            quantizer.add(core.centroids())
            self._synced_changes = quantizer._changes

    def add(self, x: Array) -> None:
        """Ids count on from `ntotal`, so after a removal they can repeat."""
        x = _base.matrix(x, self.d)
        core = self._begin_change()
        rows, next_id = core._rows_and_next_id()
        core._append(x, None if next_id == rows else np.arange(len(x)) + rows)

    def add_with_ids(self, x: Array, ids: Array) -> None:
        self._add_with_ids(x, ids)


class IndexIVF(IndexIVFInterface):
    own_invlists = True
    _retrains_codes = True

    @property
    def code_size(self) -> int:
        return _codes.code_size(self._core)

    def coarse_code_size(self) -> int:
        return _codes.list_number_size(self._core)

    def _change_metric(self, metric: int) -> None:
        """The quantizer keeps its metric, and `cp` its settings."""
        name = _base.metric_name(metric)
        self._change_settings(
            metric=name, routing=None if self._routing() == name else self._routing()
        )

    def reconstruct_from_offset(self, list_no: int, offset: int) -> Array:
        positions = np.flatnonzero(self.invlists._labels == list_no)
        position = positions[integer("offset", offset, 0, len(positions) - 1)]
        return self._core.rows(position, 1)[0]

    @property
    def direct_map(self) -> DirectMap:
        return DirectMap(self)

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.set_direct_map_type(DirectMap.Array if new_maintain_direct_map else DirectMap.NoMap)

    def set_direct_map_type(self, type: int) -> None:
        """Affects only the index's files, in which FAISS needs the map to reconstruct."""
        self._direct_map = integer("type", type, 0, DirectMap.Hashtable)


@cpu_class(r"IVF\d+,Flat ")
class IndexIVFFlat(IndexIVF):
    """Rows in `nlist` lists. The quantizer's metric picks the lists, and `metric` ranks rows."""

    def __init__(self, quantizer: Index, d: int, nlist: int, metric: int = METRIC_L2) -> None:
        self._create(quantizer, d, nlist, "Flat", metric)
