"""The frozen files of each codec. What their codes mean, the rotation included, must never change.

Each file holds `rows_of(dim)`. `results.json` has the distances that it gave when it was frozen,
from each of `rows_of(dim)[:2] + 0.5` to each row. `index_file` decodes the files from the
description of the format alone.
"""

import json

import index_file
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT, build, info, neighbours, save, voisin

FOLDER = ROOT / "tests/io/fixtures/codes"
RESULTS = json.loads((FOLDER / "results.json").read_text())


def rows_of(dim):
    """Multiples of a quarter, which float16 holds."""
    row, column = np.ogrid[:24, :dim]
    return ((row * row * 7 + column * column * 3 + row * column * 5) % 43 - 15) / 4


def test_every_codec_has_a_file_alone_and_with_refine_flat_and_in_lists():
    headers = [index_file.read(FOLDER / f"{name}.voisin") for name in RESULTS]
    formats = {(h["row_format"] % 256, h["row_format"] > 255, h["kind"]) for h in headers}
    assert len(formats) == 4 * len(index_file.CODE_BITS) - 2 * len(index_file.PLAIN)
    assert {h["row_format"] // 256 for h in headers} == {0, *index_file.ROW_TYPES}


@pytest.mark.parametrize("name", RESULTS)
def test_a_frozen_file_has_its_rows_and_gives_its_results(name):
    path, frozen = FOLDER / f"{name}.voisin", RESULTS[name]
    index = index_file.read(path)
    assert info(path)["index"] == frozen["spec"]
    rows = rows_of(index["dim"])
    encoded = rows / np.linalg.norm(rows, axis=1, keepdims=True) if index["metric"] == 2 else rows
    decoded, error = index_file.decode(index)
    assert (np.linalg.norm(decoded - encoded, axis=1) <= error).all()

    build(path, "--index", "Flat", "-o", "flat")
    exported = index_file.read("flat")["rows"]
    if "rows" in index:
        assert_array_equal(exported, index["rows"])
        assert_allclose(exported, rows, atol=1e-9)
    else:
        assert_allclose(exported, decoded, atol=1e-4)

    queries, table = save("q.npy", rows[:2] + 0.5), np.array(frozen["distances"])
    best = np.sort(table)[:, :3] if index["metric"] == 0 else np.sort(table)[:, :-4:-1]
    for way in [[], ["--mmap"]] if "rows" in index else [[]]:
        ids, distances = neighbours(path, queries, "-k", 3, "--recall", 1, *way)
        # A device may round a query to int8 in its own way.
        tolerance = (1e-5 if "rows" in index else 0.01) * abs(table).max()
        assert_allclose(distances, best, atol=tolerance)
        assert_allclose(np.take_along_axis(table, ids, 1), best, atol=2 * tolerance)


@pytest.mark.parametrize("factors", [(0x7F800000, 0), (0, 0xFF000000), (0, 0xFFF)])
def test_a_code_whose_offset_scale_or_error_is_not_finite_is_refused(factors):
    name = next(name for name, frozen in RESULTS.items() if frozen["spec"] == "IVF2,RaBitQ1")
    index = index_file.read(FOLDER / f"{name}.voisin")
    codes = index["codes"].copy()
    codes[5, -2:] = factors
    arrays = {name: index[name] for name in ("centroids", "ids", "labels") if name in index}
    sections = [
        (name, 1, 0, array.tobytes()) for name, array in (arrays | {"codes": codes}).items()
    ]
    header = {field: index[field] for field in index_file.FIELDS} | {"parts": len(sections)}
    index_file.write_sections("a", header, sections, block=codes.nbytes)
    for command in ("info", "verify"):
        assert "code of row 5 holds NaN or infinity" in voisin(command, "a", status=1).stderr
