"""examples/motion, against NumPy to the last digit and against FFmpeg to 0.01."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from lavapipe import on_lavapipe
from motion import expected_table, motion, noise
from support import DEVICE

# The chroma bytes in a frame of 13 x 7.
CHROMA = {
    "gray": 0,
    "yuv410p": 2 * 4 * 2,
    "yuv411p": 2 * 4 * 7,
    "yuv420p": 2 * 7 * 4,
    "yuv422p": 2 * 7 * 7,
    "yuv440p": 2 * 13 * 4,
    "yuv444p": 2 * 13 * 7,
    "nv12": 14 * 4,
    "nv21": 14 * 4,
}

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def score(path, size, layout="gray", **options):
    return motion(path, size, "--format", layout, "--device", DEVICE, **options)


def score_gray(frames):
    frames.tofile("video.raw")
    return score("video.raw", f"{frames.shape[2]}x{frames.shape[1]}").stdout


def with_chroma(frames, size):
    rng = np.random.default_rng(0)
    return b"".join(luma.tobytes() + rng.bytes(size) for luma in frames)


def ffmpeg(arguments):
    command = ["ffmpeg", "-nostdin", "-hide_banner", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "size",
    [
        *["1x1", "2x2", "1x9", "9x1", "3x2", "5x5"],  # No larger than the filter.
        *["127x15", "128x16", "129x17", "258x34"],  # Around the edges of tiles.
        *["1281x721", "32768x1", "2x32768"],  # More tiles than threads, and the longest sides.
    ],
)
def test_scores_equal_the_oracle(size):
    frames = noise(5, *map(int, size.split("x")))
    assert score_gray(frames) == expected_table(frames)


def test_black_to_white_scores_255_though_the_sum_passes_32_bits():
    frames = np.zeros((4, 300, 400), np.uint8)
    frames[1:3] = 255
    assert score_gray(frames) == (
        b"frame,score\n0,0.000000\n1,255.000000\n2,0.000000\n3,255.000000\nmean,127.500000\n"
    )


@pytest.mark.parametrize("size", ["1x1", "3x2", "127x15", "129x17", "401x301", "2x2100"])
def test_the_shaders_equal_the_oracle_on_the_least_of_vulkan_devices(size):
    frames = noise(5, *map(int, size.split("x")))
    frames[1], frames[2] = 0, 255  # At 401x301 this sum passes 32 bits.
    environment = on_lavapipe(VOISIN_DEVICE="vulkan:0", VOISIN_VULKAN_LIMITS="minimum")
    done = motion("-", size, "--format", "gray", input=frames.tobytes(), env=environment)
    assert (done.stdout, done.stderr) == (expected_table(frames), "")


@pytest.mark.parametrize("count", [1, 2, 3, 200])
def test_every_frame_is_scored_in_order(count):
    frames = noise(count, 40, 30)
    assert score_gray(frames) == expected_table(frames)


@pytest.mark.parametrize("layout", CHROMA)
def test_chroma_is_skipped(layout):
    frames = noise(3, 13, 7)
    Path("video.raw").write_bytes(with_chroma(frames, CHROMA[layout]))
    assert score("video.raw", "13x7", layout).stdout == expected_table(frames)


def test_a_pipe_of_yuv420p_on_the_environments_device_needs_no_options():
    frames = noise(3, 640, 360)
    video = with_chroma(frames, 2 * 320 * 180)
    done = motion("-", "640x360", input=video, env={**os.environ, "VOISIN_DEVICE": DEVICE})
    assert done.stdout == expected_table(frames)


# FFmpeg prints two decimals, and its taps add up to 32767 / 32768, which takes 0.006 off a score of
# 100. So these clips move no more than real ones do.
@needs_ffmpeg
@pytest.mark.parametrize(
    ("source", "size", "layout", "count"),
    [
        ("testsrc2", "640x360", "yuv420p", 20),
        ("testsrc2=rate=2", "4096x2160", "yuv420p", 2),
        ("mandelbrot=s=160x120", "321x243", "yuv422p", 6),
        ("life=s=64x64:seed=1:life_color=0x505050", "65x33", "yuv444p", 6),
        # Nearly all edge: another way of mirroring would be far off.
        ("life=s=7x5:seed=1:life_color=0x505050", "7x5", "gray", 6),
    ],
)
def test_scores_are_within_a_hundredth_of_ffmpeg(source, size, layout, count):
    raw = f"-s {size} -pix_fmt {layout} -f rawvideo"
    ffmpeg(f"-f lavfi -i {source} -frames:v {count} {raw} video.raw")
    log = ffmpeg(f"{raw} -i video.raw -vf vmafmotion=stats_file=stats.txt -f null -")
    expected = re.findall(r"motion:(\S+)", Path("stats.txt").read_text())
    expected += re.findall(r"VMAF Motion avg: (\S+)", log)
    rows = score("video.raw", size, layout).stdout.splitlines()[1:]
    scores = [float(row.split(b",")[1]) for row in rows]
    assert len(scores) == count + 1
    assert max(scores) > 0.1
    np.testing.assert_allclose(scores, np.array(expected, float), rtol=0, atol=0.01)


@pytest.mark.parametrize("kept", [1, 91, 146])
def test_a_truncated_frame_fails_after_the_whole_ones_are_scored(kept):
    frames = noise(3, 13, 7)
    video = with_chroma(frames, CHROMA["yuv420p"])[: 2 * 147 + kept]
    done = score("-", "13x7", "yuv420p", input=video, status=1)
    assert f"standard input: frame 2 ends after {kept} of its 147 bytes" in done.stderr
    assert done.stdout.splitlines() == expected_table(frames).splitlines()[:3]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent", "cannot open: No such file"), (".", "cannot read"), (os.devnull, "there are no")],
)
def test_a_file_without_frames_fails(path, cause):
    done = score(path, "4x4", status=1)
    assert f"motion: {path}: {cause}" in done.stderr
    assert not done.stdout


def test_a_reader_that_left_is_a_failure_and_not_a_signal():
    reader, writer = os.pipe()
    os.close(reader)
    done = score("-", "4x4", input=bytes(64), stdout=writer, status=1)
    os.close(writer)
    assert "standard output: cannot write" in done.stderr


def test_a_gpu_that_is_too_small_fails():
    """The test driver's GPU has 2 GiB, and these frames need 3."""
    folder = Path(os.environ["VOISIN_BIN"]).parents[1] / "test-driver"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("the test driver is not built: it needs VOISIN_TESTS and nvcc")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    done = motion("-", "32768x32768", "--device", "cuda:0", input=b"", env=environment, status=1)
    assert done.stderr.startswith("motion: cuda:0: out of memory")


def test_an_absent_device_fails():
    done = motion("-", "4x4", "--device", "cuda:999", input=bytes(24), status=1)
    assert done.stderr.startswith("motion: cuda")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "size are needed"),
        ("-", "size are needed"),
        ("- 4x4 more", "'more' is one argument too many"),
        ("- 4x4 --fast", "no option '--fast'"),
        ("- 4x4 --format", "--format needs a value"),
        ("- 4x4 --format yuv420p10le", "not 'yuv420p10le'"),
        ("- 4x4 --device abacus", "abacus"),
        *[
            (f"- {size}", f"not '{size}'")
            for size in ["4", "4x", "x4", "0x4", "4x-4", "4x+4", "4x4x4", "32769x1", "1x4294967297"]
        ],
    ],
)
def test_bad_usage_says_why(arguments, cause):
    done = motion(*arguments.split(), input=b"", status=2)
    assert cause in done.stderr
    assert "Usage: motion" in done.stderr


def test_help_names_every_format():
    text = motion("--help").stdout.decode()
    assert [layout for layout in CHROMA if layout not in text] == []
