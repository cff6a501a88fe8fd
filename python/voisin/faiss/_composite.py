"""The indexes that are made of other indexes: `IndexPreTransform`, `IndexRefine`, and an id map
around one of those. They have no core, and use only the methods of their parts."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin._frameworks import Array, framework_of, on_host
from voisin.faiss import _base
from voisin.faiss._base import ShapeError, Strict, Vector
from voisin.faiss._id_table import IdTable
from voisin.faiss._index import Index, IndexFlat, IndexIDMap, IndexIDMap2, maps_of_composites
from voisin.faiss._selectors import IDSelector, SearchParameters
from voisin.faiss._transforms import VectorTransform

AnyComposite = TypeVar("AnyComposite", bound="Composite")


class Composite(Index):
    """Subclasses have `_add`, `_search`, `_fetch` and `_remade`, and whatever else they support."""

    _is_composite = True
    _parts: list[Index]

    @property
    def _core(self) -> Any:  # type: ignore[override]
        raise UnsupportedError(f"this is not supported for an {type(self).__name__}")

    @property
    def d(self) -> int:
        return self._parts[0].d

    @property
    def ntotal(self) -> int:
        return self._parts[0].ntotal

    @property
    def metric_type(self) -> int:
        return self._parts[0].metric_type

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        for part in self._parts:
            part.metric_type = metric

    @property
    def is_trained(self) -> bool:
        return all(part.is_trained for part in self._parts)

    @is_trained.setter
    def is_trained(self, trained: bool) -> None:
        for part in self._parts:
            part.is_trained = trained

    def train(self, x: Array) -> None:
        for part in self._parts:
            part.train(x)

    def reset(self) -> None:
        for part in self._parts:
            part.reset()

    def _search(self, x: Array, k: int, params: Any) -> tuple[Array, Array]:
        raise NotImplementedError

    def search(
        self,
        x: Array,
        k: int,
        D: Array | None = None,
        I: Array | None = None,
        *,
        params: SearchParameters | None = None,
    ) -> tuple[Array, Array]:
        _base.check_k(k)
        distances, ids = self._search(_base.matrix(x, self.d), k, params)
        return _base.fill(D, distances), _base.fill(I, ids)

    def _fetch(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        return on_host(self._parts[0].reconstruct_batch(ids), "rows")

    def _rows(self, first: int, count: int) -> NDArray[Any]:
        return self._fetch(np.arange(first, first + count))

    def _return_rows(self, rows: NDArray[Any], out: Array | None) -> Array:
        return self._parts[0]._return_rows(rows, out)

    def reconstruct_batch(self, key: Array, x: Array | None = None) -> Array:
        key = _base.id_array(key)
        rows = self._fetch(on_host(key, "key").astype(np.int64))
        return _base.fill(x, framework_of(key).from_host(key, rows))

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
        distances, ids = self.search(x, k, D, I, params=params)
        found = on_host(ids, "ids")
        rows = np.full((*found.shape, self.d), np.nan, np.float32)
        rows[found != -1] = self._fetch(found[found != -1])
        return distances, ids, _base.fill(R, framework_of(ids).from_host(ids, rows))

    def _renumbers(self) -> bool:
        return self._parts[0]._renumbers()

    def _remade(self: AnyComposite, convert: Callable[[Index], Index]) -> AnyComposite:
        """A copy with the same settings, whose parts are converted from this one's."""
        made = type(self).__new__(type(self))
        settings = {name: value for name, value in vars(self).items() if name != "_parts"}
        vars(made).update(copy.deepcopy(settings), _parts=list(map(convert, self._parts)))
        return made

    def _clone(self: AnyComposite) -> AnyComposite:
        return self._remade(lambda part: part._clone())

    def __repr__(self) -> str:
        return f"<voisin.faiss.{type(self).__name__} of {vars(self).get('_parts')}>"


class SearchParametersPreTransform(SearchParameters):
    index_params: SearchParameters | None = None


class _Chain(Strict):
    def __init__(self, transforms: list[VectorTransform]) -> None:
        self._transforms = transforms

    def size(self) -> int:
        return len(self._transforms)

    def at(self, position: int) -> VectorTransform:
        return self._transforms[position]


class IndexPreTransform(Composite):
    """Takes (index), or (a transform, index). Rows and queries pass through the transforms."""

    def __init__(self, *arguments: Any) -> None:
        if len(arguments) not in (1, 2) or not isinstance(arguments[-1], Index):
            raise InvalidTypeError("IndexPreTransform takes an index, after any transform")
        self._parts = [arguments[-1]]
        self._transforms: list[VectorTransform] = []
        for transform in arguments[:-1]:
            self.prepend_transform(transform)

    def prepend_transform(self, ltrans: VectorTransform) -> None:
        if ltrans.d_out != self.d:
            raise ShapeError(f"the transform gives {ltrans.d_out} dimensions, not {self.d}")
        self._transforms.insert(0, ltrans)

    @property
    def index(self) -> Index:
        return self._parts[0]

    @property
    def chain(self) -> _Chain:
        return _Chain(self._transforms)

    @property
    def d(self) -> int:
        return self._transforms[0].d_in if self._transforms else self.index.d

    @property
    def is_trained(self) -> bool:
        return self.index.is_trained and all(each.is_trained for each in self._transforms)

    @is_trained.setter
    def is_trained(self, trained: bool) -> None:
        self.index.is_trained = trained

    def _forward(self, x: Array) -> Array:
        x = _base.matrix(x, self.d)
        for transform in self._transforms:
            x = transform.apply(x)
        return x

    def _backward(self, x: Array) -> Array:
        for transform in reversed(self._transforms):
            x = transform.reverse_transform(x)
        return x

    @staticmethod
    def _inner(params: Any) -> Any:
        return params.index_params if isinstance(params, SearchParametersPreTransform) else params

    def train(self, x: Array) -> None:
        for transform in self._transforms:
            if not transform.is_trained:
                transform.train(x)
            x = transform.apply(x)
        if not self.index.is_trained:
            self.index.train(x)

    def add(self, x: Array) -> None:
        self.index.add(self._forward(x))

    def add_with_ids(self, x: Array, ids: Array) -> None:
        self.index.add_with_ids(self._forward(x), ids)

    def _search(self, x: Array, k: int, params: Any) -> tuple[Array, Array]:
        return self.index.search(self._forward(x), k, params=self._inner(params))

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        return self.index.range_search(self._forward(x), thresh, params=self._inner(params))

    def _fetch(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        return np.asarray(self._backward(super()._fetch(ids)))

    def remove_ids(self, x: Array | IDSelector) -> int:
        return self.index.remove_ids(x)

    def sa_code_size(self) -> int:
        return self.index.sa_code_size()

    def sa_encode(self, x: Array, codes: Array | None = None) -> Array:
        return self.index.sa_encode(self._forward(x), codes)

    def sa_decode(self, codes: Array, x: Array | None = None) -> Array:
        return _base.fill(x, self._backward(self.index.sa_decode(codes)))

    def check_compatible_for_merge(self, otherIndex: Index) -> None:
        if not isinstance(otherIndex, IndexPreTransform) or otherIndex.d != self.d:
            raise InvalidError("can only merge indexes of the same type")
        probe = np.random.default_rng(0).standard_normal((4, self.d), np.float32)
        if not np.array_equal(self._forward(probe), otherIndex._forward(probe)):
            raise InvalidError("cannot merge indexes whose transforms differ")
        self.index.check_compatible_for_merge(otherIndex.index)

    def merge_from(self, otherIndex: Index, add_id: int = 0) -> None:
        self.check_compatible_for_merge(otherIndex)
        self.index.merge_from(otherIndex._parts[0], add_id)


class IndexRefineSearchParameters(SearchParameters):
    k_factor = 1.0
    base_index_params: SearchParameters | None = None


class IndexRefine(Composite):
    """The first index finds `k_factor` times as many rows as are wanted, and the second ranks
    those."""

    k_factor = 1.0
    own_refine_index = True

    def __init__(self, base_index: Index, refine_index: Index) -> None:
        for name in ("d", "metric_type", "ntotal"):
            if getattr(base_index, name) != getattr(refine_index, name):
                raise ShapeError(f"the two indexes must have the same {name}")
        if refine_index._is_composite or not refine_index._renumbers():
            raise UnsupportedError(
                f"an {type(refine_index).__name__} is not supported as the index that refines"
            )
        self._parts = [base_index, refine_index]

    @property
    def base_index(self) -> Index:
        return self._parts[0]

    @property
    def refine_index(self) -> Index:
        return self._parts[1]

    def add(self, x: Array) -> None:
        first = self.refine_index.ntotal
        self.refine_index.add(x)
        try:
            self.base_index.add(x)
        except BaseException:
            self.refine_index.remove_ids(np.arange(first, self.refine_index.ntotal))
            raise

    def _search(self, x: Array, k: int, params: Any) -> tuple[Array, Array]:
        factor = self.k_factor
        if isinstance(params, IndexRefineSearchParameters):
            factor, selector, params = params.k_factor, params.sel, params.base_index_params
            if selector is not None and getattr(params, "sel", None) is None:
                params = self._with_selector(params, selector)
        if factor < 1:
            raise InvalidError(f"k_factor is {factor}; it must be at least 1")
        candidates = self.base_index.search(x, int(k * factor), params=params)[1]
        core = self.refine_index._visible_core()
        allow = on_host(candidates, "ids")
        # One column would be taken for a single list.
        found = core.search(x, k, allow=allow if allow.shape[1] > 1 else list(allow))
        return _base.results(found, None, None)

    def _with_selector(self, params: SearchParameters | None, selector: IDSelector) -> Any:
        made = SearchParameters() if params is None else copy.copy(params)
        made.sel = selector
        return made

    def _fetch(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        return on_host(self.refine_index.reconstruct_batch(ids), "rows")

    def _renumbers(self) -> bool:
        return False

    def sa_code_size(self) -> int:
        return sum(part.sa_code_size() for part in self._parts)

    def sa_encode(self, x: Array, codes: Array | None = None) -> Array:
        return _base.fill(codes, np.hstack([part.sa_encode(x) for part in self._parts]))

    def sa_decode(self, codes: Array, x: Array | None = None) -> Array:
        return self.refine_index.sa_decode(codes[:, self.base_index.sa_code_size() :], x)


class IndexRefineFlat(IndexRefine):
    def __init__(self, base_index: Index, xb: Array | None = None) -> None:
        flat = IndexFlat(base_index.d, base_index.metric_type)
        if xb is not None:
            flat.add(np.reshape(xb, (-1, flat.d)))
        super().__init__(base_index, flat)


class TableIDMap(Composite, IndexIDMap):
    """What `IndexIDMap` gives for a composite index."""

    def __init__(self, index: Index) -> None:
        if index.ntotal:
            raise InvalidError("index must be empty on input")
        self._parts, self._table = [index], IdTable()

    @property
    def index(self) -> Index:
        return self._parts[0]

    @property
    def id_map(self) -> Vector:
        return self._table.vector()

    def add_with_ids(self, x: Array, ids: Array) -> None:
        x = _base.matrix(x, self.d)
        checked = IdTable.checked(ids, len(x))
        self.index.add(x)
        self._table.extend(checked)

    def _search(self, x: Array, k: int, params: Any) -> tuple[Array, Array]:
        self._table.check(self.ntotal)
        distances, found = self.index.search(x, k, params=self._parameters(params))
        return distances, self._table.translate(found)

    def _parameters(self, params: Any) -> Any:
        params = self._table.parameters(params)
        for name in ("index_params", "base_index_params"):
            if (inner := getattr(params, name, None)) is not None:
                params = copy.copy(params)
                setattr(params, name, self._parameters(inner))
        return params

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        self._table.check(self.ntotal)
        *rest, found = self.index.range_search(x, thresh, params=self._parameters(params))
        return rest[0], rest[1], self._table.translate(found)

    def _fetch(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        return super()._fetch(self._table.positions(ids).astype(np.int64))

    def remove_ids(self, x: Array | IDSelector) -> int:
        if not self.index._renumbers():
            raise UnsupportedError(
                "remove_ids is not supported in an IndexIDMap around this index. An IVF index "
                "takes ids itself, and needs no map"
            )
        return self._table.remove(x, self.index.remove_ids)

    def check_compatible_for_merge(self, otherIndex: Index) -> None:
        if not isinstance(otherIndex, TableIDMap):
            raise InvalidError("can only merge indexes of the same type")
        self.index.check_compatible_for_merge(otherIndex.index)

    def merge_from(self, otherIndex: Index, add_id: int = 0) -> None:
        self.check_compatible_for_merge(otherIndex)
        other = cast(TableIDMap, otherIndex)
        self._table.check(self.ntotal)
        other._table.check(other.ntotal)
        ids = IdTable.checked(other._table.ids + add_id, other.ntotal)
        self.index.merge_from(other.index, 0 if self.index._renumbers() else self.ntotal)
        self._table.extend(ids)
        other.reset()

    def reset(self) -> None:
        super().reset()
        self._table = IdTable()

    def _renumbers(self) -> bool:
        return False


class TableIDMap2(TableIDMap, IndexIDMap2):
    pass


TableIDMap.__name__, TableIDMap2.__name__ = "IndexIDMap", "IndexIDMap2"
maps_of_composites.update({IndexIDMap: TableIDMap, IndexIDMap2: TableIDMap2})
