"""Everything that is concluded from one capture."""

import functools

from ..capture.format.layout import Kind
from ..capture.model import Capture
from ..capture.symbols.source_lines import Sources
from .finding import Finding, worst_first
from .leaks.causes import find_cases, rows_to_judge
from .leaks.judge import Judge
from .leaks.recent import with_leaks_that_filled_a_gpu, with_recent_leaks
from .ledger.entries import Ledger
from .tables import gpu_failures
from .tables.blame import Blame
from .tables.gpus import find_gpus
from .tables.launchers import find_launchers
from .tables.lifetimes import Lifetimes
from .tables.progress import Axes
from .tables.serving import Serving
from .verdicts import (
    bundled,
    cuda_objects,
    deaths,
    gpu,
    growth,
    handles,
    jvm,
    logs,
    one_cause,
    oom,
    orphans,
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
        if len(self._gpu_failures):
            self.cases = with_leaks_that_filled_a_gpu(self.judge, rows, self.cases, self._gpu_failures["born"][0])

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.capture, self.serving)

    def _growth_and_limits(self) -> list[Finding]:
        capture, serving, axes = self.capture, self.serving, self.axes
        found = [
            *growth.find_growth(self.judge, self.cases, self.sources),
            *logs.find_logs(capture, serving, axes),
            *jvm.find_jvm_growth(capture, serving, axes),
        ]
        leaks = [finding for finding in found if finding.verdict == "leak"]
        full = list(gpu.find_full_gpus(self.gpus, serving, self._gpu_failures, leaks))
        killed = list(oom.find_kill(capture, leaks))
        found = [self._with_time_left(one, bool(full if one.kind == "device" else killed)) for one in found]
        return [*found, *full, *(killed or oom.find_throttling(capture, leaks))]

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
    def findings(self) -> list[Finding]:
        capture, lifetimes = self.capture, self.lifetimes
        left = list(orphans.find_orphans(capture))
        gone = {orphan.pid for orphan in left}
        growing = self._growth_and_limits()
        growing = [one for one in growing if (one.verdict, one.kind) != ("undecided", "shm") or one.pid not in gone]
        retained = list(retention.find_retention(lifetimes, self.ledger))
        retained += bundled.find_bundled_retention(lifetimes, self.ledger)
        retaining = {pid for one in retained for pid in one.pids}
        without_rows = unseen.find_unseen_growth(lifetimes, self.axes, self.ledger, retaining)
        found = [
            *growing,
            *retained,
            *(bundled.with_its_allocator(one, lifetimes, self.ledger) for one in without_rows),
            *torch_cache.find_cached_blocks(capture),
            *left,
            *deaths.find_deaths(capture),
            *stuck.find_stuck(capture),
            *handles.find_handles(lifetimes, self.axes),
            *cuda_objects.find_cuda_objects(lifetimes, self.axes),
        ]
        return worst_first(one_cause.joined_across_kinds(bundled.without_what_is_retained(found)))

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
        return survey(self.capture, self.serving, self.findings, sum(self.requests_by_label.values()), *unseen_bytes)
