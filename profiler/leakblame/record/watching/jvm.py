"""JVMs' heaps, from the counters that HotSpot publishes in its hsperfdata file."""

import contextlib
import glob
import itertools
import re
import struct

from ...linux import procfs, untrusted

ZGC_HEAP = "/memfd:java_heap"
_WANTED = re.compile(rb"sun\.gc\.(generation\.\d\.(space\.\d\.used|capacity|maxCapacity)|collector\.\d\.invocations)")
_LARGEST_FILE = 2 << 20
"""The largest hsperfdata file that HotSpot allows."""
# Anyone can write to the temporary folder, so the work that a file there can cause is bounded.
_MOST_COUNTERS = 4096
_LONGEST_NAME = 128
_MOST_FOLDERS = 100
_G1_STARTS_MARKING = 0.45
"""The share of the heap at which G1 starts a marking cycle, by default."""


def _offsets(data: bytes) -> dict[str, int]:
    offsets = {}
    with contextlib.suppress(struct.error):
        at, count = struct.unpack_from("<II", data, 24) if data.startswith(b"\xca\xfe\xc0\xc0\x01") else (0, 0)
        for _ in range(min(count, _MOST_COUNTERS)):
            length, name_at, vector, kind, value_at = struct.unpack_from("<IIIc3xI", data, at)
            name = data[at + name_at : at + name_at + _LONGEST_NAME].partition(b"\0")[0]
            if kind == b"J" and not vector and _WANTED.fullmatch(name):
                offsets[name.decode().removeprefix("sun.gc.")] = at + value_at
            at += length
    return offsets


class _Jvm:
    def __init__(self, path: str, owner: int) -> None:
        """Raises OSError unless `path` is the hsperfdata file of a JVM that has set up its heap."""
        self._path, self._owner = path, owner
        data = self._read(_LARGEST_FILE)
        self._offsets = _offsets(data)
        if "generation.1.space.0.used" not in self._offsets or not any("collector" in name for name in self._offsets):
            raise OSError("no counters yet")
        self._is_zgc = "collector.0.invocations" not in self._offsets
        self._counts_no_cycles = b"GarbageFirst" in data and "collector.2.invocations" not in self._offsets
        """Whether the collector is G1 before Java 11, which has no counter for its marking cycles."""
        self._counters: dict[str, int] = {}
        self._lowest_old: int | None = None
        self._uncounted_cycles = 0

    def _read(self, length: int) -> bytes:
        with untrusted.open_regular(self._path, self._owner) as file:
            return file.read(min(length, _LARGEST_FILE))

    def _total(self, prefix: str, suffix: str) -> int:
        return sum(value for name, value in self._counters.items() if name.startswith(prefix) and name.endswith(suffix))

    def poll(self) -> None:
        data, young_before = self._read(max(self._offsets.values()) + 8), self._total("collector.0", "")
        self._counters = {name: int.from_bytes(data[at : at + 8], "little") for name, at in self._offsets.items()}
        old = self._total("generation.1", "used")
        self._lowest_old = old if self._lowest_old is None else min(old, self._lowest_old)
        if self._counts_no_cycles and old >= _G1_STARTS_MARKING * self._total("generation.1", "maxCapacity"):
            self._uncounted_cycles += self._total("collector.0", "") > young_before

    def take_figures(self) -> dict[str, int]:
        """Returns the heap's sizes and the counts of collections.

        `old` is the smallest size that the old generation had since the last call. Collector 0 collects the young
        generation, and all the others reach the old one.
        """
        self.poll()
        old, self._lowest_old = self._lowest_old or 0, None
        young = self._total("collector.0", "")
        return {
            "used": self._total("generation", "used"),
            "committed": self._total("generation", ".capacity"),
            "old": old,
            "young_collections": young,
            "old_collections": self._total("collector", "") - young + self._uncounted_cycles,
            "zgc_maximum": self._total("generation.1", "maxCapacity") if self._is_zgc else 0,
        }


class JvmWatch:
    def __init__(self) -> None:
        self._jvms: dict[int, _Jvm] = {}

    def detect(self, pid: int) -> None:
        """Starts to follow the process's heap, if it has an hsperfdata file.
        Anyone can write to the temporary folder, so the file must be a regular one that the process's user owns."""
        status = procfs.status(pid)
        if pid in self._jvms or "Uid" not in status:
            return
        inner, owner = status.get("NSpid", str(pid)).split()[-1], int(status["Uid"].split()[1])
        for path in itertools.islice(glob.iglob(f"/proc/{pid}/root/tmp/hsperfdata_*/{inner}"), _MOST_FOLDERS):
            with contextlib.suppress(OSError):
                self._jvms[pid] = _Jvm(path, owner)

    def forget(self, pid: int) -> None:
        self._jvms.pop(pid, None)

    def poll(self) -> None:
        """Reads every JVM's counters.
        Call it often, as a concurrent collector leaves the heap at its lowest only for a moment."""
        for jvm in self._jvms.values():
            with contextlib.suppress(OSError):
                jvm.poll()

    def take_figures(self) -> dict[int, dict[str, int]]:
        figures = {}
        for pid, jvm in self._jvms.items():
            with contextlib.suppress(OSError):
                figures[pid] = jvm.take_figures()
        return figures

    def __bool__(self) -> bool:
        return bool(self._jvms)
