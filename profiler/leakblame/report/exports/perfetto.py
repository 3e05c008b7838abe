"""A timeline for Perfetto, in the Trace Event format: memory as counters, requests as slices, deaths as instants."""

import json
from collections.abc import Iterator
from pathlib import Path

from ...analyze.analysis import Analysis
from ...analyze.evidence import Death
from ...analyze.ledger.entries import PARTS
from ...analyze.views import ranking
from ..sentences import words

_MOST_REQUESTS = 100_000


def _events(analysis: Analysis) -> Iterator[dict[str, object]]:
    capture = analysis.capture

    def event(phase: str, name: str, pid: float, time: float, **arguments: object) -> dict[str, object]:
        return {"ph": phase, "name": name, "pid": int(pid), "tid": int(pid), "ts": round(time * 1e6), "args": arguments}

    for process in capture.processes:
        yield {**event("M", "process_name", process.pid, 0), "args": {"name": process.name}}
    for sample in capture.watched.samples:
        resident = sample["anonymous"] + sample["file"] + sample["shared"]
        yield event("C", "memory", sample["pid"], sample["time"], rss=resident, live=sample["heap"] + sample["python"])
    for entry in analysis.ledger.entries:
        yield event(
            "C", "ledger", capture.watched.command_pid, entry.time, **{name: entry.parts[name] for name in PARTS}
        )
    held = ranking.retained_bytes(analysis.judge, analysis.cases)
    for number, request in enumerate(ranking.describe(capture, held, ranking.worst(held, _MOST_REQUESTS))):
        fields = {"id": request.id, "outcome": request.outcome, "retained_bytes": request.retained_bytes}
        ended = capture.end if request.seconds is None else request.began + request.seconds
        slice_of = {"cat": "request", "id": number}
        yield event("b", request.label or "request", request.pid, request.began, **fields) | slice_of
        yield event("e", request.label or "request", request.pid, ended) | slice_of
    for finding in analysis.findings:
        if finding.verdict != "bounded":
            time = finding.evidence.process.ended if isinstance(finding.evidence, Death) else analysis.serving.tree_stop
            yield event(
                "i", f"{finding.verdict}: {words(finding).summary}", finding.pid or 0, time, bytes=finding.bytes
            )


def write(analysis: Analysis, path: Path) -> None:
    path.write_text(json.dumps({"traceEvents": list(_events(analysis))}))
