"""Everything that is concluded from one capture."""

import functools

import numpy as np

from ..capture.model import Capture
from ..sizes import MIB, format_size
from . import cycles, deaths, growth, jvm, limit, orphans, outside, pools, retention, unseen
from .axes import Axes
from .cases import Judge
from .code import Blame
from .coverage import Coverage, survey
from .finding import Finding, worst_first
from .grouping import find_cases
from .kept import Kept
from .ledger import Ledger
from .serving import Serving


class Analysis:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.serving = Serving(capture)
        self.kept = Kept(capture, self.serving, Blame(capture.stacks))
        self.axes = Axes(capture, self.serving)
        self.judge = Judge(self.kept, self.axes)
        self.cases = find_cases(self.judge)

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.capture, self.serving)

    @functools.cached_property
    def findings(self) -> list[Finding]:
        capture, kept = self.capture, self.kept
        found = list(growth.find_growth(self.judge, self.cases))
        for finding in found:
            if finding.verdict == "leak" and finding.bytes_per_request is None and finding.pid:
                cycles.add_rate(capture, self.serving, finding, capture.process_at(finding.pid, capture.end))
        found += outside.find_logs(kept, self.axes)
        found += jvm.find_jvm_growth(kept, self.axes)
        leaks = [finding for finding in found if finding.verdict == "leak"]
        if killed := list(limit.find_limit(capture, leaks)):
            found += killed
        else:
            limit.add_time_left(capture, leaks)
        found += limit.find_throttling(capture, leaks) if not killed else []
        retained = list(retention.find_retention(kept, self.ledger))
        found += retained
        found += unseen.find_unseen_growth(kept, self.axes, self.ledger, {pid for one in retained for pid in one.pids})
        found += pools.find_cached_blocks(capture)
        left = list(orphans.find_orphans(capture))
        gone = {orphan.pid for orphan in left}
        found = [one for one in found if (one.verdict, one.kind) != ("undecided", "shm") or one.pid not in gone] + left
        found += deaths.find_deaths(capture)
        found += deaths.find_stuck(capture)
        return worst_first(found)

    @functools.cached_property
    def requests_by_label(self) -> dict[str, int]:
        totals = {
            self.capture.labels[label]: round(sum(one.ok[-1] + one.error[-1] for one in several))
            for label, several in self.axes.traffic_counts.items()
        }
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    @functools.cached_property
    def coverage(self) -> Coverage:
        return survey(self.capture, self.serving, self.findings, sum(self.requests_by_label.values()))

    @functools.cached_property
    def warnings(self) -> list[str]:
        capture, found = self.capture, [*self.capture.warnings, *deaths.doubtful_probes(self.capture)]
        count, size = capture.watched.segments_before
        if size >= 64 * MIB:
            found.append(
                f"{count:,} shared memory segments ({format_size(size)}) were there before. See `leakblame shm`."
            )
        if capture.watched.finished == np.inf and not any(process.running for process in capture.processes):
            found.append("The recorder did not finish. What was written until it was killed is whole, and is judged.")
        return found
