"""The global variable that lies at an address in a program or library, from its table of symbols."""

import os
import struct

import numpy as np

_SYMBOL_TABLES, _OBJECT = (2, 11), 1
"""The ELF section types of the full table, and of the exported names that a stripped file still has."""
_SYMBOL = np.dtype([("name", "<u4"), ("info", "u1"), ("other", "u1"), ("at", "<u2"), ("start", "<u8"), ("size", "<u8")])
_LONGEST_NAME = 4096


def names_at(path: str, addresses: list[int]) -> dict[int, str]:
    found: dict[int, str] = {}
    with open(path, "rb") as file:
        start, size, count = struct.unpack_from("<Q10xHH", file.read(64), 40)
        sections = [struct.unpack("<4xI16xQQI", os.pread(file.fileno(), 44, start + size * at)) for at in range(count)]
        for kind, offset, length, names in sections:
            if kind not in _SYMBOL_TABLES:
                continue
            symbols = np.frombuffer(os.pread(file.fileno(), length, offset), _SYMBOL)
            symbols = symbols[symbols["info"] & 15 == _OBJECT]
            for address in addresses:
                for name in symbols["name"][np.uint64(address) - symbols["start"] < symbols["size"]][:1].tolist():
                    raw = os.pread(file.fileno(), _LONGEST_NAME, sections[names][1] + name)
                    found.setdefault(address, raw.partition(b"\0")[0].decode(errors="replace"))
    return found
