"""The pages' commands run, in a folder that looks like a built checkout and has their inputs.

A command after `$ ` must print the lines below it. The options of a synopsis must be in the
program's help. Any other command must match RUN or NOT_RUN.
"""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from pages import BUILD, PAGES, ROOT, prose, run, samples

SETTINGS = r"(?:[A-Z_]+=(?:'[^']*'|\S*) +)*"
PYTHON = r"(?:\.venv/bin/)?python"
OPTIONAL_TOOLS = {"ffmpeg", "glslangValidator", "nvcc"}

SYNOPSIS = r"((?:voisin|motion)(?: [a-z]+)?) .*\[[A-Z-].*"
RUN = r"(?:voisin|cc|nvcc|glslangValidator|ffmpeg|printf|mkdir|python -m voisin\.faiss) .*"

# A pattern, why the command is not run as it stands, and the shell command that checks it instead.
NOT_RUN = [
    (r"voisin bench .*", "it times each line for a second", r"\g<0> --seconds 0.001"),
    (r"voisin doctor .*", "what it prints depends on the machine", r"\g<0>"),
    (r"make( [^&|;]*)?", "CI runs it, or it takes minutes or installs", r"make --dry-run\1"),
    (r"ctest [^&|;]*", "CI runs it", r"\g<0> --show-only | grep 'Total Tests: [1-9]'"),
    (r"pip install \.", "tests/python/test_install.py installs", "test -f pyproject.toml"),
    (r'pip install "\.\[(\w+)\]"', "likewise", r"grep '^\1 = \[' pyproject.toml"),
    (rf"{PYTHON} -m pytest (\S+)", "CI runs it", r"test -e \1"),
    (rf"{PYTHON} -m pytest (\S+) -k (\w+)", "CI runs it", r"grep 'def test_.*\2' \1"),
    (
        rf"{PYTHON} bench/run\.py(.*)",
        "it takes minutes, and tests/bench runs a small one",
        r"PYTHONPATH=bench python -c 'import run; run.parse_arguments()' \1",
    ),
    (
        rf"{PYTHON} (bench/charts\.py)(?: \S+\.json)+ \S+",
        "it needs a benchmark's results, and tests/bench draws some",
        r"test -f \1",
    ),
    (
        r"(?:compute-sanitizer .*)?(build/release/bin/guest) cuda '(\S+)'",
        "it needs a GPU to itself: the pattern must be that of some test",
        r"""test -x \1; grep "^static void $(sed 's/*/.*/g' <<< '\2')(" tests/guest/*.c""",
    ),
    (r"compute-sanitizer .* (build/\S+)", "it takes minutes on a GPU", r"test -x \1"),
    (
        r"cmake --preset (\w+)(?: && cmake --build build/\1 --target (\w+))?",
        "it builds everything again",
        r"""cmake --list-presets | grep '"\1"'; grep -rq --include=CMakeLists.txt '(\2' tests/""",
    ),
    (
        r"build/fuzz/bin/(\w+) -max_total_time=.*",
        "it takes minutes",
        r"grep -r --include=CMakeLists.txt 'voisin_fuzz_target(\1 ' tests/",
    ),
    (
        r"cmake (?:-S examples/motion -B build/motion \S+|--build build/motion)",
        "tests/build/test_install.py builds it",
        "test -f examples/motion/CMakeLists.txt",
    ),
]


def commands(text):
    """Each command, on one line and without its comment, and what it prints if that is shown."""
    text = re.sub(r"(?:\\|(?<=\|))\n *", " ", text)
    plain, *prompted = re.split(r"^\$ ", text, flags=re.M)
    lines = (re.sub(r"(^| +)#.*", "", line) for line in plain.splitlines())
    return [(line, None) for line in lines if line] + [part.split("\n", 1) for part in prompted]


def shell(command, folder):
    return run(
        *("bash", "-e", "-o", "pipefail", "-c", command),
        folder=folder,
        PATH=f"{BUILD}/bin:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        PYTHONPATH=str(BUILD / "python"),
        PKG_CONFIG_PATH=str(next(folder.glob("installed/**/pkgconfig"))),
        MAKEFLAGS="",
    )


def options(text):
    return set(re.findall(r"\B--?[a-z][a-z-]*", text))


def check(command, output, folder):
    bare = re.sub(f"^{SETTINGS}", "", command)
    if match := re.fullmatch(SYNOPSIS, bare):
        assert options(bare) <= options(shell(f"{match[1]} --help", folder))
        return
    for pattern, _, instead in NOT_RUN:
        if match := re.fullmatch(pattern, bare):
            shell(match.expand(instead), folder)
            return
    assert re.fullmatch(RUN, bare), f"add to RUN or NOT_RUN: {command}"
    tool = bare.split()[0]
    if tool in OPTIONAL_TOOLS and not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    printed = shell(command, folder)
    assert output is None or printed == output


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    run("cmake", "--install", BUILD, "--prefix", "installed", folder=folder)
    rows = np.random.default_rng(0).random((1100, 129), np.float32)
    np.save(folder / "base.npy", rows[:, :8])
    np.save(folder / "queries.npy", rows[:20, -8:])
    np.savetxt(folder / "sift.tsv", rows[:20], "%.3f", "\t")
    np.savetxt(folder / "queries.tsv", rows[20:25], "%.3f", "\t")
    np.savetxt(folder / "glove.txt", rows[:100, :100], "word" + " %.3f" * 100)
    header = ["ply", "format ascii 1.0", "element vertex 50"]
    header += [*(f"property float {axis}" for axis in "xyz"), "end_header"]
    np.savetxt(folder / "cloud.ply", rows[:50, :3], header="\n".join(header), comments="")
    saving = ["build", "base.npy", "--index", "IVF64,Flat", "-o", "base.voisin"]
    run(BUILD / "bin/voisin", *saving, folder=folder)
    (folder / "script.py").write_text("import faiss\nassert faiss.IndexFlatL2(3).d == 3\n")
    return folder


@pytest.fixture
def folder(inputs, tmp_path):
    checkout = ["Makefile", "CMakePresets.json", "pyproject.toml", "bench", "examples", "tests"]
    links = {name: ROOT / name for name in checkout}
    links |= {path.name: path for path in (ROOT / "examples/motion").glob("*.*")}
    links |= {"program.c": ROOT / "examples/first_search.c", "build/release": BUILD}
    links |= dict.fromkeys(
        ["torch/lib/libtorch_cuda.so", "torchvision/_C.so"], BUILD / "bin/voisin"
    )
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)
    return shutil.copytree(inputs, tmp_path, symlinks=True, dirs_exist_ok=True)


@pytest.mark.parametrize("sample", samples("sh"), ids=str)
def test_the_commands_of_a_block_run_in_order(sample, folder):
    for command, output in commands(sample.text):
        check(command, output, folder)


def test_the_build_commands_in_the_prose_run(folder):
    spans = {span for page in PAGES for span in re.findall(r"`([^`]+)`", prose(page))}
    found = sorted(span for span in spans if re.match(r"(make|cmake|ctest)\s", span))
    assert found
    for command in found:
        check(" ".join(command.split()), None, folder)


@pytest.mark.parametrize(
    "block",
    [
        "true",
        "make tset",
        "voisin info FILE [--rows N]",
        "$ voisin --version\nvoisin 0\n",
        "python bench/run.py --queries 1",
        "build/release/bin/guest cuda '*spoon*'",
        "ctest --test-dir build/release -R spoon",
    ],
)
def test_an_unknown_or_wrong_command_fails(block, folder):
    (command, output), *_ = commands(block)
    with pytest.raises(AssertionError):
        check(command, output, folder)
