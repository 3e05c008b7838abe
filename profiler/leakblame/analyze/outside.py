"""Growth that only the watcher can see: log files, a JVM's heap, and mappings that no hook saw."""

from collections.abc import Iterator

import numpy as np

from ..capture.image import Array
from ..capture.watched import WrittenFile
from ..sizes import KIB, MIB, format_size
from .axes import Axes
from .finding import Finding
from .kept import Kept
from .ledger import Ledger

_LEAST_LOGGED = 256 * KIB
_LEAST_IN_JVM = 4 * MIB
_LEAST_UNSEEN = 16 * MIB


def _add_rates(axes: Axes, finding: Finding, start: float, end: float, growth: float) -> str:
    counts = [one for several in axes.traffic_counts.values() for one in several]
    served = sum(float(np.diff(np.interp([start, end], one.time, one.ok + one.error))[0]) for one in counts)
    finding.bytes_per_second = growth / max(end - start, 1e-3)
    if served < 10:
        return f"{format_size(finding.bytes_per_second)} per second"
    finding.bytes_per_request, finding.requests_seen, finding.attribution = (
        growth / served,
        round(served),
        "statistical",
    )
    return f"{format_size(finding.bytes_per_request)} per request"


def _keeps_rising(time: Array, level: Array) -> bool:
    """In each third of the time, by at least half of an even share."""
    marks = np.interp(np.linspace(time[0], time[-1], 4), time, level)
    return len(time) >= 4 and bool(np.diff(marks).min() > (marks[-1] - marks[0]) / 6 > 0)


def _window(kept: Kept, time: Array) -> Array:
    serving = kept.serving
    if serving.tree_last > serving.tree_first:
        return np.asarray((time >= serving.tree_first) & (time <= serving.tree_last + 0.2))
    return np.asarray(time <= serving.tree_stop)


def find_logs(kept: Kept, axes: Axes) -> Iterator[Finding]:
    """Files that are open for writing and grew. On disk their pages are given back; on a tmpfs they are not."""
    snapshots = kept.capture.watched.snapshots
    start = max((one.time for one in snapshots if one.time <= kept.serving.tree_first < np.inf), default=0)
    snapshots = [one for one in snapshots if one.time >= start]
    for on_tmpfs in (0, 1):
        known: dict[str, WrittenFile] = {}
        grown: dict[str, int] = {}
        totals = []
        for snapshot in snapshots:
            for path, file in snapshot.files.items():
                if file.on_tmpfs == on_tmpfs:
                    before = known.setdefault(path, file)
                    fresh = file.size - (before.size if before.inode == file.inode else 0)
                    grown[path], known[path] = grown.get(path, 0) + max(fresh, 0), file
            totals.append(sum(file.size for file in known.values()))
        if (total := sum(grown.values())) < _LEAST_LOGGED:
            continue
        paths = sorted((path for path in grown if grown[path]), key=lambda path: -grown[path])
        finding = Finding(
            "bounded", "page-cache", known[paths[0]].pid, total, "", reason="logs", facts={"files": paths}
        )
        rate = _add_rates(axes, finding, snapshots[0].time, snapshots[-1].time, total)
        names = ", ".join(path.rpartition("/")[2] for path in paths[:3])
        finding.summary = (
            f"{format_size(total)} of logs ({names}) at {rate}: reclaimable page cache, which kills nothing"
        )
        times = np.array([one.time for one in snapshots])
        window = _window(kept, times)
        if on_tmpfs:
            rising = window.sum() >= 4 and _keeps_rising(times[window], np.array(totals)[window])
            finding.verdict, finding.kind, finding.reason = "leak" if rising else "undecided", "shm", "tmpfs"
            finding.summary = f"{rate} is written to {paths[0]}, on a tmpfs, which is memory"
            finding.advice = "Write it to a disk or to stdout, or rotate it."
        yield finding


def find_jvm_growth(kept: Kept, axes: Axes) -> Iterator[Finding]:
    """A JVM's RSS says little. It leaks if its old generation keeps rising through collections of it."""
    everything = kept.capture.watched.jvm
    for pid in np.unique(everything["pid"]).astype(int).tolist():
        heap = everything[(everything["pid"] == pid) & _window(kept, everything["time"])]
        if len(heap) < 4:
            continue
        after = heap[1:][np.diff(heap["old_collections"]) > 0]
        last, judged = heap[-1], after if len(after) >= 4 else heap
        growth = float(judged["old"][-1] - judged["old"][0])
        finding = Finding("bounded", "jvm", pid, round(last["committed"]), "", reason="jvm-heap")
        finding.facts = {f"{name}_bytes": round(last[name]) for name in ("used", "committed", "old")}
        finding.summary = (
            f"{format_size(last['committed'])} of JVM heap in process {pid}, whose old generation holds "
            f"{format_size(last['old'])} and is not rising steadily"
        )
        if growth >= _LEAST_IN_JVM and _keeps_rising(judged["time"], judged["old"]):
            finding.bytes = finding.bytes_low = finding.bytes_high = round(growth)
            rate = _add_rates(axes, finding, judged["time"][0], judged["time"][-1], growth)
            finding.summary = f"{rate} in the old generation of the JVM ({pid})"
            if judged is after and after["time"][-1] > heap["time"][len(heap) * 2 // 3]:
                finding.verdict, finding.reason = "leak", "steady"
                finding.details = [f"{format_size(growth)} so far, measured after each of {len(after)} collections."]
                finding.advice = f"Compare two runs of `jcmd {pid} GC.class_histogram` to find the class."
            else:
                finding.verdict, finding.reason = "undecided", "maybe-garbage"
                finding.summary += ", which may be garbage that awaits a collection"
                finding.advice = f"Run `jcmd {pid} GC.run` four or more times through the recording."
        yield finding


def find_unseen_growth(kept: Kept, axes: Axes, ledger: Ledger) -> Iterator[Finding]:
    """Resident memory that rose where no row lies: raw system calls, or a process without the shim."""
    for index in sorted({index for entry in ledger.entries for index in entry.processes}):
        process = kept.capture.processes[index]
        history = [(time, parts) for time, parts in ledger.of_process(index) if time >= kept.serving.ready[index]]
        times = np.array([time for time, _ in history])
        unseen = np.array([parts["unexplained"] + parts["unrecorded_heap"] for _, parts in history])
        if len(history) < 3 or not kept.serving.lasting[index]:
            continue
        growth = int(unseen[-2:].min() - unseen[0])
        if growth < max(_LEAST_UNSEEN, history[-1][1].total() / 20):
            continue
        seen = next(one for e in reversed(ledger.entries) for one in e.snapshot.processes if one.pid == process.pid)
        rows = ledger.splitter.live_rows(index, seen.time)
        roles = ("other", "shared") if process.recorded else ("other", "shared", "malloc")
        pieces = np.sort(seen.pieces[np.isin(seen.pieces["role"], roles)], order="bytes")[::-1]
        covered = [
            rows["size"][(rows["address"] >= p["start"] - 4096) & (rows["address"] < p["start"] + p["length"])].sum()
            for p in pieces[:50]
        ]
        pieces = pieces[:50][np.array(covered) < pieces["bytes"][:50] / 2][:3]
        finding = Finding("undecided", "mmap", process.pid, growth, "", reason="unseen")
        rate = _add_rates(axes, finding, times[0], times[-1], growth)
        finding.summary = f"{process.name} ({process.pid}) grew by {format_size(growth)}, {rate}, where no hook sees"
        finding.details = [
            f"{format_size(piece['bytes'])} is in the mapping at {int(piece['start']):#x}." for piece in pieces
        ]
        finding.advice = "It maps memory by raw system calls, as Go's runtime does. Use that runtime's own profiler."
        if not process.recorded:
            arenas = int(((seen.pieces["role"] == "malloc") & (seen.pieces["start"] % (64 * MIB) == 0)).sum())
            finding.advice = "Record it with the shim to tell a leak from retention."
            if history[-1][1]["unrecorded_heap"] - history[0][1]["unrecorded_heap"] > growth / 2:
                finding.kind = "heap"
                finding.details.append(
                    f"The growth is in glibc's heap, which has {arenas + 1} part{'s' * bool(arenas)}."
                )
                finding.advice += " If MALLOC_ARENA_MAX=1 and MALLOC_MMAP_THRESHOLD_=131072 cure it, it was retention."
        yield finding
