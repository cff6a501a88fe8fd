"""What the benchmark asks of Voisin and of each peer."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]
Ids = NDArray[np.int64]


class NotOfferedError(Exception):
    """The contender has no such operation."""


@dataclass(frozen=True)
class Job:
    """`run` is timed, and returns with its work done. `fetch` brings what it gave to the host."""

    run: Callable[[], Any]
    fetch: Callable[[Any], Any] = lambda result: result


@dataclass(frozen=True)
class Question:
    queries: Rows
    k: int = 10
    nprobe: int = 0
    allow: Ids | None = None
    on_host: bool = False  # The queries start on the host, and the results end there.


class Contender:
    name: str

    def build(self, base: Rows, metric: str, lists: int) -> Job:
        """Gives an index, for `search`. With no lists it is exact."""
        raise NotOfferedError

    def search(self, index: Any, question: Question) -> Job:
        """Gives ids."""
        raise NotOfferedError

    def search_self(self, points: Rows, k: int) -> Job:
        """Gives the ids of each point's neighbours, and includes any building."""
        raise NotOfferedError

    def kmeans(self, points: Rows, k: int, rounds: int) -> Job:
        """Gives centroids and labels."""
        raise NotOfferedError

    def bytes_held(self, index: Any) -> int | None:
        return None


def installed(module: str) -> Any:
    """The module, or None."""
    return importlib.import_module(module) if importlib.util.find_spec(module) else None
