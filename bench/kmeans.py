"""Times k-means on the descriptors, and works out its error again in float64.

    python bench/kmeans.py --device cuda:0

Times are taken as in exact.py, with the points, centroids and labels on the device.
"""

import sys
from functools import partial

import numpy as np
from binding import Device
from oracle import Oracle
from timing import milliseconds, option_parser
from workloads import WORKLOADS


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("-k", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    device = Device(options.library, options.device, options.threads)
    points = WORKLOADS["descriptors"].make(options.rows, 0)
    centroids = np.zeros((options.k, points.shape[1]), np.float32)
    labels = np.zeros((len(points), 1), np.int64)
    kept_centroids, kept_labels = device.upload(centroids), device.upload(labels)
    run = partial(device.kmeans, device.upload(points), kept_centroids, kept_labels, options.rounds)
    taken = milliseconds(run, options.seconds)

    device.download(kept_centroids, centroids)
    device.download(kept_labels, labels)
    error = ((points - centroids[labels[:, 0]]).astype(np.float64) ** 2).sum(axis=1).mean()
    nearest = Oracle(centroids, points[: options.checked], "l2", 1).recall(labels)
    print(f"{points.shape}, {options.k} centroids, {options.rounds} rounds, {device.description}")
    print(f"{taken:.2f} ms; mean squared error {error:.3f}; labels that are nearest {nearest:.6f}")
    return 0 if nearest == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
