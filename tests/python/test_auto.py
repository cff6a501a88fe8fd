"""Auto indexes, `recall` and `tune`, through Python."""

import pickle

import numpy as np
import pytest

import voisin
import voisin.faiss


def blobs(count, dim, seed):
    centres = np.random.default_rng(0).standard_normal((200, dim), np.float32)
    draw = np.random.default_rng(seed)
    return (
        centres[draw.integers(200, size=count)] + draw.standard_normal((count, dim), np.float32) / 3
    )


def topics(count, seed):
    """Each row is about two topics, so many of its neighbours are in the lists of others."""
    centres = np.random.default_rng(0).standard_normal((200, 128), np.float32)
    draw = np.random.default_rng(seed)
    noise = draw.standard_normal((count, 128), np.float32)
    return centres[draw.integers(200, size=(count, 2))].sum(1) + noise / 3


def recall_of(index, base, queries):
    truth = voisin.knn(base, queries, 10)[1]
    return (index.search(queries, 10)[1][:, :, None] == truth[:, None]).any(2).mean()


def test_auto_says_what_it_chose_and_a_pickle_goes_on_choosing():
    base, queries = blobs(9000, 256, 1), blobs(200, 256, 2)
    index = voisin.Index(256, "Auto", device="cpu", recall=0.99)
    index.add(base[:4000])
    assert (index.spec, index.layout, index.trained) == ("Auto", "Flat", True)
    index = pickle.loads(pickle.dumps(index))
    reports = []
    assert (index.add(base[4000:], progress=reports.append) == np.arange(4000, 9000)).all()
    assert reports == sorted(reports)
    assert reports[-1] == 1
    assert (index.spec, index.layout, index.recall) == ("Auto", "Graph32", 0.99)
    assert recall_of(index, base, queries) >= 0.98
    assert (index.fetch([0, 8999]) == base[[0, 8999]]).all()
    with pytest.raises(voisin.InvalidError, match="Ask for a recall"):
        index.nprobe = 3


def test_auto_spills_lists_only_where_that_pays():
    base, queries = topics(20000, 1), topics(300, 2)
    index = voisin.Index(128, "Auto", device="cpu", recall=0.995)
    index.add(base)
    assert index.layout == "IVF256_Spill,RaBitQ4,Refine(Flat)"
    assert recall_of(index, base, queries) >= 0.985
    index.reset()
    index.add(blobs(20000, 128, 1))
    assert index.layout.startswith("IVF256,")


@pytest.mark.parametrize("place", [0, 19000, 20500])
def test_auto_takes_rows_that_are_out_of_range_for_codes(place):
    base = topics(21000, 1)
    base[place] *= 1e25
    index = voisin.Index(128, "Auto", device="cpu", recall=0.995)
    index.add(base[:100])
    index.add(base[100:20000])
    assert ("RaBitQ" in index.layout) == (place >= 20000)
    index.add(base[20000:])
    assert "RaBitQ" not in index.layout
    assert (index.rows() == base).all()


def test_faiss_gets_plain_lists_and_the_nprobe_that_they_need(tmp_path):
    base, queries = topics(20000, 1), topics(300, 2)
    index = voisin.Index(128, "IVF256_Spill,Flat", device="cpu")
    index.train(base)
    index.add(base)
    index.save(tmp_path / "a.voisin")
    with pytest.raises(RuntimeError, match="FAISS has no IVF256_Spill"):
        voisin.faiss.read_index(str(tmp_path / "a.voisin"))
    voisin.load(tmp_path / "a.voisin", "cpu").save(tmp_path / "a.faiss")
    plain = voisin.load(tmp_path / "a.faiss", "cpu")
    assert (plain.spec, len(plain)) == ("IVF256,Flat", 20000)
    assert 3 * index.nprobe < plain.nprobe < 100
    assert recall_of(plain, base, queries) >= 0.94


def test_a_bad_row_leaves_an_auto_index_as_it_was():
    base = blobs(9000, 256, 1)
    index = voisin.Index(256, "Auto", device="cpu", recall=0.99)
    index.add(base[:100])
    base[5000:] = np.nan
    with pytest.raises(voisin.InvalidError, match="row 4900 holds NaN"):
        index.add(base[100:])
    assert len(index) == 100
    assert (index.search(base[:100], 1)[1][:, 0] == np.arange(100)).all()


@pytest.mark.parametrize("spec", ["IVF64,Flat", "Graph8"])
def test_tuning_holds_the_recall_for_other_queries(spec):
    base = blobs(20000, 24, 1)
    queries = np.random.default_rng(3).standard_normal((600, 24), np.float32)
    index = voisin.Index(24, spec, device="cpu", recall=0.9)
    index.train(base)
    index.add(base)
    assert recall_of(index, base, queries) < 0.88
    index.tune(queries[:300])
    assert recall_of(pickle.loads(pickle.dumps(index)), base, queries[300:]) >= 0.89
    with pytest.raises(voisin.InvalidError, match="row 7 holds NaN"):
        index.tune(np.where(np.arange(600)[:, None] == 7, np.nan, queries))


@pytest.mark.parametrize("seed", range(6))
def test_a_lucky_measure_does_not_overstate_the_recall_of_one_neighbour(seed):
    base, queries = np.split(np.random.default_rng(seed).random((10000, 12), np.float32), [6000])
    index = voisin.Index(12, "IVF128,Flat", device="cpu", recall=0.99)
    index.train(base)
    index.add(base)
    assert (index.search(queries, 1)[1] == voisin.knn(base, queries, 1)[1]).mean() >= 0.98
