"""Requests from a server's own log, for a server that marks none."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import LeakblameError
from . import log_table, log_times
from .image import Array
from .model import REQUEST, Capture, Outcome

_MOST_LITERAL_PATHS = 24
_MOST_LABELS = 1000
_VARIABLE_SEGMENT = r"(?<=/)(?:\d+|[0-9a-fA-F-]{16,})(?=[/:]|$)"
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1}

Columns = dict[str, "pd.Series[str]"]


def _durations(column: "pd.Series[str]", warnings: list[str]) -> Array | float:
    name = str(column.name)
    named = re.fullmatch(r"(?:duration|latency|elapsed|requesttime|responsetime)(\w*)", name)
    default = _UNITS.get(named[1] if named else "", 1 if name == "requesttime" else np.nan)  # nginx's is in seconds
    parts = column.str.extract(r"^(.*?)\s*([a-zµ]*)$")
    seconds = log_times.numbers(parts[0]) * np.asarray(parts[1].map(_UNITS).fillna(default), float)
    if not np.isfinite(seconds).any():
        warnings.append(f"The request log's {name} has no unit, and was left out. Name it like duration_ms.")
    return np.asarray(np.nan_to_num(seconds))


def _labels(columns: Columns, count: int) -> "pd.Series[str]":
    labels = columns.get("label", pd.Series(["request"] * count)).str.replace(r"\?.*| HTTP/[\d.]+$", "", regex=True)
    if labels.nunique() > _MOST_LITERAL_PATHS:
        labels = labels.str.replace(_VARIABLE_SEGMENT, "{id}", regex=True)
    if "method" in columns:
        labels = labels.where(~labels.str.startswith("/"), (columns["method"].str.upper() + " " + labels).str.strip())
    return labels.where(labels.isin(labels.value_counts().index[:_MOST_LABELS]), "(too many labels)")


def _failed(column: "pd.Series[str]") -> Array:
    """HTTP's codes, gRPC's, or words."""
    code = log_times.numbers(column)
    return np.where(
        np.isfinite(code),
        (code >= 400) | ((code > 0) & (code < 17)),
        ~column.str.lower().str.match(r"$|ok|succe|[23]\d\d"),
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


def add_requests(capture: Capture, path: Path) -> None:
    columns = log_table.read(path)
    stamps = {role: columns[role] for role in ("start", "end") if role in columns} or {"end": columns.pop("date")}
    if not len(next(iter(stamps.values()))):
        raise LeakblameError(f"{path} has no requests in it.")
    if "date" in columns:
        stamps = {
            role: one.where(~one.str.match(r"\d\d?:"), columns["date"] + " " + one) for role, one in stamps.items()
        }
    times = {
        role: log_times.seconds(one, capture.manifest.started_at, capture.end, str(path))
        for role, one in stamps.items()
    }
    took = _durations(columns["duration"], capture.warnings) if "duration" in columns else 0.0
    ended = times["end"] if "end" in times else times["start"] + took
    took = np.broadcast_to(np.nan_to_num(ended - times["start"]) if "start" in times else took, ended.shape)
    if unread := int(np.isnan(ended).sum()):
        capture.warnings.append(
            f"{unread:,} of the request log's lines had no time that could be read, and were left out."
        )
    kept = np.flatnonzero((ended > -1) & (ended < capture.end + 1))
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
    capture.outside_requests = logged
