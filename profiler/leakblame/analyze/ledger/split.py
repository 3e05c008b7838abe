"""Splits one process's resident memory into the ledger's parts, by laying the shim's rows over its pages."""

from collections import Counter

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind
from ...capture.model import Capture
from ...capture.watched import Residency
from ..stats.grouping import groups
from ..tables.lifetimes import HOST_BLOCKS
from ..tables.pages import Pages

BLOCK_OVERHEAD = 8
"""The bytes that an allocator adds to a small block on average, for its header or by rounding up."""
_OWN_MAPPING = 128 << 10
"""glibc gives no smaller block a mapping of its own."""
_MOST_SMALL_ROWS = 100_000
"""A process's small rows are subsampled to about this many, as they are scanned again for every snapshot."""
_BRIEF = 1 / 128
"""A row is brief if it lived for under this share of the run."""
TIME_TO_UNMAP = 0.1
"""A row dies before its block is unmapped, by as many seconds as its thread may wait for a core."""
_REGIONS = {Kind.ARENA: "arenas", Kind.ALLOCATOR: "pool", Kind.JVM: "jvm", Kind.MMAP: "mmap", Kind.PINNED: "pinned"}
_LEFT_OVER = {
    "malloc": "pool",
    "stack": "stacks",
    "bss": "static",
    "own": "unforked",
    "other": "unexplained",
    "shared": "unexplained",
}


def inside(address: Array, start: Array, length: Array) -> Array:
    if not len(start):
        return np.zeros(len(address), bool)
    order = np.argsort(start)
    at = order[np.maximum(np.searchsorted(start[order], address, "right") - 1, 0)]
    return np.asarray((address >= start[at]) & (address < start[at] + length[at]))


def _may_be_a_mapping(rows: Array) -> Array:
    is_large = (rows["kind"] == Kind.HEAP) & (rows["size"] >= _OWN_MAPPING)
    return np.asarray(is_large | np.isin(rows["kind"], list(_REGIONS)))


def _held(rows: Array, seen: Residency) -> Array:
    """The resident bytes that each row stands for."""
    pages, address, size = Pages(seen.pieces), rows["address"].astype(float), rows["size"]
    small = (size + BLOCK_OVERHEAD) * pages.share_at(address)
    return np.asarray(np.where(_may_be_a_mapping(rows), pages.resident(address, size), small) * rows["scale"])


class Splitter:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        rows = capture.rows
        self._rows: dict[int, Array] = {}
        for members in groups(np.ascontiguousarray(rows["process"]), np.arange(len(rows))):
            small = (rows["size"][members] < _OWN_MAPPING) & (rows["kind"][members] <= Kind.PYTHON)
            # In a thinned capture a short-lived row stands for many others over a long time. Drop those rows, and let
            # the shim's own total cover them.
            if capture.is_thinned:
                is_brief = rows["died"][members] - rows["born"][members] < _BRIEF * capture.end
                is_passed = rows["died"][members] < (1 - _BRIEF) * capture.end
                is_wanted = ~(is_brief & is_passed)
                members, small = members[is_wanted], small[is_wanted]
                if not len(members):
                    continue
            every = -(-int(small.sum()) // _MOST_SMALL_ROWS) or 1
            some = (
                rows[np.random.default_rng(0).choice(members[small], small.sum() // every)]
                if every > 1
                else rows[members[small]]
            )
            some["scale"] *= every
            mine = np.concatenate([some, rows[members[~small]]])
            self._rows[int(mine["process"][0])] = mine[mine["flags"] & (Flag.FAILED | Flag.PENDING) == 0]

    def live_rows(self, index: int, time: float) -> Array:
        """The process's rows that were alive at `time`, with those that it inherited by fork."""
        rows = self._rows.get(index, self._capture.rows[:0])
        rows = rows[(rows["born"] <= time) & (rows["died"] > time)]
        process = self._capture.processes[index]
        parent = self._capture.process_at(process.ppid, process.started) if process.forked else -1
        if not 0 <= parent < index:
            return rows
        inherited = self.live_rows(parent, process.started)
        own = rows[np.isin(rows["kind"], list(_REGIONS)) | (rows["size"] >= _OWN_MAPPING)]
        reused = inside(inherited["address"].astype(float), own["address"].astype(float), own["size"])
        return np.concatenate([rows, inherited[~reused]])

    def in_flight(self, index: int, seen: Residency, until: float) -> float:
        """How much of the split belongs to requests in flight, and was not kept both past their end and `until`.
        A request may not yet have filled its blocks, so only the pages that were seen count."""
        capture, rows = self._capture, self.live_rows(index, seen.time)
        is_a_block = np.isin(rows["kind"], HOST_BLOCKS)
        rows = rows[is_a_block & (rows["process"] == index) & (rows["request"] >= 0)]
        ended = capture.requests["ended"][rows["request"]]
        is_unfinished = ended > min(capture.processes[index].ended, capture.end)
        is_freed = rows["died"] <= np.maximum(ended, until)
        return float(_held(rows[(ended >= seen.time) & (is_unfinished | is_freed)], seen).sum())

    def _unmapped(self, index: int, seen: Residency, live: Array) -> float:
        """The bytes of the pages that were read just before their blocks were freed."""
        rows = self._rows.get(index, live[:0])
        freed = rows[(rows["died"] > seen.began - TIME_TO_UNMAP) & (rows["died"] <= seen.time)]
        freed, live = (one[_may_be_a_mapping(one)] for one in (freed, live))
        pages = Pages(seen.pieces[np.isin(seen.pieces["role"], ("other", "shared"))])
        return max(pages.covered(np.concatenate([live, freed])) - pages.covered(live), 0)

    def split(self, index: int, seen: Residency) -> Counter[str]:
        """The part `unmapped` had gone by the time that all the pages had been read."""
        rows = self.live_rows(index, seen.time)
        address, pieces = rows["address"].astype(float), seen.pieces
        parts: Counter[str] = Counter()

        def add(part: str, amount: float) -> None:
            parts[part] += round(amount)

        regions = np.isin(rows["kind"], list(_REGIONS))
        malloc = pieces[pieces["role"] == "malloc"]
        pools = rows["kind"] == Kind.ALLOCATOR
        heap = rows["kind"] == Kind.HEAP
        pooled = inside(address, malloc["start"], malloc["length"]) | inside(
            address, address[pools], rows["size"][pools]
        )
        large = heap & (rows["size"] >= _OWN_MAPPING)
        alone = large & ~pooled
        # The heap that is registered with CUDA is counted as heap, once.
        regions &= (rows["kind"] != Kind.PINNED) | ~(pooled | inside(address, address[large], rows["size"][large]))
        for role, rest in _LEFT_OVER.items():
            pages = Pages(pieces[pieces["role"] == role])
            left = pages.total
            for kind, part in _REGIONS.items():
                mine = regions & (rows["kind"] == kind)
                taken = min(left, float(pages.resident(address[mine], rows["size"][mine]).sum()))
                add(part, taken)
                left -= taken
            taken = min(left, float((pages.resident(address[alone], rows["size"][alone]) * rows["scale"][alone]).sum()))
            add("heap", taken)
            add(rest, left - taken)
        add("unmapped", min(parts["unexplained"], self._unmapped(index, seen, rows)))
        add("unexplained", -parts["unmapped"])
        held = _held(rows, seen)
        counted = (rows["size"] * rows["scale"])[heap & (rows["process"] == index)].sum()
        brief = max(0.0, seen.heap - float(counted))
        in_passing = min(brief, parts["unexplained"])
        add("heap", in_passing)
        add("unexplained", -in_passing)
        pool, arenas = parts.pop("pool", 0), parts.pop("arenas", 0)
        in_pool = min(pool, held[heap & pooled].sum() + brief - in_passing)
        objects = min(arenas, held[rows["kind"] == Kind.PYTHON].sum())
        add("heap", in_pool)
        add("python", objects)
        add("kept_heap", pool - in_pool)
        add("kept_python", arenas - objects)
        add("static", seen.data)
        add("jvm", seen.jvm)
        # The shim keeps its memory from forked children, and so may the server.
        unforked = parts.pop("unforked", 0)
        add("leakblame", seen.own + min(unforked, seen.most_own))
        add("unexplained", max(unforked - seen.most_own, 0))
        process = self._capture.processes[index]
        missed = sum(gap.missed_bytes for gap in process.gaps if gap.start < seen.time) if process.recorded else np.inf
        for free in ("kept_heap", "kept_python"):
            unknown = min(parts[free], missed)
            add("unrecorded_heap", unknown)
            add(free, -unknown)
        return parts
