"""Reorders the results of a radius search, a block at a time so that the work stays in cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_RESULTS = 1 << 15


def blocks(starts: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """Runs of whole queries that hold all the results, as (first query, end)."""
    first = 0
    while starts[first] < starts[-1]:
        end = min(int(np.searchsorted(starts, starts[first] + _BLOCK_RESULTS)), len(starts) - 1)
        yield first, end
        first = end


def sort_dense(distances: NDArray[Any], positions: NDArray[Any], rows: int) -> None:
    """Sorts one query's results in place, by positions that are a large share of the rows."""
    scattered = np.full(rows, np.nan, distances.dtype)  # No distance within a radius is NaN.
    scattered[positions] = distances
    positions[:] = np.flatnonzero(~np.isnan(scattered))
    scattered.take(positions, out=distances, mode="clip")


def stable_order(groups: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """The order by group and then by position. Sorting one packed word is ten times as fast as
    `lexsort`."""
    index_bits = len(groups).bit_length()
    position_bits = int(positions.max()).bit_length()
    if positions.min() < 0 or int(groups.max()).bit_length() + position_bits + index_bits > 63:
        return np.lexsort((positions, groups))
    words: NDArray[np.int64] = groups.astype(np.int64, copy=False) << position_bits
    words |= positions
    words <<= index_bits
    words |= np.arange(len(words))
    words.sort()
    words &= (1 << index_bits) - 1
    return words
