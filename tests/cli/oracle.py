"""A float64 brute force, and what it means for a search to equal it."""

import numpy as np

BLOCK = 4096


def stored(rows):
    """The rows as a search keeps them: float64 is rounded above 3 dimensions."""
    return rows.astype(np.float32) if rows.dtype.itemsize == 8 and rows.shape[1] > 3 else rows


def squared_norms(rows):
    return np.einsum("ij,ij->i", rows, rows)


def block_scores(rows, queries, metric):
    """Queries x rows scores, where lower is better, and the scale of the error allowed in each."""
    if metric == "l2":
        if all(
            (part == np.rint(part)).all() and abs(part).max() < 2**16 for part in (rows, queries)
        ):
            # Every step of this quicker form is exact for small whole numbers.
            scores = squared_norms(queries)[:, None] - 2 * queries @ rows.T + squared_norms(rows)
        else:
            scores = np.array([squared_norms(rows - query) for query in queries])
        return scores, scores
    products = queries @ rows.T
    lengths = np.outer(np.sqrt(squared_norms(queries)), np.sqrt(squared_norms(rows)))
    if metric == "ip":
        return -products, lengths
    return -products / np.where(lengths > 0, lengths, 1), np.ones_like(products)


def brute_force(base, queries, metric):
    """Yields the scores and scales of every row, for one query after another."""
    for first in range(0, len(queries), 256):
        some = queries[first : first + 256].astype(np.float64)
        blocks = [
            block_scores(base[start : start + BLOCK].astype(np.float64), some, metric)
            for start in range(0, len(base), BLOCK)
        ]
        yield from zip(*(np.hstack(parts) for parts in zip(*blocks, strict=True)), strict=True)


def assert_exact(results, base, queries=None, metric="l2", exclude_self=False, subset=None):
    """Checks the results of the queries numbered in `subset`, or of all.

    A rank may differ from the brute force's only between scores within (d + 2) * 2^-24 of their
    scale. Rows that tie are in the order of their ids, at the cut after rank k too.
    """
    ids, distances = results
    base = stored(base)
    queries = base if queries is None else stored(queries)
    assert ids.shape == distances.shape == (len(queries), ids.shape[1])
    subset = np.arange(len(queries)) if subset is None else subset
    k = min(ids.shape[1], len(base) - exclude_self)
    sign = 1 if metric == "l2" else -1
    assert (ids[:, k:] == -1).all()
    assert (distances[:, k:] == sign * np.inf).all()
    assert ((ids[:, :k] >= 0) & (ids[:, :k] < len(base))).all()
    assert (np.diff(sign * distances[:, :k]) >= 0).all()
    slack = (base.shape[1] + 2) * 2.0**-24

    for query, (scores, scales) in zip(
        subset, brute_force(base, queries[subset], metric), strict=True
    ):
        where = f"query {query}"
        found = ids[query, :k]
        if exclude_self:
            assert query not in found, where
            scores[query] = np.inf
        near = np.flatnonzero(scores <= np.partition(scores, k - 1)[k - 1])
        best = near[np.argsort(scores[near], kind="stable")[:k]]
        allowed = slack * np.maximum(scales[found], scales[best])
        assert len(set(found)) == k, where
        assert (abs(scores[found] - scores[best]) <= allowed).all(), where
        assert (abs(sign * distances[query, :k] - scores[found]) <= allowed).all(), where

        # A tie is certain between copies of a row, and where float32 holds the distance exactly.
        for rank in np.flatnonzero((found != best) & (scores[found] == scores[best])):
            if best[rank] < found[rank] and best[rank] not in found[:rank]:
                exact = metric == "l2" and np.float32(scores[best[rank]]) == scores[best[rank]]
                assert not exact, f"{where}: a tie is out of order"
                assert (base[found[rank]] != base[best[rank]]).any(), f"{where}: copies are swapped"
