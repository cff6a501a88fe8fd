"""FAISS opens our files and we open its files, with the same results."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from real_data import DATA, fashion_images, needs_data, needs_fashion_mnist
from support import build, info, neighbours, random_rows, save, search, voisin

faiss = pytest.importorskip("faiss", reason="faiss-cpu is not installed")

METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT}
KINDS = ["Flat", "SQfp16", "IVF8,Flat", "IVF8,SQfp16"]
DIM = 13
ROWS, QUERIES = random_rows(400, DIM), random_rows(30, DIM, seed=1)
IDS = np.random.default_rng(2).permutation(400) + 2**40


def filled(index, ids=None, count=400):
    index.train(ROWS)
    if ids is None:
        index.add(ROWS[:count])
    else:
        index.add_with_ids(ROWS[:count], ids[:count])
    return index


def written(index, path="theirs.faiss"):
    faiss.write_index(index, path)
    return path


def assert_same_results(path, index, *options, queries=QUERIES, k=10):
    """Random rows have no ties so near that FAISS's float32 could reorder them."""
    ids, distances = neighbours(path, save("q.npy", queries), "-k", k, *options)
    expected_distances, expected_ids = index.search(queries, k)
    assert_array_equal(ids, expected_ids)
    scale = abs(distances[ids >= 0]).max(initial=0)
    assert_allclose(distances[ids >= 0], expected_distances[ids >= 0], atol=1e-5 * scale)


def assert_same_bytes_come_back(path):
    build(path, "-o", "ours.voisin")
    build("ours.voisin", "-o", "ours.faiss")
    assert Path("ours.faiss").read_bytes() == Path(path).read_bytes()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("wrapper", ["", "IDMap,", "IDMap2,"])
@pytest.mark.parametrize("kind", KINDS)
def test_its_files_give_its_results(kind, wrapper, metric):
    index = faiss.index_factory(DIM, wrapper + kind, METRICS[metric])
    path = written(filled(index, IDS if wrapper else None))
    assert_same_results(path, index)
    fields = info(path)
    assert (fields["index"], fields["metric"]) == (kind, metric)
    assert fields["format"] == "faiss index" + (wrapper and f", in an {wrapper[:-1]}")
    build(path, "-o", "ours.faiss")
    assert info("ours.faiss")["format"] == fields["format"]
    assert_same_results(path, faiss.read_index("ours.faiss"))
    # Voisin's format keeps the ids, but not which class held them.
    if not wrapper or (wrapper == "IDMap2," and "IVF" not in kind):
        assert_same_bytes_come_back(path)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_our_files_give_our_results_and_take_more_rows(kind, metric):
    build(save("a.npy", ROWS), "--index", kind, "--metric", metric, "-o", "ours.faiss")
    index = faiss.read_index("ours.faiss")
    assert index.ntotal == len(ROWS)
    assert getattr(index, "nprobe", None) == (
        int(info("ours.faiss")["nprobe"]) if "IVF" in kind else None
    )
    assert_same_results("a.npy", index, "--index", kind, "--metric", metric)
    index.add(QUERIES)
    assert_same_results(written(index), index)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["IVF8,Flat", "IVF8,SQfp16"])
def test_its_centroids_give_its_neighbours_at_every_nprobe(kind, metric):
    index = filled(faiss.index_factory(DIM, kind, METRICS[metric]), IDS)
    path = written(index)
    for index.nprobe in range(1, 10):
        assert_same_results(path, index, "--nprobe", index.nprobe)


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_empty_indexes_and_sparse_lists(kind, count):
    index = filled(faiss.index_factory(DIM, kind), count=count)
    path = written(index)
    assert (b"sprs" in Path(path).read_bytes()) == ("IVF" in kind)
    assert_same_results(path, index)
    assert_same_bytes_come_back(path)


@pytest.mark.parametrize("kind", ["IVF8,Flat", "IVF8,SQfp16"])
def test_an_untrained_index(kind):
    path = written(faiss.index_factory(DIM, kind))
    assert info(path)["trained"] == "no"
    assert "train" in search(path, save("q.npy", QUERIES), "-k", 1, status=1).stderr
    assert_same_bytes_come_back(path)


@pytest.mark.parametrize("kind", [faiss.DirectMap.Array, faiss.DirectMap.Hashtable])
def test_a_direct_map_is_passed_over_and_nprobe_is_kept(kind):
    index = filled(faiss.index_factory(DIM, "IVF8,Flat"))
    index.set_direct_map_type(kind)
    index.nprobe = 3
    assert_same_results(written(index), index)


@pytest.mark.parametrize(("metric", "routing"), [("ip", "l2"), ("l2", "ip")])
def test_a_quantizer_with_another_metric(metric, routing):
    quantizer = faiss.IndexFlat(DIM, METRICS[routing])
    index = filled(faiss.IndexIVFFlat(quantizer, DIM, 8, METRICS[metric]))
    index.nprobe = 2
    path = written(index)
    assert info(path)["lists by"] == routing
    assert_same_results(path, index)
    assert_same_bytes_come_back(path)


def test_float16_lists_without_residuals_stay_float16():
    quantizer, fp16 = faiss.IndexFlatL2(DIM), faiss.ScalarQuantizer.QT_fp16
    index = filled(faiss.IndexIVFScalarQuantizer(quantizer, DIM, 8, fp16, faiss.METRIC_L2, False))
    assert info(written(index))["index"] == "IVF8,SQfp16"
    assert_same_results(written(index), index)
    assert_same_bytes_come_back(written(index))


@pytest.mark.parametrize("kind", ["IDMap2,Flat", "IVF8,Flat"])
def test_repeated_and_removed_ids(kind):
    index = filled(faiss.index_factory(DIM, kind), np.arange(400) // 2)
    index.remove_ids(np.arange(0, 200, 3))
    assert_same_results(written(index), index)
    assert_same_bytes_come_back(written(index))


@pytest.mark.parametrize("wrapper", ["", "IDMap,"])
def test_a_row_that_it_counts_but_puts_in_no_list(wrapper):
    index = faiss.index_factory(DIM, wrapper + "IVF8,Flat")
    index.train(ROWS)
    rows = ROWS.copy()
    rows[5] = np.nan
    index.add_with_ids(rows, IDS)
    assert (index.ntotal, info(written(index))["rows"]) == (400, "399")
    assert_same_results(written(index), index)


def test_a_list_whose_size_shrank_is_damage():
    index = filled(faiss.index_factory(DIM, "IVF8,Flat"))
    content = bytearray(Path(written(index)).read_bytes())
    content[content.index(b"full") + 12 + 7 * 8] -= 1
    Path("a").write_bytes(content)
    assert "damaged: its lists hold 399 rows" in voisin("info", "a", status=1).stderr


def test_the_tag_for_any_metric_and_bytes_after_the_end():
    index = filled(faiss.IndexFlatL2(DIM))
    Path("a").write_bytes(b"IxFl" + Path(written(index)).read_bytes()[4:] + b"a footer")
    assert_same_results("a", faiss.read_index("a"))


@pytest.mark.parametrize(
    ("kind", "metric", "name"),
    [
        ("NSG4,Flat", faiss.METRIC_L2, "('INSf') is not supported as its index"),
        ("IDMap,LSH", faiss.METRIC_L2, "IndexLSH ('IxHe') is not supported as its inner index"),
        ("IVF2,PQ1x9", faiss.METRIC_L2, "ProductQuantizer of 9 bits is not supported"),
        ("IVF2,FlatDedup", faiss.METRIC_L2, "IndexIVFFlatDedup ("),
        ("IVF2_NSG4,Flat", faiss.METRIC_L2, "('INSf') is not supported as its quantizer"),
        ("PCA4,Flat", faiss.METRIC_L2, "IndexPreTransform ("),
        ("Flat,RFlat", faiss.METRIC_L2, "IndexRefine ("),
        ("LSH", faiss.METRIC_L2, "IndexLSH ("),
        ("IVF2,SQbf16", faiss.METRIC_L2, "QT_bf16 is not supported"),
        ("Flat", faiss.METRIC_L1, "METRIC_L1 is not supported"),
        ("Flat", faiss.METRIC_Canberra, "METRIC_Canberra is not supported"),
    ],
)
def test_other_kinds_are_refused_by_name(kind, metric, name):
    path = written(faiss.index_factory(DIM, kind, metric))
    assert name in voisin("info", path, status=1).stderr


def test_lists_on_disk_are_refused_by_name():
    index = faiss.index_factory(DIM, "IVF2,Flat")
    lists = faiss.OnDiskInvertedLists(2, index.code_size, "lists.ivfdata")
    index.replace_invlists(lists)
    assert "OnDiskInvertedLists" in voisin("info", written(index), status=1).stderr


@pytest.mark.parametrize(
    ("at", "value", "words"),
    [
        (-8, -1, "not sound"),
        (-40, 9, "a list has the id 9, which is not among the 3 of its IDMap"),
        (-32, 4, "the length of the IDMap is 4, where its header implies 3"),
    ],
)
def test_ids_that_mean_nothing_are_refused(at, value, words):
    index = filled(faiss.index_factory(DIM, "IDMap,IVF8,Flat"), IDS, count=3)
    content = bytearray(Path(written(index)).read_bytes())
    struct.pack_into("<q", content, at, value)
    Path("a").write_bytes(content)
    assert words in voisin("info", "a", status=1).stderr


@needs_data
def test_a_file_from_langchain():
    path = DATA / "faiss/langchain_flat.faiss"
    index = faiss.read_index(str(path))
    assert_same_results(path, index, queries=random_rows(5, 1536) / 2000, k=50)
    assert_same_bytes_come_back(path)


@needs_data
def test_a_binary_file_from_opensearch_is_read():
    (path,) = (DATA / "faiss").glob("*binary*")
    theirs = faiss.read_index_binary(str(path))
    rows = faiss.downcast_IndexBinary(theirs.index).reconstruct_n(0, theirs.ntotal)
    ids, distances = neighbours(path, save("q.npy", rows), "-k", 5)
    assert_array_equal(distances, faiss.knn_hamming(rows, rows, 5)[0])
    assert_array_equal(ids[:, 0], faiss.vector_to_array(theirs.id_map))


@needs_fashion_mnist
def test_recall_on_fashion_mnist_is_within_a_hundredth_of_its():
    """On a small sample, recall varies by 0.005 with the seed, so there it is a mean of eight."""
    full = os.environ.get("VOISIN_TEST_FULL_SIZE")
    rows, queries, lists, seeds = (60000, 10000, 256, 1) if full else (6000, 1000, 32, 8)
    nprobes = [1, 2, 4, 8, 16] if full else [2, 4]
    base, queries = fashion_images("train")[:rows], fashion_images("t10k")[:queries]
    if not full:
        base, queries = base[:, ::3].copy(), queries[:, ::3].copy()
    truth, _ = neighbours(save("base.npy", base), save("q.npy", queries), "-k", 10)

    def recall(ids):
        return (ids[:, :, None] == truth[:, None]).any(axis=1).mean()

    ours, theirs = np.zeros((2, seeds, len(nprobes)))
    for seed in range(seeds):
        build("base.npy", "--index", f"IVF{lists},Flat", "--seed", seed, "-o", "base.voisin")
        index = faiss.index_factory(base.shape[1], f"IVF{lists},Flat")
        index.cp.seed += seed
        index.train(base)
        index.add(base)
        for i, index.nprobe in enumerate(nprobes):
            ids, _ = neighbours("base.voisin", "q.npy", "-k", 10, "--nprobe", index.nprobe)
            ours[seed, i], theirs[seed, i] = recall(ids), recall(index.search(queries, 10)[1])
    print(f"at nprobe {nprobes}: {ours.mean(axis=0)}, and FAISS {theirs.mean(axis=0)}")
    assert (ours.mean(axis=0) >= theirs.mean(axis=0) - 0.01).all()
