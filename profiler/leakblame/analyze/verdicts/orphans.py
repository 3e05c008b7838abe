"""The verdict `orphan`."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

from ...capture.model import Capture, Segment
from ..evidence import Orphans
from ..finding import MOST_REQUESTS, Amount, Finding
from ..tables import blame, endings

_MOST_LISTED_SINGLY = 8
"""If one line has left more orphans than this, they are one finding. Otherwise each has its own."""
_MOST_OTHER_USERS = 3
_TIME_TO_HAND_OVER = 2
"""The seconds for which a segment may lie unused while the server runs.
A worker may leave a segment for another process to pick up."""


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
    stack = blame.shown(capture.stacks.path(first.stack))
    others = sorted(first.users - {creator.pid})[:_MOST_OTHER_USERS]
    made_for = (segment.request for segment in segments[:MOST_REQUESTS] if segment.request >= 0)
    evidence = Orphans(
        names=tuple(segment.name for segment in segments),
        creator=creator,
        was_made_by_it=first.creator >= 0,
        other_users=tuple(capture.processes[capture.process_at(pid, capture.end)] for pid in others),
    )
    return Finding(
        verdict="orphan",
        reason="linked",
        evidence=evidence,
        kind="shm",
        pids=(creator.pid,),
        amount=Amount.exactly(size),
        stack=tuple(stack),
        site=blame.site_of(stack),
        requests=tuple(dict.fromkeys(map(capture.request_id, made_for))),
    )


def find_orphans(capture: Capture) -> Iterator[Finding]:
    """Segments still linked after every process that mapped them has ended."""
    by_site = defaultdict(list)
    for segment in capture.segments:
        if _is_orphan(capture, segment):
            by_site[blame.site_of(capture.stacks.path(segment.stack))].append(segment)
    for segments in by_site.values():
        for group in [[one] for one in segments] if len(segments) <= _MOST_LISTED_SINGLY else [segments]:
            yield _finding(capture, group)
