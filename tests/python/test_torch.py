"""PyTorch's operators: gradients, tracing, compiling, exporting and capturing. The tensors are on
the test device if that is a CUDA GPU, and otherwise on the CPU."""

import numpy as np
import pytest

import voisin
import voisin.faiss as faiss

from .reference import DEVICE, framework, needs_cuda, rows, run_script

torch = framework("torch")
PLACE = DEVICE if DEVICE.startswith("cuda") else "cpu"
METRICS = ["l2", "euclidean", "ip", "cosine"]


def points(*shape, seed=0, dtype=torch.float32, grad=False):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    return x.to(PLACE).requires_grad_(grad)


def tensor(values):
    return torch.tensor(values, device=PLACE)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("metric", METRICS)
def test_gradients_pass_gradcheck(metric):
    base = points(2, 5, 3, dtype=torch.float64, grad=True)
    queries = points(2, 2, 3, seed=1, dtype=torch.float64, grad=True)
    ragged = {"offsets": [0, 2, 2, 10], "query_offsets": tensor([0, 1, 2, 4])}
    searches = [
        lambda x, q: voisin.knn(x, q, 3, metric),
        lambda x, q: voisin.knn(x, None, 2, metric, exclude_self=True),
        lambda x, q: voisin.knn(x.flatten(0, 1), q.flatten(0, 1), 3, metric, **ragged),
    ]
    for search in searches:

        def found(x, q, search=search):
            distances, ids = search(x, q)
            return distances.where(ids >= 0, 0)

        options = {"fast_mode": True, "nondet_tol": 1e-12}
        assert torch.autograd.gradcheck(found, (base, queries), **options)
        assert torch.autograd.gradgradcheck(found, (base, queries), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_chamfer_loss_has_the_gradient_of_the_brute_force(dtype):
    x, y = points(200, 3, dtype=dtype, grad=True), points(90, 3, seed=1, dtype=dtype, grad=True)
    ours = torch.autograd.grad(voisin.knn(y, x, 1)[0].sum(), (x, y))
    theirs = (x.float()[:, None] - y.float()).square().sum(2).amin(1).sum()
    torch.testing.assert_close(ours, torch.autograd.grad(theirs, (x, y)))


def test_a_length_of_zero_and_a_missing_result_have_no_gradient():
    x = points(3, 2, grad=True)
    distances = voisin.knn(x, k=5, metric="euclidean")[0]
    distances[:, [0, 3, 4]].sum().backward()
    assert_equal(x.grad, torch.zeros_like(x))
    voisin.knn(x[:0], x, 2)[0].sum().backward()
    assert_equal(x.grad, torch.zeros_like(x))


def test_gradients_reach_queries_of_a_numpy_base_with_progress_and_counts():
    base, queries, seen, counts = rows(300, 8), points(4, 8, grad=True), [], voisin.Counts()
    base.flags.writeable = False
    distances, ids = voisin.knn(base[::-1], queries, 1, progress=seen.append, counts=counts)
    distances.sum().backward()
    assert seen[-1] == 1
    assert counts.screened + counts.fallback > 0
    nearest = tensor(base[::-1][ids[:, 0].cpu()])
    torch.testing.assert_close(queries.grad, 2 * (queries - nearest))


@pytest.mark.parametrize("kind", [np.array, list])
def test_gradients_reach_the_base_of_queries_that_are_no_tensor(kind):
    base, queries = tensor([[0.0, 0], [5, 5]]).requires_grad_(), kind([[4.0, 7.0]])
    for knn in voisin.knn, compiled(voisin.knn):
        [grad] = torch.autograd.grad(knn(base, queries, 1)[0].sum(), base)
        assert grad.tolist() == [[0, 0], [2, -4]]
    assert isinstance(voisin.knn(base.detach(), queries, 1)[0], np.ndarray)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_distances_of_a_batch_can_be_changed_in_place(dtype):
    x = points(2, 3, 2, dtype=dtype, grad=True)
    distances, ids = voisin.knn(x, k=4)
    distances[ids < 0] = 0
    expected = (x[:, None] - x[:, :, None]).square()
    torch.testing.assert_close(*(torch.autograd.grad(d.sum(), x) for d in (distances, expected)))


@pytest.mark.parametrize("scale", [1e25, 1e-25])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_gradients_hold_where_float32_cannot_square_the_values(metric, scale):
    base, queries = tensor([[scale, 0]]), tensor([[4 * scale, 4 * scale]]).requires_grad_()
    expected = [0.6, 0.8] if metric == "euclidean" else np.array([1, -1]) / (128**0.5 * scale)
    for distances, _ in (
        voisin.knn(base, queries, 1, metric),
        filled(base, metric).search(queries, 1),
    ):
        [grad] = torch.autograd.grad(distances.sum(), queries)
        np.testing.assert_allclose(grad[0].cpu(), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("metric", METRICS)
def test_torch_func_gives_the_gradients_that_autograd_does(metric):
    base, x = points(9, 3), points(4, 3, seed=1)
    index = filled(base, metric)
    for search in [
        lambda x: voisin.knn(x, None, 2, metric, exclude_self=True)[0],
        lambda x: voisin.knn(base, x, 2, metric)[0],
        lambda x: index.search(x, 2)[0],
    ]:
        expected = torch.autograd.functional.jacobian(search, x)
        torch.testing.assert_close(torch.func.jacrev(search)(x), expected)
        total = torch.func.grad(lambda x, search=search: search(x).sum())
        torch.testing.assert_close(total(x), expected.sum((0, 1)))
        mapped = torch.func.grad(lambda x, search=search: torch.vmap(search)(x[None]).sum())
        torch.testing.assert_close(mapped(x), total(x))


def test_the_operators_pass_opcheck():
    import voisin.torch_ops  # noqa: F401

    batch, flat, offsets = points(2, 9, 3, grad=True), points(9, 5, grad=True), tensor([0, 4, 9])
    rest = None, 0, 0, True
    for arguments in [
        (batch, None, None, None, 3, "l2", None, True, *rest, False),
        (flat.double().detach(), flat, offsets, offsets, 2, "cosine", -1.0, False, *rest, True),
    ]:
        torch.library.opcheck(torch.ops.voisin.knn.default, arguments)
    for arguments in [(batch.detach(), None, tensor([1, 2])), (flat.detach(), offsets, None)]:
        torch.library.opcheck(torch.ops.voisin.farthest.default, (*arguments, 4, 0, None, 0, True))


def sample_and_search(x):
    centres = x.gather(1, voisin.farthest(x, x.shape[1] // 4)[..., None].expand(-1, -1, 3))
    return voisin.knn(x, centres, 3, "euclidean", radius=1.0)


def test_one_compiled_graph_serves_every_size():
    function = compiled(sample_and_search, dynamic=True)
    for shape in (2, 40, 3), (5, 61, 3), (4, 90, 3):
        x = points(*shape, grad=True)
        with torch.compiler.set_stance("default" if shape[0] == 2 else "fail_on_recompile"):
            found = function(x)
        expected = sample_and_search(x)
        assert_equal(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(d.sum(), x) for d, _ in (found, expected)))


def test_one_compiled_graph_serves_every_start():
    function, x = compiled(lambda x, s: voisin.farthest(x, 3, start=s), dynamic=True), points(20, 3)
    for start in range(2, 20):
        with torch.compiler.set_stance("default" if start == 2 else "fail_on_recompile"):
            assert_equal(function(x, start), voisin.farthest(x, 3, start=start))


def test_a_compiled_radius_may_be_an_integer_that_varies():
    function, x = compiled(lambda x, r: voisin.knn(x, None, 3, radius=r)[1]), points(20, 3)
    for radius in 1, 2, 3:
        assert_equal(function(x, radius), voisin.knn(x, None, 3, radius=radius)[1])


def test_compiling_does_not_round_a_list():
    function = compiled(lambda queries: voisin.knn([[1e7 + 0.25]], queries, 1)[0])
    assert function(tensor([[1e7]])).item() == 0.25**2


def test_a_trace_and_an_exported_program_search_their_new_input():
    from torch.fx.experimental.proxy_tensor import make_fx

    class Model(torch.nn.Module):
        def forward(self, x):
            return sample_and_search(x)

    first, second, larger = points(2, 40, 3), points(2, 40, 3, seed=1), points(3, 70, 3)
    assert_equal(make_fx(sample_and_search)(first)(second), sample_and_search(second))
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Model(), (first,), dynamic_shapes=[sizes])
    torch.export.save(program, "model.pt2")
    assert_equal(torch.export.load("model.pt2").module()(larger), sample_and_search(larger))


def test_the_first_call_may_be_a_compiled_one():
    script = """
        import sys, voisin
        assert "torch" not in sys.modules
        import torch
        search = torch.compile(lambda x: voisin.knn(x, k=2)[1], fullgraph=True, backend="eager")
        print(search(torch.tensor([[0.0], [5], [1]])).tolist())
    """
    assert run_script(script, silent=False) == "[[0, 2], [1, 2], [2, 0]]\n"


def test_a_point_that_is_not_finite_fails_a_call_unless_it_is_compiled():
    x = tensor([[0.0], [np.nan], [1], [np.inf], [3]]).requires_grad_()
    with pytest.raises(voisin.InvalidError, match="row 1 holds NaN"):
        voisin.knn(x, k=2)
    search = compiled(lambda x: (*voisin.knn(x, k=1, exclude_self=True), voisin.farthest(x, 4)))
    distances, ids, sample = search(x)
    assert ids[:, 0].tolist() == [2, -1, 0, -1, 2]
    assert_equal(distances[:, 0], tensor([1, np.nan, 1, np.nan, 4]))
    assert sample.tolist() == [0, 4, 2, -1]
    distances.sum().backward()
    assert x.grad[:, 0].tolist() == [-4, 0, 0, 0, 4]


def filled(x, metric="l2"):
    index = voisin.Index(x.shape[1], metric=metric)
    index.add(x)
    return index


@pytest.mark.parametrize("metric", METRICS)
def test_an_index_gives_its_queries_the_gradients_that_knn_does(metric):
    base = points(4, 6)
    queries = torch.cat([points(2, 6, seed=1), base[:1]]).requires_grad_()
    found = filled(base, metric).search(queries, 5), voisin.knn(base, queries, 5, metric)
    assert_equal(*found)
    torch.testing.assert_close(*(torch.autograd.grad(d[:, :4].sum(), queries) for d, _ in found))


def test_float32_queries_get_the_gradients_of_float64_rows():
    index, queries = filled(tensor([[0.0]])), tensor([[5e6]]).requires_grad_()
    function = compiled(lambda x: index.search(x, 1))
    function(queries)
    index.add(np.array([[5e6 + 0.125]]))
    for distances, _ in index.search(queries, 1), function(queries):
        assert torch.autograd.grad(distances.sum(), queries)[0].item() == -0.25


def test_gradients_do_not_round_a_base_of_integers():
    queries = tensor([[2.0**25]]).requires_grad_()
    voisin.knn(tensor([[2**25 + 1]]), queries, 1)[0].sum().backward()
    assert queries.grad.item() == -2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_index_has_finite_second_derivatives_at_a_length_of_zero(metric):
    base = tensor([[0.0, 0], [1, 2]])
    index = filled(base, metric)
    hessian = torch.autograd.functional.hessian(lambda x: index.search(x, 2)[0].sum(), base)
    assert hessian.isfinite().all()


def test_negative_ids_have_gradients_and_repeated_ids_are_refused():
    base, queries = points(4, 6), points(3, 6, seed=1, grad=True)
    index = voisin.Index(6, device=DEVICE)
    index.add(base, [-7, 3, -2, 0])
    found = index.search(queries, 4), voisin.knn(base, queries, 4)
    torch.testing.assert_close(*(torch.autograd.grad(d.sum(), queries) for d, _ in found))
    index.add(base[:1] + 1, [3])
    with pytest.raises(voisin.UnsupportedError, match="several rows have the id 3"):
        index.search(queries, 5)


def test_a_compiled_search_follows_its_index_and_its_queries():
    def search(index, queries, allow):
        return index.search(queries, 3, allow=allow, radius=9)

    function, allow = compiled(search, dynamic=True), tensor([1, 2, 5, 25])
    first, second = filled(points(20, 5)), filled(points(30, 5, seed=1))
    for index, count in (first, 4), (second, 9), (first, 7):
        queries = points(count, 5, seed=2)
        assert_equal(function(index, queries, allow), search(index, queries, allow))
        first.add(points(9, 5, seed=count))
    queries[0, 0] = np.nan
    assert function(first, queries, allow)[0].isnan().all(1).tolist() == [True] + [False] * 6
    outside = compiled(search, fullgraph=False)(first, queries[1:], voisin.Filter([1, 2, 5, 25]))
    assert_equal(outside, search(first, queries[1:], allow))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_search_takes_a_recall(dynamic):
    base, queries = points(2000, 16), points(30, 16, seed=1)
    index = voisin.Index(16, "IVF32,RaBitQ4,Refine(Flat)")
    index.train(base)
    index.add(base)
    function = compiled(lambda x, recall: index.search(x, 5, recall=recall)[1], dynamic=dynamic)
    exact = torch.cdist(queries.double(), base.double()).topk(5, largest=False).indices
    assert torch.equal(function(queries, 1.0), exact)
    assert not torch.equal(function(queries, 0.2), exact)


def test_a_trace_of_an_index_searches_its_new_input_or_refuses():
    from torch.fx.experimental.proxy_tensor import make_fx

    index, first, second = filled(points(20, 5)), points(4, 5, seed=1), points(4, 5, seed=2)
    assert_equal(make_fx(lambda q: index.search(q, 2))(first)(second), index.search(second, 2))
    with pytest.raises(voisin.UnsupportedError, match="cannot hold this search's filter"):
        make_fx(lambda q: index.search(q, 2, allow=range(5)))(first)(second)

    class Model(torch.nn.Module):
        def forward(self, queries):
            return index.search(queries, 2)

    with pytest.raises(voisin.UnsupportedError, match="cannot hold an index"):
        torch.export.export(Model(), (first,), strict=False)


@pytest.mark.parametrize("spec", ["Flat", "IVF2,Flat", "IDMap,Flat"])
def test_the_faiss_interface_compiles_and_gives_no_gradients(spec):
    base, queries = points(100, 4), points(3, 4, seed=1, dtype=torch.float64, grad=True)
    index = faiss.index_factory(4, spec)
    index.train(base)
    index.add_with_ids(base, np.arange(100)) if "IDMap" in spec else index.add(base)

    def search(x):
        return *index.search(x, 120), *faiss.knn(x, base, 2)

    assert not any(x.requires_grad for x in search(queries))
    assert_equal(compiled(search)(queries), search(queries))


def test_the_calls_that_are_not_operators_run_between_compiled_graphs():
    def build_and_search(x):
        index, theirs = voisin.Index(3), faiss.IndexFlatL2(3)
        index.add(2 * x)
        theirs.add(x.cpu().numpy())
        labels = voisin.kmeans(x, 2).labels
        on_host = theirs.search(x.cpu().numpy(), 2)[1], voisin.knn(x.cpu().numpy(), k=2)[1]
        return index.search(x, 2), index.search_radius(x, 1.0), labels, *on_host

    function = compiled(build_and_search, fullgraph=False, backend="eager")
    for seed in 0, 1:
        x = points(30, 3, seed=seed)
        assert_equal(function(x), build_and_search(x))


@pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage)")
def test_sparse_and_nested_tensors_are_refused_by_name():
    x, index = points(4, 3), filled(points(4, 3))
    nested = torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged)
    for bad in x.to_sparse(), x.to_sparse_csr(), x.to_sparse().requires_grad_(), nested:
        for name, call in [
            ("base", voisin.knn),
            ("queries", lambda bad: voisin.knn(x, bad)),
            ("points", lambda bad: voisin.farthest(bad, 2)),
            ("x", index.add),
            ("queries", index.search),
        ]:
            with pytest.raises(TypeError, match=f"{name}: .*(sparse|nested)"):
                call(bad)


def test_forward_mode_is_refused():
    with torch.autograd.forward_ad.dual_level():
        x = torch.autograd.forward_ad.make_dual(points(4, 2), points(4, 2))
        with pytest.raises(voisin.UnsupportedError, match="forward mode"):
            voisin.knn(x, k=2)
    with pytest.raises(voisin.UnsupportedError, match="forward mode"):
        torch.func.hessian(lambda x: voisin.knn(x, k=2)[0].sum())(points(4, 2))


@needs_cuda
def test_a_search_runs_between_the_graphs_of_reduce_overhead():
    index = filled(points(500, 8))
    function = torch.compile(lambda x: index.search(x + 1, 3)[0] * 2, mode="reduce-overhead")
    for seed in range(4):
        x = points(10, 8, seed=seed)
        assert_equal(function(x), index.search(x + 1, 3)[0] * 2)
        index.add(points(5000, 8, seed=seed + 1))


@needs_cuda
@pytest.mark.parametrize(("size", "dim"), [(300, 3), (5000, 3), (700, 20), (12_000, 64)])
def test_a_captured_call_replays_on_new_points(size, dim):
    x, offsets = points(2, size, dim), tensor([0, 7, 2 * size])

    def step():
        ragged = voisin.knn(x.flatten(0, 1).half(), k=4, offsets=offsets)
        return *voisin.knn(x, k=4), *ragged, voisin.farthest(x, 20)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    for seed in 1, 2:
        x.copy_(points(2, size, dim, seed=seed))
        offsets[1] = 100 * seed
        expected = step()
        graph.replay()
        assert_equal(found, expected)
    offsets[1] = -1
    graph.replay()
    assert found[2].isnan().all()
    assert (found[3] == -1).all()


@needs_cuda
@pytest.mark.parametrize(
    ("spec", "dim"), [("Flat", 3), ("Flat", 128), ("SQfp16", 40), ("IVF16,Flat", 40)]
)
def test_a_captured_search_replays_on_the_rows_that_it_had(spec, dim):
    base, queries, allow = points(200_000, dim), points(50, dim), tensor(range(0, 9000, 2))
    index = voisin.Index(dim, spec)
    index.train(base)
    index.add(base)
    index.remove([4, 6])
    frozen = index.copy()

    def step(index):
        return *index.search(queries, 5, 3), *index.search(queries, 5, 3, allow, radius=2 * dim)

    step(index)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(index)
    changes = [
        lambda: None,
        lambda: index.add(queries),
        lambda: index.remove(range(150_000)),
        index.reset,
        lambda: filled(-base).search(queries),  # It would reuse memory that had been freed.
    ]
    for seed, change in enumerate(changes):
        queries.copy_(points(50, dim, seed=seed + 1))
        change()
        graph.replay()
        assert_equal(found, step(frozen))
        if seed == 1:
            assert (index.search(queries, 1)[1] >= len(base)).all()
    queries[0, 0] = np.nan
    graph.replay()
    assert found[0].isnan().all(1).tolist() == [True] + [False] * 49


def test_a_compiled_call_runs_on_the_test_device():
    def step(x):
        return *voisin.knn(x, k=3, device=DEVICE), voisin.farthest(x, 5, device=DEVICE)

    function, x = compiled(step), points(300, 3)
    expected = step(x)
    assert_equal(function(x), expected)
    found = function(torch.cat([x, tensor([[0, np.nan, 0]])]))
    assert_equal((found[0][:-1], found[1][:-1], found[2]), expected)
    assert found[0][-1].isnan().all()


@needs_cuda
def test_a_compiled_call_does_not_wait_for_the_gpu():
    def step(x, offsets):
        return voisin.knn(x, k=4, offsets=offsets), voisin.farthest(x, 9, offsets)

    function, arguments = compiled(step), (points(3000, 3), tensor([0, 1000, 3000]))
    expected = function(*arguments)
    torch.cuda._sleep(10**9)
    found = function(*arguments)
    assert not torch.cuda.current_stream().query()
    assert_equal(found, expected)
