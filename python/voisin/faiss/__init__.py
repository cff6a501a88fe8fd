"""FAISS's interface on Voisin: `import voisin.faiss as faiss`.

docs/faiss.md says what works and what differs. For code that cannot be edited, see `install`.
"""

# An index of one kind has a `voisin.Index` as its core: see _index. One that is made of others has
# none: see _composite. Saved pickles name classes and functions in _base, _clustering, _ivf,
# _resources, _composite and _cloning, so keep those names.

import importlib
import os
import sys
from typing import TYPE_CHECKING

from voisin._errors import Error
from voisin.faiss import _base, _lacking, contrib
from voisin.faiss._base import (
    METRIC_INNER_PRODUCT,
    METRIC_L2,
    copy_array_to_vector,
    rev_swig_ptr,
    swig_ptr,
    vector_to_array,
)
from voisin.faiss._binary import (
    IndexBinary,
    IndexBinaryFlat,
    IndexBinaryHNSW,
    IndexBinaryIDMap,
    IndexBinaryIDMap2,
    IndexBinaryIVF,
    clone_binary_index,
    index_binary_factory,
    knn_hamming,
)
from voisin.faiss._cloning import (
    clone_index,
    index_cpu_to_all_gpus,
    index_cpu_to_gpu,
    index_cpu_to_gpu_multiple,
    index_cpu_to_gpu_multiple_py,
    index_cpu_to_gpus_list,
    index_gpu_to_cpu,
)
from voisin.faiss._clustering import Clustering, ClusteringParameters
from voisin.faiss._composite import (
    IndexPreTransform,
    IndexRefine,
    IndexRefineFlat,
    IndexRefineSearchParameters,
    SearchParametersPreTransform,
)
from voisin.faiss._factory import index_factory
from voisin.faiss._functions import (
    GpuParameterSpace,
    Int32Vector,
    Kmeans,
    ParameterSpace,
    downcast_index,
    extract_index_ivf,
    knn,
    knn_gpu,
    merge_into,
    normalize_L2,
    omp_get_max_threads,
    omp_set_num_threads,
    try_extract_index_ivf,
)
from voisin.faiss._gpu import (
    GpuIndex,
    GpuIndexBinaryFlat,
    GpuIndexFlat,
    GpuIndexFlatIP,
    GpuIndexFlatL2,
    GpuIndexIVF,
    GpuIndexIVFFlat,
    GpuIndexIVFPQ,
    GpuIndexIVFScalarQuantizer,
)
from voisin.faiss._hnsw import (
    HNSW,
    IndexHNSW,
    IndexHNSWFlat,
    IndexHNSWPQ,
    IndexHNSWSQ,
    SearchParametersHNSW,
)
from voisin.faiss._index import (
    Index,
    IndexFlat,
    IndexFlatCodes,
    IndexFlatIP,
    IndexFlatL2,
    IndexIDMap,
    IndexIDMap2,
)
from voisin.faiss._io import (
    IO_FLAG_MMAP,
    IO_FLAG_MMAP_IFC,
    IO_FLAG_READ_ONLY,
    BufferedIOReader,
    BufferedIOWriter,
    IOReader,
    IOWriter,
    PyCallbackIOReader,
    PyCallbackIOWriter,
    VectorIOReader,
    VectorIOWriter,
    deserialize_index,
    deserialize_index_binary,
    read_index,
    read_index_binary,
    read_VectorTransform,
    serialize_index,
    serialize_index_binary,
    write_index,
    write_index_binary,
    write_VectorTransform,
)
from voisin.faiss._ivf import (
    DirectMap,
    IndexIVF,
    IndexIVFFlat,
    IndexIVFInterface,
)
from voisin.faiss._ivf_codes import (
    IndexIVFPQ,
    IndexIVFPQFastScan,
    IndexIVFRaBitQ,
    IndexIVFRaBitQFastScan,
    IndexIVFScalarQuantizer,
    IVFPQSearchParameters,
    IVFRaBitQSearchParameters,
)
from voisin.faiss._quantizers import (
    IndexPQ,
    IndexPQFastScan,
    IndexRaBitQ,
    IndexRaBitQFastScan,
    IndexScalarQuantizer,
    ProductQuantizer,
    ScalarQuantizer,
)
from voisin.faiss._resources import (
    INDICES_32_BIT,
    INDICES_64_BIT,
    INDICES_CPU,
    INDICES_IVF,
    GpuClonerOptions,
    GpuIndexBinaryFlatConfig,
    GpuIndexConfig,
    GpuIndexFlatConfig,
    GpuIndexIVFConfig,
    GpuIndexIVFFlatConfig,
    GpuIndexIVFPQConfig,
    GpuIndexIVFScalarQuantizerConfig,
    GpuMultipleClonerOptions,
    GpuResourcesVector,
    MemorySpace_Device,
    StandardGpuResources,
    get_num_gpus,
)
from voisin.faiss._selectors import (
    IDSelector,
    IDSelectorAll,
    IDSelectorAnd,
    IDSelectorArray,
    IDSelectorBatch,
    IDSelectorBitmap,
    IDSelectorNot,
    IDSelectorOr,
    IDSelectorRange,
    IDSelectorXOr,
    PyCallbackIDSelector,
    SearchParameters,
    SearchParametersIVF,
)
from voisin.faiss._shards import IndexReplicas, IndexShards
from voisin.faiss._transforms import (
    CenteringTransform,
    LinearTransform,
    NormalizationTransform,
    OPQMatrix,
    PCAMatrix,
    RandomRotationMatrix,
    RemapDimensionsTransform,
    VectorTransform,
)

IVFSearchParameters = SearchParametersIVF
IndexProxy = IndexReplicas
IntVector = Int32Vector
downcast_IndexBinary = downcast_VectorTransform = downcast_index
vector_float_to_array = vector_to_array
swigfaiss = loader = sys.modules[__name__]

__version__ = "1.16.0"
"""The release of FAISS whose behaviour is followed."""

__all__ = [
    "HNSW",
    "INDICES_32_BIT",
    "INDICES_64_BIT",
    "INDICES_CPU",
    "INDICES_IVF",
    "IO_FLAG_MMAP",
    "IO_FLAG_MMAP_IFC",
    "IO_FLAG_READ_ONLY",
    "METRIC_INNER_PRODUCT",
    "METRIC_L2",
    "BufferedIOReader",
    "BufferedIOWriter",
    "CenteringTransform",
    "Clustering",
    "ClusteringParameters",
    "DirectMap",
    "GpuClonerOptions",
    "GpuIndex",
    "GpuIndexBinaryFlat",
    "GpuIndexBinaryFlatConfig",
    "GpuIndexConfig",
    "GpuIndexFlat",
    "GpuIndexFlatConfig",
    "GpuIndexFlatIP",
    "GpuIndexFlatL2",
    "GpuIndexIVF",
    "GpuIndexIVFConfig",
    "GpuIndexIVFFlat",
    "GpuIndexIVFFlatConfig",
    "GpuIndexIVFPQ",
    "GpuIndexIVFPQConfig",
    "GpuIndexIVFScalarQuantizer",
    "GpuIndexIVFScalarQuantizerConfig",
    "GpuMultipleClonerOptions",
    "GpuParameterSpace",
    "GpuResourcesVector",
    "IDSelector",
    "IDSelectorAll",
    "IDSelectorAnd",
    "IDSelectorArray",
    "IDSelectorBatch",
    "IDSelectorBitmap",
    "IDSelectorNot",
    "IDSelectorOr",
    "IDSelectorRange",
    "IDSelectorXOr",
    "IOReader",
    "IOWriter",
    "IVFPQSearchParameters",
    "IVFRaBitQSearchParameters",
    "IVFSearchParameters",
    "Index",
    "IndexBinary",
    "IndexBinaryFlat",
    "IndexBinaryHNSW",
    "IndexBinaryIDMap",
    "IndexBinaryIDMap2",
    "IndexBinaryIVF",
    "IndexFlat",
    "IndexFlatCodes",
    "IndexFlatIP",
    "IndexFlatL2",
    "IndexHNSW",
    "IndexHNSWFlat",
    "IndexHNSWPQ",
    "IndexHNSWSQ",
    "IndexIDMap",
    "IndexIDMap2",
    "IndexIVF",
    "IndexIVFFlat",
    "IndexIVFInterface",
    "IndexIVFPQ",
    "IndexIVFPQFastScan",
    "IndexIVFRaBitQ",
    "IndexIVFRaBitQFastScan",
    "IndexIVFScalarQuantizer",
    "IndexPQ",
    "IndexPQFastScan",
    "IndexPreTransform",
    "IndexProxy",
    "IndexRaBitQ",
    "IndexRaBitQFastScan",
    "IndexRefine",
    "IndexRefineFlat",
    "IndexRefineSearchParameters",
    "IndexReplicas",
    "IndexScalarQuantizer",
    "IndexShards",
    "Int32Vector",
    "IntVector",
    "Kmeans",
    "LinearTransform",
    "MemorySpace_Device",
    "NormalizationTransform",
    "OPQMatrix",
    "PCAMatrix",
    "ParameterSpace",
    "ProductQuantizer",
    "PyCallbackIDSelector",
    "PyCallbackIOReader",
    "PyCallbackIOWriter",
    "RandomRotationMatrix",
    "RemapDimensionsTransform",
    "ScalarQuantizer",
    "SearchParameters",
    "SearchParametersHNSW",
    "SearchParametersIVF",
    "SearchParametersPreTransform",
    "StandardGpuResources",
    "VectorIOReader",
    "VectorIOWriter",
    "VectorTransform",
    "clone_binary_index",
    "clone_index",
    "contrib",
    "copy_array_to_vector",
    "deserialize_index",
    "deserialize_index_binary",
    "downcast_IndexBinary",
    "downcast_VectorTransform",
    "downcast_index",
    "extract_index_ivf",
    "get_num_gpus",
    "index_binary_factory",
    "index_cpu_to_all_gpus",
    "index_cpu_to_gpu",
    "index_cpu_to_gpu_multiple",
    "index_cpu_to_gpu_multiple_py",
    "index_cpu_to_gpus_list",
    "index_factory",
    "index_gpu_to_cpu",
    "install",
    "knn",
    "knn_gpu",
    "knn_hamming",
    "merge_into",
    "normalize_L2",
    "omp_get_max_threads",
    "omp_set_num_threads",
    "read_VectorTransform",
    "read_index",
    "read_index_binary",
    "rev_swig_ptr",
    "serialize_index",
    "serialize_index_binary",
    "swig_ptr",
    "try_extract_index_ivf",
    "vector_float_to_array",
    "vector_to_array",
    "write_VectorTransform",
    "write_index",
    "write_index_binary",
]

_ALIAS = os.path.join(os.path.dirname(__file__), "_alias")


def install() -> None:
    """Makes `import faiss` give `voisin.faiss`, here and in Python processes started from here.

    Call this before FAISS is imported. It puts a folder that holds an alias package first on
    `sys.path` and on `PYTHONPATH`.
    """
    if sys.modules.get("faiss") not in (None, sys.modules["voisin.faiss"]):
        raise Error("FAISS itself is already imported: call voisin.faiss.install() before that")
    sys.path[:] = [_ALIAS, *(entry for entry in sys.path if entry != _ALIAS)]
    inherited = os.environ.get("PYTHONPATH")
    others = (
        [entry for entry in inherited.split(os.pathsep) if entry != _ALIAS] if inherited else []
    )
    os.environ["PYTHONPATH"] = os.pathsep.join([_ALIAS, *others])
    sys.modules.pop("faiss", None)
    importlib.import_module("faiss")


# Pickles should name the public module, so that classes can move between the private ones.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

if not TYPE_CHECKING:

    def __getattr__(name):
        return _lacking.stand_in(name) or _base.raise_missing("module 'voisin.faiss'", name)
