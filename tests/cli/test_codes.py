"""The commands on indexes of RaBitQ and SQ8 codes, and on files that are larger than memory."""

import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import assert_exact
from support import DEVICE, build, command, info, neighbours, random_rows, save, search, voisin

BASE, QUERIES = random_rows(3000, 24), random_rows(8, 24, seed=1)
REFINED = "IVF8,RaBitQ4,Refine(Flat)"
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _files(scratch_folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", os.getcwd())
    save("base.npy", BASE)
    save("q.npy", QUERIES)


@pytest.mark.parametrize("where", ["device", "host", "disk"])
def test_a_recall_of_one_is_exact_wherever_the_whole_rows_are(where):
    build("base.npy", "--index", REFINED, "--refine-on", where, "-o", "a")
    fields = info("a")
    assert (fields["index"], fields["type"]) == (REFINED, "float32")
    assert fields["refine on"] == where.replace("disk", "host")
    for line in (
        ["a"],
        ["a", "--mmap"],
        ["a", "--refine-on", where],
        ["base.npy", "--index", "SQ8,RFlat", "--refine-on", where],
    ):
        assert_exact(neighbours(*line, "q.npy", "-k", 5, "--recall", 1), BASE, QUERIES)


def test_a_radius_search_takes_a_recall():
    exact = search("base.npy", "q.npy", "--radius", 90000).stdout
    assert exact.count("\n") > 20
    found = search("base.npy", "q.npy", "--radius", 90000, "--index", REFINED, "--recall", 1)
    assert found.stdout == exact


def test_codes_alone_are_built_updated_and_said_to_be_approximate():
    build("base.npy", "--index", "RaBitQ8", "-o", "a")
    voisin("update", "a", "q.npy", "--remove", "0-99", "-o", "a")
    assert (info("a")["type"], info("a")["rows"]) == ("codes alone", "2908")
    assert info("a")["recall"].startswith("unknown, since codes alone")
    assert_array_equal(neighbours("a", "q.npy", "-k", 1)[0].ravel(), np.arange(3000, 3008))
    assert "a keeps only codes" in build("a", "--index", "Flat", "-o", "b").stderr


def test_an_update_can_keep_the_whole_rows_on_disk():
    build("base.npy", "--index", REFINED, "-o", "a")
    voisin("update", "a", "q.npy", "--refine-on", "disk", "-o", "a")
    found = neighbours("a", "q.npy", "-k", 5, "--recall", 1)
    assert_exact(found, np.concatenate([BASE, QUERIES]), QUERIES)


def test_bench_sweeps_recalls():
    line = ["bench", "base.npy", "q.npy", "--seconds", 0, "--batch", 8, "--device", DEVICE]
    runs = json.loads(voisin(*line, "--index", "RaBitQ2,RFlat", "--json").stdout)["runs"]
    assert [(run["nprobe"], run["aim"]) for run in runs] == [(None, 0.95), (None, 0.99), (None, 1)]
    assert runs[-1]["recall"] == 1
    table = voisin(*line, "--index", REFINED, "--recall", "0.3,1").stdout.splitlines()[-3:]
    names, low, exact = (row.split() for row in table)
    assert (names[0], low[0], exact[0]) == ("aim", "0.3", "1")
    assert float(low[3]) < float(exact[3]) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--recall 0", "--recall takes a number above 0 and up to 1, not '0'"),
        ("--recall 95", "not '95'"),
        ("--recall 0.9x", "not '0.9x'"),
        ("--recall 0.9,1", "--recall takes one number"),
        ("--index IVF4,SQ8 --recall 0.9 --nprobe 2", "either --recall or --nprobe"),
        ("--refine-on tape", "--refine-on is device, host or disk, not 'tape'"),
        ("--index RaBitQ4 --refine-on host", "--refine-on is for an index with Refine"),
    ],
)
def test_misuse_is_refused(options, words):
    assert words in search("base.npy", "-k", 1, *options.split(), status=2).stderr


def test_faiss_s_format_is_refused_before_the_rows_are_read():
    refusal = build("absent.npy", "--index", "RaBitQ4", "-o", "a.faiss", status=1).stderr
    assert "RaBitQ4" in refusal
    assert "absent" not in refusal


def capped(*arguments, memory):
    """Runs the program with a limit on its private memory, which mapped files are outside of."""
    if b"san_init" in Path(os.environ["VOISIN_BIN"]).read_bytes():
        pytest.skip("a sanitizer reserves terabytes")

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    line = command(*arguments, "--device", "cpu", "--threads", 1)
    return subprocess.run(line, preexec_fn=limit, capture_output=True, text=True)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """96 MiB of rows in clusters, and queries among them."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((96 * 1024, 256), np.float32)
    rows += random.standard_normal((16, 256), np.float32)[np.arange(len(rows)) % 16]
    path = save(tmp_path_factory.mktemp("large") / "large.npy", rows)
    yield path, rows, rows[:3] + np.float32(0.1)
    os.remove(path)


def test_an_exact_search_runs_over_a_file_four_times_the_memory_of_the_process(large):
    path, rows, queries = large
    spec = "IVF16,RaBitQ4,Refine(Flat)"
    built = capped("build", path, "--index", spec, "--memory", "20M", "-o", "a", memory=24 * MIB)
    assert built.returncode == 0, built.stderr
    assert os.path.getsize("a") > 4 * 24 * MIB

    line = ["search", "a", save("q.npy", queries), "-k", 10, "--recall", 1]
    line += ["-o", "ids.npy", "--distances", "d.npy"]
    assert "memory" in capped(*line, memory=24 * MIB).stderr
    for way, memory in [
        (["--mmap"], 8 * MIB),
        (["--refine-on", "disk"], 24 * MIB),
        ([], os.path.getsize("a") + 20 * MIB),
    ]:
        done = capped(*line, *way, memory=memory)
        assert done.returncode == 0, done.stderr
        assert_exact((np.load("ids.npy"), np.load("d.npy")), rows, queries)


def test_codes_alone_are_built_from_a_file_many_times_the_memory(large):
    path, _, queries = large
    line = ["build", path, "--index", "IVF16,RaBitQ1", "--memory", "8M", "-o", "a"]
    built = capped(*line, memory=16 * MIB)
    assert built.returncode == 0, built.stderr
    assert neighbours("a", save("q.npy", queries), "-k", 1)[0].ravel().tolist() == [0, 1, 2]
