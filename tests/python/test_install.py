"""`pip install` from a git URL into a clean environment: unoptimised and for the CPU alone, which
is quick. It builds the repository's last commit."""

import os
import subprocess
import sys
import venv

import pytest

from .reference import ROOT

CHECK = """
import importlib.metadata, importlib.resources
import voisin, voisin.faiss
assert voisin.__version__ == importlib.metadata.version("voisin")
assert "cp310-abi3" in importlib.metadata.distribution("voisin").read_text("WHEEL")
assert importlib.resources.files("voisin").joinpath("py.typed").is_file()
assert voisin.knn([[0], [5], [1]], [[4]], 2)[1].tolist() == [[1, 2]]
voisin.faiss.install()
import faiss
assert faiss is voisin.faiss
try:
    voisin.Index(4, device="cuda:0")
except voisin.DeviceError as error:
    print(error)
"""


def test_a_git_url_installs_a_working_cpu_package_that_says_what_it_lacks(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    venv.create("clean")
    python = tmp_path / "clean" / "bin" / "python"
    defines = ["VOISIN_CUDA=OFF", "VOISIN_VULKAN=OFF", "CMAKE_C_FLAGS_RELEASE=-O0"]
    settings = [f"--config-settings=cmake.define.{define}" for define in defines]
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(
        *pip,
        "install",
        "--no-compile",
        "--no-cache-dir",
        *settings,
        f"git+{ROOT.as_uri()}@{commit}",
    )

    assert "this build has no CUDA back end" in run(python, "-c", CHECK)
    (tmp_path / "rows.csv").write_text("0,0\n5,5\n1,1\n")
    found = run(python.with_name("voisin"), "search", "rows.csv", "-k", "1", "--exclude-self")
    assert found.split() == ["query,rank,id,distance", "0,0,2,2", "1,0,2,32", "2,0,0,2"]
