"""`voisin.dask` on a cluster of worker processes, against one index."""

import os
import pathlib
import shutil
import signal

import numpy as np
import pytest

import voisin

from .reference import DEVICE, assert_same, framework, nearest, rows

dask, distributed, da = framework("dask"), framework("distributed"), framework("dask.array")
from voisin import dask as spread  # noqa: E402

BASE, QUERIES = rows(1100), rows(9)
BASE[1000:] = BASE[:100]  # Ties between shards.


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=3,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def single(index):
    one = voisin.Index(8, index.spec, index.metric, DEVICE)
    if one.lists:
        one.train(centroids=index.centroids())
    one.add(BASE)
    return one


def rows_by_process(client, index):
    keys = [shard.key for shard in index.shards]

    def held(dask_worker):
        shards = [dask_worker.data[key] for key in keys if key in dask_worker.data]
        return os.getpid(), sum(map(len, shards))

    return dict(client.run(held, on_error="ignore").values())


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("spec", "metric"),
    [("Flat", "l2"), ("Flat", "euclidean"), ("IVF6,Flat", "ip"), ("IVF6,SQfp16", "cosine")],
)
def test_the_answers_are_one_indexs(spec, metric):
    index = spread.build(da.from_array(BASE, chunks=(110, 4)), spec, metric, DEVICE)
    one = single(index)
    assert (len(index), len(index.shards)) == (1100, 10)
    if one.lists:
        index.nprobe = one.nprobe = 2
    assert index.nprobe == one.nprobe
    radius, allow = (
        {"l2": 6, "euclidean": 2.4, "ip": 5, "cosine": 0.7}[metric],
        np.arange(0, 2000, 7),
    )
    for options in ({}, {"allow": allow, "nprobe": 4 if one.lists else None}):
        for k in (5, 200):
            assert_same(index.search(QUERIES, k, **options), one.search(QUERIES, k, **options))
        found = index.search_radius(QUERIES, radius, **options)
        assert len(found[2])
        assert_same(found, one.search_radius(QUERIES, radius, **options))
        found = index.search(QUERIES, 200, radius=radius, **options)
        assert (found[1] == -1).any()
        assert_same(found, one.search(QUERIES, 200, radius=radius, **options))
    assert index.search(QUERIES[:0], 3)[1].shape == (0, 3)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("spec", "metric"),
    [
        ("PQ3", "l2"),
        ("IVF4,PQ6x4", "cosine"),
        ("QT_4bit", "ip"),
        ("IVF6,SQ8", "euclidean"),
        ("RaBitQ4,Refine(Flat)", "euclidean"),
    ],
)
def test_shards_of_codes_are_trained_as_one_index_is(spec, metric):
    base, queries = rows(240, 12), rows(9, 12)  # So few that the sample is all of them.
    one = voisin.Index(12, spec, metric, DEVICE)
    one.train(base, seed=3)
    one.add(base)
    expected = one.search(queries, 5, recall=1)
    for given in [None, one.centroids()] if one.lists else [None]:
        data = da.from_array(base, chunks=(80, 12))
        index = spread.build(data, spec, metric, DEVICE, centroids=given, seed=3)
        assert_same(index.search(queries, 5, recall=1), expected)
    index.save("saved")
    assert_same(spread.load("saved", DEVICE).search(queries, 5, recall=1), expected)


@pytest.mark.usefixtures("client")
def test_shards_of_codes_without_lists_estimate_lengths():
    index = spread.build(da.from_array(BASE, chunks=(550, 8)), "SQ8", "euclidean", DEVICE)
    expected = np.sqrt(nearest(BASE, QUERIES, 5)[0])
    np.testing.assert_allclose(index.search(QUERIES, 5)[0], expected, atol=0.05)


@pytest.mark.usefixtures("client")
def test_shards_of_a_graph_take_ef():
    index = spread.build(da.from_array(BASE, chunks=(550, 8)), "Graph16", device=DEVICE)
    assert_same(index.search(QUERIES, 5, ef=550), nearest(BASE, QUERIES, 5))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_shards_merge_by_distances_that_float32_cannot_hold(scale):
    base, queries = BASE * np.float32(scale), QUERIES * np.float32(scale)
    index = spread.build(da.from_array(base, chunks=(110, 8)), device=DEVICE)
    one = voisin.Index(8, device=DEVICE)
    one.add(base)
    assert index.search(queries, 5)[1].tolist() == nearest(base, queries, 5)[1].tolist()
    found = index.search_radius(queries, 6 * scale**2)
    assert 0 < len(found[2]) < len(base)
    assert_same(found, one.search_radius(queries, 6 * scale**2))


@pytest.mark.usefixtures("client")
def test_shards_keep_float64_and_pick_their_own_effort():
    base = rows(4000).astype(np.float64) + 1e12
    index = spread.build(da.from_array(base, chunks=(2000, 8)), "IVF40,Flat", device=DEVICE)
    found, true = index.search(base[:200] + 0.5, 10)[1], nearest(base, base[:200] + 0.5, 10)[1]
    assert index.nprobe < 40
    assert (found[:, :, None] == true[:, None]).any(2).mean() > 0.94


@pytest.mark.usefixtures("client")
def test_shards_take_filters_as_one_index_does():
    index = spread.build(da.from_array(BASE, chunks=(301, 8)), device=DEVICE)
    one = voisin.Index(8, device=DEVICE)
    one.add(BASE)
    mixed = voisin.Filter(np.arange(900) % 3 == 0) ^ ~voisin.Filter(range(250, 700))
    own = [mixed, None, [5, 600, 1099]] * 3
    for filters in ({"allow": mixed}, {"allow": own, "deny": one.search(QUERIES, 2)[1]}):
        assert_same(index.search(QUERIES, 6, **filters), one.search(QUERIES, 6, **filters))
    assert_same(index.search_radius(QUERIES, 5, deny=own), one.search_radius(QUERIES, 5, deny=own))


@pytest.mark.usefixtures("client")
def test_partitions_may_be_empty_or_of_unknown_size():
    data = da.from_array(BASE, chunks=(300, 8))
    keep = np.arange(1100) % 600 >= 300
    index = spread.build(data[da.from_array(keep, chunks=300)], "IVF3,Flat", device=DEVICE)
    assert index.counts == [0, 300, 0, 200]
    assert_same(index.search(QUERIES, 5, nprobe=3), nearest(BASE[keep], QUERIES, 5))


def write_files():
    paths = [f"part-{number}.npy" for number in range(11)]
    for path, part in zip(paths, np.split(BASE, 11), strict=True):
        np.save(path, part)
    return paths


@pytest.mark.usefixtures("client")
def test_an_index_is_saved_and_loaded():
    index = spread.build(write_files(), "IVF6,Flat", device=DEVICE)
    index.nprobe = np.int64(4)
    for bad in -1, 2.5:
        with pytest.raises(voisin.InvalidError, match=f"nprobe is {bad}"):
            index.nprobe = bad
    index.save("saved")
    loaded = spread.load("saved", DEVICE)
    assert_same(loaded.search(QUERIES, 5), single(index).search(QUERIES, 5, nprobe=4))
    with pytest.raises(OSError, match="holds an index already"):
        loaded.save("saved")
    os.replace("saved/shard-00003.voisin", "saved/shard-00002.voisin")
    with pytest.raises(FileNotFoundError, match="shard-00003"):
        spread.load("saved", DEVICE)
    shutil.copy("saved/shard-00002.voisin", "saved/shard-00003.voisin")
    with pytest.raises(voisin.FormatError, match="shard-00002"):
        spread.load("saved", DEVICE)
    pathlib.Path("saved/index.json").write_text("[]")
    with pytest.raises(voisin.FormatError, match=r"index\.json"):
        spread.load("saved", DEVICE)


def test_workers_map_the_shards_on_request(client):
    index = spread.build(da.from_array(rows(20_000), chunks=(10_000, 8)), device=DEVICE)
    index.save("saved")
    mapped = spread.load("saved", mmap=True)
    assert_same(mapped.search(QUERIES, 5), index.search(QUERIES, 5))
    maps = client.run(lambda: pathlib.Path("/proc/self/maps").read_text())
    assert any("saved/shard-00000.voisin" in text for text in maps.values())


@pytest.mark.usefixtures("client")
def test_a_bad_partition_is_named():
    paths = write_files()
    np.save(paths[4], rows(5, 7))
    for spec in ("Flat", "IVF2,Flat"):
        with pytest.raises(ValueError, match=r"part-4\.npy has the dimension\D*7"):
            spread.build(paths, spec, device=DEVICE)
    np.save(paths[4], np.full((5, 8), np.nan))
    with pytest.raises(ValueError, match=r"part-4\.npy.*row 0"):
        spread.build(paths, device=DEVICE)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("spec", ["Flat", "IVF16,Flat", "PQ4"])
def test_a_bad_row_is_named_whether_or_not_it_is_in_the_training_sample(spec):
    for row in 197, 198, 199, 200:
        base = BASE.copy()
        base[800 + row, 3] = np.nan
        with pytest.raises(voisin.InvalidError, match=f"partition 2: row {row} holds NaN"):
            spread.build(da.from_array(base, chunks=(400, 8)), spec, device=DEVICE)


def test_no_worker_holds_all_the_rows_and_a_killed_ones_are_rebuilt(client):
    index = spread.build(write_files(), "IVF6,Flat", device=DEVICE)
    expected = single(index).search(QUERIES, 5)
    assert_same(index.search(QUERIES, 5), expected)
    before = rows_by_process(client, index)
    victim = max(before, key=before.get)
    os.kill(victim, signal.SIGKILL)
    assert_same(index.search(QUERIES, 5), expected)
    after = rows_by_process(client, index)
    assert victim not in after
    for held in (before, after):
        assert max(held.values()) < len(BASE) <= sum(held.values())


def test_a_workers_failure_keeps_its_class(client):
    def fail(kind):
        raise kind("the cause")

    for kind in (voisin.OutOfMemoryError, voisin.FormatError, voisin.UnsupportedError):
        with pytest.raises(kind, match="the cause"):
            client.submit(fail, kind).result()


def test_bits_are_searched_as_in_one_index(client):
    bits = np.packbits(np.tile(BASE, 3) > 0, axis=1)
    index = spread.build(da.from_array(bits, (400, 3)), metric="hamming", device=DEVICE)
    assert index.dim == 24
    assert_same(index.search(bits[:9], 20), voisin.knn(bits, bits[:9], 20, "hamming", DEVICE))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("spec", ["RaBitQ4,Refine(Flat)", "IVF4,RaBitQ2,Refine(Flat)"])
def test_files_larger_than_the_budget_give_exact_answers_from_codes(spec):
    base = rows(40_000, 64)
    for number, part in enumerate(np.array_split(base, 2)):
        np.save(f"{number}.npy", part)
    shares = []
    index = spread.build(
        ["0.npy", "1.npy"], spec, "l2", "cpu", memory="5M", refine_on="disk", progress=shares.append
    )
    assert shares == [0.5, 1]
    index.nprobe = 1
    assert_same(index.search(base[:5], 4, recall=1), nearest(base, base[:5], 4))
    index.save("saved")
    index = spread.load("saved", mmap=True, memory="5M")
    assert_same(index.search(base[:5], 4, recall=1), nearest(base, base[:5], 4))


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_shards_of_codes_share_a_centre_and_are_told_apart_when_saved(metric):
    shares = []
    with dask.config.set(scheduler="synchronous"):
        data = da.from_array(BASE[:1000] + 5, chunks=(250, 8))
        index = spread.build(data, "RaBitQ8", metric, DEVICE, progress=shares.append)
        assert shares == [0.25, 0.5, 0.75, 1]
        index.save("saved")
        ids = spread.load("saved", "cpu").search(QUERIES + 5, 5)[1]
        best = nearest(BASE[:1000] + 5, QUERIES + 5, 1, metric)[1]
        assert (ids == best).any(1).all()
        shutil.copy("saved/shard-00000.voisin", "saved/shard-00001.voisin")
        with pytest.raises(voisin.FormatError, match="is not the shard"):
            spread.load("saved", "cpu")
