"""Makes up ELF files with fatbins in them, and asks cuobjdump about real ones."""

import os
import re
import shutil
import struct
import subprocess
from collections import Counter
from pathlib import Path

TOOLS = f"{os.environ.get('PATH', '')}:/usr/local/cuda/bin"
NVCC = shutil.which("nvcc", path=TOOLS)
CUOBJDUMP = shutil.which("cuobjdump", path=TOOLS)

PROGBITS, STRTAB, NOBITS = 1, 3, 8


def entry(name, ptx_version=(8, 0)):
    """One image, named like sm_90a, compute_75 or lto_80."""
    kind, capability, variant = re.fullmatch(r"(\w+)_(\d+)([af]?)", name).groups()
    payload = b"payload!"
    return struct.pack(
        "<HHIQ8xHHI8xQ16x8s",
        *({"compute": 1, "sm": 2, "lto": 8}[kind], 0x101, 64, len(payload)),
        *(ptx_version[1], ptx_version[0], int(capability)),
        *(0x11 | {"": 0, "a": 1 << 20, "f": 1 << 21}[variant], payload),
    )


def fatbin(names, **options):
    entries = b"".join(entry(name, **options) for name in names.split())
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def elf(sections, kind=PROGBITS):
    """The header, each section's content, their names, and last the table of sections."""
    names = b"\0"
    body = b""
    table = bytes(64)
    for name, content in [*sections.items(), (".shstrtab", None)]:
        at = len(names)
        names += name.encode() + b"\0"
        own_kind, content = (STRTAB, names) if content is None else (kind, content)
        table += struct.pack("<IIQ8xQQ24x", at, own_kind, 2, 64 + len(body), len(content))
        body += content
    count = len(table) // 64
    header = struct.pack(
        "<7s9xHHI16xQ4xH4xHHH", b"\x7fELF\2\1\1", 3, 62, 1, 64 + len(body), 64, 64, count, count - 1
    )
    return header + body + table


def library(path, *fatbins):
    Path(path).write_bytes(elf({".nv_fatbin": b"".join(fatbins)}))
    return path


def cuobjdump_images(path):
    """How many images have each name. --list-elf would drop the f of sm_100f."""
    dump = subprocess.run([CUOBJDUMP, path], capture_output=True, text=True)
    assert dump.returncode == 0 or "does not contain device code" in dump.stderr, dump.stderr
    found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", dump.stdout)
    return Counter(f"{'sm' if kind == 'elf' else 'compute'}_{target}" for kind, target in found)
