"""The verdict `limit`, and how long a leak has left."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import ceil, inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind
from ...capture.model import Capture
from ...sizes import MIB
from ..evidence import FullSize, Kill, Throttling, TimeLeft
from ..finding import MOST_REQUESTS, Amount, Finding
from ..peaks.account import Accounts
from ..peaks.shortage import as_shortage, find_cause
from ..tables import blame, endings
from ..tables.lifetimes import KIND_NAMES, ON_THE_HOST, weights

_NEAR = 0.9
"""Use has reached a limit once it is this share of it. Use is only sampled, so the peak itself is seldom seen."""
_SETTLING = 3
"""A block that is older than this many seconds, in which use stayed flat, is not being filled."""
_DYING = 10
"""An OOM kill that the cgroup counted in this many seconds before its last sample is taken for the one that ended the
run."""
_A_CAUSE = 0.25
"""The share of the limit that makes a leak the cause of throttling."""
_HEADROOM = 1.1
"""The suggested limit is this many times the estimated need."""
_UNKNOWN_NEED = 1.25
"""If the last allocations do not show how much was needed, the need is taken to be this many times what was
available."""
_LIMIT_ROUNDING = 16 * MIB
"""The suggested limit is rounded up to a multiple of this."""


def _alive(capture: Capture) -> Array:
    rows = capture.rows
    return np.asarray(
        rows[(rows["died"] == inf) & np.isin(rows["kind"], ON_THE_HOST) & (rows["flags"] & Flag.FAILED == 0)]
    )


def _last_allocation(rows: Array) -> Array:
    """The row of the allocation in flight, or else of the latest large one, in an array of at most one. A finished
    allocation can be the cause, as its pages are charged only when they are first touched."""
    large = rows[rows["size"] >= min(MIB, rows["size"].max(initial=0))]
    large = np.sort(large, order="born")[-8:]
    large = large[large["size"] >= large["size"].max(initial=0) / 8]
    return np.asarray(large[np.argsort(large["flags"] & Flag.PENDING, kind="stable")][-1:])


def _still_filling(capture: Capture, rows: Array) -> float:
    """The bytes of the last large block that were not yet resident at the last sample. It is 0 if the block is old and
    use has stayed flat, as it is then not being filled.

    Sizes come from the rows. A sample's own figures may be from just before the block.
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
    """The index of the largest process that an OOM kill ended along with the recorder, in a list of at most one.

    The recorder did not live to see both the kill and the death. So the evidence is either that the cgroup counted an
    OOM shortly before, or that use, with the allocations since the last sample, reached the limit.
    """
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
    """Whether the kill came at the cgroup's own limit.
    `oom_kills` counts the host's OOM killer too. v1 has no count of its own OOMs, so there the use must tell."""
    if not cgroup["limit"][-1] > 0:
        return False
    around = cgroup[max(np.searchsorted(cgroup["time"], ended - _SETTLING) - 1, 0) :]
    if np.isfinite(around["ooms"]).all() and around["oom_kills"][-1] > around["oom_kills"][0]:
        return bool(around["ooms"][-1] > around["ooms"][0])
    return bool(most_use >= _NEAR * cgroup["limit"][-1])


def _finding(accounts: Accounts, index: int, leaks: list[Finding], counted: bool) -> Finding:
    capture = accounts.pool.capture
    process, cgroup = capture.processes[index], capture.watched.cgroup
    before = cgroup[cgroup["time"] <= process.ended]
    limit = float(cgroup["limit"][-1])
    rows = _alive(capture)
    rows = rows[rows["process"] == index]
    last = _last_allocation(rows)
    size = round(last["size"].sum())
    peak = accounts.at_death(index, last)
    measured = [
        one.cgroup["use"] for one in capture.watched.snapshots if one.cgroup is not None and one.time <= process.ended
    ]
    seen = float(np.nanmax([0, *before["use"][-3:], *measured[-1:]]))
    own_limit = _was_at_its_own_limit(cgroup, process.ended, max(seen, peak.wanted_bytes))
    own_limit = own_limit or (not counted and cgroup["oom_kills"][-1] == cgroup["oom_kills"][0])
    scale = limit if own_limit else max(seen, 1)
    need = peak.wanted_bytes if peak.wanted_bytes > scale else scale * _UNKNOWN_NEED
    least = ceil(_HEADROOM * need / _LIMIT_ROUNDING) * _LIMIT_ROUNDING
    leaked = sum(leak.bytes for leak in leaks if leak.kind != "device")
    is_starting = not any(one.requests for one in capture.processes) and capture.end < endings.LONGEST_START
    reason = find_cause(peak, leaked, scale)
    reason = reason or ("host" if not own_limit else "start-up" if is_starting else "working-set")
    if reason == "leak" and len(last) and last["born"][0] < process.first_request < inf:
        last, size = last[:0], 0  # a block from start-up says nothing of a leak of small ones
    evidence = Kill(
        process=process,
        time=min(process.ended, capture.end),
        limit=limit if limit > 0 else None,
        at_own_limit=own_limit,
        use=seen,
        least_limit=least,
        leaked=leaked,
        peak=as_shortage(peak, reason, limit if own_limit and limit > 0 else peak.bytes),
        is_inferred=not counted,
        last_allocation=None if not len(last) else "in-flight" if last["flags"][0] & Flag.PENDING else "done",
    )
    unfinished = endings.in_flight(capture, index)
    named = {one.id: one.label for one in peak.requests}
    for at, label in zip(unfinished.tolist(), capture.requests["label"][unfinished].tolist(), strict=True):
        named.setdefault(capture.request_id(at), capture.labels[label] if label >= 0 else None)
    stack = blame.shown(capture.stacks.path(int(last["stack"][0]))) if len(last) else []
    return Finding(
        verdict="limit",
        reason=reason,
        evidence=evidence,
        kind=KIND_NAMES[Kind(last["kind"][0])] if len(last) else None,
        pids=(process.pid,),
        amount=Amount.exactly(size) if size else None,
        label=next(iter(named.values()), None),
        requests=tuple(named)[:MOST_REQUESTS],
        stack=tuple(stack),
        site=blame.site_of(stack),
    )


def find_kill(capture: Capture, accounts: Callable[[], Accounts], leaks: list[Finding]) -> Iterator[Finding]:
    """The largest process that was killed for want of memory."""
    victims = endings.oom_victims(capture)
    rows = _alive(capture) if victims else capture.rows[:0]
    held = np.bincount(rows["process"], weights(rows), len(capture.processes))
    for index in sorted(victims, key=lambda at: -held[at])[:1] or _killed_with_the_recorder(capture):
        yield _finding(accounts(), index, leaks, counted=bool(victims))


def find_throttling(capture: Capture, leaks: list[Finding]) -> Iterator[Finding]:
    """A finding if the cgroup was throttled.
    At memory.high with little page cache left to take back, the kernel stalls each allocation instead of killing."""
    cgroup = capture.watched.cgroup
    is_near, rises = cgroup["use"] - cgroup["page_cache"] >= _NEAR * cgroup["high"], np.diff(cgroup["throttles"]) > 0
    # The recorder is held back too, so only one of the samples around a rise may be near.
    held_back = cgroup[is_near & (np.append(rises, False) | np.append(False, rises))[: len(cgroup)]]
    if not len(held_back):
        return
    high, use = float(held_back["high"][-1]), float(held_back["use"].max())
    by_leak = sum(leak.bytes for leak in leaks if leak.kind != "device") >= _A_CAUSE * high
    yield Finding(
        verdict="limit",
        reason="throttled",
        evidence=Throttling(high=high, since=float(held_back["time"][0]), by_leak=by_leak),
        pids=(capture.watched.command_pid,) if capture.watched.command_pid else (),
        amount=Amount.exactly(use),
    )


def first_to_run_out(leaks: Iterable[TimeLeft | None]) -> TimeLeft | None:
    """The first limit that is reached. Leaks that count against the same limit have their rates added."""
    by_bound: dict[str, TimeLeft] = {}
    for left in filter(None, leaks):
        if other := by_bound.get(left.bound):
            left = replace(left, seconds=1 / sum(1 / max(one.seconds, 1e-3) for one in (left, other)))
        by_bound[left.bound] = left
    return min(by_bound.values(), key=lambda left: left.seconds, default=None)


def with_time_left(capture: Capture, leak: Finding) -> Finding:
    cgroup, shm, rate = capture.watched.cgroup, capture.watched.shm_fill, leak.rate.per_second
    if not rate:
        return leak
    end = min(capture.watched.stopping, max((p.last_request for p in capture.processes if p.requests), default=inf))
    cgroup, shm = cgroup[cgroup["time"] <= end + 0.5], shm[shm["time"] <= end + 0.5]
    ends = []
    if len(cgroup):
        last = cgroup[-1]
        use = last["use"] - last["page_cache"]
        if last["limit"] > 0:
            ends.append(TimeLeft(float(max(last["limit"] - use, 0) / rate), "limit", last["limit"]))
        if last["high"] > 0:
            ends.append(TimeLeft(float(max(last["high"] - use, 0) / rate), "high", last["high"]))
    if len(shm) and leak.kind == "shm" and leak.reason not in ("tmpfs", "files"):
        ends.append(TimeLeft(float(max(shm["size"][-1] - shm["used"][-1], 0) / rate), "shm", shm["size"][-1]))
    return replace(leak, time_left=min(ends, key=lambda one: one.seconds, default=None))


def full_size(capture: Capture, now: float, full: float, charged: float) -> FullSize:
    """Compares growth from `now` to `full` bytes with the lowest limit. `charged` is what the whole tree has now."""
    cgroup, machine = capture.watched.cgroup, capture.watched.machine_bytes
    if (limit := capture.watched.limit) and limit < machine:
        used = max(charged, cgroup["use"][-1] - cgroup["page_cache"][-1])
        return FullSize(full, limit if used + full - now > limit else None)
    return FullSize(full, machine if charged + full - now > machine else None, is_the_machines=True)
