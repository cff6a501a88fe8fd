"""`voisin search` through an index, and by radius."""

import index_file
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_exact, brute_force
from support import build, neighbours, random_rows, save, search, table

METRICS = index_file.METRICS


def small_integers(count, dim):
    """With many copies and ties, and distances that float32 holds."""
    return np.random.default_rng(3).integers(-2, 3, (count, dim)).astype("f4")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dim", [2, 20])
def test_every_list_gives_the_exact_answer(dim, metric):
    base, queries = random_rows(500, dim), random_rows(30, dim, seed=1)
    options = ["--index", "IVF7,Flat", "--metric", metric]
    build(save("a.npy", base), *options, "-o", "a.voisin")
    save("q.npy", queries)
    for source in [["a.npy", "q.npy", *options], ["a.voisin", "q.npy"]]:
        assert_exact(neighbours(*source, "-k", 9, "--nprobe", 7), base, queries, metric)


def test_float16_rows_are_searched_as_they_are_stored():
    base, queries = random_rows(200, 9), random_rows(10, 9, seed=1)
    results = neighbours(save("a.npy", base), save("q.npy", queries), "-k", 5, "--index", "SQfp16")
    assert_exact(results, base.astype("f2"), queries)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 6, 300])
def test_a_row_is_left_out_and_its_copies_are_not(k, metric):
    base = small_integers(200, 2)
    options = ["--metric", metric, "-k", k, "--exclude-self"]
    expected = neighbours(save("a.npy", base), *options)
    assert_exact(expected, base, None, metric, exclude_self=True)
    build("a.npy", "--index", "IVF3,Flat", "--metric", metric, "--nprobe", 3, "-o", "a.voisin")
    build("a.npy", "--index", "Flat", "-o", "flat.voisin")
    for source in ["a.voisin", "flat.voisin"]:
        assert_array_equal(neighbours(source, *options), expected)


@pytest.mark.parametrize("metric", METRICS)
def test_a_row_is_left_out_and_others_with_its_id_are_not(metric):
    base, ids = random_rows(60, 4), np.arange(60) % 3 * 10
    index_file.write("a", base, ids, metric=METRICS.index(metric))
    order = np.argsort(ids, kind="stable")
    scores = np.array([row for row, _ in brute_force(base[order], base[order], metric)])
    np.fill_diagonal(scores, np.inf)
    nearest = np.argsort(scores)[:, :2]
    found, distances = neighbours("a", "-k", 2, "--exclude-self")
    assert_array_equal(found, ids[order][nearest])
    assert_allclose(abs(distances), abs(np.take_along_axis(scores, nearest, 1)), rtol=1e-5)


def test_the_rows_of_a_saved_index_are_queries_in_the_order_of_their_ids():
    base = random_rows(50, 3, "f8") + 1e9
    ids = np.random.default_rng(0).permutation(50)
    index_file.write("a", base[ids], ids)
    assert_exact(neighbours("a", "-k", 4), base)
    assert_exact(neighbours(save("a.npy", base), "a", "-k", 4), base, base)


def test_options_that_differ_from_a_saved_index_replace_it():
    base = random_rows(100, 5)
    build(save("a.npy", base), "--index", "IVF10,Flat", "--nprobe", 1, "-o", "a.voisin")
    assert_exact(
        neighbours("a.voisin", "-k", 30, "--index", "Flat", "--metric", "ip"), base, None, "ip"
    )
    message = search("a.voisin", "-k", 30, "--index", "ivf10,flat").stderr
    assert "too few rows (raise --nprobe)" in message


def test_a_saved_index_of_another_dimension_is_refused():
    files = index_file.write("a", random_rows(5, 4)), save("q.npy", random_rows(1, 5))
    message = search(*files, "-k", 1, status=1).stderr
    assert message == "voisin: a has 4 dimensions, but q.npy has 5\n"


def within(base, queries, metric, radius, exclude_self=False):
    sign = 1 if metric == "l2" else -1
    lines = []
    for query, (scores, _) in enumerate(brute_force(base, queries, metric)):
        ids = [i for i in np.argsort(scores, kind="stable") if scores[i] < sign * radius]
        ids = [i for i in ids if not (exclude_self and i == query)]
        lines += [(query, rank, i, sign * scores[i]) for rank, i in enumerate(ids)]
    return np.array(lines).reshape(-1, 4)


@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("index", [[], ["--index", "IVF4,Flat", "--nprobe", 4]])
@pytest.mark.parametrize(
    ("dim", "metric", "radius"),
    [(3, "l2", 2), (6, "l2", 5), (6, "l2", 0), (4, "ip", 7), (2, "ip", -1)],
)
def test_a_radius_is_strict_and_finds_every_row(dim, metric, radius, index, exclude_self):
    base = small_integers(80, dim)
    options = ["--radius", radius, "--metric", metric, *index, *["--exclude-self"] * exclude_self]
    expected = within(base, base, metric, radius, exclude_self)
    assert_array_equal(table(save("a.npy", base), *options), expected)


@pytest.mark.parametrize(("metric", "radius", "missing"), [("l2", 3, np.inf), ("ip", 6, -np.inf)])
def test_the_matrices_of_a_radius_search_are_padded(metric, radius, missing):
    base, queries = small_integers(90, 4), small_integers(20, 4) + np.float32(0.5)
    line = [save("a.npy", base), save("q.npy", queries), "--radius", radius, "--metric", metric]
    expected = within(base, queries, metric, radius)
    places = tuple(expected[:, :2].T.astype(int))
    ids, distances = neighbours(*line)
    assert ids.shape == distances.shape == (20, places[1].max() + 1)
    assert_array_equal(np.c_[ids[places], distances[places]], expected[:, 2:])
    assert (ids == -1).sum() == (distances == missing).sum() == ids.size - len(expected)
    assert_array_equal(table(*line, "--distances", "again.npy"), expected)
    assert_array_equal(np.load("again.npy"), distances)


@pytest.mark.parametrize("how", [["-k", 2], ["--radius", 9]])
def test_an_index_with_no_rows_and_no_queries(how):
    index_file.write("a", random_rows(0, 4))
    assert len(table("a", *how, "--exclude-self")) == 0
    assert (neighbours("a", save("q.npy", random_rows(3, 4)), *how)[0] == -1).all()
