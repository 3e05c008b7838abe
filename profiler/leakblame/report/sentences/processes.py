"""Workers that died, requests that are stuck, and the kernel's limits."""

import signal

from ...analyze.evidence import Death, Kill, Stuck, Throttling
from ...analyze.finding import Finding
from ...sizes import format_duration, format_size
from . import peaks
from .phrases import Words, count, ending, named

_OOM = {True: "The OOM killer did it", False: "It was not an OOM kill", None: "OOM kills cannot be seen here"}


def death(finding: Finding, dead: Death) -> Words:
    process, cause = dead.process, _OOM[dead.oom_killed]
    if dead.killer and not dead.oom_killed:
        cause += ": it killed itself" if dead.killer is process else f": {named(dead.killer)} sent the signal"
    details = [
        f"{cause}. " + (f"Process {dead.heir.pid} replaced it." if dead.heir else "It was not replaced."),
        f"It had {format_size(finding.bytes)} resident and {count(dead.in_flight, 'request')} in flight.",
    ]
    if dead.segments:
        details.append(
            f"It left {format_size(dead.segment_bytes)} of shared memory, in {', '.join(dead.segments[:3])}."
        )
    if dead.shown_of:
        details.append(f"{dead.shown_of[1]:,} processes died in all. The first {dead.shown_of[0]} are shown.")
    advice = "Its own log or core dump has the cause."
    if dead.oom_killed:
        advice = "Raise the memory limit, or fix what grew."
    elif process.signal == signal.SIGKILL:
        advice = "Find out why it was killed: a supervisor's timeout, an operator or a user-space OOM daemon."
    if not dead.heir:
        advice += " The server runs on without it: restart the server, or reload the model."
    return Words(f"{named(process)} {ending(process)} {format_duration(process.ended)} into the run", details, advice)


def stuck(finding: Finding, request: Stuck) -> Words:
    return Words(
        f"a request has been stuck for {format_duration(request.seconds)}, "
        f"where {format_duration(request.usual_seconds)} is usual",
        [] if finding.stack else ["py-spy could not read the worker's stack."],
        "Add a timeout to the call that it is waiting in.",
    )


def kill(finding: Finding, killed: Kill) -> Words:
    least, taken, use = (format_size(size) for size in (killed.least_limit, killed.leaked, killed.use))
    limit = format_size(killed.limit or 0)
    cause, advice = {
        "leak": (f"a leak had taken {taken}", "Fix the leak below. A higher limit would only delay the kill."),
        "start-up": ("the limit is too low to start", f"The lowest limit worth trying is {least}."),
        "working-set": ("the limit is too low for this load", f"The lowest limit worth trying is {least}."),
        "host": (f"this cgroup was using {use}", ""),
    }.get(
        finding.reason,
        (peaks.cause(killed.peak), f"{peaks.advice(killed.peak)} Or raise the limit to at least {least}."),
    )
    is_a_peak = finding.reason == killed.peak.cause
    if not killed.at_own_limit and finding.reason != "leak":
        advice = f"{peaks.advice(killed.peak)} " * is_a_peak
        advice += "Leave more memory free on the host, or move the server. A higher limit would not help."
    details = [f"That was {format_duration(killed.time)} into the run. Use was last seen at {use}."]
    details += peaks.holders(killed.peak) if is_a_peak else ()
    if killed.limit and not killed.at_own_limit:
        details.append(
            f"Its own {limit} limit was not reached. A limit further up, which cannot be seen from inside a container, "
            "would look the same."
        )
    if killed.is_inferred:
        details.append("The recorder was killed too, so this is inferred from the use and the last allocations.")
    if killed.last_allocation:
        state = "in flight" if killed.last_allocation == "in-flight" else "made last"
        details.append(f"The large allocation {state} was {format_size(finding.bytes)} ({finding.kind}).")
    where = f"at its {limit} memory limit" if killed.at_own_limit else "when the host ran out of memory"
    return Words(f"{named(killed.process)} was killed {where}: {cause}", details, advice)


def throttling(finding: Finding, held: Throttling) -> Words:
    return Words(
        f"the kernel has been throttling the server at its {format_size(held.high)} memory.high",
        [
            f"That began {format_duration(held.since)} into the run, and use reached {format_size(finding.bytes)}. "
            "Nothing is killed there, but requests slow down or hang."
        ],
        "Fix the leak below." if held.by_leak else "Raise memory.high (in systemd, MemoryHigh), or use less memory.",
    )
