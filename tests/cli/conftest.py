"""Settings for the tests of the command line, which come from the environment:

VOISIN_BIN                  the program
VOISIN_TEST_DEVICE          the device that it searches on (cpu)
VOISIN_TEST_DATA            the folder of real files (../shared/data from the repository's root)
VOISIN_TEST_FASHION_MNIST   the folder of Fashion-MNIST (/usr/share/datasets/fashion-mnist)
VOISIN_TEST_QUERIES         how many queries of each real file the oracle checks (200; 0 is all)
VOISIN_TEST_FULL_SIZE       set: recall is compared with FAISS's on all of Fashion-MNIST
"""

import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("oracle", "support")

# Each example starts a process, which on a GPU takes most of a second. Examples share a folder, but
# overwrite every file that they read.
settings.register_profile(
    "cli",
    max_examples=30 if os.environ.get("VOISIN_TEST_DEVICE", "cpu") == "cpu" else 6,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("cli")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder."""
    program = shutil.which(os.environ.get("VOISIN_BIN", ""))
    if not program:
        pytest.exit("set VOISIN_BIN to the voisin program that is to be tested", returncode=2)
    monkeypatch.setenv("VOISIN_BIN", os.path.abspath(program))
    monkeypatch.delenv("VOISIN_DEVICE", raising=False)
    monkeypatch.chdir(tmp_path)
