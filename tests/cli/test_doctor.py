"""voisin doctor. VOISIN_TEST_LIBRARIES names more files to compare with cuobjdump, as patterns
separated by colons."""

import ctypes
import glob
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from lavapipe import on_lavapipe
from libraries import CUOBJDUMP, NOBITS, NVCC, cuobjdump_images, elf, fatbin, library
from support import DEVICE, voisin

needs_nvcc = pytest.mark.skipif(not NVCC, reason="nvcc is not installed")
needs_cuobjdump = pytest.mark.skipif(not CUOBJDUMP, reason="cuobjdump is not installed")
needs_gpu = pytest.mark.skipif(
    not DEVICE.startswith("cuda"), reason="VOISIN_TEST_DEVICE is not a CUDA device"
)

# Its launch gives CUDA's error code, so a real GPU can be asked whether the library runs.
SOURCE = """
    __global__ void nothing() {}
    extern "C" int launch(int gpu)
    { cudaSetDevice(gpu); nothing<<<1, 1>>>(); return cudaGetLastError(); }
"""
SOUND = elf({".nv_fatbin": fatbin("sm_80 compute_80")})
FATBIN, ENTRY, TABLE = 64, 80, len(SOUND) - 3 * 64


def doctor(*arguments, **options):
    return json.loads(voisin("doctor", "--json", *arguments, **options).stdout)


def examine(path, **options):
    (report,) = doctor(path, **options)["libraries"]
    return report


def compile_library(path, images, *flags):
    Path("kernel.cu").write_text(SOURCE)
    targets = [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in images]
    subprocess.run(
        [NVCC, "-Xcompiler=-fPIC", *targets, *flags, "kernel.cu", "-o", path], check=True
    )
    return path


def patched(offset, layout, value):
    content = bytearray(SOUND)
    struct.pack_into(layout, content, offset, value)
    return bytes(content)


def test_the_cpu_comes_first_with_its_level():
    environment = {**os.environ, "VOISIN_SIMD": "reference"}
    cpu, *others = doctor(env=environment)["devices"]
    assert (cpu["name"], cpu["usable"], cpu["image"]) == ("cpu", True, "reference")
    assert cpu["memory"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert others[0]["name"].startswith("cuda")
    assert "runs reference" in voisin("doctor", env=environment).stdout


def test_an_unusable_device_has_its_reason():
    environment = {**os.environ, "VOISIN_SIMD": "abacus", "CUDA_VISIBLE_DEVICES": ""}
    cpu, cuda = doctor(env=environment)["devices"][:2]
    assert (cpu["usable"], cuda["usable"]) == (False, False)
    assert 'VOISIN_SIMD is "abacus"' in cpu["problem"]
    assert cuda["problem"].startswith("cuda: ")
    text = voisin("doctor", env=environment).stdout
    assert f"unusable: {cpu['problem']}" in text
    assert f"cuda      unusable: {cuda['problem'].removeprefix('cuda: ')}" in text


def test_a_software_vulkan_device_is_usable_by_name_alone():
    environment = on_lavapipe()
    device = doctor(env=environment)["devices"][-1]
    assert (device["name"], device["usable"], device["image"]) == ("vulkan:0", True, "spirv")
    assert (device["software"], device["automatic"]) == (True, False)
    assert device["driver"].startswith("llvmpipe Mesa")
    assert voisin("doctor", env=environment).stdout.endswith(
        f"  vulkan:0  {device['model']}, {device['memory'] / 2**30:.1f} GiB\n"
        f"            Vulkan {device['api_version']}, {device['driver']}\n"
        "            runs spirv\n"
        "            only by name: it is software, and slower than cpu\n"
    )


def test_without_a_driver_vulkan_is_one_entry_with_the_remedy():
    device = doctor(env=os.environ | {"VK_ICD_FILENAMES": "none", "VK_DRIVER_FILES": "none"})[
        "devices"
    ][-1]
    assert (device["name"], device["usable"], device["uuid"]) == ("vulkan", False, None)
    assert "Install" in device["problem"] or "Build it" in device["problem"]


@needs_nvcc
@pytest.mark.parametrize(
    ("images", "flags"),
    [
        ({"sm_75", "sm_90a"}, "-shared -Xfatbin=-compress-all"),
        ({"sm_100f", "compute_100f"}, "-shared -Xfatbin=-compress=false"),
        ({"compute_90a"}, "-dc"),
    ],
    ids=["compressed", "plain", "relocatable"],
)
def test_it_finds_what_nvcc_was_asked_for(images, flags):
    known = subprocess.check_output([NVCC, "--help"], text=True)
    if not all(image in known for image in images):
        pytest.skip("this nvcc is too old for these targets")
    report = examine(compile_library("built", images, *flags.split()))
    assert set(report["images"]) == images
    if CUOBJDUMP:
        assert report["images"] == cuobjdump_images("built")


@needs_cuobjdump
def test_it_agrees_with_cuobjdump_on_real_libraries():
    patterns = os.environ.get("VOISIN_TEST_LIBRARIES", "/usr/local/cuda/lib64/libcublas.so")
    paths = sorted({os.path.realpath(p) for each in patterns.split(":") for p in glob.glob(each)})
    if not paths:
        pytest.skip(f"there is no {patterns}")
    reports = doctor(*paths)["libraries"]
    assert any(report["images"] for report in reports)
    for path, report in zip(paths, reports, strict=True):
        assert report["images"] == cuobjdump_images(path), path


@needs_nvcc
@needs_gpu
@pytest.mark.parametrize("image", ["sm_80", "sm_90a", "compute_75", "compute_90a"])
def test_the_verdict_is_what_a_launch_finds(image):
    path = compile_library("./built.so", [image], "-shared")
    ordinal = int(DEVICE.partition(":")[2] or 0)
    launch = f"import ctypes; print(ctypes.CDLL({path!r}).launch({ordinal}))"
    error = int(subprocess.check_output([sys.executable, "-c", launch]))
    no_kernel_image = 209
    assert examine(path)["gpus"][ordinal]["runs"] == {0: "all", no_kernel_image: "none"}[error]


@needs_gpu
def test_a_gpu_is_described_as_the_driver_does():
    driver, ordinal = ctypes.CDLL("libcuda.so.1"), int(DEVICE.partition(":")[2] or 0)
    model, memory, version = ctypes.create_string_buffer(128), ctypes.c_size_t(), ctypes.c_int()
    assert driver.cuInit(0) == 0
    assert driver.cuDeviceGetName(model, len(model), ordinal) == 0
    assert driver.cuDeviceTotalMem_v2(ctypes.byref(memory), ordinal) == 0
    assert driver.cuDriverGetVersion(ctypes.byref(version)) == 0
    report = doctor()
    gpu = report["devices"][1 + ordinal]
    assert (gpu["model"], gpu["memory"]) == (model.value.decode(), memory.value)
    assert gpu["usable"]
    assert gpu["image"].startswith(("sm_", "compute_"))
    assert report["cuda_driver"] == f"{version.value // 1000}.{version.value % 1000 // 10}"


def test_images_are_counted_over_all_fatbins_and_sorted():
    fatbins = [fatbin("compute_90a sm_120f sm_75"), bytes(24), fatbin("sm_90a sm_75 sm_90 lto_90")]
    report = examine(library("many.so", *fatbins, fatbin("lto_80"), fatbin("")))
    assert report["fatbins"] == 2
    counts = [("sm_75", 2), ("sm_90", 1), ("sm_90a", 1), ("sm_120f", 1), ("compute_90a", 1)]
    assert list(report["images"].items()) == counts
    assert (
        "many.so\n"
        "  2 fatbins\n"
        "    cubin   sm_75 (2), sm_90 (1), sm_90a (1), sm_120f (1)\n"
        "    PTX     compute_90a (1)\n"
    ) in voisin("doctor", "many.so").stdout


def test_fatbins_among_other_data_are_counted_apart():
    lookalike = fatbin("sm_70")[:20]
    sections = {
        ".rodata": b"odd" + lookalike + bytes(99) + fatbin("sm_86") + lookalike,
        "__nv_relfatbin": fatbin("sm_60"),
        ".nv_fatbin": fatbin("sm_75"),
    }
    Path("mixed.so").write_bytes(elf(sections))
    report = examine("mixed.so")
    assert (report["images"], report["other_images"]) == ({"sm_75": 1}, {"sm_86": 1})


def test_a_section_count_kept_in_the_first_section_is_found():
    content = bytearray(SOUND)
    struct.pack_into("<HH", content, 60, 0, 0xFFFF)
    struct.pack_into("<QI", content, TABLE + 32, 3, 2)
    Path("large.so").write_bytes(content)
    assert examine("large.so")["images"] == {"sm_80": 1, "compute_80": 1}


def test_a_library_is_read_and_never_loaded():
    source = "int creat(const char *, int);"
    source += '__attribute__((constructor)) static void f(void) { creat("loaded", 0600); }'
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", "plain.so"], input=source.encode(), check=True
    )
    report = examine("./plain.so")
    assert (report["fatbins"], report["images"], report["gpus"]) == (0, {}, [])
    assert "no fatbins" in voisin("doctor", "./plain.so").stdout
    assert not Path("loaded").exists()


BAD_FILES = {
    "an empty file": b"",
    "not an ELF file": b"INPUT(libc.so.6)\n",
    "a static archive": b"!<arch>\n",
    "ends inside its ELF header": SOUND[:63],
    "not a 64-bit little-endian": patched(4, "B", 1),
    "a bare cubin": patched(18, "<H", 190),
    "section table was stripped": patched(40, "<Q", 0),
    "section table runs past": patched(40, "<Q", 2**64 - 8),
    "headers have the wrong size": patched(58, "<H", 40),
    "no sound table of section names": patched(62, "<H", 3),
    "name is outside": patched(TABLE + 64, "<I", 1000),
    "a section runs past": patched(TABLE + 64 + 32, "<Q", 2**64 - 1),
    "sections overlap": patched(60, "<H", 9) + SOUND[TABLE + 64 : TABLE + 128] * 6,
    "debug symbols": elf({".nv_fatbin": fatbin("sm_80")}, NOBITS),
    "at byte 64 has no header": patched(FATBIN + 4, "<H", 2),
    "runs past the end of its section": patched(FATBIN + 8, "<Q", 2**64 - 16),
    "ends inside an entry's header": patched(FATBIN + 8, "<Q", 80),
    "header is too small": patched(ENTRY + 4, "<I", 0),
    "an entry that runs past": patched(ENTRY + 8, "<Q", 2**64 - 64),
    "capability no GPU has": patched(ENTRY + 28, "<I", 2**31),
    "more targets than": elf({".nv_fatbin": fatbin(" ".join(f"sm_{n}" for n in range(10, 267)))}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_fails_with_its_cause(cause):
    Path("bad.so").write_bytes(BAD_FILES[cause])
    message = voisin("doctor", "bad.so", status=1).stderr
    assert message.startswith("voisin: bad.so: ")
    assert cause in message


def test_a_file_cut_anywhere_is_refused():
    for size in range(len(SOUND)):
        Path(f"{size}.so").write_bytes(SOUND[:size])
    reports = doctor(*(f"{size}.so" for size in range(len(SOUND))), status=1)["libraries"]
    assert [bool(report["problem"]) for report in reports] == [True] * len(SOUND)


def test_what_cannot_be_read_hides_no_other_library():
    os.mkfifo("pipe")
    paths = ["absent", ".", "pipe", library("good.so", fatbin("sm_80"))]
    reports = doctor(*paths, status=1, timeout=30)["libraries"]
    assert [report["problem"] for report in reports] == [
        "cannot open: No such file or directory",
        "a folder, not a library",
        "not a regular file",
        None,
    ]
    assert reports[3]["images"] == {"sm_80": 1}


def test_a_name_stays_text():
    name = 'a"\\\n\x1b[2J\x7f\u009b\u00e9\u20ac\U0001f600'
    not_utf8 = b"\xff\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82"
    path = library(os.fsdecode(name.encode() + not_utf8), fatbin("sm_80"))
    output = voisin("doctor", "--json", path).stdout
    assert output.isascii()
    assert output.replace("\n", "").isprintable()
    assert json.loads(output)["libraries"][0]["path"] == name + "\ufffd" * len(not_utf8)
    text = voisin("doctor", path, encoding="utf-8", errors="replace").stdout
    assert '\na"\\??[2J??\u00e9\u20ac\U0001f600' in text


def test_an_option_of_another_command_is_bad_usage():
    assert "doctor has no option '-k'" in voisin("doctor", "-k", "3", status=2).stderr
