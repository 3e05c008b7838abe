"""Turns a log's table into the capture's requests."""

from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import LeakblameError
from ..image import Array
from ..model import REQUEST, Capture, Outcome, RequestLog
from . import table
from .fields import unit_of_duration
from .times import numbers, seconds

_MOST_LITERAL_PATHS = 24
_MOST_LABELS = 1000
_VARIABLE_SEGMENT = r"(?<=/)(?:\d+|[0-9a-fA-F-]{16,})(?=[/:]|$)"
_NO_PART_OF_A_LABEL = r"^\w+://[^/]*(?=/)|\?.*| HTTP/[\d.]+$"
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1}

Columns = dict[str, "pd.Series[str]"]


def _durations(column: "pd.Series[str]", name: str, warnings: list[str]) -> Array:
    """Seconds. A unit may be in the field's name or in each value, as in Go's 1m2.5s."""
    parts = column.str.extract(r"^(?:(\d+)m(?=\d))?(.*?)\s*([a-zµμ]*)$")
    units = parts[2].str.replace("μ", "µ").map(_UNITS).fillna(_UNITS.get(unit_of_duration(name), np.nan))
    took = numbers(parts[1]) * np.asarray(units, float) + 60 * np.asarray(parts[0].fillna("0"), float)
    if not np.isfinite(took).any():
        warnings.append(f"The request log's {name} has no unit, and was left out. Name it like duration_ms.")
    return np.asarray(np.nan_to_num(took))


def _labels(columns: Columns, count: int) -> "pd.Series[str]":
    labels = columns.get("label", pd.Series(["request"] * count)).str.replace(_NO_PART_OF_A_LABEL, "", regex=True)
    labels = labels.where(labels != "", "request")
    if labels.nunique() > _MOST_LITERAL_PATHS:
        labels = labels.str.replace(_VARIABLE_SEGMENT, "{id}", regex=True)
    if "method" in columns:
        labels = labels.where(~labels.str.startswith("/"), (columns["method"].str.upper() + " " + labels).str.strip())
    return labels.where(labels.isin(labels.value_counts().index[:_MOST_LABELS]), "(too many labels)")


def _failed(column: "pd.Series[str]") -> Array:
    """HTTP's codes, gRPC's, or words."""
    code = numbers(column)
    return np.where(
        np.isfinite(code),
        (code >= 400) | ((code > 0) & (code < 17)),
        ~column.str.lower().str.match(r"$|ok|succe|complete|done|finish|pass|[23]\d\d"),
    )


def _spread(times: Array, capture: Capture, path: Path) -> Array:
    """Requests logged to the whole second or minute are spread evenly over it."""
    whole = np.round(times + capture.manifest.started_at, 3)
    step = next((step for step in (60, 1) if not (whole % step).any()), 0)
    if step and np.ptp(times) < 3 * step:
        raise LeakblameError(
            f"the times in {path} are too coarse for so short a log. Log them with seconds and milliseconds."
        )
    same = pd.Series(whole).groupby(whole)
    return np.asarray(times + step * (same.cumcount() + 0.5) / same.transform("size"), float)


def _is_finer(one: "pd.Series[str]", other: "pd.Series[str]") -> bool:
    has_fractions = [bool(column.str.contains(r":\d\d[.,]\d").any()) for column in (one, other)]
    return has_fractions == [True, False]


def add_requests(capture: Capture, path: Path, label_field: str | None = None) -> None:
    """Gives the capture those that ended during it. `label_field` names the field that is their label."""
    log = table.read(path, label_field)
    columns: Columns = {str(role): column for role, column in log.rows.items()}
    if {"start", "end", "duration"} <= columns.keys() and _is_finer(columns["start"], columns["end"]):
        del columns["end"]
    stamps = {role: columns[role] for role in ("start", "end") if role in columns} or {"end": columns.pop("date")}
    if not len(next(iter(stamps.values()))):
        raise LeakblameError(f"{path} has no requests in it.")
    if "date" in columns:
        stamps = {
            role: one.where(~one.str.match(r"\d\d?:"), columns["date"] + " " + one) for role, one in stamps.items()
        }
    times = {role: seconds(one, capture.manifest.started_at, capture.end, str(path)) for role, one in stamps.items()}
    took = _durations(columns["duration"], log.names["duration"], capture.warnings) if "duration" in columns else 0.0
    ended = times["end"] if "end" in times else times["start"] + took
    took = np.broadcast_to(np.nan_to_num(ended - times["start"]) if "start" in times else took, ended.shape)
    if unread := int(np.isnan(ended).sum()):
        capture.warnings.append(
            f"{unread:,} of the request log's lines had no time that could be read, and were left out."
        )
    kept = np.flatnonzero((ended > (capture.since or -1)) & (ended < min(capture.end + 1, capture.until)))
    if not len(kept):
        raise LeakblameError(f"no request in {path} ended during the capture. Check the log's clock.")
    columns = {role: column.iloc[kept].reset_index(drop=True) for role, column in columns.items()}
    logged = np.zeros(len(kept), REQUEST)
    logged["ended"] = _spread(ended[kept], capture, path)
    logged["began"], logged["process"] = logged["ended"] - took[kept], -1
    codes, names = pd.factorize(_labels(columns, len(kept)), sort=True)
    capture.labels += [name for name in names if name not in capture.labels]
    logged["label"] = np.array([capture.labels.index(name) for name in names])[codes]
    logged["outcome"] = (
        np.where(_failed(columns["status"]), Outcome.ERROR, Outcome.OK) if "status" in columns else Outcome.OK
    )
    if "id" in columns:
        logged["id"] = columns["id"].str.encode("utf-8", "replace").to_numpy()
        again = int(columns["id"][~columns["id"].isin(["", "-"])].duplicated().sum())
        if again > len(kept) / 10:
            capture.warnings.append(
                f"{again:,} of the request log's lines repeat an ID, and each was counted as a request. "
                "If they are not, keep one line for each."
            )
    capture.outside_requests = logged
    capture.request_log = RequestLog(str(path), len(kept), log.skipped, len(ended) - len(kept), log.names.get("label"))
    if "label" not in log.names:
        capture.warnings.append(
            f"No field of {path} is known as a label, so all requests have one. Name it with --log-label."
        )
