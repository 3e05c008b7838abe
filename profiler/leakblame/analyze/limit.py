"""The verdict `limit`, and how long a leak has left."""

from collections.abc import Iterator
from math import ceil, inf

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from ..capture.model import Capture, Flag
from ..sizes import MIB, format_duration, format_size
from . import code, endings
from .finding import Finding
from .kept import KIND_NAMES, weights

_CHARGED = (Kind.HEAP, Kind.PYTHON, Kind.MMAP, Kind.PINNED, Kind.SHM)
_NEAR = 0.9
_SETTLING = 3
"""A block that is older than this many seconds, in which use stayed flat, is not being filled."""
_DYING = 10
_A_CAUSE = 0.25
"""The share of the limit that makes a leak, or one request, the cause."""


def _alive(capture: Capture) -> Array:
    rows = capture.rows
    return np.asarray(
        rows[(rows["died"] == inf) & np.isin(rows["kind"], _CHARGED) & (rows["flags"] & Flag.FAILED == 0)]
    )


def _last_allocation(rows: Array) -> Array:
    """The one in flight, or else the latest large one: a heap block kills at its first touch, after the call."""
    large = rows[rows["size"] >= min(MIB, rows["size"].max(initial=0))]
    large = np.sort(large, order="born")[-8:]
    large = large[large["size"] >= large["size"].max(initial=0) / 8]
    return np.asarray(large[np.argsort(large["flags"] & Flag.PENDING, kind="stable")][-1:])


def _still_filling(capture: Capture, rows: Array) -> float:
    """What the last large block had yet to add at the last sample, unless it was seen to lie untouched.

    The sizes come from the rows: a sample is stamped after it is read, so its own figures may lack the block.
    """
    cgroup, samples = capture.watched.cgroup, capture.watched.samples
    block, used = _last_allocation(rows), cgroup["use"] - cgroup["page_cache"]
    lately = cgroup["time"][-1] - _SETTLING
    earlier = used[cgroup["time"] <= lately]
    is_flat = len(earlier) and abs(used[-1] - earlier[-1]) < cgroup["limit"][-1] * (1 - _NEAR) / 2
    if not len(block) or (block["born"][0] < lately and is_flat):
        return 0.0
    owner = block["process"][0]
    last = samples[samples["pid"] == capture.processes[owner].pid][-1:]
    absent = weights(rows[rows["process"] == owner]).sum() - (last["anonymous"] + last["shared"]).sum()
    return float(np.clip(absent, 0, weights(block).sum()))


def _killed_with_the_recorder(capture: Capture) -> list[int]:
    """The recorder saw the kill or the death at most. Failing the kill, the evidence is that use reached the limit."""
    cgroup = capture.watched.cgroup
    if capture.watched.finished < inf or not len(cgroup) or any(one.running for one in capture.processes):
        return []
    rows, last = _alive(capture), cgroup[-1]
    killed = [
        at for at, one in enumerate(capture.processes) if endings.may_have_been_killed(one) and one.ended > last["time"]
    ]
    rows = rows[np.isin(rows["process"], killed)]
    sampled = rows["born"] <= last["time"]
    use = last["use"] - last["page_cache"] + weights(rows[~sampled]).sum() + _still_filling(capture, rows[sampled])
    # A victim's memory is gone from the cgroup before the recorder sees it end, which on a busy machine takes a while.
    earlier = cgroup[max(np.searchsorted(cgroup["time"], last["time"] - _DYING) - 1, 0)]
    was_counted = last["oom_kills"] > earlier["oom_kills"] or last["ooms"] > earlier["ooms"]
    if not killed or not (use >= _NEAR * last["limit"] or was_counted):
        return []
    held = np.bincount(rows["process"], weights(rows), len(capture.processes))
    return [max(killed, key=lambda at: held[at])]


def _was_at_its_own_limit(cgroup: Array, ended: float, most_use: float) -> bool:
    """`oom_kills` counts the host's OOM killer too. v1 has no count of its own OOMs, so there the use must tell."""
    if not cgroup["limit"][-1] > 0:
        return False
    around = cgroup[max(np.searchsorted(cgroup["time"], ended - _SETTLING) - 1, 0) :]
    if np.isfinite(around["ooms"]).all() and around["oom_kills"][-1] > around["oom_kills"][0]:
        return bool(around["ooms"][-1] > around["ooms"][0])
    return bool(most_use >= _NEAR * cgroup["limit"][-1])


def _finding(capture: Capture, index: int, leaks: list[Finding], counted: bool) -> Finding:
    process, cgroup = capture.processes[index], capture.watched.cgroup
    before = cgroup[cgroup["time"] <= process.ended]
    limit = float(cgroup["limit"][-1])
    rows = _alive(capture)
    rows = rows[rows["process"] == index]
    last = _last_allocation(rows)
    size = round(last["size"].sum())
    earlier = before[before["time"] <= last["born"].max(initial=0)]
    base = float((earlier["use"] - earlier["page_cache"])[-1]) if len(earlier) else 0.0
    base += weights(
        rows[(rows["born"] > earlier["time"].max(initial=0)) & (rows["born"] < last["born"].max(initial=0))]
    ).sum()
    measured = [
        one.cgroup["use"] for one in capture.watched.snapshots if one.cgroup is not None and one.time <= process.ended
    ]
    seen = float(np.nanmax([0, *before["use"][-3:], *measured[-1:]]))
    after_last_sample = weights(rows[rows["born"] > before["time"].max(initial=0)]).sum()
    own_limit = _was_at_its_own_limit(cgroup, process.ended, max(seen + after_last_sample, base + size))
    own_limit = own_limit or (not counted and cgroup["oom_kills"][-1] == cgroup["oom_kills"][0])
    scale = limit if own_limit else max(seen, 1)
    least = ceil(1.1 * (min(base, scale) + size if base + size > scale else scale * 1.25) / (16 * MIB)) * 16 * MIB
    flying = endings.in_flight(capture, index)
    held = np.array([weights(rows[rows["request"] == at]).sum() for at in flying.tolist()])
    leaked = sum(leak.bytes or 0 for leak in leaks if leak.kind != "device")
    where = f"at its {format_size(limit)} memory limit" if own_limit else "when the host ran out of memory"
    finding = Finding("limit", None, process.pid, size or None, "")
    if held.max(initial=0) >= max(_A_CAUSE * scale, leaked):
        finding.reason, cause = "request", f"one request took {format_size(held.max())}"
        finding.advice = f"Refuse or split requests this large, or raise the limit to at least {format_size(least)}."
    elif leaked >= _A_CAUSE * scale:
        finding.reason, cause = "leak", f"a leak had taken {format_size(leaked)}"
        finding.advice = "Fix the leak below. A higher limit only puts the kill off."
    else:
        starting = not any(one.requests for one in capture.processes) and capture.end < endings.LONGEST_START
        finding.reason = "start-up" if starting else "working-set"
        cause = "the limit is too low to start" if starting else "the limit is too low for this load"
        finding.advice = f"The least limit worth trying is {format_size(least)}."
    if not own_limit and finding.reason != "leak":
        if finding.reason != "request":
            finding.reason, cause = "host", f"this cgroup was using {format_size(seen)}"
        finding.advice = "Leave more memory free on the host, or move the server. A higher limit would not help."
    finding.summary = f"{process.name} ({process.pid}) was killed {where}: {cause}"
    when = format_duration(min(process.ended, capture.end))
    finding.details.append(f"That was {when} into the run. Use was last seen at {format_size(seen)}.")
    if limit > 0 and not own_limit:
        finding.details.append(
            f"Its own {format_size(limit)} limit was not reached. A limit further up, which cannot be seen from "
            "inside a container, would look the same."
        )
    if not counted:
        finding.details.append(
            "The recorder was killed too, so this is inferred from the use and the last allocations."
        )
    order = flying[np.argsort(-held, kind="stable")].tolist()
    for row in last:
        state = "in flight" if row["flags"] & Flag.PENDING else "made last"
        finding.kind = KIND_NAMES[Kind(row["kind"])]
        finding.details.append(f"The large allocation {state} was {format_size(size)} ({finding.kind}).")
        finding.stack = code.shown(capture.stacks.path(int(row["stack"])))
        finding.site = code.site_of(finding.stack)
    finding.requests = [capture.request_id(at) for at in order[:100]]
    if order and (label := capture.requests["label"][order[0]]) >= 0:
        finding.label = capture.labels[label]
    finding.facts = {
        "limit_bytes": round(limit) if limit > 0 else None,
        "use_bytes": round(seen),
        "allocation_bytes": size,
        "least_limit_bytes": least if own_limit else None,
        "at_own_limit": own_limit,
    }
    return finding


def find_limit(capture: Capture, leaks: list[Finding]) -> Iterator[Finding]:
    """The largest process that was killed for want of memory."""
    victims = endings.oom_victims(capture)
    rows = _alive(capture) if victims else capture.rows[:0]
    held = np.bincount(rows["process"], weights(rows), len(capture.processes))
    for index in sorted(victims, key=lambda at: -held[at])[:1] or _killed_with_the_recorder(capture):
        yield _finding(capture, index, leaks, counted=bool(victims))


def find_throttling(capture: Capture, leaks: list[Finding]) -> Iterator[Finding]:
    """At memory.high with little page cache left to take back, the kernel stalls each allocation instead of killing."""
    cgroup = capture.watched.cgroup
    is_near, rises = cgroup["use"] - cgroup["page_cache"] >= _NEAR * cgroup["high"], np.diff(cgroup["throttles"]) > 0
    # The recorder is held back too, so only one of the samples around a rise may be near.
    held_back = cgroup[is_near & (np.append(rises, False) | np.append(False, rises))[: len(cgroup)]]
    if not len(held_back):
        return
    high, use = float(held_back["high"][-1]), float(held_back["use"].max())
    by_leak = sum(leak.bytes or 0 for leak in leaks if leak.kind != "device") >= _A_CAUSE * high
    yield Finding(
        *("limit", None, capture.watched.command_pid or None, round(use)),
        summary=f"the kernel has been holding the server back at its {format_size(high)} memory.high",
        details=[
            f"That began {format_duration(held_back['time'][0])} into the run, and use reached {format_size(use)}. "
            "Nothing is killed there, but requests slow down or hang."
        ],
        advice="Fix the leak below." if by_leak else "Raise memory.high (in systemd, MemoryHigh), or use less.",
        reason="throttled",
        facts={"limit_bytes": round(high), "use_bytes": round(use)},
    )


def add_time_left(capture: Capture, leaks: list[Finding]) -> None:
    cgroup, shm = capture.watched.cgroup, capture.watched.shm_fill
    end = min(capture.watched.stopping, max((p.last_request for p in capture.processes if p.requests), default=inf))
    cgroup, shm = cgroup[cgroup["time"] <= end + 0.5], shm[shm["time"] <= end + 0.5]
    for leak in leaks:
        rooms = []
        for last in cgroup[-1:] if leak.kind != "device" else ():
            for name, words in (("limit", "limit"), ("high", "memory.high, where the kernel holds it back,")):
                if last[name] > 0:
                    rooms.append(
                        (last[name] - last["use"] + last["page_cache"], f"the {format_size(last[name])} {words}")
                    )
        if len(shm) and leak.kind == "shm" and leak.reason != "tmpfs":
            rooms.append((shm["size"][-1] - shm["used"][-1], f"/dev/shm's size of {format_size(shm['size'][-1])}"))
        if rooms and leak.bytes_per_second:
            room, bound = min(rooms)
            leak.facts["seconds_left"] = seconds = float(max(room, 0) / leak.bytes_per_second)
            leak.details.insert(1, f"At this rate {bound} is reached in {format_duration(seconds)}.")
