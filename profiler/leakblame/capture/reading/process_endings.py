"""Works out when and how each process ended, from its own file, its parent's events and the watcher's journal."""

from math import inf

from ..format.layout import Event
from ..model import Capture, Process
from ..watched import Ending, Watched

_NAMED_WITHIN = 1
"""The watcher may find a program without the shim this many seconds before it sees the new name."""


def unrecorded(watched: Watched, recorded: list[Process]) -> list[Process]:
    """The processes that the watcher saw, but that left no file."""
    known = {(one.pid, one.start_ticks + error) for one in recorded for error in (-1, 0, 1)}  # see clock.is_same_start
    found: dict[tuple[int, int], Process] = {}
    for seen in watched.sightings:
        if (seen.pid, seen.start_ticks) not in known:
            process = Process(seen.pid, seen.ppid, seen.start_ticks, [], seen.name, seen.time)
            found.setdefault((seen.pid, seen.start_ticks), process).command = [seen.name]
    unseen = list(found.values())
    for time, pid in watched.shimless:
        images = [one for one in (*recorded, *unseen) if one.pid == pid and one.started <= time]
        last = max(images, key=lambda one: one.started, default=None)
        if last and last.recorded and not last.attached:  # it has called exec since
            names = [seen.name for seen in watched.sightings if seen.pid == pid and seen.time <= time + _NAMED_WITHIN]
            name = names[-1] if names else ""
            unseen.append(last := Process(pid, last.ppid, last.start_ticks, [name], name, time))
        if last and not last.recorded:
            last.is_shimless = True
    return unseen


def _bearer(capture: Capture, index: int, name: str) -> Process:
    """The image that the watcher saw under this name, while the one at `index` was the newest of its process.
    Just after an exec, the watcher can see a program before the shim has started that program's file."""
    current = capture.processes[index]
    following = capture.processes[capture.process_at(current.pid, current.ended)]
    is_early = current.replaced_by_exec and following.name.startswith(name) and not current.name.startswith(name)
    return following if is_early else current


def settle(capture: Capture) -> None:
    """Sets when and how each of the capture's processes ended, and its title.
    The processes must be in the order of their start."""
    newest: dict[tuple[int, int], Process] = {}
    for process in capture.processes:
        if before := newest.get((process.pid, process.start_ticks)):
            before.ended, before.replaced_by_exec, before.running = process.started, True, False
        newest[process.pid, process.start_ticks] = process
    for seen in capture.watched.sightings:
        if seen.title and (index := capture.process_at(seen.pid, seen.time)) >= 0:
            _bearer(capture, index, seen.name).title = seen.title
    reaped = capture.events[capture.events["type"] == Event.REAPED]
    endings = [Ending(*fields) for fields in reaped[["time", "a", "b"]].tolist()] + capture.watched.endings
    for ending in endings:
        if (index := capture.process_at(ending.pid, ending.time)) < 0:
            continue
        process = capture.processes[index]
        # A later process that left no file may have had the same PID.
        if process.started > ending.time or (ending.time > process.ended + 1 and process.exit_code is not None):
            continue
        process.ended, process.running = min(process.ended, ending.time), False
        if ending.status is not None and not process.signal:
            number = ending.status & 0x7F
            process.signal, process.exit_code = (number, None) if number else (None, ending.status >> 8 & 0xFF)
    for process in capture.processes:
        # Processes that outlive the server are no longer serving, so what they do afterwards is not judged.
        process.stopping = min(process.stopping, max(capture.watched.server_ended, process.started))
    if capture.manifest.mode == "attach":
        _settle_attach(capture)


def _settle_attach(capture: Capture) -> None:
    for process in capture.processes:
        if capture.watched.finished < inf and process.ended == inf:
            process.detached, process.running = True, False
    totals = capture.events[capture.events["type"] == Event.TOTALS]
    for index, allocator in set(totals[["process", "a"]].tolist()):
        used = totals["b"][(totals["process"] == index) & (totals["a"] == allocator)]
        setattr(capture.processes[index], "block_growth" if allocator else "heap_growth", float(used[-1] - used[0]))
