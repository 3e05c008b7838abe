"""The verdict `orphan`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from math import inf

from ..capture.model import Capture, Segment
from ..sizes import format_size
from . import code, endings
from .finding import Finding

_MOST_LISTED_SINGLY = 8
_TIME_TO_HAND_OVER = 2
"""A worker may leave a segment for another process to pick up."""


def _is_orphan(capture: Capture, segment: Segment) -> bool:
    users = [capture.processes[at] for pid in segment.users if (at := capture.process_at(pid, capture.end)) >= 0]
    if segment.unlinked < inf or segment.outside_holders or segment.existed or not users:
        return False
    if not all(map(endings.is_over, users)) or capture.watched.full < inf:
        return False
    running = any(not endings.is_over(one) and not one.replaced_by_exec for one in capture.processes)
    return not running or max(user.ended for user in users) < capture.end - _TIME_TO_HAND_OVER


def _finding(capture: Capture, segments: list[Segment]) -> Finding:
    first, size = segments[0], sum(segment.bytes for segment in segments)
    creator = capture.processes[
        first.creator if first.creator >= 0 else capture.process_at(min(first.users), first.born)
    ]
    stack = code.shown(capture.stacks.path(first.stack))
    what = first.name if len(segments) == 1 else f"{len(segments):,} segments such as {first.name}"
    details = [
        f"{'Made' if first.creator >= 0 else 'Used'} by {creator.name} ({creator.pid}), "
        f"which {endings.describe(creator)}."
    ]
    for pid in sorted(first.users - {creator.pid})[:3]:
        user = capture.processes[capture.process_at(pid, capture.end)]
        details.append(f"Also used by {user.name} ({pid}), which {endings.describe(user)}.")
    name = first.name.removeprefix("/dev/shm/")
    return Finding(
        *("orphan", "shm", creator.pid, size),
        summary=f"{format_size(size)} is left in {what}, whose users have all ended",
        details=details,
        advice=(
            f"`leakblame shm --clean{f' --name {shlex.quote(name)}' if len(segments) == 1 else ''}` removes "
            "only what no process holds."
        ),
        reason="linked",
        stack=stack,
        site=code.site_of(stack),
        requests=list(dict.fromkeys(capture.request_id(s.request) for s in segments[:100] if s.request >= 0)),
        facts={"segments": [segment.name for segment in segments[:100]], "signal": creator.signal},
    )


def find_orphans(capture: Capture) -> Iterator[Finding]:
    """Segments still linked after every process that mapped them has ended."""
    by_site = defaultdict(list)
    for segment in capture.segments:
        if _is_orphan(capture, segment):
            by_site[code.site_of(capture.stacks.path(segment.stack))].append(segment)
    for segments in by_site.values():
        for group in [[one] for one in segments] if len(segments) <= _MOST_LISTED_SINGLY else [segments]:
            yield _finding(capture, group)
