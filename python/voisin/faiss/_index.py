"""FAISS's `Index` base class, the flat indexes, and the id maps.

Each FAISS index object delegates to a `voisin.Index`, which is called its *core*. An `IndexIDMap`
and the index inside it share one core, and that core holds the map's ids.
"""

import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._devices import open_device
from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin._frameworks import FLOAT32, Array, framework_of, on_host
from voisin._index import NO_DETAILS, FaissDetails
from voisin.faiss import _base, _codes, _ordering
from voisin.faiss._base import (
    METRIC_INNER_PRODUCT,
    METRIC_L2,
    ShapeError,
    Strict,
    Vector,
)
from voisin.faiss._results import rows_of_results
from voisin.faiss._selectors import IDSelector, SearchParameters

AnyIndex = TypeVar("AnyIndex", bound="Index")
AnyWrapper = TypeVar("AnyWrapper", bound="Wrapper")

FAISS_FORMAT = 2  # A `voisin_format`.
NO_ID_MAP, ID_MAP, ID_MAP_2 = 1, 2, 3  # The values of `voisin_id_map`.

_cpu_classes: dict[str, type["Index"]] = {}


def cpu_class(pattern: str) -> Callable[[type[AnyIndex]], type[AnyIndex]]:
    """Registers the decorated class with `cpu_index_for`. The regular expression `pattern` must
    match the start of a core's spec and metric, written as in "IVF16,Flat l2", and followed by
    " fast" for a fast-scan class. A later class takes precedence."""

    def register(cls: type[AnyIndex]) -> type[AnyIndex]:
        _cpu_classes[pattern] = cls
        return cls

    return register


def cpu_index_for(core: voisin.Index, details: FaissDetails = NO_DETAILS) -> "Index":
    """Wraps a core in the FAISS CPU class for its kind, as loading and cloning must."""
    kind = f"{core.spec} {core.metric}{' fast' if details.fast_scan else ''}"
    for pattern, cls in reversed(_cpu_classes.items()):
        if re.match(pattern, kind):
            index = cls._from_core(core)
            index._adopt_details(details)
            return index
    raise UnsupportedError(f"FAISS has no {core.spec} index: open this with voisin.load")


class Index(Strict):
    """The base class of all indexes. Unless a subclass says otherwise, ids are row positions."""

    verbose = False
    metric_arg = 0.0  # Neither metric has an argument.
    thisown = own_fields = True
    referenced_objects: Any = None

    _core: voisin.Index
    _id_map = NO_ID_MAP
    _changes = 0  # Counts changes to the rows, so that caches can tell when they are stale.
    _inside_id_map = False
    _renumbered: tuple[int, voisin.Index] | None = None  # The cache of `_visible_core`.
    _awaits_training = False  # The program has cleared `is_trained`.
    _direct_map = 0  # The `voisin_direct_map` that an IVF index's files get.
    _codebook: NDArray[Any] | None = None  # One that awaits an IVF index's centroids.
    _is_composite = False  # It has no core, but other indexes as its `_parts`.
    _parts: "list[Index]"
    _tensors = False  # contrib.torch_utils has been imported.
    # For pickles. `_io` sets these, since it knows every class.
    _to_bytes: "ClassVar[Callable[[Index], bytes]]"
    _from_bytes: "ClassVar[Callable[[bytes], Index]]"

    @classmethod
    def _from_core(cls: type[AnyIndex], core: voisin.Index) -> AnyIndex:
        index = cls.__new__(cls)
        index._core = core
        return index

    @property
    def d(self) -> int:
        return self._core.dim

    @property
    def ntotal(self) -> int:
        return len(self._core)

    @property
    def is_trained(self) -> bool:
        return self._core.trained and not self._awaits_training

    @is_trained.setter
    def is_trained(self, trained: bool) -> None:
        if trained:
            self._sync_quantizer()
        if trained and not self._core.trained:
            raise UnsupportedError(
                "the index has no centroids or codebook: train it, or fill its quantizer"
            )
        self._awaits_training = not trained

    @property
    def metric_type(self) -> int:
        return METRIC_L2 if self._core.metric == "l2" else METRIC_INNER_PRODUCT

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        if metric != self.metric_type:
            self._change_metric(metric)

    def _change_metric(self, metric: int) -> None:
        raise UnsupportedError("this index's metric is fixed: give it to the constructor")

    def _empty_core(self, metric: int, **options: Any) -> voisin.Index:
        """An untrained core like this index's, with another metric."""
        core = self._core
        if len(core) or self._inside_id_map:
            Index._change_metric(self, metric)
        device = core._handle.device.name if core._device_choice is None else None
        return voisin.Index(core.dim, core.spec, _base.metric_name(metric), device, **options)

    def _set_codebook(self, codebook: NDArray[Any]) -> None:
        self._core.train(codebook=codebook)

    def _sync_quantizer(self) -> None:
        """An IVF index copies its centroids here, if the program has changed its quantizer."""

    def _nprobe(self, params: SearchParameters | None) -> int | None:
        return None

    def _visible_core(self) -> voisin.Index:
        """A core with the ids that FAISS would report. Inside an id map those are row positions,
        and the shared core has the map's ids, so a renumbered copy is made."""
        self._sync_quantizer()
        if not self._inside_id_map:
            return self._core
        if self._renumbered is None or self._renumbered[0] != self._changes:
            copy = self._core.copy()
            copy.remove([], renumber=True)
            self._renumbered = self._changes, copy
        if self._core.lists:
            self._renumbered[1].nprobe = self._core.nprobe
        return self._renumbered[1]

    def _begin_change(self) -> voisin.Index:
        """Checks that the rows may be changed, drops the caches, and returns the core."""
        if self._inside_id_map:
            raise UnsupportedError("this index is inside an IndexIDMap: change it through that")
        self._sync_quantizer()
        return self._mark_changed()

    def _mark_changed(self) -> voisin.Index:
        fields = self.__dict__  # This avoids the time of `Strict.__setattr__`.
        fields["_changes"], fields["_renumbered"] = self._changes + 1, None
        return self._core

    def _search_settings(
        self, params: SearchParameters | None
    ) -> tuple[voisin.Index, int | None, voisin.Filter | None]:
        """The core to search, and the `nprobe` or `ef`, and the `allow`, to search it with."""
        if params is not None and not isinstance(params, SearchParameters):
            raise InvalidTypeError(f"params is a {type(params).__name__}, not SearchParameters")
        core = self._visible_core()
        allow = None if params is None or params.sel is None else params.sel._filter(core)
        return core, self._nprobe(params), allow

    def train(self, x: Array) -> None:
        """Trains the codes of an empty index. One of float32 or float16 rows just checks `x`."""
        x = _base.matrix(x, self.d)
        if not self.ntotal and _codes.codec_of(self._core) not in ("Flat", "SQfp16"):
            self._core.train(x)
        self._awaits_training = False

    def add(self, x: Array) -> None:
        core = self._begin_change()
        core._append(_base.matrix(x, core._dim))

    def add_with_ids(self, x: Array, ids: Array) -> None:
        raise UnsupportedError(
            f"add_with_ids not implemented for {type(self).__name__}: put it in an IndexIDMap"
        )

    def _add_with_ids(self, x: Array, ids: Array) -> None:
        x = _base.matrix(x, self.d)
        ids = _base.id_array(ids)
        if tuple(getattr(ids, "shape", [len(x)])) != (len(x),):
            raise ShapeError("not same nb of vectors as ids")
        self._begin_change()._append(x, ids)

    def search(
        self,
        x: Array,
        k: int,
        D: Array | None = None,
        I: Array | None = None,
        *,
        params: SearchParameters | None = None,
    ) -> tuple[Array, Array]:
        """Returns (distances, ids). A missing result is id -1 at ±FLT_MAX."""
        _base.check_k(k)
        core, nprobe, allow = self._search_settings(params)
        nprobe, ef = (None, nprobe) if core._is_graph else (nprobe, None)
        return _base.results(core.search(_base.matrix(x, core.dim), k, nprobe, allow, ef=ef), D, I)

    def assign(self, x: Array, k: int = 1, labels: Array | None = None) -> Array:
        """Like `search`, but returns only the ids."""
        return self.search(x, k, I=labels)[1]

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        """Returns (limits, distances, ids). Each query's results come in the order in which FAISS
        would scan them: by row, and in an IVF index list by list."""
        core, nprobe, allow = self._search_settings(params)
        with np.errstate(over="ignore"):
            radius = float(np.float32(float(thresh)))
        x = _base.matrix(x, self.d)
        nprobe, ef = (None, nprobe) if core._is_graph else (nprobe, None)
        limits, distances, ids = core.search_radius(x, radius, nprobe, allow, ef=ef)
        starts = on_host(limits, "limits")
        found = [np.require(on_host(a, "results"), requirements="W") for a in (distances, ids)]
        info = core._info()
        positional = info.positional
        for first, end in _ordering.blocks(starts):
            run = slice(starts[first], starts[end])
            is_dense = end == first + 1 and 8 * (run.stop - run.start) > info.rows
            if is_dense and positional and not info.lists:
                _ordering.sort_dense(found[0][run], found[1][run], info.next_id)
                continue
            queries = np.repeat(np.arange(end - first), np.diff(starts[first : end + 1]))
            positions = found[1][run] if positional else core._positions(found[1][run])
            groups = self._scan_groups(x[first:end], nprobe, queries, positions)
            order = _ordering.stable_order(groups, positions)
            for column in found:
                column[run] = column[run].take(order)
        distances, ids = (framework_of(ids).from_host(ids, column) for column in found)
        return limits.view(np.uint64) if isinstance(limits, np.ndarray) else limits, distances, ids

    def _scan_groups(
        self, x: Array, nprobe: int | None, queries: NDArray[Any], positions: NDArray[Any]
    ) -> NDArray[Any]:
        """For each pair of a query and a row, a key that orders the runs of rows FAISS scans."""
        return queries

    def search_and_reconstruct(
        self,
        x: Array,
        k: int,
        D: Array | None = None,
        I: Array | None = None,
        R: Array | None = None,
        *,
        params: SearchParameters | None = None,
    ) -> tuple[Array, Array, Array]:
        """Like `search`, but also returns the rows found. A missing result has a row of NaN."""
        distances, ids = self.search(x, k, params=params, D=D, I=I)
        on_cpu = on_host(_base.matrix(x, self.d), "x"), on_host(distances, "D"), on_host(ids, "I")
        rows = rows_of_results(self._visible_core(), *on_cpu)
        return distances, ids, _base.fill(R, framework_of(ids).from_host(ids, rows))

    def _return_rows(self, rows: NDArray[Any], out: Array | None) -> Array:
        if out is not None or not self._tensors:
            return _base.fill(out, rows)
        import torch

        device = self._core.device
        return torch.from_numpy(rows).to(
            device if device.removeprefix("cuda:").isdigit() else "cpu"
        )

    def _rows(self, first: int, count: int) -> NDArray[Any]:
        if count and not 0 <= first <= first + count <= self.ntotal:
            raise InvalidError(f"rows {first} to {first + count - 1}: the index has {self.ntotal}")
        return self._core.rows(first if count else 0, count)

    def _rows_by_id(self, first: int, count: int) -> NDArray[Any]:
        if self._inside_id_map:
            return Index._rows(self, first, count)
        if first <= -1 < first + count:
            raise InvalidError("no row has the id -1")
        return np.asarray(self._core.fetch(np.arange(first, first + count), newest=True))

    def reconstruct(self, key: int, x: Array | None = None) -> Array:
        """The stored row of an id; the newest, if several have the id."""
        return self._return_rows(self._rows(int(key), 1)[0], x)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array | None = None) -> Array:
        """The stored rows of the `ni` consecutive ids that start at `n0`."""
        return self._return_rows(self._rows(n0, self.ntotal - n0 if ni == -1 else ni), x)

    def reconstruct_batch(self, key: Array, x: Array | None = None) -> Array:
        return _base.fill(x, self._visible_core().fetch(_base.id_array(key), newest=True))

    def _renumbers(self) -> bool:
        """Whether ids are row positions, so that removing a row changes the later ids."""
        return True

    def remove_ids(self, x: Array | IDSelector) -> int:
        """Returns the number of rows removed. A flat index then renumbers the remaining rows."""
        core = self._begin_change()
        ids = x._filter(core) if isinstance(x, IDSelector) else _base.id_array(x)
        return core.remove(ids, renumber=self._renumbers())

    def reset(self) -> None:
        """Removes every row, and keeps the training."""
        self._mark_changed().reset()

    def sa_code_size(self) -> int:
        return _codes.list_number_size(self._core) + _codes.code_size(self._core)

    def sa_encode(self, x: Array, codes: Array | None = None) -> Array:
        """The bytes that each row would be stored as, after those of its list's number."""
        self._sync_quantizer()
        return _base.fill(codes, _codes.encode(self._core, _base.matrix(x, self.d)))

    def sa_decode(self, codes: Array, x: Array | None = None) -> Array:
        self._sync_quantizer()
        return _base.fill(x, _codes.decode(self._core, codes))

    def add_sa_codes(self, codes: Array, ids: Array | None = None) -> None:
        """Adds rows that `sa_encode` gave."""
        if ids is not None and self._renumbers():
            raise InvalidError("cannot set ids in a flat index")
        if ids is None and not self._renumbers():
            ids = np.arange(len(codes)) + self.ntotal
        given = None if ids is None else on_host(_base.id_array(ids), "ids")
        _codes.add_encoded(self._begin_change(), codes, given)

    def check_compatible_for_merge(self, otherIndex: "Index") -> None:
        ours, theirs = self._visible_core(), otherIndex._visible_core()
        if ours is theirs:
            raise InvalidError("an index cannot be merged into itself")
        if self._renumbers() != otherIndex._renumbers():
            raise InvalidError("can only merge indexes of the same type")
        for name in ("spec", "dim", "metric"):
            if getattr(ours, name) != getattr(theirs, name):
                raise InvalidError(
                    f"cannot merge {name} {getattr(theirs, name)} into {getattr(ours, name)}"
                )
        if ours.lists and not np.array_equal(ours.centroids(), theirs.centroids()):
            raise InvalidError("cannot merge indexes whose coarse quantizers differ")
        if (
            _codes.is_rabitq(ours)
            and not ours.lists
            and not np.array_equal(ours._centre(), theirs._centre())
        ):
            raise InvalidError("cannot merge indexes whose centres differ")
        if _codes.has_codebook(ours) and not (
            np.array_equal(ours.codebook(), theirs.codebook())
            and ours._info().residual == theirs._info().residual
        ):
            raise InvalidError("cannot merge indexes whose codebooks differ")

    def merge_from(self, otherIndex: "Index", add_id: int = 0) -> None:
        """Moves all the rows of `otherIndex` into this index, adding `add_id` to their ids."""
        self.check_compatible_for_merge(otherIndex)
        if add_id and self._renumbers():
            raise InvalidError("cannot set ids in a flat index")
        source = otherIndex._begin_change()
        # In one add, so that a failure changes neither index.
        ids = None if self._renumbers() else source.ids() + add_id
        _codes.add_all(self._begin_change(), source, ids)
        otherIndex.reset()

    def _copy(self: AnyIndex, core: voisin.Index) -> AnyIndex:
        """An index with the same class and settings as this one, but with another core."""
        copy = self._from_core(core)
        copy.verbose = self.verbose
        copy._adopt_details(self._details())
        return copy

    def _clone(self: AnyIndex) -> AnyIndex:
        return self._copy(self._visible_core().copy())

    def _details(self) -> FaissDetails:
        return FaissDetails(self._direct_map)

    def _adopt_details(self, details: FaissDetails) -> None:
        self._direct_map = details.direct_map

    def _write(self, file: Any) -> None:
        self._visible_core()._save(file, FAISS_FORMAT, self._id_map, False, details=self._details())

    def __getstate__(self) -> dict[str, Any]:
        """The same state as FAISS pickles, so that FAISS's own pickles load after `install`."""
        return {"this": Index._to_bytes(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded = Index._from_bytes(state["this"])
        if isinstance(self, IndexIDMap) and not isinstance(loaded, IndexIDMap):
            loaded = IndexIDMap._wrapping(loaded)
        if loaded._is_composite and isinstance(loaded, type(self)):
            self.__class__ = type(loaded)
        vars(self).update(vars(loaded))

    def __deepcopy__(self: AnyIndex, _: object) -> AnyIndex:
        return self._clone()

    def __repr__(self) -> str:
        if "_core" not in vars(self) and "_inner" not in vars(self):
            return object.__repr__(self)
        return f"<voisin.faiss.{type(self).__name__} of {self._core!r}>"


class IndexFlatCodes(Index):
    @property
    def code_size(self) -> int:
        return _codes.code_size(self._core)

    def _change_metric(self, metric: int) -> None:
        self._empty_core(metric)
        self._core = _codes.trained_like(self._core, metric=_base.metric_name(metric))
        self._mark_changed()

    @property
    def codes(self) -> Vector:
        """A read-only copy of the rows' codes."""
        return Vector("uint8", _codes.stored_codes(self._core).ravel(), read_only=True)


class IndexFlat(IndexFlatCodes):
    """Exact search. The index lives on the device of the first array that is added to it."""

    def __init__(self, d: int, metric: int = METRIC_L2) -> None:
        self._core = voisin.Index(d, "Flat", _base.metric_name(metric))

    def get_xb(self) -> NDArray[Any]:
        """A read-only copy of the rows, for `rev_swig_ptr`."""
        return _base.read_only(self._core.rows())


@cpu_class("Flat l2")
class IndexFlatL2(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)


@cpu_class("Flat ip")
class IndexFlatIP(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_INNER_PRODUCT)


class Wrapper(Index):
    """The base of the classes that wrap another index, and share its core."""

    _inner: Index

    @classmethod
    def _wrapping(cls: type[AnyWrapper], inner: Index) -> AnyWrapper:
        index = cls.__new__(cls)
        index._set_inner(inner)
        return index

    def _set_inner(self, inner: Index) -> None:
        self._inner = inner

    @property
    def _core(self) -> voisin.Index:  # type: ignore[override]
        return self._inner._core

    def _sync_quantizer(self) -> None:
        self._inner._sync_quantizer()

    def _nprobe(self, params: SearchParameters | None) -> int | None:
        return self._inner._nprobe(params)

    def _scan_groups(
        self, x: Array, nprobe: int | None, queries: NDArray[Any], positions: NDArray[Any]
    ) -> NDArray[Any]:
        return self._inner._scan_groups(x, nprobe, queries, positions)

    def _details(self) -> FaissDetails:
        return self._inner._details()

    def _mark_changed(self) -> voisin.Index:
        super()._mark_changed()
        return self._inner._mark_changed()

    def _copy(self: AnyWrapper, core: voisin.Index) -> AnyWrapper:
        return self._wrapping(self._inner._copy(core))

    def train(self, x: Array) -> None:
        self._inner.train(x)
        self._awaits_training = False


def innermost(index: Index) -> Index:
    """The index inside any wrappers. Of a composite index, it follows the first part."""
    while isinstance(index, Wrapper) or (index._is_composite and index._parts):
        index = index._parts[0] if index._is_composite else index._inner  # type: ignore[attr-defined]
    return index


# The subclass that each kind of id map has for an index with no core. `_composite` fills this in.
maps_of_composites: "dict[type[IndexIDMap], type[IndexIDMap]]" = {}


class IndexIDMap(Wrapper):
    """Gives the caller's ids to the rows of an index, which must be empty."""

    _id_map = ID_MAP
    _listed: tuple[int, Vector] | None = None

    def __new__(cls, index: Index | None = None, *_: object, **__: object) -> "IndexIDMap":
        composite = getattr(index, "_is_composite", False)
        return object.__new__(maps_of_composites.get(cls, cls) if composite else cls)

    def __init__(self, index: Index) -> None:
        if index.ntotal:
            raise InvalidError("index must be empty on input")
        self._set_inner(index)

    def _set_inner(self, inner: Index) -> None:
        self._inner = inner
        inner._inside_id_map = True

    @property
    def index(self) -> Index:
        """The wrapped index. In it, a row's id is its position."""
        return self._inner

    @property
    def id_map(self) -> Vector:
        """The id of each row."""
        if self._listed is None or self._listed[0] != self._inner._changes:
            self._listed = self._inner._changes, Vector("int64", self._core.ids(), read_only=True)
        return self._listed[1]

    def add(self, x: Array) -> None:
        raise InvalidError("add does not make sense with IndexIDMap, use add_with_ids")

    def add_with_ids(self, x: Array, ids: Array) -> None:
        self._add_with_ids(x, ids)

    def _renumbers(self) -> bool:
        return False

    def _rows(self, first: int, count: int) -> NDArray[Any]:
        return self._rows_by_id(first, count)


class IndexIDMap2(IndexIDMap):
    _id_map = ID_MAP_2

    def construct_rev_map(self) -> None:
        """Does nothing: rows can always be found by id."""


def load_index(file: Any, mmap: bool = False) -> Index:
    """Loads an index from a path or a file object, inside an id map if it needs one."""
    core = voisin.Index.__new__(voisin.Index)
    id_map, details, _ = core._load(file, open_device("cpu" if mmap else None), mmap=mmap)
    info = core._info()
    if core.metric == "hamming":
        raise InvalidError("the file holds a binary index: open it with read_index_binary")
    if core.metric not in ("l2", "ip") or info.type != FLOAT32:
        lacking = core.metric if info.type == FLOAT32 else "float64"
        raise UnsupportedError(f"FAISS has no {lacking}: open this with voisin.load")
    index = cpu_index_for(core, details)
    if id_map == ID_MAP:
        return IndexIDMap._wrapping(index)
    # A flat index in Voisin's format may have ids that are not positions, now or after the next
    # `add`. In FAISS, such an index needs an id map.
    numbered = info.lists or (info.positional and info.next_id == info.rows)
    return index if numbered and id_map != ID_MAP_2 else IndexIDMap2._wrapping(index)
