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
