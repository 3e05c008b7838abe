"""Joins a log to a capture by the requests' IDs, in bounded memory. All the lines with one ID are one request."""

import contextlib
import hashlib
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...errors import LeakblameError
from ..format.image import Array
from ..logged_fields import JoinedLog
from ..model import LONGEST_ID, Capture, RequestLog
from . import forms, lines, privacy, table, values
from .fields import role_of
from .times import Times

_MOST_ROWS = 10_000
"""The most of the log's requests that are sampled, and the most of the capture's that are looked for."""
_MOST_FIELDS = 100
"""The most that are kept of one request, and the most that are compared."""
_PEAKS_BLOCK = 32 << 20
"""A request with a block of this size is always looked for, as it may have made a peak."""
_LEAST_MATCHES = 3
"""One or two IDs may match by chance, where they are small numbers."""
_TIME, _GROUP, _INNER = "\0time", "\0group", "\1"
_LONGEST_TIME = 64


def _draw(id: bytes) -> float:
    """A number from 0 to 1 that is fixed for an ID."""
    return int.from_bytes(hashlib.blake2b(id, digest_size=6).digest(), "big") / (1 << 48)


def _wanted(capture: Capture) -> set[bytes]:
    ids, rows = capture.requests["id"], capture.rows
    in_peaks = np.concatenate([capture.peaks.parts["request"], rows["request"][rows["size"] >= _PEAKS_BLOCK]])
    several = (set(chosen.tolist()) - {b""} for chosen in (ids, ids[in_peaks[in_peaks >= 0]]))
    return {id for some in several for id in sorted(some, key=_draw)[:_MOST_ROWS]}


def _records(source: lines.Source) -> Iterator[forms.Parsed | None]:
    if header := table.find_header(source):
        for batch in lines.batches(header.rows_in(source)):
            for row in header.split(source, batch):
                yield forms.Parsed("logfmt", dict(zip(header.names, row, strict=True)))
    else:
        yield from (forms.parse(line.text) for line in source)


def _with_role(record: forms.Record, *roles: str) -> list[tuple[str, str]]:
    """The names and texts of the fields that have one of these roles, likeliest first."""
    found = sorted((role, name) for name in record if (role := role_of(name)) and role[0] in roles)
    return [(name, text) for _, name in found if (text := record[name].strip()) not in ("", "-")]


class _Collector:
    """Reads the whole log. The fair sample is drawn from the lines whose numbers are in `sampled_lines`."""

    def __init__(self, source: lines.Source, wanted: set[bytes], label_field: str | None, sampled_lines: range) -> None:
        self._wanted, self._label_field, self._sampled_lines = wanted, label_field, sampled_lines
        self.rows: dict[bytes, dict[str, str]] = {}
        self.share, self._sampled = 1.0, 0
        """An ID is in the fair sample if its draw is under `share`."""
        self.matched_by: Counter[str] = Counter()
        self.matched_lines = range(0)
        """From the first line that has one of the capture's IDs to the last."""
        self.lines, self.other_lines, self.label_name = 0, 0, ""
        for parsed in _records(source):
            if (row := self._row(parsed.record if parsed else {})) is not None and parsed:
                self._fill(row, parsed)
            if self._sampled > _MOST_ROWS:
                self._thin()
            self.lines += 1

    def _row(self, record: forms.Record) -> dict[str, str] | None:
        ids = [(name, text.encode(errors="replace")[:LONGEST_ID]) for name, text in _with_role(record, "id")]
        if not ids:
            self.other_lines += 1
            return None
        name, id = next((one for one in ids if one[1] in self._wanted), ids[0])
        if is_wanted := id in self._wanted:
            self.matched_lines = range(self.matched_lines.start if self.matched_lines else self.lines, self.lines + 1)
        if id not in self.rows:
            is_sampled = self.lines in self._sampled_lines and _draw(id) < self.share
            if not is_sampled and not is_wanted:
                return None
            self._sampled += is_sampled
            self.matched_by[name] += is_wanted
        return self.rows.setdefault(id, {})

    def _fill(self, row: dict[str, str], parsed: forms.Parsed) -> None:
        found, tier = dict(values.comparable(parsed.record)), _INNER * (parsed.form == "inner span")
        for name, raw in parsed.record.items():
            if table.is_the_label(name, self._label_field) and (text := values.valid(raw)):
                self.label_name, found[_GROUP] = values.valid(name), privacy.kept_as_a_label(name, text)
        for name, text in found.items():
            if (name := tier + name) in row or len(row) < _MOST_FIELDS or name.endswith(_GROUP):
                row[sys.intern(name)] = sys.intern(text) if row.get(name, text) == text else values.DISPUTED
        for _, text in _with_role(parsed.record, "end", "start")[:1]:
            row[_TIME] = values.valid(text[:_LONGEST_TIME])

    def _thin(self) -> None:
        self.share /= 2
        self.rows = {id: row for id, row in self.rows.items() if id in self._wanted or _draw(id) < self.share}
        self._sampled = sum(_draw(id) < self.share for id in self.rows)

    def merged_rows(self) -> list[dict[str, str]]:
        """What a request's own lines say overrules its inner spans."""
        return [
            {name.removeprefix(_INNER): text for name, text in row.items() if name.removeprefix(_INNER) not in row}
            | {name: text for name, text in row.items() if not name.startswith(_INNER)}
            for row in self.rows.values()
        ]


def _times(capture: Capture, source: lines.Source, rows: list[dict[str, str]]) -> Array | None:
    with contextlib.suppress(LeakblameError):  # the join does without times that cannot be read
        texts = pd.Series([row.get(_TIME, "") for row in rows], dtype=str)
        readings = Times(texts, capture.manifest.started_at, source.path).of_the_sample
        return min(readings, key=lambda times: np.nan_to_num(abs(times), nan=1e10).mean())
    return None


def join(capture: Capture, source: lines.Source, label_field: str | None) -> bool:
    """Gives the capture the log's fields, and returns True, if the log has the IDs of its requests."""
    if not (wanted := _wanted(capture)):
        return False
    collector = _Collector(source, wanted, label_field, range(sys.maxsize))
    if collector.matched_by.total() < min(_LEAST_MATCHES, len(wanted)):
        return False
    if label_field is not None and not collector.label_name:
        raise table.no_such_field(source, label_field)
    requests = round(sum(_draw(id) < collector.share for id in collector.rows) / collector.share)
    if collector.share < 1 and len(collector.matched_lines) < collector.lines / 2:
        collector = _Collector(source, wanted, label_field, collector.matched_lines)  # the rest is of other times
    rows, places = collector.merged_rows(), {id: at for at, id in enumerate(collector.rows)}
    commonest = Counter(name for row in rows for name in row if name not in (_TIME, _GROUP)).most_common(_MOST_FIELDS)
    withheld = {name for row in rows for name, text in row.items() if privacy.is_withheld(text)}
    names = sorted(
        dict(commonest), key=lambda name: (name != collector.label_name, "(" in name, name in withheld, len(name), name)
    )
    is_sampled, groups = np.array([_draw(id) < collector.share for id in places]), [row.get(_GROUP) for row in rows]
    capture.joined_log = JoinedLog(
        [values.field(name, [row.get(name) for row in rows]) for name in names],
        np.array([places[id] if id in wanted and id in places else -1 for id in capture.requests["id"].tolist()]),
        is_sampled,
        _times(capture, source, rows),
        values.field(collector.label_name, groups) if any(groups) else None,
    )
    capture.request_log = RequestLog(
        file=str(source.path),
        requests=requests,
        other_lines=collector.other_lines,
        outside_the_capture=0,
        label_field=collector.label_name or None,
        id_field=collector.matched_by.most_common(1)[0][0],
        matched=collector.matched_by.total(),
    )
    return True
