"""Voisin's index files, read and written from docs/reference/index-files.md alone."""

import struct
from pathlib import Path

import numpy as np
from xxhash import xxh64_intdigest

MAGIC = b"\x89VOISIN\n"
FIELDS = (
    *("version", "kind", "row_format", "metric", "routing", "flags", "dim", "lists", "nprobe"),
    *("count", "next_id", "parts", "spare", "last"),
)
ROW_TYPES = {1: "<f4", 2: "<f8", 3: "<f2"}
CODE_BITS = {4: 1, 5: 2, 6: 4, 7: 8, 8: 8, 9: 1, 10: 2, 11: 4, 12: 8}
SQ8, PLAIN = 8, (9, 10, 11, 12)
METRICS = ["l2", "ip", "cosine"]
TRAINED, POSITIONAL, WHOLE, MEASURED = 1, 2, 4, 8
ENTRY = "<16s5Q"
DERIVED = ("screen", "lists", "tree")


def seal(pieces):
    checksum, sealed = 0, b""
    for piece in pieces:
        checksum = xxh64_intdigest(piece, checksum)
        sealed += piece + struct.pack("<Q", checksum)
    return sealed


def write(path, rows, ids=None, centroids=None, labels=None, **fields):
    """Writes version 1. `fields` replace those of the header that follow from the arrays."""
    header = dict.fromkeys(FIELDS, 0) | {
        "version": 1,
        "kind": int(centroids is not None),
        "row_format": {4: 1, 8: 2, 2: 3}[rows.itemsize],
        "flags": TRAINED | (POSITIONAL if ids is None else 0),
        "dim": rows.shape[1],
        "lists": 0 if centroids is None else len(centroids),
        "count": len(rows),
        "next_id": len(rows),
        "parts": 7,
    }
    pieces = [MAGIC + struct.pack("<14Q", *(header | fields).values())]
    if centroids is not None:
        pieces.append(centroids.tobytes())
    for first in range(0, len(rows), 7):
        for column, kind in [(ids, "<i8"), (labels, "<i4"), (rows, rows.dtype)]:
            if column is not None:
                pieces.append(np.asarray(column[first : first + 7], kind).tobytes())
    Path(path).write_bytes(seal(pieces))
    return path


def write_sections(path, header, sections, block=64):
    """Writes version 2. Each section is a name, `required`, a layout and bytes."""
    header = dict.fromkeys(FIELDS, 0) | {"version": 2, "parts": len(sections)} | header
    offset, table = 136 + 56 * len(sections), b""
    for name, required, layout, data in sections:
        table += struct.pack(ENTRY, name.encode(), required, layout, offset, len(data), block)
        offset += len(data) + 8 * -(-len(data) // block)
    content = seal([MAGIC + struct.pack("<14Q", *header.values()), table])
    (seed,) = struct.unpack("<Q", content[-8:])
    for *_, data in sections:
        checksums = block_checksums(data, block, seed)
        content += data + checksums
        seed = xxh64_intdigest(checksums, seed)
    Path(path).write_bytes(content)
    return path


def block_checksums(data, block, seed):
    blocks = enumerate(data[at : at + block] for at in range(0, len(data), block))
    return b"".join(struct.pack("<Q", xxh64_intdigest(b, (seed + i) % 2**64)) for i, b in blocks)


def read(path):
    """The header's fields, and the arrays `centroids`, `ids`, `labels` and `rows`."""
    content = Path(path).read_bytes()
    magic, *values = struct.unpack_from("<8s14Q", content)
    assert magic == MAGIC
    index = dict(zip(FIELDS, values, strict=True))
    return (read_pieces if index["version"] == 1 else read_sections)(content, index)


def read_sections(content, index):
    """Also gives `sections`, which has each one's offset and size by its name."""
    table = content[128 : 128 + 56 * index["parts"]]
    end = 136 + len(table)
    assert seal([content[:120], table]) == content[:end]
    (seed,) = struct.unpack_from("<Q", content, end - 8)
    whole_format, code_format = divmod(index["row_format"], 256)
    row_type = ROW_TYPES.get(whole_format or code_format)
    arrays = {
        "centroids": ("centroids", "<f8" if row_type == "<f8" else "<f4", (-1, index["dim"])),
        "ids": ("ids", "<i8", -1),
        "labels": ("labels", "<i4", -1),
        "codes": ("rows", row_type, (-1, index["dim"])),
    }
    if code_format in CODE_BITS:
        words = -(-index["dim"] * CODE_BITS[code_format] // 32)
        arrays |= {"rows": arrays["codes"], "codes": ("codes", "<u4", (-1, words + 2))}
    index["sections"] = {}
    for padded, required, layout, offset, size, block in struct.iter_unpack(ENTRY, table):
        name, data = padded.rstrip(b"\0").decode(), content[offset : offset + size]
        assert content[end:offset] == bytes(offset - end)
        assert offset % 2**16 == 0 if size >= 2**18 else offset == end
        assert (required, layout != 0) == (name in arrays, name in DERIVED)
        checksums = block_checksums(data, block, seed)
        end = offset + size + len(checksums)
        assert content[offset + size : end] == checksums
        seed = xxh64_intdigest(checksums, seed)
        index["sections"][name] = offset, size
        if name in arrays:
            key, kind, shape = arrays[name]
            index[key] = np.frombuffer(data, kind).reshape(shape)
        elif name == "recall":
            index["measured"] = np.frombuffer(data[:16], "<i8")
            index["recall"] = np.frombuffer(data[16:], "<u2").reshape(8, 48)
    assert end == len(content)
    return index


def negated(round_number, dim):
    seed, hashes = round_number + 1, np.arange(dim, dtype=np.uint64) // 32
    for _ in range(3):
        hashes = (hashes + seed) * 0x9E3779B1 % 2**32
        hashes ^= hashes >> 15
        seed = (seed * 0x2C1B3C6D + 1) % 2**32
    return (hashes * 0x9E3779B1 % 2**32 >> np.arange(dim, dtype=np.uint64) % 32) % 2 == 1


def rotation(dim):
    """The matrix that a row is multiplied by, from the right."""
    hadamard = np.ones((1, 1))
    while 2 * len(hadamard) <= dim:
        hadamard = np.kron([[1, 1], [1, -1]], hadamard) / 2**0.5
    x, size, half = np.eye(dim), len(hadamard), (dim + 1) // 2
    for round_number in range(4):
        x[:, negated(round_number, dim)] *= -1
        part = x[:, -size:] if round_number % 2 else x[:, :size]
        part[:] = part @ hadamard
        if size < dim:
            low, high = x[:, : dim // 2], x[:, half:]
            low[:], high[:] = (low + high) / 2**0.5, (low - high) / 2**0.5
    return x


def decode(index):
    """The rows that an index's codes stand for, and the error that each code declares."""
    code_format, dim, codes = index["row_format"] % 256, index["dim"], index["codes"]
    bits = CODE_BITS[code_format]
    word, place = np.divmod(np.arange(dim), 32 // bits)
    levels = 2.0 * (codes[:, word] >> (place % 4 * 8 + place // 4 * bits) & 2**bits - 1)
    levels -= 2**bits - 1
    offset = codes[:, -2:-1].view("<f4")
    scale = (codes[:, -1:] >> 12 << 11).view("<f4")
    error = ((codes[:, -1] & 0xFFF) << 19).view("<f4")
    origins = index["centroids"][index["labels"]].astype(np.float64)
    if index["metric"] == 2 or (index["metric"] == 1 and code_format not in PLAIN):
        origins *= (1 if code_format in PLAIN else offset) / np.linalg.norm(
            origins, axis=1, keepdims=True
        )
    back = np.eye(dim) if code_format in (SQ8, *PLAIN) else rotation(dim).T
    return origins + scale * levels @ back, error


def read_pieces(content, index):
    pieces = []

    def take(kind, *shape):
        at = sum(len(piece) + 8 for piece in pieces)
        array = np.frombuffer(content, kind, int(np.prod(shape)), at).reshape(shape)
        pieces.append(array.tobytes())
        return array

    take("u1", 120)
    row_type = ROW_TYPES[index["row_format"]]
    if index["kind"] and index["flags"] & TRAINED:
        kind = "<f8" if row_type == "<f8" else "<f4"
        index["centroids"] = take(kind, index["lists"], index["dim"])
    if index["flags"] & MEASURED:
        index["measured"], index["recall"] = take("<i8", 2), take("<u2", 8, 48)
    columns = {"ids": [], "labels": [], "rows": []}
    for first in range(0, index["count"], index["parts"]):
        count = min(index["parts"], index["count"] - first)
        if not index["flags"] & POSITIONAL:
            columns["ids"].append(take("<i8", count))
        if index["kind"]:
            columns["labels"].append(take("<i4", count))
        columns["rows"].append(take(row_type, count, index["dim"]))
    assert seal(pieces) == content
    return index | {name: np.concatenate(parts) for name, parts in columns.items() if parts}
