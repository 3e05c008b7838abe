"""Asks a process for a heap walk now and then while it grows, so that its holders are known if it is killed."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from ...capture.format.header import Header
from ...capture.format.journal import Journal
from ...capture.format.layout import WALK_SECONDS, Kind, Notice, WalkFlag, WalkState
from ...linux import clock, procfs
from ...linux.cgroup import Cgroup
from ...sizes import KIB, MIB
from . import safety
from .channel import Channel, is_running
from .task_slots import TaskSlots

_POOL_BYTES = 256 * MIB
"""A process with more than this in mappings is measured by its resident size, and not by the mappings' lengths."""
_START_UP_SECONDS = 1
"""The seconds that start-up is assumed to last, until a first request shows when it really ended."""
_LEAST_GROWTH = 64 * KIB
"""A process that has grown by less than this since its last heap walk has nothing new to show."""
_PLENTY_OF_GROWTH = 16 * MIB
"""This much growth always justifies another heap walk, however much the process had grown before."""
_SPACING = 2.5
"""Each heap walk comes this many times as long after start-up as the last, so that a long run needs few of them."""
_LONGEST_SPACING = 600
"""The most seconds between the heap walks of a growing process, so that a kill still finds a recent answer."""
_PAUSES_IN_A_COST = 3
"""A heap walk is charged this many times its pause.
Making the copy, tearing it down, and the server's copy-on-write faults each cost about as much as the pause."""
_PATIENCE = 2
"""The seconds that a process is given to reach a safe point and begin the heap walk that it was asked for."""
_MOST_AT_THE_END = 4
"""How many processes make a last heap walk. Workers exit together, so their copies all take memory at once."""
POLL = 0.02
"""The seconds between checks on a heap walk that is under way."""
_SHARE_WHILE_SERVING = 0.0025
"""The share of a core for heap walks in processes that have served a request.
It is the largest of the three shares, as those are the processes whose leaks matter most."""
_SHARE_WITHOUT_REQUESTS = 0.001
"""The share of a core for heap walks in all other processes."""
_SHARE_AT_THE_END = 0.001
"""The share of a core for heap walks at exits. It bounds the cost for a server that keeps replacing its workers."""
_CREDIT = 1
"""The CPU seconds that each of the first two budgets starts with, so that a short run gets heap walks too."""
_CREDIT_AT_THE_END = 5
"""The CPU seconds that the budget for exits starts with. It is larger because several workers exit at once."""
_KEPT_FOR_EXITS = 2
"""The part of that credit which is spent on nothing else."""
_LOADING_SECONDS = 0.5
"""A process with no requests is still starting until it has loaded no library or module for this long. A heap walk
during its imports would show nothing, and use up the budget. If one was made all the same, the next is not put off."""
_LONGEST_LOADING = 60
"""After this many seconds, libraries that it goes on loading are taken to be part of its work."""
_MINOR_GROWTH = 0.25
"""A process with no requests waits while it has grown, since its walk, by under this share of what another has."""
_WORTH_A_FOOTPRINT = 32 * MIB
"""A process of this size gets a last heap walk even if it has not grown, so that its largest holders can be named."""


class _Account:
    """A budget of CPU seconds that refills at `share` of one core, up to `credit`. It starts full."""

    def __init__(self, share: float, credit: float) -> None:
        self._share, self._most, self._left, self._at = share, credit, credit, time.monotonic()

    def spend(self, seconds: float) -> None:
        now = time.monotonic()
        self._left, self._at = min(self._left + (now - self._at) * self._share, self._most) - seconds, now

    def has_any(self, beyond: float = 0) -> bool:
        self.spend(0)
        return self._left > beyond


@dataclass
class _Process:
    pid: int
    channel: Channel
    subject: safety.Subject
    usual_filters: int
    level: int = 0
    first_level: int | None = None
    """The process's `level` when start-up ended; None until then."""
    level_at_walk: int = 0
    ready_at: float = 0.0
    due: float = 0.0
    loaded: tuple[int, int] = (0, 0)
    """The bytes of its libraries and the number of its Python modules, at the last sample."""
    asked_at: float | None = None
    has_requests: bool = False
    had_last_chance: bool = False
    taken: int = 0
    charged: set[int] = field(default_factory=set)
    said: set[str] = field(default_factory=set)
    """The reasons for which heap walks of it have been skipped."""
    pause_judged_at: tuple[int, ...] = ()
    """The sizes at which `pauses_too_long` was last worked out. That is slow for a large process."""
    pauses_too_long: bool = False

    @property
    def growth(self) -> int:
        return 0 if self.first_level is None else self.level - self.first_level

    @property
    def has_grown_since_walk(self) -> bool:
        wanted = min(max(self.growth // 3, _LEAST_GROWTH), _PLENTY_OF_GROWTH)
        return self.first_level is not None and self.level - self.level_at_walk >= wanted


class Schedule:
    def __init__(self, journal: Journal, cgroup: Cgroup | None, target: int | None) -> None:
        """`target` is the PID that we attached to, or None under `run`."""
        self._journal, self._cgroup, self._is_parent = journal, cgroup, target is None
        self._is_killed_whole, self._slots = bool(cgroup and cgroup.is_killed_whole()), TaskSlots(target or "self")
        self._is_unsupported = False
        self._own_filters = procfs.seccomp_filters(procfs.status("self"))
        self._processes: dict[int, _Process] = {}
        self._busy: dict[int, _Process] = {}
        """The processes that have been asked for a heap walk, or are making one, by PID."""
        self._while_serving = _Account(_SHARE_WHILE_SERVING, _CREDIT)
        self._at_the_end = _Account(_SHARE_AT_THE_END, _CREDIT_AT_THE_END)
        self._without_requests = _Account(_SHARE_WITHOUT_REQUESTS, _CREDIT)
        """The budget of processes that have had no request.
        It is separate so that loading a model does not use up the heap walks that serving will need."""

    def _account_of(self, process: _Process) -> _Account:
        """A loop with no marks frees what it kept as it returns, so a heap walk at its exit comes too late. It may use
        some of the budget for exits instead."""
        if process.has_requests:
            return self._while_serving
        is_a_loop = not any(one.has_requests for one in self._processes.values())
        may_borrow = is_a_loop and not self._without_requests.has_any() and self._at_the_end.has_any(_KEPT_FOR_EXITS)
        return self._at_the_end if may_borrow else self._without_requests

    def follow(self, pid: int, image: Path, header: Header, status: dict[str, str], in_segments: int = 0) -> None:
        """Updates what is known of a process from one of the watcher's samples."""
        if not header.notices & Notice.WALKS:
            return
        subject = safety.Subject(status, header.registered, self._is_killed_whole)
        if pid not in self._processes or self._processes[pid].channel.image != image:
            # The attach started a thread in the process, so the filters that it had then do allow a clone.
            filters = self._own_filters if self._is_parent else procfs.seccomp_filters(status)
            self._processes[pid] = _Process(pid, Channel(image), subject, filters)
        process, now = self._processes[pid], time.monotonic()
        process.subject = subject
        in_the_heap = sum(header.live[kind] for kind in (Kind.HEAP, Kind.PYTHON))
        # Large mappings may be pools that are reserved once and fill slowly, so use the resident size instead.
        resident = procfs.size(status, "RssAnon") if header.live[Kind.MMAP] > _POOL_BYTES else header.live[Kind.MMAP]
        outside = (
            header.live[Kind.PINNED]
            + header.live[Kind.DEVICE]
            + header.live[Kind.TENSORS]
            + max(procfs.size(status, "RssShmem"), in_segments)
        )
        process.level = in_the_heap + resident + outside
        age = (clock.now() - header.started) / 1e9
        is_old = age >= _START_UP_SECONDS
        if (header.requests and not process.has_requests) or (is_old and process.first_level is None):
            process.first_level = process.level_at_walk = process.level
            process.has_requests = bool(header.requests)
            process.ready_at = now if header.requests else now - _START_UP_SECONDS
            process.due = now if header.requests else process.due
        loaded, process.loaded = process.loaded, (procfs.size(status, "VmLib"), header.walks.modules)
        if loaded != process.loaded and not process.has_requests and age < _LONGEST_LOADING:
            process.due = now + _LOADING_SECONDS
            if process.first_level is not None:
                process.first_level = max(process.first_level, process.level - _LEAST_GROWTH)
        process.level_at_walk = min(process.level_at_walk, process.level + _PLENTY_OF_GROWTH)
        if header.walks.taken != process.taken:
            self._busy[pid], process.taken = process, header.walks.taken

    def forget(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            self._busy[pid], process.asked_at = process, None  # its last heap walk may still be under way

    def _note_skipped(self, process: _Process, reason: str) -> None:
        if reason not in process.said:
            process.said.add(reason)
            self._journal.write("no-look", pid=process.pid, reason=reason)

    def _obstacle(self, process: _Process, free: float) -> safety.Obstacle | None:
        if self._is_unsupported:
            return "old-kernel"
        subject = process.subject
        sizes = procfs.size(subject.status, "RssAnon") >> 28, subject.pinned >> 24, int(time.monotonic() / 600)
        if sizes != process.pause_judged_at:
            process.pause_judged_at = sizes
            process.pauses_too_long = safety.pauses_too_long(process.pid, subject, process.channel.image)
        return safety.first_obstacle(
            process.pid, subject, process.pauses_too_long, free, process.usual_filters, self._slots
        )

    def _fits(self, process: _Process, free: float) -> bool:
        if obstacle := self._obstacle(process, free):
            self._note_skipped(process, obstacle)
        return not obstacle

    def _ask(self, process: _Process, free: float) -> bool:
        now = time.monotonic()
        process.due = now + min((now - process.ready_at) * (_SPACING - 1), _LONGEST_SPACING)
        if not self._fits(process, free):
            return False
        process.channel.ask(safety.room(process.subject.status, free - safety.need(process.subject)))
        self._busy[process.pid], process.asked_at, process.level_at_walk = process, now, process.level
        return True

    def _worth_a_last_walk(self) -> list[_Process]:
        """The few processes that are worth a heap walk when they end, starting with the one that grew most."""
        found = [
            one
            for one in self._processes.values()
            if one.has_requests or one.growth >= _LEAST_GROWTH or one.level >= _WORTH_A_FOOTPRINT
        ]
        return sorted(found, key=lambda one: -one.growth)[:_MOST_AT_THE_END]

    def _permit_walks_at_the_end(self, free: float) -> None:
        """Tells each process whether it may make a heap walk as it exits.
        Workers exit together, so there must be memory for all of the permitted heap walks at once."""
        allowed = set()
        for process in self._worth_a_last_walk() if self._at_the_end.has_any() else ():
            if self._fits(process, free):
                allowed.add(process.pid)
                free -= safety.need(process.subject)
        starting = [one for one in self._processes.values() if one.first_level is None and self._at_the_end.has_any()]
        for process in starting:  # one of these may serve and end before the next sample
            if not self._obstacle(process, free):
                allowed.add(process.pid)
                free -= safety.need(process.subject)
        for process in self._processes.values():
            room = safety.room(process.subject.status, free / max(len(allowed), 1))
            process.channel.allow_at_the_end(process.pid in allowed, room)

    def plan(self) -> None:
        """Decides which processes may make a heap walk at exit, and asks for one now if it is due.
        Call it after each round of samples. Only one process makes a heap walk at a time."""
        if not self._processes:
            return
        free = safety.free_bytes(self._cgroup)
        self._permit_walks_at_the_end(free)
        grown = [one for one in self._processes.values() if one.has_grown_since_walk]
        least = _MINOR_GROWTH * max((one.level - one.level_at_walk for one in grown if not one.said), default=0)
        for process in sorted(grown, key=lambda one: one.level_at_walk - one.level):
            is_worth_it = process.has_requests or process.level - process.level_at_walk >= least
            is_due = is_worth_it and process.due <= time.monotonic() and self._account_of(process).has_any()
            is_last_chance = free < 2 * safety.need(process.subject) and not process.had_last_chance
            if not self._busy and (is_due or is_last_chance):
                process.had_last_chance |= is_last_chance
                self._ask(process, free)

    def hasten(self, pids: list[int]) -> None:
        """Asks for an early heap walk in one of `pids`, where a live verdict found a leak but not its holder.
        If they have all ended, a process that is still running is asked instead."""
        named = [self._processes[pid] for pid in pids if pid in self._processes]
        for process in (named or self._worth_a_last_walk())[:1]:
            if not self._busy and self._account_of(process).has_any():
                self._ask(process, safety.free_bytes(self._cgroup))

    def ask_before_shutdown(self) -> None:
        """Asks for a heap walk in the processes that have had none, or have grown since their last.
        This may be the last chance, as shutdown frees what the server kept."""
        free = safety.free_bytes(self._cgroup)
        for process in self._worth_a_last_walk() if self._at_the_end.has_any() else ():
            is_new = not process.taken or process.level - process.level_at_walk >= _LEAST_GROWTH
            if is_new and process.pid not in self._busy and self._ask(process, free):
                free -= safety.need(process.subject)

    def _charge(self, process: _Process) -> bool:
        """Charges the process's finished heap walks to a budget and journals them. Returns True if one is running."""
        heads = process.channel.heads()
        for head in heads:
            if head.began not in process.charged and not is_running(head):
                cpu = head.cpu / 1e9 if head.state != WalkState.RUNNING else WALK_SECONDS
                cost = min(cpu + _PAUSES_IN_A_COST * head.pause / 1e9, 2 * WALK_SECONDS)
                (self._at_the_end if head.flags & WalkFlag.AT_THE_END else self._account_of(process)).spend(cost)
                self._is_unsupported |= head.state == WalkState.UNSUPPORTED
                self._journal.write("look", pid=process.pid, **head._asdict())
        process.charged = {head.began for head in heads if not is_running(head)}
        return any(map(is_running, heads))

    def _is_still_asked(self, process: _Process) -> bool:
        """Whether the process has been asked for a heap walk and has not begun it.
        After too long a wait the heap walk is cancelled, since the memory for it may no longer be free."""
        if process.asked_at is not None and not process.channel.is_waiting():
            process.asked_at = None
        elif process.asked_at is not None and time.monotonic() > process.asked_at + _PATIENCE:
            process.channel.take_back()
            process.asked_at = None
            self._note_skipped(process, "idle")
        return process.asked_at is not None

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def supervise(self) -> None:
        """Follows the heap walks that are under way, and calls them off if memory runs short.
        While `is_busy`, call this every POLL seconds."""
        if self._busy and safety.free_bytes(self._cgroup) < 0:
            for process in self._busy.values():
                process.channel.take_back()
                process.channel.call_off()
        for pid, process in list(self._busy.items()):
            is_asked = self._is_still_asked(process)
            if not self._charge(process) and not is_asked:
                del self._busy[pid]

    def has_copy(self, pid: int) -> bool:
        return pid in self._processes and self._processes[pid].channel.is_walking()

    def has_any_copy(self) -> bool:
        return any(process.channel.is_walking() for process in self._busy.values())

    def wait(self) -> None:
        while self._busy:
            time.sleep(POLL)
            self.supervise()
