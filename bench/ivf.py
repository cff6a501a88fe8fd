"""Times building and searching an IVF index, beside faiss-cpu on the CPU, with each one's recall.

    python bench/ivf.py --device cuda:0 --queries 10000 1
    python bench/ivf.py --device cpu --queries 2000 --nprobe 32 48 64

Times are taken as in exact.py. Building is training and adding, from rows on the device.
"""

import argparse
import itertools
import time
from functools import partial

from binding import Device
from oracle import Oracle
from timing import faiss_peer, milliseconds, option_parser
from workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="descriptors")
    parser.add_argument("--index", default="IVF1024,Flat")
    parser.add_argument("--queries", type=int, nargs="+", default=[2000], help="batch sizes")
    parser.add_argument("--nprobe", type=int, nargs="+", default=[64])
    parser.add_argument("-k", type=int, default=10)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    workload, k = WORKLOADS[options.workload], options.k
    device = Device(options.library, options.device, options.threads)
    base = workload.make(options.rows, 0)
    queries = workload.make(max(10_000, *options.queries), 1)
    checked = queries[: options.checked]
    oracle = Oracle(base, checked, workload.metric, k)
    print(f"{options.index}, {options.workload}, {base.shape}, on {device.description}")
    peer = faiss_peer(device.name, options.threads, base.shape[1], options.index, workload.metric)

    build = partial(device.index, device.upload(base), workload.metric, options.index)
    ours = milliseconds(lambda: device.release(build()), options.seconds)
    line = f"train and add: {ours:.2f} ms"
    if peer:
        start = time.perf_counter()
        peer.train(base)
        peer.add(base)
        theirs = 1000 * (time.perf_counter() - start)
        line += f"; faiss {theirs:.0f} ms in one run; ratio {theirs / ours:.2f}"
    print(line)

    before = device.memory_used()
    index = build()
    print(f"at rest: {(device.memory_used() - before) / base.nbytes:.3f} times the rows")
    print(" nprobe  queries  voisin ms  recall" + ("   faiss ms  recall  ratio" if peer else ""))
    for nprobe, count in itertools.product(options.nprobe, options.queries):
        search, fetch_ids = device.prepare_search(index, checked, k, nprobe)
        search()
        recall = oracle.share_found(fetch_ids())
        search, _ = device.prepare_search(index, queries[:count], k, nprobe)
        ours = milliseconds(search, options.seconds)
        line = f"{nprobe:7} {count:8} {ours:10.3f} {recall:7.4f}"
        if peer:
            peer.nprobe = nprobe
            theirs = milliseconds(partial(peer.search, queries[:count], k), options.seconds)
            recall = oracle.share_found(peer.search(checked, k)[1])
            line += f" {theirs:10.3f} {recall:7.4f} {theirs / ours:6.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
