"""The other libraries, each used the way that its own documentation shows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from contender import Contender, Job, NotOfferedError, Question, Rows, installed


class Faiss(Contender):
    """On a GPU too, its arrays start and end on the host."""

    def __init__(self, faiss: Any, threads: int, gpu: int | None) -> None:
        self.faiss, self.gpu = faiss, gpu
        self.name = f"faiss-{'cpu' if gpu is None else 'gpu'} {faiss.__version__}"
        self.resources = None if gpu is None else faiss.StandardGpuResources()
        faiss.omp_set_num_threads(threads)

    def create(self, dim: int, spec: str, metric: str) -> Any:
        code = self.faiss.METRIC_L2 if metric == "l2" else self.faiss.METRIC_INNER_PRODUCT
        index = self.faiss.index_factory(dim, spec, code)
        if self.gpu is None:
            return index
        return self.faiss.index_cpu_to_gpu(self.resources, self.gpu, index)

    def build(self, base: Rows, metric: str, lists: int) -> Job:
        def run() -> Any:
            index = self.create(base.shape[1], f"IVF{lists},Flat" if lists else "Flat", metric)
            index.train(base)
            index.add(base)
            return index

        return Job(run)

    def search(self, index: Any, question: Question) -> Job:
        if question.allow is not None and self.gpu is not None:
            raise NotOfferedError
        if question.nprobe:
            index.nprobe = question.nprobe

        def run() -> Any:
            if question.allow is None:
                return index.search(question.queries, question.k)[1]
            selector = self.faiss.IDSelectorBatch(question.allow)
            params = self.faiss.SearchParameters(sel=selector)
            return index.search(question.queries, question.k, params=params)[1]

        return Job(run)

    def kmeans(self, points: Rows, k: int, rounds: int) -> Job:
        def run() -> tuple[Any, Any]:
            means = self.faiss.Kmeans(points.shape[1], k, niter=rounds, gpu=self.gpu is not None)
            means.cp.max_points_per_centroid = len(points)
            means.train(points)
            return means.centroids, means.assign(points)[1]

        return Job(run)


class Scipy(Contender):
    def __init__(self, threads: int) -> None:
        self.name = f"SciPy {installed('scipy').__version__}"
        self.tree, self.threads = installed("scipy.spatial").cKDTree, threads

    def search_self(self, points: Rows, k: int) -> Job:
        return Job(lambda: self.tree(points).query(points, k, workers=self.threads)[1])


class OnTorch(Contender):
    def __init__(self, torch: Any, device: str) -> None:
        self.torch, self.device = torch, device

    def upload(self, rows: Rows) -> Any:
        return self.torch.from_numpy(rows).to(self.device)

    def job(self, call: Callable[[], Any], fetch: Callable[[Any], Any] = lambda x: x) -> Job:
        def run() -> Any:
            result = call()
            self.torch.cuda.synchronize(self.device)
            return result

        return Job(run, fetch)

    def searching(self, question: Question, search: Callable[[Any], Any]) -> Job:
        """`search` gives distances and ids."""
        if question.on_host:
            return self.job(
                lambda: [part.cpu() for part in search(self.upload(question.queries))],
                lambda found: found[1].numpy(),
            )
        queries = self.upload(question.queries)
        return self.job(lambda: search(queries), lambda found: found[1].cpu().numpy())


class Torch(OnTorch):
    """float32 addmm and topk, in blocks of up to 1,000 queries. A filter first picks its rows."""

    SCORES_AT_ONCE = 1 << 30

    def __init__(self, torch: Any, device: str) -> None:
        super().__init__(torch, device)
        self.name = f"PyTorch {torch.__version__.partition('+')[0]}"

    def build(self, base: Rows, metric: str, lists: int) -> Job:
        if lists:
            raise NotOfferedError
        rows = self.upload(base)
        return self.job(lambda: (rows, (rows * rows).sum(1) / -2 if metric == "l2" else None))

    def search(self, index: Any, question: Question) -> Job:
        torch, allow = self.torch, None if question.allow is None else self.upload(question.allow)

        def search(queries: Any) -> tuple[Any, Any]:
            rows, bias = (x if allow is None or x is None else x[allow] for x in index)
            found = [
                (block @ rows.T if bias is None else torch.addmm(bias, block, rows.T)).topk(
                    question.k
                )
                for block in queries.split(min(1000, max(self.SCORES_AT_ONCE // len(rows), 1)))
            ]
            scores, ids = found[0] if len(found) == 1 else map(torch.cat, zip(*found, strict=True))
            return scores, ids if allow is None else allow[ids]

        return self.searching(question, search)


class FlashLib(OnTorch):
    """It has l2 alone, which ranks rows of unit length as ip does. Exact search takes float16."""

    MOST_K = 100  # With 1,000, version 0.4 had not answered after two minutes.

    def __init__(self, flashlib: Any, torch: Any, device: str) -> None:
        super().__init__(torch, device)
        self.flashlib, self.name = flashlib, f"FlashLib {flashlib.__version__}"

    def build(self, base: Rows, metric: str, lists: int) -> Job:
        if metric != "l2" and not np.allclose(np.einsum("ij,ij->i", base, base), 1, atol=1e-3):
            raise NotOfferedError
        rows = self.upload(base)
        if lists:
            return self.job(lambda: self.flashlib.flash_ivf_flat_build(rows, lists))
        return self.job(rows.half)

    def search(self, index: Any, question: Question) -> Job:
        if question.allow is not None or question.k > self.MOST_K:
            raise NotOfferedError
        k, nprobe, flash = question.k, question.nprobe, self.flashlib
        if nprobe:
            return self.searching(
                question, lambda asked: flash.flash_ivf_flat_search(index, asked, k, nprobe=nprobe)
            )
        return self.searching(question, lambda asked: flash.flash_knn(asked.half(), index, k))

    def kmeans(self, points: Rows, k: int, rounds: int) -> Job:
        rows = self.upload(points)
        return self.job(
            lambda: self.flashlib.flash_kmeans(rows, k, max_iters=rounds),
            lambda found: (found[1].cpu().numpy(), found[0].cpu().numpy()),
        )


NAMES = ["faiss", "scipy", "torch", "flashlib"]


def find_peers(names: list[str], device: str, threads: int) -> list[Contender]:
    """Those of `names` that are installed, and run on this device."""
    kind, _, ordinal = device.partition(":")
    suited = {"cpu": ["faiss", "scipy"], "cuda": ["faiss", "torch", "flashlib"]}.get(kind, [])
    found = {name: module for name in names if name in suited and (module := installed(name))}
    peers: list[Contender] = []
    if "faiss" in found and (kind == "cpu" or found["faiss"].get_num_gpus()):
        peers.append(Faiss(found["faiss"], threads, None if kind == "cpu" else int(ordinal)))
    if "scipy" in found:
        peers.append(Scipy(threads))
    if "torch" in found and found["torch"].cuda.is_available():
        peers.append(Torch(found["torch"], device))
    if "flashlib" in found:
        peers.append(FlashLib(found["flashlib"], installed("torch"), device))
    return peers
