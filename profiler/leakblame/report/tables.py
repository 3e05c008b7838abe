"""A capture as pandas tables. Times are seconds since the recording began, and missing if never."""

import shlex
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ..analyze.analysis import Analysis
from ..analyze.ledger.entries import PARTS
from ..analyze.tables.lifetimes import KIND_NAMES, Grade
from ..analyze.views import profile, ranking
from ..capture.format.image import Array
from ..capture.format.layout import Kind, Outcome
from ..capture.model import id_text
from .document import Describer, own_peaks
from .fields import fields

NESTED = ["requests", "stack"]
_HELD_BY = {
    "status": ("holder_status", "string"),
    "path": ("held_by", "string"),
    "container": ("holder_container", "string"),
    "items": ("holder_items", "Int64"),
    "max_items": ("holder_max_items", "Int64"),
}


def _finite(times: Array) -> Array:
    return np.where(np.isfinite(times), times, np.nan)


def _names(codes: Array, names: Sequence[str | None]) -> "pd.Categorical[str]":
    """A categorical column that has the name for each code. A code of -1 becomes a missing value."""
    inverse, unique = pd.factorize(np.array(names, object))
    return pd.Categorical.from_codes(np.append(inverse, -1)[codes], pd.Index(unique, dtype=object))


def _table(types: dict[str, str], rows: list[tuple[object, ...]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)


def _ids(analysis: Analysis) -> list[str]:
    capture = analysis.capture
    return [id_text(id) or capture.request_id(at) for at, id in enumerate(capture.requests["id"].tolist())]


def _pids(analysis: Analysis, processes: Array) -> Array:
    return np.asarray(np.array([process.pid for process in analysis.capture.processes], np.int64)[processes])


def findings(analysis: Analysis) -> pd.DataFrame:
    types = {
        **dict.fromkeys(["verdict", "kind", "label", "outcome", "attribution", "summary", "advice"], "string"),
        **dict.fromkeys(["pid", "bytes", "bytes_low", "bytes_high", "rise_bytes", "requests_seen"], "Int64"),
        **dict.fromkeys(["bytes_per_request", "bytes_per_second"], "float64"),
        **dict.fromkeys(NESTED, "object"),
    }
    rows = [
        (
            *(one[name] for name in types),
            *(one["site"][:3] if one["site"] else (None, None, None)),
            *((one["held_by"] or {}).get(name) for name in _HELD_BY),
        )
        for one in map(fields, analysis.findings)
    ]
    return _table(types | {"function": "string", "file": "string", "line": "Int64"} | dict(_HELD_BY.values()), rows)


def requests(analysis: Analysis) -> pd.DataFrame:
    table = analysis.capture.requests
    columns = {
        "id": pd.array(_ids(analysis), "string"),
        "label": _names(table["label"], analysis.capture.labels),
        "outcome": _names(table["outcome"], [outcome.name.lower() for outcome in Outcome]),
        "pid": _pids(analysis, table["process"]),
        "began": table["began"],
        "ended": _finite(table["ended"]),
        "retained_bytes": ranking.retained_bytes(analysis.judge, analysis.cases).round().astype(np.int64),
    }
    return pd.DataFrame(columns).sort_values("retained_bytes", ascending=False, kind="stable", ignore_index=True)


def allocations(analysis: Analysis) -> pd.DataFrame:
    lifetimes, sites, holders = analysis.lifetimes, analysis.lifetimes.blame.sites, analysis.judge.holders
    columns = {
        "born": lifetimes.born,
        "died": _finite(lifetimes.died),
        "size": lifetimes.size.astype(np.int64),
        "bytes": lifetimes.weight,
        "survives": lifetimes.survives,
        "kind": _names(lifetimes.kind, [KIND_NAMES[kind] for kind in Kind]),
        "pid": _pids(analysis, lifetimes.process),
        "request": _names(lifetimes.request, _ids(analysis)),
        "label": _names(lifetimes.label, analysis.capture.labels),
        "attribution": _names(lifetimes.grade, [grade.name.lower() if grade else None for grade in Grade]),
        "verdict": _names(profile.groups_of_rows(analysis), profile.GROUPS),
        "held_by": _names(holders.of_row, [seen[-1].held_by.path for seen in holders.sightings]),
        "function": _names(lifetimes.site, [site.function or None for site in sites]),
        "file": _names(lifetimes.site, [site.file or None for site in sites]),
        "line": pd.array([site.line for site in sites], "Int64")[lifetimes.site],
    }
    return pd.DataFrame(columns)


def timeline(analysis: Analysis) -> pd.DataFrame:
    samples = analysis.capture.watched.samples
    columns = {name: samples[name].astype(np.int64) for name in (samples.dtype.names or ())[1:] if name != "cpu"}
    resident = columns["anonymous"] + columns["file"] + columns["shared"]
    return pd.DataFrame(
        {"time": samples["time"], **columns, "rss": resident, "live": columns["heap"] + columns["python"]}
    )


def ledger(analysis: Analysis) -> pd.DataFrame:
    types = {"time": "float64", "charged": "int64", **dict.fromkeys(PARTS, "int64")}
    return _table(types, [(entry.time, entry.charged, *entry.parts.values()) for entry in analysis.ledger.entries])


def processes(analysis: Analysis) -> pd.DataFrame:
    types = {
        "pid": "int64",
        "ppid": "int64",
        "exit_code": "Int64",
        "signal": "Int64",
        "started": "float64",
        "ended": "float64",
    }
    rows = [
        (*(getattr(one, name) for name in types), one.requests, shlex.join(one.command))
        for one in analysis.capture.processes
        if not one.replaced_by_exec
    ]
    table = _table(types | {"served": "int64", "command": "string"}, rows)
    return table.assign(ended=_finite(table["ended"].to_numpy()))


def segments(analysis: Analysis) -> pd.DataFrame:
    capture = analysis.capture
    types = {
        "name": "string",
        "size": "int64",
        "bytes": "int64",
        "born": "float64",
        "unlinked": "float64",
        "died": "float64",
    }
    rows = [
        (
            *(getattr(one, name) for name in types),
            capture.processes[one.creator].pid if one.creator >= 0 else None,
            capture.request_id(one.request) if one.request >= 0 else None,
        )
        for one in capture.segments
    ]
    table = _table(types | {"pid": "Int64", "request": "string"}, rows)
    return table.assign(**{name: _finite(table[name].to_numpy()) for name in ("unlinked", "died")})


def peaks(analysis: Analysis) -> pd.DataFrame:
    types = {
        **{"kind": "string", "device": "Int64", "bytes": "int64", "at": "float64", "phase": "string"},
        **{"in_flight": "int64", "cause": "string", "extra_bytes": "int64", "limit_bytes": "Int64"},
        **{"summary": "string", "advice": "string", "requests": "object", "sites": "object", "processes": "object"},
    }
    describer = Describer([analysis])
    described = (describer.peak(one, analysis) for one in analysis.peaks)
    return _table(types, [tuple(one[name] for name in types) for one in described])


def request_peaks(analysis: Analysis) -> pd.DataFrame:
    types = {
        **{"label": "string", "kind": "string", "device": "Int64", "unit": "string"},
        **dict.fromkeys(["count", "p50_bytes", "p99_bytes", "max_bytes"], "int64"),
        **{"times_body": "float64", "max_body_bytes": "Int64"},
    }
    return _table(types, [tuple(one[name] for name in types) for one in map(own_peaks, analysis.own_peaks)])


TABLES: dict[str, Callable[[Analysis], pd.DataFrame]] = {
    build.__name__: build
    for build in (findings, requests, allocations, timeline, ledger, processes, segments, peaks, request_peaks)
}
