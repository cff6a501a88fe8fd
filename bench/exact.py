"""Times exact search, beside faiss-cpu on the CPU, and checks every answer that it times.

    python bench/exact.py --device cuda:0 --queries 10000 100 1
    python bench/exact.py --device cpu --queries 2000 1

A time is the median wall clock of a whole search after two warm-ups, with the queries and results
on the device and the final wait included.
"""

import argparse
import itertools
import sys
from functools import partial

from binding import Device
from oracle import Oracle
from timing import faiss_peer, milliseconds, option_parser
from workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="descriptors")
    parser.add_argument("--queries", type=int, nargs="+", default=[2000], help="batch sizes")
    parser.add_argument("-k", type=int, nargs="+", default=[10])
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    workload = WORKLOADS[options.workload]
    device = Device(options.library, options.device, options.threads)
    base = workload.make(options.rows, 0)
    queries = workload.make(max(10_000, *options.queries), 1)
    checked = queries[: min(options.checked, max(options.queries))]
    oracle = Oracle(base, checked, workload.metric, max(options.k))
    index = device.index(device.upload(base), workload.metric)
    print(f"{options.workload}, {len(base)} x {base.shape[1]}, on {device.description}")
    peer = faiss_peer(device.name, options.threads, base.shape[1], "Flat", workload.metric)
    if peer:
        peer.add(base)

    print(" queries      k  voisin ms   recall" + ("   faiss ms   recall  ratio" if peer else ""))
    exact = True
    for count, k in itertools.product(options.queries, options.k):
        search, fetch_ids = device.prepare_search(index, queries[:count], k)
        ours = milliseconds(search, options.seconds)
        recall = oracle.recall(fetch_ids())
        exact &= recall == 1
        line = f"{count:8} {k:6} {ours:10.3f} {recall:8.6f}"
        if peer:
            peer_search = partial(peer.search, queries[:count], k)
            theirs = milliseconds(peer_search, options.seconds)
            line += f" {theirs:10.3f} {oracle.recall(peer_search()[1]):8.6f} {theirs / ours:6.2f}"
        print(line, flush=True)
    if not exact:
        print("Voisin's results are not exact", file=sys.stderr)
    return 0 if exact else 1


if __name__ == "__main__":
    sys.exit(main())
