"""A JVM's heap, from the counters that HotSpot publishes in its hsperfdata file."""

import contextlib
import glob
import re
import struct

from . import procfs

_WANTED = re.compile(rb"sun\.gc\.(generation\.\d+\.(space\.\d+\.used|capacity)|collector\.\d+\.invocations)")


def parse(data: bytes) -> dict[str, int]:
    counters = {}
    with contextlib.suppress(struct.error):
        at, count = struct.unpack_from("<ii", data, 24) if data.startswith(b"\xca\xfe\xc0\xc0\x01") else (0, 0)
        for _ in range(min(count, 4096)):
            length, name_at, vector, kind, value_at = struct.unpack_from("<iiic3xi", data, at)
            name = data[at + name_at : at + value_at].partition(b"\0")[0]
            if kind == b"J" and not vector and _WANTED.fullmatch(name):
                counters[name.decode()] = struct.unpack_from("<q", data, at + value_at)[0]
            at += length
    return counters


def find(pid: int) -> str | None:
    inner = procfs.status(pid).get("NSpid", str(pid)).split()[-1]
    return next(iter(glob.glob(f"/proc/{pid}/root/tmp/hsperfdata_*/{inner}")), None)


def heap(path: str) -> dict[str, int] | None:
    """Collector 0 is the young one. The others (full, or G1's concurrent cycle) reach the old generation."""
    counters = parse(procfs.read(path))

    def total(pattern: str) -> int:
        return sum(value for name, value in counters.items() if re.search(pattern, name))

    figures = {
        "used": total(r"\.used$"),
        "committed": total(r"\.capacity$"),
        "old": total(r"generation\.1\..*used$"),
        "young_collections": total(r"collector\.0\."),
        "old_collections": total(r"collector\.[1-9]"),
    }
    return figures if figures["committed"] else None
