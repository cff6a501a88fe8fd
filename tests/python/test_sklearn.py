"""`voisin.sklearn` against scikit-learn's own estimators and its checks."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster, datasets, manifold, neighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import voisin.sklearn as ours

from .reference import DEVICE, rows, run_script

X, QUERIES = rows(200, 5).astype(np.float64), rows(30, 5).astype(np.float64)
GRID = np.indices((6, 6)).reshape(2, -1).T


def both(name, *data, **options):
    theirs = getattr(neighbors, name, None) or getattr(cluster, name)
    return getattr(ours, name)(device=DEVICE, **options).fit(*data), theirs(**options).fit(*data)


def assert_close(found, expected):
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    if hasattr(expected, "toarray"):
        np.testing.assert_array_equal(found.indptr, expected.indptr)
        found, expected = found.toarray(), expected.toarray()
    # Distances have float32's precision.
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ours.__all__)
def test_scikit_learns_checks_pass(name):
    # scikit-learn excuses its own KMeans from this one too.
    excused = {"check_sample_weight_equivalence_on_dense_data": "the start is random"}
    check_estimator(
        getattr(ours, name)(), expected_failed_checks=excused if name == "KMeans" else None
    )


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "own"])
@pytest.mark.parametrize(("metric", "radius"), [("l2", 1.5), ("sqeuclidean", 2), ("cosine", 0.2)])
def test_neighbours_are_scikit_learns(metric, radius, queries):
    found, expected = both("NearestNeighbors", X, metric=metric, radius=radius)
    found = pickle.loads(pickle.dumps(found))
    for pair in zip(found.kneighbors(queries), expected.kneighbors(queries), strict=True):
        assert_close(*pair)
    within = (one.radius_neighbors(queries, sort_results=True) for one in (found, expected))
    for ragged in zip(*within, strict=True):
        for pair in zip(*ragged, strict=True):
            assert_close(*pair)
    for mode in ("connectivity", "distance"):
        assert_close(*(one.kneighbors_graph(queries, 3, mode) for one in (found, expected)))
        assert_close(*(one.radius_neighbors_graph(queries, mode=mode) for one in (found, expected)))


@pytest.mark.parametrize("radius", [0, 1, 2, 5, np.nextafter(5, 0), 2**0.5, np.inf])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_a_radius_includes_its_boundary(radius, scale):
    found = ours.NearestNeighbors(radius=radius * scale, device=DEVICE).fit(GRID * scale)
    squares = np.square(GRID[:, None] * scale - GRID * scale).sum(axis=2)
    graph = found.radius_neighbors_graph(GRID * scale)
    np.testing.assert_array_equal(graph.toarray(), squares <= (radius * scale) ** 2)
    assert found.radius_neighbors_graph(mode="distance").max() <= radius * scale


def test_float64_samples_keep_their_precision():
    far = X + 1e9
    found, expected = both("NearestNeighbors", far, algorithm="kd_tree")
    assert_close(found.kneighbors(far)[0], expected.kneighbors(far)[0])


def test_a_sample_among_many_duplicates_is_not_its_own_neighbour():
    distances, ids = ours.NearestNeighbors(n_neighbors=2).fit(np.zeros((6, 2))).kneighbors()
    assert distances.tolist() == [[0, 0]] * 6
    assert (ids != np.arange(6)[:, None]).all()


def test_a_row_of_zeros_is_at_cosine_distance_1():
    samples = np.vstack([X[:4], np.zeros(5)])
    estimators = both("NearestNeighbors", samples, metric="cosine")
    assert_close(*(one.kneighbors(samples.copy())[0] for one in estimators))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rows_of_zeros_are_at_cosine_distance_1_from_each_other(dtype):
    samples = np.vstack([np.zeros((2, 5)), X[:6]]).astype(dtype)
    estimators = both("NearestNeighbors", samples, metric="cosine")
    for queries in None, np.zeros((1, 5)):
        found, expected = (one.kneighbors(queries, 7)[0] for one in estimators)
        np.testing.assert_allclose(found, expected, atol=1e-6)
        for radius in 0.9, 1:
            assert_close(*(one.radius_neighbors_graph(queries, radius) for one in estimators))


@pytest.mark.parametrize(("dtype", "spread"), [(np.float64, 1e-5), (np.float32, 1e-3)])
def test_small_cosine_distances_keep_their_precision(dtype, spread):
    samples, queries = ((1 + spread * x).astype(dtype) for x in (X, QUERIES))
    options = {"metric": "cosine", "radius": spread**2 / 10}
    found = ours.NearestNeighbors(device=DEVICE, **options).fit(samples)
    expected = neighbors.NearestNeighbors(**options).fit(samples.astype(np.float64))
    for given in queries.astype(np.float64), None:
        (distances, ids), true = found.kneighbors(given), expected.kneighbors(given)
        np.testing.assert_allclose(distances, true[0], rtol=2e-3)
        assert (ids[:, 0] == true[1][:, 0]).all()
    assert_close(*(one.radius_neighbors_graph(queries) for one in (found, expected)))
    assert_close(found.radius_neighbors_graph(samples, 0), sparse.csr_matrix(np.eye(len(X))))


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_cosine_distances_do_not_depend_on_the_scale(scale):
    found = ours.NearestNeighbors(metric="cosine", device=DEVICE).fit(X * scale)
    expected = neighbors.NearestNeighbors(metric="cosine").fit(X)
    assert_close(found.kneighbors(QUERIES * scale)[0], expected.kneighbors(QUERIES)[0])


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_transformer_gives_scikit_learns_graph(mode):
    estimators = both("KNeighborsTransformer", X, mode=mode)
    assert_close(*(one.transform(X) for one in estimators))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_predictions_are_scikit_learns(weights, outputs):
    y = np.random.default_rng(0).integers(3, 7, (len(X), *outputs))
    options = {"weights": weights, "n_neighbors": 4}
    classifiers = both("KNeighborsClassifier", X, y, **options)
    regressors = both("KNeighborsRegressor", X, y / 3, **options)
    for queries in (np.vstack([QUERIES, X[:3]]), None):
        assert_close(*(one.predict(queries) for one in classifiers))
        assert_close(*(np.array(one.predict_proba(queries)) for one in classifiers))
        assert_close(*(one.predict(queries) for one in regressors))


@pytest.mark.parametrize("weights", [None, np.arange(len(X)) % 4])
def test_kmeans_from_the_same_start_is_scikit_learns(weights):
    estimators = both("KMeans", X, None, weights, n_clusters=5, init=X[:5])
    found, expected = estimators
    assert_close(found.labels_, expected.labels_)
    assert_close(found.cluster_centers_, expected.cluster_centers_)
    assert_close(*(one.predict(QUERIES) for one in estimators))
    assert_close(*(one.transform(QUERIES) for one in estimators))
    assert found.inertia_ == pytest.approx(expected.inertia_)
    assert found.score(X, None, weights) == pytest.approx(expected.score(X, None, weights))


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_kmeans_scores_squares_that_float32_cannot_hold(scale):
    found, expected = both("KMeans", X * scale, n_clusters=3, init=X[:3] * scale, tol=0)
    assert found.score(X * scale) == pytest.approx(expected.score(X * scale), rel=1e-9, abs=0)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_kmeans_from_its_own_start_is_as_good(init):
    digits = datasets.load_digits().data
    found, expected = both("KMeans", digits, n_clusters=10, init=init, n_init=5, random_state=0)
    assert found.inertia_ < 1.01 * expected.inertia_


def test_tsne_isomap_and_dbscan_run_on_the_graphs():
    tsne = {"perplexity": 5, "init": "random", "max_iter": 250, "random_state": 0}
    last = manifold.TSNE(metric="precomputed", **tsne)
    found = make_pipeline(ours.KNeighborsTransformer(n_neighbors=16), last).fit_transform(X[:80])
    expected = manifold.TSNE(**tsne).fit_transform(X[:80])
    trust = [manifold.trustworthiness(X[:80], one) for one in (found, expected)]
    assert trust[0] == pytest.approx(trust[1], abs=0.02)

    last = manifold.Isomap(n_neighbors=8, metric="precomputed")
    found = make_pipeline(ours.KNeighborsTransformer(n_neighbors=8), last).fit_transform(X)
    assert_close(found, manifold.Isomap(n_neighbors=8).fit_transform(X))

    graph = ours.NearestNeighbors(radius=1.1).fit(X).radius_neighbors_graph(X, mode="distance")
    expected = cluster.DBSCAN(1.1, min_samples=4).fit_predict(X)
    assert expected.max() > 0
    found = cluster.DBSCAN(1.1, min_samples=4, metric="precomputed").fit_predict(graph)
    assert_close(found, expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "manhattan"}, "manhattan.*cosine"),
        ({"p": 1}, "p=2"),
        ({"metric_params": {"w": np.ones(5)}}, "metric_params"),
        ({"n_neighbors": 200}, "n_neighbors < n_samples_fit"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        ours.NearestNeighbors(**options).fit(X).kneighbors()


@pytest.mark.parametrize("estimator", [ours.KNeighborsClassifier, ours.KNeighborsRegressor])
def test_sparse_targets_are_refused_by_name(estimator):
    with pytest.raises(TypeError, match="y is sparse"):
        estimator().fit(X, sparse.csr_matrix(X > 0))


def test_without_scikit_learn_the_error_names_the_extra():
    run_script("""
        import sys, pytest
        sys.modules["sklearn"] = None
        with pytest.raises(ImportError, match=r"voisin\\[sklearn\\]"):
            import voisin.sklearn
    """)
