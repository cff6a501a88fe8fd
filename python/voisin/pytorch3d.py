"""PyTorch3D's searches of point clouds, with its names, arguments and padding.

A batch is a tensor of shape (clouds, points, dimensions), and `lengths` says how many points of
each cloud are real. No function here waits for the GPU unless it says so, and so none can raise
for bad values: a point that is not finite is no one's neighbour, and its own distances are NaN.
A neighbour that is missing for that reason is at an infinite distance.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from voisin import _arguments, _tracing, torch_ops
from voisin._clouds import FarthestSettings, KnnSettings
from voisin._errors import InvalidError, UnsupportedError

__all__ = ["ball_query", "chamfer_distance", "knn_gather", "knn_points", "sample_farthest_points"]


class KNN(NamedTuple):
    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def _real(points: Tensor, lengths: Tensor | None, name: str) -> Tensor | None:
    """Which points are not padding, as (clouds, points, 1). None if all are real."""
    if points.ndim != 3:
        raise InvalidError(
            f"{name}: the shape is {tuple(points.shape)}; it must be (clouds, points, dimensions)"
        )
    if lengths is None:
        return None
    if lengths.shape != points.shape[:1]:
        raise InvalidError(
            f"the lengths of {name} have the shape {tuple(lengths.shape)}; give one for each of "
            f"the {points.shape[0]} clouds"
        )
    positions = torch.arange(points.shape[1], device=points.device)
    return (positions < lengths.to(points.device)[:, None])[..., None]


def _hide(points: Tensor, real: Tensor | None) -> Tensor:
    """An unchecked search passes over points that are not finite."""
    return points if real is None else points.where(real, torch.nan)


def _search(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None,
    lengths2: Tensor | None,
    k: int,
    radius: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Squared distances padded with 0, and ids padded with -1."""
    real1, real2 = _real(p1, lengths1, "p1"), _real(p2, lengths2, "p2")
    settings = KnnSettings(_tracing.count("K", k), "l2", radius, False, None, 0, 0)
    queries = None if p1 is p2 and lengths1 is lengths2 else _hide(p1, real1)
    distances, ids = torch_ops.knn(_hide(p2, real2), queries, None, None, settings, checked=False)
    # Without a radius, only the ranks beyond a cloud's length are padding. A result that is missing
    # for lack of finite points stays infinite, or a diverged model would have a loss of 0.
    if radius is not None:
        due = ids >= 0
    elif real2 is not None:
        due = torch.nn.functional.pad(real2.mT.to(ids.device), (0, k - p2.shape[1]))
    else:
        due = True if k <= p2.shape[1] else torch.arange(k, device=ids.device) < p2.shape[1]
    shown = distances.isnan() | due
    distances = distances.where(shown if real1 is None else shown & real1, 0)
    return distances.to(torch.promote_types(p1.dtype, torch.float32)), ids


def _gather(x: Tensor, ids: Tensor) -> Tensor:
    """The points that `ids`, of shape (clouds, ...), name in their clouds. Zeros for -1."""
    if x.shape[1] == 0:
        return x.new_zeros((*ids.shape, x.shape[2]))
    flat = ids.flatten(1)[..., None]
    found = x.gather(1, flat.clamp(min=0).expand(-1, -1, x.shape[2])).where(flat >= 0, 0)
    return found.reshape(*ids.shape, x.shape[2])


def _check_norm(norm: int) -> None:
    if norm != 2:
        raise UnsupportedError(f"norm is {norm!r}; Voisin has only norm=2")


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """The `K` nearest points of `p2` for each point of `p1`: squared distances, ids and, with
    `return_nn`, the points. All three are padded with zeros.

    Results are always sorted. `version` chooses among PyTorch3D's kernels, and changes no result.
    """
    _check_norm(norm)
    distances, ids = _search(p1, p2, lengths1, lengths2, K)
    return KNN(distances, ids.clamp(min=0), _gather(p2, ids) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The features in `x` of the neighbours `idx` from `knn_points`, as (clouds, points, K,
    features). Neighbours beyond a cloud's length are zeros."""
    if x.ndim != 3 or idx.ndim != 3 or x.shape[0] != idx.shape[0]:
        raise InvalidError(
            f"the shapes of x and idx are {tuple(x.shape)} and {tuple(idx.shape)}; they must have "
            "three axes, and the same number of clouds"
        )
    sizes = x.shape[1] if lengths is None else lengths.to(idx.device)[:, None, None]
    return _gather(x, idx.where(torch.arange(idx.shape[2], device=idx.device) < sizes, -1))


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """The nearest `K` points of `p2` within `radius` of each point of `p1`, nearest first.
    PyTorch3D gives the first `K` instead. Ids are padded with -1, and the rest with zeros.

    `skip_points_outside_cube` is a hint for PyTorch3D's kernel, and changes no result.
    """
    radius = _arguments.real("radius", radius)
    if radius < 0:
        raise InvalidError(f"radius is {radius}; it must not be negative")
    distances, ids = _search(p1, p2, lengths1, lengths2, K, radius**2)
    return KNN(distances, ids, _gather(p2, ids) if return_nn else None)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | list[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """`K` points of each cloud by farthest-point sampling, padded with zeros, and their ids, padded
    with -1. `K` may have a number for each cloud. If it is a tensor, the call waits to read it."""
    real = _real(points, lengths, "points")
    clouds, size = points.shape[:2]
    each = torch.as_tensor(K, device=points.device) if isinstance(K, list | Tensor) else None
    if each is not None and each.shape != (clouds,):
        raise InvalidError(f"K: give one number, or one for each of the {clouds} clouds")
    count = max(K) if isinstance(K, list) else int(K.max()) if isinstance(K, Tensor) else K
    starts = None
    if random_start_point:
        starts = torch.randint(2**62, (clouds,), device=points.device)
        starts = starts if lengths is None else starts % lengths.to(starts).clamp(1, max(size, 1))
    settings = FarthestSettings(_tracing.count("K", count), 0, None, 0)
    ids: Tensor = torch_ops.farthest(_hide(points, real), None, starts, settings, checked=False)
    if each is not None:
        ids = ids.where(torch.arange(count, device=ids.device) < each[:, None], -1)
    return _gather(points, ids), ids


class _Cloud(NamedTuple):
    points: Tensor
    lengths: Tensor | None
    normals: Tensor | None


def _unpack(x: Any, lengths: Tensor | None, normals: Tensor | None) -> _Cloud:
    if isinstance(x, Tensor):
        return _Cloud(x, lengths, normals)
    if not hasattr(x, "points_padded"):
        raise InvalidError(f"a cloud is a {type(x).__name__}; give a tensor or a Pointclouds")
    return _Cloud(x.points_padded(), x.num_points_per_cloud(), x.normals_padded())


def _one_way(
    x: _Cloud, y: _Cloud, weights: Tensor | None, reduction: str | None, abs_cosine: bool
) -> list[Tensor]:
    """The distances from `x` to `y` and, if both have normals, the normals' losses."""
    distances, ids = _search(x.points, y.points, x.lengths, y.lengths, 1)
    losses = [distances[..., 0]]
    if x.normals is not None and y.normals is not None:
        found = ids >= 0
        nearest = _gather(y.normals, ids[..., 0])
        cosine = torch.cosine_similarity(x.normals.where(found, 0), nearest, dim=2, eps=1e-6)
        loss = 1 - (cosine.abs() if abs_cosine else cosine)
        losses.append(loss.where(found[..., 0], losses[0].detach().to(loss)))
    if weights is not None:
        losses = [loss * weights[:, None] for loss in losses]
    if reduction is None:
        return losses
    if reduction == "max" and x.points.shape[1]:
        return [loss.amax(1) for loss in losses]
    sums = [loss.sum(1) for loss in losses]
    if reduction == "sum":
        return sums
    size = x.points.shape[1]
    sizes = max(size, 1) if x.lengths is None else x.lengths.to(ids).clamp(1, max(size, 1))
    return [total / sizes for total in sums]


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The Chamfer distance between two batches, and the cosine loss of their normals or None.

    `x` and `y` are tensors, or PyTorch3D's `Pointclouds`. With `point_reduction=None`, each result
    is a pair: from `x` to `y`, and back. An eager call waits to check `weights`.
    """
    _check_norm(norm)
    _arguments.choice("batch_reduction", batch_reduction, ("mean", "sum", None))
    _arguments.choice("point_reduction", point_reduction, ("mean", "sum", "max", None))
    first, second = _unpack(x, x_lengths, x_normals), _unpack(y, y_lengths, y_normals)
    clouds = first.points.shape[0]
    if point_reduction is None and batch_reduction is not None:
        raise InvalidError("with point_reduction=None, batch_reduction must be None too")
    if point_reduction == "max" and first.normals is not None and second.normals is not None:
        raise InvalidError('point_reduction="max" takes no normals')
    if weights is not None and weights.shape != (clouds,):
        raise InvalidError(f"weights: give one for each of the {clouds} clouds")
    if weights is not None and not torch.compiler.is_compiling() and (weights < 0).any():
        raise InvalidError("weights: none may be negative")

    losses: list[Any] = _one_way(first, second, weights, point_reduction, abs_cosine)
    if not single_directional:
        back = _one_way(second, first, weights, point_reduction, abs_cosine)
        losses = list(zip(losses, back, strict=True))
        if point_reduction is not None:
            losses = [a.maximum(b) if point_reduction == "max" else a + b for a, b in losses]
    if batch_reduction is not None:
        losses = [loss.sum() for loss in losses]
    if batch_reduction == "mean":
        total = max(clouds, 1) if weights is None else weights.sum().where(weights.sum() > 0, 1)
        losses = [loss / total for loss in losses]
    return losses[0], losses[1] if len(losses) > 1 else None
