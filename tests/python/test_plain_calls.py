"""Calls on plain NumPy arrays take a short way to the library. It must act as the long way does."""

import numpy as np
import pytest

import voisin
import voisin.faiss as faiss

from .reference import DEVICE, assert_same, nearest, rows

BASE, QUERIES = rows(50), rows(4, seed=1)
FORMS = {
    "float32": lambda x: x,
    "float16": lambda x: x.astype(np.float16),
    "int32": lambda x: (10 * x).astype(np.int32),
    "columns first": np.asfortranarray,
    "spaced rows": lambda x: x[::2],
    "big-endian": lambda x: x.astype(">f4"),
    "no rows": lambda x: x[:0],
    "one axis": lambda x: x[0],
    "three axes": lambda x: x[None],
    "no columns": lambda x: x[:, :0],
    "too narrow": lambda x: x[:, :5],
    "NaN": lambda x: x * np.nan,
    "masked": lambda x: np.ma.masked_greater(x, 0.5),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def outcome(call, *arguments, **options):
    try:
        return [np.asarray(part).tolist() for part in call(*arguments, **options)]
    except voisin.Error as error:
        return type(error), str(error)


def assert_alike(call, *arguments, **options):
    """A progress function makes a call take the long way."""
    long = outcome(call, *arguments, **options, progress=lambda done: None)
    assert outcome(call, *arguments, **options) == long


@each_form
@pytest.mark.parametrize("metric", ["l2", "cosine", "euclidean", "hamming"])
def test_knn(form, metric):
    assert_alike(voisin.knn, form(BASE), QUERIES, 3, metric, DEVICE)
    assert_alike(voisin.knn, BASE, form(QUERIES), 60, metric, DEVICE)


@each_form
@pytest.mark.parametrize("method", ["add", "upsert"])
@pytest.mark.parametrize("ids", [None, np.arange(4), np.arange(4, dtype="i4"), np.full(4, -1)])
def test_add_and_upsert(form, method, ids):
    def change(**options):
        index = voisin.Index(8, device=DEVICE)
        index.add(BASE)
        return getattr(index, method)(form(QUERIES), ids, **options), index.ids(), index.rows()

    assert_alike(change)


def test_faiss_gives_the_largest_float_for_missing_and_overflowing_results():
    base = np.float32([[0, 0, 0, 1], [0, 0, 0, 3e38]])
    largest = np.finfo(np.float32).max
    assert faiss.knn(base[:1], base, 3)[0].tolist() == [[0, largest, largest]]
    similarities = faiss.knn(base[1:], base, 3, faiss.METRIC_INNER_PRODUCT)[0]
    assert similarities.tolist() == [[largest, base[1, 3], -largest]]


def test_an_index_in_memory_is_read_up_to_its_end_and_no_further():
    index = faiss.IndexFlatL2(8)
    index.add(BASE)
    saved = faiss.serialize_index(index)
    for data in saved, saved.tobytes(), np.repeat(saved, 2)[::2]:
        assert_same(faiss.deserialize_index(data).search(QUERIES, 3), nearest(BASE, QUERIES, 3))
    for size in 0, 1, 20, len(saved) - 1:
        with pytest.raises(voisin.FormatError, match="truncated" if size else "empty"):
            faiss.deserialize_index(saved[:size])
