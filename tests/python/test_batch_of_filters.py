"""On every kind of index, a query with its own filter gets the results that it has alone."""

import numpy as np
import pytest

import voisin

from .reference import DEVICE

ROWS = 4000
CODES = ["Flat", "SQfp16", "SQ8", "RaBitQ1", "PlainRaBitQ4", "PQ16x4", "RaBitQ4,Refine(Flat)"]
SPECS = [kind + codes for kind in ("", "IVF16,", "Graph32,") for codes in CODES]


@pytest.mark.parametrize("spec", [*SPECS, "IVF16_Spill,Flat", "IVF16_Spill,SQ8,Refine(Flat)"])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_batch_of_filters_equals_each_query_alone(spec, metric):
    draw = np.random.default_rng(0)
    rows = (draw.normal(size=(ROWS, 8)) @ draw.normal(size=(8, 128))).astype(np.float32)
    index = voisin.Index(128, spec, metric=metric, device=DEVICE)
    index.train(rows)
    index.add(rows)
    sets = [draw.permutation(ROWS)[:size] for size in (0, 3, 3, 200, 200, 2000, 2000, ROWS - 1)]
    queries = rows[: len(sets)]
    filters = [voisin.Filter(ids) for ids in sets]
    for name, each in ("allow", filters), ("deny", filters), ("allow", np.arange(24).reshape(8, 3)):
        distances, ids = index.search(queries, 3, **{name: each})
        for q, own in enumerate(each):
            alone = index.search(queries[q : q + 1], 3, **{name: own})
            np.testing.assert_array_equal(ids[q], alone[1][0])
            np.testing.assert_array_equal(distances[q], alone[0][0])


def refined(spec, metric):
    draw = np.random.default_rng(0)
    mixing = draw.normal(size=(8, 64))
    rows = (draw.normal(size=(10500, 8)) @ mixing).astype(np.float32)
    index = voisin.Index(64, spec, metric=metric, device=DEVICE)
    index.train(rows[:10000])
    index.add(rows[:10000])
    return index, rows[10000:]


@pytest.mark.parametrize("allowed", [300, 1000, 3000])
def test_a_filtered_rerank_is_the_same_alone_and_in_a_large_batch(allowed):
    index, queries = refined("RaBitQ1,Refine(Flat)", "l2")
    allow = voisin.Filter(range(allowed))
    alone = [index.search(query[None], 10, allow=allow)[1][0] for query in queries]
    np.testing.assert_array_equal(index.search(queries, 10, allow=allow)[1], alone)


def test_a_query_that_ties_with_every_row_is_the_same_beside_another_filter():
    index = refined("IVF32,RaBitQ2,Refine(Flat)", "ip")[0]
    zeros = np.zeros((2, 64), np.float32)
    alone = index.search(zeros[:1], 10, deny=[4000])[1][0]
    np.testing.assert_array_equal(index.search(zeros, 10, deny=[[4000], [4001]])[1][0], alone)


def test_a_query_that_denies_nothing_is_the_same_beside_another_filter():
    """Half of the rows are zeros, so many reranks need more candidates than they first have."""
    draw = np.random.default_rng(0)
    data = (draw.normal(size=(3300, 8)) * draw.lognormal(0, 0.3, (3300, 1))).astype(np.float32)
    rows, queries = data[:3000], data[3000:]
    rows[::2] = 0
    index = voisin.Index(8, "IVF16_Spill,RaBitQ4,Refine(Flat)", device=DEVICE)
    index.train(rows[1::2])
    index.add(rows)
    denials = [[] if q % 50 else [q] for q in range(len(queries))]
    unfiltered = [not denied for denied in denials]
    np.testing.assert_array_equal(
        index.search(queries, 70, deny=denials)[1][unfiltered],
        index.search(queries, 70)[1][unfiltered],
    )


def test_an_allow_array_takes_the_memory_that_an_earlier_batch_kept(tmp_path):
    rows = np.random.default_rng(0).standard_normal((100_000, 16), np.float32)
    index = voisin.Index(16, "IVF64,Flat", device="cpu")
    index.train(rows[:5000])
    index.add(rows, np.arange(len(rows)) * 3)
    index.save(tmp_path / "a.voisin")
    allow = np.arange(60_000) * 3
    expected = index.search(rows[:5], 10, allow=allow)[1]
    for spare in range(3, 14, 2):
        tight = voisin.load(tmp_path / "a.voisin", "cpu", memory=index.nbytes + spare * 2**20)
        tight.search(rows[:2000], 100)
        np.testing.assert_array_equal(tight.search(rows[:5], 10, allow=allow)[1], expected)
