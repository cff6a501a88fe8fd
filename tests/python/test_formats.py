"""The files that only Python reads, through `read_vectors` and the command that pip installs."""

import gzip
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import laspy
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pypcd4
import pytest
import safetensors.numpy
import scipy.sparse

import voisin
from voisin import _formats

from .reference import DATA, ROOT, nearest, rows

pytestmark = pytest.mark.filterwarnings("ignore:.*skipped")

X = rows(40, 6)
POINTS = rows(40, 3).astype(np.float64).round(3) + np.array([596_700, 243_600, 80])
DOCUMENTS = pd.DataFrame({"id": range(40), "text": "a", "tags": [["a"]] * 40, "v": list(X)})


def lines(array, start="", end=""):
    return "".join(f"{start}{' '.join(map(str, row))}{end}\n" for row in array.tolist())


def text(content):
    return lambda path: Path(path).write_text(content)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["sets/train"], file["test"] = X.astype(">f4"), X[:3]


def write_arrow_stream(path):
    table = pa.Table.from_pandas(DOCUMENTS)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 7)


def write_las(path):
    cloud = laspy.create(point_format=3)
    cloud.header.offsets, cloud.header.scales = POINTS[0].round(), [0.001] * 3
    cloud.x, cloud.y, cloud.z = POINTS.T
    cloud.write(path)


def pcd(encoding):
    return lambda path: pypcd4.PointCloud.from_xyzi_points(X[:, :4]).save(path, encoding)


def gzipped(write):
    def write_packed(path):
        write(path[:-3])
        Path(path).write_bytes(gzip.compress(Path(path[:-3]).read_bytes()))

    return write_packed


HALVES = X.astype(ml_dtypes.bfloat16)
FACES = "vt 0 0\nvt 1 1\nusemtl a\nf 9/1 3/2 2/1\nusemtl b\nf 3/1 4/2 9/2\n"
PCD = "FIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 40\nPOINTS 40\nDATA ascii\n"
SCAN = np.c_[X[:, :3], np.linspace(0, 1, 40)].astype("<f4")
FILES = {
    "a.parquet": (DOCUMENTS.to_parquet, X),
    "a.parquet:v": (DOCUMENTS.assign(other=list(-X)).to_parquet, X),
    "wide.parquet": (
        pd.DataFrame(X, np.arange(40) ** 2, list("uvwxyz")).assign(name="a").to_parquet,
        X,
    ),
    "a.parquet:z,x": (pd.DataFrame(POINTS, columns=list("xyz")).to_parquet, POINTS[:, [2, 0]]),
    "a.feather": (DOCUMENTS.to_feather, X),
    "a.arrow": (write_arrow_stream, X),
    "a.hdf5:sets/train": (write_hdf5, X),
    "a.H5:/test": (write_hdf5, X[:3]),
    "a.npz": (lambda path: np.savez_compressed(path, np.int16(X * 99)), np.int16(X * 99)),
    "a.npz:b": (lambda path: np.savez(path, a=-X, b=X), X),
    "a.safetensors": (lambda path: safetensors.numpy.save_file({"a": X}, path), X),
    "b.safetensors": (lambda path: safetensors.numpy.save_file({"a": HALVES}, path), HALVES),
    "a.las": (write_las, POINTS),
    "a.laz": (write_las, POINTS),
    "ascii.pcd": (pcd(pypcd4.Encoding.ASCII), X[:, :3]),
    "spaced.pcd": (text(PCD + lines(POINTS, " ", " \t")), POINTS),
    "binary.pcd": (pcd(pypcd4.Encoding.BINARY), X[:, :3]),
    "packed.pcd": (pcd(pypcd4.Encoding.BINARY_COMPRESSED), X[:, :3]),
    "a.obj": (text(lines(POINTS, "v ", " 1 0 0") + FACES), POINTS),
    "a.off": (text(f"OFF\n40 1 0\n{lines(POINTS)}4 0 1 2 3\n"), POINTS),
    "points.off": (text(f"OFF\n40 0 0\n{lines(POINTS)}"), POINTS),
    "a.bin": (SCAN.tofile, X[:, :3]),
    "a.vec": (text("40 6\n" + lines(X, "word ")), X),
    "a.pts": (text("40\n" + lines(POINTS, end=" -512 255 0 0")), POINTS),
    "a.pwn": (text(lines(POINTS, end=" 0 0 1")), POINTS),
    "a.txt.gz": (gzipped(text(lines(X))), X),
    "a.hdf5.gz:test": (gzipped(write_hdf5), X[:3]),
}


def make(name):
    path = name.partition(":")[0]
    FILES[name][0](path)
    return path


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_rows_that_were_written(name):
    make(name)
    found, expected = voisin.read_vectors(name), FILES[name][1].astype(np.float64)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)
    assert not found.flags.writeable
    columns = "3,2" if name == "a.vec" else "2,1"  # Its first column is the word.
    np.testing.assert_array_equal(voisin.read_vectors(name, columns=columns), found[:, [1, 0]])


@pytest.mark.parametrize("name", [name for name in FILES if name[-3:] not in ("obj", "vec", "pwn")])
def test_a_file_that_is_cut_short_is_refused_by_its_name(name):
    path = Path(make(name))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5 + 1])
    with pytest.raises(voisin.FormatError, match=f"^{path}: "):
        voisin.read_vectors(name)


def test_a_real_file_of_ann_benchmarks_gives_its_own_ground_truth():
    path = DATA / "vectors" / "opensearch_data.hdf5"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    base, queries, truth = (
        voisin.read_vectors(f"{path}:{n}") for n in ("train", "test", "neighbors")
    )
    np.testing.assert_array_equal(voisin.knn(base, queries, 5)[1], truth[:, :5])


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.h5", write_hdf5, r"several arrays: sets/train, test\. .*a\.h5:sets/train"),
        ("a.h5:train", write_hdf5, "no array 'train', only sets/train, test"),
        ("a.parquet", DOCUMENTS.assign(w=list(X)).to_parquet, "several vector columns: v, w"),
        ("a.parquet", pd.DataFrame({"n": [1], "x": [0.5]}).to_parquet, "ids or labels.*n, x"),
        ("a.parquet", pd.DataFrame({"doc_id": [1], "x": [5]}).to_parquet, "ids or labels"),
        ("a.parquet:text", DOCUMENTS.to_parquet, "'text' does not hold numbers"),
        ("a.npz", lambda path: np.savez(path, X.reshape(2, 20, 6)), r"shape \(2, 20, 6\)"),
        ("a.npz", lambda path: np.savez(path, np.array([{}])), "allow_pickle"),
        ("a.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(X)), "sparse"),
        ("a.bin", X.tofile, "KITTI"),
        ("a.las:x", write_las, "no named arrays"),
        ("a.csv.gz", gzipped(text("1,2\n3,x\n5,6\n")), "line 2, column 2"),
        ("a.obj", text("v 1 2 3\nv 4 5\n"), "vertex 1 lacks a coordinate"),
        ("a.pcd", text(""), "empty"),
        ("a.parquet", lambda path: None, "No such file"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(name, write, words):
    path = name.partition(":")[0]
    write(path)
    with pytest.raises(voisin.Error, match=f"^{path}: .*{words}"):
        voisin.read_vectors(name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.parquet", "pyarrow.parquet", "arrow"),
        ("a.H5:/test", "h5py", "hdf5"),
        ("b.safetensors", "ml_dtypes", "safetensors"),
        ("a.laz", "lazrs", "las"),
        ("ascii.pcd", "pypcd4", "pcd"),
        ("a.off", "trimesh.exchange.off", "mesh"),
    ],
)
def test_without_the_library_the_error_names_an_extra(name, module, extra, monkeypatch):
    make(name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"voisin\[{extra}\]"):
        voisin.read_vectors(name)
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()


@pytest.fixture
def command(tmp_path):
    """Starts the console script, laid out as in a wheel. No temporary file may outlive a test."""
    package = Path(voisin.__file__).parent
    programs = [package / "voisin", package.parents[1] / "bin" / "voisin"]
    for folder in ("site/voisin", "temporary"):
        os.makedirs(folder)
    os.symlink(next(filter(Path.exists, programs)), "site/voisin/voisin")
    shutil.copy(ROOT / "python" / "_voisin_command.py", "site")
    start = [sys.executable, "-c", "import _voisin_command; _voisin_command.main()"]
    settings = {
        "PYTHONPATH": f"{package.parent}:{tmp_path}/site",
        "TMPDIR": f"{tmp_path}/temporary",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    yield lambda line: subprocess.Popen([*start, *line.split()], env=os.environ | settings, **pipes)
    assert os.listdir("temporary") == []


def finish(child, status=0):
    printed, said = child.communicate(timeout=60)
    assert child.returncode == status, said
    return printed, said


def test_the_command_searches_converted_files(command):
    make("a.parquet"), make("a.hdf5.gz:test")
    Path("ids.txt.gz").write_bytes(gzip.compress(b"0\n1\n"))
    line = "search a.parquet a.hdf5.gz:test -k 2 --deny=ids.txt.gz -o ids.npy"
    assert "a.parquet: skipped the columns id, text, tags" in finish(command(line))[1]
    np.testing.assert_array_equal(np.load("ids.npy"), nearest(X[2:], X[:3], 2)[1] + 2)


def test_the_command_describes_the_file_that_it_was_given(command):
    make("a.npz:b")
    printed = finish(command("info a.npz:b --columns 2-"))[0].split()
    assert printed[1::2] == ["a.npz:b", "npz", "40", "5", "float32", "copied"]
    assert "several arrays: a, b" in finish(command("info a.npz"), 1)[1]


@pytest.mark.parametrize("output", ["-o a.bin", "-oa.bin", "--output=./a.bin"])
def test_the_command_saves_no_index_over_a_converted_file(command, output):
    make("a.bin")
    assert "file of vectors" in finish(command(f"build a.bin --index Flat {output}"), 1)[1]
    assert Path("a.bin").read_bytes() == SCAN.tobytes()


def test_a_saved_index_may_still_have_any_name(command):
    make("a.bin")
    for _ in range(2):
        finish(command("build a.bin --index Flat -o index.h5"))
    assert "voisin index" in finish(command("info index.h5"))[0]


def test_a_signal_stops_the_executable_and_leaves_no_file(command):
    make("a.npz")
    os.mkfifo("queries.csv")
    child = command("search a.npz queries.csv -k 1")
    with open("queries.csv", "w"):  # It opens once the executable is reading.
        child.terminate()
        finish(child, 128 + signal.SIGTERM)


def test_the_console_script_knows_every_extension():
    pattern = runpy.run_path(ROOT / "python" / "_voisin_command.py")["NEEDS_PYTHON"]
    assert all(pattern.search(f"a{extension}") for extension in _formats.EXTENSIONS)


@pytest.mark.parametrize("header", ["OFF\n41 1 0", "OFF42 0 0", "OFF\n# big\n4000000000 1 0"])
def test_an_off_file_that_overstates_its_vertices_is_refused(header, tmp_path):
    (tmp_path / "a.off").write_text(f"{header}\n{lines(POINTS)}3 0 1 2\n")
    with pytest.raises(voisin.FormatError, match=r"counts \d+ vertices .* only 41 lines follow"):
        voisin.read_vectors(tmp_path / "a.off")


def test_row_numbers_that_pandas_has_saved_are_not_read_as_a_dimension():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"Unnamed: 0": [0, 1], "a": [5, 7], "b": [9, 2]}), "a.parquet")
    with pytest.raises(voisin.InvalidError, match="may be ids"):
        voisin.read_vectors("a.parquet")
