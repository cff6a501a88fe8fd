"""The commands over several devices give one device's answers."""

import json
from pathlib import Path

import pytest
from support import DEVICE, build, random_rows, save, search, voisin

SEVERAL = f"{DEVICE},{DEVICE},cpu"

both_splits = pytest.mark.parametrize("split", ["replicas", "shards"])


@pytest.fixture(autouse=True)
def files(scratch_folder):
    """Small whole numbers, whose distances are the same on every device, with many ties."""
    save("a.npy", random_rows(600, 12, "i1") // 30)
    save("q.npy", random_rows(40, 12, "i1", seed=1) // 30)


@both_splits
@pytest.mark.parametrize(
    "line",
    [
        "a.npy -k 7 --exclude-self",
        "a.npy q.npy --radius 50",
        "a.voisin q.npy -k 7",
        "a.voisin -k 7 --exclude-self --metric l2",
    ],
)
def test_a_search(line, split):
    build("a.npy", "--index", "IVF6,Flat", "-o", "a.voisin")
    expected = search(*line.split()).stdout
    assert len(expected.splitlines()) > 100
    assert voisin("search", *line.split(), "--device", SEVERAL, "--split", split).stdout == expected


@both_splits
@pytest.mark.parametrize("name", ["a.voisin", "a.faiss"])
def test_the_same_file_is_built(name, split):
    line = ["a.npy", "--index", "IVF6,SQfp16", "-o", name]
    build(*line)
    expected = Path(name).read_bytes()
    voisin("build", *line, "--device", SEVERAL, "--split", split)
    assert Path(name).read_bytes() == expected


@both_splits
def test_a_benchmark_says_what_it_ran_on(split):
    line = ["a.npy", "q.npy", "--mode", "throughput", "--threads", 3, "--seconds", 0, "--json"]
    result = json.loads(voisin("bench", *line, "--device", SEVERAL, "--split", split).stdout)
    assert ",".join(device["name"] for device in result["devices"]) == SEVERAL
    assert (result["split"], result["runs"][0]["recall"]) == (split, 1)


def test_an_index_too_large_for_each_device_is_sharded():
    build(save("big.npy", random_rows(20000, 64)), "--index", "Flat", "-o", "big.voisin")
    line = ["search", "big.voisin", save("q.npy", random_rows(5, 64)), "-k", 3]
    small = ["--memory", "5M", "--threads", 1, "--device", "cpu,cpu,cpu"]
    assert "budget" in voisin(*line, *small, "--split", "replicas", status=1).stderr
    assert voisin(*line, *small).stdout == voisin(*line, "--device", "cpu").stdout
