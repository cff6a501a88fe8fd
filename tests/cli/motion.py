"""Runs examples/motion, and computes what it should print with NumPy alone."""

import os
import subprocess
from pathlib import Path

import numpy as np

TAPS = (3571, 16004, 26386, 16004, 3571)


def motion_command(*arguments):
    return [str(Path(os.environ["VOISIN_BIN"]).with_name("motion")), *map(str, arguments)]


def motion(*arguments, status=0, **options):
    """Runs the program, and checks its exit status."""
    options.setdefault("stdout", subprocess.PIPE)
    done = subprocess.run(motion_command(*arguments), stderr=subprocess.PIPE, **options)
    done.stderr = done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert "Sanitizer" not in done.stderr
    assert "runtime error" not in done.stderr
    return done


def convolve_down(image):
    """The edge row is repeated below the image, and not above it."""
    below = np.pad(image, [(0, 2), (0, 0)], "symmetric")
    padded = np.pad(below, [(2, 0), (0, 0)], "reflect")
    return sum(tap * padded[i : i + len(image)] for i, tap in enumerate(TAPS))


def blur(luma):
    down = (convolve_down(luma.astype(np.int64)) + 128) >> 8
    return (convolve_down(down.T).T + 32768) >> 16


def expected_table(frames):
    """The exact text for frames of luma."""
    blurred = [blur(luma) for luma in frames]
    sums = [0, *(int(abs(blurred[i] - blurred[i - 1]).sum()) for i in range(1, len(frames)))]
    scores = [total / 256 / frames[0].size for total in sums]
    lines = [f"{frame},{score:.6f}\n" for frame, score in enumerate(scores)]
    return f"frame,score\n{''.join(lines)}mean,{sum(scores) / len(scores):.6f}\n".encode()


def noise(count, width, height):
    return np.random.default_rng(width).integers(0, 256, (count, height, width), np.uint8)
