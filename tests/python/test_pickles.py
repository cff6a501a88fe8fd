"""Pickles that a release wrote still load, although they name the modules of that release.

The fixture of 0.1 maps the name of each picklable class to one pickle. Its indexes hold `ROWS`.
That of 0.2 maps a spec to an index's class, its pickle, and the distances from its first two rows.
"""

import pickle

import numpy as np
import pytest

import voisin
import voisin.faiss as faiss
from voisin.faiss import _resources

from .reference import ROOT

PICKLES = pickle.loads((ROOT / "tests/python/fixtures/release_0_1.pickle").read_bytes())
PICKLES_0_2 = pickle.loads((ROOT / "tests/python/fixtures/release_0_2.pickle").read_bytes())
ROWS = np.arange(24, dtype=np.float32).reshape(6, 4) / 4


def load(name):
    return pickle.loads(PICKLES[f"voisin.faiss.{name}"])


@pytest.mark.parametrize("name", PICKLES)
def test_an_old_pickle_loads_as_its_class(name, monkeypatch):
    monkeypatch.setattr(_resources, "gpus", lambda: voisin.devices()[:1])
    loaded = pickle.loads(PICKLES[name])
    class_name = name.rpartition(".")[2]
    on_several_gpus = class_name in ("IndexReplicas", "IndexShards")
    assert type(loaded).__name__ == ("IndexIVFFlat" if on_several_gpus else class_name)
    if isinstance(loaded, voisin.Index | faiss.Index):
        first_id = 10 if isinstance(loaded, faiss.IndexIDMap) else 0
        best = [5, 5] if class_name.endswith("IP") else [first_id, first_id + 5]
        assert loaded.search(ROWS[[0, 5]], 1)[1].ravel().tolist() == best


def test_old_selectors_select_the_same_ids():
    expected = {"Range": [1, 2], "Batch": [2, 3], "Array": [2, 3], "Bitmap": [2, 3]}
    expected |= {"Not": [0, 3], "And": [2], "Or": [1, 2, 3], "XOr": [1, 3]}
    for name, ids in expected.items():
        assert list(filter(load(f"IDSelector{name}").is_member, range(4))) == ids


def test_old_objects_keep_their_state():
    labels = load("Kmeans").assign(ROWS)[1]
    assert labels[0] != labels[5]
    assert faiss.vector_to_array(load("Clustering").centroids).shape == (8,)
    assert load("BufferedIOReader").read_bytes(5) == b"abc"
    assert load("VectorIOWriter").data.size() == 3
    assert not load("GpuIndexIVFFlatConfig").flatConfig.useFloat16
    assert load("SearchParametersIVF").nprobe == load("IndexIVFFlat").nprobe == 2


@pytest.mark.parametrize("spec", PICKLES_0_2)
def test_an_index_of_each_kind_that_0_2_pickled_finds_what_it_did(spec):
    class_name, content, distances = PICKLES_0_2[spec]
    index = pickle.loads(content)
    assert type(index).__name__ == class_name
    assert (len(index) if spec.startswith("own") else index.ntotal) == 64
    row, column = np.ogrid[:2, :8]
    queries = (row * row * 7 + column * 91 + row * column * 13) % 251
    found = index.search(queries.astype(np.uint8 if spec.startswith("bits") else np.float32), 3)
    np.testing.assert_allclose(found[0], distances, rtol=1e-4, atol=1)
