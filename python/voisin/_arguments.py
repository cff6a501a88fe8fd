"""Checks and conversions of the arguments that are not arrays."""

import operator
import re
from typing import Literal, SupportsFloat, SupportsIndex, TypeAlias

from voisin._errors import InvalidError, InvalidTypeError

Metric: TypeAlias = Literal["l2", "ip", "cosine", "euclidean", "hamming"]
Split: TypeAlias = Literal["replicas", "shards"] | None
RefineOn: TypeAlias = Literal["device", "host", "disk"] | None
Size: TypeAlias = int | str

# In the order of the C enumerations.
METRICS: tuple[Metric, ...] = ("l2", "ip", "cosine", "euclidean", "hamming")
SIMILARITIES = ("ip", "cosine")
ROUTINGS = (None, "l2", "ip")
SPLITS: tuple[Split, ...] = (None, "replicas", "shards")
REFINE_ON: tuple[RefineOn, ...] = (None, "device", "host", "disk")

DEFAULT_EFFORT = (0, 0, 0.0)
SMALLEST_ID, LARGEST_ID = -(2**63), 2**63 - 1


def integer(name: str, value: SupportsIndex, least: int = 1, most: int = LARGEST_ID) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{name} is {value!r}; it must be an integer") from None
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise InvalidError(f"{name} is {number}; it must be {bound}")
    return number


def real(name: str, value: SupportsFloat) -> float:
    try:
        # PyTorch's compiler cannot trace the method of an integer that varies.
        return float(value) if type(value) is int else value.__float__()
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise InvalidTypeError(f"{name} is {value!r}; it must be a real number") from None


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{name} is {value!r}; it must be a string")
    if "\0" in value or not value.isascii():
        raise InvalidError(f"{name} is {value!r}; it must be plain ASCII")
    return value


def effort(
    nprobe: SupportsIndex | None, ef: SupportsIndex | None, recall: SupportsFloat | None
) -> tuple[int, int, float]:
    """How hard a search looks, as the C library takes it: 0 for each that is not given."""
    if nprobe is None and recall is None and type(ef) is int and 0 < ef <= LARGEST_ID:
        return 0, ef, 0.0
    aim = 0.0 if recall is None else real("recall", recall)
    if recall is not None and not 0 < aim <= 1:
        raise InvalidError(f"recall is {recall}; it must be above 0 and at most 1")
    return (
        0 if nprobe is None else integer("nprobe", nprobe),
        0 if ef is None else integer("ef", ef),
        aim,
    )


def seed(value: SupportsIndex) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def choice(name: str, value: object, choices: tuple[object, ...]) -> int:
    """The position of `value` in `choices`, which is its value in the C enumeration."""
    if value not in choices:
        raise InvalidError(
            f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}"
        )
    return choices.index(value)


def size(name: str, value: Size | None) -> int:
    """Bytes, from a count or from text such as "700M" or "1.5GiB". None gives 0: the default."""
    if value is None:
        return 0
    if not isinstance(value, str):
        return integer(name, value)
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?(?:([KMGT])i?)?B?", value, re.IGNORECASE)
    if not match:
        raise InvalidError(f'{name} is {value!r}; give bytes, or a size such as "700M" or "2G"')
    return integer(name, int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper())))
