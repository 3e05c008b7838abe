"""The report as one HTML file. Its data is JSON, which the script puts into the page only ever as text."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from importlib import resources

import numpy as np

from ..analyze.analysis import Analysis
from ..analyze.evidence import Death
from ..analyze.tables import owners
from ..analyze.tables.lifetimes import KIND_NAMES
from ..analyze.views import holding, profile, ranking
from ..capture.header import Kind
from ..capture.image import Array
from ..capture.stacks import Frame, Stacks
from . import svg
from .document import Describer, Json
from .sentences import holders, overview

MOST_REQUESTS = 1000
_MOST_SAMPLES = 20_000
_MOST_NODES = 100_000
_MOST_FRAMES = 15_000
_MOST_HOLDINGS = 5000
_VENDORED = ("vendor/d3.min.js", "vendor/d3-flamegraph.umd.min.js")
_SCRIPTS = (*_VENDORED, "format.js", "chart.js", "flame.js", "holders.js", "ledger.js", "page.js")
_STEP_OF_A_PATH = re.compile(r"(?:<[^>]*>|[^.])+")


class _Flame:
    """The heaviest samples keep their stacks. The rest are summed, so that every total stays right."""

    def __init__(self, describer: Describer) -> None:
        self._describer, self._stacks = describer, Stacks()
        self._frames: dict[Frame, int] = {}
        self._samples: list[list[object]] = []

    def _node(self, frames: list[Frame]) -> int:
        if len(self._stacks.parents) > _MOST_NODES or len(self._frames) > _MOST_FRAMES:
            return 0
        node = 0
        for frame in owners.shown(frames):
            self._frames.setdefault(frame, len(self._frames))
            node = self._stacks.child(node, frame)
        return node

    def add(self, analysis: Analysis, found: Array, named: Array, most: int) -> None:
        capture, found = analysis.capture, found.copy()
        found["request"][~np.isin(found["request"], named)] = -1
        found = profile.merged(found, "stack", "label", "request", "kind", "group")
        found = found[np.lexsort([-found["bytes"], found["group"] > 0])]
        found["stack"][most:], found["request"][most:] = 0, -1
        found = np.concatenate([found[:most], profile.merged(found[most:], "label", "kind", "group")])
        nodes: dict[int, int] = {}
        for stack, label, request, kind, group, size in found.tolist():
            if stack not in nodes:
                nodes[stack] = self._node(capture.stacks.path(stack))
            names = capture.labels[label] if label >= 0 else None, capture.request_id(request) if request >= 0 else None
            self._samples.append([nodes[stack], *names, KIND_NAMES[Kind(kind)], group, round(size)])

    def data(self) -> Json:
        described = map(self._describer.frame, self._frames)
        return {
            "frames": [
                [svg.frame_name(frame)[:160], fields["owner"], frame.language, (fields["source"] or "")[:120]]
                for frame, fields in zip(self._frames, described, strict=True)
            ],
            "parents": self._stacks.parents,
            "frameOf": [self._frames.get(frame, -1) for frame in self._stacks.frames],
            "samples": self._samples,
        }


def _by_holder(analyses: Sequence[Analysis], describer: Describer) -> Json:
    """The smallest are summed under no holder, so that the total stays right."""
    found = sorted((one for analysis in analyses for one in holding.holdings(analysis)), key=lambda one: -one.bytes)
    boxes: dict[tuple[str, str, str], int] = {}
    samples: list[tuple[list[int], int, int]] = []
    for held_by, site, group, size in found[:_MOST_HOLDINGS]:
        holder, remark = holders.held(held_by, None) if held_by.status != "unknown" else ("unknown", "")
        *above, last = _STEP_OF_A_PATH.findall(holder) or [holder]
        frame = describer.frame(site)
        path = [(step, "holder", "") for step in above]
        path += [(last, "holder", remark), (svg.frame_name(site)[:160], frame["owner"], (frame["source"] or "")[:120])]
        samples.append(([boxes.setdefault(box, len(boxes)) for box in path], group, round(size)))
    for group in {one.group for one in found[_MOST_HOLDINGS:]}:
        samples.append(([], group, round(sum(one.bytes for one in found[_MOST_HOLDINGS:] if one.group == group))))
    return {"boxes": list(boxes), "samples": samples}


def _timeline(analysis: Analysis) -> Json:
    cgroup = analysis.capture.watched.cgroup
    deaths = [[one.evidence.process.ended, one.pid] for one in analysis.findings if isinstance(one.evidence, Death)]
    return {
        "name": str(analysis.capture.path),
        "entries": [{"time": entry.time, **entry.parts} for entry in analysis.ledger.entries],
        "limit": float(cgroup["limit"][-1]) if len(cgroup) and cgroup["limit"][-1] > 0 else None,
        "deaths": deaths,
    }


def _finding(found: Json) -> Json:
    frames = overview.telling_frames(found["stack"], found["site"])
    return {name: found[name] for name in ("verdict", "summary", "details", "advice")} | {
        "frames": [[overview.place(frame), frame["source"], frame == found["site"]] for frame in frames],
        "held": overview.holder_lines(found),
        "requests": overview.named_requests(found, 5),
    }


def _render(data: Json) -> str:
    assets = resources.files(__package__) / "assets"
    script = "\n;".join((assets / name).read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head, middle, tail = (assets / "page.html").read_text("utf-8").replace("@DIGEST@", digest).split("@SPLIT@")
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    style = (assets / "page.css").read_text("utf-8")
    scripts = f'<script id="data" type="application/json">{payload}</script><script>{script}</script>'
    return f"{head}{style}{middle}{scripts}{tail}"


def _requests(analysis: Analysis, most: int) -> tuple[list[ranking.RankedRequest], Array]:
    held = ranking.retained_bytes(analysis.judge, analysis.cases)
    worst = ranking.worst(held, most)
    return ranking.describe(analysis.capture, held, worst), worst


def flame_graph(analysis: Analysis, samples: Array, title: str) -> str:
    describer = Describer([analysis])
    flame = _Flame(describer)
    flame.add(analysis, samples, _requests(analysis, MOST_REQUESTS)[1], _MOST_SAMPLES)
    page = _render({"heading": title, "flame": flame.data()})
    describer.save()
    return page


def report(analyses: Sequence[Analysis], document: Json) -> str:
    describer, requests = Describer(analyses), []
    flame = _Flame(describer)
    for analysis in analyses:
        ranked, named = _requests(analysis, MOST_REQUESTS // len(analyses) + 1)
        flame.add(analysis, profile.samples(analysis), named, _MOST_SAMPLES // len(analyses))
        requests += [[one.id, one.label, one.outcome, one.pid, one.seconds, one.retained_bytes] for one in ranked]
    accounting, assurance = document["accounting"], overview.assurance(document)
    data = {
        "heading": overview.heading(document),
        "findings": [_finding(found) for found in document["findings"]],
        "blindness": overview.blindness(document),
        "assurance": assurance and f"{assurance} {overview.covered(document['runs'])}",
        "notes": overview.notes(document) + document["warnings"],
        "ledger": accounting["source"] and {
            "title": overview.ledger_title(accounting),
            "rows": overview.ledger_rows(accounting),
            "parts": overview.PART_NAMES,
            "timelines": [_timeline(analysis) for analysis in analyses],
        },
        "gpus": overview.gpu_ledgers(document),
        "flame": flame.data(),
        "holders": _by_holder(analyses, describer),
        "requests": requests,
    }  # fmt: skip
    describer.save()
    return _render(data)
