"""Names and lines from the table that Go's runtime keeps for its own tracebacks. A stripped program still has it.

The layouts are pcHeader, _func and moduledata in Go's runtime/symtab.go and runtime2.go, from Go 1.18 on.
"""

import bisect
import mmap
import re
import struct

_GO_NOTE = b"\x04\0\0\0Go\0\0"
_TABLE = re.compile(rb"[\xf0\xf1]\xff\xff\xff\0\0[\x01\x04]\x08")
_TEXT_IN_MODULE = 176


class GoTable:
    def __init__(self, data: mmap.mmap, start: int, text: int) -> None:
        self._data, self._text, self._quantum = data, text, data[start + 6]
        count, _, _, *offsets = struct.unpack_from("<8Q", data, start + 8)
        self._names, self._units, self._files, self._runs, self._functions = (start + offset for offset in offsets)
        pairs = struct.unpack_from(f"<{2 * count + 1}I", data, self._functions)
        self._entries, self._records = pairs[::2], pairs[1::2]

    def _string(self, at: int) -> str:
        return self._data[at : at + 1000].partition(b"\0")[0].decode(errors="replace")

    def _varint(self, at: int) -> tuple[int, int]:
        """The number that is coded at `at`, and where the next begins."""
        value = 0
        for place, byte in enumerate(self._data[at : at + 5]):
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return value, at + place + 1
        return 0, at

    def _value_at(self, table: int, distance: int) -> int:
        """A table's value at `distance` bytes into its function, or -1.
        A table is pairs of a change in the value, zigzag-coded, and the stretch of code that it holds for."""
        at, value, reached = self._runs + table, -1, 0
        while reached <= distance:
            change, at = self._varint(at)
            stretch, at = self._varint(at)
            if not stretch:
                return -1
            value += -(change + 1) // 2 if change % 2 else change // 2
            reached += stretch * self._quantum
        return value

    def frame_at(self, address: int) -> tuple[str, str, int] | None:
        """The function, file and line at an address, or None outside Go's code."""
        index = bisect.bisect(self._entries, address - self._text) - 1
        if not 0 <= index < len(self._records):
            return None
        name, files, lines, unit = struct.unpack_from(
            "<4xI12xII4xI", self._data, self._functions + self._records[index]
        )
        distance = address - self._text - self._entries[index]
        file, line = self._value_at(files, distance), self._value_at(lines, distance)
        if not files or file < 0 or line < 0:
            return self._string(self._names + name), "", 0
        (path,) = struct.unpack_from("<I", self._data, self._units + 4 * (unit + file))
        return self._string(self._names + name), self._string(self._files + path), line


def find(path: str, segments: list[tuple[int, int]]) -> GoTable | None:
    """The table of a Go program, or None for another file.
    `segments` has the offset in the file and the address of each loaded segment, in order."""
    with open(path, "rb") as file:
        if _GO_NOTE not in file.read(8192):
            return None
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    for match in _TABLE.finditer(data):
        start = match.start()
        offset, address = max(segment for segment in segments if segment[0] <= start)
        address += start - offset
        (names,) = struct.unpack_from("<Q", data, start + 32)
        # The module's record, which says where Go's code starts, begins with pointers to the table and its names.
        if names < 4096 and (module := data.find(struct.pack("<QQ", address, address + names), 0)) >= 0:
            return GoTable(data, start, struct.unpack_from("<Q", data, module + _TEXT_IN_MODULE)[0])
    return None
