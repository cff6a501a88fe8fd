"""Finding rows by id, for which FAISS keeps a hash table or their places."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import voisin

_SCANS_IN_A_SORT = 16


class Finder:
    """For an index that does not change. A fetch looks at every id, so once fetches have cost as
    much as sorting the ids would, they are sorted."""

    def __init__(self, core: voisin.Index) -> None:
        self.core = core
        self.scans = 0
        self.table: tuple[NDArray[np.int64], NDArray[np.intp]] | None = None

    def row(self, key: int) -> NDArray[Any]:
        self.scans += 1
        if self.scans == _SCANS_IN_A_SORT and not self.core._info().positional:
            ids = self.core.ids()
            order = np.argsort(ids, kind="stable")
            self.table = ids[order], order
        if self.table is not None:
            ids, order = self.table
            at = np.searchsorted(ids, key)
            if at < len(ids) and ids[at] == key:
                return self.core.rows(order[at], 1)
        return np.asarray(self.core.fetch([key]))


def rows_of_results(
    core: voisin.Index, queries: NDArray[Any], distances: NDArray[Any], ids: NDArray[np.int64]
) -> NDArray[np.float32]:
    """The row behind each result, or NaN. Rows that share an id are told apart by distance."""
    rows = np.full((*ids.shape, core.dim), np.nan, np.float32)
    rows[ids >= 0] = core.fetch(ids[ids >= 0])
    if core._info().positional:
        return rows
    stored = core.ids()
    places: dict[int, list[int]] = {}
    for place in np.flatnonzero(np.isin(stored, ids)).tolist():
        places.setdefault(int(stored[place]), []).append(place)
    shared = {
        key: np.concatenate([core.rows(place, 1) for place in some]).astype(np.float64)
        for key, some in places.items()
        if len(some) > 1
    }
    taken: dict[tuple[int, int], list[int]] = {}
    for query, rank in np.argwhere(np.isin(ids, list(shared))).tolist():
        key, asked = int(ids[query, rank]), queries[query].astype(np.float32)
        options = shared[key]
        scores = np.square(options - asked).sum(1) if core.metric == "l2" else options @ asked
        gaps = np.abs(scores - distances[query, rank])
        used = taken.setdefault((query, key), [])
        gaps[used] = np.inf
        used.append(int(gaps.argmin()))
        rows[query, rank] = options[used[-1]]
    return rows
