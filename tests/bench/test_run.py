"""The benchmark runs, checks what it times, and says what is wrong with its input."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

BENCH = Path(__file__).parents[2] / "bench"
HEADERS = BENCH.parent / "include"
BUILD = Path(os.environ.get("VOISIN_BIN", "build/release/bin/voisin")).resolve().parents[1]
DEVICE = os.environ.get("VOISIN_TEST_DEVICE", "cpu")


def run(folder, *arguments):
    command = [sys.executable, BENCH / "run.py", "--library", BUILD / "lib/libvoisin.so"]
    command += ["--device", DEVICE, "--rows", "1000", "--seconds", "0", "--checked", "20"]
    command += ["--threads", "1", "--out", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def results(folder):
    return json.loads((folder / "results.json").read_text())["results"]


def write_hdf5(path, distance, **tables):
    with h5py.File(path, "w") as file:
        file.attrs["distance"] = distance
        for name, rows in tables.items():
            file[name] = rows
    return path


def test_every_suite_checks_and_times_voisin_beside_a_peer(tmp_path):
    only = "descriptors.*(100 queries|nprobe (1|32)$|add|rounds)|of 1,000, scan|^1,000 x 128, 1 q"
    done = run(tmp_path, "--only", only, "exact", "ivf", "kmeans", "cloud", "sweep")
    assert done.returncode == 0, done.stderr
    ours = {r["case"]: r for r in results(tmp_path) if r["contender"] == "Voisin"}
    assert {r["suite"] for r in ours.values()} == {"exact", "ivf", "kmeans", "cloud", "sweep"}
    for case, result in ours.items():
        assert result["ms"] > 0
        if case.endswith("nprobe 1"):
            assert 0 < result["recall"] < 1
        elif not case.endswith("add"):
            assert result["recall"] == 1, case
    if DEVICE == "cpu":
        assert {r["case"] for r in results(tmp_path) if r["contender"] != "Voisin"} == set(ours)
        assert {path.stem for path in tmp_path.glob("*.svg")} == {"recall", "speed-up", "sweep"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("changes.py --rows 4000", r"Upsert one id among 4,000 +\d.*Scratch kept by 80 idle +\d"),
        ("soak.py --rows 4000 --seconds 1 --pause 0", r"[1-9][\d,]* rows replaced.*upsert, us"),
    ],
)
def test_the_scripts_on_changes_check_and_time_each_call(script, expected):
    name, *options = script.split()
    done = subprocess.run(
        [sys.executable, BENCH / name, *options, "--device", DEVICE],
        env={**os.environ, "PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert not done.stderr
    assert re.search(expected, done.stdout, re.DOTALL), done.stdout


def test_the_sweep_for_steps_times_each_curve_and_lists_what_the_work_does_not_explain():
    command = [sys.executable, BENCH / "steps.py", "--library", BUILD / "lib/libvoisin.so"]
    command += ["--device", DEVICE, "--rows", "10000", "--queries", "4", "--seconds", "0"]
    done = subprocess.run([*command, "--threads", "1"], capture_output=True, text=True, check=False)
    assert not done.stderr
    curves = dict(re.findall(r"^(.+?): (\d+=.*)$", done.stdout, re.MULTILINE))
    assert {name.split(",")[0] for name in curves} == {"lists", "nprobe", "k", "dimension", "batch"}
    steps = re.findall(r"^(.+): \S+ ms at (\d+), and \S+ ms at (\d+)$", done.stdout, re.MULTILINE)
    assert f"\n{len(steps)} steps" in done.stdout
    assert done.returncode == bool(steps)
    for name, value, next_value in steps:
        times = dict(point.split("=") for point in curves[name].split())
        assert not 0.7 < float(times[next_value]) / float(times[value]) < 1.45


def test_a_search_has_its_counts_in_its_note(tmp_path):
    done = run(tmp_path, "--rows", "20000", "--peers", "--only", "descriptors, 100 q", "exact")
    assert done.returncode == 0, done.stderr
    (result,) = results(tmp_path)
    pattern = r"rows for each query: 20,000 screened, ([\d,]+) reranked, 0 fallback"
    assert 10 <= int(re.fullmatch(pattern, result["note"])[1].replace(",", "")) < 2000
    assert result["note"] in done.stdout


def test_structs_read_from_the_headers_have_the_layout_that_the_compiler_gives_them():
    program = """
import ctypes, pathlib, sys
from binding import Library
library = Library(*map(pathlib.Path, sys.argv[1:]))
print("#include <voisin/voisin.h>")
for name in library.struct_bodies:
    struct = library.struct(name)
    print(f'_Static_assert(sizeof(voisin_{name}) == {ctypes.sizeof(struct)}, "");')
    for field, _ in struct._fields_:
        offset = getattr(struct, field).offset
        print(f'_Static_assert(offsetof(voisin_{name}, {field}) == {offset}, "");')
"""
    command = [sys.executable, "-c", program, BUILD / "lib/libvoisin.so", HEADERS]
    assertions = subprocess.check_output(command, cwd=BENCH)
    assert b"offsetof(voisin_search_params, counts)" in assertions
    subprocess.run(["cc", "-fsyntax-only", "-I", HEADERS, "-xc", "-"], input=assertions, check=True)


def test_headers_of_another_version_are_refused(tmp_path):
    api = shutil.copytree(HEADERS, tmp_path / "include") / "voisin/api.h"
    api.write_text(re.sub(r"MAJOR \d+", "MAJOR 99", api.read_text()))
    done = run(tmp_path, "--headers", tmp_path / "include")
    assert done.returncode == 1
    assert "include declares 99." in done.stderr


def test_crowded_data_and_a_table_of_rows_are_searched_exactly(tmp_path):
    rows = np.random.default_rng(0).standard_normal((330, 12))
    np.save(tmp_path / "mine.npy", rows / np.linalg.norm(rows, axis=1, keepdims=True))
    done = run(tmp_path, "--only", "Exact.* (100|33) q", "--npy", tmp_path / "mine.npy", "crowded")
    assert done.returncode == 0, done.stderr
    ours = {r["data"]: r["recall"] for r in results(tmp_path) if r["contender"] == "Voisin"}
    assert ours == {"tight clusters": 1, "duplicates": 1, "mine": 1}


def test_an_ann_benchmarks_file_is_searched_and_its_name_stays_text(tmp_path):
    rows = np.random.default_rng(0).standard_normal((320, 12)) * np.arange(320)[:, None]
    path = write_hdf5(tmp_path / "$x_<b>$.hdf5", "angular", train=rows[:300], test=rows[300:])
    done = run(tmp_path, "--hdf5", path)
    assert done.returncode == 0, done.stderr
    assert {r["recall"] for r in results(tmp_path) if r["case"].endswith("nprobe 16")} == {1}
    assert "IVF, $x_<b>$" in ElementTree.parse(tmp_path / "recall.svg").getroot().itertext()


@pytest.mark.parametrize("times", [(2, 8), (1.2, 1.6), (0.1, 900)])
def test_an_axis_has_numbers_however_little_it_spans(tmp_path, times):
    point = {"suite": "ivf", "case": "", "contender": "Voisin", "queries": 10_000, "nprobe": 1}
    points = [{**point, "ms": ms, "recall": at / 2} for at, ms in enumerate(times)]
    saved = tmp_path / "results.json"
    saved.write_text(json.dumps({"machine": "any", "results": points}))
    subprocess.run([sys.executable, BENCH / "charts.py", saved, tmp_path], check=True)
    texts = ElementTree.parse(tmp_path / "recall.svg").getroot().itertext()
    assert len([text for text in texts if text.endswith(",000")]) >= 2


@pytest.mark.parametrize(
    ("distance", "tables", "words"),
    [
        ("hamming", {"train": np.ones((4, 2)), "test": np.ones((1, 2))}, "hamming, is not one of"),
        ("euclidean", {"train": np.ones((4, 2))}, 'no table of rows named "test"'),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, distance, tables, words):
    done = run(tmp_path, "--hdf5", write_hdf5(tmp_path / "set.hdf5", distance, **tables))
    assert done.returncode == 1
    assert "set.hdf5: " in done.stderr
    assert words in done.stderr


def test_the_check_counts_wrong_repeated_and_missing_neighbours():
    program = """
import numpy as np
from oracle import Oracle
line = np.arange(10.0)[:, None]
oracle = Oracle.of(line, np.zeros((1, 1)), "l2", 4)
for ids in [0, 1, 2, 3], [0, 1, 2, 4], [0, 1, 1, 1], [0, -1, -1, -1]:
    print(oracle.recall(np.array([ids])))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=BENCH, text=True)
    assert printed.split() == ["1.0", "0.75", "0.5", "0.25"]
