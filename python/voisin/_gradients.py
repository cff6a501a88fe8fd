"""The distances between queries and their results, and the gradients of those, in PyTorch.

Each function takes pairs: queries and rows of one shape, (..., k, dimensions). They are made of
PyTorch's own operations, so they can be compiled, and differentiated again.
"""

import torch
from torch import Tensor


def flat_rows(base: Tensor, ids: Tensor) -> Tensor:
    """The row of `base.flatten(0, -2)` that each id names. A missing result gets some other row."""
    rows = ids.clamp(min=0)
    if base.ndim == 3:
        rows = rows + torch.arange(base.shape[0], device=ids.device)[:, None, None] * base.shape[1]
    return rows


def pairs(queries: Tensor, rows: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs each query with its rows, in float32 unless that could round them. The pair of a
    missing result is zeros, so that no NaN of an unrelated point reaches a gradient."""
    wide = any(x.itemsize >= 4 and x.dtype != torch.float32 for x in (queries, rows))
    dtype, found = torch.float64 if wide else torch.float32, (ids != -1)[..., None]
    return queries.to(dtype)[..., None, :].where(found, 0), rows.to(dtype).where(found, 0)


def _scaled_square(x: Tensor) -> tuple[Tensor, Tensor]:
    """The squared length of `x / scale`, which cannot overflow or underflow, and the scale. A
    vector of zeros gets an infinite scale and a square above 0, so that no derivative is NaN."""
    largest = torch.linalg.vector_norm(x.detach(), torch.inf, -1, keepdim=True)
    scale = torch.threshold(largest, torch.finfo(x.dtype).tiny, torch.inf)
    return (x / scale).square().sum(-1, keepdim=True).clamp(min=0.5), scale


def _inverse_length(x: Tensor) -> Tensor:
    """0 for a vector of zeros, at which lengths and directions have no gradient."""
    square, scale = _scaled_square(x)
    return square.rsqrt() / scale


def distances(queries: Tensor, rows: Tensor, metric: str) -> Tensor:
    if metric == "l2":
        return (queries - rows).square().sum(-1)
    if metric == "euclidean":
        square, scale = _scaled_square(queries - rows)
        return (square.sqrt() * scale.nan_to_num(posinf=0))[..., 0]
    if metric == "cosine":
        queries, rows = queries * _inverse_length(queries), rows * _inverse_length(rows)
    return (queries * rows).sum(-1)


def gradients(queries: Tensor, rows: Tensor, metric: str, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of each pair's query and row, from that of its distance."""
    grad = grad[..., None]
    if metric in ("l2", "euclidean"):
        gap = queries - rows
        along = gap * (grad * (2 if metric == "l2" else _inverse_length(gap)))
        return along, -along
    if metric == "ip":
        return grad * rows, grad * queries
    query_scale, row_scale = _inverse_length(queries), _inverse_length(rows)
    queries, rows = queries * query_scale, rows * row_scale
    cosine = (queries * rows).sum(-1, keepdim=True)
    return (
        grad * query_scale * (rows - cosine * queries),
        grad * row_scale * (queries - cosine * rows),
    )
