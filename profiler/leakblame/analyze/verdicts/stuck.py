"""Requests that ran far beyond their label's usual time and never ended."""

from collections.abc import Iterator

from ...capture.labels import is_batch_of_a_loop, is_websocket
from ...capture.model import Capture
from ..evidence import Stuck
from ..finding import Finding
from ..tables import blame, endings


def find_stuck(capture: Capture) -> Iterator[Finding]:
    for stuck in capture.watched.stuck:
        index = capture.process_at(stuck.pid, stuck.time)
        flying = endings.in_flight(capture, index)
        for at in flying[capture.requests["handle"][flying] == stuck.handle].tolist():
            request = capture.requests[at]
            label = capture.labels[request["label"]] if request["label"] >= 0 else None
            # A connection may stay open for any time, and so may the batch of an iterator that was set aside.
            if label and (is_websocket(label) or is_batch_of_a_loop(label)):
                continue
            lasted = min(capture.processes[index].ended, capture.end) - request["began"]
            # The thread that is nearest to the user's own code is the likeliest to be the stuck one.
            stack = max(stuck.threads, key=lambda frames: max(map(blame.owner, frames[-3:]), default=0), default=[])
            yield Finding(
                verdict="undecided",
                reason="stuck",
                evidence=Stuck(seconds=lasted, usual_seconds=stuck.usual, threads=tuple(map(tuple, stuck.threads))),
                pids=(stuck.pid,),
                label=label,
                requests=(capture.request_id(at),),
                stack=tuple(blame.shown(stack)),
                site=blame.site_of(stack),
            )
