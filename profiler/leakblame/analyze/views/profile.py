"""Surviving bytes by stack: the one model behind every flame graph and exported profile."""

import numpy as np

from ...capture.format.image import Array, blocks
from ...capture.format.layout import Kind
from ...capture.model import LONGEST_ID
from ...errors import LeakblameError
from ..analysis import Analysis
from ..peak_evidence import Peak
from ..peaks.breakdown import request_shares
from ..tables.lifetimes import KIND_NAMES

GROUPS = ("leak", "undecided", "bounded", "start-up")
KINDS = sorted({KIND_NAMES[kind] for kind in Kind if kind <= Kind.SHM})
SAMPLE = np.dtype(
    [*[(name, "i4") for name in ("stack", "label", "request", "kind", "group", "case", "row")], ("bytes", "f8")]
)
"""`case` is the index in `Analysis.cases` of the case that left the block, or -1."""


def cases_of_rows(analysis: Analysis) -> Array:
    """For each row of the lifetimes, the case whose finding counts it, or -1."""
    found = np.full(len(analysis.lifetimes.index), -1)
    for number, case in enumerate(analysis.cases):
        found[analysis.judge.left_by(case)] = number
    return found


def groups_of_rows(analysis: Analysis) -> Array:
    """An index into GROUPS for each row of the lifetimes."""
    group = np.where(analysis.lifetimes.start_up, GROUPS.index("start-up"), GROUPS.index("undecided"))
    for lead in analysis.cases:
        for case in lead.with_others():
            group[case.rows] = GROUPS.index(lead.verdict)
            if lead.verdict == "leak":
                group[analysis.judge.survivors(case.rows)] = GROUPS.index("bounded")
                group[analysis.judge.leaked(case)] = GROUPS.index("leak")
    return group


def label_index(analysis: Analysis, label: str) -> int:
    labels = analysis.capture.labels
    if label not in labels:
        known = ", ".join(map(repr, list(analysis.requests_by_label)[:10])) or "none"
        raise LeakblameError(f"no request has the label {label!r}. The labels are: {known}.")
    return labels.index(label)


def request_indices(analysis: Analysis, id: str) -> Array:
    capture = analysis.capture
    raw = id.encode(errors="surrogateescape")[:LONGEST_ID]
    alike = np.flatnonzero(np.char.startswith(capture.requests["id"], raw)).tolist() if id else []
    found = [at for at in alike if capture.requests["id"][at] == raw or capture.request_id(at) == id]
    pid, _, began = id.partition("@")
    if not len(found) and pid.isdigit() and began.replace(".", "", 1).isdigit():
        near = np.flatnonzero(abs(capture.requests["began"] - float(began)) < 1e-5)
        found = [at for at in near.tolist() if capture.request_id(at) == id]
    if not len(found):
        raise LeakblameError(
            f"the capture has no request {id!r}. IDs are kept for those that left a sampled block: "
            "`leakblame requests` lists them."
        )
    return np.asarray(found)


def samples(
    analysis: Analysis,
    request: str | None = None,
    label: str | None = None,
    kind: str | None = None,
    among: Array | None = None,
) -> Array:
    """One sample for each surviving row that passes the filters. When filtering by request, real sizes are used, as a
    row's weight stands for other requests' blocks too."""
    lifetimes = analysis.lifetimes
    chosen = lifetimes.survives & (lifetimes.serving.lasting[lifetimes.process] | (lifetimes.kind == Kind.SHM))
    if among is not None:
        chosen &= among
    if request is not None:
        chosen &= np.isin(lifetimes.request, request_indices(analysis, request))
    if label is not None:
        chosen &= lifetimes.label == label_index(analysis, label)
    if kind is not None:
        chosen &= np.isin(lifetimes.kind, [number for number, name in KIND_NAMES.items() if name == kind])
    fields = {name: getattr(lifetimes, name) for name in ("stack", "label", "request", "kind")}
    fields |= {"group": groups_of_rows(analysis), "case": cases_of_rows(analysis), "row": np.arange(len(chosen))}
    fields["bytes"] = lifetimes.weight if request is None else lifetimes.size - lifetimes.untouched
    index = np.flatnonzero(chosen & (fields["bytes"] > 0))
    found = np.zeros(len(index), SAMPLE)
    for block in blocks(len(index)):
        for name, values in fields.items():
            found[name][block] = values[index[block]]
    return found


def at_peak(analysis: Analysis, peak: Peak, request: str | None = None, label: str | None = None) -> Array:
    """What was live at the peak. Only a request that was in flight then has samples, and a step's are dealt out
    evenly."""
    live, labels = peak.live, np.append(analysis.capture.requests["label"], -1)
    records, requests, shares = request_shares(analysis.capture, live)
    rest = np.setdiff1d(np.arange(len(live)), records)
    live = live[np.append(records, rest)]
    found = np.zeros(len(live), SAMPLE)
    found["stack"], found["case"], found["row"], found["group"] = live["stack"], -1, -1, GROUPS.index("start-up")
    found["bytes"] = live["bytes"] * np.append(shares, np.ones(len(rest)))
    found["request"] = np.append(requests, np.full(len(rest), -1))
    found["label"] = labels[np.where(found["request"] >= 0, found["request"], live["request"])]
    found["kind"] = np.where(live["is_shm"], Kind.SHM, Kind.HEAP) if peak.device is None else Kind.DEVICE
    if request is not None:
        found = found[np.isin(found["request"], request_indices(analysis, request))]
    if label is not None:
        found = found[found["label"] == label_index(analysis, label)]
    return np.asarray(found[found["bytes"] > 0])


def highest_peak(analysis: Analysis, is_on_a_gpu: bool = False) -> Peak:
    if found := [peak for peak in analysis.peaks if (peak.device is not None) == is_on_a_gpu]:
        return found[0]
    raise LeakblameError(f"the capture has no peak{' on a GPU' * is_on_a_gpu}, as no such memory was recorded.")


def merged(found: Array, *keys: str) -> Array:
    """Sums the samples that agree in `keys`. Their other fields are those of any one of them."""
    code = np.zeros(len(found), np.int64)
    for key in keys:
        values = found[key].astype(np.int64) + 1
        if int(code.max(initial=0)) * int(values.max(initial=0) + 1) > 1 << 62:
            code = np.unique(code, return_inverse=True)[1]
        code = code * (values.max(initial=0) + 1) + values
    if code.max(initial=0) > len(code):  # otherwise the codes can index a table, with no sort
        code = np.unique(code, return_inverse=True)[1]
    member = np.full(code.max(initial=-1) + 1, -1)
    member[code] = np.arange(len(code))
    sums = found[member[member >= 0]]
    sums["bytes"] = np.bincount(code, found["bytes"])[member >= 0]
    return sums


def most_telling(found: Array) -> Array:
    """The leaks if there are any, else what came after start-up, else everything."""
    for group in ("leak", "bounded"):
        if (chosen := found["group"] <= GROUPS.index(group)).any():
            return np.asarray(found[chosen])
    return found
