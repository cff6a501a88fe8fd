"""Graphs from Python, and FAISS's HNSW indexes and files."""

import io
import pickle
import struct

import numpy as np
import pytest

import voisin
import voisin.faiss as ours

from .reference import DATA, framework


def smooth(count, seed=0):
    """Rows of 40 dimensions that vary in 8."""
    mixing = np.random.default_rng(9).normal(size=(8, 40))
    return (np.random.default_rng(seed).normal(size=(count, 8)) @ mixing).astype("f4")


BASE, QUERIES = smooth(4000), smooth(200, 1)


def recall(ids, base=BASE, queries=QUERIES, metric="l2"):
    costs = -queries.astype("f8") @ base.T
    if metric == "l2":
        costs += (base.astype("f8") ** 2).sum(1) / 2
    last = np.sort(costs)[:, ids.shape[1] - 1, None]
    return np.mean((ids >= 0) & (np.take_along_axis(costs, ids, 1) <= last + 1e-9))


def graph(spec="Graph16", metric="l2", base=BASE):
    index = voisin.Index(base.shape[1], spec, metric, device="cpu")
    index.add(base)
    return index


def test_ef_is_chosen_until_it_is_set_and_pickles_keep_it():
    index = graph()
    assert index.ef >= 10
    assert 0.95 <= index.expected_recall <= 1
    assert recall(index.search(QUERIES)[1]) > 0.935
    work = [voisin.Counts(), voisin.Counts()]
    index.search(QUERIES, ef=100, counts=work[0])
    index.ef = 100
    pickle.loads(pickle.dumps(index)).search(QUERIES, counts=work[1])
    assert work[0].screened == work[1].screened < len(QUERIES) * len(BASE) / 2
    index.ef = None
    assert index.ef < 100
    with pytest.raises(ValueError, match="its effort is ef"):
        index.nprobe = 4
    with pytest.raises(ValueError, match="Flat index has no ef"):
        voisin.Index(4).ef = 4


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("spec", ["Graph24", "Graph5,SQfp16"])
def test_faiss_searches_and_extends_our_graph(spec, metric):
    faiss = framework("faiss")
    index, file = graph(spec, metric), io.BytesIO()
    index.save(file, format="faiss")
    theirs = faiss.deserialize_index(np.frombuffer(file.getvalue(), np.uint8))
    assert type(theirs).__name__ == ("IndexHNSWSQ" if "SQ" in spec else "IndexHNSWFlat")
    assert theirs.hnsw.max_level >= 1
    theirs.hnsw.efSearch = 300 if "SQ" in spec else 40
    assert recall(theirs.search(QUERIES, 10)[1], index.rows(), metric=metric) > 0.95
    theirs.add(QUERIES)
    both = np.vstack([index.rows(), QUERIES])
    assert recall(theirs.search(QUERIES, 10)[1], both, metric=metric) > 0.9


def test_faiss_finds_our_copies_and_no_removed_row():
    base = BASE.copy()
    base[::100] = base[0]
    index, file = graph(base=base), io.BytesIO()
    index.remove(np.arange(50))
    index.save(file, format="faiss")
    theirs = framework("faiss").deserialize_index(np.frombuffer(file.getvalue(), np.uint8))
    found = theirs.search(base[:1], 39, params=framework("faiss").SearchParametersHNSW(efSearch=64))
    assert sorted(found[1][0]) == list(range(100, 4000, 100))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("kind", ["HNSW8", "IDMap,HNSW8,SQfp16"])
def test_we_walk_and_change_its_graph(kind, mmap, tmp_path):
    faiss = framework("faiss")
    theirs = faiss.index_factory(40, kind)
    theirs.add_with_ids(BASE, np.arange(len(BASE))) if "IDMap" in kind else theirs.add(BASE)
    faiss.write_index(theirs, str(tmp_path / "a"))
    index, counts = voisin.load(tmp_path / "a", "cpu", mmap=mmap), voisin.Counts()
    assert (index.spec.split(",")[0], index.ef) == ("Graph16", 16)
    assert recall(index.search(QUERIES, ef=40, counts=counts)[1], index.rows()) > 0.97
    assert 0 < counts.screened < len(QUERIES) * len(BASE) / 4
    ids = index.add(QUERIES)
    index.remove(np.arange(1500))
    np.testing.assert_array_equal(index.search(QUERIES, 1)[1][:, 0], ids)


@pytest.mark.parametrize("metric", [0, 1])
@pytest.mark.parametrize("kind", ["HNSW12,SQ8", "HNSW12,SQ4", "HNSW12_PQ10x6np"])
def test_each_library_walks_the_others_graph_over_codes(kind, metric):
    faiss = framework("faiss")
    for writer, reader in [(faiss, ours), (ours, faiss)]:
        index = writer.index_factory(40, kind, metric)
        assert not index.is_trained
        index.train(BASE[:500])
        index.add(BASE[:2000])
        loaded = reader.deserialize_index(writer.serialize_index(index))
        assert type(loaded).__name__ == type(index).__name__
        rows = loaded.storage.reconstruct_n(0, 2000)
        np.testing.assert_allclose(rows, index.reconstruct_n(0, 2000), atol=1e-4)
        loaded.hnsw.efSearch = 40
        name = ["ip", "l2"][loaded.metric_type]  # FAISS's factory makes IndexHNSWPQ only for l2.
        assert recall(loaded.search(QUERIES, 10)[1], rows, metric=name) > 0.93


def test_a_graph_over_rabitq_is_refused_in_faiss_format():
    for spec in "Graph8,RaBitQ4", "Graph8,PlainRaBitQ1":
        with pytest.raises(voisin.UnsupportedError, match="use Voisin's format"):
            voisin.Index(40, spec).save(io.BytesIO(), format="faiss")


@pytest.mark.parametrize("edge", [50, -2])
@pytest.mark.parametrize("level", [0, 1])
def test_an_edge_to_no_row_is_refused_on_any_level(level, edge):
    faiss = framework("faiss")
    theirs = faiss.IndexHNSWFlat(40, 4)
    theirs.add(BASE[:50])
    content = bytearray(faiss.serialize_index(theirs))
    first = content.index(faiss.vector_to_array(theirs.hnsw.neighbors).tobytes())
    place = theirs.hnsw.offsets.at(theirs.hnsw.entry_point) + 8 * level
    struct.pack_into("<i", content, first + 4 * place, edge)
    with pytest.raises(voisin.Error, match=f"an edge to row {edge}, but there are 50 rows"):
        voisin.load(io.BytesIO(content))


def test_a_graph_from_opensearch_is_walked():
    paths = list((DATA / "faiss").glob("*hnsw*"))
    if not paths:
        pytest.skip("VOISIN_TEST_DATA has no such file")
    index, theirs = voisin.load(paths[0], "cpu"), framework("faiss").read_index(str(paths[0]))
    assert (index.spec, len(index)) == ("Graph64", 1000)
    np.testing.assert_array_equal(index.ids(), framework("faiss").vector_to_array(theirs.id_map))
    found = index.search(index.rows(), 1, ef=7)[1][:, 0]
    assert np.mean(found == index.ids()) > 0.95


def hnsw_program(faiss):
    fp16 = faiss.ScalarQuantizer.QT_fp16
    for index in (
        faiss.IndexHNSWFlat(40, 8),
        faiss.IndexHNSWSQ(40, fp16, 8, faiss.METRIC_INNER_PRODUCT),
        faiss.index_factory(40, "HNSW"),
        faiss.index_factory(40, "HNSW8,SQfp16"),
    ):
        hnsw = index.hnsw
        yield type(index).__name__, isinstance(index, faiss.IndexHNSW), index.metric_type
        yield hnsw.efSearch, hnsw.efConstruction, hnsw.nb_neighbors(0), hnsw.nb_neighbors(1)
        hnsw.efConstruction = 60
        index.train(BASE)
        index.add(BASE[:2000])
        faiss.ParameterSpace().set_index_parameters(index, "efSearch=200")
        for one in faiss.clone_index(index), pickle.loads(pickle.dumps(index)):
            yield type(one).__name__, one.ntotal, one.hnsw.efSearch, one.storage.ntotal
        yield index.search(QUERIES[:5], 3)[1].tolist()
        params = faiss.SearchParametersHNSW(efSearch=300, sel=faiss.IDSelectorRange(0, 1000))
        yield index.search(QUERIES[:5], 3, params=params)[1].tolist()
        yield index.reconstruct(7).tolist()


def test_an_hnsw_program_sees_what_it_sees_in_faiss():
    assert list(hnsw_program(ours)) == list(hnsw_program(framework("faiss")))


def test_ef_search_sets_the_effort_inside_an_id_map():
    index = ours.index_factory(40, "IDMap,HNSW2")
    index.add_with_ids(BASE, np.arange(len(BASE)))
    if index._core.device != "cpu":
        pytest.skip("a GPU scans")
    low = recall(index.search(QUERIES, 10)[1])
    high = recall(index.search(QUERIES, 10, params=ours.SearchParametersHNSW(efSearch=200))[1])
    ours.downcast_index(index.index).hnsw.efSearch = 200
    assert low + 0.02 < high == recall(index.search(QUERIES, 10)[1])


@pytest.mark.parametrize("apart", [5, 10, 20])
def test_a_small_ef_finds_the_neighbours_inside_clusters_that_blur_the_sketches(apart):
    draw = np.random.default_rng(0)
    centres = apart * draw.normal(size=(80, 48))
    base = (np.repeat(centres, 100, 0) + draw.normal(size=(8000, 48))).astype("f4")
    queries = base[::40] + 0.1
    index = voisin.Index(48, "Graph32", device="cpu")
    index.add(base)
    last = voisin.knn(base, queries, 10)[0][:, -1:]
    assert (index.search(queries, 10, ef=16)[0] <= last).mean() >= 0.92


def test_a_filter_that_denies_the_queries_own_clusters_keeps_the_recall():
    """The clusters are flat and overlap, so the results lie in others that a walk seldom enters."""
    draw = np.random.default_rng(0)
    centres, plane = 0.7 * draw.normal(size=(16, 48)), draw.normal(size=(20, 48)) / 20**0.5
    labels = draw.integers(0, 16, 60_000)
    rows, queries = (
        (centres[own] + draw.normal(size=(len(own), 20)) @ plane).astype(np.float32)
        for own in (labels, draw.integers(0, 2, 200))
    )
    index = voisin.Index(48, "Graph32", device="cpu")
    index.add(rows)
    allow = voisin.Filter(labels >= 2)
    tenth = index.search(queries, 10, allow=allow, recall=1)[0][:, -1:]
    assert (index.search(queries, 10, allow=allow)[0] <= tenth).mean() >= 0.94
