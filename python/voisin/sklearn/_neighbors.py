"""The searches that every neighbours estimator has, and the two unsupervised estimators."""

from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted, validate_data

import voisin
from voisin import _arguments
from voisin._arguments import DEFAULT_EFFORT
from voisin._devices import DeviceName
from voisin._errors import InvalidError
from voisin._frameworks import FLOAT64, Array

FLOATS = [np.float64, np.float32]

_METRICS = {
    "minkowski": "euclidean",
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "cosine": "cosine",
}
_MODES = ("connectivity", "distance")
# Voisin's radii are exclusive, and its scores have float32's precision. So a radius search goes
# this much further, and the samples that are this near the boundary are measured again in float64.
_MARGIN = 1e-6
_BLOCK_VALUES = 1 << 20
_ZERO_SAMPLE, _ZERO_QUERY = -2, -1


def _directions(X: NDArray[Any], dtype: Any, zero_column: int) -> NDArray[Any]:
    """Rows of unit length, whose squared distance is twice the cosine distance. Unlike 1 minus a
    similarity, that keeps its precision when it is small.

    A row of zeros is at cosine distance 1 from every row, even from another of zeros. So there are
    two more columns: a sample of zeros points along one, and a query of zeros along the other.
    """
    largest = np.abs(X).max(axis=1, keepdims=True).astype(np.float64)
    rows = np.zeros((len(X), X.shape[1] + 2), dtype)
    rows[:, :-2] = normalize(X / np.where(largest, largest, 1), copy=False)
    rows[:, zero_column] = largest[:, 0] == 0
    return rows


def _graph(
    offsets: NDArray[Any], distances: NDArray[Any], ids: NDArray[Any], columns: int, mode: str
) -> Any:
    """A distance of 0 stays as an explicit element, which is how scikit-learn tells it from a row
    that is no neighbour."""
    values = distances if _arguments.choice("mode", mode, _MODES) else np.ones(len(ids))
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    make = scipy.sparse.csr_array if as_array else scipy.sparse.csr_matrix
    return make((values, ids, offsets), shape=(len(offsets) - 1, columns))


def _ragged(values: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.object_]:
    return np.fromiter(np.split(values, offsets[1:-1]), object, len(offsets) - 1)


class Neighbors(BaseEstimator):
    """The base of the estimators that keep their samples in an exact index."""

    def __init__(
        self,
        *,
        n_neighbors: int,
        algorithm: str,
        leaf_size: int,
        metric: str,
        p: float,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        device: DeviceName | None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def _fit(self, X: NDArray[Any]) -> None:
        metric = _METRICS.get(self.metric) if isinstance(self.metric, str) else None
        if metric is None:
            raise InvalidError(f"metric is {self.metric!r}; Voisin has {', '.join(_METRICS)}")
        if self.metric == "minkowski" and self.p != 2:
            raise InvalidError(f"p is {self.p!r}; Voisin has only p=2")
        if self.metric_params:
            raise InvalidError("metric_params must be empty: Voisin's metrics have no parameters")
        rows = _directions(X, X.dtype, _ZERO_SAMPLE) if metric == "cosine" else X
        index = voisin.Index(rows.shape[1], device=self.device)
        index.add(rows)
        self._dtype = X.dtype
        self.index_ = index
        self.effective_metric_ = metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = len(X)

    def _queries(self, X: Array | None) -> Array:
        check_is_fitted(self)
        cosine = self.effective_metric_ == "cosine"
        if X is not None:
            X = validate_data(self, X, dtype=FLOATS, reset=False)
            return _directions(X, self._dtype, _ZERO_QUERY) if cosine else X
        rows = self.index_.rows()
        if cosine:
            rows[:, [_ZERO_SAMPLE, _ZERO_QUERY]] = rows[:, [_ZERO_QUERY, _ZERO_SAMPLE]]
        return rows

    def _distances(self, scores: NDArray[Any]) -> NDArray[Any]:
        if self.effective_metric_ == "cosine":
            return np.asarray(np.minimum(scores / 2, 2))
        return np.sqrt(scores) if self.effective_metric_ == "euclidean" else scores

    def kneighbors(
        self, X: Array | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The (distances, indices) of each query's nearest samples, nearest first. With no `X`, the
        queries are the fitted samples, and none is its own neighbour."""
        queries = self._queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        k, own = _arguments.integer("n_neighbors", k), X is None
        if k + own > self.n_samples_fit_:
            raise InvalidError(
                f"Expected n_neighbors {'<' if own else '<='} n_samples_fit, but n_neighbors = "
                f"{k}, n_samples_fit = {self.n_samples_fit_}, n_samples = {len(queries)}"
            )
        scores, ids = self.index_._search(
            queries, k + own, DEFAULT_EFFORT, None, None, False, FLOAT64
        )
        if own:
            others = ids != np.arange(len(ids))[:, None]
            others[others.all(axis=1), -1] = False  # Duplicates have crowded the sample out.
            scores, ids = scores[others].reshape(-1, k), ids[others].reshape(-1, k)
        return (self._distances(scores), ids) if return_distance else ids

    def kneighbors_graph(
        self, X: Array | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix of ones or, with `mode="distance"`, of distances."""
        distances, ids = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, ids.size + 1, ids.shape[1])
        return _graph(offsets, distances.ravel(), ids.ravel(), self.n_samples_fit_, mode)


class NearestNeighbors(Neighbors):
    """Exact nearest neighbours and radius search, as `sklearn.neighbors.NearestNeighbors`.

    Args:
        metric: "euclidean" (also "l2", or "minkowski" with `p=2`), "sqeuclidean" or "cosine".
        algorithm, leaf_size, n_jobs: Accepted, and without effect. See `voisin.set_threads`.
        device: As for `voisin.Index`.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: DeviceName | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
            device=device,
        )
        self.radius = radius

    def fit(self, X: Array, y: object = None) -> "NearestNeighbors":
        self._fit(validate_data(self, X, dtype=FLOATS))
        return self

    def _gaps(self, queries: NDArray[Any], ids: NDArray[Any]) -> NDArray[Any]:
        """The squared or cosine distance of each pair of a query and a sample, in float64."""
        a, b = queries.astype(np.float64), self.index_.fetch(ids).astype(np.float64)
        if self.effective_metric_ == "cosine":
            return np.asarray(1 - (normalize(a) * normalize(b)).sum(axis=1))
        return np.asarray(np.square(a - b).sum(axis=1))

    def _within(
        self, X: Array | None, radius: float | None
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        queries = self._queries(X)
        radius = _arguments.real("radius", self.radius if radius is None else radius)
        if radius < 0:
            raise InvalidError(f"radius is {radius}; it must not be negative")
        cosine = self.effective_metric_ == "cosine"
        # scikit-learn too compares squares, which matters for a sample on the boundary.
        limit = radius * radius if self.effective_metric_ == "euclidean" else radius
        reach = 2 * limit if cosine else limit
        # Rounding leaves directions a little off unit length, which adds to their distances.
        margin = _MARGIN * reach + (_MARGIN**2 if cosine else float(np.finfo(np.float32).tiny))
        offsets, scores, ids = self.index_._search_radius(
            queries, reach + margin, DEFAULT_EFFORT, None, None, False, FLOAT64
        )
        owners = np.repeat(np.arange(len(queries)), np.diff(offsets))
        kept = ids != owners if X is None else np.ones(len(ids), bool)
        doubtful = np.flatnonzero(scores > max(reach - margin, 0))
        step = max(1, _BLOCK_VALUES // queries.shape[1])
        for first in range(0, len(doubtful), step):
            pairs = doubtful[first : first + step]
            kept[pairs] &= self._gaps(queries[owners[pairs]], ids[pairs]) <= limit
        distances = np.minimum(self._distances(scores[kept]), radius)
        return np.concatenate([[0], np.cumsum(kept)])[offsets], distances, ids[kept]

    def radius_neighbors(
        self,
        X: Array | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The (distances, indices) of the samples within `radius` of each query, the boundary
        included, as arrays of arrays. They are always sorted, nearest first."""
        offsets, distances, ids = self._within(X, radius)
        indices = _ragged(ids, offsets)
        return (_ragged(distances, offsets), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Array | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a sparse matrix of ones or of distances."""
        return _graph(*self._within(X, radius), self.n_samples_fit_, mode)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Neighbors):
    """Turns samples into the sparse graph of their nearest neighbours, for any estimator that takes
    `metric="precomputed"`. The parameters are as for `NearestNeighbors`.

    As in scikit-learn, a sample is its own neighbour, and `mode="distance"` finds one more for it.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: DeviceName | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
            device=device,
        )
        self.mode = mode

    def fit(self, X: Array, y: object = None) -> "KNeighborsTransformer":
        _arguments.choice("mode", self.mode, _MODES)
        self._fit(validate_data(self, X, dtype=FLOATS))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Array) -> Any:
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
