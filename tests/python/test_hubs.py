"""With ip, recall holds when a few long rows are the best results of many queries."""

import pickle

import numpy as np
import pytest

import voisin

SPECS = ["Graph8", "IVF64,Flat"]


def clustered(seed, count=13000):
    """Rows of unit length, all on one side of the origin."""
    draw = np.random.default_rng(seed)
    centres = 1 + draw.standard_normal((30, 48))
    rows = centres[draw.integers(30, size=count)] + draw.standard_normal((count, 48))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def uneven(seed):
    lengths = np.random.default_rng(seed).lognormal(0, 0.25, (13000, 1))
    return (clustered(seed) * lengths).astype(np.float32)


def filled(spec, rows):
    index = voisin.Index(48, spec, metric="ip", device="cpu")
    index.train(rows)
    index.add(rows)
    return index


def assert_recall(index, queries, least=0.935, **filters):
    for k in 1, 10:
        last = index.search(queries, k, recall=1, **filters)[0][:, -1:]
        assert (index.search(queries, k, **filters)[0] >= last).mean() >= least


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("count", [1, 10])
def test_long_rows_among_unit_ones_are_found(spec, count):
    rows = clustered(0)
    index = filled(spec, rows[:12000])
    index.add(3 * rows[-count:])
    assert_recall(index, rows[12000:-count])


@pytest.mark.parametrize("spec", SPECS)
def test_a_long_row_is_found_after_longer_ones_have_come_and_gone(spec):
    rows = clustered(1)
    index = filled(spec, rows[:11000])
    index.remove(index.add(10 * rows[11000:12000]))
    index.add(3 * rows[-1:])
    assert_recall(index, rows[12000:-1])


@pytest.mark.parametrize("spec", SPECS)
def test_recall_holds_after_each_add_of_longer_rows(spec):
    rows = uneven(2)
    rows[8100:12000] *= np.linspace(1, 2, 3900)[:, None]
    index = filled(spec, rows[:8100])
    for first in range(8100, 12000, 300):
        index.add(rows[first : first + 300])
        assert_recall(index, rows[12000:])


@pytest.mark.parametrize("spec", SPECS)
def test_recall_holds_without_the_most_popular_rows(spec):
    rows = uneven(3)
    index = filled(spec, rows[:6000])
    for first in range(6000, 12000, 500):
        index.add(rows[first : first + 500])
    popular = np.unique(index.search(rows[:200], 10, recall=1)[1])
    assert_recall(index, rows[12000:], deny=popular)
    index.remove(popular)
    assert_recall(index, rows[12000:])


def with_hidden_hubs(spec):
    """An index whose long rows are too few for a sample to have, their ids, and queries."""
    draw = np.random.default_rng(4)
    rows = draw.standard_normal((21000, 48)) / np.arange(1, 49) ** 0.25
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    index = voisin.Index(48, spec, metric="ip", device="cpu")
    index.train(rows)
    hubs = 3 * draw.standard_normal((100, 48), np.float32)
    hubs = hubs if spec.startswith("Graph") else 20 * index.centroids()
    ids = index.add(np.concatenate([rows[:20000], hubs]))
    return index, ids[20000:], rows[20000:]


@pytest.mark.parametrize("spec", ["Graph32", "IVF24,Flat"])
def test_recall_holds_in_a_copy_once_long_rows_that_no_sample_has_are_removed(spec):
    index, hubs, queries = with_hidden_hubs(spec)
    index.remove(hubs)
    for each in index, index.copy():
        assert_recall(each, queries)


@pytest.mark.parametrize("spec", ["Graph32", "IVF24,Flat"])
def test_recall_holds_once_long_rows_are_removed_with_renumbering(spec):
    index, hubs, queries = with_hidden_hubs(spec)
    index.remove(hubs, renumber=True)
    for each in index, index.copy():
        assert_recall(each, queries)


@pytest.mark.parametrize("spec", ["Graph32", "IVF24,Flat"])
def test_recall_holds_if_each_small_removal_is_from_a_fresh_copy(spec):
    index, hubs, queries = with_hidden_hubs(spec)
    index.remove(hubs[:70])
    for hub in hubs[70:]:
        index = pickle.loads(pickle.dumps(index))
        index.remove([hub])
    assert_recall(index, queries)


def test_recall_holds_if_each_small_add_of_longer_rows_is_to_a_fresh_copy():
    rows = uneven(2)
    rows[8100:11100] *= np.linspace(1, 1.5, 3000)[:, None]
    index = filled("IVF64,Flat", rows[:8100])
    for first in range(8100, 11100, 4):
        index = index.copy()
        index.add(rows[first : first + 4])
        if first % 100 == 0:
            assert_recall(index, rows[12000:], least=0.945)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("seed", range(3))
def test_recall_holds_if_many_rows_and_queries_are_one_short_row(spec, seed):
    rows = uneven(seed)
    rows[np.random.default_rng(seed).random(len(rows)) < 0.3] = (rows[0] - rows[1]) / 4
    assert_recall(filled(spec, rows[:12000]), rows[12000:])


def test_long_rows_are_found_in_a_shard_that_is_too_small_to_measure():
    draw = np.random.default_rng(5)
    centres = 3 * draw.standard_normal((16, 48), np.float32)
    rows = centres[draw.integers(16, size=8500)] + draw.standard_normal((8500, 48), np.float32)
    index = voisin.Index(48, "IVF64,Flat", metric="ip", device=["cpu", "cpu"], split="shards")
    index.train(rows[:8000])
    index.add(rows[:8000])
    index.remove(range(4300, 8000))  # The second shard has the second half.
    # At right angles to every centre, so their lists are no guide to the queries that they win.
    index.add(1000 * np.linalg.svd(centres)[2][16:])
    assert_recall(index, rows[-500:])
