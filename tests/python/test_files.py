"""Reading files of vectors, and what saving an index may replace."""

import os
import pathlib
import signal
import subprocess
import sys

import numpy as np
import pytest

import voisin
from voisin import faiss

from .reference import rows

BASE = rows(300)


def run(code):
    preamble = "import os, numpy as np, voisin\n"
    return subprocess.run([sys.executable, "-c", preamble + code], capture_output=True, text=True)


def test_a_file_can_be_overwritten_with_its_own_rows():
    np.save("a.npy", np.tile(BASE, (50, 1)))
    done = run("np.save('a.npy', voisin.read_vectors('a.npy')[-300:])")
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load("a.npy"), BASE)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_is_mapped_only_on_request(mmap):
    np.save("a.npy", BASE)
    found = voisin.read_vectors("a.npy", mmap=mmap)
    np.testing.assert_array_equal(found, BASE)
    assert (os.path.abspath("a.npy") in pathlib.Path("/proc/self/maps").read_text()) == mmap


@pytest.mark.parametrize(
    ("name", "columns"), [("c.npy", None), ("f.npy", None), ("c.npy", "2-"), ("a.txt", None)]
)
def test_reading_takes_about_the_memory_of_the_file(name, columns):
    values = np.resize(BASE, (100_000, 128))
    if name == "a.txt":
        pathlib.Path(name).write_text(("0.25 " * 128 + "\n") * len(values))
        values = np.full_like(values, 0.25)
    else:
        np.save(name, np.asarray(values, order=name[0].upper()))
    done = run(f"""
def peak():
    return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024
before = peak()
found = voisin.read_vectors({name!r}, columns={columns!r})
print(peak() - before)
np.save('found.npy', found)""")
    assert int(done.stdout) < 1.3 * os.path.getsize(name), done.stderr
    np.testing.assert_array_equal(np.load("found.npy"), values[:, 1:] if columns else values)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
def test_columns_are_picked_from_a_binary_file(mmap, order):
    np.save("a.npy", np.asarray(BASE, order=order))
    for columns, picked in [("2-4", [1, 2, 3]), ("8,1", [7, 0]), ("5", [4])]:
        found = voisin.read_vectors("a.npy", columns=columns, mmap=mmap)
        np.testing.assert_array_equal(found, BASE[:, picked])
    with pytest.raises(voisin.FormatError, match="column 9 is asked for"):
        voisin.read_vectors("a.npy", columns="9", mmap=mmap)


@pytest.mark.parametrize("style", ["%s", "%.6f", "%.9g", "%.17g", "%.18e"])
def test_float32_stays_float32_however_it_was_printed(style):
    values = np.random.default_rng(0).normal(0, 30, (500, 8)).astype(np.float32)
    np.savetxt("a.txt", values, fmt=style)
    found = voisin.read_vectors("a.txt")
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, np.loadtxt("a.txt", np.float32))


def test_text_with_unix_times_is_float64():
    events = np.random.default_rng(0).random((500, 4)) * 100 + [0, 0, 0, 1.7e9]
    np.savetxt("a.txt", events, fmt="%.3f")
    found = voisin.read_vectors("a.txt")
    assert found.dtype == np.float64
    np.testing.assert_array_equal(found, np.loadtxt("a.txt"))


def test_an_xyz_file_with_colours_is_its_points():
    np.savetxt("a.xyz", np.c_[BASE[:, :3], np.full((300, 3), 255)], fmt="%.6f %.6f %.6f %d %d %d")
    with pytest.warns(UserWarning, match="skipped 3 columns from column 4 to 6"):
        found = voisin.read_vectors("a.xyz")
    np.testing.assert_array_equal(found, np.loadtxt("a.xyz")[:, :3])


def test_an_index_is_not_saved_over_vectors():
    np.save("base.npy", BASE)
    with pytest.raises(voisin.InvalidError, match=r"base\.npy: is a file of vectors"):
        voisin.Index(8, device="cpu").save("base.npy")
    with pytest.raises(RuntimeError, match=r"base\.npy: is a file of vectors"):
        faiss.write_index(faiss.IndexFlatL2(8), "base.npy")
    np.testing.assert_array_equal(np.load("base.npy"), BASE)


@pytest.mark.parametrize("name", ["index.bin", "x.index", "index.txt", "index.npy"])
def test_a_faiss_program_saves_again_and_again_under_any_name(name):
    index = faiss.IndexFlatL2(8)
    for count in (300, 600):
        index.add(BASE)
        faiss.write_index(index, name)
        assert faiss.read_index(name).ntotal == count


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_save_leaves_nothing(number):
    try:
        os.close(os.open(".", os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    done = run(f"""
index = voisin.Index(64, device='cpu')
index.add(np.ones((20_000, 64), 'f4'))
index.save('a.voisin', progress=lambda done: done > 0.5 and os.kill(os.getpid(), {int(number)}))""")
    assert done.returncode == -number
    assert os.listdir() == []


TABLE = np.random.default_rng(0).standard_normal((20, 3)).round(4)
LINES = [",".join(map(str, row)) for row in TABLE]


def read_lines(lines, **settings):
    pathlib.Path("a.csv").write_text("\n".join(lines))
    return voisin.read_vectors("a.csv", **settings)


@pytest.mark.parametrize("separator", "\t; |")
def test_a_first_value_is_not_skipped_as_part_of_its_label(separator):
    lines = [f"word{separator}{line}" for line in LINES]
    with pytest.raises(voisin.FormatError, match="column 1 ends in a number"):
        read_lines(lines)
    assert (read_lines(lines, columns="2-") == TABLE[:, 1:]).all()


def test_sparse_rows_are_refused():
    with pytest.raises(voisin.FormatError, match="sparse"):
        read_lines(f"1 1:{x} 2:{y} 3:{z}" for x, y, z in TABLE)


@pytest.mark.parametrize(
    "lines",
    [
        [",,0,1,2", *(f"{i // 5},{i % 5},{line}" for i, line in enumerate(LINES))],
        [",,,a,b,c", *(f"1,{i // 5},{i % 5},{line}" for i, line in enumerate(LINES))],
        ["0,1,2", *LINES[:18], "0,1,2", *LINES[18:]],
        [f"Sample {i},{line}" for i, line in enumerate(LINES)],
    ],
)
def test_levels_of_an_index_and_repeated_headers_are_not_data(lines):
    with pytest.warns(UserWarning, match="skipped|for a header"):
        assert (read_lines(lines) == TABLE).all()


def test_whole_numbers_below_a_line_that_counts_from_zero_get_a_note():
    with pytest.warns(UserWarning, match="if it is a header"):
        read_lines(["0,1", *(f"{i * 7 % 11},{i * 5 % 13}" for i in range(1, 20))])


def test_an_empty_path_is_named_as_the_cause():
    for call in voisin.Index(2).save, voisin.load, voisin.read_vectors:
        with pytest.raises(voisin.Error, match="name is empty"):
            call("")
