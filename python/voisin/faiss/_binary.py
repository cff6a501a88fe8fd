"""FAISS's binary indexes, whose rows are bits packed in uint8, and whose distance is Hamming's."""

import copy
import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._arguments import integer
from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin._frameworks import Array, on_host
from voisin.faiss import _base, _clustering
from voisin.faiss._base import METRIC_L2, Fixed, ShapeError, Strict, Vector
from voisin.faiss._clustering import ClusteringParameters
from voisin.faiss._hnsw import HasGraph, SearchParametersHNSW, graph_core
from voisin.faiss._id_table import IdTable
from voisin.faiss._ivf import DirectMap, InvertedLists
from voisin.faiss._selectors import IDSelector, SearchParameters, SearchParametersIVF

AnyBinary = TypeVar("AnyBinary", bound="IndexBinary")
Bits = NDArray[np.uint8]

_MISSING = 2**31 - 1  # The distance of a missing result.


def unpacked(x: Bits) -> Bits:
    """A 0 or a 1 for each bit. Their squared distance is Hamming's."""
    return np.unpackbits(x, axis=1, bitorder="little")


def _packed(x: Array, code_size: int) -> Bits:
    rows = on_host(x, "x")
    if rows.dtype != np.uint8:
        raise InvalidTypeError(f"the array is of {rows.dtype}; a binary index takes uint8")
    if rows.shape[1:] != (code_size,):
        raise ShapeError(f"the array's shape is {rows.shape}; it must be (n, {code_size})")
    return rows


def _whole(distances: Array, ids: Array) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    return np.where(ids == -1, _MISSING, distances.astype(np.float64)).astype(np.int32), ids


class IndexBinary(Strict):
    """The base class. Unless a subclass says otherwise, ids are row positions."""

    verbose = False
    thisown = own_fields = True
    referenced_objects: Any = None
    metric_type = Fixed(METRIC_L2)

    _core: voisin.Index
    _renumbers = True
    # For pickles. `_io` sets these, since it knows every class.
    _to_bytes: "ClassVar[Callable[[IndexBinary], bytes]]"
    _from_bytes: "ClassVar[Callable[[bytes], IndexBinary]]"

    @property
    def d(self) -> int:
        return self._core.dim

    @property
    def code_size(self) -> int:
        return self.d // 8

    @property
    def ntotal(self) -> int:
        return len(self._core)

    @property
    def is_trained(self) -> bool:
        return self._core.trained

    def _bits(self, x: Array) -> Bits:
        return _packed(x, self.code_size)

    def _request(self, x: Array, params: SearchParameters | None) -> tuple[Bits, dict[str, Any]]:
        """The queries and the settings to search the core with."""
        selector = None if params is None else params.sel
        return self._bits(x), {"allow": None if selector is None else selector._filter(self._core)}

    def train(self, x: Array) -> None:
        self._bits(x)

    def add(self, x: Array) -> None:
        self._core.add(self._bits(x))

    def add_with_ids(self, x: Array, ids: Array) -> None:
        raise UnsupportedError(
            f"add_with_ids not implemented for {type(self).__name__}: put it in an IndexBinaryIDMap"
        )

    def search(
        self, x: Array, k: int, *, params: SearchParameters | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        _base.check_k(k)
        queries, settings = self._request(x, params)
        return _whole(*self._core.search(queries, k, **settings))

    def assign(self, x: Array, k: int = 1, labels: Array | None = None) -> Array:
        return _base.fill(labels, self.search(x, k)[1])

    def range_search(
        self, x: Array, thresh: int, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        """Returns (limits, distances, ids), with each query's results in the order of their ids."""
        queries, settings = self._request(x, params)
        limits, distances, ids = self._core.search_radius(queries, thresh, **settings)
        order = np.lexsort((ids, np.repeat(np.arange(len(queries)), np.diff(limits))))
        return limits.view(np.uint64), distances[order], ids[order]

    def _fetch(self, ids: NDArray[np.int64]) -> Bits:
        return np.asarray(self._core.fetch(ids, newest=True))

    def reconstruct(self, key: int) -> Bits:
        return self.reconstruct_n(int(key), 1)[0]  # type: ignore[no-any-return]

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array | None = None) -> Array:
        ids = np.arange(n0, self.ntotal if ni == -1 else n0 + ni)
        if (ids == -1).any():
            raise InvalidError("no row has the id -1")
        return _base.fill(x, self._fetch(ids))

    def remove_ids(self, x: Array | IDSelector) -> int:
        ids = x._filter(self._core) if isinstance(x, IDSelector) else _base.id_array(x)
        return self._core.remove(ids, renumber=self._renumbers)

    def reset(self) -> None:
        self._core.reset()

    def __getstate__(self) -> dict[str, Any]:
        return {"this": IndexBinary._to_bytes(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(IndexBinary._from_bytes(state["this"])))

    def __deepcopy__(self: AnyBinary, memo: dict[int, Any]) -> AnyBinary:
        made = type(self).__new__(type(self))
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made


class IndexBinaryFlat(IndexBinary):
    use_heap = True
    query_batch_size = 32

    def __init__(self, d: int) -> None:
        self._core = voisin.Index(d, metric="hamming")

    @property
    def xb(self) -> Vector:
        return Vector("uint8", self._core.rows().ravel(), read_only=True)


class IndexBinaryHNSW(HasGraph, IndexBinary):
    def __init__(self, d: int, M: int = 32) -> None:
        self._core = graph_core(d, M, "Flat", "hamming")

    @property
    def storage(self) -> IndexBinaryFlat:
        """A flat index with a copy of the rows."""
        flat = IndexBinaryFlat(self.d)
        flat.add(self._core.rows())
        return flat

    def _request(self, x: Array, params: SearchParameters | None) -> tuple[Bits, dict[str, Any]]:
        queries, settings = super()._request(x, params)
        ef = params.efSearch if isinstance(params, SearchParametersHNSW) else None
        return queries, {**settings, "ef": ef}


class IndexBinaryIVF(IndexBinary):
    """The core is IVF over PQ, with a part for each 4 bits, whose entry e is the bits of e. A row
    is then its own code."""

    max_codes = Fixed(0)
    use_heap = per_invlist_search = own_invlists = True
    cp: Any = None

    _renumbers = False
    _direct_map = DirectMap.NoMap

    def __init__(self, quantizer: IndexBinary, d: int, nlist: int) -> None:
        if not isinstance(quantizer, IndexBinary) or not quantizer._renumbers or quantizer.d != d:
            raise InvalidError(f"the quantizer must be a flat or HNSW binary index of {d} bits")
        self._core = voisin.Index(d, f"IVF{integer('nlist', nlist)},PQ{d // 4}x4", residual=False)
        self._core.nprobe = 1
        self._quantizer, self.cp = quantizer, ClusteringParameters()
        self.cp.niter = 10
        self._take_centroids()

    def _take_centroids(self) -> None:
        if self._quantizer.ntotal == self.nlist and not self._core.trained:
            entries = unpacked(np.arange(16, dtype=np.uint8)[:, None])[:, :4]
            centroids = unpacked(self._quantizer.reconstruct_n())
            self._core.train(centroids=centroids, codebook=np.tile(entries, self.d // 4))

    @property
    def quantizer(self) -> IndexBinary:
        return self._quantizer

    @property
    def nlist(self) -> int:
        return self._core.lists

    @property
    def nprobe(self) -> int:
        return self._core.nprobe

    @nprobe.setter
    def nprobe(self, nprobe: int) -> None:
        self._core.nprobe = nprobe

    @property
    def invlists(self) -> InvertedLists:
        return InvertedLists(self._core, False)

    def get_list_size(self, list_no: int) -> int:
        return self.invlists.list_size(list_no)

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.set_direct_map_type(int(new_maintain_direct_map))

    def set_direct_map_type(self, type: int) -> None:
        self._direct_map = integer("type", type, 0, DirectMap.Hashtable)

    def train(self, x: Array) -> None:
        rows = self._bits(x)
        if self._quantizer.ntotal != self.nlist:
            rows = rows[_clustering.sample(len(rows), self.nlist, self.cp)]
            means = voisin.Index(self.d, f"IVF{self.nlist},Flat")
            means.train(unpacked(rows), rounds=self.cp.niter, seed=_clustering.seed_of(self.cp))
            self._quantizer.reset()
            self._quantizer.add(np.packbits(means.centroids() > 0.5, axis=1, bitorder="little"))
        self._take_centroids()

    def add(self, x: Array) -> None:
        self.add_with_ids(x, np.arange(len(x)) + self.ntotal)

    def add_with_ids(self, x: Array, ids: Array) -> None:
        rows = self._bits(x)
        self._take_centroids()
        if not self.is_trained:
            raise InvalidError("cannot add rows: the IndexBinaryIVF is not trained. Train it first")
        lists = self._quantizer.assign(rows)[:, 0]
        self._core._add_codes(rows, IdTable.checked(ids, len(rows)), lists)

    def _request(self, x: Array, params: SearchParameters | None) -> tuple[Bits, dict[str, Any]]:
        queries, settings = super()._request(x, params)
        nprobe = params.nprobe if isinstance(params, SearchParametersIVF) else None
        return unpacked(queries), {**settings, "nprobe": nprobe}

    def _fetch(self, ids: NDArray[np.int64]) -> Bits:
        return np.packbits(super()._fetch(ids) > 0, axis=1, bitorder="little")


class IndexBinaryIDMap(IndexBinary):
    """Gives the caller's ids to the rows of a binary index, which must be empty."""

    _renumbers = False

    def __init__(self, index: IndexBinary) -> None:
        if not isinstance(index, IndexBinary) or index.ntotal:
            raise InvalidError("index must be a binary index, and empty on input")
        self._inner, self._table = index, IdTable()

    @property
    def _core(self) -> voisin.Index:  # type: ignore[override]
        return self._inner._core

    @property
    def index(self) -> IndexBinary:
        return self._inner

    @property
    def id_map(self) -> Vector:
        return self._table.vector()

    def train(self, x: Array) -> None:
        self._inner.train(x)

    def add(self, x: Array) -> None:
        raise InvalidError("add does not make sense with IndexBinaryIDMap, use add_with_ids")

    def add_with_ids(self, x: Array, ids: Array) -> None:
        checked = IdTable.checked(ids, len(x))
        self._inner.add(x)
        self._table.extend(checked)

    def search(
        self, x: Array, k: int, *, params: SearchParameters | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        self._table.check(self.ntotal)
        distances, found = self._inner.search(x, k, params=self._table.parameters(params))
        return distances, self._table.translate(found)

    def range_search(
        self, x: Array, thresh: int, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        self._table.check(self.ntotal)
        *rest, found = self._inner.range_search(x, thresh, params=self._table.parameters(params))
        return rest[0], rest[1], self._table.translate(found)

    def _fetch(self, ids: NDArray[np.int64]) -> Bits:
        return self._inner._fetch(self._table.positions(ids).astype(np.int64))

    def remove_ids(self, x: Array | IDSelector) -> int:
        if not self._inner._renumbers:
            raise UnsupportedError(
                "remove_ids is not supported in a map around an IndexBinaryIVF, which takes ids "
                "itself"
            )
        return self._table.remove(x, self._inner.remove_ids)

    def reset(self) -> None:
        self._inner.reset()
        self._table = IdTable()


class IndexBinaryIDMap2(IndexBinaryIDMap):
    def construct_rev_map(self) -> None:
        """Does nothing: rows can always be found by id."""


def index_binary_factory(d: int, description: str) -> IndexBinary:
    """`description` is "BFlat", "BHNSW<M>", "BIVF<n>" or "BIVF<n>_HNSW<M>", perhaps after
    "IDMap," or "IDMap2,"."""
    if match := re.fullmatch(r"IDMap(2?),(.+)", description):
        wrapper = IndexBinaryIDMap2 if match[1] else IndexBinaryIDMap
        return wrapper(index_binary_factory(d, match[2]))
    if match := re.fullmatch(r"BIVF(\d+)(?:_B?(HNSW\d+))?", description):
        return IndexBinaryIVF(index_binary_factory(d, f"B{match[2] or 'Flat'}"), d, int(match[1]))
    if match := re.fullmatch(r"BHNSW(\d+)", description):
        return IndexBinaryHNSW(d, int(match[1]))
    if description != "BFlat":
        raise UnsupportedError(
            f"could not parse index string {description}: Voisin has BFlat, BHNSW<M> and BIVF<n>"
        )
    return IndexBinaryFlat(d)


def knn_hamming(xq: Array, xb: Array, k: int, variant: str = "hc") -> tuple[Array, Array]:
    """`variant` chooses among FAISS's own methods, and has no effect."""
    size = on_host(xb, "xb").shape[-1]
    return _whole(*voisin.knn(_packed(xb, size), _packed(xq, size), k, metric="hamming"))


def clone_binary_index(index: AnyBinary) -> AnyBinary:
    return copy.deepcopy(index)
