"""Which kernel images cmake/Cuda.cmake chooses, and what it refuses.

Most tests run that file alone, as a script, with a stand-in that answers as each release of nvcc
does. The rest configure with the installed nvcc.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OPTION = "VOISIN_CUDA_ARCHITECTURES"
NVCC = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
needs_nvcc = pytest.mark.skipif(not NVCC, reason="nvcc is not installed")

# In the order that nvcc lists them.
TARGETS = {
    "11.8": "35 37 50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "12.0": "50 52 53 60 61 62 70 72 75 80 86 87 89 90 90a",
    "13.0": "75 80 86 87 88 89 90 90a 100 100a 100f 110 110a 110f 103 103a 103f 120 120a 120f 121",
}
HEADERS = r"printf 'probe.o : probe.cu \\\n    /tool\\ kit/include/cuda.h \\\n    /other.h\n'"


def stand_in(folder, release="13.0", preprocess=HEADERS):
    targets = [f"sm_{target}" for target in TARGETS[release].split()]
    path = folder / "nvcc"
    path.write_text(
        f"""#!/bin/sh
        case $1 in
        --version) echo "Cuda compilation tools, release {release}, V{release}.88";;
        --list-gpu-code) printf '%s\\n' {" ".join(t for t in targets if t[-1].isdigit())};;
        --help) echo "{",".join(map(repr, targets))}";;
        *) {preprocess};;
        esac
        """
    )
    path.chmod(0o755)
    return f"-DVOISIN_NVCC={path}"


def cmake(*arguments, fails=False, **environment):
    """What it prints. CMake wraps an error's lines, so a failure's are joined again."""
    inherited = {name: value for name, value in os.environ.items() if name != OPTION}
    done = subprocess.run(
        ["cmake", *arguments],
        env=inherited | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode != 0) == fails, done.stdout
    return " ".join(done.stdout.split()) if fails else done.stdout


def choose(*arguments, **options):
    return cmake(*arguments, "-P", ROOT / "cmake" / "Cuda.cmake", **options)


def images(output):
    (listed,) = re.findall(r"-- Voisin: CUDA \S+ back end for (.*)", output)
    return listed


def outside_project(folder, kernel):
    """A library with one kernel, for one GPU. Returns the arguments that configure it."""
    (folder / "kernel.cu").write_text(kernel)
    (folder / "host.c").write_text('#include "images.h"\nconst void *first = images;\n')
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\n"
        "project(outside C)\n"
        f'include("{ROOT}/cmake/Cuda.cmake")\n'
        "add_library(outside host.c)\n"
        f'target_include_directories(outside PRIVATE "{ROOT}/include")\n'
        "voisin_embed_cuda(outside images kernel.cu)\n"
    )
    return "-S", folder, "-B", folder, f"-DVOISIN_NVCC={NVCC}", f"-D{OPTION}=75"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "value",
    [
        "75;86",
        "7.5,8.6",
        "8.6 7.5",
        " 86, 75; 8.6;",
        "sm_75,SM86",
        "compute_75;compute_86",
        "7.5;8.6+PTX",
        "75-real;86-virtual",
    ],
)
def test_every_spelling_means_the_same(tmp_path, value):
    output = choose(stand_in(tmp_path), f"-D{OPTION}={value}")
    assert images(output) == "sm_75 sm_86 compute_75 compute_86"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("90a", "sm_90a compute_90"),
        ("9.0;9.0a", "sm_90a compute_90"),
        ("12.0;8.9;10.0", "sm_89 sm_100 sm_120 compute_89 compute_120"),
        ("100a;12.0f", "sm_100a sm_120f compute_100 compute_120"),
    ],
)
def test_targets_are_sorted_and_get_portable_ptx(tmp_path, value, expected):
    assert images(choose(stand_in(tmp_path), f"-D{OPTION}={value}")) == expected


def test_the_environment_counts_unless_the_option_is_set(tmp_path):
    nvcc, environment = stand_in(tmp_path), {OPTION: "8.0;8.9"}
    assert images(choose(nvcc, **environment)) == "sm_80 sm_89 compute_80 compute_89"
    assert images(choose(nvcc, f"-D{OPTION}=75", **environment)) == "sm_75 compute_75"


@pytest.mark.parametrize("value", ["", "all", "ALL-major"])
@pytest.mark.parametrize(
    ("release", "processor", "expected"),
    [
        ("12.0", "x86_64", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_90a compute_50 compute_90"),
        ("13.0", "x86_64", "sm_75 sm_80 sm_90a sm_100 sm_110 sm_120 compute_75 compute_120"),
        ("13.0", "aarch64", "sm_75 sm_80 sm_87 sm_90a sm_100 sm_110 sm_120 compute_75 compute_120"),
    ],
)
def test_the_default_follows_the_toolkit(tmp_path, value, release, processor, expected):
    nvcc = stand_in(tmp_path, release)
    output = choose(nvcc, f"-D{OPTION}={value}", f"-DCMAKE_SYSTEM_PROCESSOR={processor}")
    assert images(output) == expected


@pytest.mark.parametrize(
    ("release", "value", "cause"),
    [
        ("13.0", "native", "never looks at this machine's GPUs"),
        ("13.0", "75;ampere", '"ampere" is not a capability'),
        ("13.0", "8", '"8" is not a capability'),
        ("13.0", "8.6.1", '"8.6.1" is not a capability'),
        ("13.0", "6.1;8.6", 'CUDA 13.0 cannot build "6.1"; it has 75, 80, 86,'),
        ("13.0", "61", "120, 121. Build for it with CUDA 12"),
        ("13.0", "86a", 'no "a" variant of 86'),
        ("13.0", "90f", 'no "f" variant of 90'),
        ("12.0", "120", 'CUDA 12.0 cannot build "120"; it has 50,'),
        ("12.0", "35", 'CUDA 12.0 cannot build "35"'),
    ],
)
def test_a_value_that_cannot_be_built_stops_with_the_cause(tmp_path, release, value, cause):
    assert cause in choose(stand_in(tmp_path, release), f"-D{OPTION}={value}", fails=True)


def test_a_toolkit_that_will_not_do_is_left_out_with_one_line(tmp_path):
    def reason(*arguments):
        (line,) = choose(*arguments).splitlines()
        assert line.startswith("-- Voisin: no CUDA back end: ")
        return line

    assert "VOISIN_CUDA is off" in reason(stand_in(tmp_path), "-DVOISIN_CUDA=OFF")
    assert "absent does not run" in reason(f"-DVOISIN_NVCC={tmp_path}/absent")
    assert "is CUDA 11.8; 12 is the oldest" in reason(stand_in(tmp_path, "11.8"))
    too_new = "printf 'In file a:\\nb.h:1: error: unsupported GNU version\\n ^\\n' >&2; exit 1"
    assert reason(stand_in(tmp_path, preprocess=too_new)).endswith("unsupported GNU version")
    absent = "echo 'gcc: No such file or directory' >&2; exit 1"
    assert "cannot compile: gcc: No such" in reason(stand_in(tmp_path, preprocess=absent))


def test_the_project_configures_without_nvcc(tmp_path):
    """CMake looks for programs under an empty root, once it has found the C compiler."""
    hide = tmp_path / "hide.cmake"
    hide.write_text(
        f'set(CMAKE_FIND_ROOT_PATH "{tmp_path}")\nset(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)\n'
    )
    output = cmake("-S", ROOT, "-B", tmp_path, f"-DCMAKE_PROJECT_INCLUDE={hide}")
    assert [line for line in output.splitlines() if "CUDA" in line] == [
        "-- Voisin: no CUDA back end: nvcc was not found (install CUDA 12 or 13 to get one)"
    ]
    assert "runtime/cuda" not in (tmp_path / "compile_commands.json").read_text()


@needs_nvcc
def test_the_default_has_a_cubin_for_every_gpu_of_the_installed_nvcc(tmp_path):
    chosen = images(cmake("-S", ROOT, "-B", tmp_path, f"-DVOISIN_NVCC={NVCC}"))
    cubins = [int(number) for number in re.findall(r"sm_(\d+)", chosen)]
    listed = subprocess.check_output([NVCC, "--list-gpu-code"], text=True)
    known = [int(number) for number in re.findall(r"\d+", listed)]
    for gpu in known:
        assert any(cubin // 10 == gpu // 10 and cubin <= gpu for cubin in cubins), gpu
    assert f"compute_{min(known)} compute_{max(cubins)}" in chosen


@needs_nvcc
def test_a_stack_frame_above_1_kib_fails_the_build(tmp_path):
    kernel = """extern "C" __global__ void deep(int *p)
        { volatile int a[300]; for (int i = 0; i < p[0]; i++) a[p[i]] = i; p[0] = a[p[1]]; }"""
    cmake(*outside_project(tmp_path, kernel))
    assert "deep has a stack frame of 1200 bytes" in cmake("--build", tmp_path, fails=True)
