"""Files that were saved once, and that every later release must open whole."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import voisin

FOLDER = Path(__file__).parents[1] / "io/fixtures/version_2"


def rows_of(dim):
    row, column = np.ogrid[:200, :dim]
    return (row * row * 7 + column * 91 + row * column * 13) % 251


@pytest.mark.parametrize("mmap", [False, True])
def test_a_graph_of_bits_keeps_its_rows_and_walks(mmap):
    index, rows = voisin.load(FOLDER / "graph_bits.voisin", "cpu", mmap=mmap), rows_of(3)
    assert (index.spec, index.metric, index.ef) == ("Graph4", "hamming", 8)
    assert_array_equal(index.rows(), rows)
    counts = voisin.Counts()
    assert (index.search(rows.astype(np.uint8), 1, counts=counts)[0] == 0).mean() > 0.8
    assert counts.screened < 200 * 100


@pytest.mark.parametrize("mmap", [False, True])
def test_spilled_codes_keep_both_of_each_rows_lists(mmap):
    index, rows = voisin.load(FOLDER / "spilled_codes.voisin", "cpu", mmap=mmap), rows_of(5)
    assert index.spec == "IVF4_Spill,RaBitQ4,Refine(Flat)"
    assert_array_equal(index.rows(), rows)
    ids = index.search(index.centroids(), len(rows), nprobe=1)[1]
    assert_array_equal(np.bincount(ids[ids >= 0]), np.full(len(rows), 2))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("name", "spec"), [("graph_codes", "RaBitQ4,Refine(Flat)"), ("graph_bytes", "QT_8bit_direct")]
)
def test_a_graph_over_codes_keeps_its_rows_and_walks(name, spec, mmap):
    index, rows = voisin.load(FOLDER / f"{name}.voisin", "cpu", mmap=mmap), rows_of(5)
    assert (index.spec, index.ef) == (f"Graph4,{spec}", 8)
    assert_array_equal(index.rows(), rows)
    counts = voisin.Counts()
    assert (index.search(rows, 1, counts=counts)[0] == 0).mean() > 0.8
    assert counts.screened + counts.fallback < 200 * 100


def test_an_auto_index_keeps_its_aim_and_can_grow():
    index, rows = voisin.load(FOLDER / "auto.voisin", "cpu"), rows_of(5).astype(np.float32)
    assert (index.spec, index.recall) == ("Auto", 0.9)
    index.add(rows[40:])
    assert_array_equal(index.rows(), rows)
