"""Finding one row after another by id, for which FAISS keeps a hash table."""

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
