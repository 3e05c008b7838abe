"""Turns a log's table into the capture's requests."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import LeakblameError
from ..format.image import Array
from ..format.layout import Outcome
from ..model import LOGGED_REQUEST, Capture, RequestLog
from . import lines, tally
from .fields import unit_of_duration
from .join import join
from .labels import TOO_MANY, Labels
from .table import Table
from .times import READINGS, Times, numbers

_MOST_LABELS = 1000
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1}
_CLIENT_CLOSED, _GRPC_CANCELLED, _GRPC_CODES = 499, 1, 17


def _durations(column: "pd.Series[str]", name: str) -> Array:
    """Parses durations into seconds, or NaN where that fails. The unit may be in the field's name, or in each value as
    in Go's 1m2.5s."""
    inverse, spellings = pd.factorize(column)
    parts = pd.Series(spellings).str.extract(r"^(?:(\d+)m(?=\d))?(.*?)\s*([a-zµμ]*)$")
    units = parts[2].str.replace("μ", "µ").map(_UNITS).fillna(_UNITS.get(unit_of_duration(name), np.nan))
    took = numbers(parts[1]) * np.asarray(units, float) + 60 * np.asarray(parts[0].fillna("0"), float)
    return np.asarray(took)[inverse]


def _statuses(column: "pd.Series[str]", is_http: bool) -> tuple[Array, Array]:
    """Parses HTTP codes, gRPC codes or words into numeric codes and outcomes. In an HTTP log, 0 means that no response
    was sent."""
    inverse, spellings = pd.factorize(column)
    words = pd.Series(spellings).str.lower()
    code = numbers(words)
    is_aborted = np.isin(code, [_CLIENT_CLOSED, _GRPC_CANCELLED, *[0] * is_http]) | words.str.match("cancel|abort")
    has_failed = np.where(
        np.isfinite(code),
        (code >= 400) | ((code > 0) & (code < _GRPC_CODES)),
        ~words.str.match(r"$|ok|succe|complete|done|finish|pass|[23]\d\d"),
    )
    return code[inverse], np.select([is_aborted, has_failed], [Outcome.ABORTED, Outcome.ERROR], Outcome.OK)[inverse]


def _is_finer(one: "pd.Series[str]", other: "pd.Series[str]") -> bool:
    has_fractions = [bool(column.str.contains(r":\d\d[.,]\d").any()) for column in (one, other)]
    return has_fractions == [True, False]


class _Reading:
    """Collects a log's rows, batch by batch. The times may be ambiguous in their zone or their order of day and month.
    Only the whole log shows which reading fits the capture, so every reading is followed until the end."""

    def __init__(self, capture: Capture, path: Path, table: Table) -> None:
        self._capture, self._path, self._table, sample = capture, path, table, table.sample
        if not len(sample):
            raise LeakblameError(f"{path} has no requests in it.")
        self._roles = [role for role in ("start", "end") if role in sample] or ["date"]
        if {"start", "end", "duration"} <= set(sample) and _is_finer(sample["start"], sample["end"]):
            self._roles = ["start"]
        self._times = [Times(self._stamps(sample, role), capture.manifest.started_at, path) for role in self._roles]
        self._is_http = "status" in sample and bool((numbers(sample["status"]) >= 100).any())
        if "duration" in sample and not np.isfinite(_durations(sample["duration"], table.names["duration"])).any():
            capture.warnings.append(
                f"The request log's {table.names['duration']} has no unit, and was left out. Name it like duration_ms."
            )
        self.labels, self.tally, self.rows = Labels(), tally.Tally(capture.end), 0
        self.unread, self.overlaps = np.zeros(READINGS, int), False

    @staticmethod
    def _stamps(rows: pd.DataFrame, role: str) -> "pd.Series[str]":
        stamps = rows[role].astype(str)
        return stamps.where(~stamps.str.match(r"\d\d?:"), rows["date"] + " " + stamps) if "date" in rows else stamps

    def _spans(self, rows: pd.DataFrame) -> list[tuple[Array, Array]]:
        """When each request began and ended, under each possible reading of the times."""
        has_durations = "duration" in rows
        took = np.nan_to_num(_durations(rows["duration"], self._table.names["duration"])) if has_durations else 0.0
        read = [one.readings(self._stamps(rows, role)) for role, one in zip(self._roles, self._times, strict=True)]
        if len(read) == 2:
            return [(np.where(np.isnan(start), end, start), end) for start, end in zip(*read, strict=True)]
        return [(time, time + took) if self._roles == ["start"] else (time - took, time) for time in read[0]]

    def _described(self, rows: pd.DataFrame) -> Array:
        """The rows as `tally.ROW` records, with everything filled in except their times."""
        found, nothing = np.zeros(len(rows), tally.ROW), pd.Series("", rows.index, dtype=str)
        codes, found["outcome"] = _statuses(rows.get("status", nothing), self._is_http)
        has_succeeded = (found["outcome"] == Outcome.OK) & ~((codes >= 300) & (codes != 304))
        labels = rows.get("label", nothing)
        is_raw = labels != rows.get("template", nothing)
        facts = rows.get("method", nothing), labels, np.nan_to_num(codes), has_succeeded, is_raw
        each = list(zip(*(column.tolist() for column in facts), strict=True))
        numbers_of = {one: self.labels.number(*one) for one in dict.fromkeys(each)}
        found["label"], found["count"] = [numbers_of[one] for one in each], 1
        found["id"] = [id[:200].encode("utf-8", "replace") for id in rows.get("id", nothing).tolist()]
        return found

    def take_in(self, rows: pd.DataFrame) -> None:
        capture, spans = self._capture, self._spans(rows)
        self.rows += len(rows)
        self.unread += [np.isnan(ended).sum() for _, ended in spans]
        for at, (began, ended) in enumerate(spans):
            same = [np.array_equal(ended, other, equal_nan=True) for _, other in spans]
            self.overlaps |= bool(((ended > -2) & (ended < capture.end + 2)).any())
            kept = (ended > (capture.since or -1)) & (ended < min(capture.end + 1, capture.until))
            if same.index(True) == at and kept.any():
                found = self._described(rows[kept])
                found["began"], found["ended"] = began[kept], ended[kept]
                found["readings"] = sum(is_same << bit for bit, is_same in enumerate(same))
                self.tally.add(found)
            if self.labels.is_crowded():
                self.tally.relabel(self.labels.settle())

    def by_the_reading_that_fits(self) -> tuple[Array, int]:
        """Chooses the reading of the times that puts the most requests inside the capture. Returns those requests, and
        the number of rows whose time could not be read."""
        if not self.overlaps:
            raise self._times[-1].no_overlap(self._capture.end, self._path)
        self.tally.relabel(self.labels.settle())
        rows = self.tally.rows()
        chosen = [rows["readings"] >> bit & 1 == 1 for bit in range(READINGS)]
        counts = [rows["count"][one].sum() for one in chosen]
        if not max(counts):
            raise LeakblameError(f"no request in {self._path} ended during the capture. Check the log's clock.")
        best = int(np.argmax(counts))
        if any(
            count > 0.9 * max(counts) and (one != chosen[best]).any() for one, count in zip(chosen, counts, strict=True)
        ):
            raise LeakblameError(
                f"the times in {self._path} fit the capture in more than one zone or day order. "
                "Write them like 2026-01-31T14:05:09Z, or set TZ=UTC."
            )
        return rows if chosen[best].all() else rows[chosen[best]], int(self.unread[best])


def _spread(times: Array, capture: Capture, path: Path) -> Array:
    """If the log's times are whole seconds or minutes, spreads the requests of each evenly over that second or
    minute."""
    whole = np.round(times + capture.manifest.started_at, 3)
    unit = next((unit for unit in (60, 1) if not (whole % unit).any()), 0)
    if unit and np.ptp(times) < 3 * unit:
        raise LeakblameError(
            f"the times in {path} are too coarse for so short a log. Log them with seconds and milliseconds."
        )
    same = pd.Series(whole).groupby(whole)
    return np.asarray(times + unit * (same.cumcount() + 0.5) / same.transform("size"), float)


def _label_indices(capture: Capture, names: list[str], rows: Array) -> Array:
    """Adds the busiest labels to the capture's, and returns the index of each row's label there."""
    counts = pd.Series(np.bincount(rows["label"], rows["count"], len(names))).groupby(np.array(names)).sum()
    kept = set(counts[counts > 0].nlargest(_MOST_LABELS).index)
    final = [name if name in kept or not counts[name] else TOO_MANY for name in names]
    used = {name for name, before in zip(final, names, strict=True) if counts[before]}
    capture.labels += sorted(used - set(capture.labels))
    places = {name: at for at, name in enumerate(capture.labels)}
    return np.asarray(np.array([places.get(name, -1) for name in final])[rows["label"]])


def _warnings(rows: Array, unread: int, table: Table, is_summed: bool, path: Path) -> Iterator[str]:
    if unread:
        yield f"{unread:,} of the request log's lines had no time that could be read, and were left out."
    ids = rows["id"][~np.isin(rows["id"], [b"", b"-"])]
    if (again := len(ids) - len(set(map(hash, ids)))) > len(rows) / 10:
        yield (
            f"{again:,} of the request log's lines repeat an ID, and each was counted as a request. "
            "If they are duplicates, keep one line for each request."
        )
    if is_summed:
        yield (
            f"{path} has over {tally.MOST_REQUESTS:,} requests in this time, so they are counted and none is named. "
            "For their IDs, choose a shorter period with --since."
        )
    if "label" not in table.names:
        yield f"No field of {path} looks like a route or model, so requests are not grouped. Name one with --log-label."


def _not_joined(capture: Capture, table: Table, path: Path, label_field: str | None) -> str:
    theirs = f"Its {table.names['id']} does not match" if "id" in table.names else "It has no field for"
    unused = f"--log-label {label_field} is not applied to them, and " if label_field else ""
    return (
        f"{path} could not be joined to the requests that were marked, so {unused}its fields are not compared. "
        f"{theirs} their IDs, such as {capture.request_id(len(capture.requests) - 1)}. "
        "Log each request's X-Request-ID, trace ID or task ID as request_id."
    )


def add_requests(capture: Capture, path: Path, label_field: str | None = None) -> None:
    """Joins the log to the capture's own requests if it has their IDs, and otherwise adds to the capture those of its
    requests that ended during it. `label_field` names the field to group them by."""
    with lines.opened(path) as source:
        if join(capture, source, label_field):
            return
        reading = _Reading(capture, path, table := Table(source, label_field))
        for batch in table:
            reading.take_in(batch)
    rows, unread = reading.by_the_reading_that_fits()
    capture.warnings += _warnings(rows, unread, table, reading.tally.is_summed, path)
    if len(capture.requests):
        capture.warnings.append(_not_joined(capture, table, path, label_field))
    logged = np.zeros(len(rows), LOGGED_REQUEST)
    for name in ("count", "outcome", "id"):
        logged[name] = rows[name]
    logged["ended"] = _spread(rows["ended"], capture, path)
    logged["began"] = logged["ended"] - (rows["ended"] - rows["began"])
    logged["label"] = _label_indices(capture, reading.labels.names(), rows)
    capture.outside_requests, served = logged, int(logged["count"].sum())
    capture.request_log = RequestLog(str(path), served, table.skipped, reading.rows - served, table.names.get("label"))
