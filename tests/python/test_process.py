"""What the package does to the process around it: imports, threads, signals, forks and exit."""

import concurrent.futures
import ctypes
import ctypes.util
import platform
import sysconfig

import pytest

import voisin

from .reference import DEVICE, assert_same, nearest, rows, run_script


def test_importing_and_cpu_use_load_no_driver_and_no_framework():
    run_script("""
        import os, sys, threading
        before = dict(os.environ)
        import voisin, voisin.faiss as faiss
        faiss.StandardGpuResources()
        faiss.IndexFlatL2(2).add([[1, 2]])
        with voisin.audit():
            voisin.knn([[1, 2]], k=1)
        maps = open("/proc/self/maps").read()
        assert "libcuda" not in maps and "libvulkan" not in maps
        assert not {"torch", "cupy", "jax", "dask", "tqdm", "faiss"} & set(sys.modules)
        assert threading.active_count() == 1 and dict(os.environ) == before
    """)


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="there is no GIL")
def test_other_threads_run_during_a_call():
    run_script("""
        import sys, threading
        import numpy as np
        import voisin
        voisin.set_threads(1)  # Many cores would end the call within a few ticks.
        x = np.random.default_rng(0).random((20_000, 64), np.float32)
        index = voisin.Index(64, device="cpu")
        index.add(x)
        ticks, stop = [0], threading.Event()

        def tick():
            while not stop.wait(0.001):
                ticks[0] += 1

        sys.setswitchinterval(100)  # No thread is made to give up the GIL.
        threading.Thread(target=tick, daemon=True).start()
        before = ticks[0]
        index.search(x[:6000], 10)
        during = ticks[0] - before
        stop.set()
        assert during >= 5
    """)


def test_threads_search_beside_adds_that_report_progress():
    base, queries = rows(400), rows(5)
    index = voisin.Index(8, device=DEVICE)
    index.add(base)

    def work(number):
        if number % 4 == 0:
            return index.add(base + 1000, progress=lambda done: None)
        return assert_same(index.search(queries, 3), nearest(base, queries, 3))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40), timeout=60))
    assert len(index) == 11 * 400


@pytest.mark.parametrize(
    "call",
    [
        "voisin.knn(x, k=1, device='cpu')",
        "index.search(x, 1)",
        "index.search_radius(x, 0.0)",
        "voisin.kmeans(x[:20_000], 1000, restarts=1_000_000)",
    ],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(call):
    run_script(f"""
        import os, signal, threading, time
        import numpy as np
        import voisin
        signal.signal(signal.SIGINT, signal.default_int_handler)
        voisin.set_threads(1)
        x = np.random.default_rng(0).random((1_000_000, 16), np.float32)
        index = voisin.Index(16)
        index.add(x[:500_000])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        try:
            {call}
        except KeyboardInterrupt:
            assert time.monotonic() - start < 15
            assert index.search(x[7:8], 1)[1] == 7
        else:
            raise SystemExit("it ran to its end")
    """)


def test_ctrl_c_stops_a_tree_search_whose_queries_each_visit_every_point():
    run_script(f"""
        import os, signal, threading, time
        import numpy as np
        import voisin
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sphere = np.random.default_rng(0).standard_normal((600_000, 3))
        sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
        index = voisin.Index(3, device={DEVICE!r})
        index.add(sphere)
        reports = []
        def report(done):
            if not reports:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            reports.append(done)
        try:
            index.search(sphere * 1e-6, 3, progress=report)
        except KeyboardInterrupt:
            assert reports and reports[-1] < 0.05  # It stopped within its first batch.
            assert index.search(sphere[7:8], 1)[1] == 7
        else:
            raise SystemExit("it ran to its end")
    """)


@pytest.mark.parametrize("call", ["index.reset()", "index.remove([0])", "index.add(x)"])
def test_ctrl_c_is_heard_while_a_change_waits_for_a_search(call):
    run_script(f"""
        import os, signal, threading
        import numpy as np
        import voisin
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.ones((9, 4), np.float32)
        index = voisin.Index(4)
        index.add(x)
        inside, go_on = threading.Event(), threading.Event()
        hold = lambda done: (inside.set(), go_on.wait())
        threading.Thread(target=lambda: index.search(x, progress=hold), daemon=True).start()
        inside.wait()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            assert len(index) == 9
            go_on.set()
            index.add(x)
        else:
            raise SystemExit("it did not wait")
    """)


def test_a_handler_for_ctrl_c_is_refused_the_index_of_the_call_that_polls_for_it():
    run_script("""
        import os, signal, threading
        import numpy as np
        import voisin
        x = np.ones((9, 4), np.float32)
        index, other = voisin.Index(4), voisin.Index(4)
        index.add(x)
        signal.signal(signal.SIGINT, lambda *_: (other.add(x), index.add(x)))
        inside, go_on = threading.Event(), threading.Event()
        hold = lambda done: (inside.set(), go_on.wait())
        threading.Thread(target=lambda: index.search(x, progress=hold), daemon=True).start()
        inside.wait()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.remove([0])
        except RuntimeError as error:
            assert "signal handler" in str(error) and len(index) == len(other) == 9
            go_on.set()
        else:
            raise SystemExit("it did not wait")
    """)


@pytest.mark.parametrize("held", ["search", "add", "first add"])
def test_a_child_forked_during_another_threads_call_works_or_gets_an_error(held):
    run_script(f"""
        import os, threading, warnings
        import numpy as np
        import voisin
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.eye(4, dtype=np.float32)
        index = voisin.Index(4)
        if {held!r} != "first add":
            index.add(x)
        inside, go_on = threading.Event(), threading.Event()
        hold = lambda done: (inside.set(), go_on.wait())
        call = index.search if {held!r} == "search" else index.add
        thread = threading.Thread(target=lambda: call(x, progress=hold))
        thread.start()
        inside.wait()
        if os.fork() == 0:
            try:
                index.add(2 * x)
                works = index.search(2 * x, 1)[1].ravel().tolist() == [4, 5, 6, 7]
                del index, call
                os._exit(0 if works else 1)
            except voisin.InvalidError as error:
                os._exit(7 if "forked" in str(error) else 1)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == (0 if {held!r} == "search" else 7)
        go_on.set()
        thread.join()
    """)


def test_omp_num_threads_is_the_default_and_set_threads_overrides_it(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    run_script("""
        import os
        import voisin
        assert voisin.get_threads() == 1
        voisin.set_threads(2)
        assert voisin.get_threads() == min(2, len(os.sched_getaffinity(0)))
        voisin.set_threads(None)
        assert voisin.get_threads() == 1
    """)


def test_another_signals_handler_runs_after_the_call_and_may_save_the_index():
    run_script("""
        import signal
        import numpy as np
        import voisin
        voisin.set_threads(1)
        x = np.random.default_rng(0).random((30_000, 64), np.float32)
        index = voisin.Index(64)
        index.add(x)
        signal.signal(signal.SIGALRM, lambda *_: index.save("checkpoint"))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        index.search(x, 5)
        assert len(voisin.load("checkpoint")) == len(x)
    """)


def test_progress_reaches_a_function_whose_exception_stops_the_call():
    seen = []
    voisin.kmeans(rows(500), 5, rounds=8, device=DEVICE, progress=seen.append)
    assert len(seen) > 2
    assert seen == sorted(seen)
    assert 0 <= seen[0] < seen[-1] == 1

    index = voisin.Index(8, "IVF5,Flat", device=DEVICE)
    with pytest.raises(ZeroDivisionError):
        index.train(rows(500), progress=lambda done: 1 / 0)
    assert not index.trained


def test_a_callback_that_uses_its_own_index_is_refused_and_does_not_hang():
    index = voisin.Index(8, device="cpu")
    with pytest.raises(RuntimeError, match="callback"):
        index.search(rows(5), 1, progress=lambda done: index.add(rows(1)))


def test_progress_true_shows_a_bar(capsys):
    voisin.knn(rows(100), k=1, progress=True)
    assert "searching: 100%" in capsys.readouterr().err


def test_the_thread_limit_reaches_indexes_that_exist():
    run_script("""
        import os
        import numpy as np
        import voisin
        x = np.random.default_rng(0).random((5000, 16), np.float32)
        threads = lambda: len(os.listdir("/proc/self/task"))
        index, before = voisin.Index(16), threads()
        voisin.set_threads(1)
        index.add(x)
        index.search(x, 1)
        assert (threads(), voisin.get_threads()) == (before, 1)
        voisin.set_threads(None)
        index.search(x, 1)
        assert voisin.get_threads() == len(os.sched_getaffinity(0))
        assert threads() > before or voisin.get_threads() == 1
    """)


def test_ever_new_budgets_do_not_pile_up_devices():
    base = rows(3000)

    def handles_after(budgets):
        for budget in budgets:
            voisin.knn(base, k=1, device=DEVICE, memory=2**26 + budget)
        return len(voisin._devices._opened)

    before = handles_after(range(12))
    assert handles_after(range(12, 24)) <= before


def test_a_cpu_index_works_on_both_sides_of_a_fork():
    run_script("""
        import multiprocessing, warnings
        import numpy as np
        import voisin
        warnings.simplefilter("ignore", DeprecationWarning)  # Of any fork beside threads.
        x = np.random.default_rng(0).random((5000, 16), np.float32)
        index = voisin.Index(16)
        index.add(x)
        def find(first):
            return index.search(x[first:first + 500], 1)[1][:, 0].tolist()
        find(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert sum(pool.map(find, [0, 500]), []) + find(1000) == list(range(1500))
    """)


def test_exit_is_clean_with_a_thread_inside_a_call():
    run_script(
        """
        import sys, threading
        import numpy as np
        import voisin
        x = np.random.default_rng(0).random((3000, 16), np.float32)
        index, started = voisin.Index(16, device=sys.argv[1]), threading.Event()
        index.add(x)
        index.cycle = index
        def search():
            while True:
                index.search(x, 5, progress=lambda done: started.set())
        threading.Thread(target=search, daemon=True).start()
        started.wait()
        """,
        DEVICE,
    )


def test_the_audit_names_a_change_and_sees_none_of_voisins():
    with voisin.audit() as report:
        voisin.knn(rows(100), k=2, device=DEVICE)
    assert report.changes == []
    assert str(report).startswith("no change")

    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    toward_zero = 0xC00 if platform.machine() == "x86_64" else 0xC00000
    try:
        with voisin.audit() as report:
            assert libm.fesetround(toward_zero) == 0
    finally:
        libm.fesetround(0)
    assert any("round" in change for change in report.changes)
