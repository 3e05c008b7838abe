"""Puts findings into words. The analysis gives only values, and their English is all written in this package."""

from dataclasses import replace

from ...analyze import evidence as kinds
from ...analyze.finding import Finding
from ...sizes import format_duration, format_size
from . import fixes, gpu, growth, outside, processes, request_log, retention, rise
from .known_causes import ADVICE
from .phrases import Words

_BOUNDS = {
    "limit": "the {} limit",
    "high": "the {} memory.high, where the kernel throttles the server,",
    "shm": "/dev/shm's size of {}",
    "gpu": "the GPU's size of {}",
}
_FILLED_BY = {"shm": ("shm", "shared memory"), "gpu": ("device", "GPU memory")}
"""The bounds that only one kind of memory counts against."""


def _by_kind(finding: Finding) -> Words:
    match evidence := finding.evidence:
        case kinds.Growth():
            if evidence.connections:
                return rise.connections(finding, evidence.connections)
            return growth.describe(finding, evidence)
        case kinds.Death():
            return processes.death(finding, evidence)
        case kinds.Stuck():
            return processes.stuck(finding, evidence)
        case kinds.Kill():
            return processes.kill(finding, evidence)
        case kinds.GpuFull():
            return gpu.full(finding, evidence)
        case kinds.Throttling():
            return processes.throttling(finding, evidence)
        case kinds.Retention():
            return retention.in_allocator(finding, evidence)
        case kinds.Bundled():
            return retention.in_bundled(finding, evidence)
        case kinds.TorchCache():
            return retention.in_torch(finding, evidence)
        case kinds.Handles():
            return outside.handles(finding, evidence)
        case kinds.JvmHeap():
            return outside.jvm(finding, evidence)
        case kinds.Logs():
            return outside.logs(finding, evidence)
        case kinds.Orphans():
            return outside.orphans(finding, evidence)
        case kinds.Copied():
            return rise.copied(finding, evidence)
        case kinds.LeftBehind():
            return rise.left_behind(finding, evidence)
        case kinds.MappedFiles():
            return rise.mapped_files(finding, evidence)
        case kinds.Remainder():
            return rise.remainder(finding, evidence)
        case kinds.Unseen():
            return outside.unseen(finding, evidence)


def words(finding: Finding) -> Words:
    found = _by_kind(finding)
    if finding.by_log:
        first, logged = found.details[:1], request_log.details(finding.by_log, "leave it")
        summary, colon, what = found.summary.partition(": ") if finding.verdict == "leak" else (found.summary, "", "")
        summary += request_log.when(finding.by_log) + colon + what
        found = replace(found, summary=summary, details=[*first, *logged, *found.details[1:]])
    if finding.known_cause:
        found = replace(found, advice=ADVICE[finding.known_cause])
    if finding.verdict == "leak" and (freed := fixes.what_is_freed(finding.held_by)):
        found = replace(found, advice=f"{freed} {found.advice}")
    if replicas := finding.replicas:
        names, where = replicas.names, f"all {replicas.total} replicas"
        if len(names) < replicas.total:
            where = f"{len(names)} of {replicas.total} replicas ({', '.join(names[:5])})"
        more = f", {format_size(finding.bytes)} in all. The largest is {names[0]}:" if len(names) > 1 else "."
        return replace(found, details=[f"In {where}{more}", *words(replicas.largest).details])
    details = list(found.details)
    if left := finding.time_left:
        bound = _BOUNDS[left.bound].format(format_size(left.bound_bytes))
        kind, memory = _FILLED_BY.get(left.bound, (finding.kind, ""))
        rate = "this rate" if kind == finding.kind else f"the rate of its {memory} alone,"
        details.insert(1, f"At {rate} {bound} is reached in {format_duration(left.seconds)}.")
    if cycles := finding.cycles:
        details.append(
            f"That is {format_size(cycles.bytes_each)} for each of {cycles.count} cycles in which memory rose and "
            "fell, as when a model is loaded and unloaded."
        )
    return replace(found, details=details)
