"""Voisin's PyTorch operators: `torch.ops.voisin.knn` and `torch.ops.voisin.farthest`.

The first call with a tensor imports this module, which registers them. They let autograd,
`torch.compile` and `torch.export` see a search as one step. A program imports it itself only to
load an exported program. It has no other public name.
"""

import contextvars
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from voisin import _clouds, _gradients
from voisin._clouds import FarthestSettings, KnnSettings
from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin._frameworks import NUMPY, Array, as_array, wrap_host_memory
from voisin._progress import Progress
from voisin._search import Counts
from voisin._tracing import untraced

library = torch.library.Library("voisin", "FRAGMENT")
library.define(
    "knn(Tensor base, Tensor? queries, Tensor? offsets, Tensor? query_offsets, SymInt k, "
    "str metric, float? radius, bool exclude_self, str? device, int memory, int split, "
    "bool checked, bool float64) -> (Tensor, Tensor)"
)
library.define(
    "farthest(Tensor points, Tensor? offsets, Tensor? starts, SymInt count, SymInt start, "
    "str? device, int memory, bool checked) -> Tensor"
)

# Arguments that an operator's schema cannot hold, such as `progress`, on their way to its kernel.
extras: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("extras")

# PyTorch has no public way to ask these two. If it drops one, every call goes through its operator.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)
transforms_active = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)


def _refuse_forward_mode(*_: object) -> None:
    raise UnsupportedError("distances have gradients only in reverse mode, not in forward mode")


def is_observed(*tensors: Tensor) -> bool:
    """Whether autograd, a tracer or a compiler needs to see a call on these tensors. If none does,
    the call skips the dispatcher, which costs as much as a small search."""
    if torch.compiler.is_compiling():
        return True
    observed = False
    for x in tensors:
        if x.layout is not torch.strided:
            return False  # The direct call refuses it by name.
        if forward_ad.unpack_dual(x).tangent is not None:
            _refuse_forward_mode()
        observed = observed or type(x) is not Tensor or x.requires_grad or x.is_meta
    return (
        observed
        or torch.overrides.has_torch_function(tensors)
        or bool(_dispatch_modes() or transforms_active() or torch.jit.is_tracing())
    )


@untraced
def _call_with(function: Any, arguments: tuple[Any, ...], given: dict[str, Any]) -> Any:
    token = extras.set(given)
    try:
        return function(*arguments)
    finally:
        extras.reset(token)


def call_operator(operator: Any, arguments: tuple[Any, ...], **given: Any) -> Any:
    """`given` are the extras. A compiler must leave a call that has any out of its graph."""
    if all(value is None or value is False for value in given.values()):
        return operator(*arguments)
    return _call_with(operator, arguments, given)


def as_tensor(x: Array | None, name: str) -> Tensor | None:
    """`x` as a tensor, with no copy where that is possible."""
    if x is None or isinstance(x, Tensor):
        return x
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(x))  # PyTorch would round a list to float32.
    framework, x = as_array(x, name)
    if framework is not NUMPY:
        return torch.from_dlpack(x)
    if x.dtype.kind not in "biuf":
        raise InvalidTypeError(f"{name}: the elements are {x.dtype}; they must be real numbers")
    if x.itemsize > 8 or not x.dtype.isnative:
        x = x.astype(np.float64 if x.dtype.kind == "f" else np.int64)
    if not x.flags.aligned or any(stride < 0 or stride % x.itemsize for stride in x.strides):
        x = x.copy()
    # PyTorch warns of a read-only array, such as a mapped file. The operators only read.
    address = x.__array_interface__["data"][0]
    return torch.from_numpy(wrap_host_memory(x, address, x.dtype.name, x.shape, x.strides))


def check_points(x: Tensor, name: str, axes: tuple[int, ...] = (2, 3)) -> None:
    if x.ndim not in axes:
        raise InvalidError(f"{name}: the shape is {tuple(x.shape)}; it must be (rows, dimensions)")


def knn(
    base: Array,
    queries: Array | None,
    offsets: Array | None,
    query_offsets: Array | None,
    settings: KnnSettings,
    progress: Progress = False,
    counts: Counts | None = None,
    checked: bool = True,
) -> tuple[Tensor, Tensor]:
    arrays = base, queries, offsets, query_offsets
    observed = is_observed(*[x for x in arrays if isinstance(x, Tensor)])
    # Results are of the queries' kind, unless only a tensor can carry the base's gradient.
    foreign = queries is not None and not isinstance(queries, Tensor)
    if not observed or (foreign and not base.requires_grad):
        return _clouds.run_knn(*arrays, settings, checked, progress, counts)
    base, queries = as_tensor(base, "base"), as_tensor(queries, "queries")
    if foreign and queries is not None:
        queries = queries.to(base.device)
    points = [base] if queries is None else [base, queries]
    float64 = any(x.requires_grad and x.dtype == torch.float64 for x in points)
    batch = as_tensor(offsets, "offsets"), as_tensor(query_offsets, "query_offsets")
    eager = not torch.compiler.is_compiling()
    arguments = base, queries, *batch, *settings, checked and eager, float64
    operator = torch.ops.voisin.knn.default
    # The compiler and `functionalize` can take only the operator itself.
    if eager and transforms_active() and not any(map(torch._is_functional_tensor, points)):
        operator = _TransformedKnn.apply
    found: tuple[Tensor, Tensor] = call_operator(
        operator, arguments, progress=progress, counts=counts
    )
    return found


def _pairs(base: Tensor, queries: Tensor | None, ids: Tensor) -> tuple[Tensor, Tensor]:
    rows = base.flatten(0, -2)[_gradients.flat_rows(base, ids).to(base.device)].to(ids.device)
    return _gradients.pairs(base if queries is None else queries, rows, ids)


def _knn_kernel(
    base: Tensor,
    queries: Tensor | None,
    offsets: Tensor | None,
    query_offsets: Tensor | None,
    *others: Any,
) -> tuple[Tensor, Tensor]:
    *rest, checked, float64 = others
    settings = KnnSettings(*rest)
    distances, ids = _clouds.run_knn(
        base, queries, offsets, query_offsets, settings, checked, **extras.get({})
    )
    if float64:
        distances = distances.double()
    if float64 and base.numel():
        exact = _gradients.distances(*_pairs(base, queries, ids), settings.metric)
        distances = exact.where(ids >= 0, distances)
    # A batch's results are views, and autograd would forbid changing those in place.
    return distances.detach(), ids.detach()


def _knn_shapes(
    base: Tensor, queries: Tensor | None, offsets: Tensor | None, _: object, k: int, *others: Any
) -> tuple[Tensor, Tensor]:
    model = base if queries is None else queries
    check_points(model, "base" if queries is None else "queries")
    _clouds.check_shapes(base, queries, offsets, "base")
    shape, dtype = (*model.shape[:-1], k), torch.float64 if others[-1] else torch.float32
    return model.new_empty(shape, dtype=dtype), model.new_empty(shape, dtype=torch.int64)


def _knn_save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], output[1])
    ctx.metric, ctx.others = inputs[5], len(inputs) - 2


def _knn_backward(ctx: Any, grad: Tensor, _: object) -> tuple[Tensor | None, ...]:
    base, queries, ids = ctx.saved_tensors
    others = (None,) * ctx.others
    if not base.numel():
        return torch.zeros_like(base), None if queries is None else queries * 0, *others
    by_query, by_row = _gradients.gradients(
        *_pairs(base, queries, ids), ctx.metric, grad.where(ids >= 0, 0)
    )
    to_queries, to_base = by_query.sum(-2), None
    if ctx.needs_input_grad[0]:
        start = to_queries if queries is None else by_row.new_zeros(base.shape)
        rows = _gradients.flat_rows(base, ids).flatten()
        to_base = start.flatten(0, -2).index_add(0, rows, by_row.flatten(0, -2))
        to_base = to_base.reshape(base.shape).to(base)
    wanted = queries is not None and ctx.needs_input_grad[1]
    return to_base, to_queries.to(queries) if wanted else None, *others


class _TransformedKnn(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The operator for `torch.func`, which cannot use the gradients of `register_autograd`."""

    generate_vmap_rule = True
    setup_context = staticmethod(_knn_save)
    backward = staticmethod(_knn_backward)
    jvp = staticmethod(_refuse_forward_mode)

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return torch.ops.voisin.knn.default(*arguments)


def farthest(
    points: Tensor,
    offsets: Array | None,
    starts: Array | None,
    settings: FarthestSettings,
    progress: Progress = False,
    checked: bool = True,
) -> Any:
    if not is_observed(*[x for x in (points, offsets, starts) if isinstance(x, Tensor)]):
        return _clouds.run_farthest(points, offsets, starts, settings, checked, progress)
    arrays = points.detach(), as_tensor(offsets, "offsets"), as_tensor(starts, "start")
    arguments = *arrays, *settings, checked and not torch.compiler.is_compiling()
    return call_operator(torch.ops.voisin.farthest.default, arguments, progress=progress)


def _farthest_kernel(
    points: Tensor, offsets: Tensor | None, starts: Tensor | None, *others: Any
) -> Any:
    *rest, checked = others
    settings = FarthestSettings(*rest)
    return _clouds.run_farthest(points, offsets, starts, settings, checked, **extras.get({}))


def _farthest_shape(
    points: Tensor, offsets: Tensor | None, _: object, count: int, *others: object
) -> Tensor:
    check_points(points, "points")
    _clouds.check_shapes(points, None, offsets, "points")
    clouds = points.shape[:-2] if offsets is None else (offsets.shape[0] - 1,)
    return points.new_empty((*clouds, count), dtype=torch.int64)


library.impl("knn", _knn_kernel, "CompositeExplicitAutograd")
library.impl("farthest", _farthest_kernel, "CompositeExplicitAutograd")
torch.library.register_fake("voisin::knn", _knn_shapes, lib=library)
torch.library.register_fake("voisin::farthest", _farthest_shape, lib=library)
torch.library.register_autograd("voisin::knn", _knn_backward, setup_context=_knn_save, lib=library)
