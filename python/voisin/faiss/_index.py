"""FAISS's `Index`: the methods that all its kinds share."""

import io
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin._frameworks import Array, framework_of, on_host
from voisin.faiss import _base
from voisin.faiss._base import METRIC_INNER_PRODUCT, METRIC_L2, ShapeError, Strict
from voisin.faiss._finder import Finder
from voisin.faiss._selectors import IDSelector, SearchParameters

AnyIndex = TypeVar("AnyIndex", bound="Index")

FAISS_FORMAT = 2
NO_ID_MAP, ID_MAP, ID_MAP_2 = 1, 2, 3


class Index(Strict):
    """The methods of every index, as a flat one has them: a row's id is its position."""

    verbose = False
    metric_arg = 0.0  # Neither metric has an argument.
    thisown = own_fields = True
    referenced_objects: Any = None

    _core: voisin.Index
    _id_map = NO_ID_MAP
    _changes = 0  # Of the rows, so that what is derived from them can tell when it is stale.
    _mapped = False  # It is inside an IndexIDMap, whose ids its core holds.
    _numbered: tuple[int, voisin.Index] | None = None
    _finder: Finder | None = None
    _awaits_training = False  # The program has cleared `is_trained`.
    _tensors = False  # contrib.torch_utils has been imported.

    @classmethod
    def _around(cls: type[AnyIndex], core: voisin.Index) -> AnyIndex:
        index = cls.__new__(cls)
        index._core = core
        return index

    @property
    def d(self) -> int:
        return self._core.dim

    @property
    def ntotal(self) -> int:
        return len(self._core)

    @property
    def is_trained(self) -> bool:
        return self._core.trained and not self._awaits_training

    @is_trained.setter
    def is_trained(self, trained: bool) -> None:
        if trained:
            self._prepare()
        if trained and not self._core.trained:
            raise UnsupportedError("the index has no centroids: train it, or fill its quantizer")
        self._awaits_training = not trained

    @property
    def metric_type(self) -> int:
        return METRIC_L2 if self._core.metric == "l2" else METRIC_INNER_PRODUCT

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        if metric != self.metric_type:
            raise UnsupportedError("an index's metric is fixed: give it to the constructor")

    def _prepare(self) -> None:
        """Takes in what the program has changed through other objects."""

    def _nprobe(self, params: SearchParameters | None) -> int | None:
        return None

    def _visible(self) -> voisin.Index:
        """The core, with the ids that this index shows."""
        self._prepare()
        if not self._mapped:
            return self._core
        if self._numbered is None or self._numbered[0] != self._changes:
            copy = self._core.copy()
            copy.remove([], renumber=True)
            self._numbered = self._changes, copy
        if self._core.lists:
            self._numbered[1].nprobe = self._core.nprobe
        return self._numbered[1]

    def _changing(self) -> voisin.Index:
        """The core, for a change to its rows."""
        if self._mapped:
            raise UnsupportedError("this index is inside an IndexIDMap: change it through that")
        self._prepare()
        return self._changed()

    def _changed(self) -> voisin.Index:
        self._changes += 1
        self._numbered = self._finder = None
        return self._core

    def _filter(self, params: SearchParameters | None) -> tuple[voisin.Index, int | None, Array]:
        if params is not None and not isinstance(params, SearchParameters):
            raise InvalidTypeError(f"params is a {type(params).__name__}, not SearchParameters")
        core = self._visible()
        allow = None if params is None or params.sel is None else params.sel._ids(core)
        return core, self._nprobe(params), allow

    def train(self, x: Array) -> None:
        """Does nothing unless it is an untrained IVF index."""
        _base.matrix(x, self.d)
        self._awaits_training = False

    def add(self, x: Array) -> None:
        self._changing().add(_base.matrix(x, self.d))

    def add_with_ids(self, x: Array, ids: Array) -> None:
        raise UnsupportedError(
            f"add_with_ids not implemented for {type(self).__name__}: put it in an IndexIDMap"
        )

    def _add_with_ids(self, x: Array, ids: Array) -> None:
        x = _base.matrix(x, self.d)
        ids = _base.id_array(ids)
        if tuple(getattr(ids, "shape", [len(x)])) != (len(x),):
            raise ShapeError("not same nb of vectors as ids")
        self._changing().add(x, ids)

    def search(
        self,
        x: Array,
        k: int,
        D: Array | None = None,
        I: Array | None = None,
        *,
        params: SearchParameters | None = None,
    ) -> tuple[Array, Array]:
        """Returns (distances, ids). A missing result is id -1 at ±FLT_MAX."""
        _base.check_k(k)
        core, nprobe, allow = self._filter(params)
        return _base.results(core.search(_base.matrix(x, core.dim), k, nprobe, allow), D, I)

    def assign(self, x: Array, k: int = 1, labels: Array | None = None) -> Array:
        """The ids of `search`."""
        return self.search(x, k, I=labels)[1]

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        """Returns (limits, distances, ids). Each query's results come best first."""
        core, nprobe, allow = self._filter(params)
        with np.errstate(over="ignore"):
            radius = float(np.float32(float(thresh)))
        limits, distances, ids = core.search_radius(_base.matrix(x, self.d), radius, nprobe, allow)
        return limits.view(np.uint64) if isinstance(limits, np.ndarray) else limits, distances, ids

    def search_and_reconstruct(
        self,
        x: Array,
        k: int,
        D: Array | None = None,
        I: Array | None = None,
        R: Array | None = None,
        *,
        params: SearchParameters | None = None,
    ) -> tuple[Array, Array, Array]:
        """`search`, and the rows that it found. A missing one is NaN."""
        distances, ids = self.search(x, k, params=params, D=D, I=I)
        on_cpu = on_host(_base.matrix(x, self.d), "x"), on_host(distances, "D"), on_host(ids, "I")
        rows = self._finder_of(self._visible()).rows_of_results(*on_cpu)
        return distances, ids, _base.fill(R, framework_of(ids).from_host(ids, rows))

    def _deliver(self, rows: NDArray[Any], out: Array | None) -> Array:
        if out is not None or not self._tensors:
            return _base.fill(out, rows)
        import torch

        device = self._core.device
        return torch.from_numpy(rows).to(
            device if device.removeprefix("cuda:").isdigit() else "cpu"
        )

    def _rows(self, first: int, count: int) -> NDArray[Any]:
        if count and not 0 <= first <= first + count <= self.ntotal:
            raise InvalidError(f"rows {first} to {first + count - 1}: the index has {self.ntotal}")
        return self._core.rows(first if count else 0, count)

    def _rows_by_id(self, first: int, count: int) -> NDArray[Any]:
        if self._mapped:
            return Index._rows(self, first, count)
        if count != 1:
            return np.asarray(self._core.fetch(np.arange(first, first + count)))
        return self._finder_of(self._core).row(first)

    def _finder_of(self, core: voisin.Index) -> Finder:
        if self._finder is None or self._finder.core is not core:
            self._finder = Finder(core)
        return self._finder

    def reconstruct(self, key: int, x: Array | None = None) -> Array:
        """The stored row of an id."""
        return self._deliver(self._rows(int(key), 1)[0], x)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array | None = None) -> Array:
        """The stored rows of `ni` ids from `n0` on."""
        return self._deliver(self._rows(n0, self.ntotal - n0 if ni == -1 else ni), x)

    def reconstruct_batch(self, key: Array, x: Array | None = None) -> Array:
        return _base.fill(x, self._visible().fetch(_base.id_array(key)))

    def _renumbers(self) -> bool:
        return True

    def remove_ids(self, x: Array | IDSelector) -> int:
        """Returns how many rows went. In a flat index, later rows move up into their ids."""
        core = self._changing()
        ids = x._ids(core) if isinstance(x, IDSelector) else _base.id_array(x)
        return core.remove(ids, renumber=self._renumbers())

    def reset(self) -> None:
        """Removes every row, and keeps the training."""
        self._changed().reset()

    def check_compatible_for_merge(self, otherIndex: "Index") -> None:
        ours, theirs = self._visible(), otherIndex._visible()
        if ours is theirs:
            raise InvalidError("an index cannot be merged into itself")
        if self._renumbers() != otherIndex._renumbers():
            raise InvalidError("can only merge indexes of the same type")
        for name in ("spec", "dim", "metric"):
            if getattr(ours, name) != getattr(theirs, name):
                raise InvalidError(
                    f"cannot merge {name} {getattr(theirs, name)} into {getattr(ours, name)}"
                )
        if ours.lists and not np.array_equal(ours.centroids(), theirs.centroids()):
            raise InvalidError("cannot merge indexes whose coarse quantizers differ")

    def merge_from(self, otherIndex: "Index", add_id: int = 0) -> None:
        """Moves in the other index's rows, with `add_id` added to their ids, and empties it."""
        self.check_compatible_for_merge(otherIndex)
        if add_id and self._renumbers():
            raise InvalidError("cannot set ids in a flat index")
        source = otherIndex._changing()
        # In one add, so that a failure changes neither index.
        self._changing().add(source.rows(), None if self._renumbers() else source.ids() + add_id)
        otherIndex.reset()

    def _copy(self: AnyIndex, core: voisin.Index) -> AnyIndex:
        """An index of this class and with these settings around another core."""
        copy = self._around(core)
        copy.verbose = self.verbose
        return copy

    def _clone(self: AnyIndex) -> AnyIndex:
        return self._copy(self._visible().copy())

    def _write(self, file: Any) -> None:
        self._visible()._save(file, FAISS_FORMAT, self._id_map, False)

    def __getstate__(self) -> dict[str, Any]:
        """FAISS's own state, so that its pickles load after `install`."""
        content = io.BytesIO()
        self._write(content)
        return {"this": content.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from voisin.faiss._io import read

        vars(self).update(vars(read(io.BytesIO(state["this"]))))

    def __deepcopy__(self: AnyIndex, _: object) -> AnyIndex:
        return self._clone()

    def __repr__(self) -> str:
        if "_core" not in vars(self) and "_inner" not in vars(self):
            return object.__repr__(self)
        return f"<voisin.faiss.{type(self).__name__} of {self._core!r}>"
