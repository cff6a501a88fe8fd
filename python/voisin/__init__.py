"""Nearest-neighbour search that is a good neighbour on the GPU.

Arrays may be NumPy's, PyTorch's, CuPy's or JAX's, and results come back as the kind that went in,
on its device. Importing this package starts no GPU driver and imports no framework.
`voisin.faiss` has FAISS's interface, and `voisin.dask` spreads an index over a cluster.
"""

from voisin import _native
from voisin._audit import Report, audit
from voisin._devices import DeviceInfo, devices, get_threads, set_threads
from voisin._errors import (
    DeviceError,
    Error,
    FileError,
    FormatError,
    InvalidError,
    OutOfMemoryError,
    UnsupportedError,
)
from voisin._files import read_vectors
from voisin._index import Index, load
from voisin._search import KMeans, kmeans, knn

__version__ = _native.version

__all__ = [
    "DeviceError",
    "DeviceInfo",
    "Error",
    "FileError",
    "FormatError",
    "Index",
    "InvalidError",
    "KMeans",
    "OutOfMemoryError",
    "Report",
    "UnsupportedError",
    "audit",
    "devices",
    "get_threads",
    "kmeans",
    "knn",
    "load",
    "read_vectors",
    "set_threads",
]

# Pickles and tracebacks name a class by its module, which has to be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
