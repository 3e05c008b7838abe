"""The report as plain data. It is what `--json` prints, and what the terminal and the page are drawn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from math import inf
from typing import Any

from ..analyze.analysis import Analysis
from ..analyze.compare import replicas
from ..analyze.compare.peaks import PeakChange
from ..analyze.evidence import HeldBy
from ..analyze.finding import Finding
from ..analyze.ledger.devices import device_use, gpu_ledger
from ..analyze.ledger.entries import PARTS
from ..analyze.ledger.refusals import find_refusals
from ..analyze.peak_evidence import HighWater, Peak
from ..analyze.peaks.own_peaks import OwnPeaks
from ..analyze.rise.shares import Rise
from ..analyze.tables import blame
from ..analyze.views import holding
from ..capture.model import Process
from ..capture.stacks import Frame
from .fields import fields, of_the_log
from .sentences import holders, limits, peaks

SCHEMA = 1
_MOST_PROCESSES = 100

Json = dict[str, Any]


class Describer:
    def __init__(self, analyses: Sequence[Analysis]) -> None:
        self._sources = [analysis.sources for analysis in analyses]

    def frame(self, frame: Frame) -> Json:
        source = next(filter(None, (sources.line(frame) for sources in self._sources)), None)
        return {
            **frame._asdict(),
            "module": frame.module or None,
            "owner": blame.owner(frame).name.lower(),
            "source": source,
        }

    def _held_by(self, held_by: HeldBy, plain: Json) -> Json:
        holder, remark = holders.held(held_by)
        places = {name: getattr(held_by, name) for name in ("defined_at", "stored_at", "made_at")}
        others = f"and also by {' and '.join(holders.others(held_by))}" if held_by.also else ""
        holder, remark = (
            (holder, f"{remark}; {others}")
            if remark and others
            else (", ".join(filter(None, (holder, others))), remark)
        )
        through = {"through": holders.cycle(held_by.cycle)} if held_by.cycle else {}
        frames = {name: place and self.frame(place) for name, place in places.items()}
        also = {"also_stored_at": [*map(self.frame, held_by.also_stored_at)]}
        return plain | frames | also | through | {"holder": holder, "remark": remark}

    def part(self, part: holding.Part) -> Json:
        path, type, site = part.owner
        sizes = {"kind": part.kind, "bytes": round(part.bytes), "pids": part.pids, "copies": part.copies}
        return {"path": path, "type": type, "site": site and self.frame(site)} | sizes

    def finding(self, finding: Finding) -> Json:
        found: Json = {
            name: round(value, 2) if isinstance(value, float) else value for name, value in fields(finding).items()
        }
        return found | {
            "stack": [*map(self.frame, finding.stack)],
            "site": finding.site and self.frame(finding.site),
            "other_sites": [*map(self.frame, finding.other_sites)],
            "held_by": finding.held_by and self._held_by(finding.held_by, found["held_by"]),
        }

    def peak(self, peak: Peak, analysis: Analysis) -> Json:
        capture, said = analysis.capture, peaks.describe(peak, analysis)
        return {
            "kind": "host" if peak.device is None else "device",
            "device": peak.device,
            "bytes": round(peak.bytes),
            "at": round(peak.time, 6),
            **{name: getattr(peak, name) for name in ("phase", "in_flight", "cause", "ran_out", "is_notable")},
            "limit_bytes": peak.limit and round(peak.limit),
            "extra_bytes": round(peak.extra_bytes),
            "unrecorded_bytes": max(round(peak.bytes - peak.recorded_bytes), 0),
            "requests": [
                {"id": one.id, "label": one.label, "bytes": round(one.bytes), "pid": one.pid}
                | {"site": one.site and self.frame(one.site)}
                for one in peak.requests
            ],
            "sites": [
                {
                    "site": one.site and self.frame(one.site),
                    "bytes": round(one.bytes),
                    "extra_bytes": round(one.extra_bytes),
                }
                for one in peak.sites
            ],
            "stack": [*map(self.frame, max(peak.sites, key=lambda one: one.extra_bytes).stack)]
            if peak.cause and peak.sites
            else [],
            "processes": [
                {
                    "pid": one.process.pid,
                    "name": one.process.name,
                    "bytes": round(one.bytes),
                    "measured": one.is_measured,
                }
                for one in peak.processes[:_MOST_PROCESSES]
            ],
            **of_the_log(peak.by_log),
            **asdict(said),
            "capture": str(capture.path),
        }

    def save(self) -> None:
        for sources in self._sources:
            sources.save()


def all_peaks(analyses: Sequence[Analysis]) -> list[tuple[Peak, Analysis]]:
    """The peaks of all the replicas, in the order that the document has them."""
    return sorted(((peak, analysis) for analysis in analyses for peak in analysis.peaks), key=lambda one: -one[0].bytes)


def own_peaks(found: OwnPeaks) -> Json:
    by_body, is_a_step = found.by_body, found.unit == "step"
    return {
        "label": found.label,
        "kind": "host" if found.device is None else "device",
        "device": found.device,
        "unit": found.unit,
        "count": found.count,
        "p50_bytes": round(found.p50),
        "p99_bytes": round(found.p99),
        "max_bytes": round(found.most),
        "times_body": by_body and round(by_body.times, 2),
        "besides_body_bytes": by_body and round(by_body.besides),
        "max_body_bytes": None if is_a_step else round(found.largest_size) or None,
        "max_members": round(found.largest_size) if is_a_step else None,
        "summary": peaks.own(found),
    }


def peak_change(found: PeakChange) -> Json:
    return {
        **{name: getattr(found, name) for name in ("change", "of", "device", "label")},
        "kind": "host" if found.device is None else "device",
        "before_bytes": round(found.before),
        "after_bytes": round(found.after),
        "summary": peaks.change(found),
    }


def _high_water(mark: HighWater) -> Json:
    sizes = {name: getattr(mark, name) for name in ("bytes", "cgroup_bytes", "unexplained_bytes")}
    return {name: None if size is None else round(size) for name, size in sizes.items()}


def _process(process: Process) -> Json:
    names = ("pid", "ppid", "command", "exit_code", "signal", "requests", "recorded", "running")
    times = {"started": process.started, "ended": process.ended if process.ended < inf else None}
    return {name: getattr(process, name) for name in names} | times


def _processes(analysis: Analysis) -> list[Json]:
    """One entry for each process. A process that called exec is described by its last program."""
    return [_process(process) for process in analysis.capture.processes if not process.replaced_by_exec]


def _accounting(analyses: Sequence[Analysis]) -> Json:
    parts: Counter[str] = Counter()
    growth: Counter[str] = Counter()
    sources = set()
    age = 0.0
    for analysis in analyses:
        ledger = analysis.ledger
        if ledger.first and ledger.last:
            parts.update(ledger.last.parts)
            growth.update({name: ledger.last.parts[name] - ledger.first.parts[name] for name in PARTS})
            sources.add(ledger.last.source)
            age = max(age, analysis.serving.tree_end - ledger.last.time)
    cgroups = [analysis.capture.watched.cgroup for analysis in analyses]
    limits, highs = (
        [float(cgroup[name][-1]) if len(cgroup) else 0 for cgroup in cgroups] for name in ("limit", "high")
    )
    devices = [use for analysis in analyses if (use := device_use(analysis.capture, analysis.serving))]
    return {
        "charged_bytes": parts.total(),
        "unexplained_bytes": parts.pop("unexplained", 0),
        "parts": dict(parts),
        "growth": dict(growth),
        "source": max(sources, default=None),
        "age_seconds": round(age, 1),
        "limit_bytes": round(sum(limits)) if all(limit > 0 for limit in limits) else None,
        "high_bytes": round(sum(highs)) if all(high > 0 for high in highs) else None,
        "gpu": [use._asdict() for use in devices],
        "devices": [
            gpu_ledger(gpu, analysis.serving)._asdict() | {"capture": str(analysis.capture.path)}
            for analysis in analyses
            for gpu in analysis.gpus
        ],
    }


def _rise(rise: Rise) -> Json:
    sizes = round(rise.charged[0]), round(rise.charged[-1]), rise.explained, rise.unexplained
    found: Json = dict(zip(("start_bytes", "end_bytes", "explained_bytes", "unexplained_bytes"), sizes, strict=True))
    return found | {"start": round(float(rise.times[0]), 3), "end": round(float(rise.times[-1]), 3)}


def run(analysis: Analysis) -> Json:
    capture, coverage = analysis.capture, analysis.coverage
    launched = [process for process in capture.processes if process.pid == capture.watched.command_pid]
    return {
        "capture": str(capture.path),
        "host": capture.manifest.host,
        "command": launched[0].command if launched else [],
        "pid": capture.watched.command_pid or None,
        "ending": limits.end_of_the_command(capture, launched[-1]) if launched else None,
        "started_at": capture.manifest.started_at,
        "seconds": round(capture.end, 3),
        "running": any(process.running for process in capture.processes),
        "exact": capture.manifest.interval == 1,
        "requests": analysis.requests_by_label,
        "since": round(capture.since, 3) or None,
        "until": round(capture.until, 3) if capture.until < inf else None,
        "thinned": capture.is_thinned,
        "folded": [
            {name: getattr(program, name) for name in ("executable", "processes", "failed", "requests")}
            for program in capture.folded
        ],
        "request_log": capture.request_log and capture.request_log._asdict(),
        "smallest_leak_bytes": coverage.quoted and round(coverage.quoted),
        "smallest_tensor_leak_bytes": coverage.smallest_tensor_leak and round(coverage.smallest_tensor_leak),
        "rise": analysis.rise and _rise(analysis.rise),
        "high_water": analysis.high_water and _high_water(analysis.high_water),
        "coverage": {
            "pids": coverage.pids,
            "unrecorded_pids": coverage.unrecorded_pids,
            "start": round(coverage.start, 3),
            "end": round(coverage.end, 3),
            "kinds": coverage.kinds,
            "blind_spots": [
                {"reason": spot.reason, "pid": spot.pid, "text": limits.blind_spot(spot, analysis)}
                for spot in coverage.blind_spots
            ],
        },
    }


def build(analyses: Sequence[Analysis]) -> Json:
    """Builds the report's JSON document. Its findings are in the order of `replicas.merge`, which the page relies
    on."""
    describer = Describer(analyses)
    several = len(analyses) > 1
    document = {
        "schema": SCHEMA,
        "findings": [describer.finding(finding) for finding in replicas.merge(analyses)],
        "peaks": [describer.peak(*one) for one in all_peaks(analyses)],
        "request_peaks": [own_peaks(one) | {"capture": str(a.capture.path)} for a in analyses for one in a.own_peaks],
        "footprint": [describer.part(part) for part in holding.footprint(analyses)],
        "processes": [process for analysis in analyses for process in _processes(analysis)],
        "accounting": _accounting(analyses),
        "failed_allocations": [
            refusal._asdict() | {"stack": [*map(describer.frame, refusal.stack)]}
            for analysis in analyses
            for refusal in find_refusals(analysis.capture)
        ],
        "runs": [run(analysis) for analysis in analyses],
        "warnings": [f"{a.capture.path}: {text}" if several else text for a in analyses for text in limits.warnings(a)],
    }
    describer.save()
    return document
