"""Classification and regression by the targets of the nearest samples."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from voisin import _arguments
from voisin._devices import DeviceName
from voisin._errors import InvalidError, InvalidTypeError
from voisin._frameworks import Array
from voisin.sklearn._neighbors import FLOATS, Neighbors

Weights: TypeAlias = str | Callable[[NDArray[Any]], NDArray[Any]] | None


class _Voters(MultiOutputMixin, Neighbors):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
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
        self.weights = weights

    def _validated(self, X: Array, y: Array, **checks: bool) -> Any:
        if not callable(self.weights):
            _arguments.choice("weights", self.weights, ("uniform", "distance", None))
        if scipy.sparse.issparse(y):
            raise InvalidTypeError("y is sparse; it must be dense. Give y.toarray()")
        return validate_data(self, X, y, dtype=FLOATS, multi_output=True, **checks)

    def _votes(self, X: Array | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each query's neighbours, and their weights."""
        distances, ids = self.kneighbors(X)
        if callable(self.weights):
            return ids, np.asarray(self.weights(distances))
        if self.weights != "distance":
            return ids, np.ones(ids.shape)
        with np.errstate(divide="ignore"):
            weights = 1 / distances
        # Samples that coincide with the query share all the weight.
        coincide = np.isinf(weights)
        return ids, np.where(coincide.any(axis=1, keepdims=True), coincide, weights)


class KNeighborsClassifier(ClassifierMixin, _Voters):
    """A vote among the nearest samples, as `sklearn.neighbors.KNeighborsClassifier`.

    `weights` is "uniform", "distance" or a function of the distances. The other parameters are as
    for `NearestNeighbors`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Array, y: Array) -> "KNeighborsClassifier":
        X, y = self._validated(X, y)
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        y = y if self.outputs_2d_ else column_or_1d(y, warn=True)
        check_classification_targets(y)
        columns = y.T if self.outputs_2d_ else [y]
        encoded = [np.unique(column, return_inverse=True) for column in columns]
        self._fit(X)
        self._outputs = encoded
        classes = [names for names, _ in encoded]
        self.classes_ = classes if self.outputs_2d_ else classes[0]
        return self

    def _shares(self, X: Array | None) -> list[NDArray[Any]]:
        ids, weights = self._votes(X)
        totals = weights.sum(axis=1, keepdims=True)
        if not totals.all():
            raise InvalidError("`weights` gives 0 to all the neighbours of a sample")
        shares = []
        for names, codes in self._outputs:
            cells = np.arange(len(ids))[:, None] * len(names) + codes[ids]
            sums = np.bincount(cells.ravel(), weights.ravel(), len(ids) * len(names))
            shares.append(sums.reshape(len(ids), -1) / totals)
        return shares

    def predict_proba(self, X: Array | None) -> Any:
        """Each class's share of the vote. With several outputs, a list with an array for each."""
        shares = self._shares(X)
        return shares if self.outputs_2d_ else shares[0]

    def predict(self, X: Array | None) -> NDArray[Any]:
        """The class with the most votes; the first of them, in a tie."""
        pairs = zip(self._shares(X), self._outputs, strict=True)
        winners = [names[shares.argmax(axis=1)] for shares, (names, _) in pairs]
        return np.asarray(np.stack(winners, axis=1) if self.outputs_2d_ else winners[0])


class KNeighborsRegressor(RegressorMixin, _Voters):
    """The mean target of the nearest samples, as `sklearn.neighbors.KNeighborsRegressor`. The
    parameters are as for `KNeighborsClassifier`."""

    def fit(self, X: Array, y: Array) -> "KNeighborsRegressor":
        X, y = self._validated(X, y, y_numeric=True)
        self._fit(X)
        self._targets = np.array(y)
        return self

    def predict(self, X: Array | None) -> NDArray[Any]:
        ids, weights = self._votes(X)
        shares = weights / weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("qk,qk...->q...", shares, self._targets[ids]))
