"""Batches of clouds, `radius`, "euclidean" and `farthest`, against SciPy."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import voisin
import voisin.faiss

from .reference import DEVICE, assert_same, nearest, rows

SIZES = st.integers(0, 70) | st.sampled_from([0, 1, 32, 300, 1100])
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def offsets_of(sizes):
    return np.cumsum([0, *sizes])


@seeded
@given(
    sizes=st.lists(st.tuples(SIZES, SIZES), max_size=5),
    dim=st.integers(1, 9) | st.just(40),
    k=st.integers(1, 40),
    radius=st.none() | st.floats(0, 4),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_a_ragged_batch_equals_scipy_on_each_cloud(sizes, dim, k, radius, dtype):
    offsets, query_offsets = (offsets_of(size[side] for size in sizes) for side in (0, 1))
    base, queries = rows(offsets[-1], dim).astype(dtype), rows(query_offsets[-1], dim, seed=1)
    distances, ids = voisin.knn(
        base,
        queries,
        k,
        "euclidean",
        DEVICE,
        offsets=offsets,
        query_offsets=query_offsets,
        radius=radius,
    )
    assert distances.shape == ids.shape == (len(queries), k)
    for cloud in range(len(sizes)):
        first, own = offsets[cloud], slice(*query_offsets[cloud : cloud + 2])
        tree = cKDTree(base[first : offsets[cloud + 1]])
        lengths, found = tree.query(queries[own], range(1, k + 1))
        inside = lengths < (np.inf if radius is None else radius)
        np.testing.assert_allclose(distances[own], np.where(inside, lengths, np.inf), rtol=2e-7)
        # Distances that round to the same float32 may be in another order than SciPy's.
        np.testing.assert_array_equal(
            np.sort(ids[own]), np.sort(np.where(inside, found + first, -1))
        )


@pytest.mark.parametrize("dim", [3, 12])
def test_a_euclidean_index_equals_scipy(dim):
    base, queries, radius = rows(700, dim), rows(30, dim, seed=1), dim / 4
    built = voisin.Index(dim, metric="euclidean", device=DEVICE)
    built.add(base)
    index, tree = pickle.loads(pickle.dumps(built)), cKDTree(base)
    assert index.metric == "euclidean"
    lengths, found = tree.query(queries, 20, distance_upper_bound=radius)
    distances, ids = index.search(queries, 20, radius=radius)
    np.testing.assert_allclose(distances, lengths, rtol=2e-7)
    np.testing.assert_array_equal(ids, np.where(found < 700, found, -1))
    counts = tree.query_ball_point(queries, radius, return_length=True)
    np.testing.assert_array_equal(np.diff(index.search_radius(queries, radius)[0]), counts)
    with pytest.raises(voisin.UnsupportedError, match="no euclidean metric"):
        index.save("index.faiss")


def test_a_frozen_euclidean_index_opens_but_not_as_one_of_faiss():
    path = Path(__file__).parents[1] / "io/fixtures/euclidean.voisin"
    distances, ids = voisin.load(path, DEVICE).search([[0.0, 0]], 3)
    assert (distances.tolist(), ids.tolist()) == ([[0, 5, 13]], [[1, 0, 2]])
    with pytest.raises(voisin.UnsupportedError, match="FAISS has no euclidean"):
        voisin.faiss.read_index(str(path))


@seeded
@given(sizes=st.lists(SIZES, max_size=4), dim=st.integers(1, 10), count=st.integers(1, 80))
def test_farthest_points_are_the_farthest_by_scipy(sizes, dim, count):
    offsets = offsets_of(sizes)
    points = np.rint(3 * rows(offsets[-1], dim))  # Many ties, and duplicates.
    ids = voisin.farthest(points, count, offsets, device=DEVICE)
    assert ids.shape == (len(sizes), count)
    for first, size, chosen in zip(offsets, sizes, ids, strict=False):
        cloud, gaps = points[first : first + size], np.full(size, np.inf)
        for row in chosen[:size] - first:
            assert row == gaps.argmax()
            gaps = np.minimum(gaps, cdist(cloud, cloud[row, None], "sqeuclidean")[:, 0])
            gaps[row] = -1
        assert (chosen[size:] == -1).all()


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_a_padded_batch_counts_ids_within_each_cloud(metric):
    base, queries = rows(150, 5).reshape(3, 50, 5), rows(21, 5).reshape(3, 7, 5)
    found = voisin.knn(base.tolist(), queries, 4, metric, DEVICE)
    expected = [nearest(*cloud, 4, metric) for cloud in zip(base, queries, strict=True)]
    assert_same(found, zip(*expected, strict=True))


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (0, 0, 3)])
def test_an_empty_batch_has_results_of_its_shape(shape):
    assert voisin.knn(np.zeros(shape), k=2, device=DEVICE)[1].shape == (*shape[:2], 2)
    assert voisin.farthest(np.zeros(shape), 2, device=DEVICE).tolist() == [[-1, -1]] * shape[0]


def test_a_radius_is_strict_and_in_the_units_of_the_metric():
    line = np.array([[0.0], [1], [2], [3]])
    for metric, radius in ("l2", 4), ("euclidean", 2), ("ip", 0):
        ids = voisin.knn(line, line[1:2] * (metric == "ip"), 4, metric, DEVICE, radius=radius)[1]
        assert ids.tolist() == [[3, 2, 1, -1] if metric == "ip" else [0, 1, -1, -1]]


def test_farthest_starts_where_it_is_told():
    batch = rows(40, 3).reshape(2, 20, 3)
    assert voisin.farthest(batch[0], 3, start=7, device=DEVICE)[0] == 7
    assert voisin.farthest(batch, 3, start=[4, 29], device=DEVICE)[:, 0].tolist() == [4, 9]
    ragged = voisin.farthest(batch.reshape(40, 3), 3, [0, 5, 40], 6, device=DEVICE)
    assert ragged[:, 0].tolist() == [1, 11]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: voisin.knn(x, x[0]), "both must be"),
        (lambda x: voisin.knn(x, x[:1]), "the same number of clouds"),
        (lambda x: voisin.knn(x, offsets=[0, 2]), "with offsets it must be"),
        (lambda x: voisin.knn(x[0], offsets=[0, 4]), "from 0 to the number of rows, 5"),
        (lambda x: voisin.knn(x[0], offsets=[0, 4, 3, 5]), "element 2 is 3"),
        (lambda x: voisin.knn(x[0], offsets=[[0, 5]]), "it must have one axis"),
        (
            lambda x: voisin.knn(x[0], offsets=[0.0, 5.0]),
            "the elements are float64; they must be int",
        ),
        (lambda x: voisin.knn(x[0], x[1], offsets=[0, 5]), "need query_offsets"),
        (lambda x: voisin.knn(x, radius=float("nan")), "the radius is NaN"),
        (lambda x: voisin.knn(x, radius="1"), "radius is '1'"),
        (lambda x: voisin.knn(x * [[[1]], [[np.nan]]]), "row 5 holds NaN"),
        (lambda x: voisin.farthest(x, 0), "count is 0"),
        (lambda x: voisin.farthest(x, 2, start=5), "no cloud has more than 5 points"),
        (lambda x: voisin.farthest(x, 2, start=-1), "start is -1; it must be at least 0"),
        (lambda x: voisin.farthest(x, 2, start=[True] * 2), "are bool; they must be integers$"),
        (lambda x: voisin.farthest(x, 2, start=[1]), "one for each of the 2 clouds"),
        (lambda x: voisin.kmeans(np.eye(3), 2, metric="euclidean"), "only for searches"),
        (lambda x: voisin.Index(3).search(np.eye(3), radius=np.nan), "radius is NaN"),
    ],
)
def test_bad_batches_are_refused(call, words):
    with pytest.raises(voisin.InvalidError, match=words):
        call(rows(10, 3).reshape(2, 5, 3))
