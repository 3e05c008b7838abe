"""The verdict `worker-died`, and requests that are stuck."""

import signal
from collections.abc import Iterator
from math import inf

import numpy as np

from ..capture.model import Capture, Event, Process
from ..sizes import format_duration, format_size
from . import code, endings
from .finding import MOST_REQUESTS, Finding

_MOST_SHOWN = 20
_POLITE = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
_GOES_ON_SECONDS = 0.25
_SHUTDOWN_SECONDS = 10
_PROBE_SECONDS = 10


class _Coroner:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.victims = endings.oom_victims(capture)
        self.signals = capture.events[capture.events["type"] == Event.SIGNALLED]
        served = [process.last_request for process in capture.processes if process.last_request < inf]
        self.last_request = max(served, default=-inf)
        self.tree_end = max((min(one.ended, one.stopping, capture.end) for one in capture.processes), default=0)

    def killer(self, process: Process) -> Process | None:
        sent = self.signals[(self.signals["a"] == process.pid) & (self.signals["b"] == process.signal)]
        sent = sent[(sent["time"] >= process.started) & (sent["time"] <= process.ended + 0.1)]
        return self.capture.processes[sent["process"][-1]] if len(sent) else None

    def is_probe(self, process: Process) -> bool:
        """A program that the server started for a moment and killed when it had its answer, as ollama does.

        Go signals and waits by raw system calls, so neither the sender nor the signal need be known.
        """
        killer, everyone = self.killer(process), self.capture.processes
        is_brief = process.ended - process.started < _PROBE_SECONDS and process.first_request == inf
        if not is_brief or process.signal not in (None, signal.SIGKILL) or (killer and killer.pid != process.ppid):
            return False
        # A worker is a copy of its parent, has others like it, shares memory with the server or saw its traffic.
        is_worker = process.forked or any(
            (one.first_request < process.ended)
            or (
                one is not process
                and (one.ppid, one.command) == (process.ppid, process.command)
                and one.started < process.ended < one.ended
            )
            for one in everyone
        )
        return not is_worker and not any(process.pid in segment.users for segment in self.capture.segments)

    def is_death(self, index: int, process: Process) -> bool:
        if not endings.is_over(process) or process.ended > self.tree_end - _GOES_ON_SECONDS:
            return False
        if index in self.victims:
            return True
        if process.told_to_stop and process.stopping <= process.ended:
            return False
        if process.exit_code is not None:
            worker = process.first_request < inf or (process.python and process.ended - process.started > 1)
            return bool(worker and process.exit_code and process.pid != self.capture.watched.command_pid)
        if process.signal == signal.SIGPIPE or not (process.signal or process.recorded):
            return False
        if self.is_probe(process):
            return False
        # The server may have been told to stop from outside the tree, where no signal is seen.
        quiet_end = self.last_request < process.ended and self.tree_end < process.ended + _SHUTDOWN_SECONDS
        killer = self.killer(process)
        # TorchServe's JVM, on its way out, runs the program `kill`.
        senders = [one for one in self.capture.processes if killer and (one is killer or one.pid == killer.ppid)]
        stopped = any(one.signal in _POLITE or (one.exit_code or 0) - 128 in _POLITE for one in senders)
        return not (quiet_end and (stopped or process.signal in _POLITE))

    def replacement(self, dead: Process) -> Process | None:
        return next(
            (
                one
                for one in self.capture.processes
                if one.started > dead.ended - 0.2 and one.started > dead.started and not one.replaced_by_exec
                and (one.ppid, one.executable, one.command[:2]) == (dead.ppid, dead.executable, dead.command[:2])
                and (one.requests or one.ended >= self.tree_end - 1)
            ),
            None,
        )  # fmt: skip

    def finding(self, index: int, process: Process) -> Finding:
        capture, oom = self.capture, index in self.victims
        killer, heir, flying = self.killer(process), self.replacement(process), endings.in_flight(capture, index)
        left = [s for s in capture.segments if process.pid in s.users and s.unlinked > process.ended + 0.1]
        finding = Finding(
            *("worker-died", None, process.pid, endings.last_resident(capture, process)),
            summary=f"{process.name} ({process.pid}) {endings.describe(process)} "
            f"{format_duration(process.ended)} into the run",
            reason="oom" if oom else "signal" if process.exit_code is None else "crash",
            requests=[capture.request_id(at) for at in flying[:MOST_REQUESTS].tolist()],
        )
        known = bool(len(capture.watched.cgroup)) or not endings.may_have_been_killed(process)
        cause = "The OOM killer did it" if oom else "It was no OOM kill" if known else "OOM kills cannot be seen here"
        if killer and not oom:
            cause += ": it killed itself" if killer is process else f": {killer.name} ({killer.pid}) sent the signal"
        finding.details.append(f"{cause}. " + (f"Process {heir.pid} replaced it." if heir else "It was not replaced."))
        finding.details.append(
            f"It had {format_size(finding.bytes or 0)} resident and "
            f"{len(flying):,} request{'s' * (len(flying) != 1)} in flight."
        )
        if left:
            size = format_size(sum(segment.bytes for segment in left))
            finding.details.append(f"It left {size} of shared memory, in {', '.join(s.name for s in left[:3])}.")
        labels = {capture.labels[at] for at in capture.requests["label"][flying].tolist() if at >= 0}
        labels = labels or {capture.labels[at] for at in process.counts}
        finding.label = labels.pop() if len(labels) == 1 else None
        finding.advice = (
            "Raise the memory limit, or fix what grew." if oom else "Its own log or core dump has the cause."
        )
        if process.signal == signal.SIGKILL and not oom:
            finding.advice = (
                "Find out why it was killed: a supervisor's timeout, an operator or a user-space OOM daemon."
            )
        if not heir:
            finding.advice += " The server runs on without it: restart the server, or reload the model."
        finding.facts = {
            "time": process.ended,
            "signal": process.signal,
            "exit_code": process.exit_code,
            "oom_killed": oom if known else None,
            "replaced_by": heir and heir.pid,
            "segments": [segment.name for segment in left[:100]],
        }
        return finding


def find_deaths(capture: Capture) -> Iterator[Finding]:
    """Processes that ended by a signal or a crash, untold, while the server went on."""
    coroner = _Coroner(capture)
    dead = [(at, process) for at, process in enumerate(capture.processes) if coroner.is_death(at, process)]
    for index, process in dead[:_MOST_SHOWN]:
        finding = coroner.finding(index, process)
        if index == dead[0][0] and len(dead) > _MOST_SHOWN:
            finding.details.append(f"{len(dead):,} processes died in all. The first {_MOST_SHOWN} are shown.")
        yield finding


def doubtful_probes(capture: Capture) -> Iterator[str]:
    """A warning for each that may have crashed instead, as nobody saw its signal."""
    coroner = _Coroner(capture)
    unknown = [
        one for one in capture.processes if one.recorded and endings.may_have_been_killed(one) and not one.signal
    ]
    for process in [one for one in unknown if one.ended < coroner.tree_end - _GOES_ON_SECONDS][:_MOST_SHOWN]:
        if coroner.is_probe(process):
            yield (
                f"{process.name} ({process.pid}) {endings.describe(process)} after "
                f"{format_duration(process.ended - process.started)}. It is taken for a probe that its parent ended, "
                "and may have crashed."
            )


def find_stuck(capture: Capture) -> Iterator[Finding]:
    """Requests that ran far beyond their label's usual time and never ended."""
    for stuck in capture.watched.stuck:
        index = capture.process_at(stuck.pid, stuck.time)
        flying = endings.in_flight(capture, index)
        for at in flying[capture.requests["handle"][flying] == stuck.handle].tolist():
            request = capture.requests[at]
            lasted = min(capture.processes[index].ended, capture.end) - request["began"]
            label = capture.labels[request["label"]] if request["label"] >= 0 else None
            # The thread that is nearest to the user's own code is the likeliest to be the stuck one.
            stack = max(stuck.threads, key=lambda frames: max(map(code.owner, frames[-3:]), default=0), default=[])
            yield Finding(
                *("undecided", None, stuck.pid, None),
                summary=f"a request has been stuck for {format_duration(lasted)}, "
                f"where {format_duration(stuck.usual)} is usual",
                details=[] if stack else ["py-spy could not read the worker's stack."],
                advice="What it holds is not judged until it ends. Give the call that it waits in a timeout.",
                reason="stuck",
                label=label,
                requests=[capture.request_id(at)],
                stack=code.shown(stack),
                site=code.site_of(stack),
                facts={"threads": [[frame._asdict() for frame in frames] for frames in stuck.threads]},
                rows=np.zeros(0, int),
            )
