"""Which of a process's pages are in memory, from smaps and pagemap.

The kernel merges neighbouring anonymous mappings, so smaps alone cannot tell a touched buffer from
the untouched reservation beside it. The result is by address; the ledger lays the shim's rows over it.
"""

import contextlib
import functools
import mmap
import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ...linux import clock, procfs, untrusted
from ...linux.elf import Elf
from . import jvm

_MAPPING = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ \d+ *(.*)\n"
    rb"(?s:.*?)\nRss: +(\d+) kB\nPss: +(\d+)(?s:.*?)\nAnonymous: +(\d+) kB(?:\nKSM: +\d+ kB)?(?:\nLazyFree: +(\d+))?"
    rb"(?s:.*?)\nVmFlags:(.*)\n",
    re.MULTILINE,
)
_SEGMENT_PREFIXES = (b"/dev/shm/", b"/memfd:", b"/SYSV")
_GLIBC_ARENA = 64 << 20
_LARGEST_GUARD = 64 << 10
_PRESENT = bytes(value >> 7 for value in range(256))
_PAGES_AT_ONCE = 1 << 16
_GUARD_REGION, _NOT_PRESENT_BUT_MARKED = 1 << 58, 1 << 62
"""Bits of an entry in pagemap."""
_SMALL_BSS = 256 << 10
_MOST_MAPPED_FILES = 16


class _Mapping(NamedTuple):
    start: int
    end: int
    access: bytes
    path: bytes
    rss: int
    pss: int
    anonymous: int
    lazy: int
    """The bytes that are marked with MADV_FREE, and resident until the kernel needs them."""
    flags: bytes


def _read_smaps(pid: int, has_copy: bool) -> Iterator[_Mapping]:
    with open(f"/proc/{pid}/smaps", "rb") as file:
        rest = b""
        while block := file.read(1 << 18):
            rest += block
            whole = rest.rfind(b"\n", 0, rest.rfind(b"\nSize:")) + 1 if len(block) == 1 << 18 else len(rest)
            for start, end, access, path, rss, pss, anonymous, lazy, flags in _MAPPING.findall(rest, 0, whole):
                share = min(int(rss), 2 * int(pss)) if has_copy and int(anonymous) else int(pss)
                sizes = int(rss) << 10, share << 10, int(anonymous) << 10, int(lazy or 0) << 10
                yield _Mapping(int(start, 16), int(end, 16), access, path, *sizes, flags)
            rest = rest[whole:]


def _mappings(pid: int, has_copy: bool) -> list[_Mapping]:
    """The kernel lists a mapping again each time that it grows between two reads. Only the last one counts."""
    found: list[_Mapping] = []
    for mapping in _read_smaps(pid, has_copy):
        while found and found[-1].start >= mapping.start:
            found.pop()
        if found and found[-1].end > mapping.start:  # it has shrunk since
            found[-1] = found[-1]._replace(end=mapping.start)
        found.append(mapping)
    return found


def _starts_with_a_guard(pagemap: int | None, mapping: _Mapping) -> bool:
    """Whether the mapping's first page is a stack's guard page.

    From glibc 2.42 the guard is a marked page inside the stack's mapping. Before Linux 6.15, pagemap shows such a page
    as if it were swapped out.
    """
    if pagemap is None:
        return False
    entry = int.from_bytes(os.pread(pagemap, 8, mapping.start // mmap.PAGESIZE * 8), "little")
    return bool(entry & _GUARD_REGION or (entry & _NOT_PRESENT_BUT_MARKED and b" nh" in mapping.flags))


def _is_of_an_arena(pagemap: int | None, mapping: _Mapping, arena_end: int) -> bool:
    """Whether the mapping starts one of glibc's thread arenas, or continues the last one, which ends at `arena_end`.
    An arena that grows after a fork gets a second mapping."""
    offset, size = mapping.start % _GLIBC_ARENA, mapping.end - mapping.start
    # gVisor has no pagemap, and no flag for MAP_NORESERVE either.
    like_an_arena = b" nr" in mapping.flags or (pagemap is None and size <= _GLIBC_ARENA)
    goes_on = mapping.start == arena_end and offset + size <= _GLIBC_ARENA
    return like_an_arena and not mapping.path.startswith(b"/") and (not offset or goes_on)


def _role(pagemap: int | None, mapping: _Mapping, below: _Mapping | None, arena_end: int) -> str:
    """Guesses what an anonymous mapping is for, from its flags and its neighbours."""
    adjoins = below is not None and below.end == mapping.start
    if mapping.path == b"[heap]" or mapping.end == arena_end:
        return "malloc"
    if b" dc" in mapping.flags or b" wf" in mapping.flags:
        # The server may use these flags too. The ledger sorts that out from the rows and the shim's own count.
        return "own"
    if mapping.path == b"[stack]" or _starts_with_a_guard(pagemap, mapping):
        return "stack"
    if below and adjoins and below.access == b"---p" and not below.path and below.end - below.start <= _LARGEST_GUARD:
        return "stack"
    if below and adjoins and below.path.startswith(b"/") and below.access == b"rw-p":
        return "bss"
    return "other"


@functools.lru_cache(maxsize=256)
def _bss_bytes(pid: int, path: bytes) -> float:
    """The size of the bss of the process's file at `path`; infinite if the file cannot be read."""
    with contextlib.suppress(OSError), untrusted.open_regular(f"/proc/{pid}/root{os.fsdecode(path)}") as file:
        return Elf(file).bss_bytes
    return float("inf")


def _cut_at_end_of_bss(pieces: list[list[Any]], end: float) -> list[list[Any]]:
    """Splits the pieces into `bss` below the address `end` and `other` above it.
    The kernel merges a library's bss with whatever anonymous mapping lies above it."""
    cut = []
    for _, start, length, size, share in pieces:
        inside = int(min(max(end - start, 0), length))
        static = size * inside // length
        cut += [["bss", start, inside, static, share], ["other", start + inside, length - inside, size - static, share]]
    return [piece for piece in cut if piece[3]]


def _resident_runs(pagemap: int, mapping: _Mapping) -> Iterator[tuple[int, int, int]]:
    """Splits the mapping at long runs of absent pages and of present ones, and yields each part's start, end and
    resident pages."""
    pages = (mapping.end - mapping.start) // mmap.PAGESIZE
    least = min(max(16, pages // 256), 4096)
    long_run = re.compile(b"(?<!\0)\0{%d,}|(?<!\1)\1{%d,}|\\Z" % (least, least))
    for first in range(0, pages, _PAGES_AT_ONCE):
        base = mapping.start + first * mmap.PAGESIZE
        entries = os.pread(pagemap, 8 * min(_PAGES_AT_ONCE, pages - first), base // mmap.PAGESIZE * 8)
        present = entries[7::8].translate(_PRESENT)
        for start, end in pairwise([0, *(edge for run in long_run.finditer(present) for edge in run.span())]):
            if count := present.count(1, start, end):
                yield base + start * mmap.PAGESIZE, base + end * mmap.PAGESIZE, count


def _pieces(pagemap: int | None, mapping: _Mapping, role: str) -> list[list[Any]]:
    size = mapping.end - mapping.start
    runs = []
    sparse = size - mapping.rss > max(256 << 10, size // 50) and size < mapping.rss * 64 + (4 << 30)
    if pagemap is not None and sparse:
        runs = list(_resident_runs(pagemap, mapping))
    runs = runs or [(mapping.start, mapping.end, 1)]
    total = sum(count for _, _, count in runs)
    share = round(mapping.pss / mapping.rss, 3)
    return [[role, start, end - start, mapping.pss * count // total, share] for start, end, count in runs]


def mapped_files(pid: int, capture: str) -> dict[str, int]:
    """The resident bytes of the few largest data files that the process maps, by path."""
    found: Counter[bytes] = Counter()
    code = set()
    with contextlib.suppress(OSError):
        for mapping in _mappings(pid, False):
            if mapping.path.startswith(b"/") and not mapping.path.startswith(
                (*_SEGMENT_PREFIXES, os.fsencode(capture))
            ):
                found[mapping.path] += mapping.rss - mapping.anonymous
                code |= {mapping.path} if b"x" in mapping.access else set()
    largest = [(path, size) for path, size in found.most_common() if path not in code and size][:_MOST_MAPPED_FILES]
    return {os.fsdecode(path): size for path, size in largest}


def measure(pid: int, capture: str, has_copy: bool = False) -> dict[str, Any] | None:
    """Returns the process's resident memory as totals and pieces, or None if it cannot be read.

    Bytes are proportional (PSS), so that processes add up. A piece is [role, start, length, bytes, share]. While a heap
    walk's copy lives it halves the PSS of each anonymous page. Pass `has_copy` to correct for that.
    """
    totals = {"files": 0, "data": 0, "own": 0, "pss": 0, "cuda": 0, "jvm": 0, "lazy": 0, "has_shim": 0}
    totals |= {"began": clock.now(), "anonymous": 0}
    pieces: list[list[Any]] = []
    below, arena_end = None, 0
    with contextlib.ExitStack() as cleanup:
        pagemap = None
        with contextlib.suppress(OSError):
            pagemap = cleanup.enter_context(open(f"/proc/{pid}/pagemap", "rb", buffering=0)).fileno()
        try:
            for mapping in _mappings(pid, has_copy):
                if _is_of_an_arena(pagemap, mapping, arena_end):
                    arena_end = mapping.end
                totals["pss"] += mapping.pss
                totals["anonymous"] += mapping.anonymous
                totals["lazy"] += mapping.lazy
                totals["cuda"] |= b"/libcuda.so" in mapping.path
                totals["has_shim"] |= b"libleakblame" in mapping.path
                if not mapping.pss:
                    pass
                elif mapping.path.startswith(jvm.ZGC_HEAP.encode()):
                    totals["jvm"] += mapping.pss
                elif mapping.path.startswith(os.fsencode(capture)) or b"libleakblame" in mapping.path:
                    totals["own"] += mapping.pss
                elif mapping.path == b"/dev/zero (deleted)":
                    pieces += _pieces(pagemap, mapping, "shared")
                elif mapping.path.startswith(b"/"):
                    private = min(mapping.pss, mapping.anonymous)
                    totals["data"] += private
                    totals["files"] += 0 if mapping.path.startswith(_SEGMENT_PREFIXES) else mapping.pss - private
                else:
                    role = _role(pagemap, mapping, below, arena_end)
                    found = _pieces(pagemap, mapping, role)
                    if role == "bss" and below and mapping.pss > _SMALL_BSS:
                        found = _cut_at_end_of_bss(found, mapping.start + _bss_bytes(pid, below.path))
                    pieces += found
                below = mapping
        except OSError:
            return None
    return {"pid": pid, **totals, "pieces": pieces} if below else None


def gained_since(anonymous: dict[int, int]) -> int:
    """The anonymous bytes that these processes have gained since each had that many. One that ended has lost all."""
    return sum(procfs.size(procfs.status(pid), "RssAnon") - then for pid, then in anonymous.items())
