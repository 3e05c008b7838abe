"""Everything that is concluded from one capture."""

import functools
from dataclasses import replace

import numpy as np

from ..capture.format.layout import Kind
from ..capture.model import Capture
from ..capture.symbols.source_lines import Sources
from .evidence import GpuFull, Growth, Kill
from .finding import Finding
from .growth import causes
from .growth.cases import find_cases, rows_to_judge
from .growth.judge import Judge
from .growth.recent import with_leaks_that_filled_a_gpu, with_recent_leaks
from .ledger.entries import Ledger
from .ledger.span import Span, serving_span
from .ledger.touched import resident_shares
from .peak_evidence import HighWater, Peak
from .peaks.account import Accounts
from .peaks.culprits import with_what_the_log_says
from .peaks.highest import check_high_water, find_peaks
from .peaks.live import Pool
from .peaks.own_peaks import OwnPeaks, find_own_peaks
from .rise.shares import Rise, share_out
from .stats.grouping import distinct
from .stats.model import Reason
from .tables import gpu_failures
from .tables.blame import Blame
from .tables.gpus import Gpu, find_gpus
from .tables.launchers import find_launchers
from .tables.lifetimes import Lifetimes
from .tables.progress import Axes
from .tables.serving import Serving
from .verdicts import (
    bundled,
    copied,
    cuda_objects,
    deaths,
    gpu,
    growth,
    handles,
    jvm,
    left_behind,
    logs,
    mapped_files,
    one_cause,
    oom,
    orphans,
    own_allocator,
    retention,
    stuck,
    torch_cache,
    unseen,
)
from .verdicts.coverage import Coverage, survey


class Analysis:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.serving = Serving(capture)
        self.sources = Sources(capture)
        self.lifetimes = Lifetimes(capture, self.serving, Blame(capture.stacks, find_launchers(capture, self.sources)))
        self.axes = Axes(capture, self.serving)
        self.judge = Judge(self.lifetimes, self.axes)
        rows = rows_to_judge(self.lifetimes)
        self.cases = with_recent_leaks(self.judge, rows, find_cases(self.judge, rows))
        self.gpus, self._gpu_failures = find_gpus(capture), gpu_failures.failures(capture)
        self._accounts: dict[int, Accounts] = {}
        self._peaks: dict[int, list[Peak]] = {}
        if len(self._gpu_failures):
            self.cases = with_leaks_that_filled_a_gpu(self.judge, rows, self.cases, self._gpu_failures["born"][0])

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.capture, self.serving)

    @functools.cached_property
    def _span(self) -> Span | None:
        once = [case for case in self.cases if case.reason in (Reason.WARM_UP, Reason.FILLED)]
        loaded = [
            case.all_rows for case in once if self.axes.traffic_counts or not causes.known_cause(self.judge, case)
        ]
        return serving_span(self.lifetimes, self.ledger, loaded)

    def accounts(self, gpu: Gpu | None = None) -> Accounts:
        """What was live at any moment on this GPU, or on the host."""
        if id(gpu) not in self._accounts:
            touched = np.ones(1) if gpu else resident_shares(self.lifetimes, self.ledger)
            leaking, bounded, garbage = (
                {
                    site
                    for one in self._growth
                    if verdict in (one.verdict, one.reason)
                    for rows in one.rows
                    for site in distinct(self.lifetimes.site[rows])
                }
                for verdict in ("leak", "bounded", "garbage")
            )
            self._accounts[id(gpu)] = Accounts(
                Pool(self.lifetimes, touched, gpu), self.ledger, self._span, leaking, bounded, garbage
            )
        return self._accounts[id(gpu)]

    def _outside_allocators(self, span: Span) -> list[Finding]:
        """Growth that no allocation shows."""
        lifetimes, axes, resident = self.lifetimes, self.axes, self.ledger.resident
        left = left_behind.left_processes(lifetimes, resident, span)
        return [
            *left_behind.find_processes(lifetimes, axes, resident, span, left),
            *left_behind.find_files(lifetimes, axes, span),
            *copied.find_copied(self.judge.holders, axes, resident, span, left),
            *mapped_files.find_mapped_files(self.capture, span),
        ]

    @functools.cached_property
    def _growth(self) -> list[Finding]:
        capture, lifetimes, axes, ledger = self.capture, self.lifetimes, self.axes, self.ledger
        found = list(growth.find_growth(self.judge, self.cases, self.sources))
        retained = [
            retention.with_the_cache_that_pins_it(one, found, lifetimes, ledger)
            for one in retention.find_retention(lifetimes, ledger)
        ]
        retained += bundled.find_bundled_retention(lifetimes, ledger)
        without_rows = unseen.find_unseen_growth(lifetimes, axes, ledger, {pid for one in retained for pid in one.pids})
        found += [
            *logs.find_logs(capture, self.serving, axes),
            *(
                replace(one, levels=(ledger.level("jvm", processes=[capture.process_at(one.pids[0], capture.end)]),))
                for one in jvm.find_jvm_growth(capture, self.serving, axes)
            ),
            *retained,
            *(bundled.with_its_allocator(one, lifetimes, ledger) for one in without_rows),
            *(self._outside_allocators(self._span) if self._span else ()),
        ]
        found = left_behind.without_what_they_hold(bundled.without_what_is_retained(found))
        return own_allocator.joined_to_their_lines(found, lifetimes, axes)

    def _with_limits(self, found: list[Finding]) -> list[Finding]:
        """Adds the findings of memory that ran out, and says of the others when or whether it will."""
        leaks = [finding for finding in found if finding.verdict == "leak"]
        full = list(gpu.find_full_gpus(self.gpus, self.accounts, self.serving, self._gpu_failures, leaks))
        killed = list(oom.find_kill(self.capture, self.accounts, leaks))
        found = [self._with_time_left(one, bool(full if one.kind == "device" else killed)) for one in found]
        return [*map(self._with_full_size, found), *full, *(killed or oom.find_throttling(self.capture, leaks))]

    def _with_full_size(self, finding: Finding) -> Finding:
        if not isinstance(cache := finding.evidence, Growth) or not cache.full_size or finding.kind == "device":
            return finding
        charged = float(np.interp(self._span.end, *self.ledger.resident.charged())) if self._span else 0
        full_size = oom.full_size(self.capture, finding.bytes, cache.full_size.bytes, charged)
        return replace(finding, evidence=replace(cache, full_size=full_size))

    def _with_time_left(self, finding: Finding, has_run_out: bool) -> Finding:
        """Adds to a leak the time until memory runs out. If memory of its kind has already run out, that is done only
        if one of its processes is still running."""
        going_on = {one.pid for one in self.capture.processes if one.running or one.detached}
        if finding.verdict != "leak" or (has_run_out and going_on.isdisjoint(finding.pids)):
            return finding
        if finding.kind == "device":
            return gpu.with_time_left(self.gpus, self.lifetimes, finding)
        return oom.with_time_left(self.capture, finding)

    @functools.cached_property
    def _shared_out(self) -> tuple[list[Finding], Rise | None]:
        capture, lifetimes = self.capture, self.lifetimes
        left = list(orphans.find_orphans(capture))
        gone = {orphan.pid for orphan in left}
        found = self._with_limits(self._growth)
        found = [
            *(one for one in found if (one.verdict, one.kind) != ("undecided", "shm") or one.pid not in gone),
            *torch_cache.find_cached_blocks(capture),
            *left,
            *deaths.find_deaths(capture),
            *stuck.find_stuck(capture),
            *handles.find_handles(lifetimes, self.axes),
            *cuda_objects.find_cuda_objects(lifetimes, self.axes),
        ]
        return share_out(lifetimes, self.axes, self.ledger, self._span, one_cause.joined_across_kinds(found))

    @property
    def findings(self) -> list[Finding]:
        return self._shared_out[0]

    @property
    def rise(self) -> Rise | None:
        """None if memory was not sampled while serving."""
        return self._shared_out[1]

    def peaks_of(self, gpu: Gpu | None = None) -> list[Peak]:
        """The highest first."""
        if id(gpu) not in self._peaks:
            shortages = [one.evidence.peak for one in self.findings if isinstance(one.evidence, GpuFull | Kill)]
            own = [one for one in shortages if one.device == (gpu.number if gpu else None)]
            self._peaks[id(gpu)] = with_what_the_log_says(self.lifetimes, find_peaks(self.accounts(gpu), own))
        return self._peaks[id(gpu)]

    @property
    def peaks(self) -> list[Peak]:
        """Those of the host and of each GPU, the highest first."""
        return sorted((peak for gpu in (None, *self.gpus) for peak in self.peaks_of(gpu)), key=lambda peak: -peak.bytes)

    @functools.cached_property
    def high_water(self) -> HighWater | None:
        return check_high_water(self.accounts(), max((peak.bytes for peak in self.peaks_of()), default=0))

    @functools.cached_property
    def own_peaks(self) -> list[OwnPeaks]:
        found = [
            one for gpu in (None, *self.gpus) for one in find_own_peaks(self.accounts(gpu).pool, self.peaks_of(gpu))
        ]
        return sorted(found, key=lambda one: -one.most)

    @functools.cached_property
    def requests_by_label(self) -> dict[str, int]:
        totals = {
            self.capture.labels[label]: round(sum(one.total[-1] for one in several))
            for label, several in self.axes.traffic_counts.items()
        }
        totals = {label: total for label, total in totals.items() if total}
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    @functools.cached_property
    def coverage(self) -> Coverage:
        of_tensors = [case for case in self.cases if self.lifetimes.kind[case.rows[0]] == Kind.POOLED]
        others = [case for case in self.cases if case not in of_tensors]
        unseen_bytes = [growth.most_unseen(self.judge, cases) for cases in (others, of_tensors)]
        found = survey(self.capture, self.serving, self.findings, sum(self.requests_by_label.values()), *unseen_bytes)
        return replace(found, unexplained=self.rise.unexplained if self.rise else 0)
