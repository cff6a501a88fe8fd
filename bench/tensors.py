"""Whole rows on a CUDA GPU, through Python with PyTorch tensors: searching, building and adding.

    python bench/tensors.py descriptors embeddings text.npy:ip sift.npy:l2

In a file, the first 10,000 rows are the queries. The voisin package and PyTorch must be installed.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from codes import QUERIES, finished, keys, load
from timing import milliseconds

import voisin

MATCHES = 27  # For each query of a radius search, on average.
RECALL = 0.99
NPROBES = [8, 16, 24, 32, 48, 64, 96, 128, 192, 256]


def build(base: Any, spec: str, metric: Any) -> voisin.Index:
    index = voisin.Index(base.shape[1], spec, metric=metric, device="cuda:0")
    index.train(base)
    index.add(base)
    return index


def measure(name: str, seconds: float) -> None:
    rows, metric = load(name)
    queries, base = rows[:QUERIES], rows[QUERIES:]

    def report(case: str, call: Callable[[], Any]) -> None:
        finished(call)
        print(
            f"{name}, {case}: {milliseconds(partial(finished, call), seconds):.3g} ms", flush=True
        )

    flat = build(base, "Flat", metric)
    report("exact", partial(flat.search, queries, 10))
    report("exact, 1 query", partial(flat.search, queries[:1], 10))

    distances, ids = flat.search(queries, 1000)
    radius = float(distances.flatten().sort(descending=metric != "l2").values[MATCHES * QUERIES])
    if radius:  # Otherwise the queries have more copies than that among the rows.
        within = partial(flat.search_radius, queries, radius)
        report(f"radius, {len(within()[2]) / QUERIES:.0f} matches a query", within)

    tenth = keys(base, queries, ids[:, 9:10], metric)
    lists = build(base, "IVF1024,Flat", metric)
    for nprobe in NPROBES:
        search = partial(lists.search, queries, 10, nprobe=nprobe)
        found = keys(base, queries, search()[1], metric) <= tenth + 1e-7 * tenth.abs()
        if (recall := float(torch.mean(found.double()))) >= RECALL:
            report(f"IVF1024, nprobe {nprobe}, recall {recall:.4f}", search)
            break

    report("IVF4096, train and add", partial(build, base, "IVF4096,Flat", metric))
    on_host = base.cpu().numpy()
    report(f"add {on_host.nbytes / 1e9:.1f} GB from NumPy", partial(build, on_host, "Flat", metric))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sets", nargs="+", help="descriptors, embeddings, or FILE.npy:METRIC")
    parser.add_argument("--seconds", type=float, default=0.3, help="to spend on each timing")
    options = parser.parse_args()
    for name in options.sets:
        measure(name, options.seconds)


if __name__ == "__main__":
    main()
