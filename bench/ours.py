"""Voisin as a contender, through its C interface, which alone keeps arrays on every kind of GPU."""

import ctypes as c
from functools import partial
from typing import Any

import binding as b
import numpy as np
from contender import Contender, Job, Question, Rows


class Voisin(Contender):
    name = "Voisin"

    def __init__(self, device: b.Device) -> None:
        self.device = device

    def build(self, base: Rows, metric: str, lists: int) -> Job:
        device, rows = self.device, self.device.upload(base)
        spec = f"IVF{lists},Flat" if lists else "Flat"
        params = b.IndexParams(rows.cols, spec.encode(), b.METRICS[metric])

        def run() -> Any:
            before = device.memory_used()
            index = device.create("index", device.handle, c.byref(params))
            device.call("index_train", index, c.byref(b.TrainParams(rows, stream=device.stream)))
            device.call("index_add", index, c.byref(b.AddParams(rows, stream=device.stream)))
            index.held = device.memory_used() - before
            return index

        return Job(run)

    def bytes_held(self, index: Any) -> int:
        return int(index.held)

    def searching(self, function: str, handle: Any, params: Any, count: int, host: bool) -> Job:
        device, place = self.device, b.on_host if host else self.device.upload
        params.ids = ids = place(np.full((count, params.k), -1, np.int64))
        params.distances = distances = place(np.zeros((count, params.k), np.float32))
        params.stream = device.stream
        call = partial(device.call, function, handle, c.byref(params))

        def run() -> tuple[Any, Any]:
            call()
            device.call("stream_synchronize", device.stream)
            return ids, distances

        return Job(run, lambda found: device.download(found[0]))

    def search(self, index: Any, question: Question) -> Job:
        place = b.on_host if question.on_host else self.device.upload
        queries = place(question.queries)
        allow = b.Array() if question.allow is None else place(question.allow[:, None])
        params = b.SearchParams(queries, question.k, nprobe=question.nprobe, allow=allow)
        params.owners = queries, allow
        return self.searching("index_search", index, params, queries.rows, question.on_host)

    def search_self(self, points: Rows, k: int) -> Job:
        base = self.device.upload(points)
        params = b.KnnParams(base, k=k)
        params.owners = base
        return self.searching("knn", self.device.handle, params, len(points), host=False)

    def kmeans(self, points: Rows, k: int, rounds: int) -> Job:
        device, rows = self.device, self.device.upload(points)
        centroids = device.upload(np.zeros((k, rows.cols), np.float32))
        labels = device.upload(np.zeros((rows.rows, 1), np.int64))

        def run() -> None:
            params = b.KmeansParams(rows, k, rounds, centroids=centroids, labels=labels)
            params.objective, params.stream = c.pointer(c.c_double()), device.stream
            device.call("kmeans", device.handle, c.byref(params))

        return Job(run, lambda _: (device.download(centroids), device.download(labels)[:, 0]))
