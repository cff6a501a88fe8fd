"""An index's search as a PyTorch operator. An operator cannot take an index, so it takes the
index's key, which means nothing in another process."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from voisin import _gradients, _tracing
from voisin._errors import InvalidError, UnsupportedError
from voisin._frameworks import FLOAT32, FLOAT64
from voisin._progress import Progress
from voisin._search import Counts
from voisin._state import open_indexes
from voisin.torch_ops import (
    call_operator,
    check_points,
    extras,
    is_observed,
    library,
    transforms_active,
)

if TYPE_CHECKING:
    from voisin._filter import Allow
    from voisin._index import Index
    from voisin._native import Effort

# A CUDA graph searches the rows as they were at its capture, and a compiled function should follow
# the index. With this tag, PyTorch's compiler leaves the operator out of its graphs.
_TAGS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

library.define(
    "search(SymInt index, Tensor queries, SymInt k, float? radius, int nprobe, int ef, "
    "float recall, Tensor? allow, Tensor? deny, bool other_filter, bool compiled) "
    "-> (Tensor, Tensor)",
    tags=_TAGS,
)
library.define(
    "fetch(SymInt index, Tensor ids, SymInt dim, ScalarType dtype) -> Tensor", tags=_TAGS
)


def search(
    index: "Index",
    queries: Tensor,
    k: int,
    radius: float | None,
    effort: "Effort",
    allow: "Allow",
    deny: "Allow",
    progress: Progress,
    counts: Counts | None,
) -> tuple[Tensor, Tensor]:
    if not is_observed(*[x for x in (queries, allow, deny) if isinstance(x, Tensor)]):
        distances, ids = index._search(
            queries, k, effort, allow, deny, progress, FLOAT32, counts, radius
        )
        return _mark_bad_queries(distances, queries), ids
    other = any(x is not None and not isinstance(x, Tensor) for x in (allow, deny))
    tensors = (None, None) if other else (allow, deny)
    compiled = torch.compiler.is_compiling()
    arguments = index._key, queries.detach(), _tracing.count("k", k), radius, *effort, *tensors
    distances, ids = call_operator(
        torch.ops.voisin.search.default,
        (*arguments, other, compiled),
        progress=progress,
        counts=counts,
        filters=(allow, deny) if other else None,
    )
    # Under `torch.func`, a tensor may hide that it requires gradients.
    wanted = queries.requires_grad or (transforms_active() and queries.is_floating_point())
    if wanted and torch.is_grad_enabled():
        # A compiled function follows its index, which may come to store float64.
        wide = compiled or index._info().type == FLOAT64
        dtype = torch.float64 if wide else torch.float32
        rows = torch.ops.voisin.fetch.default(index._key, ids, index.dim, dtype)
        again = _gradients.distances(*_gradients.pairs(queries, rows, ids), index.metric)
        distances = distances + (again - again.detach()).where(again.isfinite(), 0).float()
    return _mark_bad_queries(distances, queries), ids


def _mark_bad_queries(distances: Tensor, queries: Tensor) -> Tensor:
    """In a compiled or captured call, a query that is not finite gets NaN, as in `knn`."""
    if torch.compiler.is_compiling() or _is_capturing(queries):
        return distances.where(queries.isfinite().all(1, keepdim=True), torch.nan)
    return distances


def _is_capturing(x: Tensor) -> bool:
    return bool(x.is_cuda and torch.cuda.is_current_stream_capturing())


def _index_of(key: int) -> Any:
    index = open_indexes.get(key)
    if index is None:
        raise InvalidError("the index that this trace searches no longer exists")
    return index


def _search_kernel(
    key: int,
    queries: Tensor,
    k: int,
    radius: float | None,
    nprobe: int,
    ef: int,
    recall: float,
    allow: Tensor | None,
    deny: Tensor | None,
    other_filter: bool,
    compiled: bool,
) -> Any:
    given = extras.get({})
    if other_filter and "filters" not in given:
        raise UnsupportedError("a trace cannot hold this search's filter: give its ids as a tensor")
    filters = given["filters"] if other_filter else (allow, deny)
    progress, counts = given.get("progress"), given.get("counts")
    return _index_of(key)._search(
        queries, k, (nprobe, ef, recall), *filters, progress, FLOAT32, counts, radius, compiled
    )


def _search_shapes(key: int, queries: Tensor, k: int, *others: object) -> tuple[Tensor, Tensor]:
    # Where the compiler traces this question, some versions always answer yes. Here it does not.
    if hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting():
        raise UnsupportedError("an exported program cannot hold an index: use voisin.knn")
    check_points(queries, "queries", (2,))
    shape = queries.shape[0], k
    return queries.new_empty(shape, dtype=torch.float32), queries.new_empty(shape, dtype=torch.long)


def _fetch_kernel(key: int, ids: Tensor, dim: int, dtype: torch.dtype) -> Any:
    index = _index_of(key)
    if _is_capturing(ids):
        raise UnsupportedError("a CUDA graph cannot hold an index's gradients: use voisin.knn")
    if not index._info().positional:
        found = ids.flatten().cpu().numpy()
        shared = found[index._positions(found) != index._positions(found, newest=True)]
        if len(shared):
            raise UnsupportedError(
                f"several rows have the id {shared[0]}, so its gradient is not known. Give each "
                "row its own id, or detach the queries"
            )
    return index.fetch(ids).to(dtype)


def _fetch_shape(key: int, ids: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return ids.new_empty((*ids.shape, dim), dtype=dtype)


library.impl("search", _search_kernel, "CompositeExplicitAutograd")
library.impl("fetch", _fetch_kernel, "CompositeExplicitAutograd")
torch.library.register_fake("voisin::search", _search_shapes, lib=library)
torch.library.register_fake("voisin::fetch", _fetch_shape, lib=library)
