"""The report as one HTML file. Its data is JSON, which the script puts into the page only ever as text."""

import base64
import hashlib
import json
import time
from collections.abc import Sequence
from importlib import resources

import numpy as np

from ...analyze.analysis import Analysis
from ...analyze.compare import replicas
from ...analyze.evidence import Death, GpuFull, Growth, Kill
from ...analyze.finding import Finding
from ...analyze.views import profile, ranking
from ...analyze.views.curve import curve_of
from ...capture.format.image import Array
from ..document import Describer, Json, all_peaks
from ..sentences import overview
from . import graphs, peaks, request_table
from .request_table import MOST_REQUESTS

_VENDORED = ("vendor/d3.min.js", "vendor/d3-flamegraph.umd.min.js")
_OURS = (
    *("format", "state", "chart", "flame", "holders", "plot"),
    *("peaks", "rise", "ledger", "findings", "requests", "page"),
)
_START_UP_POINTS = 100
_STARTS = "start-up ends", "growth counts from here"
_SCRIPTS = (*_VENDORED, *(f"{name}.js" for name in _OURS))


def _marks(analysis: Analysis) -> list[tuple[float, str]]:
    """The moments to mark on the ledger's chart, with their captions. The first is usually where growth is measured
    from."""
    first, has_requests = analysis.ledger.first, bool(analysis.requests_by_label)
    served_before = analysis.capture.since or any(program.requests for program in analysis.capture.folded)
    name = _STARTS[bool(served_before)]
    marks = [(first.time, name)] if first and has_requests else []
    for finding in analysis.findings:
        match finding.evidence:
            case Death(process=process):
                marks.append((process.ended, f"{process.pid} died"))
            case Kill(time=time):
                marks.append((time, "OOM kill"))
            case GpuFull(time=time):
                marks.append((time, "GPU full"))
    return marks


def _clock(analysis: Analysis) -> Json:
    """When the run began, and the time zone that the findings' times are written in, so that the charts use it too."""
    started_at = analysis.capture.manifest.started_at
    zone = time.localtime(min(max(started_at, 0), 1e10))
    return {"startedAt": started_at, "offset": zone.tm_gmtoff, "zone": zone.tm_zone}


def _timeline(analysis: Analysis) -> Json:
    return {
        "name": str(analysis.capture.path),
        "clock": _clock(analysis),
        "entries": [{"time": entry.time, "charged": entry.charged, **entry.parts} for entry in analysis.ledger.entries],
        "totals": [{"time": time, "charged": use} for time, use in analysis.ledger.later_totals()],
        "limit": analysis.capture.watched.limit,
        "marks": _marks(analysis),
    }


def _in_each_replica(finding: Finding, analyses: Sequence[Analysis]) -> list[tuple[int, Finding]]:
    """For each replica that has the finding, its index in `analyses` and its own version of the finding. The largest is
    first."""
    names = [str(analysis.capture.path) for analysis in analyses]
    return [(names.index(name), own) for name, own in finding.replicas.each] if finding.replicas else [(0, finding)]


def _start_up(analysis: Analysis, end: float) -> list[tuple[float, int]]:
    """The level of memory before `end`, for a chart that reaches back to a peak of start-up."""
    host = analysis.accounts().host
    times = host.charged.times[host.charged.times < end] if host else np.zeros(0)
    times = times[:: len(times) // _START_UP_POINTS + 1]
    return [(round(time, 3), round(host.level(time))) for time in times.tolist() if host]


def _rise(replica: int, analyses: Sequence[Analysis], findings: list[Finding], whole: list[int]) -> Json | None:
    """One replica's memory while serving, with a band for each finding that is shown in full, and one for the
    others."""
    analysis = analyses[replica]
    if not (rise := analysis.rise):
        return None
    place_of = {
        id(own): at for at in whole for index, own in _in_each_replica(findings[at], analyses) if index == replica
    }
    own = [(place_of.get(id(one)), one, band) for one, band in zip(analysis.findings, rise.bands, strict=True)]
    bands = [{"place": at, "bytes": band.tolist()} for at, _, band in own if at is not None and band[-1]]
    onsets = [
        (one.evidence.since, f"finding {whole.index(at) + 1} began")
        for at, one, _ in own
        if at is not None and one.verdict == "leak" and isinstance(one.evidence, Growth) and one.evidence.since
    ]
    return {
        "name": str(analysis.capture.path),
        "clock": _clock(analysis),
        "replica": replica,
        "startUp": _start_up(analysis, float(rise.times[0])),
        "times": rise.times.round(3).tolist(),
        "charged": rise.charged.round().tolist(),
        "bands": bands,
        "small": sum((band for at, _, band in own if at is None), 0 * rise.times).tolist(),
        "limit": analysis.capture.watched.limit,
        "marks": [*onsets, *(mark for mark in _marks(analysis) if mark[1] not in _STARTS)],
    }


def _peak_of(finding: Finding, analyses: Sequence[Analysis]) -> int | None:
    """For a finding that memory ran out, the place of that moment among the peaks."""
    if not isinstance(finding.evidence, Kill | GpuFull):
        return None
    return next((at for at, (peak, _) in enumerate(all_peaks(analyses)) if peak is finding.evidence.peak), None)


def _finding(found: Json, finding: Finding, analyses: Sequence[Analysis], document: Json) -> Json:
    replica, largest = _in_each_replica(finding, analyses)[0]
    curve = curve_of(analyses[replica], largest)
    return {name: found[name] for name in ("verdict", "summary", "details", "advice", "requests", "request_bytes")} | {
        "title": overview.title(found),
        "share": overview.share(found, document),
        "frames": peaks.frame_lines(found["stack"], found["site"]),
        "peak": _peak_of(largest, analyses),
        "held": overview.holder_lines(found),
        "named": overview.named_requests(found),
        "curve": curve and curve._asdict() | {"replica": finding.replicas and finding.replicas.names[0]},
    }


def _places(findings: list[Finding], analyses: Sequence[Analysis]) -> list[graphs.Places]:
    places: list[graphs.Places] = [{} for _ in analyses]
    for place, finding in enumerate(findings):
        for replica, own in _in_each_replica(finding, analyses):
            if isinstance(own.evidence, Growth) and own.evidence.case is not None:
                places[replica][own.evidence.case] = place
    return places


def _render(data: Json) -> str:
    assets = resources.files("leakblame.report") / "assets"
    script = "\n;".join((assets / name).read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head, middle, tail = (assets / "page.html").read_text("utf-8").replace("@DIGEST@", digest).split("@SPLIT@")
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    style = (assets / "page.css").read_text("utf-8")
    scripts = f'<script id="data" type="application/json">{payload}</script><script>{script}</script>'
    return f"{head}{style}{middle}{scripts}{tail}"


def flame_graph(analysis: Analysis, samples: Array, title: str) -> str:
    describer, chosen = Describer([analysis]), request_table.choose(analysis, MOST_REQUESTS)
    flame = graphs.Flame(describer)
    worst = ranking.worst(chosen.held)
    named = np.union1d(chosen.shown, worst[np.isin(worst, samples["request"])][:MOST_REQUESTS])
    flame.add(analysis, samples, chosen.held, named, {}, graphs.MOST_SAMPLES)
    page = _render({"heading": title, "flame": flame.data()})
    describer.save()
    return page


def peak_flame_graph(analysis: Analysis, samples: Array, title: str) -> str:
    flame = graphs.Flame(describer := Describer([analysis]))
    by_request = profile.merged(samples[samples["request"] >= 0], "request")
    named = by_request["request"][np.argsort(-by_request["bytes"])[:MOST_REQUESTS]]
    flame.add_peak(analysis, samples, samples[np.isin(samples["request"], named)], -1, graphs.MOST_SAMPLES)
    page = _render({"heading": f"Live at the peak in {title}", "flame": flame.data(), "isOfAPeak": True})
    describer.save()
    return page


def _ledger(analyses: Sequence[Analysis], accounting: Json) -> Json:
    return {
        "title": overview.ledger_title(accounting),
        "rows": overview.ledger_rows(accounting),
        "parts": overview.PART_NAMES,
        "timelines": [_timeline(analysis) for analysis in analyses],
    }


def report(analyses: Sequence[Analysis], document: Json) -> str:
    describer, findings = Describer(analyses), replicas.merge(analyses)
    flame, places = graphs.Flame(describer), _places(findings, analyses)
    requests, total = [], 0
    for analysis, own in zip(analyses, places, strict=True):
        chosen = request_table.choose(analysis, MOST_REQUESTS // len(analyses))
        most = graphs.MOST_SAMPLES // len(analyses)
        flame.add(analysis, profile.samples(analysis), chosen.held, chosen.shown, own, most)
        requests += request_table.rows(analysis, chosen)
        total += chosen.total
    assurance, whole = overview.assurance(document), overview.whole_findings(document)
    data = {
        "heading": overview.heading(document),
        "findings": [_finding(*pair, analyses, document) for pair in zip(document["findings"], findings, strict=True)],
        "rise": {
            "title": overview.rise(document),
            "charts": [*filter(None, (_rise(at, analyses, findings, whole) for at in range(len(analyses))))],
        },
        "whole": whole,
        "rest": overview.rest(document),
        "notLeaks": overview.not_leaks(document),
        "footprint": overview.footprint_rows(document),
        "blindness": overview.blindness(document),
        "assurance": assurance and f"{assurance} {overview.covered(document['runs'])}",
        "notes": overview.log_lines(document) + overview.notes(document) + document["warnings"],
        "ledger": _ledger(analyses, document["accounting"]) if document["accounting"]["source"] else None,
        "gpus": overview.gpu_ledgers(document),
        "flame": flame.data(),
        "peaks": peaks.data(analyses, document, describer),
        "holders": graphs.by_holder(analyses, places, describer),
        "requests": {"rows": requests, "total": total, "isAFleet": len(analyses) > 1},
    }
    describer.save()
    return _render(data)
