"""The verdict `worker-died`."""

import signal
from collections.abc import Iterator
from math import inf

from ...capture.format.layout import Event
from ...capture.model import Capture, Process
from ..evidence import Death
from ..finding import MOST_REQUESTS, Amount, Finding
from ..tables import endings

_MOST_SHOWN = 20
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
_GOES_ON_SECONDS = 0.25
"""The server must outlive a process by this long for its end to be a death, and not part of the server's own exit."""
_SHUTDOWN_SECONDS = 10
"""A process that got a stop signal was being shut down if no request followed and the server ended within this long."""
_PROBE_SECONDS = 10
"""A program that is killed within this long of its start, having served nothing, may be a probe and not a worker."""
_WORKER_SECONDS = 1
"""A Python process that served no request counts as a worker if it ran for this long. A briefer one is a helper."""


class _Deaths:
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
        """Whether the server started the program for a moment and killed it when it had its answer, as ollama does.
        Go signals and waits by raw system calls, so neither the sender nor the signal need be known."""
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
            lived = process.ended - process.started
            worker = process.first_request < inf or (process.python and lived > _WORKER_SECONDS)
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
        stopped = any(one.signal in _STOP_SIGNALS or (one.exit_code or 0) - 128 in _STOP_SIGNALS for one in senders)
        return not (quiet_end and (stopped or process.signal in _STOP_SIGNALS))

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

    def finding(self, index: int, process: Process, shown_of: tuple[int, int] | None) -> Finding:
        capture, oom = self.capture, index in self.victims
        unfinished = endings.in_flight(capture, index)
        left = [s for s in capture.segments if process.pid in s.users and s.unlinked > process.ended + 0.1]
        is_known = bool(len(capture.watched.cgroup)) or not endings.may_have_been_killed(process)
        labels = {capture.labels[at] for at in capture.requests["label"][unfinished].tolist() if at >= 0}
        labels = labels or {capture.labels[at] for at in process.counts}
        evidence = Death(
            process=process,
            oom_killed=oom if is_known else None,
            killer=self.killer(process),
            heir=self.replacement(process),
            in_flight=len(unfinished),
            segments=tuple(segment.name for segment in left),
            segment_bytes=sum(segment.bytes for segment in left),
            shown_of=shown_of,
        )
        return Finding(
            verdict="worker-died",
            reason="oom" if oom else "signal" if process.exit_code is None else "crash",
            evidence=evidence,
            pids=(process.pid,),
            amount=Amount.exactly(endings.last_resident(capture, process)),
            label=labels.pop() if len(labels) == 1 else None,
            requests=tuple(capture.request_id(at) for at in unfinished[:MOST_REQUESTS].tolist()),
        )


def times_of_deaths(capture: Capture) -> list[float]:
    deaths = _Deaths(capture)
    return [process.ended for at, process in enumerate(capture.processes) if deaths.is_death(at, process)]


def find_deaths(capture: Capture) -> Iterator[Finding]:
    """Processes that ended by a signal or a crash, without being told to stop, while the server went on."""
    deaths = _Deaths(capture)
    dead = [(at, process) for at, process in enumerate(capture.processes) if deaths.is_death(at, process)]
    for index, process in dead[:_MOST_SHOWN]:
        says_how_many = index == dead[0][0] and len(dead) > _MOST_SHOWN
        yield deaths.finding(index, process, (_MOST_SHOWN, len(dead)) if says_how_many else None)


def doubtful_probes(capture: Capture) -> list[Process]:
    """The processes that were taken for probes but may have crashed instead, as nobody saw their signal."""
    deaths = _Deaths(capture)
    unknown = [
        one for one in capture.processes if one.recorded and endings.may_have_been_killed(one) and not one.signal
    ]
    early = [one for one in unknown if one.ended < deaths.tree_end - _GOES_ON_SECONDS]
    return [process for process in early[:_MOST_SHOWN] if deaths.is_probe(process)]
