"""Rows as FAISS's codes: what `sa_encode` gives, and what flat indexes and lists hold."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

import voisin
from voisin._arguments import ROUTINGS
from voisin._errors import UnsupportedError
from voisin._frameworks import Array, on_host
from voisin.faiss._base import ShapeError

Codes = NDArray[np.uint8]

# The name in a spec of each scalar quantizer that Voisin has, by its type in FAISS.
SCALAR_CODECS = {
    0: "QT_8bit",
    1: "QT_4bit",
    2: "QT_8bit_uniform",
    3: "QT_4bit_uniform",
    4: "SQfp16",
    5: "QT_8bit_direct",
    6: "QT_6bit",
    8: "QT_8bit_direct_signed",
}
_FLOATS = {"Flat": "<f4", "SQfp16": "<f2"}


def scalar_codec(qtype: int) -> str:
    if qtype not in SCALAR_CODECS:
        name = "QT_bf16" if qtype == 7 else repr(qtype)
        raise UnsupportedError(
            f"the scalar quantizer's qtype {name} is not supported, only QT_fp16 and those of 4, 6 "
            "and 8 bits that are evenly spaced"
        )
    return SCALAR_CODECS[qtype]


def codec_of(core: voisin.Index) -> str:
    """The last part of a core's spec."""
    return re.sub(r"^IVF\d+,|^Graph\d+,?", "", core.spec) or "Flat"


def has_codebook(core: voisin.Index) -> bool:
    return codec_of(core).startswith(("PQ", "QT_"))


def is_rabitq(core: voisin.Index) -> bool:
    return codec_of(core).startswith("PlainRaBitQ")


def is_packed(core: voisin.Index) -> bool:
    """Whether the library gives and takes FAISS's codes of the rows, which are not floats."""
    return has_codebook(core) or is_rabitq(core)


def parts_and_bits(core: voisin.Index) -> tuple[int, int]:
    """How many numbers a row is stored as, and the bits of each."""
    codec = codec_of(core)
    if match := re.fullmatch(r"PQ(\d+)x?(\d?)", codec):
        return int(match[1]), int(match[2] or 8)
    return core.dim, 32 if codec == "Flat" else int(re.findall(r"\d+", codec)[0])


def code_size(core: voisin.Index) -> int:
    parts, bits = parts_and_bits(core)
    if is_rabitq(core):
        return (parts + 7) // 8 + (parts * (bits - 1) + 7) // 8 + (20 if bits > 1 else 8)
    return (parts * bits + 7) // 8


def list_number_size(core: voisin.Index) -> int:
    """The bytes that name a list, before each of `sa_encode`'s codes."""
    return (max(core.lists - 1, 0).bit_length() + 7) // 8


def empty_like(core: voisin.Index, **changes: Any) -> voisin.Index:
    """An untrained core with the same settings."""
    info = core._info()
    settings: dict[str, Any] = {
        "spec": info.spec,
        "metric": core.metric,
        "device": core._handle.device.name if core._device_choice is None else None,
        "routing": ROUTINGS[info.routing],
        "residual": info.residual,
    }
    return voisin.Index(core.dim, **{**settings, **changes})


def trained_like(core: voisin.Index, **changes: Any) -> voisin.Index:
    """An empty core with the same training."""
    made = empty_like(core, **changes)
    if is_rabitq(core) and core.trained and not core.lists:
        made.train(core._centre())
    centroids = core.centroids() if core.lists and core.trained else None
    codebook = core.codebook() if has_codebook(core) and core.trained else None
    if centroids is not None or codebook is not None:
        made.train(centroids=centroids, codebook=codebook)
    return made


def stored_codes(core: voisin.Index) -> Codes:
    """The code of each row, without its list."""
    if is_packed(core):
        return core._codes(code_size(core))
    return _float_codes(core, core.rows(), core.labels() if core.lists else None)


def _float_type(core: voisin.Index) -> str:
    if codec_of(core) not in _FLOATS or core._is_graph:
        raise UnsupportedError(f"FAISS's codes are not supported for a {core.spec} index")
    return _FLOATS[codec_of(core)]


def _float_codes(core: voisin.Index, rows: NDArray[Any], labels: NDArray[Any] | None) -> Codes:
    dtype = _float_type(core)
    rows = rows - core.centroids()[labels] if core._info().residual else rows
    return np.array(rows, dtype, order="C").view(np.uint8)


def encode(core: voisin.Index, x: Array) -> Codes:
    """Each row's list, in as few bytes as hold any list's number, and then its code."""
    if not core.lists and not is_packed(core):
        return _float_codes(core, on_host(x, "x"), None)
    encoder = trained_like(core)
    encoder.add(x)
    if not core.lists:
        return stored_codes(encoder)
    labels = encoder.labels().astype("<i8").reshape(-1, 1)
    codes = (
        stored_codes(encoder)
        if is_packed(core)
        else _float_codes(core, on_host(x, "x"), labels[:, 0])
    )
    return np.hstack([labels.view(np.uint8)[:, : list_number_size(core)], codes])


def _split(core: voisin.Index, given: Array) -> tuple[NDArray[np.int64], Codes]:
    codes, head = on_host(given, "codes"), list_number_size(core)
    if codes.dtype != np.uint8 or codes.shape[1:] != (head + code_size(core),):
        raise ShapeError(f"the codes must be uint8, of shape (n, {head + code_size(core)})")
    labels = codes[:, :head].astype(np.int64) @ (256 ** np.arange(head))
    if labels.size and labels.max() >= max(core.lists, 1):
        raise ShapeError(f"a code is in list {labels.max()}, but there are {core.lists} lists")
    return labels, np.ascontiguousarray(codes[:, head:])


def decode(core: voisin.Index, given: Array) -> NDArray[np.float32]:
    labels, codes = _split(core, given)
    if is_packed(core):
        decoder = trained_like(core)
        decoder._add_codes(codes, None, labels)
        return np.asarray(decoder.rows(), np.float32)
    rows = codes.view(_float_type(core)).astype(np.float32)
    return rows + core.centroids()[labels] if core._info().residual else rows


def add_encoded(core: voisin.Index, given: Array, ids: NDArray[np.int64] | None) -> None:
    """Adds what `encode` gave."""
    if is_packed(core):
        labels, codes = _split(core, given)
        core._add_codes(codes, ids, labels)
    else:
        core.add(decode(core, given), ids)


def add_all(core: voisin.Index, source: voisin.Index, ids: NDArray[np.int64] | None) -> None:
    """Adds the rows of a core with the same training, in one change, and with no further loss."""
    if not is_packed(core):
        core.add(source.rows(), ids)
    elif len(source):
        labels = source.labels() if source.lists else np.zeros(len(source), np.int64)
        core._add_codes(stored_codes(source), ids, labels)
