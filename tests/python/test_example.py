"""examples/pytorch. It fills the card and reads its free memory, so it needs the GPU to itself."""

import re
import subprocess

import pytest

from .reference import ROOT, framework, needs_cuda, run_python

pytestmark = needs_cuda

FOLDER = ROOT / "examples" / "pytorch"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    framework("torch")
    path = tmp_path_factory.mktemp("splat") / "splat.so"
    flags = ["-shared", "-Xcompiler", "-fPIC", "-arch=native"]
    subprocess.run(["nvcc", *flags, FOLDER / "splat.cu", "-o", path], check=True)
    return path


@pytest.mark.parametrize(
    "options", ["--first pytorch", "--first voisin", "--free 700", "--free 1000"]
)
def test_a_third_librarys_kernel_runs_after_a_faiss_program(library, options):
    output = run_python(FOLDER / "good_neighbour.py", "--library", library, *options.split())
    print(output)
    assert "audit: no change" in output
    assert re.findall(r"with (\d+) bytes.*: cudaSuccess", output) == ["7168", "102400"]
    if "voisin" not in options:
        assert int(re.search(r"held: (\d+) MiB", output)[1]) <= 64
