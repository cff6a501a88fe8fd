"""Runs the program under test, and reads and writes its formats with NumPy alone."""

import os
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DEVICE = os.environ.get("VOISIN_TEST_DEVICE", "cpu")

VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}


def command(*arguments):
    return [os.environ["VOISIN_BIN"], *map(str, arguments)]


def voisin(*arguments, status=0, **options):
    """Runs the program, and checks its exit status."""
    options.setdefault("stdout", subprocess.PIPE)
    done = subprocess.run(command(*arguments), stderr=subprocess.PIPE, text=True, **options)
    assert done.returncode == status, done.stderr
    # A sanitizer's report would pass for an expected failure.
    assert "Sanitizer" not in done.stderr
    assert "runtime error" not in done.stderr
    return done


def search(*arguments, **options):
    return voisin("search", *arguments, "--device", DEVICE, **options)


def neighbours(*arguments):
    """The ids and distances of a search, through files in the working folder."""
    search(*arguments, "-o", "ids.npy", "--distances", "distances.npy")
    return np.load("ids.npy"), np.load("distances.npy")


def info(*arguments):
    """The fields that `voisin info` prints, with its notes as a list."""
    fields = {"note": []}
    for line in voisin("info", *arguments).stdout.splitlines():
        name, value = (part.strip() for part in line.split(":", 1))
        fields[name] = [*fields[name], value] if name == "note" else value
    return fields


def save(path, rows):
    suffix = Path(path).suffix
    if suffix in VECS_TYPES:
        layout = [("dim", "<i4"), ("row", VECS_TYPES[suffix], (rows.shape[1],))]
        np.array([(len(row), row) for row in rows], layout).tofile(path)
    elif suffix in BIN_TYPES:
        header = np.array(rows.shape, "<u4").tobytes()
        Path(path).write_bytes(header + rows.astype(BIN_TYPES[suffix]).tobytes())
    else:
        np.save(path, rows)
    return path


def load(path):
    suffix = Path(path).suffix
    if suffix in VECS_TYPES:
        dim = int(np.fromfile(path, "<i4", 1)[0])
        records = np.fromfile(path, [("dim", "<i4"), ("row", VECS_TYPES[suffix], (dim,))])
        assert (records["dim"] == dim).all()
        return records["row"]
    if suffix in BIN_TYPES:
        return np.fromfile(path, BIN_TYPES[suffix], offset=8).reshape(np.fromfile(path, "<u4", 2))
    return np.loadtxt(path, delimiter=",", ndmin=2) if suffix == ".csv" else np.load(path)


def random_rows(count, dim, dtype="f4", seed=0):
    values = np.random.default_rng(seed).uniform(-100, 100, (count, dim))
    return (abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def build(*arguments, **options):
    return voisin("build", *arguments, "--device", DEVICE, **options)


def table(*arguments):
    """The lines that a search prints, as an array."""
    header, *lines = search(*arguments).stdout.splitlines()
    assert header == "query,rank,id,distance"
    return np.array([line.split(",") for line in lines], np.float64).reshape(-1, 4)
