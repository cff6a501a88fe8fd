"""The programs on a GPU that another process has nearly filled.

That process is pytest, so nothing else may use the GPU while these run.
"""

import contextlib
import ctypes
import subprocess

import numpy as np
import pytest
from motion import expected_table, motion_command, noise
from oracle import assert_exact
from support import DEVICE, command, random_rows

pytestmark = pytest.mark.skipif(
    not DEVICE.startswith("cuda"), reason="VOISIN_TEST_DEVICE is not a CUDA device"
)

MIB = 1 << 20
PAGE = 2 * MIB
ENOUGH = 3000
RESULTS = ("-o", "ids.npy", "--distances", "distances.npy")


@pytest.fixture(scope="module", params=[700, 1000, ENOUGH])
def free_mib(request):
    """Holds all of the GPU's memory but this much."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        assert getattr(driver, name)(*arguments) == 0, name

    def free_bytes():
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    gpu, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(gpu), int(DEVICE.partition(":")[2] or 0))
    with contextlib.ExitStack() as undo:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu)
        undo.callback(call, "cuDevicePrimaryCtxRelease_v2", gpu)
        call("cuCtxPushCurrent_v2", context)
        undo.callback(call, "cuCtxPopCurrent_v2", ctypes.byref(context))
        wanted = request.param * MIB
        if free_bytes() < wanted:
            pytest.skip(f"the GPU has less than {request.param} MiB free")
        while (excess := free_bytes() - wanted) > 0:
            size, address = min(excess + -excess % PAGE, 4096 * MIB), ctypes.c_uint64()
            call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
            undo.callback(call, "cuMemFree_v2", address)
        assert wanted - 2 * PAGE <= free_bytes() <= wanted
        yield request.param


@pytest.fixture(scope="module")
def large_job(tmp_path_factory):
    """3,200 MiB of rows, their queries, and every distance, which float32 holds exactly."""
    folder = tmp_path_factory.mktemp("large")
    rng = np.random.default_rng(0)
    queries = rng.integers(0, 16, (16, 1024)).astype(np.float32)
    base = np.lib.format.open_memmap(folder / "base.npy", "w+", np.float32, (819_200, 1024))
    distances = []
    for rows in np.split(base, 200):
        rows[:] = rng.integers(0, 256, rows.shape, np.uint8) >> 4
        distances.append(np.einsum("ij,ij->i", rows, rows) - 2 * queries @ rows.T)
    np.save(folder / "queries.npy", queries)
    yield folder, np.hstack(distances) + (queries**2).sum(axis=1, keepdims=True)
    (folder / "base.npy").unlink()


def attempt(arguments, must_work):
    """The program's output, or None if it said that memory ran out."""
    done = subprocess.run([*arguments, "--device", DEVICE], capture_output=True, timeout=120)
    message = done.stderr.decode()
    print(f"exit status {done.returncode}", message)
    assert done.returncode in ([0] if must_work else [0, 1]), message
    if done.returncode == 0:
        return done.stdout
    assert "out of memory" in message
    return None


def test_ten_thousand_points_are_always_searched(free_mib):
    points = random_rows(10_000, 3)
    np.save("points.npy", points)
    attempt(command("search", "points.npy", "-k", 6, *RESULTS), must_work=True)
    assert_exact((np.load("ids.npy"), np.load("distances.npy")), points)


def test_rows_that_do_not_fit_stream_through_or_fail_cleanly(free_mib, large_job):
    folder, distances = large_job
    search = command("search", folder / "base.npy", folder / "queries.npy", "-k", 10, *RESULTS)
    if attempt(search, must_work=free_mib == ENOUGH) is not None:
        ids = np.argsort(distances, kind="stable")[:, :10]
        np.testing.assert_array_equal(np.load("ids.npy"), ids)
        np.testing.assert_array_equal(
            np.load("distances.npy"), np.take_along_axis(distances, ids, 1)
        )


def test_motion_in_4k_is_right_or_fails_cleanly(free_mib):
    frames = noise(2, 4096, 2160)
    frames.tofile("video.raw")
    arguments = motion_command("video.raw", "4096x2160", "--format", "gray")
    table = attempt(arguments, must_work=free_mib == ENOUGH)
    assert table is None or table == expected_table(frames)
