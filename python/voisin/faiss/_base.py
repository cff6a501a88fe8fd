"""The basis of `voisin.faiss`: metric constants, classes that refuse unsupported settings,
`std::vector`, and FAISS's conventions for input and output arrays."""

import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from voisin import _native
from voisin._arguments import Metric
from voisin._errors import InvalidError, InvalidTypeError, UnsupportedError
from voisin._frameworks import DLPACK, NUMPY, Array, as_array, framework_of
from voisin._tracing import is_tensor, untraced

METRIC_INNER_PRODUCT = 0
METRIC_L2 = 1

FLT_MAX = float(np.finfo(np.float32).max)

_FLOAT32 = np.dtype(np.float32)
_make_finite = untraced(_native.numpy_make_finite)


class ShapeError(InvalidError, AssertionError):
    """A wrong shape or size. FAISS checks these with `assert`, so this is an AssertionError."""


def raise_missing(owner: str, name: str) -> NoReturn:
    raise AttributeError(
        f"{owner} has no attribute {name!r}. Voisin has only a part of FAISS's interface: "
        "docs/reference/faiss-names.md lists it"
    )


def _warn_of_real_faiss(given: object) -> None:
    """FAISS's SWIG wrappers ask each argument for `this`. They discard any exception from that,
    and raise a TypeError of their own, so only a warning can give the cause."""
    if sys.modules.get("faiss") not in (None, sys.modules["voisin.faiss"]):
        warnings.warn(
            f"FAISS itself was given Voisin's {type(given).__name__}, which it cannot use. To make "
            "every `import faiss` give Voisin, call voisin.faiss.install() before any of them",
            stacklevel=3,
        )


def metric_name(metric: int) -> Metric:
    if metric not in (METRIC_L2, METRIC_INNER_PRODUCT):
        raise UnsupportedError(f"metric {metric}: Voisin has METRIC_L2 and METRIC_INNER_PRODUCT")
    return "l2" if metric == METRIC_L2 else "ip"


class Constants(type):
    """A metaclass for classes of constants. Reading a missing one gives a helpful error."""

    if not TYPE_CHECKING:

        def __getattr__(cls, name):
            raise_missing(cls.__name__, name)


class _Ownership:
    """Stands for SWIG's `this`, through which programs tell FAISS who frees an object."""

    def disown(self) -> None:
        """Does nothing: Python frees each object once nothing refers to it."""

    acquire = disown


_OWNERSHIP = _Ownership()  # SWIG keeps no reference to an object's `this`, so it must live on.


class Strict:
    """A base class that refuses to set an attribute which the class does not declare, so that no
    FAISS setting is silently ignored. Subclasses outside Voisin may set any attribute."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if hasattr(type(self), name):  # A property raised AttributeError: raise that error.
                return object.__getattribute__(self, name)
            if name == "this":
                _warn_of_real_faiss(self)
                return _OWNERSHIP
            raise_missing(type(self).__name__, name)

        def __setattr__(self, name, value):
            own = type(self).__module__.startswith("voisin.")
            if own and not name.startswith("_") and not hasattr(type(self), name):
                raise_missing(type(self).__name__, name)
            object.__setattr__(self, name, value)


class Fixed:
    """A descriptor for a FAISS setting that affects results. It accepts only the values that
    Voisin supports, and the first of them is the default."""

    def __init__(self, *values: object) -> None:
        self.values = values

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else vars(instance).get(self.name, self.values[0])

    def __set__(self, instance: object, value: object) -> None:
        if value not in self.values:
            raise UnsupportedError(
                f"{type(instance).__name__}.{self.name} = {value!r}: Voisin has only "
                + " or ".join(map(repr, self.values))
            )
        vars(instance)[self.name] = value


class Vector(Strict):
    """A `std::vector`, for `vector_to_array` and `copy_array_to_vector`."""

    def __init__(self, dtype: str, values: Iterable[Any] = (), read_only: bool = False) -> None:
        self._array: NDArray[Any] = np.asarray(values, dtype)
        self._read_only = read_only

    def size(self) -> int:
        return len(self._array)

    def at(self, position: int) -> Any:
        return self._array.item(position)

    def push_back(self, value: object) -> None:
        self._assign(np.append(self._array, np.array([value], self._array.dtype)))

    def _assign(self, array: NDArray[Any]) -> None:
        if self._read_only:
            raise UnsupportedError("this vector is a copy: changing it would not change the index")
        self._array = array


def vector_to_array(v: Vector) -> NDArray[Any]:
    """A copy of a vector, such as `index.id_map` or `clustering.centroids`."""
    return v._array.copy()


def copy_array_to_vector(a: NDArray[Any], v: Vector) -> None:
    if a.ndim != 1 or a.dtype != v._array.dtype:
        raise ShapeError(f"the array must be of one dimension and of {v._array.dtype}")
    v._assign(a.copy())


def swig_ptr(a: NDArray[Any]) -> NDArray[Any]:
    """Returns the array unchanged: Voisin's selectors take an array where FAISS takes a pointer."""
    return a


def rev_swig_ptr(ptr: NDArray[Any], n: int) -> NDArray[Any]:
    """The first `n` elements of what `get_xb` or `get_ids` gave: a read-only copy."""
    if not 0 <= n <= ptr.size:
        raise ShapeError(f"cannot take {n} elements of {ptr.size}")
    return ptr.reshape(-1)[:n]


def read_only(copy: NDArray[Any]) -> NDArray[Any]:
    """For a copy that stands for a pointer into an index, so that no write is silently lost."""
    copy.flags.writeable = False
    return copy


def _check_matrix(x: Array, d: int | None) -> None:
    if x.ndim != 2 or (d is not None and x.shape[1] != d):
        raise ShapeError(f"the array's shape is {tuple(x.shape)}; it must be (n, {d or 'd'})")


def matrix(x: Array, d: int | None = None) -> Array:
    """Checks the shape of `x`, and rounds more precise types to float32, as FAISS does."""
    if type(x) is np.ndarray and x.ndim == 2 and x.dtype is _FLOAT32 and d in (x.shape[1], None):
        return x
    if is_tensor(x):  # This way can be compiled. FAISS gives no gradients.
        _check_matrix(x, d)
        return x.detach().float() if x.itemsize >= 4 and not x.is_complex() else x.detach()
    framework, x = as_array(x, "x")
    if framework is DLPACK:
        framework, x = as_array(framework.adopt(x), "x")
    _check_matrix(x, d)
    if framework is NUMPY and x.dtype.kind in "OSU":
        return x.astype(np.float32)
    dtype = framework.dtype(x)
    needs_rounding = dtype != "float32" and dtype.startswith(("float", "int", "uint"))
    needs_rounding &= dtype.endswith(("32", "64", "96", "128"))
    return framework.pack(x, "float32") if needs_rounding else x


def id_array(ids: Array) -> Array:
    """Casts ids that are floats, unsigned, strings or objects to int64, as FAISS does."""
    framework, ids = as_array(ids, "ids")
    return ids.astype(np.int64) if framework is NUMPY and ids.dtype.kind in "fuOSU" else ids


def check_k(k: int) -> None:
    if k < 1:
        raise ShapeError(f"k is {k}; it must be at least 1")


def fill(out: Array | None, result: Array) -> Array:
    """Returns `result`, or copies it into the caller's array `out` and returns that."""
    if out is None:
        return result
    if tuple(out.shape) != tuple(result.shape):
        raise ShapeError(f"an output's shape is {tuple(out.shape)}, not {tuple(result.shape)}")
    theirs, ours = framework_of(out), framework_of(result)
    if theirs.dtype(out)[:3] != ours.dtype(result)[:3]:
        raise InvalidTypeError(f"an output is of {theirs.dtype(out)}, not {ours.dtype(result)}")
    if theirs.dtype(out) != ours.dtype(result) and 0 not in result.shape:
        is_integer = theirs.dtype(out).startswith("int")
        if (
            is_integer
            and max(int(result.max()), ~int(result.min())) > np.iinfo(theirs.dtype(out)).max
        ):
            raise InvalidTypeError(f"an id is too large for an output of {theirs.dtype(out)}")
    out[...] = result if theirs is ours else theirs.from_host(out, ours.to_host(result))
    return out


def results(found: tuple[Array, Array], D: Array | None, I: Array | None) -> tuple[Array, Array]:
    """Converts search results to FAISS's form, where a missing one is at ±FLT_MAX."""
    distances, ids = found
    if D is I is None and type(distances) is np.ndarray and _make_finite(distances):
        return found
    if is_tensor(distances):  # This way can be compiled.
        return fill(D, distances.clamp_(-FLT_MAX, FLT_MAX)), fill(I, ids)
    return fill(D, framework_of(distances).clip(distances, FLT_MAX)), fill(I, ids)
