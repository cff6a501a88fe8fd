"""The ids of an id map whose index has no core to keep them in."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._errors import InvalidError
from voisin._frameworks import Array, framework_of, on_host
from voisin.faiss import _base
from voisin.faiss._base import ShapeError, Vector
from voisin.faiss._selectors import IDSelector, IDSelectorBitmap


class IdTable:
    """The id of each position of the inner index."""

    def __init__(self, ids: NDArray[np.int64] | None = None) -> None:
        self._set([np.empty(0, np.int64) if ids is None else ids])

    def _set(self, pieces: list[NDArray[np.int64]]) -> None:
        self._pieces = pieces
        self._order: NDArray[np.intp] | None = None
        self._passing: tuple[voisin.Filter, NDArray[np.bool_]] | None = None
        self._core: voisin.Index | None = None

    @property
    def ids(self) -> NDArray[np.int64]:
        if len(self._pieces) > 1:
            self._pieces = [np.concatenate(self._pieces)]
        return self._pieces[0]

    def vector(self) -> Vector:
        return Vector("int64", self.ids, read_only=True)

    @staticmethod
    def checked(ids: Array, rows: int) -> NDArray[np.int64]:
        """A copy of the ids for that many rows."""
        own = on_host(_base.id_array(ids), "ids").astype(np.int64)
        if own.shape != (rows,):
            raise ShapeError("not same nb of vectors as ids")
        if (own == -1).any():
            raise InvalidError("a row has the id -1, which marks a missing result")
        return own

    def check(self, rows: int) -> None:
        if rows != len(self.ids):
            raise InvalidError("the index inside an id map was changed, and not through the map")

    def extend(self, ids: NDArray[np.int64]) -> None:
        self._set([*self._pieces, ids])

    def remove(self, x: Array | IDSelector, remove_rows: Callable[[Array], int]) -> int:
        """Removes these ids, once `remove_rows` has removed the rows at their positions."""
        gone = self.mask(x)
        count = remove_rows(np.flatnonzero(gone))
        self.keep(~gone)
        return count

    def keep(self, mask: NDArray[np.bool_]) -> None:
        self._set([self.ids[mask]])

    def translate(self, positions: Array) -> Array:
        """The ids of a search's results."""
        found = on_host(positions, "ids")
        ids = np.full(found.shape, -1, np.int64)
        ids[found >= 0] = self.ids[found[found >= 0]]
        return framework_of(positions).from_host(positions, ids)

    def positions(self, wanted: NDArray[Any]) -> NDArray[np.intp]:
        """The newest position of each id."""
        if self._order is None:
            self._order = np.argsort(self.ids, kind="stable")
        places = np.searchsorted(self.ids, wanted, "right", self._order) - 1
        missing = wanted if not len(self.ids) else wanted[self.ids[self._order[places]] != wanted]
        if len(missing):
            raise InvalidError(f"no row has the id {missing[0]}")
        return self._order[places]

    def mask(self, chosen: Array | IDSelector) -> NDArray[np.bool_]:
        """Which positions have one of the ids. A selector is applied to an index of the ids."""
        if not isinstance(chosen, IDSelector):
            return np.isin(self.ids, on_host(_base.id_array(chosen), "ids"))
        if self._core is None:
            self._core = voisin.Index(1, metric="ip", device="cpu")
            self._core.add(np.zeros((len(self.ids), 1), np.float32), self.ids)
        passing, known = chosen._filter(self._core), self._passing
        if known is None or known[0] is not passing:
            rest = self._core.copy()
            rest.remove(passing)
            known = self._passing = passing, ~np.isin(self.ids, rest.ids())
        return known[1]

    def parameters(self, params: Any) -> Any:
        """A copy of a search's parameters, whose selector is of positions."""
        if getattr(params, "sel", None) is None:
            return params
        made = copy.copy(params)
        made.sel = IDSelectorBitmap(np.packbits(self.mask(params.sel), bitorder="little"))
        return made
