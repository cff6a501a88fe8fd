"""What cmake/Vulkan.cmake does without its tools, and with another project's shaders."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
needs_glslang = pytest.mark.skipif(
    not shutil.which("glslangValidator"), reason="glslang is not installed"
)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("-DVOISIN_VULKAN=OFF", "VOISIN_VULKAN is off"),
        ("-DVOISIN_GLSLANG=", "glslangValidator was not found (install glslang-tools)"),
        ("-DVOISIN_GLSLANG=/bin/false", "/bin/false does not run"),
        pytest.param(
            "-DVOISIN_VULKAN_INCLUDE_DIR=/none",
            "Vulkan's headers were not found (install libvulkan-dev)",
            marks=needs_glslang,
        ),
    ],
)
def test_the_back_end_is_left_out_with_one_line(tmp_path, option, reason):
    said = run("cmake", "-S", ROOT, "-B", tmp_path, "-DVOISIN_CUDA=OFF", option)
    (line,) = (line for line in said.splitlines() if "Vulkan" in line)
    assert line.startswith(f"-- Voisin: no Vulkan back end: {reason}")
    assert "VS_HAVE_VULKAN" not in (tmp_path / "compile_commands.json").read_text()


@needs_glslang
def test_a_shader_has_its_macros_and_is_built_again_when_an_include_changes(tmp_path):
    source, build = tmp_path / "a project", tmp_path / "its build"
    (source / "shared").mkdir(parents=True)
    (source / "kernel.comp").write_text(
        "#version 460\n#extension GL_GOOGLE_include_directive : require\n"
        '#include "number.h"\nshared uint word;\nvoid main() { word = NUMBER + MORE; }\n'
    )
    (source / "main.c").write_text(
        '#include <stdio.h>\n#include "shaders.h"\n'
        "int main(void) { for (size_t i = 0; i < shaders[1].size / 4; i++)\n"
        '    printf("%u ", ((const uint32_t *)shaders[1].data)[i]); }\n'
    )
    (source / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(outside C)\n"
        f'include("{ROOT}/cmake/Vulkan.cmake")\nadd_executable(words main.c)\n'
        f'target_include_directories(words PRIVATE shared "{ROOT}/include")\n'
        'voisin_embed_glsl(words shaders "k kernel.comp MORE=1" "k kernel.comp MORE=2")\n'
    )
    run("cmake", "-S", source, "-B", build)
    for number in (777000, 888000):
        (source / "shared" / "number.h").write_text(f"#define NUMBER {number}\n")
        run("cmake", "--build", build)
        assert str(number + 2) in run(build / "words").split()
