"""voisin doctor on machines that the test driver makes up."""

import json
import os
from pathlib import Path

import pytest
from libraries import elf, fatbin, library
from support import voisin


@pytest.fixture
def on():
    """Runs the program with GPUs of the given capabilities; 0 is one that the build serves."""
    preload = Path(os.environ["VOISIN_BIN"]).parents[1] / "lib" / "libpretend.so"
    if not preload.exists():
        pytest.skip("the test driver is not built: it needs VOISIN_TESTS and nvcc")

    def run(gpus, *arguments):
        settings = {"LD_PRELOAD": str(preload), "ASAN_OPTIONS": "verify_asan_link_order=0"}
        # A real driver that is on the path would be found before the test driver.
        settings |= {"LD_LIBRARY_PATH": "", "PRETEND_GPUS": gpus, "VK_ICD_FILENAMES": "none"}
        settings |= {"VK_DRIVER_FILES": "none"}
        return voisin(*arguments, env=os.environ | settings)

    return run


@pytest.fixture
def verdicts(on):
    def run(gpus, path):
        return json.loads(on(gpus, "doctor", "--json", path).stdout)["libraries"][0]["gpus"]

    return run


def test_an_unusable_gpu_has_its_reason_and_hides_no_other(on):
    _, old, lost, good, _ = json.loads(on("35 -1 0", "doctor", "--json").stdout)["devices"]
    assert (old["capability"], old["usable"], old["image"]) == ("3.5", False, None)
    assert (lost["name"], lost["usable"]) == ("cuda:1", False)
    assert (good["model"], good["memory"], good["usable"]) == ("Test GPU 2", 2 << 30, True)
    assert good["image"].rstrip("a") == f"sm_{good['capability'].replace('.', '')}"
    text = on("35 -1 0", "doctor").stdout
    assert "Test GPU 0, capability 3.5, 2.0 GiB\n            unusable: no kernel image;" in text
    assert "cuda:1    unusable: describing the GPU: CUDA_ERROR_UNKNOWN" in text
    assert f"runs {good['image']}\n  vulkan    unusable: " in text
    assert [gpu["automatic"] for gpu in (old, lost, good)] == [False, False, True]
    assert good["uuid"] == "a2a2a2a2-a2a2-a2a2-a2a2-a2a2a2a2a2a2"


def test_all_says_which_gpus_it_passes_over(on):
    Path("a.csv").write_text("1,2\n")
    message = on("0 35 0", "search", "a.csv", "-k1", "--device=all").stderr
    assert "not using cuda:1 (Test GPU 1, capability 3.5): no kernel image" in message
    assert "contexts made: 2" in message


def test_no_context_is_made(on):
    assert on("0 0", "doctor", library("a.so", fatbin("sm_80"))).stderr == "contexts made: 0\n"
    Path("a.csv").write_text("1,2\n")
    assert "contexts made: 1" in on("0 0", "search", "a.csv", "-k1", "--device=cuda:1").stderr


@pytest.mark.parametrize(
    ("images", "can", "cannot"),
    [
        ("sm_86", "86 89", "80 90"),
        ("sm_100", "100 103", "90 120"),
        ("compute_86", "86 89 120", "80"),
        ("sm_90a", "90", "89 100"),
        ("compute_90a", "90", "89 100"),
        ("sm_100a", "100", "103"),
        ("compute_100a", "100", "103 120"),
        ("sm_100f", "100 103", "90 120"),
        ("compute_100f", "100 103", "101 120"),
        ("compute_103f", "103", "100 110"),
        ("sm_50 lto_60 compute_75", "52 80", "35 61"),
    ],
)
def test_which_gpus_an_image_runs_on(verdicts, images, can, cannot):
    found = verdicts(f"{can} {cannot}", library("a.so", fatbin(images)))
    expected = ["all"] * len(can.split()) + ["none"] * len(cannot.split())
    assert [verdict["runs"] for verdict in found] == expected


def test_each_fatbin_is_judged_by_itself(on, verdicts):
    path = library("a.so", fatbin("sm_75 sm_80 compute_80"), fatbin("sm_80"), fatbin("compute_80"))
    found = [
        [verdict[key] for key in ("name", "runs", "cubin", "ptx", "no_image")]
        for verdict in verdicts("86 -1 90 61", path)
    ]
    assert found == [
        ["cuda:0", "all", 2, 1, 0],
        ["cuda:2", "some", 0, 2, 1],
        ["cuda:3", "none", 0, 0, 3],
    ]
    assert on("86 -1 90 61", "doctor", path).stdout.endswith(
        "  cuda:0    can run it\n"
        "            1 through PTX, which the driver must first compile\n"
        "  cuda:2    can run only 2 of its 3 fatbins\n"
        "            2 through PTX, which the driver must first compile\n"
        "            1 with no image for capability 9.0: a fault only if it launches those\n"
        "  cuda:3    cannot run it\n"
        "            3 with no image for capability 6.1: rebuild it for that\n"
    )


def test_fatbins_among_other_data_count_toward_the_verdict(verdicts):
    Path("a.so").write_bytes(elf({".nv_fatbin": fatbin("sm_75"), ".ldata": fatbin("sm_90")}))
    assert [verdict["runs"] for verdict in verdicts("90 80", "a.so")] == ["some", "none"]


@pytest.mark.parametrize(
    ("ptx", "cuda"),
    [((7, 8), 11.8), ((8, 5), 12.5), ((8, 7), 12.8), ((9, 0), 13.0), ((9, 1), 13.1)],
)
def test_ptx_runs_only_if_the_driver_knows_its_version(on, ptx, cuda):
    path = library("a.so", fatbin("sm_80 compute_80", ptx_version=ptx))
    report = json.loads(on("80 90", "doctor", "--json", path).stdout)
    by_cubin, by_ptx = report["libraries"][0]["gpus"]
    assert by_cubin["runs"] == "all"
    too_new = cuda > float(report["cuda_driver"])
    expected = ("none", 1, str(cuda)) if too_new else ("all", 0, None)
    assert (by_ptx["runs"], by_ptx["ptx_too_new"], by_ptx["needs_driver"]) == expected


def test_the_remedy_for_new_ptx_is_a_driver_that_runs_every_fatbin(on):
    path = library("a.so", *(fatbin("compute_80", ptx_version=(20, minor)) for minor in (1, 3, 2)))
    assert on("90", "doctor", path).stdout.endswith(
        "cannot run it\n"
        "            3 with PTX that is too new: update the driver to one for CUDA 24.3\n"
    )


def test_without_a_gpu_there_is_no_verdict(on):
    text = on("", "doctor", library("a.so", fatbin("sm_80"))).stdout
    assert "cuda      unusable: the driver finds no GPU" in text
    assert text.endswith("no CUDA GPU was found to check it against\n")
