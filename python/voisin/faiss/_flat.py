"""The indexes that compare a query with every row."""

import voisin
from voisin.faiss import _base
from voisin.faiss._base import METRIC_INNER_PRODUCT, METRIC_L2, Constants, Fixed, Strict
from voisin.faiss._index import Index


class IndexFlatCodes(Index):
    @property
    def code_size(self) -> int:
        return self.d * (2 if self._core.spec.endswith("SQfp16") else 4)


class IndexFlat(IndexFlatCodes):
    """Exact search. Like `voisin.Index`, it settles where its first data is."""

    def __init__(self, d: int, metric: int = METRIC_L2) -> None:
        self._core = voisin.Index(d, "Flat", _base.metric_name(metric))


class IndexFlatL2(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)


class IndexFlatIP(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_INNER_PRODUCT)


class ScalarQuantizer(Strict, metaclass=Constants):
    """Of its types, Voisin has `QT_fp16`."""

    QT_fp16 = 4
    qtype = Fixed(QT_fp16)


class IndexScalarQuantizer(IndexFlatCodes):
    """Exact search over rows rounded to float16."""

    sq = Fixed(ScalarQuantizer())

    def __init__(self, d: int, qtype: int, metric: int = METRIC_L2) -> None:
        self.sq.qtype = qtype
        self._core = voisin.Index(d, "SQfp16", _base.metric_name(metric))


def flat_around(core: voisin.Index) -> IndexFlatCodes:
    if core.spec == "SQfp16":
        return IndexScalarQuantizer._around(core)
    return (IndexFlatL2 if core.metric == "l2" else IndexFlatIP)._around(core)
