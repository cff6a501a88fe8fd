"""`voisin.Filter`, and the `allow` and `deny` arguments of a search."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from voisin import _native
from voisin._arguments import LARGEST_ID, SMALLEST_ID
from voisin._call import check_ids
from voisin._errors import InvalidError
from voisin._frameworks import NUMPY, Array, as_array, on_host

_OPERATIONS = (operator.and_, operator.or_, operator.xor)  # As `voisin_filter_operation`.


class Filter:
    """A set of ids, for the `allow` or `deny` of a search. Make it once and use it often.

    A filter never changes, and it stays right as rows are added and removed. Any number of threads
    and indexes may share it. Combine filters with `&`, `|`, `^` and `~`.

    Args:
        ids: The ids, a `range` of them, or a boolean mask whose element `i` is for the id `i`.
            An array is copied.
    """

    __slots__ = ("_handle", "_inverse", "_recipe")

    def __init__(self, ids: Array | range) -> None:
        if isinstance(ids, Filter):
            self._adopt(ids._handle, *ids._recipe)
        elif isinstance(ids, range) and ids.step == 1:
            low, high = max(ids.start, SMALLEST_ID), min(ids.stop - 1, LARGEST_ID)
            bounds = (low, high) if low <= high else (1, 0)
            self._adopt(_native.filter_from_range(*bounds), Filter, ids)
        elif (array := on_host(ids, "ids")).dtype != bool:
            array = np.array(_as_ids(array, "ids").reshape(-1))
            self._adopt(_handle_of_ids(array), Filter, array)
        elif array.ndim == 1:
            made = filter_of_bits(np.packbits(array, bitorder="little").tobytes())
            self._adopt(made._handle, *made._recipe)
        else:
            raise InvalidError(f"the mask's shape is {array.shape}; it must have one dimension")

    def _adopt(self, handle: "_native.Filter", *recipe: Any) -> "Filter":
        """The recipe is a function that makes this filter, and then its arguments."""
        self._handle, self._recipe = handle, recipe
        self._inverse: _native.Filter | None = None
        return self

    def _inverted(self) -> "_native.Filter":
        """The inverse is kept, because it remembers the rows that it passes."""
        if self._inverse is None:
            self._inverse = _native.filter_invert(self._handle)
        return self._inverse

    def _combine(self, operation: Callable[[Any, Any], Any], other: "Filter") -> "Filter":
        if not isinstance(other, Filter):
            return cast(Filter, NotImplemented)
        handle = _native.filter_combine(_OPERATIONS.index(operation), self._handle, other._handle)
        return Filter.__new__(Filter)._adopt(handle, operation, self, other)

    def __invert__(self) -> "Filter":
        return Filter.__new__(Filter)._adopt(self._inverted(), operator.invert, self)

    def __and__(self, other: "Filter") -> "Filter":
        return self._combine(operator.and_, other)

    def __or__(self, other: "Filter") -> "Filter":
        return self._combine(operator.or_, other)

    def __xor__(self, other: "Filter") -> "Filter":
        return self._combine(operator.xor, other)

    def __contains__(self, id: SupportsIndex) -> bool:
        number = operator.index(id)
        return SMALLEST_ID <= number <= LARGEST_ID and _native.filter_passes(self._handle, number)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe[0], self._recipe[1:]

    def _window(self, first: int, count: int) -> "Filter":
        """A filter that passes `i`, from 0 to `count - 1`, if this one passes `first + i`."""
        make, part, *others = self._recipe
        if isinstance(part, Filter):
            return cast(Filter, make(*(f._window(first, count) for f in (part, *others))))
        if isinstance(part, range):
            return Filter(range(part.start - first, part.stop - first))
        if isinstance(part, bytes):
            covering = np.frombuffer(part, np.uint8)[first // 8 : (first + count) // 8 + 1]
            return Filter(np.unpackbits(covering, bitorder="little")[first % 8 :].view(bool))
        return Filter(part[(part >= first) & (part < first + count)] - first)


Ids: TypeAlias = Array | range | Filter
Allow: TypeAlias = Ids | Sequence[Ids | None] | None
"""Ids or a filter for all the queries, or a sequence or a matrix with one entry for each query."""


def filter_of_bits(bits: bytes) -> Filter:
    """The id `i` passes if bit `i % 8` of byte `i // 8` is set."""
    return Filter.__new__(Filter)._adopt(_native.filter_from_mask(bits), filter_of_bits, bits)


def _as_ids(array: NDArray[Any], name: str) -> NDArray[np.int64]:
    if array.dtype != np.int64 and array.size:
        check_ids(NUMPY, array, name)
    return (
        np.require(array, np.int64, ["C", "A"]) if array.size else np.empty(array.shape, np.int64)
    )


def _handle_of_ids(ids: NDArray[np.int64]) -> "_native.Filter":
    return _native.filter_from_ids(cast("_native.View", _native.numpy_view(ids)))


def _is_scalar(item: object) -> bool:
    return isinstance(item, int | float | str) or getattr(item, "ndim", None) == 0


def split(given: Allow, name: str, queries: int) -> Any:
    """Returns a list if `given` has an entry for each query. Otherwise returns the one entry of
    them all: None, a Filter or an array.

    A shape that could mean either is refused. Flattening it would show each query the others' rows.
    """
    if given is None or isinstance(given, Filter):
        return given
    if isinstance(given, range):
        return Filter(given)
    if isinstance(given, list | tuple) and len(given) and not _is_scalar(given[0]):
        if len(given) != queries:
            raise InvalidError(
                f"{name} is a list of {len(given)} for {queries} queries; give one entry for each"
            )
        return list(given)
    array = as_array(given, name)[1]
    shape = tuple(getattr(array, "shape", ()))
    if len(shape) < 2:
        return array
    # A column, as from `argwhere`, is one list of allowed ids.
    is_column = name == "allow" and all(size == 1 for size in shape[1:])
    if len(shape) == 2 and shape[0] == queries > 1 and not is_column:
        return list(_as_ids(on_host(array, name), name))
    if (is_column and not shape[0] == queries > 1) or all(size == 1 for size in shape[:-1]):
        return array
    raise InvalidError(
        f"{name}: the shape is {shape}, for {queries} queries. Give a list with one entry for each "
        f"query, or {name}.ravel() for all of them"
    )


def is_id_matrix(given: Allow, queries: int) -> bool:
    """Whether it is a NumPy matrix of int64 with a row of several ids for each query."""
    return (
        type(given) is np.ndarray
        and given.dtype == np.int64
        and given.ndim == 2
        and given.shape[0] == queries > 1
        and given.shape[1] > 1
    )


def _handle_of(entry: Any, name: str) -> "_native.Filter | None":
    """The filter that passes what an entry of `allow` or `deny` lets through."""
    if entry is None:
        return None
    if isinstance(entry, range):
        entry = Filter(entry)
    if isinstance(entry, Filter):
        return entry._inverted() if name == "deny" else entry._handle
    handle = _handle_of_ids(_as_ids(on_host(entry, name), name).reshape(-1))
    return _native.filter_invert(handle) if name == "deny" else handle


def _handles_of(given: Any, name: str, queries: int) -> "list[_native.Filter | None]":
    """Queries that have the same entry get the same filter, and so share its work."""
    if not isinstance(given, list):
        return [_handle_of(given, name)] * queries
    distinct = {id(entry): entry for entry in given}
    made = {key: _handle_of(entry, name) for key, entry in distinct.items()}
    return [made[id(entry)] for entry in given]


def _both(a: "_native.Filter | None", b: "_native.Filter | None") -> "_native.Filter | None":
    return b if a is None else a if b is None else _native.filter_combine(0, a, b)


def allowed(
    allow: Allow, deny: Allow, queries: int, view_of: Callable[[Array, str], "_native.View"]
) -> "_native.Allowed":
    """The two arguments as `_native` takes them. One list of allowed ids is passed as a view, so
    that it can stay on a GPU."""
    if allow is None and deny is None:
        return None
    allow, deny = split(allow, "allow", queries), split(deny, "deny", queries)
    if isinstance(allow, list) or isinstance(deny, list):
        allows, denies = _handles_of(allow, "allow", queries), _handles_of(deny, "deny", queries)
        made = {pair: _both(*pair) for pair in set(zip(allows, denies, strict=True))}
        return [made[pair] for pair in zip(allows, denies, strict=True)]
    if deny is None and allow is not None and not isinstance(allow, Filter):
        return view_of(allow, "allow")
    return _both(_handle_of(allow, "allow"), _handle_of(deny, "deny"))


def portable(given: Allow, name: str, queries: int) -> Filter | list[Filter | None] | None:
    """An argument as filters, which can be sent to another process."""

    def convert(entry: Any) -> Filter | None:
        if entry is None or isinstance(entry, Filter):
            return entry
        return Filter(entry if isinstance(entry, range) else _as_ids(on_host(entry, name), name))

    entries = split(given, name, queries)
    return list(map(convert, entries)) if isinstance(entries, list) else convert(entries)
