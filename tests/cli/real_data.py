"""Where the public data sets are."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

DATA = Path(os.environ.get("VOISIN_TEST_DATA", ROOT.parent / "shared/data")).resolve()
FASHION_MNIST = Path(
    os.environ.get("VOISIN_TEST_FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
).resolve()

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent; set VOISIN_TEST_DATA")
needs_fashion_mnist = pytest.mark.skipif(
    not FASHION_MNIST.is_dir(), reason=f"{FASHION_MNIST} is absent; set VOISIN_TEST_FASHION_MNIST"
)


def fashion_images(part):
    with gzip.open(FASHION_MNIST / f"{part}-images-idx3-ubyte.gz") as file:
        return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
