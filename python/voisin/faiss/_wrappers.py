"""The classes that go around another index."""

from typing import Any, TypeVar

from numpy.typing import NDArray

import voisin
from voisin._errors import InvalidError
from voisin._frameworks import Array
from voisin.faiss._base import Vector
from voisin.faiss._index import ID_MAP, ID_MAP_2, Index
from voisin.faiss._selectors import SearchParameters

AnyWrapper = TypeVar("AnyWrapper", bound="Wrapper")


class Wrapper(Index):
    """An index whose rows and training are those of another."""

    _inner: Index

    @classmethod
    def _over(cls: type[AnyWrapper], inner: Index) -> AnyWrapper:
        index = cls.__new__(cls)
        index._enclose(inner)
        return index

    def _enclose(self, inner: Index) -> None:
        self._inner = inner

    @property
    def _core(self) -> voisin.Index:  # type: ignore[override]
        return self._inner._core

    def _prepare(self) -> None:
        self._inner._prepare()

    def _nprobe(self, params: SearchParameters | None) -> int | None:
        return self._inner._nprobe(params)

    def _changed(self) -> voisin.Index:
        super()._changed()
        return self._inner._changed()

    def _copy(self: AnyWrapper, core: voisin.Index) -> AnyWrapper:
        return self._over(self._inner._copy(core))

    def train(self, x: Array) -> None:
        self._inner.train(x)
        self._awaits_training = False


class IndexIDMap(Wrapper):
    """Gives the caller's ids to the rows of an index, which must be empty."""

    _id_map = ID_MAP
    _listed: tuple[int, Vector] | None = None

    def __init__(self, index: Index) -> None:
        if index.ntotal:
            raise InvalidError("index must be empty on input")
        self._enclose(index)

    def _enclose(self, inner: Index) -> None:
        self._inner = inner
        inner._mapped = True

    @property
    def index(self) -> Index:
        """The index inside, in which a row's id is its position."""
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
