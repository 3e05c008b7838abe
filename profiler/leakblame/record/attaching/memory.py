"""Another process's memory, and the libraries in it."""

import os
from typing import NamedTuple

from ...linux import procfs
from ...linux.elf import LoadedElf


class Region(NamedTuple):
    start: int
    end: int
    access: str
    offset: int
    path: str


class Memory:
    def __init__(self, pid: int) -> None:
        self._pid, self._fd = pid, os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def read(self, address: int, length: int) -> bytes:
        return os.pread(self._fd, length, address)

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._fd, data, address)

    def regions(self) -> list[Region]:
        """The process's mappings of files."""
        lines = (line.split(None, 5) for line in os.fsdecode(procfs.read(f"/proc/{self._pid}/maps")).splitlines())
        return [
            Region(int(span.partition("-")[0], 16), int(span.partition("-")[2], 16), access, int(offset, 16), path[0])
            for span, access, offset, _, _, *path in lines
            if path and path[0].startswith("/")
        ]

    def symbol(self, base: int, name: str) -> int | None:
        """The address of a function that the file loaded at `base` defines."""
        return LoadedElf(self.read, base).function(name)
