"""A graph on a CPU beside SymphonyQG and hnswlib, with one query a call. Or its build on a GPU.

    python bench/graph.py words.npy:ip fashion.npy:l2 --keep build/peers --chart graph.svg
    python bench/graph.py descriptors text.npy:ip --device cuda:0

In a file, the first 10,000 rows are held out, and 1,000 of them are the queries. The peers are
PyPI's rabitqlib and hnswlib, and are left out if they are not installed. On a CPU everything runs
on one thread, the libraries take turns, and times are that thread's. A GPU needs PyTorch.
"""

import argparse
import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import workloads
from charts import STYLE, label_log_axis, new_figure
from contender import installed
from numpy.typing import NDArray

import voisin

HELD_OUT, QUERIES, K, DEGREE = 10_000, 1000, 10, 32
RECALLS = (0.95, 0.99)
LAST_RECALL = 0.992
EFFORTS = sorted({round(K * 2 ** (step / 4)) for step in range(34)})

Rows = NDArray[np.float32]
Search = Callable[[Rows], Any]


class Built(NamedTuple):
    seconds: float
    search_with: Callable[[int], Search]


class Data(NamedTuple):
    name: str
    base: Rows
    queries: Rows
    metric: Any


def load(name: str) -> Data:
    path, _, metric = name.partition(":")
    rows = (
        workloads.descriptors(1_000_000 + HELD_OUT, 0) if name == "descriptors" else np.load(path)
    )
    rows = rows.astype(np.float32, copy=False)
    return Data(Path(path).stem, rows[HELD_OUT:], rows[:QUERIES], metric or "l2")


def thread_seconds(call: Callable[[], Any]) -> float:
    start = time.thread_time()
    call()
    return time.thread_time() - start


def build_once(file: Path | None, build: Callable[[], Any], save: Callable[[str], Any]) -> float:
    """The seconds of a peer's build, which is skipped if an earlier run has kept it in `file`."""
    if file and file.with_suffix(".seconds").exists():
        return float(file.with_suffix(".seconds").read_text())
    seconds = thread_seconds(build)
    if file:
        save(str(file))
        file.with_suffix(".seconds").write_text(str(seconds))
    return seconds


def ours(data: Data, _: Path | None) -> Built:
    index = voisin.Index(data.base.shape[1], f"Graph{DEGREE}", data.metric, device="cpu")
    seconds = thread_seconds(partial(index.add, data.base))
    return Built(seconds, lambda ef: lambda query: index.search(query, K, ef=ef)[1])


def symphony(data: Data, file: Path | None) -> Built:
    """It is made for l2, which gives unit rows the same neighbours as the inner product."""
    kind = importlib.import_module("rabitqlib").SymqgIndex
    unit = np.allclose(np.linalg.norm(data.base[:QUERIES], axis=1), 1, atol=1e-3)
    metric = "l2" if unit else data.metric
    index = kind(data.base.shape[1], max_degree=DEGREE, nbits=32, metric=metric, seed=1)
    seconds = build_once(file, partial(index.add, data.base, num_threads=1), index.save)
    index = kind.load(str(file)) if file else index
    return Built(seconds, lambda ef: lambda query: index.search(query, K, ef, num_threads=1)[0])


def hnsw(data: Data, file: Path | None) -> Built:
    make = partial(importlib.import_module("hnswlib").Index, data.metric, data.base.shape[1])
    index = make()
    index.init_index(len(data.base), M=DEGREE, ef_construction=200)
    seconds = build_once(file, partial(index.add_items, data.base, num_threads=1), index.save_index)
    if file:
        index = make()
        index.load_index(str(file))

    def search_with(ef: int) -> Search:
        index.set_ef(ef)
        return lambda query: index.knn_query(query, K, num_threads=1)[0]

    return Built(seconds, search_with)


LIBRARIES = {
    "Voisin": ("voisin", ours),
    "SymphonyQG": ("rabitqlib", symphony),
    "hnswlib": ("hnswlib", hnsw),
}


def keys(data: Data, ids: Any) -> Any:
    """The float64 distances, or minus the similarities, of each query's rows."""
    rows, each = data.base[ids].astype(np.float64), data.queries[:, None].astype(np.float64)
    return ((rows - each) ** 2).sum(2) if data.metric == "l2" else -(rows * each).sum(2)


def recall_meter(data: Data) -> Callable[[Any], float]:
    """A row that ties with the true k-th counts as found."""
    truth = voisin.knn(data.base, data.queries, K, metric=data.metric)[1]
    worst = keys(data, truth).max(1, keepdims=True)
    return lambda ids: float((keys(data, ids) <= worst).mean())


def trace(data: Data, built: dict[str, Built], turns: int) -> dict[str, list[tuple[float, float]]]:
    """Each library's recall and queries a second at rising efforts, in the best of some turns."""
    recall_of = recall_meter(data)
    singles = [query[None] for query in data.queries]
    recalls: dict[tuple[int, str], float] = {}
    for name, one in built.items():
        for ef in EFFORTS:
            recalls[ef, name] = recall_of(one.search_with(ef)(data.queries))
            if recalls[ef, name] >= LAST_RECALL:
                break
    rates = dict.fromkeys(sorted(recalls, key=recalls.__getitem__), 0.0)
    for _ in range(turns):
        for ef, name in rates:
            calls = map(built[name].search_with(ef), singles)
            rates[ef, name] = max(rates[ef, name], QUERIES / thread_seconds(partial(list, calls)))
    return {name: [(recalls[at], rates[at]) for at in rates if at[1] == name] for name in built}


def compare(data: Data, args: argparse.Namespace) -> dict[str, list[tuple[float, float]]]:
    built = {
        name: build(data, args.keep / f"{data.name}-{module}.index" if args.keep else None)
        for name, (module, build) in LIBRARIES.items()
        if importlib.util.find_spec(module)
    }
    curves = trace(data, built, args.turns)
    for name, curve in curves.items():
        recalls, rates = np.array(curve).T
        speeds = np.exp(np.interp(RECALLS, recalls, np.log(rates), right=np.nan))
        reached = ", ".join(f"{s:,.0f} at {r}" for s, r in zip(speeds, RECALLS, strict=True))
        print(f"{data.name}, {name}: built in {built[name].seconds:.1f} s; a second, {reached}")
    return curves


def draw(charts: dict[str, dict[str, list[tuple[float, float]]]], file: Path) -> None:
    with installed("matplotlib").rc_context(STYLE):
        figure = new_figure(4 * len(charts), 3.4)
        plots = figure.subplots(1, len(charts), squeeze=False)[0]
        for plot, (title, curves) in zip(plots, charts.items(), strict=True):
            for name, curve in curves.items():
                shown = [point for point in curve if point[0] >= 0.85]
                plot.semilogy(*zip(*shown, strict=True), ".-", label=name)
            plot.set(title=title, xlabel="Recall", ylabel="Queries a second, one a call")
            label_log_axis(plot.yaxis)
            plot.grid(alpha=0.3, which="both")
            plot.legend()
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def build_on_gpu(data: Data, device: str, turns: int) -> None:
    """The rows start on a CUDA GPU, or on the host for Vulkan. The first build is a warm-up."""
    rows = data.base
    if device.startswith("cuda"):
        rows = installed("torch").from_numpy(rows).to(device)
    times = []
    for _ in range(turns + 1):
        index = voisin.Index(rows.shape[1], f"Graph{DEGREE}", data.metric, device=device)
        start = time.perf_counter()
        index.add(rows)
        times.append(time.perf_counter() - start)
    served, recall_of = index.copy("cpu"), recall_meter(data)
    found = (f"{recall_of(served.search(data.queries, K, ef=ef)[1]):.3f}" for ef in (32, 128))
    print(
        f"{data.name}: built in {1000 * statistics.median(times[1:]):.0f} ms; on a CPU, the recall "
        f"with ef = 32 and 128 is {' and '.join(found)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", help="descriptors, or FILE.npy:METRIC")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--turns", type=int, default=3, help="of each timing (3)")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' indexes")
    parser.add_argument("--chart", type=Path, help="an SVG file of recall against speed")
    args = parser.parse_args()
    if args.device != "cpu":
        for name in args.data:
            build_on_gpu(load(name), args.device, args.turns)
        return
    voisin.set_threads(1)
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    charts = {data.name: compare(data, args) for data in map(load, args.data)}
    if args.chart:
        draw(charts, args.chart)


if __name__ == "__main__":
    main()
