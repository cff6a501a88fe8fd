"""`voisin.pytorch3d` and `voisin.torch_cluster`, against loops over `torch.cdist`, and the example
that uses them."""

import math
import re
import types

import pytest

import voisin

from .reference import ROOT, framework, run_python
from .test_torch import PLACE, compiled, points, tensor

torch = framework("torch")
pytorch3d, cluster = framework("voisin.pytorch3d"), framework("voisin.torch_cluster")

LENGTHS1, LENGTHS2 = [6, 0, 3, 9], [12, 5, 0, 2]


def squares(a, b):
    return (a[:, None] - b).square().sum(2)


@pytest.mark.parametrize("radius", [None, 1.2])
def test_knn_points_and_ball_query_pad_as_pytorch3d_does(radius):
    p1, p2, k = points(4, 9, 3, grad=True), points(4, 12, 3, seed=1, grad=True), 4
    arguments = p1, p2, tensor(LENGTHS1), tensor(LENGTHS2)
    if radius:
        found = pytorch3d.ball_query(*arguments, K=k, radius=radius)
    else:
        found = pytorch3d.knn_points(*arguments, K=k, return_nn=True)
    distances, near = p1.new_zeros(4, 9, k), p1.new_zeros(4, 9, k, 3)
    ids = torch.full((4, 9, k), -1 if radius else 0, device=PLACE)
    for cloud, (queries, size) in enumerate(zip(LENGTHS1, LENGTHS2, strict=True)):
        for query, row in enumerate(squares(p1[cloud, :queries], p2[cloud, :size])):
            best = [i for i in row.argsort()[:k] if row[i] < (radius or math.inf) ** 2]
            for rank, i in enumerate(best):
                at = cloud, query, rank
                distances[at], ids[at], near[at] = row[i], i, p2[cloud, i]
    torch.testing.assert_close(tuple(found), (distances, ids, near))
    grads = [torch.autograd.grad(d.sum(), (p1, p2)) for d in (found.dists, distances)]
    torch.testing.assert_close(*grads)


def test_knn_gather_zeroes_the_neighbours_that_a_short_cloud_lacks():
    x = tensor([[[1.0], [2], [3]], [[4], [5], [6]]])
    found = pytorch3d.knn_gather(x, tensor([[[2, 0]], [[0, 0]]]), tensor([3, 1]))
    assert found.flatten().tolist() == [3, 1, 4, 0]


def test_sample_farthest_points_takes_lengths_and_a_count_for_each_cloud():
    line = tensor([0.0, 1, 10, 4, 99])[None, :, None].expand(3, -1, -1)
    for counts in [3, 1, 3], tensor([3, 1, 3]):
        chosen, ids = pytorch3d.sample_farthest_points(line, tensor([4, 5, 2]), counts)
        assert ids.tolist() == [[0, 2, 3], [0, -1, -1], [0, 1, -1]]
        assert chosen[..., 0].tolist() == [[0, 10, 4], [0, 0, 0], [0, 1, 0]]
    torch.manual_seed(0)
    many = line[:1].expand(60, -1, -1)
    starts = pytorch3d.sample_farthest_points(many, tensor([3] * 60), 1, True)[1]
    assert starts.unique().tolist() == [0, 1, 2]


def test_chamfer_distance_equals_a_loop_over_the_clouds():
    x, y, weights = points(2, 9, 3, grad=True), points(2, 12, 3, seed=1), tensor([1.0, 3])
    nx, ny, lx, ly = points(2, 9, 3, seed=2), points(2, 12, 3, seed=3), [9, 4], [7, 12]
    ways, normals = [], []
    for i in range(2):
        table = squares(x[i, : lx[i]], y[i, : ly[i]])
        cosines = torch.cosine_similarity(nx[i, : lx[i], None], ny[i, None, : ly[i]], 2)
        ways.append([table.amin(1), table.amin(0)])
        picked = [cosines.gather(axis, table.argmin(axis, keepdim=True)) for axis in (1, 0)]
        normals.append(sum((1 - cosine.abs()).mean() for cosine in picked))
    means = torch.stack([there.mean() + back.mean() for there, back in ways])
    arguments = x, y, tensor(lx), tensor(ly)

    expected = means @ weights / 4, torch.stack(normals) @ weights / 4
    for chamfer in pytorch3d.chamfer_distance, compiled(pytorch3d.chamfer_distance):
        found = chamfer(*arguments, nx, ny, weights)
        torch.testing.assert_close(found, expected)
        grads = [torch.autograd.grad(loss[0], x, retain_graph=True) for loss in (found, expected)]
        torch.testing.assert_close(*grads)

    def reduced(**options):
        return pytorch3d.chamfer_distance(*arguments, batch_reduction=None, **options)[0]

    torch.testing.assert_close(reduced(point_reduction="max")[1], torch.cat(ways[1]).max())
    one_way = reduced(point_reduction="sum", single_directional=True)
    torch.testing.assert_close(one_way[1], ways[1][0].sum())
    there, back = reduced(point_reduction=None)
    torch.testing.assert_close((there[1, :4], back[1]), tuple(ways[1]))
    assert not there[1, 4:].any()
    packed = types.SimpleNamespace(
        points_padded=lambda: y,
        num_points_per_cloud=lambda: tensor(ly),
        normals_padded=lambda: None,
    )
    found = pytorch3d.chamfer_distance(x, packed, tensor(lx))
    torch.testing.assert_close(found, (means.mean(), None))


def test_a_point_that_is_not_finite_shows_in_the_chamfer_distance():
    x = points(1, 5, 3)
    x[0, 4] = math.nan
    assert pytorch3d.chamfer_distance(x, points(1, 5, 3))[0].isnan()
    assert pytorch3d.chamfer_distance(x, points(1, 5, 3), tensor([4]))[0].isfinite()


@pytest.mark.parametrize("lengths", [None, [2]])
def test_a_target_with_no_finite_point_is_infinitely_far(lengths):
    x, y, lengths = points(1, 4, 3), points(1, 2, 3) * math.nan, lengths and tensor(lengths)
    for chamfer in pytorch3d.chamfer_distance, compiled(pytorch3d.chamfer_distance, dynamic=True):
        losses = chamfer(x, y, None, lengths, x, x[:, :2], single_directional=True)
        assert [loss.item() for loss in losses] == [math.inf] * 2
    y[0, 1] = x[0, 0] + 1
    distances = pytorch3d.knn_points(x, y, None, lengths, K=3).dists
    assert distances[0, 0].tolist() == pytest.approx([3, math.inf, 0])


def test_clouds_of_no_points_have_a_largest_distance_of_zero():
    empty = points(2, 0, 3)
    assert pytorch3d.chamfer_distance(empty, empty, point_reduction="max")[0].item() == 0


def test_torch_cluster_gives_the_results_in_its_manual():
    x, y = tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), tensor([[-1.0, 0], [1, 0]])
    batch, edges = tensor([0, 0, 0, 0]), [[1, 2, 0, 3, 0, 3, 1, 2], [0, 0, 1, 1, 2, 2, 3, 3]]
    assert cluster.knn_graph(x, 2, batch).tolist() == edges
    assert cluster.radius_graph(x, 2.5, batch).tolist() == edges
    assert cluster.knn_graph(x, 2, flow="target_to_source").tolist() == edges[::-1]
    assert cluster.knn_graph(x, 1, loop=True).tolist() == [[0, 1, 2, 3]] * 2
    assert cluster.fps(x, batch, 0.5, random_start=False).tolist() == [0, 3]
    assert cluster.nearest(x, y, batch, tensor([0, 0])).tolist() == [0, 0, 1, 1]
    assert cluster.knn(x, y, 2).tolist() == [[0, 0, 1, 1], [0, 1, 2, 3]]


def test_torch_cluster_keeps_to_each_cloud():
    x, y = points(30, 3), points(8, 3, seed=1)
    batch_x, batch_y = tensor([0] * 20 + [2] * 2 + [3] * 8), tensor([0, 0, 1, 2, 2, 3, 3, 3])
    apart = (batch_y[:, None] != batch_x) * 1e9

    def edges(table, k, limit):
        best = table.argsort(1)[:, :k].tolist()
        return [[q, i] for q, row in enumerate(best) for i in row if table[q, i] < limit]

    table, angles = squares(y, x) + apart, apart - torch.cosine_similarity(y[:, None], x, 2)
    assert cluster.knn(x, y, 3, batch_x, batch_y).T.tolist() == edges(table, 3, 1e8)
    assert cluster.knn(x, y, 3, batch_x, batch_y, True, 1, 9).T.tolist() == edges(angles, 3, 1e8)
    assert cluster.radius(x, y, 1.5, batch_x, batch_y, 4).T.tolist() == edges(table, 4, 1.5**2)
    others = cluster.radius(x, x, 1.5, max_num_neighbors=4, ignore_same_index=True)
    assert others.T.tolist() == edges(squares(x, x).fill_diagonal_(1e9), 4, 1.5**2)
    for sample in cluster.fps(x, batch_x, 0.3), cluster.fps(x, ratio=0.3, ptr=[0, 20, 22, 30]):
        assert batch_x[sample].tolist() == [0] * 6 + [2] + [3] * 3
        assert len(sample.unique()) == len(sample)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: pytorch3d.knn_points(x, x, norm=1), "only norm=2"),
        (lambda x: pytorch3d.knn_points(x[0], x), "p1: the shape is"),
        (lambda x: pytorch3d.ball_query(x, x, tensor([1])), "one for each of the 2 clouds"),
        (lambda x: pytorch3d.ball_query(x, x, radius=-1), "must not be negative"),
        (lambda x: pytorch3d.chamfer_distance(x, x, point_reduction=None), "must be None too"),
        (lambda x: pytorch3d.chamfer_distance(x, x, weights=tensor([1, -1])), "negative"),
        (lambda x: cluster.knn_graph(x[0], 1, tensor([0, 1, 0])), "must be sorted"),
        (lambda x: cluster.knn_graph(x[0], 1, tensor([0, 1, 2]), batch_size=2), "at least 3"),
        (lambda x: cluster.knn_graph(x[0], 1, flow="up"), "flow is 'up'"),
        (lambda x: cluster.nearest(*x, tensor([0, 0, 1]), tensor([0, 0, 0])), "no point in y"),
        (lambda x: cluster.fps(x[0], ratio=1.5), "ratio is 1.5"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(call, words):
    with pytest.raises(voisin.InvalidError, match=words):
        call(points(2, 3, 3))


def test_the_example_learns_and_changes_nothing():
    options = ["--compile", "reduce-overhead"] if PLACE != "cpu" else ["--steps", "40"]
    example = ROOT / "examples" / "pytorch" / "point_network.py"
    output = run_python(example, "--device", PLACE, *options, silent=False)
    losses = re.findall(r"fell from (\S+) to (\S+)", output)
    assert [float(last) < float(first) / 4 for first, last in losses] == [True, True], output
    assert "audit: no change" in output
