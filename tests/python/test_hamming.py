"""`metric="hamming"` from Python: arrays, rows by id, files, and what is refused."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import voisin

from .reference import DEVICE, framework

BITS = np.random.default_rng(3).integers(0, 256, (300, 5), np.uint8)


def nearest(base, queries, k):
    all = np.unpackbits(queries[:, None] ^ base, axis=2).sum(axis=2)
    ids = all.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(all, ids, 1), ids


def filled():
    index = voisin.Index(40, metric="hamming", device=DEVICE)
    index.add(BITS)
    return index


@pytest.mark.parametrize("view", [BITS[:9], BITS[::40], np.asfortranarray(BITS[:9])])
def test_an_index_and_knn_count_the_bits_that_differ(view):
    assert_array_equal(filled().search(view, 7), nearest(BITS, view, 7))
    assert_array_equal(voisin.knn(BITS, view, 7, "hamming", DEVICE), nearest(BITS, view, 7))


def test_tensors_of_bits_are_searched():
    bits = framework("torch").from_numpy(BITS)
    assert_array_equal(filled().search(bits[:4], 3)[1], nearest(BITS, BITS[:4], 3)[1])
    assert_array_equal(voisin.knn(bits, None, 3, "hamming", DEVICE)[1], nearest(BITS, BITS, 3)[1])


def test_rows_come_back_as_bytes():
    index = pickle.loads(pickle.dumps(filled()))
    assert (index.dim, index.metric, index.rows().dtype) == (40, "hamming", np.uint8)
    assert_array_equal(index.rows(), BITS)
    assert_array_equal(index.fetch(np.array([[4, -1]])), [[BITS[4], np.zeros(5)]])
    assert index.add([]).size == 0
    assert index.search([], 2)[1].shape == (0, 2)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_frozen_file_of_bits_opens(mmap):
    index = voisin.load(Path(__file__).parents[1] / "io/fixtures/version_2/bits.voisin", mmap=mmap)
    assert (index.dim, index.metric, index.next_id) == (24, "hamming", 10)
    assert_array_equal(index.rows(), np.arange(18).reshape(6, 3) * 15)
    assert_array_equal(index.search(np.uint8([[0, 15, 31]]), 1), ([[1]], [[9]]))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32"])
def test_an_array_that_is_not_uint8_is_refused_by_its_own_type(dtype):
    other = BITS.astype(dtype)
    for call in filled().add, filled().search, lambda x: voisin.knn(x, metric="hamming"):
        with pytest.raises(voisin.InvalidError, match=f"is {dtype}; the hamming metric takes"):
            call(other)


def test_bits_that_are_not_packed_are_refused():
    with pytest.raises(voisin.InvalidError, match="40 bits, packed in 5 bytes"):
        filled().search(np.unpackbits(BITS, axis=1))
    with pytest.raises(voisin.InvalidError, match="counts bits, and must be a multiple of 8"):
        voisin.Index(5, metric="hamming")


def test_a_binary_graph_from_faiss_is_read_with_its_settings():
    faiss, ours = framework("faiss"), framework("voisin.faiss")
    graph = faiss.IndexBinaryHNSW(40, 8)
    graph.add(BITS)
    graph.hnsw.efSearch = len(BITS)
    content = faiss.serialize_index_binary(graph)
    found = ours.deserialize_index_binary(content).search(BITS[:5], 4)
    assert_array_equal(found, nearest(BITS, BITS[:5], 4))
    with pytest.raises(voisin.InvalidError, match="read_index_binary"):
        ours.deserialize_index(content)
    for size in range(4, len(content), len(content) // 40):
        with pytest.raises(voisin.FormatError):
            ours.deserialize_index_binary(content[:size])
