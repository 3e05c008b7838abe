"""Watches the process tree from outside. Each job is paced by its own cost, to under 1% of a core in all."""

import contextlib
import os
import resource
import stat
import time
from typing import Any

from ...capture.format.header import Header
from ...capture.format.journal import LONGEST_SHUTDOWN, Journal
from ...capture.format.layout import Kind
from ...linux import clock, procfs
from ...linux.cgroup import Cgroup
from ..control import Control
from ..heap_walks.schedule import POLL, Schedule
from ..maintenance.jobs import Maintenance, Surroundings
from ..metrics_server import MetricsServer
from ..settings import Settings
from ..shared_memory import segment_users
from ..shared_memory.watch import SegmentWatch
from . import jvm, resident_pages
from .blind_spots import BlindSpotWatch
from .causes import CauseWatch
from .gpu import GpuWatch
from .high_water import HighWaterWatch
from .pacing import Job
from .process_files import Images
from .process_tree import Tree
from .stuck_requests import StuckWatch

_STATUS_FIELDS = ("RssAnon", "RssFile", "RssShmem", "VmSwap", "VmPTE")
_MOST_FILES = 200
_LONGEST_SILENCE = 2
_LIVE_NOISE = 16 << 20


class Watcher:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        tree: Tree,
        budget: Control | None,
        metrics_server: MetricsServer | None,
        target: int | None = None,
    ) -> None:
        """`target` is the PID that we attached to.
        Under `run` it is None, and the tree shares our cgroup and mounts."""
        self.tree, self.images = tree, Images(settings.folder)
        self._journal = journal
        self.blind_spots = BlindSpotWatch(self.images.folder, journal, budget, target is None, bool(settings.rolling))
        self._cgroup = Cgroup.of(target or "self")
        self.walks = Schedule(journal, self._cgroup, target)
        self._root = procfs.root_of(target) if target else ""
        self._segments, self._stuck = SegmentWatch(journal, self._root), StuckWatch(journal)
        self._causes = CauseWatch(
            journal, settings.folder, self._root, self._living_members, lambda: tree.copies, self.walks.has_copy
        )
        self._programs: dict[int, tuple[str, str | None]] = {}
        """Each process's name and title, as last journalled."""
        self._dead: set[int] = set()
        self._high_water = HighWaterWatch(journal, target is not None)
        self._jvms, self._jvm_job = jvm.JvmWatch(), Job(lambda: self._jvms.poll(), 0.002, 0.1, 1000, (0.04, 0.2))
        self._started, self._written_at = time.monotonic(), 0.0
        self._written: tuple[int, object] = 0, None
        self._signalled_at, self._changed_at = float("-inf"), self._started
        self._sampled = self._in_snapshot = 0, 0
        """The tree's resident and live bytes, at the last sample and at the last snapshot."""
        self._gpu = GpuWatch()
        self._cuda_users: set[int] = set()
        self._is_serving = False
        self._cgroup_read_at = 0.0
        self._use_at_sample = self._last_use = 0
        self._oom_kills: int | None = None
        self._snapshots = Job(self._snapshot, 0.002, 0.5, 30, (0.4, 600))
        self._samples = Job(self._sample, 0.003, 0.1, 100, (0.1, 1))
        around = Surroundings(tree, self.images, self._segments, self.walks, self.blind_spots)
        self._maintenance = Maintenance(settings, journal, budget, metrics_server, around)
        self._jobs = [
            self._samples,
            Job(lambda: self._segments.scan(self.living()), 0.002, 0.1, 100, (0.2, 10)),
            self._snapshots,
            Job(self._keep_up_with_cgroup, 1, float("inf"), 100, (0.25, 1)),
            Job(self._read_gpus, 0.001, 0.1, 50, (0.5, 10)),
            Job(self._find_stuck, 0.0005, 0.02, 10, (2, 5)),
            *self._causes.jobs,
            *self._maintenance.jobs,
        ]
        self._sample()

    def run_due_jobs(self) -> float:
        """Runs the jobs that are due, and returns the seconds until the next one is."""
        jobs = [*self._jobs, self._jvm_job] if self._jvms else self._jobs
        with contextlib.suppress(Exception):
            self.walks.supervise()
            if self._snapshots.due <= time.monotonic() and self.walks.has_any_copy():
                # A snapshot must wait while a heap walk's copy or a helper runs, or the ledger could not explain their
                # memory.
                self._snapshots.due = time.monotonic() + POLL
            if self._snapshots.due <= time.monotonic() and self._maintenance.has_helper():
                self._snapshots.due = time.monotonic() + 10 * POLL
        for job in jobs:
            if job.due <= time.monotonic():
                # Whatever goes wrong here, the recorder must stay: it is the server's parent.
                try:
                    job.run()
                except Exception as error:
                    self._journal.write("warning", text=f"The watcher missed a sample: {error!r}.")
                    job.due = time.monotonic() + 60
        pause = max(0.0, min(job.due for job in jobs) - time.monotonic())
        return min(pause, POLL) if self.walks.is_busy else pause

    def walk_before_shutdown(self) -> None:
        """Takes a sample and a snapshot, and asks for heap walks. Call it at a stop signal or before a detach. This may
        be the last chance to see the server before it frees its memory."""
        last, self._signalled_at = self._signalled_at, time.monotonic()
        with contextlib.suppress(Exception):
            self._maintenance.end_helper()
            self._sample(always=True)
            if self._signalled_at > last + 1:
                self._causes.measure_shares()
                self._snapshot()
                self._segments.scan(self.living())
                self.walks.ask_before_shutdown()

    def await_walks(self) -> None:
        with contextlib.suppress(Exception):
            self._follow_tree()
            self.walks.wait()
            self.walks.ask_before_shutdown()  # for the processes that were busy with an earlier heap walk
            self.walks.wait()

    def finish(self, has_failed: bool = False) -> None:
        with contextlib.suppress(Exception):
            self._maintenance.end_helper()
            self._sample(always=True)
            self._segments.scan(self.living() or procfs.pids(), final=not self.living())
            self.walks.supervise()
        self._journal.write("finished", failed=has_failed)

    def living(self) -> list[int]:
        return [pid for pid in self.tree.members if pid not in self._dead]

    def _living_members(self) -> dict[int, procfs.Stat]:
        return {pid: self.tree.members[pid] for pid in self.living()}

    def _follow_tree(self) -> None:
        for pid, found in self.tree.refresh().items():
            self.blind_spots.follow(pid, found.name, self.images.header(pid))
            self.blind_spots.forget(pid)
            if pid not in self._dead:
                self._journal.write("ended", pid=pid, status=None)
            self._dead.discard(pid)
            self._programs.pop(pid, None)
            self._jvms.forget(pid)
            self._high_water.forget(pid)
            self.walks.forget(pid)
        self.images.refresh()
        for pid, found in self.tree.members.items():
            if found.state == "Z" and found.threads == 1 and pid not in self._dead:
                self._dead.add(pid)
                self._journal.write("ended", pid=pid, status=found.wait_status)
            elif pid not in self._dead:
                self._follow_name(pid, found)

    def _follow_name(self, pid: int, found: procfs.Stat) -> None:
        name, title = self._programs.get(pid, (None, None))
        if name == found.name and title is not None:
            return
        new_title = procfs.title(pid, found.name)
        self._programs[pid] = found.name, new_title
        if name != found.name or new_title:
            names = {"name": found.name, "title": new_title or ""}
            self._journal.write("process", pid=pid, ppid=found.ppid, ticks=found.start_ticks, **names)
        if name != found.name:
            self.blind_spots.note_new_program(pid)

    def _read(self, pid: int) -> tuple[dict[str, str], Header | None]:
        return procfs.status(pid), self.images.header(pid)

    def _figures(self, pid: int, read_at: int, status: dict[str, str], found: Header | None) -> list[int] | None:
        """One process's figures, in the order of capture.watched.SAMPLE without the time; None if it has ended."""
        if not procfs.size(status, "VmRSS"):
            return None
        sizes = [procfs.size(status, name) for name in _STATUS_FIELDS]
        self._high_water.follow(pid, read_at, status)
        self.blind_spots.follow(pid, status["Name"], found, resident=sizes[0])
        if found and (image := self.images.path(pid)):
            self.walks.follow(pid, image, found, status, self._segments.bytes_held.get(pid, 0))
        if found and found.requests and not self._is_serving:
            # Start-up is over, and growth is counted from here.
            self._is_serving = True
            self._snapshots.hasten(0.5)
            self._causes.hasten()
        live = [found.live[kind] if found else 0 for kind in (Kind.HEAP, Kind.PYTHON, Kind.MMAP)]
        cpu = self.tree.members[pid].cpu_ticks
        return [pid, *sizes, int(status["Threads"]), procfs.count_descriptors(pid), *live, cpu]

    def _sample(self, always: bool = False) -> None:
        self._follow_tree()
        read_at, (readings, cgroup) = clock.dated(
            lambda: ({pid: self._read(pid) for pid in self.living()}, self._cgroup_figures())
        )
        self._cgroup_read_at = time.monotonic()
        rows = [row for pid, reading in readings.items() if (row := self._figures(pid, read_at, *reading))]
        self.blind_spots.check_capture()
        self._causes.follow({row[0]: row[2] for row in rows}, {row[0]: row[7] for row in rows})
        if not always:
            self.walks.plan()
        now, total = time.monotonic(), sum(row[1] + row[3] for row in rows)
        self._oom_kills = cgroup["oom_kills"] if cgroup else None
        self._use_at_sample = self._last_use = (cgroup["use"] or 0) if cgroup else 0
        shape = len(rows), self._oom_kills
        self._notice_change(now, total, sum(row[-4] + row[-3] for row in rows))
        quiet = abs(total - self._written[0]) < total / 50 and shape == self._written[1]
        if quiet and not always and now - self._written_at < min((now - self._started) / 200, 10):
            return
        self._written, self._written_at = (total, shape), now
        heaps = self._jvms.take_figures()
        self._journal.write("sample", time=read_at, processes=rows, cgroup=cgroup, shm=self._shm_fill(), jvm=heaps)

    def _cgroup_figures(self) -> dict[str, int | None] | None:
        """The cgroup's figures.
        None if there is no cgroup, or once it has been removed, as a container's is when it ends."""
        figures = self._cgroup.figures() if self._cgroup else None
        return figures if figures and figures["use"] is not None else None

    def _keep_up_with_cgroup(self) -> None:
        """Journals the cgroup's figures if no sample has read them lately.
        Samples can be far apart in a large tree or on a slow machine, and OOM kills are inferred from these figures."""
        now = time.monotonic()
        if now - self._cgroup_read_at <= min((now - self._started) / 20, _LONGEST_SILENCE) + 0.25:
            return
        read_at, figures = clock.dated(self._cgroup_figures)
        if figures:
            self._cgroup_read_at = now
            self._journal.write("cgroup", time=read_at, figures=figures)
            if self._oom_kills is not None and figures["oom_kills"] != self._oom_kills:
                self._sample(always=True)
            # A large change that has settled since the last sample would otherwise wait for the next.
            use, before, self._last_use = figures["use"] or 0, self._last_use, figures["use"] or 0
            if abs(use - self._use_at_sample) > use / 8 and abs(use - before) < use / 50:
                self._samples.catch_up(now - self._written_at)

    def _notice_change(self, now: float, resident: int, live: int) -> None:
        """Brings the next snapshot forward once a large change has settled, as the last is then out of date."""

        def differs(then: tuple[int, int]) -> bool:
            return abs(resident - then[0]) > resident / 8 or abs(live - then[1]) > max(resident / 8, _LIVE_NOISE)

        if differs(self._sampled):
            self._changed_at = now
        elif differs(self._in_snapshot):
            self._snapshots.catch_up(now - self._changed_at)
        self._sampled = resident, live

    def _shm_fill(self) -> list[int] | None:
        with contextlib.suppress(OSError):
            info = os.statvfs(self._root + segment_users.SHM)
            return [(info.f_blocks - info.f_bfree) * info.f_frsize, info.f_blocks * info.f_frsize]
        return None

    def _measure(self, pid: int) -> dict[str, Any] | None:
        had_copy = self.walks.has_copy(pid)
        measured = resident_pages.measure(pid, str(self.images.folder), had_copy)
        if not had_copy and self.walks.has_copy(pid):
            return resident_pages.measure(pid, str(self.images.folder), has_copy=True)
        return measured

    def _snapshot(self) -> None:
        """Measures every process, and journals the results.
        Each process gets its own entry, so that the recorder's memory stays small. A last entry closes the snapshot."""
        files: dict[str, list[int]] = {}
        anonymous: dict[int, int] = {}
        self._follow_tree()
        self._in_snapshot = self._sampled
        for pid in self.living():
            measured = self._measure(pid)
            status, header = self._read(pid)
            # A process that has no figures afterwards ended while it was being measured.
            if measured and (figures := self._figures(pid, clock.now(), status, header)):
                *_, page_tables, _, _, heap, _, _, _ = figures
                self.blind_spots.note_mappings(pid, bool(measured.pop("has_shim")))
                anonymous[pid] = measured.pop("anonymous")
                most_own = header.live[Kind.OWN] if header else 0
                self._journal.write("residency", **measured, page_tables=page_tables, heap=heap, most_own=most_own)
                self._add_written_files(pid, files)
                self._cuda_users |= {pid} if measured["cuda"] else set()
            if self.tree.members[pid].threads > 5:
                self._jvms.detect(pid)
        if self.living():
            self._journal.write(
                "snapshot",
                cgroup=self._cgroup_figures(),
                gained=resident_pages.gained_since(anonymous),
                others=self._others_in_cgroup(),
                recorder=procfs.size(procfs.status("self"), "RssAnon"),
                recorder_peak=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
                files=files,
            )

    def _others_in_cgroup(self) -> int:
        strangers = (self._cgroup.pids() if self._cgroup else set()) - self.tree.members.keys() - {os.getpid()}
        return sum(not pid or (procfs.stat(pid) is not None and not self._is_ours(pid)) for pid in strangers)

    def _is_ours(self, pid: int) -> bool:
        """Whether the process is one of our helpers, or too small to matter, like the shell or init above us."""
        small = procfs.size(procfs.status(pid), "RssAnon") < 2 << 20
        return procfs.descends_from(pid, os.getpid()) or small

    @staticmethod
    def _add_written_files(pid: int, files: dict[str, Any]) -> None:
        """Adds to `files` the regular files that the process has open for writing.
        Logs fill the page cache, which the cgroup is charged for."""
        in_memory = procfs.memory_filesystems(pid)
        with contextlib.suppress(OSError):
            for link, target in segment_users.open_files(pid):
                if len(files) < _MOST_FILES and not target.startswith(("/dev/", "/proc/", "/sys/", "/memfd:")):
                    with contextlib.suppress(OSError):
                        if os.lstat(link).st_mode & stat.S_IWUSR and stat.S_ISREG((info := os.stat(link)).st_mode):
                            files.setdefault(target, [pid, info.st_ino, info.st_size, info.st_dev in in_memory])

    def _read_gpus(self) -> None:
        self._cuda_users &= self.tree.members.keys()
        if self._cuda_users and (figures := self._gpu.figures(self._cuda_users)):
            self._journal.write("gpu", figures=figures, uuids=self._gpu.uuids)

    def _find_stuck(self) -> None:
        serving = (pid for pid in self.living() if (found := self.images.header(pid)) and found.requests)
        if time.monotonic() > self._signalled_at + LONGEST_SHUTDOWN:
            self._stuck.check({pid: path for pid in serving if (path := self.images.path(pid))})
