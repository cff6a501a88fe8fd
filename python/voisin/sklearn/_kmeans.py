"""scikit-learn's `KMeans`, on top of `voisin.kmeans`."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import voisin
from voisin import _arguments
from voisin._devices import DeviceName
from voisin._errors import InvalidError
from voisin._frameworks import Array
from voisin.sklearn._neighbors import FLOATS


def _weights(sample_weight: Array | None, count: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise InvalidError(f"sample_weight has the shape {weights.shape}, not ({count},)")
    if not weights.any():
        raise InvalidError("sample_weight is all zeros: at least one weight must be non-zero")
    return np.asarray(weights)


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means, as `sklearn.cluster.KMeans`.

    Args:
        init: "k-means++" is the default start of `voisin.kmeans`, which is about as good. It may
            also be "random", the first centres, or a function that returns them.
        tol: Fitting stops once a round improves the inertia by no more than the fraction
            `tol / (n_clusters * n_features)`. scikit-learn measures how far the centres move, and
            stops at about the same point or sooner.
        verbose, copy_x, algorithm: Accepted, and without effect. `X` is never changed.
        device: As for `voisin.kmeans`.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: DeviceName | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _starts(self, X: NDArray[Any], random: Any) -> list[Any]:
        """The `start` of each run."""
        init = self.init
        if not isinstance(init, str) and not callable(init):
            return [init]
        spread = isinstance(init, str) and _arguments.choice("init", init, ("random", "k-means++"))
        runs: Any = (1 if spread else 10) if self.n_init == "auto" else self.n_init
        runs = _arguments.integer("n_init", runs)
        if callable(init):
            return [init(X, self.n_clusters, random_state=random) for _ in range(runs)]
        return [None if spread else "random"] * runs

    def fit(self, X: Array, y: object = None, sample_weight: Array | None = None) -> "KMeans":
        X = validate_data(self, X, dtype=FLOATS, order="C")
        k = _arguments.integer("n_clusters", self.n_clusters)
        if len(X) < k:
            raise InvalidError(f"n_samples={len(X)} should be >= n_clusters={k}")
        weights = _weights(sample_weight, len(X))
        random = check_random_state(self.random_state)
        runs = (
            voisin.kmeans(
                X,
                k,
                _arguments.integer("max_iter", self.max_iter),
                int(random.randint(2**31 - 1)),
                start=start,
                tolerance=_arguments.real("tol", self.tol) / (k * X.shape[1]),
                weights=weights,
                device=self.device,
            )
            for start in self._starts(X, random)
        )
        best = min(runs, key=lambda run: run.objective)
        self.cluster_centers_ = best.centroids.astype(X.dtype, copy=False)
        self.labels_ = best.labels.astype(np.int32)
        self.inertia_ = best.objective
        self.n_iter_ = best.rounds
        self._n_features_out = k
        if (found := np.count_nonzero(np.bincount(self.labels_))) < k:
            warnings.warn(
                f"only {found} of the {k} clusters have samples: X may hold duplicates",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _samples(self, X: Array) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=FLOATS, reset=False)

    def _nearest(self, samples: Array) -> Array:
        return voisin.knn(self.cluster_centers_, samples, 1, device=self.device)[1][:, 0]

    def predict(self, X: Array) -> NDArray[np.int32]:
        """The number of each sample's nearest centre."""
        return np.asarray(self._nearest(self._samples(X)), np.int32)

    def transform(self, X: Array) -> Array:
        """The distance from each sample to every centre."""
        return euclidean_distances(self._samples(X), self.cluster_centers_)

    def score(self, X: Array, y: object = None, sample_weight: Array | None = None) -> float:
        """The negative of the inertia of `X`."""
        samples = self._samples(X)
        # The search's own distances are float32, whose range a square may leave.
        gaps = np.subtract(samples, self.cluster_centers_[self._nearest(samples)], dtype=np.float64)
        squares = np.einsum("ij,ij->i", gaps, gaps)
        weights = _weights(sample_weight, len(squares))
        return -float(squares.sum() if weights is None else squares @ weights)
