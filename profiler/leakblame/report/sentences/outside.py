"""The words for what the watcher sees from outside a process: a JVM's heap, log files, orphaned segments, threads and
descriptors, and growth that no recorded allocation explains."""

import shlex

from ...analyze.evidence import Handles, JvmHeap, Logs, Orphans, Unseen
from ...analyze.finding import Finding
from ...sizes import format_size
from ...text import file_name
from .phrases import Words, count, ending, named, plain_rate, short_place

_UNSEEN_ADVICE = {
    "no-row": "It maps memory by raw system calls, as Go's runtime does. Use that runtime's own profiler.",
    "mappings": "A custom allocator or runtime is filling memory that it reserved earlier. Use its own profiler.",
    "stacks": "Threads are piling up, or were never joined. `leakblame top` shows their count.",
    "static": "A static buffer is filling. It cannot grow past its declared size.",
    "jvm": "The JVM publishes no counters. Remove -XX:+PerfDisableSharedMem or -XX:-UsePerfData.",
    "tree": "Look for unrecorded processes, files on a tmpfs and socket buffers. The table below has the parts.",
    "unmeasured": "Record for longer, so that leakblame can measure which part of memory is growing.",
}


def jvm(finding: Finding, heap: JvmHeap) -> Words:
    whole = f"{format_size(heap.committed)} of JVM heap in process {finding.pid}"
    collect = f"Run `jcmd {finding.pid} GC.run` eight or more times through the recording."
    if heap.state == "level":
        return Words(f"{whole}, whose old generation holds {format_size(heap.lowest_old)} and is not rising steadily")
    if heap.state == "unknown":
        return Words(f"{whole}, of which ZGC does not say how much is live", advice=collect)
    summary = f"{plain_rate(finding.rate)} in the old generation of the JVM ({finding.pid})"
    if finding.verdict != "leak":
        return Words(f"{summary}, which may be garbage that awaits a collection", advice=collect)
    return Words(
        summary,
        [f"{format_size(finding.bytes)} so far, measured at its lowest through {heap.collections} collections."],
        f"Compare two runs of `jcmd {finding.pid} GC.class_histogram` to find the class.",
    )


def logs(finding: Finding, files: Logs) -> Words:
    rate, names = plain_rate(finding.rate), ", ".join(path.rpartition("/")[2] for path in files.paths[:3])
    if finding.reason == "tmpfs":
        summary = f"{rate} is written to {files.paths[0]}, on a tmpfs, which is memory"
        return Words(summary, advice="Write it to a disk or to stdout, or rotate it.")
    return Words(
        f"{format_size(finding.bytes)} of logs ({names}) at {rate}: reclaimable page cache, which causes no OOM kill"
    )


def orphans(finding: Finding, left: Orphans) -> Words:
    what, option = f"{len(left.names):,} segments such as {left.names[0]}", ""
    if len(left.names) == 1:
        what, option = left.names[0], f" --name {shlex.quote(left.names[0].removeprefix('/dev/shm/'))}"
    return Words(
        f"{format_size(finding.bytes)} is left in {what}, whose users have all ended",
        [
            f"{'Made' if left.was_made_by_it else 'Used'} by {named(left.creator)}, which {ending(left.creator)}.",
            *(f"Also used by {named(user)}, which {ending(user)}." for user in left.other_users),
        ],
        f"`leakblame shm --clean{option}` removes only what no process holds.",
    )


def handles(finding: Finding, pile: Handles) -> Words:
    rate = f"{pile.per_second:,.1f} a second" if pile.per_request is None else f"{pile.per_request:.2g} per request"
    which = f"those made at {short_place(finding.site)}" if finding.site else "them"
    if finding.reason.startswith("cuda-"):
        what = finding.reason.replace("cuda-", "CUDA ")
        summary = f"the {what} of {named(pile.process)} grew from {pile.first:,} to {pile.last:,}, {rate}"
        return Words(summary, ["They are still rising, and each takes memory."], f"Destroy or reuse {which}.")
    fix = f"Let {which} end, or use a pool" if finding.reason == "threads" else f"Close {which}"
    return Words(
        f"the {finding.reason} of {named(pile.process)} grew from {pile.first:,} to {pile.last:,}, {rate}",
        ["They are still rising. Clients that connect and stay would look the same."],
        f"{fix}, or the process will reach its limit for {finding.reason}.",
    )


def unseen(finding: Finding, growth: Unseen) -> Words:
    process, advice = growth.process, _UNSEEN_ADVICE[growth.where]
    details = [f"{format_size(size)} is in the mapping at {start:#x}." for start, size in growth.mappings]
    if growth.where == "no-row" and not process.recorded:
        advice = "This may be a leak, or freed memory that the allocator keeps. Record its heap with `leakblame run`."
    elif process.gaps:
        advice = "Fix what interrupted the recording, and record it again."
    if growth.heap_parts:
        details.append(f"The growth is in glibc's heap, which has {count(growth.heap_parts, 'part')}.")
        advice += " If MALLOC_ARENA_MAX=1 and MALLOC_MMAP_THRESHOLD_=131072 cure it, it was not a leak."
    where = "while it was not being recorded" if process.gaps else "outside any recorded allocation"
    who = "the server" if growth.where == "tree" else named(process)
    if growth.library:
        details.append(f"It is inside memory that {file_name(growth.library)} reserved earlier, at the line below.")
    summary = f"{who} grew by {format_size(finding.bytes)}, {plain_rate(finding.rate)}, {where}"
    return Words(summary, details, advice)
