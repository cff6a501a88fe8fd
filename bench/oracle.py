"""The true neighbours, which every timed answer is checked against."""

import statistics

import numpy as np
from numpy.typing import NDArray
from workloads import Rows

ORACLE_BLOCK = 32768


class Oracle:
    """A float64 brute force. A key is the distance, or minus the inner product."""

    def __init__(self, base: Rows, queries: Rows, metric: str, k: int) -> None:
        self.base, self.queries, self.l2 = base, queries.astype(np.float64), metric == "l2"
        best = np.full((len(queries), k), np.inf)
        for first in range(0, len(base), ORACLE_BLOCK):
            rows = base[first : first + ORACLE_BLOCK].astype(np.float64)
            keys = -self.queries @ rows.T
            if self.l2:
                keys *= 2
                keys += (rows**2).sum(axis=1)
                keys += (self.queries**2).sum(axis=1)[:, None]
            for kept, line in zip(best, keys, strict=True):
                kept[:] = np.sort(np.concatenate([kept, line[line < kept[-1]]]))[:k]
        self.best = best

    def recall(self, ids: NDArray[np.int64]) -> float:
        """The part of the results that are distinct, and as good as the true ones of their rank."""
        return self._share(ids, by_rank=True)

    def share_found(self, ids: NDArray[np.int64]) -> float:
        """The same for approximate results, which need only be as good as the true k-th."""
        return self._share(ids, by_rank=False)

    def _share(self, ids: NDArray[np.int64], by_rank: bool) -> float:
        right = []
        for query, found, best in zip(self.queries, ids, self.best, strict=False):
            rows = self.base[found].astype(np.float64)
            keys = ((rows - query) ** 2).sum(axis=1) if self.l2 else -rows @ query
            scale = keys if self.l2 else np.linalg.norm(rows, axis=1) * np.linalg.norm(query)
            bar = best[: len(found)] if by_rank else best[len(found) - 1]
            close = keys <= bar + (len(query) + 2) * 2.0**-24 * scale
            right.append(len(set(found[close & (found >= 0)])) / len(found))
        return statistics.fmean(right)
