"""`voisin.faiss` against FAISS itself, and what it refuses."""

import graphlib
import pickle
import re

import numpy as np
import pytest

import voisin
import voisin.faiss as ours

from .faiss_programs import BASE, CENTROIDS, IDS, PROGRAMS, QUERIES, ivf, kinds
from .reference import DATA, ROOT, assert_same, framework, nearest, run_script


def assert_alike(found, expected, where):
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected), where
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{where}[{number}]")
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
        tolerance = 2e-5 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, 2e-5), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_sees_what_it_sees_in_faiss(program):
    expected = list(program(framework("faiss")))
    assert expected
    assert_alike(list(program(ours)), expected, program.__name__)


def test_each_library_reads_the_others_files():
    faiss = framework("faiss")
    for writer, reader in [(faiss, ours), (ours, faiss)]:
        for index in kinds(writer):
            loaded = reader.deserialize_index(writer.serialize_index(index))
            assert_same(loaded.search(QUERIES, 4), index.search(QUERIES, 4))


@pytest.mark.parametrize(
    ("asked", "ids", "written"),
    [(1, np.arange(400)[::-1], 1), (1, IDS, 2), (1, np.arange(400) % 50, 2), (2, -IDS, 2)],
)
def test_faiss_reconstructs_through_the_direct_map_in_our_file(asked, ids, written):
    index = ivf(ours)
    index.set_direct_map_type(asked)
    assert framework("faiss").deserialize_index(ours.serialize_index(index)).ntotal == 0
    index.add_with_ids(BASE, ids)
    theirs = framework("faiss").deserialize_index(ours.serialize_index(index))
    assert theirs.direct_map.type == written
    np.testing.assert_array_equal(theirs.reconstruct_batch(ids[-50:]), BASE[-50:])


def test_a_direct_map_inside_an_id_map_survives_loading_and_saving():
    faiss = framework("faiss")
    index = faiss.IndexIDMap2(ivf(faiss))
    faiss.extract_index_ivf(index).make_direct_map()
    index.add_with_ids(BASE, IDS)
    content = ours.serialize_index(ours.deserialize_index(faiss.serialize_index(index)))
    np.testing.assert_array_equal(faiss.deserialize_index(content).reconstruct_batch(IDS), BASE)


def test_every_kind_of_faiss_index_is_served_or_refused_by_name():
    faiss = framework("faiss")
    for name, kind in vars(faiss).items():
        is_index = isinstance(kind, type) and issubclass(kind, (faiss.Index, faiss.IndexBinary))
        if is_index and name not in ours.__all__ and not name.startswith("Threaded"):
            with pytest.raises(voisin.UnsupportedError, match=f"^{name} is not supported"):
                getattr(ours, name)(8)


@pytest.mark.parametrize(
    ("description", "name"),
    [
        ("EDEN4", "IndexEDEN"),
        ("IVF4,EDEN4", "IndexIVFEDEN"),
        ("PiPNN32", "IndexPiPNN"),
        ("IDMap,PiPNN32,SQ8", "IndexPiPNN"),
        ("SQ4fs", "IndexSQFastScan"),
        ("IVF4,SQ4fs", "IndexIVFSQFastScan"),
        ("NSG8", "IndexNSG"),
        ("RQ2x4", "IndexAdditiveQuantizer"),
        ("IVF4_NSG8,Flat", "IndexNSG"),
    ],
)
def test_a_file_of_a_lacking_kind_is_refused_by_name(description, name):
    faiss = framework("faiss")
    content = faiss.serialize_index(faiss.index_factory(16, description))
    with pytest.raises(voisin.UnsupportedError, match=f"FAISS's {name} "):
        ours.deserialize_index(content)


def test_the_real_faiss_given_one_of_our_indexes_leads_to_install():
    faiss = framework("faiss")
    with pytest.warns(UserWarning, match=r"IndexFlatL2.*install\(\)"), pytest.raises(TypeError):
        faiss.write_index(ours.IndexFlatL2(4), "index.faiss")


def test_a_langchain_file_gives_faiss_results():
    path = DATA / "faiss" / "langchain_flat.faiss"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    theirs, loaded = framework("faiss").read_index(str(path)), ours.read_index(path)
    queries = theirs.reconstruct_n(0, 5)
    assert_same(loaded.search(queries, 3), theirs.search(queries, 3))


def test_kmeans_is_as_good_as_faiss_from_its_own_start():
    theirs, found = (
        library.Kmeans(8, 10, nredo=3, seed=5).train(BASE) for library in (framework("faiss"), ours)
    )
    assert found == pytest.approx(theirs, 0.03)


@pytest.mark.parametrize(
    "action",
    [
        lambda: ours.IndexNSGFlat(8, 32),
        lambda: ours.PolysemousTraining,
        lambda: ours.ScalarQuantizer.QT_4bit_eden,
        lambda: ivf(ours).search_preassigned,
        lambda: setattr(ivf(ours), "nprobes", 3),
        lambda: ours.SearchParametersIVF(max_lists_num=3),
        lambda: setattr(ours.GpuClonerOptions(), "usefloat16", True),
    ],
)
def test_a_name_that_is_lacking_says_so(action):
    with pytest.raises(AttributeError, match=r"Voisin has only a part.*faiss-names\.md"):
        action()


def change_the_quantizer_of_a_filled_index():
    index = ivf(ours)
    index.add(BASE)
    index.quantizer.reset()
    index.quantizer.add(CENTROIDS + 1)
    index.search(QUERIES, 1)


def change_the_metric_of_a_quantizer():
    index = ours.index_factory(8, "IVF5,Flat")
    index.quantizer.metric_type = ours.METRIC_INNER_PRODUCT
    index.train(BASE)


def read_a_cosine_index():
    voisin.Index(8, metric="cosine").save("cosine.voisin")
    ours.read_index("cosine.voisin")


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: ours.IndexFlat(8, 2), "METRIC_L2"),
        (lambda: ours.index_factory(8, "IVF5,RQ4x8"), "IVF5,RQ4x8"),
        (lambda: ours.IndexScalarQuantizer(8, 7), "qtype"),
        (lambda: setattr(ours.index_factory(8, "IVF5,Flat"), "by_residual", True), "residual"),
        (lambda: ours.IndexIVFFlat(ivf(ours), 8, 5), "must be flat"),
        (lambda: setattr(ivf(ours), "max_codes", 10), "max_codes"),
        (lambda: setattr(next(kinds(ours)), "metric_type", 0), "metric"),
        (change_the_metric_of_a_quantizer, "another metric"),
        (lambda: ours.index_binary_factory(8, "BHash4"), "BHash4"),
        (lambda: setattr(ours.index_factory(8, "IVF5,Flat"), "is_trained", True), "quantizer"),
        (lambda: ours.SearchParametersIVF(max_codes=10), "max_codes"),
        (lambda: ours.Kmeans(8, 5, int_centroids=True), "int_centroids"),
        (lambda: ours.Clustering(8, 5).train(BASE, ours.IndexFlatIP(8)), "spherical"),
        (lambda: ours.index_factory(8, "IDMap,Flat").index.add(BASE), "inside an IndexIDMap"),
        (lambda: ours.index_factory(8, "IDMap,Flat").id_map.push_back(1), "copy"),
        (lambda: ours.read_index("any", 1), "io_flags"),
        (lambda: setattr(ours.GpuClonerOptions(), "indicesOptions", ours.INDICES_IVF), "indices"),
        (lambda: setattr(ours.GpuIndexIVFFlatConfig().flatConfig, "useFloat16", True), "Float16"),
        (change_the_quantizer_of_a_filled_index, "quantizer has changed"),
        (read_a_cosine_index, "cosine"),
    ],
)
def test_what_would_change_a_result_is_refused_and_not_ignored(action, words):
    with pytest.raises(voisin.UnsupportedError, match=words):
        action()


def test_an_id_map_around_ivf_removes_and_merges():
    index, other = ours.IndexIDMap2(ivf(ours)), ours.IndexIDMap2(ivf(ours))
    index.add_with_ids(BASE[:200], IDS[:200])
    other.add_with_ids(BASE[200:], IDS[200:])
    index.merge_from(other)
    index.remove_ids(IDS[:50])
    index.index.nprobe = 5
    assert_same(index.search(QUERIES, 4), nearest(BASE[50:], QUERIES, 4, ids=IDS[50:]))
    assert_same(index.index.search(QUERIES, 4), nearest(BASE[50:], QUERIES, 4))


def test_a_file_of_voisins_keeps_its_ids_through_a_map():
    index = voisin.Index(8)
    index.add(BASE)
    index.save("plain.voisin")
    index.remove([0])
    index.save("holed.voisin")
    assert type(ours.read_index("plain.voisin")) is ours.IndexFlatL2
    np.testing.assert_array_equal(ours.read_index("holed.voisin").reconstruct(1), BASE[1])


def test_a_subclass_keeps_its_own_attributes():
    class Labelled(ours.IndexFlatL2):
        def __init__(self):
            self.labels = ["a"]
            super().__init__(8)

    assert (Labelled().labels, Labelled().ntotal) == (["a"], 0)


def test_a_pickle_of_faiss_own_loads_after_install():
    index = ivf(framework("faiss"))
    index.add(BASE)
    with open("index.pickle", "wb") as file:
        pickle.dump((index, QUERIES, index.search(QUERIES, 3)[1]), file)
    run_script("""
        import pickle, voisin.faiss
        voisin.faiss.install()
        index, queries, ids = pickle.load(open("index.pickle", "rb"))
        assert type(index) is voisin.faiss.IndexIVFFlat
        assert (index.search(queries, 3)[1] == ids).all()
    """)


def test_torch_utils_makes_every_result_a_tensor():
    framework("torch")
    run_script("""
        import numpy as np, torch, voisin.faiss
        voisin.faiss.install()
        import faiss, faiss.contrib.torch_utils
        x = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
        faiss.normalize_L2(x)
        assert torch.allclose(x.norm(dim=1), torch.ones(50))
        index = faiss.index_factory(4, "IVF2,Flat")
        index.train(x)
        index.add_with_ids(x, torch.arange(50))
        ids = torch.empty(50, 1, dtype=torch.int64)
        assert index.search(x, 1, None, ids)[1] is ids and ids[:, 0].equal(torch.arange(50))
        assert index.reconstruct(3).equal(x[3]) and index.reconstruct_n(0, 50).equal(x)
        assert index.search_and_reconstruct(x, 1)[2][:, 0].equal(x)
        assert all(isinstance(part, torch.Tensor) for part in index.range_search(x, 0.1))
        assert isinstance(index.reconstruct(3, np.empty(4, np.float32)), np.ndarray)
        assert isinstance(index.search(x.numpy(), 1)[0], np.ndarray)
    """)


def test_the_modules_import_each_other_in_one_direction():
    imports = {}
    for path in (ROOT / "python/voisin/faiss").glob("_[a-z]*.py"):
        found = re.findall(r"from voisin\.faiss(?:\.| import )(\w+)", path.read_text())
        imports[path.stem] = set(found)
    assert "_base" in imports["_index"]
    graphlib.TopologicalSorter(imports).prepare()
