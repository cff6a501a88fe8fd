"""Data, a float64 brute force, and fresh interpreters."""

import os
import pathlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import voisin

ROOT = pathlib.Path(__file__).resolve().parents[2]
DATA = pathlib.Path(os.environ.get("VOISIN_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
DEVICE = os.environ.get("VOISIN_TEST_DEVICE", "cpu")

needs_cuda = pytest.mark.skipif(
    not DEVICE.startswith("cuda"), reason="needs a GPU: set VOISIN_TEST_DEVICE=cuda:0"
)


def framework(name):
    return pytest.importorskip(name, reason=f"{name} is not installed")


def rows(count, dim=8, seed=0):
    return np.random.default_rng([seed, count, dim]).standard_normal((count, dim), np.float32)


def scores(base, queries, metric="l2"):
    base, queries = np.asarray(base, np.float64), np.asarray(queries, np.float64)
    if metric == "l2":
        return np.array([np.square(base - query).sum(1) for query in queries])
    if metric == "cosine":
        base, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (base, queries))
    return queries @ base.T


def nearest(base, queries, k, metric="l2", ids=None):
    table = scores(base, queries, metric)
    best = np.argsort(table if metric == "l2" else -table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, best, 1), best if ids is None else np.asarray(ids)[best]


def assert_same(found, expected):
    """For results that end in distances and ids, on data without near ties."""
    *found_rest, found_distances, found_ids = map(np.asarray, found)
    *expected_rest, distances, ids = map(np.asarray, expected)
    np.testing.assert_array_equal(found_rest, expected_rest)
    np.testing.assert_array_equal(found_ids, ids)
    np.testing.assert_allclose(found_distances, distances, rtol=1e-5, atol=1e-5)


def run_python(*arguments, silent=True):
    """The output of a new interpreter that finds the same package. It must succeed."""
    home = str(pathlib.Path(voisin.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": home},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (silent and done.stderr), done.stderr
    return done.stdout


def run_script(text, *arguments, silent=True):
    pathlib.Path("script.py").write_text(textwrap.dedent(text))
    return run_python("script.py", *arguments, silent=silent)


class OldProducer:
    """An array that has only the DLPack protocol from before version 1."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class NewProducer(OldProducer):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)
