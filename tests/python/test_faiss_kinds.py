"""FAISS's quantized, composite and binary indexes, and their files, against FAISS itself."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import voisin
import voisin.faiss as ours

from .reference import framework

DIM = 12
_random = np.random.default_rng(5)
_centres = _random.standard_normal((20, DIM))
BASE, QUERIES = (
    (_centres[_random.integers(20, size=n)] + 0.5 * _random.standard_normal((n, DIM))).astype("f4")
    for n in (700, 30)
)
IDS = np.arange(700) * 7 - 100
BITS, BIT_QUERIES = (
    np.packbits(np.repeat(BASE, 2, 1) > [0, 0.7] * DIM, 1),
    np.packbits(np.repeat(QUERIES, 2, 1) > [0, 0.7] * DIM, 1),
)

CODED = ["PQ4x5", "PQ3x4", "PQ6np", "SQ8", "SQ6", "SQ4", "IVF5,PQ4x6", "IVF5,SQ8", "IVF5,SQ4"]
KINDS = [
    *CODED,
    *["IDMap2,PQ4x4", "IDMap,SQ8", "IVF5_HNSW4,Flat", "IVF5(HNSW4,Flat),PQ3x4"],
    *["PCA6,Flat", "PCAWR6,IVF5,Flat", "RR12,SQ8", "L2norm,Pad16,PQ4x4", "IDMap2,PCA8,L2norm,Flat"],
    *["PQ12x5,RFlat", "IDMap,PCA8,IVF5,PQ8x5,Refine(SQfp16)"],
]
FAST_SCANS = ["PQ3x4fs", "IVF5,PQ6x4fs", "IVF5,PQ3x4fsr", "IDMap,PQ6x4fs_64", "IVF5,PQ4x4fs_64"]
RABITQ = ["RaBitQ", "RaBitQ3", "IVF5,RaBitQ", "IVF5,RaBitQ8", "IDMap,RR12,RaBitQ2", "IVF5,RaBitQ9"]
RABITQ += ["RaBitQfs_64", "RaBitQfs4", "IVF5,RaBitQfs", "IDMap,IVF5,RaBitQfs2"]
BINARY = ["BFlat", "BIVF4", "BIVF4_HNSW4", "BHNSW8", "IDMap,BFlat", "IDMap2,BHNSW8"]


@pytest.fixture(scope="module")
def faiss():
    return framework("faiss")


def filled(library, description, metric=1):
    if description in BINARY:
        index, rows = library.index_binary_factory(2 * DIM, description), BITS
    else:
        index, rows = library.index_factory(DIM, description, metric), BASE
    index.train(rows)
    index.add_with_ids(rows, IDS) if "IDMap" in description else index.add(rows)
    if description.startswith("BIVF"):
        index.nprobe = 4
    elif "IVF" in description:
        library.extract_index_ivf(index).nprobe = 2
    return index


def assert_same_neighbours(found, expected):
    """Rows that nearly tie may change places."""
    scale = np.abs(expected[0]).mean()
    np.testing.assert_allclose(found[0], expected[0], 1e-4, 1e-4 * scale)
    gaps = np.abs(np.diff(expected[0], prepend=1e9, append=expected[0][:, -1:]))
    clear = np.minimum(gaps[:, 1:], gaps[:, :-1]) > 1e-3 * scale
    assert clear.any()
    np.testing.assert_array_equal(found[1][clear], expected[1][clear])


@pytest.mark.parametrize("metric", [0, 1])
@pytest.mark.parametrize("description", KINDS)
def test_each_library_finds_the_same_in_the_others_file(faiss, description, metric):
    for writer, reader in [(faiss, ours), (ours, faiss)]:
        index = filled(writer, description, metric)
        loaded = reader.deserialize_index(writer.serialize_index(index))
        assert (loaded.d, loaded.ntotal, loaded.metric_type) == (DIM, 700, metric)
        assert_same_neighbours(loaded.search(QUERIES, 9), index.search(QUERIES, 9))


@pytest.mark.parametrize("description", [*KINDS, *FAST_SCANS[:3]])
def test_a_file_of_faiss_is_written_back_as_the_same_class_and_bytes(faiss, description):
    content = faiss.serialize_index(filled(faiss, description))
    loaded = ours.deserialize_index(content)
    assert type(loaded).__name__ == type(faiss.deserialize_index(content)).__name__
    if "HNSW" in description:
        again = faiss.deserialize_index(ours.serialize_index(loaded))
        assert faiss.downcast_index(again.quantizer).hnsw.nb_neighbors(1) == 4
    else:
        assert ours.serialize_index(loaded).tobytes() == content.tobytes()


@pytest.mark.parametrize("description", FAST_SCANS)
def test_fast_scan_blocks_hold_the_same_rows_in_both_libraries(faiss, description):
    """FAISS's own distances are rounded to bytes, so the rows are compared."""
    for writer, reader in [(faiss, ours), (ours, faiss)]:
        index = filled(writer, description)
        loaded = reader.deserialize_index(writer.serialize_index(index))
        mine, theirs = (loaded, index) if reader is ours else (index, loaded)
        distances, ids = theirs.search(QUERIES, 9)
        np.testing.assert_allclose(mine.search(QUERIES, 9)[0], distances, atol=0.6)
        assert (mine.search(QUERIES, 60)[1][:, None] == ids[:, :1, None]).any(2).all()


@pytest.mark.parametrize("metric", [0, 1])
@pytest.mark.parametrize("description", RABITQ)
def test_each_library_estimates_the_same_from_the_others_rabitq_file(faiss, description, metric):
    """Each library rounds a query in its own way. With a large k, FAISS skips no row."""
    for writer, reader in [(faiss, ours), (ours, faiss)]:
        index = filled(writer, description, metric)
        loaded = reader.deserialize_index(writer.serialize_index(index))
        assert type(loaded).__name__ == type(index).__name__
        mine, theirs = (loaded, index) if reader is ours else (index, loaded)
        inner = theirs
        while hasattr(inner, "index"):
            inner = faiss.downcast_index(inner.index)
        inner.qb = 8
        (expected, ids), (found, own_ids) = (i.search(QUERIES, 700) for i in (theirs, mine))
        for query, kept in enumerate((ids != -1).sum(1)):
            by_id = [np.argsort(each[query, :kept]) for each in (ids, own_ids)]
            np.testing.assert_array_equal(own_ids[query, by_id[1]], ids[query, by_id[0]])
            estimates = expected[query, by_id[0]]
            np.testing.assert_allclose(
                found[query, by_id[1]], estimates, atol=0.04 * estimates.std()
            )
        nearest = theirs.search(QUERIES, 5)[1]
        assert (own_ids[:, :8, None] == nearest[:, None]).any(1).mean() > 0.95


@pytest.mark.parametrize("metric", [0, 1])
@pytest.mark.parametrize("description", ["RaBitQ", "IVF5,RaBitQ"])
def test_rabitq_codes_are_those_of_faiss(faiss, description, metric):
    theirs = filled(faiss, description, metric)
    mine = ours.deserialize_index(faiss.serialize_index(theirs))
    codes, own = theirs.sa_encode(QUERIES), mine.sa_encode(QUERIES)
    np.testing.assert_array_equal(own[:, :-8], codes[:, :-8])
    np.testing.assert_allclose(*(c[:, -8:].copy().view("f4") for c in (own, codes)), 1e-3, 1e-4)
    np.testing.assert_allclose(mine.sa_decode(codes), theirs.sa_decode(codes), atol=1e-3)
    own[0, -4:] = 255
    with pytest.raises(RuntimeError, match="code 0 has a factor out of range"):
        mine.add_sa_codes(own)
    assert mine.ntotal == 700


@pytest.mark.parametrize("description", [*CODED, "IVF300,Flat", "IVF5,SQfp16", "PCA6,PQ3x4"])
def test_codes_are_those_of_faiss(faiss, description):
    theirs = filled(faiss, description)
    mine = ours.deserialize_index(faiss.serialize_index(theirs))
    codes = theirs.sa_encode(QUERIES)
    assert mine.sa_code_size() == theirs.sa_code_size()
    assert (mine.sa_encode(QUERIES) != codes).mean() < 0.02
    np.testing.assert_allclose(mine.sa_decode(codes), theirs.sa_decode(codes), atol=1e-5)


@pytest.mark.parametrize("qtype", [0, 1, 2, 3, 5, 6, 8])
def test_a_scalar_quantizer_trains_as_in_faiss(faiss, qtype):
    rows = np.rint(BASE * 20 + 100 * (qtype == 5)).clip(-128 * (qtype != 5), 127)
    theirs, mine = (library.IndexScalarQuantizer(DIM, qtype) for library in (faiss, ours))
    assert mine.is_trained == theirs.is_trained
    for index in (theirs, mine):
        index.train(rows)
        index.add(rows)
    assert ours.serialize_index(mine).tobytes() == faiss.serialize_index(theirs).tobytes()
    assert mine.sq.qtype == qtype
    np.testing.assert_allclose(mine.reconstruct_n(), theirs.reconstruct_n(), atol=1e-4)


@pytest.mark.parametrize("description", ["PQ4x5", "IVF5,PQ4x4", "OPQ4,PQ4x4", "PCA6,Flat"])
def test_training_loses_no_more_than_faiss_does(faiss, description):
    def loss(library):
        index = library.index_factory(DIM, description)
        if library is faiss and description.startswith("OPQ"):
            faiss.downcast_VectorTransform(index.chain.at(0)).niter = 5
        index.train(BASE)
        return np.square(index.sa_decode(index.sa_encode(BASE)) - BASE).mean()

    assert loss(ours) < 1.1 * loss(faiss)


def test_whitening_has_the_scale_that_it_has_in_faiss(faiss):
    found = []
    for library in (faiss, ours):
        transform = library.PCAMatrix(DIM, 5, -0.5)
        transform.train(BASE)
        found.append(np.abs(transform.apply(QUERIES)))
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_codebook_moves_between_indexes(faiss):
    theirs = filled(faiss, "IVF5,PQ4x6")
    quantizer = ours.IndexFlatL2(DIM)
    mine = ours.IndexIVFPQ(quantizer, DIM, 5, 4, 6)
    with pytest.warns(match="FAISS itself"):
        quantizer.this.disown()
    ours.copy_array_to_vector(faiss.vector_to_array(theirs.pq.centroids), mine.pq.centroids)
    quantizer.add(theirs.quantizer.reconstruct_n(0, 5))
    mine.is_trained = True
    mine.add_sa_codes(theirs.sa_encode(BASE))
    mine.nprobe = 2
    assert_same_neighbours(mine.search(QUERIES, 9), theirs.search(QUERIES, 9))
    for number in range(5):
        size = theirs.invlists.list_size(number) * theirs.code_size
        expected = faiss.rev_swig_ptr(theirs.invlists.get_codes(number), size)
        assert (
            ours.rev_swig_ptr(mine.invlists.get_codes(number), size).tolist() == expected.tolist()
        )
    codes = theirs.pq.compute_codes(QUERIES)
    np.testing.assert_array_equal(mine.pq.decode(codes), theirs.pq.decode(codes))


@pytest.mark.parametrize(
    "description", ["IVF5,PQ4x4", "SQ6", "RR12,IVF5,PQ4x4", "RaBitQ", "IVF5,RaBitQ4"]
)
def test_merging_keeps_the_codes(description):
    whole = filled(ours, description)
    halves = [ours.clone_index(whole) for _ in range(2)]
    for half, rows in zip(halves, np.split(BASE, 2), strict=True):
        half.reset()
        half.add(rows)
    ours.merge_into(*halves, "IVF" in description)
    assert (halves[0].ntotal, halves[1].ntotal) == (700, 0)
    np.testing.assert_array_equal(halves[0].reconstruct_n(0, 700), whole.reconstruct_n(0, 700))


@pytest.mark.filterwarnings("ignore:.*the CPU serves as GPU")
@pytest.mark.parametrize(
    "description", [*KINDS[6:], "IVF5,PQ6x4fs", "RaBitQ", "IDMap,RaBitQ3", "IVF5,RaBitQ4,RFlat"]
)
def test_copies_and_pickles_find_the_same(description, tmp_path):
    index = filled(ours, description)
    ours.write_index(index, tmp_path / "index")
    on_gpu = ours.index_cpu_to_all_gpus(index)
    for made in (
        copy.deepcopy(index),
        pickle.loads(pickle.dumps(index)),
        ours.read_index(tmp_path / "index"),
        ours.read_index(tmp_path / "index", ours.IO_FLAG_MMAP),
        on_gpu,
        ours.index_gpu_to_cpu(on_gpu),
    ):
        assert_same_neighbours(made.search(QUERIES, 9), index.search(QUERIES, 9))
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


def test_an_id_map_around_a_transform_selects_removes_and_reconstructs(faiss):
    theirs = filled(faiss, "IDMap2,PCA8,Flat")
    mine = ours.deserialize_index(faiss.serialize_index(theirs))
    found = []
    for library, index in [(faiss, theirs), (ours, mine)]:
        assert index.remove_ids(IDS[::3]) == 234
        assert index.remove_ids(library.IDSelectorRange(0, 100)) == 9
        selector = library.IDSelectorRange(500, 3000)
        found.append(index.search(QUERIES, 9, params=library.SearchParameters(sel=selector)))
    assert_same_neighbours(*found)
    np.testing.assert_allclose(mine.reconstruct(-93), theirs.reconstruct(-93), atol=1e-5)
    np.testing.assert_array_equal(*(i.range_search(QUERIES, 1.5)[2] for i in (mine, theirs)))
    with pytest.raises(RuntimeError, match="no row has the id -100"):
        mine.reconstruct(-100)


def test_parameters_reach_the_indexes_inside(faiss):
    theirs = filled(faiss, "PCA8,IVF5_HNSW4,PQ8x4,RFlat")
    mine = ours.deserialize_index(faiss.serialize_index(theirs))
    for library, index in [(faiss, theirs), (ours, mine)]:
        library.ParameterSpace().set_index_parameters(index, "nprobe=5,k_factor_rf=20")
        library.ParameterSpace().set_index_parameters(index.base_index, "efSearch=9,ht=2048")
    assert ours.extract_index_ivf(mine).quantizer.hnsw.efSearch == 9
    assert_same_neighbours(mine.search(QUERIES, 5), theirs.search(QUERIES, 5))


def test_shards_and_replicas_by_hand_find_what_one_index_does():
    whole = filled(ours, "Flat", 0)
    shards, mapped, replicas = (
        ours.IndexShards(DIM),
        ours.IndexShards(True, False),
        ours.IndexReplicas(),
    )
    for _ in range(3):
        shards.add_shard(ours.IndexFlatIP(DIM))
        mapped.add_shard(ours.index_factory(DIM, "IDMap,Flat", 0))
        replicas.addIndex(ours.IndexFlatIP(DIM))
    for index in (shards, mapped, replicas):
        index.add(BASE)
        assert (index.ntotal, index.count(), index.metric_type) == (700, 3, 0)
        for found, expected in zip(
            index.search(QUERIES, 701), whole.search(QUERIES, 701), strict=True
        ):
            np.testing.assert_array_equal(found, expected)
    assert shards.at(1).ntotal == 233


@pytest.mark.parametrize("description", BINARY)
def test_binary_indexes_and_their_files_find_the_true_distances(faiss, description):
    true = np.sort(np.unpackbits(BIT_QUERIES[:, None] ^ BITS, axis=2).sum(2))[:, :9]
    for writer, reader in [(faiss, ours), (ours, faiss)]:
        index = filled(writer, description)
        loaded = reader.deserialize_index_binary(writer.serialize_index_binary(index))
        mine, theirs = (loaded, index) if reader is ours else (index, loaded)
        assert type(mine).__name__ == type(theirs).__name__
        assert (mine.search(BIT_QUERIES, 9)[0] == true).mean() > 0.8
        everything = ours.SearchParametersHNSW(efSearch=700) if "BHNSW" in description else None
        distances, ids = pickle.loads(pickle.dumps(mine)).search(BIT_QUERIES, 9, params=everything)
        np.testing.assert_array_equal(distances, true.astype(np.int32), strict=True)
        assert (theirs.search(BIT_QUERIES, 9)[0] == true).mean() > 0.8
        rows = np.array([mine.reconstruct(id) for id in ids[:, 0]])
        np.testing.assert_array_equal(np.unpackbits(rows ^ BIT_QUERIES, axis=1).sum(1), true[:, 0])


@pytest.mark.parametrize("description", ["BIVF4", "IDMap,BFlat"])
def test_binary_indexes_probe_remove_and_pad_as_in_faiss(faiss, description):
    theirs = filled(faiss, description)
    mine = ours.deserialize_index_binary(faiss.serialize_index_binary(theirs))
    found = []
    for index in (theirs, mine):
        if description == "BIVF4":
            index.nprobe = 1
        removed = index.remove_ids(np.arange(200))
        limits, distances, ids = index.range_search(BIT_QUERIES, 3)
        found.append(
            [removed, index.search(BIT_QUERIES, 800)[0], limits, np.sort(ids), distances.dtype]
        )
    np.testing.assert_equal(*found)


@pytest.mark.parametrize(
    "description",
    ["IDMap2,PCAR4,L2norm,Pad6,IVF2,PQ3x4fs,Refine(SQ6)", "BIVF4_HNSW4", "IDMap2,BHNSW8"],
)
def test_a_damaged_file_is_refused_or_works(description):
    """Python parses these classes, so libFuzzer does not reach them."""
    binary = description in BINARY
    rows = (BITS if binary else BASE)[:20]
    index = (
        ours.index_binary_factory(2 * DIM, description)
        if binary
        else ours.index_factory(DIM, description)
    )
    index.train(rows)
    index.add_with_ids(rows, IDS[:20])
    content = (ours.serialize_index_binary if binary else ours.serialize_index)(index)
    read = ours.deserialize_index_binary if binary else ours.deserialize_index
    random, refused = np.random.default_rng(0), 0
    for at in range(0, len(content), 3):
        with pytest.raises(voisin.FormatError):
            read(content[:at])
        damaged = content.copy()
        damaged[min(at + random.integers(3), len(content) - 1)] = random.choice(
            [0, 1, 127, 128, 255]
        )
        try:
            loaded = read(damaged)
        except (voisin.FormatError, voisin.UnsupportedError):
            refused += 1
            continue
        with contextlib.suppress(voisin.Error), np.errstate(all="ignore"):
            loaded.search(rows[:2], 3)
    assert refused > 20


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: ours.IndexPQ(12, 5, 8), "must divide the dimension, 12"),
        (lambda: ours.IndexPQ(12, 4, 12), "12 bits for each part is not supported"),
        (lambda: ours.index_factory(12, "SQbf16"), "QT_bf16 is not supported"),
        (lambda: ours.index_factory(12, "ITQ4,Flat"), "could not parse index string ITQ4,Flat"),
        (lambda: ours.IndexPQ(12, 4, 8).add(BASE), "not trained"),
        (lambda: ours.index_factory(12, "PCA4,Flat").add(BASE), "PCAMatrix is not trained"),
        (lambda: ours.IndexBinaryFlat(96).add(BASE), "takes uint8"),
        (lambda: ours.serialize_index(ours.IndexShards(4)), "serialize an IndexShards"),
        (lambda: filled(ours, "PCAW4,Flat").reconstruct(0), "non-orthonormal"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_cause(action, cause):
    with pytest.raises(RuntimeError, match=cause):
        action()


def test_codes_that_faiss_cannot_hold_are_refused_and_leave_no_file(tmp_path):
    rows = np.full((50, DIM), 1e19, np.float32)
    index = voisin.Index(DIM, "PlainRaBitQ1", "ip")
    index.train(rows)
    index.add(rows)
    with pytest.raises(voisin.UnsupportedError, match="too long for the float32 factors"):
        index.save(tmp_path / "index.faiss", format="faiss")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("spec", ["IVF5,SQ8", "IVF5,PQ6x6"])
def test_an_emptied_ivf_index_trains_its_codes_anew(spec):
    index = ours.index_factory(DIM, spec)
    index.train(BASE)
    centroids = index.quantizer.reconstruct_n(0, 5)
    index.add(BASE)
    index.reset()
    index.train(10 * BASE)
    index.add(10 * BASE)
    assert (index.quantizer.reconstruct_n(0, 5) == centroids).all()
    assert (
        np.square(index.reconstruct_n(0, 700) - 10 * BASE).mean() < np.square(10 * BASE).mean() / 10
    )


@pytest.mark.parametrize("spec", ["IDMap,PCA6,Flat", "IDMap2,PCA6,IVF5,Flat"])
def test_id_maps_around_a_transform_merge(spec):
    whole = ours.index_factory(DIM, spec)
    whole.train(BASE)
    first, second = ours.clone_index(whole), ours.clone_index(whole)
    whole.add_with_ids(BASE, IDS)
    first.add_with_ids(BASE[:300], IDS[:300])
    second.add_with_ids(BASE[300:], IDS[300:] - 1000)
    first.merge_from(second, 1000)
    assert second.ntotal == 0
    assert (first.search(QUERIES, 5)[1] == whole.search(QUERIES, 5)[1]).all()
