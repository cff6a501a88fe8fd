"""An index in a service: upserts, filters in every form, and the example that serves tenants."""

import copy
import pickle

import numpy as np
import pytest

import voisin
import voisin.faiss as faiss
from voisin import Filter

from .reference import DEVICE, ROOT, assert_same, framework, nearest, rows, run_python

BASE, QUERIES, IDS = rows(600), rows(4), np.arange(600) * 2 - 100


@pytest.fixture(params=["Flat", "IVF4,Flat"])
def index(request):
    index = voisin.Index(8, request.param, device=DEVICE)
    index.train(BASE)
    index.add(BASE, IDS)
    return index


def assert_limited_to(masks, index, **filters):
    """`masks` says which rows each query may find."""
    distances, ids = index.search(QUERIES, 3, **filters)
    offsets, _, within = index.search_radius(QUERIES, 1e9, nprobe=4, **filters)
    for q, mask in enumerate(np.broadcast_to(masks, (len(QUERIES), len(BASE)))):
        expected = nearest(BASE[mask], QUERIES[[q]], 3, ids=IDS[mask])
        assert_same((distances[[q]], ids[[q]]), expected)
        assert sorted(within[offsets[q] : offsets[q + 1]]) == IDS[mask].tolist()


def test_add_returns_the_ids():
    index = voisin.Index(8, device=DEVICE)
    assert index.add(BASE[:3]).tolist() == [0, 1, 2]
    assert index.add(BASE[:2], [40, -7]).tolist() == [40, -7]
    assert index.add(BASE[:2]).tolist() == [41, 42]
    assert index.add([]).tolist() == []


def test_tensors_give_tensors_and_filter_like_arrays(index):
    torch = framework("torch")
    where = DEVICE if DEVICE.startswith("cuda") else "cpu"
    queries = torch.from_numpy(QUERIES).to(where)
    seen = index.search(queries, 2)[1]
    assert index.search(queries, 2, deny=seen)[1].equal(index.search(queries, 4)[1][:, 2:])
    assert index.contains(seen).equal(torch.ones_like(seen, dtype=torch.bool))
    assert index.add(queries).equal(torch.arange(1099, 1103, device=where))
    assert index.upsert(queries[:2], seen[0]) == 2
    assert index.fetch(seen[0]).equal(queries[:2])


def test_upsert_replaces_and_adds(index):
    assert index.upsert(QUERIES[:3], [-100, 1, 8]) == 2
    assert len(index) == len(BASE) + 1
    assert index.search(QUERIES[:3], 1)[1].ravel().tolist() == [-100, 1, 8]
    np.testing.assert_array_equal(index.fetch([8, -100]), QUERIES[[2, 0]])
    with pytest.raises(voisin.InvalidError, match="both have the id 4"):
        index.upsert(QUERIES[:2], [4, 4])


def test_membership_follows_changes(index):
    assert [id in index for id in (-100, -1, 3, np.int8(4), 2**70)] == [1, 0, 0, 1, 0]
    assert index.remove(Filter(range(0, 10))) == 5
    assert index.remove(range(-98, 0, 49)) == 1
    assert index.contains([[4, 10], [-98, -96]]).tolist() == [[False, True], [False, True]]
    assert index.contains([]).shape == (0,)


def test_ids_that_int64_would_change_are_refused(index):
    huge = np.array([2**63 + 4], np.uint64)
    for call in (index.remove, Filter, lambda ids: index.add(BASE[:1], ids)):
        with pytest.raises(voisin.InvalidError, match="view the array as int64"):
            call(huge)
    with pytest.raises(TypeError, match="ids are int64"):
        Filter([1.5])
    with pytest.raises(TypeError, match=r"voisin\.Filter\(mask\)"):
        index.search(QUERIES, allow=IDS > 0)


@pytest.mark.parametrize("id", [2**31, -(2**31) - 1])
def test_an_id_is_not_wrapped_to_fit_32_bits(id):
    index = faiss.IndexIDMap(faiss.IndexFlatL2(8))
    index.add_with_ids(BASE[:1], [id])
    with pytest.raises(TypeError, match="too large"):
        index.search(QUERIES, 1, I=np.empty((4, 1), np.int32))


def test_jax_is_not_given_a_wrapped_negative_id():
    queries, index = framework("jax.numpy").asarray(QUERIES), voisin.Index(8)
    index.add(BASE[:1], [-(2**40)])
    with pytest.raises(voisin.InvalidError, match="jax_enable_x64"):
        index.search(queries, 1)


def test_reserved_memory_follows_the_index_to_its_device(monkeypatch):
    index = voisin.Index(8)
    index.reserve(5000)
    monkeypatch.setenv("VOISIN_DEVICE", DEVICE.upper())
    index.add(BASE)
    assert index.nbytes >= 5000 * BASE[0].nbytes


def test_scratch_is_released(index):
    index.search(BASE, 10)
    assert voisin.release_scratch() > 0
    assert voisin.release_scratch() == 0


def test_one_filter_in_every_form(index):
    mask = np.arange(700) % 3 == 0
    forms = [
        (Filter(mask), (IDS >= 0) & (IDS < 700) & (IDS % 3 == 0)),
        (Filter(range(-(10**30), 20)), IDS < 20),
        (range(-50, 400, 4), np.isin(IDS, range(-50, 400, 4))),
        (IDS[::7].astype(np.int16), np.arange(600) % 7 == 0),
        ({2, 4, 6, 8, 9}, np.isin(IDS, [2, 4, 6, 8])),
        (IDS[None, :9], np.arange(600) < 9),
    ]
    for given, passing in forms:
        assert_limited_to(passing, index, allow=given)
        assert_limited_to(~passing, index, deny=given)
    (a, in_a), (b, in_b) = forms[:2]
    assert_limited_to(in_a & ~in_b, index, allow=a, deny=b)
    for made, passing in [(a & b, in_a & in_b), (~a | b, ~in_a | in_b), (a ^ b, in_a ^ in_b)]:
        for same in (made, pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
            assert [id in same for id in IDS] == passing.tolist()
            assert_limited_to(passing, index, allow=same)


def test_a_filter_for_each_query(index):
    allow = [Filter(range(100)), None, IDS[:40], range(500, 900)]
    masks = np.array([(IDS >= 0) & (IDS < 100), IDS < 1e9, IDS < -20, (IDS >= 500) & (IDS < 900)])
    assert_limited_to(masks, index, allow=allow)
    seen = index.search(QUERIES, 5, allow=allow)[1]
    seen[0, 2:] = -1
    unseen = np.array([~np.isin(IDS, ids) for ids in seen])
    assert_limited_to(masks & unseen, index, allow=allow, deny=seen)
    assert_limited_to(unseen & (IDS > 9), index, allow=range(10, 2000), deny=seen.tolist())
    assert_limited_to(seen[:, :1] != IDS, index, deny=seen[:, :1])
    assert_limited_to(~unseen[1], index, allow=np.tile(seen[1], (4, 1)))


def test_a_filter_keeps_its_own_copy_and_follows_changes(index):
    ids = np.array([2, 4, 5])
    allow = Filter(ids)
    ids[:] = 6
    assert sorted(index.search(QUERIES, 3, allow=allow)[1][0]) == [-1, 2, 4]
    index.remove([2])
    index.add(BASE[:2], [5, 7])
    assert sorted(index.search(QUERIES, 3, allow=allow)[1][0]) == [-1, 4, 5]


def test_a_used_selector_is_not_expanded_again_and_can_be_pickled(monkeypatch):
    index = faiss.IndexFlatL2(8)
    index.add(BASE)
    bitmap = faiss.IDSelectorBitmap(np.full(50, 0b1010, np.uint8))
    params = faiss.SearchParameters(sel=faiss.IDSelectorNot(bitmap))
    monkeypatch.setattr(voisin.Index, "ids", None)
    first = index.search(QUERIES, 3, params=params)
    again = pickle.loads(pickle.dumps(params))
    assert_same(index.search(QUERIES, 3, params=again), first)
    monkeypatch.setattr(Filter, "_adopt", None)
    assert_same(index.search(QUERIES, 3, params=params), first)


def test_the_example_serves_tenants_from_worker_processes():
    assert run_python(ROOT / "examples" / "tenants.py").splitlines() == [
        "3 workers answered 480 queries of 20 tenants",
        "0 results were another tenant's, or missing",
        "Tenant 0's best result is its row 7",
    ]


def test_lists_that_outgrow_their_replicas_can_still_be_searched():
    rows = np.random.default_rng(0).random((120_000, 64), np.float32)
    index = voisin.Index(64, "IVF32,Flat", device=["cpu", "cpu"], memory="32M")
    index.train(rows[:2000])
    for part in np.split(rows, 600):
        index.add(part)
    assert index.split == "shards"
    assert index.search(rows[7:8], 1)[1].item() == 7
